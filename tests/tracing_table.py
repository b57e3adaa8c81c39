"""Functions that between them reach every rule, each with the inputs to try it at."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.experimental import sparse
from jax.scipy import linalg as jsl
from jax.scipy import special

_RNG = np.random.default_rng(7)


def real(*shape):
    return _RNG.uniform(0.2, 1.5, shape) * _RNG.choice([-1, 1], shape)


def unit(*shape):
    return _RNG.uniform(0.1, 0.9, shape)


def complex_(*shape):
    return real(*shape) + 1j * real(*shape)


def spd(n, draw=real):
    a = draw(n, n)
    return a @ a.conj().T + np.eye(n)


def each(module, names):
    return lambda *xs: [getattr(module, name)(*xs) for name in names.split() if hasattr(module, name)]


# It has one real eigenvalue and a conjugate pair.
SPIRAL = np.array([[0.3, -1.4, 0.2], [0.9, 0.6, -0.5], [0.4, 0.1, 1.7]])


def reflected(a):
    packed, taus = jnp.linalg.qr(a, "raw")
    applied = [lax.linalg.ormqr(packed.T, taus, a, transpose=True)] if hasattr(lax.linalg, "ormqr") else []
    return packed, taus, lax.linalg.householder_product(packed.T, taus), *applied


def sparse_products(data, x):
    """One place comes twice, and one is padding."""
    a = sparse.BCOO((data, np.int32([[0, 2], [1, 0], [0, 2], [3, 3]])), shape=(3, 3))
    rows = sparse.BCSR((data, np.int32([0, 2, 1, 2]), np.int32([0, 2, 3, 4])), shape=(3, 3))
    return a @ x, (a.T @ a).todense(), a.sum_duplicates(nse=2).data, rows @ x


@jax.custom_vjp
def doubled(x):
    return 2 * jnp.sin(x)


doubled.defvjp(lambda x: (doubled(x), x), lambda x, g: (2 * jnp.cos(x) * g,))

_ANALYTIC = "exp exp2 expm1 log log1p sqrt rsqrt sin cos tan asin acos atan sinh cosh tanh asinh atanh logistic square"
_NEWER = "log2 log2p1 exp2m1 asinpi acospi atanpi one_minus_square"
INTEGERS = np.array([-(2**31), -7, -1, 0, 3, 33, 2**31 - 1], np.int32)
KEY = np.array([1, 2], np.uint32)
PLACES = np.array([2, 0, 2, 7, -2], np.int32)


def max_pool(x):
    return lax.reduce_window(x, -np.inf, lax.max, (3,), (2,), "SAME")


TABLE = {
    "elementary": (each(lax, f"{_ANALYTIC} {_NEWER} cbrt neg"), unit(3)),
    "half turns": (lambda x: [jnp.sinc(x), each(lax, "sinpi cospi tanpi")(x)], unit(3)),
    "elementary of complex": (each(lax, f"{_ANALYTIC} acosh abs sign real imag conj"), complex_(3)),
    "steps": (each(lax, "abs sign floor ceil round is_finite"), 3 * real(5)),
    "binary": (each(lax, "add sub mul div rem pow max min atan2 atan2pi complex lt le gt ge eq ne"), unit(4), unit(4)),
    "binary of complex": (each(jnp, "add multiply divide power maximum less equal"), complex_(3), complex_(3)),
    "ternary": (each(lax, "clamp fma fmuladd"), real(6) - 1, real(6), real(6) + 1),
    "broadcasting": (lambda x, y, s: (x * y + s) ** 3 / s**-2 + jnp.arccosh(2 + s), real(3, 1), real(1, 2), unit()),
    "polyval": (jnp.polyval, real(4), real(3)),
    "special": (each(lax, "erf erfc erf_inv lgamma digamma bessel_i0e bessel_i1e"), unit(2)),
    "special of two": (lambda a, x: each(lax, "igamma igammac zeta igamma_grad_a")(a + 1, x), unit(2), unit(2)),
    "betainc": (lambda a, b, x: (lax.betainc(a, b, x), special.polygamma(2, x)), unit(2), unit(2), unit(2)),
    "named calls": (each(special, "ndtr ndtri log_ndtr gamma erfcx erfcinv dawsn spence expi logit"), unit(2)),
    "named calls of two": (each(special, "betaln rel_entr xlogy"), unit(2), unit(2)),
    "bits of floats": (lambda x: [*each(jnp, "signbit frexp")(x), jnp.copysign(x, -x), jnp.ldexp(x, 3)], real(3)),
    "activations": (each(jax.nn, "relu gelu softplus softmax log_softmax logsumexp standardize elu"), real(2, 3)),
    "integers": (
        each(lax, "add sub mul div rem max bitwise_and bitwise_xor shift_left shift_right_logical mulhi lt"),
        *np.meshgrid(INTEGERS, INTEGERS),
    ),
    "bits": (
        lambda n: [each(lax, "neg abs sign clz population_count bitwise_not")(n), n >> 3, n >> 40, n**3, n.cumsum()],
        INTEGERS,
    ),
    "conversions": (
        lambda x, n: [
            (4 * x).astype(int),
            (1e12 * x).astype("int32"),
            x.astype(bool),
            x * n,
            jnp.sqrt(x + 0j),
            n.astype("uint8"),
        ],
        real(7),
        INTEGERS,
    ),
    "reductions": (lambda x: [f(x, (0, 2)) for f in (jnp.sum, jnp.prod, jnp.max, jnp.min, jnp.var)], real(2, 3, 2)),
    "discrete reductions": (
        lambda x, n: [x.argmax(0), x.argmin(1), (x > 0).any(0), (x > 0).all(1), n.max(), n.min(), n.prod(), n @ n],
        real(3, 2),
        INTEGERS,
    ),
    "own reduction": (lambda x: lax.reduce(x, 0.0, lambda a, b: a + b + a * b, (0,)), real(3, 2)),
    "running": (
        lambda x: [
            f(x, 0, back)
            for f in (lax.cumsum, lax.cumprod, lax.cummax, lax.cummin, lax.cumlogsumexp)
            for back in (False, True)
        ],
        real(4, 2),
    ),
    "empty": (lambda x: [x.sum(0), x.prod(0), x.T @ x, jnp.exp(x), lax.scan(lambda c, r: (c, r), 0.0, x)], real(0, 2)),
    "einsum": (lambda a, b: jnp.einsum("ibjk,kbli->lbj", a, b), real(2, 3, 2, 4), real(4, 3, 2, 2)),
    "complex products": (lambda a, b: (a @ b.conj(), jnp.prod(a), jnp.outer(b, b.real)), complex_(2, 3), complex_(3)),
    "movement": (
        lambda x: [
            x.T,
            x[::-1, 1::2],
            jnp.tile(x, (2, 1)),
            jnp.concatenate([x, 2 * x], 1),
            jnp.stack([x, x], 1),
            jnp.split(x, [1], 1),
            jnp.unstack(x, axis=1),
            lax.reshape(x, (6,), (1, 0)),
            jnp.broadcast_to(x[:, None], (2, 2, 3)),
            jnp.tril(x),
            lax.pad(x, x[0, 0], ((1, -1, 1), (-1, 2, 2))),
            jnp.diag(x[0]),
            lax.optimization_barrier(x),
            x.copy(),
        ],
        real(2, 3),
    ),
    "dynamic slices": (
        lambda x, n: [lax.dynamic_slice(x, (n, n), (2, 2)), lax.dynamic_update_slice(x, x[:1, :2] ** 2, (n, n))],
        real(4, 3),
        np.array(2, np.int32),
    ),
    "convolution": (
        lambda x, w: lax.conv_general_dilated(
            x, w, (2, 1), ((1, 2), (-1, 1)), (1, 2), (2, 1), ("NHWC", "HWIO", "NCWH"), 2
        ),
        real(2, 4, 3, 4),
        real(2, 2, 2, 6),
    ),
    "convolution's gradient": (
        jax.grad(
            lambda x, w: jnp.sum(lax.conv_general_dilated(x, w, (1,), "SAME", feature_group_count=2) ** 2), (0, 1)
        ),
        real(2, 4, 3),
        real(4, 2, 2),
    ),
    "calls": (lambda x: jax.checkpoint(doubled)(jax.jit(jnp.tanh)(x)), real(3)),
    "cond": (lambda x: [lax.cond(s * x[0] > 0, jnp.sin, jnp.exp, x) for s in (1, -1)], real(3)),
    "scan": (
        lambda w, xs: [
            lax.scan(lambda c, x: (jnp.tanh(w @ c + x), c.sum()), xs[0], xs, reverse=r) for r in (False, True)
        ],
        real(2, 2),
        real(4, 2),
    ),
    "scan's gradient": (jax.grad(lambda xs: lax.scan(lambda c, x: (jnp.sin(c * x), c), 1.0, xs)[1].sum()), real(4)),
    "while": (jax.vmap(lambda x: lax.while_loop(lambda c: c < 5, lambda c: c * (1 + x), x)), unit(3)),
    "random": (
        lambda x, data: [
            (key := jax.random.wrap_key_data(data), x * jax.random.normal(jax.random.split(key)[1], (3,)))[1],
            jax.random.bernoulli(jax.random.fold_in(key, 3), 0.3, (5,)),
            jax.random.uniform(key, (3,), minval=x, maxval=x + 2),
            jax.random.randint(jax.random.key(3), (4,), 0, 9),
            jax.random.gamma(key, 2.5, (2,)),
            jax.random.categorical(key, x),
        ],
        real(3),
        KEY,
    ),
    "gathers": (
        lambda x, n: [
            x[n],
            x[:, n],
            x[n, n % 2],
            x.at[n].get(mode="fill", fill_value=2.5),
            x.at[n].get(mode="clip"),
            jnp.take_along_axis(x, n[:3, None] % 2, 1),
            jax.vmap(lambda row, k: lax.dynamic_slice(row, (k,), (2,)), (1, 0), 1)(x, n[:2]),
            n.at[n].get(mode="fill"),
        ],
        real(3, 2),
        PLACES,
    ),
    "scatters": (
        lambda x, n, y: [
            *(getattr(x.at[n], name)(y) for name in ("add", "subtract", "multiply", "min", "max")),
            x.at[n].add(y, mode="clip"),
            x.at[n[1:]].set(y[1:]),
            x.at[1:, 0].set(y[0]),
            jnp.bincount(n, length=3),
            jax.vmap(lambda row, k, z: row.at[k].add(z))(x, n[:3] % 2, y[:3, 0]),
        ],
        real(3, 2),
        PLACES,
        real(5, 2),
    ),
    "sorting": (
        lambda x, z: [
            jnp.sort(x, 0),
            jnp.argsort(jnp.round(x)),
            lax.sort((jnp.round(x), x, -x), num_keys=2),
            lax.top_k(x, 2),
            lax.top_k(jnp.round(x), 3),
            jnp.sort(z),
            jnp.median(x),
            jnp.interp(x[0], jnp.sort(x[1]), x[2]),
        ],
        real(3, 4),
        complex_(3),
    ),
    "pooling": (
        lambda x: [
            lax.reduce_window(x, first, f, (2, 2), (1, 2), ((1, 0), (0, 1)), (1, 1), (2, 1))
            for first, f in ((0.0, lax.add), (-np.inf, lax.max), (np.inf, lax.min))
        ],
        real(4, 3),
    ),
    "pooling's derivatives": (
        lambda x: [
            jax.grad(lambda y: jnp.sum(max_pool(y) ** 3))(x),
            jax.jvp(max_pool, (x.astype("float32"),), (jnp.arange(6, dtype="float32"),))[1].astype(int),
        ],
        real(6),
    ),
    "fft": (
        lambda z: [*each(jnp.fft, "fft ifft2 irfft2")(z), jnp.fft.irfft(z, 5), jnp.fft.rfft2(z.real)],
        complex_(2, 3),
    ),
    "triangular solves": (
        lambda a, b: [
            lax.linalg.triangular_solve(
                a, b, left_side=left, lower=low, transpose_a=flip, conjugate_a=low != flip, unit_diagonal=left == low
            )
            for left, low, flip in itertools.product((False, True), repeat=3)
        ],
        complex_(2, 2),
        complex_(2, 2),
    ),
    "cholesky": (
        lambda a, z: [jnp.linalg.cholesky(a), jnp.linalg.cholesky(z)],
        np.stack([spd(2), spd(2)]),
        spd(3, complex_),
    ),
    "lu": (lambda z: [jsl.lu(z), jsl.lu(z[:2].real), jnp.linalg.slogdet(z), jnp.linalg.det(z)], complex_(4, 4)),
    "solves": (
        lambda a, b: [jnp.linalg.solve(a, b), jnp.linalg.inv(a), jsl.lu_solve(jsl.lu_factor(a), b)],
        real(3, 3),
        real(3),
    ),
    "solve's gradient": (jax.grad(lambda a, b: jnp.sum(jnp.linalg.solve(a, b) ** 2)), spd(2), real(2)),
    "tridiagonal": (
        lambda d, b: lax.linalg.tridiagonal_solve(d[0].at[0].set(0), d[1] + 4, d[2].at[2].set(0), b),
        real(3, 3),
        real(3, 1),
    ),
    "qr": (
        lambda a, z: [jnp.linalg.qr(a, "complete"), jnp.linalg.qr(z), jsl.qr(a.T, pivoting=True)],
        real(3, 2),
        complex_(2, 2),
    ),
    "eigh": (lambda a, z: [jnp.linalg.eigh(a), jnp.linalg.eigvalsh(z)], spd(3), spd(2, complex_)),
    "svd": (lambda a, z: [jnp.linalg.svd(a), jnp.linalg.svdvals(a.T), jnp.linalg.pinv(z)], real(3, 2), complex_(1, 2)),
    "reflectors": (lambda a, z: [reflected(a), reflected(z)], real(3, 2), complex_(2, 2)),
    "eig": (lambda a, z: [jnp.linalg.eig(a), lax.linalg.eig(z), jnp.linalg.eigvals(z)], SPIRAL, complex_(2, 2)),
    "schur": (lambda a, z: [jsl.schur(a), jsl.schur(a + a.T), *map(abs, jsl.schur(z))], SPIRAL, complex_(2, 2)),
    "custom window": (
        lambda x: lax.reduce_window(x, 1.0, lambda a, b: a * b, (2, 2), (1, 2), ((1, 0), (0, 1)), (1, 1), (2, 1)),
        real(4, 3),
    ),
    "sparse": (sparse_products, real(4), real(3)),
    "gamma samples": (
        lambda a: [f(jax.random.key(0), a) for f in (jax.random.gamma, jax.random.loggamma)],
        3 * unit(2),
    ),
}
