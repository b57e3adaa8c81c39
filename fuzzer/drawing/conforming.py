"""Keep a case to what a user has declared of its operands, wherever its transforms have put their batch axes."""

from collections.abc import Sequence

import numpy as np

from fuzzer.execution.staging import inner_specs
from fuzzer.model import Case, Program, Spec
from strategies.formats import Array, widen
from strategies.shapes import Shape


def _call_shapes(program: Program) -> list[Shape]:
    """The shapes that the target itself is called with. This traces nothing."""
    specs: Sequence[Spec] = program.inputs
    for layer in reversed(program.layers):
        specs = inner_specs(layer, specs)
    return [spec.shape for spec in specs]


def has_declared_shapes(program: Program, *, at_any_size: bool = False) -> bool:
    """True also where nothing was declared. With `at_any_size`, a named size may be outside its range."""
    if (declared := program.target.op.declared) is None:
        return True
    try:
        return (declared.has_form if at_any_size else declared.takes)(_call_shapes(program))
    except ValueError:
        return False


def _batch_axes(program: Program, index: int) -> list[int | None]:
    """From the outermost batch in."""
    return [layer.in_axes[index] for layer in reversed(program.layers) if layer.in_axes]


def batches_first(program: Program, index: int, x: Array) -> Array:
    """An operand with an axis in front for each batch. It has length 1 where the batch shares the operand."""
    for depth, axis in enumerate(_batch_axes(program, index)):
        x = np.expand_dims(x, depth) if axis is None else np.moveaxis(x, depth + axis, depth)
    return x


def laid_out(program: Program, index: int, x: Array) -> Array:
    """The inverse of `batches_first`."""
    for depth, axis in reversed(list(enumerate(_batch_axes(program, index)))):
        x = x.squeeze(depth) if axis is None else np.moveaxis(x, depth, depth + axis)
    return np.array(x, order="C")


def conforming(program: Program, inputs: Sequence[Array]) -> tuple[Array, ...]:
    """The same inputs, changed only where they break a constraint, an order, a constant or the limit of a label."""
    declared, count = program.target.op.declared, len(program.operands)
    if declared is None:
        return tuple(inputs)
    operands = [batches_first(program, index, np.asarray(x)) for index, x in enumerate(inputs[:count])]
    fitted = declared.fitted(operands, len(_batch_axes(program, 0)))
    return (*(laid_out(program, index, x) for index, x in enumerate(fitted)), *inputs[count:])


def mended(case: Case) -> Case | None:
    """The case itself if it is as declared, or else one near it that is. None if a shape or a range is broken."""
    program = case.program
    if (declared := program.target.op.declared) is None:
        return case
    if not has_declared_shapes(program):
        return None
    for spec, x in zip(declared.specs, case.inputs, strict=False):
        is_free = not spec.constraint and spec.constant is None and x.dtype.kind != "c"
        if is_free and not (spec.domain.contains(wide := widen(x)) | np.isnan(wide)).all():
            return None
    try:
        inputs = conforming(program, case.inputs)
    except ValueError:
        # A move may have cut a batch in some operands and not in others.
        return None
    is_same = all(x.tobytes() == y.tobytes() for x, y in zip(inputs, case.inputs, strict=True))
    return case if is_same else case.changed(inputs)
