"""Evaluate one example, in float64 or in mpmath with control of the precision.

mpmath's precision is raised until two evaluations agree. Agreement alone is no proof, since a term that is
absorbed at one precision may be absorbed at the next. So the first precision already exceeds the spread of the
inputs' exponents, and a zero is believed only at a precision that spans the whole range of the dtype.

`(x + 1) - x` at x = 1e60 shows why: it is 0 at 96 bits and at 160 bits alike. Since x and 1 are 200 binary places
apart, each level of precision gets 200 bits more, and the first already gives 1.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import Any

import numpy as np

from fuzzer.oracle.arithmetic import Arithmetic, Float64, Precise, Summation
from fuzzer.oracle.numbers import Num, OracleGaveUp, is_complex, mp
from fuzzer.oracle.references import Reference, Wanted
from strategies.formats import Array, is_float

# Bits that are asked of an evaluation, and the exponent of the differencing step.
_LEVELS = (96, 160, 320, 640, 1280, 2560)
_AGREEMENT_BITS = 72
# For comparing and scaling results, outside an evaluation.
WORKING_BITS = 192
# A derivative does not exist if its difference grows by this factor at so many levels in a row.
_DIVERGING_GROWTH, _DIVERGING_LEVELS = 1.2, 2
# Two independent methods do not come this near by chance.
_ESTIMATE_AGREEMENT = 2.0**-30


class Evaluation(ABC):
    """A reference at stored inputs. Results are the outputs' elements in one flat array."""

    m: Arithmetic

    def __init__(self, reference: Reference, stored: Sequence[Array]) -> None:
        self.reference, self.stored = reference, stored

    @cached_property
    def inputs(self) -> list[Num]:
        is_graph = self.reference.sweeps or self.reference.swept_orders
        return [self.m.load_for_graph(x) if is_graph else self.m.load(x) for x in self.stored]

    @cached_property
    def values(self) -> Array:
        return self.at(self.inputs)

    @abstractmethod
    def at(self, inputs: Sequence[Num], wanted: Wanted = None, summation: Summation | None = None) -> Array:
        """The results at other inputs, near the stored ones."""

    @contextmanager
    def resolving(self, *, changes: bool) -> Iterator[None]:
        """Within this, a move of the inputs by `least_move` is not lost, nor with `changes` its effect."""
        yield

    @property
    @abstractmethod
    def least_move(self) -> Num:
        """A relative move so small that the results change in proportion to it."""

    @abstractmethod
    def stand_in_for_zero(self, move: float) -> Num:
        """The size that a zero is taken to have, for a relative move to carry it just off zero."""

    def _run(self, m: Arithmetic, inputs: Sequence[Num], wanted: Wanted, summation: Summation | None) -> Array:
        outputs = self.reference(m.summing(summation) if summation else m, inputs, wanted)
        return np.ravel(outputs[0]) if len(outputs) == 1 else np.concatenate([np.ravel(y) for y in outputs])


class QuickEvaluation(Evaluation):
    """In float64. For a lanewise reference the inputs may be arrays of lanes."""

    def __init__(
        self, reference: Reference, stored: Sequence[Array], *, relative_step: bool = True, extended: bool = False
    ) -> None:
        super().__init__(reference, stored)
        self.m = Float64(reference.order - reference.swept_orders, relative=relative_step, extended=extended)
        self.is_differenced, self.is_extended = reference.order > reference.swept_orders, extended
        self._relative_step = relative_step

    def coarsely(self, noise: Summation | None = None) -> Array:
        """The values again, with a longer step in any derivative. Their difference shows the error of that."""
        order = self.reference.order - self.reference.swept_orders
        m = Float64(order, relative=self._relative_step, extended=self.is_extended, coarse=True)
        return self._run(m, self.inputs, None, noise)

    @property
    def least_move(self) -> float:
        # Differences keep too few bits to show the effect of a smaller move.
        return 2.0**-14 if self.is_differenced else 2.0**-34

    def stand_in_for_zero(self, move: float) -> float:
        # Farther than a sweep's nudge, which would carry it back across zero.
        return max(2.0**-10, 2.0**-36 / (move or 1))

    def at(self, inputs: Sequence[Num], wanted: Wanted = None, summation: Summation | None = None) -> Array:
        return self._run(self.m, inputs, wanted, summation)


