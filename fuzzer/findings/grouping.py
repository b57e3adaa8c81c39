"""Findings that have one cause, in the order that they should be read: the most harmful first."""

from collections.abc import Callable, Iterable
from typing import TypeVar

from fuzzer.findings.known import fixed_in
from fuzzer.model import Finding, Status
from fuzzer.model.harm import Harm

T = TypeVar("T")

# What a loss counts for if only rare inputs have it, and a fault that is confined to a point.
_RARE_INPUTS, _ONE_POINT = 0.25, 0.5
# Each thing that a call must have to meet the fault, and that most programs do without, scales its harm by this.
_RARE_CALL = 0.75


def cause_key(finding: Finding) -> str:
    return finding.cause


def harm_score(finding: Finding) -> float:
    """From 0 to 1: the digits lost, scaled by how ordinary the inputs and the call are, and how wide the region is."""
    seen = finding.smallest
    harm = finding.harm or Harm(seen.loss, 0)
    width = 0.5 if harm.width is None else harm.width
    rarities = (
        finding.order > 1,
        finding.op.startswith("jax.scipy."),
        finding.op.startswith("jax.scipy.stats."),
        seen.case.program.format.is_complex,
        any(need.endswith("=") for need in finding.signature.needs),
    )
    loss = max(harm.everyday_loss, harm.loss * _RARE_INPUTS)
    return round(loss * (_ONE_POINT + (1 - _ONE_POINT) * width) * _RARE_CALL ** sum(rarities), 3)


def urgency(finding: Finding) -> tuple[bool, int, bool, float, int, int, str, str]:
    """A key that sorts the worst first. Among equals, the shortest name is usually the op that the others call."""
    is_mended = finding.status is Status.FIXED or fixed_in(finding) is not None
    harm = (-finding.severity.rank, is_mended, -harm_score(finding))
    return finding.status is Status.ACCEPTED, *harm, finding.order, len(finding.op), finding.op, finding.id


def by_cause(items: Iterable[T], finding_of: Callable[[T], Finding]) -> list[list[T]]:
    """The most harmful causes come first, and each begins with its worst finding."""
    groups: dict[str, list[T]] = {}
    for item in sorted(items, key=lambda item: urgency(finding_of(item))):
        groups.setdefault(cause_key(finding_of(item)), []).append(item)
    return list(groups.values())
