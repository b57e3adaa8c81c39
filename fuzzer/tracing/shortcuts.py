"""Steps that need not be run. A solver's loop has thousands: copies, the same index worked out again, and constants."""

from typing import Any

import numpy as np

from fuzzer.graph.arrays import conformed, listed
from fuzzer.graph.simulated import stored_in
from fuzzer.graph.steps import Slot, Step
from fuzzer.jax_internals import is_in_a_solver
from fuzzer.oracle.arithmetic import Float64

_OF_INDICES = ("lt", "add", "sub", "select_n")
# IEEE 754 leaves these only one result.
_DETERMINED = (*_OF_INDICES, "eq", "gt", "and", "or", "neg", "mul", "div", "ceil", "nextafter", "convert_element_type")


def _folded(step: Step) -> Slot:
    """As hardware computes it. The number of steps from 0 to 0.3 by 0.1 is the solver's choice, and not an error."""
    assert step.rule is not None
    m, (slot,) = Float64(), step.results
    with np.errstate(all="ignore"):
        operands = (np.asarray(m.load(np.asarray(each.stored))) for each in step.operands)
        value = conformed(m, slot, listed(step.rule.apply(m, step, *operands))[0])
        return Slot((), slot.dtype, (stored_in(value, slot.format) if slot.format else value).astype(slot.dtype))


def shortcut(step: Step, earlier: dict[Any, Slot]) -> Slot | None:
    """What stands for the result of a step that need not be run. `earlier` is kept for each block."""
    if step.primitive not in (*_DETERMINED, "copy") or not isinstance(step.results[0].dtype, np.dtype):
        return None
    first, (result,) = step.operands[0], step.results
    is_copy = step.primitive in ("copy", "convert_element_type") and first.dtype == result.dtype
    if is_copy and (first.stored is None or not first.format):
        return first
    if result.shape:
        return None
    is_constant = all(slot.stored is not None for slot in step.operands)
    if is_constant and step.origin.site and is_in_a_solver(step.origin.site[0].co_filename):
        return _folded(step)
    if step.primitive not in _OF_INDICES or any(slot.format for slot in step.operands):
        return None
    key = (step.primitive, *(x if x.stored is None else (x.dtype, x.stored.tobytes()) for x in step.operands))
    return found if (found := earlier.setdefault(key, result)) is not result else None
