"""Read a VALUE of `check`: a number or list as people type it, or a file as they save it.

Reading has two steps, because one input is judged in several dtypes. `parse_operands` gives plain numbers and lists
where the input names no dtype, and keeps the dtype where it does. `in_dtype` then applies one `--dtype`. Which dtype a
plain number takes is known only once the case is made, so `refuse_overflow` looks at the case.

Delimited text is read in `fuzzer.cli.tables`.
"""

import ast
import csv
import math
import os
import re
import zipfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from fuzzer.cli.tables import AS_FOUND, TextFormat, decode, is_number, parse_number, parse_table
from fuzzer.errors import UsageError, unknown_name
from fuzzer.execution.cases import given_outputs
from fuzzer.execution.operand_specs import MOST_ELEMENTS
from fuzzer.findings.files import MOST_BYTES, bytes_of
from fuzzer.model import Case
from strategies.formats import FORMATS, Array, format_of, is_float, widen

MOST_DEPTH = 32
_INTEGER_PREFIX = "i32:"
# Text is read into floats, which tell integers apart up to here.
_EXACT_INTEGERS = 2**53
# np.save keeps the bits of these dtypes, but not their names.
_SAVED_AS_RAW = {np.dtype("V2"): "bfloat16", np.dtype("V1"): "float8_e4m3fn"}
# What np.save calls float8_e5m2, and np.load does not know.
_SAVED_E5M2 = "'<f1'"
# NumPy's names for the dtypes that can be judged, with aliases such as `double`.
_PRINTED_DTYPES = {name for name, scalar in np.sctypeDict.items() if is_float(scalar) or np.dtype(scalar).kind in "biu"}
# np.array([...], dtype=float32), as NumPy and JAX print it.
_PRINTED = re.compile(
    r"""(?:\w+\.)?[Aa]rray\( (?P<values>.*?)
        (?:,\s*shape=\([\d,\ ]*\))?
        (?:,\s*dtype=['"]?(?:\w+\.)*(?P<dtype>\w+)['"]?)?
        (?:,\s*weak_type=\w+)? \)""",
    re.DOTALL | re.VERBOSE,
)
# NumPy pads the real part of a complex number with spaces.
_COMPLEX_PADDING = re.compile(r"(?<=[\d.]) {1,20}(?=[+-][^\s\[\],+-]+(?:[+-]\d+)?j)")
_TOKEN = re.compile(r"[\[\];]|[^\[\],;\s]+")
# No list is written as 1,000 or 1,05.
_COMMA_IN_NUMBER = re.compile(r"(?<![\w.])\d+,0\d+")


class _PrintedList(list[Any]):
    """The numbers as they were printed. `array` has them in the dtype that was printed beside them."""

    array: Array


def _joined(rows: list[list[Any]]) -> list[Any]:
    """What stands between two brackets, where semicolons end rows. One row or one column is a vector."""
    rows = [row for row in rows if row]
    if len(rows) == 1 or all(len(row) == 1 for row in rows):
        return [item for row in rows for item in row]
    return rows


def _parse_list(text: str) -> Any:
    if "..." in text or "\N{HORIZONTAL ELLIPSIS}" in text:
        raise UsageError("it has '...' where NumPy left values out; save it with np.save or np.savetxt")
    if inside := _COMMA_IN_NUMBER.search(text):
        raise UsageError(f"{inside[0][:40]!r} may be one number or two; in a list, write numbers without commas")
    if ";" in text and "[" not in text and re.search(r"\d,\d", text):
        raise UsageError("its commas may be decimal commas; write decimal dots, or put a matrix in brackets")
    # For each bracket that is open, its rows so far.
    stack: list[list[list[Any]]] = [[[]]]
    for token in _TOKEN.findall(_COMPLEX_PADDING.sub("", text)):
        if token == "[":
            stack.append([[]])
            if len(stack) > MOST_DEPTH:
                raise UsageError(f"it is nested more than {MOST_DEPTH} deep")
        elif token == "]":
            if len(stack) == 1:
                raise UsageError("it closes a bracket that it never opened")
            closed = _joined(stack.pop())
            stack[-1][-1].append(closed)
        elif token == ";":
            stack[-1].append([])
        elif is_number(token):
            stack[-1][-1].append(parse_number(token))
        else:
            raise UsageError(f"{token[:40]!r} is not a number")
    if len(stack) > 1:
        raise UsageError("it leaves a bracket open")
    items = _joined(stack[0])
    if not items:
        raise UsageError("it has no numbers")
    try:
        np.array(items)
    except ValueError:
        raise UsageError("its rows differ in length") from None
    return items[0] if len(items) == 1 else items


def _as_integers(value: Any, dtype: str) -> Array:
    array = widen(value)
    if array.dtype.kind in "biuf":
        with np.errstate(invalid="ignore"):
            integers = array.astype(dtype)
        if np.array_equal(integers, array):
            return integers
    raise UsageError(f"it must hold {np.dtype(dtype).itemsize * 8}-bit integers, as {dtype} does")


def _as_floats(value: Any, dtype: str) -> Array:
    if np.iscomplexobj(value) and not format_of(dtype).is_complex:
        raise UsageError(f"complex values do not fit in {dtype}")
    return format_of(dtype).round(value)


def _refuse_lost(given: Any, stored: Array) -> None:
    """A finite number that its dtype cannot hold becomes inf or nan, and another input would be judged."""
    wide = widen(given)
    lost = wide[np.isfinite(wide) & ~np.isfinite(widen(stored))]
    if lost.size:
        fmt = format_of(stored.dtype)
        raise UsageError(
            f"{lost[0]:g} is too large for {fmt.name}, which ends at {fmt.max:g}; give a wider --dtype, or write inf"
        )


