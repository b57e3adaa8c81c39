"""Take one example out of a case, with or without the transforms around it."""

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
            if any(
                axis is not None and not x.shape[axis] for x, axis in zip(inputs, layer.in_axes, strict=True)
            ):
                return None
            inputs = [
                x if axis is None else np.asarray(x.take(0, axis))
                for x, axis in zip(inputs, layer.in_axes, strict=True)
            ]
    return case.changed(inputs, layers=())
