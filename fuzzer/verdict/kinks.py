"""What a result may be where the function jumps or has a corner."""

import math
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import TYPE_CHECKING

import numpy as np

from fuzzer.model import Kind, Verdict
from fuzzer.oracle.bounds import Perturber
from fuzzer.oracle.evaluation import ExactEvaluation
from fuzzer.oracle.numbers import Num, is_complex, mp
from fuzzer.oracle.references import Wanted, jvp
from fuzzer.verdict.problem import Ruling
from strategies.formats import Array, widen

if TYPE_CHECKING:
    from fuzzer.verdict.elements import Comparison

_JUST_BESIDE = 2.0**-40
OWN_SIDES = Ruling(Verdict.ILL_POSED, "several outputs have a kink here, and each may take its own side")


def within(got: Num, values: Sequence[Num], tolerance: Num, largest: float) -> bool:
    """Whether `got` lies among the values at nearby inputs. An overflow stands for any value past `largest`."""
    if is_complex(got) or any(map(is_complex, values)):
        if not mp.isfinite(got):
            return any(abs(y) > largest for y in values)
        return all(within(part(got), [part(y) for y in values], tolerance, largest) for part in (mp.re, mp.im))
    reached = mp.sign(got) * largest if mp.isinf(got) else got
    return bool(got == mp.inf or reached >= min(values) - tolerance) and bool(
        got == mp.ninf or reached <= max(values) + tolerance
    )


def jumps(row: Array, exact: Array, elements: Sequence[int], tolerance: Array) -> bool:
    """Whether a nearby result lies well beyond a linear bound."""
    return any(mp.isfinite(row[i]) and abs(row[i] - exact[i]) > 2 * tolerance[i] for i in elements)


def is_far_from_linear(around: Sequence[Array], elements: Sequence[int], tolerance: Array) -> bool:
    """Whether nearby results, after the first, spread over many values well beyond a linear bound. A jump has two."""
    for i in elements:
        changes = sorted(abs(row[i] - around[0][i]) for row in around[1:] if mp.isfinite(row[i]))
        beyond = [change for change in changes if change > 2 * tolerance[i]]
        if beyond and beyond[-1] > 1.1 * beyond[0]:
            return True
    return False


def oscillates(perturber: Perturber, element: int, amount: float) -> bool:
    """Whether the result rises and falls several times, and by much, along one line within `amount` of the inputs."""
    direction, exact = np.linspace(0.5, 1, perturber.size) * amount, perturber.evaluation.values[element]
    shares = np.sort(np.random.default_rng(0).uniform(-1, 1, 16))
    values = [y for share in shares if mp.isfinite(y := perturber.beside(direction * share, [element])[element])]
    rises = [mp.re(b - a) > 0 for a, b in pairwise(values) if abs(b - a) > abs(exact) / 64]
    return sum(a != b for a, b in pairwise(rises)) >= 3


def reaches_a_pole(perturber: Perturber, element: int, amount: float, sign: int) -> bool:
    """Whether a support ends within `amount` of the inputs, and the result grows without bound toward that end."""
    direction = np.linspace(0.5, 1, perturber.size) * amount

    def at(share: float) -> Num:
        return perturber.beside(direction * share, [element])[element]

    def is_inside(share: float) -> bool:
        return bool(mp.isfinite(y := at(share)) and y)

    within = is_inside(0.0)
    across = next((side for side in (1.0, -1.0) if is_inside(side) != within), None)
    if across is None:
        return False
    inside, outside = (0.0, across) if within else (across, 0.0)
    toward = outside - inside
    for _ in range(44):
        middle = (inside + outside) / 2
        inside, outside = (middle, outside) if is_inside(middle) else (inside, middle)
    far, near, nearest = (sign * mp.re(at(inside - math.copysign(2.0**-bits, toward))) for bits in (12, 22, 32))
    # A logarithm gains as much in each of these steps, a power more, and a bounded function far less.
    return bool(nearest - near > 0.9 * (near - far) > 0)


