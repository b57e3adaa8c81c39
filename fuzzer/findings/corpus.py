"""A directory of findings, as <op>/<id>.json. A file is written whole or not at all."""

import fcntl
import os
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path

from fuzzer.findings import codec
from fuzzer.findings.merging import has_regressed, is_likely_repeat, merged
from fuzzer.model import Finding, UsageError, unknown_name

MOST_BYTES = 64 * 2**20


@dataclass(frozen=True)
class Saved:
    """`new` also covers a finding that has become more severe, since that may be a second cause."""

    finding: Finding
    path: Path
    new: bool = False
    regressed: bool = False

    def after(self, earlier: "Saved | None") -> "Saved":
        """The same, still new if it was new earlier in this run."""
        return (
            replace(self, new=self.new or earlier.new, regressed=self.regressed or earlier.regressed)
            if earlier
            else self
        )


def _bytes_of(path: Path) -> bytes:
    if not path.is_file():
        raise ValueError(f"{path.name} is missing, or is not a plain file")
    if path.stat().st_size > MOST_BYTES:
        raise ValueError(f"{path.name} is larger than {MOST_BYTES // 2**20} MB")
    return path.read_bytes()


def read_finding(path: Path) -> Saved:
    try:
        return Saved(codec.decode(_bytes_of(path), lambda name: _bytes_of(path.parent / name)), path)
    except (OSError, ValueError) as error:
        raise UsageError(f"{path} cannot be read: {error}") from None


def _write_whole(path: Path, data: bytes) -> None:
    if path.is_file() and path.read_bytes() == data:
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


def write_finding(path: Path, finding: Finding) -> None:
    text, beside = codec.encode(finding)
    for name, data in beside.items():
        _write_whole(path.parent / name, data)
    _write_whole(path, text.encode())
    for stale in path.parent.glob(f"{finding.id}-*.npy"):
        if stale.name not in beside:
            stale.unlink()


@contextmanager
def _changing(directory: Path) -> Iterator[None]:
    """Lock a directory, so that two campaigns do not undo each other's changes."""
    try:
        directory.mkdir(parents=True, exist_ok=True)
        descriptor = os.open(directory, os.O_RDONLY)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX)
            yield
        finally:
            os.close(descriptor)
    except OSError as error:
        raise UsageError(f"cannot write to {directory}: {error.strerror}. Findings saved earlier are intact.") from None


def change_finding(path: Path, change: Callable[[Finding], Finding]) -> Saved:
    with _changing(path.parent):
        finding = change(read_finding(path).finding)
        write_finding(path, finding)
    return Saved(finding, path)


class Corpus:
    def __init__(self, root: Path) -> None:
        if root.exists() and not root.is_dir():
            raise UsageError(f"the corpus {root} is not a directory")
        self.root = root
        # Messages about files that could not be read, from the last `load` or from `add`.
        self.problems: list[str] = []

    def require_writable(self) -> None:
        """Better to learn this before a campaign than at its first finding."""
        with _changing(self.root):
            if not os.access(self.root, os.W_OK):
                raise PermissionError(0, "Permission denied")

    def paths(self) -> list[Path]:
        return sorted(self.root.glob("*/*.json"))

    def load(self) -> list[Saved]:
        """Every finding that can be read. The rest are named in `problems`."""
        self.problems, loaded = [], []
        for path in self.paths():
            try:
                loaded.append(read_finding(path))
            except UsageError as error:
                self.problems.append(str(error))
        return loaded

    def find(self, reference: str) -> Saved:
        """By file, by id, or by a unique prefix of one."""
        if reference.endswith(".json") or os.sep in reference:
            return read_finding(Path(reference))
        paths = self.paths()
        matches = [path for path in paths if reference and path.stem.startswith(reference)]
        if len(matches) > 1:
            raise UsageError(f"{reference!r} could be any of {', '.join(path.stem for path in matches[:8])}")
        if not matches:
            raise unknown_name(f"finding in {self.root}:", reference, (path.stem for path in paths))
        return read_finding(matches[0])

    def add(self, met: Finding) -> Saved:
        folder = re.sub(r"[^\w.-]+", "_", met.signature.op, flags=re.ASCII).strip(".")[:120] or "_"
        path = self.root / folder / f"{met.id}.json"
        if met.cut_short and not path.exists():
            for other in sorted(path.parent.glob("*.json")):
                with suppress(UsageError):
                    if is_likely_repeat((known := read_finding(other)).finding, met):
                        return known
        with _changing(path.parent):
            stored = self._stored(path)
            finding = merged(stored, met) if stored else met
            write_finding(path, finding)
        if stored is None:
            return Saved(finding, path, new=True)
        regressed = any(has_regressed(stored, sighting.environment) for sighting in met.seen if sighting.failed)
        return Saved(finding, path, finding.severity.rank > stored.severity.rank, regressed)

    def _stored(self, path: Path) -> Finding | None:
        if not path.exists():
            return None
        try:
            return read_finding(path).finding
        except UsageError as error:
            # It may hold someone's edits, or a newer format, so it is moved and never overwritten.
            aside = next(name for n in range(1, 10**6) if not (name := path.with_suffix(f".unread{n}")).exists())
            path.rename(aside)
            self.problems.append(f"{error}. It was moved to {aside.name}.")
            return None


class Memory:
    """Takes findings as a corpus does, and writes nothing."""

    def __init__(self) -> None:
        self.findings: dict[str, Finding] = {}

    def add(self, met: Finding) -> Saved:
        stored = self.findings.get(met.id)
        if known := next((each for each in self.findings.values() if is_likely_repeat(each, met)), None):
            return Saved(known, Path())
        self.findings[met.id] = merged(stored, met) if stored else met
        return Saved(self.findings[met.id], Path(), new=stored is None)
