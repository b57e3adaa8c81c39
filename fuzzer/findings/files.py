"""Files that are read within a limit, and written whole or not at all."""

import itertools
import os
import re
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock

from fuzzer.model import UsageError

MOST_BYTES = 64 * 2**20
LOCK = ".lock"
_CONFLICT_MARKER = re.compile(rb"^(<{7}|>{7}) ", re.MULTILINE)


def bytes_of(path: Path) -> bytes:
    try:
        about = path.stat()
    except FileNotFoundError:
        raise ValueError(f"{path.name} is missing") from None
    if not stat.S_ISREG(about.st_mode):
        raise ValueError(f"{path.name} is not a plain file")
    if about.st_size > MOST_BYTES:
        raise ValueError(f"{path.name} is larger than {MOST_BYTES // 2**20} MB")
    return path.read_bytes()


def refuse_conflict(text: bytes) -> None:
    """Raises ValueError if git has left both sides of a merge in it."""
    if marker := _CONFLICT_MARKER.search(text):
        line = text.count(b"\n", 0, marker.start()) + 1
        raise ValueError(
            f"it has an unresolved merge conflict on line {line}; keep one side, as `git checkout --ours FILE` does"
        )


def write_whole(path: Path, data: bytes) -> None:
    """The caller holds a lock on the directory. A link is replaced, and never written through."""
    if path.is_file() and path.stat().st_size == len(data) and path.read_bytes() == data:
        return
    partial = path.with_name(f".{path.name}.partial")
    try:
        partial.unlink(missing_ok=True)
        with partial.open("xb") as stream:
            stream.write(data)
            stream.flush()
            os.fsync(stream.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def set_aside(path: Path) -> Path:
    """What cannot be read may hold someone's edits, or a newer format, so it is moved and never overwritten."""
    names = (path.with_name(f"{path.name.removesuffix('.json')}.unread{n}") for n in itertools.count(1))
    return path.rename(next(name for name in names if not os.path.lexists(name)))


@contextmanager
def writing_to(directory: Path) -> Iterator[None]:
    try:
        directory.mkdir(parents=True, exist_ok=True)
        yield
    except OSError as error:
        raise UsageError(f"cannot write to {directory}: {error.strerror}. Findings saved earlier are intact.") from None


@contextmanager
def changing(directory: Path) -> Iterator[None]:
    """Lock a directory, so that two campaigns do not undo each other's changes."""
    with writing_to(directory), FileLock(directory / LOCK):
        yield
