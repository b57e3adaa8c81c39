"""The parts of a graph: blocks of steps, with calls inlined, and the rules that give a step its meaning."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from fuzzer.graph import operations
from fuzzer.graph.origins import Origin, Source
from fuzzer.oracle.numbers import Num
from fuzzer.oracle.operations import Operation, Rounding
from strategies.formats import FORMATS, Array, FloatFormat
from strategies.shapes import Shape

_FEW = 128


@dataclass(eq=False)
class Slot:
    """One variable. A literal or a captured constant has its `stored` value."""

    shape: Shape
    dtype: Any
    stored: Array | None = None
    # It depends on some input, and on some float input.
    varies: bool = False
    moves: bool = False
    # A literal that was written in one of JAX's own functions.
    is_jaxs: bool = False

    @cached_property
    def format(self) -> FloatFormat | None:
        return FORMATS.get(str(self.dtype))

    @property
    def is_complex(self) -> bool:
        return self.format is not None and self.format.is_complex


class Linear(NamedTuple):
    """A step's derivative at one point.

    `push` takes each operand's tangent, or None, and gives each result's. `pull` takes each result's cotangent
    and which operands are wanted, and gives theirs: the transpose under the pairing Re(cotangent * tangent).
    Either may give None for zero. A cotangent may be left broadcast, or complex for a real operand.
    """

    push: Callable[[Sequence[Num]], Sequence[Num]]
    pull: Callable[[Sequence[Num], Sequence[bool]], Sequence[Num]]


@dataclass(frozen=True)
class Rule:
    """`apply(m, step, *operands)` gives a result or a list of them; `linearise(m, step, operands, results)` a Linear.

    Without `linearise` the results are constant between jumps. `refuses(step)` names a form that has no rule.
    """

    apply: Callable[..., Num]
    linearise: Callable[..., Linear] | None = None
    rounds: bool = True
    # It calls `step.native`.
    native: bool = False
    refuses: Callable[["Step"], str | None] = lambda step: None
    # The catalogued op that computes the same from the same operands.
    op: str | None = None
    # Its `linearise` calls `by_differences`.
    is_differenced: bool = False


@dataclass(eq=False)
class Step:
    """One equation. Control flow has `blocks` in place of a rule."""

    index: int
    primitive: str
    params: Mapping[str, Any]
    operands: list[Slot]
    results: list[Slot]
    origin: Origin = field(default_factory=Origin)
    rule: Rule | None = None
    blocks: Sequence["Block"] = ()
    # The same equation, run by JAX on rounded operands.
    native: Callable[..., list[Array]] | None = None
    # The variables that no later step reads.
    last_uses: Sequence[Slot] = ()
    # It was written in one of JAX's own functions.
    is_jaxs: bool = False
    # Nonzero for a step that quantises; see `quantisers`.
    levels: float = 0
    # For a long scan: its body for all the turns at once; see `long_scans`.
    across: "Block | None" = None
    # An adaptive loop, or a step that chooses its course; see `loops`.
    steers: bool = False

    @property
    def source(self) -> Source | None:
        return self.origin.source

    @property
    def shape(self) -> Shape:
        return self.results[0].shape

    @property
    def dtypes(self) -> tuple[str, ...]:
        return tuple(str(slot.dtype) for slot in self.results)

    @cached_property
    def formats(self) -> tuple[FloatFormat | None, ...]:
        """For each result; None if it is not a float."""
        return tuple(slot.format for slot in self.results)

    @cached_property
    def scan_counts(self) -> tuple[int, int]:
        """How many of a scan's operands stay fixed, and how many are carried. The rest are sliced."""

        # The parameters that count them differ between versions of JAX; the shapes do not.
        def unstacked(outer: Sequence[Slot], inner: Sequence[Slot]) -> int:
            return sum(whole.shape == part.shape for whole, part in zip(outer, inner, strict=True))

        carried = unstacked(self.results, self.blocks[0].outputs)
        return unstacked(self.operands, self.blocks[0].inputs) - carried, carried

    @cached_property
    def counts(self) -> dict[bytes, Array] | None:
        """For a step from a few integers or truth values to another: its results so far, by its operands' bytes."""
        slots = (*self.operands, *self.results)
        is_small = all(
            isinstance(x.dtype, np.dtype) and x.dtype.kind in "biu" and math.prod(x.shape) <= _FEW for x in slots
        )
        return {} if is_small and self.rule and len(self.results) == 1 else None

    @cached_property
    def iterates(self) -> bool:
        """Whether it is a linear solve by an iterative method."""
        inner = (each for block in self.blocks[1:] for each in block.all_steps())
        return self.primitive == "custom_linear_solve" and any(each.primitive == "while" for each in inner)

    def run_natively(self, *operands: Array) -> list[Array]:
        assert self.native is not None
        return self.native(*operands)

    @property
    def rounds(self) -> bool:
        """False where even floating-point hardware is exact: data movement, max, negation and the like."""
        return self.rule is not None and self.rule.rounds

    @cached_property
    def operation(self) -> Operation:
        """How it rounds."""
        return replace(self._rounding(), steers=self.steers)

    def _rounding(self) -> Operation:
        fmt = next(filter(None, self.formats), None)
        if self.levels:
            return Operation(Rounding.NONE, levels=self.levels, truncates=fmt is None)
        if self.primitive in ("eq", "ne"):
            return Operation(Rounding.NONE, equates=self.operands[0].format)
        if fmt is None or not self.rounds:
            return Operation(Rounding.NONE)
        if self.primitive == "convert_element_type":
            return operations.conversion(self.operands[0].format, fmt)
        if self.primitive == "reduce_precision":
            return operations.conversion(fmt, operations.emulated_format(self.primitive, self.params) or fmt)
        if self.primitive in ("abs", "sign") and not self.operands[0].is_complex:
            return Operation(Rounding.NONE)
        shapes = [slot.shape for slot in self.operands]
        return operations.computation(self.primitive, self.params, fmt, shapes, self.shape)


def literal_behind(slot: Slot, makers: Mapping[Slot, Step]) -> Array | None:
    """The constant that a variable is made from by steps of one operand, such as casts and broadcasts."""
    while slot.stored is None and (maker := makers.get(slot)) and len(maker.operands) == 1:
        slot = maker.operands[0]
    return slot.stored


@dataclass(eq=False)
class Block:
    inputs: list[Slot]
    steps: list[Step]
    outputs: list[Slot]

    @staticmethod
    def pruned(inputs: list[Slot], steps: Sequence[Step], outputs: list[Slot]) -> "Block":
        """Without the steps that no output needs."""
        needed, kept = set(outputs), []
        for step in reversed(steps):
            if needed.intersection(step.results):
                step.last_uses = [slot for slot in set(step.operands) - needed if slot.stored is None]
                needed.update(step.operands)
                kept.append(step)
        return Block(inputs, kept[::-1], outputs)

    def all_steps(self) -> Iterator[Step]:
        for step in self.steps:
            yield step
            for block in step.blocks:
                yield from block.all_steps()

    def all_slots(self) -> Iterator[Slot]:
        """Those that are read or computed, some more than once."""
        for step in self.steps:
            yield from step.operands
            for block in filter(None, (*step.blocks, step.across)):
                yield from block.all_slots()
            yield from step.results
        yield from self.outputs
