"""Seeded draws from Hypothesis, outside any test."""

from collections.abc import Sequence
from typing import TypeVar

from hypothesis import HealthCheck, Phase, Verbosity, given, seed, settings
from hypothesis import strategies as st

from fuzzer.model import Program
from fuzzer.ops.record import Op
from fuzzer.search.inputs import recipe_rows
from fuzzer.search.programs import Cell, programs
from strategies.values import Recipe

T = TypeVar("T")
_TRIES = 4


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


def _second_draw(strategy: st.SearchStrategy[T], number: int) -> T:
    """Hypothesis starts with the simplest value, whatever the seed, so take the one after it."""
    return draws(strategy, 2, number)[-1]


def draw_plan(
    op: Op, cell: Cell, number: int, families: Sequence[str] | None = None
) -> tuple[Program, list[list[Recipe]]] | str:
    """A program and the recipes of its cases, or the reason why this op has no program in this cell."""
    for attempt in range(_TRIES):
        program = _second_draw(programs(op, cell), number + attempt)
        if isinstance(program, Program):
            return program, _second_draw(recipe_rows(program, families), number)
    return str(program)
