"""Whether a culprit in a user's function lies inside one call into JAX, which the user cannot rewrite.

Each step knows the call from outside JAX that made it. `jnp.exp(x)` makes one step, and `jnp.linalg.norm(x)` several,
whose squares may overflow where the norm does not.
"""

from fuzzer.diagnosis.culprit import Cause, Culprit
from fuzzer.diagnosis.experiment import Experiment
from fuzzer.diagnosis.simulation import Run
from fuzzer.execution.staging import staged
from fuzzer.graph.steps import Step

# How many are tried: to nearest, and then with random last places.
_ROUNDINGS = 3


def is_inside_jax(experiment: Experiment, culprit: Culprit) -> bool:
    graph = staged(experiment.case.program).graph
    assert graph is not None
    primal = [step for step in graph.steps if step.rounds and any(x.varies for x in step.operands)]
    is_one_call = len({step.origin.site for step in primal}) == 1
    if culprit.step is None:
        is_users_rule = culprit.source is not None or "custom rule" in culprit.detail
        return not is_users_rule and (is_one_call or culprit.cause in (Cause.DERIVATIVE_RULE, Cause.METHOD))
    steps, site = experiment.simulator.graph.steps, culprit.step.origin.site
    own = {step for step in steps if step.origin.site == site}
    if culprit.cause is Cause.METHOD:
        # With a reference of the user's, the code that differs from it is the user's too.
        return "reference" not in culprit.detail
    if culprit.cause is Cause.DERIVATIVE_RULE:
        # The branch and the rest of the formula are both JAX's, or the user has put them together.
        branches = any(step.primitive == "select_n" for step in own) or not culprit.step.rounds
        return branches and sum(step.origin.site == site for step in primal) > 1
    if culprit.cause in (Cause.OVERFLOW, Cause.UNDERFLOW):
        inside = intermediates(experiment, own)
        return bool(inside) and experiment.error(with_exact(experiment, inside, 0)) <= 1
    return culprit.cause is Cause.CANCELLATION and _cancels_its_own_roundings(experiment, culprit.step, own, steps)


def intermediates(experiment: Experiment, own: set[Step]) -> set[Step]:
    """Those of one call's `own` steps whose results nothing else reads."""
    read_inside = {slot for step in own for slot in step.operands}
    read_outside = {slot for step in experiment.simulator.graph.steps if step not in own for slot in step.operands}
    return {step for step in own if read_inside.issuperset(step.results) and read_outside.isdisjoint(step.results)}


def with_exact(experiment: Experiment, inside: set[Step], seed: int) -> Run:
    """A run in which these steps are exact. The rest are still rounded, and may still leave the range."""
    rounding = experiment.rounding(seed)
    return experiment.simulator.changed(lambda at, y, fmt: y if at[0] in inside else rounding(at, y, fmt))


def _cancels_its_own_roundings(experiment: Experiment, culprit: Step, own: set[Step], steps: tuple[Step, ...]) -> bool:
    """Whether the roundings inside one call, its `own` steps, are enough to give the error."""
    makers = [step for step in steps if any(slot.varies and slot in culprit.operands for slot in step.results)]
    if not any(step in own for step in makers) or (culprit.primitive == "add_any" and not own.issuperset(makers)):
        return False

    def with_own_roundings(seed: int) -> Run:
        change = experiment.rounding(seed, in_range=False)
        return experiment.simulator.changed(lambda at, y, fmt: change(at, y, fmt) if at[0] in own else y)

    return any(experiment.is_reproduced_by(with_own_roundings(seed)) for seed in range(_ROUNDINGS))
