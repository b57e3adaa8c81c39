"""Cholesky and LU factorisations, judged by residual, and the symmetric updates that go with them."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from hypothesis import strategies as st

from fuzzer.ops.matrix_calls import (
    ANY_MATRIX,
    FIXED,
    FIXED_MATRIX,
    OFF,
    ON,
    POSITIVE_DEFINITE,
    along_hermitian,
    if_symmetrised,
    is_hermitian_if_told,
    leading_condition,
    matrix_shapes,
    normwise,
    one_matrix,
    sides_within,
    spoil_other_triangle,
)
from fuzzer.ops.record import WIDE_REAL, Call, Op, Residual, View
from fuzzer.oracle import linalg, spectra
from fuzzer.oracle.arithmetic import Arithmetic
from fuzzer.oracle.numbers import Num
from strategies.formats import Array


def _symmetrised(m: Arithmetic, a: Num, symmetrize_input: bool = True, **_: Any) -> Num:
    return linalg.hermitian_part(m, a) if symmetrize_input else linalg.hermitian_from(m, a, lower=True)


def _cholesky(m: Arithmetic, a: Num, upper: bool = False, symmetrize_input: bool = True) -> Num:
    lower = linalg.cholesky(m, _symmetrised(m, a, symmetrize_input))
    return linalg.adjoint(m, lower) if upper else lower


def _cholesky_views(operand: str) -> dict[str, View]:
    factor = View("{}", _cholesky)
    return {"hermitian": along_hermitian(operand, factor), "general": if_symmetrised(factor)}


def _scipy_cholesky(m: Arithmetic, a: Num, lower: bool = False) -> Num:
    return _cholesky(m, a if lower else linalg.adjoint(m, a), upper=not lower, symmetrize_input=False)


def _cholesky_condition(m: Arithmetic, a: Num, **keywords: Any) -> Num:
    return linalg.scaled_condition(m, _symmetrised(m, a, **keywords))


def cholesky_residual(a: Any, factor: Any, upper: bool = False, symmetrize_input: bool = True) -> Any:
    a = a / 2 + a.conj().T / 2 if symmetrize_input else np.tril(a) + np.tril(a, -1).conj().T
    lower = factor.conj().T if upper else factor
    error = np.linalg.norm(lower @ lower.conj().T - a, 1)
    return error and error / (len(a) * np.linalg.norm(a, 1))


def scipy_cholesky_residual(a: Any, factor: Any, lower: bool = False) -> Any:
    left = factor if lower else factor.conj().T
    error = np.linalg.norm(left @ left.conj().T - a, 1)
    return error and error / (len(a) * np.linalg.norm(a, 1))


def _spoil_upper_if_ignored(operands: dict[str, Array], keywords: Mapping[str, Any]) -> Mapping[str, Array]:
    return {} if keywords.get("symmetrize_input", True) else {"x": spoil_other_triangle(operands["x"], lower=True)}


def _cholesky_update(m: Arithmetic, r_matrix: Num, w_vector: Num) -> Num:
    rows = np.vstack([linalg.triangle(m, r_matrix, lower=False), w_vector])
    return linalg.cholesky(m, m.matrix_product(rows.T, rows)).T


def cholesky_update_residual(r: Any, w: Any, updated: Any) -> Any:
    rows = np.vstack([r, w])
    scale = np.linalg.norm(rows, 1) or 1
    rows, updated = rows / scale, updated / scale
    return np.linalg.norm(updated.T @ updated - rows.T @ rows, 1) / len(r)


def _as_cholesky_factor(operands: dict[str, Array], _: Mapping[str, Any]) -> Mapping[str, Array]:
    r = np.triu(operands["r_matrix"])
    return {"r_matrix": np.where(np.eye(len(r), dtype=bool), abs(r), r)}


def _symmetric_product(
    m: Arithmetic,
    a_matrix: Num,
    c_matrix: Num,
    *,
    symmetrize_output: bool,
    alpha: float = 1.0,
    beta: float = 0.0,
) -> Num:
    if not symmetrize_output:
        raise ValueError("without symmetrize_output=True, the upper triangle of the result is unspecified")
    full = m.sum(np.stack([alpha * m.matmul(a_matrix, a_matrix.T), beta * c_matrix]), axis=0)
    return np.where(np.tri(len(full), dtype=bool), full, full.T)


def _symmetric_product_calls(budget: int) -> st.SearchStrategy[Call]:
    return matrix_shapes(budget).map(
        lambda a: Call({"a_matrix": a, "c_matrix": (*a[:-1], a[-2])}, {"symmetrize_output": True})
    )


def _packed_lu(m: Arithmetic, a: Num, **_: Any) -> Num:
    """L below the diagonal and U. NaN unless every pivot is clear, since the factors jump where it changes."""
    work, noise = m.numbers(a).copy(), spectra.noise_level(m, a)
    for k in range(min(a.shape)):
        column = work[k:, k]
        pivot = int(np.argmax(abs(column)))
        # LAPACK compares complex numbers by |re| + |im|, and other backends by modulus.
        for sizes in (abs(column), abs(m.real(column)) + abs(m.imag(column))):
            if not sizes[pivot] > max(np.delete(sizes, pivot), default=0) + noise:
                return linalg.undefined(m, a.shape)
        work[[k, k + pivot]] = work[[k + pivot, k]]
        work[k + 1 :, k] /= work[k, k]
        work[k + 1 :, k + 1 :] -= np.outer(work[k + 1 :, k], work[k, k + 1 :])
    return work


def _lu_factor(m: Arithmetic, a: Num) -> tuple[Num, ...]:
    return linalg.placeholder(m, a, *a.shape), linalg.placeholder(m, a, min(a.shape))


def _scipy_lu(m: Arithmetic, a: Num, permute_l: bool = False) -> tuple[Num, ...]:
    (rows, columns), k = a.shape, min(a.shape)
    factors = linalg.placeholder(m, a, rows, k), linalg.placeholder(m, a, k, columns)
    return factors if permute_l else (linalg.placeholder(m, a, rows, rows), *factors)


def packed_lu_residual(a: Any, lu: Any, pivots: Any, permutation: Any = None) -> Any:
    k, order = min(a.shape), list(range(len(a)))
    if not all(0 <= row < len(a) for row in pivots):
        return np.inf
    for row, other in enumerate(pivots):
        order[row], order[other] = order[other], order[row]
    if permutation is not None and list(permutation) != order:
        return np.inf
    lower = np.tril(lu[:, :k], -1) + np.eye(len(a), k)
    error = np.linalg.norm(lower @ np.triu(lu[:k]) - a[order], 1)
    return error and error / (max(a.shape) * np.linalg.norm(a, 1))


def lu_residual(a: Any, *factors: Any, permute_l: bool = False) -> Any:
    left = factors[0] if permute_l else factors[0] @ factors[1]
    error = np.linalg.norm(left @ factors[-1] - a, 1)
    return error and error / (max(a.shape) * np.linalg.norm(a, 1))


def lu_structure(a: Any, *factors: Any, permute_l: bool = False) -> Any:
    wrong = np.any(np.tril(factors[-1], -1) != 0)
    if not permute_l:
        p, lower = factors[:2]
        wrong |= np.any((p != 0) & (p != 1)) or np.any(p @ p.T != np.eye(len(p)))
        wrong |= np.any(np.triu(lower) != np.eye(*lower.shape))
    return np.inf if wrong else 0


OPS = [
    normwise(
        "jax.numpy.linalg.cholesky",
        _cholesky,
        {"a": POSITIVE_DEFINITE},
        keywords={"upper": ON, "symmetrize_input": OFF},
        calls=one_matrix("a", square=True),
        residuals=(Residual(cholesky_residual),),
        condition=_cholesky_condition,
        views=_cholesky_views("a"),
        # The docstring does not say which triangle is read without symmetrising.
        requires=lambda a, symmetrize_input=True, **_: is_hermitian_if_told(a, not symmetrize_input),
    ),
    normwise(
        "jax.lax.linalg.cholesky",
        lambda m, x, symmetrize_input=True: _cholesky(m, x, symmetrize_input=symmetrize_input),
        {"x": POSITIVE_DEFINITE},
        keywords={"symmetrize_input": OFF},
        calls=one_matrix("x", square=True),
        residuals=(Residual(cholesky_residual),),
        condition=_cholesky_condition,
        views=_cholesky_views("x"),
        prepare=_spoil_upper_if_ignored,
    ),
    *(
        normwise(
            name,
            _scipy_cholesky,
            {"a": POSITIVE_DEFINITE},
            keywords={"lower": ON},
            calls=one_matrix("a", square=True),
            template=template,
            residuals=(Residual(scipy_cholesky_residual),),
            condition=_cholesky_condition,
            views={"hermitian": along_hermitian("a", View("{}", _scipy_cholesky))},
            # The docstrings ask for a Hermitian matrix.
            requires=lambda a, **_: is_hermitian_if_told(a, hermitian=True),
        )
        for name, template in (
            ("jax.scipy.linalg.cholesky", None),
            ("jax.scipy.linalg.cho_factor", "jax.scipy.linalg.cho_factor({a}, {keywords})[0]"),
        )
    ),
    normwise(
        "jax.lax.linalg.cholesky_update",
        _cholesky_update,
        {"r_matrix": FIXED_MATRIX, "w_vector": FIXED},
        dtypes=WIDE_REAL,
        calls=lambda budget: sides_within(budget).map(lambda n: Call({"r_matrix": (n, n), "w_vector": (n,)})),
        cores=None,
        residuals=(Residual(cholesky_update_residual),),
        condition=lambda m, r, w: spectra.two_norm_condition(m, np.vstack([r, w])),
        # The docstring asks for a Cholesky factor.
        requires=lambda r, w: not np.tril(r, -1).any() and not np.any(r.diagonal() <= 0),
        prepare=_as_cholesky_factor,
    ),
    Op(
        "jax.lax.linalg.symmetric_product",
        _symmetric_product,
        {"a_matrix": FIXED, "c_matrix": FIXED},
        WIDE_REAL,
        dict.fromkeys(("alpha", "beta"), st.sampled_from((0.5, -2.0, 3.0))),
        _symmetric_product_calls,
        cores=(2, 2),
        accumulates=True,
        # The docstring asks for a symmetric matrix.
        requires=lambda a, c, **_: is_hermitian_if_told(c, hermitian=True),
        prepare=lambda operands, _: {"c_matrix": operands["c_matrix"] / 2 + operands["c_matrix"].mT / 2},
    ),
    normwise(
        "jax.lax.linalg.lu",
        lambda m, x: (*_lu_factor(m, x), linalg.placeholder(m, x, len(x))),
        {"x": ANY_MATRIX},
        calls=one_matrix("x"),
        result=("same", "int", "int"),
        residuals=(Residual(packed_lu_residual),),
        unique=(),
        derivative_condition=leading_condition,
        views={"lu": View("{}[0]", _packed_lu)},
    ),
    normwise(
        "jax.scipy.linalg.lu_factor",
        _lu_factor,
        {"a": ANY_MATRIX},
        calls=one_matrix("a"),
        result=("same", "int"),
        residuals=(Residual(packed_lu_residual),),
        unique=(),
        derivative_condition=leading_condition,
        views={"lu": View("{}[0]", _packed_lu)},
    ),
    normwise(
        "jax.scipy.linalg.lu",
        _scipy_lu,
        {"a": ANY_MATRIX},
        keywords={"permute_l": ON},
        # JAX 0.10 refuses the batch axes that its docstring allows, which leaves nothing to judge. vmap has them.
        calls=one_matrix("a", batched=False),
        result=lambda permute_l=False: "same" if permute_l else ("real", "same", "same"),
        residuals=(Residual(lu_residual), Residual(lu_structure)),
        unique=(),
        derivative_condition=leading_condition,
        views={"u": View("{}[-1]", lambda m, a, **_: np.triu(_packed_lu(m, a)[: min(a.shape)]))},
    ),
]
