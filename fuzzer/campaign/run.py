"""Run a campaign until its time or its cases are spent."""

import math
import signal
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from concurrent.futures.process import BrokenProcessPool
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from typing import Any

from fuzzer.campaign.schedule import Schedule, seed_for
from fuzzer.campaign.workers import InProcess, Pool, Workers
from fuzzer.execution.functions import FunctionOp
from fuzzer.execution.inventory import present_ops
from fuzzer.execution.runner import DEFAULT_TIMEOUT
from fuzzer.findings.corpus import Corpus, Memory, Saved
from fuzzer.model import Finding, Result, Verdict
from fuzzer.ops.record import Op
from fuzzer.search.explorer import Report, Tally, Visit
from fuzzer.search.programs import Cell
from fuzzer.verdict.judge import Judge

_SECONDS_TO_STOP = 5
# An op that has no program in this many cells in a row is left alone.
_MOST_MISFITS = 12


@dataclass(frozen=True)
class Settings:
    """Empty `dtypes` or `stacks` mean all. With neither `seconds` nor `cases` a campaign never ends."""

    ops: Sequence[Op]
    seed: int
    seconds: float | None = 60
    cases: int | None = None
    dtypes: tuple[str, ...] = ()
    stacks: tuple[tuple[str, ...], ...] = ()
    backends: tuple[str, ...] = ("cpu",)
    families: tuple[str, ...] | None = None
    timeout: float = DEFAULT_TIMEOUT
    workers: int = 1


@dataclass
class Summary:
    """`skipped` gives the reason for each op that could not be run at all."""

    settings: Settings
    tally: Tally = field(default_factory=Tally)
    findings: dict[str, Saved] = field(default_factory=dict)
    skipped: dict[str, str] = field(default_factory=dict)
    seconds: float = 0.0
    interrupted: bool = False

    @property
    def not_reached(self) -> list[str]:
        return [
            op.name
            for op in self.settings.ops
            if op.name not in self.tally.judged_by_op and op.name not in self.skipped
        ]


@contextmanager
def _sigterm_interrupts() -> Iterator[None]:
    try:
        previous = signal.signal(signal.SIGTERM, signal.default_int_handler)
    except ValueError:  # Only the main thread may set a handler.
        yield
        return
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, previous)


Progress = Callable[[Summary, str, Saved | None], None]


def run_campaign(settings: Settings, corpus: Corpus | Memory, on_progress: Progress = lambda *_: None) -> Summary:
    """`on_progress` hears of each op as it is visited, and of each finding when it is first met."""
    campaign = _Campaign(settings, corpus, on_progress)
    with _sigterm_interrupts(), Judge(timeout=settings.timeout) as judge:
        campaign.run(judge)
    return campaign.summary


