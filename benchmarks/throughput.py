"""Judged examples for each processor second, against the peers, on the same ops for the same time.

All get eager calls in one dtype. Our time includes starting Python and JAX; the peers' does not.
An example is one number of an elementwise op, or one whole problem of an op on arrays. An empty one does not count.
"""

import argparse

from benchmarks import peers
from benchmarks.watching import campaign

_ELEMENTARY = ("exp", "log", "sin", "sqrt", "tanh")
_CONTESTS = (
    (_ELEMENTARY, "float32", "values"),
    (_ELEMENTARY, "float64", "values"),
    (("sum",), "float32", "cases"),
    (("matmul",), "float32", "cases"),
    (("linalg.solve",), "float32", "cases"),
)


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=30, help="for each fuzzer in each contest")
    seconds = parser.parse_args(arguments).seconds
    for names, dtype, unit in _CONTESTS:
        options = ("--dtype", dtype, "--transform", "eager", "--workers", 0, "--seed", 0, "--time", f"{seconds}s")
        ours = campaign(*(f"jnp.{name}" for name in names), *options)
        rate = ours["examples"] / ours["processor"]
        print(f"{' '.join(names)} in {dtype}: {rate:,.0f} examples/s, of {ours['programs']} programs")
        for peer in (peers.obvious, peers.functional_algorithms)[: 1 + (names is _ELEMENTARY)]:
            counts = peer(names, dtype, seconds)
            theirs = getattr(counts, unit) / counts.seconds
            alarms = f"{counts.failing} of its {counts.cases} cases fail"
            print(f"  {peer.__name__}: {theirs:,.0f} {unit}/s, so {rate / theirs:,.0f} times; {alarms}", flush=True)


if __name__ == "__main__":
    main()
