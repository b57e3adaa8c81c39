"""Exponentials, logarithms, roots, and the circular and hyperbolic functions of jax.numpy."""

from fuzzer.ops.record import REAL_AND_COMPLEX, Op
from fuzzer.oracle.arithmetic import Arithmetic
from fuzzer.oracle.numbers import Num
from strategies.domains import NON_NEGATIVE, REALS, Domain

UNIT_INTERVAL = Domain(-1, 1)


def _standard(name: str, function: str, domain: Domain = REALS, aliases: tuple[str, ...] = ()) -> Op:
    """A function of IEEE 754, clause 9.2, which is NaN outside its real domain."""
    return Op(
        f"jax.numpy.{name}",
        lambda m, x: getattr(m, function)(x),
        {"x": domain},
        REAL_AND_COMPLEX,
        aliases=aliases,
        promises_nan=True,
    )


def _sinc(m: Arithmetic, x: Num) -> Num:
    return m.where(x == 0, 1, lambda: m.sinpi(x) / (m.pi * x))


OPS = [
    *(_standard(name, name) for name in ("exp", "expm1", "sin", "cos", "tan", "sinh", "cosh", "tanh")),
    _standard("log", "log", NON_NEGATIVE),
    _standard("log1p", "log1p", Domain(-1)),
    _standard("sqrt", "sqrt", NON_NEGATIVE),
    _standard("arcsin", "asin", UNIT_INTERVAL),
    _standard("arccos", "acos", UNIT_INTERVAL),
    _standard("arctan", "atan"),
    _standard("arcsinh", "asinh"),
    _standard("arccosh", "acosh", Domain(1)),
    _standard("arctanh", "atanh", UNIT_INTERVAL),
    Op("jax.numpy.sinc", _sinc, dtypes=REAL_AND_COMPLEX),
]
