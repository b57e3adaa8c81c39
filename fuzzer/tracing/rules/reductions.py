"""Reductions over axes, and running ones. Pooling and scatters reduce by the same records."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from fuzzer.graph.arrays import numbers, times, total, zeros
from fuzzer.graph.steps import Linear, Rule, Slot, Step
from fuzzer.oracle.arithmetic import Arithmetic
from fuzzer.oracle.numbers import Num
from fuzzer.tracing.rules.elementwise import defined
from strategies.formats import Array


@dataclass(frozen=True)
class Reduction:
    """Of the last axis. `name` is the arithmetic's method; `weights(m, terms, result)` are the partial derivatives."""

    name: str
    integer: np.ufunc
    weights: Callable[[Arithmetic, Array, Array], Array] | None = None

    @property
    def rounds(self) -> bool:
        return self.name in ("sum", "prod")

    def identity(self, m: Arithmetic, slot: Slot) -> Array:
        if slot.format:
            return self.of(m, slot, zeros(m, (0,)))
        if self.integer.identity is not None:
            return np.asarray(self.integer.identity).astype(slot.dtype)
        ends = (False, True) if slot.dtype == np.bool_ else (np.iinfo(slot.dtype).min, np.iinfo(slot.dtype).max)
        return np.asarray(ends[self.name == "min"], slot.dtype)

    def of(self, m: Arithmetic, slot: Slot, terms: Array) -> Array:
        if slot.format:
            return numbers(m, getattr(m, self.name)(terms, -1))
        return np.asarray(self.integer.reduce(terms, -1, slot.dtype, initial=self.identity(m, slot)[()]))

    def push(self, m: Arithmetic, terms: Array, result: Array, tangents: Array) -> Array:
        return numbers(m, m.sum(times(m, self.weights(m, terms, result), tangents) if self.weights else tangents, -1))

    def pull(self, m: Arithmetic, terms: Array, result: Array, cotangent: Array) -> Array:
        spread = np.broadcast_to(cotangent[..., None], terms.shape)
        return times(m, self.weights(m, terms, result), spread) if self.weights else spread

    def refuses(self, step: Step) -> str | None:
        return f"{step.primitive} of complex numbers" if step.results[0].is_complex and not self.rounds else None


def _shared(m: Arithmetic, terms: Array, result: Array) -> Array:
    """Tied extremes share alike."""
    is_extreme = terms == result[..., None]
    return np.where(is_extreme, 1 / m.numbers(is_extreme.sum(-1, keepdims=True)), m.numbers(0))


def _shifted(m: Arithmetic, x: Array, first: Num) -> Array:
    return np.concatenate([np.broadcast_to(m.numbers(first), (*x.shape[:-1], 1)), x], -1)[..., :-1]


def _other_factors(m: Arithmetic, terms: Array, result: Array) -> Array:
    """With no division, so that zeros do no harm."""
    before, after = (np.cumprod(_shifted(m, x, 1), -1) for x in (terms, terms[..., ::-1]))
    return np.asarray(before * after[..., ::-1])


SUM = Reduction("sum", np.add)
PRODUCT = Reduction("prod", np.multiply, _other_factors)
MAXIMUM = Reduction("max", np.maximum, _shared)
MINIMUM = Reduction("min", np.minimum, _shared)


def _over_axes(reduction: Reduction) -> Rule:
    def rows(step: Step, x: Array) -> Array:
        axes = step.params["axes"]
        return np.moveaxis(x, axes, range(-len(axes), 0)).reshape(*step.shape, math.prod(x.shape[k] for k in axes))

    def linearise(m: Arithmetic, step: Step, operands: Sequence[Array], results: Sequence[Array]) -> Linear:
        (x,), (y,), axes = operands, results, step.params["axes"]

        def pull(cotangents: Sequence[Array], _: Sequence[bool]) -> list[Array]:
            changes = reduction.pull(m, rows(step, x), y, cotangents[0])
            return [np.moveaxis(changes.reshape((*y.shape, *(x.shape[k] for k in axes))), range(-len(axes), 0), axes)]

        return Linear(lambda tangents: [reduction.push(m, rows(step, x), y, rows(step, tangents[0]))], pull)

    return Rule(
        lambda m, step, x: reduction.of(m, step.results[0], rows(step, x)),
        linearise,
        reduction.rounds,
        refuses=reduction.refuses,
    )


