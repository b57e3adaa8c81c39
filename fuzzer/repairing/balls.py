"""Exact values of terms, on many inputs at once. JAX computes none of them.

Here and in `floats`, an array has the axes of one input and then one more, along which the inputs of a sample lie.
So elementwise steps broadcast as they do in the function itself.
"""

import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from functools import cache, partial
from types import SimpleNamespace
from typing import Any

import flint
import numpy as np

from fuzzer.repairing.operations import OPERATIONS, precision
from fuzzer.repairing.terms import ArrayStep, Term, to_ball
from strategies.formats import Array

Inputs = Mapping[Term, Array]
# One element of a variable.
Entry = tuple[Term, tuple[int, ...]]

# The last spans the cancellation of 24 powers of the least float32.
_PRECISIONS = (320, 1024, 4096)
_STEP, _STEP_AT_ZERO = 2.0**-80, 2.0**-220
_AS_BALLS = np.frompyfunc(lambda x: x if isinstance(x, flint.arb) else flint.arb(float(x)), 1, 1)
_exp, _log = np.frompyfunc(flint.arb.exp, 1, 1), np.frompyfunc(flint.arb.log, 1, 1)


def _logsumexp(x: Array, axis: Any = None, keepdims: bool = False) -> Any:
    return _log(np.sum(_exp(x), axis, keepdims=keepdims))


def _log_softmax(x: Array, axis: Any) -> Any:
    return x - _logsumexp(x, axis, True)


_NN = SimpleNamespace(
    logsumexp=_logsumexp, log_softmax=_log_softmax, softmax=lambda x, axis: _exp(_log_softmax(x, axis))
)


@cache
def function_of(source: str, count: int, jnp: Any, jax: Any = None) -> Callable[..., Any]:
    """For a step's source, which this package wrote. Without `jax`, NumPy stands in for it."""
    names = [f"a{k}" for k in range(count)]
    namespace = {"jnp": jnp, "jax": jax or SimpleNamespace(nn=_NN)}
    function: Callable[..., Any] = eval(f"lambda {', '.join(names)}: {source.format(*names)}", namespace)
    return function


def _array_step(step: ArrayStep, operands: Sequence[Array]) -> Array:
    function, count = function_of(step.source, len(operands), np), max((x.shape[-1] for x in operands), default=1)
    results = [function(*(x[..., k % x.shape[-1]] for x in operands)) for k in range(count)]
    return np.stack([np.asarray(y) for y in results], -1)


def as_balls(inputs: Inputs) -> dict[Term, Array]:
    """Integers stay integers until they are computed with, so that they can index."""
    return {name: x if x.dtype.kind in "biuO" else _AS_BALLS(x) for name, x in inputs.items()}


def balls_of(terms: Sequence[Term], inputs: Inputs) -> list[Array]:
    """At the current precision."""
    return balls_among(terms, as_balls(inputs))


def balls_among(terms: Sequence[Term], found: dict[Term, Array]) -> list[Array]:
    """Every subterm is added to those that have been `found`."""
    for term in (each for root in terms for each in root.subterms if each not in found):
        operands = [found[arg] for arg in term.args]
        if term.op == "number":
            found[term] = np.array([to_ball(term.parameter)], object)
        elif term.op == "array":
            found[term] = _array_step(term.parameter, operands)
        elif term.op == "call":
            helper = term.parameter
            (found[term],) = balls_of([helper.value], dict(zip(helper.parameters, operands, strict=True)))
        else:
            balls = [x if x.dtype == object else _AS_BALLS(x) for x in operands]
            found[term] = np.frompyfunc(OPERATIONS[term.op].ball, len(balls), 1)(*balls)
    return [found[term] if found[term].dtype == object else _AS_BALLS(found[term]) for term in terms]


def settled(
    evaluate: Callable[[Inputs], Sequence[Array]], inputs: Inputs, error: float, negligible: float
) -> list[Array]:
    """As float64, to within this relative `error` or `negligible` amount. NaN where there is none, or none is known."""
    count = next(iter(inputs.values())).shape[-1]
    lanes, results = np.arange(count), list[Array]()

    def rounded(ball: Any) -> float:
        radius, value = float(ball.rad()), float(ball)
        if radius <= negligible or radius < error * abs(value):
            return value
        return value if math.isinf(value) and ball.is_finite() and ball.rel_accuracy_bits() > 0 else math.nan

    for bits in _PRECISIONS:
        with precision(bits), np.errstate(all="ignore"):
            balls = evaluate({name: x[..., lanes] for name, x in inputs.items()})
            values = [np.frompyfunc(rounded, 1, 1)(x).astype(float) for x in balls]
        results = results or [np.empty((*x.shape[:-1], count)) for x in values]
        for result, x in zip(results, values, strict=True):
            result[..., lanes] = x
        lanes = np.flatnonzero(sum(np.isnan(x).reshape(-1, count).any(0) for x in results))
        if not len(lanes):
            break
    return results


def exact_values(terms: Sequence[Term], inputs: Inputs, error: float, negligible: float) -> list[Array]:
    return settled(partial(balls_of, terms), inputs, error, negligible)


def differences(term: Term, entries: Sequence[Entry], sides: Sequence[int], inputs: Inputs) -> list[Array]:
    """The value, and for each side and entry a difference quotient, whose step is far below any format's spacing.

    What `stop_gradient` holds is held here too.
    """
    held = [each for each in term.subterms if each.op == "stop"]
    balls = as_balls(inputs)
    value, *fixed = balls_of([term, *held], balls)
    quotients = []
    for side, (name, index) in itertools.product(sides, entries):
        sizes, moved = abs(inputs[name][index].astype(float)), balls[name].copy()
        step = _AS_BALLS(np.where(sizes > 0, np.minimum(sizes, 1), _STEP_AT_ZERO)) * flint.arb(side * _STEP)
        moved[index] = moved[index] + step
        (changed,) = balls_of([term], {**balls, **dict(zip(held, fixed, strict=True)), name: moved})
        quotients.append((changed - value) / step)
    return [value, *quotients]
