"""The bound of a program as written: how far from the reference each element of a correct step can lie.

These are worst cases, in the manner of interval arithmetic, so an unstable formula only widens them. They have room
for the reference's own rounding in float64. A radius of NaN says that anything may be right, NaN included.
"""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from fuzzer.composing.forms import Form, Law
from fuzzer.composing.values import Value, kind_of, range_of
from strategies.formats import Array, format_of

# What the judge allows a library function, in roundoffs of its operands and of its result.
_LIBRARY_ROUNDOFFS = {16: 16, 32: 100, 64: 100}


@dataclass(frozen=True)
class Application:
    """A step that has been applied. `selectors` are taken as certain."""

    form: Form
    data: Sequence[Value]
    selectors: Sequence[Array]
    settings: dict[str, Any]
    result: Array
    dtype: str
    terms: int
    product_roundoff: float

    def at(self, *arrays: Array) -> Array:
        return np.asarray(self.form.apply(*arrays, *self.selectors, **self.settings), np.float64)

    def unsigned(self, *arrays: Array) -> Array:
        return np.asarray(self.form.unsigned(*arrays, *self.selectors, **self.settings), np.float64)

    @property
    def is_certain(self) -> bool:
        return all(x.radius is None for x in self.data)


def _distance(x: Array, y: Array) -> Array:
    return np.where(x == y, 0, abs(x - y))


def _moved(step: Application) -> Array | None:
    return None if step.is_certain else step.unsigned(*(x.radii for x in step.data))


def _ordered(step: Application) -> Array | None:
    if step.is_certain:
        return None
    low, high = (step.at(*(x.array + sign * x.radii for x in step.data)) for sign in (-1, 1))
    return np.asarray(np.maximum(_distance(low, step.result), _distance(high, step.result)))


def _accumulated(step: Application, inherited: Array, reach: Array) -> Array:
    """`reach` bounds every partial result. Rounding relative to it also covers a regrouping across steps."""
    if kind_of(step.dtype) != "f":
        return inherited
    fmt = format_of(step.dtype)
    growth = np.expm1(2 * (step.terms + 1) * fmt.unit_roundoff)
    # A mean is divided only after it has been summed.
    largest = reach * (1 + growth) * (step.terms if step.form.name == "mean" else 1)
    return np.where(largest <= fmt.max, inherited + growth * reach + 2 * step.terms * fmt.smallest_normal, np.nan)


def _added(step: Application) -> Array:
    inherited = _moved(step)
    inherited = np.zeros(()) if inherited is None else inherited
    return _accumulated(step, inherited, step.unsigned(*(abs(x.array) for x in step.data)) + inherited)


def _multiplied(step: Application) -> Array:
    x, y = step.data
    inherited, reach = np.zeros(()), step.unsigned(abs(x.array) + x.radii, abs(y.array) + y.radii)
    if not step.is_certain:
        inherited = step.unsigned(abs(x.array) + x.radii, y.radii) + step.unsigned(x.radii, abs(y.array))
    if step.form.family and kind_of(step.dtype) == "f":
        inherited = inherited + 3 * step.product_roundoff * reach
    return _accumulated(step, inherited, reach)


def _compared(step: Application) -> Array | None:
    x, y = step.data
    doubt = x.radii + y.radii
    return None if step.is_certain else np.where((doubt == 0) | (abs(x.array - y.array) > doubt), 0, np.nan)


def _decided(step: Application) -> Array | None:
    if step.is_certain:
        return None
    doubt = np.nan if step.form.family else sum(x.radii for x in step.data)
    return np.where(doubt == 0, 0, np.nan)


