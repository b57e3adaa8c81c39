"""Vectors whose sums and dot products are as ill-conditioned as was asked, after rounding.

A conditioning level is the base-10 logarithm of a condition number. For a sum that number is
sum|x| / |sum x|, for a dot product sum|x*y| / |sum x*y|, and for offset data |mean| / std.
"""

import math

import numpy as np
from hypothesis import strategies as st
from hypothesis.errors import InvalidArgument
from numpy.typing import DTypeLike

from strategies.formats import Array, FloatFormat, format_of, widen

seeds = st.integers(0, 2**32 - 1)


def max_level(dtype: DTypeLike) -> int:
    """The highest level, or log10 of a condition number, at which a problem still has a correct digit to lose.

    >>> max_level("float32")
    7

    Args:
        dtype: the dtype that the problem is stored in.
    """
    return int(-math.log10(format_of(dtype).unit_roundoff))


def conditioning_levels(dtype: DTypeLike) -> st.SearchStrategy[int]:
    """Levels from 0 (perfectly conditioned) to `max_level`: the log10 of a condition number. Shrinks toward 0.

    >>> from hypothesis import find
    >>> find(conditioning_levels("float32"), lambda level: 10**level > 500)
    3

    Args:
        dtype: the dtype that the problem is stored in.
    """
    return st.integers(0, max_level(dtype))


def draw_level(draw: st.DrawFn, level: int | None, fmt: FloatFormat) -> int:
    """The caller's level, checked, or else a drawn one."""
    if level is None:
        return draw(conditioning_levels(fmt.dtype))
    if not 0 <= level <= max_level(fmt.dtype):
        raise InvalidArgument(f"{fmt.name} holds levels from 0 to {max_level(fmt.dtype)}, not {level}")
    return level


def cancelling_dot(rng: np.random.Generator, n: int, level: float, fmt: FloatFormat) -> tuple[Array, Array]:
    """Two float64 vectors, exact in `fmt`, whose dot product has condition number 10**level.

    Terms cancel in exact pairs and a few small terms are left, so rounding cannot spoil the level.
    That takes three elements; with two, the second falls just short of cancelling the first.
    """
    real = format_of(fmt.real_name)
    x, y = (widen(real.round(rng.uniform(0.5, 2, n))) for _ in range(2))
    if level == 0 or n < 2:
        return x, y
    condition = 10.0**level
    if n == 2:
        x[0] = 1.5
        x[1] = -min(1.5 * (condition - 1) / (condition + 1), 1.5 - 2 * real.unit_roundoff)
        return widen(real.round(x)), np.ones(2)
    # One term alone would overflow a narrow format if it had to carry the sum of a long vector.
    pairs = max(1, (n - max(1, int(n / condition))) // 2)
    x[pairs : 2 * pairs], y[pairs : 2 * pairs] = -x[:pairs], y[:pairs]
    y[2 * pairs :] = 1
    x[2 * pairs :] = 2 * (x[:pairs] @ y[:pairs]) / (condition - 1) / (n - 2 * pairs)
    order = rng.permutation(n)
    return widen(real.round(x))[order], y[order]


def cancelling_sum(rng: np.random.Generator, n: int, level: float, fmt: FloatFormat) -> Array:
    """A float64 vector, exact in `fmt`, whose sum has a condition number close to 10**level."""
    x, y = cancelling_dot(rng, n, level, fmt)
    return widen(format_of(fmt.real_name).round(x * y))


def offset_noise(rng: np.random.Generator, n: int, level: float) -> Array:
    """A float64 vector with a spread of 1 about a mean of 10**level."""
    noise = rng.standard_normal(n)
    if n > 1:
        noise = (noise - noise.mean()) / noise.std()
    return np.asarray(10.0**level * rng.uniform(1, 1.25) + noise)


def _stored(rng: np.random.Generator, values: Array, fmt: FloatFormat) -> Array:
    """Complex data is turned off the real axis by one factor, which rounds nothing and keeps the level."""
    return fmt.round(values * rng.choice((1 + 1j, 1 - 0.5j, -0.5 + 1j, 1j)) if fmt.is_complex else values)


def _length(draw: st.DrawFn, n: int | None) -> int:
    if n is not None and n < 2:
        raise InvalidArgument(f"cancellation takes at least two elements, not {n}")
    return draw(st.integers(3, 64)) if n is None else n


@st.composite
def ill_conditioned_sums(draw: st.DrawFn, dtype: DTypeLike, n: int | None = None, *, level: int | None = None) -> Array:
    """Vectors with sum|x| / |sum x| near 10**level. Shrinks toward three elements at level 0.

    >>> from hypothesis import find
    >>> x = find(ill_conditioned_sums("float64", 10, level=3), lambda x: True)
    >>> round(abs(x).sum() / abs(x.sum()))
    1000

    Args:
        dtype: real or complex. The condition number holds after rounding to it.
        n: the length, at least 2. By default it is drawn from 3 to 64.
        level: from 0 to `max_level(dtype)`. By default it is drawn.
    """
    fmt = format_of(dtype)
    length, level = _length(draw, n), draw_level(draw, level, fmt)
    rng = np.random.default_rng(draw(seeds))
    return _stored(rng, cancelling_sum(rng, length, level, fmt), fmt)


@st.composite
def ill_conditioned_dots(
    draw: st.DrawFn, dtype: DTypeLike, n: int | None = None, *, level: int | None = None
) -> tuple[Array, Array]:
    """Pairs of vectors with sum|x*y| / |sum x*y| near 10**level. Shrinks toward three elements at level 0.

    >>> from hypothesis import find
    >>> x, y = find(ill_conditioned_dots("float64", 10, level=3), lambda pair: True)
    >>> round(abs(x) @ abs(y) / abs(x @ y))
    1000

    Args:
        dtype, n, level: as for `ill_conditioned_sums`.
    """
    fmt = format_of(dtype)
    length, level = _length(draw, n), draw_level(draw, level, fmt)
    rng = np.random.default_rng(draw(seeds))
    x, y = cancelling_dot(rng, length, level, fmt)
    return _stored(rng, x, fmt), _stored(rng, y, fmt)


@st.composite
def offset_vectors(draw: st.DrawFn, dtype: DTypeLike, n: int | None = None, *, level: int | None = None) -> Array:
    """Vectors with |mean| / std near 10**level: the data that breaks a one-pass variance.

    Shrinks toward three elements at level 0.

    >>> from hypothesis import find
    >>> x = find(offset_vectors("float64", 10, level=3), lambda x: True)
    >>> round(x.mean() / x.std() / 1000)
    1

    Args:
        dtype, n, level: as for `ill_conditioned_sums`.
    """
    fmt = format_of(dtype)
    length, level = _length(draw, n), draw_level(draw, level, fmt)
    rng = np.random.default_rng(draw(seeds))
    return _stored(rng, offset_noise(rng, length, level), fmt)
