"""Steps that make or move data."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from fuzzer.composing.dtypes import afford
from fuzzer.composing.forms.record import Form, Law, in_numpy
from strategies.formats import Array
from strategies.shapes import Shape

EXTENSIONS = ("edge", "wrap", "reflect", "symmetric")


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


def _extend(x: Array, *, padding: tuple[tuple[int, int], ...], mode: str) -> Array:
    if mode not in EXTENSIONS or len(padding) != x.ndim:
        raise ValueError(f"an array is extended along each axis, in one of the modes {EXTENSIONS}")
    afford(*(low + side + high for side, (low, high) in zip(x.shape, padding, strict=True)))
    return np.asarray(np.pad(x, padding, mode))  # type: ignore[call-overload]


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
    _moving(
        "flatten",
        lambda x, *, axes: x.transpose(axes).ravel(),
        "lax.reshape({0}, ({0}.size,), {axes})",
        "reshape",
    ),
    _moving("broadcast", _broadcast, "lax.broadcast_in_dim({0}, {shape}, {dimensions})"),
    _moving("concatenate", lambda *xs, axis: np.concatenate(xs, axis), "jnp.concatenate([{data}], {axis})"),
    _moving("flip", lambda x, *, axis: np.flip(x, axis), "jnp.flip({0}, {axis})"),
    _moving("roll", lambda x, *, shift, axis: np.roll(x, shift, axis), "jnp.roll({0}, {shift}, {axis})"),
    _moving("repeat", _repeat, "jnp.repeat({0}, {repeats}, {axis})"),
    _moving("tril", lambda x, *, k: np.where(np.tri(x.shape[-2], x.shape[-1], k, bool), x, 0), "jnp.tril({0}, {k})"),
    _moving("extend", _extend, "jnp.pad({0}, {padding}, {mode})", "pad"),
    _moving("diagonal", np.diagonal, "jnp.diagonal({0}, {rest})", "gather"),
]
