"""How many published formulas and naive losses does `repair` mend, and how quickly?

A repair counts only if it is whole, and a campaign of `fuzz` on it then finds nothing above `low`. That campaign knows
nothing of the search: it aims at the replacement's own thresholds. Times are this process's on the processor.
"""

import statistics
import time
import warnings
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

import click

import fuzzer
from benchmarks.formulas import HELD_OUT, SEEN
from benchmarks.losses import NAIVE

PARTS: dict[str, Sequence[tuple[str, Callable[..., Any], Sequence[Any]]]] = {
    "held-out": HELD_OUT,
    "seen": SEEN,
    "losses": [
        (f"{function.__name__} in {dtype}", function, [spec.format(dtype) for spec in specs])
        for function, specs in NAIVE.items()
        for dtype in ("f32", "bf16")
    ],
}


def outcome_of(function: Callable[..., Any], operands: Sequence[Any], cases: int) -> tuple[str, float, str]:
    """A word for it, the seconds that `repair` took, and a detail."""
    start = time.process_time()
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        repair, seconds = fuzzer.repair(function, *operands), time.process_time() - start
        if repair is None:
            reason = str(caught[-1].message)
            return "healthy" if reason.startswith("nothing to repair") else "none", seconds, reason
        if repair.remainders:
            return "partial", seconds, repair.remainders[0]
        findings = fuzzer.fuzz(repair.function, *operands, cases=cases, seed=1)
    if findings:
        return "repaired" if findings[0].severity == "low" else "refuted", seconds, repr(findings[0])
    return "repaired", seconds, f"worst ratio {repair.before:.3g}, then {repair.after:.3g}"


@click.command(help=__doc__)
@click.argument("parts", nargs=-1, type=click.Choice(list(PARTS)))
@click.option("--cases", default=40, show_default=True, help="For the campaign on each repair.")
def main(parts: Sequence[str], cases: int) -> None:
    for part in parts or PARTS:
        counts, times = Counter[str](), []
        for name, function, operands in PARTS[part]:
            outcome, seconds, detail = outcome_of(function, operands, cases)
            counts[outcome] += 1
            times += [seconds] * (outcome != "healthy")
            print(f"{name:32}{outcome:10}{seconds:5.0f} s  {detail[:200]}", flush=True)
        print(f"{part}: {dict(counts)}; for those that fail, the median is {statistics.median(times):.1f} s\n")


if __name__ == "__main__":
    main()
