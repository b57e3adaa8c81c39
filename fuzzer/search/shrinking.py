"""Reduce a failing case to a small one, and find its signature.

Hypothesis cannot do this: it shrinks its own choices, and a stored case has none. So the shrinker works on plain
data. A move proposes simpler cases, and the first that still fails in the same way is adopted. The case's target has
moves of its own (`Moves`), and the rest are for all. There are three stages:

1. `isolate` takes away parts: transforms, keywords, or the steps of a generated program. That is cheap, and tells a
   failure that is known from one that is worth the next two stages.
2. Axes are cut.
3. Values walk toward 1. The walk ends at the edge of the failing region, wherever in it the case was found, and the
   signature is taken there. So exp failing at 80 and at 200 is one finding.
"""

import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from fuzzer.checking.checker import GUESSING, SEARCHING, Checker
from fuzzer.diagnosis.switches import first_switch
from fuzzer.drawing import structure_moves as structure
from fuzzer.drawing import value_moves as values
from fuzzer.drawing.conforming import mended
from fuzzer.execution.runner import SHORT_TIMEOUT
from fuzzer.execution.staging import fits, staged
from fuzzer.execution.transforms import order_of
from fuzzer.jax_internals import failed_check
from fuzzer.model import Case, Finding, Kind, Layer, Program, Reproducer, Result, Signature
from fuzzer.model.program import Move, Moves
from fuzzer.model.result import WRONG_VALUES, names_no_number
from strategies.formats import Array, widen

Acceptance = Callable[[Case, Result], bool]

_ATTEMPTS_FOR_A_PROGRAM = 7
# The oracle may take a second over a long row, which so counts as an attempt for each so many numbers, up to a limit.
_NUMBERS_FOR_AN_ATTEMPT, _MOST_FOR_A_ROW = 256, 10
_MOST_IN_WORST = 64
# Each of these costs a wait or a new process.
_MOST_DEATHS = 16
# A reproducer this far past the threshold is plain to see, and also fails on other processors.
CLEAR_MARGIN = 100
_FOR_ALL_VALUES = (values.plain_members_of_sets, values.plain_signs, values.plain_elements)


def strength(result: Result | Reproducer) -> tuple[int, float]:
    """How well a failure shows a fault: its severity, then how far it is past the threshold."""
    assert result.severity is not None
    margin = result.ratio / result.threshold if result.ratio and result.threshold else CLEAR_MARGIN
    return result.severity.rank, min(margin, CLEAR_MARGIN)


def signature_of(case: Case, result: Result, region: str | None = None, compiler_part: str = "") -> Signature:
    """`region` is where the cause lies, if that is known to be elsewhere than the failing example."""
    return case.program.target.signature(case, result, region, compiler_part)


def _parts(case: Case, result: Result) -> Iterator[Case]:
    """A move may lead to another target, so each case's own is asked."""
    for move in (structure.on_plain_cpu, *case.program.target.moves.parts):
        yield from move(case, result)


def _shapes(case: Case, result: Result) -> Iterator[Case]:
    for move in case.program.target.moves.shapes:
        yield from move(case, result)


def _values(case: Case, result: Result) -> Iterator[Case]:
    for move in (*case.program.target.moves.values, *_FOR_ALL_VALUES):
        yield from move(case, result)


def _alike(first: Result, second: Result) -> bool:
    if first.got is None or second.got is None:
        return True
    pairs = zip(first.outputs, second.outputs, strict=True)
    return all(np.allclose(widen(a), widen(b), rtol=0.1, atol=1e-3, equal_nan=True) for a, b in pairs)


def _are_wrong_values(first: Result, second: Result) -> bool:
    return first.kind in WRONG_VALUES and second.kind in WRONG_VALUES


def _lost_a_finite_value(result: Result) -> bool:
    """Such a failure is often the far end of a loss of digits. From a wrong number, a step to NaN finds a pole."""
    is_finite = result.evidence is not None and not any(map(names_no_number, result.evidence.exact))
    return result.kind is Kind.NONFINITE and is_finite


