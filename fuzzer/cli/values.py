"""Read operands as people type them and as they save them."""

import ast
import csv
import math
import re
import unicodedata
import zipfile
from pathlib import Path
from typing import Any

import numpy as np

from fuzzer.errors import UsageError
from fuzzer.execution.operand_specs import MOST_ELEMENTS

MOST_BYTES = 64 * 2**20
MOST_DEPTH = 32
# A spreadsheet's errors, such as #DIV/0! and #N/A, are cells and no comments.
_COMMENT = re.compile(r"\s*(#(?![A-Z/0]+[!?]|N/A)|```)")
_WORDS = {"true": True, "false": False}
# np.array([...], dtype=float32), as NumPy and JAX print it.
_WRAPPER = re.compile(
    r"(?:\w+\.)?[Aa]rray\((.*?)(?:,\s*shape=\([\d, ]*\))?(?:,\s*dtype=[\w.'\"]+)?(?:,\s*weak_type=\w+)?\)", re.DOTALL
)


def parse_number(text: str) -> bool | float | complex:
    """Raises ValueError for anything else."""
    word = text.strip().lower().replace("\N{MINUS SIGN}", "-").removeprefix("np.").replace("-np.", "-")
    if word in _WORDS:
        return _WORDS[word]
    if word.lstrip("+-").startswith("0x"):
        return float.fromhex(word)
    return complex(word.replace(" ", "")) if word.rstrip(")").endswith("j") else float(word)


def _rectangular(nested: Any, what: str) -> Any:
    try:
        np.array(nested)
    except ValueError:
        raise UsageError(f"the rows of {what} differ in length") from None
    return nested


def _parse_nested(text: str, what: str) -> Any:
    if "..." in text:
        raise UsageError(f"{what} has '...' where NumPy left values out; save it with np.save or np.savetxt")
    stack: list[list[Any]] = [[]]
    # NumPy pads the real part of a complex number with spaces.
    for token in re.findall(
        r"[\[\]]|[^\[\],;\s]+", re.sub(r"(?<=[\d.]) {1,20}(?=[+-][^\s\[\],+-]+(?:[+-]\d+)?j)", "", text)
    ):
        if token == "[":
            stack.append([])
            if len(stack) > MOST_DEPTH:
                raise UsageError(f"{what} is nested more than {MOST_DEPTH} deep")
        elif token == "]":
            if len(stack) == 1:
                raise UsageError(f"{what} closes a bracket that it never opened")
            stack[-2].append(stack.pop())
        else:
            try:
                stack[-1].append(parse_number(token))
            except (ValueError, OverflowError):
                raise UsageError(f"{token[:40]!r} in {what} is not a number") from None
    if len(stack) > 1:
        raise UsageError(f"{what} leaves a bracket open")
    if not stack[0]:
        raise UsageError(f"{what} has no numbers")
    return _rectangular(stack[0][0] if len(stack[0]) == 1 else stack[0], what)


def _cells(line: str, delimiter: str | None) -> list[str]:
    cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True)) if delimiter else line.split()
    while cells and not cells[-1].strip():
        cells.pop()
    # Beside semicolons or tabs, commas are decimal commas.
    return [
        cell.strip().strip('"') if delimiter == "," else cell.strip().strip('"').replace(",", ".") for cell in cells
    ]


def _is_number(text: str) -> bool:
    try:
        parse_number(text)
    except (ValueError, OverflowError):
        return False
    return True


