"""Sums, products, extremes and moments along axes."""

from dataclasses import replace

import numpy as np
from hypothesis import strategies as st

from fuzzer.ops.calls import SOMETIMES, Calls, along_axes, one_axis
from fuzzer.ops.record import MASK, REAL_AND_COMPLEX, Bound, Call, Op, Operand
from fuzzer.oracle.arithmetic import Arithmetic, Axis
from fuzzer.oracle.numbers import Num

KEEPDIMS = {"keepdims": st.just(True)}
INITIAL = {"initial": st.sampled_from((1.0, -2.0))}
_MASKED_CALLS = along_axes("a", optional=["where"], empty=True)


def masked(m: Arithmetic, x: Num, where: Num, identity: Num) -> Num:
    """x with the elements that `where` leaves out replaced."""
    return x if where is None else m.where(where, x, identity)


def quotient_or_nan(m: Arithmetic, total: Num, divisor: Num) -> Num:
    """NaN for a zero divisor: an average over no weight is undefined, not infinite."""
    return m.where(divisor != 0, total / divisor, m.nan)


def axes_of(axis: Axis, rank: int) -> tuple[int, ...]:
    return tuple(range(rank)) if axis is None else np.lib.array_utils.normalize_axis_tuple(axis, rank)


def _included(m: Arithmetic, a: Num, where: Num, skip_nan: bool) -> Num:
    """The mask of the elements that take part, or None for all."""
    if skip_nan:
        return ~m.isnan(a) if where is None else ~m.isnan(a) & where
    return None if where is None else np.broadcast_to(where, np.shape(a))


def _count(m: Arithmetic, a: Num, included: Num, axis: Axis, keepdims: bool) -> Num:
    mask = np.ones(np.shape(a), bool) if included is None else included
    return m.numbers(np.count_nonzero(mask, axis, keepdims=keepdims))[()]


def _sum(name: str, *, skip_nan: bool) -> Op:
    def definition(
        m: Arithmetic, a: Num, axis: Axis = None, keepdims: bool = False, initial: float = 0, where: Num = None
    ) -> Num:
        return m.sum(masked(m, a, _included(m, a, where, skip_nan), 0), axis, keepdims) + initial

    return Op(
        name,
        definition,
        {"where": MASK},
        REAL_AND_COMPLEX,
        KEEPDIMS | INITIAL,
        _MASKED_CALLS,
        promises_nan=True,
        accumulates=True,
        integer_exact=True,
    )


def _prod(name: str, *, skip_nan: bool) -> Op:
    def definition(
        m: Arithmetic, a: Num, axis: Axis = None, keepdims: bool = False, initial: float = 1, where: Num = None
    ) -> Num:
        return m.prod(masked(m, a, _included(m, a, where, skip_nan), 1), axis, keepdims) * initial

    return replace(_sum(name, skip_nan=skip_nan), definition=definition, integer_exact=False)


def _mean_of(m: Arithmetic, a: Num, included: Num, axis: Axis, keepdims: bool) -> Num:
    return quotient_or_nan(m, m.sum(masked(m, a, included, 0), axis, keepdims), _count(m, a, included, axis, keepdims))


def _mean(name: str, *, skip_nan: bool) -> Op:
    def definition(m: Arithmetic, a: Num, axis: Axis = None, keepdims: bool = False, where: Num = None) -> Num:
        return _mean_of(m, a, _included(m, a, where, skip_nan), axis, keepdims)

    return Op(name, definition, {"where": MASK}, REAL_AND_COMPLEX, KEEPDIMS, _MASKED_CALLS, promises_nan=True)


def _spread_calls(*spellings: str) -> Calls:
    """`spellings` are the op's names for the degrees of freedom, of which a call may use one."""

    @st.composite
    def calls(draw: st.DrawFn, budget: int) -> Call:
        call = draw(_MASKED_CALLS(budget))
        shape, operands, kwargs = call.shapes["a"], dict(call.shapes), dict(call.kwargs)
        if draw(SOMETIMES):
            reduced = axes_of(kwargs.get("axis"), len(shape))
            operands["mean"] = tuple(1 if axis in reduced else side for axis, side in enumerate(shape))
        if draw(st.booleans()):
            spelling = draw(st.sampled_from(spellings))
            kwargs[spelling] = draw(st.sampled_from((1, 2) if spelling == "ddof" else (1, 1.5)))
        return Call(operands, kwargs)

    return calls


def _spread(name: str, *, skip_nan: bool, root: bool) -> Op:
    def definition(
        m: Arithmetic,
        a: Num,
        axis: Axis = None,
        ddof: int = 0,
        keepdims: bool = False,
        where: Num = None,
        mean: Num = None,
        correction: float = 0,
    ) -> Num:
        included = _included(m, a, where, skip_nan)
        centre = _mean_of(m, a, included, axis, True) if mean is None else mean
        squares = m.sum(masked(m, m.abs2(a - centre), included, 0), axis, keepdims)
        freedom = m.maximum(_count(m, a, included, axis, keepdims) - ddof - correction, 0)
        variance = quotient_or_nan(m, squares, freedom)
        # Noise in the sum, by which the bound probes it, can turn it negative.
        return m.sqrt(abs(variance)) if root else variance

    return Op(
        name,
        definition,
        {"where": MASK, "mean": Operand()},
        REAL_AND_COMPLEX,
        KEEPDIMS,
        _spread_calls("ddof") if skip_nan else _spread_calls("ddof", "correction"),
        result="real",
        promises_nan=skip_nan,
    )


