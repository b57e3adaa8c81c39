"""How long does `check` take on gradients that are costly to judge? The time includes JAX's, and `result.exact`."""

import time

import jax
import jax.numpy as jnp
import numpy as np

import fuzzer
from benchmarks.functions import Draw


def recurrence(weights, inputs):
    return jax.lax.scan(lambda h, x: (jnp.tanh(weights @ h + x), None), jnp.zeros(len(weights)), inputs)[0].sum()


def main() -> None:
    draw, ties = Draw("float32"), np.ones(1000, jnp.bfloat16)
    matrix = draw.definite(6)
    calls = {
        "cg with maxiter=2, 6 by 6": (
            lambda b: jax.scipy.sparse.linalg.cg(matrix, b, maxiter=2)[0].sum(),
            draw.normal(6),
        ),
        "a tanh recurrence of 150 steps, 8 wide": (recurrence, draw.weights(8, 8), draw.normal(150, 8)),
        "jnp.max of 1,000 tied bfloat16 values": ("jax.numpy.max", ties),
        "the same in a function of one's own": (lambda x: x.max(), ties),
    }
    # The first call pays for importing JAX and starting its process.
    fuzzer.check("jax.numpy.exp", np.float32(1))
    for name, call in calls.items():
        start = time.perf_counter()
        result = fuzzer.check(*call, transform="grad")
        print(f"{name}: {result.verdict} in {time.perf_counter() - start:.1f} s")


if __name__ == "__main__":
    main()
