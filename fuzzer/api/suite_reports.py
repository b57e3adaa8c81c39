"""A campaign's page and reports, for all that the tests of one pytest session have fuzzed."""

from dataclasses import dataclass, field
from pathlib import Path

from fuzzer.campaign.nightly import Directory
from fuzzer.campaign.state import Request
from fuzzer.campaign.summary import Summary
from fuzzer.checking.checker import Checker
from fuzzer.findings.files import write_whole, writing_to
from fuzzer.model import Finding, Severity
from fuzzer.reports.cards import cards_of
from fuzzer.reports.directory import DOCUMENT
from fuzzer.reports.documents import to_json
from fuzzer.reports.night_document import night_document
from fuzzer.reports.plots.keeping import Kept
from fuzzer.reports.plots.measuring import measure
from fuzzer.reports.plots.profile import Profile
from fuzzer.reports.plots.scheduling import measure_profiles
from fuzzer.reports.web_page import web_page

_SECONDS_FOR_A_PLOT = 1.5


@dataclass
class SuiteReport:
    """It is plain data, so that a worker of xdist can hand its own to the controller."""

    summary: Summary = field(default_factory=lambda: Summary(0))
    seeds: set[int] = field(default_factory=set)
    # By id. They are measured during the test, since nothing else can run its function.
    plots: dict[str, Profile | str] = field(default_factory=dict)
    fail_on: Severity = Severity.HIGH

    def note(self, part: Summary, fail_on: Severity) -> None:
        """One call of `fuzz`. The page calls for action from the mildest severity that fails any test."""
        self.add(SuiteReport(part, {part.seed}, fail_on=fail_on))

    def plot(self, checker: Checker, finding: Finding) -> None:
        """The finding is ready to run."""
        if finding.smallest.evidence and finding.id not in self.plots:
            self.plots[finding.id] = measure(checker, finding.smallest, _SECONDS_FOR_A_PLOT)

    def add(self, other: "SuiteReport") -> None:
        total, part = self.summary, other.summary
        total.seconds, total.started = total.seconds + part.seconds, min(total.started, part.started)
        total.ops = list(dict.fromkeys([*total.ops, *part.ops]))
        total.environments = list(dict.fromkeys([*total.environments, *part.environments]))
        total.tally.add(part.tally)
        total.skipped |= part.skipped
        for text in (*part.warnings, *filter(None, [part.trouble])):
            total.warn(text)
        for entry in part.entries.values():
            total.note(entry)
        self.seeds, self.plots = self.seeds | other.seeds, self.plots | other.plots
        self.fail_on = min(self.fail_on, other.fail_on, key=lambda severity: severity.rank)

    def write(self, out: Path) -> Path:
        """Returns the page."""
        summary = self.summary
        summary.seed = min(self.seeds, default=0)
        if len(self.seeds) > 1:
            summary.warn(f"the tests had different seeds: {', '.join(map(str, sorted(self.seeds)))}")
        page = Directory(out, Request(seed=summary.seed, seconds=summary.seconds), summary).finish(self.fail_on)
        if self.plots:
            night = summary.night(self.fail_on)
            cards, plots = cards_of(night), measure_profiles(night, Kept({}, {})) | self.plots
            with writing_to(out):
                write_whole(page, web_page(night, cards, plots).encode())
                write_whole(out / DOCUMENT, f"{to_json(night_document(night, cards, plots))}\n".encode())
        return page
