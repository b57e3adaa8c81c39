import numpy as np
import scipy.interpolate


def undefined_if_infinite(function):
    def twin(*operands, **keywords):
        value = function(*operands, **keywords)
        return np.where(np.isfinite(value), value, np.nan)

    return twin


def cov(x, **keywords):
    return np.cov(x, **keywords) if np.sum(keywords.get("fweights", 1)) else None


def interp(x, xp, fp, left=None, right=None, period=None):
    if period:
        return np.interp(x, xp, fp, period=period)
    if "extrapolate" not in (left, right):
        return np.interp(x, xp, fp, left, right)
    if len(xp) == 1:
        return None
    line = scipy.interpolate.make_interp_spline(xp, fp, k=1)(x)
    plain = np.interp(x, xp, fp, *(None if end == "extrapolate" else end for end in (left, right)))
    return np.where(np.where(x < xp[0], left == "extrapolate", right == "extrapolate"), line, plain)


def polydiv(u, v):
    quotient = np.polydiv(u, v)[0]
    return quotient, (u - np.convolve(quotient, v))[len(quotient) :]


def histogram2d(x, y, rows, columns, **keywords):
    return np.histogram2d(x, y, [rows, columns], **keywords)[0]


TWINS = {
    "jax.numpy.cov": undefined_if_infinite(cov),
    "jax.numpy.gradient": lambda f, spacing=1.0, axis=None: np.gradient(f, spacing, axis=axis),
    "jax.numpy.interp": interp,
    "jax.numpy.polyval": lambda p, x, unroll=None: np.polyval(p, x),
    "jax.numpy.polydiv": polydiv,
    "jax.numpy.histogram": lambda a, bins, **keywords: np.histogram(a, bins, **keywords)[0],
    "jax.numpy.histogram2d": histogram2d,
    "jax.numpy.histogramdd": lambda sample, bins, **keywords: np.histogramdd(sample, list(bins), **keywords)[0],
    "jax.numpy.bincount": lambda x, weights, length: weights @ (x.clip(0)[:, None] == np.arange(length)),
}
