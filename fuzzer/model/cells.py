"""What a campaign tells a target, so that it can choose and draw its next programs."""

from collections.abc import Hashable, Sequence, Set
from dataclasses import dataclass, field

# The ways of calling that a ledger tells apart. The last may have a jit around it.
MODES = ("eager", "jit", "vmap")


@dataclass(frozen=True)
class Cell:
    """A part of the space of programs. Without a `stack` of transforms, one is drawn that takes `order` derivatives.

    A `plain` cell has no more transforms than it needs, and gives an elementwise op a long row of lanes. Its
    arrays are small, unless it is `sizable`. With `batched_elements`, the first batch holds about that many.
    One of an op's grid has a `mode`.
    """

    dtype: str
    order: int = 0
    stack: tuple[str, ...] | None = None
    plain: bool = False
    sizable: bool = False
    batched_elements: int = 0
    mode: str = ""
    most_lanes: int = 2**20

    @property
    def key(self) -> str:
        return f"{self.dtype}/{self.order}"

    def entries(self, backends: Sequence[str]) -> list[str]:
        """Its names in a ledger, such as "float32/1/jit/cpu". It has none unless it is of a grid."""
        return [f"{self.key}/{self.mode}/{backend.partition(':')[0]}" for backend in backends if self.mode]


@dataclass(frozen=True)
class Explored:
    """What one target has had, in this campaign and in those before it.

    `cells` counts drawn programs by the keys of their cells. `turns` is what its visits have been charged. `tried` is
    its ledger: for each entry of a cell, the number of the latest visit there.
    """

    visits: int = 0
    turns: float = 0.0
    seconds: float = 0.0
    cells: dict[str, int] = field(default_factory=dict)
    tried: dict[str, int] = field(default_factory=dict)

    def last_tried(self, cell: Cell, backends: Sequence[str]) -> int:
        """The visit since which some backend has not had this cell, or -1 if one never has."""
        return min(self.tried.get(entry, -1) for entry in cell.entries(backends))


@dataclass(frozen=True)
class Turn:
    """A target's turn in a campaign. Empty `dtypes` or `stacks` leave the choice to it."""

    dtypes: Sequence[str]
    stacks: Sequence[tuple[str, ...]]
    explored: Explored
    seed: int
    backends: Sequence[str] = ("cpu",)
    # The campaign has many targets, and little time for each.
    is_wide: bool = False


@dataclass(frozen=True)
class Draw:
    """What one visit asks for. `families` are of values, and `tried` has the traits of earlier visits' programs."""

    cell: Cell
    seed: int
    families: Sequence[str] | None = None
    tried: Set[Hashable] = frozenset()
    earlier_visits: int = 0
    # One program and a few cases will do. If it `recurs`, the program is the same in every campaign, whatever the seed.
    is_quick: bool = False
    recurs: bool = False
    # Whether the backends have XLA's partitioner.
    may_shard: bool = True


class Misfit(Exception):
    """A target has no program in a cell. The message says why."""
