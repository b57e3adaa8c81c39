"""Steps that make or move data."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from fuzzer.composing.dtypes import afford
from fuzzer.composing.forms.record import Form, Law, in_numpy
from fuzzer.graph.arrays import added_at
from fuzzer.oracle.arithmetic import Arithmetic
from strategies.formats import Array
from strategies.shapes import Shape


def _constant(*, values: tuple[float, ...], shape: Shape, dtype: str) -> Array:
    """The values repeat until the shape is full."""
    afford(*shape)
    if not values or not all(type(value) in (int, float) for value in values):
        raise ValueError("a constant needs a list of numbers")
    return np.resize(np.array(values, np.float64), shape)


def _iota(*, shape: Shape, axis: int, dtype: str) -> Array:
    afford(*shape)
    return np.indices(shape, np.float64, sparse=True)[axis] + np.zeros(shape)


def _limits(shape: Shape, *, trims: Shape, **_: Any) -> Shape:
    return tuple(side - trim for side, trim in zip(shape, trims, strict=True))


def _slice(x: Array, *, starts: Shape, trims: Shape, strides: Shape | None = None) -> Array:
    """`trims` counts from the far end, so that a slice still fits when the reducer shortens an axis."""
    limits, strides = _limits(x.shape, trims=trims), strides or (1,) * x.ndim
    if min((*starts, *trims, *limits, *strides), default=0) < 0:
        raise ValueError("a slice lies inside its operand")
    return x[tuple(slice(*each) for each in zip(starts, limits, strides, strict=True))]


def _window_at(shape: Shape, starts: Sequence[Array], sizes: Shape) -> tuple[slice, ...]:
    """A negative start counts from the end. The window is then pushed back inside."""
    window = []
    for side, start, size in zip(shape, starts, sizes, strict=True):
        if start.ndim or not 0 < size <= side:
            raise ValueError("a dynamic slice needs scalar starts, and sizes that fit")
        first = min(max(int(start) + side * bool(start < 0), 0), side - size)
        window.append(slice(first, first + size))
    return tuple(window)


def _update_slice(x: Array, update: Array, *starts: Array) -> Array:
    result = x.copy()
    result[_window_at(x.shape, starts, update.shape)] = update
    return result


def _pad(x: Array, fill: Array, *, config: Sequence[tuple[int, int, int]]) -> Array:
    """Interior padding comes first, and negative padding crops the result of that."""
    if fill.ndim or len(config) != x.ndim:
        raise ValueError("pad takes a scalar, and (low, high, interior) for each axis")
    for axis, (low, high, interior) in enumerate(config):
        side = x.shape[axis]
        length = low + side + (side - 1) * interior + high
        afford(x.size // side, length)
        if interior < 0 or length < 1:
            raise ValueError("this padding leaves nothing")
        place, gap = np.divmod(np.arange(length) - low, interior + 1)
        x = np.insert(x, side, fill, axis).take(np.where((gap == 0) & (place >= 0) & (place < side), place, side), axis)
    return x


def _broadcast(x: Array, *, shape: Shape, dimensions: Shape) -> Array:
    afford(*shape)
    if list(dimensions) != sorted(set(dimensions) & set(range(len(shape)))):
        raise ValueError("a broadcast keeps its operand's axes in order")
    sides = dict(zip(dimensions, x.shape, strict=True))
    return np.broadcast_to(x.reshape([sides.get(axis, 1) for axis in range(len(shape))]), shape)


def _repeat(x: Array, *, repeats: int, axis: int) -> Array:
    afford(x.size, repeats)
    return np.repeat(x, repeats, axis)


def _positions(shape: Shape, indices: Sequence[Array], axis: int, mode: str) -> Array:
    """Flat positions for index arrays on consecutive axes. One that is out of range and not clipped gives -1."""
    if mode not in ("clip", "fill") or not indices or not 0 <= axis <= len(shape) - len(indices):
        raise ValueError('index arrays lie on axes of the operand, in the mode "clip" or "fill"')
    sides, after = shape[axis : axis + len(indices)], shape[axis + len(indices) :]
    afford(*shape[:axis], *np.broadcast_shapes(*(index.shape for index in indices)), *after)
    wrapped = [(index + side * (index < 0)).astype(np.int64) for index, side in zip(indices, sides, strict=True)]
    clipped = [np.clip(index, 0, side - 1) for index, side in zip(wrapped, sides, strict=True)]
    positions = np.arange(math.prod(shape)).reshape(shape)[(slice(None),) * axis + tuple(clipped)]
    for before, index in zip(wrapped, clipped, strict=True) if mode == "fill" else ():
        positions = np.where(np.reshape(before == index, np.shape(index) + (1,) * len(after)), positions, -1)
    return np.asarray(positions)


def _gather(x: Array, *indices: Array, axis: int, mode: str) -> Array:
    return np.append(x, 0)[_positions(x.shape, indices, axis, mode)]


def _take_along(x: Array, index: Array, *, axis: int) -> Array:
    side = x.shape[axis]
    afford(x.size // side, index.shape[axis])
    return np.take_along_axis(x, np.clip(index + side * (index < 0), 0, side - 1).astype(np.int64), axis)


def _scatter(combine: np.ufunc | None) -> Callable[..., Array]:
    def apply(m: Arithmetic, x: Array, updates: Array, *indices: Array, axis: int, mode: str) -> Array:
        positions, flat = _positions(x.shape, indices, axis, mode), np.append(x, 0)
        updates = np.broadcast_to(updates, positions.shape)
        if combine is np.add:
            places = np.concatenate([np.arange(x.size), positions.ravel()])
            return added_at(m, places, np.concatenate([x.ravel(), updates.ravel()]), x.size).reshape(x.shape)
        if combine:
            combine.at(flat, positions, updates)
        else:
            flat[positions] = updates
            # JAX leaves open which of several updates to one place wins.
            flat[np.flatnonzero(np.bincount(positions[positions >= 0]) > 1)] = np.nan
        return flat[:-1].reshape(x.shape)

    return apply


def _scattered_terms(x: Array, updates: Array, *indices: Array, **_: Any) -> int:
    return 1 + math.prod(np.broadcast_shapes(*(index.shape for index in indices)))


def _scatter_form(name: str, combine: np.ufunc | None, law: Law, kinds: str) -> Form:
    text = f"{{0}}.at[{{skipped}}{{selectors}}].{name}({{1}}, mode={{mode}})"
    return Form(f"scatter_{name}", _scatter(combine), text, law, "scatter", kinds, data=2, terms=_scattered_terms)


def _moving(name: str, apply: Callable[..., Array], text: str, family: str = "", **fields: Any) -> Form:
    return Form(name, in_numpy(apply), text, Law.MOVES, family or name, **fields)


FORMS = [
    _moving("constant", _constant, "{array}"),
    _moving("iota", _iota, "lax.broadcasted_iota({dtype}, {shape}, {axis})", kinds="fi"),
    _moving(
        "slice",
        _slice,
        "lax.slice({0}, {starts}, {limits}, {rest})",
        fields=lambda shape, **settings: {"limits": _limits(shape, **settings), "trims": None},
    ),
    _moving(
        "dynamic_slice",
        lambda x, *starts, sizes: x[_window_at(x.shape, starts, sizes)],
        "lax.dynamic_slice({0}, [{selectors}], {sizes})",
        data=1,
    ),
    _moving("dynamic_update_slice", _update_slice, "lax.dynamic_update_slice({0}, {1}, [{selectors}])", data=2),
    _moving("pad", _pad, "lax.pad({0}, {1}, {config})", typed_literals=True),
    _moving("transpose", lambda x, *, axes: x.transpose(axes), "{0}.transpose({axes})"),
    _moving("reshape", lambda x, *, shape: x.reshape(shape), "{0}.reshape({shape})"),
    _moving("broadcast", _broadcast, "lax.broadcast_in_dim({0}, {shape}, {dimensions})"),
    _moving("concatenate", lambda *xs, axis: np.concatenate(xs, axis), "jnp.concatenate([{data}], {axis})"),
    _moving("flip", lambda x, *, axis: np.flip(x, axis), "jnp.flip({0}, {axis})"),
    _moving("roll", lambda x, *, shift, axis: np.roll(x, shift, axis), "jnp.roll({0}, {shift}, {axis})"),
    _moving("repeat", _repeat, "jnp.repeat({0}, {repeats}, {axis})"),
    _moving("tril", lambda x, *, k: np.where(np.tri(x.shape[-2], x.shape[-1], k, bool), x, 0), "jnp.tril({0}, {k})"),
    _moving("gather", _gather, "{0}.at[{skipped}{selectors}].get(mode={mode}, fill_value={nought})", data=1),
    _moving("take_along_axis", _take_along, "jnp.take_along_axis({0}, {1}, {axis}, mode='clip')", "gather", data=1),
    _scatter_form("set", None, Law.MOVES, "fcib"),
    _scatter_form("add", np.add, Law.ADDS, "fci"),
    _scatter_form("max", np.maximum, Law.ORDERS, "fi"),
    _scatter_form("min", np.minimum, Law.ORDERS, "fi"),
]
