"""Time a blind campaign against one mutant, in processor seconds of this process and its runners.

Starting the command line for each mutant would cost more than most searches do. So the processes stay warm, with
JAX's caches emptied, and each mutant is charged what starting them was measured to cost.
"""

import itertools
import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from benchmarks.mutants.clock import spent
from benchmarks.mutants.mutant import Mutant, is_sound, unmutated
from benchmarks.watching import campaign
from fuzzer.campaign.ledger import Ledger, Listener
from fuzzer.campaign.run import Campaign
from fuzzer.campaign.settings import Settings
from fuzzer.campaign.summary import Summary
from fuzzer.checking.checker import TRYING, Checker
from fuzzer.execution.cases import case_for
from fuzzer.execution.runner import DEFAULT_TIMEOUT
from fuzzer.findings.corpus import Memory, Saved
from fuzzer.model import Case, Finding
from fuzzer.model.result import Kind
from fuzzer.targets.catalogued import catalogued
from fuzzer.workers.jobs import Done, Found, Worker
from fuzzer.workers.pool import InProcess

# The campaign's own limit is by the clock, and must not come first on a busy machine.
_CLOCK_ALLOWANCE = 6
_WARM_UP = "jax.numpy.negative"


@dataclass(frozen=True)
class Hunt:
    """`seconds` is inf for a miss. `artefacts` are failures that the wrapper caused, which never count."""

    seconds: float
    artefacts: tuple[str, ...]


@dataclass(frozen=True)
class _Chore:
    """A job, as that is the way to a worker's runners."""

    action: Callable[[Worker], object]
    backends: tuple[str, ...] = ("cpu",)

    def perform(self, worker: Worker, found: Found) -> None:
        self.action(worker)


class _Over(BaseException):
    """Not an Exception, which a campaign would note and survive."""


class _Watch(Memory, Listener):
    """It is the corpus too, since a listener is not told when a real fault's finding gains the mutant's reproducer."""

    def __init__(self, hunter: "Hunter", mutant: Mutant, limit: float) -> None:
        super().__init__()
        self._checker, self._mutant, self._limit = hunter.checker, mutant, limit
        self._zero, self._first_finding = spent() - hunter.start_up, hunter.confirming
        self._looked_at: set[Any] = set()
        self.seconds, self.artefacts = math.inf, list[str]()

    def on_tick(self) -> None:
        if spent() - self._zero > self._limit:
            raise _Over

    def add(self, met: Finding, *rest: Any) -> Saved:
        self._zero -= 0 if self.findings else self._first_finding
        self.on_tick()
        saved, now = super().add(met, *rest), spent()
        if any(self._shows_the_mutant(each.case) for each in saved.finding.reproducers):
            self.seconds = now - self._zero
            raise _Over
        self._zero += spent() - now
        return saved

    def _shows_the_mutant(self, case: Case) -> bool:
        if case.key in self._looked_at:
            return False
        self._looked_at.add(case.key)
        if not is_sound(self._checker.check(unmutated(case), TRYING)):
            return False
        if not (result := self._checker.check(case, TRYING)).failed:
            return False
        # No edit changes a type, or raises.
        is_artefact = result.kind in (Kind.ERROR, Kind.WRONG_TYPE)
        if is_artefact or self._checker.check(case.changed(target=self._mutant.control), TRYING).failed:
            self.artefacts.append(f"{case.program.transform} in {case.program.dtype}: {result.reason}")
            return False
        return True


class Hunter:
    """`checker` attributes findings, in a runner of its own so that it warms no cache for the search.

    `start_up` is by default the cost of a real run of one case. `confirming` is that of the second runner, which a real
    run starts at its first finding.
    """

    def __init__(self, checker: Checker, start_up: float | None = None) -> None:
        self.checker, self._workers, self._numbers = checker, InProcess(DEFAULT_TIMEOUT), itertools.count()
        if start_up is None:
            start_up = campaign(_WARM_UP, "--cases", 1, "--workers", 0, "--seed", 1)["processor"]
        self.start_up = start_up
        target = catalogued(_WARM_UP)
        self._run(Settings([target], 1, cases=1), Memory(), Listener())
        case, before = case_for(target, [np.float32(1)], {}), spent()
        self._do(lambda worker: worker.confirmer.fails(case))
        self.confirming = spent() - before
        # Its first renewal imports more, which would otherwise fall to whichever mutant came first.
        self._do(lambda worker: worker.confirmer.fails(case))

    def close(self) -> None:
        self._workers.close()

    def hunt(self, mutant: Mutant, seed: int, limit: float) -> Hunt:
        self._do(self._forget)
        watch = _Watch(self, mutant, limit)
        with suppress(_Over):
            self._run(Settings([mutant.target], seed, seconds=_CLOCK_ALLOWANCE * limit), watch, watch)
        return Hunt(watch.seconds, tuple(watch.artefacts))

    def _forget(self, worker: Worker) -> None:
        # A runner answers a text that it has seen before without running it.
        worker.checker.runners["cpu"].ask(f"import jax; jax.clear_caches(); answer = {next(self._numbers)}")

    def _run(self, settings: Settings, corpus: Memory, listener: Listener) -> None:
        summary = Summary(settings.seed)
        Campaign(settings, Ledger(summary, corpus, listener), self._workers).run()
        if summary.signal:
            raise KeyboardInterrupt

    def _do(self, action: Callable[[Worker], object]) -> None:
        def check(done: Done) -> None:
            if trouble := done.refusal or done.lost:
                raise RuntimeError(trouble)

        self._workers.submit(_Chore(action), check)
