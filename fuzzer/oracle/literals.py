"""Which of a function's literals are themselves, and which are what rounding left of another number.

A jaxpr holds only the rounded number. 0.75 is surely meant exactly, and 0.999 is taken to be. But 3.1415927 stands for
pi, and a function with it cannot be blamed for that rounding, so the judge adds noise to such literals. The kinds are
told apart by how few digits they need.
"""

import math

import numpy as np

from strategies.formats import Array, format_of, widen

# Past this size a constant is data, such as a table of weights, and nobody typed its digits.
_MOST_TYPED = 16
# Well short of the 7 and 16 that float32 and float64 hold, so a rounded constant seldom has so few by chance.
_TYPED_DIGITS_32, _TYPED_DIGITS_64 = 5, 12


def _has_bits(x: Array, bits: int) -> Array:
    leading = np.ldexp(np.frexp(x)[0], bits)
    return np.asarray(leading == np.rint(leading))


def is_plain(stored: Array) -> Array:
    """Whole numbers as far as the format counts, and short binary fractions such as 0.75. No rounding made these."""
    fmt = format_of(stored.dtype)
    # In 16 bits, half of the significand is so short that 2 / sqrt(pi) rounds to such a number, 1.125.
    bits = round(-math.log2(fmt.unit_roundoff)) // 2 if fmt.bits >= 32 else 2

    def of_part(x: Array) -> Array:
        is_count = (x == np.rint(x)) & (abs(x) * fmt.unit_roundoff <= 1)
        return np.asarray(~np.isfinite(x) | is_count | _has_bits(x, bits))

    return np.asarray(of_part(widen(stored).real) & of_part(widen(stored).imag))


def is_short_decimal(stored: Array) -> Array:
    """Literals such as 0.999, which mean the stored number. Those such as pi need all of the format's digits.

    A 16-bit format has so few that the two cannot be told apart, so none of its literals counts.
    """
    fmt = format_of(stored.dtype)
    if fmt.bits < 32 or fmt.is_complex or stored.size > _MOST_TYPED:
        return np.zeros(stored.shape, bool)
    digits = _TYPED_DIGITS_32 if fmt.bits == 32 else _TYPED_DIGITS_64
    shortened = [float(f"{x:.{digits}g}") for x in widen(stored).flat]
    return np.asarray(fmt.round(shortened).reshape(stored.shape) == stored)
