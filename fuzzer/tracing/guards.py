"""Literals that come from the dtype, such as `finfo.tiny` and `finfo.eps`, and guard a function against its limits.

`maximum(p, tiny)` keeps a logarithm finite. Where such a guard decides the result, the jaxpr no longer says what
the function means, so the judge asks what it gives without the guard: with tiny and eps as 0, and max as inf.
"""

import math
from collections.abc import Iterator

import ml_dtypes
import numpy as np

from fuzzer.graph.steps import Block, Slot, Step
from fuzzer.jax_internals import is_in_a_solver

_CLAMPS = ("max", "min", "clamp")
# A small number also guards as a threshold, as the value put in another's place, or added to a denominator.
_SMALL_GUARDS = (*_CLAMPS, "lt", "le", "gt", "ge", "select_n", "add", "sub")
# In 16 bits these multiples are everyday numbers, so there only the limits themselves count.
_MULTIPLES = (0.5, 1, 2, 4, 8, 10, 100)


def _limit(slot: Slot) -> float | None:
    """What this literal would be in a format with no limits, if it is one of its own format's."""
    fmt = slot.format
    if slot.stored is None or slot.shape or slot.is_jaxs or fmt is None or fmt.is_complex or fmt.bits < 16:
        return None
    info, value = ml_dtypes.finfo(fmt.dtype), float(slot.stored)
    multiples = np.array(_MULTIPLES if fmt.bits >= 32 else (1,), float)
    small = fmt.round(np.outer(multiples, [float(info.eps), fmt.smallest_normal, fmt.smallest_subnormal]))
    if value and abs(value) in small.astype(float):
        return 0.0
    if abs(value) in 1 - np.append(multiples[:3], 0.5) * float(info.eps):
        return math.copysign(1, value)
    return math.copysign(math.inf, value) if abs(value) == fmt.max else None


def _steps_outside_loop_tests(block: Block) -> Iterator[Step]:
    """A loop that runs until a change is below eps would never end without that. A solver's limits are its method."""
    for step in block.steps:
        if not (step.origin.site and is_in_a_solver(step.origin.site[0].co_filename)):
            yield step
        for inner in step.blocks[step.primitive == "while" :]:
            yield from _steps_outside_loop_tests(inner)


def guards_in(block: Block) -> dict[Slot, Step]:
    """Each guarding literal, with the step in which it first meets a value that depends on the inputs."""
    made_of: dict[Slot, list[Slot]] = {}
    guards: dict[Slot, Step] = {}
    for step in _steps_outside_loop_tests(block):
        literals = [each for slot in step.operands for each in made_of.get(slot, [slot] * (_limit(slot) is not None))]
        if not any(slot.varies for slot in step.operands):
            made_of.update(dict.fromkeys(step.results, literals))
            continue
        for slot in literals:
            if step.primitive in (_CLAMPS if math.isinf(_limit(slot) or 0) else _SMALL_GUARDS):
                guards.setdefault(slot, step)
    return guards


def scale_guards(block: Block, factor: float) -> None:
    """Multiply each guard's distance from its limit, so that 0 removes it. Half the largest float is twice as far."""
    for slot in guards_in(block):
        limit, value = _limit(slot), float(slot.stored)  # type: ignore[arg-type]
        assert limit is not None and slot.format is not None
        if math.isinf(limit):
            slot.stored = slot.format.round(value / factor if factor else limit)
        else:
            slot.stored = slot.format.round(limit + (value - limit) * factor)
