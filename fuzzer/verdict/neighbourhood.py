"""What an example gives at inputs a few roundings from the stored ones.

A first-order tolerance misses double roots, nearby poles, jumps and kinks. So before an element fails, the inputs
are really moved, and its result is compared with the range of what they give. A kink is found element by element:
it excuses only the elements whose derivative jumps there.

`floor(x)` at the float just under 3 has a slope of 0, so its linear tolerance is next to nothing. But moving x up by
its allowance, here called its reach, gives 3 as well as 2.
"""

import itertools
from collections.abc import Iterable
from functools import cached_property

import numpy as np

from fuzzer.oracle.evaluation import QuickEvaluation
from fuzzer.oracle.numbers import to_hardware
from fuzzer.oracle.references import Wanted
from fuzzer.oracle.summations import OneSided
from fuzzer.verdict import thresholds
from fuzzer.verdict.example import Example
from fuzzer.verdict.noise import Noise, NoiseModel
from strategies.formats import Array, is_float, real_parts, widen

_SCATTERED, _FEW = 48, 64
# Pairs of opposite noise, at this share of the allowance: five roundoffs or so, which tips any comparison that real
# rounding can, all but once in some thousands.
_NOISY_PAIRS, _NOISY_SHARE = 6, 1 / 4
# Just across a jump the function may be a little larger than where it was sampled.
_ACROSS_A_JUMP = 1 + 1 / 32
# Relative moves that break ties and nothing else. Each must outdo the step or the nudge of a derivative.
_SLIGHT_IN_MPMATH, _SLIGHT_FOR_SWEEPS, _SLIGHT_FOR_DIFFERENCES = 2.0**-40, 2.0**-30, 2.0**-13


def _finite(values: Array) -> Array:
    return np.where(np.isfinite(values), values, 0)


def is_between(offsets: Array, changes: Array, slack: Array | float) -> Array:
    """Whether each offset lies in the range of its column of changes and 0, in both its parts."""
    inside = np.ones(offsets.shape, bool)
    for part in (np.real, np.imag):
        low, high = part(changes).min(0, initial=0), part(changes).max(0, initial=0)
        inside &= (part(offsets) >= low - slack) & (part(offsets) <= high + slack)
    return inside


