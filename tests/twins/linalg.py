import numpy as np
import scipy.linalg as sl


def hermitian(a, lower=True, symmetrize_input=True):
    if symmetrize_input:
        return (a + a.conj().T) / 2
    half = np.tril(a, -1) if lower else np.triu(a, 1)
    return half + half.conj().T + np.diag(a.diagonal().real)


def lapack(name, a):
    return sl.get_lapack_funcs(name, (a,))


def cholesky(a, upper=False, symmetrize_input=True):
    return np.linalg.cholesky(hermitian(a, True, symmetrize_input), upper=upper)


def triangular_solve(a, b, left_side=False, lower=False, transpose_a=False, conjugate_a=False, unit_diagonal=False):
    options = {"lower": lower, "unit_diagonal": unit_diagonal, "trans": int(transpose_a == left_side)}
    x = sl.solve_triangular(a.conj() if conjugate_a else a, b if left_side else b.T, **options)
    return x if left_side else x.T


def tridiagonal_solve(dl, d, du, b, perturb_singular=False):
    return sl.solve_banded((1, 1), np.array([np.roll(du, 1), d, np.roll(dl, -1)]), b)


def lstsq(a, b, rcond=None):
    x, _, rank, s = np.linalg.lstsq(a, b, rcond)
    return x, np.atleast_1d(np.linalg.norm(b - a @ x, axis=0) ** 2), rank, s


def polyfit(x, y, deg, cov=False, **keywords):
    if cov and np.iscomplexobj(x):
        return None
    return np.polyfit(x, y, deg, cov=cov, **keywords)


def lu(x):
    packed, pivots = sl.lu_factor(x)
    return packed, pivots, np.argmax(sl.lu(x)[0], axis=0)


def qr(x, pivoting=False, full_matrices=True):
    return sl.qr(x, mode="full" if full_matrices else "economic", pivoting=pivoting)


def ormqr(a, taus, c, left=True, transpose=False):
    is_complex = np.iscomplexobj(a)
    operation = ("C" if is_complex else "T") if transpose else "N"
    routine = lapack("unmqr" if is_complex else "ormqr", a)
    return routine("L" if left else "R", operation, a[:, : len(taus)], taus, c, 64 * max(c.shape))[0]


def eigh(a, UPLO=None, symmetrize_input=True):
    return tuple(np.linalg.eigh(hermitian(a, UPLO != "U", symmetrize_input)))


def eig(x, compute_left_eigenvectors=True, compute_right_eigenvectors=True):
    return sl.eig(x, left=compute_left_eigenvectors, right=compute_right_eigenvectors)


def tridiagonal(a, lower=True):
    if len(a) > 1:
        return lapack("hetrd" if np.iscomplexobj(a) else "sytrd", a)(a, lower=lower)[:4]
    return None


def symmetric_product(a, c, symmetrize_output, alpha=1.0, beta=0.0):
    return alpha * a @ a.T + beta * c


def slogdet(a, method=None):
    return tuple(np.linalg.slogdet(a))


TWINS = {
    "jax.numpy.linalg.cholesky": cholesky,
    "jax.numpy.linalg.eigh": eigh,
    "jax.numpy.linalg.eigvalsh": lambda a, **keywords: eigh(a, **keywords)[0],
    "jax.numpy.linalg.lstsq": lstsq,
    "jax.numpy.linalg.slogdet": slogdet,
    "jax.numpy.polyfit": polyfit,
    "jax.numpy.roots": lambda p, strip_zeros: np.roots(p),
    "jax.scipy.linalg.cho_factor": sl.cholesky,
    "jax.scipy.linalg.cho_solve": lambda c, b, lower=False: sl.cho_solve((c, lower), b),
    "jax.scipy.linalg.expm": lambda a, **_: sl.expm(a),
    "jax.scipy.linalg.funm": lambda a: sl.funm(a, np.exp),
    "jax.scipy.linalg.lu_solve": lambda lu, piv, b, trans=0: sl.lu_solve((lu, piv), b, trans),
    "jax.scipy.linalg.polar": lambda a, side="right", **_: sl.polar(a, side),
    "jax.scipy.linalg.solve_sylvester": lambda a, b, c, **_: sl.solve_sylvester(a, b, c),
    "jax.lax.linalg.cholesky": cholesky,
    "jax.lax.linalg.cholesky_update": lambda r, w: sl.cholesky(r.T @ r + np.outer(w, w)),
    "jax.lax.linalg.eig": eig,
    "jax.lax.linalg.eigh": lambda x, **keywords: tuple(np.linalg.eigh(hermitian(x, **keywords)))[::-1],
    "jax.lax.linalg.hessenberg": lambda a: lapack("gehrd", a)(a)[:2] if len(a) > 1 else None,
    "jax.lax.linalg.householder_product": lambda a, taus: ormqr(a, taus, np.eye(*a.shape, dtype=a.dtype)),
    "jax.lax.linalg.lu": lu,
    "jax.lax.linalg.ormqr": ormqr,
    "jax.lax.linalg.qdwh": lambda x, **_: sl.polar(x),
    "jax.lax.linalg.qr": qr,
    "jax.lax.linalg.schur": lambda x, compute_schur_vectors=True: sl.schur(x)[: 1 + compute_schur_vectors],
    "jax.lax.linalg.svd": np.linalg.svd,
    "jax.lax.linalg.symmetric_product": symmetric_product,
    "jax.lax.linalg.triangular_solve": triangular_solve,
    "jax.lax.linalg.tridiagonal": tridiagonal,
    "jax.lax.linalg.tridiagonal_solve": tridiagonal_solve,
}
