"""Both tails of the gamma and beta distributions, to full relative accuracy at any parameters.

Arb does modest parameters. Beyond those it and mpmath can take minutes, so there are three methods here that
each need a number of terms proportional to the precision: a power series near the end of the support, an
expansion about the normal distribution near a narrow peak, and a continued fraction everywhere else.

A method computes one tail, and the other is 1 minus it, with guard bits for what that cancels. Functions that return
`Tails` give (lower, upper).
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.special as sc

from fuzzer.oracle.functions import FUNCTIONS, Function, certified
from fuzzer.oracle.numbers import Num, OracleGaveUp, mp, to_python

Tails = tuple[Num, Num]

# Arb is quick at parameters below these.
_MODEST_GAMMA, _MODEST_BETA = 50, 100
# With both shapes past this many times the precision, the expansion about the normal distribution converges.
_NARROW = 64
# exp(-x) is taken as zero where x has a larger binary exponent.
_FAR = 20_000

log_gamma = FUNCTIONS["gammaln"].in_arb


def screened_below(limit: float, function: Callable[..., Num]) -> Callable[..., Num]:
    """A float64 form that declines, with NaN, the large arguments where it would be slow or lose its digits."""
    return lambda *args: function(*(np.where(np.isfinite(x) & (abs(x) > limit), np.nan, x) for x in args))


def term_indices() -> range:
    return range(1, 20 * mp.prec)


def sum_by_ratios(ratio: Callable[[int], Num]) -> Num:
    """1 + r(0) + r(0) r(1) + ..., for ratios that stay below 1 once the terms are negligible."""
    total = term = mp.one
    for k in term_indices():
        step = ratio(k - 1)
        term *= step
        total += term
        if abs(step) < 1 and abs(term) <= mp.eps * abs(total):
            return total
    raise OracleGaveUp("a series converges too slowly")


def _continued_fraction(first: Num, level: Callable[[int], tuple[Num, Num]], tolerance: Num) -> Num:
    """1 / (first + p1 / (q1 + p2 / (q2 + ...))), where level(k) is (pk, qk)."""
    value, upper, lower, settled = first, first, mp.zero, 0
    for k in term_indices():
        p, q = level(k)
        upper, lower = q + p / upper, 1 / (q + p * lower)
        value *= upper * lower
        # Odd and even levels can differ vastly in size, so one small change proves nothing.
        settled = settled + 1 if abs(upper * lower - 1) < tolerance else 0
        if settled == 3:
            return 1 / value
    raise OracleGaveUp("a continued fraction converges too slowly")


def upper_gamma_fraction(a: Num, x: Num, tolerance: Num) -> Num:
    """The upper incomplete gamma integral over x^a e^-x, by Legendre's fraction."""
    return _continued_fraction(x + 1 - a, lambda k: (k * (a - k), x + 2 * k + 1 - a), tolerance)


def _lower_fraction(a: Num, bx: Num, x: Num, tolerance: Num) -> Num:
    """The lower beta tail over its leading term. The gamma tail is the limit x = 0 with b x fixed."""

    def level(k: int) -> tuple[Num, Num]:
        half = k // 2
        top = -(a + half) * (bx + (a + half) * x) if k % 2 else half * (bx - half * x)
        return top / ((a + k - 1) * (a + k)), 1

    return _continued_fraction(mp.one, level, tolerance)


def _near_peak(z: Num, height: Num, linear: Num, square: Num, tolerance: Num) -> Tails:
    """The tails at z of the density with f(0) = height and f'/f = -s / (1 + linear s + square s^2).

    f(s) exp(s^2 / 2) is expanded in powers of s, and each power integrated against the normal density.
    """
    if z < 0:
        return _near_peak(-z, height, -linear, square, tolerance)[::-1]
    edge = mp.exp(-z * z / 2)
    moments = [mp.sqrt(mp.pi / 2) * FUNCTIONS["erfc"].in_arb(z / mp.sqrt(2)), edge]
    series, total, settled = [0, 0, 0, mp.one], moments[0], 0
    for n in term_indices():
        fourth, third, second, last = series[-4:]
        series.append((linear * (third - (n - 1) * last) + square * (fourth - (n - 2) * second)) / n)
        term = series[-1] * moments[n]
        total += term
        settled = settled + 1 if abs(term) < tolerance * abs(total) else 0
        if settled == 6:
            return 1 - height * total, height * total
        edge *= z
        moments.append(edge + n * moments[n - 1])
    raise OracleGaveUp("the expansion about the normal distribution does not converge")


def _guard_bits(*numbers: Num) -> int:
    """Enough for logarithms of this size to cancel, and for 1 - tail where a shape is tiny."""
    return 64 + sum(abs(int(mp.mag(x))) for x in numbers)


