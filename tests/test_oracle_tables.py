"""The catalogue's definitions agree with independent tables, read from the installed NumPy and SciPy.

Each test takes a seeded sample of rows. Set FUZZER_ALL_ROWS=1 to take them all.

SciPy's gsl.npz holds only Mathieu functions, which JAX does not have.
"""

import os
import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
import pytest
import scipy.special

from fuzzer.model import Spec
from fuzzer.ops.catalogue import find_op
from fuzzer.ops.meaning import meaning_of
from fuzzer.oracle.evaluation import WORKING_BITS, ExactEvaluation
from fuzzer.oracle.numbers import mp, nearest
from fuzzer.oracle.references import defined_by, jvp
from strategies import format_of

NUMPY_DATA = Path(np.__file__).parent / "_core" / "tests" / "data"
BOOST_DATA = Path(scipy.special.__file__).parent / "tests" / "data" / "boost.npz"
FLOAT64 = format_of("float64")


@pytest.fixture(autouse=True)
def _working_precision():
    # NumPy's tables hold signalling NaNs, which set the invalid flag when they are read.
    with mp.workprec(WORKING_BITS), np.errstate(invalid="ignore"):
        yield


def sample(rows, count):
    assert len(rows)
    chosen = np.random.default_rng(0).permutation(len(rows))
    return [rows[k] for k in (chosen if os.environ.get("FUZZER_ALL_ROWS") else chosen[:count])]


@cache
def reference_of(name, **kwargs):
    op = find_op(name)
    # The harmonics take only vectors, each element of which is one example.
    shape = (1,) if name.endswith("sph_harm_y") else ()
    specs = [Spec(shape, "int32" if op.operand(x).kind == "int" else "float64") for x in op.required]
    return meaning_of(op, op.required, specs, kwargs).split.core


def exact(reference, inputs, *, arb=False):
    negligible = mp.ldexp(FLOAT64.smallest_subnormal, -8)
    return ExactEvaluation(reference, list(map(np.asarray, inputs)), negligible, arb=arb).values[0]


def ulps(value, listed, fmt):
    """How many spacings lie between the exact value and the table's. 0 if it rounds to that."""
    if nearest(value, fmt) == listed or (mp.isnan(value) and np.isnan(listed)):
        return 0
    if not (mp.isfinite(value) and np.isfinite(listed)):
        return np.inf
    spacing = max(mp.ldexp(fmt.unit_roundoff, mp.mag(listed)) if listed else 0, fmt.smallest_subnormal)
    return float(abs(value - listed) / spacing)


NUMPY_OPS = [
    *(
        "sin",
        "cos",
        "tan",
        "arcsin",
        "arccos",
        "arctan",
        "sinh",
        "cosh",
        "tanh",
        "arcsinh",
        "arccosh",
        "arctanh",
    ),
    *("exp", "exp2", "expm1", "log", "log2", "log10", "log1p", "cbrt"),
]


def numpy_rows(name):
    """Each line is a dtype, the bits of an input and of its result, and a tolerance for NumPy's own code."""
    path = NUMPY_DATA / f"umath-validation-set-{name}.csv"
    if not path.exists():
        pytest.skip("this NumPy was installed without its test data")
    rows = []
    for line in path.read_text().splitlines():
        if line.startswith("np."):
            dtype, *patterns, _ = line.removeprefix("np.").split(",")
            fmt = format_of(dtype)
            x, y = np.array([int(bits, 16) for bits in patterns], f"uint{fmt.bits}").view(fmt.dtype)
            rows.append((fmt, x, float(y)))
    return rows


@pytest.mark.parametrize("name", NUMPY_OPS)
def test_numpys_tables(name):
    reference = reference_of(f"jnp.{name}")
    for fmt, x, listed in sample(numpy_rows(name), 50):
        assert ulps(exact(reference, [x]), listed, fmt) < 1, (fmt.name, x)


def at_row(m, f, *row):
    return f(*row)


@dataclass(frozen=True)
class Table:
    """Column `result` of the tables whose names match is `formula` of the op and the `inputs` columns."""

    op: str
    names: str
    inputs: tuple[int, ...]
    result: int
    formula: Callable = at_row
    keep: Callable = lambda *inputs: True
    derivative: bool = False


def as_erfcinv(m, ndtri, q):
    return -ndtri(q / 2) / m.sqrt(2)


def of_order(n):
    return {"formula": lambda m, f, _, x: f(x), "keep": lambda order, x: order == n}


