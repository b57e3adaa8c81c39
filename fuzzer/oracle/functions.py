"""Scalar functions, each in mpmath, in vectorised float64 and in Arb.

A definition calls those in `FUNCTIONS` as `m.exp(x)`. A family of ops that needs another one makes its own
`Function` and calls `m.apply(function, x)`.

The three forms have different jobs. float64 is for the quick screen. Arb computes with balls, a midpoint and a radius
that is proved to hold the value, and goes first where it has the function. mpmath confirms a failure independently. All
three follow IEEE 754 on the reals: `log(-1)` is NaN, and not mpmath's complex number.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import flint
import numpy as np
import scipy.special as sc

from fuzzer.oracle.numbers import (
    NEGATIVE_ZERO,
    Num,
    OracleGaveUp,
    is_complex,
    is_negative,
    mp,
    to_mp,
    to_python,
)

# Far outside every dtype. Past it, mpmath would need a constant of that many bits to reduce an argument.
_MAX_EXPONENT = 20_000


@dataclass(frozen=True)
class Function:
    """`precise` takes mpmath numbers, `float64` NumPy arrays, `arb` python-flint balls.

    Without `float64` nothing is screened, and without `arb` nothing seconds mpmath. `any_exponent` says
    that `precise` is quick at every exponent, and right at infinities.
    """

    precise: Callable[..., Num]
    float64: Callable[..., Num] | None = None
    arb: Callable[..., Any] | None = None
    any_exponent: bool = False

    def in_mpmath(self, *args: Num) -> Num:
        """NaN outside the real domain and at poles, where mpmath turns complex or raises."""
        numbers = [to_mp(x) if self.any_exponent else _clamp(to_mp(x)) for x in args]
        if not self.any_exponent and not all(map(mp.isfinite, numbers)):
            # Limits at infinity are table entries, which mpmath often lacks.
            with np.errstate(all="ignore"):
                return to_mp(self.float64(*map(to_python, numbers))) if self.float64 else mp.nan
        try:
            value = to_mp(self.precise(*numbers))
        except ZeroDivisionError:
            value = mp.nan
        except ValueError as error:
            if "pole" not in str(error):
                raise OracleGaveUp(f"mpmath gave up: {' '.join(str(error).split())[:120]}") from None
            value = mp.nan
        if is_complex(value) and not any(map(is_complex, numbers)):
            return mp.nan if value.imag else value.real
        return value

    def in_arb(self, *args: Num) -> Num:
        """A certified value, or mpmath's where Arb has none."""
        numbers = [to_mp(x) if self.any_exponent else _clamp(to_mp(x)) for x in args]
        if self.arb and all(map(mp.isfinite, numbers)) and (value := certified(self.arb, *numbers)) is not None:
            return value
        return self.in_mpmath(*args)


def _clamp(x: Num) -> Num:
    """x, or past the largest exponent that mpmath can afford, an infinity or the least magnitude that it can."""
    if is_complex(x):
        return mp.make_mpc((_clamp(x.real)._mpf_, _clamp(x.imag)._mpf_))
    _, mantissa, exponent, bits = x._mpf_
    if not mantissa or abs(exponent + bits) <= _MAX_EXPONENT:
        return x
    return mp.sign(x) * (mp.inf if exponent > 0 else mp.ldexp(1, -_MAX_EXPONENT))


def to_ball(x: Num) -> Any:
    return flint.acb(x) if is_complex(x) else flint.arb(x)


def from_ball(ball: Any) -> Num:
    middle = ball.mid()
    return mp.make_mpc(middle._mpc_) if isinstance(ball, flint.acb) else mp.make_mpf(middle._mpf_)


def certified(function: Callable[..., Any], *args: Num) -> Num | None:
    """Arb's value to the working precision, or None if its ball stays too wide."""
    for factor in (1, 2, 8):
        with flint.ctx.workprec(factor * mp.prec + 32):
            ball = function(*map(to_ball, args))
            if ball.is_finite() and ball.rel_accuracy_bits() >= mp.prec:
                return from_ball(ball)
    return None


def _power(x: Num, y: Num) -> Num:
    if not x and not is_complex(x) and not is_complex(y) and y:
        return (mp.zero if y > 0 else mp.inf) * (-1 if x is NEGATIVE_ZERO and y % 2 == 1 else 1)
    if x and abs(y) > 1024 and not is_complex(x) and not is_complex(y):
        # mpmath would square and multiply once for each of y's thousand bits.
        return mp.exp(y * mp.log(abs(x))) * (1 if x > 0 else {0: 1, 1: -1}.get(y % 2, mp.nan))
    return mp.power(x, y)


def _atan2(y: Num, x: Num) -> Num:
    if y:
        return mp.atan2(y, x)
    return (-1 if is_negative(y) else 1) * (mp.pi if is_negative(x) else mp.zero)


def _log_abs_gamma(x: Num) -> Num:
    return mp.inf if x <= 0 and mp.isint(x) else mp.loggamma(x).real


