"""A user's scalar function as a reference over whole arrays of lanes, which float64 needs to be quick."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import lru_cache, partial

import numpy as np

from fuzzer.execution.functions import FunctionOp, function_meaning, function_op
from fuzzer.execution.staging import staged
from fuzzer.execution.transforms import TRANSFORMS
from fuzzer.model import Program, Spec
from fuzzer.oracle.arithmetic import Arithmetic
from fuzzer.oracle.numbers import Num
from fuzzer.oracle.references import Reference, Sweeps, Wanted, jacobian
from fuzzer.verdict.specification import Specification
from strategies.formats import Array

# A jaxpr has fixed shapes, so lanes go through it this many at a time.
_TILE = 8192


def _tiled(function: Callable[..., Num], *arrays: Array) -> Array:
    count = len(arrays[0])
    tiles = [np.resize(x, (-(-count // _TILE), _TILE)) for x in arrays]
    return np.concatenate([function(*each) for each in zip(*tiles, strict=True)])[:count]


@lru_cache(maxsize=4)
def lanewise_primal(program: Program) -> Reference:
    """The op without its transforms."""
    stage = staged(program)
    if not isinstance(stage.op, FunctionOp):
        return (stage.sites[0].inner if stage.sites else stage.meaning).split.core
    import jax

    mapped = function_op(
        stage.op.name, jax.vmap(partial(stage.op.definition, **dict(program.kwargs))), 1, reading=stage.op.reading
    )
    core = function_meaning(mapped, [Spec((_TILE,), program.format.name)], {}, program.view, x64=False).split.core

    def evaluate(m: Arithmetic, inputs: Sequence[Num], _: Wanted) -> list[Num]:
        return [_tiled(lambda tile: core(m, [tile])[0], inputs[0])]

    def slope(m: Arithmetic, inputs: Sequence[Num], _wrt: int, direction: Num) -> Num:
        sweeps = core.sweeps
        assert sweeps is not None
        return direction * _tiled(lambda tile: sweeps.push(m, [tile], 0, np.ones(_TILE)), inputs[0])

    return Reference(evaluate, lanewise=True, holds=core.holds, sweeps=Sweeps(slope, slope))


@lru_cache(maxsize=4)
def _lanewise_written(program: Program) -> Reference | None:
    """The function under its derivatives as JAX builds them."""
    import jax

    from fuzzer.execution.local import built

    layers = tuple(layer for layer in program.layers if TRANSFORMS[layer.name].order)
    plain = replace(program, layers=layers, inputs=tuple(Spec((), spec.dtype) for spec in program.inputs))
    mapped = function_op(program.target, jax.vmap(built(plain)), len(plain.inputs))
    meaning = function_meaning(mapped, [Spec((_TILE,), spec.dtype) for spec in plain.inputs], {}, None, x64=False)

    def evaluate(m: Arithmetic, inputs: Sequence[Num], _: Wanted) -> list[Num]:
        return [_tiled(lambda *tiles: meaning.split.core(m, tiles)[0], *inputs)]

    return None if meaning.traced.unsupported else Reference(evaluate, lanewise=True)


def in_lanes(spec: Specification) -> Specification:
    """The same specification, with references that take arrays of lanes."""
    if spec.source is None:
        return spec
    core = lanewise_primal(spec.program)
    for _ in range(spec.order):
        core = jacobian(core, 0, (), reverse=False)

    def evaluate(m: Arithmetic, inputs: Sequence[Num], _: Wanted) -> list[Num]:
        # The other inputs are tangents and cotangents, each of which scales the result.
        return [math.prod(inputs[1:], start=core(m, inputs[:1])[0])]

    source = replace(spec.source, written=spec.source.written and _lanewise_written(spec.program))
    return replace(spec, reference=replace(core, evaluate=evaluate), source=source)
