"""The values of a composed program. Every dtype is held in float64, and NaN marks what is not known."""

import math
from dataclasses import dataclass

import numpy as np

from strategies.formats import REAL_DTYPES, Array, format_of
from strategies.shapes import Shape

INTEGER_DTYPES = ("int32", "int8", "int16", "uint8", "uint32")
DTYPES = (*REAL_DTYPES, *INTEGER_DTYPES, "bool")
MOST_ELEMENTS = 4_000_000
_FINEST_GRAIN = 2.0**-4


@dataclass(frozen=True, eq=False)
class Value:
    """A correct implementation gives each element within `radius` of `array`. None stands for all zeros.

    In exact evaluation every element is a multiple of `grain`, and nothing on the way to it exceeds `size`.
    """

    array: Array
    dtype: str
    radius: Array | None = None
    size: float = math.inf
    grain: float = 0.0

    @property
    def shape(self) -> Shape:
        return self.array.shape

    @property
    def radii(self) -> Array:
        return np.zeros(self.shape) if self.radius is None else self.radius

    def stored(self) -> Array:
        with np.errstate(all="ignore"):
            return np.array(self.array, self.dtype, order="C")


def kind_of(dtype: str) -> str:
    """ "f", "i" or "b"."""
    if dtype not in DTYPES:
        raise ValueError(f"a composed program cannot hold the dtype {dtype!r}")
    return "f" if dtype in REAL_DTYPES else "b" if dtype == "bool" else "i"


def range_of(dtype: str) -> tuple[float, float]:
    if kind_of(dtype) == "f":
        return -format_of(dtype).max, format_of(dtype).max
    return (0, 1) if dtype == "bool" else (np.iinfo(dtype).min, np.iinfo(dtype).max)


def afford(*sides: int) -> None:
    """Call this before making an array with these sides."""
    if math.prod(sides) > MOST_ELEMENTS:
        raise ValueError(f"an array would have more than {MOST_ELEMENTS:,} elements")


def loaded(stored: Array) -> Value:
    dtype, array = stored.dtype.name, stored.astype(np.float64)
    grain, sizes = 1.0, abs(array)
    if kind_of(dtype) != "f":
        return Value(array, dtype, None, float(sizes.max(initial=0)), grain)
    fractions = np.modf(array)[0]
    while grain and not np.array_equal(fractions / grain, np.rint(fractions / grain)):
        grain = grain / 2 if grain > _FINEST_GRAIN else 0.0
    # A subnormal may be flushed at any step, or kept.
    doubtful = np.isnan(array) | ((sizes > 0) & (sizes < format_of(dtype).smallest_normal))
    return Value(array, dtype, np.where(doubtful, sizes, 0) if doubtful.any() else None, sizes.max(initial=0), grain)


def literal_value(number: float, dtype: str) -> Value:
    """A Python number beside an array of this dtype."""
    low, high = range_of(dtype)
    if not (low <= number <= high or (math.isinf(number) and kind_of(dtype) == "f")):
        raise ValueError(f"{dtype} cannot hold {number}")
    value = loaded(np.array(number).astype(dtype))
    if value.array == number:
        return value
    if kind_of(dtype) != "f":
        raise ValueError(f"{dtype} cannot hold {number}")
    # JAX may round it twice, through float32.
    return Value(value.array, dtype, np.asarray(2 * abs(value.array - number) + value.radii))
