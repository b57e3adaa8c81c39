"""Causes that need no experiment on single steps: a formula that is not its reference's, and a model's worst line.

A model has thousands of steps, and many of them cancel, as every residual sum does. Trying each is slow, and blames
whichever comes first. Its shares of the error point at the line that makes the error, and not at one that shows it.
"""

from collections.abc import Sequence

import numpy as np

from fuzzer.checking.specifications import split_specification
from fuzzer.diagnosis.culprit import Cause, Culprit
from fuzzer.execution.staging import staged
from fuzzer.execution.transforms import order_of
from fuzzer.graph.simulated import arithmetic_for, rounding_format
from fuzzer.graph.steps import Step
from fuzzer.model import Case, Evidence
from fuzzer.oracle.arithmetic import Arithmetic, Summation
from fuzzer.oracle.numbers import Num
from fuzzer.oracle.operations import Operation
from fuzzer.targets.function import written_graph
from fuzzer.verdict import thresholds
from fuzzer.verdict.avoidable import best_widening
from fuzzer.verdict.quantisation import uses_its_levels
from fuzzer.verdict.verdicts import Question
from strategies.formats import Array

# A program that computes more numbers than this is a model.
_MODEL = 20_000


class _Wasteful(Summation):
    """Notes the operation of the first quantiser that does not use its levels."""

    found: Operation | None = None

    def step(self, m: Arithmetic, operation: Operation, operands: Sequence[Array], compute: Num) -> Sequence[Num]:
        if operation.levels and self.found is None and not uses_its_levels(operands[0], operation.levels):
            self.found = operation
        return super().step(m, operation, operands, compute)


def unlike_reference(case: Case, evidence: Evidence) -> Culprit | None:
    """For a function with a reference, unless its formula is right and its rounding is at fault."""
    if staged(case.program).semantics.referencing is None:
        return None
    traced = split_specification(case).spec.traced
    if traced is None or not traced.was_run:
        detail = "it differs from its reference by more than rounding the reference's own steps explains"
        return Culprit(Cause.METHOD, detail)
    graph, watch = written_graph(case), _Wasteful()
    unrounded = graph.at_stored(arithmetic_for(graph).summing(watch), case.inputs)
    values = np.ravel(unrounded[evidence.output])[list(evidence.indices)]
    errors = abs(values - np.array(list(map(complex, evidence.exact))))
    if evidence.name != Question.RULE and not np.any(errors > evidence.tolerance):
        return None
    if traced.is_quantised and watch.found and evidence.name != Question.STEPS:
        detail = (
            f"its typical entry is under 1/{thresholds.MOST_HEADROOM:g} of its range, so most fall on a few levels; "
            "look for an outlier that sets the scale"
        )
        return Culprit(Cause.QUANTISATION, detail, next(x for x in graph.quantisers if x.operation is watch.found))
    subject = "it, or one of its custom rules," if order_of(case.program.layers) and _has_rules(case) else "it"
    beyond = ", by more than its quantisation explains" if traced.is_quantised else ""
    return Culprit(Cause.METHOD, f"even without rounding, {subject} differs from its reference{beyond}")


def _has_rules(case: Case) -> bool:
    graph = staged(case.program).graph
    return bool(graph and graph.has_custom_gradients)


def _kind_of(step: Step, error: float) -> Cause:
    if error == np.inf:
        return Cause.OVERFLOW
    return Cause.NARROWING if step.primitive == "convert_element_type" else Cause.ROUNDING


def by_share(case: Case, evidence: Evidence) -> Culprit | None:
    """The line with the largest share, if the judge has blamed one, or if it is a model and widening that mends it."""
    graph = staged(case.program).graph
    is_model = graph and graph.cost > _MODEL and evidence.name not in (Question.RULE, Question.STEPS)
    if not (is_model or evidence.name == Question.AVOIDABLE):
        return None
    graph = written_graph(case)
    best = best_widening(graph, case.inputs, graph.at_stored(arithmetic_for(graph), case.inputs))
    if best is None or not (
        best.before > thresholds.AVOIDABLE_GAIN * best.after or evidence.name == Question.AVOIDABLE
    ):
        return None
    fmt, scope = rounding_format(best.step), best.step.origin.scope
    assert fmt is not None
    before = "inf" if best.before == np.inf else f"{best.before:.2g}"
    detail = f"this line{f', in {scope},' * bool(scope)} computes in {fmt.name}; simulated without that rounding, "
    detail += f"the RMS error falls from {before} of the result to {best.after:.2g}"
    return Culprit(_kind_of(best.step, best.before), detail, best.step, is_by_share=True)
