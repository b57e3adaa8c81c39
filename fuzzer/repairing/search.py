"""Search the terms that are equal to a given one for the cheapest that is accurate on all of a sample."""

import time
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np

from fuzzer.repairing.balls import Inputs
from fuzzer.repairing.branches import COST_WEIGHT, branchings, features_of
from fuzzer.repairing.floats import Floats, as_compiled
from fuzzer.repairing.goals import Goal, is_ordinary
from fuzzer.repairing.rules.arrays import array_forms, equality_test
from fuzzer.repairing.rules.fused import parity
from fuzzer.repairing.rules.identities import rewrites
from fuzzer.repairing.rules.series import series_forms
from fuzzer.repairing.terms import Term, apply, funnels, number, rewritable
from fuzzer.verdict.thresholds import NO_DIGIT
from strategies.formats import Array

# The search aims at this share of the judge's limit, since the inputs that it has not seen hold worse ones.
AIM = 0.3
# An error between the aim and the limit weighs this much beside a failure.
NEAR_MISS = 0.05
# A failure where the function as it was has none weighs so many times another.
REGRESSION = 8
_MOST_KEPT, _MOST_JOINED, _MOST_NESTINGS = 300, 24, 4
# The search ends after so many terms have been rewritten to no gain, or once nothing fails, after so many more.
_PATIENCE, _POLISH = 24, 4
_MOST_GROWTH, _ROOM = 3, 60
# Where some failures must remain, length is spent sparingly: a unit of cost has to mend so many of them. One at an
# ordinary input, or where the function was right, counts as several.
_THRIFT, _GRAVE = 0.4, 8
_COST_OF_A_BIT = 8


def after_share(stop_at: float, share: float) -> float:
    """The time at which this share of what is left will have passed."""
    return time.process_time() + share * (stop_at - time.process_time())


@dataclass(eq=False)
class _Candidate:
    term: Term
    # For each input: 0 if it is within the aim, and about 1 if it fails.
    losses: Array
    # The same, graded by how near to passing it is, so that a step toward a repair counts.
    distances: Array
    # How many bits it loses on average, whether or not the conditioning excuses that.
    lost_bits: float
    is_rewritten: bool = False

    @property
    def burden(self) -> float:
        """What tells apart terms that fail alike."""
        return self.term.cost + _COST_OF_A_BIT * self.lost_bits

    @property
    def score(self) -> float:
        return float(self.losses.sum()) + COST_WEIGHT * self.burden


