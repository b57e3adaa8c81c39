"""Tell a mutant that is a fault from an equivalent one, with no help from the search that is being measured.

The mutant and the original run one program on a fixed sample from every family of values. The mutant is a fault if,
at some input where their bits differ, the judge fails it by more than a search leaves alone, and passes the original.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from benchmarks.mutants.clock import spent
from benchmarks.mutants.mutant import Mutant, is_sound
from fuzzer.checking.checker import SEARCHING, Checker
from fuzzer.drawing.inputs import inputs_from
from fuzzer.execution.runner import SHORT_TIMEOUT
from fuzzer.model import Case, Program
from strategies.formats import Array, widen
from strategies.values import FAMILIES, Recipe

# From the least sign of a fault to the most.
EQUAL, ROUNDING, ALSO_WRONG = "bitwise equal", "within rounding", "original wrong too"
# A call hung or raised, or the sample took more than its processor seconds.
UNDECIDED, _MOST_SECONDS = "undecided", 3
# The level and scale of each round through the families. A row of lanes is large enough to need only the first.
_ROUNDS = ((3, 0.5), (6, -0.5), (1, 0.9))
_JUDGED_LANES = 16
_FOR_THE_MUTANT = replace(SEARCHING, example_seconds=0.5, case_seconds=1)
_FOR_THE_ORIGINAL = replace(_FOR_THE_MUTANT, leaves_marginal=False)

# A case, the mutant's outputs and the original's.
_Run = tuple[Case, Sequence[Array], Sequence[Array]]


def _is_row(program: Program) -> bool:
    return program.target.op.is_elementwise and all(len(spec.shape) == 1 for spec in program.inputs)


def _sample(probe: Program, aimed: Sequence[float]) -> Iterator[Case]:
    planted = tuple(sign * x for x in aimed if math.isfinite(x) for sign in (1, -1))
    recipes = [Recipe("dense", planted=planted)] * bool(planted)
    for level, scale in _ROUNDS[: 1 if _is_row(probe) else None]:
        recipes += [Recipe(family, 0, level, scale) for family in FAMILIES]
    for number, recipe in enumerate(recipes):
        row = [replace(recipe, seed=number + 1000 * index) for index in range(len(probe.inputs))]
        with np.errstate(all="ignore"):
            inputs = inputs_from(probe, row)
        yield Case(probe, inputs)


def _distances(got: Array, original: Array) -> Array:
    """Relative, and zero only where they are equal or both NaN."""
    with np.errstate(all="ignore"):
        a, b = (widen(y) if y.dtype.kind not in "biu" else y.astype(float) for y in (got, original))
        apart = np.nan_to_num(abs(a - b) / np.maximum(abs(a), abs(b)), nan=1)
        return np.where((a == b) | (np.isnan(a) & np.isnan(b)), 0, np.maximum(apart, 1e-20))


def _lanes(run: _Run, lanes: Sequence[int] | Array) -> _Run:
    case, got, original = run
    return case.changed([x[lanes] for x in case.inputs]), [y[lanes] for y in got], [y[lanes] for y in original]


def _telling_lanes(distances: Array) -> Array:
    """Spread from the largest difference to the least, as the largest are often where the original fails too."""
    order = np.argsort(-distances, kind="stable")[: np.count_nonzero(distances)]
    return order[np.unique((np.linspace(0, 1, _JUDGED_LANES) ** 2 * (len(order) - 1)).astype(int))]


def _compared(checker: Checker, run: _Run) -> str | None:
    """None if this run shows a fault."""
    distances, is_row = list(map(_distances, *run[1:])), _is_row(run[0].program)
    if not any(each.any() for each in distances):
        return EQUAL
    if is_row:
        run = _lanes(run, _telling_lanes(np.max(distances, axis=0)))
    failures = [result for result in checker.judge_outputs(*run[:2], _FOR_THE_MUTANT) if result.failed]
    for failure in failures:
        case, _, original = _lanes(run, [failure.example]) if is_row and failure.example is not None else run
        if is_sound(checker.judge_outputs(case, original, _FOR_THE_ORIGINAL)[0]):
            return None
    return ALSO_WRONG if failures else ROUNDING


def why_dropped(checker: Checker, mutant: Mutant, probe: Program, aimed: Sequence[float] = ()) -> str | None:
    """None if it is kept. `probe` is a program of the original, and `aimed` are values to add to the sample."""
    reasons, stop_at = {EQUAL}, spent() + _MOST_SECONDS
    for case in _sample(probe, aimed):
        if spent() > stop_at:
            return UNDECIDED
        original = checker.run(case, SHORT_TIMEOUT)
        if original.problem or (got := checker.run(case.changed(target=mutant.target), SHORT_TIMEOUT)).problem:
            return UNDECIDED
        if (reason := _compared(checker, (case, got.outputs, original.outputs))) is None:
            return None
        reasons.add(reason)
    return max(reasons, key=(EQUAL, ROUNDING, ALSO_WRONG).index)
