"""Recognise a term as a multiple of one of JAX's own functions, however it is written.

Two analytic functions that agree to 150 bits at three points in no special place are taken to be the same.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from fractions import Fraction
from functools import cache, lru_cache

import numpy as np

from fuzzer.repairing.balls import balls_of
from fuzzer.repairing.operations import Ball, precision
from fuzzer.repairing.rules.polynomials import scaled
from fuzzer.repairing.terms import CONSTANT_BITS, Term, apply, funnels, is_number, to_ball, to_fraction, variable

# The second are for functions that are defined only past 1.
_POINTS = ((0.2137, 0.3719, 0.4561), (1.2137, 2.3719, 3.4561))
_AGREEMENT = 2.0**-150
_ALONE = (
    *("exp", "expm1", "log1p", "log", "sin", "cos", "tan", "sinh", "cosh", "tanh", "asinh", "acosh", "atanh"),
    *("sigmoid", "softplus", "log_sigmoid", "erfc"),
)
_SQUARED = ("sin", "cos", "tan", "sinh", "tanh", "expm1", "sigmoid")
_SCALES = tuple(Fraction(sign * size, 2) for size in (2, 1, 4) for sign in (1, -1))
_X = variable("the operand")


def _library() -> Iterator[Term]:
    yield _X
    for x in (scaled(scale, _X) for scale in _SCALES):
        yield from (apply(name, x) for name in _ALONE)
        yield from (apply(name, x) ** 2 for name in _SQUARED)
        yield from (1 / apply("expm1", x), apply("sigmoid", x) * apply("sigmoid", -x))


def values_at(term: Term, points: Sequence[float]) -> list[Ball] | None:
    """Of a term in one variable. None unless all are finite and none is zero."""
    (values,) = balls_of([term], {term.variables[0]: np.array(points)})
    return list(values) if len(values) == len(points) and all(x > 0 or x < 0 for x in values) else None


def _shape(values: Sequence[Ball]) -> str:
    return f"{float(values[0] / values[2]):.10g}"


@cache
def _by_shape(points: Sequence[float]) -> dict[str, list[tuple[Term, list[Ball]]]]:
    found = defaultdict(list)
    for term in _library():
        if values := values_at(term, points):
            found[_shape(values)].append((term, values))
    return found


@lru_cache(maxsize=4096)
def fused_forms(term: Term) -> tuple[Term, ...]:
    forms = []
    with precision(CONSTANT_BITS):
        for operand in (each for each in funnels(term)[:-1] if not is_number(each)):
            function = term.replacing({operand: _X})
            is_smooth = function.variables and not any(x.op in ("where", "max", "min") for x in function.subterms)
            tried = ((points, values_at(function, points)) for points in _POINTS if is_smooth)
            points, values = next((pair for pair in tried if pair[1]), ((), None))
            for known, theirs in _by_shape(points).get(_shape(values), ()) if values else ():
                assert values
                factor = to_fraction(values[0] / theirs[0])
                if all(abs(a / (to_ball(factor) * b) - 1) < _AGREEMENT for a, b in zip(values, theirs, strict=True)):
                    forms.append(scaled(factor, known.replacing({_X: operand})))
    return tuple(sorted(set(forms), key=lambda each: (each.cost, each.order))[:3])


def parity(term: Term) -> int:
    """Of a term in one variable: 1 if it is even, -1 if it is odd, and otherwise 0."""
    with precision(CONSTANT_BITS):
        ahead, behind = (values_at(term, [sign * x for x in _POINTS[0]]) for sign in (1, -1))
        quotients = [a / b for a, b in zip(ahead, behind, strict=True)] if ahead and behind else []
        return next((sign for sign in (1, -1) if quotients and all(abs(x - sign) < _AGREEMENT for x in quotients)), 0)
