"""The record that describes one kind of step."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Any

from strategies.formats import Array


class Law(Enum):
    """How errors in the operands reach the result, and what the step adds to them."""

    # Each result is some operand's element, up to its sign, or is fixed.
    MOVES = auto()
    # It never decreases as an operand grows, and rounds nothing.
    ORDERS = auto()
    # A sum of `terms` elements.
    ADDS = auto()
    # A sum of `terms` products, of one element from each of two operands.
    MULTIPLIES = auto()
    # The result is a truth value that depends on the sign of a difference.
    COMPARES = auto()
    # It rounds nothing, but any change of an operand may change the result entirely.
    DECIDES = auto()
    CONVERTS = auto()
    # A library function: monotonic on either side of 0 in each operand, or else no steeper than `slope`.
    APPROXIMATES = auto()
    # softmax and its logarithms, which see only the differences within a row.
    NORMALISES = auto()


@dataclass(frozen=True, eq=False)
class Form:
    """`apply(*arrays, **settings)` is the meaning, in NumPy's float64. It raises ValueError for a misfit.

    In `text`, {0} is an operand, {name} a setting, and {rest} the other settings by name. `fields(*shapes,
    **settings)` gives further placeholders.
    """

    name: str
    apply: Callable[..., Any]
    text: str
    law: Law
    # Faults in the forms of one family are taken for one cause. Empty for a form that works element by element.
    family: str = ""
    # The dtypes of the data: floats, integers, booleans.
    kinds: str = "fib"
    # How many leading operands are data, which share one dtype. The others are of the kind `selectors`.
    data: int | None = None
    selectors: str = "i"
    # The result's dtype, where neither the data nor a setting gives it.
    result: str | None = None
    # The same with no minus signs, where `apply` has any.
    absolute: Callable[..., Any] | None = None
    terms: Callable[..., int] = lambda *_, **__: 1
    slope: float | None = None
    fields: Callable[..., Mapping[str, Any]] | None = None
    # jax.lax wants literals to have the array's dtype.
    typed_literals: bool = False
    # The catalogued op that takes the same operands and settings, and any keywords that it needs besides.
    op: str | None = None
    keywords: Mapping[str, Any] = field(default_factory=dict)

    def unsigned(self, *arrays: Array, **settings: Any) -> Any:
        return (self.absolute or self.apply)(*arrays, **settings)
