"""The continuous distributions of one variable in jax.scipy.stats."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from fuzzer.ops.distribution import Distribution, mirrored, mostly, placed
from fuzzer.ops.families.special import expit, log_ndtr, logit, ndtr, ndtri, xlog1py, xlogy
from fuzzer.ops.families.special_gamma import log_beta, log_gamma
from fuzzer.ops.families.special_inverses import NDTRI_EXP
from fuzzer.ops.record import WIDE_REAL
from fuzzer.oracle.arithmetic import Arithmetic
from fuzzer.oracle.higher_functions import ERFCX, EXPREL, I0_SCALED
from fuzzer.oracle.incomplete import LOWER_BETA, LOWER_GAMMA, UPPER_BETA, UPPER_GAMMA
from fuzzer.oracle.numbers import Num
from strategies.domains import NON_NEGATIVE, POSITIVE, REALS, Domain
from strategies.formats import Array

_DENSITIES = "pdf logpdf"
_TAILS = "cdf logcdf sf logsf"
_ALL = f"{_DENSITIES} {_TAILS}"
_HALF_LINE = (0, math.inf)


def _cauchy_cdf(m: Arithmetic, z: Num) -> Num:
    return m.atan2(1, -z) / m.pi


def _cauchy_isf(m: Arithmetic, q: Num) -> Num:
    return m.cospi(q) / abs(m.sinpi(q))


def _gamma_log_density(m: Arithmetic, z: Num, a: Num) -> Num:
    return xlogy(m, a - 1, z) - z - log_gamma(m, a)


def _gumbel_sf(m: Arithmetic, z: Num) -> Num:
    # Factoring out exp(-z) keeps it where it is too small for expm1's argument.
    rate = m.exp(-z)
    return m.where(z > 0, lambda: rate * m.apply(EXPREL, -rate), lambda: -m.expm1(-rate))


def _gennorm_cdf(m: Arithmetic, z: Num, beta: Num) -> Num:
    power = m.power(abs(z), beta)
    # Where the power underflows in float64, its root does not.
    beyond = m.where(
        power == 0, lambda: 1 - abs(z) * m.rgamma(1 + 1 / beta), lambda: m.apply(UPPER_GAMMA, 1 / beta, power)
    )
    return m.where(z < 0, beyond / 2, 1 - beyond / 2)


def _von_mises_log_density(m: Arithmetic, z: Num, kappa: Num) -> Num:
    exponent = kappa - abs(kappa) - 2 * kappa * m.sin(z / 2) ** 2
    return exponent - m.log(2 * m.pi * m.apply(I0_SCALED, kappa))


def _wrapped_cauchy_log_density(m: Arithmetic, z: Num, c: Num) -> Num:
    density = (1 - c) * (1 + c) / (2 * m.pi * ((1 - c) ** 2 + 4 * c * m.sin(z / 2) ** 2))
    return m.where(z > 2 * m.pi, -m.inf, m.log(density))


def _normal_mass(m: Arithmetic, low: Num, high: Num) -> tuple[Num, Num]:
    """(s, c), where s exp(-c^2 / 2) is the integral of exp(-t^2 / 2). Apart, c^2 cannot absorb log s."""
    near, far = m.where(high < 0, -high, low), m.where(high < 0, -low, high)
    root = m.sqrt(2)

    def in_the_tail() -> Num:
        decay = m.exp((near - far) * (near + far) / 2)
        return m.apply(ERFCX, near / root) - decay * m.apply(ERFCX, far / root)

    scaled = m.where(near > 1, in_the_tail, lambda: m.erf(far / root) - m.erf(near / root))
    return scaled * m.sqrt(m.pi / 2), m.where(near > 1, near, 0)


def _truncated_log_density(m: Arithmetic, z: Num, a: Num, b: Num) -> Num:
    mass, edge = _normal_mass(m, a, b)
    return m.where((z < a) | (z > b), -m.inf, (edge - z) * (edge + z) / 2 - m.log(mass))


def _truncated_cdf(m: Arithmetic, z: Num, a: Num, b: Num) -> Num:
    def inside() -> Num:
        (part, inner), (whole, outer) = _normal_mass(m, a, z), _normal_mass(m, a, b)
        return part / whole * m.exp((outer - inner) * (outer + inner) / 2)

    return m.where(z <= a, 0, lambda: m.where(z >= b, 1, inside))


def _truncated_quantile(m: Arithmetic, below: Num, above: Num, a: Num, b: Num) -> Num:
    """The point with these shares of the mass to either side. Each tail there is a weighted mean of the bounds'."""

    def log_of_tail(sign: Num) -> Num:
        terms = m.log(above) + log_ndtr(m, sign * a), m.log(below) + log_ndtr(m, sign * b)
        return m.maximum(*terms) + m.log1p(m.exp(-abs(terms[0] - terms[1])))

    def inside() -> Num:
        # Near the centre, only erf keeps the digits of a small result.
        central = above * m.erf(a / m.sqrt(2)) + below * m.erf(b / m.sqrt(2))
        sign = m.where(central < 0, 1, -1)
        return m.where(
            abs(central) < 0.5,
            lambda: m.sqrt(2) * m.erfinv(central),
            lambda: sign * m.apply(NDTRI_EXP, log_of_tail(sign)),
        )

    return m.where(below == 0, a, lambda: m.where(above == 0, b, inside))


