"""Literals and captured constants. They arrive rounded, so those like pi count as perturbed inputs."""

import hashlib
from collections.abc import Iterable, Sequence

import numpy as np

from fuzzer.graph.arrays import conformed, numbers
from fuzzer.graph.steps import Slot
from fuzzer.oracle.arithmetic import Arithmetic
from fuzzer.oracle.deferred import Deferred, is_large
from fuzzer.oracle.literals import is_plain
from fuzzer.oracle.numbers import Num
from strategies.formats import Array, widen

# About so many entries tell a large table of weights from one of counts.
_SAMPLED = 4096


def _plain_entries(stored: Array) -> Array:
    """A mask of those that no rounding made. Among a model's weights, a few look so by chance."""
    if is_large(stored) and not is_plain(stored.flat[:: stored.size // _SAMPLED]).all():
        return np.zeros((), bool)
    return is_plain(stored)


class Constants:
    """Equal literals were rounded alike, so they share one entry of `inexact`, whatever their sign.

    Perturbed apart, they would excuse the cancellation in (x + 0.1) - 0.1.
    """

    def __init__(self, slots: Iterable[Slot]) -> None:
        self.inexact: list[Array] = []
        self._stored = {slot: slot.stored for slot in slots if slot.stored is not None}
        # The entry, whether it is negated, and the elements that are exact all the same.
        self._entries: dict[Slot, tuple[int, bool, Array]] = {}
        known: dict[object, int] = {}
        for slot, stored in self._stored.items():
            if slot.format is None or (exact := _plain_entries(stored)).all():
                continue
            negated = not slot.shape and not slot.is_complex and bool(stored < 0)
            entry = np.asarray(-stored) if negated else stored
            digest = hashlib.sha1(np.ravel(entry).view(np.uint8).data, usedforsecurity=False).digest()
            index = known.setdefault((slot.format.name, slot.shape, digest), len(known))
            if index == len(self.inexact):
                self.inexact.append(entry)
            self._entries[slot] = (index, negated, exact)

    def load(self, m: Arithmetic, replacements: Sequence[Num] | None = None) -> dict[Slot, Array]:
        if replacements is not None and len(replacements) != len(self.inexact):
            raise ValueError(f"expected {len(self.inexact)} constants, got {len(replacements)}")
        values: dict[Slot, Num] = {}
        for slot, stored in self._stored.items():
            if replacements is None or slot not in self._entries:
                value = m.load_for_graph(stored) if slot.format else stored
            else:
                index, negated, exact = self._entries[slot]
                value = -replacements[index] if negated else replacements[index]
                if exact.any():
                    value = np.where(exact, m.numbers(widen(stored)), numbers(m, value))
            values[slot] = value if isinstance(value, Deferred) else conformed(m, slot, value)
        return values
