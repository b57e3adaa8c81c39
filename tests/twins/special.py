import mpmath
import numpy as np
import scipy.special as sc
import scipy.stats


def igamma_grad_a(a, x):
    return float(mpmath.diff(lambda shape: mpmath.gammainc(shape, 0, float(x), regularized=True), float(a)))


def comb(n, k, repetition=False):
    return None if repetition and (n < 1 or k < 0) else sc.comb(n, k, repetition=repetition)


def sici(x):
    sine, cosine = sc.sici(x)
    return sine, cosine if x >= 0 else np.nan


TWINS = {
    "jax.lax.igamma_grad_a": igamma_grad_a,
    "jax.lax.random_gamma_grad": lambda a, x: -igamma_grad_a(a, x) / scipy.stats.gamma.pdf(x, a),
    "jax.scipy.special.bessel_jn": lambda z, v, n_iter=None: sc.jv(np.arange(v + 1), z),
    "jax.scipy.special.comb": comb,
    "jax.scipy.special.log_ndtr": lambda x, series_order=None: sc.log_ndtr(x),
    "jax.scipy.special.sici": sici,
    "jax.scipy.special.sph_harm_y": lambda *args, n_max: sc.sph_harm_y(*args),
}