def is_kink(perturber: Perturber, negligible: Num) -> bool:
    """Across a kink the derivative changes by as much for a tiny move as for a far larger one.

    A kink in any element counts for all, since one NaN spreads through the sums of a derivative.
    """

    # A random direction and its opposite lie on different sides of every kink through the point.
    rng = np.random.default_rng(0)
    direction = rng.choice((-1, 1), perturber.size) * rng.uniform(0.5, 1, perturber.size)

    def spread(amount: float) -> Array:
        return np.asarray(abs(perturber.beside(direction * amount) - perturber.beside(-direction * amount)))

    near, far = spread(_JUST_BESIDE), spread(_JUST_BESIDE * 2**10)
    return any(not mp.isfinite(a) or (a > negligible and a > b / 4) for a, b in zip(near, far, strict=True))


def jumps_on_both_sides(perturber: Perturber) -> bool:
    """A continuous function changes far less for a far smaller move."""
    direction, values = np.random.default_rng(0).uniform(0.5, 1, perturber.size), perturber.evaluation.values

    def jumps_toward(side: float) -> Array:
        near, far = (abs(perturber.beside(direction * side * amount) - values) for amount in (2.0**-90, 2.0**-60))
        return np.array(
            [b < 2 * a < mp.inf and a > abs(y) * 2.0**-30 for a, b, y in zip(near, far, values, strict=True)]
        )

    return bool(np.any(jumps_toward(1) & jumps_toward(-1)))


def is_reached_across_kinks(comparison: "Comparison", element: int, values: Sequence[Num], tolerance: Num) -> bool:
    """Where several kinks meet, random samples miss the extreme sides, so look for them."""
    got, perturber = comparison.got(element), comparison.perturber
    if not mp.isfinite(got) or any(map(is_complex, [got, *values])):
        return False
    if max(values) - min(values) <= 4 * tolerance:
        return False
    side = 1 if got > max(values) else -1
    weights = side * np.eye(1, len(comparison.oracle.values), element)[0]
    return bool(perturber.size > 64 or side * got <= _climb(comparison, weights, [element]) + tolerance)


def is_sum_of_subgradients(comparison: "Comparison", weights: Array, tolerance: Num) -> bool:
    """A vjp adds up the outputs' gradients. |x| and |-x| may take opposite slopes at 0, as at no nearby x.

    This looks at one weighted sum of its entries.
    """
    problem, stored = comparison.problem, comparison.stored
    mode, inner, wrt = problem.split.core.origin or ("", None, 0)
    if mode != "vjp" or inner is None or np.count_nonzero(stored[-1]) < 2:
        return False
    if problem.case.program.format.is_complex or stored[-1].dtype.kind == "c":
        return False
    direction = weights.reshape(stored[wrt].shape)
    slopes = ExactEvaluation(jvp(inner, wrt), [*stored[:-1], direction], problem.negligible, arb=True)
    terms = np.array(list(Perturber(slopes, [wrt]).nearby(_JUST_BESIDE))) * np.ravel(comparison.oracle.inputs[-1])
    low, high = terms.min(0).sum(), terms.max(0).sum()
    tolerance += problem.threshold * problem.roundoff * abs(terms).max(0).sum()
    got = problem.got[comparison.example][weights != 0] @ weights[weights != 0]
    return bool(high - low > tolerance and low - tolerance <= got <= high + tolerance)


