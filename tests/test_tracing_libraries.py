"""Real losses, layers and densities, and their gradients, evaluate and sweep."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from fuzzer.model import Spec
from fuzzer.tracing.trace import trace
from tests.test_tracing_rules import check_sweeps, check_values
from tests.tracing_table import KEY, real, spd, unit

optax = pytest.importorskip("optax")
nn = pytest.importorskip("flax.linen")
eqx = pytest.importorskip("equinox")
dist = pytest.importorskip("numpyro.distributions")


def losses(x, y, labels):
    return [
        optax.softmax_cross_entropy_with_integer_labels(x, labels),
        *(loss(x, y) for loss in (optax.sigmoid_binary_cross_entropy, optax.huber_loss, optax.log_cosh)),
        *(loss(x, y) for loss in (optax.cosine_similarity, optax.sigmoid_focal_loss, optax.kl_divergence)),
    ]


def optimiser_step(params, grads):
    optimiser = optax.chain(optax.clip_by_global_norm(1.0), optax.adamw(optax.cosine_decay_schedule(0.1, 10)))
    return optax.apply_updates(params, optimiser.update(grads, optimiser.init(params), params)[0])


def flax_layer(layer, arguments=lambda x: (x,)):
    def apply(x):
        shapes = jax.eval_shape(layer.init, jax.random.key(0), *arguments(x))
        rng = np.random.default_rng(0)
        return layer.apply(jax.tree.map(lambda leaf: rng.normal(size=leaf.shape), shapes), *arguments(x))

    return apply


def conv_and_pool(x):
    y = nn.relu(flax_layer(nn.Conv(2, (2, 2)))(x))
    return nn.max_pool(y, (2, 2)), nn.avg_pool(y, (2, 2), (2, 2), "SAME")


def dropout(x, data):
    key = jax.random.wrap_key_data(data)
    return eqx.nn.Dropout(0.3)(x, key=key), nn.Dropout(0.3, deterministic=False).apply({}, x, rngs={"dropout": key})


def densities(p, x, covariance):
    return [
        dist.Bernoulli(logits=p).log_prob(1),
        dist.TruncatedNormal(p, 1.0, low=0.0, high=2.0).log_prob(x),
        dist.StudentT(3 + p).log_prob(x),
        dist.Beta(p, 2.0).log_prob(x),
        dist.Dirichlet(p).log_prob(x / x.sum()),
        dist.MultivariateNormal(p, covariance).log_prob(x),
    ]


def kalman_filter(transition, observations):
    def update(state, seen):
        mean, covariance = transition @ state[0], transition @ state[1] @ transition.T + 0.1 * jnp.eye(2)
        innovation = covariance + 0.3 * jnp.eye(2)
        gain = jnp.linalg.solve(innovation, covariance).T
        likelihood = jax.scipy.stats.multivariate_normal.logpdf(seen, mean, innovation)
        return (mean + gain @ (seen - mean), covariance - gain @ covariance), likelihood

    return jax.lax.scan(update, (jnp.zeros(2), jnp.eye(2)), observations)[1].sum()


LIBRARIES = {
    "losses": (losses, real(2, 3), unit(2, 3), np.array([2, 0])),
    "optimiser step": (optimiser_step, real(3), real(3)),
    "LayerNorm": (flax_layer(nn.LayerNorm()), real(2, 3)),
    "attention": (flax_layer(nn.MultiHeadDotProductAttention(2)), real(3, 4)),
    "GRU cell": (flax_layer(nn.GRUCell(2), lambda x: (x[0], x[1])), real(2, 2)),
    "conv and pool": (conv_and_pool, real(1, 3, 3, 2)),
    "dropout": (dropout, real(6), KEY),
    "log-densities": (densities, unit(2), unit(2), spd(2)),
    "Kalman filter": (kalman_filter, real(2, 2), real(3, 2)),
}


@pytest.mark.parametrize("name", LIBRARIES)
def test_a_function_and_its_gradient(name):
    function, *inputs = LIBRARIES[name]

    def with_gradient(*xs):
        return function(*xs), jax.grad(lambda *ys: sum(jnp.sum(y**2) for y in jax.tree.leaves(function(*ys))))(*xs)

    specs = [Spec.of(x) for x in inputs]
    # optax keeps its step count and schedule in float32.
    check_values(trace(with_gradient, specs, x64=True), with_gradient, inputs, 1e-6 if "optimiser" in name else 1e-9)
    check_sweeps(trace(function, specs, x64=True), inputs, operands=1)
