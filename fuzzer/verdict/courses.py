"""What an adaptive solver gives along the other courses that rounding can make it take.

A solver picks its step sizes, and when to stop, from an estimate of its error. That is a difference of nearly equal
numbers, so in float32 the steps are not those of exact arithmetic, and the result differs by a part of the solver's own
tolerance. That is no fault. So each adaptive loop is rehearsed with noise in place of rounding, and then run without
noise along the course that it took there. An unstable formula inside the loop is thereby not excused.

An iterative linear solver has no steps of its own to keep: it is run with the noise, as a factorisation is.
"""

from collections import defaultdict, deque
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from fuzzer.oracle.arithmetic import Arithmetic, Summation
from fuzzer.oracle.numbers import Num, to_hardware
from fuzzer.oracle.operations import Operation
from fuzzer.verdict import thresholds
from fuzzer.verdict.example import Example
from fuzzer.verdict.noise import Noise, NoiseModel
from strategies.formats import Array

# The results of each steering step, in order, by the identity of its operation.
_Choices = defaultdict[int, deque[Sequence[Num]]]


class _Rehearsal(Noise):
    def __init__(self, model: NoiseModel, seed: int, share: float) -> None:
        super().__init__(model, seed, share)
        self.choices: _Choices = defaultdict(deque)

    def step(
        self, m: Arithmetic, operation: Operation, operands: Sequence[Array], compute: Callable[..., list[Array]]
    ) -> Sequence[Num]:
        results = super().step(m, operation, operands, compute)
        if operation.steers:
            self.choices[id(operation)].append(results)
        return results


class _Course(Summation):
    """One sample of the choices, with no noise elsewhere."""

    def __init__(self, model: NoiseModel, seed: int, share: float) -> None:
        self._sample = (model, seed, share)
        self._choices: _Choices = defaultdict(deque)

    def steering(self, m: Arithmetic, rehearse: Callable[[Arithmetic], object]) -> None:
        rehearsal = _Rehearsal(*self._sample)
        rehearse(m.summing(rehearsal))
        self._choices = rehearsal.choices

    def iterating(self, m: Arithmetic) -> Arithmetic:
        return m.summing(Noise(*self._sample))

    def step(
        self, m: Arithmetic, operation: Operation, operands: Sequence[Array], compute: Callable[..., list[Array]]
    ) -> Sequence[Num]:
        waiting = operation.steers and self._choices[id(operation)]
        return waiting.popleft() if waiting else compute(*operands)


def allowance_for_courses(example: Example, model: NoiseModel, errors: Array) -> Array:
    """How far each result may be from the exact one by its course alone. Sampling ends once `errors` are covered.

    `model` is the rounding of the program as written.
    """
    evaluation, reach = example.hardware.evaluation, np.zeros(len(errors))
    for seed, (share, margin) in enumerate(thresholds.COURSES):
        course = _Course(replace(model, factors={}), seed, share)
        changes = abs(to_hardware(evaluation.at(evaluation.inputs, None, course) - evaluation.values))
        reach = np.maximum(reach, margin * np.where(np.isfinite(changes), changes, 0))
        if np.all(errors <= reach):
            break
    return np.where(example.discrete, 0, reach)