def _converted(step: Application) -> Array | None:
    (x,) = step.data
    if step.dtype == "bool":
        return np.where((x.radii == 0) | (abs(x.array) > x.radii), 0, np.nan)
    if kind_of(step.dtype) == "i":
        return np.where(np.trunc(x.array - x.radii) == np.trunc(x.array + x.radii), 0, np.nan)
    # XLA may keep excess precision, so the rounding may happen or not.
    fmt = format_of(step.dtype)
    kept = (x.radii == 0) & (fmt.round(x.array) == x.array) & ((abs(x.array) >= fmt.smallest_normal) | (x.array == 0))
    reach = (abs(x.array) + x.radii) * (1 + 2 * fmt.unit_roundoff)
    rounded = x.radii + 2 * fmt.unit_roundoff * reach + fmt.smallest_normal
    return np.where(kept, 0, np.where(reach <= fmt.max, rounded, np.nan))


def _library_error(dtype: str) -> float:
    fmt = format_of(dtype)
    return _LIBRARY_ROUNDOFFS[fmt.bits] * fmt.unit_roundoff


def _with_own_error(step: Application, inherited: Array, error: float) -> Array:
    fmt, reach = format_of(step.dtype), abs(step.result) + inherited
    return np.where(reach * (1 + error) <= fmt.max, inherited + error * reach + 2 * fmt.smallest_normal, np.nan)


def _approximated(step: Application) -> Array:
    error = _library_error(step.dtype)
    radii = [x.radii + error * abs(x.array) for x in step.data]
    if step.form.name == "power":
        # A negative base has whole powers only, so an exponent that is whole for certain stays as it is.
        y = step.data[1]
        radii[1] = np.where((y.radii == 0) & (y.array == np.rint(y.array)), 0, radii[1])
    if step.form.slope:
        return _with_own_error(step, step.form.slope * radii[0], error)
    # The extremes lie at the ends of each operand's interval, or at 0 if that is inside.
    ends = [(x.array - radius, x.array + radius) for x, radius in zip(step.data, radii, strict=True)]
    points = [(low, high, np.clip(0, low, high))[: 2 + bool(np.any((low < 0) & (high > 0)))] for low, high in ends]
    inherited = sum(radii, np.zeros(())) * 0
    for corner in itertools.product(*points):
        inherited = np.maximum(inherited, abs(step.at(*corner) - step.result))
    return _with_own_error(step, inherited, error)


def _normalised(step: Application) -> Array:
    (x,), axis, fmt = step.data, step.settings["axis"], format_of(step.dtype)
    error = _library_error(step.dtype) + np.expm1(2 * step.terms * fmt.unit_roundoff)
    shift = np.max(x.radii + _library_error(step.dtype) * abs(x.array), axis, keepdims=step.form.name != "logsumexp")
    if step.form.name != "softmax":
        return _with_own_error(step, 2 * shift + error, error)
    # However much finite logits are moved, the result lies between 0 and 1. The tiny term stands for an underflow.
    inherited = np.minimum((step.result + 1e-300) * np.expm1(2 * shift), 1)
    return _with_own_error(step, np.where(np.isfinite(shift), inherited, np.nan), error)


_RULES: dict[Law, Callable[[Application], Array | None]] = {
    Law.MOVES: _moved,
    Law.ORDERS: _ordered,
    Law.ADDS: _added,
    Law.MULTIPLIES: _multiplied,
    Law.COMPARES: _compared,
    Law.DECIDES: _decided,
    Law.CONVERTS: _converted,
    Law.APPROXIMATES: _approximated,
    Law.NORMALISES: _normalised,
}


def bounded_value(step: Application, doubtful: Array | bool) -> Value:
    """`doubtful` marks the results that hang on an index or a condition which rounding may have changed."""
    radius, result = _RULES[step.form.law](step), step.result
    radius = np.zeros(()) if radius is None else radius
    unknown = doubtful | np.isnan(result) | ~np.isfinite(radius)
    if kind_of(step.dtype) != "f":
        low, high = range_of(step.dtype)
        unknown = unknown | (radius > 0) | (result < low) | (result > high)
    radius = np.where(unknown, np.nan, radius)
    return Value(np.where(unknown, 0, result), step.dtype, radius if radius.any() else None)
