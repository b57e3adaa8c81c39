"""Judge every example of a problem: screen, then mpmath, then excuses, then typical errors."""

import math
import time
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from fuzzer.errors import own_fault
from fuzzer.model import Case, Kind, Verdict
from fuzzer.ops.record import Bound
from fuzzer.oracle.deadline import time_limit
from fuzzer.oracle.numbers import OracleGaveUp, to_python
from fuzzer.verdict import excuses
from fuzzer.verdict.conditioning import singular
from fuzzer.verdict.elements import Comparison
from fuzzer.verdict.large import is_large, large_ruling
from fuzzer.verdict.problem import Problem, Ruling
from fuzzer.verdict.residuals import residual_ruling
from fuzzer.verdict.sampling import chosen_lanes
from fuzzer.verdict.screen import NEAR_SHARE, Screen
from fuzzer.verdict.signature import region_of
from fuzzer.verdict.statistics import ENOUGH_OUTPUTS, Statistics
from strategies.formats import Array, is_float

# A ratio with its sensitivity costs an evaluation for each input, so `thorough` stops at this many elements.
_THOROUGH_ELEMENTS = 256
_AUDITED_LANES = 2
_MOST_NEAR_MISSES = 8
# A relative error past this is more than reduced precision would cause.
_SLIGHT = 2.0**-6
_MOST_FOR_STATISTICS = 64


@dataclass(frozen=True)
class Effort:
    """Seconds of oracle time for one example and for a whole case. `thorough` asks for true ratios.

    With `most_lanes`, mpmath sees only so many of the lanes that the screen leaves; the others get no verdict.
    `hasty` takes a gross error for a failure without confirming it, so its failures are only guesses.
    """

    example_seconds: float
    case_seconds: float
    thorough: bool = False
    most_lanes: int | None = None
    hasty: bool = False