def gamma_tails(a: Num, x: Num) -> Tails:
    """For finite a > 0 and x > 0."""
    bits, tolerance = mp.prec, mp.eps / 256
    if mp.mag(x) > _FAR:
        return mp.one, mp.zero
    near_zero = x < bits / 8
    with mp.extraprec(_guard_bits(a) + (int(2 * x) if near_zero else int(mp.mag(x)))):
        if a > _NARROW * bits and (x - a) ** 2 < bits * a:
            mode = a - 1
            width = mp.sqrt(mode)
            height = width * mp.exp(mode * mp.log(mode) - mode - log_gamma(a))
            return _near_peak((x - mode) / width, height, 1 / width, mp.zero, tolerance)
        leading = mp.exp(a * mp.log(x) - x - log_gamma(a))
        if near_zero:
            lower = leading / a * sum_by_ratios(lambda k: x / (a + k + 1))
        elif x < a:
            lower = leading / a * _lower_fraction(a, x, mp.zero, tolerance)
        else:
            upper = leading * upper_gamma_fraction(a, x, tolerance)
            return 1 - upper, upper
        return lower, 1 - lower


def beta_tails(a: Num, b: Num, x: Num) -> Tails:
    """For finite a > 0, b > 0 and 0 < x < 1."""
    if x > 0.5:
        return beta_tails(b, a, 1 - x)[::-1]
    bits, tolerance = mp.prec, mp.eps / 256
    near_zero = (a + b) * x < bits / 8
    with mp.extraprec(_guard_bits(a, b) + (int(3 * b * x) if near_zero else 0)):
        log_beta = log_gamma(a) + log_gamma(b) - log_gamma(a + b)

        def kernel(t: Num, shift: int) -> Num:
            return mp.exp((a - shift) * mp.log(t) + (b - shift) * mp.log1p(-t) - log_beta)

        if min(a, b) > _NARROW * bits:
            mode, rest = (a - 1) / (a + b - 2), (b - 1) / (a + b - 2)
            width = mp.sqrt(mode * rest / (a + b - 2))
            if (x - mode) ** 2 < bits * width**2:
                left, right, height = width / mode, width / rest, width * kernel(mode, 1)
                return _near_peak((x - mode) / width, height, left - right, -left * right, tolerance)
        if near_zero:
            lower = kernel(x, 0) / a * sum_by_ratios(lambda k: (a + b + k) * x / (a + k + 1))
        elif x < a / (a + b):
            lower = kernel(x, 0) / a * _lower_fraction(a, b * x, x, tolerance)
        else:
            upper = kernel(x, 0) / b * _lower_fraction(b, a * (1 - x), 1 - x, tolerance)
            return 1 - upper, upper
        return lower, 1 - lower


def _lower_beta_in_arb(a: Any, b: Any, x: Any) -> Any:
    """Past the mean, Arb's own series cancels and it falls back on quadrature, which takes seconds."""
    if x > a / (a + b):
        return 1 - (1 - x).beta_lower(b, a, regularized=1)
    return x.beta_lower(a, b, regularized=1)


def _tail(
    tails: Callable[..., Tails], side: int, end: float, float64: Callable[..., Num], arb: Callable[..., Any]
) -> Function:
    """One tail, as a function of the shapes and then x. The support runs from 0 to `end`."""
    largest = _MODEST_BETA if tails is beta_tails else _MODEST_GAMMA

    def precise(*args: Num) -> Num:
        *shapes, x = args
        if not (all(shape > 0 for shape in shapes) and 0 <= x <= end):
            return mp.nan
        if x in (0, end):
            return mp.mpf((x == 0) == side)
        if not all(map(mp.isfinite, shapes)):
            return float64(*map(to_python, args))
        modest = all(2**-30 < number < largest for number in args)
        value = certified(arb, *args) if modest else None
        return +tails(*args)[side] if value is None else value

    return Function(precise, screened_below(1e6, float64), any_exponent=True)


LOWER_GAMMA = _tail(gamma_tails, 0, np.inf, sc.gammainc, lambda a, x: x.gamma_lower(a, regularized=1))
UPPER_GAMMA = _tail(gamma_tails, 1, np.inf, sc.gammaincc, lambda a, x: x.gamma_upper(a, regularized=1))
LOWER_BETA = _tail(beta_tails, 0, 1, sc.betainc, _lower_beta_in_arb)
UPPER_BETA = _tail(beta_tails, 1, 1, sc.betaincc, lambda a, b, x: _lower_beta_in_arb(b, a, 1 - x))


def _lower_gamma_slope(a: Num, x: Num) -> Num:
    """The derivative in a, from a central difference of the smaller tail."""
    if not (a > 0 and x > 0):
        return mp.zero if a > 0 and x == 0 else mp.nan
    step = mp.ldexp(min(a, 1), -mp.prec // 2 - 16)
    tail, sign = (LOWER_GAMMA, 1) if x < a and a > 1 else (UPPER_GAMMA, -1)
    with mp.extraprec(mp.prec // 2 + _guard_bits(a)):
        return sign * (tail.in_mpmath(a + step, x) - tail.in_mpmath(a - step, x)) / (2 * step)


def _lower_gamma_slope_float64(a: Num, x: Num) -> Num:
    step = 1e-3 * np.minimum(a, np.sqrt(a)) / (1 + abs(np.log(x / a)) * np.minimum(a, np.sqrt(a)))

    def change(h: Num) -> Num:
        lower = sc.gammainc(a + h, x) - sc.gammainc(a - h, x)
        return np.where(sc.gammainc(a, x) < 0.5, lower, sc.gammaincc(a - h, x) - sc.gammaincc(a + h, x))

    return (8 * change(step) - change(2 * step)) / (12 * step)


LOWER_GAMMA_SLOPE = Function(_lower_gamma_slope, screened_below(1e3, _lower_gamma_slope_float64))
