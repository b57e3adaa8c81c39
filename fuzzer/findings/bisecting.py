"""Find the releases of JAX where a finding came and went."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum
from itertools import pairwise

from fuzzer.checking.checker import REPLAYING, Checker
from fuzzer.execution.releases import NotInstalled, Releases, release_key
from fuzzer.execution.runner import Unavailable
from fuzzer.execution.runners import Runners
from fuzzer.model import Case, Finding, Kind, UsageError, Verdict, unknown_name
from fuzzer.model.result import WRONG_VALUES

# One cause may give a wrong number in one release and NaN in the next.
_ALIKE = {*WRONG_VALUES, Kind.DEGRADED}
# With no network, say, every release would be skipped in turn.
_MOST_TRIES_WITHOUT_A_VERDICT = 5


class State(StrEnum):
    FAILS = "fails"
    PASSES = "passes"
    SKIPPED = "skipped"


@dataclass(frozen=True)
class Trial:
    release: str
    state: State
    reason: str = ""


@dataclass(frozen=True)
class Change:
    """`change` is "came" or "went". It happened after `before`, in `release` or in one of those `skipped` between."""

    change: str
    before: str
    release: str
    skipped: tuple[str, ...]


def between(releases: list[str], oldest: str | None, newest: str | None) -> list[str]:
    for end in (oldest, newest):
        if end is not None and end not in releases:
            raise unknown_name(f"release of JAX (from {releases[0]} to {releases[-1]}):", end, releases)
    chosen = releases[releases.index(oldest or releases[0]) : releases.index(newest or releases[-1]) + 1]
    if not chosen:
        raise UsageError(f"--from {oldest} is later than --to {newest}")
    return chosen


def _judged(releases: Sequence[str], trials: Mapping[str, Trial]) -> list[int]:
    return [i for i, release in enumerate(releases) if release in trials and trials[release].state is not State.SKIPPED]


def _next_release(releases: Sequence[str], trials: Mapping[str, Trial]) -> str | None:
    judged, tried = _judged(releases, trials), [i for i, release in enumerate(releases) if release in trials]
    if not judged:
        widest = max(pairwise(tried), key=lambda gap: gap[1] - gap[0], default=(0, 0))
        gaps = [widest] if len(tried) < _MOST_TRIES_WITHOUT_A_VERDICT else []
    else:
        gaps = [(a, b) for a, b in pairwise(judged) if trials[releases[a]].state is not trials[releases[b]].state]
        # Where an end was skipped, as before an op was added, look for the outermost release that runs the case.
        gaps += [(a, b) for a, b in pairwise(tried) if b == judged[0] or a == judged[-1]]
    for low, high in gaps:
        if untried := [release for release in releases[low + 1 : high] if release not in trials]:
            return untried[len(untried) // 2]
    return None


def bisect(releases: Sequence[str], hints: Sequence[str], attempt: Callable[[str], Trial]) -> list[Trial]:
    """The trials that were needed, oldest first. `hints` are tried as well as the ends, which may both pass."""
    first = [*(hint for hint in hints if hint in releases), releases[-1], releases[0]]
    trials = {release: attempt(release) for release in dict.fromkeys(first)}
    while release := _next_release(releases, trials):
        trials[release] = attempt(release)
    return [trials[release] for release in releases if release in trials]


def changes(trials: Sequence[Trial]) -> Iterator[Change]:
    judged = [i for i, trial in enumerate(trials) if trial.state is not State.SKIPPED]
    for a, b in pairwise(judged):
        if trials[a].state is not trials[b].state:
            skipped = tuple(trial.release for trial in trials[a + 1 : b])
            change = "came" if trials[b].state is State.FAILS else "went"
            yield Change(change, trials[a].release, trials[b].release, skipped)


def conclusions(trials: Sequence[Trial]) -> Iterator[str]:
    judged = [trial for trial in trials if trial.state is not State.SKIPPED]
    if not judged:
        yield "No release that was tried could judge it."
        return
    first, last = judged[0], judged[-1]
    if all(trial.state is State.PASSES for trial in judged):
        yield f"It fails in none of the releases that were tried, from {first.release} to {last.release}."
    if first.state is State.FAILS:
        which = "in the range" if first is trials[0] else "that could judge it"
        yield f"It fails already in {first.release}, the oldest release {which}."
    for change in changes(trials):
        doubt = f", or in one that was skipped: {', '.join(change.skipped)}" * bool(change.skipped)
        before = "passes" if change.change == "came" else "fails"
        yield f"It {change.change} in JAX {change.release}{doubt} ({change.before} {before})."
    if last.state is State.FAILS:
        which = "in the range" if last is trials[-1] else "that could judge it"
        yield f"It still fails in {last.release}, the newest release {which}."


def releases_seen(finding: Finding, releases: Sequence[str]) -> list[str]:
    """Those in which it was seen, failures first. A nightly build stands for the release that it led to."""
    by_key = {release_key(release): release for release in releases}
    keys = [release_key(each.environment.jax) for each in sorted(finding.seen, key=lambda each: not each.failed)]
    return list(dict.fromkeys(by_key[key] for key in keys if key in by_key))


def try_release(releases: Releases, release: str, cases: Sequence[Case], kind: Kind, timeout: float) -> Trial:
    """It fails if any of the cases does, and passes only if the first does."""
    try:
        with Checker(Runners(timeout, interpreter=releases.interpreter(release)), timeout) as checker:
            if (found := checker.environment(cases[0]).jax) != release:
                return Trial(release, State.SKIPPED, f"its interpreter imports JAX {found}; see PYTHONPATH")
            results = []
            for case in cases:
                results.append(result := checker.check(case, REPLAYING))
                if result.kind is kind or {result.kind, kind} <= _ALIKE:
                    return Trial(release, State.FAILS, result.reason)
    except NotInstalled as error:
        return Trial(release, State.SKIPPED, f"it cannot be installed: {error}")
    except Unavailable as error:
        return Trial(release, State.SKIPPED, f"it does not start: {error.reason}")
    first = results[0]
    if first.verdict is Verdict.PASS:
        return Trial(release, State.PASSES, first.reason)
    why = f"it fails in another way ({first.kind})" if first.failed else first.verdict
    return Trial(release, State.SKIPPED, f"{why}: {first.reason}")
