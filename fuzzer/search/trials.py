"""The cases that one compiled program gets, each chosen with the results so far in mind.

The drawn cases come first, one call at a time. Then come inputs that are aimed: corners, and the edges and constants
of the program's own jaxpr. Compiling costs ten thousand calls, so further ones follow while they are cheap beside
that, in stacks of up to thousands. Last, the search climbs from the result that came nearest to failing.
"""

import itertools
import math
import random
import time
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from fuzzer.checking.checker import Checker
from fuzzer.drawing.edges import compared_constants
from fuzzer.drawing.guidance import around_examples, at_branch_points, at_edges, free_operands, harder
from fuzzer.drawing.inputs import inputs_from, on_scalars, recipe_row, recompiles
from fuzzer.execution.stacks import Stack, under_vmap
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
_MOST_EFFORT = 6
_COMPILING = (0.2, 0.6)
# The sizes of stacks. The next is taken while a stack takes less than these seconds, and most of it gets a verdict.
_STACKS, _SECONDS_A_STACK = (16, 64, 256, 1024, 4096), 0.1
# A case with more numbers than this is a stack's worth already.
_MOST_IN_A_MEMBER, _MOST_IN_A_STACK = 400, 2**18
# But mpmath's sample costs the same for a row of any length, so rows that can be sieved are stacked too.
_MOST_SIEVED = 2**20

Trial = tuple[Case | Stack, Sequence[Recipe]]


class _Miss(NamedTuple):
    result: Result
    trial: Case | Stack
    row: Sequence[Recipe]


