"""Each step's share of a function's rounding error: its local errors, times the outputs' sensitivity to them.

One simulated run gives the local errors. A backward sweep from random signs on the outputs gives each intermediate
number a weight, whose square is on average that of its whole effect on the outputs. The weighted errors of a step are
added in quadrature, as independent roundings are. Where their plain sum is far larger than that, they have fallen the
same way, as those of an accumulator do, and that sum counts instead.

A run that has lost its first digit says little of sensitivities. Then each step is rounded from exact operands instead.

In `(x + 1e4) - 1e4` in float32, the sum errs by up to 5e-4 and the difference by nothing, so the sum has it all.
"""

from collections import defaultdict
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TypeVar

import numpy as np

from fuzzer.graph.graph import Graph
from fuzzer.graph.simulated import Rounder, Watcher, arithmetic_for, rounded_outputs, rounding_format
from fuzzer.graph.steps import Linear, Step
from fuzzer.graph.tape import Active, Tape, Value
from fuzzer.oracle.arithmetic import Arithmetic
from strategies.formats import Array

K = TypeVar("K", bound=Hashable)

_SWEEPS = 4
# By chance, the mean square of four plain sums is this many times that in quadrature once in some 300 steps.
_COHERENT = 4
# A run with a smaller relative error has about the sensitivities of an exact one.
_LINEAR = 0.1


@dataclass
class _Sums:
    in_quadrature: float = 0.0
    plain: Array = field(default_factory=lambda: np.zeros(_SWEEPS))

    @property
    def squared_error(self) -> float:
        coherent = float(np.mean(self.plain**2))
        return coherent if coherent > _COHERENT * self.in_quadrature else self.in_quadrature


class _ErrorTape(Tape):
    """It follows every rounding, also of numbers that no float input moves, such as positions."""

    def __init__(self, m: Arithmetic) -> None:
        super().__init__(m)
        self.sums: dict[Step, _Sums] = defaultdict(_Sums)
        self.sweep = 0
        self._pending: tuple[Step, Array] | None = None
        self._errors: dict[Active, tuple[Step, Array]] = {}

    def hear(self, step: Step, operands: Sequence[Array], exact: Array, rounded: Array) -> None:
        self._pending = None
        if rounding_format(step) and step.rule and step.rule.linearise:
            error = rounded - exact
            error = np.where(np.isfinite(error), error, 0)
            self._pending = (step, error) if error.any() else None

    def follows(self, operands: Sequence[Value]) -> bool:
        return self._pending is not None or super().follows(operands)

    def note(self, linearise: Callable[[], Linear], operands: Sequence[Value], results: Sequence[Value]) -> None:
        if self._pending and isinstance(results[0], Active):
            self._errors[results[0]] = self._pending
        self._pending = None
        super().note(linearise, operands, results)

    def passing(self, value: Active, cotangent: Array) -> None:
        if known := self._errors.get(value):
            effects = np.real(cotangent * known[1]).ravel()
            effects, sums = np.where(np.isfinite(effects), effects, 0), self.sums[known[0]]
            sums.in_quadrature += float(np.einsum("i,i", effects, effects)) / _SWEEPS
            sums.plain[self.sweep] += effects.sum()


def norm(y: Array) -> float:
    """Of its finite entries."""
    sizes = abs(np.where(np.isfinite(y), y, 0))
    largest = float(sizes.max(initial=0))
    return largest * float(np.sqrt(np.sum((sizes / largest) ** 2))) if largest else 0.0


def _squared_errors(
    graph: Graph, stored: Sequence[Array], exact: Sequence[Array], *, is_carried: bool
) -> dict[Step, float]:
    """What each step adds to the squares of the outputs' relative errors. A carried rounding reaches later steps."""
    m, rng = arithmetic_for(graph), np.random.default_rng(0)
    tape = _ErrorTape(m)
    rounder = Rounder(m, watcher=tape.hear)

    def observer(step: Step, operands: Sequence[Array], results: Sequence[Array]) -> Sequence[Array]:
        rounded = rounder(step, operands, results)
        return rounded if is_carried else results

    with np.errstate(all="ignore"):
        ends = graph.recorded(m, [m.load_for_graph(x) for x in stored], tape, observer)
        for tape.sweep in range(_SWEEPS):
            signs = [rng.choice((-1, 1), y.shape) * np.isfinite(y) / (norm(y) or 1) for y in exact]
            tape.backward(Active(m.numbers(0), is_complex=False), ends, signs)
    return {step: sums.squared_error for step, sums in tape.sums.items() if 0 < sums.squared_error < np.inf}


def error_shares(
    graph: Graph, stored: Sequence[Array], exact: Sequence[Array], watcher: Watcher | None = None
) -> tuple[dict[Step, float], float]:
    """The shares, which add up to 1 unless nothing rounds, and the RMS relative error of the simulated run.

    If roundings do not explain a large error, the first step that overflows has it all. `watcher` hears of each step.
    """
    overflowing: list[Step] = []

    def hear(step: Step, operands: Sequence[Array], before: Array, after: Array) -> None:
        if after is not before and not overflowing and np.any(np.isfinite(before) & ~np.isfinite(after)):
            overflowing.append(step)
        if watcher:
            watcher(step, operands, before, after)

    error = relative_error(rounded_outputs(graph, stored, watcher=hear), exact)
    squares = _squared_errors(graph, stored, exact, is_carried=error < _LINEAR)
    total = sum(squares.values())
    if overflowing and error >= _LINEAR and total < (_LINEAR * error) ** 2:
        return {overflowing[0]: 1.0}, error
    return {step: square / total for step, square in squares.items()}, error


def grouped(shares: Mapping[Step, float], key: Callable[[Step], K]) -> dict[K, list[Step]]:
    """The steps by their keys. The group with the largest share comes first, and in each the step with the largest."""
    groups: dict[K, list[Step]] = defaultdict(list)
    for step in sorted(shares, key=shares.__getitem__, reverse=True):
        groups[key(step)].append(step)
    return dict(sorted(groups.items(), key=lambda item: -sum(shares[step] for step in item[1])))


def relative_error(got: Sequence[Array], exact: Sequence[Array]) -> float:
    """The RMS, over the float outputs, of each one's error relative to its norm. It is inf for a wrong inf or NaN."""
    squares = []
    for y, true in zip(got, exact, strict=True):
        if true.dtype.kind in "fc" and (size := norm(true)):
            with np.errstate(all="ignore"):
                errors = np.where(np.isfinite(true), y.astype(true.dtype) - true, 0)
            squares.append((norm(errors) / size) ** 2 if np.isfinite(errors).all() else np.inf)
    return float(np.sqrt(np.mean(squares))) if squares else 0.0
