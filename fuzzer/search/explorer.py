"""One visit to an op: draw a program, judge its cases, shrink what fails in a way not yet seen."""

import time
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from fuzzer.model import Case, Finding, Kind, Result, Sighting, Verdict
from fuzzer.ops.catalogue import find_op
from fuzzer.search.drawing import draw_plan
from fuzzer.search.inputs import inputs_from
from fuzzer.search.programs import Cell
from fuzzer.search.shrinking import SHORT_TIMEOUT, Shrinker
from fuzzer.verdict.judge import Judge
from fuzzer.verdict.signature import signature_of


@dataclass(frozen=True)
class Visit:
    """Plain data that fixes every input. Cases stop at `stop_at` and shrinking at `shrink_until` (monotonic)."""

    op: str
    cell: Cell
    seed: int
    backends: tuple[str, ...] = ("cpu",)
    most_cases: int | None = None
    families: tuple[str, ...] | None = None
    stop_at: float = float("inf")
    shrink_until: float = float("inf")


@dataclass
class Tally:
    """`set_aside` counts cases by op, verdict and reason, for the verdicts that are neither pass nor fail."""

    programs: int = 0
    values: int = 0
    verdicts: Counter[Verdict] = field(default_factory=Counter)
    set_aside: Counter[tuple[str, Verdict, str]] = field(default_factory=Counter)
    cases_by_op: Counter[str] = field(default_factory=Counter)
    judged_by_op: Counter[str] = field(default_factory=Counter)

    @property
    def cases(self) -> int:
        return self.verdicts.total()

    def count(self, op: str, result: Result) -> None:
        self.values += result.values
        self.verdicts[result.verdict] += 1
        self.cases_by_op[op] += 1
        self.judged_by_op[op] += result.verdict is not Verdict.UNCHECKED
        if result.verdict not in (Verdict.PASS, Verdict.FAIL):
            self.set_aside[op, result.verdict, result.reason.partition(" (")[0]] += 1


class Explorer:
    """Hands each finding to `found` at once, so that an interruption loses none."""

    def __init__(self, judge: Judge, tally: Tally, found: Callable[[Finding], None]) -> None:
        self._judge, self._tally, self._found = judge, tally, found
        self._shrunk: set[Any] = set()
        self._hanging: set[str] = set()

    def visit(self, visit: Visit) -> str | None:
        """Returns the reason, if the op has no program in this cell."""
        plan = draw_plan(find_op(visit.op), visit.cell, visit.seed, visit.families)
        if isinstance(plan, str):
            return plan
        program, rows = plan
        self._tally.programs += 1
        backends, done = list(visit.backends), 0
        for row in rows:
            inputs = inputs_from(program, row)
            for backend in list(backends):
                if done == visit.most_cases or time.monotonic() > visit.stop_at:
                    return None
                done += 1
                if not self._try(Case(program, inputs, backend), visit):
                    backends.remove(backend)
        return None

    def _try(self, case: Case, visit: Visit) -> bool:
        """False if more inputs to this program would only say the same again, or wait again."""
        hangs = visit.op in self._hanging
        results = self._judge.survey(case, timeout=min(SHORT_TIMEOUT, self._judge.timeout) if hangs else None)
        first = results[0]
        if hangs and first.kind is Kind.HANG:
            first = Result(Verdict.UNCHECKED, "the op is known to hang, so it was given little time")
            self._tally.count(visit.op, first)
            return False
        self._tally.count(visit.op, first)
        for result in results:
            if result.failed and self._is_unseen(case, result):
                self._shrink(case, result, visit)
        if first.kind is Kind.HANG:
            self._hanging.add(visit.op)
        refused = first.verdict is Verdict.UNCHECKED and first.got is None
        return not refused and first.kind not in (Kind.HANG, Kind.CRASH, Kind.ERROR, Kind.WRONG_TYPE)

    def _is_unseen(self, case: Case, result: Result) -> bool:
        key = (signature_of(case, result), case.program.format.name, result.severity)
        unseen = key not in self._shrunk
        self._shrunk.add(key)
        return unseen

    def _shrink(self, case: Case, result: Result, visit: Visit) -> None:
        shrinker = Shrinker(self._judge, case, result, visit.shrink_until)
        before = signature_of(case, result)
        try:
            shrinker.isolate()
            if signature_of(shrinker.case, shrinker.result) != before and not self._is_unseen(
                shrinker.case, shrinker.result
            ):
                return
            shrinker.finish()
        except KeyboardInterrupt:
            self._found(shrinker.finding())
            raise
        finding = shrinker.finding()
        self._found(replace(finding, seen=self._sightings(finding.smallest.case, visit.backends)))

    def _sightings(self, case: Case, backends: Sequence[str]) -> tuple[Sighting, ...]:
        sightings = [Sighting(self._judge.runners[case.backend].environment, failed=True)]
        for backend in backends:
            if backend != case.backend:
                verdict = self._judge.survey(replace(case, backend=backend))[0].verdict
                if verdict in (Verdict.PASS, Verdict.FAIL):
                    sightings.append(Sighting(self._judge.runners[backend].environment, verdict is Verdict.FAIL))
        return tuple(sightings)
