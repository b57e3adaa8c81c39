"""Unitary reductions to Schur, Hessenberg and tridiagonal form. None is unique, so only residuals judge them."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import scipy.linalg
from hypothesis import strategies as st

from fuzzer.ops.matrix_calls import FIXED, FIXED_MATRIX, OFF, ON, matrix_shapes, normwise, one_matrix
from fuzzer.ops.record import WIDE_REAL, Call, Op, Residual
from fuzzer.oracle import linalg
from fuzzer.oracle.arithmetic import Arithmetic
from fuzzer.oracle.numbers import Num
from strategies.formats import Array

# The residuals are products of matrices of mpmath numbers.
_LONGEST_SIDE = 17


def _squares(m: Arithmetic, a: Num, count: int) -> tuple[Num, ...]:
    n = linalg.require_square(a)
    return tuple(linalg.placeholder(m, a, n, n) for _ in range(count))


def _off_diagonal(m: Arithmetic, a: Num) -> Num:
    return linalg.placeholder(m, a, max(len(a) - 1, 0))


def similarity_residual(a: Any, t: Any, q: Any = None, **_: Any) -> Any:
    """a = q t q^H for a unitary q. Without q, what that preserves: the Frobenius norm and traces of powers."""
    scale = max(np.linalg.norm(a, 1), np.linalg.norm(a.T, 1)) or 1
    a, t = a / scale, t / scale
    if q is not None:
        errors = (q @ t @ q.conj().T - a, q.conj().T @ q - np.eye(len(a)))
        return max(np.linalg.norm(error, 1) for error in errors) / len(a)
    worst, of_a, of_t = abs((abs(t) ** 2).sum() - (abs(a) ** 2).sum()) / len(a), a, t
    for k in range(1, 5):
        worst = max(worst, abs(of_t.trace() - of_a.trace()) / k)
        of_a, of_t = of_a @ a, of_t @ t
    return worst / len(a)


def schur_structure(a: Any, t: Any, q: Any = None, output: str = "real", **_: Any) -> Any:
    """Triangular, but for the separate 2 x 2 blocks of a real matrix's real form."""
    below = t.diagonal(-1) != 0
    has_blocks = output == "real" and not any(entry.imag for entry in a.flat)
    wrong = np.any(np.tril(t, -2) != 0) or np.any(below[1:] & below[:-1] if has_blocks else below)
    return np.inf if wrong else 0


def hessenberg_structure(a: Any, h: Any, q: Any = None, **_: Any) -> Any:
    return np.inf if np.any(np.tril(h, -2) != 0) else 0


def packed_hessenberg_residual(a: Any, packed: Any, taus: Any) -> Any:
    q, vectors = np.eye(len(a)), np.tril(packed, -2) + np.eye(len(a), k=-1)
    for v, tau in zip(vectors.T, taus, strict=False):
        q = q - np.outer(q @ v, v.conj()) * tau
    error = np.linalg.norm(q @ np.triu(packed, -1) @ q.conj().T - a, 1)
    skew = np.linalg.norm(q.conj().T @ q - np.eye(len(a)), 1)
    return max(error and error / np.linalg.norm(a, 1), skew) / len(a)


def tridiagonal_residual(a: Any, packed: Any, d: Any, e: Any, taus: Any, lower: bool = True) -> Any:
    if not lower:
        # The upper form is the lower one with rows and columns in reverse order.
        a, packed, d, e, taus = map(np.flip, (a, packed, d, e, taus))
    half = np.tril(a) - np.diag(a.diagonal()) / 2
    a, t = half + half.conj().T, np.diag(d) + np.diag(e, -1) + np.diag(e, 1)
    q, vectors = np.eye(len(a)), np.tril(packed, -2) + np.eye(len(a), k=-1)
    for v, tau in zip(vectors.T, taus, strict=False):
        q = q - np.outer(q @ v, v.conj()) * tau
    error = max(np.linalg.norm(z, 1) for z in (q @ t @ q.conj().T - a, np.tril(np.triu(packed, -1) - t)))
    skew = np.linalg.norm(q.conj().T @ q - np.eye(len(a)), 1)
    return max(error and error / np.linalg.norm(a, 1), skew) / len(a)