def _position(choose: Callable[..., Array]) -> Rule:
    """The first extreme, or the first NaN."""

    def apply(m: Arithmetic, step: Step, x: Array) -> Array:
        (axis,) = step.params["axes"]
        is_nan = m.isnan(x) if step.operands[0].format else np.zeros(x.shape, bool)
        return np.where(is_nan.any(axis), is_nan.argmax(axis), choose(x, axis))

    return Rule(apply)


def _along(step: Step, x: Array) -> Array:
    """With the running axis last and forward."""
    return np.moveaxis(x, step.params["axis"], -1)[..., :: -1 if step.params["reverse"] else 1]


def _back(step: Step, x: Array) -> Array:
    return np.moveaxis(x[..., :: -1 if step.params["reverse"] else 1], -1, step.params["axis"])


def _recurrence(m: Arithmetic, carried: Array | None, terms: Array) -> Array:
    """z[k] = carried[k] z[k - 1] + terms[k]."""
    if carried is None or not terms.size:
        return m.cumsum(terms, -1)
    sums = [terms[..., 0]]
    for k in range(1, terms.shape[-1]):
        sums.append(total(m, [times(m, carried[..., k], sums[-1]), terms[..., k]]))
    return np.stack(sums, -1)


def _running(name: str, reduction: Reduction, slopes: Callable[..., tuple[Array, Array]] | None = None) -> Rule:
    """`slopes(m, x, y)` gives the partial derivatives of y[k] in y[k - 1] and in x[k]."""

    def apply(m: Arithmetic, step: Step, x: Array) -> Array:
        if step.formats[0]:
            return _back(step, defined(f"lax.{name}")(m, _along(step, x), x.ndim - 1))
        return _back(step, reduction.integer.accumulate(_along(step, x), -1, x.dtype))

    def linearise(m: Arithmetic, step: Step, operands: Sequence[Array], results: Sequence[Array]) -> Linear:
        carried, own = slopes(m, _along(step, operands[0]), _along(step, results[0])) if slopes else (None, 1)

        def pull(cotangents: Sequence[Array], _: Sequence[bool]) -> list[Array]:
            backward = None if carried is None else _shifted(m, carried[..., ::-1], 0)
            sums = _recurrence(m, backward, _along(step, cotangents[0])[..., ::-1])[..., ::-1]
            return [_back(step, times(m, own, sums))]

        return Linear(lambda ts: [_back(step, _recurrence(m, carried, times(m, own, _along(step, ts[0]))))], pull)

    return Rule(apply, linearise, reduction.rounds, refuses=reduction.refuses)


def _record_slopes(m: Arithmetic, x: Array, y: Array) -> tuple[Array, Array]:
    return m.numbers(x != y), m.numbers(x == y)


RULES = {
    **{f"reduce_{reduction.name}": _over_axes(reduction) for reduction in (SUM, PRODUCT, MAXIMUM, MINIMUM)},
    **{f"reduce_{name}": _over_axes(Reduction(name, getattr(np, f"bitwise_{name}"))) for name in ("and", "or", "xor")},
    "argmax": _position(np.argmax),
    "argmin": _position(np.argmin),
    "cumsum": _running("cumsum", SUM),
    "cumprod": _running("cumprod", PRODUCT, lambda m, x, y: (x, _shifted(m, y, 1))),
    "cummax": _running("cummax", MAXIMUM, _record_slopes),
    "cummin": _running("cummin", MINIMUM, _record_slopes),
    "cumlogsumexp": _running("cumlogsumexp", SUM, lambda m, x, y: (m.exp(_shifted(m, y, -m.inf) - y), m.exp(x - y))),
}
