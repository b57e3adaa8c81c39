"""The two tolerances of each output element.

A, `steps`: what rounding the program as written can do. For a user's function that is noise in each step of its
jaxpr, in that step's dtype. A catalogued op is a black box, taken to be the textbook algorithm of its kind: it rounds
its inputs and its result, and adds in any order.

B, `inputs`: what the problem's own inputs can do, each moved by a few roundings of its own dtype in the worst
direction, with the rounding of the result. A formula is not to blame for a precision that was chosen on purpose, nor
for the order of a sum or the backward error of a factorisation, so those count here too.

`(x + 1) - x` at x = 1e8 in float32 gives 0 for 1. Rounding the sum explains that, so it is within A. But the result
does not depend on x at all, so B is only 100 roundoffs of 1, and the formula fails as unstable.

A tolerance costs many evaluations, and most errors are far below it. So each is a generator of growing lower bounds,
the cheapest first, and `Tolerance.covering` stops drawing from it once the errors at hand are covered.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from fuzzer.oracle.evaluation import Evaluation, QuickEvaluation
from fuzzer.oracle.numbers import to_hardware
from fuzzer.oracle.operations import Rounding
from fuzzer.oracle.perturbation import Scale
from fuzzer.oracle.references import Wanted
from fuzzer.oracle.summations import Magnitudes
from fuzzer.verdict import thresholds
from fuzzer.verdict.batch import robust_rms
from fuzzer.verdict.conditioning import loss_by_condition
from fuzzer.verdict.example import Example
from fuzzer.verdict.noise import CASTS, EVERY_STEP, LINEAR_ALGEBRA, SUMS, Noise, NoiseModel
from fuzzer.verdict.spread import ONE_BY_ONE, SAMPLES, Probe
from strategies.formats import FORMATS, Array, FloatFormat, format_of, is_float, real_parts

Allowance = Callable[[FloatFormat], float]

# A function that computes so few numbers can afford its sensitivities in mpmath.
_CHEAP_IN_MPMATH = 144


def _of_a_sum(fmt: FloatFormat) -> float:
    return thresholds.SUM_LIMIT * fmt.unit_roundoff


class Tolerance:
    """One tolerance for each element, worked out only as far as the errors at hand need it."""

    def __init__(self, estimates: Iterator[Array]) -> None:
        self._estimates = estimates
        self.value = next(estimates)
        # Those of the latest request. An estimate may be left out if it cannot come near them.
        self.errors: Array = np.zeros(1)

    def covering(self, errors: Array, most_estimates: float = math.inf) -> Array:
        """A lower bound on the tolerance that covers these errors, or else the tolerance itself."""
        self.errors = errors
        while most_estimates and np.any(errors > self.value):
            if (estimate := next(self._estimates, None)) is None:
                break
            self.value, most_estimates = np.maximum(self.value, estimate), most_estimates - 1
        return self.value

    def in_full(self) -> Array:
        return self.covering(np.where(np.isfinite(self.value), np.inf, 0))


class Tolerances:
    """The tolerances A (`steps`) and B (`inputs`) of one example. They hold at the `wanted` elements, or at all."""

    def __init__(self, example: Example, wanted: Wanted = None) -> None:
        self.example, self._spec = example, example.spec
        self.wanted = None if example.spec.is_normwise else wanted
        # The effect of moving the inputs by their allowances, once it is known.
        self.sensitivity: Array | None = None
        self._spread_of_chosen: Array | float = 0.0
        self._slopes: dict[object, tuple[Array, float]] = {}
        # Its 0.1 is then the reference's, which the function has rounded.
        self._has_reference = bool(self._spec.traced and self._spec.traced.has_reference)

    @cached_property
    def steps(self) -> Tolerance:
        estimates = self._of_written_steps() if self._spec.traced else self._of_textbook_steps()
        return Tolerance(self._with_levels(estimates, 0))

    @cached_property
    def inputs(self) -> Tolerance:
        if self._spec.asks_inputs:
            return Tolerance(self._with_levels(self._of_inputs(), 1))
        # All that is left to B is to tell a clear failure of A from a marginal one.
        return Tolerance(self._spec.margin() * estimate for estimate in self._of_written_steps())

    def _with_levels(self, estimates: Iterator[Array], question: int) -> Iterator[Array]:
        if not (self._spec.traced and self._spec.traced.is_quantised and self.example.written):
            return estimates
        return (estimate + self.example.of_levels[question] for estimate in estimates)

    def of_result(self, allowance: Allowance, *, by_rms: bool = False) -> Array:
        """The rounding of the result alone, which at the bottom of the range is a number of last places."""
        example = self.example
        relative = example.of_formats(allowance)
        floor = example.of_formats(lambda fmt: allowance(fmt) / fmt.unit_roundoff * fmt.smallest_subnormal)
        return np.asarray(
            relative * np.fmin(example.magnitudes(example.values, by_rms=by_rms), example.largest) + floor
        )

    def noise_model(self, allowance: Allowance, steps: frozenset[Rounding], **options: Any) -> NoiseModel:
        """A noise model for this program, in which these kinds of step get this allowance."""
        spec = self._spec
        is_differenced = spec.traced is None and spec.order > 0
        options |= {"is_differenced": is_differenced, "sees_order": not self.example.has_lanes or bool(spec.traced)}
        return NoiseModel(allowance, steps, spec.coarsest, **options)

    @cached_property
    def written_noise(self) -> NoiseModel:
        """The noise of question A: every step and literal is rounded as the program says."""
        allowance = self._spec.step_allowance
        model = self.noise_model(allowance, EVERY_STEP, as_written=True, sums=_of_a_sum, literals=allowance)
        is_generated = not self._spec.asks_inputs
        return replace(model, moves_decimals=is_generated or self._has_reference, recomputes=is_generated)

    @cached_property
    def chosen_noise(self) -> NoiseModel:
        """The noise that question B allows beside the inputs: that of casts, linear algebra and literals."""
        allowance = self._spec.input_allowance
        return self.noise_model(
            allowance, CASTS | LINEAR_ALGEBRA, literals=allowance, moves_decimals=self._has_reference
        )

    @cached_property
    def sum_noise(self) -> NoiseModel:
        """Noise in the sums alone, for whatever order they are added in."""
        return self.noise_model(_of_a_sum, SUMS)

    def _probe(self, allowance: Allowance, on: Evaluation, scale: Scale = "largest") -> Probe:
        example, formats = self.example, [*self._spec.all_formats, FORMATS["float32"]]
        is_differenced = isinstance(on, QuickEvaluation) and on.is_differenced
        doubt = example.hardware.doubt if is_differenced and example.hardware.has_spare_bits else 0.0
        return Probe(
            example.perturber(allowance, scale, on),
            [allowance(fmt) for fmt in formats],
            self.wanted,
            doubt,
            self._slopes,
        )

    def _is_sound(self, evaluation: QuickEvaluation, share: float = thresholds.SOUND_SHARE) -> bool:
        """Whether an evaluation in hardware floats agrees with the reference to this share, and so can replace it."""
        example, at = self.example, self.wanted or slice(None)
        low, high = thresholds.SOUND_RANGE
        # A narrower format holds nothing outside that range, and a model's weights are not to be widened for this.
        for x in (x for x in example.stored if is_float(x.dtype) and format_of(x.dtype).max > high):
            sizes = abs(real_parts(x))
            if not np.all((sizes == 0) | ~np.isfinite(sizes) | ((sizes > low) & (sizes < high))):
                return False
        values, errors = example.values[at], example.errors[at]
        allowed = share * (example.magnitudes(example.values)[at] + np.where(np.isfinite(errors), errors, 0))
        return bool(np.all((abs(evaluation.values[at] - values) <= allowed + example.doubt[at]) | ~np.isfinite(values)))

    @cached_property
    def _quickest(self) -> Evaluation:
        """The cheapest evaluation whose changes are those of the reference."""
        example, spec = self.example, self._spec
        # A condition number that people will read must not be lost in the cancellation that it is asked about.
        is_read = (
            example.is_precise and example.batch.effort.thorough and spec.bits <= 32 and spec.cost <= _CHEAP_IN_MPMATH
        )
        has_cancelled = is_read and np.any(example.errors > thresholds.NO_DIGIT * abs(example.values))
        share = thresholds.SOUND_SHARE_AFTER_CANCELLING if has_cancelled else thresholds.SOUND_SHARE
        if example.written and self._is_sound(example.written, share):
            return example.written
        if not example.is_precise or spec.reference.lanewise or spec.order > spec.reference.swept_orders:
            return example.evaluation
        quick = QuickEvaluation(spec.reference, example.stored)
        return quick if self._is_sound(quick, share) else example.evaluation

    def _spread(self, change: Array, *, normwise: bool = False) -> Array:
        return np.where(self.example.discrete, 0, self.example.magnitudes(change) if normwise else change)

    # --- Question A ---

    def _of_written_steps(self) -> Iterator[Array]:
        """Growing estimates of A for a traced program: the result's rounding, then samples of noise in every step."""
        written, base = self.example.written, self.of_result(self._spec.step_allowance)
        if written is None:
            yield np.full(len(base), np.inf)
            return
        # Where the program has no value even in float64, its roundings have no spread.
        yield (total := (base := np.where(np.isfinite(written.values), base, np.inf)))
        probe = replace(self._probe(self._spec.step_allowance, written), outside=np.inf)
        # (a + b) + c may be compiled as a + (b + c), which rounds at the size of b even where a + b cancels.
        moves_inputs = not self._spec.asks_inputs
        for spread in probe.rms(self.written_noise, moves_inputs=moves_inputs):
            yield (total := np.maximum(base, self._spread(spread)))
        # Of very many elements, a few get too small a spread by chance. So a near failure gets more samples.
        if np.any(
            (self.steps.errors > total)
            & (self.example.errors > total)
            & (self.example.errors < thresholds.SAMPLING_MARGIN * total)
        ):
            seeds = range(SAMPLES, 3 * SAMPLES)
            *_, spread = base, *probe.rms(self.written_noise, moves_inputs=moves_inputs, seeds=seeds)
            yield np.maximum(base, self._spread(spread))

    def _of_textbook_steps(self) -> Iterator[Array]:
        """Growing estimates of A for a black box: the rounding of its result, then of its inputs, then of its sums."""
        allowance = self._spec.step_allowance
        yield (total := (base := self.of_result(allowance, by_rms=True)))
        for spread in self._probe(allowance, self._quickest, "rms").rms():
            yield (total := np.hypot(base, self._spread(spread)))
        for spread in self._sums():
            yield np.hypot(total, spread)
        yield np.hypot(total, self._spread_of_sums) + self._of_cancelling_terms(allowance)

    # --- Question B ---

    def _of_inputs(self) -> Iterator[Array]:
        """Growing estimates of B: the result's rounding, the inputs' effect, casts and the like, and then sums.

        With many inputs their worst direction is costly to find, so it comes last, and only if it could matter.
        """
        example, spec = self.example, self._spec
        yield (base := self.of_result(spec.input_allowance))
        probe, moved = self._probe(spec.input_allowance, self._quickest), np.zeros(len(base))
        if probe.perturber.size > ONE_BY_ONE:
            for spread in probe.rms():
                yield base + (moved := self._spread(spread, normwise=True))
        else:
            yield base + (moved := self._spread(probe.worst_case() + moved, normwise=True))
        self.sensitivity = moved
        for chosen in self._chosen():
            yield base + moved + chosen
        rest = self._spread_of_chosen
        if spec.traced is None:
            rest = self._spread_of_sums + self._of_cancelling_terms(spec.input_allowance)
        else:
            for sums in self._sums():
                yield base + moved + rest + self._allowed(sums, base + moved + rest)
            rest = rest + self._allowed(self._spread_of_sums, base + moved + rest)
        yield base + moved + rest
        # The worst case is at most the root of their number times the inputs' 2-norm.
        errors = self.inputs.errors
        most = base + rest + thresholds.SAMPLING_MARGIN * math.sqrt(probe.perturber.size) * moved
        is_within_reach = np.any((errors > base + moved + rest) & ((errors <= most) | ~np.isfinite(errors)))
        if probe.perturber.size > ONE_BY_ONE and is_within_reach:
            self.sensitivity = np.maximum(moved, self._spread(probe.worst_case(), normwise=True))
            yield base + self.sensitivity + rest
        if spec.traced:
            is_zero = (example.values == 0) & (example.doubt == 0) & ~example.discrete & (example.written is not None)
            # An exact zero has no size to be relative to, so the rounding of the terms that cancel is all that counts.
            steps = self.steps.in_full() if is_zero.any() else base
            yield np.where(is_zero & np.isfinite(steps), steps, 0)

    def _chosen(self) -> Iterator[Array]:
        """Growing estimates of what `chosen_noise` can do."""
        if self._spec.traced is None:
            return
        written = self.example.written
        on = written if written and np.isfinite(written.values[self.wanted or slice(None)]).any() else self._quickest
        for spread in self._probe(self._spec.input_allowance, on).rms(self.chosen_noise, moves_inputs=False):
            self._spread_of_chosen = self._spread(spread)
            yield self._spread_of_chosen

    def _capped(self, sums: Array | float, rest: Array) -> Array:
        """The spread of the sums, held to what summing the inputs could cost. `rest` is tolerance B without them.

        A formula may go on to magnify the error of its sums, as a one-pass variance does, and is to blame for that.
        """
        terms = self._spec.traced.longest_sum if self._spec.traced else 1
        most = (thresholds.BIAS_MARGIN * math.sqrt(terms) + terms) / 2 / thresholds.INPUT_LIMIT[32]
        return np.asarray(np.minimum(sums, most * rest))

    def _allowed(self, sums: Array | float, rest: Array) -> Array:
        """The part of the sums' spread that B allows. A derivative's sums are JAX's own, so they get no cap."""
        return np.asarray(sums) if self._spec.order else self._capped(sums, rest)

    def with_capped_sums(self) -> Array:
        """Question B's tolerance for a derivative, if its sums were held to what a value's are."""
        self.inputs.in_full()
        rest = self.of_result(self._spec.input_allowance) + self.sensitivity + self._spread_of_chosen
        return np.asarray(rest + self._capped(self._spread_of_sums, rest))

    # --- What both share ---

    @cached_property
    def _sum_estimates(self) -> tuple[list[Array], Iterator[Array]]:
        if self._spec.reference.lanewise and self._spec.traced is None:
            return [], iter(())
        written = self.example.written
        on = written if written and self._is_sound(written) else self._quickest
        return [], self._probe(self.sum_noise.allowance, on).rms(self.sum_noise, moves_inputs=False)

    def _sums(self) -> Iterator[Array]:
        """Growing estimates of what the order of the sums can do."""
        seen, coming = self._sum_estimates
        yield from seen[-1:]
        for spread in coming:
            seen.append(self._spread(spread))
            yield seen[-1]

    @property
    def _spread_of_sums(self) -> Array | float:
        estimates = list(self._sums())
        return estimates[-1] if estimates else 0.0

    def _of_cancelling_terms(self, allowance: Allowance) -> Array | float:
        """What a black box may keep of terms that cancel, beyond what its inputs and its sums account for."""
        example, spec, evaluation = self.example, self._spec, self.example.evaluation
        if not example.is_precise:
            return 0.0
        relative = allowance(spec.coarsest)
        loss = loss_by_condition(example) if spec.order and spec.op.derivative_condition else 0.0
        vanishing = [i for i in self.wanted or range(len(example.got)) if not example.values[i] and example.errors[i]]
        if not vanishing or (spec.reference.lanewise and not spec.order):
            return loss
        if spec.order:
            # The derivative is zero here, yet the terms that cancel to give that are rounded.
            count = len(spec.program.operands)
            inputs = [*evaluation.inputs[:count], *map(abs, evaluation.inputs[count:])]
            sizes = relative * abs(to_hardware(evaluation.at(inputs, vanishing, Magnitudes(by_gaps=True))))
        else:
            # A sum's rounding still acts at second order, as a mean's does on the variance of one sample.
            model = self.noise_model(lambda _: relative, SUMS, rounds_lone_terms=True)
            runs = (evaluation.at(evaluation.inputs, vanishing, Noise(model, seed, 1)) for seed in range(SAMPLES))
            sizes = np.max([abs(to_hardware(run)) for run in runs], axis=0) / thresholds.INPUT_LIMIT[16]
        return loss + np.where(
            np.isin(np.arange(len(sizes)), vanishing) & np.isfinite(sizes) & ~example.discrete, sizes, 0
        )


