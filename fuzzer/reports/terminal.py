"""Findings and results for a terminal. Everything is rich `Text`, so nothing is read as markup."""

from collections.abc import Callable, Iterable, Iterator, Sequence

from rich.text import Text

from fuzzer.findings.corpus import Saved
from fuzzer.findings.grouping import by_cause
from fuzzer.findings.known import upstream_label, upstream_link
from fuzzer.model import Case, Reproducer, Result, Severity, Status, Verdict
from fuzzer.reports.wording import (
    array_text,
    call_text,
    counted,
    one_line,
    program_lines,
    ratio_text,
    title,
    why_not_rounding,
)

_SEVERITY_STYLES = {Severity.HIGH: "bold red", Severity.MEDIUM: "yellow", Severity.LOW: "dim"}
_VERDICT_STYLES = {Verdict.PASS: "bold green", Verdict.FAIL: "bold red"}


def by_urgency(findings: Iterable[Saved]) -> list[Saved]:
    return sorted(
        findings, key=lambda saved: (-saved.finding.severity.rank, saved.finding.signature.op, saved.finding.id)
    )


def headline(saved: Saved) -> Text:
    finding = saved.finding
    state: str = "regressed" if saved.regressed else finding.status if finding.status is not Status.OPEN else ""
    state = state or "flaky" * finding.flaky
    return Text.assemble(
        (f"{finding.severity:<7}", _SEVERITY_STYLES[finding.severity]),
        (finding.id, "cyan"),
        f"  {title(finding)}",
        (f" [{state}]" if state else "", "bold"),
        (f" [{known}]" if (known := upstream_label(finding)) else "", "dim"),
    )


def grouped(findings: Iterable[Saved]) -> list[list[Saved]]:
    return by_cause(findings, lambda saved: saved.finding)


def causes_text(groups: Sequence[Sequence[Saved]]) -> str:
    """What follows a count of findings, if some of them share a cause."""
    return f", of {counted(len(groups), 'cause')}" if any(len(group) > 1 for group in groups) else ""


def group_text(group: Sequence[Saved], shown: Callable[[Saved], Text], most: int | None = None) -> Text:
    """The first finding as `shown`, then a line for each of the next `most` with the same cause."""
    first, others = group[0], group[1:]
    if not others:
        return shown(first)
    listed = others[:most]
    lines = [Text(f"{len(others)} more of this cause: {one_line(first.finding.cause)}", "dim"), *map(headline, listed)]
    lines += [Text(f"and {len(others) - len(listed)} more, which `list` shows", "dim")] * (len(listed) < len(others))
    return Text("\n       ").join([shown(first), *lines])


def _seen(reproducer: Reproducer) -> str:
    return f"{call_text(reproducer.case)}: {one_line(reproducer.reason)}"


def brief(saved: Saved) -> Text:
    return Text.assemble(headline(saved), f"\n       {_seen(saved.finding.smallest)}")


def details(saved: Saved) -> Iterator[Text]:
    finding = saved.finding
    rows = [("smallest", _seen(finding.smallest)), ("why", why_not_rounding(finding.smallest, finding.kind))]
    rows += [("cause", finding.cause)] * bool(finding.cause)
    if finding.worst is not finding.smallest:
        rows.append(("worst", f"{_seen(finding.worst)} (ratio {ratio_text(finding.worst.ratio)})"))
    rows += [("also", _seen(other)) for other in finding.others]
    for sighting in finding.seen:
        seen = sighting.environment
        how = "flaky" if sighting.flaky else "fails" if sighting.failed else "fixed" if sighting.fixed else "passes"
        rows.append((f"{how} on", f"jax {seen.jax}, jaxlib {seen.jaxlib}, {seen.backend}, {seen.processor}"))
    rows.append(("status", ": ".join(filter(None, (finding.status, finding.status_reason)))))
    rows += [("upstream", link)] if (link := upstream_link(finding)) else []
    yield headline(saved)
    yield from (
        Text.assemble((f"  {label:<10}", "dim"), one_line(text)) for label, text in [*rows, ("file", str(saved.path))]
    )
    yield from (Text(f"  {line}") for line in program_lines(finding.smallest.case))


def result_lines(case: Case, result: Result) -> Iterator[Text]:
    label = f"{result.verdict}" + (f" ({result.kind}, {result.severity} severity)" if result.failed else "")
    yield Text.assemble((label, _VERDICT_STYLES.get(result.verdict, "bold yellow")), f": {call_text(case)}")
    if result.failed and result.kind:
        place = (
            result.evidence.indices
            if result.evidence
            and result.evidence.check == "elements"
            and result.values > 1
            and "RMS" not in result.reason
            else ()
        )
        yield Text(f"  {f'at flat index {place[0]}: ' if len(place) == 1 else ''}{one_line(result.reason)}")
        yield Text(f"  {why_not_rounding(Reproducer.of(case, result), result.kind)}")
        yield from (Text(f"  {one_line(line)}") for line in str(result.explanation or "").splitlines())
        return
    if result.got is not None:
        yield Text(f"  got {', '.join(map(array_text, result.outputs))}")
    bound = f": ratio {ratio_text(result.ratio)}, where up to {ratio_text(result.threshold)} passes"
    yield Text(f"  {one_line(result.reason)}{bound if result.verdict is Verdict.PASS and result.threshold else ''}")
