"""Which rounding, overflow or underflow is enough to spoil a result.

These are for a failure that a rounded simulation reproduces. Its intermediates are compared with the exact ones to find
suspects, and a suspect is tested by changing that step alone. In `1 - cos(x)` at 0.001 in float32, the cosine is right
to 6e-8 and the difference only to 5%. The subtraction has magnified the relative error most, and giving it its exact
result mends the output, so it is the culprit.
"""

from collections.abc import Iterator

import numpy as np

from fuzzer.diagnosis.culprit import Cause, Culprit
from fuzzer.diagnosis.lab import MOST_TRIALS, Lab, relative_error, relative_errors
from fuzzer.diagnosis.simulation import Moment, Run, to_precision, to_range
from fuzzer.graph.steps import Step
from strategies.formats import Array

_SUMS = ("add", "add_any", "sub", "reduce_sum", "dot_general", "cumsum", "conv_general_dilated", "reduce_window_sum")
# A step is a suspect if it magnifies relative error by the first. Past the second, suspects count as equal.
_LEAST_GAIN, _TOTAL_LOSS = 4, 1e5
# An exact step has mended the output if at most this share of the error is left.
_MENDED_SHARE = 1 / 4


def _largest(values: Array) -> str:
    sizes = abs(np.ravel(values))
    return f"{np.max(sizes, where=np.isfinite(sizes), initial=0):.3g}"


def out_of_range(lab: Lab, run: Run) -> Culprit | None:
    """The first step whose overflow or underflow alone reproduces the failure, or else the first that overflows."""
    candidates = list(range_losses(lab, run))
    for moment, culprit in candidates[:MOST_TRIALS]:
        alone = lab.simulator.changed(lambda at, y, fmt, moment=moment: to_range(y, fmt) if at == moment else y)  # type: ignore[misc]
        if lab.explains(alone):
            return culprit
    return next((culprit for _, culprit in candidates if culprit.cause is Cause.OVERFLOW), None)


def range_losses(lab: Lab, run: Run) -> Iterator[tuple[Moment, Culprit]]:
    """Each step of a run that overflows or underflows, in order."""
    for moment, (_, rounded), (operands, exact) in lab.pairs(run):
        step, fmt = moment[0], next(filter(None, moment[0].formats))
        # An infinity or a zero that was handed in, such as the open end of a bracket, did not arise here.
        has_infinity = any(np.isinf(x).any() for x in operands)
        has_zero = not (operands and all(np.all(x) for x in operands))
        is_past = (abs(exact) > fmt.max) & ~(np.isinf(exact) & has_infinity)
        # A float64 result that has underflowed is 0 here too.
        is_lost = (abs(exact) < fmt.smallest_normal) & ((rounded != exact) | (step.primitive not in _SUMS))
        is_lost &= ~((exact == 0) & has_zero)
        if np.any(is_past) and np.any(np.isinf(rounded)):
            size = _largest(exact) if np.isfinite(exact).all() else "inf"
            detail = f"its result reaches {size}, past {fmt.name}'s largest, {fmt.max:.3g}"
            yield moment, Culprit(Cause.OVERFLOW, detail, step)
        elif np.any(is_lost) and (step.rounds or step.primitive == "rem"):
            detail = f"its result falls below {fmt.name}'s smallest normal number, {fmt.smallest_normal:.3g}"
            yield moment, Culprit(Cause.UNDERFLOW, detail, step)


def cancellation(lab: Lab, run: Run, seed: int) -> Culprit:
    """The step that magnifies relative error most, among those whose exact result would mend the output."""
    gains = {}
    for moment, (operands, rounded), (exact_operands, exact) in lab.pairs(run):
        unit = next(filter(None, moment[0].formats)).unit_roundoff
        before = max([unit, *map(relative_error, operands, exact_operands)])
        # Only a step's first result is kept, so one with several cannot be given its exact ones.
        if (
            moment[0].rounds
            and len(moment[0].results) == 1
            and (after := relative_error(rounded, exact)) > _LEAST_GAIN * before
        ):
            gains[moment] = after / before
    # Of steps that lose everything, the earliest is the origin.
    for moment in sorted(gains, key=lambda moment: -min(gains[moment], _TOTAL_LOSS))[:MOST_TRIALS]:
        healed = lab.simulator.changed(lab.rounding(seed, in_range=False, healed=moment))
        if lab.error(healed) <= max(1, min(lab.error(run), 1e300) * _MENDED_SHARE):
            step, (operands, exact) = moment[0], lab.exact.seen[moment]
            if step.primitive in _SUMS:
                worst = np.ravel(exact)[np.argmax(relative_errors(run.seen[moment][1], exact))]
                detail = f"terms as large as {max(map(_largest, operands), key=float)} cancel to {worst:.3g}"
            else:
                detail = "its operand was rounded, and what matters to it lay in the digits that were lost"
            return Culprit(Cause.CANCELLATION, detail, step)
    return _narrowing(lab, run) or _accumulation(lab, run)


def _narrowing(lab: Lab, run: Run) -> Culprit | None:
    """A cast to a narrower dtype whose rounding alone reproduces the failure."""
    casts = dict.fromkeys(step for step, _ in run.seen if step.primitive == "convert_element_type")
    for step in [step for step in casts if _narrows(step)][:MOST_TRIALS]:
        alone = lab.simulator.changed(lambda at, y, fmt, step=step: to_precision(y, fmt) if at[0] is step else y)  # type: ignore[misc]
        if lab.explains(alone):
            detail = f"rounding to {step.results[0].dtype} here is enough to give this error"
            return Culprit(Cause.NARROWING, detail, step)
    return None


def _accumulation(lab: Lab, run: Run) -> Culprit:
    """The cause when no one step is to blame. It points at the first step that has half of the largest error."""
    errors = {moment: relative_error(seen[1], exact[1]) for moment, seen, exact in lab.pairs(run) if moment[0].rounds}
    first = next((moment for moment in errors if errors[moment] >= max(errors.values()) / 2), None)
    return Culprit(Cause.ROUNDING, "many roundings add up, with no one step to blame", first[0] if first else None)


def _narrows(step: Step) -> bool:
    before, after = step.operands[0].format, step.results[0].format
    return bool(before and after and after.unit_roundoff > before.unit_roundoff)
