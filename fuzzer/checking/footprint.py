"""How much memory a verdict or a profile will take, from shapes alone, so that a case can be refused before it runs.

`python -m benchmarks.scale` prints these estimates beside what was really taken.
"""

import math
from collections.abc import Iterable

import psutil

from fuzzer.execution.staging import staged
from fuzzer.execution.transforms import order_of
from fuzzer.graph.steps import Block, Slot
from fuzzer.model import Case
from fuzzer.oracle.deferred import PERIOD
from fuzzer.sizes import memory_text

# In bytes: a float64; and what the judge keeps for an element of the output, in values, tolerances and samples.
_NUMBER, _JUDGED = 8, 400
# Of a step's result, while noise is added to it; and of all the results, on a tape with their errors and cotangents.
_COPIES_IN_A_STEP, _COPIES_ON_A_TAPE = 6, 3
# Of the stored inputs: the case's own, and JAX's.
_COPIES_OF_INPUTS = 2
_COPIES_OF_A_DIRECTION = 3


def _numbers(slots: Iterable[Slot]) -> int:
    return sum(math.prod(slot.shape) for slot in slots)


def _most_at_once(block: Block) -> int:
    """The numbers that an evaluation holds. A large input or constant counts only in the steps that read it."""
    given = {*block.inputs, *(slot for slot in block.all_slots() if slot.stored is not None)}
    deferred = {slot for slot in given if _numbers([slot]) > PERIOD}
    live = most = _numbers(given - deferred)
    for step in block.steps:
        inner = max(map(_most_at_once, step.blocks), default=0)
        made = _numbers(step.results) * (_COPIES_IN_A_STEP if step.rounds else 0)
        most = max(most, live + inner + made + _numbers(deferred.intersection(step.operands)))
        live += _numbers(step.results) - _numbers(set(step.last_uses) - deferred)
    return most


def _computed(block: Block) -> int:
    """The numbers that a tape keeps, beside the inputs."""
    return sum(
        _numbers(step.results) * step.rounds + step.params.get("length", 1) * sum(map(_computed, step.blocks))
        for step in block.steps
    )


def footprint(case: Case, *, profiling: bool = False) -> int:
    """The bytes that judging or profiling it adds to what the process holds."""
    stage, order = staged(case.program), order_of(case.program.layers)
    split, graph = stage.meaning.split, stage.graph
    outputs = sum(math.prod(place.shape) for place in split.outputs)
    held = case.size * _COPIES_IN_A_STEP
    if graph:
        # A batch is profiled whole, and judged member by member.
        taped = _COPIES_ON_A_TAPE * _computed(graph.block) * (split.count if profiling else 1) * 2**order
        weights = case.size + sum(x.size for x in graph.constants)
        held = taped + weights if profiling or order else _most_at_once(graph.block)
    held += _COPIES_OF_A_DIRECTION * sum(min(x.size, PERIOD) for x in case.inputs)
    stored = sum(x.nbytes for x in case.inputs)
    return _COPIES_OF_INPUTS * stored + _NUMBER * held + outputs * (_JUDGED // 4 if profiling else _JUDGED)


def why_too_large(case: Case, limit: float | None, *, profiling: bool = False) -> str | None:
    """None if it fits in so many bytes, or without a limit, in those that are free."""
    needed, room = footprint(case, profiling=profiling), limit or psutil.virtual_memory().available
    if needed <= room:
        return None
    there = f"the limit is {memory_text(room)}" if limit else f"{memory_text(room)} are free"
    return f"it needs about {memory_text(needed)} of memory, and {there}; try a smaller batch, or one block at a time"
