"""What is tested: a target, a program that is made of it, and a case of that program.

    Target   something that can be called, and that knows what it should give    jnp.sinc
    Program  a target with keywords, input types and transforms: it is compiled  jit(grad(jnp.sinc)) on a float32
    Case     a program with the bits of its inputs, and a backend: it is run     the same at 0.002, on cpu

Everything else in the package works on these three, and never asks which kind of target it holds. The kinds are in
`fuzzer.targets`.
"""

from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Protocol

from fuzzer.model.cells import Cell, Draw, Turn
from fuzzer.model.result import Result
from fuzzer.model.semantics import Code, Description, Particulars, Reading, Semantics
from fuzzer.model.signature import Signature
from fuzzer.ops.record import Op
from fuzzer.specs import Spec
from strategies.formats import Array, FloatFormat, format_of, is_float
from strategies.values import Recipe

FEEDS = ("argument", "constant", "transposed", "strided", "sharded", "donated")
# What begins the name of a backend that is another interpreter's JAX.
INTERPRETER = "python:"


def stack_text(stack: Sequence[str]) -> str:
    """Transforms, given innermost first, as users write them."""
    return "(".join(reversed(stack)) + ")" * (len(stack) - 1) or "eager"


def portable_backend(name: str) -> str:
    """An interpreter's path belongs to one machine, and the release of its JAX says all that it means."""
    return "cpu" if name.startswith(INTERPRETER) else name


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
    """

    target: "Target"
    operands: tuple[str, ...]
    inputs: tuple[Spec, ...]
    kwargs: tuple[tuple[str, Any], ...] = ()
    layers: tuple[Layer, ...] = ()
    view: str | None = None
    x64: bool = False
    # The positions of float operands that carry no rounding, such as labels.
    exact: tuple[int, ...] = ()
    # The rest are for experiments, and are never stored. XLA's options go to the outermost jit, or to one more.
    highest_precision: bool = False
    compiler_options: tuple[tuple[str, Any], ...] = ()
    reading: Reading = Reading()  # noqa: RUF009  (A tuple cannot change.)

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


@dataclass(frozen=True)
class Drawn:
    """A program with its first cases: their `inputs`, or `recipes` for them, from which a search can go on."""

    program: Program
    recipes: Sequence[Sequence[Recipe]] = ()
    inputs: Sequence[Sequence[Array]] = ()
    # It is one of several that a visit takes only while they are quick.
    is_brief: bool = False
    # To be among the `tried` of later visits, if the program takes the optimiser somewhere new.
    keepsake: Hashable = None


# Yields simpler cases than a failing one. They need not be well typed, nor fail: the shrinker finds that out.
Move = Callable[[Case, Result], Iterator[Case]]


@dataclass(frozen=True)
class Moves:
    """The ways to simplify a target's cases, beyond those that the shrinker tries on every target."""

    # Take away transforms, keywords and steps. These are tried first, since they decide the signature.
    parts: tuple[Move, ...] = ()
    shapes: tuple[Move, ...] = ()
    values: tuple[Move, ...] = ()
    # The shrunk case in other dtypes, where a search is unlikely to meet it again.
    dtypes: tuple[Move, ...] = ()
    # How many programs one shrink may compile.
    most_programs: int = 60
    # A hang that needs more input elements than this is only slowness.
    largest_hang: float = float("inf")


# Gives the live target for a stored one, or None if the user has not allowed it to be imported.
Loader = Callable[[Any], "Target | None"]


class Target(Protocol):
    """Whatever can be fuzzed. It is pickled to reach a worker. `fuzzer.targets.base` has defaults for most of it."""

    @property
    def name(self) -> str:
        """What its findings are filed under."""

    @property
    def op(self) -> Op:
        """Its operands, their domains and dtypes, and the kind of error bound that it keeps."""

    @property
    def is_jaxs(self) -> bool:
        """Whether a failure is JAX's fault, wherever inside the target it arises."""

    @property
    def promises_accuracy(self) -> bool:
        """Whether an unstable formula is a fault. If not, only a compiler or a kernel can be wrong."""

    @property
    def requires(self) -> tuple[str, ...]:
        """Public names without which a release of JAX cannot run it."""

    @property
    def share(self) -> float:
        """The turns that it gets for each other target of a campaign, if one turn in a round is too few."""

    @property
    def moves(self) -> Moves:
        """How to simplify its cases."""

    def cell(self, turn: Turn) -> Cell | None:
        """Where its next visit should look. None if it takes none of the dtypes."""

    def draw(self, draw: Draw) -> Iterator[Drawn]:
        """The programs of one visit. Raises Misfit if it has none in that cell."""

    def code(self, program: Program) -> Code:
        """Python text for the program without its transforms. A runner runs it, and a snippet shows it."""

    def semantics(self, program: Program) -> Semantics:
        """What a program with no transforms should give. Raises ValueError if the target does not take it."""

    def particulars(self, case: Case) -> Particulars:
        """What the judge should know beyond that, at these very inputs."""

    def signature(self, case: Case, result: Result, region: str | None, compiler_part: str) -> Signature:
        """What tells this failure's cause from another's. The last two are given where the shrinker has found them."""

    def describe(self, program: Program) -> Description:
        """How reports name it. This imports nothing, and raises nothing."""

    def stored(self, program: Program) -> "Target":
        """As a corpus holds it: plain data, from which the program can be shown but perhaps not run."""

    def restored(self, load: Loader) -> "Target":
        """The inverse of `stored`. Raises UsageError if that needs an import that is not allowed."""
