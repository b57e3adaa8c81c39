"""Ops on the representation of a float: conversion, exponent and mantissa, and neighbouring numbers."""

import math
from collections.abc import Callable

import numpy as np
from hypothesis import strategies as st

from fuzzer.ops.families.arithmetic import EVERY_REAL
from fuzzer.ops.record import FLOAT8, REAL, Bound, Op, Operand
from fuzzer.oracle.arithmetic import Arithmetic
from fuzzer.oracle.numbers import Num, mp
from strategies.formats import FloatFormat, format_of

# JAX differentiates a rounding as if it were the identity, and nextafter not at all.
_STEPWISE = Operand(differentiable=False)
# A 64-bit target would make the result's dtype depend on the x64 setting.
_TARGETS = st.sampled_from(("float32", "float16", "bfloat16", *FLOAT8, "complex64"))


def _ldexp(m: Arithmetic, x: Num, exponent: Num) -> Num:
    return m.elementwise(
        lambda value, power: mp.ldexp(value, int(power)),
        lambda value, power: np.ldexp(value, np.asarray(power, np.int64)),
        x,
        exponent,
    )


def _exponent(m: Arithmetic, x: Num) -> Num:
    """The e with 2^(e-1) <= |x| < 2^e, or 0 where there is none."""
    return m.elementwise(
        lambda value: mp.frexp(value)[1] if mp.isfinite(value) else 0, lambda value: np.frexp(value)[1], x
    )


def _frexp(m: Arithmetic, x: Num) -> tuple[Num, Num]:
    exponent = _exponent(m, x)
    return _ldexp(m, x, -exponent), m.where(m.isfinite(x), exponent, m.nan)


def _rounded_to_multiple(m: Arithmetic, x: Num, exponent: Num) -> Num:
    """The nearest multiple of 2^exponent, with ties to even."""
    return _ldexp(m, m.rint(_ldexp(m, x, -exponent)), exponent)


def _last_place(m: Arithmetic, x: Num, fmt: FloatFormat) -> Num:
    """The exponent of the gap between the format's numbers at x, on the side away from zero."""
    return _exponent(m, m.maximum(abs(x), fmt.smallest_normal)) + round(math.log2(fmt.unit_roundoff))


def _overflowed(m: Arithmetic, x: Num, fmt: FloatFormat) -> Num:
    """A format without infinities has no answer for an overflow: some hardware saturates, some gives NaN."""
    return m.where(abs(x) > fmt.max, x * m.inf if fmt.has_infinity else m.nan, x)


def _converted(m: Arithmetic, x: Num, dtype: str) -> Num:
    """Rounded once, as IEEE 754 has it."""
    fmt = format_of(dtype)
    return _overflowed(m, _rounded_to_multiple(m, x, _last_place(m, x, fmt)), fmt)


def _conversion(name: str, keyword: str, definition: Callable[..., Num], template: str | None = None) -> Op:
    return Op(
        name,
        definition,
        {"x": _STEPWISE},
        EVERY_REAL,
        keywords={keyword: _TARGETS},
        bound=Bound.EXACT,
        result=lambda **keywords: keywords[keyword],
        template=template,
        promises_nan=True,
    )


def _reduce_precision(m: Arithmetic, x: Num, *, exponent_bits: int, mantissa_bits: int) -> Num:
    """As StableHLO specifies: round the stored mantissa bits, then overflow or underflow if the exponent won't fit.

    So a subnormal is rounded at a fixed place, and is kept unless the exponent gets fewer bits than it had.
    """
    stored_exponent = _exponent(m, m.maximum(abs(x), m.format.smallest_normal))
    reduced = _rounded_to_multiple(m, x, stored_exponent - mantissa_bits - 1)
    exponent, bias = _exponent(m, reduced) - 1, 2 ** (exponent_bits - 1) - 1
    if 2.0 ** (1 - bias) > m.format.smallest_normal:
        reduced = m.where(exponent > bias, reduced * m.inf, m.where(exponent < 1 - bias, 0, reduced))
    return m.where(m.isfinite(x), _overflowed(m, reduced, m.format), x)


# XLA widens float8_e4m3fn first, which makes its subnormals normal, and so it takes both readings.


def _nextafter(m: Arithmetic, x: Num, y: Num) -> Num:
    fmt, direction = m.format, m.where(y > x, 1, m.where(y < x, -1, m.nan))
    # Toward zero from a power of two, the gap is half as wide.
    narrows = (direction * m.sign(x) < 0) & (abs(_frexp(m, x)[0]) == 0.5)
    gap = _ldexp(m, direction, _last_place(m, m.where(narrows, x / 2, x), fmt))
    return m.where(x == y, y, m.where(m.isinf(x), -direction * fmt.max, _overflowed(m, x + gap, fmt)))


def _spacing(m: Arithmetic, x: Num) -> Num:
    """As in NumPy, the signed gap on the side away from zero; in float16 alone, on the side above."""
    downward = (x < 0) & (m.format.name != "float16")
    return _nextafter(m, x, m.where(downward, -m.inf, m.inf)) - x


OPS = [
    _conversion(
        "jax.numpy.astype",
        "dtype",
        lambda m, x, *, dtype: _converted(m, x, dtype),
        # Its dtype is positional only.
        "jax.numpy.astype({x}, jax.numpy.dtype({keywords}))",
    ),
    _conversion("jax.lax.convert_element_type", "new_dtype", lambda m, x, *, new_dtype: _converted(m, x, new_dtype)),
    Op(
        "jax.lax.reduce_precision",
        _reduce_precision,
        {"x": _STEPWISE},
        EVERY_REAL,
        keywords={
            "exponent_bits": st.sampled_from((8, 5, 4, 2, 11)),
            "mantissa_bits": st.sampled_from((7, 10, 3, 2, 1, 23, 52)),
        },
        bound=Bound.EXACT,
    ),
    Op(
        "jax.numpy.ldexp",
        _ldexp,
        {"exponent": Operand(kind="int")},
        REAL,
        bound=Bound.EXACT,
        promises_nan=True,
    ),
    Op("jax.numpy.frexp", _frexp, bound=Bound.EXACT, result=("same", "int")),
    Op(
        "jax.numpy.nextafter",
        _nextafter,
        {"x": _STEPWISE, "y": _STEPWISE},
        EVERY_REAL,
        bound=Bound.EXACT,
        promises_nan=True,
    ),
    Op("jax.numpy.spacing", _spacing, {"x": _STEPWISE}, bound=Bound.EXACT),
]

UNCOVERED = {"jax.lax.nextafter": "reached through jax.numpy.nextafter"}