class Shrinker:
    """`finding()` may be called at any moment, also after an interruption."""

    def __init__(self, checker: Checker, case: Case, result: Result, deadline: float = float("inf")) -> None:
        self._checker, self._deadline = checker, deadline
        self.case, self.result = case, result
        self._original = (case, result)
        self._met = [self._original]
        self._root: tuple[Case, Result] | None = None
        self._tried: dict[Any, list[Result]] = {}
        # Never going back to a case is what ends every loop.
        self._passed_through = {case.key}
        self._programs = {case.program}
        self._compiled: dict[Program, Program] = {}
        self._deaths, self._effort, self._is_finished = 0, SEARCHING, False
        self._compiler_part, self._attempts = "", 0
        self._others: list[Reproducer] = []

    @property
    def signature(self) -> Signature:
        return signature_of(*(self._root or (self.case, self.result)), compiler_part=self._compiler_part)

    @property
    def is_merely_slow(self) -> bool:
        """Time that grows with size is cut down to the short wait of these steps, and a hang outlasts any wait."""
        return self.result.kind is Kind.HANG and self.case.size > self._moves.largest_hang

    @property
    def _moves(self) -> Moves:
        return self.case.program.target.moves

    def isolate(self) -> None:
        """The few moves that usually leave one plain call, and cost little."""
        # The first of a target's moves takes one example out of a batch, which makes all later ones cheap.
        self._take(next(iter(self._moves.parts), _parts))
        self._repeat(structure.lower_orders, accepts=self._is_as_strong)
        self._repeat(_parts)
        self._find_compiler_part()

    def _find_compiler_part(self) -> None:
        """Where only the compiler can be at fault, the part of it without which the case passes tells causes apart."""
        self._compiler_part = ""
        # An assertion names its own place. A failure that needs sharding is the partitioner's, whatever leads up to it.
        is_placed = failed_check(self.result.reason) or staged(self.case.program).code.is_sharded
        if not self.case.program.target.promises_accuracy and not is_placed:
            switch = first_switch(self._checker, self.case, self.result)
            self._compiler_part = switch.name if switch else ""

    def finish(self) -> None:
        self._root = None
        if staged(self.case.program).semantics.stall:
            # It never gets as far as its values, and each other shape would be waited for anew.
            self._take(values.all_ones)
            self._is_finished = True
            return
        self._guess_then_confirm(self._simplify_structure)
        small = self.case
        self._guess_then_confirm(self._simplify_values)
        if self._take(structure.lower_orders, self._is_as_strong):
            # The walk has led to where the value is wrong too.
            self.isolate()
            self.finish()
            return
        self._is_finished = time.monotonic() < self._deadline
        if self.result.kind is Kind.HANG and self.case is not self._original[0]:
            larger = filter(None, map(mended, values.magnified(small)))
            self.case, self.result = self._true_hang([self.case, *larger]) or self._original
        self._find_compiler_part()
        for move in self._moves.dtypes:
            for other in move(self.case, self.result):
                results = (each for each in self._failures(other) if self._is_as_telling(other, each))
                self._others += [Reproducer.of(other, result) for result in results][:1]

    def _true_hang(self, cases: Iterable[Case]) -> tuple[Case, Result] | None:
        """A short wait can mistake a slow call for a hang. With fewer lanes, a slow loop needs larger numbers."""
        waited = ((case, self._checker.check(case, SEARCHING)) for case in cases)
        return next((pair for pair in waited if pair[1].kind is Kind.HANG), None)

    def finding(self) -> Finding:
        signature, smallest = self.signature, Reproducer.of(self.case, self.result)
        # Before a keyword or a transform was taken away, a failure may have had another cause.
        small = [pair for pair in self._met if pair[0].size <= _MOST_IN_WORST]
        own = signature_of(self.case, self.result, signature.region)
        alike = [pair for pair in small if signature_of(*pair, signature.region) == own]
        worst = max([(self.case, self.result), *alike], key=lambda pair: pair[1].ratio or 0)
        strongest = smallest if worst[0] is self.case else Reproducer.of(*worst)
        return Finding(signature, smallest, strongest, tuple(self._others), cut_short=not self._is_finished)

    def _simplify_structure(self) -> None:
        self._take(structure.as_vjp)
        self._take(self._with_needed_lanes)
        self._repeat(_shapes)
        self._repeat(structure.lower_orders, accepts=self._is_as_strong)
        self._repeat(_parts, _shapes, structure.as_grad)
        self._concentrate(self._is_as_telling)

    def _with_needed_lanes(self, case: Case, result: Result) -> Iterator[Case]:
        """A lane may need others, as when all iterate until the last converges. Its bits show which, with no oracle."""
        lane, count = result.example, max(x.size for x in case.inputs)
        is_row = all(x.shape in ((), (count,)) for x in case.inputs) and getattr(result.got, "shape", None) == (count,)
        if lane is None or count < 3 or not is_row or not staged(case.program).op.is_elementwise:
            return

        def picking(lanes: Array) -> Case:
            return case.changed([x[lanes] if x.ndim else x for x in case.inputs])

        def keeping(kept: Array) -> Case:
            return picking(np.where(np.isin(every, kept), every, lane))

        def suffices(kept: Array) -> bool:
            outputs = self._checker.run(keeping(kept)).outputs
            return bool(outputs) and outputs[0][lane].tobytes() == result.got[lane].tobytes()

        every = np.arange(count)
        needed: Array = np.delete(every, lane)
        while len(needed) > 1 and (half := next(filter(suffices, np.array_split(needed, 2)), None)) is not None:
            needed = half
        yield picking(np.array([lane, *needed]))
        # Or it needs the code for long vectors. Copies of one lane at least cost the oracle nothing.
        yield keeping(needed[:0])
        yield keeping(needed)

    def _concentrate(self, accepts: Acceptance) -> None:
        for _ in range(3):
            before = (self.case, self.result)
            if self._take(values.concentrated, accepts):
                self._repeat(structure.shorter_axes, accepts=accepts)
                if self.case.size == before[0].size:
                    self.case, self.result = before

    def _guess_then_confirm(self, simplify: Callable[[], None]) -> None:
        """The many steps are only guessed to fail. If the last turns out not to, they are taken again with care."""
        start = (self.case, self.result)
        for self._effort in (GUESSING, SEARCHING):
            try:
                simplify()
                shown, root = (self.case, self.result), self._root
            finally:
                # Also after Ctrl-C, what is left must be a failure for certain.
                self._effort, self._root, (self.case, self.result) = SEARCHING, None, start
                self._passed_through = {self.case.key}
            sure, sure_root = self._confirmed(*shown), self._confirmed(*(root or shown))
            if sure and sure_root:
                (self.case, self.result), self._root = sure, root and sure_root
                self._met.append(sure)
                self._passed_through = {self.case.key}
                return

    def _confirmed(self, case: Case, guess: Result) -> tuple[Case, Result] | None:
        results = [self.result] if case is self.case else self._failures(case, whatever_the_cost=True)
        return next(((case, result) for result in results if result.kind is guess.kind), None)

    def _simplify_values(self) -> None:
        self._compiled = self._compiled_twin()
        try:
            self._repeat(_values)
            walked = None
            # With a setting gone, the failing region may have another edge.
            while walked != self.case.program:
                self._walk()
                walked = self.case.program
                self._repeat(_parts, values.fewer_digits)
        finally:
            self._compiled = {}

    def _compiled_twin(self) -> dict[Program, Program]:
        """JAX traces an eager derivative again at each call. Under jit a guess costs a hundredth of that."""
        program = self.case.program
        if self._effort is not GUESSING or not self.result.evidence or not order_of(program.layers):
            return {}
        twin = replace(program, layers=(*program.layers, Layer("jit")))
        if program.layers[-1].name == "jit" or self.case.size > _MOST_IN_WORST:
            return {}
        failures = self._guessed(self.case, twin)
        return {program: twin} if any(result.kind is self.result.kind for result in failures) else {}

    def _guessed(self, case: Case, twin: Program) -> list[Result]:
        outcome = self._checker.run(replace(case, program=twin), min(SHORT_TIMEOUT, self._checker.timeout))
        self._deaths += outcome.problem in (Kind.HANG, Kind.CRASH)
        return [] if outcome.problem else self._checker.judge_outputs(case, outcome.outputs, GUESSING)

    def _walk(self) -> None:
        """Go on through milder failures to the region's edge, but show the last that is among the strongest."""
        shown, best = (self.case, self.result), strength(self.result)
        self._concentrate(self._is_same_kind)
        # If the neighbours of 0 fail in the same way, there is nothing special about it.
        self._repeat(values.off_zero, accepts=self._gives_the_same)
        steps: list[Move] = [partial(values.toward_one, place) for place in (None, *range(values.MOST_WALKED), None)]
        for move in (structure.fewer_operands, *steps, structure.fewer_operands):
            while self._take(move, self._is_on_the_way):
                rank, margin = strength(self.result)
                best = max(best, (rank, margin))
                shown = (self.case, self.result) if (rank, 3 * margin) >= best else shown
        # The walk itself makes ties, as at 1.
        self._repeat(values.untied, accepts=self._is_same_kind)
        self._root, (self.case, self.result) = (self.case, self.result), shown
        self._passed_through = {self.case.key}

    def _repeat(self, *moves: Move, accepts: Acceptance | None = None) -> None:
        while any(self._take(move, accepts) for move in moves):
            pass

    def _take(self, move: Move, accepts: Acceptance | None = None) -> bool:
        """Adopt the move's first candidate whose failure is accepted: by default, one of this kind and strength."""
        for candidate in self._as_declared(move(self.case, self.result)):
            for result in () if candidate.key in self._passed_through else self._failures(candidate):
                if (accepts or self._is_as_telling)(candidate, result):
                    self.case, self.result = candidate, result
                    self._met += [(candidate, result)] * (self._effort is SEARCHING)
                    self._passed_through.add(candidate.key)
                    return True
        return False

    def _as_declared(self, candidates: Iterable[Case]) -> Iterator[Case]:
        """Moves know nothing of a user's sizes and constraints. What breaks them is mended, or else passed over."""
        for candidate in candidates:
            kept = mended(candidate)
            if kept and (kept is candidate or kept.program != self.case.program or values.is_plainer(kept, self.case)):
                yield kept

    def _is_as_telling(self, candidate: Case, result: Result) -> bool:
        return self._is_same_kind(candidate, result) and self._is_as_strong(candidate, result)

    def _is_as_strong(self, candidate: Case, result: Result) -> bool:
        (rank, margin), (old_rank, old_margin) = strength(result), strength(self.result)
        # Fewer terms make a smaller error, so a smaller case may be nearer to the threshold.
        is_smaller = candidate.program != self.case.program
        return rank >= old_rank and (is_smaller or margin >= min(old_margin, CLEAR_MARGIN / 4) * 0.8)

    def _is_same_kind(self, candidate: Case, result: Result) -> bool:
        """Another assertion is another fault. Without jit, one cause may give a wrong number where it gave NaN."""
        if failed_check(result.reason) != failed_check(self.result.reason):
            return False
        has_other_layers = candidate.program.layers != self.case.program.layers
        return result.kind is self.result.kind or (has_other_layers and _are_wrong_values(result, self.result))

    def _is_on_the_way(self, candidate: Case, result: Result) -> bool:
        """So it may nearer to the edge of its region."""
        may_mellow = _lost_a_finite_value(self.result) and _are_wrong_values(result, self.result)
        return may_mellow or self._is_same_kind(candidate, result)

    def _gives_the_same(self, candidate: Case, result: Result) -> bool:
        return self._is_same_kind(candidate, result) and _alike(result, self.result)

    def _is_spent(self, candidate: Case) -> bool:
        programs = max(self._moves.most_programs, self._original[0].program.target.moves.most_programs)
        attempts = _ATTEMPTS_FOR_A_PROGRAM * programs
        return (
            self._attempts > attempts / (3 if order_of(candidate.program.layers) and candidate.size > 4 else 1)
            or (candidate.program not in self._programs and len(self._programs) > programs)
            or self._deaths > _MOST_DEATHS
            or time.monotonic() > self._deadline
        )

    def _failures(self, candidate: Case, *, whatever_the_cost: bool = False) -> list[Result]:
        key = (candidate.key, self._effort if self._original[1].evidence else None)
        if key not in self._tried:
            if (self._is_spent(candidate) and not whatever_the_cost) or not fits(candidate.program):
                return []
            self._programs.add(candidate.program)
            lanes = candidate.size * candidate.program.target.op.is_elementwise
            self._attempts += min(1 + lanes // _NUMBERS_FOR_AN_ATTEMPT, _MOST_FOR_A_ROW)
            timeout = min(SHORT_TIMEOUT, self._checker.timeout) if self.result.kind is Kind.HANG else None
            if twin := self._compiled.get(candidate.program):
                results = self._guessed(candidate, twin)
            else:
                results = self._checker.results(candidate, self._effort, timeout)
                self._deaths += results[0].kind in (Kind.HANG, Kind.CRASH)
            self._tried[key] = [result for result in results if result.failed]
        return self._tried[key]
