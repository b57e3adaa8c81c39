"""The record that describes one op.

A definition is `definition(m, *operands, **keywords)` over the arithmetic `m` of `fuzzer.oracle.arithmetic`.
Its signature is the op's: parameters without a default are array operands, passed to JAX by position. Those with
a default are passed by name, as arrays if `Op.operands` lists them and as literals otherwise.
"""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from functools import cached_property
from typing import Any, Literal

from hypothesis.strategies import SearchStrategy

from fuzzer.ops.declared import Declared
from strategies.domains import REALS, Domain
from strategies.formats import COMPLEX_DTYPES, FLOAT8_DTYPES, REAL_DTYPES, Array
from strategies.shapes import Shape

REAL = REAL_DTYPES
REAL_AND_COMPLEX = REAL_DTYPES + COMPLEX_DTYPES
FLOAT8 = FLOAT8_DTYPES
# LAPACK and XLA's FFT have no 16-bit routines.
WIDE_REAL = ("float32", "float64")
WIDE = WIDE_REAL + COMPLEX_DTYPES


class Bound(StrEnum):
    SMOOTH = "componentwise"
    EXACT = "exact"
    NORMWISE = "normwise"


@dataclass(frozen=True)
class Operand:
    """`domain` is where mathematics or the op's documentation defines it; a failure outside is ill-posed.

    A "float" operand has the drawn dtype, and a "real" one the real part of that. "int" is int32. With
    `structures`, the last two axes are matrices of those kinds (see `strategies.matrices`).
    """

    domain: Domain = REALS
    kind: Literal["float", "real", "int", "bool"] = "float"
    structures: tuple[str, ...] = ()
    # False where JAX documents that it has no derivative.
    differentiable: bool = True
    # A dtype of its own, whichever one is drawn.
    dtype: str | None = None
    # For an "int" that is no count or index: it keeps the dtype that it is given in, and that dtype's ends are drawn.
    spans_its_dtype: bool = False
    # One of `strategies.constraints`, for an operand that a user has declared.
    constraint: str | None = None

    @property
    def is_continuous(self) -> bool:
        return self.kind in ("float", "real") and not self.domain.whole


MASK = Operand(kind="bool")


@dataclass(frozen=True)
class Call:
    """The shapes of the operands that are passed, by name, and the literal keywords."""

    shapes: Mapping[str, Shape]
    kwargs: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Residual:
    """A backward error, as `measure(*operands, *outputs, **keywords)`; it fails past `threshold` roundoffs.

    Snippets show the source of `measure`, so it is a plain `def` that needs only `np`. It also gets arrays of
    mpmath numbers: keep to arithmetic, `@`, `abs`, `.conj()`, data movement and `np.linalg.norm(z, 1)`.
    """

    measure: Callable[..., Any]
    threshold: float = 30


@dataclass(frozen=True)
class View:
    """One quantity made from an op's outputs, through which its derivatives are judged.

    `expression` has `{}` for the call. `definition` takes what the op's own definition takes.
    """

    expression: str
    definition: Callable[..., Any]
    result: str = "same"


