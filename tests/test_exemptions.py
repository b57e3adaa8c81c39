"""Each row of the table of exemptions from both sides: a result that it excuses, and one beside it that fails."""

from dataclasses import dataclass, field
from typing import Any

import jax.numpy as jnp
import numpy as np
import pytest
from jax.scipy.stats import multivariate_normal

import fuzzer
from fuzzer.verdict.exemptions import EXEMPTIONS

f16, f32, f64, fp8 = np.float16, np.float32, np.float64, jnp.float8_e4m3fn
nan, inf, TINY = np.nan, np.inf, np.finfo(f32).tiny


@dataclass
class Sides:
    fn: Any
    args: list
    excused: Any
    wrong: Any
    options: dict = field(default_factory=dict)

    def check(self, got):
        return fuzzer.check(self.fn, *self.args, got=got, **self.options)


@dataclass
class Neighbours:
    """For a row that permits any result: the same one is excused at `args`, and fails at `near`."""

    fn: Any
    args: list
    near: list
    got: Any
    options: dict = field(default_factory=dict)

    def check(self, args):
        return fuzzer.check(self.fn, *args, got=self.got, **self.options)


def keywords(**kwargs):
    return {"kwargs": kwargs}


def density(cov):
    return multivariate_normal.logpdf(f32([3, 4.01]), jnp.zeros(2), cov)


def repeated_scatter(dtype):
    return [np.full((1, 1), 2048, dtype), np.zeros(600, "int32"), np.ones((600, 1), dtype)]


GRAD = {"transform": "grad"}
SKEWED, UNIT = f32([[1, 1], [0, 1.01]]), f32([[1]])

RESULTS = {
    "flushed result": Sides("jnp.exp", [f32(-100)], 0, 1e-30),
    "flushed input": Sides("jnp.log", [f32(1e-41)], -inf, nan),
    "flushed step": Sides(lambda x: x * x * 16, [f32(1e-19)], 0, 1e-33),
    "flushed digits": Sides("jnp.fft.rfft", [f32([3e-37, 1e-37])], [4.1e-37, 2e-37], [1, 2e-37]),
    "ldexp": Sides("jnp.ldexp", [f16(1), np.int32(-18)], 0, 1),
    "saturation": Sides("jnp.astype", [f32(1000)], 448, -448, keywords(dtype="float8_e4m3fn")),
    "subnormal mantissa": Sides(
        "lax.reduce_precision", [f16(3.1e-5)], f16(3.1e-5), 1e-3, keywords(exponent_bits=8, mantissa_bits=1)
    ),
    "unfused product": Sides("jax.lax.fmuladd", [*f32([2e19, 2e19, -3e38])], inf, 0),
    "narrow scatter": Sides("lax.scatter_add", repeated_scatter(f16), [[2048]], [[-2048]], keywords(mode="clip")),
    "squarings": Sides("jsp.linalg.expm", [f32([[-60]])], [[nan]], [[1]], keywords(max_squarings=1)),
    "cancelling spectra": Sides(
        "jsp.linalg.solve_sylvester", [UNIT, -0.75 * UNIT, UNIT], [[nan]], [[5]], keywords(tol=1.0)
    ),
    "skewed eigenvectors": Sides(
        "jsp.linalg.solve_sylvester",
        [SKEWED, UNIT, f32([[3], [2.01]])],
        [[1.01], [1]],
        [[nan], [1]],
        keywords(method="eigen"),
    ),
    "fresnel": Sides("jsp.special.fresnel", [f32(20)], (0.5, 0.5), (0.6, 0.5)),
    "asymptotic series": Sides("jsp.special.log_ndtr", [f64(-21)], -224.4657158334, nan),
    "too few iterations": Sides("jsp.special.bessel_jn", [f32(80)], [0.5], [nan], keywords(v=0)),
    "poisson entropy": Sides("jsp.stats.poisson.entropy", [f64(1)], 1.30485, 1.305),
    "wrap-around": Sides("jnp.lcm", [np.int8(11), np.int8(13)], np.int8(-113), np.int8(127)),
    "spreading NaN": Sides("jax.nn.celu", [f32(1)], nan, 2, keywords(alpha=nan)),
    "pole": Sides("jsp.special.betaln", [f32(-9), f32(8.3)], nan, -3),
    "pole nearby": Sides("jsp.stats.beta.pdf", [f32(1), f32(1), f32(0.9)], inf, -inf, keywords(loc=2e-8)),
    "out of range": Sides("jnp.vander", [f32([1e20])], [[inf, inf, 1]], [[inf, 1e19, 1]], keywords(N=3)),
    "rounded count": Sides("jsp.stats.betabinom.logpmf", [*f32([1, 3e7, 1, 1])], -17.21671, -5, keywords(loc=-3e7)),
    "breakdown": Sides(density, [f32([[7, 3], [3, 1.2857144]])], nan, 1e30),
    "kink": Sides("jnp.abs", [f32(0)], nan, 1.5, GRAD),
    "kink elsewhere": Sides(lambda x: jnp.linalg.norm(x[1:] * x[0]), [f32([1, 0, 0])], [nan] * 3, [1, 0, 0], GRAD),
    "partial result": Sides("jnp.sum", [f32([3e38, 3e38, -3e38])], inf, 0),
    "no right digit": Sides(lambda x, y: x * x - y, [f32(1 + 2**-13), f32(1 + 2**-12)], 0, 1e-3),
}