GAMMA = "test_gamma_data_ipp-(near|factorials)"
BOOST = [
    Table("jnp.cbrt", "cbrt", (1,), 0),
    Table("jnp.log1p", "log1p_expm1", (0,), 1),
    Table("jnp.expm1", "log1p_expm1", (0,), 2),
    Table("jnp.sinc", "sinc", (0,), 1, lambda m, f, x: f(x / m.pi)),
    Table("jsp.stats.gamma.cdf", "igamma_(big|int|med|small)", (1, 0), 5),
    Table("jsp.stats.gamma.sf", "igamma_(big|int|med|small)", (1, 0), 3),
    Table("jsp.stats.beta.sf", "ibeta_(data|int|large|small)", (2, 0, 1), 6),
    Table("jnp.i0", "bessel_i_int", (0, 1), 2, **of_order(0)),
    *(
        Table(f"jsp.special.{op}", *rest)
        for op, *rest in [
            ("erf", "erf_(data|large|small)", (0,), 1),
            ("erfc", "erf_(data|large|small)", (0,), 2),
            ("erfcx", "erf_(data|large|small)", (0,), 2, lambda m, f, x: f(x) * m.exp(-x * x)),
            ("ndtr", "erf_(data|large|small)", (0,), 2, lambda m, f, x: 2 * f(-x * m.sqrt(2))),
            ("log_ndtr", "erf_(data|large|small)", (0,), 2, lambda m, f, x: 2 * m.exp(f(-x * m.sqrt(2)))),
            ("erfinv", "erf_inv", (0,), 1),
            ("ndtri", "erfc_inv_data", (0,), 1, as_erfcinv),
            # These inputs were rounded from a wider format: some to 0, and near 1 by enough to show.
            ("ndtri", "erfc_inv_big", (0,), 1, as_erfcinv, lambda q: 0 < q < 0.5),
            ("owens_t", "owens_t", (0, 1), 2),
            ("expi", "expinti", (0,), 1),
            ("exp1", "expint_1", (1,), 2),
            ("expn", "expint_(data|small)", (0, 1), 2),
            ("gamma", GAMMA, (0,), 1),
            ("gamma", "test_gamma_data_ipp-gammap1m1", (0,), 1, lambda m, f, x: f(1 + x) - 1),
            ("gammaln", GAMMA, (0,), 2),
            ("loggamma", GAMMA, (0,), 2, at_row, lambda x: x > 0),
            ("factorial", "test_gamma_data_ipp-factorials", (0,), 1, lambda m, f, x: f(x - 1)),
            ("digamma", "digamma", (0,), 1),
            ("polygamma", "digamma", (0,), 1, lambda m, f, x: f(0, x)),
            ("beta", "beta_", (0, 1), 2),
            ("betaln", "beta_", (0, 1), 2, lambda m, f, a, b: m.exp(f(a, b))),
            ("comb", "binomial_(data|large)", (0, 1), 2),
            ("poch", "tgamma_delta_ratio", (0, 1), 2, lambda m, f, x, step: 1 / f(x, step)),
            ("poch", "tgamma_delta_ratio", (0, 1), 3, lambda m, f, x, step: 1 / f(x, -step)),
            ("poch", "tgamma_ratio", (0, 1), 2, lambda m, f, a, b: f(b, a - b)),
            ("gammainc", "igamma_(big|int|med|small)", (0, 1), 5),
            ("gammaincc", "igamma_(big|int|med|small)", (0, 1), 3),
            ("betainc", "ibeta_(data|int|large|small)", (0, 1, 2), 5),
            ("zeta", "zeta", (0,), 1, lambda m, f, s: f(s, m.number(1)), lambda s: s > 1),
        ]
    ),
    *(
        Table(f"jsp.special.i{n}", names, (0, 1), 2, **of_order(n), derivative="prime" in names)
        for n in (0, 1)
        for names in ("bessel_i_int", "bessel_i_prime_int")
    ),
    *(
        Table(
            f"jsp.special.i{n}e",
            "bessel_i_int",
            (0, 1),
            2,
            lambda m, f, _, x: f(x) * m.exp(abs(x)),
            of_order(n)["keep"],
        )
        for n in (0, 1)
    ),
]


@cache
def boost_rows(names):
    if not BOOST_DATA.exists():
        pytest.skip("this SciPy was installed without its test data")
    with np.load(BOOST_DATA) as tables:
        return [row for name in sorted(tables) if re.match(names, name) for row in tables[name].tolist()]


def boost_cases(table):
    core = reference_of(table.op)
    reference = defined_by(lambda m, *row: table.formula(m, lambda *x: core(m, x)[0], *row), lanewise=True)
    if table.derivative:
        reference = jvp(reference, len(table.inputs) - 1)
    rows = [([row[k] for k in table.inputs], row[table.result]) for row in boost_rows(table.names)]
    return [(reference, x + [1.0] * table.derivative, listed) for x, listed in rows if table.keep(*x)]


@pytest.mark.parametrize("table", BOOST, ids=lambda table: f"{table.op}-{table.names}-{table.result}")
def test_boosts_tables(table):
    for reference, inputs, listed in sample(boost_cases(table), 8):
        assert ulps(exact(reference, inputs), listed, FLOAT64) < 1, inputs


def bessel_j_cases():
    """`bessel_jn` returns every order up to v."""
    cases = []
    for n, x, listed in boost_rows("bessel_j_int"):
        core = reference_of("jsp.special.bessel_jn", v=max(1, int(n)))
        cases.append((defined_by(lambda m, x, core=core, n=int(n): core(m, [x])[0][n], lanewise=False), [x], listed))
    return cases


def test_boosts_table_of_bessel_j():
    for reference, inputs, listed in sample(bessel_j_cases(), 12):
        assert ulps(exact(reference, inputs), listed, FLOAT64) < 1, inputs


def harmonic_cases():
    """Outside [0, pi], where the op is not defined, conventions for the sign of an odd order differ."""
    reference = reference_of("jsp.special.sph_harm_y", n_max=50)
    return [
        (reference, [np.int32(n), np.int32(order), theta, phi], complex(real, imaginary))
        for n, order, theta, phi, real, imaginary in boost_rows("spherical_harmonic")
        if 0 <= theta <= np.pi
    ]


def test_boosts_table_of_spherical_harmonics():
    for reference, inputs, listed in sample(harmonic_cases(), 12):
        value = exact(reference, inputs)
        assert max(ulps(value.real, listed.real, FLOAT64), ulps(value.imag, listed.imag, FLOAT64)) < 1, inputs
