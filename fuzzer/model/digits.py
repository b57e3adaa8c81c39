"""Stored numbers as the shortest decimal text that gives back the same bits."""

import math
from collections.abc import Sequence

import numpy as np

from strategies.formats import Array, FloatFormat, format_of, is_float, real_parts


def shortest(value: float, fmt: FloatFormat) -> str:
    """`value` is a real number that `fmt` holds."""
    if math.isnan(value):
        return "-nan" if math.copysign(1, value) < 0 else "nan"
    real = format_of(fmt.real_name)
    candidates = (float(f"{value:.{digits}g}") for digits in range(1, 18))
    return repr(next(short for short in candidates if float(real.round(short)) == value))


def to_texts(array: Array) -> list[str]:
    """Flat. A complex element gives two texts."""
    if not is_float(array.dtype):
        return [str(int(value)) for value in array.flat]
    return [shortest(value, format_of(array.dtype)) for value in real_parts(array).tolist()]


def from_texts(texts: Sequence[str], dtype: str) -> Array:
    if not is_float(dtype):
        return np.array([int(text) for text in texts], dtype)
    parts, fmt = np.array([float(text) for text in texts], np.float64), format_of(dtype)
    return fmt.round(parts.view(np.complex128) if fmt.is_complex else parts)


def element_text(value: np.generic) -> str:
    """One element, as Python's `complex` reads it."""
    real, *imaginary = (text.replace("-nan", "nan") for text in to_texts(np.asarray(value)))
    return real + "".join(f"{'' if part[0] == '-' else '+'}{part}j" for part in imaginary)
