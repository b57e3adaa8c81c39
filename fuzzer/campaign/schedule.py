"""The order of visits: every op gets its cheap, likely cases before any op gets more."""

import heapq
import itertools
import random
import zlib
from collections.abc import Iterator, Sequence

from fuzzer.execution.functions import FunctionOp
from fuzzer.execution.transforms import TRANSFORMS
from fuzzer.ops.record import Op
from fuzzer.search.programs import Cell

# (dtype, derivative order), by how many faults each has shown for its cost.
_FIRST_CELLS = (
    ("float32", 0),
    ("float32", 1),
    ("float64", 0),
    ("float16", 0),
    ("complex64", 0),
    ("float64", 1),
    ("float32", 2),
    ("bfloat16", 0),
)
_FUNCTION_STACKS = (("vmap",), ("vjp", "vmap"), ("vjp", "vmap", "jit"), ("jit",), ("jvp", "vmap"), ("vjp",), ())
_SECONDS_A_TURN = 2
_ORDERS = (0, 0, 0, 0, 1, 1, 1, 2)


def seed_for(seed: int, *parts: object) -> int:
    """A seed that depends on nothing else, such as which other ops are in the run."""
    return zlib.crc32(repr((seed, *parts)).encode())


def _cells_of(op: Op, usable: Sequence[str], stacks: Sequence[tuple[str, ...]], seed: int) -> Iterator[Cell]:
    """An endless sequence of cells for one op, in dtypes that it takes."""
    if isinstance(op, FunctionOp):
        # What users run: the function and its gradient, batched and not.
        turns = itertools.cycle(itertools.product(stacks or _FUNCTION_STACKS, usable))
        yield from (
            Cell(dtype, sum(TRANSFORMS[name].order for name in stack), stack, plain=True) for stack, dtype in turns
        )
    if stacks:
        for dtype, stack in itertools.cycle(itertools.product(usable, stacks)):
            yield Cell(dtype, sum(TRANSFORMS[name].order for name in stack), stack)
    first = [(dtype, order) for dtype, order in _FIRST_CELLS if dtype in usable]
    first += [(dtype, 0) for dtype in usable if (dtype, 0) not in first]
    rng = random.Random(seed_for(seed, op.name))
    # Derivatives in 8 bits have no digit left to judge.
    weighted = [dtype for dtype in usable for _ in range({"float32": 4, "float64": 2}.get(dtype, 1))]
    for number in itertools.count():
        if number < len(first):
            yield Cell(*first[number], plain=True)
        if number >= 2:
            dtype = rng.choice(weighted)
            yield Cell(dtype, 0 if dtype.startswith("float8") else rng.choice(_ORDERS))


def _visiting_order(ops: Sequence[Op], seed: int) -> list[Op]:
    """Shuffled, with the families taking turns, so that a short run sees some of each."""
    rng, families = random.Random(seed), dict[str, list[Op]]()
    for op in rng.sample(ops, len(ops)):
        families.setdefault(op.family, []).append(op)
    return [op for turn in itertools.zip_longest(*families.values()) for op in turn if op]


class Schedule:
    """Ops take turns. With `charge`, a slow op sits some out, so that each gets a like share of the time."""

    def __init__(self, ops: Sequence[Op], dtypes: Sequence[str], stacks: Sequence[tuple[str, ...]], seed: int) -> None:
        usable = {op.name: [dtype for dtype in op.dtypes if not dtypes or dtype in dtypes] for op in ops}
        usable |= {op.name: list(dtypes) for op in ops if dtypes and isinstance(op, FunctionOp)}
        self.unusable = [op for op in ops if not usable[op.name]]
        ordered = _visiting_order([op for op in ops if usable[op.name]], seed)
        self._cells = {op.name: enumerate(_cells_of(op, usable[op.name], stacks, seed)) for op in ordered}
        self._queue = [(0.0, place, op.name) for place, op in enumerate(ordered)]
        self._debts = dict.fromkeys(self._cells, 0.0)

    def next_turn(self) -> tuple[str, int, Cell] | None:
        """The op, the number of this visit to it, and the cell."""
        while self._queue:
            round_, place, op = heapq.heappop(self._queue)
            if op not in self._cells:
                continue
            debt, self._debts[op] = self._debts[op], 0
            heapq.heappush(self._queue, (round_ + (debt or 1), place, op))
            if not debt:
                return op, *next(self._cells[op])
        return None

    def charge(self, op: str, seconds: float) -> None:
        self._debts[op] += max(seconds / _SECONDS_A_TURN - 1, 0)

    def drop(self, op: str) -> None:
        self._cells.pop(op, None)
