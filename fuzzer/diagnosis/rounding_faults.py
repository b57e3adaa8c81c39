"""Which rounding, overflow or underflow is enough to spoil a result.

These are for a failure that a rounded simulation reproduces. Its intermediates are compared with the exact ones to find
suspects, and a suspect is tested by changing that step alone. In `1 - cos(x)` at 0.001 in float32, the cosine is right
to 6e-8 and the difference only to 5%. The subtraction has magnified the relative error most, and giving it its exact
result mends the output, so it is the culprit.
"""

from collections.abc import Iterator

import numpy as np

from fuzzer.diagnosis.culprit import Cause, Culprit
from fuzzer.diagnosis.experiment import MOST_TRIALS, Experiment, relative_error, relative_errors
from fuzzer.diagnosis.simulation import Occurrence, Run, to_precision, to_range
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


def out_of_range(experiment: Experiment, run: Run) -> Culprit | None:
    """The first step whose overflow or underflow alone reproduces the failure, or else the first that overflows."""
    candidates = list(range_losses(experiment, run))
    for occurrence, culprit in candidates[:MOST_TRIALS]:
        alone = experiment.simulator.changed(
            lambda at, y, fmt, chosen=occurrence: to_range(y, fmt) if at == chosen else y  # type: ignore[misc]
        )
        if experiment.is_reproduced_by(alone):
            return culprit
    return next((culprit for _, culprit in candidates if culprit.cause is Cause.OVERFLOW), None)


def range_losses(experiment: Experiment, run: Run) -> Iterator[tuple[Occurrence, Culprit]]:
    """Each step of a run that overflows or underflows, in order."""
    for occurrence, (_, rounded), (operands, exact) in experiment.pairs(run):
        step, fmt = occurrence[0], next(filter(None, occurrence[0].formats))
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
            yield occurrence, Culprit(Cause.OVERFLOW, detail, step)
        elif np.any(is_lost) and (step.rounds or step.primitive == "rem"):
            detail = f"its result falls below {fmt.name}'s smallest normal number, {fmt.smallest_normal:.3g}"
            yield occurrence, Culprit(Cause.UNDERFLOW, detail, step)


def cancellation(experiment: Experiment, run: Run, seed: int) -> Culprit:
    """The step that magnifies relative error most, among those whose exact result would mend the output."""
    gains = {}
    for occurrence, (operands, rounded), (exact_operands, exact) in experiment.pairs(run):
        unit = next(filter(None, occurrence[0].formats)).unit_roundoff
        before = max([unit, *map(relative_error, operands, exact_operands)])
        # Only a step's first result is kept, so one with several cannot be given its exact ones.
        if (
            occurrence[0].rounds
            and len(occurrence[0].results) == 1
            and (after := relative_error(rounded, exact)) > _LEAST_GAIN * before
        ):
            gains[occurrence] = after / before
    # Of steps that lose everything, the earliest is the origin.
    for occurrence in sorted(gains, key=lambda occurrence: -min(gains[occurrence], _TOTAL_LOSS))[:MOST_TRIALS]:
        healed = experiment.simulator.changed(experiment.rounding(seed, in_range=False, healed=occurrence))
        if experiment.error(healed) <= max(1, min(experiment.error(run), 1e300) * _MENDED_SHARE):
            step, (operands, exact) = occurrence[0], experiment.exact.intermediates[occurrence]
            if step.primitive in _SUMS:
                worst = np.ravel(exact)[np.argmax(relative_errors(run.intermediates[occurrence][1], exact))]
                detail = f"terms as large as {max(map(_largest, operands), key=float)} cancel to {worst:.3g}"
            else:
                detail = "its operand was rounded, and what matters to it lay in the digits that were lost"
            return Culprit(Cause.CANCELLATION, detail, step)
    return narrowing(experiment, run) or _accumulation(experiment, run)


def narrowing(experiment: Experiment, run: Run) -> Culprit | None:
    """A cast to a narrower dtype whose rounding alone reproduces the failure."""
    casts = dict.fromkeys(step for step, _ in run.intermediates if step.primitive == "convert_element_type")
    for step in [step for step in casts if _narrows(step)][:MOST_TRIALS]:
        alone = experiment.simulator.changed(lambda at, y, fmt, step=step: to_precision(y, fmt) if at[0] is step else y)  # type: ignore[misc]
        if experiment.is_reproduced_by(alone):
            detail = f"rounding to {step.results[0].dtype} here is enough to give this error"
            return Culprit(Cause.NARROWING, detail, step)
    return None


def _accumulation(experiment: Experiment, run: Run) -> Culprit:
    """The cause when no one step is to blame. It points at the first step that has half of the largest error."""
    errors = {
        occurrence: relative_error(seen[1], exact[1])
        for occurrence, seen, exact in experiment.pairs(run)
        if occurrence[0].rounds
    }
    first = next((occurrence for occurrence in errors if errors[occurrence] >= max(errors.values()) / 2), None)
    return Culprit(Cause.ROUNDING, "many roundings add up, with no one step to blame", first[0] if first else None)


def _narrows(step: Step) -> bool:
    before, after = step.operands[0].format, step.results[0].format
    return bool(before and after and after.unit_roundoff > before.unit_roundoff)
