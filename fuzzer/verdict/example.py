"""One example beside its reference values, in mpmath or in hardware floats with an estimate of their own error.

Whatever the arithmetic, an `Example` hands out flat arrays of hardware floats, so the rest of the judge is plain NumPy.
In hardware floats it may also hold many examples at once, as lanes: the first element of all of them, then the next.

The reference values of one example come from either of two sources. mpmath's are taken as exact, and are slow. Those in
float64 or long doubles are quick, and come with a `doubt`: an estimate of their own error. The judge believes them only
where that is far below the error or the tolerance in question.
"""

from collections.abc import Callable, Sequence
from functools import cached_property

import numpy as np

from fuzzer.oracle.arithmetic import HAS_EXTENDED, Float64
from fuzzer.oracle.evaluation import Evaluation, ExactEvaluation, QuickEvaluation
from fuzzer.oracle.numbers import OracleGaveUp, nearest, to_hardware
from fuzzer.oracle.perturbation import Perturber, Scale
from fuzzer.oracle.references import Reference
from fuzzer.oracle.stacks import over_stack
from fuzzer.verdict import thresholds
from fuzzer.verdict.batch import Batch
from fuzzer.verdict.noise import EVERY_STEP, Noise, NoiseModel
from fuzzer.verdict.quantisation import quantisation_tolerances
from strategies.formats import FORMATS, Array, FloatFormat, format_of, widen

# A value within this factor of its doubt may be all noise, and one sample of the noise is too few to tell.
_NEAR_DOUBT = 2.0**10
# Numbers that an evaluation computes.
_SMALL = 256


def doubt_of(evaluation: QuickEvaluation, *, has_steps: bool, amplitude: float | None = None) -> Array:
    """How far each value in hardware floats may be from the exact one. It is inf where nothing can be said.

    A traced function is evaluated again with noise in every step, which shows cancellation and absorption alike.
    An op's definition is a stable formula with no steps to disturb, so only the error of its differences counts.
    """
    values = evaluation.values
    if not has_steps:
        doubt = (
            thresholds.COARSE_STEP_MARGIN * abs(evaluation.coarsely() - values)
            if evaluation.reference.order
            else np.zeros(values.shape)
        )
        return np.where(np.isnan(doubt), np.inf, doubt)
    size = amplitude or (thresholds.EXTENDED_DOUBT if evaluation.is_extended else thresholds.DOUBT)
    model, doubt = NoiseModel(lambda _: size, EVERY_STEP, FORMATS["float64"], is_doubt=True), np.zeros(values.shape)
    for seed in range(2):
        # Opposite samples fall on both sides of any comparison that noise can tip.
        for sign in (1, -1):
            noisy = evaluation.coarsely(Noise(model, seed, sign))
            change = np.where(noisy == values, 0, abs(noisy - values)) * (
                thresholds.COARSE_STEP_MARGIN if evaluation.is_differenced else 1
            )
            doubt = np.maximum(doubt, np.where(np.isnan(change), np.inf, change))
        if not np.any((doubt > 0) & (abs(values) < _NEAR_DOUBT * doubt)):
            break
    return doubt


def hardware_evaluation(
    reference: Reference, stored: Sequence[Array], *, extended: bool, relative: bool = True
) -> QuickEvaluation:
    """With its values at hand. They are in long doubles if that was asked for and the function has such a form."""
    if extended and HAS_EXTENDED:
        try:
            evaluation = QuickEvaluation(reference, stored, relative_step=relative, extended=True)
            evaluation.values  # noqa: B018  (Much of SciPy and all of LAPACK take no long double.)
            return evaluation
        except (OracleGaveUp, TypeError):
            pass
    return QuickEvaluation(reference, stored, relative_step=relative)


