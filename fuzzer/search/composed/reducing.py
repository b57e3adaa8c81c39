"""Reduce a failing program to a few ops, small arrays and plain numbers."""

import time
from collections.abc import Callable, Iterator, Sequence

from fuzzer.checking.checker import Checker
from fuzzer.checking.composed import reference_for
from fuzzer.composing.record import ops_of
from fuzzer.execution.staging import fits
from fuzzer.model import Case, Kind, Result
from fuzzer.model.result import WRONG_VALUES
from fuzzer.search.composed import edits
from fuzzer.search.composed.draft import Draft
from fuzzer.search.shrinking import SHORT_TIMEOUT

Edit = Callable[[Draft, edits.Values], Iterator[Draft]]

_LARGE = 1000
_MOST_PROGRAMS = 300
_MOST_CASES = 1200
# Each of these costs a new process.
_MOST_DEATHS = 20


class Reducer:
    """`case` and `result` are a failure at every moment, also after an interruption."""

    def __init__(self, checker: Checker, case: Case, result: Result, deadline: float = float("inf")) -> None:
        self._checker, self._deadline = checker, deadline
        self.case, self.result = case, result
        # Never trying a case twice is what ends every loop.
        self._tried = {hash(case.key)}
        self._programs, self._deaths = {case.program}, 0

    @property
    def is_late(self) -> bool:
        return time.monotonic() > self._deadline

    def isolate(self) -> None:
        """Take away the ops and settings that the failure does not need."""
        self._repeat(edits.fewer_results, edits.values_for_steps, edits.without_control, edits.without_steps)
        if self._repeat(edits.fewer_settings, edits.plainer_dtypes):
            self.isolate()

    def finish(self) -> None:
        for _ in range(3):
            before = self.case
            # Data with a short period survive any cut.
            if self.case.size > _LARGE:
                self._repeat(edits.plainer_data)
            self._shorten()
            self._repeat(edits.smaller_settings)
            self.isolate()
            if self.case.program == before.program:
                break
        self._repeat(edits.plainer_data, edits.plainer_constants, edits.literals_for_scalars)

    def is_merely_slow(self) -> bool:
        """Time that grows with size is cut down to the short wait of these steps, and a hang outlasts any wait."""
        if self.result.kind is not Kind.HANG:
            return False
        result = self._checker.results(self.case)[0]
        self.result = result if result.kind is Kind.HANG else self.result
        return result.kind is not Kind.HANG or (self.is_late and self.case.size > _LARGE)

    def failure(self, draft: Draft) -> tuple[Case, Result] | None:
        """The draft's case and result, if it fails in the same way, and no more mildly."""
        case = draft.case(self.case.program.layers, self.case.backend)
        key = hash(case.key)
        if key in self._tried or self._is_spent(case) or not fits(case.program):
            return None
        self._tried.add(key)
        self._programs.add(case.program)
        timeout = min(SHORT_TIMEOUT, self._checker.timeout) if self.result.kind is Kind.HANG else None
        result = self._checker.results(case, timeout=timeout)[0]
        self._deaths += result.kind in (Kind.HANG, Kind.CRASH)
        alike = result.kind is self.result.kind or {result.kind, self.result.kind} == set(WRONG_VALUES)
        severe = result.severity and self.result.severity and result.severity.rank >= self.result.severity.rank
        return (case, result) if alike and severe else None

    def _is_spent(self, case: Case) -> bool:
        compiled_enough = case.program not in self._programs and len(self._programs) > _MOST_PROGRAMS
        return compiled_enough or len(self._tried) > _MOST_CASES or self._deaths > _MOST_DEATHS or self.is_late

    def _adopts(self, draft: Draft) -> bool:
        if ops_of(draft.block.pruned()) and (failure := self.failure(draft)):
            self.case, self.result = failure
            return True
        return False

    def _repeat(self, *kinds: Edit) -> bool:
        """Whether anything changed."""
        before = self.case
        while True:
            draft, values = Draft.of(self.case), reference_for(self.case).values
            if not any(self._adopts(candidate) for edit in kinds for candidate in edit(draft, values)):
                return self.case is not before

    def _shorten(self) -> None:
        while any(map(self._shortens, edits.groups_of_sides(Draft.of(self.case)))):
            pass

    def _shortens(self, places: Sequence[edits.Place]) -> bool:
        """Either half may hold the elements that matter. Where neither does, bisect for the least length."""
        draft = Draft.of(self.case)
        high = edits.sides_of(draft)[places[0]]
        low = high // 2
        if any(self._adopts(edits.shortened(draft, places, side)) for side in (1, 2, 3, 4, 8, low) if side <= low):
            return True
        if self._adopts(edits.shortened(draft, places, high - low, from_end=True)):
            return True
        start = high
        while high - low > 1:
            middle = (low + high) // 2
            low, high = (low, middle) if self._adopts(edits.shortened(draft, places, middle)) else (middle, high)
        return high < start
