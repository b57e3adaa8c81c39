"""First-order spreads: how far each result moves under noise of a given amplitude.

The noise that is really applied is so slight that it tips no comparison, and the change is scaled up. So a spread
says nothing of jumps and kinks; `neighbourhood` looks at those. Each function yields estimates that only grow, from
ever more evaluations, so that a caller can stop as soon as the errors at hand are covered.

For `x - y` at (1001, 1000), with each input allowed a relative 1e-6, each has an effect of about 1e-3. `rms` adds those
in quadrature to 1.4e-3, and `worst_case` adds them to 2e-3. With many inputs, both are estimated from random directions
instead of from one evaluation for each input.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

import numpy as np

from fuzzer.oracle.evaluation import QuickEvaluation
from fuzzer.oracle.numbers import Num, to_hardware
from fuzzer.oracle.perturbation import Perturber
from fuzzer.oracle.references import Wanted
from fuzzer.verdict.noise import Noise, NoiseModel
from strategies.formats import Array

# Up to this many numbers are moved one at a time, which gives their effects exactly.
ONE_BY_ONE = 12
# The RMS of 8 samples is under a third of the true spread once in a thousand times, which the limits leave room for.
SAMPLES = 8
# The median of this many Cauchy samples is within about 30% of the sum of magnitudes that it estimates.
_CAUCHY_SAMPLES = 31
_MANY = 1024
# The finest noise must stay this large to be seen in float64, and the coarsest this small to act linearly.
_LEAST_SEEN, _MOST_LINEAR = 2.0**-46, 2.0**-24


@dataclass
class Probe:
    """Measures changes of `perturber`'s evaluation. `amplitudes` are those of the noise, such as 20 roundoffs.

    `doubt` is the error of the evaluation itself, which must not be mistaken for a change. The effects of
    single inputs are kept in `slopes`, which the probes of one example share.
    """

    perturber: Perturber
    amplitudes: list[float]
    wanted: Wanted = None
    doubt: Array | float = 0.0
    slopes: dict[object, tuple[Array, float]] = field(default_factory=dict)
    # The change of a result that noise takes out of the function's domain, whichever its sign.
    outside: float = 0.0
    _is_smooth: bool | None = None

    @property
    def _share(self) -> Num:
        """The fraction of the amplitudes that is really applied. Changes are divided by it afterwards."""
        evaluation, largest = self.perturber.evaluation, max(self.amplitudes)
        if isinstance(evaluation, QuickEvaluation) and not evaluation.is_differenced:
            return min(max(evaluation.least_move, _LEAST_SEEN * largest / min(self.amplitudes)), _MOST_LINEAR) / largest
        return evaluation.least_move / largest

    def change(self, direction: Array, noise: Callable[[Num], Noise] | None = None) -> Array:
        """The size of each result's change for a whole move in this direction, with this noise."""
        evaluation, share = self.perturber.evaluation, self._share

        def at(steps: int) -> Array:
            return self.perturber.closely(
                direction, steps * share, self.wanted, noise(steps * share) if noise else None
            )

        def scaled(difference: Array) -> Array:
            return abs(to_hardware(difference / share))

        first = at(1)
        if self._is_smooth:
            change = scaled(first - evaluation.values)
        else:
            # Taken beside the stored point, where a jump at the point itself is not mistaken for a slope.
            change = scaled(at(2) - first)
            if self._is_smooth is None:
                self._is_smooth = self._has_no_jump(first, change * share, at)
            if not np.isfinite(change[self.wanted or slice(None)]).all():
                # That side has left the domain.
                change = np.where(np.isfinite(change), change, scaled(at(-2) - at(-1)))
        change = change - 2 * self.doubt / float(share) if np.any(self.doubt) else change
        return np.where(np.isfinite(change), change.clip(0), self.outside)

    def _has_no_jump(self, first: Array, change: Array, at: Callable[[int], Array]) -> bool:
        """Whether the results are continuous at the stored point, so that later samples need one evaluation, not two.

        Finding out pays only if there will be many, and otherwise the answer is no.
        """
        evaluation = self.perturber.evaluation
        if not isinstance(evaluation, QuickEvaluation) or self.perturber.lanes or 0 < self.perturber.size <= ONE_BY_ONE:
            return False
        values = evaluation.values
        # Of a million changes, some are next to nothing by chance.
        usual = np.median(np.nan_to_num(change / abs(values), posinf=0)) if len(values) > _MANY else 0
        room = 4 * change + (2.0**-44 + usual / 4) * abs(values)
        return all(np.all((abs(moved - values) <= room) | ~np.isfinite(values)) for moved in (first, at(-1)))

    def each_input(self) -> Iterator[Array]:
        """The size of the results' change for each real number of the inputs, moved alone by its allowance."""
        perturber = self.perturber
        for number, index in enumerate(perturber.owners.tolist()):
            reach = perturber.reach[index]
            if (key := (id(perturber.evaluation), perturber.scale, number)) not in self.slopes:
                self.slopes[key] = self.change(np.eye(1, perturber.size, number)[0]), reach
            change, measured_at = self.slopes[key]
            yield change * (reach / measured_at)

    def rms(
        self, model: NoiseModel | None = None, *, moves_inputs: bool = True, seeds: range = range(SAMPLES)
    ) -> Iterator[Array]:
        """Growing estimates of the 2-norm of the effects of all the inputs, and of the noise if a model is given."""
        size, total = self.perturber.size, np.zeros(1)
        if moves_inputs and model is None and size <= ONE_BY_ONE:
            for change in self.each_input():
                yield (total := np.hypot(total, change))
            return
        for seed in seeds:
            direction = (np.random.default_rng((1, seed)).random(size * moves_inputs) - 0.5) * math.sqrt(12)
            made: list[Noise] = []

            def noise(share: Num, seed: int = seed, made: list[Noise] = made) -> Noise:
                assert model is not None
                made.append(Noise(model, seed, share))
                return made[-1]

            change = self.change(direction if moves_inputs else np.zeros(size), noise if model else None)
            if not (direction.size or any(each.acted for each in made)):
                return
            yield (total := np.hypot(total, change / math.sqrt(len(seeds))))

    def worst_case(self) -> Array:
        """The sum of the inputs' effects: what moving them all in the worst direction does."""
        size = self.perturber.size
        if size <= 4 * ONE_BY_ONE:
            return np.asarray(sum(self.each_input()))
        # The Cauchy law is stable under sums of magnitudes. Its largest draws must still act linearly.
        directions = (np.random.default_rng((2, seed)).standard_cauchy(size) for seed in range(_CAUCHY_SAMPLES))
        return np.asarray(np.median([self.change(direction) for direction in directions], axis=0))
