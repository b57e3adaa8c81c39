"""Steps that read or write at places that arrays give: NumPy's indexing, and XLA's slices with dimension numbers."""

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

# The five fields of lax.GatherDimensionNumbers, which are also those of a scatter.
Numbers = tuple[Shape, Shape, Shape, Shape, Shape]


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


def _slice_positions(shape: Shape, starts: Array, numbers: Numbers, sizes: Shape, mode: str) -> Array:
    """Flat positions of slices. As lax.GatherScatterMode says, one that sticks out is pushed in, or is all -1."""
    offsets, collapsed, indexed, batched, paired = numbers
    *batch, count = starts.shape
    if mode not in ("clip", "fill") or count != len(indexed) or set(indexed) & set(batched):
        raise ValueError('a slice has a start on each indexed axis, and the mode "clip" or "fill"')
    if not all(0 < size <= side for size, side in zip(sizes, shape, strict=True)):
        raise ValueError("a slice is no larger than its operand")
    if [shape[axis] for axis in batched] != [batch[axis] for axis in paired]:
        raise ValueError("the starts have the operand's batch")
    if any(sizes[axis] != 1 for axis in (*collapsed, *batched)):
        raise ValueError("a slice is one element thick along an axis that it loses")
    afford(*batch, *sizes)
    corner = np.zeros((*batch, len(shape)), np.int64)
    corner[..., list(indexed)] = starts
    corner[..., list(batched)] = np.moveaxis(np.indices(batch)[list(paired)], 0, -1)
    pushed_in, places = np.clip(corner, 0, np.subtract(shape, sizes)), np.arange(math.prod(shape)).reshape(shape)
    window = places[tuple(map(slice, sizes))].squeeze((*collapsed, *batched))
    positions = np.add.outer(places[tuple(np.moveaxis(pushed_in, -1, 0))], window)
    if mode == "fill":
        fits = np.all(corner == pushed_in, axis=-1)
        positions = np.where(np.reshape(fits, (*batch, *[1] * window.ndim)), positions, -1)
    return np.moveaxis(np.asarray(positions), range(len(batch), len(batch) + window.ndim), offsets)


def _gather(x: Array, *indices: Array, axis: int, mode: str) -> Array:
    return np.append(x, 0)[_positions(x.shape, indices, axis, mode)]


def _gather_slices(x: Array, starts: Array, *, numbers: Numbers, sizes: Shape, mode: str) -> Array:
    return np.append(x, 0)[_slice_positions(x.shape, starts, numbers, sizes, mode)]


def _take_along(x: Array, index: Array, *, axis: int) -> Array:
    side = x.shape[axis]
    afford(x.size // side, index.shape[axis])
    return np.take_along_axis(x, np.clip(index + side * (index < 0), 0, side - 1).astype(np.int64), axis)


def _at_indices(x: Array, _: Array, *indices: Array, axis: int, mode: str) -> Array:
    return _positions(x.shape, indices, axis, mode)


def _at_slices(x: Array, updates: Array, starts: Array, *, numbers: Numbers, mode: str) -> Array:
    offsets, collapsed, _, batched, _ = numbers
    kept = [axis for axis in range(x.ndim) if axis not in (*collapsed, *batched)]
    sizes = {axis: updates.shape[offset] for axis, offset in zip(kept, offsets, strict=True)}
    positions = _slice_positions(x.shape, starts, numbers, tuple(sizes.get(k, 1) for k in range(x.ndim)), mode)
    if positions.shape != updates.shape:
        raise ValueError("there is one slice of updates for each start")
    return positions


def _scatter(combine: np.ufunc | None, locate: Callable[..., Array]) -> Callable[..., Array]:
    def apply(m: Arithmetic, x: Array, updates: Array, *indices: Array, **settings: Any) -> Array:
        positions, flat = locate(x, updates, *indices, **settings), np.append(x, 0)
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


def _scatters(name: str, combine: np.ufunc | None, law: Law, kinds: str) -> list[Form]:
    function = f"lax.scatter_{name}" if combine else "lax.scatter"
    ways: dict[str, tuple[Callable[..., Array], str]] = {
        "": (_at_indices, f"{{0}}.at[{{skipped}}{{selectors}}].{name}({{1}}, mode={{mode}})"),
        "_slices": (
            _at_slices,
            f"{function}({{0}}, {{2}}, {{1}}, lax.ScatterDimensionNumbers{{numbers}}, {{rest}})",
        ),
    }
    return [
        Form(f"scatter_{name}{way}", _scatter(combine, locate), text, law, "scatter", kinds, 2, terms=_scattered_terms)
        for way, (locate, text) in ways.items()
    ]


def _gathering(name: str, apply: Callable[..., Array], text: str) -> Form:
    return Form(name, in_numpy(apply), text, Law.MOVES, "gather", data=1)


FORMS = [
    _gathering("gather", _gather, "{0}.at[{skipped}{selectors}].get(mode={mode}, fill_value={nought})"),
    _gathering("take_along_axis", _take_along, "jnp.take_along_axis({0}, {1}, {axis}, mode='clip')"),
    _gathering(
        "gather_slices",
        _gather_slices,
        "lax.gather({0}, {1}, lax.GatherDimensionNumbers{numbers}, {sizes}, mode={mode}, fill_value={nought})",
    ),
    *_scatters("set", None, Law.MOVES, "fcib"),
    *_scatters("add", np.add, Law.ADDS, "fci"),
    *_scatters("max", np.maximum, Law.ORDERS, "fi"),
    *_scatters("min", np.minimum, Law.ORDERS, "fi"),
]
