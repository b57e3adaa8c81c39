"""What gets compiled, and what gets run."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from strategies.formats import Array, FloatFormat, format_of, is_float
from strategies.shapes import Shape

FEEDS = ("argument", "constant", "transposed", "strided", "sharded")
# What begins the name of a backend that is another interpreter's JAX.
INTERPRETER = "python:"


def stack_text(stack: Sequence[str]) -> str:
    """Transforms, given innermost first, as users write them."""
    return "(".join(reversed(stack)) + ")" * (len(stack) - 1) or "eager"


def portable_backend(name: str) -> str:
    """An interpreter's path belongs to one machine, and the release of its JAX says all that it means."""
    return "cpu" if name.startswith(INTERPRETER) else name


@dataclass(frozen=True)
class Spec:
    """The type of one input."""

    shape: Shape
    dtype: str

    @staticmethod
    def of(array: Array) -> "Spec":
        return Spec(array.shape, array.dtype.name)


@dataclass(frozen=True)
class Layer:
    """One transform, with the settings that its kind reads."""

    name: str
    # Derivatives: the operand, and for `grad` of an array the flat index of the output element.
    wrt: int = 0
    element: int | None = None
    # Batches: one axis for each input of the function inside.
    in_axes: tuple[int | None, ...] = ()
    out_axis: int = 0
    # jit: how each input reaches the compiled code, one of FEEDS. Empty means all as arguments.
    feeds: tuple[str, ...] = ()


@dataclass(frozen=True)
class Program:
    """A target under a stack of transforms, innermost first.

    `inputs` holds the operands, then one tangent or cotangent for each jvp or vjp, innermost first.
    `view` names the one quantity that is taken from a target with several outputs.
    `function` is the op's record, for a target that is not in the catalogue.
    """

    target: str
    operands: tuple[str, ...]
    inputs: tuple[Spec, ...]
    kwargs: tuple[tuple[str, Any], ...] = ()
    layers: tuple[Layer, ...] = ()
    view: str | None = None
    x64: bool = False
    highest_precision: bool = False
    function: Any = None
    # The positions of float operands that carry no rounding, such as labels.
    exact: tuple[int, ...] = ()
    # For experiments, and never stored: XLA's options, under one more jit.
    compiler_options: tuple[tuple[str, Any], ...] = ()

    @property
    def transform(self) -> str:
        """Such as `jit(vmap(grad))`."""
        return stack_text([layer.name for layer in self.layers])

    @property
    def format(self) -> FloatFormat:
        """The format of the operands: the first complex one, or else the first float. Integers count as float32."""
        formats = [format_of(spec.dtype) for spec in self.inputs[: len(self.operands)] if is_float(spec.dtype)]
        return max(formats, key=lambda fmt: fmt.is_complex, default=format_of("float32"))

    @property
    def dtype(self) -> str:
        """What people call it by: the name of `format`, or if no operand is a float, the first one's dtype."""
        has_floats = any(is_float(spec.dtype) for spec in self.inputs)
        return self.format.name if has_floats or not self.inputs else self.inputs[0].dtype


@dataclass(frozen=True, eq=False)
class Case:
    """A program, exact input bits, and the backend to run them on."""

    program: Program
    inputs: tuple[Array, ...]
    backend: str = "cpu"

    @property
    def size(self) -> int:
        return sum(array.size for array in self.inputs)

    @property
    def key(self) -> tuple[Any, ...]:
        """Equal for cases that are equal bit for bit."""
        return (self.program, self.backend, *(array.tobytes() for array in self.inputs))

    def changed(self, inputs: Sequence[Array] | None = None, **fields: Any) -> "Case":
        """A copy with other inputs, other fields of the program, or both."""
        inputs = self.inputs if inputs is None else tuple(inputs)
        program = replace(self.program, inputs=tuple(map(Spec.of, inputs)), **fields)
        return Case(program, inputs, self.backend)
