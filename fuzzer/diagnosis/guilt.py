"""Which of JAX's functions must change to mend a failure.

It is often not the one with the culprit step. `std` overflows in the squares of `var`, but that variance really is out
of range: only `std` can avoid it. So each function is tried with exact intermediates and rounded results, as a perfect
implementation of it would be, and the smallest one that then mends the output is guilty.
"""

from collections.abc import Callable, Iterator

import numpy as np

from fuzzer.diagnosis.blame import intermediates, with_exact
from fuzzer.diagnosis.call_stacks import CallStacks, Function
from fuzzer.diagnosis.culprit import Cause, Culprit
from fuzzer.diagnosis.experiment import MOST_TRIALS, Experiment
from fuzzer.diagnosis.formula_faults import first_nan
from fuzzer.diagnosis.simulation import Run
from fuzzer.execution.transforms import order_of
from fuzzer.graph.steps import Step
from fuzzer.ops.catalogue import by_any_name
from strategies.formats import Array

_OF_ROUNDING = (Cause.CANCELLATION, Cause.ROUNDING, Cause.NARROWING, Cause.OVERFLOW, Cause.UNDERFLOW)
# A function has mended the output if it passes with so many roundings, and at most this share of the error is left.
_REPEATS, _LEFT_OVER = 4, 1 / 8
# These hand on a zero or an infinity, and do not make it.
_PASSING_ON = ("mul", "div", "add", "add_any", "sub", "reduce_sum", "dot_general")


def guilty_function(experiment: Experiment, stacks: CallStacks, culprit: Culprit) -> Function | None:
    """None if the culprit has no step, or no formula of JAX's holds it."""
    if (step := culprit.step) is None or step not in stacks.frames:
        return None
    is_of_rounding = culprit.cause in _OF_ROUNDING
    seed, run = experiment.reproduction if is_of_rounding and experiment.reproduction else (None, experiment.exact)
    around = [frame.function for frame in stacks.frames[step] if stacks.is_formula(frame.function)]
    if culprit.cause is Cause.METHOD:
        # A public function may be right to give NaN for what its caller hands it.
        helpers = (function for function in reversed(around) if f"jax.{function.name}" not in by_any_name())
        return next(helpers, None) or main_function(stacks)
    is_nan = order_of(experiment.case.program.layers) and np.isnan(experiment.elements(run)).any()
    if is_nan and (function := _maker_of_nan(stacks, run)):
        return function
    # Where hardware floats are no wider than the case's, nothing can be made exact.
    if seed is None or experiment.error(experiment.simulator.changed(None)) > 1:
        return next(reversed(around), None)
    mended = min(1, experiment.error(run) * _LEFT_OVER)
    for function, own in sorted(_suspects(stacks, step), key=lambda pair: len(pair[1]))[:MOST_TRIALS]:
        # A rule gets its op's value exactly, even where the rest of the formula reads that too.
        inside = _read_within(own) if function.is_rule else intermediates(experiment, own)
        # Any change shuffles the roundings, which may mend one run by luck.
        if all(experiment.error(with_exact(experiment, inside, seed + k)) <= mended for k in range(_REPEATS)):
            return function
    main = main_function(stacks)
    return main if main in around else next(iter(around), None)


def _read_within(own: set[Step]) -> set[Step]:
    read = {slot for step in own for slot in step.operands}
    return {step for step in own if read.issuperset(step.results)}


def _suspects(stacks: CallStacks, culprit: Step) -> Iterator[tuple[Function, set[Step]]]:
    """Each function with its steps, the innermost first. A rule has those of the call that it differentiates."""
    frames = stacks.frames[culprit]
    for depth, (function, _) in reversed(list(enumerate(frames))):
        if function.is_rule:
            yield function, {step for step, own in stacks.frames.items() if own[:depth] == frames[:depth]}
        elif stacks.is_formula(function):
            yield function, stacks.steps_in[function]
    # The error may have been made before the step that magnifies it.
    around = {frame.function for frame in frames}
    for function, steps in reversed(stacks.steps_in.items()):
        if function not in around and stacks.is_formula(function) and not function.is_rule:
            yield function, steps


def _maker_of_nan(stacks: CallStacks, run: Run) -> Function | None:
    """For 0 * inf, 0 / 0 or inf - inf: the innermost function that holds that step, and the origins of its operands.

    In the derivative of `where(x < 0, 0, exp(-x))` it is the one with the `where`, and not the rule of `exp`.
    """
    if (step := first_nan(run)) is None:
        return None
    values = {at[0]: operands for at, (operands, _) in run.intermediates.items()}
    makers = {slot: each for each in values for slot in each.results}

    def origin_of(test: Callable[[Array], Array]) -> Step:
        origin = step
        while origin is step or origin.primitive in _PASSING_ON or not origin.rounds:
            operands = zip((slot for slot in origin.operands if slot.format), values[origin], strict=False)
            earlier = [makers[slot] for slot, x in operands if slot.varies and slot in makers and test(x).any()]
            if not earlier:
                break
            origin = earlier[0]
        return origin

    needed, zero = {step, origin_of(np.isinf)}, origin_of(lambda x: x == 0)
    # Any other zero is a value like the rest, which the function that is given it should cope with.
    needed |= {zero} if zero.primitive in ("select_n", "exp") else set()
    shared = [function for function, _ in stacks.frames[step] if needed <= stacks.steps_in[function]]
    return next((function for function in reversed(shared) if function.is_rule or stacks.is_formula(function)), None)


def main_function(stacks: CallStacks) -> Function | None:
    """For a failure with no step to blame: the op's own function, or the one that it merely wraps.

    `pmf` is `exp(logpmf(...))`, and shares its faults. A call into another package does not count, since the wrapper
    may well be what passes it the wrong operands.
    """
    chains = {tuple(dict(frames)) for frames in stacks.frames.values()}

    def largest(depth: int, above: tuple[Function, ...]) -> Function | None:
        callees = {chain[depth] for chain in chains if len(chain) > depth and chain[:depth] == above}
        return max(sorted(callees), key=lambda each: len(stacks.steps_in[each]), default=None)

    chain: tuple[Function, ...] = ()
    while inner := largest(len(chain), chain):
        if chain and not _only_wraps(stacks, chain[-1], inner):
            break
        chain += (inner,)
    return chain[-1] if chain else None


def _only_wraps(stacks: CallStacks, outer: Function, inner: Function) -> bool:
    is_beside = inner.name.rpartition(".")[0] == outer.name.rpartition(".")[0]
    own = [step for step in stacks.steps_in[outer] - stacks.steps_in[inner] if step.rounds]
    is_bare = all(step.primitive in ("exp", "mul", "convert_element_type") for step in own)
    return is_beside and is_bare and stacks.calls_in(outer) <= 2 and stacks.is_formula(inner)
