"""What float64 says of a block. It passes lanes through the judge's screen, or points mpmath to them."""

import numpy as np

from fuzzer.checking.specifications import without_guards
from fuzzer.oracle.evaluation import QuickEvaluation
from fuzzer.sweeping.lanes import in_lanes, lanewise_primal
from fuzzer.sweeping.positions import ulp_at
from fuzzer.verdict import thresholds
from fuzzer.verdict.batch import Batch
from fuzzer.verdict.example import Example
from fuzzer.verdict.screening import screen_lanes, withdraw_without_digits
from fuzzer.verdict.tolerances import Tolerances
from fuzzer.verdict.verdicts import PASS
from strategies.formats import Array, widen

# Lanes are taken in pieces that stay in the processor's cache.
_PIECE = 16384


class Estimates:
    """One entry for each lane. `ratios` are errors over what one rounding of the input and the result can cause.

    `ulps` and `ratios` leave out the doubt of float64's own values, so that its noise is not taken for a maximum.
    """

    def __init__(self, block: Batch) -> None:
        self._batch = batch = Batch(in_lanes(block.spec), block.inputs, block.outputs, block.effort)
        self.threshold = thresholds.INPUT_LIMIT[batch.spec.coarsest.bits]
        screen_lanes(batch, np.arange(batch.count))
        withdraw_without_digits(batch)
        self.got, self.values = batch.got[:, 0], batch.verdicts.exact[:, 0]
        self.passed: Array = batch.verdicts.ranks[:, 0] == PASS
        self.ulps, self.ratios = np.zeros((2, batch.count))
        # Whether float64 can tell a right result from a wrong one here, or else gives the very same one.
        self._is_informed = np.ones(batch.count, bool)
        for start in range(0, batch.count, _PIECE):
            lanes = np.arange(start, min(start + _PIECE, batch.count))
            if batch.spec.order or batch.spec.traced or np.any(batch.verdicts.errors[start : start + _PIECE] != 0):
                self._measure(lanes)
        if block.spec.traced and block.spec.traced.unguarded:
            self._withdraw_guarded()

    def _note(self, lanes: Array | list[int], exact: Array, errors: Array, tolerances: Array) -> None:
        """Scale absolute errors to ulps, and to ratios, which reach `threshold` at question B's tolerance."""
        spec = self._batch.spec
        self.ulps[lanes] = errors if spec.discrete[0] else errors / ulp_at(exact, spec.format)
        self.ratios[lanes] = np.where(errors > 0, errors / tolerances * self.threshold, 0)

    def _measure(self, lanes: Array) -> None:
        batch, spec = self._batch, self._batch.spec
        # A step relative to the input suits log near 0, and an absolute one suits exp there.
        steps = (True, False)[: 1 + (spec.order > spec.reference.swept_orders)]
        least_doubt = np.full(len(lanes), np.inf)
        for relative in steps:
            example = Example.in_hardware(batch, lanes, relative=relative)
            tolerance = Tolerances(example).inputs.in_full()
            both_nan = np.isnan(example.got) & np.isnan(example.values)
            is_same = (example.got == example.values) | both_nan
            doubt = example.doubt
            errors = np.where(both_nan, 0, np.fmax(example.errors - doubt, 0))
            is_better = (doubt < least_doubt) | relative
            least_doubt, own = np.where(is_better, doubt, least_doubt), lanes[is_better]
            self.values[own] = example.values[is_better]
            self._note(own, self.values[own], errors[is_better], tolerance[is_better])
            is_lost = (example.values == 0) & ~is_same & (len(steps) > 1)
            self._is_informed[own] = (((doubt < np.maximum(tolerance, errors) / 16) & ~is_lost) | is_same)[is_better]

    def _withdraw_guarded(self) -> None:
        """The screen knows the function only with its guards, so it vouches for no lane that one of them reaches."""
        spec, operands = self._batch.spec, self._batch.inputs[:1]
        guarded = QuickEvaluation(lanewise_primal(spec.program), operands).values
        unguarded = QuickEvaluation(lanewise_primal(without_guards(spec.program)), operands).values
        self.passed &= np.isclose(guarded, unguarded, rtol=spec.format.unit_roundoff, atol=0, equal_nan=True)

    def describe(self, lanes: Array) -> tuple[Array, Array, Array]:
        """Each lane's error over its tolerance, whether float64 is informed, and a number for lanes that look alike."""
        batch, informed = self._batch, self._is_informed[lanes]
        excess = np.fmax(self.ratios[lanes] / self.threshold, batch.verdicts.step_shares[lanes, 0])
        if batch.spec.is_exact or batch.spec.discrete[0]:
            excess = np.where(self.ulps[lanes] > 0, np.inf, 0)
        excess = np.where(np.isnan(self.got[lanes]) & np.isnan(self.values[lanes]), 0, excess)
        looks = informed * (np.int16(1) + (excess > 1))
        for values in (widen(batch.inputs[0][lanes]), self.got[lanes], self.values[lanes]):
            sizes = abs(values)
            for test in (sizes > 0, sizes < batch.spec.format.smallest_normal, sizes < np.inf, values < 0):
                looks += looks + test
        return excess, informed, looks

    def correct(self, lane: int, exact: float, error: float, tolerance: float) -> None:
        """Take mpmath's word for one lane. `tolerance` is that of question B."""
        self._note([lane], np.array([exact]), np.array([error]), np.array([tolerance]))
