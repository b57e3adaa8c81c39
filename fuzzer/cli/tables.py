"""Read numbers from delimited text, and the options that say how it is written.

`webencodings` turns the bytes into text, and `csv` finds the delimiter and splits the lines. What is left to this
module is particular to tables of numbers: where the header ends, and what a comma or a dot in a cell means. Where a
file has two likely readings it is refused, and the message names the option of `TextFormat` that picks one.

Messages leave the file's name to the caller. Nothing here imports NumPy, since `--help` loads the options.
"""

import csv
import math
import re
from dataclasses import dataclass
from typing import NamedTuple

import webencodings

from fuzzer.errors import UsageError, unknown_name

Number = bool | float | complex

# No line holds a record separator, because str.splitlines ends a line at one.
DELIMITERS = {"comma": ",", "semicolon": ";", "tab": "\t", "space": " ", "none": "\x1e"}
DECIMALS = {"dot": ".", "comma": ","}
# Beside semicolons or tabs a comma is part of a number, and beside any of them a space is padding.
_DELIMITERS_BY_RANK = ";\t, "
_SAMPLE_LINES, _SAMPLE_WIDTH = 100, 1000
# East Asian keyboards type these for ASCII. NFKC would map them too, but it also turns 10² into 102.
_FULL_WIDTH = {code + 0xFEE0: code for code in range(ord("!"), ord("~") + 1)}

_WORDS = {"true": True, "false": False}
# A spreadsheet's errors, such as #DIV/0! and #N/A, are cells and no comments.
_COMMENT = re.compile(r"\s*(#(?![A-Z/0]+[!?]|N/A)|```)")
# A cell that is meant as a value, and names no column.
_MEANT_AS_VALUE = re.compile(
    r"""\W* \d (?! \d* (st|nd|rd|th|[a-z]{4,}) \b ) .*  # 15%, $3 or 1.5x, but not 1st or 2theta
      | \W* (n/?a|null|none|missing) \W*
      | (\#.*|\?)?                                      # a spreadsheet's error, a question mark or nothing""",
    re.IGNORECASE | re.VERBOSE,
)
# A number with marks between its thousands: 1,000 or 1.234.567,5 or 1'000.
_GROUPED = re.compile(r"[-+\u2212]?[1-9]\d{0,2}(?P<mark>[,.'\u2019\s])\d{3}((?P=mark)\d{3})*((?!(?P=mark))[,.]\d+)?")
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


def decode(data: bytes, encoding: str) -> str:
    """A byte-order mark overrules `encoding`. Bytes that do not fit are replaced, which is harmless in a header."""
    if webencodings.lookup(encoding) is None:
        raise unknown_name("--encoding", encoding, webencodings.LABELS)
    text: str = webencodings.decode(data, encoding, errors="replace")[0]
    if "\0" in text:
        raise UsageError(f"it is not {encoding} text; if it is text, give its --encoding, such as utf-16le")
    return text.translate(_FULL_WIDTH)


def parse_number(text: str) -> Number:
    """Raises ValueError for anything else, and OverflowError for a finite number that no float holds."""
    word = text.strip().lower().replace("\N{MINUS SIGN}", "-").removeprefix("np.").replace("-np.", "-")
    if word in _WORDS:
        return _WORDS[word]
    if word.lstrip("+-").startswith("0x"):
        return float.fromhex(word)
    number = complex(word.replace(" ", "")) if word.rstrip(")").endswith("j") else float(word)
    if (math.isinf(number.real) or math.isinf(number.imag)) and "inf" not in word:
        raise OverflowError(text)
    return number


def is_number(text: str) -> bool:
    """Whether it is written as a number, however large."""
    try:
        parse_number(text)
    except OverflowError:
        return True
    except ValueError:
        return False
    return True


class _Row(NamedTuple):
    line: int
    text: str
    cells: list[str]


def _is_numeric(cell: str) -> bool:
    """Whether it is a number with either decimal mark."""
    return is_number(cell.replace(",", ".")) or bool(_GROUPED.fullmatch(cell))


