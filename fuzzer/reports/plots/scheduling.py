"""Share the time for plots among the findings. Each profile is one job for the campaign's own workers."""

import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from fuzzer.checking.checker import Checker
from fuzzer.errors import UsageError
from fuzzer.model import Kind, Reproducer
from fuzzer.reports.night import Entry, News
from fuzzer.reports.plots.measuring import measure
from fuzzer.reports.plots.profile import Profile
from fuzzer.targets.function import from_modules
from fuzzer.workers.jobs import Done, Found, Worker
from fuzzer.workers.pool import Workers

OUT_OF_TIME = "the time for plots ran out first"
_WITHOUT_SIZE = {
    Kind.HANG: "a hang has no error to measure",
    Kind.CRASH: "a crash has no error to measure",
    Kind.ERROR: "an exception has no error to measure",
    Kind.WRONG_TYPE: "a wrong shape or dtype has no error to measure",
}
_SECONDS_FOR_ONE = (0.7, 10.0)
# Less than a campaign allows, since a point that is given up costs only itself.
_SECONDS_FOR_A_CALL = 4.0


@dataclass(frozen=True)
class _Measuring:
    reproducer: Reproducer
    backends: tuple[str]
    seconds: float

    def perform(self, worker: Worker, found: Found) -> Profile | str:
        return measure(Checker(worker.checker.runners, _SECONDS_FOR_A_CALL), self.reproducer, self.seconds)


def _why_none(entry: Entry) -> str | None:
    if entry.news is News.SKIPPED:
        return "it was not run here"
    lacking = "no comparison was saved with it" if entry.finding.smallest.evidence is None else None
    return _WITHOUT_SIZE.get(entry.finding.kind, lacking)


def _wait_for(workers: Workers, most_busy: int, deadline: float) -> None:
    while workers.busy > most_busy and time.monotonic() < deadline:
        workers.wait(deadline - time.monotonic())


def _measure_all(
    entries: Sequence[Entry],
    deadline: float,
    workers: Workers,
    modules: Sequence[str],
    answers: dict[str, Profile | str],
) -> None:
    def note(finding_id: str, done: Done) -> None:
        answers[finding_id] = done.answer or done.lost or str(done.refusal)

    (least, most), waiting = _SECONDS_FOR_ONE, Counter(entry.news for entry in entries)
    for entry in entries:
        _wait_for(workers, workers.count - 1, deadline)
        if (left := deadline - time.monotonic()) < least:
            break
        # Hundreds of known findings must not thin out the plots of a few new ones.
        seconds = min(max(left * workers.count / (waiting[entry.news] + 1), least), most, left / 3)
        waiting[entry.news] -= 1
        try:
            smallest = entry.finding.restored(from_modules(modules)).smallest
        except UsageError as error:
            answers[entry.finding.id] = str(error)
        else:
            workers.submit(_Measuring(smallest, (smallest.case.backend,), seconds), partial(note, entry.finding.id))
    _wait_for(workers, 0, deadline)


def measure_profiles(
    entries: Sequence[Entry], seconds: float = 0, workers: Workers | None = None, modules: Sequence[str] = ()
) -> dict[str, Profile | str]:
    """For each finding's id its profile, or why it has none. Entries are taken in order, until `seconds` are up."""
    reasons, unfinished = {entry.finding.id: _why_none(entry) for entry in entries}, OUT_OF_TIME
    wanted = [entry for entry in entries if not reasons[entry.finding.id]]
    answers: dict[str, Profile | str] = {}
    try:
        if workers and seconds > 0:
            _measure_all(wanted, time.monotonic() + seconds, workers, modules, answers)
    except KeyboardInterrupt:
        unfinished = "measuring was interrupted"
    except UsageError as error:
        unfinished = f"measuring could not go on: {error}"
    return {key: reason or answers.get(key, unfinished) for key, reason in reasons.items()}