def _tridiagonal(m: Arithmetic, a: Num, lower: bool = True) -> tuple[Num, ...]:
    return *_squares(m, a, 1), linalg.placeholder(m, a, len(a)), _off_diagonal(m, a), _off_diagonal(m, a)


def rsf2csf_residual(real_t: Any, real_z: Any, t: Any, z: Any) -> Any:
    """The same matrix z t z^H, from a triangular t and a z that is as nearly unitary as before."""
    if np.any(np.tril(t, -1) != 0):
        return np.inf
    change = np.linalg.norm(z @ t @ z.conj().T - real_z @ real_t @ real_z.T, 1)
    drift = np.linalg.norm(z @ z.conj().T - real_z @ real_z.T, 1)
    return max(change and change / np.linalg.norm(real_t, 1), drift) / len(t)


def _is_real_schur_form(t: Array, z: Array) -> bool:
    below = t.diagonal(-1) != 0
    is_orthogonal = np.allclose(z @ z.T, np.eye(len(z)), atol=1e-4)
    return is_orthogonal and not (np.tril(t, -2).any() or np.any(below[1:] & below[:-1]))


def _as_real_schur_form(operands: dict[str, Array], _: Mapping[str, Any]) -> Mapping[str, Array]:
    t, z = np.nan_to_num(operands["T"], posinf=0, neginf=0), np.empty_like(operands["Z"])
    for index in np.ndindex(t.shape[:-2]):
        t[index], z[index] = scipy.linalg.schur(t[index])
    return {"T": t, "Z": z}


def _reduction(
    name: str, definition: Callable[..., Any], operand: str, *measures: Callable[..., Any], **fields: Any
) -> Op:
    return normwise(
        name,
        definition,
        {operand: FIXED_MATRIX},
        calls=one_matrix(operand, _LONGEST_SIDE, square=True),
        residuals=tuple(map(Residual, measures)),
        unique=(),
        **fields,
    )


OPS = [
    _reduction(
        "jax.scipy.linalg.schur",
        lambda m, a, output="real": _squares(m, a, 2),
        "a",
        similarity_residual,
        schur_structure,
        keywords={"output": st.just("complex")},
        result=lambda output="real": "complex" if output == "complex" else "same",
    ),
    _reduction(
        "jax.lax.linalg.schur",
        lambda m, x, compute_schur_vectors=True: _squares(m, x, 1 + compute_schur_vectors),
        "x",
        similarity_residual,
        schur_structure,
        keywords={"compute_schur_vectors": OFF},
    ),
    _reduction(
        "jax.scipy.linalg.hessenberg",
        lambda m, a, calc_q=False: _squares(m, a, 1 + calc_q),
        "a",
        similarity_residual,
        hessenberg_structure,
        keywords={"calc_q": ON},
    ),
    _reduction(
        "jax.lax.linalg.hessenberg",
        lambda m, a: (*_squares(m, a, 1), _off_diagonal(m, a)),
        "a",
        packed_hessenberg_residual,
    ),
    _reduction(
        "jax.lax.linalg.tridiagonal",
        _tridiagonal,
        "a",
        tridiagonal_residual,
        keywords={"lower": OFF},
        result=("same", "real", "real", "same"),
    ),
    normwise(
        "jax.scipy.linalg.rsf2csf",
        lambda m, T, Z: _squares(m, T + Z, 2),
        {"T": FIXED_MATRIX, "Z": FIXED},
        dtypes=WIDE_REAL,
        calls=lambda budget: matrix_shapes(budget, _LONGEST_SIDE, square=True).map(
            lambda shape: Call({"T": shape, "Z": shape})
        ),
        result="complex",
        residuals=(Residual(rsf2csf_residual),),
        unique=(),
        # The docstring asks for a real Schur decomposition.
        requires=_is_real_schur_form,
        prepare=_as_real_schur_form,
    ),
]
