"""Read a VALUE of `check`: a number or list as people type it, or a file as they save it.

One input is judged in several dtypes, so this gives plain numbers and lists where the input names no dtype, and
`fuzzer.cli.dtypes` applies each `--dtype`. Delimited text is read in `fuzzer.cli.tables`.
"""

import ast
import csv
import math
import os
import re
import zipfile
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import webencodings

from fuzzer.cli.dtypes import PrintedList, as_floats, as_integers, refuse_lost
from fuzzer.cli.numerals import is_number, parse_number
from fuzzer.cli.tables import AS_FOUND, TextFormat, parse_table
from fuzzer.errors import UsageError, unknown_name
from fuzzer.execution.operand_specs import MOST_ELEMENTS
from fuzzer.findings.files import MOST_BYTES, bytes_of, refuse_conflict
from fuzzer.paths import user_path
from strategies.formats import FORMATS, Array, is_float

MOST_DEPTH = 32
_INTEGER_PREFIX = "i32:"
# Text is read into floats, which tell integers apart up to here.
_EXACT_INTEGERS = 2**53
# What np.save calls float8_e5m2, and np.load does not know.
_SAVED_E5M2 = "'<f1'"
_SAFETENSORS_DTYPES = {
    **{f"{kind[0].upper()}{bits}": f"{kind}{bits}" for kind in ("float", "int", "uint") for bits in (16, 32, 64)},
    "I8": "int8",
    "U8": "uint8",
    "BOOL": "bool",
    "C64": "complex64",
    "BF16": "bfloat16",
    "F8_E4M3": "float8_e4m3fn",
    "F8_E5M2": "float8_e5m2",
}
# NumPy's names for the dtypes that can be judged, with aliases such as `double`.
_PRINTED_DTYPES = {name for name, scalar in np.sctypeDict.items() if is_float(scalar) or np.dtype(scalar).kind in "biu"}
# np.array([...], dtype=float32), as NumPy and JAX print it.
_PRINTED = re.compile(
    r"""(?P<call>(?:\w+\.)?[Aa]rray)\( (?P<values>.*?)
        (?:,\s*shape=\([\d,\ ]*\))?
        (?:,\s*dtype=['"]?(?:\w+\.)*(?P<dtype>\w+)['"]?)?
        (?:,\s*weak_type=\w+)? \)""",
    re.DOTALL | re.VERBOSE,
)
# NumPy names the dtype unless it is its default.
_NUMPYS_CALLS = ("array", "np.array", "numpy.array")
# np.float32(1.5), as NumPy prints a scalar, alone or in a list.
_PRINTED_SCALAR = re.compile(r"np\.(\w+\d)\(([^()]*)\)")
# A spreadsheet's errors, such as #DIV/0! and #N/A, are cells and no comments.
_NO_DATA = re.compile(r"\s*(#(?![A-Z/0]+[!?]|N/A)|//|```)|[\s,;]*$")
# East Asian keyboards type these for ASCII. NFKC would map them too, but it also turns 10² into 102.
_FULL_WIDTH = {code + 0xFEE0: code for code in range(ord("!"), ord("~") + 1)}
# NumPy pads the real part of a complex number with spaces.
_COMPLEX_PADDING = re.compile(r"(?<=[\d.]) {1,20}(?=[+-][^\s\[\],+-]+(?:[+-]\d+)?j)")
_TOKEN = re.compile(r"[\[\];]|[^\[\],;\s]+")
# No list is written as 1,000 or 1,05.
_COMMA_IN_NUMBER = re.compile(r"(?<![\w.])\d+,0\d+")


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
        elif is_number(token.strip("\"'")):
            stack[-1][-1].append(parse_number(token.strip("\"'")))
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


