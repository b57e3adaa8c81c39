"""The error that makes a ratio of 1, for each element of one example: first from below and cheaply, then in full."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from fuzzer.oracle.bounds import Perturber
from fuzzer.oracle.evaluation import WORKING_BITS, Evaluation, ExactEvaluation, QuickEvaluation, exponent_range
from fuzzer.oracle.numbers import Num, mp, to_python
from fuzzer.oracle.summations import Magnitudes
from fuzzer.verdict.allowance import allowance
from fuzzer.verdict.problem import Problem
from strategies.formats import Array, is_float, real_parts

# Three probes do for an error that dwarfs them: their median is this many times too low once in a million.
_DWARFS = 1000


def _evaluation_for_bounds(problem: Problem, example: int, oracle: ExactEvaluation) -> Evaluation:
    """A sensitivity needs one digit, which float64 gives far sooner for arrays of modest values."""
    size = Perturber(oracle, problem.movable).size
    if (problem.order and not problem.is_swept) or size <= (2 if problem.bits <= 32 else 64):
        return oracle
    sizes = abs(np.concatenate([real_parts(x) for x in oracle.stored if is_float(x.dtype)]))
    quick = QuickEvaluation(problem.split.core, oracle.stored)
    modest = np.all((sizes == 0) | ((sizes > 1e-60) & (sizes < 1e60)))
    exact, got = np.array([to_python(y) for y in oracle.values]), problem.got[example]
    # Its own error must be far below the one that is being judged, unless it has no more bits than JAX.
    allowed = np.inf if problem.bits > 32 else 2.0**-20 * (abs(exact) + np.nan_to_num(abs(got - exact)))
    sound = np.isfinite(quick.values) & (abs(quick.values - exact) <= allowed)
    return quick if modest and sound[np.isfinite(exact)].all() else oracle


class Tolerance:
    """`base` leaves out the sensitivity. Each method is right only at the elements that it is given."""

    def __init__(self, problem: Problem, example: int, oracle: ExactEvaluation) -> None:
        self._problem, self._oracle = problem, oracle
        finite = np.array([y if mp.isfinite(y) else mp.zero for y in oracle.values], object)
        self.base = np.where(problem.discrete, mp.zero, problem.magnitudes(finite) * problem.roundoff) + problem.floor
        evaluation = _evaluation_for_bounds(problem, example, oracle)
        self._perturber = Perturber(evaluation, problem.movable, problem.is_normwise)

    def _spread(self, changes: Array) -> Array:
        return np.where(self._problem.discrete, 0, self._problem.magnitudes(changes))

    def _wanted(self, elements: Sequence[int]) -> Sequence[int] | None:
        return None if self._problem.is_normwise else elements

    def from_one_move(self, elements: Sequence[int], probe: int) -> Array:
        threshold = self._problem.threshold
        reach = self._perturber.reach(threshold * self._problem.roundoff / 2, probe, self._wanted(elements))
        return np.asarray(self.base + self._spread(reach) / threshold)

    def in_full(self, errors: Mapping[int, Num]) -> tuple[Array, Array]:
        """With the sensitivity. `errors` say how precisely it is needed, and the largest comes first."""
        problem, sensitivity = self._problem, self._sensitivity(errors)
        unit = self.base + sensitivity * problem.roundoff
        if not problem.split.core.lanewise:
            extra = self._allowance(unit, list(errors), probes=3)
            if any(problem.threshold * unit[i] < errors[i] < _DWARFS * (extra[i] + unit[i]) for i in errors):
                extra = self._allowance(unit, list(errors))
            unit = unit + extra / problem.threshold
        vanishing = [i for i in errors if not self._oracle.values[i]]
        if problem.order and vanishing:
            # The derivative is zero here, yet the terms that cancel to give that are rounded.
            count, loaded = len(problem.case.program.operands), self._oracle.inputs
            inputs = [*loaded[:count], *map(abs, loaded[count:])]
            terms = abs(self._oracle.at(inputs, vanishing, Magnitudes(by_gaps=True)))
            unit[vanishing] += [problem.roundoff * (y if mp.isfinite(y) else 0) for y in terms[vanishing]]
        return unit, sensitivity

    def _sensitivity(self, errors: Mapping[int, Num]) -> Array:
        problem, perturber, wanted = self._problem, self._perturber, self._wanted(list(errors))
        if perturber.evaluation is not self._oracle:
            quick = self._spread(perturber.sensitivity(2.0**-30, wanted))
            if not problem.is_normwise or quick.any():
                return quick
            # Steps that large have left the domain, as they do from a matrix that is barely positive definite.
            perturber = replace(perturber, evaluation=self._oracle)
        # The step must be small beside 1 as well as beside the input, or it could span whole periods of a sine.
        bits = 64 + exponent_range([self._oracle.inputs[index] for index in problem.movable])[1]
        with mp.workprec(WORKING_BITS + bits):
            if problem.is_normwise and perturber.size > 8:
                rough, worst = self._spread(perturber.sensitivity(mp.ldexp(1, -bits), wanted, 3)), next(iter(errors))
                if errors[worst] > _DWARFS * problem.threshold * (self.base[worst] + rough[worst] * problem.roundoff):
                    return rough
            return self._spread(perturber.sensitivity(mp.ldexp(1, -bits), wanted))

    def _allowance(self, unit: Array, elements: Sequence[int], **probes: int) -> Array:
        def effect(sums: float, literals: float) -> Array:
            return self._spread(self._perturber.noise_bound(sums, literals, self._wanted(elements), **probes))

        return allowance(self._problem, effect, unit / self._problem.roundoff)
