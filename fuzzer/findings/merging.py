"""What happens when a finding is met again."""

from collections.abc import Iterable
from dataclasses import replace

from fuzzer.model import Environment, Finding, Reproducer, Sighting, Status
from fuzzer.search.shrinking import CLEAR_MARGIN, strength


def _merit(reproducer: Reproducer) -> tuple[int, int, bool, int]:
    rank, margin = strength(reproducer)
    return rank, -len(reproducer.case.program.layers), margin >= CLEAR_MARGIN / 8, -reproducer.case.size


def with_sightings(finding: Finding, sightings: Iterable[Sighting]) -> Finding:
    """The latest sighting in each environment is the one that counts."""
    latest = {sighting.environment: sighting for sighting in (*finding.seen, *sightings)}
    return replace(finding, seen=tuple(latest.values()))


def has_regressed(stored: Finding, environment: Environment) -> bool:
    """Whether a failure here is news: it was fixed, and this is not a place that was known still to fail."""
    return stored.status is Status.FIXED and Sighting(environment, failed=True) not in stored.seen


def is_likely_repeat(known: Finding, met: Finding) -> bool:
    """A failure that time cut short has no true signature. Beside a known one like it, it would be a duplicate."""
    alike = (known.op, known.kind) == (met.op, met.kind) and known.order <= met.order
    return met.cut_short and alike and known.severity.rank >= met.severity.rank and known.status is not Status.FIXED


def merged(stored: Finding, met: Finding) -> Finding:
    """A reproducer is replaced only by a better one, so that a file changes only when there is news."""
    regressed = any(has_regressed(stored, sighting.environment) for sighting in met.seen if sighting.failed)
    # The reproducers of a fixed fault may no longer fail, so the new ones come first.
    first, second = (met, stored) if regressed else (stored, met)
    by_dtype: dict[str, Reproducer] = {}
    for reproducer in (first.smallest, *first.others, second.smallest, *second.others):
        known = by_dtype.get(reproducer.dtype)
        if known is None or (not regressed and _merit(reproducer) > _merit(known)):
            by_dtype[reproducer.dtype] = reproducer
    smallest = (
        met.smallest
        if regressed
        else max(by_dtype.values(), key=lambda each: (each.severity.rank, each.dtype == "float32"))
    )
    worst = met.worst if regressed or (met.worst.ratio or 0) > 2 * (stored.worst.ratio or 0) else stored.worst
    return replace(
        with_sightings(stored, met.seen),
        smallest=smallest,
        worst=worst,
        others=tuple(each for each in by_dtype.values() if each is not smallest),
        status=Status.OPEN if regressed else stored.status,
        upstream=stored.upstream or met.upstream,
    )
