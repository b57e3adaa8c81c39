"""What a target says of one of its programs: how it is written, what it means, and how it is shown."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from fuzzer.graph.graph import Graph
from fuzzer.model.result import Outcome
from fuzzer.ops.meaning import Meaning
from strategies.formats import Array


@dataclass(frozen=True)
class Code:
    """`expression` is a function of the operands. It may use `jax`, `jnp`, `np`, and the names that the rest define.

    `setup` runs once in a process, and `definition` once for each program. This process uses the `objects`, by their
    names, in place of the setup. Where there are objects and no setup, no text leads to them.
    """

    expression: str
    setup: tuple[str, ...] = ()
    definition: tuple[str, ...] = ()
    objects: Mapping[str, Any] = field(default_factory=dict)
    # It spreads its arrays over the devices that there are.
    is_sharded: bool = False

    @property
    def is_local(self) -> bool:
        return bool(self.objects) and not self.setup


class Reading(NamedTuple):
    """Where a traced function's meaning is other than its jaxpr."""

    # The factor on literals such as finfo.eps, which guard a function against its dtype's limits.
    guards: float = 1
    # The calls of catalogued ops, by number, that get their definitions. None marks them all, to find those numbers.
    defined: frozenset[int] | None = frozenset()
    # Integers do not wrap around.
    wide_integers: bool = False


@dataclass(frozen=True, eq=False)
class Referencing:
    """Of a function whose meaning is another's, whose `graph` this is.

    The rounding to allow is that of the first of the `followed` targets whose steps can be followed. The last of them
    is the `stand_in`: the reference itself, in the arguments' dtypes.
    """

    graph: Graph
    followed: tuple[Any, ...]
    stand_in: Any


@dataclass(frozen=True, eq=False)
class Semantics:
    """What a program with no transforms should give. Without a `graph`, it is judged as a black box."""

    meaning: Meaning
    graph: Graph | None = None
    # Why it cannot be judged, if it cannot.
    unchecked: str | None = None
    # What happened in place of tracing it, if that hung or crashed. The meaning is then only a placeholder.
    stall: Outcome | None = None
    # Its custom derivative rules are meant, as those of a straight-through estimator are.
    trusts_its_rules: bool = False
    # The sizes of the leaves that the differentiated operand was joined from.
    leaf_sizes: tuple[int, ...] = ()
    referencing: Referencing | None = None


@dataclass(frozen=True, eq=False)
class Particulars:
    """What holds at the inputs of one case."""

    reading: Reading = Reading()  # noqa: RUF009  (A tuple cannot change.)
    # No step can round, in any order of evaluation.
    is_exact: bool = False
    # The output elements, all in one row, for which any result may be right.
    undefined: Array | None = None
    # For a program that answers only question A: those elements, when each step is rounded once to its dtype.
    as_written: Array | None = None
    # The program itself holds numbers as extreme as those that make a failure less severe.
    is_extreme: bool = False
    # Why outputs cannot be judged here, though an exception still can.
    unchecked: str | None = None


@dataclass(frozen=True)
class Description:
    """`subject` stands in a title, and `function` with `keywords` in a call. `listing` is source text to show."""

    subject: str
    function: str
    keywords: tuple[tuple[str, Any], ...] = ()
    listing: tuple[str, ...] = ()
    # Its operands are shown with their names, since their order is not that of any signature.
    names_operands: bool = False