class Trials:
    """Iterate over it, and `note` each result before asking for the next."""

    def __init__(self, checker: Checker, visit: Visit, drawn: Drawn) -> None:
        self._checker, self._visit, self._drawn = checker, visit, drawn
        self._program, self._rows = drawn.program, drawn.recipes
        self._rng, self._pick = np.random.default_rng(visit.seed), random.Random(visit.seed).choice
        self._nearest: _Miss | None = None
        self._judged_share = 1.0
        self.has_climbed_far = False

    def note(self, result: Result) -> None:
        """A result of the latest case or stack."""
        self._judged_share = result.values / max(result.values + result.left_out, 1)
        if result.nearness > (self._nearest.result.nearness if self._nearest else 0):
            self._nearest = _Miss(result, *self._latest)

    def __iter__(self) -> Iterator[Case | Stack]:
        for trial in self._in_order():
            self._latest = trial
            yield trial[0]

    def _from(self, row: Sequence[Recipe], members: int = 1, *, has_corners: bool = False) -> Trial:
        program = self._program
        if members == 1:
            return Case(program, inputs_from(program, row, has_corners=has_corners)), row
        return Stack.of(program, inputs_from(under_vmap(program, members), row, has_corners=has_corners)), row

    @property
    def _most_members(self) -> int:
        """In one stack. The judge follows a traced function's examples one by one, so stacking those gains nothing."""
        stage, size = staged(self._program), sum(math.prod(spec.shape) for spec in self._program.inputs)
        is_whole = all(math.prod(spec.shape) for spec in self._program.inputs) and size <= _MOST_IN_A_MEMBER
        # JAX traces an eager transform again at each call, which takes milliseconds.
        is_compiled = not stage.sites or stage.sites[-1].layer.name == "jit"
        if stage.graph or stage.code.is_local or not is_whole:
            return 1
        return _MOST_IN_A_STACK // size if is_compiled else _STACKS[0]

    @property
    def _most_rows(self) -> int:
        """In one stack, if this is an elementwise op's value on a long row of real numbers."""
        program, stage = self._program, staged(self._program)
        lanes, is_narrow = stage.meaning.split.count, program.format.bits == 32 and not program.format.is_complex
        is_value = stage.op.is_elementwise and not stage.graph and not stage.meaning.split.core.order
        return _MOST_SIEVED // lanes if is_value and is_narrow and lanes >= _MOST_SIEVED // _STACKS[0] else 1

    def _mild(self, number: int) -> list[Recipe]:
        return [Recipe("dense", self._visit.seed + 100 * number + k, level=1) for k in range(len(self._program.inputs))]

    def _in_order(self) -> Iterator[Trial]:
        yield from ((Case(self._program, tuple(inputs)), ()) for inputs in self._drawn.inputs)
        if not self._rows:
            return
        visit, start = self._visit, time.monotonic()
        yield self._from(self._rows[0])
        compiling = time.monotonic() - start
        yield from map(self._from, self._rows[1:])
        if recompiles(self._program) or visit.is_opening:
            return
        # Chosen families of values are a promise about the inputs, which aimed ones would break.
        yield from () if visit.families else self._aimed()
        if not visit.is_quick:
            yield from self._further(compiling)
            yield from () if visit.families else self._climb()

    def _aimed(self) -> Iterator[Trial]:
        visit, program = self._visit, self._program
        is_few = staged(program).meaning.split.count <= _MANY_LANES
        members = min(self._most_members, _STACKS[0 if visit.is_quick else 1])
        for number in range(1 if visit.is_quick or members > _STACKS[0] or not is_few else 3):
            yield self._from(self._mild(number), members, has_corners=True)
        # Tracing again costs a good part of a compilation, and most of an op's programs have the same branches.
        is_due = visit.cell.plain or visit.seed % 4 == 0 or (visit.cell.stack is not None and visit.number < 8)
        if not is_due or (visit.is_quick and not on_scalars(program)):
            return
        base, row = self._from(self._mild(0), members)
        case = base if isinstance(base, Case) else base.whole
        if not free_operands(case):
            return
        listing = self._checker.runners.listing(program, visit.backends[0])
        aimed = [at_edges(case, listing, self._rng)] if on_scalars(program) else []
        if (points := compared_constants(listing)) and not (visit.is_quick and any(aimed)):
            aimed += [at_branch_points(case, points, self._rng) for _ in range(4 if is_few and members == 1 else 1)]
        for each in filter(None, aimed):
            yield each if isinstance(base, Case) else replace(base, whole=each), row

    def _further(self, compiling: float) -> Iterator[Trial]:
        """A fault may need another program or other data, so each gets time. First visits hurry on to other cells."""
        visit, first = self._visit, len(self._rows)
        effort = min(visit.number // 2 / (1 if visit.cell.stack is not None else 2), _MOST_EFFORT)
        stop_at = time.monotonic() + effort * float(np.clip(compiling, *_COMPILING))
        is_timed, rung, most = visit.most_cases is None, 0, max(self._most_members, self._most_rows)
        for number in itertools.count(first) if is_timed else range(first, first + int(first * effort)):
            if is_timed and (start := time.monotonic()) >= stop_at:
                return
            row = recipe_row(self._program, number, self._pick, visit.families)
            has_corners = not visit.families and self._pick((False, False, False, True))
            members = min(self._most_members if has_corners or not is_timed else most, _STACKS[rung])
            yield self._from(row, members, has_corners=has_corners)
            if is_timed:
                seconds = time.monotonic() - start
                step = (seconds < _SECONDS_A_STACK and self._judged_share > 1 / 2) - (seconds > 4 * _SECONDS_A_STACK)
                rung = min(max(rung + step, 0), len(_STACKS) - 1)

    def _climb(self) -> Iterator[Trial]:
        for _ in range(_MOST_STEPS):
            if (start := self._nearest) is None:
                return
            case = start.trial if isinstance(start.trial, Case) else start.trial.whole
            if on_scalars(self._program) and free_operands(case):
                near = around_examples(case, start.result.near_misses, self._rng)
                yield near if isinstance(start.trial, Case) else replace(start.trial, whole=near), start.row
            else:
                yield self._from(harder(start.row, self._rng), min(self._most_members, _STACKS[0]))
            reached = (self._nearest or start).result.nearness
            if reached < _GAIN * start.result.nearness:
                return
            self.has_climbed_far |= reached > 1 / 2
