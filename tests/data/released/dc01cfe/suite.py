import jax.numpy as jnp


def test_softplus(fuzz):
    fuzz(lambda x: jnp.log(1 + jnp.exp(x)), (100, 200), cases=1)
