"""What a term should give on a sample of inputs, and how far a result is from that."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from fuzzer.repairing.balls import Entry, Inputs, differences, exact_values, settled
from fuzzer.repairing.terms import Term
from fuzzer.verdict.severity import is_extreme
from fuzzer.verdict.thresholds import INPUT_LIMIT
from strategies.formats import Array, FloatFormat, is_float
from strategies.shapes import Shape

# An exact value is known to this share of a roundoff.
_SHARE_OF_A_ROUNDOFF = 2.0**-8
_FLUSHED_TERMS = 8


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

    @property
    def _is_normal(self) -> Array:
        return np.asarray((abs(self.exact) > self.format.smallest_normal) & (abs(self.exact) < self.format.max))

    @np.errstate(all="ignore")
    def ratios(self, got: Array) -> Array:
        """For each input, the error of its worst element in roundoffs: inf for NaN, and 0 where nothing is known."""
        fmt = self.format
        error = abs(np.clip(got, -fmt.max, fmt.max) - np.clip(self.exact, -fmt.max, fmt.max))
        # JAX may flush what is subnormal, and what is not flushed has few digits. The judge allows a few such terms.
        least = _FLUSHED_TERMS * (fmt.smallest_subnormal if fmt.name == "float16" else fmt.smallest_normal)
        ratios = np.where(error <= least, 0, error / self.roundoff)
        is_lost = np.isnan(ratios) | (np.isinf(got) & (abs(self.exact) + self.limit * self.roundoff < fmt.max))
        ratios = np.where(np.isnan(self.exact), 0, np.where(is_lost, np.inf, ratios))
        return np.asarray(ratios.reshape(-1, ratios.shape[-1]).max(0))

    @np.errstate(all="ignore")
    def lost_bits(self, got: Array) -> float:
        """The mean, over the elements whose exact values are normal numbers of the format."""
        errors = np.fmin(abs(got / self.exact - 1), 1)[self._is_normal]
        return float(np.log2(1 + errors / self.format.unit_roundoff).mean()) if errors.size else 0.0

    @np.errstate(all="ignore")
    def conditions(self) -> Array:
        """How many times each element magnifies a relative change of the inputs, or 0 if it is out of range."""
        return np.where(self._is_normal, self.roundoff / abs(self.exact) / self.format.unit_roundoff - 1, 0)

    def keeping(self, got: Array, inputs: Inputs) -> "Goal":
        """With the function's own results at its poles and at infinite inputs, where Arb has none to give."""
        plain = [
            (x == 0) | np.isinf(x) | (abs(np.log10(abs(x) + (x == 0))) <= 1)
            for x in (y.astype(float) for y in inputs.values())
        ]
        is_plain = np.all([x.reshape(-1, x.shape[-1]).all(0) for x in plain], 0)
        is_kept = np.isnan(self.exact) & is_plain
        # Those results have errors of their own.
        roundoff = self.limit * self.format.unit_roundoff * np.maximum(np.where(np.isfinite(got), abs(got), 0), 1)
        return Goal(np.where(is_kept, got, self.exact), np.where(is_kept, roundoff, self.roundoff), self.format)


@dataclass(frozen=True)
class Roles:
    """The variables that carry a rounding, and those that gradients are taken in."""

    format: FloatFormat
    rounded: tuple[Term, ...]
    differentiated: tuple[Term, ...]

    @property
    def accuracy(self) -> tuple[float, float]:
        """To which exact values are needed: a relative error, and an amount that is negligible."""
        return self.format.unit_roundoff * _SHARE_OF_A_ROUNDOFF, self.format.smallest_subnormal * _SHARE_OF_A_ROUNDOFF


def cotangent_for(shape: Shape) -> Array:
    """Every format holds it. Not all ones, along which the gradient of a softmax is zero."""
    return np.random.default_rng(0).choice((1, -1, 1.5, -1.25, 1.75), shape) if shape else np.ones(())


def _finite(x: Array) -> Array:
    return np.where(np.isfinite(x), x, 0)


def _entries(names: Sequence[Term], inputs: Inputs) -> list[Entry]:
    return [(name, index) for name in names for index in np.ndindex(inputs[name].shape[:-1])]


@np.errstate(all="ignore")
def _measured(term: Term, inputs: Inputs, roles: Roles) -> list[tuple[Array, Array]]:
    """The exact value and then all gradients in one array, each with its roundoff."""
    u, entries = roles.format.unit_roundoff, _entries(roles.differentiated, inputs)

    def at(point: Inputs, *sides: int) -> tuple[Array, Array]:
        """The value, and the terms of the gradients, by side, entry and output element."""
        value, *quotients = settled(partial(differences, term, entries, sides), point, *roles.accuracy)
        weights = cotangent_for(value.shape[:-1]).reshape(-1, 1)
        return value, np.reshape(quotients, (len(sides), len(entries), len(weights), value.shape[-1])) * weights

    value, terms = at(inputs, 1, -1)
    ahead, behind = terms.sum(2)
    of_value, of_gradients = u * abs(_finite(value)), u * abs(_finite(terms[0])).sum(1)
    # At a kink, any slope between those of its sides is right.
    of_gradients += 2 * _finite(abs(ahead - behind)) / INPUT_LIMIT[roles.format.bits]
    # float64 cannot hold a move of half its own spacing.
    step = max(u, 2.0**-50)
    for name, index in _entries(roles.rounded, inputs):
        moved = inputs[name].copy()
        moved[index] *= 1 - step
        other, others = at({**inputs, name: moved}, 1)
        of_value += _finite(abs(other - value)) * (u / step)
        of_gradients += _finite(abs(others[0].sum(1) - ahead)) * (u / step)
    return [(value, of_value), (ahead / 2 + behind / 2, of_gradients)]


def is_ordinary(inputs: Inputs) -> Array:
    """For each input, whether none of its numbers is huge or tiny."""
    extremes = [is_extreme(x).reshape(-1, x.shape[-1]).any(0) for x in inputs.values() if is_float(x.dtype)]
    return np.asarray(~np.any(extremes, 0))


def widened(inputs: Inputs) -> Inputs:
    return {name: x if x.dtype.kind in "biu" else x.astype(float) for name, x in inputs.items()}


def is_defined(term: Term, inputs: Inputs, roles: Roles) -> Array:
    """For each input, whether any element of the term has an exact value."""
    (value,) = exact_values([term], widened(inputs), *roles.accuracy)
    return np.asarray(~np.isnan(value).reshape(-1, value.shape[-1]).all(0))


def goals_of(term: Term, inputs: Inputs, roles: Roles) -> list[Goal]:
    """For the value, and then for the gradient in each differentiated variable."""
    known, whole = is_defined(term, inputs, roles), []
    # Arb needs one input at least, to tell the shapes.
    known[0] = True
    for pair in _measured(term, {name: x[..., known] for name, x in widened(inputs).items()}, roles):
        whole.append(np.full((2, *pair[0].shape[:-1], len(known)), np.nan))
        whole[-1][..., known] = pair
    shapes = [inputs[name].shape for name in roles.differentiated]
    gradients = np.split(whole[1], np.cumsum([math.prod(shape[:-1]) for shape in shapes], dtype=int), 1)
    pairs = [whole[0], *(x.reshape(2, *shape) for x, shape in zip(gradients, shapes, strict=False))]
    return [Goal(exact, roundoff, roles.format) for exact, roundoff in pairs]
