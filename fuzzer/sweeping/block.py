"""A verdict for each input of one block.

The screen passes most. The rest fall into stretches that look alike to float64. The judge sees a sample of each,
with its extremes, and the stretch is halved until a sample is of one mind. A pass spreads from a sample only where
float64 found every lane right as well, so that a narrow fault cannot hide between two samples.
"""

import math
from contextlib import suppress

import numpy as np

from fuzzer.checking.checker import Checker
from fuzzer.execution.staging import staged
from fuzzer.model import Case, Kind, Result, Verdict
from fuzzer.model.digits import element_text
from fuzzer.model.result import WRONG_VALUES
from fuzzer.oracle.deadline import time_limit
from fuzzer.oracle.evaluation import WORKING_BITS
from fuzzer.oracle.numbers import OracleGaveUp, as_text, mp, to_python
from fuzzer.sweeping.estimates import Estimates
from fuzzer.sweeping.intervals import MOST_OF_A_KIND, Interval
from fuzzer.sweeping.plan import Plan
from fuzzer.sweeping.positions import position_of
from fuzzer.sweeping.totals import Basis, Peak, Totals, bin_width
from fuzzer.verdict.element_error import element_error
from fuzzer.verdict.elements import passes_at_once
from fuzzer.verdict.example import Example
from fuzzer.verdict.verdicts import Effort
from strategies.formats import Array, widen

EFFORT = Effort(example_seconds=10, case_seconds=20, thorough=True)
_VERDICTS, _BASES = list(Verdict), list(Basis)
_PASS, _FAIL = Verdict.PASS.rank, Verdict.FAIL.rank
_PEAK_ATTEMPTS = 8
# Enough to find a few places where float64 stops measuring errors well, and too few to chase noise.
_SPLITS_FOR_ERRORS = 16
_UNINFORMED = "float64 cannot vouch for these results, and they are too many for mpmath; narrow the --range"


def sweep_block(checker: Checker, plan: Plan, positions: range) -> Totals:
    case = plan.case(positions)
    outcome = None if staged(case.program).semantics.unchecked else checker.run(case)
    if outcome is None or outcome.problem:
        # The judge runs the case again, and tells a refusal from a fault.
        return _without_values(checker, plan, positions, checker.results(case)[0])
    if [y.shape for y in outcome.outputs] != [(len(positions),)]:
        return _without_values(checker, plan, positions, checker.judge_outputs(case, outcome.outputs)[0])
    first = checker.judge_outputs(_lane_of(case, 0), [outcome.outputs[0][:1]], EFFORT)[0]
    if first.kind is Kind.WRONG_TYPE:
        return _without_values(checker, plan, positions, first)
    with mp.workprec(WORKING_BITS), np.errstate(all="ignore"):
        try:
            with time_limit(max(plan.timeout, EFFORT.case_seconds)):
                block = Block(checker, plan, np.arange(positions.start, positions.stop), case, outcome.outputs[0])
        except (OracleGaveUp, TimeoutError) as error:
            return _without_values(checker, plan, positions, Result(Verdict.UNCHECKED, str(error)))
        return block.totals()


def _lane_of(case: Case, lane: int) -> Case:
    return case.changed([x[lane : lane + 1] for x in case.inputs])


def _without_values(checker: Checker, plan: Plan, positions: range, result: Result) -> Totals:
    """A call that fails as a whole is one failure, somewhere among its inputs."""
    if result.kind in (Kind.ERROR, Kind.WRONG_TYPE):
        # A NaN among the block's inputs would make light of a fault that needs none.
        nearest_one = min(max(position_of(1, plan.format), plan.positions[0]), plan.positions[-1])
        alone = checker.check(plan.case(range(nearest_one, nearest_one + 1)))
        result = alone if alone.kind is result.kind else result
    totals, failed = Totals(halted=result.reason), result.kind not in (None, *WRONG_VALUES)
    totals.counts[Verdict.UNCHECKED, Basis.NOTHING] = len(positions) - failed
    if failed and result.kind and result.severity:
        totals.counts[Verdict.FAIL, Basis.NOTHING] = 1
        first, last = positions[0], positions[-1]
        totals.intervals = [Interval(first, last, result.kind, 1, 1, first, result.severity, np.inf, result.reason)]
    return totals


