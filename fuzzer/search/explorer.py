"""One visit to an op: draw a program, judge its cases, shrink what fails in a way not yet seen."""

import itertools
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

from fuzzer.errors import UsageError, own_fault
from fuzzer.model import Case, Finding, Kind, Result, Sighting, Verdict
from fuzzer.ops.catalogue import find_op
from fuzzer.ops.record import Op
from fuzzer.search.drawing import draw_plan
from fuzzer.search.inputs import inputs_from
from fuzzer.search.programs import Cell
from fuzzer.search.shrinking import CLEAR_MARGIN, SHORT_TIMEOUT, Shrinker, strength
from fuzzer.verdict.judge import Judge
from fuzzer.verdict.signature import signature_of

_HANGS = "hangs"


@dataclass(frozen=True)
class Visit:
    """Plain data that fixes every input. `seen` holds what earlier visits to this op have shrunk already.

    No case starts after `seconds`, and shrinking stops `grace` seconds after that.
    """

    op: str
    cell: Cell
    seed: int
    backends: tuple[str, ...] = ("cpu",)
    families: tuple[str, ...] | None = None
    seen: frozenset[Any] = frozenset()
    most_cases: int | None = None
    seconds: float = float("inf")
    grace: float = 0
    # The op's record, if it is not in the catalogue.
    function: Op | None = None
    # Cases to judge, in place of drawn ones.
    given: tuple[Case, ...] = ()
    # How many visits the op has had, and the corpus's findings about it.
    number: int = 0
    known: tuple[Finding, ...] = ()


@dataclass
class Tally:
    """`set_aside` counts cases by op, verdict and reason, for the verdicts that are neither pass nor fail.

    `coverage` counts them by op, dtype, transform and verdict.
    """

    programs: int = 0
    values: int = 0
    values_left_out: int = 0
    examples_passed: int = 0
    verdicts: Counter[Verdict] = field(default_factory=Counter)
    set_aside: Counter[tuple[str, Verdict, str]] = field(default_factory=Counter)
    cases_by_op: Counter[str] = field(default_factory=Counter)
    judged_by_op: Counter[str] = field(default_factory=Counter)
    coverage: Counter[tuple[str, str, str, Verdict]] = field(default_factory=Counter)

    @property
    def cases(self) -> int:
        return self.verdicts.total()

    def count(self, op: str, result: Result, case: Case | None = None) -> None:
        if case is not None:
            self.coverage[op, case.program.format.name, case.program.transform, result.verdict] += 1
        self.values += result.values
        self.values_left_out += result.left_out
        self.examples_passed += result.passed
        self.verdicts[result.verdict] += 1
        self.cases_by_op[op] += 1
        self.judged_by_op[op] += result.verdict is not Verdict.UNCHECKED
        if result.verdict not in (Verdict.PASS, Verdict.FAIL):
            self.set_aside[op, result.verdict, result.reason.partition(" (")[0]] += 1

    def add(self, other: "Tally") -> None:
        for name, value in vars(other).items():
            setattr(
                self,
                name,
                getattr(self, name).__iadd__(value) if isinstance(value, Counter) else getattr(self, name) + value,
            )


@dataclass
class Report:
    """What a visit saw. `misfit` says why the op has no program in that cell.

    `met` has the ids of known findings that were met again. A promising visit found something, or nearly did.
    """

    seen: set[Any]
    tally: Tally = field(default_factory=Tally)
    findings: list[Finding] = field(default_factory=list)
    misfit: str | None = None
    interrupted: bool = False
    met: set[str] = field(default_factory=set)
    is_promising: bool = False
    seconds: float = 0.0


