"""Give a verdict to the elements of one example that the screen could not pass.

A small example goes to mpmath whole. A large one is judged in hardware floats wherever their doubt is far below the
error, and mpmath then confirms its gravest failure, and takes the rest if it can afford to.

`decide` is the common core: it makes a `Comparison`, applies the exemptions, and confirms the failures that are left.
`decide_in_mpmath` and `decide_in_hardware` choose which elements go through it, and with which reference values.
"""

import numpy as np

from fuzzer.model import Verdict
from fuzzer.oracle.evaluation import ExactEvaluation, QuickEvaluation
from fuzzer.oracle.numbers import to_hardware
from fuzzer.verdict import thresholds
from fuzzer.verdict.comparison import Comparison
from fuzzer.verdict.example import Example, doubt_of
from fuzzer.verdict.exemptions import exempted
from fuzzer.verdict.failures import MOST_FOR_MPMATH, can_be_confirmed, confirmed_failures, joint_failure, second_opinion
from fuzzer.verdict.screening import is_proven
from fuzzer.verdict.tolerances import Tolerances
from fuzzer.verdict.verdicts import LEFT_OUT, Failure
from strategies.formats import Array, widen

# Each entry of a gradient by differences costs evaluations of its own, so the worst few are tried first.
_FIRST_FEW = 4
_SAMPLED_ZEROS = 3
_TOO_LARGE = "float64 cannot resolve this result, and the function is too large for mpmath"
# A doubt under this share of one step's allowance is too small to matter.
_SLIGHT_DOUBT = 2.0**-8


def pending(example: Example) -> Array:
    """The elements that are still to be judged."""
    return np.flatnonzero((example.batch.verdicts.ranks[example.row] == LEFT_OUT) & example.spec.compared)


def decide(example: Example, elements: Array, tolerances: Tolerances | None = None) -> list[Failure]:
    """Marks the verdict of each of these elements, and returns their failures, the gravest first."""
    verdicts, row = example.batch.verdicts, example.row
    comparison = Comparison(example, elements, tolerances)
    verdicts.exact[row, elements], verdicts.errors[row, elements] = (
        example.values[elements],
        comparison.errors[elements],
    )
    failing, explained = comparison.failing, comparison.asked & ~comparison.failing & ~comparison.lacking
    # What nearby inputs explain is at the limit, and neither near to failing nor part of a typical error.
    verdicts.shares[row, elements] = np.where(comparison.is_linear | failing, comparison.shares, comparison.errors > 0)[
        elements
    ]
    step_shares = np.where(comparison.errors > 0, comparison.errors / comparison.steps, 0)
    verdicts.step_shares[row, elements] = np.where(comparison.is_linear | failing, step_shares, np.nan)[elements]
    verdicts.mark((row, explained), Verdict.PASS)
    if example.batch.effort.leaves_marginal:
        failing = failing & ~comparison.is_slight
    for exemption, exempt in exempted(comparison, failing | comparison.lacking):
        verdicts.mark((row, exempt), exemption.verdict, exemption.reason)
        failing = failing & ~exempt
    if comparison.violation:
        return joint_failure(comparison)
    return confirmed_failures(comparison, failing) if failing.any() else []


def passes_at_once(example: Example) -> bool:
    """Pass all the pending elements if one evaluation at the lowest precision is near them, and say whether it was.

    JAX and that evaluation will not agree by chance, except on zeros and infinities.
    """
    evaluation, spec, elements = example.evaluation, example.spec, pending(example)
    assert isinstance(evaluation, ExactEvaluation)
    values, errors = to_hardware(evaluation.rough), example.distances(evaluation.rough)
    sizes, verdicts = example.magnitudes(values), example.batch.verdicts
    verdicts.exact[example.row, elements] = (values if np.iscomplexobj(example.got) else values.real)[elements]
    verdicts.errors[example.row, elements] = errors[elements]
    shares = np.where(errors == 0, 0, np.inf)
    if not example.needs_equality:
        # A user's program may be held to less than one rounding of its result only by its own steps, which this skips.
        shares = np.where(
            (sizes > 0) & (sizes < example.largest),
            errors / (example.of_formats(spec.step_allowance) * abs(values)),
            np.inf,
        )
        shares = np.where(example.discrete & (errors == 0), 0, shares)
    if not np.all(shares[elements] <= thresholds.TYPICAL_SHARE) or example.lacks_digits(errors, values)[elements].any():
        return False
    verdicts.shares[example.row, elements] = verdicts.step_shares[example.row, elements] = shares[elements]
    verdicts.mark((example.row, elements), Verdict.PASS)
    return True


def decide_in_mpmath(example: Example) -> list[Failure]:
    """Decide the pending elements of an example in mpmath, and return their failures, the gravest first."""
    elements, spec = pending(example), example.spec
    if spec.passes <= 2**spec.order * _FIRST_FEW or spec.traced or spec.is_normwise or len(elements) <= _FIRST_FEW:
        return decide(example, elements) if len(elements) else []
    elements = elements[np.argsort(-np.nan_to_num(example.errors[elements], nan=np.inf), kind="stable")]
    failures = decide(example, elements[:_FIRST_FEW])
    if any(not failure.is_marginal for failure in failures) and not example.batch.effort.thorough:
        return failures
    return sorted(failures + decide(example, elements[_FIRST_FEW:]), key=lambda failure: failure.gravity, reverse=True)


