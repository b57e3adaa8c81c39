"""The jobs that a campaign gives its workers."""

from dataclasses import dataclass, replace
from pathlib import Path

from fuzzer.checking.checker import Checker
from fuzzer.composing.record import PROGRAMS
from fuzzer.execution.inventory import present_ops
from fuzzer.findings.corpus import Saved
from fuzzer.findings.replay import Replayed, from_modules, replay
from fuzzer.model import Environment, Finding, Sighting
from fuzzer.ops.catalogue import find_op
from fuzzer.search.explorer import explore
from fuzzer.search.visits import Report, Visit
from fuzzer.workers.jobs import Bench, Found, Packed


@dataclass(frozen=True)
class Census:
    """A backend's environment, and which of these ops its JAX has."""

    backends: tuple[str]
    ops: tuple[str, ...]

    def perform(self, bench: Bench, found: Found) -> tuple[Environment, set[str]]:
        runner = bench.checker.runners[self.backends[0]]
        listed = [find_op(name) for name in self.ops if name != PROGRAMS.name]
        return runner.environment, {PROGRAMS.name, *present_ops(runner, listed)}


@dataclass(frozen=True)
class Recheck:
    finding: Packed
    backends: tuple[str]
    modules: tuple[str, ...]

    def perform(self, bench: Bench, found: Found) -> tuple[Replayed, str, Sighting | None]:
        saved = Saved(self.finding.unpacked(), Path())
        outcome = replay(bench.checker, saved, self.backends[0], from_modules(self.modules), bench.confirmer)
        return outcome.status, outcome.reason, outcome.sighting


def with_cause(checker: Checker, finding: Finding) -> Finding:
    """One that is unconfirmed or unshrunk is left as it is: time is short, and its cause would be a poor guess."""
    if finding.flaky or finding.cut_short:
        return finding
    from fuzzer.diagnosis.labels import cause_label

    return replace(finding, cause=cause_label(checker, finding))


@dataclass(frozen=True)
class Exploration:
    visit: Visit

    @property
    def backends(self) -> tuple[str, ...]:
        return self.visit.backends

    def perform(self, bench: Bench, found: Found) -> Report:
        def confirm(finding: Finding) -> None:
            function = finding.smallest.case.program.function
            # No other process can get at a function that has no name to import.
            finding = finding if function and not function.is_importable else bench.confirmer.confirmed(finding)
            found(finding)
            # Naming the cause imports JAX and runs more cases, so the finding is safe before that begins.
            found(with_cause(bench.checker, finding))

        return explore(bench.checker, self.visit, confirm)
