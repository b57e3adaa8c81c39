"""Find the steps that round to whole numbers, and how many levels each has to either side of zero.

In `clip(round(x / scale), -127, 127).astype(int8)` the `round` is one, with 127 levels. On its own that is just what
the function means. Beside a reference that has no such step, it is a rounding that the function declares.
"""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence

import numpy as np

from fuzzer.graph.steps import Block, Slot, Step, literal_behind

_CLAMPS = ("max", "min", "clamp")
# A zero point may be added, and the array rearranged, before the levels are limited.
_PASSING_ON = (*_CLAMPS, "add", "convert_element_type", "reshape")


def _levels_of_cast(step: Step) -> float:
    """inf unless it converts floats to integers of at most 16 bits. Wider ones are indices."""
    dtype = step.results[0].dtype
    is_cast = step.primitive == "convert_element_type" and step.operands[0].format
    return 2.0 ** (8 * dtype.itemsize - 1) if is_cast and dtype.kind in "iu" and dtype.itemsize <= 2 else math.inf


def _chain(step: Step, readers: Mapping[Slot, Sequence[Step]]) -> list[Step]:
    """The steps that take its result in turn, until that is scaled back or is an integer."""
    chain = [step]
    while chain[-1].formats[0] and len(after := readers[chain[-1].results[0]]) == 1:
        if after[0].primitive not in _PASSING_ON:
            break
        chain.append(after[0])
    return chain


def mark_quantisers(block: Block) -> None:
    """Sets `levels` on each. It is inf where no clamp or cast says how many there are."""
    readers, makers, taken = defaultdict[Slot, list[Step]](list), dict[Slot, Step](), set[Step]()
    steps = list(block.all_steps())
    for step in steps:
        makers.update(dict.fromkeys(step.results, step))
        for slot in step.operands:
            readers[slot].append(step)

    def literal(slot: Slot) -> float:
        stored = literal_behind(slot, makers)
        return 0 if stored is None else float(np.max(abs(stored.astype(float)), initial=0))

    for step in steps:
        if step not in taken and (step.primitive in ("round", "floor") or _levels_of_cast(step) < math.inf):
            taken.update(chain := _chain(step, readers))
            bounds = [literal(slot) for each in chain if each.primitive in _CLAMPS for slot in each.operands]
            step.levels = min(max(bounds, default=0) or math.inf, *map(_levels_of_cast, chain))
    for step in steps:
        if step.across and any(each.levels for each in step.blocks[0].all_steps()):
            step.across = None
