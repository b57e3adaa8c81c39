"""Real losses, layers and densities: correct ones are not accused, and known faults are found from ranges alone."""

from functools import partial
from importlib.metadata import version

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import fuzzer
from tests.test_tracing_libraries import dist, eqx, kalman_filter, nn, optax


class Draw:
    def __init__(self):
        self.rng = np.random.default_rng(0)

    def real(self, *shape):
        return self.rng.normal(size=shape).astype("float32")

    def unit(self, *shape):
        return self.rng.uniform(0.1, 0.9, shape).astype("float32")

    def filled(self, shapes):
        return jax.tree.map(lambda x: self.real(*x.shape) / 2 if isinstance(x, jax.ShapeDtypeStruct) else x, shapes)

    def flax(self, layer, *inputs):
        return layer.apply, self.filled(jax.eval_shape(layer.init, jax.random.key(0), *inputs)), *inputs

    def equinox(self, make, *inputs):
        module = self.filled(eqx.filter_eval_shape(lambda: make(key=jax.random.key(0))))
        return lambda module, *xs: module(*xs), module, *inputs

    def step(self, optimiser):
        def update(params, grads):
            return optax.apply_updates(params, optimiser.update(grads, optimiser.init(params), params)[0])

        return update, *({"w": self.real(3), "b": self.real(3)} for _ in range(2))


def density(family):
    return lambda params, x: family(*params).log_prob(x)


def multivariate_normal(mean, root):
    return dist.MultivariateNormal(mean, root @ root.T + jnp.eye(2))


# Each gives a function and its arguments. The gradient is taken in the first: all the parameters, where it has any.
FUNCTIONS = {
    "integer cross-entropy": lambda d: (
        optax.softmax_cross_entropy_with_integer_labels,
        d.real(2, 3),
        np.array([2, 0]),
    ),
    "cross-entropy": lambda d: (optax.softmax_cross_entropy, d.real(2, 3), d.unit(2, 3)),
    "binary cross-entropy": lambda d: (optax.sigmoid_binary_cross_entropy, d.real(3), d.unit(3)),
    "focal loss": lambda d: (optax.sigmoid_focal_loss, d.real(3), d.unit(3)),
    "Huber loss": lambda d: (optax.huber_loss, 3 * d.real(3), d.real(3)),
    "cosine similarity": lambda d: (optax.cosine_similarity, d.real(2, 3), d.real(2, 3)),
    "KL divergence": lambda d: (optax.kl_divergence, d.real(2, 3), d.unit(2, 3)),
    "AdamW": lambda d: d.step(optax.adamw(0.1)),
    "clipped SGD": lambda d: d.step(optax.chain(optax.clip_by_global_norm(1.0), optax.sgd(0.1, 0.9))),
    "LayerNorm": lambda d: (partial(nn.LayerNorm(use_bias=False, use_scale=False).apply, {}), d.real(2, 3)),
    "RMSNorm": lambda d: d.flax(nn.RMSNorm(), d.real(2, 3)),
    "attention": lambda d: d.flax(nn.MultiHeadDotProductAttention(1), d.real(3, 2)),
    "flax GRU cell": lambda d: d.flax(nn.GRUCell(2), d.real(2), d.real(1)),
    "convolution": lambda d: d.flax(nn.Conv(1, (2, 2)), d.real(1, 3, 3, 2)),
    "max pool": lambda d: (partial(nn.max_pool, window_shape=(2, 2)), d.real(1, 3, 3, 1)),
    "average pool": lambda d: (partial(nn.avg_pool, window_shape=(2, 2), padding="SAME"), d.real(1, 3, 3, 1)),
    "MLP": lambda d: d.equinox(partial(eqx.nn.MLP, 2, 2, 3, 1, jax.nn.gelu), d.real(2)),
    "equinox GRU cell": lambda d: d.equinox(partial(eqx.nn.GRUCell, 1, 2), d.real(1), d.real(2)),
    "dropout": lambda d: (lambda x, key: eqx.nn.Dropout(0.3)(x, key=key), d.real(6), jax.random.key(0)),
    "Normal": lambda d: (density(dist.Normal), (d.real(3), d.unit(3)), d.real(3)),
    "Bernoulli": lambda d: (density(dist.BernoulliLogits), (d.real(3),), np.array([1, 0, 1])),
    "TruncatedNormal": lambda d: (density(partial(dist.TruncatedNormal, low=0.0, high=2.0)), (d.unit(3),), d.unit(3)),
    "StudentT": lambda d: (density(dist.StudentT), (2 + d.unit(3),), d.real(3)),
    "Gamma": lambda d: (density(dist.Gamma), (1 + d.unit(3), 2 + d.unit(3)), d.unit(3)),
    "Dirichlet": lambda d: (density(dist.Dirichlet), (1 + d.unit(3),), np.float32([0.25, 0.125, 0.625])),
    "Poisson": lambda d: (density(dist.Poisson), (3 * d.unit(3),), np.array([0, 2, 5])),
    "MultivariateNormal": lambda d: (density(multivariate_normal), (d.real(2), d.real(2, 2)), d.real(2)),
    "Kalman filter": lambda d: (kalman_filter, d.real(2, 2) / 2, d.real(3, 2)),
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_correct_function_and_its_gradient_are_checked_and_not_accused(name):
    function, *args = FUNCTIONS[name](Draw())
    # One compilation of the whole costs less than one for each operation.
    for transform in ("jit", "jit(vjp)"):
        result = fuzzer.check(function, *args, transform=transform)
        assert result.verdict == "pass" or result.severity == "low", result
        assert result.values and not result.left_out


@pytest.mark.parametrize("name", ["cross-entropy", "max pool", "Dirichlet"])
def test_a_gradient_that_is_one_percent_off_fails(name):
    function, first, *rest = FUNCTIONS[name](Draw())
    spoil = jax.custom_jvp(lambda x: x)
    spoil.defjvp(lambda xs, tangents: (xs[0], 1.01 * tangents[0]))
    result = fuzzer.check(lambda x, *xs: function(jax.tree.map(spoil, x), *xs), first, *rest, transform="jit(vjp)")
    assert (result.verdict, result.severity) == ("fail", "high"), result


def bernoulli(logits):
    return dist.Bernoulli(logits=logits).log_prob(1)


def truncated_normal(low):
    return dist.TruncatedNormal(0.0, 1.0, low=low, high=low + 1).log_prob(low + 0.5)


def student(df):
    return dist.StudentT(df).log_prob(1.0)


# The release that has the fault, the function, its range, the cases to try, and what the finding must be like.
FAULTS = {
    "Bernoulli": ("numpyro", "0.22.0", bernoulli, (-20, 20), 13, lambda f, x: f.order == 1 and x == 0),
    "TruncatedNormal": ("numpyro", "0.22.0", truncated_normal, (-20, 20), 1, lambda f, x: f.kind == "nonfinite"),
    "StudentT": ("numpyro", "0.22.0", student, (1, 1e8), 1, lambda f, x: f.severity == "high" and x > 100),
    "log_cosh": ("optax", "0.2.9", optax.log_cosh, (-10, 10), 1, lambda f, x: f.order == 0 and abs(x) < 0.1),
}


@pytest.mark.parametrize("name", FAULTS)
def test_a_known_fault_is_found_from_a_range_alone(name):
    library, release, function, bounds, cases, is_the_fault = FAULTS[name]
    if version(library) != release:
        pytest.skip(f"the fault was seen in {library} {release}")
    findings = fuzzer.fuzz(function, bounds, cases=cases)
    assert any(is_the_fault(finding, finding.inputs[0].item()) for finding in findings), findings
