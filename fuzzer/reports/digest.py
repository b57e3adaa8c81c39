"""A night in Markdown, short enough for a CI summary, an issue or a mail."""

from collections.abc import Iterator, Sequence

from fuzzer.findings.known import upstream_link
from fuzzer.model import Verdict
from fuzzer.reports import overview
from fuzzer.reports.facets import error_size
from fuzzer.reports.markdown import code_span, link, prose
from fuzzer.reports.night import Cause, News, Night
from fuzzer.reports.omissions import Omission, never_tried_by_axis, never_tried_text, omissions
from fuzzer.reports.wording import call_text, counted, first_few, title

_MOST_LISTED = 25
_MOST_OMISSIONS = 12
_MOST_CHARACTERS = 300
# Known causes are the same every night, so only the worst are repeated.
_MOST_CAUSES = dict.fromkeys((News.NEW, News.REGRESSED, News.FIXED, News.FLAKY), _MOST_LISTED) | {News.KNOWN: 5}


def _cut(text: str) -> str:
    return text if len(text) <= _MOST_CHARACTERS else text[:_MOST_CHARACTERS] + "\N{HORIZONTAL ELLIPSIS}"


def _quoted(text: str) -> str:
    """As code, since GitHub makes links and mentions of plain text whatever is escaped in it."""
    return code_span(_cut(text).strip() or "-")


def _listed(lines: Sequence[str], total: int) -> str:
    more = [f"- and {total - len(lines):,} more, in report.html"] * (total > len(lines))
    return "\n".join([*lines, *more])


def _cause_lines(cause: Cause) -> Iterator[str]:
    entry, finding = cause.first, cause.first.finding
    labels = "".join(f" ({prose(_cut(label))})" for label in overview.labels(entry))
    was, size = "formerly " * (entry.news is News.FIXED), error_size(finding.smallest).text
    yield f"- **{finding.severity}** {prose(_cut(overview.heading(cause)))}"
    yield f"`{finding.id}`{f' {prose(_cut(title(finding)))}' * bool(finding.cause)}{labels}"
    seen = f"{_quoted(call_text(finding.smallest.case))}: {was}{_quoted(finding.smallest.reason)}"
    yield f"{seen} ({size})" if size else seen
    if entry.note:
        yield _quoted(entry.note)
    if cause.others:
        ops = dict.fromkeys(_quoted(each.finding.op) for each in cause.others)
        yield f"{counted(len(cause.others), 'more finding')} of this cause, in {first_few(list(ops))}"
    if upstream := upstream_link(finding):
        yield f"Upstream: {link(_cut(upstream))}"
    if entry.news in (News.NEW, News.REGRESSED):
        yield f"To send it: {code_span(overview.command('report', entry))}"


def _omission_line(omission: Omission) -> str:
    names = list(map(_quoted, omission.names))
    shown = first_few(names) if omission.noun in ("target", "finding") else ", ".join(names)
    reason = f": {_quoted(omission.reason)}" * bool(omission.reason)
    return f"- {omission.what}{f' ({shown})' * bool(names)}{reason}"


def _not_checked(night: Night) -> Iterator[str]:
    every = omissions(night)
    yield _listed(list(map(_omission_line, every[:_MOST_OMISSIONS])), len(every))
    if never_tried := never_tried_text(night):
        yield f"- {never_tried}, by this night or those before it"
        for axis, counts in never_tried_by_axis(night).items():
            yield f"  - by {axis}: {', '.join(f'{_quoted(value)} {count:,}' for value, count in counts[:_MOST_LISTED])}"


def _parts(night: Night) -> Iterator[str]:
    causes, verdicts = night.causes_by_news, night.verdicts
    yield f"# JAX numerics: {overview.headline(night)}"
    rows = (
        ["", *(news.capitalize() for news in News)],
        ["--", *["--:"] * len(News)],
        ["Causes", *(f"{len(each):,}" for each in causes.values())],
        ["Findings", *(f"{len(each):,}" for each in night.by_news.values())],
    )
    yield "\n".join(f"| {' | '.join(row)} |" for row in rows)
    yield f"{overview.work_text(night)}: {', '.join(f'{verdicts[verdict]:,} {verdict}' for verdict in Verdict)}."
    yield "\n".join(f"- On {prose(overview.environment_text(seen))}" for seen in night.environments)
    if cautions := overview.cautions(night):
        yield "## Warnings"
        yield _listed([f"- {_quoted(line)}" for line in cautions[:_MOST_LISTED]], len(cautions))
    for news, most in _MOST_CAUSES.items():
        if causes[news]:
            yield f"## {news.capitalize()} ({overview.amount(causes[news])})"
            yield _listed(["\n  - ".join(_cause_lines(cause)) for cause in causes[news][:most]], len(causes[news]))
    if lines := "\n".join(filter(None, _not_checked(night))):
        yield "## Not checked"
        yield lines
    yield "Drafts, plots, snippets and coverage are in report.html."


def digest(night: Night) -> str:
    return "\n\n".join(filter(None, _parts(night))) + "\n"
