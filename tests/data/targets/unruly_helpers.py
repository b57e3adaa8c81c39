import jax.numpy as jnp


def log_of_one_plus(y):
    return jnp.log(1 + y)
