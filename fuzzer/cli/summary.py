"""What `run` shows when it ends."""

import shlex
import signal
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from fuzzer.campaign.summary import Summary
from fuzzer.cli import options
from fuzzer.findings.corpus import Saved
from fuzzer.findings.known import is_packaged
from fuzzer.model import Verdict
from fuzzer.reports.documents import cause_documents, finding_document
from fuzzer.reports.night import News, Night
from fuzzer.reports.night_document import totals_document
from fuzzer.reports.omissions import never_tried_text
from fuzzer.reports.overview import snippet_or_reason, unchecked
from fuzzer.reports.terminal import brief, by_urgency, causes_text, group_text, grouped, headline
from fuzzer.reports.wording import counted, first_few, one_line

_MOST_LISTED = 5
_MOST_KNOWN = 20
_MOST_OF_A_CAUSE = 3


def document(summary: Summary, night: Night, page: Path | None) -> dict[str, Any]:
    by_news = night.by_news
    return totals_document(night) | {
        "causes": cause_documents(summary.findings.values()),
        "findings": [finding_document(saved) for saved in by_urgency(summary.findings.values())],
        "fixed": [entry.finding.id for entry in by_news[News.FIXED]],
        "not_replayed": [{"id": entry.finding.id, "reason": entry.note} for entry in by_news[News.SKIPPED]],
        "unsaved": [{"id": key, "snippet": snippet} for key, snippet in _unsaved_snippets(night).items()],
        "cases_by_op": dict(summary.tally.cases_by_op),
        "report": page and str(page),
    }


def _unsaved_snippets(night: Night) -> dict[str, str]:
    return {entry.finding.id: "".join(snippet_or_reason(entry)) for entry in night.entries if entry.path is None}


def _not_checked(night: Night) -> Iterator[str]:
    gaps = unchecked(night)
    of_cases = [gap for gap in gaps if gap.cases]
    for gap in of_cases[:_MOST_LISTED]:
        yield f"{counted(gap.cases, 'case')} of {first_few(gap.ops)}: {gap.reason}"
    if rest := sum(gap.cases for gap in of_cases[_MOST_LISTED:]):
        yield f"{counted(rest, 'case')} for other reasons (see --json)"
    yield from (f"skipped {first_few(gap.ops)}: {gap.reason}" for gap in gaps if gap.what == "skipped")
    if left_out := night.values_left_out:
        yield f"{counted(left_out, 'value')} beyond the sample for mpmath: mostly zeros, and repeats of a failure"
    for reason, count in Counter(entry.note for entry in night.by_news[News.SKIPPED]).most_common(_MOST_LISTED):
        yield f"{counted(count, 'stored finding')}: {reason}"
    if night.not_reached:
        yield f"{counted(len(night.not_reached), 'op')} not reached before the end: {first_few(night.not_reached)}"
    if never_tried := never_tried_text(night):
        yield f"{never_tried}: a cell is a dtype, an order of derivative, a transform and a backend (see --json)"


def _show_urgent(urgent: list[Saved], corpus: Path | None) -> None:
    """What nobody has met comes first. The rest is new only to this corpus."""
    console, groups = options.console(), grouped(urgent)
    known = [group for group in groups if all(is_packaged(each.finding) and not each.regressed for each in group)]
    new = [group for group in groups if group not in known]
    if new:
        console.print(f"\n{causes_text(new)} to act on", style="bold")
        console.print(*(group_text(group, brief, _MOST_OF_A_CAUSE) for group in new), sep="\n")
    if known:
        heading = f"{causes_text(known, 'known')}: new to your corpus, but the fuzzer's own has them"
        console.print(f"\n{heading}" if new else f"\nNo new cause. {heading}", style="bold")
        console.print(*(group_text(group, brief, _MOST_OF_A_CAUSE) for group in known), sep="\n")
    where = f" --corpus {shlex.quote(str(corpus))}" if corpus else ""
    console.print(f"Draft a report: python -m fuzzer report {(new or known)[0][0].finding.id}{where}")


def _show_findings(summary: Summary, night: Night, corpus: Path | None) -> None:
    console, fail_on = options.console(), night.fail_on
    if urgent := [entry.saved for entry in night.entries if night.calls_for_action(entry)]:
        _show_urgent(urgent, corpus)
    else:
        checked = summary.tally.judged_by_op.total()
        console.print(
            f"\nNothing new at {fail_on} severity or above." if checked else "\nNothing could be checked.", style="bold"
        )
    if fixed := night.by_news[News.FIXED]:
        console.print(f"\n{counted(len(fixed), 'finding')} fixed", style="bold")
        console.print(*(headline(entry.saved) for entry in fixed), sep="\n")
    if rest := [saved for saved in summary.findings.values() if saved not in urgent]:
        groups = grouped(rest)
        why = f"in your corpus already, accepted, flaky or below {fail_on} severity"
        console.print(f"\n{causes_text(groups, 'other')}: {why}", style="bold")
        console.print(*(group_text(group, headline, _MOST_OF_A_CAUSE) for group in groups[:_MOST_KNOWN]), sep="\n")
        if more := groups[_MOST_KNOWN:]:
            console.print(f"and {causes_text(more, 'more')}, which `list` shows")


def show(summary: Summary, night: Night, corpus: Path | None, page: Path | None) -> None:
    console, tally = options.console(), summary.tally
    if summary.signal:
        stopped = f"Stopped by {signal.Signals(summary.signal).name}. Every finding so far is saved"
        console.print(stopped + ", and --resume goes on from here" * bool(page) + ".", style="bold")
    for finding_id, snippet in _unsaved_snippets(night).items():
        console.print(f"\nFinding {finding_id} could not be saved, so here is its snippet:", style="bold")
        console.print(snippet)
    _show_findings(summary, night, corpus)
    verdicts = ", ".join(f"{tally.verdicts[verdict]:,} {verdict}" for verdict in Verdict)
    work = f"{counted(tally.programs, 'program')}, {counted(tally.values, 'value')}, {summary.seconds:.0f} s"
    console.print(f"\n{counted(tally.cases, 'case')}: {verdicts} ({work}, --seed {summary.seed})")
    if gaps := list(_not_checked(night)):
        console.print("Not checked", style="bold")
        for line in gaps:
            console.print(f"  {one_line(line)}")
    for warning in night.warnings[bool(summary.trouble) :]:
        console.print(f"warning: {one_line(warning)}")
    if page:
        console.print(f"Report: {page}")
