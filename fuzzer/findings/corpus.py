"""A directory of findings, as <op>/<id>.json. A file is written whole or not at all."""

import os
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from fuzzer.findings import codec
from fuzzer.findings.files import bytes_of, changing, refuse_conflict, set_aside, write_whole
from fuzzer.findings.life import regressions
from fuzzer.findings.merging import combined, is_likely_repeat, is_new, merged
from fuzzer.model import Finding, UsageError, unknown_name
from fuzzer.paths import user_path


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


Announce = Callable[[Saved], object]


def names_a_file(reference: str) -> bool:
    return reference.endswith(".json") or os.sep in reference


def read_finding(path: Path) -> Saved:
    try:
        text = bytes_of(path)
        refuse_conflict(text)
        return Saved(codec.decode(text, lambda name: bytes_of(path.parent / name)), path)
    except (OSError, ValueError) as error:
        raise UsageError(f"{path} cannot be read: {error}") from None


def write_finding(path: Path, finding: Finding) -> None:
    text, beside = codec.encode(finding)
    for name, data in beside.items():
        write_whole(path.parent / name, data)
    write_whole(path, text.encode())
    # Not a glob, which would compile a new pattern for each finding.
    prefix = f"{finding.id}-"
    for name in os.listdir(path.parent):
        if name.startswith(prefix) and name.endswith(".npy") and name not in beside:
            (path.parent / name).unlink()


def change_finding(path: Path, change: Callable[[Finding], Finding]) -> Saved:
    if path.parent.is_symlink() and not path.resolve().is_relative_to(path.parent.parent.resolve()):
        raise UsageError(f"{path.parent} is a link that leads out of the corpus, so nothing is written there")
    corpus, about = Corpus(path.absolute().parents[1]), read_finding(path).finding
    # A file that has been copied out of its corpus has only its own folder.
    is_in_place = corpus.path_of(about.op, about.id) == path.absolute()
    with changing(corpus.root if is_in_place else path.parent):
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
        with changing(self.root):
            if not os.access(self.root, os.W_OK):
                raise PermissionError(0, "Permission denied")

    def paths(self) -> list[Path]:
        return [path for folder in sorted(self.root.glob("*")) if folder.is_dir() for path in _files_in(folder)]

    def path_of(self, op: str, finding_id: str) -> Path:
        folder = re.sub(r"[^\w.-]+", "_", op, flags=re.ASCII).strip(".")[:120] or "_"
        return self.root / folder / f"{finding_id}.json"

    def load(self) -> list[Saved]:
        """Every finding that can be read. The rest are named in `problems`."""
        self.problems = []
        return self._read(self.paths())

    def about(self, op: str) -> list[Saved]:
        """The same for one op, which is far quicker in a large corpus."""
        return [saved for saved in self._read(_files_in(self.path_of(op, "_").parent)) if saved.finding.op == op]

    def _read(self, paths: Iterable[Path]) -> list[Saved]:
        loaded = []
        for path in paths:
            try:
                loaded.append(read_finding(path))
            except UsageError as error:
                self.problems += [str(error)] * (str(error) not in self.problems)
        return loaded

    def find(self, reference: str) -> Saved:
        """By file, by id, or by a unique prefix of one."""
        if names_a_file(reference):
            return read_finding(user_path(reference))
        paths = self.paths()
        matches = [path for path in paths if reference and path.stem.startswith(reference)]
        if len(matches) > 1:
            raise UsageError(f"{reference!r} could be any of {', '.join(path.stem for path in matches[:8])}")
        if not matches:
            raise unknown_name(f"finding in {self.root}:", reference, (path.stem for path in paths))
        return read_finding(matches[0])

    def add(self, met: Finding, announce: Announce = lambda _: None) -> Saved:
        """`announce` hears of the outcome before it is written, so that a kill cannot make news look known."""
        path = self.path_of(met.op, met.id)
        if met.cut_short and not path.exists():
            for known in self.about(met.op):
                if is_likely_repeat(known.finding, met):
                    announce(known)
                    return known
        return self.update(met, lambda stored: _outcome(stored, met, path), announce)

    def update(
        self, about: Finding, change: Callable[[Finding | None], Saved], announce: Announce = lambda _: None
    ) -> Saved:
        """`change` gets the stored finding with the same id, if there is one."""
        with changing(self.root):
            return self._update(about, change, announce)

    def take_in(self, copies: Sequence[Saved]) -> list[Saved]:
        """Combines another corpus's findings with ours, under one lock. Gives each as it is now."""
        if not copies:
            return []
        with changing(self.root):
            return [self._take_in(copy) for copy in copies]

    def _take_in(self, copy: Saved) -> Saved:
        other, path = copy.finding, self.path_of(copy.finding.op, copy.finding.id)
        if _is_same_file(copy.path, path):
            return Saved(other, path)
        return self._update(other, lambda own: Saved(combined(own, other) if own else other, path, new=not own))

    def _update(
        self, about: Finding, change: Callable[[Finding | None], Saved], announce: Announce = lambda _: None
    ) -> Saved:
        path = self.path_of(about.op, about.id)
        if path.parent.is_symlink() or path.parent.is_file():
            self._set_aside(path.parent, f"{path.parent} is not a plain directory")
        path.parent.mkdir(exist_ok=True)
        stored = self._stored(path)
        saved = replace(change(stored), path=path)
        announce(saved)
        if stored is None or vars(saved.finding) != vars(stored):
            write_finding(path, saved.finding)
        return saved

    def _stored(self, path: Path) -> Finding | None:
        if not path.exists():
            return None
        try:
            stored = read_finding(path).finding
        except UsageError as error:
            self._set_aside(path, str(error))
            return None
        if stored.id != path.stem:
            self._set_aside(path, f"{path} holds the finding {stored.id}")
            return None
        return stored

    def _set_aside(self, path: Path, why: str) -> None:
        self.problems = [each for each in self.problems if each != why]
        self.problems.append(f"{why}. It was moved to {set_aside(path).name}.")


def _is_same_file(first: Path, second: Path) -> bool:
    """Whether two findings have the same text, and no arrays beside them that might differ."""
    try:
        text = bytes_of(first)
        return b'.npy"' not in text and text == bytes_of(second)
    except (OSError, ValueError):
        return False


def _files_in(folder: Path) -> list[Path]:
    try:
        return [folder / name for name in sorted(os.listdir(folder)) if name.endswith(".json")]
    except (FileNotFoundError, NotADirectoryError):
        return []
    except OSError as error:
        raise UsageError(f"{folder} cannot be read: {error.strerror}") from None


def _outcome(stored: Finding | None, met: Finding, path: Path) -> Saved:
    if stored is None:
        return Saved(met, path, new=True)
    return Saved(merged(stored, met), path, is_new(stored, met), bool(regressions(stored, met.seen)))


class Memory:
    """Takes findings as a corpus does, and writes nothing."""

    def __init__(self) -> None:
        self.findings: dict[str, Finding] = {}
        self.problems: list[str] = []

    def path_of(self, op: str, finding_id: str) -> Path:
        return Path()

    def about(self, op: str) -> list[Saved]:
        return [Saved(finding, Path()) for finding in self.findings.values() if finding.op == op]

    def add(self, met: Finding, announce: Announce = lambda _: None) -> Saved:
        known = next((each for each in self.about(met.op) if is_likely_repeat(each.finding, met)), None)
        saved = known or _outcome(self.findings.get(met.id), met, Path())
        announce(saved)
        self.findings[saved.finding.id] = saved.finding
        return saved
