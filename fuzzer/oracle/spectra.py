"""Eigenvalues and singular values of one matrix, and what is built from them, in either arithmetic.

In float64 these call LAPACK. In arbitrary precision they call Arb, or mpmath for vectors. A matrix that is empty or not
finite gives NaN. `noise_level` and `are_apart` let a definition tell when eigenvalues are too close for their vectors
to be unique.
"""

import math
from typing import Any

import flint
import numpy as np
import scipy.linalg

from fuzzer.oracle.arithmetic import Arithmetic, Precise
from fuzzer.oracle.linalg import adjoint, inverse, largest, require_square, solve, undefined
from fuzzer.oracle.numbers import Num, mp
from strategies.formats import Array

# From this norm on, an exponential is far outside every dtype or every documented limit.
_HUGE_EXPONENT = 2.0**40
_MOST_NEWTON_STEPS = 200
# For each row or column of a matrix, relative to its largest entry.
_NOISE_ROUNDOFFS = 64


def _unusable(m: Arithmetic, a: Array) -> bool:
    return not a.size or not m.isfinite(a).all()


def _from_mpmath(matrix: Any) -> Array:
    return np.array(matrix.tolist(), object)


def eigenvalues(m: Arithmetic, a: Array) -> Array:
    """In no particular order."""
    n = require_square(a)
    if _unusable(m, a):
        return undefined(m, (n,))
    if not isinstance(m, Precise):
        return np.linalg.eigvals(a).astype(complex)
    return m.through_arb(lambda x: flint.acb_mat([flint.acb_mat(x).eig(algorithm="approx")]), a)[0, :]


def hermitian_eigenvalues(m: Arithmetic, a: Array) -> Array:
    """In ascending order."""
    if isinstance(m, Precise) or _unusable(m, a):
        return np.sort(m.real(eigenvalues(m, a)))
    return np.asarray(np.linalg.eigvalsh(a))


def hermitian_eigenvectors(m: Arithmetic, a: Array) -> Array:
    """Orthonormal columns, by ascending eigenvalue."""
    if _unusable(m, a):
        return undefined(m, a.shape)
    if isinstance(m, Precise):
        return _from_mpmath(mp.eigh(mp.matrix(a.tolist()))[1])
    return np.asarray(np.linalg.eigh(a)[1])


def singular_values(m: Arithmetic, a: Array) -> Array:
    """In descending order."""
    if np.ndim(a) != 2:
        raise ValueError(f"expected a matrix, got shape {np.shape(a)}")
    if _unusable(m, a):
        return undefined(m, (min(a.shape),))
    if not isinstance(m, Precise):
        return np.asarray(np.linalg.svd(a, compute_uv=False))
    tall = a if a.shape[0] >= a.shape[1] else a.T
    # Squaring the matrix halves the digits of the small values.
    with mp.workprec(2 * mp.prec):
        squares = hermitian_eigenvalues(m, m.matrix_product(adjoint(m, tall), tall))
    return np.asarray(m.sqrt(m.maximum(squares[::-1], 0)))


def thin_svd(m: Arithmetic, a: Array) -> tuple[Array, Array, Array]:
    """u, s and vh, with s descending."""
    (rows, columns), k = a.shape, min(a.shape)
    if _unusable(m, a):
        return undefined(m, (rows, k)), undefined(m, (k,)), undefined(m, (k, columns))
    if not isinstance(m, Precise):
        u, s, vh = np.linalg.svd(a, full_matrices=False)
        return u, s, vh
    if rows < columns:
        u, s, vh = thin_svd(m, a.T)
        return vh.T, s, u.T
    u, s, vh = map(_from_mpmath, mp.svd(mp.matrix(a.tolist())))
    return u, s[:, 0], vh


def two_norm_condition(m: Arithmetic, a: Array) -> float:
    s = singular_values(m, a)
    return 1.0 if not s.size else float(s[0] / s[-1]) if s[-1] > 0 else math.inf


def rank_above(s: Array, rtol: float) -> int:
    """How many of the descending singular values exceed rtol times the first."""
    return int(np.count_nonzero(s > rtol * s[:1]))


def pseudo_inverse(m: Arithmetic, a: Array, rtol: float) -> Array:
    """Singular values up to rtol times the largest count as zero."""
    if _unusable(m, a):
        return undefined(m, a.shape[::-1])
    rank = rank_above(singular_values(m, a), rtol)
    if not rank:
        return m.zeros(a.shape[::-1])
    if isinstance(m, Precise) and rank == min(a.shape):
        # The normal equations in Arb are far quicker than mpmath's singular vectors.
        wide = a.shape[0] < a.shape[1]
        with mp.workprec(2 * mp.prec):
            short = a if wide else adjoint(m, a)
            result = solve(m, m.matrix_product(short, adjoint(m, short)), short)
            return adjoint(m, result) if wide else result
    u, s, vh = thin_svd(m, a)
    return adjoint(m, m.matrix_product(u[:, :rank] / s[:rank], vh[:rank]))


def noise_level(m: Arithmetic, a: Array) -> Num:
    """Eigenvalues, singular values or pivots of `a` that are closer than this cannot be told apart."""
    return _NOISE_ROUNDOFFS * max(a.shape) * m.format.unit_roundoff * largest(m, a)


def are_apart(values: Array, gap: Num) -> bool:
    """Whether neighbours differ by more than `gap`. NaN is apart from nothing."""
    return bool(np.all(abs(np.diff(values)) > gap))


def exponential(m: Arithmetic, a: Array) -> Array:
    require_square(a)
    if _unusable(m, a) or largest(m, a) > _HUGE_EXPONENT:
        return undefined(m, a.shape)
    if isinstance(m, Precise):
        return m.through_arb(lambda x: x.exp(), a)
    # SciPy knows a dtype by identity, which an array that came from a worker has lost.
    return m.numbers(scipy.linalg.expm(np.array(a.tolist()).reshape(a.shape)))


def distance_from_cut(m: Arithmetic, a: Array) -> Num:
    """From the eigenvalues to the closed negative real axis."""
    w = eigenvalues(m, a)
    return m.min(m.where(m.real(w) > 0, abs(w), abs(m.imag(w))))


def square_root(m: Arithmetic, a: Array) -> Array:
    """The principal root. It exists unless an eigenvalue is on the closed negative real axis."""
    n, scale = require_square(a), largest(m, a)
    if _unusable(m, a) or not distance_from_cut(m, a) > m.format.unit_roundoff * scale:
        return undefined(m, a.shape)
    if not isinstance(m, Precise):
        return m.numbers(scipy.linalg.sqrtm(a))
    # Denman and Beavers' iteration. It converges quadratically, so a step of half the digits is the last.
    root, inverse_root = a / scale, m.eye(n)
    for _ in range(_MOST_NEWTON_STEPS):
        previous = inverse_root
        root, inverse_root = (root + inverse(m, inverse_root)) / 2, (inverse_root + inverse(m, root)) / 2
        if largest(m, inverse_root - previous) <= mp.ldexp(1, -mp.prec // 2):
            return np.asarray(root * m.sqrt(scale))
    return undefined(m, a.shape)
