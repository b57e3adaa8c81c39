"""Share the time for plots among the findings. Each profile is one job for the campaign's own workers.

An outline of ten points costs little beyond compiling. So every finding gets an outline before any gets more
than its share of the time, and what is then left goes to finer steps.
"""

import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

from fuzzer.checking.checker import Checker
from fuzzer.errors import UsageError
from fuzzer.model import Kind, Reproducer
from fuzzer.reports.night import Entry, News, Night
from fuzzer.reports.plots.keeping import Kept, subject_of
from fuzzer.reports.plots.measuring import measure
from fuzzer.reports.plots.profile import OUT_OF_TIME, Profile
from fuzzer.targets.loading import from_modules
from fuzzer.workers.jobs import Done, Found, Worker
from fuzzer.workers.pool import Workers

_WITHOUT_SIZE = {
    Kind.HANG: "a hang has no error to measure",
    Kind.CRASH: "a crash has no error to measure",
    Kind.ERROR: "an exception has no error to measure",
    Kind.WRONG_TYPE: "a wrong shape or dtype has no error to measure",
}
# About what compiling and an outline take, and the most that one plot may.
_SECONDS_FOR_ONE = (0.7, 10.0)
# Less than a campaign allows, since a point that is given up costs only itself.
_SECONDS_FOR_A_CALL = 4.0
_WITH_NEWS = (News.NEW, News.REGRESSED, News.FIXED)


@dataclass(frozen=True)
class _Measuring:
    reproducer: Reproducer
    backends: tuple[str]
    seconds: float

    def perform(self, worker: Worker, found: Found) -> Profile | str:
        return measure(Checker(worker.checker.runners, _SECONDS_FOR_A_CALL), self.reproducer, self.seconds)


def _why_none(entry: Entry, night: Night) -> str | None:
    finding = entry.finding
    if reason := _WITHOUT_SIZE.get(finding.kind):
        return reason
    if entry.news is News.SKIPPED:
        # One that only lacked the time for a replay can still be measured.
        backends = {each.backend for each in night.environments} or {"cpu"}
        if finding.smallest.case.backend not in backends:
            return "it was not run here"
    return "no comparison was saved with it" if finding.smallest.evidence is None else None


def _most_wanted_first(night: Night, kept: Kept) -> list[Entry]:
    """News goes first, and the first finding of a cause before its repeats.

    One that gave no plot before is often slow. It goes last, or it would use up the time of every night.
    """
    firsts = {cause.first.finding.id for cause in night.causes}

    def lateness(entry: Entry) -> tuple[bool, ...]:
        return entry.news not in _WITH_NEWS, entry.finding.id in kept.tried, entry.finding.id not in firsts

    return sorted(night.by_urgency, key=lateness)


class _Plotter:
    """Puts what it measures into `answers`, by id."""

    def __init__(
        self, workers: Workers, seconds: float, modules: Sequence[str], answers: dict[str, Profile | str]
    ) -> None:
        self._workers, self._modules, self._answers = workers, modules, answers
        self._deadline = time.monotonic() + seconds

    def outline(self, entries: Sequence[Entry]) -> None:
        (least, most), waiting = _SECONDS_FOR_ONE, [each for each in entries if each.finding.id not in self._answers]
        with_news = sum(entry.news in _WITH_NEWS for entry in waiting)
        for place, entry in enumerate(waiting):
            if not (left := self._seconds_left_for_a_job()):
                break
            # Hundreds of known findings must not thin out the plots of a few new ones.
            sharing = (with_news if place < with_news else len(waiting)) - place
            share = left * self._workers.count / (sharing + 1)
            self._submit(entry, max(min(share - least, most, left / 3), 0))
        self._wait_for(0)

    def refine(self, entries: Sequence[Entry]) -> None:
        for entry in entries:
            profile = self._answers.get(entry.finding.id)
            if isinstance(profile, Profile) and profile.cut_after is not None:
                seconds = min(self._seconds_left_for_a_job() / 3, _SECONDS_FOR_ONE[1])
                # Measuring starts over, which pays only with far more time than it had.
                if seconds > 2 * max(profile.cut_after, _SECONDS_FOR_ONE[0] / 2):
                    self._submit(entry, seconds)
        self._wait_for(0)

    def _wait_for(self, most_busy: int) -> None:
        while self._workers.busy > most_busy and (left := self._deadline - time.monotonic()) > 0:
            self._workers.wait(left)

    def _seconds_left_for_a_job(self) -> float:
        """Once a worker is free. 0 if they are too few for an outline."""
        self._wait_for(self._workers.count - 1)
        left = self._deadline - time.monotonic()
        return left if left >= _SECONDS_FOR_ONE[0] else 0

    def _submit(self, entry: Entry, seconds: float) -> None:
        try:
            smallest = entry.finding.restored(from_modules(self._modules)).smallest
        except UsageError as error:
            self._note(entry, Done(refusal=error))
        else:
            self._workers.submit(_Measuring(smallest, (smallest.case.backend,), seconds), partial(self._note, entry))

    def _note(self, entry: Entry, done: Done) -> None:
        key = entry.finding.id
        if not isinstance(profile := done.answer, Profile):
            self._answers.setdefault(key, done.answer or done.lost or str(done.refusal))
        elif isinstance(earlier := self._answers.get(key), Profile) and len(earlier.points) > len(profile.points):
            self._answers[key] = replace(earlier, cut_after=profile.cut_after)
        else:
            self._answers[key] = replace(profile, subject=subject_of(entry.finding))


def measure_profiles(
    night: Night,
    kept: Kept,
    seconds: float = 0,
    workers: Workers | None = None,
    modules: Sequence[str] = (),
) -> dict[str, Profile | str]:
    """For each finding's id its profile, or why it has none. Those `kept` are at most refined."""
    reasons, unfinished = {entry.finding.id: _why_none(entry, night) for entry in night.entries}, OUT_OF_TIME
    answers: dict[str, Profile | str] = dict(kept.profiles)
    try:
        if workers and seconds > 0:
            wanted = [entry for entry in _most_wanted_first(night, kept) if not reasons[entry.finding.id]]
            plotter = _Plotter(workers, seconds, modules, answers)
            plotter.outline(wanted)
            plotter.refine(wanted)
    except KeyboardInterrupt:
        unfinished = "measuring was interrupted"
    except UsageError as error:
        unfinished = f"measuring could not go on: {error}"
    return {key: answers.get(key) or reason or kept.tried.get(key, unfinished) for key, reason in reasons.items()}