class Neighbourhood:
    """The reference values at nearby inputs. Each array has a row for each, which holds at the `wanted` elements."""

    def __init__(self, example: Example, wanted: Wanted = None) -> None:
        self.example, self.wanted = example, wanted
        self.perturber = example.perturber(example.spec.input_allowance)
        self._is_scalar = example.spec.reference.lanewise
        # A sweep gives all of a derivative's entries, and differences only those that are wanted.
        self._is_wanted = np.zeros(len(example.got), bool)
        self._is_wanted[slice(None) if wanted is None or example.spec.traced else list(wanted)] = True
        evaluation = example.evaluation
        self.slight = _SLIGHT_IN_MPMATH
        if isinstance(evaluation, QuickEvaluation):
            self.slight = _SLIGHT_FOR_DIFFERENCES if evaluation.is_differenced else _SLIGHT_FOR_SWEEPS

    def rows(self, directions: Iterable[Array]) -> Array:
        """The values after a move in each of these directions, which are in units of the inputs' reach."""
        return self._stacked(self.perturber.beside(direction, self.wanted) for direction in directions)

    def rows_by(self, amounts: Iterable[Array]) -> Array:
        """The values after each of these relative moves, whatever the inputs' reach."""
        return self._stacked(self.perturber.by_amounts(each, self.wanted) for each in amounts)

    def _stacked(self, rows: Iterable[Array]) -> Array:
        stacked = np.array(list(rows)).reshape(-1, len(self.example.got))
        return stacked if np.iscomplexobj(self.example.got) else stacked.real

    def both_ways(self, amount: float = 1.0) -> list[Array]:
        """Each direction is followed by its opposite."""
        return [direction * sign * amount for direction in self.perturber.directions() for sign in (1, -1)]

    @cached_property
    def corners(self) -> Array:
        """The values at some corners of the box that the inputs may move in. Each is followed by its opposite."""
        return self.rows(self.both_ways())

    @cached_property
    def _generic(self) -> Array:
        # A random direction and its opposite lie on different sides of every kink through the point.
        rng, size = np.random.default_rng(0), self.perturber.size
        return np.asarray(rng.choice((-1, 1), size) * rng.uniform(0.5, 1, size))

    @cached_property
    def sides(self) -> Array:
        """The values just to either side of the point."""
        moves = [self._generic, -self._generic]
        spec, stored = self.example.spec, self.example.stored
        if spec.has_tangent and not self._is_scalar and stored[-1].shape == stored[spec.wrt].shape:
            # A slope along a tangent is steepest on the side that the tangent points to.
            moves += self.along(widen(stored[-1]).ravel())
        return self.limits(moves)

    def limits(self, moves: list[Array]) -> Array:
        """What the values tend to as the inputs come back to the point from these directions."""
        rows = self.rows_by(move * self.slight for move in moves)
        if self.slight <= self.example.spec.format.unit_roundoff:
            return rows
        # Here even the slight move is many roundings, so its smooth effect is taken out.
        extrapolated = 2 * rows - self.rows_by(move * 2 * self.slight for move in moves)
        return np.where(np.isfinite(extrapolated), extrapolated, rows)

    def along(self, direction: Array) -> list[Array]:
        """Moves both ways along a direction in the differentiated operand. The rest move a little, to break ties."""
        own = self.perturber.owners == self.example.spec.wrt
        if own.sum() != direction.size or np.iscomplexobj(direction) or not direction.any():
            return []
        moves = np.linspace(0.99, 1, len(own)) * (2.0**-30 if self.example.is_precise else 2.0**-8)
        moves[own] += direction / abs(direction).max()
        return [moves, -moves]

    @cached_property
    def kinks(self) -> Array:
        """The elements that change by as much for a tiny move as for a far larger one."""
        example = self.example
        sides = np.where(self._is_wanted, self.sides, example.values)
        near = abs(sides - example.values).max(0)
        noise = example.spec.least_change + 8 * example.doubt + thresholds.LEAST_SEEN_CHANGE * abs(example.values)
        is_seen = near > noise
        leaves_the_domain = ~np.isfinite(sides).all(0) & self._is_wanted
        if not is_seen.any():
            return np.asarray(leaves_the_domain)
        farther = self.slight * (64 if self.slight > 2.0**-20 else 1024)
        far = abs(self.rows_by(self._generic * sign * farther for sign in (1, -1)) - example.values).max(0)
        return np.asarray((is_seen & (near > far * thresholds.JUMP_SHARE)) | leaves_the_domain)

    @cached_property
    def largest_input(self) -> float:
        """The greatest magnitude among the finite inputs, and at least 1."""
        sizes = [abs(real_parts(x)) for x in self.example.stored if is_float(x.dtype)]
        return max((float(np.max(each, where=np.isfinite(each), initial=1)) for each in sizes), default=1.0)

    @cached_property
    def phases(self) -> Array:
        """Moves of less than 1. Longer ones from a large number reach only whole numbers, one phase of a period."""
        is_large = self.largest_input * max(self.perturber.reach.values(), default=0) > 1
        return self.rows_by(self.both_ways(0.9 / self.largest_input) if is_large and self.perturber.size <= 8 else ())

    @cached_property
    def scattered(self) -> Array:
        """At random inputs within reach, for a function that turns many times in that distance."""
        rng, count = np.random.default_rng(1), _SCATTERED if self.perturber.size <= _FEW else _SCATTERED // 4
        return self.rows(rng.uniform(-1, 1, self.perturber.size) * rng.choice((1, 1, 1e-3)) for _ in range(count))

    @cached_property
    def closing_in(self) -> Array:
        """With the first input moved by ever smaller shares of its reach."""
        first = np.eye(1, self.perturber.size)[0]
        return self.rows(first * sign / 2**halvings for halvings, sign in itertools.product(range(1, 13), (1, -1)))

    def offsets(self) -> Array:
        """Each result less its exact value. An overflow stands for the largest float."""
        got = self.example.got
        return np.asarray(np.where(np.isinf(got), np.sign(got.real) * self.example.largest, got) - self.example.values)

    def changes(self, asked: Array, linear: Array, *, is_flat: bool) -> tuple[Array, Array]:
        """What nearby inputs add to the exact values, and the elements that this takes past twice `linear`."""
        example, rows = self.example, [self.corners, self.phases]
        if example.spec.order:
            rows.append(self.sides)
        if self._is_scalar and self.perturber.size > 1 and is_flat:
            # Where the function is flat, all that is not may be narrower than the steps above.
            rows.append(self.closing_in)
        changes = self._less_exact(np.concatenate(rows))
        beyond = abs(changes) > 2 * linear
        is_beyond = np.asarray(beyond.any(0))
        # A jump gives one value beyond the linear range, and anything else many.
        least_beyond = np.where(beyond, abs(changes), np.inf).min(0, initial=np.inf)
        is_wild = abs(changes).max(0, initial=0) > thresholds.WILD_FACTOR * least_beyond
        if example.spec.order and not self._is_scalar:
            is_wild &= ~self.kinks
        if self._is_scalar and np.any(is_wild & asked):
            # Samples miss the extremes. And beside a corner, rounding may carry one side's formula over to the other.
            changes = np.concatenate([changes, self._less_exact(self.scattered)])
            return np.concatenate([changes, 2 * changes * is_wild, -2 * changes * is_wild]), is_beyond
        return np.where(beyond & self._is_scalar, changes * _ACROSS_A_JUMP, changes), is_beyond

    def _less_exact(self, rows: Array) -> Array:
        # An infinity beyond the edge of a domain does not make every larger number right.
        example = self.example
        rows = np.where(np.isinf(rows) & (rows == example.got), np.sign(rows.real) * example.largest, rows)
        return _finite(rows - example.values)

    @cached_property
    def bend(self) -> Array:
        """How far opposite moves are from having opposite effects. It is 0 for a linear function."""
        # The first two directions move many inputs the same way, as their roundings never do.
        changes = _finite(self.corners[4 * (self.perturber.size > _FEW) :] - self.example.values)
        return np.asarray(abs(changes[::2] + changes[1::2]).max(0, initial=0))

    def one_sided(self, elements: Array) -> Array:
        """For entries of a gradient: the slopes to the right and to the left in that entry's own input."""
        evaluation = self.example.evaluation
        return self._stacked(
            to_hardware(evaluation.at(evaluation.inputs, elements.tolist(), OneSided(side))) for side in (1, -1)
        )


def noisy_values(example: Example, model: NoiseModel, share: float = _NOISY_SHARE, turn: int = 0) -> Array:
    """The results under finite noise: pairs of rows, the second from the opposite noise. Each turn has its own."""
    on = example.written or example.evaluation
    runs = (
        on.at(on.inputs, None, Noise(model, seed, sign * share, makes_ties=sign > 0))
        for seed in range(turn * _NOISY_PAIRS, (turn + 1) * _NOISY_PAIRS)
        for sign in (1, -1)
    )
    # Where float64 itself overflows, or misses an infinity, that is no work of the noise.
    is_faithful = np.isfinite(to_hardware(on.values)) == np.isfinite(example.values)
    return np.where(is_faithful, [to_hardware(run) for run in runs], np.nan)


def noisy_changes(example: Example, rows: Array) -> Array:
    """What the noise has added, in rows of `noisy_values`."""
    return _finite(rows - to_hardware((example.written or example.evaluation).values))


def tipping(changes: Array) -> Array:
    """How much of each result hangs on comparisons that rounding can tip, as that of a ReLU's sign does.

    `changes` are from `noisy_changes`. What is linear in the noise cancels between each pair of them.
    """
    return np.asarray(abs(changes[::2] + changes[1::2]).max(0))
