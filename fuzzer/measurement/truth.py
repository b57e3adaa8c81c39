"""The exact results of many calls: from hardware floats where mpmath confirms them, or else from mpmath alone.

The evaluations and the estimate of their error are the judge's. What differs is the question. The judge needs to know
only that an error is within a tolerance, and takes single elements to mpmath. A table needs every error to a fraction
of an ulp, also at inputs that were never rounded and never run. So hardware floats give all values, mpmath checks
those most likely to be wrong, and one disagreement discards them all. One check of a whole model may take mpmath
minutes, so there the values stand if noise in every step moves them too little to change the figures.
"""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

import numpy as np

from fuzzer.execution.staging import staged
from fuzzer.measurement.rows import Spacing
from fuzzer.model import Program
from fuzzer.oracle.deadline import time_limit
from fuzzer.oracle.evaluation import WORKING_BITS, ExactEvaluation
from fuzzer.oracle.numbers import Num, OracleGaveUp, mp, to_python
from fuzzer.verdict.example import doubt_of, hardware_evaluation
from strategies.formats import Array

# These count input elements, so that a busy machine measures the same values as an idle one.
_MOST_FOR_MPMATH = 2_000_000
_FOR_SPOT_CHECKS = 4096
_FOR_MPMATH_ALONE = 2048
_FOR_DIFFERENCES = 2**22
_MOST_SPOTS = 48
# A traced function that computes more numbers than this goes to mpmath only if hardware floats are in doubt.
_LARGE = 2**15
# A value in hardware floats may be off by this share of an ulp, plus this share of the error that it measures.
_SHARE_OF_ULP, _SHARE_OF_ERROR = 1 / 64, 1 / 100


