"""Realistic functions, each written in its stable form: losses, layers, solvers, log-densities and scans.

An entry takes a `Draw` and a size n, and gives a function with its arguments. The gradient is taken in the first.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax, nn
from jax.scipy import linalg, special, stats


class Draw:
    def __init__(self, dtype, seed=0):
        self.dtype, self.rng = jnp.dtype(dtype), np.random.default_rng(seed)

    def normal(self, *shape, scale=1.0):
        return (scale * self.rng.normal(size=shape)).astype(self.dtype)

    def uniform(self, low, high, *shape):
        return self.rng.uniform(low, high, shape).astype(self.dtype)

    def weights(self, rows, columns):
        return self.normal(rows, columns, scale=rows**-0.5)

    def labels(self, classes, *shape):
        return self.rng.integers(classes, size=shape).astype("int32")

    def bits(self, *shape):
        return self.labels(2, *shape).astype(self.dtype)

    def definite(self, side):
        root = self.rng.normal(size=(side, side))
        return (root @ root.T / side + np.eye(side)).astype(self.dtype)


def wide(x):
    """Statistics of a 16-bit model are taken in float32."""
    return x.astype(jnp.promote_types(x.dtype, "float32"))


def cross_entropy(logits, labels):
    return -jnp.take_along_axis(nn.log_softmax(wide(logits)), labels[:, None], 1).mean()


def binary_cross_entropy(logits, labels):
    return -labels * nn.log_sigmoid(logits) - (1 - labels) * nn.log_sigmoid(-logits)


def focal(logits, labels):
    signed = jnp.where(labels > 0, logits, -logits)
    return -(nn.sigmoid(-signed) ** 2) * nn.log_sigmoid(signed)


def huber(x, y):
    gap = jnp.abs(x - y)
    return jnp.where(gap < 1, gap**2 / 2, gap - 0.5)


def kl_divergence(p, q):
    return jnp.sum(nn.softmax(p) * (nn.log_softmax(p) - nn.log_softmax(q)), -1)


def cosine(x, y):
    return (x * y).sum(-1) / jnp.linalg.norm(x, axis=-1) / jnp.linalg.norm(y, axis=-1)


def contrastive(x, y):
    unit = [z / jnp.linalg.norm(z, axis=-1, keepdims=True) for z in (x, y)]
    return cross_entropy(4 * unit[0] @ unit[1].T, jnp.arange(len(x)))


def layer_norm(x, gain):
    centred = wide(x) - wide(x).mean(-1, keepdims=True)
    return (centred * lax.rsqrt((centred**2).mean(-1, keepdims=True) + 1e-5)).astype(x.dtype) * gain


def rms_norm(x, gain):
    return (wide(x) * lax.rsqrt((wide(x) ** 2).mean(-1, keepdims=True) + 1e-6)).astype(x.dtype) * gain


def mlp(activation):
    return lambda p, x: activation(x @ p["w1"] + p["b1"]) @ p["w2"] + p["b2"]


def mlp_of(d, n, activation):
    params = {"w1": d.weights(16, 32), "b1": d.normal(32, scale=0.1), "w2": d.weights(32, 8), "b2": d.normal(8)}
    return mlp(activation), params, d.normal(max(n // 16, 2), 16)


def attention(p, x):
    q, k, v = (x @ p[name] for name in "qkv")
    scores = wide(q @ (k + p["bias"]).T) / np.sqrt(q.shape[-1]).item()
    weights = nn.softmax(jnp.where(jnp.tri(len(x), dtype=bool), scores, -jnp.inf))
    return weights.astype(x.dtype) @ v


def attention_weights(d, width):
    return {name: d.weights(width, width) for name in "qkv"} | {"bias": d.normal(width, scale=0.1)}


def transformer(layers, x, labels):
    for p in layers:
        x = x + attention(p, layer_norm(x, p["g1"]))
        x = x + nn.gelu(layer_norm(x, p["g2"]) @ p["w1"]) @ p["w2"]
    return cross_entropy(x, labels)


def transformer_of(d, n):
    def layer():
        gains = {name: d.uniform(0.8, 1.2, 16) for name in ("g1", "g2")}
        return attention_weights(d, 16) | gains | {"w1": d.weights(16, 32), "w2": d.weights(32, 16)}

    tokens = max(min(n // 16, 128), 4)
    return transformer, [layer(), layer()], d.normal(tokens, 16), d.labels(16, tokens)


def convolution(kernel, image):
    return lax.conv_general_dilated(image, kernel, (1, 1), "SAME", dimension_numbers=("NHWC", "HWIO", "NHWC"))


def max_pool(x):
    return lax.reduce_window(x, -np.inf, lax.max, (2, 2), (2, 2), "VALID")


def rotary(x, positions):
    angles = positions[:, None] * 1e4 ** (-jnp.arange(4.0) / 4)
    cos, sin = jnp.cos(angles).astype(x.dtype), jnp.sin(angles).astype(x.dtype)
    return jnp.concatenate([x[:, :4] * cos - x[:, 4:] * sin, x[:, :4] * sin + x[:, 4:] * cos], 1)


def gru(p, xs):
    def step(h, x):
        update, reset = jnp.split(nn.sigmoid(x @ p["gates"] + h @ p["hidden"]), 2)
        return update * h + (1 - update) * jnp.tanh(x @ p["new"] + reset * h), None

    return lax.scan(step, jnp.zeros(4, xs.dtype), xs)[0]


def recurrence(w, xs):
    return lax.scan(lambda h, x: (jnp.tanh(w @ h + x), None), jnp.zeros_like(xs[0]), xs)[0]


def moving_average(xs):
    return lax.scan(lambda mean, x: (mean + (x - mean) / 8,) * 2, jnp.zeros((), xs.dtype), xs)[1]


def hidden_markov(emissions, transitions):
    def step(alpha, emission):
        return nn.logsumexp(alpha[:, None] + nn.log_softmax(transitions), 0) + emission, None

    return nn.logsumexp(lax.scan(step, emissions[0], emissions[1:])[0])


def pendulum(state):
    def step(s, _):
        speed = s[1] - jnp.sin(s[0]) / 16
        return jnp.stack([s[0] + speed / 16, speed]), None

    return lax.scan(step, state, length=16)[0]


def kalman(a, ys):
    def step(carry, y):
        mean, cov = a @ carry[0], a @ carry[1] @ a.T + jnp.eye(2, dtype=a.dtype)
        total = cov + jnp.eye(2, dtype=a.dtype)
        gain = jnp.linalg.solve(total, cov).T
        return (mean + gain @ (y - mean), cov - gain @ cov), stats.multivariate_normal.logpdf(y, mean, total)

    return lax.scan(step, (jnp.zeros(2, a.dtype), jnp.eye(2, dtype=a.dtype)), ys)[1].sum()


def gaussian_process(p, at, seen):
    kernel = p["scale"] ** 2 * jnp.exp(-(((at[:, None] - at) / p["length"]) ** 2) / 2)
    factor = jnp.linalg.cholesky(kernel + p["noise"] ** 2 * jnp.eye(len(at), dtype=at.dtype))
    z = linalg.solve_triangular(factor, seen - p["mean"], lower=True)
    return z @ z / 2 + jnp.log(jnp.diag(factor)).sum()


def gaussian_process_of(d, n):
    ranges = {"scale": (1, 1.5), "length": (0.7, 1), "noise": (0.1, 0.2), "mean": (0.1, 0.3)}
    return gaussian_process, {k: d.uniform(*r) for k, r in ranges.items()}, d.uniform(0, 5, 16), d.normal(16)


def ridge(x, y):
    return linalg.cho_solve(linalg.cho_factor(x.T @ x + jnp.eye(x.shape[1], dtype=x.dtype)), x.T @ y)


def newton_root(a):
    return lax.fori_loop(0, 6, lambda _, x: (x + a / x) / 2, a)


def power_iteration(a):
    x = lax.fori_loop(0, 8, lambda _, x: a @ x / jnp.linalg.norm(a @ x), jnp.ones_like(a[0]))
    return x @ a @ x


def sinkhorn(scores):
    for axis in (0, 1, 0, 1):
        scores = nn.log_softmax(scores, axis)
    return jnp.exp(scores)


def fft_convolution(x, kernel):
    return jnp.fft.irfft(jnp.fft.rfft(x) * jnp.fft.rfft(kernel), len(x))


def adam(gradient, first, second):
    first, second = 0.9 * first + 0.1 * gradient, 0.99 * second + 0.01 * gradient**2
    return first / (jnp.sqrt(second) + 1e-3)


def student(x, scale):
    return -2.5 * jnp.log1p((x / scale) ** 2 / 4) - jnp.log(scale) - 0.9808292530117262


def dirichlet(alpha, p):
    normaliser = special.gammaln(alpha).sum(-1) - special.gammaln(alpha.sum(-1))
    return ((alpha - 1) * nn.log_softmax(p)).sum(-1) - normaliser


def mixture(x, means):
    return nn.logsumexp(stats.norm.logpdf(x[:, None], means), 1)


def _side(n, most=1000):
    return max(min(round(n**0.5), most) // 2 * 2, 4)


def _rows(n):
    return max(n // 16, 2)


FUNCTIONS = {
    "cross-entropy": lambda d, n: (cross_entropy, d.normal(_rows(n), 16, scale=2), d.labels(16, _rows(n))),
    "binary cross-entropy": lambda d, n: (binary_cross_entropy, d.normal(n, scale=2), d.bits(n)),
    "focal loss": lambda d, n: (focal, d.normal(n), d.bits(n)),
    "mean squared error": lambda d, n: (lambda x, y: (wide(x - y) ** 2).mean(), d.normal(n), d.normal(n)),
    "mean absolute error": lambda d, n: (lambda x, y: jnp.abs(wide(x - y)).mean(), d.normal(n), d.normal(n)),
    "Huber loss": lambda d, n: (huber, d.normal(n), d.normal(n)),
    "hinge loss": lambda d, n: (lambda x, y: nn.relu(1 - x * (2 * y - 1)), d.normal(n), d.bits(n)),
    "KL divergence": lambda d, n: (kl_divergence, d.normal(_rows(n), 16), d.normal(_rows(n), 16)),
    "cosine similarity": lambda d, n: (cosine, d.normal(_rows(n), 16), d.normal(_rows(n), 16)),
    "contrastive loss": lambda d, n: (contrastive, d.normal(_side(n), 8), d.normal(_side(n), 8)),
    "dense layer": lambda d, n: (lambda w, x: x @ w, d.weights(_side(n), 8), d.normal(_side(n), _side(n))),
    "ReLU network": lambda d, n: mlp_of(d, n, nn.relu),
    "GELU network": lambda d, n: mlp_of(d, n, nn.gelu),
    "SwiGLU": lambda d, n: (lambda x, y: nn.silu(x) * y, d.normal(n), d.normal(n)),
    "layer norm": lambda d, n: (layer_norm, d.normal(_rows(n), 16), d.uniform(0.5, 2, 16)),
    "RMS norm": lambda d, n: (rms_norm, d.normal(_rows(n), 16), d.uniform(0.5, 2, 16)),
    "batch norm": lambda d, n: (lambda x: nn.standardize(wide(x), 0), d.normal(max(_rows(n), 8), 16)),
    "softmax": lambda d, n: (lambda x: nn.softmax(x), d.normal(_rows(n), 16)),
    "attention": lambda d, n: (attention, attention_weights(d, 8), d.normal(_side(n, 256), 8)),
    "transformer": transformer_of,
    "convolution": lambda d, n: (convolution, d.normal(3, 3, 2, 4, scale=0.2), d.normal(1, _side(n), _side(n), 2)),
    "max pool": lambda d, n: (max_pool, d.normal(_side(n), _side(n))),
    "embedding": lambda d, n: (lambda table, ids: table[ids].sum(1), d.normal(12, 8), d.labels(12, _rows(n), 3)),
    "rotary embedding": lambda d, n: (rotary, d.normal(_rows(n), 8), np.arange(_rows(n), dtype="int32") % 32),
    "Adam update": lambda d, n: (adam, d.normal(n), d.normal(n), d.uniform(0.5, 2, n)),
    "normal": lambda d, n: (lambda x, s: stats.norm.logpdf(x, 0, s), d.normal(n), d.uniform(1, 2, n)),
    "Student's t": lambda d, n: (student, d.normal(n), d.uniform(1, 2, n)),
    "gamma": lambda d, n: (lambda a, x: stats.gamma.logpdf(x, a), d.uniform(2, 5, n), d.uniform(0.5, 6, n)),
    "Poisson": lambda d, n: (lambda rate, k: stats.poisson.logpmf(k, rate), d.uniform(1, 5, n), d.labels(8, n)),
    "Dirichlet": lambda d, n: (dirichlet, d.uniform(1, 4, _rows(n), 4), d.normal(_rows(n), 4)),
    "mixture": lambda d, n: (mixture, d.normal(n), d.normal(3)),
    "moving average": lambda d, n: (moving_average, d.normal(min(n, 500))),
    "tanh recurrence": lambda d, n: (recurrence, d.normal(4, 4, scale=0.3), d.normal(min(_rows(n) + 4, 150), 4)),
    "GRU": lambda d, n: (
        gru,
        {"gates": d.weights(4, 8), "hidden": d.weights(4, 8), "new": d.weights(4, 4)},
        d.normal(min(_rows(n) + 2, 100), 4),
    ),
    "hidden Markov model": lambda d, n: (hidden_markov, d.normal(min(_rows(n) + 2, 100), 3), d.normal(3, 3)),
    "pendulum": lambda d, n: (pendulum, d.normal(2, max(n // 8, 2))),
    "cumulative returns": lambda d, n: (lambda r: jnp.cumsum(jnp.log1p(wide(r))), d.uniform(-0.1, 0.2, n)),
    "Newton's root": lambda d, n: (newton_root, d.uniform(0.5, 4, n)),
    "power iteration": lambda d, n: (power_iteration, d.definite(_side(n, 64))),
    "Sinkhorn": lambda d, n: (sinkhorn, d.normal(_side(n), _side(n))),
}
# LAPACK and XLA's FFT have no 16-bit routines.
WIDE_FUNCTIONS = {
    "linear solve": lambda d, n: (lambda a, b: jnp.linalg.solve(a, b), d.definite(6), d.normal(6, 6)),
    "ridge regression": lambda d, n: (ridge, d.normal(16, 4), d.normal(16)),
    "log determinant": lambda d, n: (lambda a: jnp.linalg.slogdet(a)[1], d.definite(6)),
    "conjugate gradients": lambda d, n: (
        lambda b, a: jax.scipy.sparse.linalg.cg(a, b, tol=0, maxiter=3)[0],
        d.normal(6),
        d.definite(6),
    ),
    "Gaussian process": gaussian_process_of,
    "Kalman filter": lambda d, n: (kalman, d.normal(2, 2, scale=0.5), d.normal(4, 2)),
    "FFT convolution": lambda d, n: (fft_convolution, d.normal(min(n, 4096)), d.normal(min(n, 4096))),
}


def _step(function, low, high):
    return lambda d, n: (lambda x: function(x), d.uniform(low, high, 16 * n))


# Single steps and long sums, by the limit that they calibrate.
STEPS = {
    "STEP_WEIGHTS": {
        f"one {f.__name__}": _step(f, low, high)
        for low, high, functions in (
            (-8, 8, (lax.exp, lax.logistic, lax.sin, lax.exp2, lax.expm1, lax.tanh, lax.erf, lax.tan, lax.erfc)),
            (0.01, 8, (lax.log, lax.log1p, lax.rsqrt, lax.cbrt, lax.asinh, lax.lgamma, lax.digamma, lax.bessel_i0e)),
        )
        for f in functions
    },
    "SUM_LIMIT": {
        "sums of normals": lambda d, n: (lambda x: x.sum(-1), d.normal(32, 1024)),
        "sums of positive terms": lambda d, n: (lambda x: x.sum(0), d.uniform(0, 1, 1024, 32)),
        "sums of sorted terms": lambda d, n: (lambda x: x.sum(-1), np.sort(d.normal(32, 1024))),
        "products with equal terms": lambda d, n: (
            lambda a, b: a @ b,
            np.tile(d.normal(32, 1), 1024),
            np.ones(1024, d.dtype),
        ),
        "long products": lambda d, n: (lambda a, b: a @ b, d.normal(8, 1024), d.normal(1024, 8)),
    },
}
