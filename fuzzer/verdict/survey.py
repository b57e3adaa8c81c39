"""Judge every example of a problem: screen, then mpmath, then excuses, then typical errors."""

import time
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from fuzzer.model import Case, Verdict
from fuzzer.oracle.deadline import time_limit
from fuzzer.oracle.numbers import OracleGaveUp, to_python
from fuzzer.verdict import excuses
from fuzzer.verdict.elements import Comparison
from fuzzer.verdict.problem import Problem, Ruling
from fuzzer.verdict.residuals import residual_ruling
from fuzzer.verdict.screen import Screen
from fuzzer.verdict.signature import region_of
from fuzzer.verdict.statistics import Statistics
from strategies.formats import Array

# A ratio with its sensitivity costs an evaluation for each input, so `thorough` stops at this many elements.
_THOROUGH_ELEMENTS = 256
_AUDITED_LANES = 2


@dataclass(frozen=True)
class Effort:
    """Seconds of oracle time for one example and for a whole case. `thorough` asks for true ratios."""

    example_seconds: float
    case_seconds: float
    thorough: bool = False


class Survey:
    """`rulings` has every example that did not pass; a failure of the whole case is under None."""

    def __init__(self, problem: Problem, effort: Effort, run_plain: Callable[[Case], Array | None]) -> None:
        self._problem, self._effort = problem, effort
        self._deadline = time.process_time() + effort.case_seconds
        self.rulings: dict[int | None, Ruling] = {}
        self.ratio = 0.0
        self._examples, counts = problem.distinct_examples()
        self._thorough = effort.thorough and len(self._examples) * problem.got.shape[1] <= _THOROUGH_ELEMENTS
        # Rows that have no verdict, and rows that still need one.
        self._skipped = np.zeros(len(self._examples), bool)
        self._open = np.ones(len(self._examples), bool)
        self._exact = np.full((len(self._examples), problem.got.shape[1]), np.nan, problem.got.dtype)
        self._set_aside()
        self._compare(self._screened())
        if problem.is_whole_op and problem.op.residuals:
            for row in np.flatnonzero(self._open).tolist():
                self._settle(row, lambda example: self._excused(example, residual_ruling(problem, example)))
        if not problem.is_exact and not any(ruling.verdict is Verdict.FAIL for ruling in self.rulings.values()):
            statistics = Statistics(problem, self._examples[self._open], self._exact[self._open])
            if ruling := self._limited(lambda: statistics.ruling(run_plain)):
                self.rulings[None] = ruling
        self.values = int(counts[~self._skipped].sum()) * problem.got.shape[1]
        self.passed = int(counts[self._open & ~self._skipped].sum())

    def _limited(self, work: Callable[[], Ruling | None]) -> Ruling | None:
        try:
            if time.process_time() > self._deadline:
                raise TimeoutError(f"the oracle needed more than {self._effort.case_seconds:g} s")
            with time_limit(self._effort.example_seconds):
                return work()
        except (OracleGaveUp, TimeoutError) as error:
            return Ruling(Verdict.UNCHECKED, str(error))

    def _settle(self, row: int, rule: Callable[[int], Ruling | None]) -> Ruling | None:
        ruling = self._limited(lambda: rule(int(self._examples[row])))
        if ruling is not None:
            self._record(row, ruling)
        return ruling

    def _record(self, row: int, ruling: Ruling) -> None:
        if ruling.verdict is Verdict.PASS:
            self.ratio = max(self.ratio, ruling.ratio or 0)
            return
        self.rulings[int(self._examples[row])] = ruling
        self._open[row], self._skipped[row] = False, ruling.verdict is Verdict.UNCHECKED

    def _set_aside(self) -> None:
        problem, rows = self._problem, len(self._examples)
        inputs = [x[self._examples].reshape(rows, -1) for x in problem.stacked]
        self._subnormal = np.any([excuses.subnormals(problem, x).any(1) for x in inputs], axis=0)
        for row in range(rows) if problem.op.condition or not excuses.all_finite(inputs) else ():
            self._settle(row, lambda example: excuses.before_judging(problem, example))
        for row in np.flatnonzero(self._subnormal & self._open).tolist():
            self._record(row, excuses.SUBNORMAL_INPUT)

    def _screened(self) -> Array:
        """For each element, whether mpmath must see it."""
        problem, rows = self._problem, np.flatnonzero(self._open)
        suspect = np.zeros(self._exact.shape, bool)
        suspect[rows] = problem.compared
        if self._thorough or not len(rows):
            return suspect

        def screen_all() -> None:
            screen = Screen(problem, self._examples[rows])
            passed = np.isfinite(screen.ratios) & problem.compared
            if problem.flushes(problem.format):
                # The verdict on a subnormal result is not the screen's to give.
                sizes = abs(screen.values)
                passed &= ~((sizes < problem.format.smallest_normal) & (sizes >= problem.format.smallest_subnormal / 2))
            if problem.split.core.lanewise:
                passed[np.random.default_rng(len(rows)).integers(len(rows), size=_AUDITED_LANES)] = False
            self._exact[rows] = screen.values
            self.ratio = max(self.ratio, float(np.max(screen.ratios, where=passed, initial=0)))
            suspect[rows] &= ~passed

        self._limited(screen_all)
        return suspect

    def _compare(self, suspect: Array) -> None:
        problem = self._problem
        groups: dict[tuple[str, bool], list[tuple[float, int, Comparison]]] = defaultdict(list)

        def triage(row: int, example: int) -> Ruling | None:
            comparison = Comparison(problem, example, np.flatnonzero(suspect[row]).tolist())
            ruling = None if self._thorough else comparison.quick_pass()
            self._keep_values(row, comparison.oracle.rough)
            if ruling is None:
                group = (
                    region_of(problem.case.program, comparison.stored),
                    bool(np.isfinite(problem.got[example]).all()),
                )
                groups[group].append((comparison.rough_error(), row, comparison))
            return ruling

        for row in np.flatnonzero(suspect.any(1)).tolist():
            self._settle(row, partial(triage, row))
        # One failure speaks for its region. The largest error comes first, as it has the highest severity.
        for members in groups.values():
            failed = False
            for _, row, comparison in sorted(members, key=lambda member: -member[0]):
                if failed:
                    self._skipped[row] = True
                    continue
                ruling = self._settle(row, partial(self._full_ruling, row, comparison))
                failed = ruling is not None and ruling.verdict is Verdict.FAIL

    def _keep_values(self, row: int, values: Array) -> None:
        wide = np.array([to_python(y) for y in values], complex)
        self._exact[row] = wide if np.iscomplexobj(self._exact) else wide.real

    def _full_ruling(self, row: int, comparison: Comparison, example: int) -> Ruling:
        ruling = comparison.ruling(true_ratio=self._thorough)
        self._keep_values(row, comparison.oracle.values)
        return self._excused(example, ruling, comparison)

    def _excused(self, example: int, ruling: Ruling, comparison: Comparison | None = None) -> Ruling:
        if ruling.verdict is not Verdict.FAIL:
            return ruling
        oracle = (comparison or Comparison(self._problem, example, ())).oracle
        return excuses.for_failure(self._problem, example, oracle) or ruling
