"""Exponentials, logarithms, roots, and the circular and hyperbolic functions."""

from collections.abc import Callable

from fuzzer.ops.families.arithmetic import EVERY_FLOAT, EVERY_REAL, also_named, quotient
from fuzzer.ops.record import Op
from fuzzer.oracle.arithmetic import Arithmetic
from fuzzer.oracle.numbers import Num
from strategies.domains import NON_NEGATIVE, REALS, Domain

UNIT_INTERVAL = Domain(-1, 1)


def _standard(
    name: str, function: str | Callable[..., Num], domain: Domain = REALS, aliases: tuple[str, ...] = ()
) -> Op:
    """A function of IEEE 754, clause 9.2, which is NaN outside its real domain."""
    return Op(
        f"jax.numpy.{name}",
        function if callable(function) else lambda m, x: getattr(m, function)(x),
        {"x": domain},
        EVERY_FLOAT,
        aliases=aliases,
        promises_nan=True,
    )


def _inverse(name: str, domain: Domain = REALS) -> list[Op]:
    """An inverse function, under its NumPy name and its array API name."""
    return also_named(_standard(f"arc{name}", f"a{name}", domain), f"a{name}")


def _sinc(m: Arithmetic, x: Num) -> Num:
    return m.where(x == 0, 1, lambda: m.sinpi(x) / (m.pi * x))


def _rsqrt(m: Arithmetic, x: Num) -> Num:
    # A zero is its own root, sign and all.
    return quotient(m, m.number(1), m.where(x == 0, x, lambda: m.sqrt(x)))


def _log_of_sum(m: Arithmetic, x: Num, y: Num, log_base: Num) -> Num:
    """The principal logarithm of base^x + base^y."""
    x_leads = m.real(x) >= m.real(y)
    larger, smaller = m.where(x_leads, x, y), m.where(x_leads, y, x)
    # Equal infinities have no difference.
    gap = m.where(x == y, 0, smaller - larger)
    result = larger + m.log1p(m.exp(gap * log_base)) / log_base
    if not m.is_complex(result):
        return result
    period = 2 * m.pi / log_base
    return result - 1j * period * m.rint(m.imag(result) / period)


def logaddexp(m: Arithmetic, x: Num, y: Num) -> Num:
    return _log_of_sum(m, x, y, 1)


OPS = [
    *(_standard(name, name) for name in ("exp", "expm1", "sin", "cos", "tan", "sinh", "cosh")),
    _standard("tanh", "tanh", aliases=("jax.nn.tanh",)),
    _standard("exp2", lambda m, x: m.power(2, x)),
    _standard("log", "log", NON_NEGATIVE),
    _standard("log2", lambda m, x: m.log(x) / m.log(2), NON_NEGATIVE),
    _standard("log10", lambda m, x: m.log(x) / m.log(10), NON_NEGATIVE),
    _standard("log1p", "log1p", Domain(-1)),
    Op("jax.numpy.logaddexp", logaddexp, dtypes=EVERY_FLOAT),
    Op("jax.numpy.logaddexp2", lambda m, x, y: _log_of_sum(m, x, y, m.log(2)), dtypes=EVERY_FLOAT),
    _standard("sqrt", "sqrt", NON_NEGATIVE),
    Op("jax.numpy.cbrt", lambda m, x: m.cbrt(x), dtypes=EVERY_REAL, promises_nan=True),
    Op("jax.lax.rsqrt", _rsqrt, {"x": NON_NEGATIVE}, EVERY_FLOAT, promises_nan=True),
    *_inverse("sin", UNIT_INTERVAL),
    *_inverse("cos", UNIT_INTERVAL),
    *_inverse("tan"),
    *_inverse("sinh"),
    *_inverse("cosh", Domain(1)),
    *_inverse("tanh", UNIT_INTERVAL),
    # JAX takes complex operands too, but does not say which branch it means.
    *also_named(Op("jax.numpy.arctan2", lambda m, y, x: m.atan2(y, x), dtypes=EVERY_REAL, promises_nan=True), "atan2"),
    Op("jax.numpy.sinc", _sinc, dtypes=EVERY_FLOAT),
    Op("jax.numpy.i0", lambda m, x: m.besseli(0, abs(x)), dtypes=EVERY_REAL),
]

UNCOVERED = {
    f"jax.lax.{name}": f"reached through jax.numpy.{name}"
    for name in (
        *("exp", "exp2", "expm1", "log", "log1p", "sqrt", "cbrt", "sin", "cos", "tan", "sinh", "cosh", "tanh"),
        *("asin", "acos", "atan", "atan2", "asinh", "acosh", "atanh"),
    )
}
