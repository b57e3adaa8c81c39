"""Read numbers from delimited text, and the options that say how it is written.

`csv` finds the delimiter and splits the lines. What is left to this module is particular to tables of numbers: where
the header ends, and what a comma or a dot in a cell means. Where a file has two likely readings it is refused, and the
message names the option of `TextFormat` that picks one.

Messages leave the file's name to the caller. Nothing here imports NumPy, since `--help` loads the options.
"""

import csv
import re
from dataclasses import dataclass
from typing import NamedTuple

from fuzzer.cli.numerals import GROUPED, Number, is_number, parse_number, with_decimal_dot
from fuzzer.cli.options import print_problems
from fuzzer.errors import UsageError

# In order of precedence: beside semicolons or tabs a comma is part of a number, and beside any a space is padding.
# No line holds a record separator, because str.splitlines ends a line at one.
DELIMITERS = {"semicolon": ";", "tab": "\t", "comma": ",", "space": " ", "none": "\x1e"}
DECIMALS = {"dot": ".", "comma": ","}
_NONE = DELIMITERS["none"]
_SAMPLE_WIDTH = 1000
# A cell that is meant as a value, and names no column.
_MEANT_AS_VALUE = re.compile(
    r"""\W* \d (?! \d* (st|nd|rd|th|[a-z]{4,}) \b ) .*  # 15%, $3 or 1.5x, but not 1st or 2theta
      | \w+ \W+ \d+[.,]\d+ | (about|approx|ca)\W+\d+    # about 1.5, but not Run 1
      | \W* (n/?a|null|none|missing) \W*
      | (\#.*|\?)?                                      # a spreadsheet's error, a question mark or nothing""",
    re.IGNORECASE | re.VERBOSE,
)
# 1,000 or 1.000
_ONE_OR_A_THOUSAND = re.compile(r"\W?[1-9]\d{0,2}([.,])\d{3}")
# Two columns are not written as 1,05 or 1 000, nor with a space that does not break.
_INSIDE_A_NUMBER = re.compile(r"\d[, ]0\d|\d[\u00a0\u202f]\d")


@dataclass(frozen=True)
class TextFormat:
    """How text files are written, in the words of the options. None leaves it to each file."""

    encoding: str = "utf-8"
    delimiter: str | None = None
    decimal: str | None = None
    header: bool | None = None


AS_FOUND = TextFormat()


class _Row(NamedTuple):
    line: int
    text: str
    cells: list[str]


def _sniffed(line: str, decimal: str | None) -> str:
    sniffer = csv.Sniffer()
    sniffer.preferred = [mark for name, mark in DELIMITERS.items() if name != decimal]
    sample = line.strip()[:_SAMPLE_WIDTH].replace("\N{NO-BREAK SPACE}", " ") + _NONE
    return sniffer.sniff(sample, "".join(sniffer.preferred)).delimiter


def _cells(line: str, delimiter: str) -> list[str]:
    spaced = " ".join(line.split()) if delimiter == " " else line
    cells = [
        cell.strip().rstrip(",;") for cell in next(csv.reader([spaced], delimiter=delimiter, skipinitialspace=True))
    ]
    # Spreadsheets pad short rows with delimiters.
    while len(cells) > 1 and not cells[-1]:
        cells.pop()
    return cells


def _marks_that_fit(cell: str) -> set[str]:
    """The decimal marks with which it is a number."""
    return {mark for mark in DECIMALS.values() if with_decimal_dot(cell, mark)}


def _is_integer(cell: str) -> bool:
    return cell.lstrip("+-").isdigit()


def _counts(cells: list[str], start: int) -> bool:
    return all(cell == str(number) for number, cell in enumerate(cells, start))


def _not_a_number(row: _Row) -> str:
    column, cell = next((k, cell) for k, cell in enumerate(row.cells, 1) if not _marks_that_fit(cell))
    if not cell:
        return f"line {row.line} has no value in column {column}"
    message = f"{cell[:40]!r} on line {row.line} is not a number"
    if "\N{REPLACEMENT CHARACTER}" in cell:
        return f"{message}; give the file's --encoding, such as cp1252"
    if re.search(r"\d[,;\s]", cell):
        return f"{message}; see that the last line has all its columns, or give --delimiter and --decimal"
    return message


