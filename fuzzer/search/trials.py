"""The cases that one compiled program gets, each chosen with the results so far in mind."""

import itertools
import random
import time
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from fuzzer.checking.checker import Checker
from fuzzer.drawing.guidance import around_examples, at_branch_points, free_operands, harder
from fuzzer.drawing.inputs import inputs_from, on_scalars, recipe_row, recompiles
from fuzzer.execution.staging import staged
from fuzzer.model import Case, Result
from fuzzer.model.program import Drawn
from fuzzer.search.visits import Visit
from strategies.values import Recipe

_MANY_LANES = 200
_MOST_STEPS = 6
# A climb goes on while each step multiplies the ratio by this.
_GAIN = 1.25
# Further cases get up to this many times what drawing and compiling the program took, taken between these seconds.
_MOST_EFFORT = 4
_COMPILING = (0.2, 0.6)


class _Miss(NamedTuple):
    result: Result
    case: Case
    row: Sequence[Recipe]


class Trials:
    """The drawn cases, those at branch points, more while they are cheap, and a climb from the nearest miss."""

    def __init__(self, checker: Checker, visit: Visit, drawn: Drawn) -> None:
        self._checker, self._visit, self._drawn = checker, visit, drawn
        self._program, self._rows = drawn.program, drawn.recipes
        self._rng = np.random.default_rng(visit.seed)
        self._nearest: _Miss | None = None
        self.has_climbed_far = False

    def note(self, result: Result) -> None:
        """A result of the latest case."""
        if result.nearness > (self._nearest.result.nearness if self._nearest else 0):
            self._nearest = _Miss(result, *self._latest)

    def __iter__(self) -> Iterator[Case]:
        for case, row in self._in_order():
            self._latest = (case, row)
            yield case

    def _from(self, row: Sequence[Recipe]) -> tuple[Case, Sequence[Recipe]]:
        return Case(self._program, inputs_from(self._program, row)), row

    def _in_order(self) -> Iterator[tuple[Case, Sequence[Recipe]]]:
        yield from ((Case(self._program, tuple(inputs)), ()) for inputs in self._drawn.inputs)
        if not self._rows:
            return
        visit, start = self._visit, time.monotonic()
        yield self._from(self._rows[0])
        compiling = time.monotonic() - start
        yield from map(self._from, self._rows[1:])
        if recompiles(self._program):
            return
        # Chosen families of values are a promise about the inputs, which aimed ones would break.
        yield from () if visit.families else self._at_branch_points()
        pick = random.Random(visit.seed).choice
        for number in self._further_numbers(compiling):
            yield self._from(recipe_row(self._program, number, pick, visit.families))
        yield from () if visit.families else self._climb()

    def _further_numbers(self, compiling: float) -> Iterable[int]:
        """A fault may need another program or other data, so each gets time. First visits hurry on to other ops."""
        first, effort = len(self._rows), min(self._visit.number // 2 / 2, _MOST_EFFORT)
        if self._visit.most_cases is not None:
            return range(first, first + int(first * effort))
        stop_at = time.monotonic() + effort * float(np.clip(compiling, *_COMPILING))
        return itertools.takewhile(lambda _: time.monotonic() < stop_at, itertools.count(first))

    def _at_branch_points(self) -> Iterator[tuple[Case, Sequence[Recipe]]]:
        visit, program = self._visit, self._program
        # Tracing again costs a good part of a compilation, and most of an op's programs have the same points.
        is_due = visit.cell.plain or visit.seed % 4 == 0 or (visit.cell.stack is not None and visit.number < 8)
        if not is_due:
            return
        base, row = self._from([Recipe("dense", visit.seed + index) for index in range(len(program.inputs))])
        if free_operands(base) and (points := self._checker.runners.branch_points(program, visit.backends[0])):
            for _ in range(1 if staged(program).meaning.split.count > _MANY_LANES else 4):
                yield at_branch_points(base, points, self._rng), row

    def _climb(self) -> Iterator[tuple[Case, Sequence[Recipe]]]:
        for _ in range(_MOST_STEPS):
            if (start := self._nearest) is None:
                return
            if on_scalars(self._program) and free_operands(start.case):
                yield around_examples(start.case, start.result.near_misses, self._rng), start.row
            else:
                yield self._from(harder(start.row, self._rng))
            reached = (self._nearest or start).result.nearness
            if reached < _GAIN * start.result.nearness:
                return
            self.has_climbed_far |= reached > 1 / 2
