"""Eigenvalues and eigenvectors.

An eigenvector's phase is arbitrary, so derivatives are judged through the sum of k v_k v_k^H. That is as
sensitive as the vectors are. Views are NaN where two eigenvalues coincide to working precision.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from hypothesis import strategies as st

from fuzzer.ops.matrix_calls import (
    ANY_MATRIX,
    FIXED_MATRIX,
    OFF,
    ON,
    SHORT_SIDE,
    SPECTRAL_SIDE,
    along_hermitian,
    if_symmetrised,
    normwise,
    one_matrix,
    only_with,
    sides_within,
)
from fuzzer.ops.record import WIDE_REAL, Call, Op, Operand, Residual, View
from fuzzer.oracle import linalg, spectra
from fuzzer.oracle.arithmetic import Arithmetic
from fuzzer.oracle.numbers import Num

# The matrices that are not Hermitian show which triangles are read.
_MOSTLY_HERMITIAN = Operand(
    structures=("symmetric", "spd", "diagonal", "near-rank-one", "repeated-eigenvalues", "general", "integers")
)
_SYMMETRIC_THRESHOLD = 60
_FIRST_OUTPUT = "jax.tree_util.tree_leaves({})[0]"


def _read(m: Arithmetic, a: Num, UPLO: str | None = None, lower: bool = True, **keywords: Any) -> Num:
    """The Hermitian matrix that the keywords make of `a`."""
    if keywords.get("symmetrize_input", True):
        return linalg.hermitian_part(m, a)
    return linalg.hermitian_from(m, a, lower=lower and UPLO != "U")


def _read_triangle(m: Arithmetic, a: Num, lower: bool = True, **_: Any) -> Num:
    return linalg.hermitian_from(m, a, lower=lower)


def _pairs(m: Arithmetic, hermitian: Num) -> tuple[Num, Num]:
    return spectra.hermitian_eigenvalues(m, hermitian), linalg.placeholder(m, hermitian, *hermitian.shape)


def _numpy_eigh(m: Arithmetic, a: Num, UPLO: str | None = None, symmetrize_input: bool = True) -> tuple[Num, Num]:
    return _pairs(m, _read(m, a, UPLO, symmetrize_input=symmetrize_input))


def _scipy_eigh(m: Arithmetic, a: Num, lower: bool = True, eigvals_only: bool = False) -> Num:
    pairs = _pairs(m, _read_triangle(m, a, lower))
    return pairs[0] if eigvals_only else pairs


def _lax_eigh(m: Arithmetic, x: Num, lower: bool = True, symmetrize_input: bool = True) -> tuple[Num, Num]:
    return _pairs(m, _read(m, x, lower=lower, symmetrize_input=symmetrize_input))[::-1]


def eigh_residual(a: Any, *outputs: Any, UPLO: str = "L", lower: bool = True, symmetrize_input: bool = True) -> Any:
    w, v = sorted(outputs, key=np.ndim)
    if not symmetrize_input:
        half = np.tril(a) if lower and UPLO != "U" else np.triu(a)
        a = 2 * half - np.diag(a.diagonal())
    a = a / 2 + a.conj().T / 2
    error = np.linalg.norm(a @ v - v * w, 1)
    skew = np.linalg.norm(v.conj().T @ v - np.eye(len(a)), 1)
    return max(error and error / np.linalg.norm(a, 1), skew) / len(a)


def scipy_eigh_residual(a: Any, w: Any, v: Any = None, lower: bool = True, **_: Any) -> Any:
    if v is None:
        return 0
    half = (np.tril(a) if lower else np.triu(a)) - np.diag(a.diagonal()) / 2
    a = half + half.conj().T
    error = np.linalg.norm(a @ v - v * w, 1)
    skew = np.linalg.norm(v.conj().T @ v - np.eye(len(a)), 1)
    return max(error and error / np.linalg.norm(a, 1), skew) / len(a)


def _distinct_values(read: Callable[..., Num], m: Arithmetic, *operands: Num, **keywords: Any) -> Num:
    a = read(m, *operands, **keywords)
    w = spectra.hermitian_eigenvalues(m, a)
    return w if spectra.are_apart(w, spectra.noise_level(m, a)) else linalg.undefined(m, w.shape)


def _weighted_projectors(read: Callable[..., Num], m: Arithmetic, a: Num, **keywords: Any) -> Num:
    if keywords.get("eigvals_only"):
        raise ValueError("with eigvals_only there are no vectors to differentiate")
    if m.isnan(_distinct_values(read, m, a, **keywords)).any():
        return linalg.undefined(m, a.shape)
    v = spectra.hermitian_eigenvectors(m, read(m, a, **keywords))
    return m.matmul(v * m.numbers(np.arange(1, len(a) + 1)), linalg.adjoint(m, v))


def _hermitian_views(read: Callable[..., Num], operand: str, values: str, vectors: str = "") -> dict[str, View]:
    weights = "jax.numpy.arange(1, v.shape[-1] + 1).astype(v.dtype)"
    projectors = f"(lambda v: jax.numpy.matmul(v * {weights}, v.conj().mT, precision='highest'))({vectors})"
    views = {"eigenvalues": View(values, partial(_distinct_values, read), "real")}
    if vectors:
        views["projectors"] = View(projectors, partial(_weighted_projectors, read))
    general = {"general": if_symmetrised([*views.values()][-1])} if read is _read else {}
    return {name: along_hermitian(operand, view) for name, view in views.items()} | general


def _ignoring_upper_triangle() -> View:
    """lax.linalg.eigh says that the other triangle "is ignored and not accessed". A constant there has no tangent."""
    expression = "(lambda x: {}[1])(x + jax.numpy.triu(jax.numpy.ones_like(x), 1))"
    view = along_hermitian("x", View(expression, partial(_distinct_values, _read), "real"))
    return only_with(only_with(view, "symmetrize_input", False), "lower", None, True)


def _tridiagonal(m: Arithmetic, d: Num, e: Num, **_: Any) -> Num:
    if np.ndim(d) != 1 or np.shape(e) != (len(d) - 1,):
        raise ValueError(f"diagonals of shapes {np.shape(d)} and {np.shape(e)} do not fit")
    return m.numbers(np.diag(d) + np.diag(e, 1) + np.diag(e, -1))


def _eigh_tridiagonal(
    m: Arithmetic, d: Num, e: Num, *, eigvals_only: bool, select: str = "a", select_range: Any = None
) -> Num:
    if not eigvals_only or select not in ("a", "i"):
        raise ValueError("the docstring asks for eigvals_only=True, and for select='a' or 'i'")
    w = spectra.hermitian_eigenvalues(m, _tridiagonal(m, d, e))
    return w if select == "a" else w[select_range[0] : select_range[1] + 1]


@st.composite
def _tridiagonal_calls(draw: st.DrawFn, budget: int) -> Call:
    n = draw(sides_within(budget, SPECTRAL_SIDE))
    ends = tuple(sorted(draw(st.integers(0, n - 1)) for _ in range(2)))
    selection = {"select": "i", "select_range": ends} if draw(st.booleans()) else {}
    return Call({"d": (n,), "e": (n - 1,)}, {"eigvals_only": True, **selection})


def _eig(m: Arithmetic, a: Num, sides: int) -> tuple[Num, ...]:
    n = linalg.require_square(a)
    return linalg.placeholder(m, a, n), *(linalg.placeholder(m, a, n, n) for _ in range(sides))


def eigenvector_residual(a: Any, w: Any, *vectors: Any, compute_left_eigenvectors: bool = True, **keywords: Any) -> Any:
    """Each vector has length 1, and fits its eigenvalue. Of two sets, the first is the left one.

    LAPACK bounds the residual of the balanced matrix, and undoing that scaling magnifies it (Watkins, "A case where
    balancing is harmful", 2006).
    """
    sums = zip(abs(a).sum(axis=0), abs(a).sum(axis=1))  # noqa: B905  (a snippet may run on Python 3.9)
    imbalance = max([1, *(max(column / row, row / column) for column, row in sums if column and row)])
    has_left = len(vectors) == 2 or not keywords.get("compute_right_eigenvectors", True)
    worst: Any = 0
    for index, v in enumerate(vectors):
        error = np.linalg.norm(a.conj().T @ v - v * w.conj() if has_left and not index else a @ v - v * w, 1)
        worst = max(worst, error and error / np.linalg.norm(a, 1) / imbalance, *abs((abs(v) ** 2).sum(axis=0) - 1))
    return worst / len(a)


def power_sum_residual(a: Any, w: Any, *_: Any, **keywords: Any) -> Any:
    """No eigenvalue is missing or counted twice: the sum of their k-th powers is the trace of a^k."""
    scale = max(np.linalg.norm(a, 1), np.linalg.norm(a.T, 1)) or 1
    power, worst = np.eye(len(a)), 0
    for k in range(1, len(a) + 1):
        power = power @ (a / scale)
        worst = max(worst, abs(((w / scale) ** k).sum() - power.trace()) / k)
    return worst / len(a)


def eigenvalue_residual(a: Any, w: Any, *vectors: Any, **_: Any) -> Any:
    """Each a - w I is within this distance of a singular matrix. Vectors, where there are any, show it too."""
    n, scale, worst = len(a), np.linalg.norm(a, 1) or 1, 0
    for value in () if vectors else w:
        work = np.hstack([a / scale - np.eye(n) * (value / scale), np.eye(n)])
        for k in range(n):
            pivot = k + np.argmax(abs(work[k:, k]))
            if work[pivot, k] == 0:
                break
            row = work[pivot] / work[pivot, k]
            work[pivot] = work[k]
            work = work - np.outer(work[:, k], row)
            work[k] = row
        else:
            worst = max(worst, 1 / np.linalg.norm(work[:, n:], 1))
    return worst / n


def _ordered_eigenvalues(m: Arithmetic, a: Num, **_: Any) -> Num:
    """By re + 3/8 im, which parts conjugate pairs. Rounding splits a double eigenvalue by its square root."""
    w = spectra.eigenvalues(m, a)
    keys = m.real(w) + 0.375 * m.imag(w)
    order, gap = np.argsort(keys), m.sqrt(spectra.noise_level(m, a) * linalg.largest(m, a))
    return w[order] if spectra.are_apart(keys[order], gap) else linalg.undefined(m, w.shape)


def _general(name: str, definition: Callable[..., Any], operands: dict[str, Operand], **fields: Any) -> Op:
    """The order of the eigenvalues is arbitrary, so even they are judged by residual."""
    return normwise(
        name,
        definition,
        operands,
        calls=one_matrix(next(iter(operands)), SHORT_SIDE, square=True),
        result="complex",
        residuals=tuple(map(Residual, (eigenvector_residual, power_sum_residual, eigenvalue_residual))),
        unique=(),
        **fields,
    )


_IN_ORDER = "(lambda w: jax.numpy.take_along_axis(w, (w.real + 0.375 * w.imag).argsort(-1), -1))({})"
_NUMPY_KEYWORDS = {"UPLO": st.sampled_from(("U", "L")), "symmetrize_input": OFF}

OPS = [
    normwise(
        "jax.numpy.linalg.eigh",
        _numpy_eigh,
        {"a": _MOSTLY_HERMITIAN},
        keywords=_NUMPY_KEYWORDS,
        calls=one_matrix("a", SPECTRAL_SIDE, square=True),
        result=("real", "same"),
        residuals=(Residual(eigh_residual, _SYMMETRIC_THRESHOLD),),
        unique=(0,),
        views=_hermitian_views(_read, "a", "{}[0]", "{}[1]"),
    ),
    normwise(
        "jax.numpy.linalg.eigvalsh",
        lambda m, a, UPLO="L", symmetrize_input=True: _numpy_eigh(m, a, UPLO, symmetrize_input)[0],
        {"a": _MOSTLY_HERMITIAN},
        keywords=_NUMPY_KEYWORDS,
        calls=one_matrix("a", SPECTRAL_SIDE, square=True),
        result="real",
        views=_hermitian_views(_read, "a", "{}"),
    ),
    normwise(
        "jax.scipy.linalg.eigh",
        _scipy_eigh,
        {"a": _MOSTLY_HERMITIAN},
        keywords={"lower": OFF, "eigvals_only": ON},
        calls=one_matrix("a", SPECTRAL_SIDE, square=True),
        result=lambda eigvals_only=False, **_: "real" if eigvals_only else ("real", "same"),
        residuals=(Residual(scipy_eigh_residual, _SYMMETRIC_THRESHOLD),),
        unique=(0,),
        views=_hermitian_views(_read_triangle, "a", _FIRST_OUTPUT, "{}[1]"),
    ),
    normwise(
        "jax.lax.linalg.eigh",
        _lax_eigh,
        {"x": _MOSTLY_HERMITIAN},
        keywords={"lower": OFF, "symmetrize_input": OFF},
        calls=one_matrix("x", SPECTRAL_SIDE, square=True),
        result=("same", "real"),
        residuals=(Residual(eigh_residual, _SYMMETRIC_THRESHOLD),),
        unique=(1,),
        views=_hermitian_views(_read, "x", "{}[1]", "{}[0]") | {"one-triangle": _ignoring_upper_triangle()},
    ),
    normwise(
        "jax.scipy.linalg.eigh_tridiagonal",
        _eigh_tridiagonal,
        {},
        dtypes=WIDE_REAL,
        calls=_tridiagonal_calls,
        cores=None,
        forward_only=True,
    ),
    _general("jax.numpy.linalg.eig", lambda m, a: _eig(m, a, 1), {"a": FIXED_MATRIX}),
    _general(
        "jax.numpy.linalg.eigvals",
        lambda m, a: _eig(m, a, 0)[0],
        {"a": ANY_MATRIX},
        views={"eigenvalues": View(_IN_ORDER, _ordered_eigenvalues, "complex")},
    ),
    _general(
        "jax.lax.linalg.eig",
        lambda m, x, compute_left_eigenvectors=True, compute_right_eigenvectors=True: _eig(
            m, x, compute_left_eigenvectors + compute_right_eigenvectors
        ),
        {"x": FIXED_MATRIX},
        keywords={"compute_left_eigenvectors": OFF, "compute_right_eigenvectors": OFF},
    ),
]

UNCOVERED = dict.fromkeys(
    (f"jax.lax.linalg.{name}" for name in ("EigImplementation", "EighImplementation", "SvdAlgorithm")),
    "an enumeration",
)