class Search:
    """`was_right` marks the inputs at which the function as it was does not fail."""

    def __init__(self, seeds: Sequence[Term], goal: Goal, inputs: Inputs, was_right: Array) -> None:
        self._first, self._goal, self._floats = seeds[0], goal, Floats(inputs, goal.format)
        self._weights = np.where(was_right, REGRESSION, 1)
        self._gravity = np.where(was_right | is_ordinary(inputs), _GRAVE, 1)
        self._own = set(seeds[0].subterms)
        self._pool: dict[Term, _Candidate] = {}
        self._seen: set[Term] = set()
        self._rng = np.random.default_rng(0)
        self._is_elementwise = all(x.ndim == 1 for x in inputs.values())
        self._most_cost = _ROOM + _MOST_GROWTH * max(seed.cost for seed in seeds)
        are_equal = equality_test(seeds[0], inputs)
        self._array_forms = cache(lambda term: array_forms(term, goal.format, are_equal))
        self._dtype = self._floats.dtype(seeds[0])
        self._add(seeds)

    def _measured(self, term: Term) -> _Candidate | None:
        goal = self._goal
        try:
            results = [self._floats.values(each) for each in dict.fromkeys((term, as_compiled(term)))]
            if any(x.shape[:-1] != goal.exact.shape[:-1] for x in results):
                return None
            if len({self._floats.dtype(term), self._dtype} - {None}) > 1:
                return None
        except (TypeError, ValueError, OverflowError):
            return None
        shares = np.max([goal.ratios(x) for x in results], 0) / goal.limit
        bits = np.log2(shares.clip(1, 2.0**32)) / 32
        # A number with no right digit is no better than NaN, which at least is noticed.
        wrong = np.minimum(bits, np.log2(NO_DIGIT / goal.format.unit_roundoff / goal.limit) / 32)
        losses = np.where(shares > 1, self._weights * (1 + wrong / 8), NEAR_MISS * (shares > AIM))
        troubles = np.minimum(self._floats.troubles(term), 6) / 6
        distances = np.where(shares > 1, 1 + bits + troubles, losses)
        return _Candidate(term, losses.astype(np.float32), distances.astype(np.float32), goal.lost_bits(results[0]))

    def _add(self, terms: Iterable[Term], most_cost: float = np.inf) -> None:
        for term in terms:
            if term not in self._seen and term.cost <= most_cost:
                self._seen.add(term)
                if candidate := self._measured(term):
                    self._pool[term] = candidate

    def _forms(self, term: Term, failing: Array) -> Iterator[Term]:
        """Equal terms, for a subterm of one that fails at these inputs."""
        yield from rewrites(term)
        if not term.is_elementwise or len(term.variables) > 1:
            yield from self._array_forms(term)
        innermost, *others = funnels(term)
        # An exponential has no series far out, but a function of it may have one in it.
        for operand in (x for x in (innermost, *(x for x in others if x.op == "exp")) if term.cost > x.cost + 2):
            values = self._floats.values(operand)
            troubled = np.broadcast_to(values, (*values.shape[:-1], len(failing)))[..., failing]
            yield from series_forms(term, operand, troubled.ravel(), self._goal.format.unit_roundoff)

    def _rewrite(self, candidate: _Candidate, focus: Array, stop_at: float) -> None:
        """Every subterm that holds a step in trouble, or failing that, every one."""
        candidate.is_rewritten, term = True, candidate.term
        failing = focus & (candidate.losses > 0)
        failing = failing if failing.any() else candidate.losses > 0
        self._floats.forget()
        steps = rewritable(term)
        for step in [each for each in steps if self._floats.troubles(each)[failing].any()] or steps:
            if time.process_time() < stop_at:
                self._add((term.replacing({step: form}) for form in self._forms(step, failing)), self._most_cost)

    def _front(self) -> list[_Candidate]:
        """A few candidates that between them do as well as the whole pool, and the cheapest that do nearly so."""
        pool = sorted(self._pool.values(), key=lambda each: each.score)
        losses, costs = np.array([each.losses for each in pool]), np.array([each.term.cost for each in pool])
        chosen: dict[int, None] = {}
        for power in (0, 1, 3):
            left = np.full(losses.shape[1], 2.0 * REGRESSION) if power else losses[0]
            chosen[0] = None
            for _ in range(_MOST_JOINED // 3):
                gains = np.maximum(left - losses, 0).sum(1)
                if gains.max() <= 0:
                    break
                best = int(np.argmax(gains / (8 + costs) ** power * (1 - 1e-6 * costs)))
                chosen[best], left = None, np.minimum(left, losses[best])
        return [pool[k] for k in chosen]

    def _next(self, turn: int) -> tuple[_Candidate, Array] | None:
        """A candidate to rewrite, and the inputs it is chosen for: by turns all that no term gets right, and one."""
        waiting = [each for each in self._pool.values() if not each.is_rewritten]
        if not waiting:
            return None
        least = np.min([each.losses for each in self._pool.values()], 0)
        focus = least >= 1 if (least >= 1).any() else least > 0
        if not focus.any() or turn % 4 == 3:
            focus = np.ones_like(focus)
        elif turn % 2:
            focus = np.arange(len(focus)) == self._rng.choice(np.flatnonzero(focus))
        share = 1 if not focus.all() else 0.1

        def rank(each: _Candidate) -> float:
            overall = float(each.distances.mean())
            return float(each.distances[focus].mean()) + 0.3 * overall + share * 0.01 * each.term.cost

        waiting.sort(key=rank)
        if len(waiting) > 2 * _MOST_KEPT:
            front = set(self._front())
            for each in (each for each in waiting[_MOST_KEPT:] if each not in front):
                del self._pool[each.term]
        return waiting[0], focus

    def _mirrored(self) -> Iterator[Term]:
        """An even or odd function needs a formula for only one sign."""
        if len(variables := self._first.variables) == 1 and (sign := parity(self._first)):
            (x,) = variables
            for term in (each.term.replacing({x: apply("abs", x)}) for each in self._front()):
                yield term if sign > 0 else apply("sign", x) * term

    def _join(self) -> None:
        # Far out, a function may have underflowed where its steps overflow.
        self._add([*self._mirrored(), number(0)])
        features = features_of(self._first)
        for _ in range(_MOST_NESTINGS):
            before, front = self.best(), list(dict.fromkeys([*self._front(), *self._ranked()[: _MOST_JOINED // 3]]))
            terms, losses = [each.term for each in front], np.array([each.losses for each in front])
            for weighed in (losses, losses * self._gravity * COST_WEIGHT / _THRIFT):
                self._add(list(branchings(terms, weighed, features, self._floats)), 2 * self._most_cost)
            if self.best() is before or len(features) <= 2:
                return

    def _prune(self) -> None:
        """Drop the branches that later ones have made needless. A series holds only within its own."""
        before = None
        while (term := self.best()) is not before:
            before, choices = term, (each for each in rewritable(term) if each.op == "where" and each not in self._own)
            self._add(
                term.replacing({each: branch}) for each in choices for branch in each.args[1:] if branch.op != "series"
            )

    def _widened(self) -> Iterator[Term]:
        """The last steps of each subterm in float32, from one step to all of them."""
        narrow = self._goal.format.name
        for term in (self.best(), self._first):
            for step in rewritable(term):
                wide = {step}
                while True:
                    edge = {arg for each in wide for arg in each.args if arg not in wide and arg.op != "number"}
                    floats = [x for x in edge if self._floats.stored(x).dtype.name == narrow]
                    inner = step.replacing({x: apply("cast", x, parameter="float32") for x in floats})
                    yield term.replacing({step: apply("cast", inner, parameter=narrow)})
                    if not (further := {x for x in edge if x.args}):
                        break
                    wide |= further

    def _ranked(self) -> list[_Candidate]:
        """Those that fail nowhere, if there are any."""
        if passing := [each for each in self._pool.values() if each.losses.max() < 1]:
            return sorted(passing, key=lambda each: each.score)
        return sorted(self._pool.values(), key=lambda each: each.losses @ self._gravity + _THRIFT * each.burden)

    def best(self) -> Term:
        return self._ranked()[0].term

    def finalists(self, count: int) -> list[Term]:
        """The best terms, while they fail no more often than the very best."""
        pool = self._ranked()
        return [each.term for each in pool[:count] if each.score < pool[0].score + 1 / 2]

    def failures(self) -> int:
        """How many inputs the best term fails at."""
        return int((self._pool[self.best()].losses >= 1).sum())

    def run(self, stop_at: float) -> None:
        # A short seed that fails may be one step from the best, and would wait long behind one that nearly passes.
        if (
            len(seeds := list(self._pool.values())) > 1
            and (shortest := min(seeds, key=lambda each: each.term.cost)).losses.any()
        ):
            self._rewrite(shortest, shortest.losses > 0, stop_at)
        record, waited, turn = (np.inf, np.inf), 0, 0
        while time.process_time() < stop_at and (turn or all(each.losses.any() for each in self._pool.values())):
            least = float(np.min([each.losses for each in self._pool.values()], 0).sum())
            single = min(each.score for each in self._pool.values())
            waited = 0 if least < 0.98 * record[0] - 0.1 or single < 0.7 * record[1] else waited + 1
            record = (min(least, record[0]), min(single, record[1]))
            is_done = (least if self._is_elementwise else single) < 1
            if waited >= (_POLISH if is_done else _PATIENCE) or not (chosen := self._next(turn)):
                break
            self._rewrite(*chosen, stop_at)
            turn += 1
        if self._is_elementwise and self._pool[self.best()].losses.any():
            self._join()
        self._prune()
        if self._goal.format.bits < 32 and self.failures():
            self._add(list(self._widened()))