class _Campaign:
    def __init__(self, settings: Settings, corpus: Corpus | Memory, on_progress: Progress) -> None:
        self.summary, self._settings = Summary(settings), settings
        self._corpus, self._on_progress = corpus, on_progress
        self._start = time.monotonic()
        self._functions = {op.name: op for op in settings.ops if isinstance(op, FunctionOp)}
        self._seen: defaultdict[str, frozenset[Any]] = defaultdict(frozenset)
        self._misfits: Counter[str] = Counter()
        self._running: dict[Future[Report], Visit] = {}
        # Cases that have been handed out and may not yet be in the tally.
        self._promised = 0

    def run(self, judge: Judge) -> None:
        settings = self._settings
        # Tracing has started JAX in this process, which must then not fork.
        alone = settings.workers == 1 or bool(self._functions)
        workers: Workers = InProcess(judge, self._save) if alone else Pool(settings.workers, settings.timeout)
        try:
            if listed := [op for op in settings.ops if op.name not in self._functions]:
                present = set.union(*(present_ops(judge.runners[name], listed) for name in settings.backends))
                self.summary.skipped = {op.name: "this JAX lacks it" for op in listed if op.name not in present}
            if not alone:
                judge.runners.close()
            self._visit_all(workers)
        except KeyboardInterrupt:
            self.summary.interrupted = True
            workers.interrupt()
            with suppress(KeyboardInterrupt):
                for future in wait(self._running, timeout=_SECONDS_TO_STOP).done:
                    self._take_in(future)
        finally:
            workers.close()
            self.summary.seconds = time.monotonic() - self._start

    @property
    def _seconds_left(self) -> float:
        return (self._settings.seconds or math.inf) - (time.monotonic() - self._start)

    def _visit_all(self, workers: Workers) -> None:
        settings = self._settings
        schedule = Schedule(
            [op for op in settings.ops if op.name not in self.summary.skipped],
            settings.dtypes,
            settings.stacks,
            settings.seed,
        )
        self.summary.skipped |= {op.name: f"it takes only {', '.join(op.dtypes)}" for op in schedule.unusable}
        while (
            self._seconds_left > 0
            and self.summary.tally.cases < (settings.cases or math.inf)
            and (turn := schedule.next_turn())
        ):
            op, number, cell = turn
            # For a set number of cases, each visit must know all that the op's earlier ones saw, whatever the timing.
            while len(self._running) >= workers.count or (settings.cases and self._must_wait(op)):
                self._wait(schedule)
            if op in self.summary.skipped:
                schedule.drop(op)
            elif self._promised < (settings.cases or math.inf) and self._seconds_left > 0:
                self._on_progress(self.summary, op, None)
                visit = self._visit(op, number, cell)
                self._running[workers.submit(visit)] = visit
                if workers.count == 1:
                    self._wait(schedule)
        while self._running:
            self._wait(schedule)

    def _must_wait(self, op: str) -> bool:
        if not self._running:
            return False
        return self._promised == self._settings.cases or any(visit.op == op for visit in self._running.values())

    def _visit(self, op: str, number: int, cell: Cell) -> Visit:
        settings = self._settings
        visit = Visit(
            op, cell, seed_for(settings.seed, op, number), settings.backends, settings.families, self._seen[op]
        )
        visit = replace(visit, function=self._functions.get(op))
        if settings.cases:
            share = min(12 * len(settings.backends), settings.cases - self._promised)
            self._promised += share
            visit = replace(visit, most_cases=share)
        # A failure that is met at the last moment is still worth shrinking.
        return replace(visit, seconds=self._seconds_left, grace=max(10, (settings.seconds or 0) / 20))

    def _wait(self, schedule: Schedule) -> None:
        for future in wait(self._running, timeout=1, return_when=FIRST_COMPLETED).done:
            visit = self._running[future]
            report = self._take_in(future)
            if report and report.interrupted:
                raise KeyboardInterrupt
            if report:
                schedule.learn(visit.op, visit.cell, report, timed=not self._settings.cases)
        if self._promised == self._settings.cases and not self._running:
            # Visits that stopped early have left some cases over.
            self._promised = self.summary.tally.cases

    def _take_in(self, future: Future[Report]) -> Report | None:
        visit, tally = self._running.pop(future), self.summary.tally
        try:
            report = future.result()
        except BrokenProcessPool:
            tally.count(visit.op, Result(Verdict.UNCHECKED, "a worker process died during the visit"))
            return None
        except KeyboardInterrupt:
            return None
        for finding in report.findings:
            self._save(finding)
        tally.add(report.tally)
        self._seen[visit.op] |= report.seen
        self._misfits[visit.op] = self._misfits[visit.op] + 1 if report.misfit else 0
        if report.misfit and self._misfits[visit.op] >= _MOST_MISFITS and visit.op not in tally.cases_by_op:
            self.summary.skipped[visit.op] = report.misfit
        return report

    def _save(self, finding: Finding) -> None:
        earlier = self.summary.findings.get(finding.id)
        self.summary.findings[finding.id] = saved = self._corpus.add(finding).after(earlier)
        if earlier is None:
            self._on_progress(self.summary, finding.signature.op, saved)
