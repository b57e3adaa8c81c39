"""The data for a program. Hypothesis draws recipes, and NumPy expands them."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np
from hypothesis import strategies as st

from fuzzer.drawing.conforming import conforming
from fuzzer.drawing.corners import with_corners, with_special_lanes
from fuzzer.execution.staging import staged
from fuzzer.model import Program, Spec
from fuzzer.ops.data import fill, prepared
from fuzzer.ops.record import Call, Op
from strategies.formats import Array, format_of
from strategies.matrices import STRUCTURES
from strategies.values import LEVELS, PLANTINGS, SCALES, Recipe

# One case for each entry, in this order. A program that is slow to call takes only the first few.
_FOR_LANES = ("mixed", "dense", "halves", "thresholds", "ordinary", "exponents", "near-integers", "edges", "unit")
_FOR_ARRAYS = ("integers", "dense", "offset", "scaled", "cancelling", "halves", "scaled", "offset", "ordinary", "unit")
_FOR_MATRICES = (*("dense", "dense", "scaled", "dense", "dense", "dense", "scaled"), *["dense"] * 4, "unit", "scaled")
_NOW_AND_THEN = ("non-finite", "constant", "exponents", "thresholds", "edges", "subnormal", "non-finite", "mixed")
_FINITE = ("constant", "exponents", "thresholds", "mixed")
_MILD = ("unit", "dense", "halves", "constant")
_SEEDS = range(2**32)
_ANY_COUNT = math.lcm(*range(1, len(STRUCTURES) + 1))

# Chooses one of the options.
Pick = Callable[[Sequence[Any]], Any]


def recompiles(program: Program) -> bool:
    """Whether JAX compiles it again at every call."""
    names = [layer.name for layer in program.layers]
    has_feeds = any(layer.feeds for layer in program.layers)
    return has_feeds or ("jit" not in names[-1:] and bool({"scan", "shard_map"} & {*names}))


def case_count(program: Program) -> int | None:
    """How many cases a program gets, if not one of each family."""
    if recompiles(program):
        return 2
    size = max(math.prod(spec.shape) for spec in program.inputs)
    if staged(program).op.is_elementwise:
        return 48 if size == 1 else None
    return 3 if size > 2000 else None


def on_scalars(program: Program) -> bool:
    """Whether each example is a few numbers, rather than arrays."""
    stage = staged(program)
    return stage.op.is_elementwise or not any(spec.shape for spec in stage.plain.inputs)


def recipe_row(program: Program, number: int, pick: Pick, families: Sequence[str] | None = None) -> list[Recipe]:
    """A recipe for each input of the case with this number. The cases go through the families in turn."""
    has_matrices, chosen = _has_matrices(program), families or _usual_families(program)
    family = chosen[number % len(chosen)] or pick(_FINITE if program.target.op.only_finite else _NOW_AND_THEN)
    level = pick(LEVELS) % (3 + 2 * program.format.bits // 8) if has_matrices else pick(LEVELS)
    # Hypothesis likes to repeat its choices, which the number makes up for.
    # A matrix's structure is its seed modulo the number of structures, so a full set of cases has each of those.
    spacing = _ANY_COUNT if has_matrices and case_count(program) is None else 1
    row = [Recipe(family, pick(_SEEDS) * spacing + number, level, pick(SCALES), pick(PLANTINGS))]
    for index in range(1, len(program.inputs)):
        # Mostly alike, now and then mild beside the first, or tied with it.
        relation = pick(("alike", "alike", "alike", "alike", "tied", *_MILD))
        own = replace(row[0], seed=row[0].seed + 1000 * index * (relation != "tied"))
        row.append(Recipe(relation, own.seed) if relation in _MILD else own)
    if len(program.operands) > 1 and not has_matrices and pick((False, True)):
        row[0], row[len(program.operands) - 1] = row[len(program.operands) - 1], row[0]
    return row


def quick_rows(program: Program, pick: Pick, families: Sequence[str] | None = None) -> list[list[Recipe]]:
    """The few recipes of a quick visit. The first is mild, so that an op which is slow at extremes gets a verdict."""
    chosen = families or (("dense", "mixed") if on_scalars(program) else ("dense", pick(_FOR_ARRAYS)))
    return [recipe_row(program, number, pick, chosen) for number in range(len(chosen))]


def _has_matrices(program: Program) -> bool:
    return any(staged(program).op.operand(name).structures for name in program.operands)


def _usual_families(program: Program) -> tuple[str | None, ...]:
    """None stands for one of the rarer ones."""
    return (*(_FOR_LANES if on_scalars(program) else _FOR_MATRICES if _has_matrices(program) else _FOR_ARRAYS), None)


@cache
def _positions(count: int) -> st.SearchStrategy[int]:
    return st.sampled_from(range(count)) if count < 100 else st.integers(0, count - 1)


@st.composite
def recipe_rows(draw: st.DrawFn, program: Program, families: Sequence[str] | None = None) -> list[list[Recipe]]:
    """The recipes of a program's first cases."""

    def pick(options: Sequence[Any]) -> Any:
        return options[draw(_positions(len(options)))]

    count = case_count(program) or len(families or _usual_families(program))
    return [recipe_row(program, number, pick, families) for number in range(count)]


