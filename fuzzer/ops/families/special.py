"""jax.scipy.special, apart from the gamma function's relatives and the ops that work along an axis."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from hypothesis import strategies as st

from fuzzer.ops.distribution import log_tail, mostly_positive
from fuzzer.ops.record import REAL_AND_COMPLEX, WIDE_REAL, Call, Op, Operand
from fuzzer.oracle import higher_functions as higher
from fuzzer.oracle.arithmetic import Arithmetic
from fuzzer.oracle.numbers import Num
from strategies.domains import COUNT, NON_NEGATIVE, POSITIVE, PROBABILITY, Domain
from strategies.formats import Array
from strategies.shapes import shapes, sides

_MAX_DEGREE = 24


def xlogy(m: Arithmetic, x: Num, y: Num) -> Num:
    return m.where(x == 0, 0, lambda: x * m.log(y))


def xlog1py(m: Arithmetic, x: Num, y: Num) -> Num:
    return m.where(x == 0, 0, lambda: x * m.log1p(y))


def expit(m: Arithmetic, x: Num) -> Num:
    return 1 / (1 + m.exp(-x))


def logit(m: Arithmetic, x: Num) -> Num:
    return m.log(x / (1 - x))


def ndtr(m: Arithmetic, x: Num) -> Num:
    return m.erfc(-x / m.sqrt(2)) / 2


def ndtri(m: Arithmetic, p: Num) -> Num:
    return -m.sqrt(2) * m.erfcinv(2 * p)


def log_ndtr(m: Arithmetic, x: Num, series_order: int = 3) -> Num:
    return log_tail(m, ndtr(m, x), lambda: ndtr(m, -x))


def _box_cox(m: Arithmetic, logarithm: Num, power: Num) -> Num:
    return logarithm * m.apply(higher.EXPREL, power * logarithm)


def _rel_entr(m: Arithmetic, p: Num, q: Num) -> Num:
    return m.where((p < 0) | (q < 0), m.inf, lambda: xlogy(m, p, p / abs(q)))


def _kl_div(m: Arithmetic, p: Num, q: Num) -> Num:
    return m.where((p < 0) | (q < 0), m.inf, lambda: _rel_entr(m, p, q) + (q - p))


def _bessel_jn(m: Arithmetic, z: Num, *, v: int, n_iter: int = 50) -> Num:
    return m.apply(higher.BESSEL_J, m.numbers(np.arange(v + 1)), z)


def _with_order(budget: int) -> st.SearchStrategy[Call]:
    points = shapes(max_size=max(1, budget // 8))
    return st.builds(lambda shape, v: Call({"z": shape}, {"v": v}), points, st.integers(1, 12))


def _spherical_harmonic(m: Arithmetic, n: Num, order: Num, theta: Num, phi: Num, *, n_max: int) -> Num:
    degree, size = int(n), abs(int(order))
    if size > degree:
        return m.nan
    # The associated Legendre function, upward in degree from its closed form at degree = order.
    before, legendre = 0, m.number(math.prod(range(1, 2 * size, 2))) * m.sin(theta) ** size
    for k in range(size, degree):
        before, legendre = (
            legendre,
            ((2 * k + 1) * m.cos(theta) * legendre - (k + size) * before) / (k - size + 1),
        )
    norm = m.sqrt((2 * degree + 1) / (4 * m.pi * m.number(math.perm(degree + size, 2 * size))))
    return (-1) ** max(int(order), 0) * norm * legendre * m.exp(phi * m.number(1j) * int(order))


def _harmonics(budget: int) -> st.SearchStrategy[Call]:
    return st.builds(
        lambda side, n_max: Call(dict.fromkeys(("n", "order", "theta", "phi"), (side,)), {"n_max": n_max}),
        sides(max_side=min(budget, 70)),
        st.sampled_from((2, 5, _MAX_DEGREE)),
    )


def _valid_indices(operands: dict[str, Array], keywords: Mapping[str, Any]) -> dict[str, Array]:
    n = operands["n"] % (keywords["n_max"] + 1)
    return {"n": n, "order": np.fmod(operands["order"], n + 1)}


_FROM_MINUS_ONE = Domain(-1.0)

OPS = [
    Op("jax.scipy.special.erf", lambda m, x: m.erf(x)),
    Op("jax.scipy.special.erfc", lambda m, x: m.erfc(x)),
    Op("jax.scipy.special.erfinv", lambda m, x: m.erfinv(x), {"x": Domain(-1.0, 1.0)}),
    Op("jax.scipy.special.erfcx", lambda m, x: m.apply(higher.ERFCX, x), dtypes=REAL_AND_COMPLEX),
    Op(
        "jax.scipy.special.wofz",
        lambda m, z: m.apply(higher.ERFCX, z * m.number(-1j)),
        dtypes=REAL_AND_COMPLEX,
        result="complex",
    ),
    Op("jax.scipy.special.dawsn", lambda m, x: m.apply(higher.DAWSON, x)),
    Op(
        "jax.scipy.special.fresnel",
        lambda m, x: (m.apply(higher.FRESNEL_S, x), m.apply(higher.FRESNEL_C, x)),
    ),
    Op("jax.scipy.special.owens_t", lambda m, h, a: m.apply(higher.OWENS_T, h, a)),
    Op("jax.scipy.special.ndtr", ndtr, dtypes=WIDE_REAL),
    Op("jax.scipy.special.ndtri", ndtri, {"p": PROBABILITY}, WIDE_REAL),
    Op(
        "jax.scipy.special.log_ndtr",
        log_ndtr,
        dtypes=WIDE_REAL,
        keywords={"series_order": st.sampled_from((0, 1, 5, 10, 30))},
    ),
    Op("jax.scipy.special.cosm1", lambda m, x: -2 * m.sin(x / 2) ** 2),
    Op("jax.scipy.special.expit", expit),
    Op("jax.scipy.special.logit", logit, {"x": PROBABILITY}),
    Op("jax.scipy.special.xlogy", xlogy, {"y": NON_NEGATIVE}),
    Op("jax.scipy.special.xlog1py", xlog1py, {"y": _FROM_MINUS_ONE}),
    Op("jax.scipy.special.entr", lambda m, x: m.where(x < 0, -m.inf, lambda: -xlogy(m, x, x)), prepare=mostly_positive),
    Op("jax.scipy.special.rel_entr", _rel_entr, prepare=mostly_positive),
    Op("jax.scipy.special.kl_div", _kl_div, prepare=mostly_positive),
    Op("jax.scipy.special.boxcox", lambda m, x, lmbda: _box_cox(m, m.log(x), lmbda), {"x": POSITIVE}),
    Op(
        "jax.scipy.special.boxcox1p",
        lambda m, x, lmbda: _box_cox(m, m.log1p(x), lmbda),
        {"x": Domain(-1.0, open=True)},
    ),
    Op("jax.scipy.special.expi", lambda m, x: m.apply(higher.EI, x)),
    Op("jax.scipy.special.exp1", lambda m, x: m.apply(higher.EN, 1, x), {"x": NON_NEGATIVE}),
    # SciPy's expn, which this implements, takes whole orders.
    Op("jax.scipy.special.expn", lambda m, n, x: m.apply(higher.EN, n, x), {"n": COUNT, "x": NON_NEGATIVE}),
    Op("jax.scipy.special.sici", lambda m, x: (m.apply(higher.SI, x), m.apply(higher.CI, x)), prepare=mostly_positive),
    Op(
        "jax.scipy.special.spence",
        lambda m, x: m.apply(higher.SPENCE, x),
        dtypes=WIDE_REAL,
        promises_nan=True,
        prepare=mostly_positive,
    ),
    Op("jax.scipy.special.i0", lambda m, x: m.besseli(0, abs(x))),
    Op("jax.scipy.special.i1", lambda m, x: m.sign(x) * m.besseli(1, abs(x))),
    Op("jax.scipy.special.i0e", lambda m, x: m.apply(higher.I0_SCALED, x)),
    Op("jax.scipy.special.i1e", lambda m, x: m.apply(higher.I1_SCALED, x)),
    Op(
        "jax.scipy.special.bessel_jn",
        _bessel_jn,
        keywords={"n_iter": st.sampled_from((30, 100))},
        calls=_with_order,
        cores=(0,),
        # With the orders last, each point is an example of its own.
        template="jax.numpy.moveaxis(jax.scipy.special.bessel_jn({z}, {keywords}), 0, -1)",
    ),
    # The docstrings of these two accept only positive inputs, and the second series diverges past 1. Their
    # warning about "high values" names no limit to stay within, so it excuses nothing.
    Op(
        "jax.scipy.special.hyp1f1",
        lambda m, a, b, x: m.apply(higher.HYP1F1, a, b, x),
        dict.fromkeys("abx", NON_NEGATIVE),
        # b = 0 is a pole, apart from the docstring's convention for a = b = 0.
        requires=lambda a, b, x: (b != 0) | (a == 0),
    ),
    Op(
        "jax.scipy.special.hyp2f1",
        lambda m, a, b, c, x: m.apply(higher.HYP2F1, a, b, c, x),
        {"a": NON_NEGATIVE, "b": NON_NEGATIVE, "c": POSITIVE, "x": PROBABILITY},
    ),
    # The ranges of the indices and angles are the docstring's.
    Op(
        "jax.scipy.special.sph_harm_y",
        _spherical_harmonic,
        {
            "n": Operand(Domain(0, _MAX_DEGREE, whole=True), "int"),
            "order": Operand(Domain(-_MAX_DEGREE, _MAX_DEGREE, whole=True), "int"),
            "theta": Domain(0.0, math.pi),
            "phi": Domain(0.0, 2 * math.pi),
        },
        WIDE_REAL,
        calls=_harmonics,
        cores=(0, 0, 0, 0),
        result="complex",
        requires=lambda n, order, theta, phi, n_max: (abs(order) <= n) & (n <= n_max),
        prepare=_valid_indices,
    ),
]

UNCOVERED = {
    f"jax.lax.{primitive}": f"checked through jax.scipy.special.{wrapper}, which calls it"
    for primitive, wrapper in {
        "bessel_i0e": "i0e",
        "bessel_i1e": "i1e",
        "erf": "erf",
        "erfc": "erfc",
        "erf_inv": "erfinv",
    }.items()
}
