"""vmap turns matrix-vector products into matrix-matrix ones, which recent GPUs compute in TF32.

The backend `emulated-tf32` imitates that on a CPU. To use a real GPU, run this with the argument `gpu`.
"""

import sys

import jax
import jax.numpy as jnp
import numpy as np

import fuzzer

rng = np.random.default_rng(0)
LAYERS = [
    [(0.01 * rng.standard_normal(shape)).astype(np.float32) for shape in ((outputs, inputs), outputs)]
    for inputs, outputs in ((1, 512), (512, 512), (512, 1))
]


def network(x, precision=None):
    for number, (weights, bias) in enumerate(LAYERS):
        x = jnp.dot(weights, jax.nn.relu(x) if number else x, precision=precision) + bias
    return x


def main(backend="emulated-tf32", batch=100):
    inputs = np.linspace(0, 0.01, batch, dtype=np.float32)[:, None]
    results = {
        "vmap on cpu": fuzzer.check(network, inputs, transform="vmap"),
        "one example": fuzzer.check(network, inputs[batch // 2], backend=backend),
        "vmap": fuzzer.check(network, inputs, transform="vmap", backend=backend),
        "vmap, highest": fuzzer.check(
            network, inputs, kwargs={"precision": "highest"}, transform="vmap", backend=backend
        ),
    }
    for name, result in results.items():
        print(f"{name}: {result.kind or result.verdict}")
    print("", results["vmap"], sep="\n")
    return results


if __name__ == "__main__":
    main(*sys.argv[1:])