@dataclass(frozen=True, eq=False)
class Op:
    name: str
    definition: Callable[..., Any]
    # By parameter name. One that is not listed is a float operand on all the reals.
    operands: Mapping[str, Operand | Domain] = field(default_factory=dict)
    dtypes: tuple[str, ...] = REAL
    # Literal keywords that do not depend on shapes. Each is drawn in some calls and left out of others.
    keywords: Mapping[str, SearchStrategy[Any]] = field(default_factory=dict)
    # Calls whose operands have about the given number of elements at most. None makes the op elementwise.
    calls: Callable[[int], SearchStrategy[Call]] | None = None
    # For an op whose leading axes broadcast: how many trailing axes of each operand one example takes, or a
    # function from the operands' shapes to that. The definition then sees one example.
    cores: Sequence[int] | Callable[..., Sequence[int]] | None = None
    bound: Bound = Bound.SMOOTH
    # The dtype of each output: "same", "real", "complex", "bool", "int" or a name; or a function from the
    # keywords to that. A single word stands for every output.
    result: str | tuple[str, ...] | Callable[..., str | tuple[str, ...]] = "same"
    # Other public names of the same function object.
    aliases: tuple[str, ...] = ()
    # The call, where it is not name(operands, keywords). "{x}" is operand x, "{keywords}" all passed by name.
    template: str | None = None

    # IEEE 754 or the op's documentation says that the result is NaN where the definition's is. Values are
    # then judged outside the domain too.
    promises_nan: bool = False
    # The op itself is a sum, product, cumulative form or contraction, so a partial result may leave the range.
    accumulates: bool = False
    # Only adds and multiplies its operands, and never subtracts, so small integers give an exact result.
    integer_exact: bool = False
    # It iterates to convergence in a while loop, through which JAX has no reverse mode.
    forward_only: bool = False
    residuals: tuple[Residual, ...] = ()
    # The outputs that have one right value. The others need only their shape, and are judged by residual.
    unique: tuple[int, ...] | None = None
    # Without views, derivatives of an op with several outputs take each unique float output in turn.
    views: Mapping[str, View] = field(default_factory=dict)
    # `condition(m, *operands, **keywords)`: past 1 / roundoff, no answer is right.
    condition: Callable[..., float] | None = None
    # The same for a factorisation's derivative, which solves with the factors and so may lose this many roundoffs.
    derivative_condition: Callable[..., float] | None = None
    # `normwise_derivative(shape, **keywords)`, of the first operand: in these calls it comes from a factorisation.
    normwise_derivative: Callable[..., bool] | None = None
    # A domain that ties operands together, as `requires(*operands, **keywords)` of one example in float64.
    requires: Callable[..., Any] | None = None
    # `prepare(operands, keywords)` returns drawn operands (float64 arrays, by name) changed to suit the op.
    prepare: Callable[[dict[str, Array], Mapping[str, Any]], Mapping[str, Array]] | None = None
    family: str = ""
    # Its operands' ranges come from a user, and hold no inf or NaN.
    only_finite: bool = False
    # The positions of float operands that carry no rounding, such as labels.
    exact: tuple[int, ...] = ()
    # An array is passed in the dtype that it has, whatever the kind of its operand.
    keeps_dtypes: bool = False
    # The sizes, constraints and order that a user gave its operands. Every case of a search keeps to them.
    declared: Declared | None = None

    @property
    def is_elementwise(self) -> bool:
        return self.calls is None

    @cached_property
    def parameters(self) -> list[inspect.Parameter]:
        return list(inspect.signature(self.definition).parameters.values())[1:]

    @cached_property
    def required(self) -> tuple[str, ...]:
        """The operands that every call passes."""
        return tuple(p.name for p in self.parameters if p.default is p.empty and p.kind is not p.KEYWORD_ONLY)

    @cached_property
    def optional(self) -> tuple[str, ...]:
        """The array operands that are passed by name."""
        return tuple(p.name for p in self.parameters if p.name in self.operands and p.name not in self.required)

    @cached_property
    def keyword_names(self) -> tuple[str, ...]:
        """The literal keywords."""
        return tuple(p.name for p in self.parameters if p.name not in (*self.required, *self.optional))

    @cached_property
    def mandatory(self) -> tuple[str, ...]:
        """The literal keywords that have no default."""
        return tuple(p.name for p in self.parameters if p.default is p.empty and p.kind is p.KEYWORD_ONLY)

    def takes_keyword(self, name: str) -> bool:
        return name in self.keyword_names

    def output_text(self, index: int) -> str:
        """An expression for one output, with `{}` for the call."""
        return f"{{}}[{index}]"

    def operand(self, name: str) -> Operand:
        given = self.operands.get(name, REALS)
        return Operand(given) if isinstance(given, Domain) else given

    def differentiated(self, names: Sequence[str]) -> list[int]:
        """The positions of those that derivatives are taken in. An exact one is a label, unless there is no other."""
        places = [at for at, each in enumerate(map(self.operand, names)) if each.is_continuous and each.differentiable]
        return [at for at in places if at not in self.exact] or places

    def arguments(
        self, names: Sequence[str], operands: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> tuple[list[Any], dict[str, Any]]:
        """Operands and keywords, as the definition and the hooks take them."""
        count = len(self.required)
        return list(operands[:count]), {**dict(zip(names[count:], operands[count:], strict=True)), **kwargs}
