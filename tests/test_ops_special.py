"""What the special functions and distributions take to be right, and where their data falls."""

import flint
import numpy as np
import pytest
import scipy.special as sc

import fuzzer
from fuzzer.ops.catalogue import find_op
from fuzzer.ops.data import fill, inside_domains, prepared
from fuzzer.ops.record import Call
from fuzzer.oracle import incomplete
from fuzzer.oracle.arithmetic import Float64
from fuzzer.oracle.higher_functions import SPENCE
from fuzzer.oracle.numbers import mp
from strategies import format_of
from strategies.values import Recipe

BETA_POINTS = [(3.576, 80.645, 0.92886), (3.576, 49.645, 0.96), (80.645, 3.576, 0.07114), (25.3, 7, 0.76)]


@pytest.mark.parametrize("point", BETA_POINTS)
def test_beta_tails_agree_with_the_series(point):
    with mp.workprec(192):
        expected = incomplete.beta_tails(*map(mp.mpf, point))
        for tail, value in zip((incomplete.LOWER_BETA, incomplete.UPPER_BETA), expected, strict=True):
            assert abs(tail.in_mpmath(*point) / value - 1) < 2.0**-170


@pytest.mark.parametrize("point", BETA_POINTS)
def test_arb_is_asked_only_for_a_beta_tail_that_ends_before_the_mean(point, monkeypatch):
    before_the_mean = []

    class Watched(flint.arb):
        def __rsub__(self, other):
            return Watched(other - flint.arb(self))

        def beta_lower(self, a, b, regularized):
            before_the_mean.append(self < a / (a + b))
            return flint.arb(self).beta_lower(a, b, regularized=regularized)

    monkeypatch.setattr("fuzzer.oracle.functions.to_ball", Watched)
    with mp.workprec(192):
        incomplete.LOWER_BETA.in_mpmath(*point)
        incomplete.UPPER_BETA.in_mpmath(*point)
    assert len(before_the_mean) >= 2
    assert all(before_the_mean)


def test_the_slope_of_betainc_far_past_the_mean_is_the_density():
    a, b, x = map(np.float64, BETA_POINTS[0])
    slope = fuzzer.exact("jax.scipy.special.betainc", a, b, x, transform="grad", wrt=2)
    np.testing.assert_allclose(float(slope), x ** (a - 1) * (1 - x) ** (b - 1) / sc.beta(a, b), rtol=1e-11)


def test_spence_has_no_value_below_zero_in_either_oracle():
    assert mp.isnan(SPENCE.in_mpmath(-0.5))
    assert mp.isnan(SPENCE.in_arb(-0.5))
    np.testing.assert_allclose(float(SPENCE.in_arb(0.5)), sc.spence(0.5))


@pytest.mark.parametrize(("a", "b", "inside"), [(1, 0, False), (0, 0, True), (1, 0.5, True)])
def test_the_pole_of_hyp1f1_is_outside_its_domain(a, b, inside):
    operands = {"a": np.array(a, float), "b": np.array(b, float), "x": np.array(0.0)}
    assert inside_domains(find_op("jax.scipy.special.hyp1f1"), operands, {}) == inside


@pytest.mark.parametrize(
    "name",
    [
        *(f"stats.{name}.logpdf" for name in ("beta", "uniform", "pareto", "gamma", "truncnorm")),
        *(f"stats.{name}.logpmf" for name in ("bernoulli", "binom", "betabinom", "geom", "poisson")),
        "special.rel_entr",
        "special.kl_div",
    ],
)
def test_most_drawn_points_lie_in_the_support_and_some_outside(name):
    op, fmt = find_op(f"jax.scipy.{name}"), format_of("float64")
    call = Call(dict.fromkeys((*op.required, *op.optional), (400,)))
    drawn = [fill(op.operand(x), (400,), fmt, Recipe("dense", seed)) for seed, x in enumerate(call.shapes)]
    args, keywords = op.arguments(list(call.shapes), prepared(op, call, drawn), {})
    with np.errstate(all="ignore"):
        assert 0.6 < np.isfinite(op.definition(Float64(), *args, **keywords)).mean() < 0.99
