"""A sweep's totals, for scripts and for people."""

from collections.abc import Iterator
from typing import Any

from fuzzer.model import Verdict
from fuzzer.model.result import WRONG_VALUES
from fuzzer.sweeping.intervals import Interval
from fuzzer.sweeping.plan import Plan
from fuzzer.sweeping.positions import text_at, value_at
from fuzzer.sweeping.totals import Basis, Totals

_BASES = {Basis.FLOAT64: "in float64", Basis.MPMATH: "by mpmath", Basis.SAMPLE: "by a sample"}
_MOST_REASONS = 8


def title(plan: Plan) -> str:
    program = plan.case(plan.positions[:1]).program
    keywords = "".join(f", {name}={value}" for name, value in plan.kwargs.items())
    return f"{program.target.name}{keywords}: {plan.options.dtype}, {program.transform} on {plan.options.backend}"


def _interval(plan: Plan, interval: Interval) -> dict[str, Any]:
    return {
        "low": value_at(interval.first, plan.format),
        "high": value_at(interval.last, plan.format),
        "inputs": interval.span,
        "failures": interval.failing,
        "confirmed": interval.confirmed,
        "kind": interval.kind,
        "severity": interval.severity,
        "worst": value_at(interval.worst, plan.format),
        "ratio": interval.ratio,
        "reason": interval.reason,
    }


def document(plan: Plan, totals: Totals) -> dict[str, Any]:
    program, peaks = plan.case(plan.positions[:1]).program, dict[str, Any]()
    for name in ("ulp", "ratio"):
        peak = totals.peaks.get(name)
        peaks[f"max_{name}"] = peak and peak.size
        peaks[f"max_{name}_at"] = peak and {
            "input": value_at(peak.position, plan.format),
            "got": peak.got,
            "exact": peak.exact,
        }
    return {
        "op": program.target.name,
        "dtype": plan.options.dtype,
        "transform": program.transform,
        "backend": plan.options.backend,
        "inputs": len(plan.positions),
        "swept": totals.swept,
        "values": totals.values,
        "seconds": totals.seconds,
        **peaks,
        "measured": totals.measured,
        "threshold": totals.threshold,
        "failures": totals.count(Verdict.FAIL),
        "intervals": [_interval(plan, interval) for interval in totals.intervals],
        "verdicts": {verdict: totals.count(verdict) for verdict in Verdict},
        "bases": {basis: {verdict: totals.counts[verdict, basis] for verdict in Verdict} for basis in _BASES},
        "samples": plan.samples,
        "reasons": [{"verdict": verdict, "reason": reason} for verdict, reason in sorted(totals.reasons)],
        "halted": totals.halted,
        "interrupted": totals.interrupted,
    }


def _interval_lines(plan: Plan, interval: Interval) -> Iterator[str]:
    low, high, worst = (text_at(at, plan.format) for at in (interval.first, interval.last, interval.worst))
    if interval.span == 1:
        yield f"  {interval.severity:<6}  {low}: {interval.kind}, {interval.reason}"
        return
    share = "all" if interval.failing == interval.span else f"{interval.failing:,} of"
    yield (
        f"  {interval.severity:<6}  {low}..{high}: {interval.kind} at {share} {interval.span:,} inputs"
        f" ({interval.confirmed:,} confirmed by the judge)"
    )
    has_values = interval.kind in WRONG_VALUES
    yield f"          {f'at {worst}: ' if has_values else ''}{interval.reason}"


def lines(plan: Plan, totals: Totals) -> Iterator[str]:
    yield title(plan)
    ending = "Interrupted" if totals.interrupted else f"Stopped ({totals.halted})" if totals.halted else None
    share = f"{totals.swept:,} of {len(plan.positions):,}" if ending else f"{totals.swept:,}"
    reach = (
        f", up to {text_at(plan.positions[totals.swept - 1], plan.format)}"
        if totals.interrupted and totals.swept
        else ""
    )
    yield f"{f'{ending} after' if ending else 'Swept'} {share} inputs in {totals.seconds:.1f} s{reach}"
    yield ""
    for name, label in (("ulp", "Largest error"), ("ratio", "Largest ratio")):
        if peak := totals.peaks.get(name):
            unit = " ulp" if name == "ulp" else f" (the threshold is {totals.threshold:g})"
            where = f" at {text_at(peak.position, plan.format)}: got {peak.got}, exact {peak.exact}"
            yield f"{label}: {peak.size:.4g}{unit}{where if peak.size else ''}"
    judged = sum(totals.counts[verdict, basis] for verdict in (Verdict.PASS, Verdict.FAIL) for basis in _BASES)
    if unmeasured := judged - totals.measured:
        yield f"These leave out {unmeasured:,} inputs whose errors float64 cannot measure."
    yield ""
    yield f"{'':<10}{'inputs':>15}" + "".join(f"{label:>15}" for label in _BASES.values())
    for verdict in Verdict:
        counts = [totals.count(verdict), *(totals.counts[verdict, basis] for basis in _BASES)]
        yield f"{verdict:<10}" + "".join(f"{count:>15,}" for count in counts)
    if any(totals.counts[verdict, Basis.SAMPLE] for verdict in Verdict):
        yield (
            f"By a sample: mpmath gave this verdict at the ends of a stretch of like results, and at {plan.samples}"
            " inputs within. To pass so, each input must also agree with float64."
        )
    for verdict, reason in sorted(totals.reasons)[:_MOST_REASONS]:
        yield f"{verdict}: {reason}"
    if totals.intervals:
        yield "\nFailing inputs:"
    for interval in totals.intervals:
        yield from _interval_lines(plan, interval)