class Truth:
    """`high + low` has a row for each call and a column for each of the output elements in `columns`, where `known`.

    Two floats are needed to tell a fraction of an ulp in float64. `slack` is how far `exactly` may be from the exact
    value, which is 0 where it asks mpmath. Raises OracleGaveUp or TimeoutError.
    """

    def __init__(
        self, program: Program, calls: Sequence[Sequence[Array]], columns: Array, spacing: Spacing, seconds: float
    ) -> None:
        stage = staged(program)
        self._split, self._calls, self._spacing, self._seconds = stage.meaning.split, calls, spacing, seconds
        outputs = self._split.outputs
        starts = np.cumsum([0, *(math.prod(y.shape) for y in outputs)])
        # Where each element of each example lies in a call's flat outputs.
        places = np.concatenate(
            [y.index.reshape(self._split.count, -1) + start for y, start in zip(outputs, starts, strict=False)], axis=1
        )
        # For each column, the example that it belongs to, and which of that example's elements it is.
        self._examples, self._elements = np.divmod(np.argsort(places.ravel())[columns], places.shape[1])
        self._columns_of = np.argsort(self._examples, kind="stable").reshape(self._split.count, -1)
        self._work = sum(math.prod(x.example_shape) for x in self._split.inputs)
        self._work += sum(x.size for x in stage.graph.constants) if stage.graph else 0
        order, is_swept = self._split.core.order, stage.graph is not None and self._split.core.order == 1
        self._passes = 1 if is_swept else self._work**order
        self._has_steps = stage.graph is not None and self._passes == 1
        self._is_large = self._has_steps and stage.graph is not None and stage.graph.cost > _LARGE
        if not self._is_large:
            self._require_mpmath()
        self._negligible = mp.ldexp(min(fmt.smallest_subnormal for fmt in spacing.formats), -10)
        self._exact: dict[tuple[int, int], ExactEvaluation] = {}
        self._is_confirmed = False
        is_complex = any(fmt.is_complex for fmt in spacing.formats)
        self.high, self.low = np.zeros((2, len(calls), len(columns)), complex if is_complex else float)
        self.known, self._arithmetic = np.zeros(self.high.shape, bool), "mpmath"
        self._doubt, self._rests_on_doubt = np.zeros(self.high.shape), self._is_large
        # Where hardware floats have no such function, mpmath may still have it.
        with suppress(OracleGaveUp, TypeError):
            self._from_hardware()
        if not self.known.any():
            self._from_mpmath()
        # Models have many gradients that cancel exactly, and what hardware floats leave of those is noise.
        self._blurred = (abs(self.high) < self.slack) & np.isfinite(self.high)
        self.high[self._blurred] = self.low[self._blurred] = 0

    @property
    def source(self) -> str:
        if self._arithmetic.startswith("mpmath"):
            return self._arithmetic
        if not self._rests_on_doubt:
            return f"{self._arithmetic}, spot-checked with mpmath"
        zeros = ", with values below the noise taken as 0" * bool(self._blurred.any())
        return f"{self._arithmetic}, checked with noise in every step{zeros}"

    @property
    def slack(self) -> Array:
        return self._doubt * self._rests_on_doubt

    def _require_mpmath(self) -> None:
        if self._work > _MOST_FOR_MPMATH:
            raise OracleGaveUp(f"{self._work:,} numbers are too many for mpmath, which takes {_MOST_FOR_MPMATH:,}")

    def _affordable(self, budget: int, examples: int = 1) -> int:
        """How often so many examples can be evaluated."""
        return max(1, budget // (self._work * self._passes * examples))

    @contextmanager
    def _working(self) -> Iterator[None]:
        with mp.workprec(WORKING_BITS), np.errstate(all="ignore"), time_limit(self._seconds):
            yield

    def _inputs(self, call: int, example: int | slice) -> list[Array]:
        pairs = zip(self._split.inputs, self._calls[call], strict=True)
        return [np.asarray(x.reshape(-1)[placement.index[example]]) for placement, x in pairs]

    def _from_hardware(self) -> None:
        """Raises OracleGaveUp if no hardware float has more bits than the results."""
        core, count = self._split.core, self._split.count
        most = self._affordable(_FOR_DIFFERENCES, count) if self._passes > 1 else len(self._calls)
        is_wide = any(fmt.bits > 32 for fmt in self._spacing.formats)
        # Differences lose a third of their bits, so they too want long doubles. Those have no quick matrix product.
        extended = is_wide or (core.order > 0 and not self._is_large)

        def values(call: int, example: int | slice) -> Array:
            """Stacked on their doubt."""
            evaluation = hardware_evaluation(core, self._inputs(call, example), extended=extended)
            if is_wide and not evaluation.is_extended:
                raise OracleGaveUp("float64 cannot measure errors in float64")
            self._arithmetic = "long double" if evaluation.is_extended else "float64"
            doubt = doubt_of(evaluation, has_steps=True) if self._has_steps else np.zeros_like(evaluation.values)
            return np.stack([evaluation.values, doubt])

        with self._working():
            rows = [
                values(call, slice(None)).reshape(2, -1, count).mT
                if core.lanewise
                else np.stack([values(call, example) for example in range(count)], axis=1)
                for call in range(min(most, len(self._calls)))
            ]
            flat, doubt = np.stack([row[:, self._examples, self._elements] for row in rows], axis=1)
            self._doubt[: len(rows)] = np.nan_to_num(doubt.real.astype(float))
            flat, done = flat if np.iscomplexobj(self.high) else flat.real, slice(len(rows))
            self.high[done], self.known[done] = flat, True
            self.low[done] = np.where(np.isfinite(self.high[done]), flat - self.high[done], 0)

    def _evaluation(self, call: int, example: int) -> ExactEvaluation:
        if (call, example) not in self._exact:
            self._require_mpmath()
            inputs = self._inputs(call, example)
            self._exact[call, example] = ExactEvaluation(self._split.core, inputs, self._negligible, sweeps=True)
        return self._exact[call, example]

    def _from_mpmath(self) -> None:
        """Replaces all values, with as many examples as mpmath can afford."""
        most = self._affordable(_FOR_MPMATH_ALONE)
        # A rival may share this object, so nothing is replaced if mpmath gives up.
        high, low, known = map(np.zeros_like, (self.high, self.low, self.known))
        source = "mpmath"
        try:
            with self._working():
                for number in range(min(most, len(self._calls) * self._split.count)):
                    call, example = divmod(number, self._split.count)
                    own = self._columns_of[example]
                    exact = self._evaluation(call, example).values[self._elements[own]]
                    high[call, own], low[call, own] = self._in_two(exact)
                    known[call, own] = True
        except TimeoutError:
            if not known.any():
                raise
            source = "mpmath, until its time ran out"
        self.high, self.low, self.known, self._arithmetic = high, low, known, source
        self._rests_on_doubt = False

    def _in_two(self, exact: Array) -> tuple[Array, Array]:
        """The nearest floats to these numbers of mpmath's, and what that rounding leaves."""
        high = np.array(list(map(to_python, exact)), complex)
        low = np.array([to_python(x - to_python(x)) for x in exact], complex)
        low[~np.isfinite(high)] = 0
        return (high, low) if np.iscomplexobj(self.high) else (high.real, low.real)

    def exactly(self, call: int, column: int) -> Num:
        """One value, from mpmath unless it was spared."""
        if self._rests_on_doubt:
            return mp.mpmathify(self.high[call, column].item())
        example, element = int(self._examples[column]), int(self._elements[column])
        with self._working():
            evaluation = self._evaluation(call, example)
            return evaluation.element(element) if self._passes > 1 else evaluation.values[element]

    def _spots(self, errors: Array) -> list[int]:
        """The worst errors, the value most in doubt, those that may be lost just as JAX's were, and some at random."""
        error = np.where(self.known, errors, -1)
        rng, count = np.random.default_rng(0), min(_MOST_SPOTS, max(1, _FOR_SPOT_CHECKS // self._work))
        ulps = self._spacing.ulp(self.high)
        lost = np.flatnonzero(self.known & ((self.high == 0) | ~np.isfinite(self.high)))
        worst = [np.argmax(error / ulps), np.argmax(error)]
        spots = [worst[0], *rng.permutation(lost)[: (count + 2) // 3], worst[1]]
        chosen = [*map(int, spots), *rng.choice(np.flatnonzero(self.known), count).tolist()][: count + bool(lost.size)]
        doubts = np.nan_to_num(self._doubt / (ulps + np.maximum(error, 0))) * self.known
        return [int(np.argmax(doubts))] * bool(doubts.max() > _SHARE_OF_ULP) + chosen

    def _is_beyond_doubt(self, tolerance: Array) -> bool:
        """Whether all the doubt together is too little to change a mean error, absolute or in ulps."""
        weights = (1, ~self._blurred / self._spacing.ulp(self.high))
        # An inf or NaN may be a lost value, which noise does not bring back.
        is_finite = np.isfinite(self.high).all()
        return bool(is_finite and all(np.sum(self._doubt * w) <= np.sum(tolerance * w) for w in weights))

    def confirm(self, got: Array) -> None:
        """Check the values that measure the errors of `got` at some places. If any check fails, use mpmath for all."""
        if self._arithmetic.startswith("mpmath") or (self._is_confirmed and self._work > 16 * _FOR_SPOT_CHECKS):
            return
        errors = np.nan_to_num(abs(got - self.high), nan=0, posinf=0)
        tolerance = self._spacing.ulp(self.high) * _SHARE_OF_ULP + errors * _SHARE_OF_ERROR
        # Past the dtype's range, only the magnitude matters.
        tolerance = np.where(abs(self.high) / 2 > self._spacing.largest, abs(self.high) / 64, tolerance)
        tolerance[np.isinf(tolerance)] = 0
        self._rests_on_doubt = self._rests_on_doubt and self._is_beyond_doubt(tolerance)
        if self._rests_on_doubt:
            return
        for call, column in (divmod(spot, len(self._examples)) for spot in self._spots(errors)):
            example = int(self._examples[column])
            own, evaluation = self._columns_of[example], self._evaluation(call, example)
            with self._working():
                if self._passes > 1:
                    own, exact = np.array([column]), np.array([self.exactly(call, column)], object)
                else:
                    # One pass will do where hardware floats agree with it, but two zeros may both be lost values.
                    exact = (evaluation.rough if self.high[call, own].all() else evaluation.values)[self._elements[own]]
                high, low = self._in_two(exact)
                ours = self.high[call, own]
                close = abs(high - ours + (low - self.low[call, own])) <= tolerance[call, own]
                agrees = close | (high == ours) | (np.isnan(high) & np.isnan(ours))
            if not agrees.all():
                self._from_mpmath()
                return
        self._is_confirmed = True

    def matches(self, other: "Truth") -> bool:
        """Whether these values are so close to the other's that its spot checks speak for both."""
        if self.high.shape != other.high.shape or not np.array_equal(self.known, other.known):
            return False
        room = np.minimum(self._spacing.ulp(self.high) / 256, abs(self.high) * 2.0**-40)
        return bool(np.all(~self.known | (abs(self.high - other.high + (self.low - other.low)) < room)))