def decide_in_hardware(example: Example, tolerances: Tolerances) -> list[Failure]:
    """Decide the pending elements of an example in hardware floats, and return their failures.

    `tolerances` are those that the screen has begun. Elements in too much doubt go to mpmath, or are `unchecked`.
    """
    spec, verdicts, row = example.spec, example.batch.verdicts, example.row
    if spec.traced and example.spec.is_large and np.any(_is_blurred(example)[pending(example)]):
        example = _sharpened(example)
        tolerances = Tolerances(example)
    elements, failures = pending(example), []
    is_clear = is_proven(example) & ~_is_blurred(example)
    if spec.traced is None:
        # A result that is not even the definition's zero is worth confirming, which a failure is anyway.
        is_clear |= (example.values == 0) & (example.doubt == 0) & (example.errors > 0) & (spec.order > 0)
    if is_clear[elements].any():
        failures = decide(example, elements[is_clear[elements]], tolerances)
    rest = elements[~is_clear[elements]]
    has_failed = any(not failure.is_marginal for failure in failures)
    if not len(rest) or (has_failed and not example.batch.effort.thorough):
        return failures
    is_affordable = spec.cost * spec.passes <= MOST_FOR_MPMATH if spec.asks_inputs else not example.spec.is_large
    if is_affordable and not has_failed:
        precise = Example.in_mpmath(example.batch, row)
        return failures + ([] if passes_at_once(precise) else decide(precise, rest))
    if spec.traced is None and example.has_spare_bits:
        rest = _without_sampled_zeros(example, rest)
    if len(regular := rest[~np.isfinite(example.values[rest]) & (example.doubt[rest] == 0)]):
        failures += decide(example, regular)
        rest = np.setdiff1d(rest, regular)
    if len(rest) and spec.traced is None and not has_failed:
        return failures + decide(Example.in_mpmath(example.batch, row), rest)
    if not has_failed:
        verdicts.mark((row, rest), Verdict.UNCHECKED, _TOO_LARGE)
    return failures


def _is_blurred(example: Example) -> Array:
    """The elements whose doubt matters: it is not far below their error, or their value may be zero."""
    doubt, values = example.doubt, abs(example.values)
    is_slight = doubt <= _SLIGHT_DOUBT * example.of_formats(example.spec.step_allowance) * values
    return np.asarray(
        (doubt > 0) & ~is_slight & ((doubt / thresholds.SECOND_OPINION_SHARE > example.errors) | (doubt >= values))
    )


def _sharpened(example: Example) -> Example:
    """A copy of the example, with better reference values for some of the elements that float64 leaves in doubt."""
    values, doubt, spec = example.values.copy(), example.doubt.copy(), example.spec
    if spec.order and (written := example.written):
        # The reference is taken just beside the point. The program is taken at it, and where they agree it is sharper.
        its_doubt = doubt_of(written, has_steps=True)
        is_sharper = (its_doubt < doubt) & (abs(written.values - values) <= doubt + its_doubt) & np.isfinite(doubt)
        values, doubt = np.where(is_sharper, written.values, values), np.where(is_sharper, its_doubt, doubt)
    if np.any(is_noise := (abs(values) <= doubt) & (doubt > 0) & np.isfinite(doubt)):
        # What is mere noise at quite other inputs too is zero identically, as the slope of a softmax in a shift is.
        rng, stored = np.random.default_rng(0), list(example.stored)
        for index in example.batch.moved:
            x = widen(stored[index])
            stored[index] = np.where(
                np.isfinite(x), np.where(x.real < 0, -1, 1) * rng.uniform(0.1, 0.5, x.shape), x
            ).astype(stored[index].dtype)
        elsewhere = QuickEvaluation(spec.reference, stored)
        is_noise &= abs(elsewhere.values) <= doubt_of(elsewhere, has_steps=True)
        values[is_noise], doubt[is_noise] = 0, 0
    return example.with_values(values, doubt)


def _without_sampled_zeros(example: Example, elements: Array) -> Array:
    """Zeros that JAX and the definition share pass if mpmath bears out a few of them. Returns the other elements."""
    shared = elements[(example.got[elements] == 0) & (example.values[elements] == 0) & (example.doubt[elements] == 0)]
    if len(shared) and can_be_confirmed(example):
        count = _SAMPLED_ZEROS if example.spec.order else 1
        sample = np.random.default_rng(0).permutation(shared)[:count].tolist()
        if all(abs(second_opinion(example, i)) <= example.spec.negligible for i in sample):
            example.batch.verdicts.mark((example.row, shared), Verdict.PASS)
            return np.setdiff1d(elements, shared)
    return elements
