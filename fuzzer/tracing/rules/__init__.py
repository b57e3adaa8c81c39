"""One rule for each first-order primitive, by name. A module of this package has a table called RULES."""

import importlib
import pkgutil

import numpy as np

from fuzzer.graph.steps import Block, Rule, Slot
from fuzzer.tracing.native import is_key

_MODULES = [importlib.import_module(f"{__name__}.{module.name}") for module in pkgutil.iter_modules(__path__)]
RULES: dict[str, Rule] = {name: rule for module in _MODULES for name, rule in module.RULES.items()}


def _is_supported(slot: Slot) -> bool:
    if isinstance(slot.dtype, np.dtype):
        return slot.format is not None or slot.dtype.kind in "biu"
    return not isinstance(slot.dtype, str) and is_key(slot.dtype)


def first_refusal(block: Block) -> str | None:
    """Why the block cannot be evaluated, or None if it can."""
    for step in block.all_steps():
        if step.blocks:
            continue
        if form := step.rule.refuses(step) if step.rule else f"the primitive {step.primitive}":
            place = f", at {step.source}" if step.source else ""
            return f"there is no rule for {form}{place}; register_reference can give one"
    odd = next((slot for slot in block.all_slots() if not _is_supported(slot)), None)
    return f"there is no rule for the dtype {odd.dtype}" if odd else None