def _log_abs_gamma_float64(x: Num) -> Num:
    # C99 has +inf at both infinities, where SciPy returns its argument.
    return np.where(np.isinf(x), np.inf, sc.gammaln(x))[()]


def _erfc(x: Num) -> Num:
    # mpmath's erfc overflows a float on the way at large x; there the tail is U(1/2, 1/2, x^2) * e^-x^2.
    if abs(x) < 1e6 or is_complex(x):
        return mp.erfc(x)
    tail = mp.exp(-x * x) * mp.hyperu(0.5, 0.5, x * x) / mp.sqrt(mp.pi)
    return tail if x > 0 else 2 - tail


def _erf(x: Num) -> Num:
    return mp.erf(x) if abs(x) < 1e6 or is_complex(x) else 1 - _erfc(x)


def _erfcinv(q: Num) -> Num:
    """Newton's method on log erfc, which keeps its digits deep in the tail where 1 - q would not."""
    if not 0 < q < 2:
        return mp.inf if q == 0 else mp.ninf if q == 2 else mp.nan
    if q > 1.5:
        return -_erfcinv(2 - q)
    if q > 0.5:
        return mp.erfinv(1 - q)
    x = mp.mpf(sc.erfcinv(float(q))) if q > 1e-300 else mp.sqrt(-mp.log(q))
    for _ in range(64):
        tail = _erfc(x)
        step = mp.log(tail / q) * tail * mp.exp(x * x) * mp.sqrt(mp.pi) / 2
        x += step
        if abs(step) < mp.ldexp(x, -mp.prec // 2 - 8):
            return x
    raise OracleGaveUp("erfcinv did not converge")


def _erfinv(y: Num) -> Num:
    return mp.erfinv(y) if abs(y) < 0.5 else mp.sign(y) * _erfcinv(1 - abs(y))


def _sinpi(x: Num) -> Num:
    whole = np.round(np.real(x))
    pi = 4 * np.arctan(np.ones((), np.result_type(whole)))
    return np.sin(pi * (x - whole)) * (1 - 2 * (whole % 2))


def _besseli(order: Num, x: Num) -> Num:
    if np.iscomplexobj(x):
        return sc.iv(order, x)
    # SciPy's iv is 0 at order 1 and a tiny argument, where its i1 is right.
    return np.where((order == 1) & (abs(x) < 1), sc.i1(x), sc.iv(order, x))[()]


def _same_name(name: str, float64: Callable[..., Num], *, any_exponent: bool = False) -> Function:
    return Function(getattr(mp, name), float64, lambda x: getattr(x, name)(), any_exponent)


FUNCTIONS: dict[str, Function] = {
    **{name: _same_name(name, getattr(np, name)) for name in ("exp", "expm1", "log1p", "sin", "cos", "tan")},
    **{name: _same_name(name, getattr(np, name)) for name in ("sinh", "cosh", "tanh", "asin", "acos", "atan")},
    **{name: _same_name(name, getattr(np, name)) for name in ("asinh", "acosh", "atanh")},
    "log": _same_name("log", np.log, any_exponent=True),
    "sqrt": _same_name("sqrt", np.sqrt, any_exponent=True),
    "cbrt": Function(lambda x: mp.sign(x) * mp.cbrt(abs(x)), np.cbrt, lambda x: x.sgn() * abs(x).root(3)),
    "sinpi": Function(mp.sinpi, _sinpi, lambda x: x.sin_pi()),
    "cospi": Function(mp.cospi, lambda x: _sinpi(0.5 - np.fmod(x.real, 2) - (x - x.real)), lambda x: x.cos_pi()),
    "power": Function(_power, np.power, lambda x, y: x**y),
    "atan2": Function(_atan2, np.atan2),
    "floor": Function(mp.floor, np.floor),
    "ceil": Function(mp.ceil, np.ceil),
    "rint": Function(mp.nint, np.rint),
    "trunc": Function(lambda x: mp.ceil(x) if x < 0 else mp.floor(x), np.trunc),
    "sign": Function(mp.sign, np.sign, any_exponent=True),
    "gamma": _same_name("gamma", sc.gamma),
    "rgamma": _same_name("rgamma", sc.rgamma),
    "gammaln": Function(_log_abs_gamma, _log_abs_gamma_float64, lambda x: flint.acb(x).lgamma().real),
    "digamma": _same_name("digamma", sc.digamma),
    "erf": Function(_erf, sc.erf, lambda x: x.erf()),
    "erfc": Function(_erfc, sc.erfc, lambda x: x.erfc()),
    "erfinv": Function(_erfinv, sc.erfinv, lambda x: x.erfinv()),
    "erfcinv": Function(_erfcinv, sc.erfcinv, lambda x: x.erfcinv()),
    "besseli": Function(mp.besseli, _besseli, lambda n, x: x.bessel_i(n)),
}
