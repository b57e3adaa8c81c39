"""Take plots over from earlier reports, so that a night measures only what has changed."""

import hashlib
import json
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import msgspec

from fuzzer.findings.files import bytes_of
from fuzzer.model import Finding, Verdict
from fuzzer.reports.night import Entry, News, Night
from fuzzer.reports.plots.profile import OUT_OF_TIME, Profile
from fuzzer.version import VERSION


@dataclass(frozen=True)
class Kept:
    """By id: the `profiles` that still hold, and why the findings that were `tried` gave none."""

    profiles: Mapping[str, Profile]
    tried: Mapping[str, str]


class _Plotted(msgspec.Struct):
    id: str
    plot: Profile | None = None
    no_plot: str | None = None


class _Report(msgspec.Struct):
    findings: list[_Plotted]


def subject_of(finding: Finding) -> str:
    """A digest of all that decides a plot, but for the JAX that runs it."""
    case, program = finding.smallest.case, finding.smallest.case.program
    call = (program.target.describe(program), program.operands, program.inputs, program.layers, program.view)
    about = repr((VERSION, finding.id, case.backend, call))
    return hashlib.sha256(b"".join([about.encode(), *(x.tobytes() for x in case.inputs)])).hexdigest()[:16]


def _findings_in(path: Path) -> list[_Plotted]:
    """Empty for a file that cannot be read, as plots can be measured again."""
    with suppress(OSError, ValueError, RecursionError, msgspec.ValidationError):
        # Not strictly, since JSON holds an infinity as text.
        return msgspec.convert(json.loads(bytes_of(path)), _Report, strict=False).findings
    return []


def _still_holds(profile: Profile, entry: Entry, night: Night) -> bool:
    """It was measured on this night's JAX, if that ran its backend, and it does not contradict the news."""
    if profile.environment is None or profile.own is None:
        return False
    tonight = [each for each in night.environments if each.backend == profile.environment.backend]
    if tonight and profile.environment not in tonight:
        return False
    has_failed = profile.own.verdict is Verdict.FAIL
    return entry.news in (News.SKIPPED, News.FLAKY) or has_failed != (entry.news is News.FIXED)


def kept_plots(night: Night, reports: Iterable[Path]) -> Kept:
    """Of several profiles the finest is kept. A user's function may have been edited, so it keeps none."""
    entries = {subject_of(entry.finding): entry for entry in night.entries if entry.finding.target.is_jaxs}
    earlier = [each for path in reports for each in _findings_in(path)]
    profiles = {
        entry.finding.id: profile
        for profile in sorted((each.plot for each in earlier if each.plot), key=lambda each: len(each.points))
        if (entry := entries.get(profile.subject)) and _still_holds(profile, entry, night)
    }
    tried = {each.id: each.no_plot for each in earlier if each.no_plot and each.no_plot != OUT_OF_TIME}
    return Kept(profiles, tried)
