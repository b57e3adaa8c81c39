"""Rank, pseudo-inverses and least squares: the ops that cut off small singular values."""

import math
from typing import Any

import numpy as np
from hypothesis import strategies as st

from fuzzer.ops.calls import SOMETIMES
from fuzzer.ops.matrix_calls import (
    ANY_MATRIX,
    SHORT_SIDE,
    SPECTRAL_SIDE,
    is_hermitian_if_told,
    make_hermitian,
    matrix_shapes,
    maybe_hermitian,
    normwise,
)
from fuzzer.ops.record import Call, Operand, Residual
from fuzzer.oracle import linalg, spectra
from fuzzer.oracle.arithmetic import Arithmetic
from fuzzer.oracle.numbers import Num
from strategies.shapes import sides

# Not powers of ten, on which the drawn spectra land.
CUTOFFS = st.sampled_from((0.03, 3e-4, 0.4))


def _cutoff(m: Arithmetic, a: Num, *given: float | None, factor: int = 1) -> float:
    """The first cutoff that is given. The default is NumPy's, where JAX's docstring names none."""
    default = factor * max(a.shape) * 2 * m.format.unit_roundoff
    return next((rtol for rtol in given if rtol is not None), float(default))


def _cutoff_condition(m: Arithmetic, a: Num, rtol: float) -> float:
    """Infinite if rounding may carry a singular value across the cutoff.

    The margin is just under the default cutoff, so that a matrix of exactly deficient rank is judged.
    """
    s = spectra.singular_values(m, a)
    margin = (1.5 * max(a.shape) + 32 * rtol) * m.format.unit_roundoff
    return math.inf if np.any(abs(s - rtol * s[:1]) < margin * s[:1]) else 1.0


def _matrix_rank(
    m: Arithmetic, M: Num, rtol: float | None = None, hermitian: bool = False, tol: float | None = None
) -> Num:
    s = spectra.singular_values(m, M)
    return m.nan if m.isnan(s).any() else m.number(spectra.rank_above(s, _cutoff(m, M, rtol, tol)))


def _rank_condition(m: Arithmetic, a: Num, rtol: float | None = None, tol: float | None = None, **_: Any) -> float:
    return _cutoff_condition(m, a, _cutoff(m, a, rtol, tol))


def _pinv(m: Arithmetic, a: Num, rtol: float | None = None, hermitian: bool = False, rcond: float | None = None) -> Num:
    matrix = linalg.hermitian_part(m, a) if hermitian else a
    return spectra.pseudo_inverse(m, matrix, _cutoff(m, a, rtol, rcond, factor=10))


def _pinv_condition(m: Arithmetic, a: Num, rtol: float | None = None, rcond: float | None = None, **_: Any) -> float:
    return _cutoff_condition(m, a, _cutoff(m, a, rtol, rcond, factor=10))


def _squared_misfit(m: Arithmetic, a: Num, b: Num, x: Num) -> Num:
    return m.sum(m.abs2(b - m.matmul(a, x)).reshape(len(b), math.prod(b.shape[1:])), axis=0)


def _lstsq(m: Arithmetic, a: Num, b: Num, rcond: float | None = None) -> tuple[Num, ...]:
    s, x = spectra.singular_values(m, a), m.matmul(spectra.pseudo_inverse(m, a, _cutoff(m, a, rcond)), b)
    # Only the size of this output matters here. It is judged by residual, and b bounds it.
    misfit = _squared_misfit(m, a, b, x * 0)
    return x, misfit, _matrix_rank(m, a, rcond), s


def misfit_residual(a: Any, b: Any, x: Any, resid: Any, rank: Any, s: Any, **_: Any) -> Any:
    b, x = b.reshape(len(b), -1), x.reshape(len(x), -1)
    lengths = (abs(b - a @ x) ** 2).sum(axis=0) ** 0.5
    underflow = (len(b) * 2.0**-126) ** 0.5
    error = max(max(abs(abs(resid) ** 0.5 - lengths)) - underflow, 0)
    size = np.linalg.norm(a, 1) * np.linalg.norm(x, 1) + np.linalg.norm(b, 1)
    return error and error / (max(a.shape) * size)


@st.composite
def _lstsq_calls(draw: st.DrawFn, budget: int) -> Call:
    a = draw(matrix_shapes(budget, SHORT_SIDE, batched=False))
    return Call({"a": a, "b": (a[0], *draw(st.sampled_from(((), (1,), (2,), (3,)))))})


