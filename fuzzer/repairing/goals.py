"""What a term should give on a sample of inputs, and how far a result is from that."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np

from fuzzer.repairing.balls import Inputs, exact_values
from fuzzer.repairing.terms import Term
from fuzzer.verdict.thresholds import INPUT_LIMIT
from strategies.formats import Array, FloatFormat

# An exact value is known to this share of a roundoff.
_SHARE_OF_A_ROUNDOFF = 2.0**-8
# The elements of an array are moved with random signs, and the largest change of so many moves is taken.
_MOVES = 3


@dataclass(frozen=True, eq=False)
class Goal:
    """`roundoff` is what one rounding of the inputs and the result changes `exact` by. `exact` is NaN if not known."""

    exact: Array
    roundoff: Array
    format: FloatFormat

    @property
    def limit(self) -> float:
        """The judge's, for the ratios below."""
        return INPUT_LIMIT[self.format.bits]

    @property
    def is_known(self) -> Array:
        """For each input."""
        return np.asarray(~np.isnan(self.exact).reshape(-1, self.exact.shape[-1]).all(0))

    @np.errstate(all="ignore")
    def ratios(self, got: Array) -> Array:
        """For each input, the error of its worst element in roundoffs: inf for NaN, and 0 where nothing is known."""
        fmt = self.format
        error = abs(np.clip(got, -fmt.max, fmt.max) - np.clip(self.exact, -fmt.max, fmt.max))
        # JAX may flush what is subnormal, and what is not flushed has few digits.
        least = fmt.smallest_subnormal if fmt.name == "float16" else fmt.smallest_normal
        ratios = np.where(error <= least, 0, error / self.roundoff)
        is_lost = np.isnan(ratios) | (np.isinf(got) & (abs(self.exact) + self.limit * self.roundoff < fmt.max))
        ratios = np.where(np.isnan(self.exact), 0, np.where(is_lost, np.inf, ratios))
        return np.asarray(ratios.reshape(-1, ratios.shape[-1]).max(0))

    @np.errstate(all="ignore")
    def conditions(self) -> Array:
        """How many times each element magnifies a relative change of the inputs."""
        return np.asarray(self.roundoff / abs(self.exact) / self.format.unit_roundoff - 1)

    def keeping(self, got: Array, inputs: Inputs) -> "Goal":
        """With the function's own results at its poles and at infinite inputs, where Arb has none to give."""
        plain = [(x == 0) | np.isinf(x) | (abs(np.log10(abs(x) + (x == 0))) <= 1) for x in (y.astype(float) for y in inputs.values())]
        is_plain = np.all([x.reshape(-1, x.shape[-1]).all(0) for x in plain], 0)
        is_kept = np.isnan(self.exact) & is_plain
        # Those results have errors of their own.
        roundoff = self.limit * self.format.unit_roundoff * np.maximum(np.where(np.isfinite(got), abs(got), 0), 1)
        return Goal(np.where(is_kept, got, self.exact), np.where(is_kept, roundoff, self.roundoff), self.format)


@np.errstate(all="ignore")
def goals_of(terms: Sequence[Term], inputs: Inputs, rounded: Collection[Term], fmt: FloatFormat) -> list[Goal]:
    """`rounded` are the variables that carry a rounding."""
    u, rng = fmt.unit_roundoff, np.random.default_rng(0)
    wide = {name: x.astype(float) if name in rounded or x.dtype.kind not in "biu" else x for name, x in inputs.items()}
    accuracy = (u * _SHARE_OF_A_ROUNDOFF, fmt.smallest_subnormal * _SHARE_OF_A_ROUNDOFF)
    exact = exact_values(terms, wide, *accuracy)
    known = np.flatnonzero(sum(~np.isnan(x).reshape(-1, x.shape[-1]).all(0) for x in exact))
    roundoffs = [np.where(np.isfinite(x), u * abs(x), 0) for x in exact]
    wide = {name: x[..., known] for name, x in wide.items()}
    # float64 cannot hold a move of half its own spacing.
    step = max(u, 2.0**-50)
    for name in (name for name in wide if name in rounded and len(known)):
        x = wide[name]
        signs = [np.ones(()), *(rng.choice((-1, 1), x.shape) for _ in range(_MOVES * (x.size > len(known))))]
        moved = [exact_values(terms, wide | {name: x * (1 - step * each)}, *accuracy) for each in signs]
        for k, roundoff in enumerate(roundoffs):
            changes = np.array([abs(each[k] - exact[k][..., known]) for each in moved])
            roundoff[..., known] += np.where(np.isfinite(changes), changes, 0).max(0) * (u / step)
    return [Goal(x, roundoff, fmt) for x, roundoff in zip(exact, roundoffs, strict=True)]
