"""At a kink any subgradient is right: any mixture of the gradients just beside the point.

Each entry must lie between what the sides give, and so must any weighted sum of entries. [1, 1] is no subgradient of
max(x, y) at a tie, although each entry alone is between 0 and 1.

`reached_across_kinks` tests single entries, and `violation` searches for weights that show the whole to be wrong. For
that [1, 1], the weights (1, 1) do: both sides, [1, 0] and [0, 1], sum to 1, and it sums to 2.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from fuzzer.oracle.evaluation import ExactEvaluation
from fuzzer.oracle.perturbation import Perturber
from fuzzer.oracle.references import Wanted, jvp
from fuzzer.verdict import thresholds
from fuzzer.verdict.example import Example
from fuzzer.verdict.neighbourhood import Neighbourhood, is_between
from strategies.formats import Array, widen

# Up to this many inputs, the sides of all the kinks are searched by flipping one input at a time.
_MOST_SEARCHED = 64
_FIRST_FEW = 4
# Relative, and far below a rounding of any dtype but float64.
_TIE_BREAKING_MOVE = 2.0**-40


@dataclass(frozen=True)
class Violation:
    """A weighted sum of a gradient's entries, `target`, lies outside the range that subgradients give."""

    weights: Array
    target: float
    low: float
    high: float
    allowed: float

    @property
    def error(self) -> float:
        return max(self.target - self.high, self.low - self.target)


def reached_across_kinks(nearby: Neighbourhood, asked: Array, tolerance: Array) -> Array:
    """A mask of the `asked` entries that the slopes on some sides of a kink explain.

    Where several kinks meet, random moves miss the extreme sides, so this looks for those of each entry.
    """
    example, reached = nearby.example, np.zeros(len(asked), bool)
    if np.iscomplexobj(example.got):
        return reached
    elements = np.flatnonzero(asked & np.isfinite(example.got))
    elements = elements[np.argsort(-example.errors[elements], kind="stable")]
    # The worst are tried first, since one that is out of reach settles the matter.
    for chunk in filter(len, (elements[:_FIRST_FEW], elements[_FIRST_FEW:])):
        if not example.spec.has_tangent:
            slopes = nearby.one_sided(chunk)[:, chunk]
            jump, size = abs(slopes[0] - slopes[1]), abs(slopes).max(0)
            slack = tolerance[chunk] + example.spec.step_allowance(example.spec.format) * size
            # Differences in hardware floats are too noisy to show a slight kink.
            is_kink = jump > (slack if example.is_precise else size / 4)
            # A difference across a jump of the function itself is no slope of any side.
            is_kink &= size <= thresholds.STEEPEST_SIDE * np.nanmax(abs(np.array([example.values, *nearby.sides])))
            reached[chunk] = is_kink & is_between(example.got[chunk] - slopes[0], slopes - slopes[0], slack)
        if nearby.perturber.size <= _MOST_SEARCHED:
            for i in chunk[~reached[chunk] & nearby.kinks[chunk]].tolist():
                side = 1 if example.got[i] > example.values[i] else -1
                steepest = _steepest(nearby, side * np.eye(1, len(asked), i)[0], [i])
                reached[i] = side * example.got[i] <= steepest + tolerance[i]
        if not reached[chunk].all():
            break
    return reached


def _steepest(nearby: Neighbourhood, weights: Array, wanted: Wanted = None) -> float:
    """The greatest weighted sum that is found by flipping the side of one input at a time, or along the weights."""
    perturber, stored = nearby.perturber, nearby.example.stored

    def reached_by(moves: Array) -> float:
        return float(perturber.by_amounts(moves * nearby.slight, wanted).real[weights != 0] @ weights[weights != 0])

    signs, best = np.linspace(0.99, 1, perturber.size), -math.inf
    for flipped in (None, *range(perturber.size), *range(perturber.size)):
        trial = signs.copy()
        if flipped is not None:
            trial[flipped] *= -1
        if (reached := reached_by(trial)) > best:
            signs, best = trial, reached
    # At the tip of a cone, as a norm has at zero, a slope is steepest only in the direction that it is taken in.
    size = stored[nearby.example.spec.wrt].size
    candidates = (each.reshape(-1, size).sum(0) for each in (weights, widen(stored[-1])) if each.size % size == 0)
    along = (reached_by(moves) for direction in candidates for moves in nearby.along(direction))
    return max([best, *filter(math.isfinite, along)])


