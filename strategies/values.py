"""Arrays of values from the families where numerical code goes wrong.

Hypothesis is slow at drawing element by element, and its floats seldom lie between 0.01 and 100. So it
draws a small `Recipe`, and NumPy expands that to an array of any size.
"""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np
from hypothesis import strategies as st
from hypothesis.errors import InvalidArgument
from numpy.random import Generator
from numpy.typing import DTypeLike

from strategies.conditioning import cancelling_sum, max_level, offset_noise, seeds
from strategies.domains import REALS, Domain
from strategies.formats import Array, FloatFormat, format_of
from strategies.shapes import Shape, checked_shape, shapes


@dataclass(frozen=True)
class Recipe:
    """How to fill an array, in any dtype.

    `level` is a conditioning level, capped by the dtype. `scale` runs from -1 to 1 across the dtype's
    exponents and sets the magnitude of the "scaled" family. `planted` values replace random elements.
    """

    family: str = "unit"
    seed: int = 0
    level: int = 0
    scale: float = 0.0
    planted: tuple[float, ...] = ()

    def __post_init__(self) -> None:
        _check_families([self.family])
        if self.seed < 0 or self.level < 0 or not -1 <= self.scale <= 1:
            raise InvalidArgument(f"need seed >= 0, level >= 0 and -1 <= scale <= 1, got {self}")

    def level_in(self, fmt: FloatFormat) -> int:
        return min(self.level, max_level(fmt.dtype))

    def scale_in(self, fmt: FloatFormat) -> float:
        """A power of two, so that scaling rounds nothing."""
        return float(2.0 ** round(self.scale * (math.log2(fmt.max) - 4)))

    def expand(self, dtype: DTypeLike, shape: Shape, domain: Domain = REALS) -> Array:
        """The array. The same arguments always give the same bits. A complex array ignores `domain`."""
        shape = checked_shape(shape)
        fmt, rng, size = format_of(dtype), np.random.default_rng(self.seed), math.prod(shape)
        values = self._part(rng, size, fmt)
        if not fmt.is_complex:
            return domain.store(values, fmt).reshape(shape)
        both = np.empty(size, np.complex128)
        both.real, both.imag = values, self._part(rng, size, fmt)
        return fmt.round(both).reshape(shape)

    def _part(self, rng: Generator, size: int, fmt: FloatFormat) -> Array:
        if not size:
            return np.zeros(0)
        values = FAMILIES[self.family](rng, size, fmt, self)
        if not -fmt.max <= values.min() <= values.max() <= fmt.max:
            values = np.where(np.isfinite(values), np.clip(values, -fmt.max, fmt.max), values)
        if self.planted:
            values[rng.integers(size, size=len(self.planted))] = self.planted
        return values


Family = Callable[[Generator, int, FloatFormat, Recipe], Array]


def _signs(rng: Generator, n: int) -> Array:
    return np.where(rng.random(n) < 0.5, -1.0, 1.0) if n < 256 else rng.integers(2, size=n, dtype=bool) * 2.0 - 1


def _log_uniform(rng: Generator, n: int, low: float, high: float) -> Array:
    return np.asarray(_signs(rng, n) * np.exp2(rng.uniform(math.log2(low), math.log2(high) - 1e-9, n)))


def _edges(rng: Generator, n: int, fmt: FloatFormat, _: Recipe) -> Array:
    factor = np.where(rng.random(n) < 0.1, 1, rng.uniform(1, 4, n))
    return np.asarray(_signs(rng, n) * np.where(rng.random(n) < 0.5, fmt.smallest_normal * factor, fmt.max / factor))


def _thresholds(rng: Generator, n: int, fmt: FloatFormat, _: Recipe) -> Array:
    """Around the points where a square, an exponential or a Gaussian leaves the range or the precision."""
    limits = np.array([fmt.max, fmt.smallest_normal, fmt.unit_roundoff])
    logs = np.abs(np.log(limits))
    points = np.concatenate([np.sqrt(limits), logs, logs, logs / 2, np.sqrt(logs), np.sqrt(2 * logs)])
    return np.asarray(_signs(rng, n) * rng.choice(points, n) * (1 + _log_uniform(rng, n, 1e-4, 0.3)))


def _near_integers(rng: Generator, n: int, fmt: FloatFormat, _: Recipe) -> Array:
    step = rng.choice((1, 1, 0.5, math.pi / 2), n)
    return np.asarray(rng.integers(-4, 5, n) * step + _log_uniform(rng, n, fmt.unit_roundoff, 0.25))


def _non_finite(rng: Generator, n: int, _fmt: FloatFormat, _: Recipe) -> Array:
    special = rng.choice((math.inf, -math.inf, math.nan, -0.0, 0.0), n)
    return np.where(rng.random(n) < 0.4, special, _log_uniform(rng, n, 0.5, 2))


