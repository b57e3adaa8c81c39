"""Derivatives of a rule by central differences of the rule itself, for primitives too rare to earn a formula."""

from collections.abc import Callable, Sequence

import numpy as np

from fuzzer.graph.arrays import conformed, listed, numbers, times, total
from fuzzer.graph.steps import Linear, Step
from fuzzer.oracle.arithmetic import Arithmetic, Precise, Summation
from fuzzer.oracle.numbers import Num, OracleGaveUp, mp
from strategies.formats import Array

# A reverse sweep evaluates the rule twice for each element of an operand.
_MOST_ELEMENTS = 4096


def _relative_step(m: Arithmetic) -> Num:
    """Balances truncation and rounding. Some functions have only float64's digits in a wider type."""
    return mp.ldexp(1, -mp.prec // 3) if isinstance(m, Precise) else m.number(2.0**-18)


def lane_slope(m: Arithmetic, function: Callable[..., Num], operands: Sequence[Num], wrt: int) -> Num:
    """The partial derivative of an elementwise function, in every lane at once."""
    x = operands[wrt]
    step = _relative_step(m) * m.where(x == 0, 1, abs(x))
    ahead, behind = (function(*operands[:wrt], x + move, *operands[wrt + 1 :]) for move in (step, -step))
    return (ahead - behind) / (2 * step)


def by_differences(m: Arithmetic, step: Step, operands: Sequence[Array], results: Sequence[Array]) -> Linear:
    # Noise in the sums would swamp so small a step.
    quiet = m.summing(Summation())

    def at(wrt: int, x: Num) -> Sequence[Num]:
        assert step.rule is not None
        found = step.rule.apply(quiet, step, *operands[:wrt], conformed(m, step.operands[wrt], x), *operands[wrt + 1 :])
        return listed(found)

    def along(wrt: int, direction: Num) -> list[Num]:
        if direction is None or not np.any(direction != 0):
            return [None] * len(results)
        x = operands[wrt]
        # A sweep is taken just beside a tie, as of two singular values, and the step must be far shorter than that gap.
        with mp.workprec(3 * mp.prec):
            size = _relative_step(m) * (m.max(abs(x)) or 1) / m.max(abs(direction))
            pairs = zip(step.formats, at(wrt, x + direction * size), at(wrt, x - direction * size), strict=True)
            return [numbers(m, (ahead - behind) / (2 * size)) if fmt else None for fmt, ahead, behind in pairs]

    def push(tangents: Sequence[Num]) -> list[Num]:
        changes = [along(wrt, tangent) for wrt, tangent in enumerate(tangents)]
        return [total(m, list(terms)) for terms in zip(*changes, strict=True)]

    def pulled(wrt: int, cotangents: Sequence[Num]) -> Array:
        x = operands[wrt]
        if x.size > _MOST_ELEMENTS:
            raise OracleGaveUp(f"{step.primitive} is differentiated by differences, and {x.size} elements are too many")

        def paired(index: int, unit: complex) -> Num:
            direction = m.numbers((np.arange(x.size) == index).reshape(x.shape) * unit)
            pairs = zip(along(wrt, direction), cotangents, strict=True)
            terms = [times(m, slope, cotangent).ravel() for slope, cotangent in pairs if slope is not None]
            return m.real(m.sum(np.concatenate(terms)))

        is_complex = step.operands[wrt].is_complex
        entries = [paired(k, 1) - 1j * paired(k, 1j) if is_complex else paired(k, 1) for k in range(x.size)]
        return m.numbers(entries).reshape(x.shape)

    return Linear(push, lambda cts, wanted: [pulled(wrt, cts) if want else None for wrt, want in enumerate(wanted)])
