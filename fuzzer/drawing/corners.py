"""Plant in each array one of the things that random data never has, and that algorithms treat apart.

A stack has hundreds of examples, so each can have a corner of its own: one special value among ordinary ones, a tie, a
row or a column that makes a pivot exactly zero, or a scale at which squares or the entries nearly leave the range.
"""

import math
from collections.abc import Callable

import numpy as np
from numpy.random import Generator

from fuzzer.ops.record import Operand
from strategies.formats import Array, FloatFormat, format_of, widen

# Changes one example in place.
Corner = Callable[[Array, FloatFormat, Generator], None]


def _special_values(fmt: FloatFormat) -> Array:
    """Where a number, its square or its exponential leaves the range, or it absorbs a 1."""
    ends = np.array([fmt.max / 4, fmt.smallest_normal, fmt.smallest_normal])
    return np.array([0, 0, 1, *ends, *np.sqrt(ends), math.log(fmt.max), math.log(fmt.max), 1 / fmt.unit_roundoff])


def _one_special_value(x: Array, fmt: FloatFormat, rng: Generator) -> None:
    factor = rng.choice((1, -1)) * (rng.uniform(1, 4) if rng.random() < 0.8 else 1)
    x.flat[rng.integers(x.size)] = rng.choice(_special_values(fmt)) * factor


def _one_non_finite_value(x: Array, fmt: FloatFormat, rng: Generator) -> None:
    x.flat[rng.integers(x.size)] = rng.choice((-np.inf, -np.inf, np.inf, np.nan))


def _tie(x: Array, fmt: FloatFormat, rng: Generator) -> None:
    source = rng.choice((x.real.argmax(), x.real.argmin(), rng.integers(x.size)))
    x.flat[rng.integers(x.size)] = x.flat[source]


def _dependent_line(x: Array, fmt: FloatFormat, rng: Generator) -> None:
    """A row or a column of zeros, or a copy of another."""
    lines = np.moveaxis(x, rng.integers(x.ndim), 0)
    lines[rng.integers(len(lines))] = lines[rng.integers(len(lines))] if rng.random() < 0.4 else 0


def _zero_corner(x: Array, fmt: FloatFormat, rng: Generator) -> None:
    """The first pivot, unless rows are exchanged."""
    x.flat[0] = 0


def _end_of_the_range(x: Array, fmt: FloatFormat, rng: Generator) -> None:
    roots = math.sqrt(fmt.max) * 4, math.sqrt(fmt.smallest_normal) / 4
    wanted = rng.choice((fmt.max / 8, fmt.max / 8, *roots, fmt.smallest_normal / fmt.unit_roundoff**0.5))
    if 0 < (largest := abs(x).max()) < np.inf:
        # A power of two rounds nothing, and takes two steps to span float64's range.
        half = 2.0 ** math.floor((math.log2(wanted) - math.log2(largest)) / 2)
        x *= half
        x *= half


def _corners_for(operand: Operand, *, only_finite: bool) -> list[Corner]:
    if operand.structures and "general" not in operand.structures:
        return [_end_of_the_range]
    corners = [_one_special_value, _one_special_value, _tie, _dependent_line, _dependent_line, _end_of_the_range]
    return [*corners, _zero_corner] if operand.structures or only_finite else [*corners, _one_non_finite_value]


def with_corners(operand: Operand, examples: Array, share: float, rng: Generator, *, only_finite: bool) -> Array:
    """The same examples, which lie along the first axis, with a corner in about this share of them."""
    if operand.kind not in ("float", "real") or not examples.size:
        return examples
    fmt, corners = format_of(examples.dtype), _corners_for(operand, only_finite=only_finite)
    wide = np.array(widen(examples)).reshape(len(examples), *(examples.shape[1:] or (1,)))
    with np.errstate(all="ignore"):
        for place in np.flatnonzero(rng.random(len(wide)) < share):
            corners[rng.integers(len(corners))](wide[place], fmt, rng)
        return (fmt.round(wide) if fmt.is_complex else operand.domain.store(wide, fmt)).reshape(examples.shape)


def with_special_lanes(operand: Operand, lanes: Array, share: float, rng: Generator) -> Array:
    """The same for an elementwise op, whose examples are single numbers."""
    if operand.kind not in ("float", "real") or (fmt := format_of(lanes.dtype)).is_complex:
        return lanes
    factors = rng.choice((1, 1, -1), lanes.shape) * np.where(
        rng.random(lanes.shape) < 0.8, rng.uniform(1, 4, lanes.shape), 1
    )
    special = operand.domain.store(rng.choice(_special_values(fmt), lanes.shape) * factors, fmt)
    return np.where(rng.random(lanes.shape) < share, special, lanes)