def _mixed(rng: Generator, n: int, fmt: FloatFormat, recipe: Recipe) -> Array:
    names = ("dense", "dense", "ordinary", "exponents", "halves", "near-integers", "thresholds", "edges")
    values, chosen = np.empty(n), rng.integers(len(names), size=n, dtype=np.int8)
    for number, name in enumerate(names):
        if len(places := np.flatnonzero(chosen == number)):
            values[places] = FAMILIES[name](rng, len(places), fmt, recipe)
    return values


# Simplest first: that is the order of shrinking.
FAMILIES: dict[str, Family] = {
    "integers": lambda rng, n, fmt, recipe: rng.integers(-4, 5, n).astype(float),
    "halves": lambda rng, n, fmt, recipe: rng.integers(-20, 21, n) / rng.choice((1, 2, 2), n),
    "constant": lambda rng, n, fmt, recipe: np.repeat(_log_uniform(rng, 1, 0.1, 10), n),
    "unit": lambda rng, n, fmt, recipe: _log_uniform(rng, n, 0.5, 2),
    "dense": lambda rng, n, fmt, recipe: _log_uniform(rng, n, 0.01, 100),
    "ordinary": lambda rng, n, fmt, recipe: _log_uniform(rng, n, *fmt.ordinary),
    "near-integers": _near_integers,
    "offset": lambda rng, n, fmt, recipe: offset_noise(rng, n, recipe.level_in(fmt)) * rng.choice((1, 1, 0.01)),
    "cancelling": lambda rng, n, fmt, recipe: cancelling_sum(rng, n, recipe.level_in(fmt), fmt),
    "scaled": lambda rng, n, fmt, recipe: _log_uniform(rng, n, 0.5, 2) * recipe.scale_in(fmt),
    "thresholds": _thresholds,
    "exponents": lambda rng, n, fmt, recipe: _log_uniform(rng, n, fmt.smallest_normal, fmt.max),
    "edges": _edges,
    "mixed": _mixed,
    "subnormal": lambda rng, n, fmt, recipe: _log_uniform(rng, n, fmt.smallest_subnormal, fmt.smallest_normal),
    "non-finite": _non_finite,
}
FINITE_FAMILIES = tuple(name for name in FAMILIES if name not in ("subnormal", "non-finite"))
ORDINARY_FAMILIES = ("integers", "halves", "constant", "unit", "dense", "ordinary")
# What `recipes` draws from. A repeat is drawn more often.
LEVELS = (0, 1, 2, 2, 3, 3, 4, 4, 5, 6, 7, 9, 12, 15)
SCALES = tuple(step / 16 for step in sorted(range(-16, 17), key=abs))
PLANTINGS: tuple[tuple[float, ...], ...] = ((),) * 6 + ((0.0,), (1.0,), (0.0, 1.0, -1.0))


def _check_families(families: Iterable[str]) -> None:
    if unknown := sorted(set(families).difference(FAMILIES)):
        raise InvalidArgument(f"unknown value families {unknown}; choose from {', '.join(FAMILIES)}")


def recipes(families: Iterable[str] = FINITE_FAMILIES) -> st.SearchStrategy[Recipe]:
    """Recipes for arrays: a few numbers that `Recipe.expand` turns into data of any dtype and shape.

    >>> from hypothesis import find
    >>> find(recipes(["unit"]), lambda recipe: True).expand("float32", (2, 3)).shape
    (2, 3)

    Args:
        families: names from `FAMILIES`. Repeat one to draw it more often. Shrinks toward the first.
    """
    families = tuple(families)
    _check_families(families)
    return st.builds(
        Recipe,
        family=st.sampled_from(families),
        seed=seeds,
        level=st.sampled_from(LEVELS),
        scale=st.sampled_from(SCALES),
        planted=st.sampled_from(PLANTINGS),
    )


def arrays(
    dtype: DTypeLike | st.SearchStrategy[DTypeLike] = "float32",
    shape: Shape | st.SearchStrategy[Shape] | None = None,
    *,
    families: Iterable[str] = FINITE_FAMILIES,
    domain: Domain = REALS,
) -> st.SearchStrategy[Array]:
    """NumPy arrays. Shrinks toward a short array of small integers.

    >>> from hypothesis import given
    >>> @given(arrays("float32", (3,), domain=Domain(0, 1)))
    ... def test_range(x):
    ...     assert x.min() >= 0 and x.max() <= 1
    >>> test_range()

    Args:
        dtype: one of `FORMATS`, or a strategy such as `dtypes()`.
        shape: a shape, or a strategy for one. By default, any of up to 4,096 elements.
        families: the kinds of value, by their names in `FAMILIES`. By default, all but "subnormal" and "non-finite".
        domain: the range that the values are brought into.
    """
    if not isinstance(domain, Domain):
        raise InvalidArgument(f"domain must be a Domain, such as Domain(0, 1), not {domain!r}")
    shape = shapes(max_size=4096) if shape is None else shape
    return st.tuples(
        dtype if isinstance(dtype, st.SearchStrategy) else st.just(format_of(dtype).dtype),
        shape if isinstance(shape, st.SearchStrategy) else st.just(checked_shape(shape)),
        recipes(families),
    ).map(lambda drawn: drawn[2].expand(drawn[0], drawn[1], domain))
