"""A user's scalar function as a reference over whole arrays of lanes, which float64 needs to be quick."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import lru_cache

import numpy as np

from fuzzer.execution.staging import staged
from fuzzer.execution.transforms import TRANSFORMS
from fuzzer.model import Program, Spec
from fuzzer.model.semantics import Reading, Semantics
from fuzzer.oracle.arithmetic import Arithmetic
from fuzzer.oracle.numbers import Num
from fuzzer.oracle.references import Reference, Sweeps, Wanted, jacobian
from fuzzer.targets.function import Function
from fuzzer.verdict.specification import Specification
from strategies.formats import Array

# A jaxpr has fixed shapes, so lanes go through it this many at a time.
_TILE = 8192


def _tiled(function: Callable[..., Num], *arrays: Array) -> Array:
    count = len(arrays[0])
    tiles = [np.resize(x, (-(-count // _TILE), _TILE)) for x in arrays]
    return np.concatenate([function(*each) for each in zip(*tiles, strict=True)])[:count]


def _over_tiles(program: Program, reading: Reading) -> Semantics:
    """Of a program on scalars, mapped over one tile of lanes."""
    import jax

    from fuzzer.execution.local import built

    mapped = Function.of(program.target.name, jax.vmap(built(program)), len(program.inputs), is_derived=True)
    inputs = tuple(Spec((_TILE,), spec.dtype) for spec in program.inputs)
    return staged(Program(mapped, mapped.operands, inputs, reading=reading)).semantics


@lru_cache(maxsize=4)
def lanewise_primal(program: Program) -> Reference:
    """The target without its transforms."""
    stage = staged(program)
    if stage.graph is None:
        return stage.semantics.meaning.split.core
    core = _over_tiles(stage.plain, program.reading).meaning.split.core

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
    layers = tuple(layer for layer in program.layers if TRANSFORMS[layer.name].order)
    plain = replace(program, layers=layers, inputs=tuple(Spec((), spec.dtype) for spec in program.inputs))
    semantics = _over_tiles(plain, Reading())

    def evaluate(m: Arithmetic, inputs: Sequence[Num], _: Wanted) -> list[Num]:
        return [_tiled(lambda *tiles: semantics.meaning.split.core(m, tiles)[0], *inputs)]

    return None if semantics.unchecked else Reference(evaluate, lanewise=True)


def in_lanes(spec: Specification) -> Specification:
    """The same specification, with references that take arrays of lanes."""
    if spec.traced is None:
        return spec
    core = lanewise_primal(spec.program)
    for _ in range(spec.order):
        core = jacobian(core, 0, (), reverse=False)

    def evaluate(m: Arithmetic, inputs: Sequence[Num], _: Wanted) -> list[Num]:
        # The other inputs are tangents and cotangents, each of which scales the result.
        return [math.prod(inputs[1:], start=core(m, inputs[:1])[0])]

    source = replace(spec.traced, written=spec.traced.written and _lanewise_written(spec.program))
    return replace(spec, reference=replace(core, evaluate=evaluate), traced=source)
