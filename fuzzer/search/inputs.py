"""The data for a program. Hypothesis draws recipes, and NumPy expands them."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from hypothesis import strategies as st

from fuzzer.execution.staging import staged
from fuzzer.model import Program, Spec
from fuzzer.ops.data import fill, prepared
from fuzzer.ops.record import Call, Op
from strategies.formats import Array, format_of
from strategies.values import Recipe, recipes

# One case for each entry, in this order. A program that is slow to call takes only the first few.
_FOR_LANES = ("mixed", "dense", "halves", "thresholds", "ordinary", "exponents", "near-integers", "edges", "unit")
_FOR_ARRAYS = ("integers", "dense", "offset", "scaled", "cancelling", "halves", "scaled", "offset", "ordinary", "unit")
_FOR_MATRICES = ("dense", "unit", "scaled", "dense", "dense", "scaled", "dense", "dense")
_NOW_AND_THEN = ("non-finite", "constant", "exponents", "thresholds", "edges", "subnormal", "non-finite", "mixed")
# A user's ranges have no NaN in them.
_FINITE = ("constant", "exponents", "thresholds", "mixed")
_MILD = ("unit", "dense", "halves", "constant")


def case_count(program: Program) -> int | None:
    """How many cases a program gets, if not one of each family."""
    names = [layer.name for layer in program.layers]
    recompiles = any(layer.feeds for layer in program.layers) or (
        "jit" not in names[-1:] and {"scan", "shard_map"} & {*names}
    )
    if recompiles:
        return 2
    size = max(math.prod(spec.shape) for spec in program.inputs)
    if staged(program).op.is_elementwise:
        return 48 if size == 1 else None
    return 3 if size > 2000 else None


@st.composite
def recipe_rows(draw: st.DrawFn, program: Program, families: Sequence[str] | None = None) -> list[list[Recipe]]:
    """For each case, a recipe for each input."""
    op = staged(program).op
    has_matrices = any(op.operand(name).structures for name in program.operands)
    on_scalars = op.is_elementwise or not any(spec.shape for spec in staged(program).operand_specs)
    usual = _FOR_LANES if on_scalars else _FOR_MATRICES if has_matrices else _FOR_ARRAYS
    chosen = list(families or (*usual, draw(st.sampled_from(_FINITE if program.function else _NOW_AND_THEN))))
    rows = []
    for number in range(case_count(program) or len(chosen)):
        first = draw(recipes([chosen[number % len(chosen)]]))
        if has_matrices:
            first = replace(first, level=first.level % (3 + 2 * format_of(program.inputs[0].dtype).bits // 8))
        row = [replace(first, seed=first.seed + number)]
        for index in range(1, len(program.inputs)):
            # Mostly alike, now and then mild beside the first, or tied with it.
            relation = draw(st.sampled_from(("alike", "alike", "alike", "alike", "tied", *_MILD)))
            own = replace(row[0], seed=row[0].seed + 1000 * index * (relation != "tied"))
            row.append(Recipe(relation, own.seed) if relation in _MILD else own)
        if len(program.operands) > 1 and not has_matrices and draw(st.booleans()):
            row[0], row[len(program.operands) - 1] = row[len(program.operands) - 1], row[0]
        rows.append(row)
    return rows


def _direction(spec: Spec, recipe: Recipe) -> Array:
    """Magnitudes from 1 to 2. A derivative is linear in its direction, so extremes there teach nothing."""
    rng, fmt = np.random.default_rng(recipe.seed), format_of(spec.dtype)
    sizes = rng.integers(1, 3, spec.shape) if recipe.family in ("integers", "halves") else rng.uniform(1, 2, spec.shape)
    return fmt.round(sizes * rng.choice((1, -1, 1j, 0.8 - 0.8j) if fmt.is_complex else (1, -1), spec.shape))


def _operand(program: Program, op: Op, index: int, recipe: Recipe) -> Array:
    """One operand with its batch axes in front, since a matrix's own axes must be the last two."""
    stage, fmt = staged(program), program.format
    operand, spec = op.operand(program.operands[index]), program.inputs[index]
    shape = stage.operand_specs[index].shape
    members = (math.prod(spec.shape) // max(math.prod(shape), 1), *shape)
    if recipe.family not in ("cancelling", "offset") or not shape or operand.structures or not math.prod(members):
        return fill(operand, members, fmt, recipe)
    # The conditioning belongs along the axis that the op reduces. Rows differ, and repeat past 64.
    axis: Any = dict(program.kwargs).get("axis", -1 if recipe.seed % 2 else None)
    moved = np.moveaxis(np.empty(members, bool), axis % len(shape) + 1, -1) if isinstance(axis, int) else None
    length = math.prod(shape) if moved is None else moved.shape[-1]
    count = math.prod(members) // length
    rows = [fill(operand, (length,), fmt, replace(recipe, seed=recipe.seed + row)) for row in range(min(count, 64))]
    filled = np.resize(np.array(rows), members if moved is None else moved.shape)
    return filled if moved is None else np.moveaxis(filled, -1, axis % len(shape) + 1)


def _laid_out(program: Program, index: int, members: Array) -> Array:
    """Move an operand's batch axes from the front to where the layers want them."""
    rank, axes = len(members.shape) - 1, list(range(len(members.shape) - 1))
    for layer in program.layers:
        if layer.in_axes and (axis := layer.in_axes[index]) is not None:
            axes.insert(axis, -1)
    shape = program.inputs[index].shape
    own = [axes.index(axis) for axis in range(rank)]
    batch = [side for position, side in enumerate(shape) if position not in own]
    return np.array(
        np.moveaxis(members.reshape((*batch, *members.shape[1:])), range(len(batch), len(shape)), own), order="C"
    )


def inputs_from(program: Program, row: Sequence[Recipe]) -> tuple[Array, ...]:
    stage, count = staged(program), len(program.operands)
    op, kwargs = stage.op, dict(program.kwargs)
    if any(not math.prod(spec.shape) for spec in program.inputs[:count]) and (program.layers or op.prepare):
        operands = [
            fill(op.operand(name), spec.shape, program.format, Recipe())
            for name, spec in zip(program.operands, program.inputs, strict=False)
        ]
        return (*operands, *map(_direction, program.inputs[count:], row[count:]))
    members = [_operand(program, op, index, row[index]) for index in range(count)]
    if op.prepare and op.is_elementwise and len({x.shape for x in members}) == 1:
        members = prepared(op, Call(dict.fromkeys(program.operands, members[0].shape), kwargs), members)
    elif op.prepare:
        call = Call(
            {name: spec.shape for name, spec in zip(program.operands, stage.operand_specs, strict=True)}, kwargs
        )
        for member in range(max(map(len, members))):
            changed = prepared(op, call, [np.asarray(x[member % len(x)]) for x in members])
            for x, y in zip(members, changed, strict=True):
                x[member % len(x)] = y
    inputs = [_laid_out(program, index, x) for index, x in enumerate(members)]
    inputs += map(_direction, program.inputs[count:], row[count:])
    return tuple(inputs)
