"""Take plots over from earlier reports, so that a night measures only what has changed."""

import hashlib
import json
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

import msgspec

from fuzzer.findings.files import bytes_of
from fuzzer.model import Finding, Verdict
from fuzzer.reports.night import Entry, News, Night
from fuzzer.reports.plots.profile import Profile
from fuzzer.reports.wording import call_text
from fuzzer.version import VERSION


class _Plotted(msgspec.Struct):
    plot: Profile | None = None


class _Report(msgspec.Struct):
    findings: list[_Plotted]


def subject_of(finding: Finding) -> str:
    """A digest of all that decides a plot, but for the JAX that runs it."""
    case = finding.smallest.case
    about = repr((VERSION, finding.id, call_text(case), case.program.layers, case.program.inputs))
    return hashlib.sha256(b"".join([about.encode(), *(x.tobytes() for x in case.inputs)])).hexdigest()[:16]


def _profiles_in(path: Path) -> Iterator[Profile]:
    """None from a file that cannot be read, as they can be measured again."""
    with suppress(OSError, ValueError, RecursionError, msgspec.ValidationError):
        # Not strictly, since JSON holds an infinity as text.
        report = msgspec.convert(json.loads(bytes_of(path)), _Report, strict=False)
        yield from (each.plot for each in report.findings if each.plot)


def _still_holds(profile: Profile, entry: Entry, night: Night) -> bool:
    """It was measured on this night's JAX, if that ran its backend, and it does not contradict the news."""
    if profile.environment is None or profile.own is None:
        return False
    tonight = [each for each in night.environments if each.backend == profile.environment.backend]
    if tonight and profile.environment not in tonight:
        return False
    has_failed = profile.own.verdict is Verdict.FAIL
    return entry.news in (News.SKIPPED, News.FLAKY) or has_failed != (entry.news is News.FIXED)


def kept_profiles(night: Night, reports: Iterable[Path]) -> dict[str, Profile]:
    """By id, the finest profile that still holds. A user's function may have been edited, so it keeps none."""
    entries = {subject_of(entry.finding): entry for entry in night.entries if entry.finding.target.is_jaxs}
    profiles = sorted((each for path in reports for each in _profiles_in(path)), key=lambda each: len(each.points))
    return {
        entry.finding.id: profile
        for profile in profiles
        if (entry := entries.get(profile.subject)) and _still_holds(profile, entry, night)
    }
