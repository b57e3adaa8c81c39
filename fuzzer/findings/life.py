"""The life of a finding. It is open or fixed in each place, which is a backend on a kind of processor."""

from collections.abc import Iterable
from dataclasses import replace

from fuzzer.execution.backends import compiler_of
from fuzzer.execution.releases import release_key
from fuzzer.model import Environment, Finding, Reproducer, Sighting, Status


def _release(environment: Environment) -> tuple[int, ...]:
    return release_key(environment.jax)


def _place(environment: Environment) -> tuple[str, str]:
    return environment.backend, environment.processor


def _history(finding: Finding, here: Environment) -> list[Sighting]:
    """The failures and fixes in this place, from the oldest JAX to the newest."""
    local = (each for each in finding.seen if _place(each.environment) == _place(here))
    return sorted((each for each in local if each.failed or each.fixed), key=lambda each: _release(each.environment))


def is_fixed_in(finding: Finding, here: Environment) -> bool:
    """Whether the last word on this place, up to this release of JAX, is a fix."""
    earlier = [each for each in _history(finding, here) if _release(each.environment) <= _release(here)]
    return bool(earlier) and earlier[-1].fixed


def has_regressed(finding: Finding, here: Environment) -> bool:
    """Whether a failure here is news: it was fixed in this place or in all, on a JAX that is no newer."""
    if any(each.failed and each.environment == here for each in finding.seen):
        return False
    fixes = [_release(each.environment) for each in finding.seen if each.fixed]
    return is_fixed_in(finding, here) or (finding.status is Status.FIXED and min(fixes, default=()) <= _release(here))


def compilers_with(finding: Finding) -> dict[str, bool]:
    """For each compiler that gave it a verdict, whether it has failed there."""
    found: dict[str, bool] = {}
    for each in finding.seen:
        compiler = compiler_of(each.environment.backend)
        found[compiler] = found.get(compiler, False) or each.failed
    return found


def why_not_fixed(finding: Finding, here: Environment) -> str | None:
    """A pass shows a fix only where the fault used to be."""
    history = _history(finding, here)
    elsewhere = next((each.environment for each in finding.seen if each.failed or each.fixed), None)
    if elsewhere and not history:
        return f"it passes here, but was only seen on {elsewhere.backend} with {elsewhere.processor}"
    if history and all(each.flaky for each in history):
        return "it passes this time, but it is flaky"
    if any(each.failed and _release(each.environment) > _release(here) for each in history):
        return "it passes here, but was seen to fail on a later JAX"
    return None


def outweighs(sighting: Sighting, earlier: Sighting) -> bool:
    """A fix and a confirmed failure overrule what went before. A chance failure overrules only a bare pass."""
    return sighting.fixed or (sighting.failed and not (sighting.flaky and (earlier.failed or earlier.fixed)))


def regressions(finding: Finding, sightings: Iterable[Sighting]) -> list[Sighting]:
    return [each for each in sightings if each.failed and not each.flaky and has_regressed(finding, each.environment)]


def with_sightings(finding: Finding, sightings: Iterable[Sighting]) -> Finding:
    """A regression opens it again. It is fixed as a whole once it is fixed in every place where it has failed."""
    latest, sightings = {each.environment: each for each in finding.seen}, list(sightings)
    for sighting in sightings:
        if outweighs(sighting, latest.setdefault(sighting.environment, sighting)):
            latest[sighting.environment] = sighting
    changed = replace(finding, seen=tuple(latest.values()))
    if regressions(finding, sightings):
        return replace(changed, status=Status.OPEN)
    if any(each.fixed for each in sightings) and not still_failing(changed):
        return replace(changed, status=Status.FIXED)
    return changed


def still_failing(finding: Finding) -> list[Environment]:
    """The newest environment of each place where it has not been fixed."""
    last = (_history(finding, each.environment)[-1] for each in finding.seen if each.failed and not each.flaky)
    return list(dict.fromkeys(each.environment for each in last if each.failed))


def fixed_since(finding: Finding) -> str | None:
    """The oldest release of JAX that was seen to have the fix, if it is fixed everywhere."""
    fixes = [each.environment for each in finding.seen if each.fixed and finding.status is Status.FIXED]
    return min(fixes, key=_release).jax if fixes else None


def fails_since(finding: Finding, release: str) -> bool:
    """Whether it has been seen to fail on this release of JAX or a later one."""
    return any(each.failed and _release(each.environment) >= release_key(release) for each in finding.seen)


def last_failing_release(finding: Finding) -> str | None:
    failing = [each.environment for each in finding.seen if each.failed]
    return max(failing, key=_release).jax if failing else None


def better_diagnosed(stored: Finding, met: Finding, smallest: Reproducer) -> Finding:
    """Of two copies, the one whose diagnosis holds for the reproducer that is kept."""
    copies = (met, stored) if smallest.case.key == met.smallest.case.key else (stored, met)
    return max(copies, key=lambda each: (each.harm is not None, each.has_named_cause))


def with_fixes_marked(finding: Finding) -> Finding:
    """A file may say that the whole is fixed, and not which of its passes showed that."""
    if finding.status is not Status.FIXED or any(each.fixed for each in finding.seen):
        return finding
    passes = [each for each in finding.seen if not each.failed]
    fixes = [each for each in passes if _history(finding, each.environment)] or passes[:1]
    return replace(finding, seen=tuple(replace(each, fixed=each in fixes) for each in finding.seen))
