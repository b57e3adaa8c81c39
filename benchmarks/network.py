"""Time and memory for one `check` of a network with over 250,000 parameters on 100 inputs. Each runs afresh."""

import itertools
import resource
import subprocess
import sys
import time

TRANSFORMS = ("eager", "vmap", "grad")


def measure(transform: str) -> None:
    start = time.monotonic()
    import jax
    import jax.numpy as jnp
    import numpy as np

    import fuzzer

    rng, widths = np.random.default_rng(0), (32, 512, 448, 10)
    layers = [
        (np.float32(rng.normal(0, fan_in**-0.5, (fan_in, fan_out))), np.float32(rng.normal(0, 0.1, fan_out)))
        for fan_in, fan_out in itertools.pairwise(widths)
    ]
    inputs = np.float32(rng.normal(size=(100, widths[0])))

    def network(layers, x):
        for weights, bias in layers[:-1]:
            x = jax.nn.relu(x @ weights + bias)
        return x @ layers[-1][0] + layers[-1][1]

    calls = {
        "eager": (network, layers, inputs),
        "vmap": (lambda x: network(layers, x), inputs),
        "grad": (lambda layers, x: jnp.mean(network(layers, x) ** 2), layers, inputs),
    }
    result = fuzzer.check(*calls[transform], transform=transform)
    parameters = sum(x.size for layer in layers for x in layer)
    megabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    seconds = time.monotonic() - start
    work = f"{result.values:,} values, {parameters:,} parameters"
    print(f"{transform}: {result.verdict}, {work}, {seconds:.1f} s, {megabytes:.0f} MB")


if __name__ == "__main__":
    if sys.argv[1:]:
        measure(sys.argv[1])
    else:
        for each in TRANSFORMS:
            subprocess.run([sys.executable, "-m", "benchmarks.network", each], check=True)
