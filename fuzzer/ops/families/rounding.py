"""Rounding to whole numbers or decimals, and division with a remainder."""

from collections.abc import Callable

import numpy as np
from hypothesis import strategies as st

from fuzzer.ops.families.arithmetic import EVERY_FLOAT, EVERY_REAL, also_named
from fuzzer.ops.record import Bound, Op
from fuzzer.oracle.arithmetic import Arithmetic
from fuzzer.oracle.functions import Function
from fuzzer.oracle.numbers import Num, mp

# mpmath's % leaves a small enough x as it is, even modulo zero.
_TRUNCATED_REMAINDER = Function(lambda x, y: mp.sign(x) * (abs(x) % abs(y)) if y else mp.nan, np.fmod)
_FLOORED_REMAINDER = Function(lambda x, y: x % y if y else mp.nan, np.remainder)
_FLOORED_QUOTIENT = Function(lambda x, y: mp.floor(x / y), np.floor_divide)

# The value of jax.lax.RoundingMethod.TO_NEAREST_EVEN.
_TO_NEAREST_EVEN = 1


def _each_part(m: Arithmetic, function: Callable[[Num], Num], x: Num) -> Num:
    if not m.is_complex(x):
        return function(x)
    # Multiplying by i would turn an infinite part into NaN.
    return m.elementwise(mp.mpc, np.vectorize(complex, [complex]), function(m.real(x)), function(m.imag(x)))


def _round(m: Arithmetic, x: Num, decimals: int = 0) -> Num:
    scale = m.number(10**decimals)
    return _each_part(m, lambda part: m.rint(part * scale) / scale, x)


def _lax_round(m: Arithmetic, x: Num, rounding_method: int = 0) -> Num:
    if rounding_method == _TO_NEAREST_EVEN:
        return m.rint(x)
    return m.where(abs(x - m.trunc(x)) == 0.5, m.trunc(x) + m.sign(x), m.rint(x))


def _modf(m: Arithmetic, x: Num) -> tuple[Num, Num]:
    return m.where(m.isinf(x), 0, x - m.trunc(x)), m.trunc(x)


def _fmod(m: Arithmetic, x: Num, y: Num) -> Num:
    return m.apply(_TRUNCATED_REMAINDER, x, y)


def _remainder(m: Arithmetic, x: Num, y: Num) -> Num:
    return m.apply(_FLOORED_REMAINDER, x, y)


def _floor_divide(m: Arithmetic, x: Num, y: Num) -> Num:
    return m.where(y == 0, m.nan, lambda: m.apply(_FLOORED_QUOTIENT, x, y))


def _exact(name: str, definition: Callable[..., Num], dtypes: tuple[str, ...] = EVERY_REAL) -> Op:
    return Op(f"jax.numpy.{name}", definition, dtypes=dtypes, bound=Bound.EXACT, promises_nan=True)


OPS = [
    _exact("floor", lambda m, x: m.floor(x)),
    _exact("ceil", lambda m, x: m.ceil(x)),
    _exact("trunc", lambda m, x: m.trunc(x)),
    _exact("rint", lambda m, x: _each_part(m, m.rint, x), EVERY_FLOAT),
    _exact("modf", _modf),
    # The docstring says that negative decimals are not implemented.
    *also_named(
        Op(
            "jax.numpy.round",
            _round,
            dtypes=EVERY_FLOAT,
            keywords={"decimals": st.sampled_from((1, 2, 3, 6, 12))},
            promises_nan=True,
        ),
        "around",
    ),
    Op(
        "jax.lax.round",
        _lax_round,
        dtypes=EVERY_REAL,
        keywords={"rounding_method": st.just(_TO_NEAREST_EVEN)},
        bound=Bound.EXACT,
        promises_nan=True,
    ),
    _exact("fmod", _fmod),
    Op(
        "jax.lax.rem",
        _fmod,
        dtypes=EVERY_REAL,
        bound=Bound.EXACT,
        template="jax.lax.rem(*jax.numpy.broadcast_arrays({x}, {y}))",
        promises_nan=True,
    ),
    # Unlike fmod's, this remainder need not be representable: take -1e-30 modulo 1.
    *also_named(Op("jax.numpy.remainder", _remainder, dtypes=EVERY_REAL, promises_nan=True), "mod"),
    Op("jax.numpy.floor_divide", _floor_divide, dtypes=EVERY_REAL),
    Op("jax.numpy.divmod", lambda m, x, y: (_floor_divide(m, x, y), _remainder(m, x, y)), dtypes=EVERY_REAL),
]

UNCOVERED = {f"jax.lax.{name}": f"reached through jax.numpy.{name}" for name in ("floor", "ceil")}
