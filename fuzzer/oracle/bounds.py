"""How far an example's results move when its inputs, or its sums, are perturbed."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from fuzzer.oracle.evaluation import Evaluation, QuickEvaluation, exponent_range
from fuzzer.oracle.numbers import Num, mp
from fuzzer.oracle.references import Wanted
from fuzzer.oracle.summations import Law, Noisy
from strategies.formats import Array

# Up to this many real inputs, each is perturbed in turn. Past it, all are at once.
_ONE_BY_ONE = 64
# The median of this many Cauchy probes is within about 30% of the sum of magnitudes that it estimates.
_CAUCHY_PROBES = 31
_SCATTERED = 48


@dataclass(frozen=True)
class Perturber:
    """Moves the real numbers inside an example's inputs; a complex input has two.

    Only the `movable` inputs move. A move is relative to the number itself, or with `normwise` to the largest
    magnitude in its input.
    """

    evaluation: Evaluation
    movable: Sequence[int]
    normwise: bool = False

    def _parts(self, index: int) -> int:
        return 2 if self.evaluation.stored[index].dtype.kind == "c" else 1

    @property
    def size(self) -> int:
        return sum(self._parts(index) * self.evaluation.stored[index].size for index in self.movable)

    def moved(self, amounts: Array, zeros_by: Num = None) -> list[Num]:
        """The inputs, with number k moved by `amounts[k]`. Zeros move as if they were `zeros_by`."""
        m, inputs, start = self.evaluation.m, list(self.evaluation.inputs), 0
        for index in self.movable:
            x, total = inputs[index], inputs[index]
            parts = [(1, m.real(x)), (1j, m.imag(x))][: self._parts(index)]
            for unit, part in parts:
                amount = amounts[start : start + np.size(x)].reshape(np.shape(x))
                start += np.size(x)
                if not amount.any():
                    continue
                scale = m.max(abs(x)) if self.normwise else abs(part)
                if zeros_by is not None:
                    scale = m.where(scale == 0, zeros_by, scale)
                total = total + unit * m.where(m.isfinite(scale), scale, 0) * m.numbers(amount)[()]
            inputs[index] = total
        return inputs

    def _at(self, amounts: Array, wanted: Wanted, zeros_by: Num = None) -> Array:
        return self.evaluation.at(self.moved(amounts, zeros_by), wanted)

    def _finite(self, change: Array) -> Array:
        """A move that leaves the domain shows nothing."""
        m = self.evaluation.m
        return np.asarray(m.where(m.isfinite(change), change, 0))

    def reach(self, amount: float, probe: int, wanted: Wanted = None) -> Array:
        """A change that some move of the inputs by `amount` certainly brings about: a lower bound.

        It is the lesser change of a move and its opposite, so a jump or a pole on one side does not count.
        """
        signs = np.random.default_rng(probe).choice((-1.0, 1.0), self.size)
        values = self.evaluation.values
        ahead, behind = (abs(self._at(signs * step, wanted) - values) for step in (amount, -amount))
        return self._finite(np.where(ahead < behind, ahead, behind))

    def _slope(self, direction: Array, step: Num, wanted: Wanted) -> Array:
        """Taken beside the stored point, where a jump at the point itself is not mistaken for a slope."""
        m = self.evaluation.m
        for side in (step, -step):
            slope = abs(self._at(direction * 2 * side, wanted) - self._at(direction * side, wanted)) / step
            if m.isfinite(slope if wanted is None else slope[list(wanted)]).any():
                break
        return self._finite(slope)

    def sensitivity(self, step: Num, wanted: Wanted = None, probes: int | None = None) -> Array:
        """sum_i |x_i df/dx_i| for each result, or with `probes` a rough estimate of it."""
        if self.size <= _ONE_BY_ONE and probes is None:
            slopes = (self._slope(unit, step, wanted) for unit in np.eye(self.size))
            return np.asarray(sum(slopes, self.evaluation.m.zeros(len(self.evaluation.values))))
        return _median(
            lambda seed: self._slope(np.random.default_rng(seed).standard_cauchy(self.size), step, wanted),
            probes or _CAUCHY_PROBES,
        )

    def rms_change(self, step: float, *, literals: bool = False) -> Array:
        """The RMS change of each result per unit of Gaussian relative perturbation."""
        directions = np.random.default_rng(0).standard_normal((8, self.size))
        slopes = np.array([self._slope(direction, step, None) for direction in directions])
        if literals:
            effects = [self.noise_effect(seed, 0, 1, "normal") for seed in range(len(directions))]
            slopes = np.concatenate([slopes, effects])
        return np.asarray(np.hypot.reduce(slopes, axis=0) / np.sqrt(len(directions)))

    def largest_change(self, amount: float) -> Array:
        """Over a few random moves of this size. Unlike a slope, it sees a jump that lies within them."""
        moves = np.random.default_rng(0).uniform(-amount, amount, (4, self.size))
        changes = [abs(self._at(side * move, None) - self.evaluation.values) for move in moves for side in (1, -1)]
        return np.asarray(np.max(self._finite(np.array(changes)), axis=0))

    def noise_effect(
        self, seed: int, sums: float, literals: float, law: Law = "cauchy", wanted: Wanted = None
    ) -> Array:
        """To first order: the noise that is really applied is so slight that it flips no comparison."""
        evaluation = self.evaluation
        is_differenced = evaluation.reference.order > evaluation.reference.swept_orders
        applied = 2.0 ** (-80 if not isinstance(evaluation, QuickEvaluation) else -26 if is_differenced else -40)
        gain = max(sums, literals) / applied
        noisy = evaluation.at(evaluation.inputs, wanted, Noisy(seed, sums / gain, literals / gain, law))
        return self._finite(abs(noisy - evaluation.values) * gain)

    def noise_bound(self, sums: float, literals: float, wanted: Wanted = None, probes: int = _CAUCHY_PROBES) -> Array:
        """The effect of an error of n * sums * sum|terms| in every sum, and of `literals` in rounded constants."""
        return _median(lambda seed: self.noise_effect(seed, sums, literals, wanted=wanted), probes)

    def beside(self, amounts: Array, wanted: Wanted = None) -> Array:
        """The results at moved inputs.

        Zeros move too, by next to nothing, which reaches both sides of a kink or a branch cut.
        """
        if isinstance(self.evaluation, QuickEvaluation):
            return self._at(amounts, wanted, 2.0**-20)
        low, high = exponent_range([self.evaluation.inputs[index] for index in self.movable])
        # A move of less than 1 must survive beside the largest input.
        with mp.workprec(max(mp.prec, high + 64)):
            return self._at(amounts, wanted, mp.ldexp(1, low - 64))

    def nearby(self, amount: float, wanted: Wanted = None, *, each_input: bool = False) -> Iterator[Array]:
        """Results at a spread of inputs within `amount` of the stored ones."""
        for direction in self._directions(each_input and self.size <= _ONE_BY_ONE):
            yield self.beside(direction * amount, wanted)

    def scattered(self, amount: float, wanted: Wanted = None) -> Iterator[Array]:
        """Results at random inputs within `amount`, for a function that turns many times in that distance."""
        rng = np.random.default_rng(1)
        for _ in range(_SCATTERED):
            yield self.beside(rng.uniform(-amount, amount, self.size) * rng.choice((1, 1, 1e-3)), wanted)

    def closing_in(self, amount: float, wanted: Wanted = None) -> Iterator[Array]:
        """Results with the first input moved by ever smaller shares of `amount`."""
        first = np.eye(1, self.size)[0]
        for halvings, sign in itertools.product(range(1, 13), (1, -1)):
            yield self.beside(first * sign * amount / 2**halvings, wanted)

    def _directions(self, each_input: bool) -> Iterator[Array]:
        size, rng = self.size, np.random.default_rng(0)
        # Unequal lengths, so that every direction breaks every tie.
        ramp = np.linspace(0.75, 1, size) if size > 1 else np.ones(size)
        if size <= 3:
            corners = [np.array(signs) * ramp for signs in itertools.product((1, -1), repeat=size)]
            yield from (corner * length for length in (1, 1 / 8) for corner in corners)
            yield from (corner[::-1] for corner in corners if size > 1)
            return
        # A ramp breaks ties by position, as a stable sort does.
        yield from (np.linspace(-1, 1, size) * sign for sign in (1, -1))
        yield from (ramp * sign for sign in (1, -1))
        yield from (rng.choice((-1, 1), size) * rng.uniform(0.5, 1, size) for _ in range(6))
        for index in range(size if each_input else 0):
            for sign in (1, -1):
                direction = rng.uniform(-1, 1, size) / 1024
                direction[index] = sign
                yield direction


def _median(probe: Callable[[int], Array], count: int = _CAUCHY_PROBES) -> Array:
    return np.asarray(np.sort([probe(seed) for seed in range(count)], axis=0)[count // 2])