def _average(
    m: Arithmetic,
    a: Num,
    axis: Axis = None,
    weights: Num = None,
    returned: bool = False,
    keepdims: bool = False,
) -> Num:
    if weights is None:
        weights = m.zeros(np.shape(a)) + 1
    elif np.shape(weights) != np.shape(a):
        axes = axes_of(axis, np.ndim(a))
        others = [index for index in range(np.ndim(a)) if index not in axes]
        weights = np.broadcast_to(np.expand_dims(np.transpose(weights, np.argsort(axes)), others), np.shape(a))
    total = m.sum(weights, axis, keepdims)
    average = quotient_or_nan(m, m.sum(a * weights, axis, keepdims), total)
    return (average, total) if returned else average


@st.composite
def _average_calls(draw: st.DrawFn, budget: int) -> Call:
    call = draw(along_axes("a")(budget))
    shape, axis = call.shapes["a"], call.kwargs.get("axis")
    if draw(SOMETIMES):
        return call
    along = tuple(shape[index] for index in axes_of(axis, len(shape)))
    return Call({"a": shape, "weights": draw(st.sampled_from((along, shape)))}, call.kwargs)


@st.composite
def _extreme_calls(draw: st.DrawFn, budget: int) -> Call:
    """A mask or an empty array needs `initial`."""
    call = draw(_MASKED_CALLS(budget))
    if "where" in call.shapes or 0 in call.shapes["a"]:
        return Call(call.shapes, {**call.kwargs, "initial": draw(INITIAL["initial"])})
    return call


def _extreme(name: str, sign: int, *, skip_nan: bool = False) -> Op:
    def definition(
        m: Arithmetic,
        a: Num,
        axis: Axis = None,
        keepdims: bool = False,
        initial: float | None = None,
        where: Num = None,
    ) -> Num:
        included = _included(m, a, where, skip_nan)
        largest = m.max(masked(m, sign * a, included, -m.inf), axis, keepdims)
        if initial is not None:
            return sign * m.maximum(largest, sign * initial)
        return m.where(_count(m, a, included, axis, keepdims) > 0, sign * largest, m.nan)

    return Op(
        name,
        definition,
        {"where": MASK},
        keywords=KEEPDIMS | INITIAL,
        calls=_extreme_calls,
        bound=Bound.EXACT,
        promises_nan=True,
    )


def first_largest(m: Arithmetic, a: Num, axis: int | None, keepdims: bool, skip_nan: bool) -> Num:
    """NaN counts as the largest, as in NumPy. When NaN is skipped and nothing is left, the index is -1."""
    missing = m.isnan(a)
    values = m.where(missing, -m.inf, a)
    best = ~missing & (values == m.max(values, axis, keepdims=True))
    if not skip_nan:
        best = np.where(missing.any(axis, keepdims=True), missing, best)
    return np.where(best.any(axis, keepdims=keepdims), np.argmax(best, axis, keepdims=keepdims), -1)


def _position(name: str, sign: int, *, skip_nan: bool = False) -> Op:
    return Op(
        name,
        lambda m, a, axis=None, keepdims=False: first_largest(m, sign * a, axis, keepdims, skip_nan),
        keywords=KEEPDIMS,
        calls=along_axes("a", axes=one_axis),
        bound=Bound.EXACT,
        result="int",
    )


def _with_and_without_nan(prefix: str, skip_nan: bool) -> list[Op]:
    return [
        _sum(f"{prefix}sum", skip_nan=skip_nan),
        _prod(f"{prefix}prod", skip_nan=skip_nan),
        _mean(f"{prefix}mean", skip_nan=skip_nan),
        _spread(f"{prefix}var", skip_nan=skip_nan, root=False),
        _spread(f"{prefix}std", skip_nan=skip_nan, root=True),
        _extreme(f"{prefix}max", 1, skip_nan=skip_nan),
        _extreme(f"{prefix}min", -1, skip_nan=skip_nan),
        _position(f"{prefix}argmax", 1, skip_nan=skip_nan),
        _position(f"{prefix}argmin", -1, skip_nan=skip_nan),
    ]


OPS = [
    *_with_and_without_nan("jax.numpy.", False),
    *_with_and_without_nan("jax.numpy.nan", True),
    _extreme("jax.numpy.amax", 1),
    _extreme("jax.numpy.amin", -1),
    Op(
        "jax.numpy.ptp",
        lambda m, a, axis=None, keepdims=False: m.max(a, axis, keepdims) - m.min(a, axis, keepdims),
        keywords=KEEPDIMS,
        calls=along_axes("a"),
        promises_nan=True,
    ),
    Op(
        "jax.numpy.average",
        _average,
        {"weights": Operand()},
        REAL_AND_COMPLEX,
        KEEPDIMS | {"returned": st.just(True)},
        _average_calls,
    ),
]
