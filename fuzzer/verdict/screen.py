"""Pass in hardware floats what is clearly right, so that mpmath sees only the rest. The screen never fails anything.

It needs more bits than the result has: float64 for up to 32 bits, and x86's long double for the values of 64-bit
ops. It asks for a quarter of the bound. A zero or a non-finite value proves nothing, since the screen may have lost
it just as JAX did.
"""

from collections.abc import Sequence
from functools import partial

import numpy as np

from fuzzer.oracle.arithmetic import HAS_EXTENDED
from fuzzer.oracle.bounds import Perturber
from fuzzer.oracle.evaluation import QuickEvaluation
from fuzzer.oracle.numbers import OracleGaveUp
from fuzzer.verdict.allowance import allowance
from fuzzer.verdict.problem import Problem
from strategies.formats import Array

_SHARE = 1 / 4
# A ratio past this share of the threshold is worth a search of its neighbours, so it must allow for conditioning.
NEAR_SHARE = 1 / 16
# Lanes are screened in blocks that stay in the processor's cache.
_BLOCK = 16384


class Screen:
    """One row for each of `examples`. `ratios` bound the true ones from above, and are inf where not passed.

    `values` are estimates of the exact results, which may be there even where nothing can be passed.
    """

    def __init__(self, problem: Problem, examples: Array, *, perturbing: bool = True) -> None:
        self._problem, self._examples = problem, examples
        self._got = problem.got if len(examples) == len(problem.got) else problem.got[examples]
        self.values = np.full(self._got.shape, np.nan, self._got.dtype)
        self.ratios = np.full(self._got.shape, np.inf)
        self._differenced = problem.order and not problem.is_swept
        self._extended = problem.bits > 32
        self._may_pass = not self._extended or (HAS_EXTENDED and (not problem.order or problem.is_swept))
        if not problem.split.core.lanewise:
            for row, example in enumerate(examples if self._may_pass else ()):
                self._screen(problem.inputs_of(example), row, perturbing=perturbing)
            return
        inputs = problem.stacked if self._got is problem.got else [x[examples] for x in problem.stacked]
        for start in range(0, len(examples), _BLOCK):
            block = slice(start, start + _BLOCK)
            self._screen([x[block] for x in inputs], block, perturbing=False)
        # Perturbing costs several evaluations, so only the lanes that it could help get them.
        is_near = self.ratios > NEAR_SHARE * problem.threshold
        may_help = (self.values != self._got) & (bool(self._differenced) | np.isfinite(self.values))
        again = np.flatnonzero((is_near & may_help).any(1))
        if self._may_pass and len(again):
            self._screen([x[again] for x in inputs], again, perturbing=True)

    def _screen(self, inputs: Sequence[Array], rows: int | slice | Array, *, perturbing: bool) -> None:
        got, core = self._got[rows], self._problem.split.core
        # A step relative to the input suits log near 0, and an absolute one suits exp there.
        for relative_step in (True, False)[: 1 + bool(self._differenced and perturbing)]:
            options = {"relative_step": relative_step, "extended": self._extended and self._may_pass}
            key = (self._examples[rows].tobytes(), *options.values())
            evaluation = self._problem.evaluated(key, partial(QuickEvaluation, core, inputs, **options))
            try:
                values, ratios = self._compare(evaluation, got, perturbing)
            except (OracleGaveUp, TypeError):
                # Much of SciPy and all of LAPACK take no long double.
                if self._extended and self._may_pass:
                    self._may_pass = False
                    return self._screen(inputs, rows, perturbing=False) if core.lanewise else None
                return None
            values = values if np.iscomplexobj(got) else values.real
            if not perturbing:
                self.values[rows], self.ratios[rows] = values, ratios
                return None
            better = (ratios < self.ratios[rows]) | np.isnan(self.values[rows])
            self.values[rows] = np.where(better, values, self.values[rows])
            self.ratios[rows] = np.minimum(ratios, self.ratios[rows])
            if np.isfinite(self.ratios[rows]).all():
                break
        return None

    def _compare(self, evaluation: QuickEvaluation, got: Array, perturbing: bool) -> tuple[Array, Array]:
        problem = self._problem

        values = _as_rows(evaluation.values, got)
        if not self._may_pass:
            return values, np.full(got.shape, np.inf)
        if problem.needs_equality(evaluation.stored):
            return values, np.where((got == values) & np.isfinite(values), 0.0, np.inf)
        error, sizes = abs(got - values), problem.magnitudes(values)
        if self._differenced:
            error = error + _as_rows(evaluation.doubt, got)
        # A normwise bound does not ask whether a zero is exactly zero, so this looks at `sizes`.
        proven = np.isfinite(sizes) & (sizes > 0)
        if np.isinf(got).any():
            error[(abs(values) > 2 * problem.format.max) & (got == np.sign(values) * np.inf)] = 0
        limit = _SHARE * problem.threshold
        tolerance = limit * problem.roundoff * sizes + limit * problem.floor
        if perturbing:
            tolerance = self._widened(evaluation, tolerance, np.where(proven & problem.compared, error, 0), sizes)
        passed = proven & (error <= tolerance)
        if problem.discrete.any():
            passed = np.where(problem.discrete, error == 0, passed)
        return values, np.where(passed, error / tolerance * limit, np.inf)

    def _widened(self, evaluation: QuickEvaluation, base: Array, error: Array, sizes: Array) -> Array:
        """With as much of the sensitivity, and then of the allowance for sums, as the errors call for."""
        problem, limit, tolerance = self._problem, _SHARE * self._problem.threshold, base
        perturber = Perturber(evaluation, problem.movable, problem.is_normwise)
        # One number has only one way to move.
        for probe in range(1 if problem.split.core.lanewise and perturber.size == len(base) else 3):
            if np.any(error > tolerance * (1 if probe else NEAR_SHARE / _SHARE)):
                reach = problem.magnitudes(_as_rows(perturber.reach(limit * problem.roundoff, probe), base))
                # Differences in float64 can be mere noise, and then so is their reach.
                tolerance = np.maximum(tolerance, base + (np.minimum(reach, sizes / 8) if self._differenced else reach))
        moved, scale = tolerance, tolerance / (limit * problem.roundoff)

        def effect(probe: int, sums: float, literals: float) -> Array:
            return problem.magnitudes(perturber.noise_effect(probe, sums, literals * _SHARE, "signs"))

        for probe in range(0 if self._differenced or problem.split.core.lanewise else 4):
            if np.any(error > tolerance):
                tolerance = np.maximum(tolerance, moved + allowance(problem, partial(effect, probe), scale) / 2)
        return tolerance


def _as_rows(flat: Array, like: Array) -> Array:
    return flat.reshape(like.shape[::-1]).T
