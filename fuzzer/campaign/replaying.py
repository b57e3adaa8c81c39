"""Replay many findings on several workers."""

from collections.abc import Callable, Sequence
from contextlib import closing
from functools import partial

from fuzzer.campaign.jobs import Census, Recheck
from fuzzer.execution.runner import DEFAULT_TIMEOUT
from fuzzer.findings.corpus import Saved
from fuzzer.findings.replay import Replay, Replayed
from fuzzer.model import Finding, UsageError
from fuzzer.targets.loading import from_modules
from fuzzer.workers.jobs import Done
from fuzzer.workers.pool import Then, Workers, finish_all, local_workers


def _require(done: Done) -> None:
    if done.refusal:
        raise done.refusal


def submit_recheck(workers: Workers, finding: Finding, backend: str, modules: Sequence[str], then: Then) -> None:
    """A finding about a user's function is refused unless its module is among those that the user has named."""
    try:
        job = Recheck(finding.restored(from_modules(modules)), (backend,))
    except UsageError as error:
        then(Done(refusal=error))
    else:
        workers.submit(job, then)


def replay_all(
    findings: Sequence[Saved],
    backends: Sequence[str],
    modules: tuple[str, ...],
    workers: int,
    timeout: float | None,
    tell: Callable[[Replay, str], object],
) -> list[tuple[Replay, str]]:
    """Each outcome with its backend, which is the finding's own unless some are named. `tell` hears of it at once."""
    wanted = [(saved, name or saved.finding.smallest.case.backend) for saved in findings for name in backends or [""]]
    outcomes, seconds = dict[int, tuple[Replay, str]](), timeout or DEFAULT_TIMEOUT

    def note(place: int, done: Done) -> None:
        saved, backend = wanted[place]
        outcomes[place] = Replay(saved, *done.answer or (Replayed.SKIPPED, str(done.refusal or done.lost))), backend
        tell(*outcomes[place])

    with closing(local_workers(workers, seconds)) as team:
        for backend in backends:
            team.submit(Census((backend,)), _require)
        finish_all(team)
        for place, (saved, backend) in enumerate(wanted):
            submit_recheck(team, saved.finding, backend, modules, partial(note, place))
        finish_all(team)
    return [outcomes[place] for place in sorted(outcomes)]
