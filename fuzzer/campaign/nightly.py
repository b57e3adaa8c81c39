"""A campaign's directory: its state as it runs, and its reports at the end."""

import re
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from filelock import FileLock, Timeout

from fuzzer.campaign.ledger import NO_TIME
from fuzzer.campaign.settings import Settings
from fuzzer.campaign.state import Request, State, write_state
from fuzzer.campaign.summary import Summary
from fuzzer.errors import UsageError
from fuzzer.findings.corpus import Corpus, write_finding
from fuzzer.findings.files import LOCK, writing_to
from fuzzer.model import Finding, Severity
from fuzzer.reports.directory import write_reports
from fuzzer.reports.night import News
from fuzzer.workers.pool import Workers

_SECONDS_BETWEEN_CHECKPOINTS = 5
_MOST_SECONDS_FOR_PLOTS = 600
NEWS = (News.NEW, News.REGRESSED, News.FIXED)


def copies_in(directory: Path) -> Corpus:
    """The night's findings are copied here, so that the directory alone is enough for `merge`."""
    return Corpus(directory / "night-corpus")


@contextmanager
def claimed(directory: Path, corpus: Corpus) -> Iterator[None]:
    """The lock ends with this process, however that ends."""
    inside, root = directory.resolve(), corpus.root.resolve()
    if inside.parent == root or root == copies_in(inside).root:
        raise UsageError(f"the files of --out {directory} would mix with those of the corpus {corpus.root}")
    with writing_to(directory):
        try:
            held = FileLock(directory / LOCK).acquire(blocking=False)
        except Timeout:
            raise UsageError(f"another campaign is using {directory}; give each its own --out") from None
    with held:
        yield


def next_night(seed: int, earlier: State | None, corpus: Corpus, *, is_steered: bool) -> Summary:
    history = (earlier.explored_before or earlier.explored) if earlier else {}
    summary = Summary(seed, explored=history) if is_steered else Summary(seed, explored_before=history)
    if earlier and not earlier.reported:
        # Its findings are in the corpus, where they would pass for known.
        for entry in earlier.summary(corpus).entries.values():
            if entry.news in NEWS:
                summary.note(replace(entry, note=f"from the campaign of {earlier.started}, which was cut off"))
    return summary


def resumed(earlier: State, corpus: Corpus) -> Summary:
    summary = earlier.summary(corpus)
    summary.entries = {key: entry for key, entry in summary.entries.items() if entry.note != NO_TIME}
    return summary


def to_replay(settings: Settings, corpus: Corpus, summary: Summary, *, everything: bool) -> list[Finding]:
    """The stored findings about the campaign's ops, or `everything`, that it has no firm word on yet.

    A finding that was being shrunk when the campaign was stopped is flaky until a replay confirms it.
    """
    settled = {key for key, entry in summary.entries.items() if entry.news is not News.FLAKY}
    names = {target.name for target in settings.targets}
    stored = [saved.finding for saved in corpus.load() if everything or saved.finding.op in names]
    return [each for each in settings.shard.findings_among(stored, settings.targets) if each.id not in settled]


def seconds_for_plots(settings: Settings, summary: Summary) -> float:
    """A campaign ends within a tenth of its time or 15 s, and plots get what shrinking has left of that."""
    if settings.seconds is None or summary.interrupted:
        return 0 if summary.interrupted else max(15, summary.seconds / 10)
    overtime = max(summary.seconds - settings.seconds, 0)
    return min(max(11, 0.08 * settings.seconds) - overtime, _MOST_SECONDS_FOR_PLOTS)


class Directory:
    def __init__(self, path: Path, request: Request, summary: Summary) -> None:
        self.path, self._request, self._summary = path, request, summary
        self._written_at = time.monotonic()
        self._copied: dict[str, Finding] = {}

    def checkpoint(self, *, at_once: bool = False) -> None:
        """If this fails the corpus may still have room, so the campaign goes on."""
        if at_once or time.monotonic() - self._written_at > _SECONDS_BETWEEN_CHECKPOINTS:
            self._written_at = time.monotonic()
            try:
                write_state(self.path, self._request, self._summary, finished=False, reported=False)
                self._copy_findings()
            except UsageError as error:
                self._summary.warnings[str(error)] = 1

    def finish(
        self,
        fail_on: Severity,
        plot_seconds: float = 0,
        workers: Workers | None = None,
        modules: Sequence[str] = (),
        earlier: Sequence[Path] = (),
    ) -> Path:
        """Returns the page. `earlier` are the directories of other campaigns, whose plots need no measuring again."""
        summary, finished, start = self._summary, not self._summary.interrupted, time.monotonic()
        write_state(self.path, self._request, summary, finished=False, reported=False)
        self._copy_findings()
        plot_seconds -= time.monotonic() - start
        page, *_ = write_reports(
            summary.night(fail_on),
            self.path,
            plot_seconds=plot_seconds,
            workers=workers,
            modules=modules,
            earlier=earlier,
        )
        write_state(self.path, self._request, summary, finished=finished, reported=True)
        return page

    def _copy_findings(self) -> None:
        copies, entries = copies_in(self.path), self._summary.entries
        with writing_to(copies.root):
            for stale in copies.root.glob("*/*"):
                if (
                    re.fullmatch(r"[0-9a-f]{12}(\.json|-[0-9a-f]{12}\.npy)", stale.name)
                    and stale.name[:12] not in entries
                ):
                    stale.unlink()
            for key, entry in entries.items():
                if self._copied.get(key) is not entry.finding:
                    path = copies.path_of(entry.finding.op, entry.finding.id)
                    path.parent.mkdir(exist_ok=True)
                    write_finding(path, entry.finding)
                    self._copied[key] = entry.finding
