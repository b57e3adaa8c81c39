"""Findings and results for a terminal. Everything is rich `Text`, so nothing is read as markup."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from rich.text import Text

from fuzzer.execution.backends import XLA
from fuzzer.findings.corpus import Saved
from fuzzer.findings.grouping import by_cause
from fuzzer.findings.known import PACKAGED, fixed_in, is_packaged, upstream_link
from fuzzer.findings.life import compilers_with, fixed_since, last_failing_release
from fuzzer.model import Case, Reproducer, Result, Severity, Status, Verdict
from fuzzer.reports.wording import (
    array_text,
    call_text,
    counted,
    harm_text,
    one_line,
    program_lines,
    ratio_text,
    title,
    why_not_rounding,
)

_SEVERITY_STYLES = {Severity.HIGH: "bold red", Severity.MEDIUM: "yellow", Severity.LOW: "dim"}
_MOST_LEAVES = 5
_VERDICT_STYLES = {Verdict.PASS: "bold green", Verdict.FAIL: "bold red"}


def by_urgency(findings: Iterable[Saved]) -> list[Saved]:
    """The most harmful first, with those of one cause together."""
    return [saved for group in grouped(findings) for saved in group]


def _notes(saved: Saved) -> Iterator[str]:
    """What is so of a finding. A bare "fixed" would be misread by someone whose JAX still has the fault."""
    finding = saved.finding
    release, last = fixed_in(finding), last_failing_release(finding)
    if saved.regressed:
        yield "regressed"
    elif finding.status is Status.ACCEPTED or finding.flaky:
        yield "accepted" if finding.status is Status.ACCEPTED else "flaky"
    if release and last:
        yield f"fails on JAX {last}, fixed in {release}"
    elif finding.status is Status.FIXED and not last:
        yield "fixed"
    if upstream_link(finding):
        yield "reported upstream"
    elif is_packaged(finding) and not saved.path.resolve().is_relative_to(PACKAGED.resolve()):
        yield "in the fuzzer's corpus"


def headline(saved: Saved) -> Text:
    finding = saved.finding
    return Text.assemble(
        (f"{finding.severity:<7}", _SEVERITY_STYLES[finding.severity]),
        (finding.id, "cyan"),
        f"  {title(finding)}",
        *((f" [{note}]", "bold" if note == "regressed" else "dim") for note in _notes(saved)),
    )


def grouped(findings: Iterable[Saved]) -> list[list[Saved]]:
    return by_cause(findings, lambda saved: saved.finding)


def causes_text(groups: Sequence[Sequence[Saved]], adjective: str = "") -> str:
    """Such as "2 new causes (3 findings)"."""
    return f"{counted(len(groups), f'{adjective} cause'.lstrip())} ({counted(sum(map(len, groups)), 'finding')})"


def group_text(group: Sequence[Saved], shown: Callable[[Saved], Text], most: int | None = None) -> Text:
    """The cause and its place, its first finding as `shown`, and then a line for each of the next `most`."""
    first, listed = group[0], group[1:][:most]
    place = f"  {one_line(str(first.finding.place))}" if first.finding.place else ""
    lines = [Text.assemble((one_line(first.finding.cause), "bold"), (place, "dim")), shown(first)]
    lines += map(headline, listed)
    if rest := len(group) - 1 - len(listed):
        lines.append(Text(f"       and {rest} more, which `list` shows", "dim"))
    return Text("\n").join(lines)


def _seen(reproducer: Reproducer) -> str:
    return f"{call_text(reproducer.case)}: {one_line(reproducer.reason)}"


def brief(saved: Saved) -> Text:
    return Text.assemble(headline(saved), f"\n       {_seen(saved.finding.smallest)}")


def details(saved: Saved) -> Iterator[Text]:
    finding = saved.finding
    rows = [("smallest", _seen(finding.smallest)), ("why", why_not_rounding(finding.smallest, finding.kind))]
    rows += [("cause", finding.cause)]
    rows += [("at", f"{finding.place}: {finding.place.code}")] if finding.place else []
    rows += [("harm", harm_text(finding))] * bool(finding.harm)
    if finding.worst is not finding.smallest:
        rows.append(("worst", f"{_seen(finding.worst)} (ratio {ratio_text(finding.worst.ratio)})"))
    rows += [("also", _seen(other)) for other in finding.others]
    if set(compilers := compilers_with(finding)) - {XLA}:
        said = (f"{name} {'has it' if has_it else 'does not'}" for name, has_it in compilers.items())
        rows.append(("compilers", ", ".join(said)))
    for sighting in finding.seen:
        seen = sighting.environment
        how = "flaky" if sighting.flaky else "fails" if sighting.failed else "fixed" if sighting.fixed else "passes"
        rows.append((f"{how} on", f"jax {seen.jax}, jaxlib {seen.jaxlib}, {seen.backend}, {seen.processor}"))
    status = (
        f"fixed in JAX {release}" if (release := fixed_since(finding)) and finding.target.is_jaxs else finding.status
    )
    rows.append(("status", ": ".join(filter(None, (status, finding.status_reason)))))
    rows += [("upstream", link)] if (link := upstream_link(finding)) else []
    yield headline(saved)
    yield from (
        Text.assemble((f"  {label:<10}", "dim"), one_line(text)) for label, text in [*rows, ("file", str(saved.path))]
    )
    yield from (Text(f"  {line}") for line in program_lines(finding.smallest.case))
    yield from (Text(f"  {one_line(line)}") for line in str(finding.repair or "").splitlines())


class Naming(NamedTuple):
    """A result in the caller's terms: the failing element, such as `['w'][0, 2]`, and the leaves by their paths."""

    element: str | None = None
    leaves: Mapping[str, Result] = {}


