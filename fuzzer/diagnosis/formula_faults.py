"""Why a formula is wrong even in exact arithmetic.

No rounding is to blame, so the fault is in what is written. For a value, that is a rounded constant whose error is
magnified, or an approximation used outside its range. For a derivative it may also be a NaN from the chain rule, a
wrong custom rule, or a branch: `maximum(x, 0) + minimum(x, 0)` is smooth, but its slope at 0 is right only if the
slopes that the two take at their kinks add up to 1.
"""

import numpy as np

from fuzzer.diagnosis.culprit import Cause, Culprit
from fuzzer.diagnosis.custom_rules import custom_rules
from fuzzer.diagnosis.experiment import Experiment
from fuzzer.diagnosis.simulation import Run, Simulator
from fuzzer.execution.examples import primal_of
from fuzzer.execution.transforms import order_of
from fuzzer.graph.steps import Step
from fuzzer.targets.function import written_graph
from fuzzer.verdict.verdicts import Question

_BRANCHES = ("max", "min", "abs", "sign", "clamp", "reduce_max", "reduce_min")


def wrong_even_exactly(experiment: Experiment) -> Culprit:
    if experiment.evidence.name != Question.RULE and _magnifies_a_constant(experiment):
        return Culprit(Cause.CANCELLATION, "the formula magnifies the rounding of a constant, such as pi")
    has_nan = np.isnan(experiment.elements(experiment.exact)).any()
    step = first_nan(experiment.exact) if has_nan else None
    if not order_of(experiment.case.program.layers):
        return Culprit(Cause.METHOD, "the formula that JAX uses gives this error even in exact arithmetic", step)
    if step:
        detail = "the chain rule makes a NaN here, as 0 * inf does in a branch that `where` does not take"
        return Culprit(Cause.DERIVATIVE_RULE, detail, step)
    primal = primal_of(experiment.case)
    graph = written_graph(primal)
    if graph.has_custom_gradients and (rules := custom_rules(primal.program)):
        which = "a custom rule" if len(rules) == 1 else f"one of the custom rules ({'; '.join(map(str, rules))})"
        detail = f'{which} disagrees with its function; if that is meant, pass custom_gradients="trust"'
        return Culprit(Cause.DERIVATIVE_RULE, detail, source=rules[0] if len(rules) == 1 else None)
    for (step, _), (operands, _) in Simulator(graph, primal).exact().intermediates.items():
        if step.primitive in _BRANCHES and np.any(operands[0] == (operands[1] if len(operands) > 1 else 0)):
            detail = (
                "the function is smooth here but its formula branches, and the slopes of the branches do not add up"
            )
            return Culprit(Cause.DERIVATIVE_RULE, detail, step)
    return Culprit(Cause.DERIVATIVE_RULE, "the derivative that JAX builds is wrong even in exact arithmetic")


def _magnifies_a_constant(experiment: Experiment) -> bool:
    """Whether moving the literals by one roundoff changes the result by about as much as its error."""
    if not experiment.simulator.graph.constants:
        return False
    written = experiment.elements(experiment.exact)
    moved = experiment.elements(experiment.simulator.with_moved_constants())
    # Beside a pole any error is infinite, and the constant shows by changing the result in its first digit.
    error = np.minimum(abs(written - experiment.true_values), abs(written))
    return bool(np.all(abs(moved - written) > error / 4) and np.isfinite(written).all() and np.all(written))


def first_nan(run: Run) -> Step | None:
    """The step that makes the output's NaN from operands that have none. An earlier NaN may be one that is masked."""
    spoilt = {step: xs for (step, _), (xs, y) in run.intermediates.items() if np.isnan(y).any()}
    makers = {slot: step for step in spoilt for slot in step.results}
    step = next(reversed(spoilt), None)
    while step and (earlier := next((makers[slot] for slot in step.operands if slot in makers), None)):
        step = earlier
    # The trail ends at the edge of a loop or a branch.
    origins = (each for each in (step, *spoilt) if each and each.rounds)
    return next((each for each in origins if not any(np.isnan(x).any() for x in spoilt[each])), None)
