"""Give the values of `check` their dtype, and say when a number does not survive that."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from fuzzer.cli.options import print_problems
from fuzzer.errors import UsageError
from fuzzer.execution.cases import given_outputs
from fuzzer.model import Case
from strategies.formats import Array, format_of, is_float, widen

# np.save keeps the bits of these dtypes, but not their names.
_SAVED_AS_RAW = {np.dtype("V2"): "bfloat16", np.dtype("V1"): "float8_e4m3fn"}


class PrintedList(list[Any]):
    """The numbers as they were printed. `array` has them in the dtype that was printed beside them."""

    array: Array


def as_integers(value: Any, dtype: str) -> Array:
    array = widen(value)
    if array.dtype.kind in "biuf":
        with np.errstate(invalid="ignore"):
            integers = array.astype(dtype)
        if np.array_equal(integers, array):
            return integers
    raise UsageError(f"it must hold {np.dtype(dtype).itemsize * 8}-bit integers, as {dtype} does")


def as_floats(value: Any, dtype: str) -> Array:
    if np.iscomplexobj(value) and not format_of(dtype).is_complex:
        raise UsageError(f"complex values do not fit in {dtype}")
    return format_of(dtype).round(value)


def refuse_lost(given: Any, stored: Array) -> None:
    """A finite number that its dtype cannot hold becomes inf or nan, and another input would be judged.

    One that becomes 0 gets only a warning, since real data in a narrow dtype has many.
    """
    wide, kept = widen(given), widen(stored)
    if (lost := wide[np.isfinite(wide) & ~np.isfinite(kept)]).size:
        fmt = format_of(stored.dtype)
        raise UsageError(
            f"{lost[0]:g} is too large for {fmt.name}, which ends at {fmt.max:g}; give a wider --dtype, or write inf"
        )
    if (lost := wide[(wide != 0) & (kept == 0)]).size:
        print_problems("warning", [f"{lost[0]:g} is too small for {stored.dtype.name}, and is judged as 0"])


def in_dtype(value: Any, dtype: str | None) -> Any:
    """An array keeps its dtype, unless one was asked for. Plain numbers are left for the case to round."""
    if isinstance(value, dict):
        return {name: in_dtype(tensor, dtype) for name, tensor in value.items()}
    if isinstance(value, PrintedList):
        value = value.array
    if not isinstance(value, np.ndarray):
        return value
    if saved := _SAVED_AS_RAW.get(value.dtype):
        if dtype != saved:
            raise UsageError(
                f"an array holds raw bytes, which is how NumPy saves {saved}; "
                f"give --dtype {saved}, or save it as float32 to judge it in another dtype"
            )
        return value.view(format_of(saved).dtype)
    value = value.astype(value.dtype.newbyteorder("="))
    if dtype is None or not is_float(value.dtype):
        return value
    return as_floats(value, dtype)


def refuse_overflow(case: Case, args: Sequence[Any], kwargs: Mapping[str, Any]) -> None:
    """Raises UsageError if the case has lost a number to the range of its dtype. Takes the values as parsed."""
    names = case.program.operands
    given = {**dict(zip(names, args, strict=False)), **kwargs}
    for name, stored in zip(names, case.inputs, strict=False):
        if np.asarray(given[name]).dtype not in _SAVED_AS_RAW:
            refuse_lost(given[name], stored)


def refuse_lost_tensors(given: Any, stored: Any) -> None:
    """As `refuse_lost`, for a value as it was parsed and as `in_dtype` gives it, which may be a dict."""
    for before, after in zip(*(x.values() if isinstance(x, dict) else [x] for x in (given, stored)), strict=True):
        if isinstance(before, np.ndarray) and before.dtype not in (after.dtype, *_SAVED_AS_RAW):
            refuse_lost(before, after)


def as_outputs(values: Sequence[Any], case: Case) -> list[Array]:
    """For --got. Only raw bytes take the dtype of the call. The rest are rounded to the outputs'."""
    outputs = []
    for value in values:
        is_raw = isinstance(value, np.ndarray) and value.dtype in _SAVED_AS_RAW
        outputs.append(in_dtype(value, case.program.format.name if is_raw else None))
    return given_outputs(case, outputs)
