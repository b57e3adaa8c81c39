"""Where XLA and IREE differ over the catalogue. It needs the extra `iree`.

Every op gets one program under jit, which both compilers run on the same inputs: two ordinary sets, and one whose
exponents span the dtype. Nothing is shrunk. Each op is a line of JSON on standard output, and the table goes to
standard error.
"""

import argparse
import json
import sys
from collections import Counter, defaultdict
from typing import Any

from benchmarks.subjects import drawn_for
from fuzzer.checking.checker import GLANCING, Checker
from fuzzer.drawing.cells import seed_for
from fuzzer.drawing.inputs import inputs_from
from fuzzer.execution.inventory import MODULES, present_names
from fuzzer.model import Case, Program, Severity, Verdict
from fuzzer.model.cells import Cell
from fuzzer.ops.catalogue import select_ops
from fuzzer.reports.wording import call_text
from strategies.values import Recipe

FAMILIES = ("dense", "ordinary", "exponents")
COLUMNS = ("neither fails", "only XLA", "only IREE", "both", "no verdict on IREE")


def outcome(checker: Checker, program: Program, backend: str, seed: int) -> dict[str, Any]:
    """Its first failure above `low`, or else its first result."""
    results = []
    for family in FAMILIES:
        row = [Recipe(family, seed + k) for k in range(len(program.inputs))]
        case = Case(program, inputs_from(program, row), backend)
        results.append(result := checker.results(case, GLANCING)[0])
        if result.failed and result.severity is not Severity.LOW:
            fields = {"kind": result.kind, "reason": result.reason, "ratio": str(result.ratio)}
            return {"fails": True, "family": family, "call": call_text(case), **fields}
    is_judged = any(result.verdict is not Verdict.UNCHECKED for result in results)
    return {"fails": False if is_judged else None, "reason": results[0].reason}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("targets", nargs="*")
    parser.add_argument("--dtype", default="float32")
    parser.add_argument("--seed", type=int, default=0)
    options, table = parser.parse_args(), defaultdict[str, Counter[str]](Counter)
    with Checker(timeout=3) as checker:
        ops = [op for op in select_ops(options.targets) if options.dtype in op.dtypes]
        present = present_names(checker.runners["iree"], [op.name for op in ops])
        for op in (op for op in ops if op.name in present):
            seed = seed_for(options.seed, op.name)
            if plan := drawn_for(op, Cell(options.dtype, plain=True, mode="jit", most_lanes=512), seed, FAMILIES):
                xla, iree = (outcome(checker, plan.program, backend, seed) for backend in ("cpu", "iree"))
                column = COLUMNS[-1 if iree["fails"] is None else bool(xla["fails"]) + 2 * iree["fails"]]
                print(json.dumps({"op": op.name, "column": column, "XLA": xla, "IREE": iree}), flush=True)
                module = max((name for name in ("jax", *MODULES) if op.name.startswith(name)), key=len)
                table[module][column] += 1
    table["all"] = sum(table.values(), Counter())
    print("| |", " | ".join(COLUMNS), "|", file=sys.stderr)
    for module, counts in table.items():
        print(f"| {module} |", " | ".join(str(counts[column]) for column in COLUMNS), "|", file=sys.stderr)


if __name__ == "__main__":
    main()
