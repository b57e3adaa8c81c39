"""Why the backend is wrong where a simulation of the formula is right.

Rounding each step correctly does not give the error, so some step is not computed as the simulation assumes. There are
three hypotheses: matrix products use fewer bits than their dtype has, a user's code differs from the reference
registered for it, or a library function such as `erf` is itself inaccurate. Each function here tests one, and returns a
`Culprit` or None.
"""

import itertools
import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from fuzzer.checking.checker import TRYING, Checker
from fuzzer.diagnosis.culprit import Cause, Culprit
from fuzzer.diagnosis.experiment import MOST_TRIALS, Experiment, relative_error, relative_errors
from fuzzer.diagnosis.inner_calls import inner_call, is_library
from fuzzer.diagnosis.rounding_faults import range_losses
from fuzzer.diagnosis.simulation import Change, Occurrence, Run, Simulator, is_product, to_precision, to_range
from fuzzer.execution.precision import reduction_of
from fuzzer.graph.graph import Graph
from fuzzer.graph.steps import Block, Step
from fuzzer.model import Case, Verdict
from fuzzer.tracing.registry import PRIMITIVES
from strategies.formats import Array, FloatFormat, widen


def faulty_function(experiment: Experiment) -> Culprit | None:
    """A step whose result, as the backend really gives it, is enough to spoil the output."""
    if experiment.checker is None:
        return None
    rounding = experiment.rounding(0)
    seen = (run := experiment.simulator.changed(rounding)).intermediates
    calls = (
        (occurrence, inner_call(experiment.case, occurrence[0], operands)) for occurrence, (operands, _) in seen.items()
    )
    for occurrence, call in itertools.islice(((at, call) for at, call in calls if call), MOST_TRIALS):
        if occurrence not in experiment.exact.intermediates or (outcome := experiment.checker.run(call)).problem:
            continue
        exact = experiment.exact.intermediates[occurrence][1]
        # A public function may order its outputs otherwise than its primitive does, as svd's does.
        if (got := next((widen(y) for y in outcome.outputs if y.shape == np.shape(exact)), None)) is None:
            continue
        spoiled = experiment.simulator.changed(partial(_with_result, occurrence, got, rounding))
        if relative_error(got, exact) > 2 * call.program.format.unit_roundoff and experiment.is_reproduced_by(spoiled):
            if max(map(relative_error, seen[occurrence][0], experiment.exact.intermediates[occurrence][0])) >= 1:
                # Its operands were lost before it was called.
                return next((culprit for _, culprit in range_losses(experiment, run)), None)
            alone = experiment.checker.check(call)
            if alone.verdict is Verdict.PASS and (alone.ratio or 0) <= 2:
                # It is right for the rounded operands that it was given.
                continue
            worst = np.argmax(relative_errors(got, exact))
            detail = f"called alone, it gives {got.flat[worst]:.9g} for {exact.flat[worst]:.9g}"
            return Culprit(Cause.BACKEND, detail, occurrence[0], call=call)
    return None


def failing_alone(checker: Checker, case: Case, graph: Graph) -> Culprit | None:
    """A primitive that fails when it is run alone, on the operands that it gets in the formula.

    This needs no comparison of elements, so it also serves a failure that only a residual shows.
    """
    computing = [step for step in graph.steps if step.rounds or step.rule is None]
    detail = "it fails when it is called alone"
    if len(computing) == 1:
        return Culprit(Cause.BACKEND, detail, computing[0], call=case)
    calls = ((step, inner_call(case, step, operands)) for step, operands in _rounded_operands(case, graph))
    for step, call in itertools.islice(((step, call) for step, call in calls if call), MOST_TRIALS):
        is_suspect = is_library(step.primitive) or step.primitive == "integer_pow" or call.program.format.is_complex
        if is_suspect and all(np.isfinite(x).all() for x in call.inputs) and checker.check(call, TRYING).failed:
            return Culprit(Cause.BACKEND, detail, step, call=call)
    return None


def _rounded_operands(case: Case, graph: Graph) -> list[tuple[Step, list[Array]]]:
    """Each step with its float operands. If one has no rule, as `eig` has none, only the first such step."""

    def run(part: Graph) -> Run:
        return Simulator(part, case).changed(lambda _, y, fmt: to_range(to_precision(y, fmt), fmt))

    if not graph.unsupported:
        return [(step, operands) for (step, _), (operands, _) in run(graph).intermediates.items()]
    plain = list(itertools.takewhile(lambda step: step.rule, graph.steps))
    return [
        (
            step,
            run(
                Graph(Block(list(graph.inputs), [replace(each, last_uses=()) for each in plain], step.operands))
            ).outputs,
        )
        for step in graph.steps[len(plain) :][:1]
        if is_library(step.primitive)
    ]


def unlike_its_reference(experiment: Experiment) -> Culprit | None:
    """The simulation runs a registered reference, and so cannot show a fault in the code that it stands for."""
    steps = (step for step in experiment.simulator.graph.steps if _has_users_reference(step))
    detail = "rounding does not give this error, so the likely cause is code that differs from its reference"
    return Culprit(Cause.METHOD, detail, step) if (step := next(steps, None)) else None


def reduced_products(experiment: Experiment) -> Culprit | None:
    """Where products have reduced precision: the product that costs most, and the bits they keep."""
    products = [step for step in experiment.simulator.graph.steps if is_product(step)]
    reduction = reduction_of(experiment.case)
    if not products or reduction is None or experiment.result.got is None:
        return None
    # The precision is measured, by comparing JAX's error with that of a simulation at a known one.
    bits, index = round(-math.log2(reduction.roundoff)), experiment.evidence.output
    got = widen(experiment.result.outputs[index])

    def typical(values: Array) -> float:
        return float(np.sqrt(np.mean(abs(values - experiment.exact.outputs[index]) ** 2)))

    def cost(steps: Sequence[Step]) -> float:
        return typical(experiment.simulator.with_reduced_products(bits, steps).outputs[index])

    suspects = [step for step in products if _is_matrix_product(step)] or products
    if not cost(suspects) > 0:
        return None
    measured = bits - math.log2(typical(got) / cost(suspects))
    worst = max(suspects[:MOST_TRIALS], key=lambda step: cost([step]))
    return Culprit(
        Cause.REDUCED_PRODUCTS, f"products behave as if they had about {measured:.0f} significant bits", worst
    )


def _with_result(
    chosen: Occurrence, result: Array, others: Change, occurrence: Occurrence, y: Array, fmt: FloatFormat
) -> Array:
    return result if occurrence == chosen else others(occurrence, y, fmt)


def _has_users_reference(step: Step) -> bool:
    return step.primitive in PRIMITIVES or "reference" in step.params


def _is_matrix_product(step: Step) -> bool:
    return all(sum(side > 1 for side in slot.shape) >= 2 for slot in (*step.operands, *step.results))
