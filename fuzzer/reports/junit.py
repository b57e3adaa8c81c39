"""A night as JUnit XML. It has a failure just where `run` exits with 1, and a pass only for what was seen to pass."""

from collections import Counter, defaultdict
from collections.abc import Mapping
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from fuzzer.model import Status, Verdict
from fuzzer.reports import overview
from fuzzer.reports.cards import Card
from fuzzer.reports.night import News, Night
from fuzzer.reports.wording import one_line


def _add_case(suite: Element, group: str, name: str, outcome: str = "", message: str = "", text: str = "") -> None:
    """XML 1.0 cannot hold most control characters, even escaped, so they become spaces."""
    case = SubElement(suite, "testcase", classname=one_line(group), name=one_line(name), time="0")
    if outcome:
        detail = SubElement(case, outcome, message=one_line(message))
        detail.text = "\n".join(map(one_line, text.split("\n"))) or None


def _add_finding(suite: Element, night: Night, card: Card) -> None:
    entry, finding = card.entry, card.entry.finding
    state = ", ".join(dict.fromkeys([entry.news, f"{finding.severity} severity", *card.labels]))
    seen = f"{card.details['smallest']['call']}: {finding.smallest.reason}"
    group, name = f"findings.{finding.op}", f"{finding.id} {card.details['title']}"
    if night.calls_for_action(entry):
        text = f"{card.snippet}\n# Draft a report: {overview.command('report', entry)}"
        _add_case(suite, group, name, "failure", f"{state}: {seen}", text)
    elif entry.news is News.FIXED and not overview.left_failing(entry):
        _add_case(suite, group, name)
    else:
        why = entry.note or (finding.status_reason if finding.status is Status.ACCEPTED else "") or seen
        _add_case(suite, group, name, "skipped", f"{state}: {why}")


def _add_ops(suite: Element, night: Night) -> None:
    counts: dict[str, Counter[Verdict]] = defaultdict(Counter)
    for (op, _, _, verdict), cases in night.coverage.items():
        counts[op][verdict] += cases
    for op in sorted({*counts, *night.skipped, *night.not_reached}):
        verdicts = counts[op]
        if verdicts[Verdict.PASS] and not verdicts[Verdict.FAIL]:
            _add_case(suite, "ops", op)
            continue
        tally = ", ".join(f"{verdicts[verdict]:,} {verdict}" for verdict in Verdict if verdicts[verdict])
        why = night.skipped.get(op) or tally or "not reached before the end"
        _add_case(suite, "ops", op, "skipped", why + "; see its findings" * bool(verdicts[Verdict.FAIL]))


def _count(element: Element) -> None:
    for key, tag in {"tests": "testcase", "failures": "failure", "errors": "error", "skipped": "skipped"}.items():
        element.set(key, str(sum(1 for _ in element.iter(tag))))


def junit(night: Night, cards: Mapping[str, Card]) -> str:
    root = Element("testsuites", name="jax-numerics-fuzzer", time=f"{night.seconds:.2f}")
    campaign, findings, ops = (SubElement(root, "testsuite", name=name) for name in ("campaign", "findings", "ops"))
    campaign.set("time", f"{night.seconds:.2f}")
    properties = SubElement(campaign, "properties")
    SubElement(properties, "property", name="seed", value=str(night.seed))
    for seen in night.environments:
        SubElement(properties, "property", name="environment", value=overview.environment_text(seen))
    outcome = "error" if overview.checked_nothing(night) else "skipped" if night.interrupted else ""
    _add_case(campaign, "campaign", "ran to its end", outcome, " ".join(overview.cautions(night)[:1]) or "no verdicts")
    SubElement(campaign, "system-err").text = "\n".join(overview.cautions(night))
    for card in cards.values():
        _add_finding(findings, night, card)
    _add_ops(ops, night)
    for element in (root, *root):
        _count(element)
    indent(root)
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{tostring(root, "unicode")}\n'
