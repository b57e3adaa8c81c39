"""Why the backend is wrong where a simulation of the formula is right.

Rounding each step correctly does not give the error, so some step is not computed as the simulation assumes. There are
three hypotheses: matrix products use fewer bits than their dtype has, a user's code differs from the reference
registered for it, or a library function such as `erf` is itself inaccurate. Each function here tests one, and returns a
`Culprit` or None.
"""

import itertools
import math
from collections.abc import Sequence
from functools import partial

import numpy as np

from fuzzer.diagnosis.culprit import Cause, Culprit
from fuzzer.diagnosis.inner_calls import inner_call
from fuzzer.diagnosis.lab import MOST_TRIALS, Lab, relative_error, relative_errors
from fuzzer.diagnosis.rounding_faults import range_losses
from fuzzer.diagnosis.simulation import Change, Moment, is_product
from fuzzer.execution.backends import find_backend
from fuzzer.graph.steps import Step
from fuzzer.model import Verdict
from fuzzer.tracing.registry import PRIMITIVES
from strategies.formats import Array, FloatFormat, widen


def faulty_function(lab: Lab) -> Culprit | None:
    """A step whose result, as the backend really gives it, is enough to spoil the output."""
    if lab.checker is None:
        return None
    rounding = lab.rounding(0)
    seen = (run := lab.simulator.changed(rounding)).seen
    calls = ((moment, inner_call(lab.case, moment[0], operands)) for moment, (operands, _) in seen.items())
    for moment, call in itertools.islice(((at, call) for at, call in calls if call), MOST_TRIALS):
        if moment not in lab.exact.seen or (outcome := lab.checker.run(call)).problem:
            continue
        got, exact = widen(outcome.outputs[0]), lab.exact.seen[moment][1]
        spoiled = lab.simulator.changed(partial(_with_result, moment, got, rounding))
        if relative_error(got, exact) > 2 * call.program.format.unit_roundoff and lab.explains(spoiled):
            if max(map(relative_error, seen[moment][0], lab.exact.seen[moment][0])) >= 1:
                # Its operands were lost before it was called.
                return next((culprit for _, culprit in range_losses(lab, run)), None)
            alone = lab.checker.check(call)
            if alone.verdict is Verdict.PASS and (alone.ratio or 0) <= 2:
                # It is right for the rounded operands that it was given.
                continue
            worst = np.argmax(relative_errors(got, exact))
            detail = f"called alone, it gives {got.flat[worst]:.9g} for {exact.flat[worst]:.9g}"
            return Culprit(Cause.BACKEND, detail, moment[0], call=call)
    return None


def unlike_its_reference(lab: Lab) -> Culprit | None:
    """The simulation runs a registered reference, and so cannot show a fault in the code that it stands for."""
    steps = (step for step in lab.simulator.graph.steps if _has_users_reference(step))
    detail = "rounding does not give this error, so the likely cause is code that differs from its reference"
    return Culprit(Cause.METHOD, detail, step) if (step := next(steps, None)) else None


def reduced_products(lab: Lab) -> Culprit | None:
    """On a backend whose products have reduced precision: the product that costs most, and the bits they keep."""
    products = [step for step in lab.simulator.graph.steps if is_product(step)]
    roundoff = find_backend(lab.case.backend).product_roundoff
    if not products or roundoff is None or lab.result.got is None:
        return None
    # The precision is measured, by comparing JAX's error with that of a simulation at a known one.
    bits, index = round(-math.log2(roundoff)), lab.evidence.output
    got = widen(lab.result.outputs[index])

    def typical(values: Array) -> float:
        return float(np.sqrt(np.mean(abs(values - lab.exact.outputs[index]) ** 2)))

    def cost(steps: Sequence[Step]) -> float:
        return typical(lab.simulator.with_reduced_products(bits, steps).outputs[index])

    suspects = [step for step in products if _is_matrix_product(step)] or products
    if not cost(suspects) > 0:
        return None
    measured = bits - math.log2(typical(got) / cost(suspects))
    worst = max(suspects[:MOST_TRIALS], key=lambda step: cost([step]))
    return Culprit(
        Cause.REDUCED_PRODUCTS, f"products behave as if they had about {measured:.0f} significant bits", worst
    )


def _with_result(chosen: Moment, result: Array, others: Change, moment: Moment, y: Array, fmt: FloatFormat) -> Array:
    return result if moment == chosen else others(moment, y, fmt)


def _has_users_reference(step: Step) -> bool:
    return step.primitive in PRIMITIVES or "reference" in step.params


def _is_matrix_product(step: Step) -> bool:
    return all(sum(side > 1 for side in slot.shape) >= 2 for slot in (*step.operands, *step.results))
