"""The predicates behind those rows of the table in `exemptions` that come from one op's documentation.

A documented limit exempts only what it states. The docstring of `fresnel` guarantees accuracy in [-10, 10]:
`is_past_ten` says where that ends, and `is_within_the_oscillation` what may come out beyond it, so a NaN at 11 still
fails.

A function under `_of_operands` is written over the op's own arguments, and is called with a `Comparison`.
"""

import math
from collections.abc import Callable
from functools import wraps
from typing import Any

import numpy as np

from fuzzer.verdict import thresholds
from fuzzer.verdict.comparison import Comparison
from fuzzer.verdict.singularities import operands_of_calls
from strategies.formats import Array, FloatFormat, widen

# The docstring of log_ndtr gave its series and the remainder up to here. Later releases use another method.
_LAST_WITH_SERIES = (0, 10)
# Where log_ndtr turns to that series, in float32 and in float64.
_SERIES_FROM_32, _SERIES_FROM_64 = -10, -20
# By expm's docstring it needs ceil(log2(norm)) squarings, less these.
_SQUARINGS_SAVED_32, _SQUARINGS_SAVED_64 = 1.97, 2.42
# The product of two condition numbers of eigenvectors, each about 2 or less.
_NEARLY_ORTHOGONAL = 4


def _of_operands(measure: Callable[..., Any]) -> Callable[[Comparison], Any]:
    """From `measure(format, *operands, **keywords)`, in float64, to its largest value over an example's calls."""

    @wraps(measure)
    def of_comparison(c: Comparison) -> Any:
        spec = c.spec
        calls = (
            spec.op.arguments(spec.program.operands, list(map(widen, call)), spec.kwargs)
            for call in operands_of_calls(c.example)
        )
        return max(np.max(measure(spec.program.format, *args, **keywords), initial=False) for args, keywords in calls)

    return of_comparison


@_of_operands
def _has_subnormal(fmt: FloatFormat, x: Array, exponent: Any = 0) -> Any:
    return (x != 0) & (np.log2(abs(x) + (x == 0)) + np.minimum(exponent, 0) < math.log2(fmt.smallest_normal))


def scales_a_subnormal(c: Comparison) -> bool:
    """The docstrings speak of values, and not of derivatives."""
    return not c.spec.order and bool(_has_subnormal(c))


def overflows_its_target(c: Comparison) -> Array:
    return np.asarray(np.isnan(c.example.values) & ~np.isnan(widen(c.example.stored[0])))


def is_saturated(c: Comparison) -> Array:
    return np.asarray(c.example.got == np.sign(widen(c.example.stored[0])) * c.example.largest)


@_of_operands
def reduces_a_subnormal(fmt: FloatFormat, x: Array, **_: Any) -> Any:
    return (x != 0) & (abs(x) < fmt.smallest_normal)


def is_some_rounding_of_it(c: Comparison) -> Array:
    """The results that are the operand rounded to any number of bits, or to none."""
    share = c.example.got / widen(c.example.stored[0])
    return np.asarray((share == 0) | ((share >= 1 / 2) & (share <= 2)))


@_of_operands
def product_overflows(fmt: FloatFormat, a: Array, b: Array, c: Array) -> Any:
    return abs(a * b) > fmt.max


@_of_operands
def _most_updates(fmt: FloatFormat, operand: Array, indices: Array, updates: Array, *, mode: str) -> int:
    targets = np.clip(indices, 0, len(operand) - 1) if mode == "clip" else indices
    return max((int(np.sum(targets == row)) for row in range(len(operand))), default=0)


def scatters_often(c: Comparison) -> bool:
    """The tolerance of a 16-bit sum counts on a float32 accumulator."""
    return c.spec.format.bits <= 16 and bool(_most_updates(c) > 2)


def errs_by_each_update(c: Comparison) -> Array:
    """The errors within one rounding for each update, of a number no larger than the sum of their magnitudes."""
    return np.asarray(
        c.errors <= c.tolerances.inputs.in_full() * _most_updates(c) / thresholds.INPUT_LIMIT[c.spec.format.bits]
    )


