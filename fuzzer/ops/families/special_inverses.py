"""The inverse distribution functions of jax.scipy.special, each by Newton's method on a logarithm of its tail."""

from collections.abc import Callable

import scipy.special as sc

from fuzzer.ops.record import Op
from fuzzer.oracle.functions import FUNCTIONS, Function
from fuzzer.oracle.incomplete import LOWER_GAMMA, UPPER_GAMMA, screened_below
from fuzzer.oracle.numbers import Num, OracleGaveUp, mp
from strategies.domains import POSITIVE, PROBABILITY, Domain


def _newton(start: Num, step_at: Callable[[Num], Num]) -> Num:
    x = start
    for _ in range(60):
        step = step_at(x)
        x -= step
        if abs(step) <= mp.ldexp(max(abs(x), 1), -mp.prec // 2 - 8):
            return x - step_at(x)
    raise OracleGaveUp("Newton's method did not converge")


def _gamma_quantile(a: Num, p: Num, *, upper: bool) -> Num:
    if not (a > 0 and 0 <= p <= 1):
        return mp.nan
    if p > 0.5:
        p, upper = 1 - p, not upper
    if not p:
        return mp.inf if upper else mp.zero
    tail, guess = (UPPER_GAMMA, sc.gammainccinv) if upper else (LOWER_GAMMA, sc.gammaincinv)

    def step_at(log_x: Num) -> Num:
        x = mp.exp(log_x)
        value, slope = tail.in_arb(a, x), mp.exp(a * log_x - x - mp.loggamma(a))
        return mp.log(value / p) * value / (-slope if upper else slope)

    # Near 0 the lower tail is x^a / gamma(a + 1), to a relative error of x.
    near_zero = ((mp.log1p(-p) if upper else mp.log(p)) + mp.loggamma(a + 1)) / a
    if near_zero < -mp.prec:
        return mp.exp(max(near_zero, -1e6))
    start = guess(float(a), float(p))
    return mp.exp(_newton(mp.log(start) if 1e-300 < start < 1e300 else near_zero, step_at))


def _ndtri_exp(y: Num) -> Num:
    if y > -1:
        return mp.sqrt(2) * FUNCTIONS["erfcinv"].in_mpmath(-2 * mp.expm1(y))

    def step_at(x: Num) -> Num:
        tail = FUNCTIONS["erfc"].precise(-x / mp.sqrt(2)) / 2
        return (mp.log(tail) - y) * tail / mp.npdf(x)

    return _newton(mp.mpf(sc.ndtri_exp(float(y))), step_at)


_LOWER = Function(lambda a, p: _gamma_quantile(a, p, upper=False), screened_below(1e6, sc.gammaincinv))
_UPPER = Function(lambda a, p: _gamma_quantile(a, p, upper=True), screened_below(1e6, sc.gammainccinv))
_NDTRI_EXP = Function(_ndtri_exp, sc.ndtri_exp)
_QUANTILE = {"a": POSITIVE, "y": PROBABILITY}

OPS = [
    Op("jax.scipy.special.erfcinv", lambda m, y: m.erfcinv(y), {"y": Domain(0, 2)}),
    Op("jax.scipy.special.gammaincinv", lambda m, a, y: m.apply(_LOWER, a, y), _QUANTILE),
    Op("jax.scipy.special.gammainccinv", lambda m, a, y: m.apply(_UPPER, a, y), _QUANTILE),
    Op("jax.scipy.special.ndtri_exp", lambda m, y: m.apply(_NDTRI_EXP, y), {"y": Domain(high=0)}),
]
