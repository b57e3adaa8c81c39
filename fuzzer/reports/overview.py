"""What every report of a night says, in the same words."""

import shlex
from collections import Counter, defaultdict
from dataclasses import dataclass
from pathlib import Path

from fuzzer.errors import UsageError, own_fault
from fuzzer.findings.known import upstream_label
from fuzzer.model import Environment, Finding, Status, Verdict
from fuzzer.model.program import portable_backend
from fuzzer.reports.night import Entry, News, Night
from fuzzer.reports.snippet import snippet
from fuzzer.reports.wording import counted, one_line

MEANINGS = {
    News.NEW: "Not in the corpus before, or more severe than it was.",
    News.REGRESSED: "Fixed earlier, and failing again.",
    News.FIXED: "Passing where they used to fail.",
    News.FLAKY: "Failed, but no fresh process has repeated that.",
    News.KNOWN: "In the corpus already, and still failing.",
    News.SKIPPED: "In the corpus, but not judged this time. They may still fail.",
}
_MOST_SNIPPET_CHARACTERS = 20_000


def duration_text(seconds: float) -> str:
    minutes = round(seconds / 60)
    return f"{seconds:.0f} s" if seconds < 120 else f"{minutes} min" if minutes < 120 else f"{seconds / 3600:.1f} h"


def environment_text(seen: Environment) -> str:
    emulated = " (emulated on a CPU)" * seen.backend.startswith("emulated")
    return one_line(f"JAX {seen.jax}, jaxlib {seen.jaxlib}, {seen.backend}{emulated}, {seen.processor}")


def checked_nothing(night: Night) -> bool:
    judged = night.verdicts.total() - night.verdicts[Verdict.UNCHECKED]
    return not judged and all(entry.news is News.SKIPPED for entry in night.entries)


def headline(night: Night) -> str:
    urgent = Counter(entry.news for entry in night.entries if night.calls_for_action(entry))
    if urgent:
        parts = " and ".join(f"{urgent[news]:,} {news}" for news in News if urgent[news])
        return f"{parts} finding{'s' * (urgent.total() != 1)} to act on"
    if checked_nothing(night):
        return "Nothing could be checked"
    return f"Nothing new at {night.fail_on} severity or above"


def work_text(night: Night) -> str:
    ops = len({op for op, *_ in night.coverage})
    return (
        f"{counted(night.verdicts.total(), 'case')} of {counted(ops, 'op')} in {duration_text(night.seconds)}, "
        f"with seed {night.seed}"
    )


def cautions(night: Night) -> list[str]:
    interrupted = "The campaign was interrupted, so it checked less than it was asked to."
    return [*[interrupted] * night.interrupted, *map(one_line, night.warnings)]


def backends_of(finding: Finding) -> list[str]:
    """Those on which it has been seen to fail. An interpreter's path is left out, as it is in the corpus."""
    own = finding.smallest.case.backend
    failing = (each.environment.backend for each in finding.seen if each.failed)
    return sorted({portable_backend(own), *failing})


def labels(entry: Entry) -> list[str]:
    finding, case = entry.finding, entry.finding.smallest.case
    applying = {
        "flaky": entry.news is News.FLAKY or finding.flaky,
        "emulated": case.backend.startswith("emulated"),
        "accepted": finding.status is Status.ACCEPTED,
        upstream_label(finding): True,
        "your function": not finding.target.is_jaxs,
    }
    return [label for label, applies in applying.items() if label and applies]


def command(verb: str, entry: Entry) -> str:
    corpus = entry.path.parent.parent if entry.path and entry.path.name else Path("corpus")
    where = f" --corpus {shlex.quote(one_line(str(corpus)))}" * (corpus != Path("corpus"))
    return f"python -m fuzzer {verb} {entry.finding.id}{where}"


def snippet_or_reason(entry: Entry) -> tuple[str, str]:
    """One of the two is empty. One finding that cannot be written must not cost the whole report."""
    try:
        text = snippet(entry.finding)
    except UsageError as error:
        return "", str(error)
    except Exception as error:
        return "", own_fault(error)
    if len(text) > _MOST_SNIPPET_CHARACTERS:
        return "", f"its inputs are too large to show; `{command('report', entry)} --format py` prints it"
    return text, ""


@dataclass(frozen=True)
class Gap:
    """One reason why these ops were not judged. `cases` is 0 where none was run."""

    what: str
    reason: str
    ops: list[str]
    cases: int = 0


def gaps(night: Night, *verdicts: Verdict) -> list[Gap]:
    """The cases with these verdicts, by reason, commonest first."""
    grouped: dict[tuple[Verdict, str], Counter[str]] = defaultdict(Counter)
    for (op, verdict, reason), cases in night.set_aside.items():
        if verdict in verdicts:
            grouped[verdict, reason][op] += cases
    found = [
        Gap(verdict, reason, [op for op, _ in ops.most_common()], ops.total())
        for (verdict, reason), ops in grouped.items()
    ]
    return sorted(found, key=lambda gap: (-gap.cases, gap.reason))


def unchecked(night: Night) -> list[Gap]:
    """Whole ops first."""
    skipped = [
        Gap("skipped", reason, sorted(op for op, why in night.skipped.items() if why == reason))
        for reason in dict.fromkeys(night.skipped.values())
    ]
    unreached = Gap("not reached", "the campaign ended before any case was judged", sorted(night.not_reached))
    return [*[unreached] * bool(night.not_reached), *skipped, *gaps(night, Verdict.UNCHECKED)]
