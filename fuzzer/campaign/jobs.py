"""The jobs that a campaign gives its workers."""

from dataclasses import dataclass
from pathlib import Path

from fuzzer.execution.inventory import present_names
from fuzzer.findings.corpus import Saved
from fuzzer.findings.diagnosing import diagnosed_in_campaign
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
            found(stored.diagnosed_as(diagnosed_in_campaign(worker.checker, finding)))

        return explore(worker.checker, self.visit, confirm)