def _delimiter(lines: list[str], text_format: TextFormat) -> str:
    if text_format.delimiter:
        return DELIMITERS[text_format.delimiter]
    # The sniffer is shown data alone, because the punctuation of titles and of quoted cells parts no columns.
    *earlier, last = [line.strip()[:_SAMPLE_WIDTH] for line in lines[-_SAMPLE_LINES:]]
    data = [line for line in earlier if is_number(re.split(r"[;,\s]", line)[0].strip('"'))]
    # As one line that ends in a space, ragged rows and a single column have a delimiter too.
    sample = re.sub(r"\"[^\"]*\"|[\"']", "", " ".join([*data, last])) + " "
    sniffer = csv.Sniffer()
    sniffer.preferred = [mark for mark in _DELIMITERS_BY_RANK if mark != DECIMALS.get(text_format.decimal or "")]
    return sniffer.sniff(sample, "".join(sniffer.preferred)).delimiter


def _cells(line: str, delimiter: str) -> list[str]:
    if delimiter == " ":
        line = " ".join(line.split())
    cells = [cell.strip() for cell in next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))]
    # Spreadsheets pad short rows with delimiters.
    while len(cells) > 1 and not cells[-1]:
        cells.pop()
    return cells


def _not_a_number(row: _Row, cell: str | None = None) -> str:
    """The message about a cell, which by default is the row's first that is not numeric."""
    if cell is None:
        cell = next(cell for cell in row.cells if not _is_numeric(cell))
    if not cell:
        return f"line {row.line} has no value in column {row.cells.index(cell) + 1}"
    message = f"{cell[:40]!r} on line {row.line} is not a number"
    if "\N{REPLACEMENT CHARACTER}" in cell:
        return f"{message}; give the file's --encoding, such as cp1252"
    if re.search(r"\d[,;\s]", cell):
        return f"{message}; check --delimiter and --decimal"
    return message


def _refuse_row_labels(above: list[_Row], data: list[_Row]) -> None:
    cause = "a column of row labels, such as pandas' index; save without it, as to_csv(index=False) does"
    for row in above:
        if len(row.cells) > 1 and row.cells[0] in ("", "Unnamed: 0"):
            raise UsageError(f"line {row.line} lacks its first value, or heads {cause}")
    # R's write.table and a printed DataFrame leave the labels' column out of the header.
    if above and len(data) > 1 and 1 < len(above[-1].cells) == len(data[0].cells) - 1:
        labels = [row.cells[0] for row in data]
        if labels in (_counting(0, len(data)), _counting(1, len(data))):
            raise UsageError(f"the first column counts the rows and has no name, so it seems to be {cause}")


def _counting(start: int, count: int) -> list[str]:
    return [str(start + offset) for offset in range(count)]


def _refuse_split_numbers(above: list[_Row], data: list[_Row], delimiter: str) -> None:
    """Lines such as 1,5 or 1,000 are two columns, unless the header or the digits suggest that they are one."""
    split = [row for row in data if len(row.cells) > 1]
    if delimiter not in ", " or not split or not all(_is_numeric(row.text.strip()) for row in data):
        return
    has_one_name = bool(above) and len(above[-1].cells) == 1
    if has_one_name or any(_INSIDE_A_NUMBER.search(row.text) for row in split):
        between = "comma" if delimiter == "," else "space"
        raise UsageError(
            f"{split[0].text[:40]!r} on line {split[0].line} may be one number or several; "
            f"give --delimiter none for one column, or --delimiter {between}"
        )


def _without_header(above: list[_Row], data: list[_Row], header: bool | None) -> list[_Row]:
    """The rows to read. A row of data with a mistake in it must not vanish as a header, nor a header become data."""
    first, has_names = data[0], False
    for row in above:
        is_as_wide = len(row.cells) == len(first.cells)
        has_values = any(map(is_number, row.cells)) or all(map(_MEANT_AS_VALUE.fullmatch, row.cells))
        may_be_data = is_number(row.cells[0]) or (is_as_wide and (has_values or header is False))
        if may_be_data and (has_names or not header):
            remedy = "start the line with #" if has_names else "give --header"
            raise UsageError(f"{_not_a_number(row)}; if the line is a header, {remedy}")
        has_names = has_names or len(row.cells) >= len(first.cells)
    if has_names or header is False:
        return data
    if header:
        return data[1:]
    # pandas numbers the columns that have no names, and writes no float as a bare integer.
    if first.cells == _counting(0, len(first.cells)):
        for column in zip(*(row.cells for row in data[1:]), strict=False):
            if not any(cell.lstrip("+-").isdigit() for cell in column):
                raise UsageError(
                    f"{first.text[:40]!r} on line {first.line} may be data, or the column numbers that pandas writes; "
                    "give --header or --no-header"
                )
    return data


