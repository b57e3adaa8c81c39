"""What `run` shows and writes while it works."""

from collections.abc import Iterator
from contextlib import contextmanager

from rich.progress import TimeElapsedColumn
from rich.text import Text

from fuzzer.campaign.ledger import Listener
from fuzzer.campaign.nightly import NEWS, Directory
from fuzzer.campaign.settings import Settings
from fuzzer.campaign.summary import Summary
from fuzzer.cli.status_line import StatusLine
from fuzzer.findings.corpus import Saved
from fuzzer.reports.night import Entry, News
from fuzzer.reports.terminal import headline
from fuzzer.reports.wording import counted, one_line


class _Display(Listener):
    def __init__(self, settings: Settings, summary: Summary, directory: Directory | None, bar: StatusLine) -> None:
        self._settings, self._summary, self._directory, self._bar = settings, summary, directory, bar
        self._at, self._warned = "the start of JAX", set[str]()

    def on_visit(self, what: str) -> None:
        self._at = what

    def on_tick(self) -> None:
        summary, settings, console = self._summary, self._settings, self._bar.console
        if self._directory and summary.environments:
            self._directory.checkpoint()
        for warning in [each for each in summary.warnings if each not in self._warned]:
            self._warned.add(warning)
            console.print(f"warning: {one_line(warning)}")
        if self._bar.is_due:
            cases = summary.tally.cases
            state = f"{counted(cases, 'case')}, {counted(len(summary.findings), 'finding')}; at {one_line(self._at)}"
            done = max(summary.seconds / (settings.seconds or float("inf")), cases / (settings.cases or float("inf")))
            self._bar.show(min(done, 0.999), state, log_prefix=f"{summary.seconds:.0f} s: ")

    def on_news(self, entry: Entry) -> None:
        if self._directory and entry.news in NEWS:
            self._directory.checkpoint(at_once=True)
        if entry.news is not News.SKIPPED and entry.path:
            self._bar.console.print(Text.assemble(f"{entry.news:<6} ", headline(Saved(entry.finding, entry.path))))


@contextmanager
def progress_display(settings: Settings, summary: Summary, directory: Directory | None) -> Iterator[Listener]:
    ops = counted(len(settings.shard.targets_among(settings.targets)), "op")
    backends = ", ".join(settings.backends)
    shard = f" (shard {settings.shard})" * (settings.shard.count > 1)
    resuming = f", resuming after {summary.seconds:.0f} s" * bool(summary.seconds)
    with StatusLine(TimeElapsedColumn()) as bar:
        bar.console.print(f"Fuzzing {ops}{shard} on {backends} with --seed {settings.seed}{resuming}")
        yield _Display(settings, summary, directory, bar)
