"""Inputs of our own, after public bug reports. True values are from mpmath or derived, and are model-labelled."""

from functools import partial

import jax.numpy as jnp
import numpy as np
import pytest
from jax.scipy.special import ndtr, ndtri, sph_harm_y
from jax.scipy.stats import multivariate_normal

import fuzzer
from tests.spoiling import EXPECTATIONS

f32 = np.float32
EPS, TINY = np.finfo(f32).eps, np.finfo(f32).tiny


def tail_median(low, high):
    """The median of a standard normal cut to [low, high], with a guard against underflow."""
    return -ndtri(jnp.maximum((ndtr(-low) + ndtr(-high)) / 2, TINY))


def guarded_log1mexp(x):
    return jnp.log(-jnp.expm1(jnp.minimum(x, -EPS)))


def harmonic(degrees):
    return lambda t: sph_harm_y(jnp.full(degrees, 2), jnp.full(degrees, 0), t, jnp.zeros_like(t), n_max=2).real


def centred_density(x, cov):
    return multivariate_normal.logpdf(x, jnp.zeros(2), cov)


angles = f32([0.4, 1.1, 2.3])

CASES = {
    # A guard that comes from the dtype is not the function's meaning.
    "guarded tail median": (
        "no pass",
        partial(fuzzer.check, tail_median, f32(16), f32(18)),
    ),  # numpyro 1606: got 12.95, true 16.0430968
    "guarded log1mexp": (
        "no pass",
        partial(fuzzer.check, guarded_log1mexp, f32(-1e-9)),
    ),  # got -15.94, true -20.7232659
    "guarded log1mexp, gradient": (
        "no pass",
        partial(fuzzer.check, guarded_log1mexp, f32(-1e-9), transform="grad"),
    ),  # got 0, true -1e9
    "guard idle": ("passes", partial(fuzzer.check, guarded_log1mexp, f32(-3e-6))),
    # Wrapping an op must not change its verdict.
    # jax 40651: got 0.4872989 three times, true [0.4872989, -0.1207167, 0.1046378]
    "sph_harm_y, one degree": ("fault", partial(fuzzer.check, harmonic(1), angles)),
    "sph_harm_y, three degrees": ("passes", partial(fuzzer.check, harmonic(3), angles)),
    # jax 4931: got NaN, and one ulp less in the last entry makes the matrix indefinite
    "covariance singular to an ulp": (
        "no fault",
        partial(fuzzer.check, centred_density, f32([3, 4.01]), f32([[7, 3], [3, 1.2857144]])),
    ),
    # Integers. jax 12728: wrapping is NumPy's behaviour too, so it may be `documented`; the true value is 143.
    "lcm": ("passes", partial(fuzzer.check, jnp.lcm, np.int8(4), np.int8(6))),
    "lcm past the dtype": ("no pass", partial(fuzzer.check, jnp.lcm, np.int8(11), np.int8(13))),
}


@pytest.mark.parametrize(("expected", "check"), CASES.values(), ids=CASES)
def test_verdict(expected, check):
    result = check()
    assert EXPECTATIONS[expected](result), result.report
