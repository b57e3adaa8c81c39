"""Choose the programs of a visit, by seeded draws from Hypothesis outside any test."""

import math
import random
from collections.abc import Hashable, Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any, TypeVar

from hypothesis import HealthCheck, Phase, Verbosity, given, seed, settings
from hypothesis import strategies as st

from fuzzer.drawing.cells import seed_for
from fuzzer.drawing.inputs import quick_rows, recipe_rows
from fuzzer.drawing.programs import programs
from fuzzer.execution.staging import fits, staged
from fuzzer.execution.transforms import TRANSFORMS, order_of
from fuzzer.model import Program, Target
from fuzzer.model.cells import Draw, Misfit
from fuzzer.model.program import Drawn
from fuzzer.ops.record import Op

T = TypeVar("T")
_TRIES = 3
_CANDIDATES, _QUICK_CANDIDATES = 5, 2
# One length for all ops, so that an eager call finds its primitives compiled.
_QUICK_LANES = 512
_ONE_TRIVIAL_IN = 20
_MOST_PLAIN_PROGRAMS = 6


def draws(strategy: st.SearchStrategy[T], count: int, number: int) -> list[T]:
    drawn: list[T] = []

    # Every setting is given, because CI=true and the user's profiles change the defaults.
    @seed(number)
    @settings(
        max_examples=count,
        database=None,
        deadline=None,
        derandomize=False,
        phases=[Phase.generate],
        verbosity=Verbosity.quiet,
        suppress_health_check=list(HealthCheck),
    )
    @given(strategy)
    def collect(value: T) -> None:
        drawn.append(value)

    collect()
    return drawn


def _outline(value: object) -> Hashable:
    """Tuples and fractions have too many values to try each, so numbers among them count by their signs."""
    if isinstance(value, tuple):
        return frozenset(tuple(map(_sign, item)) if isinstance(item, tuple) else _sign(item) for item in value)
    return _sign(value) if isinstance(value, float) else value


def _sign(value: Any) -> Hashable:
    return (value > 0) - (value < 0) if isinstance(value, int | float) else value


def traits_of(program: Program) -> set[Hashable]:
    """What a fault may hang on, alone and in pairs with the dtype and the order of the derivative."""
    specs = staged(program).plain.inputs
    traits: set[Hashable] = {*program.operands, *(name for name, _ in program.kwargs)}
    traits |= {frozenset(traits), *((name, _outline(value)) for name, value in program.kwargs)}
    traits |= {(name, len(value), len(specs[0].shape)) for name, value in program.kwargs if isinstance(value, tuple)}
    traits |= {("rank", index, len(spec.shape)) for index, spec in enumerate(specs)}
    traits |= {("side", side.bit_length()) for spec in specs for side in spec.shape}
    traits |= {("size", max(math.prod(spec.shape) for spec in specs).bit_length())}
    traits |= {(layer.name, layer.wrt, axis) for layer in program.layers for axis in layer.in_axes or (None,)}
    return {(trait, beside) for trait in traits for beside in (None, program.format.name, order_of(program.layers))}


def _without_keywords(program: Program) -> Program | None:
    """The same operands with every keyword at its default, if that is another program and fits."""
    mandatory = program.target.op.mandatory
    bare = replace(program, kwargs=tuple(item for item in program.kwargs if item[0] in mandatory))
    return bare if bare != program and not program.layers and fits(bare) else None


def draw_several(target: Target, draw: Draw) -> Iterator[Drawn]:
    """Plain calls are the cheapest way through an op's shapes and keywords, so a visit may take several."""
    first = replace(draw_one(target, draw), is_brief=True)
    yield first
    # Most calls that people write have no keywords.
    if bare := _without_keywords(first.program):
        yield replace(first, program=bare)
    with suppress(Misfit):
        for number in range(1, _MOST_PLAIN_PROGRAMS):
            yield replace(draw_one(target, replace(draw, seed=draw.seed + 8 * number)), is_brief=True)


def _is_trivial(program: Program) -> bool:
    """Whether an operand is empty, or an op on arrays gets nothing but single numbers."""
    sizes = [math.prod(spec.shape) for spec in staged(program).plain.inputs]
    is_empty = not all(math.prod(spec.shape) for spec in program.inputs)
    return is_empty or (max(sizes) == 1 and program.target.is_jaxs and not program.target.op.is_elementwise)


def _due_operand(op: Op, draw: Draw) -> int | None:
    """A user's operands take turns to be differentiated in, from the visit after the first. Untried ones go first."""
    places = op.differentiated(op.required)
    derivative = next((name for name in draw.cell.stack or () if TRANSFORMS[name].order), None)
    if not (op.declared and places and derivative):
        return None
    start = max(draw.earlier_visits - 1, 0) % len(places)
    return min(places[start:] + places[:start], key=lambda at: ((derivative, at, None), None) in draw.tried)


def draw_one(target: Target, draw: Draw) -> Drawn:
    """A program and the recipes of its first cases. Raises Misfit if the target has no program in this cell.

    Drawing costs far less than compiling, so several are drawn. The one with most traits not yet tried is taken.
    """
    op, cell = target.op, replace(draw.cell, most_lanes=_QUICK_LANES) if draw.is_quick else draw.cell
    # Empty and trivial calls have faults of their own, but few, so they get a small share and no more.
    wants_trivial = not (cell.plain and not cell.sizable) and draw.seed % _ONE_TRIVIAL_IN == 0

    def merit(program: Program) -> tuple[bool, int]:
        return _is_trivial(program) == wants_trivial, len(traits_of(program) - draw.tried)

    is_fixed = op.is_elementwise and (cell.plain or cell.stack is not None) and not op.optional
    is_fixed &= cell.mode != "vmap" or cell.order > 0 or draw.is_quick
    count, number = (
        1 if is_fixed else _QUICK_CANDIDATES if draw.is_quick else _CANDIDATES,
        0 if draw.recurs else draw.seed,
    )
    fitting: list[Program] = []
    for attempt in range(_TRIES):
        # Hypothesis starts with the simplest value, whatever the seed.
        drawn = draws(
            programs(target, cell, _due_operand(target.op, draw)), 1 + count, seed_for(number, op.name, attempt)
        )
        fitting += [each for each in drawn[1:] or drawn if isinstance(each, Program)]
        if fitting and (wants_trivial or not all(map(_is_trivial, fitting))):
            break
    if not fitting:
        raise Misfit(drawn[-1])
    program = max(fitting, key=merit)
    if draw.is_quick:
        return Drawn(program, recipes=quick_rows(program, random.Random(draw.seed).choice, draw.families))
    return Drawn(program, recipes=draws(recipe_rows(program, draw.families), 2, draw.seed)[-1])
