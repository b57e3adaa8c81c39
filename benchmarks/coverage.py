"""What share of cases on ordinary inputs is `unchecked`, over the catalogue and for each op.

Every op gets a plain value, a plain derivative and some drawn programs, in drawn dtypes and stacks of transforms.
Nothing is shrunk. Each case is a line of JSON on standard output, and the summary goes to standard error.
"""

import argparse
import json
import random
import sys
from collections import Counter
from collections.abc import Iterator
from typing import Any

from benchmarks.subjects import drawn_for
from fuzzer.checking.checker import Checker
from fuzzer.drawing.cells import seed_for
from fuzzer.drawing.inputs import inputs_from
from fuzzer.execution.inventory import present_names
from fuzzer.model import Case
from fuzzer.model.cells import Cell
from fuzzer.ops.catalogue import select_ops
from fuzzer.ops.record import Op
from fuzzer.reports.wording import call_text

FAMILIES = ("dense", "ordinary")


def judged_cases(checker: Checker, op: Op, drawn: int, seed: int) -> Iterator[dict[str, Any]]:
    rng = random.Random(seed_for(seed, op.name))
    wide = [dtype for dtype in op.dtypes if not dtype.startswith("float8")]
    cells = [Cell(rng.choice(wide), order, plain=True) for order in (0, 1)]
    cells += [Cell(rng.choice(wide), rng.choice((0, 0, 1, 1, 2))) for _ in range(drawn)]
    for number, cell in enumerate(cells):
        plan = drawn_for(op, cell, seed_for(seed, op.name, number), FAMILIES)
        if plan is None:
            continue
        for row in plan.recipes[: len(FAMILIES)]:
            case = Case(plan.program, inputs_from(plan.program, row))
            result = checker.results(case)[0]
            fields = {name: getattr(result, name) for name in ("verdict", "kind", "severity", "reason")}
            yield {"op": op.name, "number": number, "call": call_text(case), **fields}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("targets", nargs="*")
    parser.add_argument("--drawn", type=int, default=2, help="drawn programs for each op")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    cases, unchecked = Counter[str](), Counter[str]()
    with Checker() as checker:
        ops = select_ops(options.targets)
        present = present_names(checker.runners["cpu"], [op.name for op in ops])
        for op in (op for op in ops if op.name in present):
            for line in judged_cases(checker, op, options.drawn, options.seed):
                print(json.dumps(line), flush=True)
                cases[op.name] += 1
                unchecked[op.name] += line["verdict"] == "unchecked"
    print(f"{len(cases)} ops: {unchecked.total()} of {cases.total()} cases unchecked", file=sys.stderr)
    for name in cases:
        if unchecked[name] >= cases[name] / 5:
            print(f"{name}: {unchecked[name]} of {cases[name]}", file=sys.stderr)


if __name__ == "__main__":
    main()
