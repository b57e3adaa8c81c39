"""From the failing elements of one example to confirmed failures, one for each leaf.

A false report costs more than a missed one, and the reference may itself be wrong. So the most severe element is
evaluated again by other means, the second opinion, and fails only if the two references agree far more closely than JAX
does with either. If they do not, that element is `unchecked` and the next is tried. A `Failure` then records the
evidence: the exact value, the tolerance, and which question the element failed.
"""

import math

import numpy as np

from fuzzer.model import Kind, Severity, Verdict
from fuzzer.oracle.evaluation import ExactEvaluation
from fuzzer.oracle.numbers import Num, as_text, mp, to_hardware, to_mp
from fuzzer.verdict import severity, singularities, subgradients, thresholds
from fuzzer.verdict.comparison import Comparison
from fuzzer.verdict.example import Example
from fuzzer.verdict.exemptions import EXEMPTIONS
from fuzzer.verdict.verdicts import Failure, Question
from strategies.formats import FORMATS, Array

# mpmath takes some seconds for a function that computes this many numbers.
MOST_FOR_MPMATH = 300_000
_ATTEMPTS = 3
_BY_HARDWARE = " (in float64 with an error estimate, as the function is too large for mpmath)"


def can_be_confirmed(example: Example) -> bool:
    """Whether a second opinion on one element is affordable, or needless because no step can round."""
    spec = example.spec
    # One generated program is one among thousands, and is not worth seconds.
    if not spec.asks_inputs:
        return not example.spec.is_large or spec.particulars.is_exact
    return spec.traced is None or spec.cost * 2**spec.order <= MOST_FOR_MPMATH


def exact_value(example: Example, element: int) -> Num:
    """The first reference value of an element as an mpmath number. Nothing is evaluated again."""
    if example.is_precise:
        return example.evaluation.values[element]
    value = example.values[element]
    return to_mp(complex(value) if np.iscomplexobj(value) else float(value))


def second_opinion(example: Example, element: int) -> Num:
    """One exact value by other means than the first: mpmath's own functions, and differences in place of sweeps."""
    spec, first = example.spec, exact_value(example, element)
    # Where no step can round, hardware floats are as good as mpmath, and far quicker.
    if example.batch.effort.guesses or not can_be_confirmed(example) or spec.particulars.is_exact:
        return first
    estimate = complex(example.values[element]) if spec.traced or not example.is_precise else None
    second = ExactEvaluation(spec.reference, example.stored, spec.negligible).element(element, estimate)
    # Differences of a sum with one NaN or inf in it say nothing of the other terms, whose slopes a sweep still has.
    return (
        first
        if spec.order and spec.traced and mp.isnan(second) and not singularities.has_finite_value(example)
        else second
    )


