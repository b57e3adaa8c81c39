"""Dense linear algebra on one matrix, in either arithmetic. A singular or non-finite matrix gives NaN.

These are the textbook algorithms, for the definitions of ops to call. They need not be the most stable ones, since
`evaluation` raises the precision until the result settles. In mpmath, solves and determinants of larger matrices go to
Arb, which is far quicker.
"""

import math
from collections.abc import Sequence

import numpy as np

from fuzzer.oracle.arithmetic import Arithmetic, Precise
from fuzzer.oracle.numbers import Num
from strategies.formats import Array

# Below this side, converting to Arb costs more than it saves.
_ARB_FROM = 5
# A condition number is needed only roughly.
_POWER_ITERATIONS = 12


def adjoint(m: Arithmetic, a: Array) -> Array:
    return np.swapaxes(np.asarray(m.conj(a)), -1, -2)


def require_square(a: Array) -> int:
    if np.ndim(a) != 2 or a.shape[0] != a.shape[1]:
        raise ValueError(f"expected a square matrix, got shape {np.shape(a)}")
    return int(a.shape[0])


def undefined(m: Arithmetic, shape: tuple[int, ...]) -> Array:
    return m.numbers(np.full(shape, np.nan))


def placeholder(m: Arithmetic, a: Array, *shape: int) -> Array:
    """Stands for a factor of `a` that is not unique. Not zeros, which are costly to confirm."""
    return m.numbers(np.ones(shape)) if m.isfinite(a).all() else undefined(m, shape)


def largest(m: Arithmetic, a: Array) -> Num:
    """The greatest modulus, or 0 of nothing."""
    return m.max(abs(a)) if a.size else m.number(0)


def triangle(m: Arithmetic, a: Array, *, lower: bool, unit_diagonal: bool = False) -> Array:
    n = require_square(a)
    part = m.numbers(np.tril(a, -unit_diagonal) if lower else np.triu(a, +unit_diagonal))
    return part + m.eye(n) if unit_diagonal else part


def hermitian_part(m: Arithmetic, a: Array) -> Array:
    require_square(a)
    return np.asarray(a / 2 + adjoint(m, a) / 2)


def hermitian_from(m: Arithmetic, a: Array, *, lower: bool) -> Array:
    """The Hermitian matrix that one triangle of `a` stands for."""
    kept = np.tri(require_square(a), k=-1, dtype=bool)
    kept = kept if lower else kept.T
    return np.where(kept, a, np.where(kept.T, adjoint(m, a), m.real(a)))


def eliminate(m: Arithmetic, a: Array) -> tuple[Array, list[int]]:
    """Gaussian elimination with partial pivoting: L below the diagonal and U, and the order of the rows."""
    work, order = m.numbers(a).copy(), list(range(len(a)))
    for k in range(min(a.shape)):
        pivot = k + int(np.argmax(abs(work[k:, k])))
        work[[k, pivot]] = work[[pivot, k]]
        order[k], order[pivot] = order[pivot], order[k]
        if work[k, k] != 0:
            work[k + 1 :, k] /= work[k, k]
            work[k + 1 :, k + 1 :] -= np.outer(work[k + 1 :, k], work[k, k + 1 :])
    return work, order


def solve(m: Arithmetic, a: Array, b: Array) -> Array:
    """x with a x = b, for a vector or a matrix b."""
    n = require_square(a)
    if np.ndim(b) not in (1, 2) or len(b) != n:
        raise ValueError(f"shapes {a.shape} and {np.shape(b)} do not fit a linear system")
    if not b.size or not (m.isfinite(a).all() and m.isfinite(b).all()):
        return undefined(m, b.shape)
    columns = b.reshape(n, -1)
    try:
        if not isinstance(m, Precise):
            return m.lapack_solve(a, columns).reshape(b.shape)
        if n >= _ARB_FROM:
            return m.through_arb(lambda x, y: x.solve(y, algorithm="approx"), a, columns).reshape(b.shape)
    except (np.linalg.LinAlgError, ZeroDivisionError):
        return undefined(m, b.shape)
    work, _ = eliminate(m, np.concatenate([a, columns], axis=1))
    if not all(work.diagonal()):
        return undefined(m, b.shape)
    x = work[:, n:]
    for k in reversed(range(n)):
        x[k] /= work[k, k]
        x[:k] -= np.outer(work[:k, k], x[k])
    return x.reshape(b.shape)


def solve_all(m: Arithmetic, factors: Sequence[Array], b: Array) -> Array:
    """x with (the product of the factors) x = b."""
    for factor in factors:
        b = solve(m, factor, b)
    return b


def inverse(m: Arithmetic, a: Array) -> Array:
    return solve(m, a, m.eye(require_square(a)))


def cholesky(m: Arithmetic, a: Array) -> Array:
    """The lower factor, from the lower triangle of `a`. NaN unless that is positive definite."""
    work = m.numbers(a).copy()
    for k in range(require_square(a)):
        pivot = m.real(work[k, k])
        if not pivot > 0:
            return undefined(m, a.shape)
        work[k, k] = pivot
        work[k:, k] /= m.sqrt(pivot)
        work[k + 1 :, k + 1 :] -= np.outer(work[k + 1 :, k], m.conj(work[k + 1 :, k]))
    return m.numbers(np.tril(work))


def determinant(m: Arithmetic, a: Array) -> Num:
    n = require_square(a)
    if not m.isfinite(a).all():
        return m.nan
    if isinstance(m, Precise) and n >= _ARB_FROM:
        return m.through_arb(lambda x: type(x)([[x.det()]]), a)[0, 0]
    work, order = eliminate(m, a)
    swaps = sum(later < earlier for k, earlier in enumerate(order) for later in order[k:])
    return math.prod(work.diagonal(), start=m.number((-1) ** swaps))


def scaled_condition(m: Arithmetic, a: Array) -> Num:
    """The condition number that is left after the best scaling of rows and columns.

    By Bauer's theorem that is the spectral radius of |inverse(a)| |a|, found here by power iteration.
    """
    if not a.size:
        return 1.0
    magnitudes, inverse_magnitudes = abs(a), abs(inverse(m, a))
    if not m.isfinite(inverse_magnitudes).all():
        return math.inf
    product, vector = m.matrix_product(inverse_magnitudes, magnitudes), m.numbers(np.ones((len(a), 1)))
    growth = m.number(1)
    for _ in range(_POWER_ITERATIONS):
        vector = m.matrix_product(product, vector)
        growth = m.max(vector)
        vector = vector / growth
    return growth if m.isfinite(growth) else math.inf
