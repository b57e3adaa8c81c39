"""The order of visits: every op gets its cheap, likely cases; then time goes to the unexplored and the promising."""

import heapq
import itertools
import random
from collections.abc import Mapping, Sequence
from dataclasses import replace

from fuzzer.model import Target
from fuzzer.model.cells import Cell, Explored, Turn
from fuzzer.search.visits import Report

# A visit that takes longer than this counts as several turns.
_SECONDS_A_TURN = 1
# What earlier campaigns gave an op holds it back by this many turns at most, since JAX may have changed.
_LONGEST_HEAD_START = 8
# A target with a share of its own has its first turn this early in the first round.
_EARLY = 0.02


def _visiting_order(targets: Sequence[Target], seed: int) -> list[Target]:
    """Shuffled, with the families taking turns, so that a short run sees some of each."""
    rng, families = random.Random(seed), dict[str, list[Target]]()
    for target in rng.sample(targets, len(targets)):
        families.setdefault(target.op.family, []).append(target)
    return [target for turn in itertools.zip_longest(*families.values()) for target in turn if target]


class Schedule:
    """Targets take turns, those that have had the fewest first. `explored` goes on from what it is given."""

    def __init__(
        self,
        targets: Sequence[Target],
        dtypes: Sequence[str],
        stacks: Sequence[tuple[str, ...]],
        seed: int,
        explored: Mapping[str, Explored] | None = None,
    ) -> None:
        self._first_turn = Turn(dtypes, stacks, Explored(), seed)
        usable = [target for target in targets if target.cell(self._first_turn)]
        self._targets = {target.name: target for target in _visiting_order(usable, seed)}
        self.unusable = [target for target in targets if target.name not in self._targets]
        self.explored = dict(explored or {})
        had = {name: self.explored.get(name, Explored()).turns for name in self._targets}
        least, count = min(had.values(), default=0.0), len(self._targets)
        # A round's turns are spread over it, so that one with shorter steps comes in between.
        self._steps = {name: 1 / max(1, target.share * count) for name, target in self._targets.items()}
        starts = {
            name: _EARLY if self._targets[name].share else place / count for place, name in enumerate(self._targets)
        }
        self._queue = sorted(
            (min(had[name] - least, _LONGEST_HEAD_START) + starts[name], name) for name in self._targets
        )
        self._debts = dict.fromkeys(self._targets, 0.0)

    @property
    def has_visited_all(self) -> bool:
        return self.explored.keys() >= self._targets.keys()

    def next_turn(self) -> tuple[Target, int, Cell] | None:
        """The target, the number of visits that it has had, and the cell."""
        while self._queue:
            turn, name = heapq.heappop(self._queue)
            if name not in self._targets:
                continue
            debt, self._debts[name] = self._debts[name], 0
            heapq.heappush(self._queue, (turn + (debt or self._steps[name]), name))
            if not debt:
                return self._visit(name)
        return None

    def _visit(self, name: str) -> tuple[Target, int, Cell]:
        before = self.explored.get(name, Explored())
        cell = self._targets[name].cell(replace(self._first_turn, explored=before))
        assert cell is not None
        key = cell.key
        cells = before.cells if cell.plain else {**before.cells, key: before.cells.get(key, 0) + 1}
        turns = before.turns + self._steps[name]
        self.explored[name] = replace(before, visits=before.visits + 1, turns=turns, cells=cells)
        return self._targets[name], before.visits, cell

    def learn(self, op: str, report: Report, *, timed: bool) -> None:
        """With `timed`, a slow op sits some turns out, and a promising one gets an early turn."""
        before = self.explored.get(op, Explored())
        debt = max(report.seconds / _SECONDS_A_TURN - 1, 0) * self._steps.get(op, 1) if timed else 0
        self.explored[op] = replace(before, seconds=before.seconds + report.seconds, turns=before.turns + debt)
        if op not in self._targets:
            return
        self._debts[op] += debt
        if timed and report.is_promising and before.visits > 1:
            # Half a turn sooner, but never before an op that has had no visit.
            self._queue = sorted((turn - self._steps[op] / 2 * (name == op), name) for turn, name in self._queue)

    def drop(self, op: str) -> None:
        self._targets.pop(op, None)
