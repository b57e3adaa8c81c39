"""Typical errors, over many outputs. They show what a worst-case bound lets through.

An error is measured against s, the hypot of the exact value and of its RMS change per unit of Gaussian relative
perturbation of the inputs.
"""

import itertools
from collections.abc import Callable, Sequence

import numpy as np

from fuzzer.execution.examples import plain_call
from fuzzer.execution.transforms import TRANSFORMS
from fuzzer.model import Case, Kind, Verdict
from fuzzer.oracle.bounds import Perturber
from fuzzer.oracle.evaluation import ExactEvaluation, QuickEvaluation
from fuzzer.oracle.numbers import to_mp
from fuzzer.oracle.summations import Sequential
from fuzzer.verdict.large import LARGE
from fuzzer.verdict.problem import Problem, Ruling
from strategies.formats import Array

ENOUGH_OUTPUTS = 32
NARROW_LIMIT = 16.0
DEGRADED_FACTOR = 20.0
_SHOWN = 6


def _rms(scores: Array) -> float:
    return float(np.sqrt(np.mean(scores**2)))


class Statistics:
    """`exact` has a row for each of `examples`, in float64, with NaN where an element does not count."""

    def __init__(self, problem: Problem, examples: Array, exact: Array) -> None:
        self._problem = problem
        self._examples, self._exact = examples, exact
        got = problem.got[self._examples]
        self._counted = np.isfinite(self._exact) & np.isfinite(got) & problem.compared & ~problem.discrete
        # An exact zero has no scale of its own.
        self._counted &= self._exact != 0
        self._scale = problem.roundoff * problem.magnitudes(np.where(self._counted, self._exact, 0)) + problem.floor

    def _scores(self, got: Array) -> Array:
        return np.asarray((abs(got - self._exact) / self._scale)[self._counted])

    def _quick(self, example: int) -> QuickEvaluation:
        return QuickEvaluation(self._problem.split.core, self._problem.inputs_of(example))

    def ruling(self, run: Callable[[Case], Array | None]) -> Ruling | None:
        """`run` gives a plain call's row of outputs."""
        problem, got = self._problem, self._problem.got[self._examples]
        has_variant = any(not TRANSFORMS[layer.name].order for layer in problem.case.program.layers)
        if self._counted.sum() < ENOUGH_OUTPUTS or not (has_variant or problem.is_narrow):
            return None
        step = 2.0**-12 if problem.order and not problem.is_swept else 2.0**-30
        literals = problem.is_narrow and bool(problem.literal_roundoff)
        perturbers = (Perturber(self._quick(example), problem.movable) for example in self._examples)
        # Each measure can only lower the score, so a low one needs no more of them. The second is for a function
        # that jumps within a rounding of its inputs, where either side is honest.
        measures: list[Callable[[Perturber], Array]] = [
            lambda perturber: problem.roundoff * perturber.rms_change(step, literals=literals),
            lambda perturber: perturber.largest_change(2 * problem.roundoff) / 4,
        ]
        for measure, copies in zip(measures, itertools.tee(perturbers), strict=True):
            if _rms(self._scores(got)) <= NARROW_LIMIT:
                return None
            self._scale = np.hypot(self._scale, np.array([measure(perturber) for perturber in copies]))
        score = _rms(self._scores(got))
        if problem.is_narrow and not problem.split.core.lanewise and score > NARROW_LIMIT:
            reason = f"the RMS error is {score:.3g} roundoffs, where honest code stays under {NARROW_LIMIT:g}"
            return self._failure(Kind.INACCURATE, reason, score, NARROW_LIMIT)
        if score <= DEGRADED_FACTOR or (plain := self._plain_score(run)) is None:
            return None
        limit = DEGRADED_FACTOR * max(plain, self._sequential_score(), 1)
        if score <= limit:
            return None
        reason = (
            f"the RMS error is {score:.3g} roundoffs under {problem.case.program.transform}, and {plain:.2g} without"
        )
        return self._failure(Kind.DEGRADED, reason, score, limit)

    def _plain_score(self, run: Callable[[Case], Array | None]) -> float | None:
        rows = []
        for example in self._examples:
            plain = plain_call(self._problem.case, example)
            if (
                plain is None
                or plain.program.layers == self._problem.case.program.layers
                or (row := run(plain)) is None
            ):
                return None
            rows.append(row)
        return _rms(self._scores(np.array(rows)))

    def _sequential_score(self) -> float:
        """A variant may add left to right where the plain call adds pairwise, and still be honest."""
        if self._problem.order:
            return 0.0
        summation, quick = Sequential(single=self._problem.bits <= 32), map(self._quick, self._examples)
        return _rms(np.nan_to_num(self._scores(np.array([each.at(each.inputs, None, summation) for each in quick]))))

    def _failure(self, kind: Kind, reason: str, score: float, limit: float) -> Ruling | None:
        """The worst elements are the evidence. Only mpmath fails a case, so it confirms them."""
        problem = self._problem
        scores = np.where(self._counted, abs(problem.got[self._examples] - self._exact) / self._scale, 0)
        scores[:, problem.output_of != problem.output_of[scores.max(0).argmax()]] = 0
        worst: Sequence[tuple[int, int]] = [
            divmod(int(flat), scores.shape[1])
            for flat in np.argsort(-scores, axis=None)[: 1 if problem.work > LARGE else _SHOWN]
        ]
        worst = [place for place in worst if scores[place]]
        exact = [
            ExactEvaluation(problem.split.core, problem.inputs_of(self._examples[row]), problem.negligible).element(
                i, self._exact[row, i]
            )
            for row, i in worst
        ]
        elements = [(int(self._examples[row]), i) for row, i in worst]
        errors = np.array([float(abs(to_mp(problem.got[place]) - y)) for place, y in zip(elements, exact, strict=True)])
        tolerance = np.array([limit * self._scale[place] for place in worst])
        if not _rms(errors / tolerance) > 1:
            return None
        evidence = problem.evidence(elements, exact, tolerance.tolist())
        return Ruling(Verdict.FAIL, reason, kind, score, float(errors.max()), evidence, limit)
