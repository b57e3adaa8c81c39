"""Compare one example's elements with mpmath's values. Cheap tests come first, and any of them may pass one."""

import math
from collections.abc import Sequence
from functools import cached_property
from itertools import permutations

import numpy as np

from fuzzer.model import Kind, Verdict
from fuzzer.oracle.bounds import Perturber
from fuzzer.oracle.evaluation import ExactEvaluation
from fuzzer.oracle.numbers import Num, as_text, is_complex, mp, nearest, to_mp
from fuzzer.oracle.summations import Noisy
from fuzzer.verdict import excuses, kinks
from fuzzer.verdict.problem import Problem, Ruling
from fuzzer.verdict.tolerance import Tolerance
from strategies.formats import Array, real_parts

# Each element of a reverse-mode derivative costs evaluations of its own, so few are taken at a time.
_ELEMENTS_AT_ONCE = 4
_NO_DERIVATIVE = Ruling(Verdict.ILL_POSED, "the derivative does not exist at this point")
_OUT_OF_RANGE = Ruling(Verdict.ILL_POSED, "the exact result is out of the dtype's range")
_AMONG_POLES = Ruling(Verdict.ILL_POSED, "the function turns so often here that rounding an input may reach a pole")
_BESIDE_A_POLE = Ruling(Verdict.ILL_POSED, "rounding an input reaches the pole at the end of the support")


