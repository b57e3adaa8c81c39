"""Does the sieve or the screen pass anything that mpmath fails?

Inputs come from the hard families. Every other result is spoiled by a few to a few hundred roundoffs, so that many lie
near the bound. Of the lanes that the screen then passes, half of those audited are the ones it passed most narrowly.
"""

import argparse
import itertools
import math
import random
from collections import Counter
from collections.abc import Iterator
from functools import partial

import numpy as np

from benchmarks.subjects import drawn_for
from fuzzer.checking.checker import Checker
from fuzzer.drawing.inputs import inputs_from
from fuzzer.execution.stacks import under_vmap
from fuzzer.model import Case, Verdict
from fuzzer.model.cells import Cell
from fuzzer.ops.catalogue import select_ops
from fuzzer.oracle.evaluation import WORKING_BITS
from fuzzer.oracle.numbers import mp
from fuzzer.reports.wording import call_text
from fuzzer.verdict.batch import Batch
from fuzzer.verdict.elements import decide_in_mpmath
from fuzzer.verdict.example import Example
from fuzzer.verdict.screening import screen_lanes, withdraw_without_digits
from fuzzer.verdict.sieve import doubtful_lanes
from fuzzer.verdict.verdicts import LEFT_OUT, PASS, Effort
from strategies.formats import format_of, is_float, widen

_EFFORT = Effort(example_seconds=1, case_seconds=120)
# A stack has so many members, of at most so many numbers.
_MEMBERS, _SMALL = 64, 100
_HARD = ("thresholds", "edges", "exponents", "near-integers", "mixed", "halves")
_CELLS = [("float32", 0)] * 3 + [("float32", 1), ("float32", 2), ("float64", 0), ("complex64", 0)]
_CELLS += [("float16", 0), ("bfloat16", 0), ("bfloat16", 1)]


def _spoiled(y: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    if not is_float(y.dtype):
        return y
    fmt = format_of(y.dtype)
    sizes = 2 ** rng.uniform(1, 9, (len(y), *[1] * (y.ndim - 1)))
    error = rng.choice((0, 0, 1, -1), y.shape) * sizes * fmt.unit_roundoff
    return fmt.round(widen(y) * (1 + error))


def _passed_by_a_search(batch: Batch) -> np.ndarray:
    """Run the search's quick stages on a batch, as the judge does, and give the examples that they pass."""
    verdicts, finite = batch.verdicts, [np.isfinite(x.reshape(len(x), -1)).all(1) for x in batch.inputs]
    # The judge sets most of the others aside before the screen.
    batch.attempt(partial(screen_lanes, batch, np.flatnonzero(np.all(finite, axis=0))))
    withdraw_without_digits(batch)
    is_passed = (verdicts.ranks == PASS).all(1)
    if (doubtful := doubtful_lanes(batch.spec, batch.inputs, [batch.outputs[0].ravel()])) is not None:
        is_passed |= ~np.isin(np.arange(batch.count), doubtful)
    return np.flatnonzero(is_passed)


def audited(checker: Checker, case: Case, count: int, rng: np.random.Generator) -> Iterator[tuple[Verdict, str]]:
    """mpmath's verdict on up to `count` examples that the sieve or the screen passes."""
    if (outcome := checker.run(case)).problem or not all(y.size for y in (*case.inputs, *outcome.outputs)):
        return
    with mp.workprec(WORKING_BITS), np.errstate(all="ignore"):
        setting = checker.split_specification(case)
        outputs = [_spoiled(y, rng) for y in setting.stacked_outputs(outcome.outputs)]
        batch = Batch(setting.spec, setting.stacked_inputs(case.inputs), outputs, _EFFORT)
        verdicts, lanes = batch.verdicts, _passed_by_a_search(batch)
        lanes = lanes[batch.distinct(lanes)[0]] if len(lanes) else lanes
        narrowest = np.argsort(-verdicts.shares[lanes].max(1))[: count // 2]
        for lane in (*lanes[narrowest], *rng.permutation(np.delete(lanes, narrowest))[: count // 2]):
            verdicts.ranks[lane] = LEFT_OUT
            failures = batch.attempt(lambda lane=int(lane): decide_in_mpmath(Example.in_mpmath(batch, lane)))
            if isinstance(failures, str):
                yield Verdict.UNCHECKED, ""
                return
            reason = f"{batch.inputs_of(lane)}: {failures[0].severity}, {failures[0].reason}" if failures else ""
            yield list(Verdict)[verdicts.ranks[lane].max()], reason


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("targets", nargs="*")
    parser.add_argument("--lanes", type=int, default=1_000_000)
    parser.add_argument("--arrays", action="store_true", help="stacks of small arrays, in place of elementwise ops")
    parser.add_argument("--seed", type=int, default=0)
    options, verdicts, names = parser.parse_args(arguments), Counter[Verdict](), set()
    ops = [op for op in select_ops(options.targets) if op.is_elementwise != options.arrays]
    rng, choices = np.random.default_rng(options.seed), random.Random(options.seed)
    with Checker(timeout=2) as checker:
        for number, op in enumerate(itertools.cycle(choices.sample(ops, len(ops)))):
            if verdicts.total() >= options.lanes:
                break
            dtype, order = choices.choice([cell for cell in _CELLS if cell[0] in op.dtypes] or [(op.dtypes[0], 0)])
            plan = drawn_for(op, Cell(dtype, order, plain=True), options.seed + number, _HARD)
            # As many as take mpmath about the same time.
            count = (200 if op.family.startswith(("special", "stats")) else 3000) // 8**order
            if not plan or (options.arrays and sum(math.prod(x.shape) for x in plan.program.inputs) > _SMALL):
                continue
            program = under_vmap(plan.program, _MEMBERS) if options.arrays else plan.program
            for row in plan.recipes:
                case = Case(program, inputs_from(program, row))
                for verdict, failure in audited(checker, case, 8 if options.arrays else max(count, 8), rng):
                    verdicts[verdict] += 1
                    names.add(op.name)
                    if failure:
                        print(f"{call_text(case)[:60]} in {dtype} at {failure}", flush=True)
    counts = ", ".join(f"{verdicts[verdict]:,} {verdict}" for verdict in Verdict)
    print(f"{verdicts.total():,} examples of {len(names)} ops passed the screen. By mpmath: {counts}")


if __name__ == "__main__":
    main()
