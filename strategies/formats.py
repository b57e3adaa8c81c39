"""Floating-point formats, and the facts about them that generators and error bounds need."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import ml_dtypes
import numpy as np
from hypothesis import strategies as st
from hypothesis.errors import InvalidArgument
from numpy.typing import ArrayLike, DTypeLike, NDArray

Array = NDArray[Any]


@dataclass(frozen=True)
class FloatFormat:
    """One dtype. For a complex dtype the limits are those of each part."""

    name: str
    dtype: np.dtype[Any]
    real_name: str
    bits: int
    unit_roundoff: float
    max: float
    smallest_normal: float
    smallest_subnormal: float
    has_infinity: bool

    @property
    def is_complex(self) -> bool:
        return self.name != self.real_name

    @property
    def ordinary(self) -> tuple[float, float]:
        """The magnitudes that everyday programs hold in this format."""
        if self.bits == 8:
            return 0.1, 10.0
        return (1e-2, 1e2) if self.name == "float16" else (1e-6, 1e6)

    def round(self, values: ArrayLike) -> Array:
        """Store values in this format; those out of range overflow without a warning."""
        with np.errstate(all="ignore"):
            return np.asarray(values).astype(self.dtype)


def _describe(scalar_type: Any) -> FloatFormat:
    dtype, info = np.dtype(scalar_type), ml_dtypes.finfo(scalar_type)
    return FloatFormat(
        name=dtype.name,
        dtype=dtype,
        real_name=np.dtype(info.dtype).name,
        bits=int(info.bits),
        unit_roundoff=float(info.eps) / 2,
        max=float(info.max),
        smallest_normal=float(info.smallest_normal),
        smallest_subnormal=float(info.smallest_subnormal),
        has_infinity=bool(np.isinf(np.array(np.inf).astype(dtype))),
    )


FORMATS = {
    described.name: described
    for described in map(
        _describe,
        (
            np.float32,
            np.float64,
            np.float16,
            ml_dtypes.bfloat16,
            np.complex64,
            np.complex128,
            ml_dtypes.float8_e4m3fn,
            ml_dtypes.float8_e5m2,
        ),
    )
}
REAL_DTYPES = ("float32", "float64", "float16", "bfloat16")
COMPLEX_DTYPES = ("complex64", "complex128")
FLOAT8_DTYPES = ("float8_e4m3fn", "float8_e5m2")
_BY_DTYPE = {described.dtype: described for described in FORMATS.values()}


def is_float(dtype: DTypeLike) -> bool:
    """Whether this is one of the real or complex formats, which NumPy alone cannot tell for bfloat16."""
    return np.dtype(dtype) in _BY_DTYPE


def format_of(dtype: DTypeLike) -> FloatFormat:
    """The range and precision of a floating-point dtype. Raises InvalidArgument unless it is one of `FORMATS`.

    >>> format_of("bfloat16").unit_roundoff
    0.00390625

    Args:
        dtype: a name, a type or a NumPy dtype.
    """
    # NumPy reads None as float64.
    if dtype is not None:
        with suppress(KeyError, TypeError, ValueError, SyntaxError):
            return _BY_DTYPE[np.dtype(dtype)]
    raise InvalidArgument(f"{dtype!r} is not one of the dtypes {', '.join(FORMATS)}")


def widen(array: ArrayLike) -> Array:
    """The same values in float64 or complex128, which hold every format exactly. Others stay as they are."""
    array = np.asarray(array)
    if not is_float(array.dtype):
        return array
    with np.errstate(invalid="ignore"):
        return array.astype(np.complex128 if array.dtype.kind == "c" else np.float64)


def real_parts(array: ArrayLike) -> Array:
    """Every real number stored in an array, flat, in float64: a complex element gives two."""
    wide = widen(array).ravel()
    return wide.view(np.float64) if wide.dtype.kind == "c" else wide.astype(np.float64)


def dtypes(names: Iterable[str] = REAL_DTYPES + COMPLEX_DTYPES) -> st.SearchStrategy[np.dtype[Any]]:
    """NumPy dtypes, with those of ml_dtypes such as bfloat16.

    >>> from hypothesis import find
    >>> find(dtypes(), lambda dtype: dtype.kind == "c")
    dtype('complex64')

    Args:
        names: those to draw from, out of `FORMATS`. Shrinks toward the first, float32 by default.
    """
    return st.sampled_from([format_of(name).dtype for name in names])