class Comparison:
    """`suspects` are the elements of the example's row that are still to be judged."""

    def __init__(self, problem: Problem, example: int, suspects: Sequence[int], *, hasty: bool = False) -> None:
        self.problem, self.example, self.suspects = problem, example, list(suspects)
        self.oracle = problem.oracle_for(example)
        self.stored = self.oracle.stored
        self.perturber = Perturber(self.oracle, problem.movable, problem.is_normwise)
        self._equality = problem.needs_equality(self.stored)
        self._notes: list[Ruling] = []
        self._ratio, self._hasty = 0.0, hasty

    def got(self, element: int) -> Num:
        value = self.problem.got[self.example, element]
        return to_mp(value if self.problem.outputs[self.problem.output_of[element]].dtype.kind == "c" else value.real)

    def rough_error(self) -> float:
        """The largest absolute error, from one evaluation."""
        errors = [abs(self.got(i) - self.oracle.rough[i]) for i in self.suspects]
        return max((float(error) if mp.isfinite(error) else math.inf for error in errors), default=0.0)

    def quick_pass(self) -> Ruling | None:
        """JAX and a low-precision evaluation will not agree by chance, except on zeros and non-finite values."""
        problem, rough = self.problem, self.oracle.rough
        if self._equality:
            return Ruling(Verdict.PASS, ratio=0.0) if all(self.got(i) == rough[i] for i in self.suspects) else None
        sizes, worst = problem.magnitudes(rough), 0.0
        for i in self.suspects:
            if not problem.floor < sizes[i] < problem.format.max:
                return None
            ratio = float(abs(self.got(i) - rough[i]) / sizes[i]) / problem.roundoff
            if not ratio <= (0 if problem.discrete[i] else problem.threshold / 4):
                return None
            worst = max(worst, ratio)
        return Ruling(Verdict.PASS, ratio=worst)

    def ruling(self, *, true_ratio: bool = False) -> Ruling:
        """Without `true_ratio`, a passing element's sensitivity may be left out of its ratio."""
        problem, exact = self.problem, self.oracle.values
        if problem.order and any(map(mp.isnan, exact)):
            return _NO_DERIVATIVE
        if problem.is_normwise and self._is_beyond_a_norm():
            return Ruling(Verdict.ILL_POSED, "the exact result is undefined or out of the dtype's range")
        errors = {}
        for i in self.suspects:
            outcome = self._error(i)
            if not isinstance(outcome, Ruling):
                errors[i] = outcome
            elif outcome.verdict is Verdict.FAIL:
                return outcome
            else:
                self._notes.append(outcome)
        failure = self._exact_failure(errors) if self._equality else self._bounded_failure(errors, true_ratio)
        worst = failure or max(self._notes, key=lambda note: note.verdict.rank, default=None)
        return worst if worst and worst.verdict is not Verdict.PASS else Ruling(Verdict.PASS, ratio=self._ratio)

    def _is_beyond_a_norm(self) -> bool:
        """One entry that is undefined or overflows spoils the norm, and may spread to the others."""
        exact, fmt = self.oracle.values, self.problem.format
        beyond = [
            i for i in np.flatnonzero(self.problem.compared) if not (mp.isinf(exact[i]) or abs(exact[i]) <= fmt.max)
        ]
        overflows_alone = len(exact) == 1 and self.got(0) == nearest(exact[0], fmt)
        return bool(beyond) and not overflows_alone

    def _error(self, i: int) -> Num:
        """The distance that the bound must cover, or a ruling where distance means nothing."""
        got, exact, fmt = self.got(i), self.oracle.values[i], self.problem.format
        if mp.isnan(got) and not mp.isnan(exact) and self._may_spread_a_nan():
            return Ruling(Verdict.ILL_POSED, "an operand is NaN, which may spread even where it plays no part")
        if not mp.isfinite(exact):
            return self._without_finite_value(i)
        if self.problem.flushes(fmt) and fmt.smallest_subnormal <= 2 * abs(exact) < 2 * fmt.smallest_normal:
            self._notes.append(excuses.SUBNORMAL_RESULT)
        if mp.isfinite(got):
            return abs(got - exact)
        # One output may be computed from another. A user's function may have many that are unrelated.
        is_right_overflow = i in self._overflowing and got == mp.sign(exact) * mp.inf
        if self.problem.traced is None and len(self._overflowing) > (i in self._overflowing) and not is_right_overflow:
            return _OUT_OF_RANGE
        if got == mp.sign(exact) * mp.inf or is_complex(got) or not fmt.has_infinity:
            if abs(exact) > fmt.max and is_complex(got):
                return _OUT_OF_RANGE
            # An overflow is right for any value from the largest float upward.
            return max(fmt.max - abs(exact), mp.zero)
        return _OUT_OF_RANGE if mp.isnan(got) and i in self._overflowing else mp.inf

    def _may_spread_a_nan(self) -> bool:
        problem = self.problem
        has_promise = problem.op.promises_nan or problem.is_exact or problem.traced
        return not has_promise and problem.op.is_elementwise and any(np.isnan(real_parts(x)).any() for x in self.stored)

    @cached_property
    def _overflowing(self) -> set[int]:
        return {i for i, y in enumerate(self.oracle.values) if self.problem.format.max < abs(y) < mp.inf}

    @cached_property
    def _largest_input(self) -> float:
        """Among the finite ones, and at least 1."""
        sizes = [abs(real_parts(x)) for x in self.stored]
        return max(float(np.max(each, where=np.isfinite(each), initial=1)) for each in sizes)

    def _without_finite_value(self, i: int) -> Ruling:
        problem, got, exact = self.problem, self.got(i), self.oracle.values[i]
        undefined = Ruling(Verdict.ILL_POSED, "the function has no value at this point")
        if is_complex(got) or is_complex(exact) or problem.discrete[i]:
            return undefined
        if mp.isnan(exact) and not problem.op.promises_nan:
            return undefined
        if got == exact or (mp.isnan(got) and (mp.isnan(exact) or not problem.format.has_infinity)):
            return Ruling(Verdict.PASS)
        if mp.isinf(exact) and not problem.op.promises_nan:
            # At a pole or at the edge of a support, the answer hangs on the last bit of an input.
            around = [row[i] for row in self.perturber.nearby(problem.threshold * problem.roundoff)]
            # Far out, the poles at the integers lie closer together than those steps.
            beside = self.perturber.nearby(min(problem.roundoff, 0.3 / self._largest_input))
            is_lone_pole = mp.isnan(got) and all(mp.isfinite(row[i]) for row in beside)
            if (mp.isinf(got) and any(y * got > 0 for y in around)) or is_lone_pole:
                return undefined
            if self._is_the_pole_nearby(i):
                return _BESIDE_A_POLE
            if problem.split.core.lanewise and mp.isfinite(got):
                around += [row[i] for row in self.perturber.closing_in(problem.threshold * problem.roundoff)]
            finite = [y for y in around if mp.isfinite(y)]
            if finite and exact in around:
                # This is the edge of a support, and no pole. The samples fall short of the value at the very edge.
                finite += [2 * a - b for a, b in permutations((min(finite), max(finite)))]
            if finite and mp.isfinite(got) and self._between(got, [*finite, exact]):
                return Ruling(Verdict.PASS)
        return self._failure(i, 0, None)

    def _between(self, got: Num, values: Sequence[Num]) -> bool:
        slack = self.problem.threshold * (self.problem.roundoff * abs(got) + self.problem.floor)
        return bool(min(values) - slack <= got <= max(values) + slack)

    def _exact_failure(self, errors: dict[int, Num]) -> Ruling | None:
        problem, exact = self.problem, self.oracle.values
        for i in sorted(errors, key=errors.__getitem__, reverse=True):
            rounded = exact[i] if problem.discrete[i] else nearest(exact[i], problem.format)
            flushed = problem.flushes(problem.format) and 0 < abs(rounded) < problem.format.smallest_normal
            if errors[i] and self.got(i) != rounded and not (flushed and errors[i] < problem.floor):
                return self._failure(i, 0, None, exact=rounded)
        return None

    def _bounded_failure(self, errors: dict[int, Num], true_ratio: bool) -> Ruling | None:
        problem, threshold = self.problem, self.problem.threshold
        pending = sorted((i for i in errors if errors[i]), key=errors.__getitem__, reverse=True)
        if not pending:
            return None
        tolerance = Tolerance(problem, self.example, self.oracle)
        while pending and mp.isinf(errors[pending[0]]) and not problem.op.accumulates:
            # No bound covers a NaN, so none is worked out.
            if failure := self._confirmed([pending.pop(0)], errors, tolerance.base, tolerance.base * mp.nan):
                return failure
        pending = pending if true_ratio else self._over(pending, errors, tolerance.base)
        for probe in (0, 1):
            if true_ratio or not any(mp.isfinite(errors[i]) for i in pending):
                break
            unit = tolerance.from_one_move(pending, probe)
            pending = self._over(pending, errors, unit)
            if self._hasty and pending and errors[worst := pending[0]] > 4 * threshold * unit[worst]:
                return self._failure(worst, threshold * unit[worst], float(errors[worst] / unit[worst]))
        one_by_one = problem.order and not problem.is_normwise and not problem.is_swept
        at_once = _ELEMENTS_AT_ONCE if one_by_one else max(len(pending), 1)
        for start in range(0, len(pending), at_once):
            chunk = pending[start : start + at_once]
            unit, sensitivity = tolerance.in_full({i: errors[i] for i in chunk})
            over = self._over(chunk, errors, unit)
            # The worst element alone is tried first, as it usually settles the matter.
            for elements in filter(None, (over[:1], over[1:])):
                if failure := self._confirmed(elements, errors, unit, sensitivity):
                    return failure
        return None

    def _over(self, elements: Sequence[int], errors: dict[int, Num], unit: Array) -> list[int]:
        ratios = {i: float(errors[i] / unit[i]) for i in elements}
        self._ratio = max([self._ratio, *(ratio for ratio in ratios.values() if ratio <= self.problem.threshold)])
        return [i for i in elements if ratios[i] > self.problem.threshold]

    def _nearby_results(self, over: Sequence[int], tolerance: Array, sensitivity: Array) -> list[Array]:
        """The exact result, and those that inputs within the threshold may give."""
        problem, exact, perturber = self.problem, self.oracle.values, self.perturber
        amount = problem.threshold * problem.roundoff
        if all(mp.isnan(self.got(i)) and not is_complex(self.got(i)) for i in over):
            return [exact]
        around = [exact, *perturber.nearby(amount, over, each_input=problem.order == 1)]
        if not problem.split.core.lanewise:
            is_flat = all(not exact[i] and 100 * amount * sensitivity[i] < abs(self.got(i)) for i in over)
            if problem.traced is None and is_flat:
                # The rounding of a sum still acts at second order, as a mean's does on the variance of one sample.
                noises = (Noisy(seed, 2 * problem.roundoff, law="signs") for seed in range(8))
                around += [self.oracle.at(self.oracle.inputs, over, noise) for noise in noises]
            return around
        if self._largest_input * amount > 1:
            # Those steps from a large whole number reach only whole numbers, and so one phase of a period.
            around += perturber.nearby(0.9 / self._largest_input, over)
        if perturber.size > 1 and not any(sensitivity[i] for i in over):
            # Where the function is flat, all that is not may be narrower than the steps above.
            around += perturber.closing_in(amount, over)
        if kinks.is_far_from_linear(around, over, tolerance):
            # Samples miss the extremes. And beside a corner, rounding may carry one side's formula over to the other.
            changes = np.array([*around, *perturber.scattered(amount, over)]) - exact
            return [*(exact + 2 * changes), *(exact - 2 * changes)]
        # Just across a jump the function may be a little larger than where it was sampled.
        across = [row for row in around if kinks.jumps(row, exact, over, tolerance)]
        return around + [exact + (row - exact) * (1 + 1 / 32) for row in across]

    def _excuse_for_no_number(self, i: int, sensitivity: Num) -> Ruling | None:
        problem = self.problem
        if problem.order and kinks.is_kink(self.perturber, problem.negligible):
            return Ruling(Verdict.ILL_POSED, "the function has a kink here, so it has no derivative")
        amount = problem.threshold * problem.roundoff
        if problem.split.core.lanewise and mp.isinf(self.got(i)) and kinks.oscillates(self.perturber, i, amount):
            return _AMONG_POLES
        if self._is_the_pole_nearby(i):
            return _BESIDE_A_POLE
        return excuses.PARTIAL_RESULT if problem.op.accumulates and sensitivity > problem.format.max else None

    def _is_the_pole_nearby(self, i: int) -> bool:
        problem, got = self.problem, self.got(i)
        amount, sign = problem.threshold * problem.roundoff, 1 if mp.re(got) > 0 else -1
        return problem.split.core.lanewise and mp.isinf(got) and kinks.reaches_a_pole(self.perturber, i, amount, sign)

    def _confirmed(self, over: Sequence[int], errors: dict[int, Num], unit: Array, sensitivity: Array) -> Ruling | None:
        """A linear bound misses double roots, nearby poles, jumps and kinks, so try finite perturbations."""
        problem, exact = self.problem, self.oracle.values
        amount = problem.threshold * problem.roundoff
        around = self._nearby_results(over, unit * problem.threshold, sensitivity)
        at_kink = False
        for i in over:
            got, tolerance = self.got(i), problem.threshold * unit[i]
            # An infinity beyond the edge of a domain does not make every larger number right.
            values = [row[i] for row in around if mp.isfinite(row[i]) or row[i] == got]
            # The nearby values of one lane span its sensitivity already.
            spanned = problem.split.core.lanewise and not problem.order and mp.isfinite(sensitivity[i])
            if kinks.within(got, values, tolerance - (amount * sensitivity[i] if spanned else 0), problem.format.max):
                at_kink, self._ratio = bool(problem.order), problem.threshold
                continue
            if not mp.isfinite(got) and (excuse := self._excuse_for_no_number(i, sensitivity[i])):
                return excuse
            if problem.order == 1 and kinks.is_reached_across_kinks(self, i, values, tolerance):
                at_kink = True
                continue
            if problem.order == 1 and kinks.is_sum_of_subgradients(self, np.eye(1, len(exact), i)[0], tolerance):
                return kinks.OWN_SIDES
            spread = max((abs(y - exact[i]) for y in values if mp.isfinite(y)), default=0)
            condition = float(sensitivity[i] / abs(exact[i])) if exact[i] and mp.isfinite(sensitivity[i]) else None
            shown = min(tolerance + spread, (tolerance + errors[i]) / 2)
            return self._failure(i, shown, float(errors[i] / unit[i]), condition=condition)
        return kinks.outside_subgradients(self, unit * problem.threshold) if at_kink else None

    def _failure(
        self, i: int, tolerance: Num, ratio: float | None, exact: Num = None, condition: float | None = None
    ) -> Ruling:
        problem, got = self.problem, self.got(i)
        second = ExactEvaluation(problem.split.core, self.stored, problem.negligible)
        recorded = self.oracle.values[i] if self._hasty else second.element(i)
        if problem.order and mp.isnan(recorded):
            return _NO_DERIVATIVE
        if not _agree(recorded, self.oracle.values[i], got):
            return Ruling(Verdict.UNCHECKED, "mpmath and Arb disagree on the exact value")
        exact = recorded if exact is None else to_mp(exact)
        if problem.discrete[i]:
            tolerance, ratio, condition = 0, None, None
        evidence = problem.evidence([(self.example, i)], [exact], [tolerance], condition=condition)
        finite = mp.isfinite(got) and mp.isfinite(exact)
        reason = f"got {evidence.got[0]}, exact {as_text(exact, max(9, problem.bits // 4 + 1))}"
        if not finite:
            return Ruling(Verdict.FAIL, reason, Kind.NONFINITE, math.inf, math.inf, evidence)
        return Ruling(
            Verdict.FAIL,
            reason,
            Kind.INACCURATE,
            math.inf if ratio is None else ratio,
            float(abs(got - exact)),
            evidence,
        )


def _agree(first: Num, second: Num, got: Num) -> bool:
    """Whether two exact values are close, next to the error that is claimed."""
    if not (mp.isfinite(first) and mp.isfinite(second)):
        return bool(first == second or (mp.isnan(first) and mp.isnan(second)))
    return not mp.isfinite(got) or bool(abs(first - second) <= abs(got - first) / 16)
