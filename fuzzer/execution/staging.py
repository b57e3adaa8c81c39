"""Put a program's layers around its op. Whatever does not fit together raises ValueError here."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

from fuzzer.composing.record import PROGRAMS, composition_of, is_composed
from fuzzer.execution.functions import FunctionOp, function_meaning
from fuzzer.execution.transforms import TRANSFORMS, Site
from fuzzer.model import Layer, Program, Spec
from fuzzer.ops.catalogue import find_op
from fuzzer.ops.meaning import Meaning, meaning_of
from fuzzer.ops.record import Op


@dataclass(frozen=True, eq=False)
class Staged:
    """`operand_specs` are as the op sees them. `names` has a variable for each input. `sites` are innermost first."""

    program: Program
    op: Op
    operand_specs: Sequence[Spec]
    names: tuple[str, ...]
    sites: tuple[Site, ...]
    meaning: Meaning
    traced: Any


def inner_specs(layer: Layer, specs: Sequence[Spec]) -> Sequence[Spec]:
    """The inputs of the function inside a layer, from those of the function that it makes."""
    transform = TRANSFORMS[layer.name]
    if not transform.batches:
        return specs[:-1] if transform.takes else specs
    inner = []
    for spec, axis in zip(specs, layer.in_axes, strict=True):
        if axis is not None and not 0 <= axis < len(spec.shape):
            raise ValueError(f"{layer.name} needs an axis {axis} to map over, and an operand has shape {spec.shape}")
        inner.append(spec if axis is None else Spec(spec.shape[:axis] + spec.shape[axis + 1 :], spec.dtype))
    return inner


def _check_names(op: Op, program: Program) -> None:
    count = len(op.required)
    if program.operands[:count] != op.required or not set(program.operands[count:]) <= set(op.optional):
        raise ValueError(f"{op.name} takes the operands {', '.join(op.required + op.optional)}")
    if unknown := [name for name, _ in program.kwargs if not op.takes_keyword(name)]:
        raise ValueError(f"{op.name} has no keyword {unknown[0]!r}")


def fits(program: Program) -> bool:
    try:
        staged(program)
    except ValueError:
        return False
    return True


def fitting_views(program: Program) -> list[str]:
    """The op's own views that suit this call."""
    return [view for view in staged(program).op.views if fits(replace(program, view=view))]


def needs_x64(program: Program) -> bool:
    """Whether an input or an output has 64 bits, which JAX narrows unless told not to."""
    dtypes = {spec.dtype for spec in program.inputs} | set(staged(program).meaning.dtypes)
    return bool(dtypes & {"float64", "complex128", "int64"})


@lru_cache(maxsize=64)
def staged(program: Program) -> Staged:
    op = PROGRAMS if is_composed(program) else program.function or find_op(program.target)
    if op is not PROGRAMS:
        _check_names(op, program)
    if sum(layer.name == "shard_map" for layer in program.layers) > 1:
        raise ValueError("one shard_map cannot go inside another on the same devices")
    levels: list[Sequence[Spec]] = [program.inputs]
    for layer in reversed(program.layers):
        levels.insert(0, inner_specs(layer, levels[0]))
    if len(levels[0]) != len(program.operands):
        raise ValueError(f"{program.transform} of {op.name} does not take {len(program.inputs)} inputs")
    if op is PROGRAMS:
        meaning = composition_of(program).meaning
    elif isinstance(op, FunctionOp):
        meaning = function_meaning(op, levels[0], dict(program.kwargs), program.view, program.x64)
    else:
        meaning = meaning_of(op, program.operands, levels[0], dict(program.kwargs), program.view)
    traced = meaning.traced
    names = program.operands
    sites: list[Any] = []
    for layer, specs in zip(program.layers, levels[1:], strict=True):
        transform = TRANSFORMS[layer.name]
        if transform.takes:
            names += (transform.takes + (str(len(names)) if transform.takes in names else ""),)
        is_reversed = any(TRANSFORMS[site.layer.name].is_reverse for site in sites)
        sites.append(Site(layer, meaning, names, specs, is_reversed))
        meaning = transform.meaning(sites[-1])
    return Staged(program, op, levels[0], names, tuple(sites), meaning, traced)
