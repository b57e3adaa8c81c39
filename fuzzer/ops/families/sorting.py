"""Sorting, selecting and searching. None of it rounds."""

from collections.abc import Callable
from typing import Any

import numpy as np
from hypothesis import strategies as st

from fuzzer.ops.calls import Calls, along_axes, one_axis
from fuzzer.ops.record import REAL_AND_COMPLEX, Bound, Call, Op
from fuzzer.oracle.arithmetic import Arithmetic
from fuzzer.oracle.numbers import Num
from strategies.formats import Array
from strategies.shapes import shapes, sides

_FLAG = st.booleans()
_SEARCH_METHODS = st.sampled_from(("scan", "scan_unrolled", "sort", "compare_all"))


def _lexical_order(m: Arithmetic, keys: list[Array], axis: int) -> Array:
    """Stable, with NaN last. The last key decides first."""
    order = np.indices(keys[0].shape)[axis]
    for key in keys:
        for part in (m.imag(key), m.real(key)) if m.is_complex(key) else (key,):
            missing = m.isnan(part)
            for values in (m.where(missing, 0, part), missing):
                ranks = np.argsort(np.take_along_axis(values, order, axis), axis, kind="stable")
                order = np.take_along_axis(order, ranks, axis)
    return np.asarray(order)


def argsort(m: Arithmetic, a: Num, axis: int | None = -1, descending: bool = False) -> Array:
    if axis is None:
        a, axis = np.ravel(a), 0
    if not descending:
        return _lexical_order(m, [a], axis)
    # Equal elements keep their order in a descending sort too.
    return np.asarray(a.shape[axis] - 1 - np.flip(_lexical_order(m, [np.flip(a, axis)], axis), axis))


def _sort(m: Arithmetic, a: Num, axis: int | None = -1, stable: bool = True, descending: bool = False) -> Num:
    return np.take_along_axis(a, argsort(m, a, axis, descending), axis)


def _sort_key_val(m: Arithmetic, keys: Num, values: Num, dimension: int = -1) -> Num:
    order = argsort(m, keys, dimension)
    return tuple(np.take_along_axis(x, order, dimension) for x in (keys, values))


def _top_k(m: Arithmetic, operand: Num, *, k: int, axis: int = -1) -> Num:
    order = np.take(argsort(m, operand, axis, descending=True), np.arange(k), axis)
    return np.take_along_axis(operand, order, axis), order


def _kth(m: Arithmetic, a: Num, *, kth: int, axis: int = -1) -> Num:
    return np.take(_sort(m, a, axis), [kth], axis)


def count_below(m: Arithmetic, ordered: Num, values: Num, side: str) -> Num:
    """How many of `ordered` lie below each value, and with side "right" at it too. NaN sorts last."""
    numbers = ordered[~m.isnan(ordered)]
    places = np.searchsorted(numbers, m.where(m.isnan(values), 0, values), "right" if side == "right" else "left")
    return np.where(m.isnan(values), len(ordered) if side == "right" else len(numbers), places)


def _digitize(m: Arithmetic, x: Num, bins: Num, right: bool = False, method: str | None = None) -> Num:
    side = "left" if right else "right"
    if len(bins) and bins[0] > bins[-1]:
        return len(bins) - count_below(m, bins[::-1], x, side)
    return count_below(m, bins, x, side)


def is_ascending(x: Array) -> bool:
    return bool(np.all(x[..., :-1] <= x[..., 1:]))


def sorting(*names: str) -> Callable[[dict[str, Array], Any], dict[str, Array]]:
    """A `prepare` that sorts these operands along their last axis."""
    return lambda operands, _: {name: np.sort(operands[name]) for name in names if np.ndim(operands.get(name, 0))}


def _sort_bins(operands: dict[str, Array], _: Any) -> dict[str, Array]:
    """Ascending or descending, as the first and last drawn edges are."""
    bins = operands["bins"]
    return {"bins": np.where(bins[..., :1] > bins[..., -1:], np.sort(bins)[..., ::-1], np.sort(bins))}


def _no_nan(x: Array, **_: Any) -> bool:
    """Selection orders NaN by its sign bit, which a reference number does not have."""
    return not np.isnan(x).any()


def _no_complex_nan(x: Array, *_: Any, **__: Any) -> bool:
    """NumPy and XLA differ on where a number with one NaN part belongs, and JAX documents neither."""
    return not np.iscomplexobj(x) or _no_nan(x)


def _dimension_calls(*operands: str) -> Calls:
    def renamed(call: Call) -> Call:
        return Call(call.shapes, {"dimension": call.kwargs["axis"]} if call.kwargs else {})

    return lambda budget: along_axes(*operands, axes=one_axis, empty=True)(budget).map(renamed)


