"""A user's scalar function as a reference over whole arrays of lanes, which float64 needs to be quick."""

import copy
import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import lru_cache, partial

import numpy as np

from fuzzer.execution.functions import FunctionOp, function_meaning, function_op
from fuzzer.execution.staging import staged
from fuzzer.model import Program, Spec
from fuzzer.oracle.arithmetic import Arithmetic
from fuzzer.oracle.numbers import Num
from fuzzer.oracle.references import Reference, Sweeps, Wanted, jacobian
from fuzzer.verdict.problem import Problem
from strategies.formats import Array

# A jaxpr has fixed shapes, so lanes go through it this many at a time.
_TILE = 8192


def _tiled(function: Callable[[Array], Num], x: Array) -> Array:
    tiles = np.resize(x, (-(-len(x) // _TILE), _TILE))
    return np.concatenate([function(tile) for tile in tiles])[: len(x)]


@lru_cache(maxsize=4)
def lanewise_primal(program: Program) -> Reference:
    """The op without its transforms."""
    stage = staged(program)
    if not isinstance(stage.op, FunctionOp):
        return (stage.sites[0].inner if stage.sites else stage.meaning).split.core
    import jax

    mapped = function_op(stage.op.name, jax.vmap(partial(stage.op.definition, **dict(program.kwargs))), 1)
    core = function_meaning(mapped, [Spec((_TILE,), program.format.name)], {}, program.view, x64=False).split.core

    def evaluate(m: Arithmetic, inputs: Sequence[Num], _: Wanted) -> list[Num]:
        return [_tiled(lambda tile: core(m, [tile])[0], inputs[0])]

    def slope(m: Arithmetic, inputs: Sequence[Num], _wrt: int, direction: Num) -> Num:
        sweeps = core.sweeps
        assert sweeps is not None
        return direction * _tiled(lambda tile: sweeps.push(m, [tile], 0, np.ones(_TILE)), inputs[0])

    return Reference(evaluate, lanewise=True, holds=core.holds, sweeps=Sweeps(slope, slope))


def in_lanes(problem: Problem) -> Problem:
    """The same problem, with a core that takes arrays of lanes."""
    if problem.split.core.lanewise:
        return problem
    core = lanewise_primal(problem.case.program)
    for _ in range(problem.order):
        core = jacobian(core, 0, (), reverse=False)

    def evaluate(m: Arithmetic, inputs: Sequence[Num], _: Wanted) -> list[Num]:
        # The other inputs are tangents and cotangents, each of which scales the result.
        return [math.prod(inputs[1:], start=core(m, inputs[:1])[0])]

    lanewise = copy.copy(problem)
    lanewise.split = replace(problem.split, core=replace(core, evaluate=evaluate))
    return lanewise
