"""A night in Markdown, short enough for a CI summary, an issue or a mail."""

from collections.abc import Iterator, Sequence

from fuzzer.findings.grouping import by_cause
from fuzzer.model import Verdict
from fuzzer.reports import overview
from fuzzer.reports.markdown import code_span, escaped
from fuzzer.reports.night import Entry, News, Night
from fuzzer.reports.wording import call_text, counted, first_few, title

_MOST_LISTED = 25
_MOST_CHARACTERS = 300
_IN_FULL = (News.NEW, News.REGRESSED, News.FIXED, News.FLAKY)


def _cut(text: str) -> str:
    return text if len(text) <= _MOST_CHARACTERS else text[:_MOST_CHARACTERS] + "\N{HORIZONTAL ELLIPSIS}"


def _quoted(text: str) -> str:
    """As code, since GitHub makes links and mentions of plain text whatever is escaped in it."""
    return code_span(_cut(text).strip() or "-")


def _listed(lines: Sequence[str], total: int) -> str:
    more = [f"- and {total - len(lines):,} more, in report.html"] * (total > len(lines))
    return "\n".join([*lines, *more])


def _entry_lines(group: Sequence[Entry]) -> str:
    entry, others = group[0], [_quoted(each.finding.op) for each in group[1:]]
    finding = entry.finding
    labels = "".join(f" ({label})" for label in overview.labels(entry))
    was = "formerly " * (entry.news is News.FIXED)
    return (
        f"- **{finding.severity}** `{finding.id}` {escaped(_cut(title(finding)))}{labels}\n"
        f"  - {_quoted(call_text(finding.smallest.case))}: {was}{_quoted(finding.smallest.reason)}"
        + (f"\n  - {_quoted(entry.note)}" if entry.note else "")
        + (f"\n  - {len(others)} more of this cause, {_quoted(finding.cause)}: {first_few(others)}" if others else "")
    )


def _gap_line(gap: overview.Gap) -> str:
    amount = counted(gap.cases, "case") if gap.cases else f"{counted(len(gap.ops), 'op')} {gap.what}"
    return f"- {amount} ({first_few(list(map(_quoted, gap.ops)))}): {_quoted(gap.reason)}"


def _parts(night: Night) -> Iterator[str]:
    by_news, verdicts = night.by_news, night.verdicts
    yield f"# JAX numerics: {overview.headline(night)}"
    yield "\n".join(
        f"| {' | '.join(row)} |"
        for row in (
            [news.capitalize() for news in News],
            ["--:"] * len(News),
            [f"{len(x):,}" for x in by_news.values()],
        )
    )
    yield f"{overview.work_text(night)}: {', '.join(f'{verdicts[verdict]:,} {verdict}' for verdict in Verdict)}."
    yield "\n".join(f"- On {escaped(overview.environment_text(seen))}" for seen in night.environments)
    if cautions := overview.cautions(night):
        yield "## Warnings"
        yield _listed([f"- {_quoted(line)}" for line in cautions[:_MOST_LISTED]], len(cautions))
    for news in _IN_FULL:
        if by_news[news]:
            yield f"## {news.capitalize()} ({len(by_news[news]):,})"
            groups = by_cause(by_news[news], lambda entry: entry.finding)
            yield _listed(list(map(_entry_lines, groups[:_MOST_LISTED])), len(groups))
    gaps, skipped = overview.unchecked(night), len(by_news[News.SKIPPED])
    if gaps or skipped:
        yield "## Not checked"
        findings = [f"- {counted(skipped, 'finding')} in the corpus, which may still fail"] * bool(skipped)
        yield _listed([*findings, *map(_gap_line, gaps[:10])], len(findings) + len(gaps))
    yield "Plots, snippets, known findings and coverage are in report.html."


def digest(night: Night) -> str:
    return "\n\n".join(filter(None, _parts(night))) + "\n"
