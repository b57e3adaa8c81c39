"""Run a graph with each step's result rounded to its dtype, as hardware would, and keep what each rounding did.

A step is computed in float64 from its rounded operands, and then rounded. The difference is its local error. A
float32 sum is added up in float32, in NumPy's order, and a narrower one in a wide accumulator.
"""

from collections.abc import Callable, Collection, Sequence

import numpy as np

from fuzzer.graph.arrays import conformed, listed
from fuzzer.graph.graph import Graph
from fuzzer.graph.steps import Step
from fuzzer.oracle.arithmetic import HAS_EXTENDED, Arithmetic, Float64, Summation
from fuzzer.oracle.numbers import Num
from fuzzer.oracle.operations import Rounding
from strategies.formats import FORMATS, Array, FloatFormat

# Hears of each step with a float result: its operands, and its first result before and after rounding.
Watcher = Callable[[Step, Sequence[Array], Array, Array], None]


class _InFloat32(Summation):
    def sum(self, m: Arithmetic, terms: Array, count: int) -> Num:
        return np.sum(terms, axis=-1, dtype=np.float32)

    def cumsum(self, m: Arithmetic, terms: Array) -> Array:
        return np.cumsum(terms, axis=-1, dtype=np.float32)

    def matmul(self, m: Arithmetic, a: Array, b: Array) -> Num:
        return a.astype(np.float32) @ b.astype(np.float32)


def arithmetic_for(graph: Graph) -> Float64:
    """With more bits than any of its formats has, where the hardware offers them."""
    return Float64(extended=HAS_EXTENDED and any(fmt.bits == 64 for fmt in graph.formats))


def rounding_format(step: Step) -> FloatFormat | None:
    """The format that it rounds to, if it rounds."""
    return None if step.operation.rounding in (Rounding.NONE, Rounding.WIDENING) else step.operation.format


def stored_in(y: Array, fmt: FloatFormat) -> Array:
    """Rounded, but in its own dtype. A CPU keeps the subnormals of float16 and float8, and flushes the others."""
    rounded = fmt.round(y).astype(y.dtype)
    if fmt.smallest_normal <= FORMATS["float32"].smallest_normal and (is_tiny := abs(y) < fmt.smallest_normal).any():
        return np.where(is_tiny, 0, rounded)
    return rounded


class Rounder:
    """An observer for `Graph.evaluate`. The `widened` steps do not round."""

    def __init__(self, m: Arithmetic, widened: Collection[Step] = (), watcher: Watcher | None = None) -> None:
        self._in_float32, self._widened, self._watcher = m.summing(_InFloat32()), widened, watcher

    def __call__(self, step: Step, operands: Sequence[Array], results: Sequence[Array]) -> Sequence[Array]:
        rounded, fmt = results, rounding_format(step)
        if fmt and step not in self._widened:
            if fmt.name == "float32" and step.operation.rounding in (Rounding.SUM, Rounding.CONTRACTION):
                assert step.rule
                sums = listed(step.rule.apply(self._in_float32, step, *operands))
                rounded = [conformed(self._in_float32, *pair) for pair in zip(step.results, sums, strict=True)]
            rounded = [stored_in(y, fmt) if own else y for y, own in zip(rounded, step.formats, strict=True)]
        if self._watcher and step.formats[0]:
            self._watcher(step, operands, results[0], rounded[0])
        return rounded


def rounded_outputs(
    graph: Graph, stored: Sequence[Array], widened: Collection[Step] = (), watcher: Watcher | None = None
) -> list[Array]:
    """The outputs are stored in their own dtypes, whichever steps are widened."""
    m = arithmetic_for(graph)
    outputs = graph.at_stored(m, stored, Rounder(m, widened, watcher))
    formats = (FORMATS.get(spec.dtype) for spec in graph.outputs)
    with np.errstate(all="ignore"):
        return [stored_in(y, fmt) if fmt else y for y, fmt in zip(outputs, formats, strict=True)]
