"""Compare some elements of one example with their two tolerances. Exemptions come afterwards.

1. Each error is held against tolerance A (`steps`) and tolerance B (`inputs`), which are first order.
2. An element past either gets a second chance: the inputs are really moved, and a result that they give is
   explained. At x = 1, (x - 1)^2 has no slope and so no linear tolerance, but nearby inputs give more than 0.
3. A derivative may take any side of a kink, if its entries together are still a subgradient.
4. An element that is explained but has no right digit is set apart, or fails if its tolerance proves too wide.

All of that happens when a `Comparison` is made. The exemptions and the severity then read its masks.
"""

from functools import cached_property

import numpy as np

from fuzzer.verdict import subgradients, thresholds
from fuzzer.verdict.courses import allowance_for_courses
from fuzzer.verdict.example import Example
from fuzzer.verdict.neighbourhood import Neighbourhood, is_between, noisy_changes, noisy_values, tipping
from fuzzer.verdict.noise import NoiseModel
from fuzzer.verdict.tolerances import RuleTolerances, Tolerances
from strategies.formats import Array

# A guess stops working out a tolerance after so many estimates, if the error is still this many times as large.
_ESTIMATES_FOR_A_GUESS, _GROSS = 2, 32
# Noise makes one of several near rivals win only now and then. A generated program may have thousands of such
# elements, so while its noise is seen to tip any, more is tried.
_TURNS_OF_NOISE = 12


