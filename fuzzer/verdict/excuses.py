"""Reasons why a result is neither right nor wrong. Each names its source. None of them is a pass."""

import numpy as np

from fuzzer.model import Verdict
from fuzzer.ops.data import inside_domains
from fuzzer.ops.record import Bound
from fuzzer.oracle.evaluation import ExactEvaluation, QuickEvaluation
from fuzzer.oracle.numbers import mp, to_python
from fuzzer.oracle.summations import RangeWatch
from fuzzer.verdict.conditioning import within_condition
from fuzzer.verdict.differentiability import without_derivative
from fuzzer.verdict.problem import Problem, Ruling
from strategies.formats import Array, format_of, is_float, real_parts, widen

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
_ROUNDED_COUNT = Ruling(Verdict.ILL_POSED, "a count is too large for the dtype to hold, and its neighbour gives this")
NON_FINITE_INPUT = Ruling(Verdict.ILL_POSED, "an input is inf or NaN, where this has no agreed value")


def subnormals(problem: Problem, x: Array) -> Array:
    """Which elements of a float input this backend may flush."""
    fmt = format_of(x.dtype)
    if not problem.flushes(fmt):
        return np.zeros(x.shape, bool)
    if fmt.is_complex:
        return np.asarray(subnormals(problem, x.real) | subnormals(problem, x.imag))
    sizes = abs(x if fmt.bits >= 32 else widen(x))
    return np.asarray((sizes < fmt.smallest_normal) & (sizes > 0))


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
        if problem.order and (excuse := without_derivative(problem, example, operands)):
            return excuse
        has_condition = problem.order and op.derivative_condition
        if has_condition and (ruling := within_condition(problem, example, oracle, operands)):
            return ruling
    if op.is_elementwise and _is_that_of_the_next_count(problem, example, oracle):
        return _ROUNDED_COUNT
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


def _is_that_of_the_next_count(problem: Problem, example: int, oracle: ExactEvaluation) -> bool:
    """Counts are taken as exact, but past 1 / roundoff a dtype skips whole numbers, so they are rounded as well."""
    stored, got = oracle.stored, problem.got[example]
    for index, x in enumerate(stored):
        if index in problem.movable or not is_float(x.dtype) or x.size != 1:
            continue
        roundoff = format_of(x.dtype).unit_roundoff
        for step in (2 * roundoff, -2 * roundoff) if 1 / roundoff <= abs(widen(x)) < np.inf else ():
            moved = [*stored[:index], np.asarray(widen(x) * (1 + step)).astype(x.dtype), *stored[index + 1 :]]
            exact = ExactEvaluation(problem.split.core, moved, problem.negligible).values
            if np.allclose(got, [to_python(y) for y in exact], rtol=problem.threshold * problem.roundoff, atol=0):
                return True
    return False


def _relative_error(problem: Problem, example: int, oracle: ExactEvaluation) -> float:
    errors = abs(oracle.m.numbers(problem.got[example]) - oracle.values) / abs(oracle.values)
    return max(float(error) if mp.isfinite(error) else np.inf for error in errors)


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
    lost = 4 * problem.format.smallest_normal * watch.gain * sum(x.size for x in oracle.stored)
    errors = abs(oracle.values - oracle.m.numbers(problem.got[example]))
    sizes = abs(oracle.values) * problem.threshold * problem.roundoff
    return bool(np.all(errors <= lost + np.max(sizes)))


def _near_underflow(problem: Problem, oracle: ExactEvaluation) -> bool:
    """A normwise bound speaks of everything down to one roundoff of the largest entry."""
    largest = [np.max(abs(real_parts(x)), initial=0) for x in oracle.stored if is_float(x.dtype)]
    largest += [size for size in set(problem.magnitudes(oracle.values)[problem.compared]) if mp.isfinite(size)]
    return any(0 < size < problem.format.smallest_normal / problem.roundoff for size in largest)
