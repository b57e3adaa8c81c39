"""Pass in float64 what is clearly right, so that mpmath sees only the rest. The screen never fails anything.

It asks for a quarter of the bound. A zero or a non-finite value in float64 proves nothing, since float64 may have
lost it just as JAX did.
"""

from collections.abc import Sequence

import numpy as np

from fuzzer.oracle.bounds import Perturber
from fuzzer.oracle.evaluation import QuickEvaluation
from fuzzer.oracle.numbers import OracleGaveUp
from fuzzer.verdict.problem import Problem
from strategies.formats import Array

_SHARE = 1 / 4


class Screen:
    """One row for each of `examples`. `ratios` bound the true ones from above, and are inf where not passed."""

    def __init__(self, problem: Problem, examples: Array) -> None:
        self._problem = problem
        got = problem.got[examples]
        self.values = np.full(got.shape, np.nan, got.dtype)
        self.ratios = np.full(got.shape, np.inf)
        if problem.bits > 32:
            return
        if problem.split.core.lanewise:
            self._screen([x[examples] for x in problem.stacked], got, slice(None))
            return
        for row, example in enumerate(examples):
            self._screen(problem.inputs_of(example), got[row], row)

    def _screen(self, inputs: Sequence[Array], got: Array, rows: int | slice) -> None:
        # A step relative to the input suits log near 0, and an absolute one suits exp there.
        for relative_step in (True, False)[: 1 + bool(self._problem.order)]:
            evaluation = QuickEvaluation(self._problem.split.core, inputs, relative_step=relative_step)
            try:
                values, ratios = self._compare(evaluation, got)
            except OracleGaveUp:
                return
            better = (ratios < self.ratios[rows]) | np.isnan(self.values[rows])
            self.values[rows] = np.where(better, values if np.iscomplexobj(got) else values.real, self.values[rows])
            self.ratios[rows] = np.minimum(ratios, self.ratios[rows])
            if np.isfinite(self.ratios[rows]).all():
                return

    def _compare(self, evaluation: QuickEvaluation, got: Array) -> tuple[Array, Array]:
        problem = self._problem

        def as_rows(flat: Array) -> Array:
            return flat.reshape(got.shape[::-1]).T

        values = as_rows(evaluation.values)
        if problem.needs_equality(evaluation.stored):
            return values, np.where((got == values) & np.isfinite(values), 0.0, np.inf)
        overflowed = (abs(values) > 2 * problem.format.max) & (got == np.sign(values) * np.inf)
        error = np.where(overflowed, 0, abs(got - values))
        proven = np.isfinite(values) & (values != 0)
        sizes = problem.magnitudes(values)
        base = _SHARE * problem.threshold * (problem.roundoff * sizes + problem.floor)
        # A normwise bound does not ask whether a zero is exactly zero.
        proven |= problem.is_normwise & np.isfinite(values) & (sizes > 0)
        tolerance, perturber = base, Perturber(evaluation, problem.movable, problem.is_normwise)

        def unsettled() -> bool:
            return bool(np.any(proven & problem.compared & (error > tolerance)))

        for probe in range(3):
            if unsettled():
                reach = problem.magnitudes(
                    as_rows(perturber.reach(_SHARE * problem.threshold * problem.roundoff, probe))
                )
                # Differences in float64 can be mere noise, and then so is their reach.
                tolerance = np.maximum(tolerance, base + (np.minimum(reach, sizes / 8) if problem.order else reach))
        if unsettled() and not problem.order and not problem.split.core.lanewise:
            tolerance = tolerance + as_rows(perturber.summation_allowance(problem.sum_roundoff)) / 2
        passed = np.where(problem.discrete, error == 0, proven & (error <= tolerance))
        return values, np.where(passed, error / tolerance * _SHARE * problem.threshold, np.inf)
