"""The one error type for bad input, and the wording of errors."""

import difflib
import os
import traceback
from collections.abc import Iterable

_PACKAGE = os.path.dirname(__file__)


class UsageError(ValueError):
    """The caller asked for something that cannot be done. The message names the cause."""


class Untraceable(UsageError):
    """A user's function cannot be traced, or raises on its arguments."""


class EndsTheProgram(Untraceable):
    """A user's function calls `sys.exit`."""


class BeyondRecord(UsageError):
    """A catalogued op was given arguments that its record does not describe."""


class WorkersLost(UsageError):
    """A campaign has nobody left to do its jobs, through no fault in what was asked."""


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


def own_fault(error: Exception) -> str:
    """Why a case is unchecked when the fuzzer's own code raised. With FUZZER_DEBUG set, it is raised again."""
    if os.environ.get("FUZZER_DEBUG"):
        raise error
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.filename.startswith(_PACKAGE)]
    where = f" in {os.path.basename(frames[-1].filename)}:{frames[-1].lineno}" if frames else ""
    return f"the fuzzer itself failed{where} with {type(error).__name__}: {str(error)[:120]}"
