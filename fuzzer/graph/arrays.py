"""Arrays of an arithmetic's numbers, as the rules need them. Every value is an ndarray, even of rank 0."""

from collections.abc import Iterator

import numpy as np

from fuzzer.graph.steps import Slot
from fuzzer.oracle.arithmetic import Arithmetic, Precise
from fuzzer.oracle.numbers import Num, mp, nearest
from strategies.formats import Array, FloatFormat
from strategies.shapes import Shape


def zeros(m: Arithmetic, shape: Shape) -> Array:
    """Read-only, and free at any size."""
    return np.broadcast_to(m.numbers(0), shape)


def numbers(m: Arithmetic, x: Num) -> Array:
    """As `m.numbers`, without a pass over an array that already holds mpmath's."""
    return x if isinstance(m, Precise) and isinstance(x, np.ndarray) and x.dtype == object else m.numbers(x)


def listed(found: Num) -> list[Num]:
    """A rule gives one result, or several."""
    return list(found) if isinstance(found, list | tuple) else [found]


def conformed(m: Arithmetic, slot: Slot, x: Num) -> Array:
    """With the slot's shape and kind. A complex slot must hold complex numbers, or sqrt(-1) would be NaN."""
    if slot.format is None:
        array = np.asarray(x, slot.dtype if isinstance(slot.dtype, np.dtype) else None)
    else:
        array = numbers(m, x)
        if slot.format.is_complex:
            array = numbers(m, m.elementwise(mp.mpc, lambda z: z.astype(np.result_type(z, np.complex64)), array))
    return array if array.shape == slot.shape else np.broadcast_to(array, slot.shape)


def stored_as(x: Array, fmt: FloatFormat) -> Array:
    """Rounded to the format's own dtype."""
    if x.dtype == object:
        x = np.array([nearest(number, fmt) for number in x.flat]).reshape(x.shape)
    return fmt.round(x)


def times(m: Arithmetic, slope: Num, change: Num) -> Array:
    """A product in which zero beats inf and NaN: a branch that is not taken has no part in a derivative."""
    product = numbers(m, slope * change)
    if not m.isnan(product).any():
        return product
    return np.where(np.logical_or(slope == 0, change == 0), m.numbers(0), product)


def total(m: Arithmetic, terms: list[Num]) -> Num:
    """The sum of those that are not None, or None."""
    present = [numbers(m, term) for term in terms if term is not None]
    if len(present) < 2:
        return present[0] if present else None
    return numbers(m, m.sum(np.stack(np.broadcast_arrays(*present)), 0))


def summed_to(m: Arithmetic, x: Array, shape: Shape) -> Array:
    """The transpose of broadcasting from `shape`."""
    padded = (1,) * (x.ndim - len(shape)) + shape
    axes = tuple(axis for axis in range(x.ndim) if padded[axis] != x.shape[axis])
    return (numbers(m, m.sum(x, axes)) if axes else x).reshape(shape)


def groups(places: Array) -> Iterator[tuple[Array, Array]]:
    """For each number of repeats: the places that occur so often, and a row of positions for each, in order.

    Negative places are left out.
    """
    order = np.argsort(places, kind="stable")[np.count_nonzero(places < 0) :]
    ordered = places[order]
    starts = np.flatnonzero(np.diff(ordered, prepend=-1))
    counts = np.diff(starts, append=len(order))
    for count in np.unique(counts):
        first = starts[counts == count]
        yield ordered[first], order[first[:, None] + np.arange(count)]


def added_at(m: Arithmetic, places: Array, terms: Array, size: int) -> Array:
    """Sums of the terms along their last axis, by place: the transpose of `x[..., places]`."""
    sums = np.full((*terms.shape[:-1], size), m.number(0), terms.dtype)
    for targets, positions in groups(places):
        alone = positions.shape[1] == 1
        sums[..., targets] = terms[..., positions[:, 0]] if alone else m.sum(terms[..., positions], -1)
    return sums


def positions_in(shape: Shape) -> Array:
    return np.arange(int(np.prod(shape))).reshape(shape)
