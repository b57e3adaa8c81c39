"""Decide whether a replacement may be offered, on inputs that no search has seen.

Arb measures every input. The judge sees those that Arb suspects and some others, both as results of the function as it
was, so that the meaning is kept, and as results of the replacement in its own right.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain

import numpy as np

from fuzzer.checking.checker import Checker
from fuzzer.execution.local import built
from fuzzer.model import Program, Result, Severity, Verdict
from fuzzer.repairing.balls import Inputs, exact_values
from fuzzer.repairing.goals import is_ordinary, widened
from fuzzer.repairing.judging import verdict_on, with_function
from fuzzer.repairing.problem import Problem
from fuzzer.repairing.samples import chosen, count_of, drawn, joined
from fuzzer.repairing.terms import Term
from fuzzer.repairing.trials import MODES, Flat, Results, Trial, results_of
from fuzzer.reports.wording import array_text
from strategies.formats import Array

# The judge sees so many inputs of each kind: the worst, and as many from all the rest.
_JUDGED = 12
# Where both fail, a replacement is worse if it errs so many times more.
_WORSE = 4
# A truncated series may differ from its function by so many roundoffs.
_SAME = 2
_LEAST_MENDED = 0.9
# So many inputs, within this share of one, show whether a function is right there only by luck.
_NEIGHBOURS, _CLOSE = 12, 1 / 64
_AT_OTHER_SIZES, _FEWEST_LOSSES = 8, 3


@dataclass(eq=False)
class Examination:
    """Ratios are by quantity and input. With an `objection` it is not offered. `remainders` still fail."""

    term: Term
    before: Array
    after: Array
    objection: str = ""
    remainders: list[str] = field(default_factory=list)
    counterexamples: Inputs = field(default_factory=dict)


@dataclass(frozen=True, eq=False)
class Anchor:
    """A known failure, which a replacement has to mend: a program with no transforms, inputs, and a quantity."""

    program: Program
    inputs: Inputs
    quantity: int


class Objection(Exception):
    """Why a replacement is not offered, and the inputs that show it."""

    def __init__(self, reason: str, lanes: Sequence[int] | Array = ()) -> None:
        super().__init__(reason)
        self.lanes = lanes


def place_text(inputs: Inputs, lane: int) -> str:
    return ", ".join(f"{name.parameter} = {array_text(np.asarray(x[..., lane]))}" for name, x in inputs.items())


class Exam:
    """One sample. Quantities are numbered: the value is 0, and the gradients follow."""

    def __init__(self, checker: Checker, problem: Problem, inputs: Inputs, anchor: Anchor | None = None) -> None:
        self._checker, self._problem, self._anchor, self.inputs = checker, problem, anchor, inputs
        self.trial = Trial(problem.term, built(problem.program), inputs, problem.roles, problem.written)
        self._positions = [None, *map(problem.variables.index, problem.roles.differentiated)]
        self.quantities = ["value", *(f"gradient in {x.parameter}" for x in problem.roles.differentiated)]
        self._is_ordinary = is_ordinary(inputs)
        # How many of the inputs are those of the known failure, which a search sees too.
        self.given = count_of(anchor.inputs) if anchor and anchor.program == problem.program else 0

    def some(self, among: Array, ratios: Array, count: int = _JUDGED) -> Array:
        """Of the inputs in a mask: the worst, the worst of the ordinary ones, and some from all over."""
        lanes = np.flatnonzero(among)
        worst = lanes[np.argsort(-ratios[lanes], kind="stable")]
        spread = lanes[:: max(len(lanes) // count, 1)][:count]
        return np.unique(np.concatenate([worst[: count // 2], worst[self._is_ordinary[worst]][: count // 2], spread]))

    def _failure(self, program: Program, inputs: Inputs, quantity: int, got: Array, *, is_own: bool) -> Result | None:
        result = verdict_on(self._checker, program, inputs, self._positions[quantity], got, is_own=is_own)
        if result.verdict is Verdict.UNCHECKED and not result.passed:
            raise Objection(f"its {self.quantities[quantity]} cannot be judged: {result.reason}")
        return result if result.failed else None

    def _judged(
        self, results: Results, quantity: int, lanes: Array, own: Program | None = None
    ) -> tuple[Result, int] | None:
        """The gravest failure at these inputs in either mode, and its input."""
        found, outputs = [], {y.tobytes(): y for y in (each[quantity][..., lanes] for each in results)}
        is_own = own is not None or results is self.trial.results
        for got in outputs.values() if len(lanes) else ():
            program = own or self._problem.program
            if result := self._failure(program, chosen(self.inputs, lanes), quantity, got, is_own=is_own):
                found.append((result, int(lanes[result.example or 0])))
        return max(found, key=lambda pair: (pair[0].severity or Severity.LOW).rank, default=None)

    @cached_property
    def faults(self) -> dict[int, Result]:
        """The failures of the function as it is, by quantity."""
        faults, trial = dict[int, Result](), self.trial
        for quantity, ratios in enumerate(trial.before.max(0)):
            lanes = self.some(ratios > trial.limit, ratios)
            found = self._judged(trial.results, quantity, lanes)
            faults |= {quantity: found[0]} if found else {}
        return faults

    @cached_property
    def needless_losses(self) -> list[int]:
        """The quantities with no right digit, which the judge calls ill-posed, though the conditioning leaves some.

        In 16 bits the judge moves inputs by up to 6%, which can excuse anything, as it does a one-pass variance.
        """
        trial, found = self.trial, []
        for quantity, ratios in enumerate(trial.before[0] if trial.roles.format.bits == 16 else ()):
            if len(lanes := self.some((ratios > trial.limit) & self._is_ordinary, ratios)) >= _FEWEST_LOSSES:
                inputs, got = chosen(self.inputs, lanes), trial.results[0][quantity][..., lanes]
                result = verdict_on(
                    self._checker, self._problem.program, inputs, self._positions[quantity], got, is_own=True
                )
                found += [quantity] * (result.verdict is Verdict.ILL_POSED)
        return found

    @property
    def to_mend(self) -> list[int]:
        return list(self.faults) or self.needless_losses

    def _require_the_same(self, term: Term) -> None:
        goal = self.trial.goals[0]
        (exact,) = exact_values([term], widened(self.inputs), *self._problem.roles.accuracy)
        differs = goal.ratios(np.where(np.isnan(exact), goal.exact, exact)) > _SAME
        if differs.any():
            lanes = np.flatnonzero(differs)
            raise Objection(f"it is another function at {place_text(self.inputs, lanes[0])}", lanes)

    def _was_lucky(self, quantity: int, lanes: Array, after: Array) -> Array:
        """Whether the original does as badly close by. Of two formulas that cancel alike, each is sometimes right."""
        problem, rng = self._problem, np.random.default_rng(0)
        around = {
            name: (x.astype(float) * (1 + rng.uniform(-_CLOSE, _CLOSE, x.shape))).astype(x.dtype)
            if name in problem.roles.rounded
            else x
            for name, x in chosen(self.inputs, np.repeat(lanes, _NEIGHBOURS)).items()
        }
        ratios = Trial(problem.term, built(problem.program), around, problem.roles, problem.written).before[:, quantity]
        return np.asarray(
            ratios.max(0).reshape(-1, _NEIGHBOURS).max(1) > np.maximum(self.trial.limit, after[lanes] / _WORSE)
        )

    def _require_no_worse(self, results: Results, after: Array) -> None:
        before, limit = self.trial.before, self.trial.limit
        is_worse = np.asarray(((after > limit) & ((before <= limit) | (after > _WORSE * before))).any(0))
        for quantity, name in enumerate(self.quantities):
            ratios = after[:, quantity].max(0)
            found = self._judged(results, quantity, lanes := self.some(is_worse[quantity], ratios))
            if found and found[0].severity is Severity.LOW:
                found = self._judged(results, quantity, lanes[~self._was_lucky(quantity, lanes, ratios)])
            if found:
                where = place_text(self.inputs, found[1])
                raise Objection(f"its {name} is worse at {where}: {found[0].reason}", np.flatnonzero(is_worse.any(0)))

    def _beyond_arb(self, programs: Sequence[Program | None], results: Results, ratios: Array) -> Iterator[str]:
        """Failures where Arb found none, such as a guard's. One that the function as it was lacks is an objection."""
        for quantity, name in enumerate(self.quantities):
            is_passed = (ratios[quantity] <= self.trial.limit) & self.trial.goals[quantity].is_known
            lanes = self.some(is_passed, ratios[quantity], 2 * _JUDGED)
            if found := next(filter(None, (self._judged(results, quantity, lanes, each) for each in programs)), None):
                result, lane = found
                text = f"its {name} fails at {place_text(self.inputs, lane)} ({result.severity}: {result.reason})"
                if not self._judged(self.trial.results, quantity, np.array([lane])):
                    raise Objection(text, [lane])
                yield text

    def other_failure(self) -> str | None:
        """Of a function with nothing `to_mend`: one that is not its formula's rounding at the sizes of a search."""
        here = self._beyond_arb([None], self.trial.results, self.trial.before.max(0))
        return next(chain(here, self._at_other_sizes(built(self._problem.program))), None)

    def _remainders(self, results: Results, examination: Examination) -> Iterator[str]:
        """What the judge does not count as a failure is taken out of the ratios."""
        limit, mended = self.trial.limit, []
        for quantity, (name, before, after) in enumerate(
            zip(self.quantities, examination.before, examination.after, strict=True)
        ):
            failing, was_failing = after > limit, before > limit
            found = self._judged(results, quantity, self.some(failing, after))
            if not found:
                before[failing if quantity in self.to_mend else was_failing] = after[failing] = 0
            else:
                yield (
                    f"its {name} still fails at {failing.sum():,} of {len(after):,} inputs, such as "
                    f"{place_text(self.inputs, found[1])} ({found[0].severity}: {found[0].reason})"
                )
            is_grave = found is not None and found[0].severity is Severity.HIGH
            counted = self._is_ordinary if (was_failing & self._is_ordinary).any() else slice(None)
            is_rare = failing[counted].sum() <= (1 - _LEAST_MENDED) * was_failing[counted].sum()
            fault = self.faults.get(quantity)
            is_slight = fault is not None and (not found or found[0].severity is Severity.LOW is not fault.severity)
            mended += [(is_rare and not is_grave) or is_slight] * (quantity in self.to_mend)
            if is_grave and not quantity:
                raise Objection("")
        if not any(mended):
            raise Objection("")

    def _at_other_sizes(self, function: Flat) -> Iterator[str]:
        """Only the judge can afford these."""
        problem = self._problem
        for program in problem.others:
            inputs, own = drawn(problem, program, _AT_OTHER_SIZES, (0,)), with_function(program, function)
            results = results_of(function, inputs, problem.roles, MODES[1:])
            shapes = [list(x.shape) for x in program.inputs]
            for quantity, got in enumerate(results[0]):
                found = self._failure(program, inputs, quantity, got, is_own=False)
                if found := found or self._failure(own, inputs, quantity, got, is_own=True):
                    lane = slice(found.example or 0, (found.example or 0) + 1)
                    old = results_of(built(program), inputs, problem.roles, MODES[1:])[0][quantity][..., lane]
                    text = (
                        f"its {self.quantities[quantity]} fails with shapes {shapes} ({found.severity}: {found.reason})"
                    )
                    if not self._failure(program, chosen(inputs, lane), quantity, old, is_own=True):
                        raise Objection(f"{text}, where the function as it was does not")
                    yield text

    def _require_mended(self, anchor: Anchor, function: Flat) -> None:
        for results in results_of(function, anchor.inputs, self._problem.roles):
            got = results[anchor.quantity]
            if found := self._failure(anchor.program, anchor.inputs, anchor.quantity, got, is_own=False):
                raise Objection(f"its {self.quantities[anchor.quantity]} still fails in the given call: {found.reason}")

    def of(self, term: Term) -> Examination:
        trial, function = self.trial, self._problem.written(term)
        results = results_of(function, self.inputs, trial.roles)
        after = trial.ratios(results)
        examination = Examination(term, trial.before.max(0), after.max(0))
        try:
            self._require_no_worse(results, after)
            examination.remainders.extend(self._remainders(results, examination))
            if self._anchor:
                self._require_mended(self._anchor, function)
            self._require_the_same(term)
            programs = [None, with_function(self._problem.program, function)]
            examination.remainders.extend(self._beyond_arb(programs, results, after.max(0)))
            examination.remainders.extend(self._at_other_sizes(function))
            lanes: Sequence[int] | Array = ()
        except Objection as objection:
            examination.objection = str(objection) or next(iter(examination.remainders), "it mends nothing")
            lanes = objection.lanes
        ratios = examination.after.max(0)
        marked = [np.isin(np.arange(count_of(self.inputs)), lanes), ratios > trial.limit]
        examination.counterexamples = joined(
            *(chosen(self.inputs, self.some(mask, ratios, 2 * _JUDGED)) for mask in marked if mask.any())
        )
        return examination
