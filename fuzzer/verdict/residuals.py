"""Judge solves and factorisations by their backward error, which also covers factors that are not unique.

An eigenvector may have either sign, so there is no reference to compare it with. But the residual A v - w v must be
small beside A whichever is chosen. An op's record lists such residuals, each with a threshold in roundoffs, as LAPACK's
tests do. A residual belongs to no one element, so if it is too large the whole example fails.
"""

import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from fuzzer.model import Kind, Severity, Verdict
from fuzzer.ops.record import Residual
from fuzzer.oracle.arithmetic import Precise
from fuzzer.oracle.numbers import Num, mp
from fuzzer.verdict import predicates, thresholds
from fuzzer.verdict.batch import Batch
from fuzzer.verdict.comparison import Comparison
from fuzzer.verdict.example import Example
from fuzzer.verdict.exemptions import EXEMPTIONS, exempted
from fuzzer.verdict.severity import severity_of
from fuzzer.verdict.specification import Specification
from fuzzer.verdict.verdicts import LEFT_OUT, PASS, Failure
from strategies.formats import Array, widen


def measured(spec: Specification, residual: Residual, arrays: Sequence[Array], load: Callable[[Array], Num]) -> Num:
    """The value of a residual. `arrays` are one example's inputs and then its outputs, and `load` converts each."""
    names, loaded = spec.program.operands, [load(x) for x in arrays]
    args, keywords = spec.op.arguments(names, loaded[: len(names)], spec.kwargs)
    return residual.measure(*args, *loaded[len(names) :], **keywords)


def _roundoffs(spec: Specification, residual: Residual, arrays: Sequence[Array]) -> float:
    """A residual in roundoffs, from mpmath."""
    roundoff = max(spec.coarsest.unit_roundoff, spec.granted_roundoff)
    exact = measured(spec, residual, arrays, Precise().load)
    # 0 / 0: nothing to reproduce, and nothing left over.
    return 0.0 if mp.isnan(exact) else float(exact / roundoff)


def _first_failure(batch: Batch, row: int) -> Failure | None:
    """A factor that is not finite, or else the first residual past its threshold, or else None."""
    spec, inputs, finite = batch.spec, batch.inputs_of(row), np.isfinite(batch.got[row])
    outputs = batch.outputs_of(row)
    if not finite[spec.compared].all() or not all(x.size for x in (*inputs, *outputs)):
        return None
    if not finite.all():
        severity = severity_of(spec.program, inputs, Kind.NONFINITE)
        place = (row, int(np.argmin(finite)))
        return Failure((place,), Kind.NONFINITE, severity, "got {got} in a factor of a finite matrix", check="finite")
    for residual in spec.op.residuals:
        ratio, name = _roundoffs(spec, residual, [*inputs, *outputs]), residual.measure.__name__
        if ratio > residual.threshold:
            roundoff = spec.coarsest.unit_roundoff
            value, tolerance = ratio * roundoff, residual.threshold * roundoff
            severity = severity_of(spec.program, inputs, Kind.INACCURATE)
            if severity is Severity.HIGH and ratio < roundoff**-thresholds.LOST_SHARE:
                severity = Severity.MEDIUM
            reason = f"{name.replace('_', ' ')} is {value:.3g}, where a stable method stays under {tolerance:.3g}"
            fields = {
                "tolerance": (tolerance,),
                "ratio": ratio,
                "threshold": residual.threshold,
                "residual": (name, value),
            }
            return Failure(((row, 0),), Kind.INACCURATE, severity, reason, check="residual", **fields)  # type: ignore[arg-type]
    return None


def _clearly_small(batch: Batch, rows: Array) -> Array:
    """A mask of the examples whose results are finite, and whose residuals all clearly pass in float64."""
    spec, outputs = batch.spec, zip(batch.outputs, batch.spec.outputs, strict=True)
    wide = [widen(x[rows]) for x in (*batch.inputs, *(y.reshape(len(y), *each.shape) for y, each in outputs))]
    roundoff = max(spec.coarsest.unit_roundoff, spec.granted_roundoff)
    is_small = np.asarray(np.isfinite(batch.got[rows]).all(1) & all(x.size for x in wide))
    with np.errstate(all="raise"):
        for place, residual in itertools.product(np.flatnonzero(is_small).tolist(), spec.op.residuals):
            try:
                value = measured(spec, residual, [x[place, ...] for x in wide], np.asarray)
                is_small[place] &= value < residual.threshold * roundoff / 2
            except (FloatingPointError, ZeroDivisionError):
                is_small[place] = False
    return is_small


def judge_residuals(batch: Batch, rows: Array) -> None:
    """Mark the verdicts that their residuals give these examples, except those that have clearly failed or are exempt.

    A backward error means something also where the unique outputs have no right digit, or are barely off.
    """
    verdicts = batch.verdicts
    failed = [failure.places[0][0] for failure in verdicts.failures if not failure.is_marginal]
    rows = rows[verdicts.has_only(("", EXEMPTIONS["no right digit"].reason))[rows] & ~np.isin(rows, failed)]
    small = batch.attempt(partial(_clearly_small, batch, rows), batch.effort.case_seconds)
    is_small = np.zeros(len(rows), bool) if isinstance(small, str) else small
    verdicts.mark(np.ix_(rows[is_small], ~batch.spec.compared), Verdict.PASS)
    others, most = rows[~is_small], batch.effort.most_lanes
    for row in others[:most].tolist():
        batch.or_unchecked(row, partial(_judge_one, batch, row))
    if most is not None:
        # Unique outputs that pass do not make up for a residual that nobody has seen.
        verdicts.ranks[others[most:]] = np.where(
            verdicts.ranks[others[most:]] == PASS, LEFT_OUT, verdicts.ranks[others[most:]]
        )


def _judge_one(batch: Batch, row: int) -> None:
    """By mpmath."""
    spec, verdicts = batch.spec, batch.verdicts
    if (failure := _first_failure(batch, row)) is None:
        verdicts.mark((row, ~spec.compared), Verdict.PASS)
        return
    if failure.check == "finite":
        # The longer side times the largest entry bounds the 2-norm, and so any factor.
        norms = [max(x.shape, default=1) * abs(widen(x)).max() for x in batch.inputs_of(row)]
        if not max(*norms, abs(Example.in_hardware(batch, row).values[failure.places[0][1]])) <= spec.format.max:
            verdicts.mark(row, Verdict.ILL_POSED, EXEMPTIONS["out of range"].reason)
            return
    example = Example.in_hardware(batch, row)
    comparison = Comparison.of_whole(example, failure.ratio / failure.threshold if failure.threshold else math.inf)
    for exemption, exempt in exempted(comparison):
        if exempt.all() or (exempt[failure.places[0][1]] and failure.check == "finite"):
            verdicts.mark(row, exemption.verdict, exemption.reason)
            return
    if predicates.is_near_underflow(comparison) or any(batch.subnormals(x).any() for x in example.stored):
        if batch.effort.leaves_marginal:
            verdicts.ranks[row] = LEFT_OUT
            return
        failure = replace(failure, severity=Severity.LOW, is_marginal=True)
    verdicts.mark(row, Verdict.FAIL)
    verdicts.failures.append(failure)
