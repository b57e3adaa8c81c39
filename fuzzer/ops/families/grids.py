"""Evenly spaced numbers, and histograms over given edges."""

from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

import numpy as np
from hypothesis import strategies as st

from fuzzer.ops.calls import Calls, one_axis
from fuzzer.ops.families.reductions import quotient_or_nan
from fuzzer.ops.families.sorting import count_below, is_ascending, sorting
from fuzzer.ops.record import REAL_AND_COMPLEX, Bound, Call, Op, Operand
from fuzzer.oracle.arithmetic import Arithmetic
from fuzzer.oracle.numbers import Num
from strategies.domains import POSITIVE, Domain
from strategies.formats import Array
from strategies.shapes import Shape, broadcast_shapes, shapes, sides

# Some axes of each operand, by name.
Axes = dict[str, Shape]


def _shares(m: Arithmetic, start: Num, stop: Num, num: int, endpoint: bool) -> Num:
    """How far along each point lies, on a new first axis."""
    rank = max(np.ndim(start), np.ndim(stop))
    return (m.numbers(np.arange(num)) / max(num - endpoint, 1)).reshape(num, *(1,) * rank)


def _linspace(
    m: Arithmetic,
    start: Num,
    stop: Num,
    num: int = 50,
    endpoint: bool = True,
    retstep: bool = False,
    axis: int = 0,
) -> Num:
    share = _shares(m, start, stop, num, endpoint)
    values = np.moveaxis((1 - share) * start + share * stop, 0, axis)
    # As in NumPy, a grid without an interval has one NaN for its step, whatever the shape of its ends.
    step = (stop - start) / (num - endpoint) if num > endpoint else m.nan
    return (values, step) if retstep else values


def _logspace(
    m: Arithmetic, start: Num, stop: Num, num: int = 50, endpoint: bool = True, base: Num = 10, axis: int = 0
) -> Num:
    share = _shares(m, start, stop, num, endpoint)
    exponents = m.sum(np.stack(np.broadcast_arrays(m.numbers(start), share * -start, share * stop)), 0)
    return np.moveaxis(m.power(base, exponents), 0, axis)


def _geomspace(m: Arithmetic, start: Num, stop: Num, num: int = 50, endpoint: bool = True, axis: int = 0) -> Num:
    share, sign = _shares(m, start, stop, num, endpoint), m.sign(start)
    values = m.power(abs(start), 1 - share) * m.power(abs(stop), share) * sign
    return np.moveaxis(m.where(sign * m.sign(stop) > 0, values, m.nan), 0, axis)


def _one_sign(operands: dict[str, Array], _: Any) -> dict[str, Array]:
    """No real geometric sequence crosses zero."""
    sign = -1 if np.any(np.ravel(operands["start"])[:1] < 0) else 1
    return {name: sign * abs(x) for name, x in operands.items()}


