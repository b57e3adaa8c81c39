"""What the quantisation that a function declares can do to its results, beside a reference that has none.

Noise that is slight enough to act linearly cannot pass through a staircase. So each quantised number is moved by a
whole level, up or down at random, and the spread of the results is scaled to that of a rounding.

Question A allows for every quantiser. Question B allows only for those that use their levels: when one outlier sets the
scale of an int8 tensor, the other entries all fall on a few levels, and their error is the formula's fault.
"""

from collections.abc import Callable, Sequence

import numpy as np

from fuzzer.oracle.arithmetic import Arithmetic, Summation
from fuzzer.oracle.evaluation import QuickEvaluation
from fuzzer.oracle.numbers import Num
from fuzzer.oracle.operations import Operation
from fuzzer.verdict import thresholds
from fuzzer.verdict.batch import robust_rms
from strategies.formats import Array

_SAMPLES = 16


def uses_its_levels(x: Array, levels: float) -> bool:
    """For a quantiser's operand, which is in units of one level."""
    reach = levels if levels < np.inf else np.max(abs(x), where=np.isfinite(x), initial=0)
    return not x.any() or bool(robust_rms(x) * thresholds.MOST_HEADROOM >= reach)


class _Levels(Summation):
    """`wastes` says whether it has met a quantiser that does not use its levels."""

    def __init__(self, seed: int, *, moves_all: bool) -> None:
        self._rng, self._moves_all, self.wastes = np.random.default_rng(seed), moves_all, False

    def step(
        self, m: Arithmetic, operation: Operation, operands: Sequence[Array], compute: Callable[..., list[Array]]
    ) -> Sequence[Num]:
        if not operation.levels:
            return compute(*operands)
        (x,) = operands
        is_sound = uses_its_levels(x, operation.levels)
        self.wastes |= not is_sound
        # Truncating errs twice as far as rounding to nearest. A zero stays one in either.
        size = 2 if operation.truncates else 1
        moves = self._rng.choice((-size, size), x.shape) * (x != 0)
        return compute(x + moves if is_sound or self._moves_all else x)


def quantisation_tolerances(written: QuickEvaluation) -> tuple[Array, Array]:
    """What questions A and B allow each element."""

    def tolerance(samples: Sequence[_Levels]) -> Array:
        changes = np.array([abs(written.at(written.inputs, None, each) - written.values) for each in samples])
        spread = np.sqrt(np.mean(np.where(np.isfinite(changes), changes, 0) ** 2, axis=0))
        return np.asarray(thresholds.LEVEL_LIMIT * spread)

    samples = [_Levels(seed, moves_all=True) for seed in range(_SAMPLES)]
    of_all = tolerance(samples)
    if not any(each.wastes for each in samples):
        return of_all, of_all
    return of_all, tolerance([_Levels(seed, moves_all=False) for seed in range(_SAMPLES)])