class Block:
    """The inputs at these rising `positions`, and JAX's results. `totals` fills in a rank for each in `verdicts`."""

    def __init__(self, checker: Checker, plan: Plan, positions: Array, case: Case, got: Array) -> None:
        self._checker, self._plan, self._positions, self._case, self._got = checker, plan, positions, case, got
        self._batch = checker.split_specification(case).batch(case.inputs, [got], EFFORT)
        self._estimates, self._x = Estimates(self._batch), case.inputs[0]
        self._totals = Totals(threshold=self._estimates.threshold)
        self.verdicts = np.full(len(positions), Verdict.UNCHECKED.rank, np.uint8)
        self._bases = np.full(len(positions), _BASES.index(Basis.NOTHING), np.uint8)
        self._kinds = np.zeros(len(positions), np.uint8)
        # Lanes whose estimated errors are to be believed.
        self._measured = self._estimates.passed.copy()
        self._results: dict[int, Result] = {}
        self._exact: dict[int, str] = {}
        self._misjudged: set[int] = set()
        self._budget, self._splits = plan.one_by_one, _SPLITS_FOR_ERRORS
        self._rng = np.random.default_rng(positions[0])

    def totals(self) -> Totals:
        # So few inputs need no screen.
        if self._plan.format.bits == 8:
            for lane in range(len(self._x)):
                self._judged(lane)
        else:
            self._settle_stretches(self._screened())
        if self._kinds.any():
            lost = self._kinds == WRONG_VALUES.index(Kind.NONFINITE)
            self._estimates.ulps[lost], self._estimates.ratios[lost], self._measured[lost] = np.inf, np.inf, True
        self._confirm_peaks()
        totals = self._totals
        totals.intervals = [interval for kind in WRONG_VALUES for interval in self._intervals(kind)]
        self._note_errors()
        codes = self.verdicts * len(_BASES) + self._bases
        for code in {int(codes[0]), *np.unique(codes[codes != codes[0]]).tolist()}:
            key = _VERDICTS[code // len(_BASES)], _BASES[code % len(_BASES)]
            totals.counts[key] = int(np.count_nonzero(codes == code))
        return totals

    def _mark(self, lanes: int | Array, verdict: Verdict, basis: Basis, reason: str = "") -> None:
        self.verdicts[lanes], self._bases[lanes] = verdict.rank, _BASES.index(basis)
        if verdict not in (Verdict.PASS, Verdict.FAIL):
            self._totals.reasons.add((verdict, reason))

    def _screened(self) -> Array:
        """The lanes that are left."""
        passed = self._estimates.passed
        if self._batch.spec.order:
            # No derivative has an agreed value at inf or NaN.
            passed = passed & np.isfinite(self._x)
        self._mark(passed, Verdict.PASS, Basis.FLOAT64)
        return np.flatnonzero(~passed)

    def _settle_stretches(self, lanes: Array) -> None:
        if not len(lanes):
            return
        excess, informed, looks = self._estimates.describe(lanes)
        for look in looks[:1] if looks.min() == looks.max() else np.unique(looks):
            members = np.flatnonzero(looks == look)
            is_over = excess[members[0]] > 1
            # Near the bound the verdict follows the error, and elsewhere it follows the input.
            if informed[members[0]] and (excess[members] > 1 / 4).any():
                members = members[np.argsort(excess[members], kind="stable")]
            expected = (Verdict.FAIL if is_over else Verdict.PASS) if informed[members[0]] else None
            self._settle(lanes[members], expected)

    def _settle(self, lanes: Array, expected: Verdict | None) -> None:
        """`expected` is float64's opinion of all these lanes, if it has one."""
        samples = self._plan.samples
        if len(lanes) <= 2 * samples:
            return self._each(lanes)
        edges = np.linspace(0, len(lanes), samples + 1).astype(int)
        chosen = {lanes[0], lanes[-1], lanes.min(), lanes.max(), *lanes[self._rng.integers(edges[:-1], edges[1:])]}
        results = [self._judged(int(lane)) for lane in chosen]
        is_mixed = len({(result.verdict, result.kind) for result in results}) > 1
        if is_mixed and self._budget <= 0:
            return self._leave(lanes)
        misjudged = chosen & self._misjudged
        if is_mixed or (expected and self._splits and 0 < len(misjudged) < len(chosen)):
            self._splits -= not is_mixed
            for half in np.array_split(lanes, 2):
                self._settle(half, expected)
            return None
        result = results[0]
        if result.verdict is Verdict.PASS and expected is not Verdict.PASS:
            return self._each(lanes) if len(lanes) <= self._budget else self._leave(lanes)
        rest = lanes[self._bases[lanes] != _BASES.index(Basis.MPMATH)]
        self._mark(rest, result.verdict, Basis.SAMPLE, result.reason)
        self._kinds[rest] = result.kind is Kind.NONFINITE
        self._measured[rest] = result.verdict is expected and not misjudged
        return None

    def _leave(self, lanes: Array) -> None:
        rest = lanes[self._bases[lanes] != _BASES.index(Basis.MPMATH)]
        self._mark(rest, Verdict.UNCHECKED, Basis.NOTHING, _UNINFORMED)

    def _each(self, lanes: Array) -> None:
        for lane in lanes.tolist():
            if lane not in self._results and not self._passes_quickly(lane):
                self._judged(lane)

    def _passes_quickly(self, lane: int) -> bool:
        """The judge's first test in mpmath, which costs a tenth of a true ratio."""
        batch = self._batch
        if not np.isfinite(self._x[lane]) or (batch.spec.traced and batch.spec.traced.unguarded):
            return False
        with suppress(OracleGaveUp, TimeoutError), time_limit(EFFORT.example_seconds):
            if passes_at_once(Example.in_mpmath(batch, lane)):
                exact, error = float(batch.verdicts.exact[lane, 0]), float(batch.verdicts.errors[lane, 0])
                self._budget -= 1
                self._mark(lane, Verdict.PASS, Basis.MPMATH)
                # The result's own rounding is only a part of the tolerance, so this ratio is an upper bound.
                tolerance = abs(exact) * batch.spec.coarsest.unit_roundoff * self._estimates.threshold
                self._estimates.correct(lane, exact, error, tolerance)
                self._measured[lane] = True
                return True
        return False

    def _judged(self, lane: int) -> Result:
        if lane not in self._results:
            self._budget -= 1
            got = [self._got[lane : lane + 1]]
            result = self._results[lane] = self._checker.judge_outputs(_lane_of(self._case, lane), got, EFFORT)[0]
            self._mark(lane, result.verdict, Basis.MPMATH, result.reason)
            self._kinds[lane], self._measured[lane] = result.kind is Kind.NONFINITE, False
            if result.verdict in (Verdict.PASS, Verdict.FAIL):
                with suppress(OracleGaveUp, TimeoutError), time_limit(EFFORT.example_seconds):
                    self._measure(lane, result)
        return self._results[lane]

    def _measure(self, lane: int, result: Result) -> None:
        estimates, reading = self._estimates, element_error(self._batch, lane, 0)
        # A subgradient, or the NaN that an op promises, is no error.
        error = 0.0 if result.verdict is Verdict.PASS and not result.ratio else reading.error
        estimated = estimates.ulps[lane]
        estimates.correct(lane, to_python(reading.exact).real, error, reading.inputs)
        if result.kind is Kind.NONFINITE:
            estimates.ulps[lane] = np.inf
        elif not math.isclose(estimated, estimates.ulps[lane], rel_tol=1 / 16, abs_tol=1 / 16):
            self._misjudged.add(lane)
        self._exact[lane], self._measured[lane] = as_text(reading.exact, 12), True

    def _counted(self) -> Array:
        return np.asarray(self._measured & ((self.verdicts == _PASS) | (self.verdicts == _FAIL)))

    def _known(self, errors: Array) -> Array:
        counted = self._counted()
        return errors if counted.all() else np.where(counted, errors, -1.0)

    def _confirm_peaks(self) -> None:
        """This is also the audit of the screen, at the lanes that it passed by the least margin."""
        for errors in (self._estimates.ulps, self._estimates.ratios):
            for _ in range(_PEAK_ATTEMPTS):
                known = self._known(errors)
                lane = int(known.argmax())
                if (estimated := known[lane]) < 0 or lane in self._results:
                    break
                self._judged(lane)
                if self._measured[lane] and errors[lane] >= estimated * (1 - 1e-6) - 1e-6:
                    break

    def _note_errors(self) -> None:
        width, offsets = bin_width(self._plan), self._positions - self._plan.positions.start
        bins = np.arange(offsets[0] // width, offsets[-1] // width + 1)
        self._totals.measured = int(np.count_nonzero(self._counted()))
        starts = np.searchsorted(offsets, bins * width)
        for row, (name, errors) in enumerate({"ulp": self._estimates.ulps, "ratio": self._estimates.ratios}.items()):
            largest = np.maximum.reduceat(self._known(errors), starts)
            self._totals.profile[row, bins] = np.where(largest < 0, np.nan, largest)
            if self._exact:
                lane = max(sorted(self._exact), key=errors.__getitem__)
                got = self._got[lane]
                peak = Peak(float(errors[lane]), int(self._positions[lane]), element_text(got), self._exact[lane])
                self._totals.note_peak(name, peak)

    def _intervals(self, kind: Kind) -> list[Interval]:
        """Each has its ends and its gravest inputs judged. Whatever the judge then clears is taken out."""
        while True:
            failing = np.flatnonzero((self.verdicts == _FAIL) & (self._kinds == WRONG_VALUES.index(kind)))
            if not len(failing):
                return []
            gaps = np.diff(failing)
            cuts = np.flatnonzero(gaps > 1)
            cuts = np.sort(cuts[np.argsort(-gaps[cuts], kind="stable")[: MOST_OF_A_KIND - 1]])
            parts = np.split(failing, cuts + 1)
            kinds = {self._judged(lane).kind for part in parts for lane in self._lanes_to_confirm(part)}
            if kinds == {kind}:
                return [self._interval(part, kind) for part in parts]
            if self._budget < -self._plan.one_by_one:
                self._leave(failing)

    def _lanes_to_confirm(self, lanes: Array) -> set[int]:
        """Severity goes by the absolute error and the ratio, and by whether the input is ordinary."""
        estimates, (low, high), sizes = self._estimates, self._plan.format.ordinary, abs(widen(self._x[lanes]))
        errors = np.nan_to_num(abs(estimates.got[lanes] - estimates.values[lanes]), nan=np.inf)
        ordinary = (sizes == 0) | ((sizes >= low) & (sizes <= high))
        gravest = [np.where(ordinary, each, -1).argmax() for each in (errors, estimates.ratios[lanes])]
        return {int(lanes[k]) for k in (0, -1, errors.argmax(), *gravest)}

    def _interval(self, lanes: Array, kind: Kind) -> Interval:
        """From the first of these lanes to the last, with the gravest result that the judge gave among them."""
        seen = {lane for lane, result in self._results.items() if result.kind is kind and lanes[0] <= lane <= lanes[-1]}
        at = self._positions.item
        ends = at(lanes[0]), at(lanes[-1])
        candidates = [
            Interval(*ends, kind, len(lanes), len(seen), at(lane), result.severity, result.ratio or 0, result.reason)
            for lane, result in sorted(self._results.items())
            if lane in seen and result.severity
        ]
        return max(candidates, key=lambda interval: interval.gravity)
