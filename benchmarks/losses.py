"""Naive forms of six everyday functions, with their operands. `{}` stands for the dtype."""

from typing import Any

import jax
import jax.numpy as jnp


def softplus(x: Any) -> Any:
    return jnp.log(1 + jnp.exp(x))


def sigmoid_cross_entropy(logits: Any, labels: Any) -> Any:
    p = jax.nn.sigmoid(logits)
    return -(labels * jnp.log(p) + (1 - labels) * jnp.log(1 - p))


def log_sum_exp(x: Any) -> Any:
    return jnp.log(jnp.sum(jnp.exp(x)))


def variance(x: Any) -> Any:
    mean = jnp.mean(x)
    return jnp.mean(x * x) - mean * mean


def log_cosh(x: Any) -> Any:
    return jnp.log(jnp.cosh(x))


def norm(x: Any) -> Any:
    return jnp.sqrt(jnp.sum(x * x))


NAIVE = {
    softplus: ("{}[] in -200..200",),
    sigmoid_cross_entropy: ("{}[] in -200..200", "{}[] in 0..1"),
    log_sum_exp: ("{}[N] in -200..200",),
    variance: ("{}[N=2..64] in -1e4..1e4",),
    log_cosh: ("{}[] in -200..200",),
    norm: ("{}[N] in -1e30..1e30",),
}
