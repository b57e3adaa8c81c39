"""The record that describes one kind of step."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Any

from fuzzer.ops.catalogue import find_op


class Law(Enum):
    """What kind of arithmetic a step does, and so how it rounds."""

    # Each result is some operand's element, up to its sign, or is fixed.
    MOVES = auto()
    # It never decreases as an operand grows, and rounds nothing.
    ORDERS = auto()
    # A sum of `terms` elements.
    ADDS = auto()
    # A sum of `terms` products, of one element from each of two operands.
    MULTIPLIES = auto()
    # The result is an integer or a truth value.
    DECIDES = auto()
    CONVERTS = auto()
    # A library function, which is good to some roundings of its operands and its result.
    APPROXIMATES = auto()


@dataclass(frozen=True, eq=False)
class Form:
    """`definition(m, *operands, **settings)` is the meaning, over the arithmetic `m`. It raises for a misfit.

    In `text`, {0} is an operand, {name} a setting, and {rest} the other settings by name. `fields(*shapes,
    **settings)` gives further placeholders.
    """

    name: str
    definition: Callable[..., Any]
    text: str
    law: Law
    # Faults in the forms of one family are taken for one cause. Empty for a form that works element by element.
    family: str = ""
    # The dtypes of the data: real floats, complex ones, integers, booleans.
    kinds: str = "fcib"
    # How many leading operands are data, which share one dtype. The others are of the kind `selectors`.
    data: int | None = None
    selectors: str = "i"
    # The result's dtype, where neither the data nor a setting gives it.
    result: str | None = None
    # From complex data it gives real numbers of the same precision.
    gives_reals: bool = False
    # On complex data it jumps across the negative real axis.
    has_cut: bool = False
    # `check(*shapes, **settings)` raises for a step that the definition would take, and JAX or memory would not.
    check: Callable[..., object] = lambda *_, **__: None
    # `terms(*operands, **settings)`: how many are summed in each result.
    terms: Callable[..., int] = lambda *_, **__: 1
    # For a library function: from its operands, the size of the terms that cancel in its usual formula.
    hidden_terms: Callable[..., Any] = lambda *_: 0
    fields: Callable[..., Mapping[str, Any]] | None = None
    # jax.lax wants literals to have the array's dtype.
    typed_literals: bool = False
    # The catalogued op that takes the same operands and settings, and any keywords that it needs besides.
    op: str | None = None
    keywords: Mapping[str, Any] = field(default_factory=dict)


def defined_as(name: str, **keywords: Any) -> Callable[..., Any]:
    """The definition of this catalogued op."""
    return lambda m, *operands, **settings: find_op(name).definition(m, *operands, **settings, **keywords)


def in_numpy(function: Callable[..., Any]) -> Callable[..., Any]:
    """A definition that only moves or orders numbers, and so needs no arithmetic."""
    return lambda _, *operands, **settings: function(*operands, **settings)
