"""Cases of healthy code on ordinary inputs, for the benchmarks of the judge."""

import random
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import jax
import numpy as np

from benchmarks.functions import FUNCTIONS, STEPS, WIDE_FUNCTIONS, Draw
from fuzzer.api.subjects import Call, subject_of
from fuzzer.checking.checker import Checker
from fuzzer.drawing.cells import seed_for
from fuzzer.drawing.choosing import draw_one
from fuzzer.drawing.inputs import inputs_from
from fuzzer.execution.cases import with_drawn_directions
from fuzzer.execution.inventory import present_names
from fuzzer.execution.staging import staged
from fuzzer.model import Case, cells
from fuzzer.model.cells import Cell, Misfit
from fuzzer.model.program import Drawn
from fuzzer.ops.catalogue import all_ops
from fuzzer.ops.record import Op
from fuzzer.targets.catalogued import Catalogued
from strategies.formats import FLOAT8_DTYPES, REAL_DTYPES, is_float
from strategies.values import Recipe

SMALL = 64
# These are also tried at the larger sizes.
SCALABLE = ("mean squared error", "cross-entropy", "SwiGLU", "RMS norm", "dense layer", "cumulative returns")
LARGE_OPS = ("jax.numpy.sum", "jax.numpy.exp", "jax.numpy.cumsum", "jax.nn.logsumexp")
SIZES = (10_000, 1_000_000)


@dataclass(frozen=True)
class Subject:
    """What to draw. `name` is a function's or an op's."""

    name: str
    dtype: str
    order: int
    size: int = SMALL

    def __str__(self) -> str:
        size = f", {self.size:,} numbers" if self.size != SMALL else ""
        return f"{'gradient of ' * self.order}{self.name} in {self.dtype}{size}"

    @property
    def is_function(self) -> bool:
        return self.name not in all_ops()

    @property
    def calibrates(self) -> str:
        """For a function, the name of the threshold that it says most about."""
        return next((limit for limit, steps in STEPS.items() if self.name in steps), "STEP_LIMIT")

    def _call(self, draw: Draw) -> list:
        if not self.is_function:
            return [self.name, draw.normal(self.size)]
        return (FUNCTIONS | WIDE_FUNCTIONS | STEPS.get(self.calibrates, {}))[self.name](draw, self.size)

    def case(self, seed: int = 0) -> Case | None:
        """None if the op has no such program."""
        draw = Draw(self.dtype, seed)
        if not self.is_function and self.size == SMALL:
            return self._drawn(all_ops()[self.name], seed)
        function, *args = self._call(draw)
        case = subject_of(Call(function, args, transform="jit(vjp)" if self.order else "jit")).case
        return with_drawn_directions(case, draw.rng)

    def again(self, case: Case, seed: int) -> Case:
        """The same program at other inputs."""
        if not self.is_function and self.size == SMALL:
            return Case(case.program, _ordinary_inputs(case.program, seed))
        draw = Draw(self.dtype, seed)
        operands = [np.asarray(x) for x in jax.tree.leaves(self._call(draw)[1:])]
        if [(x.shape, x.dtype) for x in operands] != [(x.shape, x.dtype) for x in case.inputs[: len(operands)]]:
            # A pytree is packed into one operand, which takes tracing it again.
            return Case(case.program, self.case(seed).inputs)
        return with_drawn_directions(Case(case.program, (*operands, *case.inputs[len(operands) :])), draw.rng)

    def _drawn(self, op: Op, seed: int) -> Case | None:
        for attempt in range(4):
            plan = drawn_for(op, Cell(self.dtype, self.order, plain=True), seed_for(seed, op.name, attempt))
            if plan and all(np.prod(y.shape) for y in staged(plan.program).meaning.split.outputs):
                return Case(plan.program, _ordinary_inputs(plan.program, seed))
        return None


def drawn_for(op: Op, cell: Cell, seed: int, families: Sequence[str] | None = None) -> Drawn | None:
    """None if the op has no program in this cell."""
    try:
        return draw_one(Catalogued(op.name), cells.Draw(cell, seed, families))
    except Misfit:
        return None


def _ordinary_inputs(program, seed: int) -> tuple[np.ndarray, ...]:
    return inputs_from(program, [Recipe("unit", 16 * seed + k) for k in range(len(program.inputs))])


def function_subjects(*, large: bool = True) -> Iterator[Subject]:
    for order in (0, 1):
        yield from (Subject(name, dtype, order) for name in FUNCTIONS for dtype in REAL_DTYPES)
        yield from (Subject(name, dtype, order) for name in WIDE_FUNCTIONS for dtype in ("float32", "float64"))
        for size in SIZES * large:
            yield from (Subject(name, dtype, order, size) for name in SCALABLE for dtype in ("float32", "bfloat16"))


def step_subjects() -> Iterator[Subject]:
    yield from (Subject(name, dtype, 0) for steps in STEPS.values() for name in steps for dtype in REAL_DTYPES)


def op_subjects(checker: Checker, per_family: int, *, large: bool = True) -> Iterator[Subject]:
    """From each family, some ops for each dtype that it has, with and without a derivative."""
    present = present_names(checker.runners["cpu"], list(all_ops()))
    families: dict[str, list[Op]] = {}
    for op in all_ops().values():
        families.setdefault(op.family, []).extend([op] * (op.name in present))
    for family, ops in families.items():
        for dtype in dict.fromkeys(dtype for op in ops for dtype in op.dtypes if is_float(dtype)):
            able = [op for op in ops if dtype in op.dtypes]
            for order in (0, 1)[: 1 if dtype in FLOAT8_DTYPES else 2]:
                chosen = random.Random(seed_for(0, family, dtype, order)).sample(able, min(per_family, len(able)))
                yield from (Subject(op.name, dtype, order) for op in chosen)
    for size in SIZES * large:
        yield from (Subject(name, dtype, 0, size) for name in LARGE_OPS for dtype in ("float32", "bfloat16"))
