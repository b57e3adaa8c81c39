"""Composed programs as an op called "programs", whose keywords hold the steps."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np

from fuzzer.composing.evaluation import CONTROL, Evaluator, Mode
from fuzzer.composing.forms import FORMS, SOURCES
from fuzzer.composing.graph import Block, Step, read_block
from fuzzer.composing.values import Value, kind_of
from fuzzer.composing.writing import Writer
from fuzzer.model import Program, Spec
from fuzzer.ops.meaning import Meaning
from fuzzer.ops.record import Op
from fuzzer.oracle.numbers import OracleGaveUp
from fuzzer.oracle.references import Reference
from fuzzer.oracle.splitting import split_call


def _no_definition(*_: Any, **__: Any) -> Any:
    raise OracleGaveUp("a composed program has no reference in mpmath")


@dataclass(frozen=True, eq=False)
class _Programs(Op):
    @property
    def is_elementwise(self) -> bool:
        return False

    @property
    def callee(self) -> str:
        return "program"

    @property
    def imports(self) -> list[str]:
        return ["from jax import lax"]

    @property
    def required(self) -> tuple[str, ...]:
        return ()


PROGRAMS = _Programs("programs", _no_definition, family="programs")


def is_composed(program: Program) -> bool:
    return program.target == PROGRAMS.name and program.function is None


def keywords_for(block: Block) -> tuple[tuple[str, Any], ...]:
    return (("results", block.results), ("steps", block.steps))


def ops_of(block: Block) -> list[Step]:
    return [step for step in block.all_steps() if step.form not in SOURCES]


def family_of(step: Step) -> str:
    return step.form if step.form in CONTROL else FORMS[step.form].family


@dataclass(frozen=True)
class Composition:
    """A program that has been checked. `lines` define it as a function."""

    block: Block
    meaning: Meaning
    lines: list[str]


@lru_cache(maxsize=16)
def _composition(operands: tuple[str, ...], specs: tuple[Spec, ...], kwargs: Any) -> Composition:
    keywords = dict(kwargs)
    if keywords.keys() != {"steps", "results"}:
        raise ValueError("a composed program has the keywords steps and results, and no others")
    block, evaluator = read_block((operands, keywords["steps"], keywords["results"])), Evaluator(Mode.TYPES)
    if not all(kind_of(spec.dtype) and all(spec.shape) for spec in specs):
        raise ValueError("a composed program takes no empty input")
    results = evaluator.run(block, [Value(np.zeros(spec.shape), spec.dtype) for spec in specs])
    shapes = [spec.shape for spec in specs]
    split = split_call(Reference(_no_definition), shapes, shapes, [y.shape for y in results])
    dtypes = tuple("int" if kind_of(y.dtype) == "i" else y.dtype for y in results)
    types = {name: Spec(value.shape, value.dtype) for name, value in evaluator.values.items()}
    try:
        lines = Writer(types).function(PROGRAMS.callee, block)
    except (TypeError, LookupError) as error:
        raise ValueError(f"a step cannot be written: {error}") from error
    return Composition(block, Meaning(split, dtypes), lines)


def composition_of(program: Program) -> Composition:
    """Raises ValueError unless the program's keywords are well-typed steps."""
    plain = all(layer.name == "jit" and not layer.feeds for layer in program.layers)
    if not plain or program.view is not None or len(program.inputs) != len(program.operands):
        raise ValueError("a composed program runs eagerly or under a plain jit")
    specs: Sequence[Spec] = program.inputs
    return _composition(program.operands, tuple(specs), program.kwargs)
