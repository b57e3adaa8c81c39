"""The gamma function and its relatives, from jax.scipy.special and jax.lax."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from hypothesis import strategies as st

from fuzzer.ops.distribution import mostly, mostly_positive
from fuzzer.ops.record import REAL_AND_COMPLEX, Bound, Call, Op, Operand
from fuzzer.oracle.arithmetic import Arithmetic
from fuzzer.oracle.higher_functions import HURWITZ_ZETA, LOG_GAMMA, LOG_GAMMA_TERM, POCHHAMMER, POLYGAMMA
from fuzzer.oracle.incomplete import LOWER_BETA, LOWER_GAMMA, LOWER_GAMMA_SLOPE, UPPER_GAMMA
from fuzzer.oracle.numbers import Num
from strategies.domains import COUNT, NON_NEGATIVE, POSITIVE, PROBABILITY, Domain
from strategies.formats import Array
from strategies.shapes import shapes

# A positive parameter in which JAX declines to differentiate.
FIXED_SHAPE = Operand(POSITIVE, differentiable=False)


def log_gamma(m: Arithmetic, x: Num) -> Num:
    """As a term of a sum that may cancel."""
    return m.apply(LOG_GAMMA_TERM, x)


def log_beta(m: Arithmetic, a: Num, b: Num) -> Num:
    return log_gamma(m, a) + log_gamma(m, b) - log_gamma(m, a + b)


def log_choose(m: Arithmetic, chosen: Num, left: Num) -> Num:
    """The logarithm of (chosen + left)! / (chosen! left!)."""
    return log_gamma(m, chosen + left + 1) - log_gamma(m, chosen + 1) - log_gamma(m, left + 1)


def _gamma(m: Arithmetic, x: Num) -> Num:
    return m.gamma(x) if m.is_complex(x) else m.where(x == 0, lambda: 1 / x, lambda: m.gamma(x))


def _gammasgn(m: Arithmetic, x: Num) -> Num:
    floor = m.floor(x)
    between_poles = m.where(x == floor, m.nan, lambda: m.cospi(floor))
    return m.where(x >= 0, m.where(m.signbit(x), -1, 1), between_poles)


def _beta(m: Arithmetic, a: Num, b: Num) -> Num:
    # The sign of a reciprocal gamma is 0 at a pole.
    sign = _gammasgn(m, a) * _gammasgn(m, b) * m.where(a + b > 0, 1, lambda: m.sign(m.sinpi(a + b)))
    return sign * m.exp(log_beta(m, a, b))


def _comb(m: Arithmetic, n: Num, k: Num, repetition: bool = False) -> Num:
    left = n - 1 if repetition else n - k
    count = m.where((k < 0) | (left < 0), 0, lambda: m.exp(log_choose(m, k, left)))
    if repetition:
        # The docstring's zeros are for calls without repetition, and SciPy's values differ from them.
        count = m.where((k < 0) | ((n < 1) & (n != 0)), m.nan, count)
    # There is one way to choose nothing, even from nothing.
    return m.where((k == 0) & (n >= 0), 1, count)


def _enough_to_choose_from(operands: dict[str, Array], _: Mapping[str, Any]) -> dict[str, Array]:
    n, k = operands["n"], operands["k"]
    return {"n": mostly(abs(n) + abs(k), n), "k": mostly(abs(k), k)}


def _multigammaln(m: Arithmetic, a: Num, *, d: int) -> Num:
    return m.sum(m.gammaln(a - m.numbers(np.arange(d) / 2))) + m.log(m.pi) * (d * (d - 1) / 4)


def _with_dimension(budget: int) -> st.SearchStrategy[Call]:
    return st.builds(lambda shape, d: Call({"a": shape}, {"d": d}), shapes(max_size=budget), st.integers(1, 8))


def _off_the_lower_edge(x: Any) -> Any:
    """mpmath has no -0.0 to tell the lower edge of the branch cut from the upper."""
    return (np.real(x) > 0) | (np.imag(x) != 0) | ~np.signbit(np.imag(x))


def _sample_slope(m: Arithmetic, a: Num, x: Num) -> Num:
    """How a gamma variate x moves with the shape, at a fixed quantile."""
    return -m.apply(LOWER_GAMMA_SLOPE, a, x) * m.exp(log_gamma(m, a) + x - (a - 1) * m.log(x))


_INCOMPLETE = {"a": POSITIVE, "x": NON_NEGATIVE}

OPS = [
    Op("jax.scipy.special.gamma", _gamma, dtypes=REAL_AND_COMPLEX, promises_nan=True),
    Op("jax.scipy.special.gammaln", lambda m, x: m.gammaln(x)),
    Op("jax.scipy.special.gammasgn", _gammasgn, bound=Bound.EXACT, promises_nan=True),
    Op(
        "jax.scipy.special.loggamma",
        lambda m, x: m.apply(LOG_GAMMA, x),
        dtypes=REAL_AND_COMPLEX,
        requires=_off_the_lower_edge,
        prepare=mostly_positive,
    ),
    Op("jax.scipy.special.factorial", lambda m, n: m.where(n < 0, 0, lambda: m.gamma(n + 1))),
    Op("jax.scipy.special.comb", _comb, keywords={"repetition": st.just(True)}, prepare=_enough_to_choose_from),
    Op("jax.scipy.special.poch", lambda m, z, count: m.apply(POCHHAMMER, z, count)),
    Op("jax.scipy.special.beta", _beta),
    Op("jax.scipy.special.betaln", log_beta),
    Op(
        "jax.scipy.special.multigammaln",
        _multigammaln,
        {"a": POSITIVE},
        calls=_with_dimension,
        cores=(0,),
        # The integral that defines it converges only there.
        requires=lambda a, d: a > (d - 1) / 2,
        prepare=lambda operands, keywords: {"a": operands["a"] + (keywords["d"] - 1) / 2},
    ),
    Op("jax.scipy.special.digamma", lambda m, x: m.digamma(x)),
    Op("jax.scipy.special.polygamma", lambda m, n, x: m.apply(POLYGAMMA, n, x), {"n": Operand(COUNT, "int")}),
    # The documented series converges for x > 1, and has real terms for q > 0.
    Op(
        "jax.scipy.special.zeta",
        lambda m, x, q: m.apply(HURWITZ_ZETA, x, q),
        {"x": Domain(1.0, open=True), "q": POSITIVE},
    ),
    Op("jax.scipy.special.gammainc", lambda m, a, x: m.apply(LOWER_GAMMA, a, x), _INCOMPLETE),
    Op("jax.scipy.special.gammaincc", lambda m, a, x: m.apply(UPPER_GAMMA, a, x), _INCOMPLETE),
    Op(
        "jax.scipy.special.betainc",
        lambda m, a, b, x: m.apply(LOWER_BETA, a, b, x),
        {"a": FIXED_SHAPE, "b": FIXED_SHAPE, "x": PROBABILITY},
    ),
    Op(
        "jax.lax.igamma_grad_a",
        lambda m, a, x: m.apply(LOWER_GAMMA_SLOPE, a, x),
        {"a": FIXED_SHAPE, "x": Operand(NON_NEGATIVE, differentiable=False)},
    ),
    Op("jax.lax.random_gamma_grad", _sample_slope, {"a": FIXED_SHAPE, "x": FIXED_SHAPE}),
]

UNCOVERED = {
    "jax.scipy.special.bernoulli": "creates an array",
    **{
        f"jax.lax.{primitive}": f"checked through jax.scipy.special.{wrapper}, which calls it"
        for primitive, wrapper in {
            "betainc": "betainc",
            "digamma": "digamma",
            "igamma": "gammainc",
            "igammac": "gammaincc",
            "lgamma": "gammaln",
            "polygamma": "polygamma",
            "zeta": "zeta",
        }.items()
    },
}
