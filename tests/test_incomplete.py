"""The oracle's own series and fractions agree with plain series in Arb, where those still finish."""

import flint
import pytest

from fuzzer.oracle import higher_functions as higher
from fuzzer.oracle.functions import from_ball, to_ball
from fuzzer.oracle.incomplete import beta_tails, gamma_tails
from fuzzer.oracle.numbers import mp

DEVIATIONS = (-20, -9, -1, 0, 0.3, 9, 20)


@pytest.fixture(autouse=True)
def precision():
    with mp.workprec(128):
        yield


def assert_matches_arb(ours, function, *args):
    for bits in (512, 2048, 8192):
        with flint.ctx.workprec(bits):
            ball = function(*(to_ball(mp.mpf(x)) for x in args))
            if ball.rel_accuracy_bits() > 128:
                break
    assert abs(ours / from_ball(ball) - 1) < 2.0**-105, args


def series(ratio):
    total, term, k, negligible = 0, flint.arb(1), 0, flint.arb(2) ** -flint.ctx.prec
    while not term < negligible * total:
        total, term, k = total + term, term * ratio(k), k + 1
    return total


def lower_gamma(a, x):
    return x**a * (-x).exp() / (a + 1).gamma() * series(lambda k: x / (a + k + 1))


@pytest.mark.parametrize("a", [1e-40, 0.5, 3, 700, 9000])
def test_gamma_tails(a):
    for x in (1e-30, 2, 40, *(a + z * a**0.5 for z in DEVIATIONS)):
        if x > 0:
            lower, upper = gamma_tails(mp.mpf(a), mp.mpf(x))
            assert_matches_arb(lower, lower_gamma, a, x)
            assert_matches_arb(upper, lambda a, x: 1 - lower_gamma(a, x), a, x)


def lower_beta(a, b, x):
    """By the hypergeometric series, summed in ball arithmetic."""
    if x > 0.5:
        return 1 - lower_beta(b, a, 1 - x)
    return (
        x**a
        * (1 - x) ** b
        * (a + b).gamma()
        / ((a + 1).gamma() * b.gamma())
        * series(lambda k: x * (a + b + k) / (a + k + 1))
    )


@pytest.mark.parametrize(("a", "b"), [(1e-40, 2.5), (0.5, 1e-40), (0.3, 2000.25), (300, 41), (9000, 12000)])
def test_beta_tails(a, b):
    deviation = (a * b / (a + b + 1)) ** 0.5 / (a + b)
    for x in (1e-30, 0.3, 0.6, *(a / (a + b) + z * deviation for z in DEVIATIONS)):
        if 0 < x < 1:
            lower, upper = beta_tails(mp.mpf(a), mp.mpf(b), mp.mpf(x))
            assert_matches_arb(lower, lower_beta, a, b, x)
            assert_matches_arb(upper, lambda a, b, x: lower_beta(b, a, 1 - x), a, b, x)


def test_tails_at_the_centre_of_a_very_narrow_peak():
    a = mp.mpf(1e30)
    assert abs((gamma_tails(a, a)[0] - 0.5) * 3 * mp.sqrt(2 * mp.pi * a) - 1) < 1e-20
    assert abs(beta_tails(a, a, mp.mpf(0.5))[0] - 0.5) < 1e-35


@pytest.mark.parametrize(
    ("function", "in_arb", "points"),
    [
        (higher.HURWITZ_ZETA, lambda s, q: s.zeta(q), [(1.001, 1e5), (300, 0.7), (300, 400), (2000, 1e4)]),
        (higher.EN, lambda n, x: x.expint(n), [(1, 200), (150, 1e-20), (1000, 3)]),
        (higher.ERFCX, lambda x: (x * x).exp() * x.erfc(), [(11.4,), (-12,), (1e5,)]),
        (higher.SPENCE, higher.SPENCE.arb, [(1e-9,), (0.7,), (1.5,), (1e9,)]),
        (higher.POLYGAMMA, lambda n, x: flint.acb(x).polygamma(n).real, [(1, -3.25), (2, -7.5), (5, -0.1)]),
        (higher.HYP1F1, lambda a, b, x: x.hypgeom_1f1(a, b), [(2000, 3000, 20), (1e-50, 1500, 1000)]),
    ],
)
def test_higher_functions(function, in_arb, points):
    for point in points:
        assert_matches_arb(function.in_mpmath(*point), in_arb, *point)
