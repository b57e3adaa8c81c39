"""The order of visits: every op gets its cheap, likely cases; then time goes to the unexplored and the promising."""

import heapq
import itertools
import random
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from fuzzer.composing.record import PROGRAMS
from fuzzer.execution.functions import FunctionOp
from fuzzer.execution.transforms import TRANSFORMS
from fuzzer.ops.record import Op
from fuzzer.search.programs import Cell
from fuzzer.search.visits import Report

# (dtype, derivative order), by how many faults each has shown for its cost.
_FIRST_CELLS = (
    ("float32", 0),
    ("float32", 1),
    ("float64", 0),
    ("float32", 2),
    ("float16", 0),
    ("complex64", 0),
    ("float64", 1),
    ("bfloat16", 0),
    ("float64", 2),
)
PLAIN_VISITS = 6
_FUNCTION_STACKS = (("vmap",), ("vjp", "vmap"), ("vjp", "vmap", "jit"), ("jit",), ("jvp", "vmap"), ("vjp",), ())
_DTYPE_WEIGHTS = {"float32": 4, "float64": 2}
_ORDER_WEIGHTS = (4, 3, 1)
# A visit that takes longer than this counts as several turns.
_SECONDS_A_TURN = 1
# What earlier campaigns gave an op holds it back by this many turns at most, since JAX may have changed.
_LONGEST_HEAD_START = 8
# Composed programs get this much time for each op that is beside them.
_FOR_PROGRAMS = 0.2


@dataclass(frozen=True)
class Explored:
    """What one op has had, in this campaign and in those before it.

    `cells` counts drawn programs by "dtype/order". `turns` is what its visits have been charged.
    """

    visits: int = 0
    turns: float = 0.0
    seconds: float = 0.0
    cells: dict[str, int] = field(default_factory=dict)


def seed_for(seed: int, *parts: object) -> int:
    """A seed that depends on nothing else, such as which other ops are in the run."""
    return zlib.crc32(repr((seed, *parts)).encode())


def _with_stack(dtype: str, stack: tuple[str, ...], *, plain: bool = False) -> Cell:
    return Cell(dtype, sum(TRANSFORMS[name].order for name in stack), stack, plain)


def _key(dtype: str, order: int) -> str:
    return f"{dtype}/{order}"


def _least_explored(usable: Sequence[str], explored: Explored, rng: random.Random) -> Cell:
    """The dtype and order that are furthest behind their share."""

    def progress(pair: tuple[str, int]) -> float:
        share = _DTYPE_WEIGHTS.get(pair[0], 1) * _ORDER_WEIGHTS[pair[1]]
        return (explored.cells.get(_key(*pair), 0) + rng.uniform(0.5, 1.5)) / share

    # Derivatives in 8 bits have no digit left to judge.
    return Cell(*min(((d, order) for d in usable for order in range(1 if "float8" in d else 3)), key=progress))


