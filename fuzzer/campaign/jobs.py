"""The jobs that a campaign gives its workers."""

from dataclasses import dataclass, replace
from pathlib import Path

from fuzzer.checking.checker import Checker
from fuzzer.execution.inventory import present_names
from fuzzer.findings.corpus import Saved
from fuzzer.findings.replay import Replayed, replay
from fuzzer.model import Environment, Finding, Sighting
from fuzzer.search.explorer import explore
from fuzzer.search.visits import Report, Visit
from fuzzer.workers.jobs import Found, Worker


@dataclass(frozen=True)
class Census:
    """A backend's environment, and which of these public names its JAX has."""

    backends: tuple[str]
    names: tuple[str, ...] = ()

    def perform(self, worker: Worker, found: Found) -> tuple[Environment, set[str]]:
        runner = worker.checker.runners[self.backends[0]]
        return runner.environment, present_names(runner, self.names)


@dataclass(frozen=True)
class Recheck:
    """The finding has been restored, so that it can be run."""

    finding: Finding
    backends: tuple[str]

    def perform(self, worker: Worker, found: Found) -> tuple[Replayed, str, Sighting | None]:
        outcome = replay(worker.checker, Saved(self.finding, Path()), self.backends[0], worker.confirmer)
        return outcome.status, outcome.reason, outcome.sighting


def _cause_of(checker: Checker, finding: Finding) -> str:
    """One that is unconfirmed or unshrunk gets none: time is short, and its cause would be a poor guess."""
    if finding.flaky or finding.cut_short or not finding.target.promises_accuracy:
        return ""
    from fuzzer.diagnosis.labels import cause_label

    return cause_label(checker, finding)


@dataclass(frozen=True)
class Exploration:
    visit: Visit

    @property
    def backends(self) -> tuple[str, ...]:
        return self.visit.backends

    def perform(self, worker: Worker, found: Found) -> Report:
        def confirm(finding: Finding) -> None:
            finding = worker.confirmer.confirmed(finding)
            found(stored := finding.stored())
            # Naming the cause imports JAX and runs more cases, so the finding is safe before that begins.
            found(replace(stored, cause=_cause_of(worker.checker, finding)))

        return explore(worker.checker, self.visit, confirm)
