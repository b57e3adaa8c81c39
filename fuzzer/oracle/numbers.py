"""mpmath numbers that behave as IEEE 754 does at zero, in a context that is ours alone.

mpmath raises on division by zero and has no -0.0, while a reference must give `1 / -0.0` as -inf and go on with the
rest of its array. So the oracle patches the number classes of a private context, `mp`. The rest of this module
converts: exactly into mpmath, and out of it to long doubles, to a format, to text, or to the user's own context.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import mpmath
import numpy as np

from strategies.formats import Array, FloatFormat

# A number or an array of numbers, in whichever arithmetic is at work.
Num: TypeAlias = Any

# Each context has number classes of its own, so the changes below never reach a user's mpmath.
mp = mpmath.MPContext()

# mpmath has one zero. A stored -0.0 becomes this object, which `is_negative` knows by identity.
NEGATIVE_ZERO = mp.make_mpf(mp.zero._mpf_)

# These are tested for every number, and building a union takes longer than the test.
_MP_TYPES, _NUMPY_TYPES = (mp.mpf, mp.mpc), (np.generic, np.ndarray)
_COMPLEX_TYPES = (mp.mpc, complex, np.complexfloating)


class OracleGaveUp(Exception):
    """There is no value that we trust. The case is unchecked, and the message says why."""


def is_negative(x: Num) -> bool:
    return x is NEGATIVE_ZERO or bool(x < 0)


def is_complex(x: Num) -> bool:
    return isinstance(x, _COMPLEX_TYPES)


def _quotient_by_zero(numerator: Num, zero: Num) -> Num:
    if is_complex(numerator) or is_complex(zero):
        return mp.mpc(mp.nan, mp.nan)
    return numerator * (mp.ninf if zero is NEGATIVE_ZERO else mp.inf)


def _answer_at_zero(cls: type, method: str, answer: Callable[[Num, Num], Num]) -> None:
    """One division by zero must not abort a whole array."""
    original = getattr(cls, method)

    def total(self: Num, other: Num) -> Num:
        try:
            return original(self, other)
        except ZeroDivisionError:
            return answer(self, other)

    setattr(cls, method, total)


def _power_of_zero(zero: Num, exponent: Num) -> Num:
    if is_complex(zero) or is_complex(exponent):
        return mp.mpc(mp.nan, mp.nan)
    return mp.ninf if zero is NEGATIVE_ZERO and exponent % 2 == 1 else mp.inf


for _class in (mp.mpf, mp.mpc):
    _answer_at_zero(_class, "__truediv__", _quotient_by_zero)
    _answer_at_zero(_class, "__rtruediv__", lambda zero, numerator: _quotient_by_zero(numerator, zero))
    _answer_at_zero(_class, "__pow__", _power_of_zero)
    _answer_at_zero(_class, "__rpow__", lambda exponent, zero: _power_of_zero(to_mp(zero), exponent))
_answer_at_zero(mp.mpf, "__mod__", lambda *_: mp.nan)
_answer_at_zero(mp.mpf, "__rmod__", lambda *_: mp.nan)


def to_mp(x: Num) -> Num:
    """One number, exactly."""
    if isinstance(x, _MP_TYPES):
        return x
    if isinstance(x, _NUMPY_TYPES):
        return to_mp(x.item())
    if isinstance(x, float) and x == 0 and math.copysign(1, x) < 0:
        return NEGATIVE_ZERO
    return mp.convert(x)


def to_python(x: Num) -> float | complex:
    return complex(x) if is_complex(x) else -0.0 if x is NEGATIVE_ZERO else float(x)


def _to_long_doubles(values: Sequence[Num]) -> Array:
    info = np.finfo(np.longdouble)
    mantissas, exponents, factors = [], [], []
    for x in values:
        sign, mantissa, exponent, bits = x._mpf_
        if not mantissa or not info.minexp < exponent + bits < info.maxexp:
            # A number beyond the range stays finite and nonzero, so that it is not taken for a pole or a root.
            exponent = 0 if not mantissa else info.maxexp - 2 if exponent > 0 else info.minexp
            factor, mantissa, bits = (-1.0 if sign else 1.0) if mantissa else float(x), 1, 1
        else:
            factor = -1.0 if sign else 1.0
        dropped = max(bits - 64, 0)
        mantissas.append(int(mantissa >> dropped))
        exponents.append(exponent + dropped)
        factors.append(factor)
    return np.asarray(
        np.ldexp(np.array(mantissas, np.uint64).astype(np.longdouble), np.array(exponents, int)) * factors
    )


def to_hardware(values: Array) -> Array:
    """A flat array of mpmath's numbers as long doubles, whose range holds any error of a float64. Others stay."""
    if values.dtype != object:
        return values
    numbers = [to_mp(x) for x in values]
    if not any(map(is_complex, numbers)):
        return _to_long_doubles(numbers)
    joined = np.empty(len(numbers), np.clongdouble)
    joined.real, joined.imag = _to_long_doubles([x.real for x in numbers]), _to_long_doubles([x.imag for x in numbers])
    return joined


def to_public(x: Num) -> Num:
    """The number in mpmath's global context, which users compute in, with all its bits."""
    x = to_mp(x)
    return mpmath.mp.make_mpc(x._mpc_) if is_complex(x) else mpmath.mp.make_mpf(x._mpf_)


def nearest(x: Num, fmt: FloatFormat) -> float | complex:
    """Round once, to nearest with ties to even. Going through a float would round twice.

    An overflow is infinite, even in a format that would store it as NaN.
    """
    if is_complex(x):
        return complex(nearest(x.real, fmt), nearest(x.imag, fmt))
    x = to_mp(x)
    if not mp.isfinite(x):
        return float(x)
    if abs(x) * 4 < fmt.smallest_subnormal:
        return -0.0 if is_negative(x) else 0.0
    if abs(x) / 2 > fmt.max:
        return math.copysign(math.inf, mp.sign(x))
    spacing = max(mp.frexp(x)[1] + math.log2(fmt.unit_roundoff), math.log2(fmt.smallest_subnormal))
    rounded = mp.ldexp(mp.nint(mp.ldexp(x, -int(spacing))), int(spacing))
    return math.copysign(math.inf if abs(rounded) > fmt.max else float(rounded), mp.sign(x))


def as_text(x: Num, digits: int = 21) -> str:
    """Decimal text that Python's `complex` can read."""
    x = to_mp(x)
    if is_complex(x):
        imaginary = as_text(x.imag, digits)
        return f"{as_text(x.real, digits)}{'' if imaginary[0] == '-' else '+'}{imaginary}j"
    if x and mp.isfinite(x) and abs(mp.mag(x)) > 10**9:
        return repr(float(x))
    return str(mp.nstr(x, digits)).removeprefix("+")