class RuleTolerances(Tolerances):
    """For the program as written in place of its result: nothing is rounded but the literals of its derivative rules.

    A rule may also be an approximation that is good to float32's precision, as those of JAX's special functions are.
    That is allowed for in its result, its inputs and its coefficients.
    """

    def _fine(self, fmt: FloatFormat) -> float:
        """The allowance for an approximation that is good to float32, or to this format if it is finer."""
        return thresholds.INPUT_LIMIT[32] * min(fmt.unit_roundoff, FORMATS["float32"].unit_roundoff)

    def _of_approximating(self) -> Array | float:
        """Beside a reference, a formula may be off by what one rounding in its narrowest dtype would hide."""
        if not self._has_reference:
            return 0.0
        values, leaves = self.example.values, self._spec.leaves
        scales = np.array([robust_rms(values[leaf]) for leaf in leaves])[self._spec.leaf_of]
        return np.asarray(self._spec.coarsest.unit_roundoff * np.fmax(self.example.magnitudes(values), scales))

    @cached_property
    def inputs(self) -> Tolerance:
        return self.steps

    def _of_written_steps(self) -> Iterator[Array]:
        written = self.example.written
        assert written is not None

        def literal(fmt: FloatFormat) -> float:
            return max(thresholds.LITERAL_LIMIT * fmt.unit_roundoff, self._fine(fmt))

        yield (total := (base := self.of_result(self._fine) + self._of_approximating()))
        for spread in self._probe(self._fine, written).rms():
            yield (total := base + self._spread(spread))
        model = self.noise_model(literal, frozenset(), literals=literal, moves_decimals=True)
        for spread in self._probe(literal, written).rms(model, moves_inputs=False, seeds=range(2 * SAMPLES)):
            yield total + self._spread(spread)
