"""What one campaign saw, as the plain data that every report in its directory is made from."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from functools import cached_property
from pathlib import Path

from fuzzer.findings.corpus import Saved
from fuzzer.findings.grouping import by_cause
from fuzzer.model import Environment, Finding, Severity, Status, Verdict


class News(StrEnum):
    """What the night showed of a finding, in the order that a maintainer wants to hear it."""

    NEW = "new"
    REGRESSED = "regressed"
    FIXED = "fixed"
    # It failed once, and passed in a fresh process.
    FLAKY = "flaky"
    # It was in the corpus already, and still fails.
    KNOWN = "known"
    # It is in the corpus, and the night could not tell whether it still fails.
    SKIPPED = "skipped"


@dataclass(frozen=True)
class Entry:
    """`note` says why it was skipped, or whatever else bears on the news. `path` is its file in the corpus."""

    finding: Finding
    news: News
    note: str = ""
    path: Path | None = None

    @property
    def saved(self) -> Saved:
        return Saved(self.finding, self.path or Path(), self.news is News.NEW, self.news is News.REGRESSED)


@dataclass(frozen=True)
class Cause:
    """The entries that have one cause and the same news. The first shows it best."""

    entries: Sequence[Entry]

    @property
    def first(self) -> Entry:
        return self.entries[0]

    @property
    def others(self) -> Sequence[Entry]:
        return self.entries[1:]

    @property
    def news(self) -> News:
        return self.first.news


def causes_among(entries: Iterable[Entry]) -> list[Cause]:
    """Worst first."""
    return [Cause(group) for group in by_cause(entries, lambda entry: entry.finding)]


@dataclass(frozen=True)
class Night:
    seed: int
    seconds: float
    environments: Sequence[Environment] = ()
    programs: int = 0
    # Output elements that got a verdict, and those that did not.
    values: int = 0
    values_left_out: int = 0
    # One for each finding.
    entries: Sequence[Entry] = ()
    # Cases by op, dtype, transform (as users write it) and verdict. Every total of cases comes from here.
    coverage: Mapping[tuple[str, str, str, Verdict], int] = field(default_factory=dict)
    # Cases by op, verdict and reason, for the verdicts that are neither pass nor fail.
    set_aside: Mapping[tuple[str, Verdict, str], int] = field(default_factory=dict)
    # Why each op could not be run at all, and the ops that the campaign ended before judging.
    skipped: Mapping[str, str] = field(default_factory=dict)
    not_reached: Sequence[str] = ()
    # Whatever else went wrong: a damaged corpus file, a backend that is missing, a shard that is absent.
    warnings: Sequence[str] = ()
    interrupted: bool = False
    fail_on: Severity = Severity.MEDIUM
    # When it began, in ISO 8601. Empty if that is not known.
    started: str = ""
    # The independent inputs that got a verdict: lanes, members of a stack, or whole calls.
    examples: int = 0
    # By op, what no campaign with this ledger has tried, as "dtype/order/mode/backend".
    never_tried: Mapping[str, Sequence[str]] = field(default_factory=dict)
    targets: int = 0

    @property
    def verdicts(self) -> Counter[Verdict]:
        totals: Counter[Verdict] = Counter()
        for (*_, verdict), cases in self.coverage.items():
            totals[verdict] += cases
        return totals

    @cached_property
    def causes_by_news(self) -> dict[News, list[Cause]]:
        """A cause is under each news that some finding of it has, since its ops are broken and fixed one by one."""
        return {news: causes_among(entry for entry in self.entries if entry.news is news) for news in News}

    @property
    def causes(self) -> list[Cause]:
        return [cause for causes in self.causes_by_news.values() for cause in causes]

    @property
    def by_urgency(self) -> list[Entry]:
        return [entry for cause in self.causes for entry in cause.entries]

    @property
    def by_news(self) -> dict[News, list[Entry]]:
        entries = self.by_urgency
        return {news: [entry for entry in entries if entry.news is news] for news in News}

    def calls_for_action(self, entry: Entry) -> bool:
        """Whether this entry makes `run` exit with 1."""
        return (
            entry.news in (News.NEW, News.REGRESSED)
            and entry.finding.status is not Status.ACCEPTED
            and entry.finding.severity.rank >= self.fail_on.rank
        )
