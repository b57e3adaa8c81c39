"""Draw mutants by seed: an op, one call of it (the probe), and one of the sites that this call's jaxpr has.

The list has numbered slots, which take the kinds in turn. A slot draws until a mutant survives screening, so the kinds
come out equal, and no slot depends on another.
"""

import math
import random
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from benchmarks.mutants.mutant import KINDS, Mutant, runner_source
from benchmarks.mutants.screening import why_dropped
from fuzzer.checking.checker import Checker
from fuzzer.drawing.choosing import draws
from fuzzer.drawing.programs import programs
from fuzzer.execution.staging import fits, staged
from fuzzer.execution.text import setup_lines
from fuzzer.model import Layer, Program, Spec
from fuzzer.model.cells import Cell
from fuzzer.targets.catalogued import Catalogued
from strategies.formats import format_of

NO_SITE = "no site"
_MOST_DRAWS = 200
_IN_ONE_DTYPE = 1 / 3
_BATCH = 3


def _batched(program: Program, layout: int) -> Program:
    """With the batch on this axis of every input that has so many."""
    shapes = [(4, 5) if program.target.op.is_elementwise else spec.shape for spec in program.inputs]
    axes = tuple(min(layout, len(shape)) for shape in shapes)
    inputs = tuple(
        Spec((*shape[:at], _BATCH, *shape[at:]), spec.dtype)
        for spec, shape, at in zip(program.inputs, shapes, axes, strict=True)
    )
    return replace(program, inputs=inputs, layers=(*program.layers, Layer("vmap", in_axes=axes)))


def _probe(target: Catalogued, kind: str, order: int, dtype: str, rng: random.Random) -> Program | None:
    # Hypothesis starts with the simplest calls, so the last is taken.
    drawn = draws(programs(target, Cell(dtype, order, ("jvp",) * order, plain=True)), 4, rng.getrandbits(32))
    calls = [x for x in drawn if isinstance(x, Program) and all(math.prod(spec.shape) for spec in x.inputs)]
    if not calls:
        return None
    program = _batched(calls[-1], rng.choice((0, 1, 1, 2))) if kind == "axis" else calls[-1]
    # An eager call would compile each primitive apart.
    program = replace(program, layers=(*program.layers, Layer("jit")))
    return program if fits(program) else None


def _sites(checker: Checker, probe: Program, kind: str, order: int) -> list[tuple[str, int, list[float]]]:
    stage, wrt = staged(probe), probe.layers[0].wrt if order else None
    specs = ", ".join(f"jax.ShapeDtypeStruct({spec.shape}, np.dtype({spec.dtype!r}))" for spec in stage.plain.inputs)
    text = f"answer = sites_of({stage.code.expression}, [{specs}], {kind!r}, {wrt})"
    return checker.runners["cpu"].ask(text, (*setup_lines(stage), *runner_source()), x64=probe.x64).value or []


def _amount(kind: str, probe: Program, rng: random.Random) -> float:
    if kind == "constant":
        # From just past what the judge calls marginal, to about half of the digits.
        roundoffs = 2 ** rng.uniform(8, 30 if probe.format.bits == 64 else 14)
        return rng.choice((-1, 1)) * min(probe.format.unit_roundoff * roundoffs, 0.25)
    if kind == "threshold":
        return (1 + 10 ** rng.uniform(-2, 1)) ** rng.choice((-1, 1)) - 1
    if kind == "axis":
        return max(at or 0 for at in probe.layers[-2].in_axes)
    return rng.randrange(2) if kind in ("guard", "narrowing") else 0


def _candidate(checker: Checker, target: Catalogued, kind: str, rng: random.Random) -> Mutant | str:
    """Or else why it was dropped."""
    order, is_confined = rng.randrange(2), rng.random() < _IN_ONE_DTYPE
    dtypes = [dtype for dtype in target.op.dtypes if format_of(dtype).bits > 8]
    usual = [dtype for dtype in ("float32", "float32", "float64") if dtype in dtypes]
    dtype = rng.choice(dtypes if is_confined or not usual else usual)
    if not (probe := _probe(target, kind, order, dtype, rng)) or not (sites := _sites(checker, probe, kind, order)):
        return NO_SITE
    primitive, number, constants = rng.choice(sites)
    amount = _amount(kind, probe, rng)
    mutant = Mutant(target.name, order, kind, primitive, number, amount, probe.format.name if is_confined else None)
    # A random sample would miss the gap between an old threshold and the new one.
    gaps = [x * (1 + amount * part) or amount * part / 100 for x in constants for part in (0.1, 0.5, 0.9)]
    return why_dropped(checker, mutant, probe, gaps if kind == "threshold" else ()) or mutant


def kind_of(slot: int) -> str:
    return KINDS[slot % len(KINDS)]


def fill_slot(checker: Checker, ops: Sequence[Catalogued], seed: int, slot: int) -> tuple[Mutant | None, Counter[str]]:
    """Its mutant, unless these ops seem to have none of its kind, and why the earlier draws were dropped."""
    dropped = Counter[str]()
    for attempt in range(_MOST_DRAWS):
        rng = random.Random(f"{seed}/{slot}/{attempt}")
        if isinstance(drawn := _candidate(checker, rng.choice(ops), kind_of(slot), rng), Mutant):
            return drawn, dropped
        dropped[drawn] += 1
    return None, dropped