def _refuse_ragged(above: list[_Row], data: list[_Row], delimiter: str) -> None:
    """Every row is as wide as the first, and has a value under each name of the header."""
    first, names = data[0], len(above[-1].cells) if above else 0
    for row in data:
        if delimiter != " " and len(row.cells) < names == row.text.count(delimiter) + 1:
            raise UsageError(f"line {row.line} has no value in column {len(row.cells) + 1}")
        if len(row.cells) != len(first.cells):
            message = f"line {row.line} has {len(row.cells)} values, and the lines before it {len(first.cells)}"
            if _is_numeric(first.text) and _is_numeric(row.text):
                message += "; if each line is one number, give --delimiter none"
            raise UsageError(message)


def _refuse_unclear_marks(data: list[_Row], delimiter: str) -> None:
    """Commas and dots are both decimal marks, unless there is reason to think that one parts thousands."""
    with_comma = [cell for row in data for cell in row.cells if "," in cell]
    has_dots = any("." in row.text for row in data)
    # Files have semicolons because their numbers have decimal commas.
    commas_may_group = delimiter != ";" and all(map(_GROUPED.fullmatch, with_comma))
    is_unclear = bool(with_comma) and (has_dots or commas_may_group)
    for row in data:
        for cell in filter(_GROUPED.fullmatch, row.cells):
            if is_unclear or not is_number(cell.replace(",", ".")):
                raise UsageError(
                    f"{cell[:40]!r} on line {row.line} may have a thousands separator; "
                    "name the decimal mark with --decimal dot or --decimal comma"
                )


def _number(cell: str, row: _Row, decimal: str | None) -> Number:
    plain = cell
    if decimal:
        grouped = _GROUPED.fullmatch(cell)
        if grouped and grouped["mark"] != DECIMALS[decimal]:
            plain = cell.replace(grouped["mark"], "")
        if not set(re.findall("[.,]", plain)) <= {DECIMALS[decimal]}:
            raise UsageError(f"{cell[:40]!r} on line {row.line} is not a number with --decimal {decimal}")
    try:
        return parse_number(plain.replace(",", "."))
    except ValueError:
        raise UsageError(_not_a_number(row, cell)) from None
    except OverflowError:
        raise UsageError(f"{cell[:40]!r} on line {row.line} is too large for any dtype") from None


def parse_table(text: str, text_format: TextFormat) -> list[list[Number]]:
    """Rows of one length. Comments and empty lines are passed over, and so are the titles and headers on top."""
    lines = {
        number: line
        for number, line in enumerate(text.splitlines(), 1)
        if re.search(r"[^\s,;]", line) and not _COMMENT.match(line)
    }
    if not lines:
        raise UsageError("it has no row of numbers")
    delimiter = _delimiter(list(lines.values()), text_format)
    rows = [_Row(number, line, _cells(line, delimiter)) for number, line in lines.items()]
    start = next((index for index, row in enumerate(rows) if all(map(_is_numeric, row.cells))), len(rows))
    # A row of empty quotes is spacing under a title, but next to the data it may be a missing value.
    above = [row for row in rows[:start] if any(row.cells) or row is rows[start - 1]]
    data = rows[start:]

    _refuse_row_labels(above, data)
    if not data:
        raise UsageError(f"it has no row of numbers: {_not_a_number(rows[-1])}")
    if text_format.delimiter is None:
        _refuse_split_numbers(above, data, delimiter)
    data = _without_header(above, data, text_format.header)
    if not data:
        raise UsageError("it has no row of numbers below the one that --header leaves out")
    if text_format.decimal is None:
        _refuse_unclear_marks(data, delimiter)
    numbers = [[_number(cell, row, text_format.decimal) for cell in row.cells] for row in data]
    _refuse_ragged(above, data, delimiter)
    return numbers
