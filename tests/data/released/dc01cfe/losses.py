import jax
import jax.numpy as jnp


def f(x):
    return jnp.log(1 + jnp.exp(x))


@jax.custom_batching.custom_vmap
def double(x):
    return 2 * x


@double.def_vmap
def with_a_wrong_factor(_size, _batched, x):
    return 3 * x, True


def g(x, shift=0.0):
    return double(x) + shift


def opaque(x):
    return jax.pure_callback(abs, x, x)
