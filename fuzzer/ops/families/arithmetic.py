"""Arithmetic, powers and the parts of a complex number, element by element."""

from dataclasses import replace
from typing import Any

import numpy as np
from hypothesis import strategies as st

from fuzzer.ops.record import FLOAT8, REAL, REAL_AND_COMPLEX, Bound, Op
from fuzzer.oracle.arithmetic import Arithmetic
from fuzzer.oracle.functions import Function
from fuzzer.oracle.numbers import Num, mp

EVERY_REAL = REAL + FLOAT8
EVERY_FLOAT = REAL_AND_COMPLEX + FLOAT8

HYPOT = Function(mp.hypot, np.hypot, lambda x, y: (x * x + y * y).sqrt())


def also_named(op: Op, *names: str) -> list[Op]:
    """The op, and a record for each other function object of its module that means the same."""
    module = op.name.rpartition(".")[0]
    return [op, *(replace(op, name=f"{module}.{name}", aliases=()) for name in names)]


def quotient(m: Arithmetic, x: Num, y: Num) -> Num:
    # The formula for a complex quotient has no value at an infinite divisor, but the quotient has a limit.
    return m.where(np.logical_and(m.isfinite(x), m.isinf(y) & ~m.isnan(y)), 0, x / y)


def _power(m: Arithmetic, x: Num, y: Num) -> Num:
    vanishes = np.logical_and(x == 0, m.real(y) > 0)
    # IEEE 754 has pow(-inf, 1/2) = inf, where NumPy takes a square root.
    base = m.where(np.logical_and(x == -m.inf, y == 0.5), m.inf, x)
    return m.where(y == 0, 1, lambda: m.where(vanishes, 0, lambda: m.power(base, y)))


def _integer_pow(m: Arithmetic, x: Num, *, y: int) -> Num:
    if y == 3 and isinstance(x, np.ndarray) and x.dtype.kind == "f":
        # Every gelu has a cube, and NumPy's power of a negative number takes a hundred times as long as this.
        return x * x * x
    if y >= 0:
        return x**y if y else m.number(1)
    # An odd power of a zero keeps its sign, which mpmath would drop.
    return quotient(m, m.number(1), m.where(x == 0, x, x**-y) if y % 2 else x**-y)


def _modulus(m: Arithmetic, x: Num) -> Num:
    return m.apply(HYPOT, m.real(x), m.imag(x))


def _angle(m: Arithmetic, z: Num, deg: bool = False) -> Num:
    return m.atan2(m.imag(z), m.real(z)) * (180 / m.pi if deg else 1)


def _copysign(m: Arithmetic, x: Num, y: Num) -> Num:
    return m.where(m.signbit(y), -abs(x), abs(x))


def _ieee(name: str, definition: Any, **fields: Any) -> Op:
    """An operation of IEEE 754, which says where it is NaN."""
    return Op(f"jax.numpy.{name}", definition, **{"dtypes": EVERY_FLOAT, "promises_nan": True, **fields})


OPS = [
    _ieee("add", lambda m, x, y: x + y, accumulates=True),
    _ieee("subtract", lambda m, x, y: x - y, accumulates=True),
    _ieee("multiply", lambda m, x, y: x * y, accumulates=True),
    *also_named(_ieee("divide", quotient), "true_divide"),
    _ieee("reciprocal", lambda m, x: quotient(m, m.number(1), x)),
    _ieee("square", lambda m, x: x * x, accumulates=True),
    *also_named(_ieee("power", _power), "pow", "float_power"),
    Op(
        "jax.lax.integer_pow",
        _integer_pow,
        dtypes=EVERY_FLOAT,
        keywords={"y": st.sampled_from((2, 3, -1, -2, 0, 1, 4, -3, 5, 7, -8, 16, 31, -50, 100))},
        promises_nan=True,
    ),
    _ieee("hypot", lambda m, x, y: m.apply(HYPOT, x, y), dtypes=EVERY_REAL),
    _ieee("positive", lambda m, x: x, bound=Bound.EXACT),
    _ieee("negative", lambda m, x: -x, bound=Bound.EXACT),
    _ieee("fabs", lambda m, x: abs(x), dtypes=EVERY_REAL, bound=Bound.EXACT),
    # The sign of a NaN means nothing.
    Op("jax.numpy.copysign", _copysign, bound=Bound.EXACT, requires=lambda x, y: ~np.isnan(y)),
    # The modulus and the phase of a complex number are rounded; fabs and lax.sign are the exact real cases.
    *also_named(_ieee("absolute", _modulus, result="real"), "abs"),
    Op("jax.numpy.sign", lambda m, x: m.sign(x), dtypes=EVERY_FLOAT),
    Op("jax.lax.sign", lambda m, x: m.sign(x), dtypes=EVERY_REAL, bound=Bound.EXACT, promises_nan=True),
    _ieee("angle", _angle, keywords={"deg": st.just(True)}, result="real"),
    _ieee("real", lambda m, x: m.real(x), bound=Bound.EXACT, result="real"),
    _ieee("imag", lambda m, x: m.imag(x), bound=Bound.EXACT, result="real"),
    *also_named(_ieee("conjugate", lambda m, x: m.conj(x), bound=Bound.EXACT), "conj"),
    *also_named(_ieee("deg2rad", lambda m, x: x * (m.pi / 180)), "radians"),
    *also_named(_ieee("rad2deg", lambda m, x: x * (180 / m.pi)), "degrees"),
]

UNCOVERED = {
    f"jax.lax.{primitive}": f"reached through jax.numpy.{wrapper}"
    for primitive, wrapper in {
        **{name: name for name in ("abs", "add", "conj", "imag", "real", "reciprocal", "square")},
        "div": "divide",
        "mul": "multiply",
        "neg": "negative",
        "pow": "power",
        "sub": "subtract",
    }.items()
}
