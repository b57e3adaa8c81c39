"""Judge solves and factorisations by their backward error, which also covers factors that are not unique.

An eigenvector may have either sign, so there is no reference to compare it with. But the residual A v - w v must be
small beside A whichever is chosen. An op's record lists such residuals, each with a threshold in roundoffs, as LAPACK's
tests do. A residual belongs to no one element, so if it is too large the whole example fails.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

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
from fuzzer.verdict.verdicts import LEFT_OUT, Failure
from strategies.formats import Array, widen


def measured(spec: Specification, residual: Residual, arrays: Sequence[Array], load: Callable[[Array], Num]) -> Num:
    """The value of a residual. `arrays` are one example's inputs and then its outputs, and `load` converts each."""
    names, loaded = spec.program.operands, [load(x) for x in arrays]
    args, keywords = spec.op.arguments(names, loaded[: len(names)], spec.kwargs)
    return residual.measure(*args, *loaded[len(names) :], **keywords)


def _roundoffs(spec: Specification, residual: Residual, arrays: Sequence[Array]) -> float:
    """A residual in roundoffs. It comes from float64 if it clearly passes there, and otherwise from mpmath."""
    roundoff = max(spec.coarsest.unit_roundoff, spec.granted_roundoff)
    try:
        with np.errstate(all="raise"):
            ratio = float(measured(spec, residual, arrays, widen)) / roundoff
        if ratio < residual.threshold / 2:
            return ratio
    except (FloatingPointError, ZeroDivisionError):
        pass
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


def judge_residuals(batch: Batch, row: int) -> None:
    """Mark the verdicts that the residuals give an example, none of whose unique outputs has clearly failed."""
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
