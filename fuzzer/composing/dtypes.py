"""The dtypes and sizes that a composed program may have."""

import math

import numpy as np

from strategies.formats import COMPLEX_DTYPES, REAL_DTYPES, Array, format_of

INTEGER_DTYPES = ("int32", "int8", "int16", "uint8", "uint16", "uint32")
FLOAT_DTYPES = (*REAL_DTYPES, *COMPLEX_DTYPES)
DTYPES = (*FLOAT_DTYPES, *INTEGER_DTYPES, "bool")
MOST_ELEMENTS = 4_000_000


def kind_of(dtype: str) -> str:
    """One letter, for real floats, complex ones, integers or booleans. Raises ValueError for any other dtype."""
    if dtype not in DTYPES:
        raise ValueError(f"a composed program cannot hold the dtype {dtype!r}")
    return "f" if dtype in REAL_DTYPES else "c" if dtype in COMPLEX_DTYPES else "b" if dtype == "bool" else "i"


def range_of(dtype: str) -> tuple[float, float]:
    if kind_of(dtype) in "fc":
        return -format_of(dtype).max, format_of(dtype).max
    return (0, 1) if dtype == "bool" else (np.iinfo(dtype).min, np.iinfo(dtype).max)


def afford(*sides: int) -> None:
    """Call this before making an array with these sides."""
    if math.prod(sides) > MOST_ELEMENTS:
        raise ValueError(f"an array would have more than {MOST_ELEMENTS:,} elements")


def stored_literal(number: float, dtype: str) -> Array:
    """A Python number beside an array of this dtype."""
    low, high = range_of(dtype)
    if kind_of(dtype) in "fc":
        fits = low <= number <= high or math.isinf(number)
    else:
        fits = low <= number <= high and number % 1 == 0
    if not fits:
        raise ValueError(f"{dtype} cannot hold {number}")
    return np.array(number).astype(dtype)