class Survey:
    """`rulings` has examples that did not pass; a failure of the whole case is under None."""

    def __init__(self, problem: Problem, effort: Effort, run_plain: Callable[[Case], Array | None]) -> None:
        self._problem, self._effort = problem, effort
        self._deadline = time.process_time() + effort.case_seconds
        self.rulings: dict[int | None, Ruling] = {}
        self.ratio = 0.0
        count, size = problem.got.shape
        self._thorough = effort.thorough and count * max(size, problem.work) <= _THOROUGH_ELEMENTS
        # Examples that get no verdict, and those that have not been ruled anything but a pass.
        self._skipped, self._open = np.zeros(count, bool), np.ones(count, bool)
        self._exact = np.full((count, size), np.nan, problem.got.dtype)
        self._ratios = np.zeros(count)
        self.near_misses: tuple[int, ...] = ()
        self.nearness = 0.0
        self._twins: list[tuple[Array, Array]] = []
        if not problem.split.core.lanewise:
            self._merge_twins(np.arange(count))
        self._set_aside()
        if is_large(problem) and count * size >= ENOUGH_OUTPUTS and count > 4 and self._is_slightly_degraded(run_plain):
            self.values, self.passed = min(count, ENOUGH_OUTPUTS) * size, 0
            return
        self._compare(self._screened())
        if problem.is_whole_op and problem.op.residuals:
            for row in np.flatnonzero(self._open).tolist():
                self._settle(row, lambda example: self._excused(example, residual_ruling(problem, example)))
        has_failed = any(ruling.verdict is Verdict.FAIL for ruling in self.rulings.values())
        if not problem.is_exact and not has_failed and (ruling := self._typical_errors(run_plain)):
            self.rulings[None] = ruling
        if problem.traced is not None:
            self._record_all(self._subnormal, excuses.SUBNORMAL_INPUT)
        for rows, originals in self._twins:
            self._open[rows], self._skipped[rows] = self._open[originals], self._skipped[originals]
        self.values = int(count - self._skipped.sum()) * size
        self.passed = int((self._open & ~self._skipped).sum())
        self._note_near_misses()

    def _note_near_misses(self) -> None:
        # A pass by finite perturbation has the threshold for its ratio, and is near a pole or a kink, not a fault.
        threshold = self._problem.threshold
        near = np.flatnonzero(self._ratios > NEAR_SHARE * threshold)
        near = near[self._open[near] & (self._ratios[near] < threshold)]
        if len(near):
            near = near[np.argsort(-self._ratios[near], kind="stable")[:_MOST_NEAR_MISSES]]
            self.near_misses, self.nearness = tuple(near.tolist()), float(self._ratios[near[0]]) / threshold

    def _is_slightly_degraded(self, run_plain: Callable[[Case], Array | None]) -> bool:
        """Products of reduced precision make every example suspect, and each large one takes a second to bound."""

        def estimate() -> None:
            rows = np.flatnonzero(self._open)[:ENOUGH_OUTPUTS]
            self._exact[rows] = Screen(self._problem, rows, perturbing=False).values

        self._limited(estimate)
        ruling = self._typical_errors(run_plain)
        if ruling and ruling.kind is Kind.DEGRADED and (ruling.ratio or 0) * self._problem.roundoff < _SLIGHT:
            self.rulings[None] = ruling
        return None in self.rulings

    def _typical_errors(self, run_plain: Callable[[Case], Array | None]) -> Ruling | None:
        rows = np.flatnonzero(self._open[:_MOST_FOR_STATISTICS] & ~self._skipped[:_MOST_FOR_STATISTICS])
        if is_large(self._problem):
            rows = rows[: max(4, math.ceil(ENOUGH_OUTPUTS / self._exact.shape[1]))]
        return self._limited(lambda: Statistics(self._problem, rows, self._exact[rows]).ruling(run_plain))

    def _merge_twins(self, rows: Array) -> None:
        """Of examples that are equal bit for bit, one is judged, and the rest take its verdict at the end."""
        if len(rows) > 1:
            first, sets = self._problem.distinct(rows)
            self._twins.append((rows, rows[first][sets]))
            self._open[np.delete(rows, first)] = False

    def _limited(self, work: Callable[[], Ruling | None]) -> Ruling | None:
        try:
            if time.process_time() > self._deadline:
                raise TimeoutError(f"the oracle needed more than {self._effort.case_seconds:g} s")
            with time_limit(self._effort.example_seconds):
                return work()
        except (OracleGaveUp, TimeoutError) as error:
            return Ruling(Verdict.UNCHECKED, str(error))
        except Exception as error:
            return Ruling(Verdict.UNCHECKED, own_fault(error))

    def _settle(self, row: int, rule: Callable[[int], Ruling | None]) -> Ruling | None:
        ruling = self._limited(lambda: rule(row))
        if ruling is not None:
            self._record(row, ruling)
        return ruling

    def _record(self, row: int, ruling: Ruling) -> None:
        if ruling.verdict is Verdict.PASS:
            self.ratio = max(self.ratio, ruling.ratio or 0)
            self._ratios[row] = self._ratios[row] or ruling.ratio or 0
            return
        self.rulings[row] = ruling
        self._open[row], self._skipped[row] = False, ruling.verdict is Verdict.UNCHECKED

    def _record_all(self, marked: Any, ruling: Ruling) -> None:
        if (marked := marked & self._open).any():
            self._record(int(marked.argmax()), ruling)
            self._open &= ~marked

    def _set_aside(self) -> None:
        problem = self._problem
        inputs = [x.reshape(len(x), -1) for x in problem.stacked if x.size and is_float(x.dtype)]
        # An array's derivative can exist beside a NaN or a masked inf. JAX promises nothing for complex infinities.
        needs_finite = problem.op.bound is Bound.NORMWISE or (problem.order and problem.op.is_elementwise)
        for x in inputs:
            if needs_finite or (x.dtype.kind == "c" and not problem.is_exact):
                self._record_all(~np.isfinite(x).all(1), excuses.NON_FINITE_INPUT)
        for row in np.flatnonzero(self._open).tolist() if problem.op.condition else ():
            self._settle(row, partial(singular, problem))
        self._subnormal = np.any([excuses.subnormals(problem, x).any(1) for x in inputs], axis=0)
        if problem.traced is None and inputs:
            self._record_all(self._subnormal, excuses.SUBNORMAL_INPUT)

    def _screened(self) -> Array:
        """For each element, whether mpmath must see it."""
        problem, rows = self._problem, np.flatnonzero(self._open)
        suspect = self._open[:, None] & problem.compared
        if self._thorough or not len(rows):
            return suspect

        def screen_all() -> None:
            screen, where = Screen(problem, rows), slice(None) if len(rows) == len(suspect) else rows
            self._exact[where] = screen.values
            suspect[where] &= (left := np.isinf(screen.ratios))
            passed = np.where(left, 0, screen.ratios)
            self._ratios[where] = passed[:, 0] if passed.shape[1] == 1 else passed.max(1)
            self.ratio = max(self.ratio, float(self._ratios.max()))

        self._limited(screen_all)
        if problem.flushes(problem.format):
            sizes = abs(self._exact)
            subnormal = (sizes < problem.format.smallest_normal) & (sizes > problem.format.smallest_subnormal / 2)
            self._record_all((subnormal & problem.compared).any(1) & ~suspect.any(1), excuses.SUBNORMAL_RESULT)
        if problem.split.core.lanewise:
            self._sample(suspect)
        return suspect

    def _sample(self, suspect: Array) -> None:
        lanes, most = np.flatnonzero(suspect.any(1)), self._effort.most_lanes
        if most is not None and len(lanes) > most:
            left_out = np.delete(lanes, chosen_lanes(self._problem, lanes, self._exact[lanes], most))
            self._skipped[left_out], suspect[left_out] = True, False
        self._merge_twins(np.flatnonzero(suspect.any(1)))
        audited = np.random.default_rng(len(lanes)).integers(len(suspect), size=_AUDITED_LANES)
        suspect[audited[~self._skipped[audited]]] = self._problem.compared
        suspect &= self._open[:, None]

    def _compare(self, suspect: Array) -> None:
        problem = self._problem
        groups: dict[tuple[str, bool], list[tuple[float, int, Comparison]]] = defaultdict(list)

        def triage(row: int) -> Ruling | None:
            elements = np.flatnonzero(suspect[row]).tolist()
            if is_large(problem) and (ruling := large_ruling(problem, row, elements)):
                return self._excused(row, ruling)
            comparison = Comparison(problem, row, elements, hasty=self._effort.hasty)
            ruling = None if self._thorough else comparison.quick_pass()
            self._keep_values(row, comparison.oracle.rough)
            if ruling is None:
                group = (
                    region_of(problem.case.program, comparison.stored),
                    bool(np.isfinite(problem.got[row]).all()),
                )
                groups[group].append((comparison.rough_error(), row, comparison))
            return ruling

        for row in np.flatnonzero(suspect.any(1)).tolist():
            ruling = self._settle(row, triage)
            if ruling is not None and ruling.verdict is Verdict.FAIL:
                # Only a large example fails so soon, and each further one would cost seconds.
                self._skipped[row + 1 :] |= suspect[row + 1 :].any(1)
                break
        # One failure speaks for its region. The largest error comes first, as it has the highest severity.
        for members in groups.values():
            failed = False
            for _, row, comparison in sorted(members, key=lambda member: -member[0]):
                if failed:
                    self._skipped[row] = True
                    continue
                ruling = self._settle(row, partial(self._full_ruling, comparison))
                failed = ruling is not None and ruling.verdict is Verdict.FAIL

    def _keep_values(self, row: int, values: Array) -> None:
        wide = np.array([to_python(y) for y in values], complex)
        self._exact[row] = wide if np.iscomplexobj(self._exact) else wide.real

    def _full_ruling(self, comparison: Comparison, row: int) -> Ruling:
        ruling = comparison.ruling(true_ratio=self._thorough)
        self._keep_values(row, comparison.oracle.values)
        return self._excused(row, ruling, comparison)

    def _excused(self, example: int, ruling: Ruling, comparison: Comparison | None = None) -> Ruling:
        if ruling.verdict is not Verdict.FAIL:
            return ruling
        oracle = (comparison or Comparison(self._problem, example, ())).oracle
        return excuses.for_failure(self._problem, example, oracle) or ruling