def explore(judge: Judge, visit: Visit, found: Callable[[Finding], object] | None = None) -> Report:
    """Findings go to `found` at once, or else into the report. Ctrl-C ends the visit and loses none."""
    explorer, start = _Explorer(judge, visit, found), time.monotonic()
    try:
        explorer.run()
    except KeyboardInterrupt:
        explorer.report.interrupted = True
    except UsageError:
        raise
    except Exception as error:
        # One bad program must not end a night's campaign.
        explorer.report.tally.count(visit.op, Result(Verdict.UNCHECKED, own_fault(error)))
    explorer.report.seconds = time.monotonic() - start
    return explorer.report


class _Explorer:
    def __init__(self, judge: Judge, visit: Visit, found: Callable[[Finding], object] | None) -> None:
        self._judge, self._visit = judge, visit
        self._stop_at = time.monotonic() + visit.seconds
        self.report = Report(set(visit.seen))
        self._found = found or self.report.findings.append

    def run(self) -> None:
        if self._visit.given:
            for case in itertools.takewhile(lambda _: not self._is_over(), self._visit.given):
                self._try(case)
            return
        visit = self._visit
        plan = draw_plan(visit.function or find_op(visit.op), visit.cell, visit.seed, visit.families)
        if isinstance(plan, str):
            self.report.misfit = plan
            return
        program, rows = plan
        self.report.tally.programs += 1
        backends = list(self._visit.backends)
        for row in rows:
            inputs = inputs_from(program, row) if backends else ()
            for backend in list(backends):
                if self._is_over():
                    return
                if not self._try(Case(program, inputs, backend)):
                    backends.remove(backend)

    def _is_over(self) -> bool:
        return self.report.tally.cases == self._visit.most_cases or time.monotonic() > self._stop_at

    def _try(self, case: Case) -> bool:
        """False if more inputs to this program would only say the same again, or wait again."""
        hangs = _HANGS in self.report.seen
        results = self._judge.survey(case, timeout=min(SHORT_TIMEOUT, self._judge.timeout) if hangs else None)
        if hangs and results[0].kind is Kind.HANG:
            results = [Result(Verdict.UNCHECKED, "the op is known to hang, so it was given little time")]
        first = results[0]
        self.report.tally.count(self._visit.op, first, case)
        for result in results:
            if result.failed and self._is_unseen(case, result):
                self._shrink(case, result)
        if first.kind is Kind.HANG:
            self.report.seen.add(_HANGS)
        return not (first.verdict is Verdict.UNCHECKED and not first.values) and first.got is not None

    def _is_unseen(self, case: Case, result: Result) -> bool:
        """True also for a stronger failure than has been shrunk so far, which makes a better reproducer."""
        rank, margin = strength(result)
        level, key = 2 * rank + (margin >= CLEAR_MARGIN), (signature_of(case, result), case.program.format.name)
        unseen = (key, level) not in self.report.seen
        self.report.seen.update((key, weaker) for weaker in range(level + 1))
        return unseen

    def _shrink(self, case: Case, result: Result) -> None:
        shrinker = Shrinker(self._judge, case, result, self._stop_at + self._visit.grace)
        try:
            shrinker.isolate()
            changed = signature_of(shrinker.case, shrinker.result) != signature_of(case, result)
            if changed and not self._is_unseen(shrinker.case, shrinker.result):
                return
            shrinker.finish()
            finding = shrinker.finding()
            self._found(replace(finding, seen=self._sightings(finding.smallest.case, self._visit.backends)))
        except KeyboardInterrupt:
            finding = shrinker.finding()
            self._found(replace(finding, seen=(Sighting(self._judge.environment(case), failed=True),)))
            raise

    def _sightings(self, case: Case, backends: tuple[str, ...]) -> tuple[Sighting, ...]:
        sightings = [Sighting(self._judge.environment(case), failed=True)]
        for backend in backends:
            if backend != case.backend:
                verdict = self._judge.survey(replace(case, backend=backend))[0].verdict
                if verdict in (Verdict.PASS, Verdict.FAIL):
                    sightings.append(
                        Sighting(self._judge.environment(replace(case, backend=backend)), verdict is Verdict.FAIL)
                    )
        return tuple(sightings)
