"""Inputs of everyday size, in which each example has a family of values of its own. So one batch tries them all."""

import numpy as np

from fuzzer.drawing.conforming import conforming
from fuzzer.drawing.inputs import inputs_from, on_scalars
from fuzzer.model import Program
from fuzzer.verdict.severity import is_extreme
from strategies.formats import Array, is_float, widen
from strategies.values import Recipe

_OF_SCALARS = ("ordinary", "ordinary", "dense", "halves", "integers")
_OF_ARRAYS = ("dense", "ordinary", "offset", "halves", "integers")
# So many examples have another family for one operand, or the same numbers for two.
_MIXED, _TIED = 1 / 3, 1 / 8


def everyday_inputs(program: Program, seed: int) -> tuple[Array, ...]:
    """The examples lie along the first axis, if the program has a batch. Zeros, ties and whole numbers are common."""
    rng, families = np.random.default_rng(seed), _OF_SCALARS if on_scalars(program) else _OF_ARRAYS
    is_batch = any(layer.in_axes for layer in program.layers)
    count, operands = program.inputs[0].shape[0] if is_batch else 1, len(program.operands)

    def drawn(family: str) -> tuple[Array, ...]:
        return inputs_from(program, [Recipe(family, int(rng.integers(2**32)), level=1) for _ in program.inputs])

    choices, shared = list(map(drawn, families)), rng.integers(len(families), size=count)
    inputs = list(choices[0])
    for k, first in enumerate(inputs[:operands]):
        own = np.where(rng.random(count) < _MIXED, rng.integers(len(families), size=count), shared)
        x = np.array([each[k].reshape(count, -1) for each in choices])[own, np.arange(count)]
        if twins := [y for y in inputs[:k] if (y.shape, y.dtype) == (first.shape, first.dtype)]:
            twin = twins[rng.integers(len(twins))].reshape(x.shape)
            domain = program.target.op.operand(program.operands[k]).domain
            is_tied = (rng.random(count) < _TIED) & domain.contains(widen(twin).real).all(1)
            x = np.where(is_tied[:, None], twin, x)
        x = x.reshape(first.shape)
        inputs[k] = np.where(is_extreme(x), choices[families.index("dense")][k], x) if is_float(x.dtype) else x
    return conforming(program, inputs)
