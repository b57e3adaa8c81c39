"""How much worse than usual the order of a sum's terms can make its rounding error.

The usual model takes each partial sum to be about as large as the result or the terms' 2-norm, and its roundings to be
independent. Two kinds of data break that. Sorted or periodic terms build partial sums far larger than the result.
Equal terms, and terms below the last place of the partial sum, are all rounded the same way.

500 ones followed by 500 minus ones have a result of 0 and a 2-norm of 32, but partial sums up to 500. Their
`order_factor` is about 9, and `noise` multiplies that sum's amplitude by it.
"""

import numpy as np

from fuzzer.verdict import thresholds
from strategies.formats import Array, FloatFormat

# Kernels add left to right, or in as many interleaved lanes as a vector register or two hold.
_LANES = (1, 16)
_SAMPLED = 8


def sampled_terms(a: Array, b: Array) -> Array:
    """The terms of some entries of a matrix product, along the last axis. They include the diagonal's ends."""
    a, b = (x.reshape(-1, *x.shape[-2:])[:1] for x in (a, b))
    rows, columns = (np.unique(np.linspace(0, n - 1, min(n, _SAMPLED)).astype(int)) for n in (a.shape[1], b.shape[2]))
    return np.asarray(a[:, rows, None, :] * b[:, :, columns].swapaxes(1, 2)[:, None])


def _walk(terms: Array, lanes: int) -> Array:
    """The 2-norm of all the partial sums."""
    length = terms.shape[-1] // lanes * lanes
    partial = np.cumsum(terms[..., :length].reshape(*terms.shape[:-1], length // lanes, lanes), axis=-2)
    return np.asarray(np.sqrt(np.sum(partial**2, axis=(-2, -1))))


def _bias(terms: Array, fmt: FloatFormat) -> Array:
    """What rounding each term to the last place of its partial sum adds up to, left to right, in roundoffs."""
    last_place = np.ldexp(terms.dtype.type(fmt.unit_roundoff), np.frexp(np.cumsum(terms, axis=-1))[1])
    errors = np.rint(terms / last_place) * last_place - terms
    return np.asarray(np.max(abs(np.cumsum(errors, axis=-1)), axis=-1) / fmt.unit_roundoff)


def order_factor(terms: Array, fmt: FloatFormat) -> Array:
    """For each sum along the last axis: its error in the worst order that kernels use, over the usual one."""
    if terms.dtype.kind == "c":
        return np.asarray(np.maximum(order_factor(terms.real, fmt), order_factor(terms.imag, fmt)))
    # A power of two, so that the terms keep their digits and their squares stay in range.
    terms = np.ldexp(terms, -np.frexp(np.max(abs(terms), axis=-1, keepdims=True))[1])
    usual = np.sqrt(np.count_nonzero(terms, axis=-1) * (np.sum(terms, axis=-1) ** 2 + np.sum(terms**2, axis=-1)))
    walk = np.max([_walk(terms, lanes) for lanes in _LANES], axis=0)
    bias = _bias(terms, fmt) * thresholds.BIAS_MARGIN / thresholds.SUM_LIMIT
    return np.asarray(np.maximum(np.nan_to_num(np.maximum(walk, bias) / usual, posinf=1), 1), np.float64)
