"""How long a user waits, by the clock. This needs an idle machine with two cores."""

import argparse
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

from benchmarks.watching import COMMAND, campaign, started


def _help_seconds() -> float:
    start = time.monotonic()
    subprocess.run([*COMMAND, "--help"], stdout=subprocess.DEVNULL, check=True)
    return time.monotonic() - start


def _first_finding_seconds(seed: int) -> float:
    start = time.monotonic()
    with tempfile.TemporaryDirectory() as corpus, started("run", "--corpus", corpus, "--seed", seed) as process:
        while not any(Path(corpus).glob("*/*.json")) and process.poll() is None:
            time.sleep(0.05)
        return time.monotonic() - start


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", type=int, default=1000, help="for the comparison of one worker and two")
    parser.add_argument("--catalogue", default="10m", help="how long to run the whole catalogue, or 0")
    options = parser.parse_args(arguments)
    print(f"--help: {statistics.median(_help_seconds() for _ in range(5)):.2f} s")
    print("First finding of the default run:", ", ".join(f"{_first_finding_seconds(seed):.1f} s" for seed in range(5)))
    one, two = (campaign("--cases", options.cases, "--seed", 0, "--workers", count)["clock"] for count in (1, 2))
    print(f"The same {options.cases} cases: one worker {one:.0f} s, two {two:.0f} s, so {one / two:.2f} times")
    if options.catalogue != "0":
        summary = campaign("--time", options.catalogue, "--seed", 0)
        reached = f"{len(summary['cases_by_op'])} ops visited, {len(summary['not_reached'])} not"
        print(f"The catalogue for {options.catalogue}: {reached}; {len(summary['findings'])} findings")


if __name__ == "__main__":
    main()
