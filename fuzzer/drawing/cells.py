"""Which dtype and derivative an op gets at each visit: its cheap, likely cases first, and then the least explored."""

import itertools
import random
import zlib
from collections.abc import Sequence

from fuzzer.execution.transforms import TRANSFORMS
from fuzzer.model.cells import Cell, Explored, Turn
from fuzzer.ops.record import Op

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
_DTYPE_WEIGHTS = {"float32": 4, "float64": 2}
_ORDER_WEIGHTS = (4, 3, 1)


def seed_for(seed: int, *parts: object) -> int:
    """A seed that depends on nothing else, such as which other ops are in the run."""
    return zlib.crc32(repr((seed, *parts)).encode())


def with_stack(dtype: str, stack: tuple[str, ...], *, plain: bool = False) -> Cell:
    return Cell(dtype, sum(TRANSFORMS[name].order for name in stack), stack, plain)


def _least_explored(usable: Sequence[str], explored: Explored, rng: random.Random) -> Cell:
    """The dtype and order that are furthest behind their share."""

    def progress(pair: tuple[str, int]) -> float:
        share = _DTYPE_WEIGHTS.get(pair[0], 1) * _ORDER_WEIGHTS[pair[1]]
        return (explored.cells.get(Cell(*pair).key, 0) + rng.uniform(0.5, 1.5)) / share

    # Derivatives in 8 bits have no digit left to judge.
    return Cell(*min(((d, order) for d in usable for order in range(1 if "float8" in d else 3)), key=progress))


def usable_dtypes(op: Op, turn: Turn) -> list[str]:
    return [dtype for dtype in op.dtypes if not turn.dtypes or dtype in turn.dtypes]


def cell_for(op: Op, turn: Turn) -> Cell | None:
    """None if the op takes none of the turn's dtypes."""
    usable, stacks, number = usable_dtypes(op, turn), turn.stacks, turn.explored.visits
    if not usable:
        return None
    if stacks:
        pairs = list(itertools.product(usable, stacks))
        return with_stack(*pairs[number % len(pairs)])
    first = [(dtype, order) for dtype, order in _FIRST_CELLS if dtype in usable]
    first += [(dtype, 0) for dtype in usable if (dtype, 0) not in first]
    # Plain visits come first, then alternate with drawn ones until each plain cell has had one, then are one in eight.
    plain = number if number < PLAIN_VISITS else (number + PLAIN_VISITS) // 2 if number % 2 else None
    if plain is not None and (plain < len(first) or number % 8 == 7):
        return Cell(*first[plain if plain < len(first) else number // 8 % len(first)], plain=True)
    if number == PLAIN_VISITS + 2 * (not op.is_elementwise):
        return with_stack(first[0][0], ("vmap", "jit") if op.is_elementwise else ("vmap",), plain=True)
    if number % 4 == 2 and not op.is_elementwise:
        # Faults of shapes and keywords show in any dtype, so the likeliest one gets more of those, at any size.
        return Cell(*first[min(number % 12 == 10, len(first) - 1)], plain=True, sizable=True)
    return _least_explored(usable, turn.explored, random.Random(seed_for(turn.seed, op.name, number)))
