"""The order of visits: wide first, and then deep where it is promising.

Targets take turns, and each asks for its next cell with its ledger in hand. A timed campaign of many targets is `wide`.
There the first visit to a cell is a quick one, so that a minute reaches every op and an hour every cell.
"""

import heapq
import itertools
import random
from collections.abc import Mapping, Sequence
from dataclasses import replace

from fuzzer.campaign.settings import Settings
from fuzzer.drawing.cells import is_glance, untried
from fuzzer.model import Target
from fuzzer.model.cells import Explored, Turn
from fuzzer.search.visits import OPENING_ROUNDS, Report, Visit

# A visit that takes longer than this counts as several turns. A quick one never does.
_SECONDS_A_TURN, _SECONDS_A_WIDE_TURN = 1, 0.25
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
    """Those that have had the fewest turns go first. `explored` goes on from what it is given."""

    def __init__(
        self, targets: Sequence[Target], settings: Settings, explored: Mapping[str, Explored] | None = None
    ) -> None:
        self._is_timed, self._is_wide = not settings.cases, settings.is_wide
        self._turn = Turn(settings.dtypes, settings.stacks, Explored(), settings.seed, settings.backends, self._is_wide)
        usable = [target for target in targets if target.cell(self._turn)]
        self._targets = {target.name: target for target in _visiting_order(usable, settings.seed)}
        self.unusable = [target for target in targets if target.name not in self._targets]
        self.explored = dict(explored or {})
        had = {name: self._explored(name).turns for name in self._targets}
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

    def _explored(self, name: str) -> Explored:
        return self.explored.get(name) or Explored()

    @property
    def rounds(self) -> int:
        """How many visits every op has had."""
        return min((self._explored(name).visits for name, each in self._targets.items() if not each.share), default=0)

    def next_visit(self, backends: tuple[str, ...]) -> Visit | None:
        """It has yet to get its seed, its limits and what is known of its target."""
        while self._queue:
            turn, name = heapq.heappop(self._queue)
            if name not in self._targets:
                continue
            debt, self._debts[name] = self._debts[name], 0
            # In the opening rounds, a share is one turn in each.
            step = 1 if self._is_wide and turn < OPENING_ROUNDS and self.rounds < OPENING_ROUNDS else self._steps[name]
            heapq.heappush(self._queue, (turn + (debt or step), name))
            if not debt:
                return self._visit(self._targets[name], backends)
        return None

    def _visit(self, target: Target, backends: tuple[str, ...]) -> Visit:
        before = self._explored(target.name)
        turn = replace(self._turn, explored=before, backends=backends)
        cell = target.cell(turn)
        assert cell is not None
        cells = before.cells if cell.plain else {**before.cells, cell.key: before.cells.get(cell.key, 0) + 1}
        # It is noted now, so that another worker does not get the same cell meanwhile.
        tried = before.tried | dict.fromkeys(cell.entries(backends), before.visits)
        turns = before.turns + self._steps[target.name]
        self.explored[target.name] = replace(before, visits=before.visits + 1, turns=turns, cells=cells, tried=tried)
        has_gaps = before.visits < OPENING_ROUNDS if turn.stacks or target.share else bool(untried(target.op, turn))
        is_first_glance = self._is_timed and is_glance(cell) and before.last_tried(cell, backends) < 0
        is_quick = has_gaps if self._is_wide else is_first_glance and before.visits >= OPENING_ROUNDS
        return Visit(target, cell, 0, backends, number=before.visits, is_quick=is_quick)

    def learn(self, visit: Visit, report: Report) -> None:
        """In a timed campaign, a slow op sits some turns out, and a promising one gets an early turn."""
        op, before = visit.target.name, self._explored(visit.target.name)
        turns = report.seconds / (_SECONDS_A_WIDE_TURN if self._is_wide else _SECONDS_A_TURN)
        is_charged = self._is_timed and not (visit.is_quick or (visit.given and self._is_wide))
        debt = max(turns - 1, 0) * self._steps.get(op, 1) * is_charged
        # A visit that was cut off before its first case has tried nothing.
        unused = () if report.tally.cases or report.misfit or visit.given else visit.cell.entries(visit.backends)
        tried = {entry: number for entry, number in before.tried.items() if entry not in unused}
        seconds = before.seconds + report.seconds
        self.explored[op] = replace(before, seconds=seconds, turns=before.turns + debt, tried=tried)
        if op not in self._targets:
            return
        self._debts[op] += debt
        if is_charged and report.is_promising and before.visits > 1:
            # Half a turn sooner, but never before an op that has had no visit.
            self._queue = sorted((turn - self._steps[op] / 2 * (name == op), name) for turn, name in self._queue)

    def never_tried(self) -> dict[str, list[str]]:
        """For each op, the entries that its ledger lacks. A campaign that names its transforms has no grid."""
        gaps = {}
        for name, target in self._targets.items() if not self._turn.stacks else ():
            explored, backends = self._explored(name), self._turn.backends
            cells = (
                untried(target.op, replace(self._turn, explored=explored))
                if target.is_jaxs and not target.share
                else []
            )
            gaps[name] = [entry for cell in cells for entry in cell.entries(backends) if entry not in explored.tried]
        return {name: entries for name, entries in gaps.items() if entries}

    def drop(self, op: str) -> None:
        self._targets.pop(op, None)
