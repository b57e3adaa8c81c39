"""Amounts of memory as people write them."""

import re

from fuzzer.errors import UsageError


def bytes_in(given: float | str) -> float:
    """From a number of bytes, or from text such as "4GB" or "512 MiB"."""
    if isinstance(given, str):
        if not (match := re.fullmatch(r"(\d+\.?\d*|\.\d+) ?([kmgt])(i?)b?", given.strip().lower(), re.ASCII)):
            raise UsageError(f"cannot read the amount of memory {given!r}: write it as 4GB or 512MiB")
        given = float(match[1]) * (1024 if match[3] else 1000) ** ("kmgt".index(match[2]) + 1)
    if not given > 0:
        raise UsageError("the limit on memory must be more than zero")
    return given


def memory_text(count: float) -> str:
    return f"{count / 1e9:,.1f} GB" if count >= 1e9 else f"{count / 1e6:.3g} MB"