def _ordered_bounds(operands: dict[str, Array], _: Mapping[str, Any]) -> dict[str, Array]:
    """Bounds in order, and of three operands with one shape, the point mostly between them."""
    x, a, b = operands.get("x"), operands["a"], operands["b"]
    if a.shape != b.shape:
        return {"a": -abs(a), "b": abs(b)}
    if x is None or x.shape != a.shape:
        return {"a": np.minimum(a, b), "b": np.maximum(a, b)}
    a, z, b = map(np.asarray, np.sort([x, a, b], axis=0))
    return {"a": a, "x": mostly(placed(z, operands), x), "b": b}


_BETA = Distribution(
    "beta",
    lambda m, z, a, b: xlogy(m, a - 1, z) + xlog1py(m, b - 1, -z) - log_beta(m, a, b),
    {"a": POSITIVE, "b": POSITIVE},
    (0, 1),
    cdf=lambda m, z, a, b: m.apply(LOWER_BETA, a, b, z),
    sf=lambda m, z, a, b: m.apply(UPPER_BETA, a, b, z),
)
_NORMAL = Distribution(
    "norm",
    lambda m, z: -(z * z + m.log(2 * m.pi)) / 2,
    cdf=ndtr,
    sf=mirrored(ndtr),
    ppf=ndtri,
    isf=lambda m, q: -ndtri(m, q),
)

