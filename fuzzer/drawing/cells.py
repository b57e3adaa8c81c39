"""Where each of an op's visits looks.

An op's grid has a cell for each dtype, order of derivative and mode (eager, jit or vmap). The ledger notes when each
was last tried on each backend. Cells that were never tried come first, the likeliest first, and then those that have
gone longest untried. In between come drawn visits, whose transforms, layouts and sizes are free.
"""

import itertools
import random
import zlib
from collections.abc import Sequence
from functools import cache

from fuzzer.execution.transforms import TRANSFORMS
from fuzzer.model.cells import MODES, Cell, Explored, Turn
from fuzzer.ops.record import Op

# (dtype, derivative order), by how many faults each has shown for its cost.
_LIKELIEST = (
    ("float32", 0),
    ("float32", 1),
    ("float64", 0),
    ("float32", 2),
    ("float16", 0),
    ("complex64", 0),
    ("bfloat16", 0),
    ("float64", 1),
)
PLAIN_VISITS = 6
# A run of a few ops gives float32 whole visits, and between them has a quick look at each of these.
_GLANCES = (
    *((dtype, 0) for dtype in ("float64", "float16", "bfloat16", "complex64")),
    *((dtype, 1) for dtype in ("float64", "float16", "bfloat16")),
)
# While a campaign of many ops has cells that it never tried, one visit in so many is a drawn one.
_WIDE_PERIOD = 8
_DTYPE_WEIGHTS = {"float32": 4, "float64": 2}
_ORDER_WEIGHTS = (4, 3, 1)
# What users run, beside the batched value and gradient.
_LATER_STACKS = (("vjp", "vmap", "jit"), ("jit",), ("jvp", "vmap"), ("vjp",), ())


def seed_for(seed: int, *parts: object) -> int:
    """A seed that depends on nothing else, such as which other ops are in the run."""
    return zlib.crc32(repr((seed, *parts)).encode())


def with_stack(dtype: str, stack: tuple[str, ...], *, plain: bool = False) -> Cell:
    return Cell(dtype, sum(TRANSFORMS[name].order for name in stack), stack, plain)


def _opening_stacks(op: Op) -> list[tuple[str, ...]]:
    return [("vmap",), *[("vjp", "vmap")] * len(op.differentiated(op.required))]


def stacks_for_a_function(op: Op) -> list[tuple[str, ...]]:
    """One for each visit, in turn: the value, the gradient in each operand, and then other ways to call both."""
    has_derivatives = bool(op.differentiated(op.required))
    return [
        *_opening_stacks(op),
        *(each for each in _LATER_STACKS if has_derivatives or not with_stack("", each).order),
    ]


def openings_left(op: Op, cell: Cell, number: int) -> int:
    """How many visits, from this one on, a user's function needs for a first look at its value and each gradient."""
    stacks = _opening_stacks(op)[number:] if op.declared else []
    return len(stacks) if stacks[:1] == [cell.stack] else 0


def cheapest_mode(op: Op, order: int, *, is_wide: bool = False) -> str:
    """An eager call compiles each of its primitives apart, and a derivative has dozens.

    But hundreds of elementwise ops, on rows of one length, are made of the same few. Ops on arrays share no shapes.
    """
    if is_wide:
        return "eager" if op.is_elementwise else "jit"
    return "eager" if not order else "vmap" if op.is_elementwise else "jit"


def _orders(op: Op, dtype: str) -> range:
    """Derivatives in 8 bits have no digit left to judge."""
    operands = map(op.operand, (*op.required, *op.optional))
    has_derivatives = op.result not in ("bool", "int") and any(x.is_continuous and x.differentiable for x in operands)
    return range(3 if has_derivatives and "float8" not in dtype else 1)


