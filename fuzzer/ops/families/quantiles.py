"""Medians, quantiles and percentiles."""

from typing import Any

import numpy as np
from hypothesis import strategies as st

from fuzzer.ops.calls import SOMETIMES, along_axes, one_axis
from fuzzer.ops.families.reductions import KEEPDIMS, axes_of
from fuzzer.ops.families.sorting import argsort
from fuzzer.ops.record import Call, Op, Operand
from fuzzer.oracle.arithmetic import Arithmetic, Axis
from fuzzer.oracle.numbers import Num
from strategies.domains import NON_NEGATIVE, Domain
from strategies.formats import Array

_METHODS = ("linear", "lower", "higher", "midpoint", "nearest")


def _at(rows: Array, index: Num, last: Num) -> Array:
    """One element of each row."""
    return np.take_along_axis(rows, np.clip(np.asarray(index).astype(int), 0, last)[..., None], -1)[..., 0]


def _by_rank(m: Arithmetic, ordered: Array, last: Num, q: Num, method: str) -> Num:
    # Constant past 0 and 1, which makes those kinks: either one-sided derivative in q is right.
    position = min(max(q, 0), 1) * m.numbers(last)
    if method == "linear":
        start = np.clip(np.asarray(m.floor(position)).astype(int), 0, np.maximum(last - 1, 0))
        low, high, weight = _at(ordered, start, last), _at(ordered, start + 1, last), position - start
        return m.where(weight == 0, low, m.where(weight == 1, high, low * (1 - weight) + high * weight))
    lower, higher, nearest = (_at(ordered, whole(position), last) for whole in (m.floor, m.ceil, m.rint))
    return {"lower": lower, "higher": higher, "nearest": nearest, "midpoint": (lower + higher) / 2}[method]


def _by_weight(m: Arithmetic, ordered: Array, last: Num, q: Num, weights: Array) -> Num:
    """The least value at which the share of the weight reaches q."""
    running = m.cumsum(weights, -1)
    total = running[..., -1:]
    short = running < q * total
    # At q = 0, NumPy skips leading values without weight, and JAX's docstring does not say.
    defined = ((total > 0) & m.isfinite(total) & ((running[..., :1] > 0) | (q > 0)))[..., 0]
    return m.where(defined, _at(ordered, np.count_nonzero(short, axis=-1), last), m.nan)


def _one_quantile(m: Arithmetic, rows: Array, q: Num, method: str, weights: Num, skip_nan: bool) -> Num:
    """Of each row, where the rows are sorted with NaN last."""
    count = np.count_nonzero(~m.isnan(rows), axis=-1)
    if m.isnan(q):
        return m.numbers(np.full(np.shape(count), np.nan))
    last = np.maximum(count - 1, 0)
    if method == "inverted_cdf":
        value = _by_weight(m, rows, last, q, m.where(m.isnan(rows), 0, 1 if weights is None else weights))
    else:
        value = _by_rank(m, rows, last, q, method)
    return m.where(count > 0 if skip_nan else count == rows.shape[-1], value, m.nan)


def _quantiles(
    m: Arithmetic, a: Num, q: Num, axis: Axis, method: str, keepdims: bool, weights: Num, skip_nan: bool
) -> Num:
    if method not in (*_METHODS, "inverted_cdf") or (weights is not None and method != "inverted_cdf"):
        raise ValueError(f"the method {method!r} is unknown, or takes no weights")
    axes = axes_of(axis, np.ndim(a))
    rows = m.reduce(lambda x: x, a, axes)
    order = argsort(m, rows)
    if weights is not None:
        weights = np.take_along_axis(m.reduce(lambda x: x, np.broadcast_to(weights, a.shape), axes), order, -1)
    rows = np.take_along_axis(rows, order, -1)
    values = [m.numbers(_one_quantile(m, rows, each, method, weights, skip_nan)) for each in np.ravel(q)]
    kept = tuple(1 if index in axes else side for index, side in enumerate(np.shape(a)))
    return np.stack(values).reshape(np.shape(q) + (kept if keepdims else rows.shape[:-1]))


@st.composite
def _quantile_calls(draw: st.DrawFn, budget: int) -> Call:
    q = draw(st.sampled_from(((), (1,), (3,))))
    if draw(SOMETIMES):
        call = draw(along_axes("a", "weights", axes=one_axis)(budget))
        return Call({**call.shapes, "q": q}, {**call.kwargs, "method": "inverted_cdf"})
    call = draw(along_axes("a")(budget))
    return Call({**call.shapes, "q": q}, call.kwargs)


def _quantile(name: str, whole: int, *, skip_nan: bool) -> Op:
    """`whole` is the q of the largest element."""

    def definition(
        m: Arithmetic,
        a: Num,
        q: Num,
        axis: Axis = None,
        method: str = "linear",
        keepdims: bool = False,
        weights: Num = None,
    ) -> Num:
        return _quantiles(m, a, q / whole, axis, method, keepdims, weights, skip_nan)

    def spread_out(operands: dict[str, Array], _: Any) -> dict[str, Array]:
        """Ordinary values are near 1, and as percentages they would all fall in the lowest ranks."""
        return {"q": np.where(operands["q"] <= 1, operands["q"] * whole, operands["q"])}

    return Op(
        name,
        definition,
        {"q": Domain(0.0, whole), "weights": Operand(NON_NEGATIVE)},
        keywords=KEEPDIMS | {"method": st.sampled_from(_METHODS)},
        calls=_quantile_calls,
        prepare=spread_out if whole > 1 else None,
    )


def median(m: Arithmetic, a: Num, axis: Axis, keepdims: bool, skip_nan: bool = False) -> Num:
    return _quantiles(m, a, m.number(0.5), axis, "midpoint", keepdims, None, skip_nan)


def _median(name: str, *, skip_nan: bool) -> Op:
    def definition(m: Arithmetic, a: Num, axis: Axis = None, keepdims: bool = False) -> Num:
        return median(m, a, axis, keepdims, skip_nan)

    return Op(name, definition, keywords=KEEPDIMS, calls=along_axes("a"), promises_nan=True)


OPS = [
    _median("jax.numpy.median", skip_nan=False),
    _median("jax.numpy.nanmedian", skip_nan=True),
    _quantile("jax.numpy.quantile", 1, skip_nan=False),
    _quantile("jax.numpy.nanquantile", 1, skip_nan=True),
    _quantile("jax.numpy.percentile", 100, skip_nan=False),
    _quantile("jax.numpy.nanpercentile", 100, skip_nan=True),
]
