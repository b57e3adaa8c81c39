"""Time and memory for one `check` or `profile` of a large program. Each runs afresh, and needs an idle machine.

The time is that of the call alone, by the clock. The memory is the most that the whole process held, with JAX and the
caller's own copy of the weights. The cases of distilgpt2 need the extra `models`.
"""

import argparse
import itertools
import resource
import subprocess
import sys
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import psutil

import fuzzer
from fuzzer.api.subjects import Call, subject_of
from fuzzer.checking.footprint import footprint

# A function, its arguments and a transform.
Job = tuple[Callable[..., Any], list[Any], str]


def distilgpt2(dtype: str, tokens: int = 64) -> Job:
    from examples.distilgpt2 import logits, weights_and_tokens

    return logits, list(weights_and_tokens(jnp.dtype(dtype), tokens)), "jit"


def transformer_gradient(dtype: str, width: int = 64) -> Job:
    """Two layers, on 16 tokens."""
    from benchmarks.models import Transformer

    model, positions = Transformer(dtype, width), np.arange(16, dtype=np.int32)
    x = np.random.default_rng(0).normal(size=(16, width)).astype(np.float32)

    def loss(weights: Any, x: Any) -> Any:
        return jnp.mean(model.apply(weights, x, positions).astype(jnp.float32) ** 2)

    return loss, [jax.jit(model.init)(jax.random.key(0), x, positions), x], "jit(grad)"


def scan(length: int) -> Job:
    def recurrence(xs: Any) -> Any:
        return jax.lax.scan(lambda state, x: (jnp.tanh(0.9 * state + x), None), jnp.zeros(4), xs)[0]

    return recurrence, [np.random.default_rng(0).normal(size=(length, 4)).astype(np.float32)], "jit"


def network(width: int, transform: str) -> Job:
    """Two hidden layers, on 100 inputs."""
    rng = np.random.default_rng(0)
    layers = [
        (np.float32(rng.normal(0, fan_in**-0.5, (fan_in, fan_out))), np.float32(rng.normal(0, 0.1, fan_out)))
        for fan_in, fan_out in itertools.pairwise((32, width, width, 10))
    ]

    def loss(layers: Any, x: Any) -> Any:
        for weights, bias in layers[:-1]:
            x = jax.nn.relu(x @ weights + bias)
        y = x @ layers[-1][0] + layers[-1][1]
        return jnp.mean(y**2) if transform == "grad" else y

    return loss, [layers, np.float32(rng.normal(size=(100, 32)))], transform


CASES: dict[str, Callable[[], Job]] = {
    **{f"check distilgpt2 {dtype}": partial(distilgpt2, dtype) for dtype in ("float32", "bfloat16")},
    **{f"profile distilgpt2 {dtype}": partial(distilgpt2, dtype) for dtype in ("float32", "bfloat16")},
    **{f"check transformer's gradient {x}": partial(transformer_gradient, x) for x in ("float32", "bfloat16")},
    **{f"check scan of {length:,}": partial(scan, length) for length in (10_000, 100_000)},
    **{f"check network of {width:,}": partial(network, width, "eager") for width in (500, 1600, 5000)},
    **{f"check gradient of network of {width:,}": partial(network, width, "grad") for width in (500, 1600)},
}


def measure(name: str) -> None:
    function, args, transform = CASES[name]()
    start, before = time.monotonic(), psutil.Process().memory_info().rss / 2**20
    found = getattr(fuzzer, name.split()[0])(function, *args, transform=transform)
    seconds, megabytes = time.monotonic() - start, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    estimate = (
        footprint(subject_of(Call(function, args, transform=transform)).case, profiling="profile" in name) / 2**20
    )
    numbers = sum(x.size for x in jax.tree.leaves(args))
    outcome = f"{getattr(found, 'verdict', 'profiled')} with {found.digits} digits"
    print(f"{name}: {numbers:,} inputs, {outcome}, {seconds:.1f} s, {megabytes:,.0f} MB", end="")
    print(f" ({megabytes - before:,.0f} more than before; estimated {estimate:,.0f})", flush=True)


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*", help="only the cases that have all of these")
    parser.add_argument("--here", choices=CASES, help=argparse.SUPPRESS)
    options = parser.parse_args(arguments)
    if options.here:
        return measure(options.here)
    for name in CASES:
        if all(word in name for word in options.words):
            subprocess.run([sys.executable, "-m", "benchmarks.scale", "--here", name], check=True)
    return None


if __name__ == "__main__":
    main()
