"""Join terms that are each right on a part of the sample, at thresholds that lie where both neighbours are right."""

import itertools
import math
from collections.abc import Iterator, Sequence
from fractions import Fraction

import numpy as np

from fuzzer.repairing.floats import Floats
from fuzzer.repairing.terms import Term, apply, rewritable
from strategies.formats import Array

# What one unit of a term's cost, and one more branch, weigh against one input's failure.
COST_WEIGHT = 0.004
_BRANCH = 4 * COST_WEIGHT
_MOST_FEATURES, _MOST_RUNS = 14, 4
_TINY, _HUGE = 1e-300, 1e300


def features_of(term: Term) -> list[Term]:
    """What a threshold may be put on: the variables, the operands of functions, and sizes of both."""
    variables = term.variables
    operands = [
        x
        for each in rewritable(term)
        if each.op not in ("add", "sub", "mul", "div", "neg", "where")
        for x in each.args[:1]
    ]
    ratios = [apply("abs", a / b) for a, b in itertools.combinations(variables, 2)]
    signed = sorted({*variables, *(x for x in operands if x.op != "number")}, key=lambda x: (x.cost, x.order))
    signed = signed[: len(variables) if len(variables) == 1 else _MOST_FEATURES // 2]
    return [*(each for x in signed for each in (x, apply("abs", x))), *ratios[:3]]


def _roundest(low: float, high: float) -> Fraction:
    """A short number t with low < t <= high, far from both on a logarithmic scale."""
    if low < 0 <= high:
        return Fraction(0)
    sign = 1 if high > 0 else -1
    near, far = sorted(min(max(abs(x), _TINY), _HUGE) for x in (low, high))
    # A wide choice is made as if it were from moderate numbers.
    middle = math.sqrt(near) * math.sqrt(far) if far < 1e4 * near else min(max(1.0, 100 * near), far / 100)
    for digits in range(17):
        unit = Fraction(10) ** (math.floor(math.log10(middle)) + 1 - digits)
        below = Fraction(middle) // unit * unit
        for size in sorted((below or unit / 10, below + unit), key=lambda x: abs(math.log(x / Fraction(middle)))):
            if 2 * near < size < far / 2 or (digits and near < size < far):
                return sign * size
    return Fraction(high)


def _segments(losses: Array, entries: Array, may_switch: Array) -> tuple[float, list[tuple[int, int]]]:
    """The least total loss over sorted inputs, and for each run of them its start and its term, by Viterbi's method."""
    totals, came_from = entries + losses[0], np.zeros(losses.shape, int)
    staying = np.arange(len(entries))
    for k in range(1, len(losses)):
        best = int(totals.argmin())
        switching = totals[best] + entries + (_BRANCH if may_switch[k] else np.inf)
        came_from[k] = np.where(switching < totals, best, staying)
        totals = np.minimum(switching, totals) + losses[k]
    state, runs = int(totals.argmin()), []
    for k in range(len(losses) - 1, 0, -1):
        if came_from[k, state] != state:
            runs.append((k, state))
            state = came_from[k, state]
    return float(totals.min()), [(0, state), *reversed(runs)]


def _joined(feature: Term, values: Array, losses: Array, runs: list[tuple[int, int]], terms: Sequence[Term]) -> Term:
    result = terms[runs[-1][1]]
    ends = [*(start for start, _ in runs), len(values)]
    for k in range(len(runs) - 1, 0, -1):
        (start, left), (switch, right) = runs[k - 1], runs[k]
        # It may lie anywhere between the last input that needs the left term and the first that needs the right.
        needs_left = start + np.flatnonzero(losses[start:switch, left] < losses[start:switch, right])
        needs_right = switch + np.flatnonzero(losses[switch : ends[k + 1], right] < losses[switch : ends[k + 1], left])
        low, high = needs_left.max(initial=start), needs_right.min(initial=ends[k + 1] - 1)
        threshold = _roundest(values[low], values[high])
        ends[k] = int(np.searchsorted(values, float(threshold)))
        is_strict = threshold or values[low] < 0
        result = apply("where", apply("lt" if is_strict else "le", feature, threshold), terms[left], result)
    return result


def branchings(terms: Sequence[Term], losses: Array, features: Sequence[Term], floats: Floats) -> Iterator[Term]:
    """The best joining on each feature. `losses` has a row for each term, and a column for each input."""
    entries, matters = np.array([COST_WEIGHT * term.cost for term in terms]), np.ptp(losses, axis=0) > 0
    for feature in features if matters.any() else ():
        values = np.broadcast_to(floats.values(feature), matters.shape)
        order = np.flatnonzero(matters & ~np.isnan(values))
        order = order[np.argsort(values[order], kind="stable")]
        if len(order) > 1:
            may_switch = np.append(False, values[order][1:] > values[order][:-1])
            _, runs = _segments(losses.T[order], entries, may_switch)
            # Many switches fit the sample, and not the function.
            if len(runs) <= _MOST_RUNS:
                yield _joined(feature, values[order], losses.T[order], runs, terms)