@cache
def grid_of(op: Op, dtypes: tuple[str, ...], is_wide: bool) -> tuple[Cell, ...]:
    """In the order of their first visits. A second derivative has only its cheapest mode."""
    pairs = [(dtype, order) for order in range(3) for dtype in dtypes if order in _orders(op, dtype)]
    likely = [pair for pair in _LIKELIEST if pair in pairs]

    def cells(pairs: Sequence[tuple[str, int]], mode: str = "") -> list[Cell]:
        return [
            Cell(dtype, order, plain=True, mode=mode or cheapest_mode(op, order, is_wide=is_wide and order < 2))
            for dtype, order in pairs
        ]

    first_order = [pair for pair in dict.fromkeys([*likely, *pairs]) if pair[1] < 2]
    every_mode = [cell for pair in first_order for mode in MODES[::-1] for cell in cells([pair], mode)]
    early = cells(likely[:PLAIN_VISITS])
    if not is_wide:
        # A batched call costs no more to compile, so the glances try the layouts of a batch on the way.
        glances = cells([pair for pair in _GLANCES if pair in pairs and pair not in likely[:2]], "vmap")
        whole = [*early[:2], *(cell for cell in early if cell.order == 2)]
        # Each order's glances come after the next order's whole visit.
        early = [*sorted([*whole, *glances], key=lambda cell: cell.order + 1.5 * is_glance(cell)), *early]
    early += [*cells(first_order[:1], "vmap"), *cells(first_order)]
    return tuple(dict.fromkeys([*early, *every_mode, *cells(pairs)]))


def is_glance(cell: Cell) -> bool:
    return cell.mode == "vmap" and (cell.dtype, cell.order) in _GLANCES


def _is_opening(cell: Cell) -> bool:
    return is_glance(cell) or (cell.dtype, cell.order) == ("float32", 2)


def untried(op: Op, turn: Turn) -> list[Cell]:
    """The cells of its grid that some backend has never had."""
    grid = grid_of(op, usable_dtypes(op, turn), turn.is_wide)
    return [cell for cell in grid if turn.explored.last_tried(cell, turn.backends) < 0]


def _least_explored(op: Op, usable: Sequence[str], explored: Explored, rng: random.Random) -> Cell:
    """The dtype and order that are furthest behind their share."""

    def progress(pair: tuple[str, int]) -> float:
        share = _DTYPE_WEIGHTS.get(pair[0], 1) * _ORDER_WEIGHTS[pair[1]]
        return (explored.cells.get(Cell(*pair).key, 0) + rng.uniform(0.5, 1.5)) / share

    return Cell(*min(((dtype, order) for dtype in usable for order in _orders(op, dtype)), key=progress))


def usable_dtypes(op: Op, turn: Turn) -> tuple[str, ...]:
    return tuple(dtype for dtype in op.dtypes if not turn.dtypes or dtype in turn.dtypes)


def cell_for(op: Op, turn: Turn) -> Cell | None:
    """None if the op takes none of the turn's dtypes."""
    usable, stacks, number = usable_dtypes(op, turn), turn.stacks, turn.explored.visits
    if not usable:
        return None
    if stacks:
        pairs = list(itertools.product(usable, stacks))
        return with_stack(*pairs[number % len(pairs)])
    grid = grid_of(op, usable, turn.is_wide)
    oldest = min(grid, key=lambda cell: turn.explored.last_tried(cell, turn.backends))
    is_new = turn.explored.last_tried(oldest, turn.backends) < 0
    period = _WIDE_PERIOD if turn.is_wide and is_new else 2
    if (is_new and (number < PLAIN_VISITS or (not turn.is_wide and _is_opening(oldest)))) or (
        number - PLAIN_VISITS + 1
    ) % period:
        return oldest
    if number // period % 2 and not op.is_elementwise:
        # Faults of shapes and keywords show in any dtype, so the likeliest one gets more of those, at any size.
        return Cell(
            grid[0].dtype, int(number % 12 == 11 and len(_orders(op, grid[0].dtype)) > 1), plain=True, sizable=True
        )
    return _least_explored(op, usable, turn.explored, random.Random(seed_for(turn.seed, op.name, number)))