def exact_text(example: Example, exact: Num) -> str:
    """An exact value as a failure's reason shows it, with a note if mpmath has not confirmed it."""
    is_whole = example.discrete.all() and mp.isfinite(exact)
    text = str(int(exact)) if is_whole else as_text(exact, max(9, example.spec.bits // 4 + 1))
    return text if example.is_precise or can_be_confirmed(example) else text + _BY_HARDWARE


def _objection(c: Comparison, element: int, second: Num) -> tuple[Verdict, str] | None:
    """The verdict and reason to give this element instead of `fail`, or None if the second opinion bears it out."""
    first = c.example.values[element]
    other = to_hardware(np.array([second], object))[0]
    if c.spec.order and np.isnan(other):
        return Verdict.ILL_POSED, EXEMPTIONS["no derivative"].reason
    if not (np.isfinite(first) and np.isfinite(other)):
        agree = first == other or (np.isnan(first) and np.isnan(other)) or np.iscomplexobj(first)
    else:
        # At a kink the two are different means of the sides.
        allowed = c.errors[element] * thresholds.SECOND_OPINION_SHARE + c.spread[element] * bool(c.spec.order)
        agree = abs(first - other) <= allowed
    means = "mpmath and Arb" if c.example.is_precise else "mpmath and hardware floats"
    return None if agree else (Verdict.UNCHECKED, f"{means} disagree on the exact value")


def _failure(c: Comparison, i: int, exact: Num, rank: int, *, is_marginal: bool) -> Failure:
    """The record of failing element `i`, whose exact value and rank of severity are given."""
    example, spec = c.example, c.spec
    by_steps = c.past_steps[i] and not c.past_inputs[i]
    tolerance = (c.steps if by_steps else c.inputs)[i]
    limit = (spec.step_limits if by_steps else thresholds.INPUT_LIMIT)[spec.coarsest.bits]
    question = (
        Question.STEPS
        if by_steps or (spec.traced and c.past_steps[i] and np.isfinite(c.errors[i]))
        else Question.INPUTS
    )
    is_finite = np.isfinite(example.got[i]) and np.isfinite(example.values[i])
    ratio, condition = float(c.errors[i] / tolerance * limit) if is_finite and tolerance else math.inf, None
    if example.needs_equality and np.isfinite(example.values[i]):
        exact = (
            exact
            if example.discrete[i]
            else to_mp(complex(c.rounded[i]) if np.iscomplexobj(c.rounded) else float(c.rounded[i]))
        )
    elif (
        (sensitivity := c.tolerances.sensitivity) is not None
        and example.values[i]
        and not by_steps
        and not example.discrete[i]
    ):
        condition = float(sensitivity[i] / spec.input_allowance(spec.program.format) / abs(example.values[i]))
    # A snippet must pass every right result, such as another subgradient, and still fail this one.
    shown = min(tolerance + c.spread[i], (tolerance + c.errors[i]) / 2) * (not example.discrete[i])
    return Failure(
        ((example.row, i),),
        Kind.INACCURATE if is_finite else Kind.NONFINITE,
        list(Severity)[rank],
        f"got {{got}}, exact {exact_text(example, exact)}",
        (exact,),
        (float(min(shown, FORMATS["float64"].max)),),
        ratio,
        limit,
        question,
        condition=condition if condition is not None and math.isfinite(condition) else None,
        is_marginal=is_marginal,
    )


def confirmed_failures(c: Comparison, failing: Array, preference: Array | None = None) -> list[Failure]:
    """Marks these elements' verdicts, and gives the gravest failure of each leaf, the gravest of all first.

    That one gets a second opinion. Among elements of one severity, the one with the largest error or `preference` is
    taken.
    """
    example, verdicts, effort = c.example, c.example.batch.verdicts, c.example.batch.effort
    marginal = severity.is_marginal(c) & (not c.is_of_rule)
    if effort.leaves_marginal:
        failing = failing & ~marginal
    if not failing.any():
        return []
    ranks = severity.severity_ranks(c, marginal)
    elements = np.flatnonzero(failing)
    sizes = (c.errors if preference is None else preference)[elements]
    elements = elements[np.lexsort((-sizes, marginal[elements], -ranks[elements]))]
    for attempt, worst in enumerate(elements[:_ATTEMPTS].tolist()):
        exact = second_opinion(example, worst)
        if (objection := _objection(c, worst, exact)) is None:
            elements = elements[attempt:]
            break
        verdicts.mark((example.row, worst), *objection)
    else:
        assert objection is not None
        verdicts.mark((example.row, elements[_ATTEMPTS:]), *objection)
        return []
    verdicts.mark((example.row, elements), Verdict.FAIL)
    firsts = elements[np.sort(np.unique(c.spec.leaf_of[elements], return_index=True)[1])].tolist()
    return [
        _failure(c, i, exact if i == worst else exact_value(example, i), ranks[i], is_marginal=bool(marginal[i]))
        for i in firsts
    ]


def joint_failure(c: Comparison) -> list[Failure]:
    """For a comparison whose entries at kinks are, together, no subgradient. Marks their verdicts."""
    example, found = c.example, c.violation
    assert found is not None
    place = (example.row, c.at_kinks)
    if subgradients.is_sum_of_subgradients(example, found.weights, found.allowed):
        example.batch.verdicts.mark(place, Verdict.ILL_POSED, EXEMPTIONS["own sides"].reason)
        return []
    example.batch.verdicts.mark(place, Verdict.FAIL)
    limit, span = thresholds.INPUT_LIMIT[c.spec.coarsest.bits], f"[{found.low:.6g}, {found.high:.6g}]"
    elements = np.flatnonzero(found.weights).tolist()
    return [
        Failure(
            tuple((example.row, i) for i in elements),
            Kind.INACCURATE,
            list(Severity)[severity.ranks_by_inputs(c)[c.at_kinks].max()],
            f"not a subgradient: a weighted sum of its entries is {found.target:.6g}, outside {span}",
            ((found.low + found.high) / 2,),
            (float((found.high - found.low) / 2 + found.allowed),),
            float(found.error / found.allowed * limit),
            limit,
            check="direction",
            weights=tuple(found.weights[elements].tolist()),
        )
    ]
