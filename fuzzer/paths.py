"""Paths as people write them."""

import os
from pathlib import Path

from fuzzer.errors import UsageError


def user_path(text: str | os.PathLike[str]) -> Path:
    """With ~ and ~user expanded. Left as it is, a ~ would become a folder that is dangerous to remove."""
    written = os.fspath(text)
    if not written or "\0" in written:
        raise UsageError(f"{written!r} is not a path; write . for the working directory")
    expanded = os.path.expanduser(written)
    if expanded.startswith("~") and not os.path.lexists(Path(written).parts[0]):
        raise UsageError(f"{written!r} starts with ~ but names no user's home; write ./{written} if that is its name")
    return Path(expanded)
