"""Find the cause of a failure by experiment: which rounding, alone, spoils the result?"""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from enum import StrEnum
from functools import partial

import numpy as np

from fuzzer.diagnosis.custom_rules import custom_rules
from fuzzer.diagnosis.inner_calls import inner_call
from fuzzer.diagnosis.simulation import Change, Moment, Run, Simulator, is_product, to_precision, to_range
from fuzzer.execution.backends import find_backend
from fuzzer.execution.examples import primal_of
from fuzzer.execution.local import as_written
from fuzzer.execution.staging import staged
from fuzzer.execution.transforms import order_of
from fuzzer.model import Case, Evidence, Result
from fuzzer.tracing.registry import PRIMITIVES
from fuzzer.tracing.sources import Source
from fuzzer.tracing.steps import Step
from fuzzer.verdict.judge import Judge
from strategies.formats import Array, FloatFormat, widen

_MOST_TRIALS = 24
_SUMS = ("add", "add_any", "sub", "reduce_sum", "dot_general", "cumsum", "conv_general_dilated", "reduce_window_sum")
_BRANCHES = ("max", "min", "abs", "sign", "clamp", "reduce_max", "reduce_min")


class Cause(StrEnum):
    CANCELLATION = "cancellation"
    OVERFLOW = "overflow"
    UNDERFLOW = "underflow"
    ROUNDING = "accumulated rounding"
    NARROWING = "conversion to a narrower dtype"
    DERIVATIVE_RULE = "wrong derivative rule"
    METHOD = "wrong formula or approximation"
    REDUCED_PRODUCTS = "reduced-precision products"
    BACKEND = "backend"


@dataclass(frozen=True)
class Culprit:
    cause: Cause
    detail: str
    step: Step | None = None
    # A place that is no step's.
    source: Source | None = None
    # The step alone, where the backend gets even that wrong.
    call: Case | None = None


def _largest(values: Array) -> str:
    sizes = abs(np.ravel(values))
    return f"{np.max(sizes, where=np.isfinite(sizes), initial=0):.3g}"


