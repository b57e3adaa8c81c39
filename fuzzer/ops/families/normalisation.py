"""Ops that rescale along an axis: softmax and its relatives, and standardisation."""

import numpy as np
from hypothesis import strategies as st

from fuzzer.ops.calls import along_axes
from fuzzer.ops.families.reductions import masked
from fuzzer.ops.record import MASK, REAL_AND_COMPLEX, Op, View
from fuzzer.oracle.arithmetic import Arithmetic, Axis
from fuzzer.oracle.numbers import Num
from strategies.domains import NON_NEGATIVE, REALS


def _mean(m: Arithmetic, x: Num, axis: Axis, where: Num) -> Num:
    count = np.sum(np.broadcast_to(True if where is None else where, x.shape), axis, keepdims=True)
    return m.sum(masked(m, x, where, 0), axis, keepdims=True) / m.numbers(count)


def _variance(m: Arithmetic, x: Num, axis: Axis, where: Num) -> Num:
    return _mean(m, (x - _mean(m, x, axis, where)) ** 2, axis, where)


def _reduced(x: Num, axis: Axis, keepdims: bool) -> Num:
    return x if keepdims else np.squeeze(x, axis)


def _peak(m: Arithmetic, x: Num, axis: Axis) -> Num:
    """The shift that keeps exponentials in range."""
    largest = m.max(m.real(x), axis, keepdims=True)
    return m.where(m.isfinite(largest), largest, 0)


def _log_of_total(m: Arithmetic, weights: Num, axis: Axis) -> Num:
    """The logarithm of a sum whose largest term is 1, which must not absorb the others."""
    is_peak = weights == 1
    further_peaks = m.numbers(np.sum(is_peak, axis, keepdims=True) - 1)
    return m.log1p(m.sum(m.where(is_peak, 0, weights), axis, keepdims=True) + further_peaks)


def softmax(m: Arithmetic, x: Num, axis: Axis = -1, where: Num = None) -> Num:
    kept = masked(m, x, where, -m.inf)
    weights = m.exp(kept - m.max(kept, axis, keepdims=True))
    return masked(m, weights / m.sum(weights, axis, keepdims=True), where, 0)


def _log_softmax(m: Arithmetic, x: Num, axis: Axis = -1, where: Num = None) -> Num:
    kept = masked(m, x, where, -m.inf)
    shifted = kept - m.max(kept, axis, keepdims=True)
    return masked(m, shifted - _log_of_total(m, m.exp(shifted), axis), where, -m.inf)


def logsumexp(
    m: Arithmetic,
    a: Num,
    axis: Axis = None,
    b: Num = None,
    keepdims: bool = False,
    return_sign: bool = False,
    where: Num = None,
) -> Num:
    # A term with a zero factor plays no part, however large its exponent.
    kept = masked(m, masked(m, a, where, -m.inf), None if b is None else b != 0, -m.inf)
    peak = _peak(m, kept, axis)
    weights = m.exp(kept - peak)
    total = m.sum(weights if b is None else masked(m, b * weights, where, 0), axis, keepdims=True)
    if b is None and not m.is_complex(a):
        logarithm = _log_of_total(m, weights, axis)
    else:
        logarithm = m.log(abs(total) if return_sign else total)
    result = _reduced(peak + logarithm, axis, keepdims)
    return (result, _reduced(m.sign(total), axis, keepdims)) if return_sign else result


def _logmeanexp(m: Arithmetic, x: Num, axis: Axis = None, where: Num = None, keepdims: bool = False) -> Num:
    kept = masked(m, x, where, -m.inf)
    peak = _peak(m, kept, axis)
    mean = _mean(m, m.exp(kept - peak), axis, where)
    logarithm = m.where(mean > 0.5, lambda: m.log1p(_mean(m, m.expm1(kept - peak), axis, where)), m.log(mean))
    return _reduced(peak + logarithm, axis, keepdims)


def _standardize(
    m: Arithmetic,
    x: Num,
    axis: Axis = -1,
    mean: Num = None,
    variance: Num = None,
    epsilon: float = 1e-5,
    where: Num = None,
    algorithm: str = "fast",
) -> Num:
    centre = _mean(m, x, axis, where) if mean is None else mean
    return (x - centre) / m.sqrt((_variance(m, x, axis, where) if variance is None else variance) + epsilon)


def _without_a_mask(m: Arithmetic, x: Num, axis: Axis = -1, where: Num = None) -> Num:
    if where is not None:
        raise ValueError("a masked entry is -inf, which has no derivative")
    return _log_softmax(m, x, axis)


def _kept_entries(m: Arithmetic, x: Num, axis: Axis = -1, where: Num = None) -> Num:
    if where is None:
        raise ValueError("this view needs a mask")
    return m.where(where, _log_softmax(m, x, axis, where), 0)


_LOG_SOFTMAX_VIEWS = {"all": View("{}", _without_a_mask), "kept": View("jnp.where(where, {}, 0)", _kept_entries)}
_MASKED = along_axes("x", optional=["where"])

# The docstrings of the softmax functions promise NaN for an input of +inf, and logsumexp's for a negative sum.
OPS = [
    Op("jax.nn.softmax", softmax, {"where": MASK}, calls=_MASKED, promises_nan=True),
    Op("jax.nn.log_softmax", _log_softmax, {"where": MASK}, calls=_MASKED, promises_nan=True, views=_LOG_SOFTMAX_VIEWS),
    Op(
        "jax.scipy.special.softmax",
        lambda m, x, axis=None: softmax(m, x, axis),
        calls=along_axes("x"),
        promises_nan=True,
    ),
    Op(
        "jax.scipy.special.log_softmax",
        lambda m, x, axis=None: _log_softmax(m, x, axis),
        calls=along_axes("x"),
        promises_nan=True,
    ),
    Op(
        "jax.scipy.special.logsumexp",
        logsumexp,
        {"b": REALS, "where": MASK},
        REAL_AND_COMPLEX,
        {"keepdims": st.just(True), "return_sign": st.just(True)},
        along_axes("a", optional=["b", "where"]),
        result=lambda return_sign=False, **_: ("real", "same") if return_sign else "same",
        aliases=("jax.nn.logsumexp",),
        promises_nan=True,
    ),
    Op("jax.nn.logmeanexp", _logmeanexp, {"where": MASK}, keywords={"keepdims": st.just(True)}, calls=_MASKED),
    Op(
        "jax.nn.standardize",
        _standardize,
        {"mean": REALS, "variance": NON_NEGATIVE, "where": MASK},
        keywords={"epsilon": st.sampled_from((1e-3, 0.5)), "algorithm": st.just("stable")},
        calls=along_axes("x", optional=["mean", "variance", "where"]),
        # The docstring says that the default algorithm can cancel, but not where. It states no limit to stay
        # within, and still defines the result by the stable formula.
    ),
]