def _cell(op: Op, usable: Sequence[str], stacks: Sequence[tuple[str, ...]], explored: Explored, seed: int) -> Cell:
    number = explored.visits
    if isinstance(op, FunctionOp):
        # What users run: the function and its gradient, batched and not.
        turns = list(itertools.product(stacks or _FUNCTION_STACKS, usable))
        stack, dtype = turns[number % len(turns)]
        return _with_stack(dtype, stack, plain=True)
    if op is PROGRAMS and not stacks:
        return Cell(usable[number // 2 % len(usable)] if number % 2 or "float32" not in usable else "float32")
    if stacks:
        pairs = list(itertools.product(usable, stacks))
        return _with_stack(*pairs[number % len(pairs)])
    first = [(dtype, order) for dtype, order in _FIRST_CELLS if dtype in usable]
    first += [(dtype, 0) for dtype in usable if (dtype, 0) not in first]
    # Plain visits come first, then alternate with drawn ones until each plain cell has had one, then are one in eight.
    plain = number if number < PLAIN_VISITS else (number + PLAIN_VISITS) // 2 if number % 2 else None
    if plain is not None and (plain < len(first) or number % 8 == 7):
        return Cell(*first[plain if plain < len(first) else number // 8 % len(first)], plain=True)
    if number == PLAIN_VISITS + 2 * (not op.is_elementwise):
        return _with_stack(first[0][0], ("vmap", "jit") if op.is_elementwise else ("vmap",), plain=True)
    if number % 4 == 2 and not op.is_elementwise:
        # Faults of shapes and keywords show in any dtype, so the likeliest one gets more of those, at any size.
        return Cell(*first[min(number % 12 == 10, len(first) - 1)], plain=True, sizable=True)
    return _least_explored(usable, explored, random.Random(seed_for(seed, op.name, number)))


def _visiting_order(ops: Sequence[Op], seed: int) -> list[Op]:
    """Shuffled, with the families taking turns, so that a short run sees some of each."""
    rng, families = random.Random(seed), dict[str, list[Op]]()
    for op in rng.sample(ops, len(ops)):
        families.setdefault(op.family, []).append(op)
    return [op for turn in itertools.zip_longest(*families.values()) for op in turn if op]


class Schedule:
    """Ops take turns, those that have had the fewest first. `explored` goes on from what it is given."""

    def __init__(
        self,
        ops: Sequence[Op],
        dtypes: Sequence[str],
        stacks: Sequence[tuple[str, ...]],
        seed: int,
        explored: Mapping[str, Explored] | None = None,
    ) -> None:
        self._usable = {op.name: [dtype for dtype in op.dtypes if not dtypes or dtype in dtypes] for op in ops}
        self._usable |= {op.name: list(dtypes) for op in ops if dtypes and isinstance(op, FunctionOp)}
        self._stacks, self._seed = stacks, seed
        self.unusable = [op for op in ops if not self._usable[op.name]]
        self._ops = {op.name: op for op in _visiting_order([op for op in ops if self._usable[op.name]], seed)}
        self.explored = dict(explored or {})
        had = {name: self.explored.get(name, Explored()).turns for name in self._ops}
        least = min(had.values(), default=0.0)
        # A round's turns are spread over it, so that one with shorter steps comes in between.
        self._steps = dict.fromkeys(self._ops, 1.0) | {PROGRAMS.name: 1 / max(1, _FOR_PROGRAMS * len(self._ops))}
        starts = {name: place / len(self._ops) for place, name in enumerate(self._ops)} | {PROGRAMS.name: 0.02}
        self._queue = sorted((min(had[name] - least, _LONGEST_HEAD_START) + starts[name], name) for name in self._ops)
        self._debts = dict.fromkeys(self._ops, 0.0)

    @property
    def has_visited_all(self) -> bool:
        return self.explored.keys() >= self._ops.keys()

    def next_turn(self) -> tuple[str, int, Cell] | None:
        """The op, the number of visits that it has had, and the cell."""
        while self._queue:
            turn, name = heapq.heappop(self._queue)
            if name not in self._ops:
                continue
            debt, self._debts[name] = self._debts[name], 0
            heapq.heappush(self._queue, (turn + (debt or self._steps[name]), name))
            if not debt:
                return self._visit(name)
        return None

    def _visit(self, name: str) -> tuple[str, int, Cell]:
        before = self.explored.get(name, Explored())
        cell = _cell(self._ops[name], self._usable[name], self._stacks, before, self._seed)
        key = _key(cell.dtype, cell.order)
        cells = before.cells if cell.plain else {**before.cells, key: before.cells.get(key, 0) + 1}
        turns = before.turns + self._steps[name]
        self.explored[name] = replace(before, visits=before.visits + 1, turns=turns, cells=cells)
        return name, before.visits, cell

    def learn(self, op: str, cell: Cell, report: Report, *, timed: bool) -> None:
        """With `timed`, a slow op sits some turns out, and a promising one gets an early turn."""
        before = self.explored.get(op, Explored())
        debt = max(report.seconds / _SECONDS_A_TURN - 1, 0) * self._steps.get(op, 1) if timed else 0
        self.explored[op] = replace(before, seconds=before.seconds + report.seconds, turns=before.turns + debt)
        if op not in self._ops:
            return
        self._debts[op] += debt
        if timed and report.is_promising and before.visits > 1:
            # Half a turn sooner, but never before an op that has had no visit.
            self._queue = sorted((turn - self._steps[op] / 2 * (name == op), name) for turn, name in self._queue)

    def drop(self, op: str) -> None:
        self._ops.pop(op, None)
