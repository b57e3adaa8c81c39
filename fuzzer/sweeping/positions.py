"""A format's bit patterns, numbered in the order of their values: -NaN, -inf, ..., -0.0, 0.0, ..., inf, NaN."""

import bisect
import math

import numpy as np

from fuzzer.errors import UsageError
from fuzzer.model.digits import element_text
from strategies.formats import Array, FloatFormat, widen

_EXPONENT_BITS = np.uint64(0x7FF << 52)


def ulp_at(exact: Array, fmt: FloatFormat) -> Array:
    """The gap between the two floats around each value, or for a complex value around its modulus."""
    sizes = np.minimum(np.fmax(abs(exact), fmt.smallest_normal), fmt.max)
    # Clearing a float64's fraction rounds it down to a power of two, and is quicker than frexp.
    powers_of_two = (sizes.view(np.uint64) & _EXPONENT_BITS).view(np.float64)
    return np.asarray(powers_of_two * (2 * fmt.unit_roundoff))


def values_at(positions: range, fmt: FloatFormat) -> Array:
    unsigned = np.dtype(f"u{fmt.dtype.itemsize}")
    numbers = np.arange(len(positions), dtype=unsigned) + unsigned.type(positions.start)
    sign = 1 << (fmt.bits - 1)
    negative = max(sign - positions.start, 0)
    np.invert(numbers[:negative], out=numbers[:negative])
    numbers[negative:] ^= unsigned.type(sign)
    return np.asarray(numbers.view(fmt.dtype))


def value_at(position: int, fmt: FloatFormat) -> float:
    return float(widen(values_at(range(position, position + 1), fmt))[0])


def text_at(position: int, fmt: FloatFormat) -> str:
    return element_text(values_at(range(position, position + 1), fmt)[0])


def position_of(value: float, fmt: FloatFormat) -> int:
    """Of the nearest number of the format."""
    bits, sign = int(fmt.round(value).view(f"u{fmt.dtype.itemsize}")), 1 << (fmt.bits - 1)
    return 2 * sign - 1 - bits if bits >= sign else bits + sign


def numbers_of(fmt: FloatFormat) -> range:
    """All but the NaNs."""
    end = math.inf if fmt.has_infinity else fmt.max
    return range(position_of(-end, fmt), position_of(end, fmt) + 1)


def positions_in(text: str | None, fmt: FloatFormat) -> range:
    """`text` is LOW..HIGH, with both ends included. None is every bit pattern."""
    if text is None:
        return range(1 << fmt.bits)
    try:
        low, high = map(float, text.split(".."))
    except ValueError:
        low = high = math.nan
    if not low <= high or "..." in text:
        raise UsageError(f"--range takes LOW..HIGH with LOW at most HIGH, such as -1..1 or 0..inf, not {text!r}")
    numbers = numbers_of(fmt)

    def stored(end: float) -> float:
        """Ends are rounded, so that an input which a sweep has printed names that input again."""
        return float(fmt.round(end)) if abs(end) <= fmt.max * (1 + fmt.unit_roundoff / 2) else end

    start = bisect.bisect_left(numbers, stored(low), key=lambda position: value_at(position, fmt))
    stop = bisect.bisect_right(numbers, stored(high), key=lambda position: value_at(position, fmt))
    if start == stop:
        raise UsageError(f"{fmt.name} has no number in {text}")
    return numbers[start:stop]