class Comparison:
    """Its masks are over all of the example's elements, and true only among those `asked`.

    `past_steps` and `past_inputs` are the elements that question A or B does not explain, and `failing` is either,
    or a result that differs from an exact value that is not finite. `lacking` are explained, but have no right
    digit. `errors` are those that count: a subgradient has none.
    """

    def __init__(self, example: Example, elements: Array, tolerances: Tolerances | None = None) -> None:
        self.example, self.spec = example, example.spec
        self.asked = np.zeros(len(example.got), bool)
        self.asked[elements] = True
        self._wanted = elements.tolist() if example.is_precise else None
        self.tolerances = tolerances or Tolerances(example, self._wanted)
        self.is_of_rule = isinstance(self.tolerances, RuleTolerances)
        self.errors = np.where(self.asked, example.errors, 0)
        self.past_steps, self.past_inputs, self.at_kinks, self.lacking = np.zeros((4, len(self.asked)), bool)
        self.steps, self.inputs = np.zeros((2, len(self.asked)), self.errors.dtype)
        # How far nearby inputs move each element, where they were tried. The others are within a linear tolerance.
        self.spread = np.zeros(len(self.asked), self.errors.dtype)
        self.is_linear = self.asked.copy()
        self.violation: subgradients.Violation | None = None
        regular = self.asked & np.isfinite(example.values)
        self._unlike = self.asked & ~regular & ~self._matches_no_number()
        self.errors[~regular] = np.where(self._unlike, np.inf, 0)[~regular]
        if example.needs_equality:
            self.past_steps = self.past_inputs = regular & (self.errors > 0) & (example.got != self.rounded)
            self.errors[regular & ~self.past_steps] = 0
        elif regular.any():
            self._ask(regular)

    @staticmethod
    def of_whole(example: Example, share: float) -> "Comparison":
        """A comparison in which every element fails by `share` times its tolerance, to stand for a failed residual."""
        whole = Comparison(example, np.zeros(0, int))
        whole.asked[:] = whole.past_steps[:] = whole.past_inputs[:] = True
        whole.steps = whole.inputs = whole.tolerances.inputs.value
        whole.errors = whole.inputs * share
        return whole

    @property
    def failing(self) -> Array:
        return np.asarray(self.past_steps | self.past_inputs | self._unlike)

    @cached_property
    def nearby(self) -> Neighbourhood:
        return Neighbourhood(self.example, self._wanted)

    @cached_property
    def rounded(self) -> Array:
        """The exact values, rounded once to their outputs' formats."""
        example, values = self.example, self.example.values.copy()
        for output, fmt in enumerate(self.spec.formats):
            own = example.laid_out(self.spec.output_of == output)
            if fmt is not None:
                values[own] = example.nearest(own, fmt)
        return values

    def _matches_no_number(self) -> Array:
        """The results that equal an exact inf, or a NaN that the op promises."""
        example = self.example
        got, exact = example.got, example.values
        is_real = example.of_formats(lambda fmt: not fmt.is_complex).astype(bool)
        stands_for_infinity = example.of_formats(lambda fmt: not fmt.has_infinity).astype(bool) & np.isinf(exact)
        is_promised = np.isnan(exact) & (self.spec.op.promises_nan and not self.spec.order)
        return np.asarray(is_real & ((got == exact) | (np.isnan(got) & (is_promised | stands_for_infinity))))

    def _ask(self, regular: Array) -> None:
        """Fill in the tolerances and masks for the `regular` elements, those whose exact value is finite."""
        example, effort, tolerances = self.example, self.example.batch.effort, self.tolerances
        if self.spec.order and self.spec.traced is None and not example.is_precise:
            # Each sample of a tolerance costs a whole gradient by differences, so kinks go first.
            is_far = regular & np.isfinite(self.errors) & (self.errors > thresholds.NO_DIGIT * abs(example.values))
            if is_far.any():
                self._try_kinks(is_far, tolerances.of_result(self.spec.step_allowance))
        # No tolerance covers a NaN, so none is worked out for one.
        errors = np.where(regular & np.isfinite(self.errors), self.errors, 0)
        is_gross = False
        if effort.guesses and errors.any():
            is_gross = bool(np.any(errors > _GROSS * tolerances.inputs.covering(errors, _ESTIMATES_FOR_A_GUESS)))
        if is_gross:
            self.steps, self.inputs = tolerances.steps.value, tolerances.inputs.value
        else:
            wanted = np.where(errors > 0, np.inf, 0) if effort.thorough else errors / thresholds.TYPICAL_SHARE
            self.steps = tolerances.steps.covering(wanted)
            # For a black box, B's tolerance is the wider one, and serves only to rate a failure.
            is_needed = self.spec.traced is not None or np.any(errors > self.steps)
            self.inputs = (
                tolerances.inputs.covering(errors) if is_needed else np.maximum(tolerances.inputs.value, self.steps)
            )
        self.past_inputs = regular & (self.errors > self.inputs)
        self.past_steps = regular & ((self.errors > self.steps) | np.isinf(self.errors))
        if self.spec.traced is None:
            self.past_inputs &= self.past_steps
        over = self.failing & regular & ~np.isnan(example.got)
        if effort.leaves_marginal:
            over &= ~self.is_slight
        if over.any() and self.spec.is_adaptive and not self.is_of_rule:
            over = self._try_other_courses(over)
        if over.any() and not is_gross:
            self._try_nearby_inputs(over)
        if not self.spec.asks_inputs:
            self._forgive_the_formula(regular)
        # The chain rule over subgradients need not give one, so that is asked only of a formula that someone chose.
        elif self.at_kinks.any() and not self.failing.any():
            self.violation = subgradients.violation(example, self.at_kinks, np.minimum(self.steps, self.inputs))
        if not self.is_of_rule:
            self._look_for_digits(regular)

    def _forgive_the_formula(self, regular: Array) -> None:
        """Where only question A is asked, excuse inf or NaN in an element whose tolerance leaves it no digit.

        A sum that has lost all its digits may be 0 or of either sign, and its reciprocal or root then no number.
        """
        example = self.example
        is_lost = regular & ~np.isfinite(example.got)
        if is_lost.any():
            is_lost &= self.tolerances.steps.in_full() > thresholds.NO_DIGIT * abs(example.values)
        self.past_steps = self.past_steps & ~is_lost
        self.past_inputs = self.past_inputs & self.past_steps
        self.is_linear &= ~is_lost

    def _look_for_digits(self, regular: Array) -> None:
        """Find the elements that are explained but have no right digit, and test whether they should fail after all."""
        example = self.example
        has_none = example.lacks_digits(self.errors) & regular
        is_zero = self.is_linear & (example.values == 0) & ~example.discrete
        self.lacking = has_none & ~self.failing & ~is_zero
        doubtful = np.isfinite(example.got) & ((self.lacking & self.is_linear) | (has_none & self.is_slight))
        # Both trials blame an unstable formula, and a generated program promises no stable one.
        if not (doubtful.any() and self.spec.asks_inputs):
            return
        self._refute_wide_tolerances(doubtful)
        if self.spec.traced and self.spec.order and np.any(doubtful & self.lacking):
            self._blame_cancelling_terms(doubtful & self.lacking)

    @property
    def is_slight(self) -> Array:
        """The failures of question A alone that are barely past its limit."""
        is_near = (self.errors <= self.spec.margin() * self.steps) | self.spec.is_normwise
        return np.asarray(self.past_steps & ~self.past_inputs & ~self.example.discrete & is_near)

    def _try_other_courses(self, over: Array) -> Array:
        """Pass those elements `over` a tolerance that a solver gives along another course. Returns the rest."""
        excess = np.where(over & np.isfinite(self.errors), self.errors - np.minimum(self.steps, self.inputs), 0)
        reach = allowance_for_courses(self.example, self.tolerances.written_noise, excess)
        self.steps, self.inputs = self.steps + reach, self.inputs + reach
        self.past_steps = self.past_steps & ~(over & (self.errors <= self.steps) & np.isfinite(self.errors))
        self.past_inputs = self.past_inputs & ~(over & (self.errors <= self.inputs))
        self.is_linear &= ~over | self.failing
        return np.asarray(over & self.failing)

    def _try_nearby_inputs(self, over: Array) -> None:
        """Pass those elements `over` a tolerance whose results really come from nearby inputs, or from finite noise."""
        example, spec, nearby = self.example, self.spec, self.nearby
        offsets, tolerance = nearby.offsets(), np.minimum(self.steps, self.inputs)
        if spec.order or np.iscomplexobj(example.got):
            self._try_kinks(over, tolerance)
            over = over & self.failing
        if self.is_of_rule or not over.any():
            return
        sensitivity = self.tolerances.sensitivity
        is_flat = sensitivity is None or not sensitivity[over].any()
        changes, is_beyond = nearby.changes(over, self.inputs, is_flat=is_flat)
        self.spread = np.maximum(self.spread, abs(changes).max(0, initial=0))
        slack = self.inputs
        if spec.reference.lanewise and not spec.order:
            # The nearby values of one lane span its sensitivity already.
            slack = self.tolerances.of_result(spec.input_allowance)
        inside = over & is_between(
            offsets, changes, slack + ~example.discrete * spec.input_allowance(spec.format) * self.spread * is_beyond
        )
        self.past_inputs &= ~inside
        is_bent = is_beyond | (nearby.bend > tolerance * thresholds.BENT_SHARE)
        if spec.traced is None:
            self.past_steps &= ~(inside & is_bent)
        else:
            for past, model, linear in (
                (self.past_steps, self.tolerances.written_noise, self.steps),
                (self.past_inputs, self.tolerances.chosen_noise, self.inputs),
            ):
                past &= ~self._reached_by_noise(past & over, model, linear)
        self.is_linear &= ~over

    def _reached_by_noise(self, asked: Array, model: NoiseModel, linear: Array) -> Array:
        """Those of these elements that noise of finite size moves as far as they are off."""
        example, left = self.example, asked.copy()
        for turn in range(1 if self.spec.asks_inputs else _TURNS_OF_NOISE):
            if not left.any():
                break
            changes = noisy_changes(example, rows := noisy_values(example, model, turn=turn))
            # A staircase such as floor has no slope, and yet passes on noise that is larger than its steps.
            tipped = tipping(changes)
            reach = np.maximum(linear + 2 * tipped, abs(changes).max(0))
            # A comparison that is tipped may also choose an infinity, as a mask does.
            left &= ~((self.errors <= reach) | (np.isinf(example.got) & (rows == example.got).any(0)))
            if not np.any(tipped > linear):
                break
        return np.asarray(asked & ~left)

    def _try_kinks(self, over: Array, tolerance: Array) -> None:
        """Pass the elements that some side of a kink gives, or for a complex function, either side of a branch cut."""
        example, nearby = self.example, self.nearby
        # One direction may miss a tie among the few entries that differences were taken for.
        may_have_missed = example.is_precise and self.spec.traced is None and not self.spec.reference.lanewise
        if not (may_have_missed or nearby.kinks.any()):
            return
        rows = np.concatenate([nearby.sides, nearby.limits(nearby.both_ways())])
        changes = np.where(np.isfinite(rows) & self.asked, rows - example.values, 0)
        self.spread = abs(changes).max(0)
        slack = tolerance + self.spec.step_allowance(self.spec.format) * self.spread * (not self.is_of_rule or 2.0**-16)
        over, offsets = over & (abs(example.values) <= example.largest), nearby.offsets()
        # Slopes may be mixed. Between the two sides of a branch cut lies no value of the function.
        is_reached = is_between(offsets, changes, slack) if self.spec.order else abs(offsets - changes).min(0) <= slack
        self.at_kinks |= over & is_reached
        if self.spec.order == 1 and (nearby.kinks.any() or np.any(self.spread > tolerance)):
            self.at_kinks |= subgradients.reached_across_kinks(nearby, over & ~self.at_kinks, slack)
        self.past_steps, self.past_inputs = self.past_steps & ~self.at_kinks, self.past_inputs & ~self.at_kinks
        self.errors[self.at_kinks], self.is_linear[self.at_kinks] = 0, False

    def _refute_wide_tolerances(self, doubtful: Array) -> None:
        """Fail the elements that a linear tolerance passes, but that no nearby input comes near to giving.

        A linear tolerance of 100% passes a zero, but exp(x) is nowhere near zero for any x near 20.
        """
        example, nearby = self.example, self.nearby
        if np.iscomplexobj(example.got) or self.spec.is_normwise:
            return

        def is_refuted(rows: Array) -> Array:
            shares, got = rows / example.values, example.got / example.values
            low, high = shares.min(0, initial=1), shares.max(0, initial=1)
            return np.asarray(
                doubtful
                & (low > 0)
                & ((got < low**2 / thresholds.REFUTING_MARGIN) | (got > thresholds.REFUTING_MARGIN * high**2))
            )

        if not is_refuted(rows := nearby.corners).any():
            return
        rows = np.concatenate([rows, nearby.phases, nearby.scattered])
        if not self.spec.reference.lanewise:
            kinds = (self.tolerances.sum_noise, *[self.tolerances.chosen_noise] * bool(self.spec.traced))
            changes = (noisy_changes(example, noisy_values(example, model, 1)) for model in kinds)
            rows = np.concatenate([rows, *(example.values + each.real for each in changes)])
        refuted = is_refuted(rows)
        self.past_inputs, self.lacking = self.past_inputs | refuted, self.lacking & ~refuted
        nearest = np.minimum(abs(rows - example.got).min(0), self.errors)
        self.inputs = np.where(refuted, np.maximum(self.errors - nearest, self.errors / 2), self.inputs)

    def _blame_cancelling_terms(self, doubtful: Array) -> None:
        """Fail a derivative that has lost all its digits in its own sums, unless its inputs explain that too."""
        strict = self.tolerances.with_capped_sums()
        blamed = doubtful & (self.errors > strict)
        self.past_inputs, self.lacking = self.past_inputs | blamed, self.lacking & ~blamed
        self.inputs = np.where(blamed, strict, self.inputs)

    @property
    def shares(self) -> Array:
        """Each error over the tighter of its tolerances."""
        return np.asarray(np.where(self.errors > 0, self.errors / np.minimum(self.steps, self.inputs), 0), float)
