"""Findings that have one cause, in the order that they should be read."""

from collections.abc import Callable, Iterable
from typing import TypeVar

from fuzzer.model import Finding

T = TypeVar("T")


def cause_key(finding: Finding) -> str:
    return finding.cause or finding.id


def _plainness(finding: Finding) -> tuple[int, int, int, str, str]:
    """The shortest name is usually the op that the others call."""
    return -finding.severity.rank, finding.order, len(finding.op), finding.op, finding.id


def by_cause(items: Iterable[T], finding_of: Callable[[T], Finding]) -> list[list[T]]:
    """The most severe groups come first, and each begins with the finding that shows its cause best."""
    groups: dict[str, list[T]] = {}
    for item in sorted(items, key=lambda item: _plainness(finding_of(item))):
        groups.setdefault(cause_key(finding_of(item)), []).append(item)

    def urgency(group: list[T]) -> tuple[int, str, str]:
        first = finding_of(group[0])
        return -first.severity.rank, first.op, first.id

    return sorted(groups.values(), key=urgency)