def is_sum_of_subgradients(example: Example, weights: Array, tolerance: float) -> bool:
    """Whether a weighted sum of a vjp's entries is right if each output may take its own side of a kink.

    A vjp adds up the outputs' gradients. |x| and |-x| may take opposite slopes at 0, as at no nearby x.
    """
    spec, stored = example.spec, example.stored
    mode, inner, wrt = spec.reference.origin or ("", None, 0)
    if mode != "vjp" or inner is None or np.count_nonzero(stored[-1]) < 2 or not example.is_precise:
        return False
    if spec.program.format.is_complex or stored[-1].dtype.kind == "c":
        return False
    slopes = ExactEvaluation(
        jvp(inner, wrt), [*stored[:-1], weights.reshape(stored[wrt].shape)], spec.negligible, arb=True
    )
    perturber = Perturber(slopes, {wrt: _TIE_BREAKING_MOVE})
    sides = [perturber.beside(direction * sign) for direction in perturber.directions() for sign in (1, -1)]
    terms = np.array(sides) * widen(stored[-1]).ravel()
    low, high = terms.min(0).sum(), terms.max(0).sum()
    tolerance += spec.input_allowance(spec.format) * abs(terms).max(0).sum()
    got = example.got[weights != 0] @ weights[weights != 0]
    return bool(high - low > tolerance and low - tolerance <= got <= high + tolerance)


def violation(example: Example, at_kinks: Array, tolerance: Array) -> Violation | None:
    """Evidence that a gradient is no subgradient, though each entry lies between its one-sided values; or None."""
    got, nearby = example.got, Neighbourhood(example)
    # The entries of a jvp belong to different outputs, so they need not fit together.
    if example.spec.order != 1 or example.spec.has_tangent or len(got) < 2 or np.iscomplexobj(got):
        return None
    if nearby.perturber.size > _MOST_SEARCHED:
        return _violation_of_a_constant_sum(nearby, at_kinks, tolerance)
    rng, size = np.random.default_rng(0), nearby.perturber.size
    each_input = (
        np.where(np.arange(size) == k, sign, rng.uniform(-1, 1, size) / 1024) for k in range(size) for sign in (1, -1)
    )
    rows = np.concatenate([nearby.corners, nearby.rows(each_input)]).astype(float)
    usable = np.isfinite(rows).all(0) & np.isfinite(got)
    rows, got = np.where(usable, rows, 0), np.where(usable, got, 0)
    # `tolerance` is complete only for the entries that needed it. The others are known to be within theirs.
    slack = np.maximum(tolerance.astype(float), np.maximum(got - rows.max(0), rows.min(0) - got))
    # At the tie itself an entry may be exactly 0, and JAX has still rounded the terms of either side.
    slack = np.where(usable, slack, 0) + example.spec.input_allowance(example.spec.format) * abs(rows).max()
    for weights in _testing_weights(got, rows, example.stored[example.spec.wrt].size):
        weights = np.round(weights * usable / (abs(weights).max() or 1), 3)
        target, seen, allowed = got @ weights, rows @ weights, abs(weights) @ slack
        side = 1 if target > seen.max() + allowed else -1 if target < seen.min() - allowed else 0
        if side and side * target > (reached := max(_steepest(nearby, side * weights), (side * seen).max())) + allowed:
            low, high = (seen.min(), reached) if side > 0 else (-reached, seen.max())
            return Violation(weights, target, low, high, allowed)
    return None


def _testing_weights(got: Array, rows: Array, length: int) -> Iterator[Array]:
    """Weights that are likely to show a violation. `rows` are gradients beside the point, and `length` one's size.

    Each lies within one output's gradient, of which a Jacobian has several.
    """
    for start in range(0, len(got), length):
        own = np.arange(len(got)) // length == start // length
        offsets, away = ((rows - rows.mean(0)) * own).T, (got - rows.mean(0)) * own
        if abs(offsets).max() > abs(rows[:, own]).max() / 1000:
            off_their_plane = away - offsets @ np.linalg.lstsq(offsets, away, rcond=1e-3)[0]
            yield from (own * 1.0, off_their_plane, got * own)


def _violation_of_a_constant_sum(nearby: Neighbourhood, at_kinks: Array, tolerance: Array) -> Violation | None:
    """With too many sides to search, only a sum that all sides agree on is tested, such as the 1 of a maximum."""
    example = nearby.example
    rows = nearby.rows_by(nearby.both_ways(max(nearby.slight, min(nearby.perturber.reach.values()) / 4)))
    takes_part = at_kinks | nearby.kinks | (np.ptp(rows, axis=0) > abs(rows).max(0) / 2)
    takes_part &= np.isfinite(rows).all(0) & np.isfinite(example.got)
    sums, got = rows[:, takes_part].sum(1).astype(float), example.got[takes_part]
    allowed = float(
        np.sum(
            np.minimum(tolerance[takes_part], abs(got)) + example.spec.step_allowance(example.spec.format) * abs(got)
        )
    )
    allowed = max(allowed, example.spec.step_allowance(example.spec.format) * abs(sums).max())
    found = Violation(takes_part * 1.0, float(got.sum()), sums.min(), sums.max(), allowed)
    return found if np.ptp(sums) <= allowed < found.error else None
