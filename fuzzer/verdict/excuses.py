"""Reasons why a result is neither right nor wrong. Each names its source. None of them is a pass."""

from functools import partial

import numpy as np

from fuzzer.execution.examples import example_inputs
from fuzzer.execution.staging import staged
from fuzzer.execution.transforms import TRANSFORMS
from fuzzer.model import Layer, Verdict
from fuzzer.ops.data import inside_domains
from fuzzer.ops.record import Bound
from fuzzer.oracle.arithmetic import Arithmetic, Float64, Precise
from fuzzer.oracle.bounds import Perturber
from fuzzer.oracle.evaluation import ExactEvaluation, QuickEvaluation
from fuzzer.oracle.numbers import mp
from fuzzer.oracle.summations import RangeWatch
from fuzzer.verdict.kinks import is_kink, jumps_on_both_sides
from fuzzer.verdict.large import LARGE
from fuzzer.verdict.problem import Problem, Ruling
from strategies.formats import Array, format_of, is_float, real_parts, widen
from strategies.values import Recipe

_FLUSHING = 'JAX may flush subnormals to zero ("The Sharp Bits", miscellaneous divergences from NumPy)'
SUBNORMAL_INPUT = Ruling(Verdict.DOCUMENTED, f"an input is subnormal, and {_FLUSHING}")
SUBNORMAL_RESULT = Ruling(Verdict.DOCUMENTED, f"the exact result is subnormal, and {_FLUSHING}")
_SUBNORMAL_DIGITS = Ruling(
    Verdict.DOCUMENTED, f"the last digits of an operand or result are subnormal, and {_FLUSHING}"
)
PARTIAL_RESULT = Ruling(
    Verdict.DOCUMENTED,
    "a partial sum or product leaves the dtype's range in some order, and XLA may use any order "
    '(XLA, "Operation semantics", Reduce)',
)
NON_FINITE_INPUT = Ruling(Verdict.ILL_POSED, "an input is inf or NaN, where this has no agreed value")
_SINGULAR = Ruling(
    Verdict.ILL_POSED, "the problem is singular to working precision: rounding an input can change everything"
)
_KINK_ELSEWHERE = Ruling(
    Verdict.ILL_POSED,
    "an output has no derivative here, and a zero cotangent does not keep its NaN out "
    '(JAX FAQ, "Gradients contain NaN where using where")',
)
# LAPACK's allowance for a backward error, in roundoffs: a matrix this near to singular may break down.
_BREAKDOWN = 30


def subnormals(problem: Problem, x: Array) -> Array:
    """Which elements of a float input this backend may flush."""
    fmt = format_of(x.dtype)
    if not problem.flushes(fmt):
        return np.zeros(x.shape, bool)
    if fmt.is_complex:
        return np.asarray(subnormals(problem, x.real) | subnormals(problem, x.imag))
    sizes = abs(x if fmt.bits >= 32 else widen(x))
    return np.asarray((sizes < fmt.smallest_normal) & (sizes > 0))


def singular(problem: Problem, example: int) -> Ruling | None:
    """For an op with a `condition`: whether the example has no right answer, whatever JAX gave."""
    reach = problem.roundoff * (1 if np.isfinite(problem.got[example]).all() else _BREAKDOWN)
    for operands in problem.calls_of(example):
        condition = partial(_condition, problem, operands)
        # float64 settles it where its own rounding is far from mattering.
        quick = condition(Float64())
        if not quick * reach < (0.5 if quick < 1e9 else 1e-3) and not condition(Precise()) * reach < 1:
            return _SINGULAR
    return None


def _condition(problem: Problem, operands: dict[str, Array], m: Arithmetic) -> float:
    assert problem.op.condition
    m.format = problem.case.program.format
    args, keywords = problem.op.arguments(list(operands), [m.load(x) for x in operands.values()], problem.kwargs)
    return float(problem.op.condition(m, *args, **keywords))


