"""A failure beside simulations of its formula, and how to tell that one of those reproduces it.

A simulation cannot be expected to give JAX's very bits. So it is scored as the failure was: by the error of the failing
elements, in units of their tolerance. Up to 1 it passes. It reproduces the failure if it is about as wrong as JAX was:
where JAX is 80 tolerances off, 10 are enough.
"""

import math
from collections.abc import Iterator, Sequence
from functools import cached_property

import numpy as np

from fuzzer.checking.checker import Checker
from fuzzer.diagnosis.simulation import Change, Occurrence, Run, Simulator, to_precision, to_range
from fuzzer.graph.graph import Graph
from fuzzer.model import Case, Evidence, Result
from fuzzer.targets.function import written_graph
from strategies.formats import Array, FloatFormat

# A simulation reproduces a failure with this share of JAX's error, or with so many tolerances whatever JAX's was.
_SHARE_OF_OBSERVED, _FAR_PAST = 1 / 8, 30
# These keep quotients of errors finite.
_LEAST_TOLERANCE, _LARGEST_ERROR = 1e-310, 1e30

# How many are tried: to nearest, and then with random last places.
_ROUNDINGS = 5

# Each suspect costs a simulation or a call of JAX, so one hypothesis tries at most this many.
MOST_TRIALS = 24


class Experiment:
    """What all the tests of one failure share. Its evidence must compare elements. Without a checker, none runs JAX.

    `true_values` are what the failing elements should be. `exact` is the formula's run without rounding, which differs
    from them if the formula is wrong.
    """

    def __init__(
        self, checker: Checker | None, case: Case, result: Result, evidence: Evidence, graph: Graph | None = None
    ) -> None:
        self.checker, self.case, self.result, self.evidence = checker, case, result, evidence
        self.true_values = np.array([complex(text) for text in evidence.exact])
        self.simulator = Simulator(graph or written_graph(case), case)
        self.exact = self.simulator.exact()
        self._observed = self._score([complex(text) for text in evidence.got])

    def _score(self, values: Sequence[complex] | Array) -> float:
        """The error in tolerances, so that 1 is the edge of failing."""
        tolerance = np.maximum(self.evidence.tolerance, _LEAST_TOLERANCE)
        scores = np.where(values == self.true_values, 0, abs(np.subtract(values, self.true_values)) / tolerance)
        return float(np.nan_to_num(np.sqrt(np.mean(scores**2)), nan=math.inf, posinf=math.inf))

    def elements(self, run: Run) -> Array:
        """A simulation's values for the failing elements."""
        return np.ravel(run.outputs[self.evidence.output])[list(self.evidence.indices)]

    def error(self, run: Run) -> float:
        """A simulation's RMS error at the failing elements, in tolerances."""
        return self._score(self.elements(run))

    def is_reproduced_by(self, run: Run) -> bool:
        """Whether a simulation goes wrong about as badly as JAX did, or far past the bound."""
        return self.error(run) >= min(self._observed * _SHARE_OF_OBSERVED, _FAR_PAST)

    @cached_property
    def reproduction(self) -> tuple[int, Run] | None:
        """The first seed whose `rounding` reproduces the failure, with its run."""
        runs = ((seed, self.simulator.changed(self.rounding(seed))) for seed in range(_ROUNDINGS))
        return next(((seed, run) for seed, run in runs if self.is_reproduced_by(run)), None)

    def rounding(self, seed: int, *, in_range: bool = True, healed: Occurrence | None = None) -> Change:
        """A change that rounds each step's results to their dtype.

        Seed 0 rounds to nearest. Others also move inexact results by a last place, as library functions may. Without
        `in_range` nothing overflows or underflows. The `healed` step gets its exact result, rounded once.
        """

        def change(occurrence: Occurrence, y: Array, fmt: FloatFormat) -> Array:
            if occurrence == healed:
                return to_precision(self.exact.intermediates[occurrence][1], fmt)
            rounded = to_precision(y, fmt)
            if seed and occurrence[0].rounds:
                moves = np.random.default_rng((seed, occurrence[0].index, occurrence[1])).integers(-1, 2, y.shape)
                rounded = to_precision(np.where(rounded == y, y, y * (1 + 2 * fmt.unit_roundoff * moves)), fmt)
            return to_range(rounded, fmt) if in_range else rounded

        return change

    def pairs(self, run: Run) -> Iterator[tuple[Occurrence, tuple[list[Array], Array], tuple[list[Array], Array]]]:
        """Each step that ran both in `run` and exactly, with its (operands, result) in the one and in the other."""
        return (
            (occurrence, seen, self.exact.intermediates[occurrence])
            for occurrence, seen in run.intermediates.items()
            if occurrence in self.exact.intermediates
        )


def relative_errors(values: Array, exact: Array) -> Array:
    errors = np.where(values == exact, 0, abs(values - exact) / abs(exact))
    return np.asarray(np.minimum(np.nan_to_num(errors, nan=np.inf, posinf=np.inf), _LARGEST_ERROR))


def relative_error(values: Array, exact: Array) -> float:
    return float(np.max(relative_errors(values, exact), initial=0)) if values.shape == exact.shape else 0.0
