"""Exhaustive sweeps: their time and memory, and their maxima beside those that JAX publishes for the CPU."""

import argparse

from benchmarks.watching import finished

PUBLISHED_ULPS = {"jnp.exp": 1.5, "jnp.log": 1.5, "jnp.tanh": 5, "jax.scipy.special.erf": 7}
# The others are swept in float32 only where they are far from 0, from 1 and from the identity.
_RANGES = {"jnp.log": "1e-3..1e3", "jnp.tanh": "1e-5..10", "jax.scipy.special.erf": "1e-5..5"}


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("targets", nargs="*", default=list(PUBLISHED_ULPS))
    parser.add_argument("--dtype", nargs="+", default=["float16", "bfloat16", "float32"])
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--whole", action="store_true", help="all 2^32 inputs of every target")
    options = parser.parse_args(arguments)
    for dtype in options.dtype:
        for target in options.targets:
            part = (
                ("--range", _RANGES[target]) if dtype == "float32" and target in _RANGES and not options.whole else ()
            )
            sweep = finished("sweep", target, "--dtype", dtype, "--workers", options.workers, *part)
            published = f" (published: {PUBLISHED_ULPS.get(target)})" if dtype == "float32" else ""
            errors = f"{sweep['max_ulp']:.3f} ulp at {sweep['max_ulp_at']['input']}{published}"
            cost = f"{sweep['clock']:.1f} s, {sweep['processor']:.1f} processor s, {sweep['megabytes']:.0f} MB"
            print(
                f"{target} {dtype}: {errors}, ratio {sweep['max_ratio']:.2f}, {sweep['verdicts']}; {cost}", flush=True
            )


if __name__ == "__main__":
    main()
