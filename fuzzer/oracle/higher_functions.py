"""Scalar functions beyond those that every arithmetic has, for `m.apply`.

Where mpmath is slow or unreliable, the precise form is Arb's certified value, or a series of positive terms.

Each constant at the end is a `Function`, which a definition calls as `m.apply(DAWSON, x)`. Its float64 form is SciPy's,
made to give NaN where SciPy is slow or inaccurate. The screen cannot pass a NaN, so those inputs go to the precise
form.
"""

from collections.abc import Callable
from typing import Any

import flint
import numpy as np
import scipy.special as sc

from fuzzer.oracle.functions import FUNCTIONS, Function, certified
from fuzzer.oracle.incomplete import (
    log_gamma,
    screened_below,
    sum_by_ratios,
    term_indices,
    upper_gamma_fraction,
)
from fuzzer.oracle.numbers import Num, OracleGaveUp, mp


def _from_arb(function: Callable[..., Any], *args: Num) -> Num:
    value = certified(function, *args)
    if value is None:
        raise OracleGaveUp("Arb could not certify a value")
    return value


def _is_pole(x: Num) -> bool:
    return bool(x <= 0 and mp.isint(x))


def _erfcx(z: Num) -> Num:
    if abs(z) ** 2 < mp.prec:
        return _from_arb(lambda ball: (ball * ball).exp() * ball.erfc(), z)
    if z.real < 0:
        return 2 * mp.exp(mp.fmul(z, z, exact=True)) - _erfcx(-z)
    # The asymptotic series' least term is about exp(-|z|^2), which is below the precision.
    return sum_by_ratios(lambda k: -(k + 0.5) / (z * z)) / (z * mp.sqrt(mp.pi))


def _dawson(x: Num) -> Num:
    if x * x < mp.prec:
        return _from_arb(lambda ball: (-ball * ball).exp() * ball.erfi(), x) * mp.sqrt(mp.pi) / 2
    return sum_by_ratios(lambda k: (k + 0.5) / (x * x)) / (2 * x)


def _normal_tail(x: Num) -> Num:
    return FUNCTIONS["erfc"].in_arb(x / mp.sqrt(2)) / 2


def _owens_t(h: Num, a: Num) -> Num:
    if a < 0:
        return -_owens_t(h, -a)
    h = abs(h)
    if (a * h) ** 2 > 2 * mp.prec:
        return _normal_tail(h) / 2
    if a > 1:
        near, far = _normal_tail(h), _normal_tail(a * h)
        return (near + far) / 2 - near * far - _owens_t(a * h, 1 / a)
    # Euler's series for atan(a), with term k weighted by the Poisson distribution function at k.
    ratio, mean = a * a / (1 + a * a), h * h * (1 + a * a) / 2
    total = weight = power = partial = mp.one
    for k in term_indices():
        weight *= ratio * (2 * k) / (2 * k + 1)
        power *= mean / k
        partial += power
        total += weight * partial
        if weight * partial < mp.eps * total:
            return total * mp.exp(-mean) * a / (1 + a * a) / (2 * mp.pi)
    raise OracleGaveUp("Owen's T converges too slowly")


def _expn(n: Num, x: Num) -> Num:
    if x <= 0:
        return mp.nan if x < 0 else 1 / (n - 1) if n > 1 else mp.inf
    if n + x < mp.prec:
        return _from_arb(lambda order, ball: ball.expint(order), n, x)
    tolerance = mp.eps
    with mp.extraprec(32):
        return mp.exp(-x) * upper_gamma_fraction(1 - n, x, tolerance)


def _hurwitz(s: Num, q: Num) -> Num:
    if not (s > 1 and q > 0):
        return mp.nan
    if s < 200 and q < 1e4:
        return _from_arb(lambda power, offset: power.zeta(offset), s, q)
    # Add terms until they are negligible, or until the Euler-Maclaurin series converges quickly.
    total = mp.zero
    while q < s + mp.prec:
        term = mp.exp(-s * mp.log(q))
        total, q = total + term, q + 1
        if term * (1 + q / (s - 1)) < mp.eps * total:
            return total
    rest, factor = q / (s - 1) + 0.5, s / (2 * q)
    for k in term_indices():
        term = mp.bernoulli(2 * k) * factor
        rest += term
        if abs(term) < mp.eps * rest:
            break
        factor *= (s + 2 * k - 1) * (s + 2 * k) / ((2 * k + 1) * (2 * k + 2) * q * q)
    return total + rest * mp.exp(-s * mp.log(q))


def _polygamma(n: Num, x: Num) -> Num:
    if _is_pole(x):
        return mp.nan
    if n == 0:
        return FUNCTIONS["digamma"].in_arb(x)
    s, sign = n + 1, 1 if n % 2 else -1
    if x > 0:
        return sign * mp.factorial(n) * _hurwitz(s, x)
    # The sum over all the integers has period 1. Take away the terms to the left of x.
    part = mp.frac(x)
    return mp.factorial(n) * (sign * _hurwitz(s, part) + _hurwitz(s, 1 - part) - _hurwitz(s, 1 - x))


def _polygamma_float64(n: Num, x: Num) -> Num:
    # The poles leave no limit at -inf, where SciPy gives one.
    return sc.polygamma(np.nan_to_num(n), np.where(x == -np.inf, np.nan, x)) + 0 * n


def _pochhammer(z: Num, count: Num) -> Num:
    gamma, reciprocal = FUNCTIONS["gamma"].in_arb, FUNCTIONS["rgamma"].in_arb
    if _is_pole(z) and _is_pole(z + count):
        return mp.cospi(count) * gamma(1 - z) * reciprocal(1 - z - count)
    return gamma(z + count) * reciprocal(z)


