"""The share of mechanical mutants of catalogued ops that a blind run of the one op finds in so many processor seconds.

In each mutant's line, a prime marks the derivative. Its site, amount, dtype and time follow.
"""

import argparse
import json
import math
import statistics
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import asdict
from pathlib import Path

from benchmarks.mutants.clock import spent
from benchmarks.mutants.drawing import NO_SITE, fill_slot, kind_of
from benchmarks.mutants.hunting import Hunter
from benchmarks.mutants.mutant import KINDS, Mutant
from benchmarks.mutants.screening import ALSO_WRONG, EQUAL, ROUNDING, UNDECIDED
from fuzzer.campaign.settings import Shard
from fuzzer.checking.checker import Checker
from fuzzer.drawing.cells import seed_for
from fuzzer.errors import UsageError
from fuzzer.targets.catalogued import Catalogued, select_catalogued
from fuzzer.workers.jobs import prepare_own_process

_REASONS = (NO_SITE, EQUAL, ROUNDING, ALSO_WRONG, UNDECIDED)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.mutants", description=__doc__)
    parser.add_argument("ops", nargs="*", help="only these names or globs")
    parser.add_argument("--kind", nargs="+", choices=KINDS, default=KINDS)
    parser.add_argument("--seed", type=int, default=1, help="of the mutants, and of the searches")
    parser.add_argument("--count", type=int, help="mutants to keep, before --kind and --part: 300, or all of --load")
    parser.add_argument("--seconds", type=float, default=10, help="of processor time for each, or 0 only to draw them")
    parser.add_argument("--start-up", type=float, metavar="SECONDS", help="charge this, so that runs compare exactly")
    parser.add_argument("--part", default="1/1", metavar="I/N", help="do one of N parts")
    files = parser.add_mutually_exclusive_group()
    files.add_argument("--save", type=Path, metavar="FILE", help="write the kept mutants as JSON")
    files.add_argument("--load", type=Path, nargs="+", metavar="FILE", help="take saved mutants, and draw none")
    return parser


def _table(heads: Sequence[str], rows: Mapping[str, Sequence[object]]) -> None:
    print()
    for name, row in {"": heads, **rows}.items():
        print(f"{name:<10}" + "".join(f"{x:>{max(len(head), 5) + 2}}" for x, head in zip(row, heads, strict=True)))
    print(flush=True)


def _draw(checker: Checker, ops: Sequence[Catalogued], seed: int, slots: Sequence[int]) -> dict[int, Mutant]:
    kept, counts, start = {}, {kind: Counter[str]() for kind in (*KINDS, "all")}, spent()
    for slot in slots:
        mutant, dropped = fill_slot(checker, ops, seed, slot)
        kept |= {slot: mutant} if mutant else {}
        for kind in (kind_of(slot), "all"):
            counts[kind].update(dropped, kept=int(mutant is not None))
    heads = ("kept", *_REASONS)
    _table(heads, {kind: [count[head] for head in heads] for kind, count in counts.items() if count})
    print(f"Drawing and screening took {spent() - start:.0f} s.", flush=True)
    return kept


def _row(times: Sequence[float], limit: float) -> list[object]:
    found = [each for each in times if each <= limit]
    return [len(times), len(found), f"{len(found) / len(times):.0%}", f"{statistics.median(times):.1f}"]


def _hunt(checker: Checker, mutants: Mapping[int, Mutant], seed: int, limit: float, start_up: float | None) -> None:
    times: dict[str, list[float]] = {group: [] for group in (*KINDS, "value", "derivative", "all")}
    with closing(Hunter(checker, start_up)) as hunter:
        print(f"Each is charged {hunter.start_up:.1f} s to start, and {hunter.confirming:.1f} s at its first finding.")
        start = spent()
        for slot, mutant in sorted(mutants.items()):
            hunt = hunter.hunt(mutant, seed_for(seed, slot), limit)
            for group in (mutant.kind, "derivative" if mutant.order else "value", "all"):
                times[group].append(hunt.seconds)
            print(f"{slot:>4} {mutant}{f'{hunt.seconds:5.1f} s' if hunt.seconds < math.inf else ' missed'}", flush=True)
            for artefact in hunt.artefacts:
                print(f"     not counted, as the wrapper causes it: {artefact}")
        heads = ("mutants", "found", "share", "median s")
        _table(heads, {group: _row(each, limit) for group, each in times.items() if each})
        found = sum(map(math.isfinite, times["all"]))
        print(f"{found} of {len(mutants)} found within {limit:g} s. The searches took {spent() - start:.0f} s.")


def main(arguments: list[str] | None = None) -> None:
    parser = _parser()
    options = parser.parse_args(arguments)
    try:
        part, ops = Shard.parse(options.part), select_catalogued(options.ops)
        saved = [entry for path in options.load or () for entry in json.loads(path.read_text())]
    except (UsageError, OSError, ValueError) as error:
        parser.error(str(error).replace("--shard", "--part"))
    loaded = {entry.pop("slot"): Mutant(**entry) for entry in saved}
    if len(loaded) < len(saved):
        parser.error("these files are not parts of one list")
    # Parts take whole rounds of the kinds, so that each has them all.
    slots = [
        slot
        for slot in range(options.count or max(loaded, default=299) + 1)
        if slot // len(KINDS) % part.count + 1 == part.number and kind_of(slot) in options.kind
    ]
    prepare_own_process()
    with Checker() as checker:
        if options.load:
            mutants = {slot: loaded[slot] for slot in slots if slot in loaded and Catalogued(loaded[slot].op) in ops}
        else:
            mutants = _draw(checker, ops, options.seed, slots)
        if options.save:
            entries = (json.dumps({"slot": slot, **asdict(mutant)}) for slot, mutant in mutants.items())
            options.save.write_text("[\n" + ",\n".join(entries) + "\n]\n")
        if options.seconds and mutants:
            _hunt(checker, mutants, options.seed, options.seconds, options.start_up)


if __name__ == "__main__":
    main()
