"""Literals that left their dtype's range while the function was traced.

In float16, `x / 70000` reaches the jaxpr as `x / inf`, and `x + 1e-12` as `x + 0`. The function means the number
that was written, so that is what we evaluate. NumPy reports each such cast, and the number is still in its frame.
"""

import math
import sys
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType
from typing import Any

import numpy as np

from fuzzer.graph.origins import is_machinery
from fuzzer.graph.steps import Block, Slot
from fuzzer.jax_internals import Site, is_in_jax


def _scalars(frame: FrameType) -> Iterator[float]:
    for value in frame.f_locals.values():
        if isinstance(value, np.ndarray | np.generic):
            value = value.item() if value.shape == () and value.dtype.kind in "fiu" else None
        if isinstance(value, int | float) and abs(value) <= sys.float_info.max and value:
            yield float(value)


def is_at_an_end(slot: Slot) -> bool:
    """Whether this is a literal that may be what is left of another number."""
    if slot.stored is None or not slot.format or slot.shape or slot.is_complex:
        return False
    return abs(float(slot.stored)) in (0, math.inf)


class LostLiterals:
    def __init__(self) -> None:
        self._cast: dict[Site, set[float]] = defaultdict(set)

    def _note(self, *_: Any) -> None:
        frame: FrameType | None = sys._getframe(1)
        if frame is None or not is_in_jax(frame.f_code.co_filename):
            return
        numbers = set(_scalars(frame))
        while frame and is_machinery(frame.f_code.co_filename):
            frame = frame.f_back
        if frame:
            self._cast[frame.f_code, frame.f_lasti] |= numbers

    @contextmanager
    def watching(self) -> Iterator[None]:
        with np.errstate(over="call", under="call", call=self._note):
            yield

    def restore(self, block: Block) -> str | None:
        """Put the written numbers back. Says why, where that cannot be done."""
        for step in block.all_steps() if self._cast else ():
            for slot in filter(is_at_an_end, step.operands):
                assert slot.format is not None
                cast = self._cast.get(step.origin.site, ()) if step.origin.site else ()
                written = [number for number in cast if slot.format.round(number) == slot.stored]
                if len(written) > 1:
                    return f"several literals leave the range of {slot.dtype} at {step.source}"
                if written:
                    slot.stored = np.array(written[0])
        return None