def _parse_printed(printed: re.Match[str]) -> Any:
    text, dtype = printed["values"], printed["dtype"]
    values = parse_number(text) if is_number(text) else _parse_list(text)
    if dtype is None:
        return values
    if dtype not in _PRINTED_DTYPES:
        raise unknown_name("dtype", dtype, FORMATS)
    if is_float(dtype):
        array = _as_floats(values, dtype)
        _refuse_lost(values, array)
    elif np.any(np.abs(values) >= _EXACT_INTEGERS):
        raise UsageError("it has integers too large to be read exactly from text; save it with np.save")
    else:
        array = _as_integers(values, dtype)
    if not isinstance(values, list):
        return array
    listed = _PrintedList(values)
    listed.array = array
    return listed


def _read_npz(path: Path) -> list[Array]:
    with zipfile.ZipFile(path) as archive:
        if sum(member.file_size for member in archive.infolist()) > MOST_BYTES:
            raise UsageError(f"it unpacks to more than {MOST_BYTES // 2**20} MB")
        if not all(name.endswith(".npy") for name in archive.namelist()):
            raise UsageError("it is a zip file but not an .npz; save a spreadsheet as CSV")
    with np.load(path, allow_pickle=False) as arrays:
        return [arrays[name] for name in arrays.files]


def _read_file(path: Path, text_format: TextFormat) -> list[Any]:
    data = bytes_of(path)
    if data.startswith(b"PK"):
        return _read_npz(path)
    if data.startswith(np.lib.format.MAGIC_PREFIX):
        # Mapped, so that a header that claims a huge shape allocates nothing.
        return [np.array(np.load(path, mmap_mode="r", allow_pickle=False))]
    if path.suffix in (".npy", ".npz"):
        raise UsageError("it is not in NumPy's format")
    text = decode(data, text_format.encoding)
    if printed := _PRINTED.fullmatch(text.strip()):
        return [_parse_printed(printed)]
    if text.lstrip().startswith("["):
        return [_parse_list(text)]
    # One row or one column is a vector.
    return [np.squeeze(parse_table(text, text_format)).tolist()]


def _read(text: str, text_format: TextFormat) -> list[Any]:
    typed = text.strip()
    if is_number(typed):
        return [parse_number(typed)]
    if printed := _PRINTED.fullmatch(typed):
        return [_parse_printed(printed)]
    if not typed.startswith("[") and os.path.isfile(text):
        return _read_file(Path(text), text_format)
    if typed.startswith("[") or is_number(re.split(r"[,; ]", typed)[0]):
        return [_parse_list(typed)]
    raise UsageError("no such option" if typed.startswith("--") else "it is not a number, a list or a file")


def parse_operands(text: str, text_format: TextFormat = AS_FOUND) -> list[Any]:
    """Plain numbers or nested lists, or the arrays of a file. An .npz file gives all of its arrays, in order."""
    try:
        operands = _read(text.removeprefix(_INTEGER_PREFIX), text_format)
        if any(np.size(operand) > MOST_ELEMENTS for operand in operands):
            raise UsageError(f"it has more than {MOST_ELEMENTS:,} elements")
        if text.startswith(_INTEGER_PREFIX):
            return [_as_integers(operand, "int32") for operand in operands]
        return operands
    except OverflowError:
        cause = "it has a number too large for any dtype"
    except (OSError, ValueError, EOFError, MemoryError, csv.Error, zipfile.BadZipFile) as error:
        cause = str(error)
    if cause.endswith(_SAVED_E5M2):
        cause = "NumPy cannot load float8_e5m2; save it as float32, and give --dtype float8_e5m2"
    raise UsageError(f"{text[:80]!r} cannot be read: {cause}")


def in_dtype(value: Any, dtype: str | None) -> Any:
    """An array keeps its dtype, unless one was asked for. Plain numbers are left for the case to round."""
    if isinstance(value, _PrintedList):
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
    return _as_floats(value, dtype)


def refuse_overflow(case: Case, args: Sequence[Any], kwargs: Mapping[str, Any]) -> None:
    """Raises UsageError if the case has lost a number to the range of its dtype. Takes the values as parsed."""
    names = case.program.operands
    given = {**dict(zip(names, args, strict=False)), **kwargs}
    for name, stored in zip(names, case.inputs, strict=False):
        if np.asarray(given[name]).dtype not in _SAVED_AS_RAW:
            _refuse_lost(given[name], stored)


def parse_outputs(text: str, case: Case, text_format: TextFormat = AS_FOUND) -> list[Array]:
    """The value of --got. Only raw bytes take the dtype of the call. The rest are rounded to the outputs'."""
    outputs = []
    for output in parse_operands(text, text_format):
        is_raw = isinstance(output, np.ndarray) and output.dtype in _SAVED_AS_RAW
        outputs.append(in_dtype(output, case.program.format.name if is_raw else None))
    return given_outputs(case, outputs)


def parse_keyword(text: str) -> Any:
    """A Python literal; inf, nan, true and false as well; and anything else as a string."""
    if text.strip().lower() in ("none", "null"):
        return None
    try:
        return ast.literal_eval(text.strip())
    except (ValueError, SyntaxError, MemoryError, RecursionError, TypeError):
        pass
    try:
        value = parse_number(text)
    except (ValueError, OverflowError):
        return text
    return text if isinstance(value, float) and math.isfinite(value) else value
