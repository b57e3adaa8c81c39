"""Test a function's derivative rules apart from rounding.

The derivative's own jaxpr is evaluated in float64 and compared with the exact derivative, which comes from the primal
alone. What differs, beyond the rounding of the rules' literals, is a wrong rule, however narrow the dtype. So a rule
that is 2% off does not hide in bfloat16's noise. A function with a reference has its whole formula tested in this way.
"""

from dataclasses import replace

import numpy as np

from fuzzer.verdict import thresholds
from fuzzer.verdict.comparison import Comparison
from fuzzer.verdict.example import Example, doubt_of
from fuzzer.verdict.failures import confirmed_failures, exact_text, joint_failure
from fuzzer.verdict.tolerances import RuleTolerances, Tolerances
from fuzzer.verdict.verdicts import Failure, Question
from strategies.formats import FORMATS, Array


def _as_written(example: Example) -> tuple[Example, RuleTolerances, Array] | None:
    """The example with its jaxpr's unrounded results in place of JAX's, their tolerance, and which are past that."""
    spec, written = example.spec, example.written
    # A quantiser rounds even in exact arithmetic, so such a function has no formula apart from its rounding.
    if not (spec.traced and spec.traced.was_run and written) or spec.traced.is_quantised:
        return None
    if not (spec.order or spec.traced.has_reference):
        return None
    as_written = example.with_result(written.values if np.iscomplexobj(example.got) else written.values.real)
    allowed = RuleTolerances(as_written)
    gaps = np.nan_to_num(as_written.errors - thresholds.RULE_DOUBTS * example.doubt, nan=0, posinf=0).clip(0)
    # The rules are evaluated in float64, which says nothing below its own range.
    gaps[gaps < FORMATS["float64"].smallest_normal] = 0
    # Where a step has no value or no slope, there is no derivative for a rule to match.
    if spec.particulars.undefined is not None:
        gaps[spec.particulars.undefined] = 0
    if np.any(gaps > allowed.steps.value):
        gaps = np.nan_to_num(gaps - thresholds.RULE_DOUBTS * doubt_of(written, has_steps=True), nan=0, neginf=0).clip(0)
    return as_written, allowed, gaps > allowed.steps.covering(gaps)


def unlike_the_rules(example: Example) -> Array:
    """A mask of the elements that a wrong rule may have reached."""
    found = _as_written(example)
    return found[2] if found else np.zeros(len(example.got), bool)


def wrong_rules(example: Example, tolerances: Tolerances) -> list[Failure]:
    """For an example in hardware floats, with its ordinary tolerances. Marks the elements that a wrong rule reaches."""
    if (compared := _as_written(example)) is None or not compared[2].any():
        return []
    as_written, allowed, suspect = compared
    values = as_written.got
    # Only a result that follows the jaxpr says anything of its rules.
    distances = np.where(suspect & np.isfinite(example.got), abs(example.got - values), 0)
    suspect &= np.isfinite(example.got) & (distances <= tolerances.steps.covering(distances))
    if not suspect.any():
        return []
    if not example.is_judged_in_hardware:
        as_written = Example.in_mpmath(example.batch, example.row).with_result(values)
    comparison = Comparison(as_written, np.flatnonzero(suspect & np.isfinite(as_written.values)), allowed)
    if comparison.violation:
        return [replace(failure, question=Question.RULE) for failure in joint_failure(comparison)]
    # The element where the rule's error stands farthest out of the noise makes the best evidence.
    found = confirmed_failures(comparison, comparison.failing, preference=comparison.errors / tolerances.steps.value)
    return [_of_rule(comparison, failure) for failure in found]


def _of_rule(comparison: Comparison, failure: Failure) -> Failure:
    """The failure, worded as a wrong rule's, with a tolerance that leaves room for JAX's rounding."""
    example, i = comparison.example, failure.places[0][1]
    exact = exact_text(example, failure.exact[0])
    subject = "it gives" if example.spec.traced and example.spec.traced.has_reference else "the rules give"
    reason = f"got {{got}}, exact {exact}; without any rounding, {subject} {example.got[i]:.9g}"
    tolerance = max(failure.tolerance[0], float(comparison.errors[i]) / 2)
    return replace(failure, reason=reason, tolerance=(tolerance,), question=Question.RULE, condition=None)