def _parse_table(text: str, what: str) -> Any:
    """One row or one column gives a vector. Title and header rows, which come first, are passed over."""
    lines = [
        (n, line) for n, line in enumerate(text.splitlines(), 1) if line.strip(" \t,;") and not _COMMENT.match(line)
    ]
    data = "\n".join(line.strip() for _, line in lines if _is_number(re.split(r"[;,\s]", line.strip())[0].strip('"')))
    delimiter = next((mark for mark in ";\t," if mark in data), None)
    rows: list[list[Any]] = []
    named = 0
    for number, line in lines:
        cells = _cells(line, delimiter)
        if bad := [cell for cell in cells if not _is_number(cell)]:
            # A row as wide as the data with any number in it is data with a mistake, and must not vanish as a header.
            is_data = len(bad) < len(cells) and (
                len(cells) == len(_cells(lines[-1][1], delimiter)) or _is_number(cells[0])
            )
            if rows or is_data:
                raise UsageError(f"{bad[0][:40]!r} on line {number} of {what} is not a number")
            if cells[0] == "" and len(cells) > 1:
                raise UsageError(f"{what} seems to have a column of row labels; save it without the index")
            named = len(cells)
            continue
        if delimiter and len(cells) < named == line.count(delimiter) + 1:
            raise UsageError(f"line {number} of {what} has no value in column {len(cells) + 1}")
        if rows and len(cells) != len(rows[0]):
            raise UsageError(f"line {number} of {what} has {len(cells)} values, and the lines before it {len(rows[0])}")
        rows.append([parse_number(cell) for cell in cells])
    if not rows:
        raise UsageError(f"{what} has no row of numbers")
    return np.squeeze(np.array(rows)).tolist()


def _read_file(path: Path) -> list[Any]:
    if path.stat().st_size > MOST_BYTES:
        raise UsageError(f"{path} is larger than {MOST_BYTES // 2**20} MB")
    data = path.read_bytes()
    if data.startswith(b"PK"):
        with zipfile.ZipFile(path) as archive:
            if sum(member.file_size for member in archive.infolist()) > MOST_BYTES:
                raise UsageError(f"{path} unpacks to more than {MOST_BYTES // 2**20} MB")
            if not all(name.endswith(".npy") for name in archive.namelist()):
                raise UsageError(f"{path} is a zip file but not an .npz; save a spreadsheet as CSV")
        with np.load(path, allow_pickle=False) as arrays:
            return [arrays[name] for name in arrays.files]
    if data.startswith(b"\x93NUMPY"):
        return [np.array(np.load(path, mmap_mode="r", allow_pickle=False))]
    if path.suffix in (".npy", ".npz"):
        raise UsageError(f"{path} is not in NumPy's format")
    text = data.decode("utf-16" if data[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig", errors="replace").strip()
    text = unicodedata.normalize("NFKC", wrapped[1] if (wrapped := _WRAPPER.fullmatch(text)) else text)
    return [_parse_nested(text, str(path)) if text.startswith("[") else _parse_table(text, str(path))]


def parse_operands(text: str) -> list[Any]:
    """Plain numbers or nested lists, or the arrays of a file. An .npz file gives all of its arrays, in order."""
    if text.startswith("i32:"):
        whole = [np.asarray(operand) for operand in parse_operands(text.replace("i32:", ""))]
        with np.errstate(invalid="ignore"):
            if not all(x.dtype.kind != "c" and np.array_equal(x, x.astype("int32")) for x in whole):
                raise UsageError(f"{text[:40]!r} must hold 32-bit integers")
        return [x.astype("int32") for x in whole]
    stripped = wrapped[1] if (wrapped := _WRAPPER.fullmatch(text.strip())) else text.strip()
    if _is_number(stripped):
        return [parse_number(stripped)]
    try:
        if not stripped.startswith("[") and Path(text).is_file():
            operands = _read_file(Path(text))
            if any(np.size(x) > MOST_ELEMENTS for x in operands):
                raise UsageError(f"{text} has more than {MOST_ELEMENTS:,} elements")
            return operands
    except (OSError, ValueError, EOFError, MemoryError, csv.Error, zipfile.BadZipFile) as error:
        raise error if isinstance(error, UsageError) else UsageError(f"{text[:80]} cannot be read: {error}") from None
    if stripped.startswith("[") or _is_number(re.split(r"[,; ]", stripped)[0]):
        return [_parse_nested(stripped, repr(text[:40]))]
    if stripped.startswith("--"):
        raise UsageError(f"no such option: {text[:40]}")
    raise UsageError(f"{text[:80]!r} is not a number, a list or a file")


def parse_keyword(text: str) -> Any:
    """A Python literal; inf, nan, true and false as well; and anything else as a string."""
    if text.strip().lower() in ("none", "null"):
        return None
    try:
        return ast.literal_eval(text.strip())
    except (ValueError, SyntaxError, MemoryError, RecursionError, TypeError):
        value = parse_number(text) if _is_number(text) else text
        return value if not isinstance(value, float) or not math.isfinite(value) else text
