"""Special functions: the primitives, and the functions that JAX writes as polynomials inside named calls."""

from collections.abc import Callable, Sequence

from fuzzer.graph.arrays import times
from fuzzer.graph.steps import Linear, Rule, Step
from fuzzer.ops.families.special_gamma import log_beta
from fuzzer.oracle.arithmetic import Arithmetic
from fuzzer.oracle.higher_functions import HURWITZ_ZETA, I0_SCALED, I1_SCALED, POLYGAMMA
from fuzzer.oracle.incomplete import LOWER_GAMMA_SLOPE
from fuzzer.oracle.numbers import Num
from fuzzer.tracing.rules.elementwise import BY_DIFFERENCES, Slope, defined, elementwise
from strategies.formats import Array


def _special(name: str, *slopes: Slope) -> Rule:
    return elementwise(f"jsp.special.{name}", *slopes)


def _bell(m: Arithmetic, x: Num) -> Num:
    """The slope of erf."""
    return 2 * m.exp(-x * x) / m.sqrt(m.pi)


def _normal_density(m: Arithmetic, x: Num) -> Num:
    return m.exp(-x * x / 2) / m.sqrt(2 * m.pi)


def _gamma_density(m: Arithmetic, y: Num, a: Num, x: Num) -> Num:
    return m.exp(times(m, a - 1, m.log(x)) - x - m.gammaln(a))


def _beta_density(m: Arithmetic, y: Num, a: Num, b: Num, x: Num) -> Num:
    return m.exp(times(m, a - 1, m.log(x)) + times(m, b - 1, m.log1p(-x)) - log_beta(m, a, b))


def _i1e_slope(m: Arithmetic, y: Num, x: Num) -> Num:
    return m.where(x == 0, 0.5, m.apply(I0_SCALED, x) - y * (m.sign(x) + 1 / x))


def _log_ndtr_slope(m: Arithmetic, y: Num, x: Num) -> Num:
    return m.sqrt(2 / m.pi) / defined("jsp.special.erfcx")(m, -x / m.sqrt(2))


def _frexp_slopes(m: Arithmetic, step: Step, operands: Sequence[Array], results: Sequence[Array]) -> Linear:
    scale = m.power(2, -results[1])
    return Linear(lambda tangents: [tangents[0] * scale, None], lambda cotangents, _: [cotangents[0] * scale])


def _frexp(m: Arithmetic, step: Step, x: Array) -> tuple[Num, Num]:
    mantissa, exponent = defined("jnp.frexp")(m, x[()])
    return mantissa, m.where(m.isfinite(x), exponent, 0)


RULES = {
    "erf": _special("erf", lambda m, y, x: _bell(m, x)),
    "erfc": _special("erfc", lambda m, y, x: -_bell(m, x)),
    "erf_inv": _special("erfinv", lambda m, y, x: 1 / _bell(m, y)),
    "lgamma": _special("gammaln", lambda m, y, x: m.digamma(x)),
    "digamma": _special("digamma", lambda m, y, x: m.apply(POLYGAMMA, 1, x)),
    "polygamma": _special("polygamma", 0, lambda m, y, n, x: m.apply(POLYGAMMA, n + 1, x)),
    "zeta": _special("zeta", BY_DIFFERENCES, lambda m, y, s, q: -s * m.apply(HURWITZ_ZETA, s + 1, q)),
    "igamma": _special("gammainc", lambda m, y, a, x: m.apply(LOWER_GAMMA_SLOPE, a, x), _gamma_density),
    "igammac": _special(
        "gammaincc", lambda m, y, a, x: -m.apply(LOWER_GAMMA_SLOPE, a, x), lambda *given: -_gamma_density(*given)
    ),
    "igamma_grad_a": elementwise("lax.igamma_grad_a", BY_DIFFERENCES, BY_DIFFERENCES),
    "random_gamma_grad": elementwise("lax.random_gamma_grad", BY_DIFFERENCES, BY_DIFFERENCES),
    "regularized_incomplete_beta": _special("betainc", BY_DIFFERENCES, BY_DIFFERENCES, _beta_density),
    "bessel_i0e": _special("i0e", lambda m, y, x: m.apply(I1_SCALED, x) - m.sign(x) * y),
    "bessel_i1e": _special("i1e", _i1e_slope),
}

_ONE_SLOPE: dict[str, Callable[..., Num] | None] = {
    "ndtr": lambda m, y, x: _normal_density(m, x),
    "ndtri": lambda m, y, x: 1 / _normal_density(m, y),
    "log_ndtr": _log_ndtr_slope,
    "gamma": lambda m, y, x: y * m.digamma(x),
    "expi": lambda m, y, x: m.exp(x) / x,
    "erfcx": BY_DIFFERENCES,
    "dawsn": BY_DIFFERENCES,
    "spence": BY_DIFFERENCES,
}
# By name: the number of operands, and the rule.
FUNCTIONS_IN_JAX: dict[str, tuple[int, Rule]] = {
    **{name: (1, _special(name, slope)) for name, slope in _ONE_SLOPE.items()},
    "erfcinv": (1, elementwise(lambda m, x: m.erfcinv(x), lambda m, y, x: -1 / _bell(m, y))),
    "betaln": (
        2,
        _special(
            "betaln",
            lambda m, y, a, b: m.digamma(a) - m.digamma(a + b),
            lambda m, y, a, b: m.digamma(b) - m.digamma(a + b),
        ),
    ),
    "rel_entr": (2, _special("rel_entr", lambda m, y, p, q: m.log(p / q) + 1, lambda m, y, p, q: -p / q)),
    "expn": (2, _special("expn", 0, BY_DIFFERENCES)),
    "sinc": (1, elementwise("jnp.sinc", BY_DIFFERENCES)),
    "signbit": (1, elementwise("jnp.signbit", rounds=False)),
    "ldexp": (2, elementwise("jnp.ldexp", lambda m, y, x, n: m.power(2, n), 0)),
    "frexp": (1, Rule(_frexp, _frexp_slopes, rounds=False)),
}
