"""Durations as people write them."""

import re

from fuzzer.errors import UsageError

_SECONDS = {"ms": 0.001, "s": 1, "m": 60, "min": 60, "h": 3600, "d": 86400}
_PART = r"(\d+\.?\d*|\.\d+) ?(ms|min|s|m|h|d) ?"


def parse_duration(text: str) -> float:
    """Seconds, from "90s", "1h30m" or a bare number."""
    compact = text.strip().lower()
    compact += "s" * compact[-1:].isdecimal() * (not re.search("[a-z]", compact))
    if len(compact) > 40 or not re.fullmatch(f"(?:{_PART})+", compact, re.ASCII):
        raise UsageError(f"cannot read the duration {text!r}: write it as 90s, 5m or 1h30m")
    seconds = sum(float(number) * _SECONDS[unit] for number, unit in re.findall(_PART, compact))
    if not seconds:
        raise UsageError(f"the duration {text!r} must be more than zero")
    return seconds


def seconds_in(given: float | str, what: str) -> float:
    """A number of seconds, or text as above. `what` names it in an error."""
    if isinstance(given, str):
        return parse_duration(given)
    if not given > 0:
        raise UsageError(f"{what} must be more than zero")
    return given
