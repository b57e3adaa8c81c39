"""What every report of a night says, in the same words."""

import shlex
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from fuzzer.errors import UsageError, own_fault
from fuzzer.findings.known import fixed_in, upstream_label
from fuzzer.findings.life import still_failing
from fuzzer.model import Environment, Finding, Severity, Status, Verdict
from fuzzer.model.program import portable_backend
from fuzzer.reports.night import Cause, Entry, News, Night, causes_among
from fuzzer.reports.snippet import snippet
from fuzzer.reports.wording import counted, one_line, title

MEANINGS = {
    News.NEW: "Not in the corpus before, or more severe than it was.",
    News.REGRESSED: "Fixed earlier, and failing again.",
    News.FIXED: "Passing where they used to fail.",
    News.FLAKY: "Failed, but no fresh process has repeated that.",
    News.KNOWN: "In the corpus already, and still failing.",
    News.SKIPPED: "In the corpus, but not judged this time. They may still fail.",
}
SEVERITIES = {
    Severity.HIGH: "Half the digits or more are lost, at inputs that real programs meet.",
    Severity.MEDIUM: "Fewer digits are lost, or it takes extreme or narrowly chosen inputs.",
    Severity.LOW: "The error is marginal or negligible, or it takes inf, NaN or a signed zero.",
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
    if urgent := list(filter(night.calls_for_action, night.entries)):
        counts = Counter(entry.news for entry in urgent)
        parts = " and ".join(f"{counts[news]:,} {news}" for news in News if counts[news])
        return f"{counted(len(causes_among(urgent)), 'cause')} to act on, in {parts} finding{'s' * (len(urgent) != 1)}"
    if checked_nothing(night):
        return "Nothing could be checked"
    return f"Nothing new at {night.fail_on} severity or above"


def work_text(night: Night) -> str:
    """A state that an earlier release wrote has no count of examples."""
    judged = {op for op, _, _, verdict in night.coverage if verdict is not Verdict.UNCHECKED}
    targets = max(night.targets, len({*(op for op, *_ in night.coverage), *night.skipped, *night.not_reached}))
    examples = f" with {counted(night.examples, 'example')}" * bool(night.examples)
    return (
        f"{len(judged):,} of {counted(targets, 'target')} judged, by {counted(night.verdicts.total(), 'case')}"
        f"{examples}, in {duration_text(night.seconds)} with seed {night.seed}"
    )


def heading(cause: Cause) -> str:
    return one_line(cause.first.finding.cause) or title(cause.first.finding)


def amount(causes: Sequence[Cause]) -> str:
    """Such as "2 causes, 5 findings"."""
    return f"{counted(len(causes), 'cause')}, {counted(sum(len(cause.entries) for cause in causes), 'finding')}"


def cautions(night: Night) -> list[str]:
    interrupted = "The campaign was interrupted, so it checked less than it was asked to."
    return [*[interrupted] * night.interrupted, *map(one_line, night.warnings)]


def backends_of(finding: Finding) -> list[str]:
    """Those on which it has been seen to fail. An interpreter's path is left out, as it is in the corpus."""
    own = finding.smallest.case.backend
    failing = (each.environment.backend for each in finding.seen if each.failed)
    return sorted({portable_backend(own), *failing})


def left_failing(entry: Entry) -> list[str]:
    """The backends on which a finding that was fixed tonight is still open."""
    places = still_failing(entry.finding) if entry.news is News.FIXED else []
    return sorted({one_line(place.backend) for place in places})


def labels(entry: Entry) -> list[str]:
    finding, case = entry.finding, entry.finding.smallest.case
    known, fix, left = upstream_label(finding), fixed_in(finding), left_failing(entry)
    applying = {
        f"still open on {', '.join(left)}": bool(left),
        "flaky": entry.news is News.FLAKY or finding.flaky,
        "emulated": case.backend.startswith("emulated"),
        "accepted": finding.status is Status.ACCEPTED,
        known: True,
        f"fixed in JAX {fix}": fix is not None and fix not in known,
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
    unreached = Gap("not reached", "no case had a verdict when the campaign ended", sorted(night.not_reached))
    return [*[unreached] * bool(night.not_reached), *skipped, *gaps(night, Verdict.UNCHECKED)]
