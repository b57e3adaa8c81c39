"""Replace a function of one subterm by its series, near a point or far out, up to a switch that is measured."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from fractions import Fraction
from functools import lru_cache

import flint
import numpy as np

from fuzzer.repairing.balls import exact_values
from fuzzer.repairing.calculus import DEFINITIONS, derivative
from fuzzer.repairing.operations import CONDITIONS, Ball, precision
from fuzzer.repairing.terms import CONSTANT_BITS, Term, apply, is_number, number, to_ball, to_fraction, variable
from strategies.formats import Array

_LENGTH, _MOST_TERMS = 44, 14
# A sum of coefficients that is this much smaller than they are is zero.
_NOTHING = 2.0**-200
# The distances from the point at which a switch is tried. Far out, these are reciprocals.
_RADII = tuple(Fraction(2, divisor) for divisor in (1, 2, 4, 8, 20, 100, 2000))
_IN_ARB = ("exp", "log", "sin", "cos", "asin", "acos", "atan", "erf", "erfc", "lgamma")
_X = variable("the operand")


class _NoSeries(Exception):
    pass


@dataclass(frozen=True)
class _Series:
    """h ** power times a power series in a small positive h. The first coefficient is not zero, unless all are."""

    power: Fraction
    coefficients: list[Ball]

    @staticmethod
    def of(power: Fraction | int, coefficients: Sequence[Ball]) -> "_Series":
        zeros = next((k for k, x in enumerate(coefficients) if not x.is_zero()), 0)
        if not all(x.is_finite() for x in coefficients) or not coefficients:
            raise _NoSeries
        return _Series(Fraction(power + zeros), [x.mid() for x in coefficients[zeros:]])

    @staticmethod
    def constant(value: Ball) -> "_Series":
        return _Series.of(0, [value, *[flint.arb(0)] * (_LENGTH - 1)])

    @property
    def sign(self) -> int:
        return int(self.coefficients[0] > 0) - int(self.coefficients[0] < 0)

    @property
    def arb(self) -> Ball:
        return flint.arb_series(self.coefficients, prec=len(self.coefficients))

    def from_power(self, power: Fraction) -> list[Ball]:
        if (self.power - power).denominator > 1 or self.power < power:
            raise _NoSeries
        return [flint.arb(0)] * min(int(self.power - power), _LENGTH) + self.coefficients


def _from_arb(power: Fraction | int, series: Ball) -> _Series:
    coefficients = series.coeffs()
    largest = max((abs(x.mid()) for x in coefficients[:4]), default=0)
    # Rounding leaves a trace where a coefficient is zero.
    kept = [x if abs(x.mid()) > _NOTHING * largest or k == 0 else flint.arb(0) for k, x in enumerate(coefficients)]
    return _Series.of(power, kept + [flint.arb(0)] * (series.prec - len(kept)))


def _sum(a: _Series, b: _Series, sign: int) -> _Series:
    power = min(a.power, b.power)
    pairs = zip(a.from_power(power), b.from_power(power), strict=False)
    return _Series.of(power, [z if abs(z := x + sign * y) > _NOTHING * abs(x) else flint.arb(0) for x, y in pairs])


def _power(a: _Series, exponent: Fraction) -> _Series:
    if not a.sign or (a.sign < 0 and exponent.denominator % 2 == 0):
        raise _NoSeries
    sign = a.sign if exponent.numerator % 2 else 1
    return _from_arb(a.power * exponent, sign * ((a.sign * a.arb).log() * to_ball(exponent)).exp())


def _step(term: Term, known: dict[Term, _Series]) -> _Series:
    op = term.op
    if is_number(term):
        return _Series.constant(to_ball(term.parameter))
    if not term.args:
        raise _NoSeries
    a = _series(term.args[0], known)
    if op == "where":
        return _series(term.args[1 if a.sign else 2], known)
    b = _series(term.args[-1], known)
    if op in ("add", "sub"):
        return _sum(a, b, 1 if op == "add" else -1)
    if op in ("mul", "div") and (b.sign or op == "mul"):
        return (
            _from_arb(a.power + b.power, a.arb * b.arb) if op == "mul" else _from_arb(a.power - b.power, a.arb / b.arb)
        )
    if op in ("neg", "abs"):
        return _from_arb(a.power, a.arb * (-1 if op == "neg" else a.sign))
    if op in ("max", "min"):
        return a if (_sum(a, b, -1).sign > 0) == (op == "max") else b
    if op in CONDITIONS or op == "sign":
        gap, (p, q) = _sum(a, b, -1).sign, (a.sign, b.sign)
        truths = {"lt": gap < 0, "le": gap <= 0, "eq": not gap, "and": p and q, "or": p or q, "not": not p, "sign": p}
        return _Series.constant(flint.arb(int(truths.get(op, 1))))
    if op in ("sqrt", "cbrt") or (op == "pow" and is_number(term.args[1])):
        return _power(a, term.args[1].parameter if op == "pow" else Fraction(1, 2 if op == "sqrt" else 3))
    if op in DEFINITIONS or op == "pow":
        by_logarithm = apply("exp", term.args[-1] * apply("log", term.args[0]))
        return _series(DEFINITIONS[op](*term.args) if op != "pow" else by_logarithm, known)
    if op in _IN_ARB:
        coefficients = a.from_power(Fraction(0))[:_LENGTH]
        return _from_arb(0, getattr(flint.arb_series(coefficients, prec=len(coefficients)), op)())
    raise _NoSeries


def _series(term: Term, known: dict[Term, _Series]) -> _Series:
    if term not in known:
        known[term] = _step(term, known)
    return known[term]


@contextmanager
def _long_series() -> Iterator[None]:
    before, flint.ctx.cap = flint.ctx.cap, _LENGTH
    try:
        with precision(CONSTANT_BITS):
            yield
    finally:
        flint.ctx.cap = before


def _polynomial(series: _Series, count: int, point: float, side: int) -> Term:
    """Its first `count` terms, by Horner's rule, in the operand."""
    terms = [(k, x) for k, x in enumerate(series.coefficients) if not x.is_zero()][:count]
    near = side * (_X if math.isinf(point) else _X - int(point))
    stride = math.gcd(*(k for k, _ in terms)) or 1
    step = (1 / near if math.isinf(point) else near) ** stride
    by_power, result = {k // stride: to_fraction(x) for k, x in terms}, number(0)
    for k in range(max(by_power), -1, -1):
        result = by_power.get(k, 0) + step * result
    if not math.isinf(point):
        return result * near**series.power if series.power >= 0 else result / near**-series.power
    return result * near**-series.power if series.power <= 0 else result * (1 / near) ** series.power


def _condition(point: float, radius: Fraction | int, sides: Sequence[int]) -> Term:
    """That the operand is within reach of the point, on these sides of it."""
    offset = _X if math.isinf(point) else _X - int(point)
    distance = apply("abs", offset) if len(sides) > 1 else sides[0] * offset
    if math.isinf(point):
        return apply("lt", Fraction(1) / radius, distance)
    near = apply("lt", distance, radius)
    return near if len(sides) > 1 else apply("and", apply("le", 0, distance), near)


def _measured(function: Term, point: float, side: int, roundoff: float) -> Iterator[Term]:
    """For each radius, the fewest terms whose value and derivative are both right there to within a roundoff."""
    start = [flint.arb(side)] if math.isinf(point) else [flint.arb(point), flint.arb(side)]
    with _long_series():
        operand = _Series.of(-math.isinf(point), start + [flint.arb(0)] * (_LENGTH - len(start)))
        series = _series(function, {_X: operand})
    powers = np.array([k + float(series.power) for k, x in enumerate(series.coefficients) if not x.is_zero()])
    if not len(powers):
        return
    coefficients = np.array([float(x) for x in series.coefficients if not x.is_zero()])
    h = np.array([[float(radius) * sign for radius in _RADII] for sign in (1, -1)])
    inputs = {_X: (side / h if math.isinf(point) else point + side * h).ravel()}
    values, slopes = (
        x.reshape(h.shape) for x in exact_values([function, derivative(function, _X)], inputs, 2.0**-60, 0)
    )
    # In h, as the series is.
    slopes = slopes * (-side / h**2 if math.isinf(point) else side)
    terms = coefficients * h[..., None] ** powers
    errors = np.maximum(
        abs(terms.cumsum(-1) / values[..., None] - 1),
        abs((terms * powers / h[..., None]).cumsum(-1) - slopes[..., None]) / abs(slopes[..., None]).clip(1e-300),
    )
    # A sum whose terms cancel is no gain. float64 itself cannot show an error much below its roundoff.
    is_right = (errors <= max(roundoff, 2.0**-51)) & (abs(terms).cumsum(-1) < 4 * abs(values[..., None]))
    for column, radius in enumerate(_RADII):
        is_undefined_behind = np.isnan(values[1, column]) and series.power.denominator > 1
        both = is_right[0, column] & (is_right[1, column] | is_undefined_behind)
        is_both = both[:_MOST_TERMS].any()
        counts = np.flatnonzero((both if is_both else is_right[0, column])[:_MOST_TERMS])
        if len(counts):
            near = apply("series", _polynomial(series, counts[0] + 1, point, side))
            yield apply("where", _condition(point, radius, (1, -1) if is_both else (side,)), near, function)


@lru_cache(maxsize=2048)
@np.errstate(all="ignore")
def _switched(function: Term, point: float, side: int, roundoff: float) -> tuple[Term, ...]:
    try:
        return tuple(_measured(function, point, side, roundoff))
    except (_NoSeries, ValueError, ZeroDivisionError):
        return ()


def series_forms(term: Term, operand: Term, troubled: Array, roundoff: float) -> Iterator[Term]:
    """`term` is a function of `operand` alone. It is expanded about the points that the `troubled` values lie near."""
    function, places = term.replacing({operand: _X}), []
    for side in (1, -1):
        places += [(math.inf, side)] * bool(np.any(side * troubled > 2))
    for point in (0.0, 1.0, -1.0):
        near = troubled[abs(troubled - point) < (0.25 if point else 1)]
        places += [(point, side) for side in (1, -1) if np.any(side * (near - point) >= 0)]
    for point, side in places:
        forms = _switched(function, point, side, roundoff)
        yield from (form.replacing({_X: operand}) for form in forms)