def _parse_printed(text: str) -> Any:
    """None unless it is written as NumPy or JAX prints it."""
    if printed := _PRINTED.fullmatch(text):
        text = printed["values"]
    scalars = {dtype for dtype, _ in _PRINTED_SCALAR.findall(text)}
    if not printed and not (scalars and text.startswith(("[", "np."))):
        return None
    if len(scalars) > 1:
        raise UsageError(f"it mixes {' and '.join(sorted(scalars))}, and an array has one dtype")
    text = _PRINTED_SCALAR.sub(r"\2", text)
    values = parse_number(text) if is_number(text) else _parse_list(text)
    dtype = (printed and printed["dtype"]) or next(iter(scalars), None)
    if not dtype and printed and printed["call"] in _NUMPYS_CALLS and "." in text:
        dtype = np.array(values).dtype.name
    if dtype is None:
        return values
    if dtype not in _PRINTED_DTYPES:
        raise unknown_name("dtype", dtype, FORMATS)
    if is_float(dtype):
        array = as_floats(values, dtype)
        refuse_lost(values, array)
    elif np.any(np.abs(values) >= _EXACT_INTEGERS):
        raise UsageError("it has integers too large to be read exactly from text; save it with np.save")
    else:
        array = as_integers(values, dtype)
    if not isinstance(values, list):
        return array
    listed = PrintedList(values)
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


def _read_safetensors(path: Path) -> Array | dict[str, Array]:
    """A lone tensor is an array, and several are a dict. They may be a whole model, so their size has no limit."""
    try:
        tensors = dict(safetensors.deserialize(path.read_bytes()))
    except safetensors.SafetensorError as error:
        raise UsageError(f"it is not a whole .safetensors file ({error})") from None
    arrays = {}
    for name in sorted(tensors):
        if (dtype := _SAFETENSORS_DTYPES.get(tensors[name]["dtype"])) is None:
            raise UsageError(f"its tensor {name!r} has the dtype {tensors[name]['dtype']}, which cannot be judged")
        arrays[name] = np.frombuffer(tensors[name]["data"], dtype).reshape(tensors[name]["shape"])
    if not arrays:
        raise UsageError("it has no tensor")
    return arrays if len(arrays) > 1 else arrays.popitem()[1]


def _lines(data: bytes, encoding: str) -> dict[int, str]:
    """By their numbers, without comments and empty rows. A byte-order mark overrules `encoding`."""
    if webencodings.lookup(encoding) is None:
        raise unknown_name("--encoding", encoding, webencodings.LABELS)
    # Bytes that do not fit are harmless in a header, and refused in a number.
    text = webencodings.decode(data, encoding, errors="replace")[0].translate(_FULL_WIDTH)
    if "\0" in text:
        raise UsageError(f"it is not {encoding} text; give its --encoding, such as utf-16le, or save it as CSV or .npy")
    lines = {number: line for number, line in enumerate(text.splitlines(), 1) if not _NO_DATA.match(line)}
    if not lines:
        raise UsageError("it has no row of numbers")
    return lines


def _read_file(path: Path, text_format: TextFormat) -> list[Any]:
    if path.suffix.lower() == ".safetensors":
        return [_read_safetensors(path)]
    data = bytes_of(path)
    if data.startswith(b"PK"):
        return _read_npz(path)
    if data.startswith(np.lib.format.MAGIC_PREFIX):
        # Mapped, so that a header that claims a huge shape allocates nothing.
        return [np.array(np.load(path, mmap_mode="r", allow_pickle=False))]
    refuse_conflict(data)
    if path.suffix.lower() in (".npy", ".npz"):
        raise UsageError("it is not in NumPy's format")
    lines = _lines(data, text_format.encoding)
    text = "\n".join(lines.values()).strip()
    if (printed := _parse_printed(text)) is not None:
        return [printed]
    # One row or one column is a vector.
    return [_parse_list(text) if text.startswith("[") else np.squeeze(parse_table(lines, text_format)).tolist()]


def _read(text: str, text_format: TextFormat) -> list[Any]:
    typed = text.strip()
    if is_number(typed):
        return [parse_number(typed)]
    if (printed := _parse_printed(typed)) is not None:
        return [printed]
    if typed and not typed.startswith("[") and os.path.isfile(path := user_path(text)):
        return _read_file(path, text_format)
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
            return [as_integers(operand, "int32") for operand in operands]
        return operands
    except OverflowError:
        cause = "it has a number too large for any dtype"
    except (OSError, ValueError, EOFError, MemoryError, csv.Error, zipfile.BadZipFile) as error:
        cause = str(error)
    if cause.endswith(_SAVED_E5M2):
        cause = "NumPy cannot load float8_e5m2; save it as float32, and give --dtype float8_e5m2"
    raise UsageError(f"{text[:80]!r} cannot be read: {cause}")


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