def _selection_calls(operand: str, keyword: str, least: int) -> Calls:
    @st.composite
    def calls(draw: st.DrawFn, budget: int) -> Call:
        call = draw(along_axes(operand, axes=one_axis)(budget))
        length = call.shapes[operand][call.kwargs.get("axis", -1)]
        return Call(call.shapes, {keyword: least + draw(st.integers(0, length - 1)), **call.kwargs})

    return calls


def table_calls(queries: str, *tables: str, min_length: int = 1) -> Calls:
    """An array of queries, and vectors of one length to look them up in."""

    @st.composite
    def calls(draw: st.DrawFn, budget: int) -> Call:
        length = draw(sides(min_side=min_length, max_side=max(min_length, min(budget, 600))))
        return Call({queries: draw(shapes(max_rank=2, max_size=budget)), **dict.fromkeys(tables, (length,))})

    return calls


def _exact(name: str, definition: Callable[..., Num], calls: Calls, **fields: Any) -> Op:
    return Op(name, definition, calls=calls, bound=Bound.EXACT, **fields)


def _any_sort(name: str, definition: Callable[..., Num], calls: Calls, **fields: Any) -> Op:
    return _exact(name, definition, calls, dtypes=REAL_AND_COMPLEX, requires=_no_complex_nan, **fields)


_SORT_CALLS = along_axes("a", axes=lambda rank: one_axis(rank) | st.none(), empty=True)

OPS = [
    _any_sort("jax.numpy.sort", _sort, _SORT_CALLS, keywords={"stable": _FLAG, "descending": _FLAG}),
    _any_sort("jax.numpy.argsort", argsort, _SORT_CALLS, keywords={"descending": _FLAG}, result="int"),
    _any_sort(
        "jax.numpy.sort_complex",
        lambda m, a: _sort(m, a) + 0j,
        lambda budget: shapes(min_rank=1, max_size=budget).map(lambda shape: Call({"a": shape})),
        result="complex",
    ),
    _any_sort(
        "jax.lax.sort",
        lambda m, operand, dimension=-1, is_stable=True: _sort(m, operand, dimension),
        _dimension_calls("operand"),
        keywords={"is_stable": _FLAG},
    ),
    _any_sort("jax.lax.sort_key_val", _sort_key_val, _dimension_calls("keys", "values")),
    _exact(
        "jax.numpy.lexsort",
        lambda m, minor, major, axis=-1: _lexical_order(m, [minor, major], axis),
        along_axes("minor", "major", axes=one_axis),
        result="int",
        template="jax.numpy.lexsort(({minor}, {major}), {keywords})",
    ),
    _exact("jax.lax.top_k", _top_k, _selection_calls("operand", "k", 1), result=("same", "int"), requires=_no_nan),
    # A partition fixes only its kth element.
    _exact(
        "jax.numpy.partition",
        _kth,
        _selection_calls("a", "kth", 0),
        template="(lambda a, kth, axis=-1: jax.lax.index_in_dim("
        "jax.numpy.partition(a, kth, axis), kth, axis % a.ndim))({a}, {keywords})",
        requires=_no_nan,
    ),
    _exact(
        "jax.numpy.argpartition",
        _kth,
        _selection_calls("a", "kth", 0),
        template="(lambda a, kth, axis=-1: jax.numpy.take_along_axis(a, jax.lax.index_in_dim("
        "jax.numpy.argpartition(a, kth, axis), kth, axis % a.ndim), axis))({a}, {keywords})",
        requires=_no_nan,
    ),
    _exact(
        "jax.numpy.searchsorted",
        lambda m, a, v, side="left", method="scan": count_below(m, a, v, side),
        table_calls("v", "a"),
        keywords={"side": st.just("right"), "method": _SEARCH_METHODS},
        result="int",
        # The docstring assumes a sorted array.
        requires=lambda a, v, **_: np.array_equal(a, np.sort(a), equal_nan=True),
        prepare=sorting("a"),
    ),
    _exact(
        "jax.numpy.digitize",
        _digitize,
        table_calls("x", "bins"),
        keywords={"right": _FLAG, "method": _SEARCH_METHODS},
        result="int",
        # The docstring asks for monotonic edges.
        requires=lambda x, bins, **_: _no_nan(bins) and (is_ascending(bins) or is_ascending(-bins)),
        prepare=_sort_bins,
    ),
]

UNCOVERED = dict.fromkeys(
    ("jax.lax.approx_max_k", "jax.lax.approx_min_k"), "approximate by design, so no single result is right"
)