def _design(m: Arithmetic, x: Num, y: Num, deg: int, w: Num) -> tuple[Num, Num, Num]:
    """The weighted Vandermonde matrix with columns of length 1, their lengths before, and the weighted y."""
    if np.ndim(x) != 1 or np.ndim(y) not in (1, 2) or len(x) != len(y) or deg < 0:
        raise ValueError(f"shapes {np.shape(x)} and {np.shape(y)} do not fit a polynomial of degree {deg}")
    weights = m.numbers(np.ones(len(x))) if w is None else w
    columns = np.stack([weights * x**power for power in range(deg, -1, -1)], axis=1)
    lengths = m.sqrt(m.sum(m.abs2(columns), axis=0))
    return columns / lengths, lengths, (y.T * weights).T


def _polyfit(
    m: Arithmetic, x: Num, y: Num, *, deg: int, rcond: float | None = None, w: Num = None, cov: Any = False
) -> Num:
    a, lengths, b = _design(m, x, y, deg, w)
    # A stable solver, NumPy's too, is exact for a matrix within some 30 roundoffs of this one, which need not be
    # the Vandermonde matrix of any x. A sum that cancels tells the bound: 2 terms times 16 is 32 roundoffs.
    a = a + m.sum(m.numbers(np.multiply.outer(np.ones(a.shape), (8, -8))), -1)
    inverse = spectra.pseudo_inverse(m, a, 0) / lengths[:, None]
    coefficients = m.matmul(inverse, b)
    if not cov:
        return coefficients
    unscaled = m.matmul(inverse, inverse.T)
    misfit = _squared_misfit(m, a * lengths, b, coefficients)
    variances = m.numbers(np.ones(1)) if cov == "unscaled" else misfit / (len(x) - deg - 1)
    covariance = unscaled[..., None] * variances
    return coefficients, covariance if y.ndim == 2 else covariance[..., 0]


def _polyfit_condition(
    m: Arithmetic, x: Num, y: Num, *, deg: int, rcond: float | None = None, w: Num = None, cov: Any = False
) -> float:
    """Infinite unless the data determine the fit: which polynomial a reduced rank gives is not documented."""
    a, _, b = _design(m, x, y, deg, w)
    condition = spectra.two_norm_condition(m, a)
    if len(x) <= deg or not condition * _cutoff(m, a, rcond) < 0.5:
        return math.inf
    if cov is True:
        # The variance of a fit that is exact to working precision is rounding noise.
        misfit = _squared_misfit(m, a, b, m.matmul(spectra.pseudo_inverse(m, a, 0), b))
        if np.any(m.sqrt(misfit) <= condition * spectra.noise_level(m, b)):
            return math.inf
    return condition**2 if cov else condition


@st.composite
def _polyfit_calls(draw: st.DrawFn, budget: int) -> Call:
    deg, cov = draw(st.sampled_from((1, 2, 3, 0, 4))), draw(st.sampled_from((False, False, True, "unscaled")))
    fewest = deg + 1 + (cov is True)
    count = draw(sides(min_side=fewest, max_side=max(fewest, min(budget, 69))))
    shapes = {"x": (count,), "y": (count, 2) if draw(SOMETIMES) else (count,)}
    weights = {"w": (count,)} if draw(SOMETIMES) else {}
    return Call({**shapes, **weights}, {"deg": deg, "cov": cov} if cov else {"deg": deg})


OPS = [
    normwise(
        "jax.numpy.linalg.matrix_rank",
        _matrix_rank,
        {"M": ANY_MATRIX},
        keywords={"rtol": CUTOFFS},
        calls=maybe_hermitian("M", SPECTRAL_SIDE),
        result="int",
        condition=_rank_condition,
        requires=is_hermitian_if_told,
        prepare=make_hermitian,
    ),
    normwise(
        "jax.numpy.linalg.pinv",
        _pinv,
        {"a": ANY_MATRIX},
        keywords={"rtol": CUTOFFS},
        calls=maybe_hermitian("a", SHORT_SIDE),
        condition=_pinv_condition,
        requires=is_hermitian_if_told,
        prepare=make_hermitian,
    ),
    normwise(
        "jax.numpy.linalg.lstsq",
        _lstsq,
        {"a": ANY_MATRIX},
        keywords={"rcond": CUTOFFS},
        calls=_lstsq_calls,
        cores=None,
        result=("same", "real", "int", "real"),
        residuals=(Residual(misfit_residual),),
        unique=(0, 2, 3),
        condition=lambda m, a, b, rcond=None: _rank_condition(m, a, rcond),
    ),
    normwise(
        "jax.numpy.polyfit",
        _polyfit,
        {"w": Operand(kind="real")},
        keywords={"rcond": st.just(1e-5)},
        calls=_polyfit_calls,
        cores=None,
        condition=_polyfit_condition,
        # The docstring does not say which covariance complex data have.
        requires=lambda x, y, cov=False, **_: not cov or not np.iscomplexobj(x),
    ),
]
