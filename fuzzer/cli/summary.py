"""What `run` shows while it works, and when it ends."""

import shlex
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn
from rich.text import Text

from fuzzer.campaign.run import Settings, Summary
from fuzzer.cli import options
from fuzzer.findings.corpus import Saved
from fuzzer.model import Status, Verdict
from fuzzer.reports.documents import finding_document
from fuzzer.reports.terminal import brief, by_urgency, headline
from fuzzer.reports.wording import one_line

_SECONDS_BETWEEN_LOG_LINES = 30
_MOST_LISTED = 5


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


@contextmanager
def progress_display(settings: Settings) -> Iterator[Callable[[Summary, str, Saved | None], None]]:
    """A bar on a terminal, and a line now and then in a log. Both go to standard error."""
    console = options.console(errors=True)
    console.print(
        f"Fuzzing {_count(len(settings.ops), 'op')} on {', '.join(settings.backends)} with --seed {settings.seed}"
    )
    start = logged = time.monotonic()
    columns = (TimeElapsedColumn(), BarColumn(20), TextColumn("{task.description}", markup=False))
    with Progress(
        *columns, console=console, transient=True, auto_refresh=False, disable=not console.is_terminal
    ) as bar:
        task = bar.add_task("starting JAX", total=1)

        def on_progress(summary: Summary, op: str, saved: Saved | None) -> None:
            nonlocal logged
            now, cases = time.monotonic(), summary.tally.cases
            state = f"{_count(cases, 'case')}, {_count(len(summary.findings), 'finding')}; at {op}"
            done = max((now - start) / (settings.seconds or float("inf")), cases / (settings.cases or float("inf")))
            bar.update(task, completed=min(done, 0.999), description=state, refresh=True)
            if saved:
                console.print(Text.assemble("new    " if saved.new else "known  ", headline(saved)))
            elif not console.is_terminal and now - logged > _SECONDS_BETWEEN_LOG_LINES:
                console.print(f"{now - start:.0f} s: {state}")
                logged = now

        yield on_progress


def to_act_on(summary: Summary, fail_on: str) -> list[Saved]:
    return by_urgency(
        saved
        for saved in summary.findings.values()
        if (saved.new or saved.regressed)
        and saved.finding.status is not Status.ACCEPTED
        and options.reaches(saved.finding.severity, fail_on)
    )


def document(summary: Summary) -> dict[str, Any]:
    tally = summary.tally
    return {
        "seed": summary.settings.seed,
        "seconds": round(summary.seconds, 2),
        "programs": tally.programs,
        "cases": tally.cases,
        "values": tally.values,
        "values_left_out": tally.values_left_out,
        "verdicts": {verdict: tally.verdicts[verdict] for verdict in Verdict},
        "findings": [finding_document(saved) for saved in by_urgency(summary.findings.values())],
        "not_judged": [
            {"op": op, "verdict": verdict, "reason": reason, "cases": count}
            for (op, verdict, reason), count in tally.set_aside.most_common()
        ],
        "cases_by_op": dict(tally.cases_by_op),
        "skipped": [{"op": op, "reason": reason} for op, reason in summary.skipped.items()],
        "not_reached": summary.not_reached,
        "interrupted": summary.interrupted,
    }


def _some(names: list[str]) -> str:
    more = f" and {len(names) - 3} more" if len(names) > 3 else ""
    return ", ".join(names[:3]) + more


def _not_checked(summary: Summary) -> Iterator[str]:
    cases: Counter[str] = Counter()
    ops: dict[str, list[str]] = {}
    for (op, verdict, reason), count in summary.tally.set_aside.items():
        if verdict is Verdict.UNCHECKED:
            cases[reason] += count
            ops.setdefault(reason, []).append(op)
    for reason, count in cases.most_common(_MOST_LISTED):
        yield f"{_count(count, 'case')} of {_some(ops[reason])}: {reason}"
    if len(cases) > _MOST_LISTED:
        rest = sum(count for _, count in cases.most_common()[_MOST_LISTED:])
        yield f"{_count(rest, 'case')} for other reasons (see --json)"
    for reason in dict.fromkeys(summary.skipped.values()):
        yield f"skipped {_some([op for op, why in summary.skipped.items() if why == reason])}: {reason}"
    if left_out := summary.tally.values_left_out:
        yield f"{_count(left_out, 'value')} beyond the sample for mpmath: mostly zeros, and repeats of a failure"
    if summary.not_reached:
        yield f"{_count(len(summary.not_reached), 'op')} not reached before the end: {_some(summary.not_reached)}"


def show(summary: Summary, fail_on: str, corpus: Path | None) -> None:
    console, tally, urgent = options.console(), summary.tally, to_act_on(summary, fail_on)
    if summary.interrupted:
        console.print("Interrupted. Every finding so far is saved.", style="bold")
    if urgent:
        console.print(f"\n{_count(len(urgent), 'finding')} to act on", style="bold")
        for saved in urgent:
            console.print(brief(saved))
        where = f" --corpus {shlex.quote(str(corpus))}" if corpus else ""
        console.print(f"Draft a report: python -m fuzzer report {urgent[0].finding.id}{where}")
    else:
        checked = tally.judged_by_op.total()
        console.print(
            f"\nNothing new at {fail_on} severity or above." if checked else "\nNothing could be checked.", style="bold"
        )
    if rest := by_urgency(saved for saved in summary.findings.values() if saved not in urgent):
        console.print(f"\n{_count(len(rest), 'other finding')}: known, or below {fail_on} severity", style="bold")
        for saved in rest:
            console.print(headline(saved))
    verdicts = ", ".join(f"{tally.verdicts[verdict]:,} {verdict}" for verdict in Verdict)
    work = f"{_count(tally.programs, 'program')}, {_count(tally.values, 'value')}, {summary.seconds:.0f} s"
    console.print(f"\n{_count(tally.cases, 'case')}: {verdicts} ({work}, --seed {summary.settings.seed})")
    if gaps := list(_not_checked(summary)):
        console.print("Not checked", style="bold")
        for line in gaps:
            console.print(f"  {one_line(line)}")
