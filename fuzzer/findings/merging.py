"""What happens when a finding is met again."""

from dataclasses import replace

from fuzzer.findings.life import better_diagnosed, outweighs, regressions, still_failing, with_sightings
from fuzzer.model import Finding, Reproducer, Status
from fuzzer.search.shrinking import CLEAR_MARGIN, strength


def _merit(reproducer: Reproducer) -> tuple[int, int, bool, int]:
    rank, margin = strength(reproducer)
    return rank, -len(reproducer.case.program.layers), margin >= CLEAR_MARGIN / 8, -reproducer.case.size


def is_settled(finding: Finding) -> bool:
    """Whether meeting it again, at no higher severity, could be no news anywhere."""
    return not (finding.status is Status.FIXED or finding.flaky or any(each.fixed for each in finding.seen))


def is_new(stored: Finding, met: Finding) -> bool:
    """It has become more severe, which may be a second cause, or it has been confirmed at last."""
    return not met.flaky and (stored.flaky or met.smallest.severity.rank > stored.smallest.severity.rank)


def is_likely_repeat(known: Finding, met: Finding) -> bool:
    """A failure that time cut short has no true signature. Beside a known one like it, it would be a duplicate."""
    alike = (known.op, known.kind) == (met.op, met.kind) and known.order <= met.order
    is_as_bad = known.smallest.severity.rank >= met.smallest.severity.rank
    return met.cut_short and alike and is_as_bad and is_settled(known)


def merged(stored: Finding, met: Finding) -> Finding:
    """A reproducer is replaced only by a better one, so that a file changes only when there is news."""
    if met.flaky:
        return with_sightings(stored, met.seen) if stored.flaky else stored
    # The reproducers of a fixed or flaky fault may not fail, so the new ones come first.
    renewed = stored.flaky or bool(regressions(stored, met.seen))
    first, second = (met, stored) if renewed else (stored, met)
    by_dtype: dict[str, Reproducer] = {}
    for reproducer in (first.smallest, *first.others, second.smallest, *second.others):
        known = by_dtype.get(reproducer.dtype)
        if known is None or (not renewed and _merit(reproducer) > _merit(known)):
            by_dtype[reproducer.dtype] = reproducer
    smallest = (
        met.smallest
        if renewed
        else max(by_dtype.values(), key=lambda each: (each.severity.rank, each.dtype == "float32"))
    )
    worst = met.worst if renewed or (met.worst.ratio or 0) > 2 * (stored.worst.ratio or 0) else stored.worst
    return replace(
        with_sightings(stored, met.seen),
        smallest=smallest,
        worst=worst,
        others=tuple(each for each in by_dtype.values() if each is not smallest),
        upstream=stored.upstream or met.upstream,
        repair=stored.repair or met.repair,
    ).diagnosed_as(better_diagnosed(stored, met, smallest))


def combined(stored: Finding, other: Finding) -> Finding:
    """Two copies of a finding, each with a history. Where they differ about one environment, `other` is believed."""
    seen = {each.environment: each for each in stored.seen}
    seen |= {each.environment: each for each in other.seen if outweighs(each, seen.get(each.environment, each))}
    seen |= {each.environment: each for each in other.seen if each.environment not in seen}
    both = replace(merged(stored, other), seen=tuple(seen.values()), status=Status.OPEN)
    if any(each.fixed for each in both.seen) and not still_failing(both):
        return replace(both, status=Status.FIXED)
    accepted = next((each for each in (stored, other) if each.status is Status.ACCEPTED), None)
    return replace(both, status=Status.ACCEPTED, status_reason=accepted.status_reason) if accepted else both