_UNNAMED = Naming()


def _leaf_lines(leaves: Mapping[str, Result]) -> Iterator[Text]:
    """The gravest first, and among equals those with the fewest digits."""

    def gravity(leaf: Result) -> tuple[int, int, float]:
        return -leaf.verdict.rank, -leaf.severity.rank if leaf.severity else 0, leaf.digits or 0

    counts = Counter(leaf.verdict for leaf in leaves.values())
    yield Text(f"  {len(leaves)} leaves: {', '.join(f'{counts[each]} {each}' for each in Verdict if counts[each])}")
    for path, leaf in sorted(leaves.items(), key=lambda item: gravity(item[1]))[:_MOST_LEAVES]:
        digits = "" if leaf.digits is None else f"{leaf.digits:.1f} digits"
        yield Text(f"    {leaf.verdict:<11}{digits:<13}{one_line(path)}")


def result_lines(case: Case, result: Result, naming: Naming = _UNNAMED) -> Iterator[Text]:
    label = f"{result.verdict}" + (f" ({result.kind}, {result.severity} severity)" if result.failed else "")
    yield Text.assemble((label, _VERDICT_STYLES.get(result.verdict, "bold yellow")), f": {call_text(case)}")
    if result.failed and result.kind:
        evidence, place = result.evidence, ""
        is_one = evidence and evidence.check == "elements" and len(evidence.indices) == 1 and "RMS" not in result.reason
        if evidence and is_one and result.values > 1:
            place = f"at {naming.element or f'flat index {evidence.indices[0]}'}: "
        yield Text(f"  {one_line(place + result.reason)}")
        yield Text(f"  {why_not_rounding(Reproducer.of(case, result), result.kind)}")
        yield from (Text(f"  {one_line(line)}") for line in str(result.explanation or "").splitlines())
    else:
        if result.got is not None and len(naming.leaves) <= _MOST_LEAVES:
            yield Text(f"  got {', '.join(map(array_text, result.outputs))}")
        bound = f": ratio {ratio_text(result.ratio)}, where up to {ratio_text(result.threshold)} passes"
        yield Text(f"  {one_line(result.reason)}{bound if result.verdict is Verdict.PASS and result.threshold else ''}")
    yield from _leaf_lines(naming.leaves) if naming.leaves else ()