class Investigation:
    """For a failure whose evidence compares elements."""

    def __init__(self, judge: Judge, case: Case, result: Result, evidence: Evidence) -> None:
        self._judge, self._case, self._result, self._evidence = judge, case, result, evidence
        self._truth = np.array([complex(text) for text in evidence.exact])
        self._simulator = Simulator(staged(as_written(case).program).traced, case)
        self._exact = self._simulator.exact()
        self._observed = self._score([complex(text) for text in evidence.got])

    def _score(self, values: Sequence[complex] | Array) -> float:
        """The error in tolerances, so that 1 is the edge of failing."""
        tolerance = np.maximum(self._evidence.tolerance, 1e-310)
        scores = np.where(values == self._truth, 0, abs(np.subtract(values, self._truth)) / tolerance)
        return float(np.nan_to_num(np.sqrt(np.mean(scores**2)), nan=math.inf, posinf=math.inf))

    def _elements(self, run: Run) -> Array:
        return np.ravel(run.outputs[self._evidence.output])[list(self._evidence.indices)]

    def _error(self, run: Run) -> float:
        return self._score(self._elements(run))

    def _explains(self, run: Run) -> bool:
        """Whether a simulation goes wrong about as badly as JAX did, or far past the bound."""
        return self._error(run) >= min(self._observed / 8, 30)

    def culprit(self) -> Culprit:
        if self._error(self._exact) > 1:
            return self._wrong_even_exactly()
        # SciPy's functions stand in for JAX's in a simulation, and have faults of their own.
        if self._error(self._simulator.changed(None)) > 1 and (culprit := self._faulty_function()):
            return culprit
        for seed in range(5):
            if self._explains(run := self._simulator.changed(self._rounding(seed))):
                break
        else:
            unexplained = Culprit(Cause.BACKEND, "rounding each step as it is written does not give this error")
            return self._reduced_products() or self._unlike_its_reference() or self._faulty_function() or unexplained
        ranged = self._simulator.changed(lambda _, y, fmt: to_range(y, fmt))
        if self._explains(ranged) or not self._explains(self._simulator.changed(self._rounding(seed, in_range=False))):
            return self._out_of_range(run) or self._cancellation(run, seed)
        return self._cancellation(self._simulator.changed(self._rounding(seed, in_range=False)), seed)

    def _rounding(self, seed: int, *, in_range: bool = True, healed: Moment | None = None) -> Change:
        """Seed 0 rounds to nearest. Others also move inexact results by a last place, as library functions may."""

        def change(moment: Moment, y: Array, fmt: FloatFormat) -> Array:
            if moment == healed:
                return to_precision(self._exact.seen[moment][1], fmt)
            rounded = to_precision(y, fmt)
            if seed and moment[0].rounds:
                moves = np.random.default_rng((seed, moment[0].index, moment[1])).integers(-1, 2, y.shape)
                rounded = to_precision(np.where(rounded == y, y, y * (1 + 2 * fmt.unit_roundoff * moves)), fmt)
            return to_range(rounded, fmt) if in_range else rounded

        return change

    def _pairs(self, run: Run) -> Iterator[tuple[Moment, tuple[list[Array], Array], tuple[list[Array], Array]]]:
        return (
            (moment, seen, self._exact.seen[moment]) for moment, seen in run.seen.items() if moment in self._exact.seen
        )

    def _range_losses(self, run: Run) -> Iterator[tuple[Moment, Culprit]]:
        for moment, (_, rounded), (_, exact) in self._pairs(run):
            step, fmt = moment[0], next(filter(None, moment[0].formats))
            # A float64 result that has underflowed is 0 here too.
            is_lost = (abs(exact) < fmt.smallest_normal) & ((rounded != exact) | (step.primitive not in _SUMS))
            if np.any(abs(exact) > fmt.max) and np.any(np.isinf(rounded)):
                size = _largest(exact) if np.isfinite(exact).all() else "inf"
                detail = f"its result reaches {size}, past {fmt.name}'s largest, {fmt.max:.3g}"
                yield moment, Culprit(Cause.OVERFLOW, detail, step)
            elif np.any(is_lost) and (step.rounds or step.primitive == "rem"):
                detail = f"its result falls below {fmt.name}'s smallest normal number, {fmt.smallest_normal:.3g}"
                yield moment, Culprit(Cause.UNDERFLOW, detail, step)

    def _out_of_range(self, run: Run) -> Culprit | None:
        candidates = list(self._range_losses(run))
        for moment, culprit in candidates[:_MOST_TRIALS]:
            alone = self._simulator.changed(lambda at, y, fmt, moment=moment: to_range(y, fmt) if at == moment else y)  # type: ignore[misc]
            if self._explains(alone):
                return culprit
        return next((culprit for _, culprit in candidates if culprit.cause is Cause.OVERFLOW), None)

    def _cancellation(self, run: Run, seed: int) -> Culprit:
        """The step that magnifies relative error most, among those whose exact result would mend the output."""
        gains = {}
        for moment, (operands, rounded), (exact_operands, exact) in self._pairs(run):
            unit = next(filter(None, moment[0].formats)).unit_roundoff
            before = max([unit, *map(_relative_error, operands, exact_operands)])
            # Only a step's first result is kept, so one with several cannot be given its exact ones.
            if (
                moment[0].rounds
                and len(moment[0].results) == 1
                and (after := _relative_error(rounded, exact)) > 4 * before
            ):
                gains[moment] = after / before
        # Of steps that lose everything, the earliest is the origin.
        for moment in sorted(gains, key=lambda moment: -min(gains[moment], 1e5))[:_MOST_TRIALS]:
            healed = self._simulator.changed(self._rounding(seed, in_range=False, healed=moment))
            if self._error(healed) <= max(1, min(self._error(run), 1e300) / 4):
                step, (operands, exact) = moment[0], self._exact.seen[moment]
                if step.primitive in _SUMS:
                    worst = np.ravel(exact)[np.argmax(_relative_errors(run.seen[moment][1], exact))]
                    detail = f"terms as large as {max(map(_largest, operands), key=float)} cancel to {worst:.3g}"
                else:
                    detail = "its operand was rounded, and what matters to it lay in the digits that were lost"
                return Culprit(Cause.CANCELLATION, detail, step)
        return self._narrowing(run) or self._accumulation(run)

    def _narrowing(self, run: Run) -> Culprit | None:
        casts = dict.fromkeys(step for step, _ in run.seen if step.primitive == "convert_element_type")
        for step in [step for step in casts if _narrows(step)][:_MOST_TRIALS]:
            alone = self._simulator.changed(lambda at, y, fmt, step=step: to_precision(y, fmt) if at[0] is step else y)  # type: ignore[misc]
            if self._explains(alone):
                detail = f"rounding to {step.results[0].dtype} here is enough to give this error"
                return Culprit(Cause.NARROWING, detail, step)
        return None

    def _accumulation(self, run: Run) -> Culprit:
        errors = {
            moment: _relative_error(seen[1], exact[1]) for moment, seen, exact in self._pairs(run) if moment[0].rounds
        }
        first = next((moment for moment in errors if errors[moment] >= max(errors.values()) / 2), None)
        return Culprit(Cause.ROUNDING, "many roundings add up, with no one step to blame", first[0] if first else None)

    def _wrong_even_exactly(self) -> Culprit:
        if self._magnifies_a_constant():
            return Culprit(Cause.CANCELLATION, "the formula magnifies the rounding of a constant, such as pi")
        has_nan = np.isnan(self._elements(self._exact)).any()
        step = self._first_nan() if has_nan else None
        if not order_of(self._case.program.layers):
            return Culprit(Cause.METHOD, "the formula that JAX uses gives this error even in exact arithmetic", step)
        if step:
            detail = "the chain rule makes a NaN here, as 0 * inf does in a branch that `where` does not take"
            return Culprit(Cause.DERIVATIVE_RULE, detail, step)
        primal = primal_of(self._case)
        traced = staged(as_written(primal).program).traced
        if traced.has_custom_gradients and (rules := custom_rules(primal.program)):
            which = "a custom rule" if len(rules) == 1 else f"one of the custom rules ({'; '.join(map(str, rules))})"
            detail = f'{which} disagrees with its function; if that is meant, pass custom_gradients="trust"'
            return Culprit(Cause.DERIVATIVE_RULE, detail, source=rules[0] if len(rules) == 1 else None)
        for (step, _), (operands, _) in Simulator(traced, primal).exact().seen.items():
            if step.primitive in _BRANCHES and np.any(operands[0] == (operands[1] if len(operands) > 1 else 0)):
                detail = (
                    "the function is smooth here but its formula branches, and the slopes of the branches do not add up"
                )
                return Culprit(Cause.DERIVATIVE_RULE, detail, step)
        return Culprit(Cause.DERIVATIVE_RULE, "the derivative that JAX builds is wrong even in exact arithmetic")

    def _magnifies_a_constant(self) -> bool:
        if not self._simulator.traced.constants:
            return False
        written, moved = self._elements(self._exact), self._elements(self._simulator.with_moved_constants())
        # Beside a pole any error is infinite, and the constant shows by changing the result in its first digit.
        error = np.minimum(abs(written - self._truth), abs(written))
        return bool(np.all(abs(moved - written) > error / 4) and np.isfinite(written).all() and np.all(written))

    def _first_nan(self) -> Step | None:
        for (step, _), (operands, result) in self._exact.seen.items():
            if np.isnan(result).any() and not any(np.isnan(x).any() for x in operands) and step.rounds:
                return step
        return None

    def _faulty_function(self) -> Culprit | None:
        """A step whose result, as the backend really gives it, is enough to spoil the output."""
        rounding = self._rounding(0)
        seen = (run := self._simulator.changed(rounding)).seen
        calls = ((moment, inner_call(self._case, moment[0], operands)) for moment, (operands, _) in seen.items())
        for moment, call in itertools.islice(((at, call) for at, call in calls if call), _MOST_TRIALS):
            if moment not in self._exact.seen or (outcome := self._judge.run(call)).problem:
                continue
            got, exact = widen(outcome.outputs[0]), self._exact.seen[moment][1]
            spoiled = self._simulator.changed(partial(_with_result, moment, got, rounding))
            if _relative_error(got, exact) > 2 * call.program.format.unit_roundoff and self._explains(spoiled):
                if max(map(_relative_error, seen[moment][0], self._exact.seen[moment][0])) >= 1:
                    # Its operands were lost before it was called.
                    return next((culprit for _, culprit in self._range_losses(run)), None)
                worst = np.argmax(_relative_errors(got, exact))
                detail = f"called alone, it gives {got.flat[worst]:.9g} for {exact.flat[worst]:.9g}"
                return Culprit(Cause.BACKEND, detail, moment[0], call=call)
        return None

    def _unlike_its_reference(self) -> Culprit | None:
        """The simulation runs a registered reference, and so cannot show a fault in the code that it stands for."""
        steps = (step for step in self._simulator.traced.steps if _has_users_reference(step))
        detail = "rounding does not give this error, so the likely cause is code that differs from its reference"
        return Culprit(Cause.METHOD, detail, step) if (step := next(steps, None)) else None

    def _reduced_products(self) -> Culprit | None:
        products = [step for step in self._simulator.traced.steps if is_product(step)]
        roundoff = find_backend(self._case.backend).product_roundoff
        if not products or roundoff is None or self._result.got is None:
            return None
        # The precision is measured, by comparing JAX's error with that of a simulation at a known one.
        bits, index = round(-math.log2(roundoff)), self._evidence.output
        got = widen(self._result.got[index] if isinstance(self._result.got, tuple) else self._result.got)

        def typical(values: Array) -> float:
            return float(np.sqrt(np.mean(abs(values - self._exact.outputs[index]) ** 2)))

        def cost(steps: Sequence[Step]) -> float:
            return typical(self._simulator.with_reduced_products(bits, steps).outputs[index])

        suspects = [step for step in products if _is_matrix_product(step)] or products
        if not cost(suspects) > 0:
            return None
        measured = bits - math.log2(typical(got) / cost(suspects))
        worst = max(suspects[:_MOST_TRIALS], key=lambda step: cost([step]))
        return Culprit(
            Cause.REDUCED_PRODUCTS, f"products behave as if they had about {measured:.0f} significant bits", worst
        )


def _with_result(chosen: Moment, result: Array, others: Change, moment: Moment, y: Array, fmt: FloatFormat) -> Array:
    return result if moment == chosen else others(moment, y, fmt)


def _narrows(step: Step) -> bool:
    before, after = step.operands[0].format, step.results[0].format
    return bool(before and after and after.unit_roundoff > before.unit_roundoff)


def _has_users_reference(step: Step) -> bool:
    return step.primitive in PRIMITIVES or "reference" in step.params


def _is_matrix_product(step: Step) -> bool:
    return all(sum(side > 1 for side in slot.shape) >= 2 for slot in (*step.operands, *step.results))


def _relative_errors(values: Array, exact: Array) -> Array:
    errors = np.where(values == exact, 0, abs(values - exact) / abs(exact))
    return np.asarray(np.minimum(np.nan_to_num(errors, nan=np.inf, posinf=np.inf), 1e30))


def _relative_error(values: Array, exact: Array) -> float:
    return float(np.max(_relative_errors(values, exact), initial=0)) if values.shape == exact.shape else 0.0