def _hypergeometric(upper: tuple[Num, ...], lower: Num, x: Num, arb: Callable[..., Any]) -> Num:
    if not x or not all(upper):
        return mp.one
    if _is_pole(lower):
        return mp.nan
    if max(map(abs, (*upper, lower))) < 1000 and (value := certified(arb, *upper, lower, x)) is not None:
        return value

    def ratio(k: int) -> Num:
        return mp.fprod(a + k for a in upper) * x / ((lower + k) * (k + 1))

    # A tiny parameter makes the first terms negligible even where later ones grow, so look ahead.
    if any(abs(ratio(k * mp.prec)) > 0.9 for k in (4, 2**20, 2**2000)):
        raise OracleGaveUp("the hypergeometric series converges too slowly")
    return 1 + ratio(0) * sum_by_ratios(lambda k: ratio(k + 1))


def _hypergeometric_screen(function: Callable[..., Num]) -> Callable[..., Num]:
    """NaN at an infinity too. SciPy's values there are no limits, and its hyp1f1(a, b, inf) never returns."""
    return lambda *args: function(*(np.where(abs(x) <= 100, x, np.nan) for x in args))


def _hyp2f1(a: Num, b: Num, c: Num, x: Num) -> Num:
    if x >= 1 and a and b:
        if x > 1 or c <= a + b:
            return mp.nan
        return _pochhammer(c - a, a) / _pochhammer(c - a - b, a)
    return _hypergeometric((a, b), c, x, lambda a, b, c, x: x.hypgeom_2f1(a, b, c))


def _spence(x: Num) -> Num:
    if x <= 0:
        return mp.nan if x else mp.pi**2 / 6
    if x > 2:
        return -_spence(1 / x) - mp.log(x) ** 2 / 2
    if x < 0.5:
        return mp.pi**2 / 6 - mp.log(x) * mp.log1p(-x) - _dilogarithm(x)
    return _dilogarithm(1 - x) if x <= 1 else -_dilogarithm((x - 1) / x) - mp.log(x) ** 2 / 2


def _spence_in_arb(x: Any) -> Any:
    """Below 0 the dilogarithm is complex, so the real function has no value."""
    return flint.arb.nan() if x < 0 else flint.acb(1 - x).polylog(2).real


def _dilogarithm(x: Num) -> Num:
    """For |x| <= 1/2."""
    return x * _from_arb(lambda ball: ball.hypgeom([1, 1, 1], [2, 2]), x)


def _scaled_bessel(order: int, float64: Callable[..., Num]) -> Function:
    return Function(
        lambda x: mp.besseli(order, abs(x)) * mp.exp(-abs(x)) * mp.sign(x) ** order,
        float64,
        lambda x: abs(x).bessel_i(order, scaled=True) * x.sgn() ** order,
    )


def _certified_first(precise: Callable[..., Num], float64: Callable[..., Num], arb: Callable[..., Any]) -> Function:
    """Arb's value where it has one, since mpmath is slow at high precision."""
    return Function(Function(precise, float64, arb).in_arb, float64)


# For sums of log-gammas, which cancel too deeply for float64 at large arguments.
LOG_GAMMA_TERM = Function(log_gamma, screened_below(1e6, sc.gammaln))
LOG_GAMMA = Function(mp.loggamma, sc.loggamma, lambda z: z.lgamma())
POCHHAMMER = Function(_pochhammer, screened_below(1e4, sc.poch))
POLYGAMMA = Function(_polygamma, screened_below(1e4, _polygamma_float64))
HURWITZ_ZETA = Function(_hurwitz, screened_below(1e6, sc.zeta))
# (e^x - 1) / x
EXPREL = Function(lambda x: mp.expm1(x) / x if x else mp.one, sc.exprel)

ERFCX = Function(_erfcx, sc.erfcx)
DAWSON = Function(_dawson, sc.dawsn)
OWENS_T = Function(_owens_t, sc.owens_t)
FRESNEL_S = _certified_first(mp.fresnels, lambda x: sc.fresnel(x)[0], lambda x: x.fresnel_s())
FRESNEL_C = _certified_first(mp.fresnelc, lambda x: sc.fresnel(x)[1], lambda x: x.fresnel_c())

EI = _certified_first(mp.ei, sc.expi, lambda x: x.ei())
# SciPy truncates an order that is not whole, and warns.
EN = Function(_expn, lambda n, x: sc.expn(np.where((abs(n) < 1e6) & (n == np.rint(n)), n, np.nan), x))
SI = _certified_first(mp.si, lambda x: sc.sici(x)[0], lambda x: x.si())
CI = _certified_first(mp.ci, lambda x: np.where(x < 0, np.nan, sc.sici(x)[1]), lambda x: x.ci())
SPENCE = Function(_spence, sc.spence, _spence_in_arb)

I0_SCALED = _scaled_bessel(0, sc.i0e)
I1_SCALED = _scaled_bessel(1, sc.i1e)
BESSEL_J = _certified_first(mp.besselj, sc.jv, lambda n, x: x.bessel_j(n))
HYP1F1 = Function(
    lambda a, b, x: _hypergeometric((a,), b, x, lambda a, b, x: x.hypgeom_1f1(a, b)),
    _hypergeometric_screen(sc.hyp1f1),
)
HYP2F1 = Function(_hyp2f1, _hypergeometric_screen(sc.hyp2f1))
