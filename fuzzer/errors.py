"""The one error type for bad input."""

import difflib
from collections.abc import Iterable


class UsageError(ValueError):
    """The caller asked for something that cannot be done. The message names the cause."""


def unknown_name(what: str, name: str, valid: Iterable[str]) -> UsageError:
    """An error that offers the nearest valid names, and lists them all if they are few."""
    valid = list(valid)
    last = name.rpartition(".")[2].lower()

    def likeness(candidate: str) -> tuple[float, float]:
        return (
            difflib.SequenceMatcher(None, last, candidate.rpartition(".")[2].lower()).ratio(),
            difflib.SequenceMatcher(None, name, candidate).ratio(),
        )

    message = f"unknown {what} {name!r}."
    if not valid:
        return UsageError(f"{message} There are none to choose from.")
    message += f" Nearest: {', '.join(sorted(valid, key=likeness, reverse=True)[:3])}."
    return UsageError(f"{message} All: {', '.join(valid)}." if 3 < len(valid) <= 20 else message)
