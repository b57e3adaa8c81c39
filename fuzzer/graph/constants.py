"""Literals and captured constants. They arrive rounded, so those like pi count as perturbed inputs."""

from collections.abc import Iterable, Sequence

import numpy as np

from fuzzer.graph.arrays import conformed, numbers
from fuzzer.graph.steps import Slot
from fuzzer.oracle.arithmetic import Arithmetic
from fuzzer.oracle.literals import is_plain
from fuzzer.oracle.numbers import Num
from strategies.formats import Array, widen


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
            if slot.format is None or (exact := is_plain(stored)).all():
                continue
            negated = not slot.shape and not slot.is_complex and bool(stored < 0)
            entry = np.asarray(-stored) if negated else stored
            index = known.setdefault((slot.format.name, slot.shape, entry.tobytes()), len(known))
            if index == len(self.inexact):
                self.inexact.append(entry)
            self._entries[slot] = (index, negated, exact)

    def load(self, m: Arithmetic, replacements: Sequence[Num] | None = None) -> dict[Slot, Array]:
        if replacements is not None and len(replacements) != len(self.inexact):
            raise ValueError(f"expected {len(self.inexact)} constants, got {len(replacements)}")
        values = {}
        for slot, stored in self._stored.items():
            if replacements is None or slot not in self._entries:
                value = m.numbers(widen(stored)) if slot.format else stored
            else:
                index, negated, exact = self._entries[slot]
                value = numbers(m, -replacements[index] if negated else replacements[index])
                if exact.any():
                    value = np.where(exact, m.numbers(widen(stored)), value)
            values[slot] = conformed(m, slot, value)
        return values