def _refuse_row_labels(above: list[_Row], data: list[_Row]) -> None:
    cause = "a column of row labels, such as pandas' index; save without it, as to_csv(index=False) does"
    for row in above:
        if len(row.cells) > 1 and row.cells[0] in ("", "Unnamed: 0"):
            raise UsageError(f"line {row.line} lacks its first value, or heads {cause}")
    if not above or len(data) < 2 or len(above[-1].cells) != len(data[0].cells) - 1:
        return
    # R's write.table quotes its names and a printed DataFrame indents them. One bare word may be a title.
    labels, has_names = [row.cells[0] for row in data], len(above[-1].cells) > 1 or above[-1].text[0] in ' "'
    if has_names and (_counts(labels, 0) or _counts(labels, 1)):
        raise UsageError(f"the first column counts the rows and has no name, so it seems to be {cause}")


def _refuse_split_numbers(above: list[_Row], data: list[_Row], delimiter: str, decimal: str | None) -> None:
    """Lines such as 1,5 or 1 000 are two columns, unless the header, the digits or the other lines suggest one."""
    between = r"\d\s\d" if decimal == "comma" else r"\d[,\s]\d"
    first = next((row for row in data if re.search(between, row.text) and '"' not in row.text), None)
    if first is None or delimiter in ";\t":
        return
    has_too_few_names = bool(above) and len(above[-1].cells) < len(first.cells)
    if all(_marks_that_fit(row.text.strip()) for row in data):
        if delimiter == _NONE or has_too_few_names or any(_INSIDE_A_NUMBER.search(row.text) for row in data):
            last = f", and line {data[-1].line} has one" * (delimiter == _NONE)
            raise UsageError(
                f"{first.text[:40]!r} on line {first.line} may be one number or several{last}; "
                f"give --delimiter none for one column, or --delimiter {'comma' if ',' in first.text else 'space'}"
            )
    elif delimiter == "," and has_too_few_names and len(above[-1].cells) > 1 and all(map(_is_integer, first.cells)):
        raise UsageError(
            f"line {first.line} has more values than line {above[-1].line} has names, so some of its commas may be "
            "inside numbers; put those in quotes, or give --delimiter comma"
        )


def _check_column_numbers(data: list[_Row]) -> None:
    """pandas numbers the columns that have no names, and writes no float as a bare integer."""
    first, cells = data[0], [cell for row in data for cell in row.cells]
    if not _counts(first.cells, 0) or _counts(cells, 0):
        return
    kinds = [set(map(_is_integer, column)) for column in zip(*(row.cells for row in data[1:]), strict=False)]
    doubt = (
        f"{first.text[:40]!r} on line {first.line} may be data, or the column numbers that pandas writes; "
        "give --header or --no-header"
    )
    if {True, False} in kinds:
        return
    if {False} in kinds or len(first.cells) > 2:
        raise UsageError(doubt)
    # Class labels and small matrices start with 0 or 0,1 too often to be refused.
    print_problems("warning", [f"{doubt}. It is read as data."])


def _without_header(above: list[_Row], data: list[_Row], header: bool | None) -> list[_Row]:
    """The rows to read. A row of data with a mistake in it must not vanish as a header, nor a header become data."""
    width, has_names = len(data[0].cells), False
    for row in above:
        has_values = any(map(is_number, row.cells)) or all(map(_MEANT_AS_VALUE.fullmatch, row.cells))
        # Under a name, a dash is the unit of a pure number.
        is_gap = row.cells == ["-"] and not has_names
        is_like_data = len(row.cells) == width and (has_values or is_gap or header is False)
        if (is_like_data or is_number(row.cells[0])) and (has_names or not header):
            remedy = "start the line with #" if has_names else "give --header"
            raise UsageError(f"{_not_a_number(row)}; if the line is a header, {remedy}")
        has_names = has_names or len(row.cells) >= width
    if header is None and not has_names:
        _check_column_numbers(data)
    return data[1:] if header and not has_names else data