class Example:
    """JAX's results for one example (`got`), the reference values (`values`) and the distance between them (`errors`).

    `rows` is the example's number in the batch, or the numbers of its lanes. `stored` are its inputs in their own
    dtypes. It `is_precise` if its reference values come from mpmath.
    """

    def __init__(self, batch: Batch, rows: int | Array, evaluation: Evaluation, got: Array | None = None) -> None:
        self.batch, self.spec, self.rows, self.evaluation = batch, batch.spec, rows, evaluation
        self.stored, self.has_lanes = evaluation.stored, isinstance(rows, np.ndarray)
        self.is_precise = isinstance(evaluation, ExactEvaluation)
        self._is_own_output = got is None
        self.got = batch.got[rows].T.ravel() if got is None else got

    @staticmethod
    def in_hardware(
        batch: Batch, rows: int | Array, stored: Sequence[Array] | None = None, *, relative: bool = True
    ) -> "Example":
        """An example with reference values in float64, or in long doubles where 64-bit results need and allow them.

        `stored` replaces the batch's inputs. `relative` scales a derivative's step to the size of the input.
        """
        spec = batch.spec
        if isinstance(rows, np.ndarray):
            reference, stored = over_stack(spec.reference), stored or batch.lanes_of(rows)
        else:
            reference, stored = spec.reference, stored or batch.inputs_of(rows)
        extended = spec.bits > 32 and spec.order == spec.reference.swept_orders
        return Example(batch, rows, hardware_evaluation(reference, stored, extended=extended, relative=relative))

    @staticmethod
    def in_mpmath(batch: Batch, row: int, stored: Sequence[Array] | None = None) -> "Example":
        """An example with reference values in arbitrary precision. `stored` replaces the batch's inputs.

        They come from Arb's functions and our own automatic differentiation, which are quicker. A failure gets a second
        opinion without either.
        """
        spec, stored = batch.spec, stored or batch.inputs_of(row)
        return Example(batch, row, ExactEvaluation(spec.reference, stored, spec.negligible, arb=True, sweeps=True))

    def with_result(self, got: Array) -> "Example":
        """A copy that judges `got` in place of JAX's results, against the same reference values."""
        other = Example(self.batch, self.rows, self.evaluation, got)
        vars(other).update({name: vars(self)[name] for name in ("values", "doubt", "written") if name in vars(self)})
        return other

    def with_values(self, values: Array, doubt: Array) -> "Example":
        """A copy of an example in hardware floats, with better reference values and their doubt."""
        other = Example(self.batch, self.rows, self.evaluation)
        vars(other).update(values=values, doubt=doubt, written=self.written)
        return other

    def at_inputs(self, stored: Sequence[Array]) -> "Example":
        """A copy that compares JAX's results with the reference values at other inputs."""
        return (Example.in_mpmath if self.is_precise else Example.in_hardware)(self.batch, self.row, stored)

    @property
    def row(self) -> int:
        assert not isinstance(self.rows, np.ndarray)
        return self.rows

    def laid_out(self, per_element: Array) -> Array:
        """From one entry for each column of the batch, to one for each of `values`. For 3 lanes, [a, b] is aaabbb."""
        return np.repeat(per_element, np.size(self.rows)) if self.has_lanes else per_element

    def as_rows(self, flat: Array) -> Array:
        """From one entry for each of `values`, to the shape that indexing the batch's arrays by `rows` gives."""
        return flat.reshape(-1, np.size(self.rows)).T if self.has_lanes else flat

    def of_formats(self, value: Callable[[FloatFormat], float], otherwise: float = 0.0) -> Array:
        """For each of `values`, a property of its output's format, or `otherwise` for an integer."""
        return self.laid_out(self.spec.per_element(value, otherwise))

    @cached_property
    def discrete(self) -> Array:
        return self.laid_out(self.spec.discrete)

    @cached_property
    def largest(self) -> Array:
        return self.of_formats(lambda fmt: fmt.max, np.inf)

    @cached_property
    def values(self) -> Array:
        values = to_hardware(self.evaluation.values)
        return values.astype(np.result_type(values, self.got)) if np.iscomplexobj(self.got) else values.real

    @cached_property
    def has_spare_bits(self) -> bool:
        """Whether the reference is computed with more bits than the result has."""
        evaluation = self.evaluation
        return not isinstance(evaluation, QuickEvaluation) or self.spec.bits <= 32 or evaluation.is_extended

    @cached_property
    def doubt(self) -> Array:
        """How far `values` may be off."""
        evaluation, is_traced = self.evaluation, self.spec.traced is not None
        if not isinstance(evaluation, QuickEvaluation) or self.spec.particulars.is_exact:
            return np.zeros(len(self.got))
        if self.has_spare_bits:
            return doubt_of(evaluation, has_steps=is_traced)
        if is_traced and self.spec.is_large:
            return doubt_of(evaluation, has_steps=True, amplitude=thresholds.LAST_DOUBT)
        return np.full(len(self.got), np.inf)

    @property
    def is_judged_in_hardware(self) -> bool:
        """Wherever its doubt allows. A function's doubt is measured, so for one call of it that pays much sooner."""
        spec = self.spec
        is_sound = spec.traced is not None and self.has_spare_bits and spec.order == spec.reference.swept_orders
        return spec.is_large or (is_sound and (self.batch.count == 1 or spec.is_adaptive) and spec.cost > _SMALL)

    @cached_property
    def hardware(self) -> "Example":
        """This example with its reference values in hardware floats."""
        return Example.in_hardware(self.batch, self.rows, self.stored) if self.is_precise else self

    @cached_property
    def written(self) -> QuickEvaluation | None:
        """The program as written, in float64. None for a black box, and where it cannot be followed."""
        source = self.spec.traced
        if source is None or source.written is None:
            return None
        own = self.evaluation
        if isinstance(own, QuickEvaluation) and own.reference is source.written and not own.is_extended:
            return own
        try:
            evaluation = QuickEvaluation(source.written, self.stored)
            evaluation.values  # noqa: B018
        except OracleGaveUp:
            return None
        return evaluation

    @cached_property
    def of_levels(self) -> tuple[Array, Array]:
        """What questions A and B allow for the quantisation that the program declares."""
        assert self.written is not None
        return quantisation_tolerances(self.written)

    def distances(self, values: Array) -> Array:
        """|got - values|, subtracted in the evaluation's own arithmetic and returned as hardware floats."""
        if not self.is_precise:
            return np.asarray(abs(self.got - values))
        # An int64 has more digits than a float.
        got = np.concatenate(
            [y[self.rows].astype(object) if y.dtype.kind in "iu" else widen(y[self.rows]) for y in self.batch.outputs]
        )
        return abs(to_hardware(self.evaluation.m.numbers(got if self._is_own_output else self.got) - values))

    @cached_property
    def errors(self) -> Array:
        """An overflow is right for any value from the largest float up. Any other inf or NaN is infinitely wrong."""
        got, values = self.got, self.values
        errors = self.distances(self.evaluation.values if self.is_precise else values)
        if np.isfinite(errors).all():
            return errors
        lacks_infinity = self.of_formats(lambda fmt: not fmt.has_infinity).astype(bool)
        is_complex = self.of_formats(lambda fmt: fmt.is_complex).astype(bool)
        overflowed = np.where(lacks_infinity, np.isnan(got), got == np.sign(values.real) * np.inf)
        # No one complex number stands for an overflow, so past the range none is right.
        overflowed = np.where(is_complex, ~np.isfinite(got) & (abs(values) <= self.largest), overflowed)
        errors = np.where(overflowed, np.maximum(self.largest - abs(values), 0), errors)
        return np.where(got == values, 0, np.where(np.isnan(errors), np.inf, errors))

    def magnitudes(self, values: Array, *, by_rms: bool = False) -> Array:
        """What each element's error is relative to: its own size, or with a normwise bound its output's."""
        sizes = abs(values)
        sizes = np.where(np.isfinite(sizes), sizes, 0)
        for output in range(len(self.spec.sizes) * self.spec.is_normwise):
            own, by_lane = self.spec.output_of == output, sizes.reshape(-1, np.size(self.rows))
            if own.any():
                largest = by_lane[own].max(0)
                rms = largest * np.sqrt(np.mean((by_lane[own] / np.where(largest > 0, largest, 1)) ** 2, axis=0))
                by_lane[own] = np.hypot(by_lane[own], rms) if by_rms else largest
        return sizes

    def perturber(
        self, allowance: Callable[[FloatFormat], float], scale: Scale = "largest", on: Evaluation | None = None
    ) -> Perturber:
        """Moves each input by its format's allowance. `scale` counts only for a normwise bound."""
        reach = {index: allowance(format_of(self.stored[index].dtype)) for index in self.batch.moved}
        scale, wrt = scale if self.spec.is_normwise else "own", self.spec.wrt if self.spec.order else None
        return Perturber(on or self.evaluation, reach, scale, self.has_lanes, in_full=wrt)

    @cached_property
    def needs_equality(self) -> bool:
        """True for an exact op, and for sums and products of small integers that no order can round."""
        return self.spec.is_exact or bool(self.rounds_nothing.all())

    @cached_property
    def rounds_nothing(self) -> Array:
        """For each lane, whether it only adds and multiplies integers, too small for any partial result to round."""
        spec, lanes = self.spec, np.size(self.rows)
        is_whole = np.full(lanes, spec.op.integer_exact and not (spec.order or spec.granted_roundoff))
        if not is_whole.any():
            return is_whole
        wide = [widen(x) for x in self.stored]
        literals = [np.full(lanes, value) for value in spec.kwargs.values() if isinstance(value, float)]
        for x in [x for x in wide if x.dtype.kind in "fc" and x.size] + literals:
            is_whole &= ((x == np.round(x)) & (abs(x) <= thresholds.SMALL_INTEGER)).reshape(-1, lanes).all(0)
        if not is_whole.any():
            return is_whole
        # Every partial result is at most the result for the magnitudes; one past any `initial` leaves room for it.
        sizes = [(abs(x.real) + abs(x.imag))[()] if x.dtype.kind in "fc" else x[()] for x in wide]
        results = np.concatenate([abs(np.reshape(y, (-1, lanes))) for y in self.evaluation.reference(Float64(), sizes)])
        largest = results.max(0, initial=0) + 2 * sum(abs(x) for x in literals)
        return np.asarray(is_whole & (largest <= 1 / spec.coarsest.unit_roundoff / 2))

    def lacks_digits(self, errors: Array, values: Array | None = None) -> Array:
        """Which of these errors leave no right digit."""
        sizes = abs(self.values if values is None else values)
        lacking = errors > thresholds.NO_DIGIT * sizes
        if lacking.any():
            lacking = self.batch.lacks_digits(errors, sizes, self.laid_out)
        return np.asarray(lacking | (self.discrete & (errors > 0)))

    def nearest(self, elements: Array, fmt: FloatFormat) -> Array:
        """These values, rounded once to a format."""
        if self.is_precise:
            return np.array([nearest(y, fmt) for y in self.evaluation.values[elements]]).astype(self.got.dtype)
        return widen(fmt.round(self.values[elements]))
