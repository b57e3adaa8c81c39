"""The steps that one input's changes pass through, with control flow unrolled, and the two sweeps along them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from fuzzer.graph.arrays import added_at, listed, numbers, positions_in, summed_to, total, zeros
from fuzzer.graph.steps import Linear
from fuzzer.oracle.arithmetic import Arithmetic
from fuzzer.oracle.numbers import Num
from strategies.formats import Array


@dataclass(eq=False)
class Active:
    """A value that changes with the input."""

    array: Array
    is_complex: bool


Value: TypeAlias = Array | Active


def plain(value: Value) -> Array:
    return value.array if isinstance(value, Active) else value


def _active(values: Sequence[Value]) -> list[Active | None]:
    return [value if isinstance(value, Active) else None for value in values]


class Tape:
    def __init__(self, m: Arithmetic) -> None:
        self._m = m
        self._entries: list[tuple[Callable[[], Linear], list[Active | None], list[Active | None]]] = []

    def follows(self, operands: Sequence[Value]) -> bool:
        """Whether a step with these operands is to be noted."""
        return any(isinstance(value, Active) for value in operands)

    def passing(self, value: Active, cotangent: Array) -> None:
        """A backward sweep has the whole cotangent of this value."""

    def note(self, linearise: Callable[[], Linear], operands: Sequence[Value], results: Sequence[Value]) -> None:
        self._entries.append((linearise, _active(operands), _active(results)))

    def _like(self, value: Active, change: Num) -> Array:
        return numbers(self._m, change if value.is_complex else self._m.real(change))

    def forward(self, start: Active, tangent: Num, ends: Sequence[Value]) -> list[Array]:
        tangents: dict[Active | None, Array] = {start: np.broadcast_to(numbers(self._m, tangent), start.array.shape)}
        for linearise, operands, results in self._entries:
            incoming = [tangents.get(operand) for operand in operands]
            if all(change is None for change in incoming):
                continue
            for result, change in zip(results, linearise().push(incoming), strict=True):
                if result and change is not None:
                    tangents[result] = np.broadcast_to(self._like(result, change), result.array.shape)
        return [
            tangents.get(active, zeros(self._m, plain(end).shape))
            for end, active in zip(ends, _active(ends), strict=True)
        ]

    def backward(self, start: Active, ends: Sequence[Value], given: Sequence[Num]) -> Array:
        m = self._m
        cotangents: dict[Active | None, Array] = {}

        def add(value: Active | None, change: Num) -> None:
            if value and change is not None:
                change = summed_to(m, self._like(value, change), value.array.shape)
                cotangents[value] = total(m, [cotangents.get(value), change])

        for end, change in zip(_active(ends), given, strict=True):
            if end and change is not None:
                add(end, np.broadcast_to(numbers(m, change), end.array.shape))
        for linearise, operands, results in reversed(self._entries):
            if not any(result in cotangents for result in results):
                continue
            outgoing: list[Any] = [
                result and cotangents.pop(result, zeros(m, result.array.shape)) for result in results
            ]
            if results[0]:
                self.passing(results[0], outgoing[0])
            if not any(operands):
                continue
            changes = linearise().pull(outgoing, [operand is not None for operand in operands])
            for operand, change in zip(operands, changes, strict=True):
                add(operand, change)
        return cotangents.get(start, zeros(m, start.array.shape))


def moved(m: Arithmetic, move: Callable[..., Any], operands: Sequence[Array]) -> Linear:
    """The derivative of a step that only moves data."""

    def push(tangents: Sequence[Num]) -> list[Array]:
        pairs = zip(operands, tangents, strict=True)
        return listed(move(*(zeros(m, x.shape) if tangent is None else tangent for x, tangent in pairs)))

    def pull(cotangents: Sequence[Num], wanted: Sequence[bool]) -> list[Num]:
        ends = np.cumsum([0, *(x.size * want for x, want in zip(operands, wanted, strict=True))])
        positions = [
            positions_in(x.shape) + start if want else np.broadcast_to(-1, x.shape)
            for x, want, start in zip(operands, wanted, ends, strict=False)
        ]
        pairs = [pair for pair in zip(listed(move(*positions)), cotangents, strict=True) if pair[1] is not None]
        places = np.concatenate([np.broadcast_to(place, cotangent.shape).ravel() for place, cotangent in pairs])
        sums = added_at(m, places, np.concatenate([cotangent.ravel() for _, cotangent in pairs]), ends[-1])
        return [sums[ends[k] : ends[k + 1]].reshape(x.shape) if wanted[k] else None for k, x in enumerate(operands)]

    return Linear(push, pull)
