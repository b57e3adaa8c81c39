"""Points where a function has no derivative, though differences give one."""

import numpy as np

from fuzzer.execution.examples import example_inputs
from fuzzer.execution.staging import staged
from fuzzer.model import Layer, Verdict
from fuzzer.oracle.arithmetic import Float64, Precise
from fuzzer.oracle.bounds import Perturber
from fuzzer.oracle.evaluation import ExactEvaluation
from fuzzer.oracle.numbers import mp
from fuzzer.verdict.kinks import is_kink, jumps_on_both_sides
from fuzzer.verdict.large import LARGE
from fuzzer.verdict.problem import Problem, Ruling
from strategies.formats import Array
from strategies.values import Recipe

_KINK_ELSEWHERE = Ruling(
    Verdict.ILL_POSED,
    "an output has no derivative here, and a zero cotangent does not keep its NaN out "
    '(JAX FAQ, "Gradients contain NaN where using where")',
)


def without_derivative(problem: Problem, example: int, operands: dict[str, Array]) -> Ruling | None:
    """Central differences step over the point itself, so they may give a slope where there is none."""
    if _has_no_value(problem, operands):
        return Ruling(Verdict.ILL_POSED, "the function has no value at this point, so it has no derivative")
    if problem.traced is not None:
        return None
    if np.isnan(problem.got[example]).any() and _has_kink(problem, operands):
        return _KINK_ELSEWHERE
    if problem.work <= LARGE and _stands_apart(problem, operands):
        return Ruling(Verdict.ILL_POSED, "the function is not continuous at this point, so it has no derivative")
    return None


def _stands_apart(problem: Problem, operands: dict[str, Array]) -> bool:
    """Whether the value jumps on both sides, as a mode does when a tie is broken."""
    call = problem.case.changed(list(operands.values()), layers=())
    split, moved = staged(call.program).meaning.split, problem.wrt
    if split.count != 1 or problem.op.operand(list(operands)[moved]).structures:
        return False
    evaluation = ExactEvaluation(split.core, example_inputs(call, 0), problem.negligible, arb=True)
    return jumps_on_both_sides(Perturber(evaluation, [moved]))


def _has_no_value(problem: Problem, operands: dict[str, Array]) -> bool:
    call = problem.case.changed(list(operands.values()), layers=())
    # Hardware floats can only lose more values than mpmath does, so they go first.
    for m in (Float64(), Precise())[: 1 if problem.work > LARGE else 2]:
        outputs = staged(call.program).meaning.split.evaluate(m, [m.load(x) for x in call.inputs])
        if not any(np.any(m.isnan(y)) for y in outputs):
            return False
    return True


def _has_kink(problem: Problem, operands: dict[str, Array]) -> bool:
    """In any output of this call, whichever ones the derivative is of."""
    inputs, names = list(operands.values()), list(operands)
    wrt = problem.wrt
    tangent = Recipe("unit").expand(inputs[wrt].dtype, inputs[wrt].shape)
    slope = problem.case.changed([*inputs, tangent], layers=(Layer("jvp", wrt),))
    split = staged(slope.program).meaning.split
    # Matrices have directions of their own, along which the derivative's own test for kinks has looked.
    if problem.op.operand(names[wrt]).structures or split.count != 1:
        return False
    evaluation = ExactEvaluation(split.core, example_inputs(slope, 0), problem.negligible, arb=True)
    return any(map(mp.isnan, evaluation.values)) or is_kink(Perturber(evaluation, [wrt]), problem.negligible)