def _decimal_mark(data: list[_Row], delimiter: str) -> str:
    """The one with which to read cells such as 1,000 and 1.000. Any other cell has only one reading."""
    cells = dict.fromkeys(cell for row in data for cell in row.cells)
    unclear = {cell: match[1] for cell in cells if (match := _ONE_OR_A_THOUSAND.fullmatch(cell))}
    if not unclear:
        return "."
    clear = {cell: marks.pop() for cell in cells if len(marks := _marks_that_fit(cell)) == 1}
    shown, used = set(clear.values()), set(unclear.values())
    if len(shown) == 1 and (used == shown or any(map(GROUPED.fullmatch, clear))):
        return shown.pop()
    # Files have semicolons because their numbers have decimal commas.
    if not shown and used == {","} and delimiter == ";":
        return ","
    if not shown and used == {"."}:
        # What writes 4 without decimals does not write 1.5 as 1.500.
        columns = [
            column for column in zip(*(row.cells for row in data), strict=False) if any(map(_is_integer, column))
        ]
        if not any(cell in unclear and (delimiter == ";" or cell[-1] == "0") for column in columns for cell in column):
            return "."
    cell = min(unclear, key=lambda cell: unclear[cell] in shown)
    raise UsageError(
        f"{cell!r} on line {next(row.line for row in data if cell in row.cells)} may have a thousands separator; "
        "name the decimal mark with --decimal dot or --decimal comma"
    )


def _number(cell: str, row: _Row, mark: str, decimal: str | None) -> Number:
    plain = with_decimal_dot(cell, mark) or (not decimal and with_decimal_dot(cell, "," if mark == "." else "."))
    if not plain and _marks_that_fit(cell):
        raise UsageError(f"{cell[:40]!r} on line {row.line} is not a number with --decimal {decimal}")
    if not plain:
        raise UsageError(_not_a_number(row))
    try:
        return parse_number(plain)
    except OverflowError:
        raise UsageError(f"{cell[:40]!r} on line {row.line} is too large for any dtype") from None


def _refuse_ragged(above: list[_Row], data: list[_Row], delimiter: str) -> None:
    """Every row is as wide as the first, and has a value under each name of the header."""
    width, names = len(data[0].cells), len(above[-1].cells) if above else 0
    for row in data:
        if delimiter != " " and len(row.cells) < names == row.text.count(delimiter) + 1:
            raise UsageError(f"line {row.line} has no value in column {len(row.cells) + 1}")
        if len(row.cells) != width:
            hint = "; if each line is one number, give --delimiter none" * bool(_marks_that_fit(row.text))
            raise UsageError(f"line {row.line} has {len(row.cells)} values, and the lines before it {width}{hint}")


def parse_table(lines: dict[int, str], text_format: TextFormat) -> list[list[Number]]:
    """Rows of one length, from lines by their numbers. The titles and headers on top are passed over."""
    decimal = text_format.decimal
    # The last line is the one that is surely no title.
    delimiter = DELIMITERS.get(text_format.delimiter or "") or _sniffed(lines[max(lines)], decimal)
    rows = [_Row(number, line, _cells(line, delimiter)) for number, line in lines.items()]
    start = next((index for index, row in enumerate(rows) if all(map(_marks_that_fit, row.cells))), len(rows))
    # A row of empty quotes is spacing under a title, but next to the data it may be a missing value.
    above, data = [row for row in rows[:start] if any(row.cells) or row is rows[start - 1]], rows[start:]

    _refuse_row_labels(above, data)
    if not data:
        raise UsageError(f"it has no row of numbers: {_not_a_number(rows[-1])}")
    if text_format.delimiter is None:
        _refuse_split_numbers(above, data, delimiter, decimal)
    data = _without_header(above, data, text_format.header)
    if not data:
        raise UsageError("it has no row of numbers below the one that --header leaves out")
    mark = DECIMALS[decimal] if decimal else _decimal_mark(data, delimiter)
    numbers = [[_number(cell, row, mark, decimal) for cell in row.cells] for row in data]
    _refuse_ragged(above, data, delimiter)
    return numbers
