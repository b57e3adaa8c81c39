"""The inverse distribution functions of jax.scipy.special, each by Newton's method on a logarithm of its tail."""

from collections.abc import Callable

import scipy.special as sc

from fuzzer.ops.record import Op, Operand
from fuzzer.oracle.functions import FUNCTIONS, Function
from fuzzer.oracle.incomplete import LOWER_BETA, LOWER_GAMMA, UPPER_BETA, UPPER_GAMMA, screened_below
from fuzzer.oracle.numbers import Num, OracleGaveUp, mp
from strategies.domains import POSITIVE, PROBABILITY, Domain

_MOST_STEPS = 400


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


def _bracketed(start: Num, low: Num, high: Num, gap_and_slope: Callable[[Num], tuple[Num, Num]]) -> Num:
    """The zero of a rising function between two bounds: Newton's method, or bisection where that would leave them."""
    x = start if low < start < high else (low + high) / 2
    for _ in range(_MOST_STEPS):
        gap, slope = gap_and_slope(x)
        step = gap / slope if slope and mp.isfinite(gap) else mp.inf
        if abs(step) <= mp.ldexp(abs(x), -mp.prec // 2 - 8):
            gap, slope = gap_and_slope(x - step)
            return x - step - gap / slope
        low, high = (low, x) if gap > 0 else (x, high)
        x = x - step if low < x - step < high else (low + high) / 2
    raise OracleGaveUp("Newton's method did not converge")


def _beta_quantile(a: Num, b: Num, p: Num) -> Num:
    if not (a > 0 and b > 0 and 0 <= p <= 1):
        return mp.nan
    if p in (0, 1) or not (mp.isfinite(a) and mp.isfinite(b)):
        return p if p in (0, 1) else mp.nan
    if a == b and p == 0.5:
        return p
    # Of x and 1 - x, the smaller has the digits, and so has the smaller tail.
    is_mirrored = p > LOWER_BETA.in_arb(a, b, mp.mpf(0.5))
    a, b, below, above = (b, a, 1 - p, p) if is_mirrored else (a, b, p, 1 - p)
    tail, target, sign = (LOWER_BETA, below, 1) if below <= above else (UPPER_BETA, above, -1)
    with mp.extraprec(max(mp.mag(a), mp.mag(b), 0) + 16):
        log_beta = mp.loggamma(a) + mp.loggamma(b) - mp.loggamma(a + b)

    def gap_and_slope(log_x: Num) -> tuple[Num, Num]:
        value = tail.in_arb(a, b, x := mp.exp(log_x))
        return sign * mp.log(value / target), mp.exp(a * log_x + (b - 1) * mp.log1p(-x) - log_beta) / value

    # Near 0 the lower tail is x^a / (a B(a, b)), to a relative error of (1 + b) x.
    log_x = ((mp.log(below) if sign > 0 else mp.log1p(-above)) + mp.log(a) + log_beta) / a
    if log_x + mp.log1p(b) > -mp.prec:
        guess = (sc.betaincinv if sign > 0 else sc.betainccinv)(float(a), float(b), float(target))
        start = mp.log(guess) if 1e-300 < guess < 1 else log_x
        log_x = _bracketed(start, min(log_x, 0) - mp.log1p(b) - mp.prec, mp.log(0.75), gap_and_slope)
    x = mp.exp(max(log_x, -1e6))
    return 1 - x if is_mirrored else x


def _ndtri_exp(y: Num) -> Num:
    if y > -1:
        return mp.sqrt(2) * FUNCTIONS["erfcinv"].in_mpmath(-2 * mp.expm1(y))

    def step_at(x: Num) -> Num:
        tail = FUNCTIONS["erfc"].precise(-x / mp.sqrt(2)) / 2
        return (mp.log(tail) - y) * tail / mp.npdf(x)

    return _newton(mp.mpf(sc.ndtri_exp(float(y))), step_at)


_LOWER = Function(lambda a, p: _gamma_quantile(a, p, upper=False), screened_below(1e6, sc.gammaincinv))
_UPPER = Function(lambda a, p: _gamma_quantile(a, p, upper=True), screened_below(1e6, sc.gammainccinv))
_BETA = Function(_beta_quantile, screened_below(1e6, sc.betaincinv))
NDTRI_EXP = Function(_ndtri_exp, sc.ndtri_exp)
_QUANTILE = {"a": POSITIVE, "y": PROBABILITY}

# The docstring says that it has no derivative in these.
_SHAPE = Operand(POSITIVE, differentiable=False)

OPS = [
    Op(
        "jax.scipy.special.betaincinv",
        lambda m, a, b, y: m.apply(_BETA, a, b, y),
        {"a": _SHAPE, "b": _SHAPE, "y": PROBABILITY},
        promises_nan=True,
    ),
    Op("jax.scipy.special.erfcinv", lambda m, y: m.erfcinv(y), {"y": Domain(0, 2)}),
    Op("jax.scipy.special.gammaincinv", lambda m, a, y: m.apply(_LOWER, a, y), _QUANTILE),
    Op("jax.scipy.special.gammainccinv", lambda m, a, y: m.apply(_UPPER, a, y), _QUANTILE),
    Op("jax.scipy.special.ndtri_exp", lambda m, y: m.apply(NDTRI_EXP, y), {"y": Domain(high=0)}),
]