def for_failure(problem: Problem, example: int, oracle: ExactEvaluation) -> Ruling | None:
    """Why a result outside the bound is still no fault."""
    op = problem.op
    for operands in problem.calls_of(example):
        args, keywords = op.arguments(list(operands), [widen(x) for x in operands.values()], problem.kwargs)
        for limit in op.limits:
            within = limit.relative_error is None or _relative_error(problem, example, oracle) <= limit.relative_error
            if within and np.any(limit.applies(problem.case.program.format, *args, **keywords)):
                return Ruling(Verdict.DOCUMENTED, limit.source)
        if (problem.order or not op.promises_nan) and not inside_domains(op, operands, problem.kwargs):
            return Ruling(Verdict.ILL_POSED, "an operand is outside the op's domain")
        if problem.order and (excuse := _without_derivative(problem, example, operands)):
            return excuse
    if op.bound is Bound.NORMWISE and problem.flushes(problem.format) and _near_underflow(problem, oracle):
        return _SUBNORMAL_DIGITS
    if problem.traced is not None:
        # One subnormal among a network's weights must not excuse a fault that has nothing to do with it.
        return SUBNORMAL_INPUT if _flushing_matters(problem, example, oracle) else None
    return _out_of_range(problem, example, oracle) if op.accumulates or problem.order else None


def _out_of_range(problem: Problem, example: int, oracle: ExactEvaluation) -> Ruling | None:
    watch, accumulates = RangeWatch(problem.format), problem.op.accumulates
    oracle.at(oracle.inputs, None if accumulates else [0], watch)
    if watch.primal_overflows:
        return Ruling(Verdict.ILL_POSED, "the function itself is out of the dtype's range at this point")
    overflowed = watch.overflows and not np.isfinite(problem.got[example]).all()
    if accumulates and (overflowed or (watch.underflows and _underflow_explains(problem, example, oracle, watch))):
        return PARTIAL_RESULT
    return None


def _without_derivative(problem: Problem, example: int, operands: dict[str, Array]) -> Ruling | None:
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
    split, moved = staged(call.program).meaning.split, _first_wrt(problem)
    if split.count != 1 or problem.op.operand(list(operands)[moved]).structures:
        return False
    evaluation = ExactEvaluation(split.core, example_inputs(call, 0), problem.negligible, arb=True)
    return jumps_on_both_sides(Perturber(evaluation, [moved]))


def _first_wrt(problem: Problem) -> int:
    return next(layer.wrt for layer in problem.case.program.layers if TRANSFORMS[layer.name].order)


def _relative_error(problem: Problem, example: int, oracle: ExactEvaluation) -> float:
    errors = abs(oracle.m.numbers(problem.got[example]) - oracle.values) / abs(oracle.values)
    return max(float(error) if mp.isfinite(error) else np.inf for error in errors)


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
    wrt = _first_wrt(problem)
    tangent = Recipe("unit").expand(inputs[wrt].dtype, inputs[wrt].shape)
    slope = problem.case.changed([*inputs, tangent], layers=(Layer("jvp", wrt),))
    split = staged(slope.program).meaning.split
    # Matrices have directions of their own, along which the derivative's own test for kinks has looked.
    if problem.op.operand(names[wrt]).structures or split.count != 1:
        return False
    evaluation = ExactEvaluation(split.core, example_inputs(slope, 0), problem.negligible, arb=True)
    return is_kink(Perturber(evaluation, [wrt]), problem.negligible)


def _flushing_matters(problem: Problem, example: int, oracle: ExactEvaluation) -> bool:
    flushed = [np.where(subnormals(problem, x), np.zeros_like(x), x) if is_float(x.dtype) else x for x in oracle.stored]
    if all(x.tobytes() == y.tobytes() for x, y in zip(flushed, oracle.stored, strict=True)):
        return False
    kept, lost = (QuickEvaluation(problem.split.core, inputs).values for inputs in (oracle.stored, flushed))
    return not np.allclose(lost, kept, rtol=problem.roundoff, atol=0)


def _underflow_explains(problem: Problem, example: int, oracle: ExactEvaluation, watch: RangeWatch) -> bool:
    """A product that underflows may be wrong by any amount, a sum only by the terms that were lost."""
    if watch.product_underflows:
        return True
    lost = 4 * problem.format.smallest_normal * sum(x.size for x in oracle.stored)
    errors = abs(oracle.values - oracle.m.numbers(problem.got[example]))
    sizes = abs(oracle.values) * problem.threshold * problem.roundoff
    return bool(np.all(errors <= lost + np.max(sizes)))


def _near_underflow(problem: Problem, oracle: ExactEvaluation) -> bool:
    """A normwise bound speaks of everything down to one roundoff of the largest entry."""
    largest = [np.max(abs(real_parts(x)), initial=0) for x in oracle.stored if is_float(x.dtype)]
    largest += [size for size in set(problem.magnitudes(oracle.values)[problem.compared]) if mp.isfinite(size)]
    return any(0 < size < problem.format.smallest_normal / problem.roundoff for size in largest)
