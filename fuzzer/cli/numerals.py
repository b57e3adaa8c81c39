"""One number, as people and programs write it."""

import math
import re

Number = bool | float | complex

# A number with marks between its thousands: 1,000 or 1.234.567,5 or 1'000.
GROUPED = re.compile(r"[-+\u2212]?[1-9]\d{0,2}(?P<mark>[,.'\u2019\s])\d{3}((?P=mark)\d{3})*((?!(?P=mark))[,.]\d+)?")
_WORDS = {"true": True, "false": False}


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


def with_decimal_dot(text: str, mark: str) -> str | None:
    """What `parse_number` takes, or None if the text is no number with this decimal mark."""
    if (grouped := GROUPED.fullmatch(text)) and grouped["mark"] != mark:
        text = text.replace(grouped["mark"], "")
    plain = text.replace(mark, ".")
    return plain if ("," if mark == "." else ".") not in text and is_number(plain) else None
