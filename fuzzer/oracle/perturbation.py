"""Evaluate an example at inputs near the stored ones.

A move is given as a direction, with one entry for each real number that may move, in units of that input's reach.
So a direction of all ones takes a float32 input with a reach of 6e-6 to x * (1 + 6e-6), and a bfloat16 input
beside it, whose reach is 6e-2, to x * (1 + 6e-2).

The judge has two uses for this. `closely` makes a move so small that the results change linearly, which gives a
condition number. `beside` makes the whole move, which shows the jumps and poles within reach.
"""

import itertools
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

import numpy as np

from fuzzer.oracle.arithmetic import Summation
from fuzzer.oracle.deferred import PERIOD, Deferred
from fuzzer.oracle.evaluation import Evaluation
from fuzzer.oracle.numbers import Num, to_hardware
from fuzzer.oracle.references import Wanted
from strategies.formats import Array

Scale = Literal["own", "rms", "largest"]


@dataclass(frozen=True)
class Perturber:
    """`reach` has the greatest relative move of each input that moves, by position.

    A move is relative to the number's `own` size, to the hypot of that and its input's `rms`, or to its input's
    `largest` entry. If the evaluation holds many `lanes`, along the last axis of each input, they all move alike.
    A direction has only a period of entries for a `Deferred` input, unless that is the one to move `in_full`.
    """

    evaluation: Evaluation
    reach: Mapping[int, float]
    scale: Scale = "own"
    lanes: bool = False
    in_full: int | None = None

    def _repeats(self, index: int) -> bool:
        return isinstance(self.evaluation.inputs[index], Deferred) and index != self.in_full and self.scale == "own"

    def _parts(self, index: int) -> int:
        return 2 if self.evaluation.stored[index].dtype.kind == "c" else 1

    def _shape(self, index: int) -> tuple[int, ...]:
        return (PERIOD,) if self._repeats(index) else self.evaluation.stored[index].shape[: -1 if self.lanes else None]

    @cached_property
    def _counts(self) -> list[int]:
        return [self._parts(index) * math.prod(self._shape(index)) for index in self.reach]

    @cached_property
    def owners(self) -> Array:
        """For each entry of a direction, the input that it moves."""
        return np.repeat(list(self.reach), self._counts).astype(int)

    @property
    def size(self) -> int:
        return sum(self._counts)

    def _size_of(self, x: Num, part: Num) -> Num:
        m = self.evaluation.m
        if self.scale == "own" or not np.size(x):
            return abs(part)
        own_axes = tuple(range(np.ndim(x) - self.lanes))
        largest = m.max(abs(x), own_axes)
        if self.scale == "largest" or not np.any(largest):
            return largest
        shares = abs(x / m.where(largest == 0, 1, largest)) ** 2
        return largest * m.sqrt(shares + np.sum(shares, own_axes) / math.prod(np.shape(x)[: len(own_axes)]))

    @cached_property
    def _sizes(self) -> dict[tuple[int, int], tuple[Num, Num]]:
        """For each part of each input: what its moves are relative to, and a mask of its zeros if it has any."""
        m, sizes = self.evaluation.m, {}
        for index in itertools.filterfalse(self._repeats, self.reach):
            x = self.evaluation.inputs[index]
            for part, numbers in enumerate([m.real(x), m.imag(x)] if self._parts(index) > 1 else [x]):
                size = self._size_of(x, numbers)
                sizes[index, part] = m.where(m.isfinite(size), size, 0), size == 0 if np.any(size == 0) else None
        return sizes

    def moved(self, direction: Array, share: Num = 1, zeros_by: Num = None) -> list[Num]:
        """The inputs, moved by `share` of this direction. Zeros move as if they were `zeros_by`."""
        m, inputs, start = self.evaluation.m, list(self.evaluation.inputs), 0
        for index, reach in self.reach.items():
            shape = self._shape(index)
            for part in range(self._parts(index)):
                amount = direction[start : (start := start + math.prod(shape))].reshape(shape + (1,) * self.lanes)
                if not amount.any():
                    continue
                if self._repeats(index):
                    inputs[index] = replace(inputs[index], moves=amount * (reach * share), zeros_by=zeros_by or 0)
                    continue
                size, zeros = self._sizes[index, part]
                size = size if zeros_by is None or zeros is None else m.where(zeros, zeros_by, size)
                move = size * m.numbers(amount * reach)[()] * share
                inputs[index] = inputs[index] + (1j * move if part else move)
        return inputs

    def closely(self, direction: Array, share: Num, wanted: Wanted, noise: Summation | None = None) -> Array:
        """The results after a move far too small to see in hardware floats, in the evaluation's own numbers."""
        with self.evaluation.resolving(changes=True):
            return self.evaluation.at(self.moved(direction, share), wanted, noise)

    def beside(self, direction: Array, wanted: Wanted = None, noise: Summation | None = None) -> Array:
        """The results after a finite move, as hardware floats.

        Zeros move too, by next to nothing, which reaches both sides of a kink or a branch cut.
        """
        evaluation = self.evaluation
        zeros_by = evaluation.stand_in_for_zero(np.max(abs(direction), initial=0) * min(self.reach.values(), default=1))
        with evaluation.resolving(changes=False):
            return to_hardware(evaluation.at(self.moved(direction, 1, zeros_by), wanted, noise))

    def by_amounts(self, amounts: Array, wanted: Wanted = None) -> Array:
        """As `beside`, for relative moves that are the same whatever an input's reach."""
        reaches = np.array([self.reach.get(index, 1.0) for index in range(len(self.evaluation.stored))])
        return self.beside(amounts / reaches[self.owners], wanted)

    def directions(self) -> Iterator[Array]:
        """A few that, with their opposites, span the corners of the reach. Each breaks every tie."""
        size, rng = self.size, np.random.default_rng(0)
        ramp = np.linspace(0.75, 1, size) if size > 1 else np.ones(size)
        if size <= 3:
            corners = [
                np.array([1, *signs])[:size] * ramp for signs in itertools.product((1, -1), repeat=max(size - 1, 0))
            ]
            yield from (corner * length for length in (1, 1 / 8) for corner in corners)
            yield from (corner[::-1] for corner in corners if size > 1)
            return
        # A slope breaks ties by position, as a stable sort does.
        yield from (np.linspace(-1, 1, size), ramp)
        yield from (rng.choice((-1, 1), size) * rng.uniform(0.5, 1, size) for _ in range(3))