def _direction(spec: Spec, recipe: Recipe) -> Array:
    """Magnitudes from 1 to 2. A derivative is linear in its direction, so extremes there teach nothing."""
    rng, fmt = np.random.default_rng(recipe.seed), format_of(spec.dtype)
    sizes = rng.integers(1, 3, spec.shape) if recipe.family in ("integers", "halves") else rng.uniform(1, 2, spec.shape)
    return fmt.round(sizes * rng.choice((1, -1, 1j, 0.8 - 0.8j) if fmt.is_complex else (1, -1), spec.shape))


def _operand(program: Program, op: Op, index: int, recipe: Recipe) -> Array:
    """One operand with its batch axes in front, since a matrix's own axes must be the last two."""
    stage, fmt = staged(program), program.format
    operand, spec = op.operand(program.operands[index]), program.inputs[index]
    shape = stage.plain.inputs[index].shape
    members = (math.prod(spec.shape) // max(math.prod(shape), 1), *shape)
    if recipe.family not in ("cancelling", "offset") or not shape or operand.structures or not math.prod(members):
        return fill(operand, members, fmt, recipe)
    # The conditioning belongs along the axis that the op reduces. Past 64 rows, earlier ones come in another order.
    axis: Any = dict(program.kwargs).get("axis", -1 if recipe.seed % 2 else None)
    moved = np.moveaxis(np.empty(members, bool), axis % len(shape) + 1, -1) if isinstance(axis, int) else None
    length = math.prod(shape) if moved is None else moved.shape[-1]
    count = math.prod(members) // length
    rows = [fill(operand, (length,), fmt, replace(recipe, seed=recipe.seed + row)) for row in range(min(count, 64))]
    filled = np.resize(np.array(rows), (count, length))
    filled[64:] = np.random.default_rng(recipe.seed).permuted(filled[64:], axis=1)
    filled = filled.reshape(members if moved is None else moved.shape)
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


def _cornered(program: Program, members: Sequence[Array], seed: int) -> list[Array]:
    """A corner in most examples, in any of the operands."""
    op, rng = staged(program).op, np.random.default_rng(seed)
    pairs = list(zip(map(op.operand, program.operands), members, strict=True))
    share = 1 / max(1, sum(operand.is_continuous for operand, _ in pairs))
    if on_scalars(program):
        return [with_special_lanes(operand, x, share, rng) for operand, x in pairs]
    return [with_corners(operand, x, share, rng, only_finite=op.only_finite) for operand, x in pairs]


def inputs_from(program: Program, row: Sequence[Recipe], *, has_corners: bool = False) -> tuple[Array, ...]:
    """The inputs that these recipes stand for. With `has_corners`, those of `fuzzer.drawing.corners` are planted."""
    stage, count = staged(program), len(program.operands)
    op, kwargs = stage.op, dict(program.kwargs)
    if any(not math.prod(spec.shape) for spec in program.inputs[:count]) and (program.layers or op.prepare):
        operands = [
            fill(op.operand(name), spec.shape, program.format, Recipe())
            for name, spec in zip(program.operands, program.inputs, strict=False)
        ]
        return (*operands, *map(_direction, program.inputs[count:], row[count:]))
    members = [_operand(program, op, index, row[index]) for index in range(count)]
    members = _cornered(program, members, row[0].seed) if has_corners else members
    if op.prepare and op.is_elementwise and len({x.shape for x in members}) == 1:
        members = prepared(op, Call(dict.fromkeys(program.operands, members[0].shape), kwargs), members)
    elif op.prepare:
        call = Call({name: spec.shape for name, spec in zip(program.operands, stage.plain.inputs, strict=True)}, kwargs)
        for member in range(max(map(len, members))):
            changed = prepared(op, call, [np.asarray(x[member % len(x)]) for x in members])
            for x, y in zip(members, changed, strict=True):
                x[member % len(x)] = y
    inputs = [_laid_out(program, index, x) for index, x in enumerate(members)]
    inputs += map(_direction, program.inputs[count:], row[count:])
    return conforming(program, inputs)