OPS = [
    *_BETA.ops(_DENSITIES),
    *_BETA.ops(_TAILS, fixed_shapes=True),
    *_NORMAL.ops(_DENSITIES),
    *_NORMAL.ops(f"{_TAILS} ppf isf", dtypes=WIDE_REAL),
    *Distribution(
        "cauchy",
        lambda m, z: -m.log(m.pi) - m.log1p(z * z),
        cdf=_cauchy_cdf,
        sf=mirrored(_cauchy_cdf),
        ppf=lambda m, q: -_cauchy_isf(m, q),
        isf=_cauchy_isf,
    ).ops(f"{_ALL} ppf isf"),
    *Distribution(
        "chi2",
        lambda m, z, df: _gamma_log_density(m, z / 2, df / 2) - m.log(2),
        {"df": POSITIVE},
        _HALF_LINE,
        cdf=lambda m, z, df: m.apply(LOWER_GAMMA, df / 2, z / 2),
        sf=lambda m, z, df: m.apply(UPPER_GAMMA, df / 2, z / 2),
    ).ops(_ALL),
    *Distribution(
        "expon",
        lambda m, z: -z,
        support=_HALF_LINE,
        cdf=lambda m, z: -m.expm1(-z),
        sf=lambda m, z: m.exp(-z),
        logsf=lambda m, z: -z,
        ppf=lambda m, q: -m.log1p(-q),
    ).ops(f"{_ALL} ppf"),
    *Distribution(
        "gamma",
        _gamma_log_density,
        {"a": POSITIVE},
        _HALF_LINE,
        cdf=lambda m, z, a: m.apply(LOWER_GAMMA, a, z),
        sf=lambda m, z, a: m.apply(UPPER_GAMMA, a, z),
    ).ops(_ALL),
    *Distribution(
        "gennorm",
        lambda m, z, beta: m.log(beta / 2) - log_gamma(m, 1 / beta) - m.power(abs(z), beta),
        {"beta": POSITIVE},
        cdf=_gennorm_cdf,
        placement=(),
    ).ops(f"{_DENSITIES} cdf"),
    *Distribution(
        "gumbel_l",
        lambda m, z: z - m.exp(z),
        cdf=mirrored(_gumbel_sf),
        sf=lambda m, z: m.exp(-m.exp(z)),
        logsf=lambda m, z: -m.exp(z),
        ppf=lambda m, q: m.log(-m.log1p(-q)),
    ).ops(f"{_ALL} ppf"),
    *Distribution(
        "gumbel_r",
        lambda m, z: -z - m.exp(-z),
        cdf=lambda m, z: m.exp(-m.exp(-z)),
        sf=_gumbel_sf,
        logcdf=lambda m, z: -m.exp(-z),
        ppf=lambda m, q: -m.log(-m.log(q)),
    ).ops(f"{_ALL} ppf"),
    *Distribution(
        "laplace",
        lambda m, z: -abs(z) - m.log(2),
        cdf=lambda m, z: m.where(z < 0, lambda: m.exp(z) / 2, lambda: 1 - m.exp(-z) / 2),
    ).ops(f"{_DENSITIES} cdf"),
    *Distribution(
        "logistic",
        lambda m, z: -abs(z) - 2 * m.log1p(m.exp(-abs(z))),
        cdf=expit,
        sf=mirrored(expit),
        ppf=logit,
        isf=lambda m, q: -logit(m, q),
    ).ops(f"{_DENSITIES} cdf sf ppf isf"),
    *Distribution(
        "pareto",
        lambda m, z, b: m.log(b) - (b + 1) * m.log(z),
        {"b": POSITIVE},
        (1, math.inf),
        cdf=lambda m, z, b: -m.expm1(-b * m.log(z)),
        sf=lambda m, z, b: m.exp(-b * m.log(z)),
        logsf=lambda m, z, b: -b * m.log(z),
        # The docstring leaves out q = 1.
        ppf=lambda m, q, b: m.where(q < 1, lambda: m.exp(-m.log1p(-q) / b), m.nan),
    ).ops(f"{_ALL} ppf"),
    *Distribution(
        "t",
        lambda m, z, df: -log_beta(m, df / 2, 0.5) - (m.log(df) + (df + 1) * m.log1p(z * z / df)) / 2,
        {"df": POSITIVE},
    ).ops(_DENSITIES),
    *Distribution(
        "truncnorm",
        _truncated_log_density,
        {"a": REALS, "b": REALS},
        cdf=_truncated_cdf,
        sf=lambda m, z, a, b: _truncated_cdf(m, -z, -b, -a),
        ppf=lambda m, q, a, b: _truncated_quantile(m, q, 1 - q, a, b),
        isf=lambda m, q, a, b: _truncated_quantile(m, 1 - q, q, a, b),
    ).ops(f"{_ALL} ppf isf", dtypes=WIDE_REAL, requires=lambda x, a, b, **_: a < b, prepare=_ordered_bounds),
    *Distribution("uniform", lambda m, z: 0 * z, support=(0, 1), cdf=lambda m, z: z, ppf=lambda m, q: q).ops(
        f"{_DENSITIES} cdf ppf"
    ),
    # The density is periodic, so it has no limit.
    *Distribution("vonmises", _von_mises_log_density, {"kappa": NON_NEGATIVE}, placement=()).ops(
        _DENSITIES, requires=lambda x, kappa: ~np.isinf(x)
    ),
    *Distribution(
        "wrapcauchy", _wrapped_cauchy_log_density, {"c": Domain(0.0, 1.0, open=True)}, _HALF_LINE, placement=()
    ).ops(_DENSITIES),
]