def _spacing_calls(longest: int, *scalars: str) -> Calls:
    @st.composite
    def calls(draw: st.DrawFn, budget: int) -> Call:
        num = draw(sides(min_side=2, max_side=max(2, min(budget, longest))) | st.sampled_from((1, 50)))
        start, stop = draw(broadcast_shapes(2, max_rank=2, min_side=1, max_size=max(1, min(budget // num, 8))))
        kwargs = {"axis": draw(one_axis(1 + max(len(start), len(stop))))} if draw(st.booleans()) else {}
        extra = {name: () for name in scalars if draw(st.booleans())}
        return Call({"start": start, "stop": stop, **extra}, kwargs if num == 50 else {"num": num, **kwargs})

    return calls


def _bin_edges(m: Arithmetic, a: Num, bins: int = 10) -> Num:
    low, high = m.min(a), m.max(a)
    margin = 0.5 if low == high else 0
    return _linspace(m, low - margin, high + margin, bins + 1)


def _totals(m: Arithmetic, places: Array, weights: Num, count: int) -> Array:
    """The sum of the weights at each place from 0 to count - 1."""
    weights = m.zeros(len(places)) + 1 if weights is None else np.ravel(weights)
    return m.numbers([m.sum(weights[places == place]) for place in range(count)])


def _binned(m: Arithmetic, samples: Sequence[Num], edges: Sequence[Num], weights: Num, density: bool) -> Num:
    """A bin holds its left edge, and the last one its right edge too."""
    shape = tuple(len(own) - 1 for own in edges)
    places = [count_below(m, own, x, "right") - 1 - (x == own[-1]) for x, own in zip(samples, edges, strict=True)]
    inside = np.all([(place >= 0) & (place < side) for place, side in zip(places, shape, strict=True)], axis=0)
    flat = np.where(inside, np.ravel_multi_index(places, shape, mode="clip"), -1)
    totals = _totals(m, flat, weights, int(np.prod(shape))).reshape(shape)
    if not density:
        return totals
    return quotient_or_nan(m, totals, reduce(np.multiply.outer, map(np.diff, edges)) * m.sum(totals))


def _histogram(m: Arithmetic, a: Num, bins: Num, weights: Num = None, density: bool = False) -> Num:
    if np.ndim(bins) != 1:
        raise ValueError("give the edges of the bins")
    return _binned(m, [np.ravel(a)], [bins], weights, density)


def _histogram_calls(samples: Axes, edges: Axes) -> Calls:
    """Each sample has these trailing axes, and each array of edges these leading ones."""

    @st.composite
    def calls(draw: st.DrawFn, budget: int) -> Call:
        count = draw(sides(max_side=budget))
        operands = {name: (count, *trailing) for name, trailing in samples.items()}
        operands |= {name: (*leading, draw(st.integers(2, 6))) for name, leading in edges.items()}
        return Call(operands | ({"weights": (count,)} if draw(st.booleans()) else {}))

    return calls


def _histogram_op(name: str, definition: Callable[..., Num], samples: Axes, edges: Axes, call: str) -> Op:
    """Edges that JAX computes are rounded, so a sample beside one has no single bin. Here they are given."""
    # Without weights, the multidimensional forms count in integers.
    cast = "" if name.endswith("histogram") else f".astype({{{next(iter(samples))}}}.dtype)"
    return Op(
        name,
        definition,
        {"weights": Operand()},
        keywords={"density": st.just(True)},
        calls=_histogram_calls(samples, edges),
        template=f"{name}({call}, {{keywords}})[0]{cast}",
        # A bin is a sum of weights.
        accumulates=True,
        requires=lambda *operands, **_: all(map(is_ascending, operands[len(samples) :])),
        prepare=sorting(*edges),
    )


@st.composite
def _bincount_calls(draw: st.DrawFn, budget: int) -> Call:
    shape = (draw(sides(max_side=budget)),)
    return Call({"x": shape, "weights": shape}, {"length": draw(st.integers(1, 10))})


_ENDPOINT = {"endpoint": st.just(False)}

OPS = [
    # A point near zero carries the rounding of the interval's ends, as in every implementation.
    Op(
        "jax.numpy.linspace",
        _linspace,
        dtypes=REAL_AND_COMPLEX,
        keywords=_ENDPOINT | {"retstep": st.just(True)},
        calls=_spacing_calls(5000),
        bound=Bound.NORMWISE,
    ),
    Op(
        "jax.numpy.histogram_bin_edges",
        _bin_edges,
        keywords={"bins": st.integers(1, 20)},
        calls=lambda budget: shapes(min_rank=1, min_side=1, max_size=budget).map(lambda a: Call({"a": a})),
        bound=Bound.NORMWISE,
    ),
    Op(
        "jax.numpy.logspace",
        _logspace,
        {"base": Operand(POSITIVE, "real")},
        REAL_AND_COMPLEX,
        _ENDPOINT,
        _spacing_calls(69, "base"),
    ),
    # Real ends only: the docstring does not say which way a complex sequence winds.
    Op("jax.numpy.geomspace", _geomspace, keywords=_ENDPOINT, calls=_spacing_calls(69), prepare=_one_sign),
    _histogram_op("jax.numpy.histogram", _histogram, {"a": ()}, {"bins": ()}, "{a}, {bins}"),
    _histogram_op(
        "jax.numpy.histogram2d",
        lambda m, x, y, rows, columns, weights=None, density=False: _binned(
            m, [x, y], [rows, columns], weights, density
        ),
        {"x": (), "y": ()},
        {"rows": (), "columns": ()},
        "{x}, {y}, [{rows}, {columns}]",
    ),
    _histogram_op(
        "jax.numpy.histogramdd",
        lambda m, sample, bins, weights=None, density=False: _binned(m, sample.T, bins, weights, density),
        {"sample": (3,)},
        {"bins": (3,)},
        "{sample}, list({bins})",
    ),
    Op(
        "jax.numpy.bincount",
        # The docstring clips negative entries to zero and drops those past the length.
        lambda m, x, weights, *, length: _totals(m, np.maximum(x, 0), weights, length),
        {"x": Operand(Domain(-1, 9, whole=True), "int")},
        REAL_AND_COMPLEX,
        calls=_bincount_calls,
        promises_nan=True,
        accumulates=True,
        integer_exact=True,
    ),
]
