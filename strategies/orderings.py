"""Strict order, along an axis and between arrays, that survives rounding into the dtype."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from graphlib import CycleError, TopologicalSorter

import numpy as np
from hypothesis.errors import InvalidArgument
from numpy.typing import ArrayLike

from strategies.domains import REALS, Domain
from strategies.formats import Array, format_of, is_float, widen


@dataclass(frozen=True)
class Scale:
    """The values that a real dtype has in a domain, in float64. Subnormals are left out, as XLA takes them for 0."""

    dtype: str
    domain: Domain = REALS

    @cached_property
    def roundoff(self) -> float:
        return format_of(self.dtype).unit_roundoff if is_float(self.dtype) else 0.0

    @cached_property
    def least(self) -> float:
        """The smallest positive value."""
        return format_of(self.dtype).smallest_normal if self.roundoff and not self.domain.whole else 1.0

    @cached_property
    def most(self) -> float:
        if self.dtype == "bool":
            return 1.0
        return format_of(self.dtype).max if self.roundoff else float(min(np.iinfo(self.dtype).max, 2**53))

    @cached_property
    def top(self) -> float:
        end = float(self.rounded(self.domain.high))
        return end if self.domain.contains(np.array(end)) else float(self.below(end))

    @cached_property
    def bottom(self) -> float:
        end = float(self.rounded(max(self.domain.low, 0) if np.dtype(self.dtype).kind in "ub" else self.domain.low))
        return end if self.domain.contains(np.array(end)) else float(self.above(end))

    @property
    def inner(self) -> float:
        return float(np.clip(self.rounded(self.domain.inner_point), self.bottom, self.top))

    def rounded(self, values: ArrayLike) -> Array:
        wide = np.clip(np.asarray(values, np.float64), -self.most, self.most)
        wide = np.round(wide) if self.least == 1 else wide
        wide = widen(format_of(self.dtype).round(wide)) if self.roundoff else wide
        return np.where(abs(wide) < self.least, 0.0, wide)

    @np.errstate(all="ignore")
    def above(self, values: ArrayLike) -> Array:
        """The next value up. A step of 1.25 roundoffs is more than half a spacing, and so rounds to a whole one."""
        wide = np.asarray(values, np.float64)
        near = self.rounded(wide)
        return np.where(
            near > wide, near, self.rounded(near + np.maximum(1.25 * self.roundoff * abs(near), self.least))
        )

    def below(self, values: ArrayLike) -> Array:
        return 0 - self.above(np.negative(values))


def _spread(row: Array, scale: Scale) -> Array:
    """Tied values share the way to the next one, since neighbouring floats would be a corner of their own."""
    values, places = (each.tolist() for each in np.unique(row, return_index=True))
    reach = max(abs(values[-1]), 1) * (len(row) - places[-1])
    if values[-1] < scale.top:
        values, places = [*values, min(values[-1] + reach, scale.top)], [*places, len(row)]
    elif len(values) > 1:
        places[-1] = len(row) - 1
    else:
        values, places = [max(values[0] - reach, scale.bottom), values[0]], [-1, len(row) - 1]
    # Halves, since the distance between two values may overflow.
    return np.asarray(2 * np.interp(np.arange(len(row)), places, np.divide(values, 2)))


def increasing(rows: Array, scale: Scale) -> Array:
    """Each row sorted, and without ties unless the scale has too few values."""
    rows = np.sort(np.clip(scale.rounded(rows), scale.bottom, scale.top))
    for place in np.flatnonzero((rows[:, 1:] == rows[:, :-1]).any(-1)):
        rows[place] = np.sort(scale.rounded(_spread(rows[place], scale)))
    if (rows[:, 1:] == rows[:, :-1]).any():
        for at in range(1, rows.shape[1]):
            rows[:, at] = np.clip(rows[:, at], scale.above(rows[:, at - 1]), scale.top)
        for at in reversed(range(rows.shape[1] - 1)):
            rows[:, at] = np.maximum(np.minimum(rows[:, at], scale.below(rows[:, at + 1])), scale.bottom)
    return rows


def is_increasing(rows: Array, scale: Scale) -> Array:
    is_strict = np.asarray((rows[:, 1:] > rows[:, :-1]).all(-1))
    is_tied = (rows[:, 1:] >= rows[:, :-1]).all(-1) & ~is_strict
    has_no_room = is_tied.any() and not np.diff(increasing(rows[is_tied][:1], scale)).all()
    return np.asarray(is_strict | (is_tied & has_no_room))


class Order:
    """Arrays of which some exceed others, elementwise and with broadcasting. `above` maps each to the one below it.

    `fixed` has the values of those that must not change. Raises InvalidArgument if no values can be in that order.
    """

    def __init__(self, scales: Mapping[int, Scale], above: Mapping[int, int], fixed: Mapping[int, ArrayLike]) -> None:
        self._scales, self._above, self._fixed = scales, above, fixed
        try:
            self._rising = list(TopologicalSorter({upper: [lower] for upper, lower in above.items()}).static_order())
        except CycleError:
            raise InvalidArgument("the order goes round in a circle") from None
        # The most that each may be, so that those above it have room.
        self._tops = {at: float(np.min(fixed[at])) if at in fixed else scales[at].top for at in self._rising}
        for at in reversed(self._rising):
            if at in above:
                lower = above[at]
                self._tops[lower] = min(self._tops[lower], float(scales[lower].below(self._tops[at])))
            if self._tops[at] < (scales[at].rounded(np.min(fixed[at])) if at in fixed else scales[at].bottom):
                raise InvalidArgument("the ranges leave no room for that order")

    @np.errstate(all="ignore")
    def imposed(self, arrays: Sequence[Array]) -> list[Array]:
        """The same arrays, where they are in order. Otherwise the upper one is mirrored in the lower."""
        result = list(arrays)
        for at in (at for at in self._rising if at not in self._fixed and arrays[at].size):
            scale, top, x = self._scales[at], self._tops[at], np.asarray(widen(arrays[at]), np.float64)
            if (x > top).any():
                room = replace(scale.domain, high=top).fold(x) if scale.domain.low < top else top
                x = np.where(x > top, np.clip(scale.rounded(room), scale.bottom, top), x)
            if at in self._above:
                floor = _greatest(np.asarray(widen(result[self._above[at]]), np.float64), x.shape)
                mirrored = floor + np.where(x < floor, floor - x, np.maximum(abs(floor), 1))
                lifted = scale.rounded(np.where(mirrored <= top, mirrored, floor / 2 + top / 2))
                x = np.where(x >= scale.above(floor), x, np.clip(lifted, scale.above(floor), top))
            result[at] = np.asarray(x).astype(arrays[at].dtype)
        return result


def _greatest(lower: Array, shape: tuple[int, ...]) -> Array:
    """For each element of an array of this shape, the greatest of those that it is broadcast against."""
    both = np.broadcast_to(lower, np.broadcast_shapes(lower.shape, shape))
    padded = (1,) * (both.ndim - len(shape)) + shape
    axes = tuple(axis for axis, side in enumerate(padded) if side == 1)
    return np.reshape(both.max(axes, initial=-np.inf), shape)
