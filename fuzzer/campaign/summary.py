"""What a campaign has seen so far."""

from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from pathlib import Path

from fuzzer.findings.corpus import Saved
from fuzzer.model import Environment, Severity
from fuzzer.model.cells import Explored
from fuzzer.reports.night import Entry, News, Night
from fuzzer.search.visits import Tally

_MOST_WARNINGS = 50


def entry_for(saved: Saved) -> Entry:
    news = News.NEW if saved.new else News.REGRESSED if saved.regressed else News.KNOWN
    return Entry(saved.finding, News.FLAKY if saved.finding.flaky else news, path=saved.path)


@dataclass
class Summary:
    """`entries` are by id. `skipped` gives the reason for each of the `ops` that could not be run at all."""

    seed: int
    ops: list[str] = field(default_factory=list)
    started: str = field(default_factory=lambda: datetime.now(UTC).isoformat(timespec="seconds"))
    seconds: float = 0.0
    environments: list[Environment] = field(default_factory=list)
    tally: Tally = field(default_factory=Tally)
    entries: dict[str, Entry] = field(default_factory=dict)
    skipped: dict[str, str] = field(default_factory=dict)
    warnings: dict[str, int] = field(default_factory=dict)
    # This goes on from what earlier campaigns left.
    explored: dict[str, Explored] = field(default_factory=dict)
    # What timed campaigns left, where this one is not steered by it and only hands it on.
    explored_before: dict[str, Explored] = field(default_factory=dict)
    # By op, the entries of cells that neither this campaign nor one before it has tried.
    never_tried: dict[str, list[str]] = field(default_factory=dict)
    # The signal that ended it early, or else the trouble that did.
    signal: int | None = None
    trouble: str = ""

    @property
    def interrupted(self) -> bool:
        return self.signal is not None or bool(self.trouble)

    def note(self, entry: Entry) -> None:
        """The finding as it is now, with the weightiest news of it so far."""
        earlier, order = self.entries.get(entry.finding.id, entry), list(News)
        told = min(entry, earlier, key=lambda each: order.index(each.news))
        self.entries[entry.finding.id] = replace(entry, news=told.news, note=told.note)

    def warn(self, text: str) -> None:
        text = text if text in self.warnings or len(self.warnings) < _MOST_WARNINGS else "other warnings"
        self.warnings[text] = self.warnings.get(text, 0) + 1

    @property
    def findings(self) -> dict[str, Saved]:
        """Those that were seen to fail."""
        return {
            key: Saved(entry.finding, entry.path or Path(), entry.news is News.NEW, entry.news is News.REGRESSED)
            for key, entry in self.entries.items()
            if entry.news not in (News.FIXED, News.SKIPPED)
        }

    @property
    def not_reached(self) -> list[str]:
        return [op for op in self.ops if op not in self.tally.judged_by_op and op not in self.skipped]

    def night(self, fail_on: Severity) -> Night:
        tally = self.tally
        warnings = [text + f" ({count} times)" * (count > 1) for text, count in self.warnings.items()]
        return Night(
            self.seed,
            self.seconds,
            self.environments,
            tally.programs,
            tally.values,
            tally.values_left_out,
            list(self.entries.values()),
            tally.coverage,
            tally.set_aside,
            self.skipped,
            self.not_reached,
            [*filter(None, [self.trouble]), *warnings],
            self.interrupted,
            fail_on,
            self.started,
            tally.examples,
            self.never_tried,
            len(self.ops),
        )