@_of_operands
def needs_more_squarings(fmt: FloatFormat, a: Array, *_: Array, max_squarings: int = 16, **keywords: Any) -> Any:
    needed = np.ceil(np.log2(np.maximum(np.linalg.norm(a, 1), 1))) - (
        _SQUARINGS_SAVED_64 if fmt.bits == 64 else _SQUARINGS_SAVED_32
    )
    return needed > max_squarings


@_of_operands
def spectra_nearly_cancel(fmt: FloatFormat, a: Array, b: Array, c: Array, tol: float = 1e-8, **_: Any) -> Any:
    rounding = 8 * fmt.unit_roundoff * (np.linalg.norm(a, 1) + np.linalg.norm(b, 1))
    return abs(np.add.outer(np.linalg.eigvals(a), np.linalg.eigvals(b))) < tol + rounding


@_of_operands
def _skew(fmt: FloatFormat, a: Array, b: Array, c: Array, method: str = "schur", **_: Any) -> float:
    """The product of the condition numbers of the two matrices of eigenvectors."""
    # LAPACK may split a repeated eigenvalue of the rounded matrix, so ask in the op's own precision.
    return math.prod(np.linalg.cond(np.linalg.eig(x.astype(fmt.dtype))[1]) for x in (a, b)) if method == "eigen" else 1


def has_skewed_eigenvectors(c: Comparison) -> bool:
    return bool(_skew(c) > _NEARLY_ORTHOGONAL)


def errs_by_their_condition(c: Comparison) -> Array:
    """It goes into the eigenvectors' basis and back. Once that takes all the digits, any result may come."""
    loss = float(_skew(c)) ** (2 + c.spec.order)
    return np.asarray((c.shares <= thresholds.LEAST_MARGIN * loss) | (not loss * c.spec.format.unit_roundoff < 1))


@_of_operands
def _size(fmt: FloatFormat, x: Array, **_: Any) -> Any:
    return abs(x)


def is_past_ten(c: Comparison) -> bool:
    return bool(_size(c) > 10)


def is_within_the_oscillation(c: Comparison) -> Array:
    """Out there the phase is lost. The integrals still swing about 1/2 by 1 / (pi x), and their slopes stay finite."""
    return np.asarray(np.isfinite(c.example.got) if c.spec.order else c.errors <= 2 / (np.pi * _size(c)) + c.inputs)


@_of_operands
def _remainder(fmt: FloatFormat, x: Array, series_order: int = 3) -> Any:
    remainder = math.prod(range(1, 2 * series_order + 2, 2)) / abs(x) ** (2 * series_order + 2)
    return np.where(x <= (_SERIES_FROM_64 if fmt.bits == 64 else _SERIES_FROM_32), remainder, 0)


def is_in_the_series(c: Comparison) -> bool:
    return c.spec.release[:2] <= _LAST_WITH_SERIES and bool(_remainder(c) > 0)


def errs_by_the_remainder(c: Comparison) -> Array:
    """An absolute error of the logarithm, so a relative one of its slope. Each further order cancels x squared."""
    order = c.spec.order
    scale = abs(c.example.values) * 2 * _size(c) ** (2 * order - 2) if order else 1
    return np.asarray(c.errors <= 2 * _remainder(c) * scale + c.inputs)


@_of_operands
def has_too_few_iterations(_: FloatFormat, z: Array, v: int, n_iter: int = 50) -> Any:
    """Zhang and Jin's rule, which the docstring cites: J of order n_iter must be below 1e-20."""
    return np.log10(6.28 * n_iter) / 2 - n_iter * np.log10(1.36 * abs(z) / n_iter) <= 20


def errs_by_1e_5(c: Comparison) -> Array:
    return np.asarray(c.errors <= 1e-5 * abs(c.example.values))