INPUTS = {
    "non-finite input": Neighbours("jnp.linalg.inv", [f32([[inf]])], [f32([[2]])], [[7]]),
    "singular": Neighbours("jnp.linalg.inv", [f32([[1, 2], [2, 4]])], [f32([[1, 2], [2, 5]])], np.ones((2, 2))),
    "no derivative": Neighbours("jnp.sqrt", [f32(0)], [f32(1e-3)], 7, GRAD),
    "guarded infinity": Neighbours(lambda x: jnp.log(jnp.maximum(x, TINY)), [f32(0)], [f32(1e-3)], np.log(TINY)),
    "no value": Neighbours("jnp.corrcoef", [f32([1, 1])], [f32([1, 2])], 7),
    "outside the domain": Neighbours(
        "jsp.stats.multinomial.pmf",
        [np.int32([1, 1]), np.int32(2), f32([0.5, 0.6])],
        [np.int32([1, 1]), np.int32(2), f32([0.5, 0.5])],
        0,
    ),
    "complex infinity": Neighbours(
        lambda z: jnp.exp(-z.real).sum(), [np.complex64([inf, 1])], [np.complex64([1j, 1])], 7
    ),
    "vanishing divisor": Neighbours(lambda x: x[2] / x.sum(), [f64([1, -1, 1e-60])], [f64([1, -0.5, 1e-60])], 7.0),
    "beyond a norm": Neighbours(
        "jsp.linalg.expm", [f32([[99, 0], [0, 1]])], [f32([[9, 0], [0, 1]])], np.full((2, 2), nan)
    ),
    "undefined primal": Neighbours("jnp.corrcoef", [f32([1, 1])], [f32([1, 2])], [7, 7], GRAD),
    "discontinuity": Neighbours(
        "jsp.stats.mode", [f32([0.9, 1, 1])], [f32([0.9, 1, 2])], [0, 1, 0], {**GRAD, "output": 0}
    ),
    "singular factors": Neighbours(
        "jsp.linalg.lu",
        [f32([[1, 1], [0.5, 0.501]])],
        [f32([[1, 1], [0.5, 3]])],
        np.full((2, 2), nan),
        {"transform": "vjp(vjp)"},
    ),
    "primal overflow": Neighbours("jnp.multiply", [f32(1e30), f32(1e30)], [f32(1), f32(1e30)], nan, GRAD),
}

# These need another backend or a chosen cotangent, and have their two sides in test_verdicts.
# A generated program has those of "undefined step" and "as written" in test_programs and test_programs_transformed.
ELSEWHERE = {"reduced products", "own sides", "undefined step", "as written"}


def assert_excused(result, name):
    row = EXEMPTIONS[name]
    assert (result.verdict, row.reason in result.reason) == (row.verdict, True), result.report


def test_no_row_is_without_a_test():
    assert {*RESULTS, *INPUTS, *ELSEWHERE} == set(EXEMPTIONS)


@pytest.mark.parametrize(("name", "sides"), RESULTS.items(), ids=RESULTS)
def test_a_row_permits_its_own_result_and_no_other(name, sides):
    assert_excused(sides.check(sides.excused), name)
    assert sides.check(sides.wrong).failed


@pytest.mark.parametrize(("name", "sides"), INPUTS.items(), ids=INPUTS)
def test_a_row_applies_to_its_own_inputs_and_no_others(name, sides):
    assert_excused(sides.check(sides.args), name)
    assert sides.check(sides.near).failed


@pytest.mark.parametrize("awkward", [1e-40, -0.0, 0.0, -inf])
def test_an_awkward_element_excuses_none_of_the_others(awkward):
    x = f32([awkward, 1, 2, 3])
    healthy = fuzzer.check("jnp.sqrt", x)
    got = healthy.got * f32([1, 1, 1.001, 1])
    spoiled = fuzzer.check("jnp.sqrt", x, got=got)
    assert not healthy.failed
    assert (spoiled.severity, spoiled.counts["fail"]) == ("high", 1)


def test_the_docstring_of_ldexp_says_nothing_of_its_derivative():
    assert fuzzer.check("jnp.ldexp", f16(3e-6), np.int32(8), transform="grad", got=0).failed


def test_a_complex_overflow_is_no_pass():
    assert fuzzer.check("jnp.square", np.complex64(1e30 + 1j)).verdict == "ill-posed"


@pytest.mark.parametrize(("excess", "verdict"), [(1e-9, "ill-posed"), (1e-3, "fail")])
def test_a_mask_may_give_its_infinity_only_where_rounding_can_tip_the_comparison(excess, verdict):
    masked = fuzzer.check(lambda x, y: jnp.where(x + y > 0.7, x, -inf), f32(0.7), f32(excess), got=-inf)
    assert masked.verdict == verdict


def test_an_overflow_that_float64_shares_is_no_tipped_comparison():
    assert fuzzer.check(lambda x: jnp.log(1 + jnp.exp(x)), f32(1000)).failed