def outside_subgradients(comparison: "Comparison", tolerance: Array) -> Ruling | None:
    """Entries that each lie between their one-sided values may still, together, be no subgradient."""
    problem, perturber = comparison.problem, comparison.perturber
    got = problem.got[comparison.example]
    # The entries of a jvp belong to different outputs, so they need not fit together.
    is_jvp = any(layer.name == "jvp" for layer in problem.case.program.layers)
    if problem.order != 1 or is_jvp or len(got) < 2 or perturber.size > 64 or np.iscomplexobj(got):
        return None
    rows = np.array(list(perturber.nearby(problem.threshold * problem.roundoff, each_input=True)), float)
    if not (np.isfinite(rows).all() and np.isfinite(got).all()):
        return None
    # `tolerance` has the sensitivity of the elements that needed it. The others are known to be within theirs.
    slack = np.maximum(np.array(tolerance, float), _distance_to_range(got, rows))
    # At the tie itself an entry may be exactly 0, and JAX has still rounded the terms of either side.
    slack += problem.threshold * problem.roundoff * abs(rows).max()
    for weights in _telling_weights(got, rows, comparison.stored[problem.wrt].size):
        if not weights.any():
            continue
        weights = np.round(weights / abs(weights).max(), 3)
        target, seen = got @ weights, rows @ weights
        allowed = abs(weights) @ slack
        side = 1 if target > seen.max() + allowed else -1 if target < seen.min() - allowed else 0
        if not side:
            continue
        reached = max(_climb(comparison, side * weights), (side * seen).max())
        if side * target > reached + allowed:
            if is_sum_of_subgradients(comparison, weights, allowed):
                return OWN_SIDES
            low, high = (seen.min(), reached) if side > 0 else (-reached, seen.max())
            elements = [(comparison.example, i) for i in range(len(got))]
            evidence = problem.evidence(
                elements,
                [(low + high) / 2],
                [(high - low) / 2 + allowed],
                check="direction",
                weights=tuple(weights.tolist()),
            )
            reason = (
                f"not a subgradient: a weighted sum of its entries is {target:.6g}, outside [{low:.6g}, {high:.6g}]"
            )
            error = float(side * target - reached)
            return Ruling(Verdict.FAIL, reason, Kind.INACCURATE, error / allowed * problem.threshold, error, evidence)
    return None


def _telling_weights(got: Array, rows: Array, length: int) -> Iterator[Array]:
    """Each lies within one output's gradient, of which a Jacobian has several."""
    for start in range(0, len(got), length):
        own = np.arange(len(got)) // length == start // length
        offsets, away = ((rows - rows.mean(0)) * own).T, (got - rows.mean(0)) * own
        if abs(offsets).max() > abs(rows[:, own]).max() / 1000:
            off_their_plane = away - offsets @ np.linalg.lstsq(offsets, away, rcond=1e-3)[0]
            yield from (own * 1.0, off_their_plane, got * own)


def _distance_to_range(got: Array, rows: Array) -> Array:
    return np.asarray(np.maximum(got - rows.max(0), rows.min(0) - got).clip(0))


def _along(comparison: "Comparison", weights: Array) -> Iterator[Array]:
    """At the tip of a cone, as a norm has at zero, a slope is steepest only in the direction that it is taken in."""
    perturber, stored, wrt = comparison.perturber, comparison.stored, comparison.problem.wrt
    if wrt not in perturber.movable or any(x.dtype.kind == "c" for x in stored):
        return
    start, size = sum(stored[index].size for index in perturber.movable if index < wrt), stored[wrt].size
    for candidate in (weights, widen(stored[-1])):
        if candidate.size % size == 0 and (direction := candidate.reshape(-1, size).sum(0)).any():
            # The other inputs still move a little, to break their ties.
            moves = np.linspace(0.99, 1, perturber.size) * 2.0**-30
            moves[start : start + size] += direction / abs(direction).max()
            yield from (moves, -moves)


def _climb(comparison: "Comparison", weights: Array, wanted: Wanted = None) -> float:
    """The greatest weighted sum that is found by flipping the side of one input at a time, or along the weights."""
    perturber = comparison.perturber

    def reached_by(moves: Array) -> float:
        return float(np.array(perturber.beside(moves * _JUST_BESIDE, wanted), float) @ weights)

    signs, best = np.linspace(0.99, 1, perturber.size), -math.inf
    for flipped in (None, *range(perturber.size), *range(perturber.size)):
        trial = signs.copy()
        if flipped is not None:
            trial[flipped] *= -1
        if (reached := reached_by(trial)) > best:
            signs, best = trial, reached
    return max([best, *filter(math.isfinite, map(reached_by, _along(comparison, weights)))])
