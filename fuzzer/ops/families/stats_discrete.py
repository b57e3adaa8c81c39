"""The distributions on whole numbers in jax.scipy.stats."""

import math
from dataclasses import replace
from functools import partial

import numpy as np
import scipy.special as sc

from fuzzer.ops.distribution import WHOLE, Distribution
from fuzzer.ops.families.special import xlog1py, xlogy
from fuzzer.ops.families.special_gamma import log_beta, log_choose, log_gamma
from fuzzer.ops.record import Op
from fuzzer.oracle import incomplete
from fuzzer.oracle.arithmetic import Arithmetic
from fuzzer.oracle.functions import Function
from fuzzer.oracle.numbers import Num, mp
from strategies.domains import COUNT, NON_NEGATIVE, POSITIVE, PROBABILITY

_MASSES = "pmf logpmf"
_counting = partial(Distribution, support=(0, math.inf), placement=("loc",), discrete=True)


def _trials(m: Arithmetic, successes: Num, failures: Num, p: Num) -> Num:
    """The log-probability of one sequence of outcomes."""
    return xlogy(m, successes, p) + xlog1py(m, failures, -p)


def _binomial(m: Arithmetic, k: Num, n: Num, p: Num) -> Num:
    return m.where(k > n, -m.inf, lambda: log_choose(m, k, n - k) + _trials(m, k, n - k, p))


def _beta_binomial(m: Arithmetic, k: Num, n: Num, a: Num, b: Num) -> Num:
    return m.where(k > n, -m.inf, lambda: log_choose(m, k, n - k) + log_beta(m, k + a, n - k + b) - log_beta(m, a, b))


def _poisson_cdf(m: Arithmetic, k: Num, mu: Num) -> Num:
    return m.where(k < 0, 0, lambda: m.apply(incomplete.UPPER_GAMMA, k + 1, mu))


def _entropy_expansion(mu: Num) -> Num:
    """How far the Poisson entropy lies below the normal one, to order mu^-4."""
    return (1 + (1 + (19 + 40.5 / mu) / (15 * mu)) / (2 * mu)) / (12 * mu)


def _poisson_entropy(mu: Num) -> Num:
    if mu <= 0:
        return mp.nan
    if 5 * mp.mag(mu) > mp.prec:
        return (mp.log(2 * mp.pi * mu) + 1) / 2 - _entropy_expansion(mu)
    # By Poisson summation, a smooth peak this wide has the same sum over every so many terms.
    stride, log_mu, total = max(1, int(2 * mp.sqrt(mu / mp.prec))), mp.log(mu), mp.zero
    for k, step in ((int(mu), -stride), (int(mu) + stride, stride)):
        while k >= 0:
            log_mass = k * log_mu - mu - incomplete.log_gamma(k + 1)
            term = -log_mass * mp.exp(log_mass)
            total, k = total + term, k + step
            if term < mp.eps * total:
                break
    return stride * total


def _poisson_entropy_float64(mu: Num) -> Num:
    total = sum(sc.entr(np.exp(k * np.log(mu) - mu - math.lgamma(k + 1))) for k in range(1, 220))
    return np.where(mu < 100, total + mu * np.exp(-mu), (np.log(2 * np.pi * mu) + 1) / 2 - _entropy_expansion(mu))


_POISSON_ENTROPY = Function(_poisson_entropy, _poisson_entropy_float64)
_BERNOULLI = _counting(
    "bernoulli",
    lambda m, k, p: _trials(m, k, 1 - k, p),
    {"p": PROBABILITY},
    support=(0, 1),
    cdf=lambda m, k, p: m.where(k < 0, 0, 1 - p * (1 - k)),
    # At q = 0 every point below the support would do.
    ppf=lambda m, q, p: m.where(q > 0, m.where(q <= 1 - p, 0, 1 + 0 * p), m.nan),
)

OPS = [
    *_BERNOULLI.ops(_MASSES),
    *replace(_BERNOULLI, placement=()).ops("cdf ppf"),
    *_counting("betabinom", _beta_binomial, {"n": COUNT, "a": POSITIVE, "b": POSITIVE}, last="n").ops(_MASSES),
    *_counting("binom", _binomial, {"n": COUNT, "p": PROBABILITY}, last="n").ops(_MASSES),
    *_counting("geom", lambda m, k, p: _trials(m, 1, k - 1, p), {"p": PROBABILITY}, support=(1, math.inf)).ops(_MASSES),
    *_counting(
        "nbinom",
        lambda m, k, n, p: log_choose(m, k, n - 1) + _trials(m, n, k, p),
        {"n": POSITIVE, "p": PROBABILITY},
    ).ops(_MASSES),
    *_counting(
        "poisson",
        lambda m, k, mu: xlogy(m, k, mu) - mu - log_gamma(m, k + 1),
        {"mu": NON_NEGATIVE},
        cdf=_poisson_cdf,
    ).ops(f"{_MASSES} cdf"),
    Op(
        "jax.scipy.stats.poisson.entropy",
        lambda m, mu, loc=0: m.apply(_POISSON_ENTROPY, mu),
        {"mu": POSITIVE, "loc": WHOLE},
    ),
]
