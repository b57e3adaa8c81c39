"""The elementwise operations of a term: how each is written in JAX, and its value in Arb's ball arithmetic."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any, TypeAlias

import flint

# A midpoint, and a radius that is proved to hold the value. NaN stands for a pole, and for "outside the domain".
Ball: TypeAlias = Any

_NAN = flint.arb("nan")


def precision(bits: int) -> AbstractContextManager[Any]:
    manager: AbstractContextManager[Any] = flint.ctx.workprec(bits)
    return manager


@dataclass(frozen=True)
class Operation:
    """`source` has {0}, {1}... for the operands. `cost` weighs its time and its length against those of an addition."""

    source: str
    ball: Callable[..., Ball]
    cost: int = 2


def _decided(test: Callable[[Ball], bool]) -> Callable[[Ball, Ball], Ball]:
    """A comparison gives 1 or 0, or NaN if its operands overlap, so that more precision is tried."""

    def compare(a: Ball, b: Ball) -> Ball:
        gap = a - b
        return flint.arb(int(test(gap))) if gap.is_zero() or gap > 0 or gap < 0 else _NAN

    return compare


def _where(condition: Ball, a: Ball, b: Ball) -> Ball:
    return _NAN if not condition.is_finite() else b if condition.is_zero() else a


def _cbrt(x: Ball) -> Ball:
    return x if x.is_zero() else x.sgn() * abs(x).root(3)


def _logaddexp(a: Ball, b: Ball) -> Ball:
    return a.max(b) + (-abs(a - b)).exp().log1p()


def _lgamma(x: Ball) -> Ball:
    return flint.acb(x).lgamma().real


_METHODS = ("exp", "expm1", "log", "log1p", "sqrt", "sin", "cos", "tan", "sinh", "cosh", "tanh", "floor", "ceil")
_INVERSES = ("sin", "cos", "tan", "sinh", "cosh", "tanh")

OPERATIONS = {
    "add": Operation("{0} + {1}", lambda a, b: a + b, 1),
    "sub": Operation("{0} - {1}", lambda a, b: a - b, 1),
    "mul": Operation("{0} * {1}", lambda a, b: a * b, 1),
    "div": Operation("{0} / {1}", lambda a, b: a / b, 1),
    "neg": Operation("-{0}", lambda a: -a, 0),
    "pow": Operation("{0}**{1}", lambda a, b: a**b, 1),
    **{name: Operation(f"jnp.{name}({{0}})", getattr(flint.arb, name)) for name in _METHODS},
    **{f"a{name}": Operation(f"jnp.arc{name}({{0}})", getattr(flint.arb, f"a{name}")) for name in _INVERSES},
    "cbrt": Operation("jnp.cbrt({0})", _cbrt),
    "abs": Operation("jnp.abs({0})", abs, 1),
    "sign": Operation("jnp.sign({0})", flint.arb.sgn),
    "max": Operation("jnp.maximum({0}, {1})", flint.arb.max),
    "min": Operation("jnp.minimum({0}, {1})", flint.arb.min),
    "atan2": Operation("jnp.arctan2({0}, {1})", flint.arb.atan2),
    "hypot": Operation("jnp.hypot({0}, {1})", lambda a, b: (a * a + b * b).sqrt()),
    "logaddexp": Operation("jnp.logaddexp({0}, {1})", _logaddexp),
    "sigmoid": Operation("jax.nn.sigmoid({0})", lambda a: 1 / (1 + (-a).exp())),
    "softplus": Operation("jax.nn.softplus({0})", lambda a: _logaddexp(a, flint.arb(0))),
    "log_sigmoid": Operation("jax.nn.log_sigmoid({0})", lambda a: -_logaddexp(-a, flint.arb(0))),
    "erf": Operation("jax.lax.erf({0})", flint.arb.erf),
    "erfc": Operation("jax.lax.erfc({0})", flint.arb.erfc),
    "lgamma": Operation("jax.lax.lgamma({0})", _lgamma),
    "digamma": Operation("jax.lax.digamma({0})", flint.arb.digamma),
    "trigamma": Operation("jax.scipy.special.polygamma(1, {0})", lambda a: flint.arb(2).zeta(a)),
    "lt": Operation("{0} < {1}", _decided(lambda gap: gap < 0), 1),
    "le": Operation("{0} <= {1}", _decided(lambda gap: not gap > 0), 1),
    "eq": Operation("{0} == {1}", _decided(lambda gap: gap.is_zero()), 1),
    "and": Operation("{0} & {1}", lambda a, b: a * b, 1),
    "or": Operation("{0} | {1}", lambda a, b: a + b - a * b, 1),
    "not": Operation("~{0}", lambda a: 1 - a, 1),
    "isfinite": Operation("jnp.isfinite({0})", lambda a: flint.arb(1) if a.is_finite() else _NAN, 1),
    "where": Operation("jnp.where({0}, {1}, {2})", _where, 3),
    # It keeps the shape of an operand that a formula has no more use for.
    "zeros": Operation("jnp.zeros_like({0})", lambda a: flint.arb(0), 0),
    # The last four give their operand, as far as finite real numbers go.
    "stop": Operation("jax.lax.stop_gradient({0})", lambda a: a, 0),
    "finite": Operation("jnp.nan_to_num({0})", lambda a: a, 0),
    # Its parameter is the dtype.
    "cast": Operation("jnp.astype({0}, jnp.{parameter})", lambda a: a, 3),
    # It marks a truncated series, which is equal to nothing else and so is not rewritten.
    "series": Operation("{0}", lambda a: a, 0),
}
CONDITIONS = ("lt", "le", "eq", "and", "or", "not", "isfinite")
