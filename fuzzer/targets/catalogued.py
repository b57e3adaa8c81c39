"""JAX's own functions, each with the definition that its record in the catalogue gives."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

from fuzzer.drawing import structure_moves, value_moves
from fuzzer.drawing.choosing import draw_one, draw_several
from fuzzer.execution.text import call_expression
from fuzzer.execution.transforms import order_of
from fuzzer.model import Case, Kind, Program, Result, Target
from fuzzer.model.cells import Draw
from fuzzer.model.program import Drawn, Moves
from fuzzer.model.semantics import Code
from fuzzer.ops.catalogue import find_op, select_ops
from fuzzer.ops.record import Op
from fuzzer.targets.base import BaseTarget
from strategies.formats import is_float


def _plainest_op(case: Case, result: Result) -> Iterator[Case]:
    """If a transform raises whatever is inside it, that is one finding, and not one for every op."""
    program, plainest = case.program, Catalogued("jax.numpy.negative")
    if result.kind is not Kind.ERROR or order_of(program.layers) or program.target == plainest:
        return
    layers = tuple(replace(x, in_axes=x.in_axes[:1], feeds=x.feeds[:1], out_axis=0) for x in program.layers)
    if is_float(case.inputs[0].dtype) and all(layer.in_axes != (None,) for layer in layers):
        operands = plainest.op.required
        yield case.changed(case.inputs[:1], target=plainest, operands=operands, kwargs=(), layers=layers, view=None)


@dataclass(frozen=True)
class _Name:
    name: str


class Catalogued(_Name, BaseTarget):
    """Only its name is held, so a finding about an op that this catalogue lacks can still be listed."""

    is_jaxs = True
    moves = Moves(
        parts=(
            structure_moves.isolated,
            structure_moves.fewer_layers,
            structure_moves.fewer_keywords,
            structure_moves.fewer_operands,
            _plainest_op,
            value_moves.untied,
        ),
        shapes=(
            structure_moves.real_inputs,
            structure_moves.without_batches,
            structure_moves.lower_ranks,
            structure_moves.shorter_axes,
        ),
    )

    @property
    def op(self) -> Op:  # type: ignore[override]
        return find_op(self.name)

    @property
    def requires(self) -> tuple[str, ...]:  # type: ignore[override]
        return (self.name,)

    def draw(self, draw: Draw) -> Iterator[Drawn]:
        if draw.cell.plain and draw.earlier_visits and not self.op.is_elementwise:
            yield from draw_several(self, draw)
        else:
            yield draw_one(self, draw)

    def code(self, program: Program) -> Code:
        name = self.op.name
        setup = (f"import {'.'.join(name.split('.')[:3])}",) if name.startswith("jax.scipy.") else ()
        return Code(call_expression(name.replace("jax.numpy.", "jnp."), program), setup)

    def stored(self, program: Program) -> Target:
        return self


def catalogued(name: str) -> Catalogued:
    """By any of its names. Raises UsageError for an unknown one."""
    return Catalogued(find_op(name).name)


def select_catalogued(patterns: Iterable[str]) -> list[Catalogued]:
    """Those that these names or globs match. No pattern means all."""
    return [Catalogued(op.name) for op in select_ops(patterns)]
