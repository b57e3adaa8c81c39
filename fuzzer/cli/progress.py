"""What `run` shows and writes while it works."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn
from rich.text import Text

from fuzzer.campaign.ledger import Listener
from fuzzer.campaign.nightly import NEWS, Directory
from fuzzer.campaign.settings import Settings
from fuzzer.campaign.summary import Summary
from fuzzer.cli import options
from fuzzer.findings.corpus import Saved
from fuzzer.reports.night import Entry, News
from fuzzer.reports.terminal import headline
from fuzzer.reports.wording import counted, one_line

_SECONDS_BETWEEN_LOG_LINES = 30


class _Display(Listener):
    def __init__(self, settings: Settings, summary: Summary, directory: Directory | None, bar: Progress) -> None:
        self._settings, self._summary, self._directory, self._bar = settings, summary, directory, bar
        self._task, self._at = bar.add_task("", total=1), "the start of JAX"
        self._logged_at, self._warned = time.monotonic(), set[str]()

    def on_visit(self, what: str) -> None:
        self._at = what

    def on_tick(self) -> None:
        summary, settings, console = self._summary, self._settings, self._bar.console
        if self._directory and summary.environments:
            self._directory.checkpoint()
        for warning in [each for each in summary.warnings if each not in self._warned]:
            self._warned.add(warning)
            console.print(f"warning: {one_line(warning)}")
        if console.is_terminal or time.monotonic() - self._logged_at > _SECONDS_BETWEEN_LOG_LINES:
            cases, self._logged_at = summary.tally.cases, time.monotonic()
            state = f"{counted(cases, 'case')}, {counted(len(summary.findings), 'finding')}; at {one_line(self._at)}"
            done = max(summary.seconds / (settings.seconds or float("inf")), cases / (settings.cases or float("inf")))
            self._bar.update(self._task, completed=min(done, 0.999), description=state, refresh=True)
            if not console.is_terminal:
                console.print(f"{summary.seconds:.0f} s: {state}")

    def on_news(self, entry: Entry) -> None:
        if self._directory and entry.news in NEWS:
            self._directory.checkpoint(at_once=True)
        if entry.news is not News.SKIPPED and entry.path:
            self._bar.console.print(Text.assemble(f"{entry.news:<6} ", headline(Saved(entry.finding, entry.path))))


@contextmanager
def progress_display(settings: Settings, summary: Summary, directory: Directory | None) -> Iterator[Listener]:
    """A bar on a terminal, and a line now and then in a log. Both go to standard error."""
    console, ops = options.console(errors=True), counted(len(settings.shard.targets_among(settings.targets)), "op")
    shard = f" (shard {settings.shard})" * (settings.shard.count > 1)
    resuming = f", resuming after {summary.seconds:.0f} s" * bool(summary.seconds)
    console.print(f"Fuzzing {ops}{shard} on {', '.join(settings.backends)} with --seed {settings.seed}{resuming}")
    columns = (TimeElapsedColumn(), BarColumn(20), TextColumn("{task.description}", markup=False))
    with Progress(
        *columns, console=console, transient=True, auto_refresh=False, disable=not console.is_terminal
    ) as bar:
        yield _Display(settings, summary, directory, bar)
