"""Integer arithmetic that does not wrap around, to tell the true result of a function of integers."""

import numpy as np

from fuzzer.graph.steps import Block

# A function that uses these works on the bits of its dtype, as a hash does, and means to wrap around.
_OF_BITS = ("shift", "population_count", "clz", "mulhi", "bitcast", "random", "threefry", "philox", "rng")


def widen_integers(block: Block) -> bool:
    """Make every integer an int64. Returns False, and changes nothing, if the width is part of the meaning."""
    steps = list(block.all_steps())
    for step in steps:
        if step.primitive.startswith(_OF_BITS) or (step.primitive == "not" and step.results[0].dtype != np.bool_):
            return False
    slots = [
        *block.all_slots(),
        *(slot for each in (block, *(b for step in steps for b in step.blocks)) for slot in each.inputs),
    ]
    if any(slot.dtype == np.uint64 for slot in slots):
        return False
    for slot in slots:
        if isinstance(slot.dtype, np.dtype) and slot.dtype.kind in "iu":
            slot.dtype = np.dtype(np.int64)
            slot.stored = None if slot.stored is None else slot.stored.astype(np.int64)
    return True
