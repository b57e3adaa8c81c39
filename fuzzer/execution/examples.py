"""Take one example out of a case, with or without the transforms around it."""

from dataclasses import replace

import numpy as np

from fuzzer.execution.staging import staged
from fuzzer.execution.transforms import TRANSFORMS
from fuzzer.model import Case
from strategies.formats import Array


def example_inputs(case: Case, example: int) -> list[Array]:
    placements = staged(case.program).meaning.split.inputs
    return [
        np.asarray(x.reshape(-1)[placement.index[example]])
        for placement, x in zip(placements, case.inputs, strict=True)
    ]


def plain_call(case: Case, example: int) -> Case | None:
    """One example as a call of its own, under the derivatives alone. None where examples are entangled."""
    if not staged(case.program).meaning.split.plain:
        return None
    layers = tuple(layer for layer in case.program.layers if TRANSFORMS[layer.name].order)
    return case.changed(example_inputs(case, example), layers=layers)


def without_variants(case: Case) -> Case | None:
    """The first member of every batch, eagerly, with no derivative: the call that all variants build on."""
    inputs = list(case.inputs)
    for layer in reversed(case.program.layers):
        transform = TRANSFORMS[layer.name]
        if transform.takes:
            inputs.pop()
        elif transform.batches:
            if any(axis is not None and not x.shape[axis] for x, axis in zip(inputs, layer.in_axes, strict=True)):
                return None
            inputs = [
                x if axis is None else np.asarray(x.take(0, axis))
                for x, axis in zip(inputs, layer.in_axes, strict=True)
            ]
    return case.changed(inputs, layers=())


def primal_of(case: Case) -> Case:
    """The same operands under the same batches, with no derivative."""
    count, layers = len(case.program.operands), []
    for layer in case.program.layers:
        in_axes = layer.in_axes[:count]
        # A batch of tangents alone leaves the operands as they are.
        if TRANSFORMS[layer.name].batches and any(axis is not None for axis in in_axes):
            layers.append(replace(layer, in_axes=in_axes, out_axis=0))
    return case.changed(case.inputs[:count], layers=tuple(layers))
