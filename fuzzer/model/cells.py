"""What a campaign tells a target, so that it can choose and draw its next programs."""

from collections.abc import Hashable, Sequence, Set
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Cell:
    """A part of the space of programs. Without a `stack` of transforms, one is drawn that takes `order` derivatives.

    A `plain` cell has no more transforms than it needs, and gives an elementwise op a long row of lanes. Its
    arrays are small, unless it is `sizable`. With `batched_elements`, the first batch holds about that many.
    """

    dtype: str
    order: int = 0
    stack: tuple[str, ...] | None = None
    plain: bool = False
    sizable: bool = False
    batched_elements: int = 0

    @property
    def key(self) -> str:
        return f"{self.dtype}/{self.order}"


@dataclass(frozen=True)
class Explored:
    """What one target has had, in this campaign and in those before it.

    `cells` counts drawn programs by the keys of their cells. `turns` is what its visits have been charged.
    """

    visits: int = 0
    turns: float = 0.0
    seconds: float = 0.0
    cells: dict[str, int] = field(default_factory=dict)


@dataclass(frozen=True)
class Turn:
    """A target's turn in a campaign. Empty `dtypes` or `stacks` leave the choice to it."""

    dtypes: Sequence[str]
    stacks: Sequence[tuple[str, ...]]
    explored: Explored
    seed: int


@dataclass(frozen=True)
class Draw:
    """What one visit asks for. `families` are of values, and `tried` has the traits of earlier visits' programs."""

    cell: Cell
    seed: int
    families: Sequence[str] | None = None
    tried: Set[Hashable] = frozenset()
    earlier_visits: int = 0


class Misfit(Exception):
    """A target has no program in a cell. The message says why."""
