"""The replays that begin a night, and the news that each makes."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from fuzzer.campaign.settings import Settings
from fuzzer.findings.corpus import Saved
from fuzzer.findings.life import is_fixed_in, regressions, with_sightings
from fuzzer.findings.replay import Replayed
from fuzzer.model import Finding, Sighting, Status
from fuzzer.reports.night import Entry, News


def rechecks(findings: Sequence[Finding], settings: Settings) -> Iterator[tuple[Finding, str]]:
    """Each on its own backend and on the campaign's. If time runs out, those that matter least are left."""

    def urgency(finding: Finding) -> tuple[bool, bool, int, str]:
        return not finding.flaky, finding.status is not Status.FIXED, -finding.severity.rank, finding.id

    for finding in sorted(findings, key=urgency):
        for backend in dict.fromkeys([finding.smallest.case.backend, *settings.backends]):
            yield finding, backend


def after_recheck(stored: Saved, status: Replayed, reason: str, sighting: Sighting) -> tuple[Saved, Entry | None]:
    """The finding as it should now be stored, and its entry. One that has stayed fixed is no news."""
    before = stored.finding
    after = replace(stored, finding=with_sightings(before, [sighting]))
    if status is Replayed.FIXED and is_fixed_in(before, sighting.environment):
        return after, None
    if status in (Replayed.FIXED, Replayed.SKIPPED):
        news = News.FIXED if status is Replayed.FIXED else News.FLAKY if sighting.flaky else News.SKIPPED
        return after, Entry(after.finding, news, reason, stored.path)
    news = News.REGRESSED if regressions(before, [sighting]) else News.NEW if before.flaky else News.KNOWN
    return after, Entry(after.finding, news, path=stored.path)