class ExactEvaluation(Evaluation):
    """In mpmath, or with `arb` using Arb's functions. Results below `negligible` are not resolved.

    A derivative that does not exist is NaN.
    """

    def __init__(
        self, reference: Reference, stored: Sequence[Array], negligible: Num, *, arb: bool = False, sweeps: bool = False
    ) -> None:
        super().__init__(reference, stored)
        self.m = Precise()
        self._negligible, self._options = negligible, {"arb": arb, "sweeps": sweeps}
        self._level, self._extra_bits = _LEVELS[1], 0

    def at(self, inputs: Sequence[Num], wanted: Wanted = None, summation: Summation | None = None) -> Array:
        return self._at_level(self._level + self._extra_bits, inputs, wanted, summation)

    @cached_property
    def _exponents(self) -> tuple[int, int]:
        return exponent_range([x for x, stored in zip(self.inputs, self.stored, strict=True) if is_float(stored.dtype)])

    @property
    def least_move(self) -> Num:
        # Small beside 1 as well as beside the input, or it could span whole periods of a sine.
        return mp.ldexp(1, -64 - self._exponents[1])

    def stand_in_for_zero(self, move: float) -> Num:
        return mp.ldexp(1, self._exponents[0] - 64)

    @contextmanager
    def resolving(self, *, changes: bool) -> Iterator[None]:
        # The change of a result needs as many more bits as the move is small, or it would be the oracle's own noise.
        self._extra_bits = self._exponents[1] if changes and self._exponents[1] > 32 else 0
        try:
            with mp.workprec(WORKING_BITS + self._exponents[1]):
                yield
        finally:
            self._extra_bits = 0

    @cached_property
    def rough(self) -> Array:
        """One evaluation at the lowest precision. It can be trusted where something independent agrees."""
        return self._at_level(_LEVELS[0], self.inputs)

    @cached_property
    def values(self) -> Array:
        return self._settled(self.rough, None)

    def element(self, index: int, estimate: complex | None = None) -> Num:
        """One of `values`, which for a gradient costs far less than all of them.

        One evaluation is enough if it agrees with a nonzero `estimate` that was made in another way.
        """
        rough = self._at_level(_LEVELS[0], self.inputs, [index])[[index]]
        if estimate and abs(rough[0] - estimate) < _ESTIMATE_AGREEMENT * abs(estimate):
            return rough[0]
        return self._settled(rough, [index])[0]

    def _settled(self, rough: Array, wanted: list[int] | None) -> Array:
        """Raise the precision from that of `rough` until two levels agree at the wanted elements, and return those."""
        zero_level = next((level for level in _LEVELS if level > -mp.mag(self._negligible)), _LEVELS[-1])
        previous, growths = rough, np.zeros(len(rough), int)
        levels = list(_LEVELS[1:])
        while levels:
            level = levels.pop(0)
            current = self._at_level(level, self.inputs, wanted)[wanted or slice(None)]
            agreed = np.array([self._agree(*pair) for pair in zip(previous, current, strict=True)], bool)
            if self.reference.order:
                # Differences across a jump or an infinite slope grow as the step shrinks.
                growths = np.where(
                    ~agreed & (abs(current) > _DIVERGING_GROWTH * abs(previous)) & (previous != 0), growths + 1, 0
                )
            missing = growths >= _DIVERGING_LEVELS
            if (agreed | missing).all():
                if level >= zero_level or all(current):
                    return self._settle(previous, current, missing)
                levels = [later for later in levels if later >= zero_level]
            else:
                # Nearby inputs will need this precision too.
                self._level = level
            previous = current
        raise OracleGaveUp(f"mpmath's result did not settle at {_LEVELS[-1]} bits")

    def _agree(self, earlier: Num, later: Num) -> bool:
        if not (mp.isfinite(earlier) and mp.isfinite(later)):
            return bool(earlier == later or (mp.isnan(earlier) and mp.isnan(later)))
        return bool(abs(earlier - later) <= max(mp.ldexp(abs(later), -_AGREEMENT_BITS), self._negligible))

    def _settle(self, previous: Array, current: Array, missing: Array) -> Array:
        """The final values: NaN for a `missing` derivative, and 0 for what is negligible and still changing."""
        settled = current.copy()
        for index, (earlier, later) in enumerate(zip(previous, current, strict=True)):
            if missing[index] or (self.reference.order and not mp.isfinite(later)):
                settled[index] = mp.nan
            elif abs(later) <= self._negligible and abs(earlier - later) > abs(later) / 2:
                settled[index] = later * 0
        return settled

    def _at_level(
        self, level: int, inputs: Sequence[Num], wanted: Wanted = None, summation: Summation | None = None
    ) -> Array:
        """One evaluation, with enough bits that `level` of them are left after absorption and differencing."""
        floats = [x for x, stored in zip(inputs, self.stored, strict=True) if is_float(stored.dtype)]
        low, high = exponent_range(floats)
        if self.reference.order:
            # A function of x / y, such as a remainder, turns within y * y / x.
            level += max(0, high - low - 64)
        # One absolute step, far below the smallest input; each order of differences cancels that many bits.
        bits = (self.reference.order + 1) * (level + high - low) + 32
        # mpmath caches constants and series by precision, so keep to few precisions.
        grain = 1 << max(6, bits.bit_length() - 3)
        try:
            with mp.workprec(math.ceil(bits / grain) * grain):
                return self._run(Precise(mp.ldexp(1, low - level), **self._options), inputs, wanted, summation)
        except (mp.NoConvergence, OverflowError, MemoryError, RecursionError, NotImplementedError) as error:
            raise OracleGaveUp(f"mpmath gave up: {type(error).__name__}") from None


def exponent_range(arrays: Sequence[Num]) -> tuple[int, int]:
    """The least and the greatest binary exponent among the finite nonzero parts. The range always includes 0."""
    low = high = 0
    for array in arrays:
        for x in array.flat if isinstance(array, np.ndarray) else (array,):
            parts: Any = x._mpc_ if is_complex(x) else (x._mpf_,)
            for _, mantissa, exponent, bits in parts:
                if mantissa:
                    low, high = min(low, exponent + bits), max(high, exponent + bits)
    return low, high
