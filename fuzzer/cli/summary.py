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
from fuzzer.model import Severity, Verdict
from fuzzer.reports.documents import finding_document
from fuzzer.reports.night import Entry, News
from fuzzer.reports.overview import snippet_or_reason, unchecked
from fuzzer.reports.terminal import brief, by_urgency, group_text, grouped, headline
from fuzzer.reports.wording import counted, one_line

_MOST_LISTED = 5
_MOST_KNOWN = 20
_MOST_OF_A_CAUSE = 3


def to_act_on(summary: Summary, fail_on: Severity) -> list[Saved]:
    night = summary.night(fail_on)
    return by_urgency(saved for key, saved in summary.findings.items() if night.calls_for_action(summary.entries[key]))


def _with(summary: Summary, news: News) -> list[Entry]:
    return [entry for entry in summary.entries.values() if entry.news is news]


def _unsaved(summary: Summary) -> list[Entry]:
    return [entry for entry in summary.entries.values() if entry.path is None]


def document(summary: Summary, fail_on: Severity, page: Path | None) -> dict[str, Any]:
    tally = summary.tally
    return {
        "seed": summary.seed,
        "seconds": round(summary.seconds, 2),
        "programs": tally.programs,
        "cases": tally.cases,
        "values": tally.values,
        "values_left_out": tally.values_left_out,
        "verdicts": {verdict: tally.verdicts[verdict] for verdict in Verdict},
        "findings": [finding_document(saved) for saved in by_urgency(summary.findings.values())],
        "fixed": [entry.finding.id for entry in _with(summary, News.FIXED)],
        "not_replayed": [{"id": entry.finding.id, "reason": entry.note} for entry in _with(summary, News.SKIPPED)],
        "unsaved": [
            {"id": entry.finding.id, "snippet": "".join(snippet_or_reason(entry))} for entry in _unsaved(summary)
        ],
        "not_judged": [
            {"op": op, "verdict": verdict, "reason": reason, "cases": count}
            for (op, verdict, reason), count in tally.set_aside.most_common()
        ],
        "cases_by_op": dict(tally.cases_by_op),
        "skipped": [{"op": op, "reason": reason} for op, reason in summary.skipped.items()],
        "not_reached": summary.not_reached,
        "interrupted": summary.interrupted,
        "warnings": summary.night(fail_on).warnings,
        "report": page and str(page),
    }


def _some(names: list[str]) -> str:
    more = f" and {len(names) - 3} more" if len(names) > 3 else ""
    return ", ".join(names[:3]) + more


def _not_checked(summary: Summary, fail_on: Severity) -> Iterator[str]:
    gaps = unchecked(summary.night(fail_on))
    of_cases = [gap for gap in gaps if gap.cases]
    for gap in of_cases[:_MOST_LISTED]:
        yield f"{counted(gap.cases, 'case')} of {_some(gap.ops)}: {gap.reason}"
    if rest := sum(gap.cases for gap in of_cases[_MOST_LISTED:]):
        yield f"{counted(rest, 'case')} for other reasons (see --json)"
    yield from (f"skipped {_some(gap.ops)}: {gap.reason}" for gap in gaps if gap.what == "skipped")
    if left_out := summary.tally.values_left_out:
        yield f"{counted(left_out, 'value')} beyond the sample for mpmath: mostly zeros, and repeats of a failure"
    for reason, count in Counter(entry.note for entry in _with(summary, News.SKIPPED)).most_common(_MOST_LISTED):
        yield f"{counted(count, 'stored finding')}: {reason}"
    if summary.not_reached:
        yield f"{counted(len(summary.not_reached), 'op')} not reached before the end: {_some(summary.not_reached)}"


def _show_findings(summary: Summary, fail_on: Severity, corpus: Path | None) -> None:
    console, tally, urgent = options.console(), summary.tally, to_act_on(summary, fail_on)
    if urgent:
        groups = grouped(urgent)
        causes = f", of {counted(len(groups), 'cause')}" * (len(groups) < len(urgent))
        console.print(f"\n{counted(len(urgent), 'finding')} to act on{causes}", style="bold")
        console.print(*(group_text(group, brief, _MOST_OF_A_CAUSE) for group in groups), sep="\n")
        where = f" --corpus {shlex.quote(str(corpus))}" if corpus else ""
        console.print(f"Draft a report: python -m fuzzer report {groups[0][0].finding.id}{where}")
    else:
        checked = tally.judged_by_op.total()
        console.print(
            f"\nNothing new at {fail_on} severity or above." if checked else "\nNothing could be checked.", style="bold"
        )
    if fixed := _with(summary, News.FIXED):
        console.print(f"\n{counted(len(fixed), 'finding')} fixed", style="bold")
        console.print(*(headline(Saved(entry.finding, Path())) for entry in fixed), sep="\n")
    if rest := by_urgency(saved for saved in summary.findings.values() if saved not in urgent):
        console.print(
            f"\n{counted(len(rest), 'other finding')}: known, flaky or below {fail_on} severity", style="bold"
        )
        groups = grouped(rest)
        console.print(*(group_text(group, headline, _MOST_OF_A_CAUSE) for group in groups[:_MOST_KNOWN]), sep="\n")
        if more := sum(map(len, groups[_MOST_KNOWN:])):
            console.print(f"and {more} more, which `list` shows")


def show(summary: Summary, fail_on: Severity, corpus: Path | None, page: Path | None) -> None:
    console, tally = options.console(), summary.tally
    if summary.signal:
        stopped = f"Stopped by {signal.Signals(summary.signal).name}. Every finding so far is saved"
        console.print(stopped + ", and --resume goes on from here" * bool(page) + ".", style="bold")
    for entry in _unsaved(summary):
        console.print(f"\nFinding {entry.finding.id} could not be saved, so here is its snippet:", style="bold")
        console.print("".join(snippet_or_reason(entry)))
    _show_findings(summary, fail_on, corpus)
    verdicts = ", ".join(f"{tally.verdicts[verdict]:,} {verdict}" for verdict in Verdict)
    work = f"{counted(tally.programs, 'program')}, {counted(tally.values, 'value')}, {summary.seconds:.0f} s"
    console.print(f"\n{counted(tally.cases, 'case')}: {verdicts} ({work}, --seed {summary.seed})")
    if gaps := list(_not_checked(summary, fail_on)):
        console.print("Not checked", style="bold")
        for line in gaps:
            console.print(f"  {one_line(line)}")
    for warning in summary.night(fail_on).warnings[bool(summary.trouble) :]:
        console.print(f"warning: {one_line(warning)}")
    if page:
        console.print(f"Report: {page}")
