"""What the judge needs to know of one step of a traced function: how it rounds, and to which format.

Each step of a graph carries an `Operation`, so the judge can model its error without knowing JAX's primitives. A
float32 `add` rounds ONCE, `exp` is ELEMENTARY, `dot_general` is a CONTRACTION, and `reshape` has NONE.
"""

from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any

from strategies.formats import FloatFormat


class Rounding(Enum):
    """The error model of a step. `fuzzer.verdict.noise` turns each into noise."""

    # Data movement, comparisons, max and the like.
    NONE = auto()
    # One correct rounding: + - * / and the square root.
    ONCE = auto()
    # A conversion to a format with fewer digits, and one back from it.
    NARROWING = auto()
    WIDENING = auto()
    # A library's exp or sin, its tanh or pow, and its lgamma or erf_inv. All also round their operand on the way.
    ELEMENTARY = auto()
    COMPOUND = auto()
    SPECIAL = auto()
    # A contraction accumulates in at least float32. A reduction or a scatter accumulates in its own dtype.
    CONTRACTION = auto()
    SUM = auto()
    PRODUCT = auto()
    # Backward-stable linear algebra: the result is exact for a nearby matrix.
    SUBSTITUTION = auto()
    CHOLESKY = auto()
    ELIMINATION = auto()
    FACTORISATION = auto()
    FOURIER = auto()


@dataclass(frozen=True)
class Operation:
    """`format` is the one that the step rounds to, or for a widening the one that it comes from.

    `terms` is the number of factors in each result of a product, or of axes in a Fourier transform. A step that
    `keeps_nonzero` gives 0 or inf from finite, nonzero operands only by leaving the range.
    """

    rounding: Rounding
    format: FloatFormat | None = None
    terms: int = 1
    keeps_nonzero: bool = False
    # For a step that stands for a whole formula: from its operands, the size of terms that may cancel inside it.
    hidden_terms: Callable[..., Any] | None = None
    # For == and != on floats: their format.
    equates: FloatFormat | None = None
    # For a step that rounds to whole numbers: how many there are to either side of zero, and whether it is a cast.
    levels: float = 0
    truncates: bool = False
    # It chooses the course of an adaptive loop.
    steers: bool = False
    # It is the sum or the difference of its two operands.
    adds: bool = False
