"""Evaluate a jaxpr as written, exactly or with chosen roundings, and keep every intermediate.

The steps are computed in mpmath or in float64 (long doubles for 64-bit programs), and never by JAX. After each one, a
`Change` may alter its results. Rounding has two parts, which can be applied apart: `to_precision` keeps a format's
digits with any exponent, and `to_range` overflows and underflows. For float32, the first leaves 1e50 finite and the
second makes it inf.
"""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from fuzzer.graph.graph import Graph
from fuzzer.graph.steps import Step
from fuzzer.model import Case
from fuzzer.oracle.arithmetic import HAS_EXTENDED, Arithmetic, Float64, Precise, Summation
from fuzzer.oracle.evaluation import exponent_range
from fuzzer.oracle.numbers import Num, OracleGaveUp, mp, to_python
from strategies.formats import Array, FloatFormat, format_of, is_float

# Past this many numbers in all intermediates, float64 stands in for mpmath.
_MOST_FOR_MPMATH = 50_000
# A step, and how many times it has run before, as in a loop.
Occurrence = tuple[Step, int]
Change = Callable[[Occurrence, Array, FloatFormat], Array]
# An exact run gets the first, and the second for each binary place between its inputs, which products pull apart.
_EXACT_BITS, _BITS_PER_EXPONENT = 320, 4


@dataclass
class Run:
    """One simulation. `intermediates` has the float operands and first float result of each step that ran, in order."""

    outputs: list[Array] = field(default_factory=list)
    intermediates: dict[Occurrence, tuple[list[Array], Array]] = field(default_factory=dict)


def _hardware(x: Num) -> Array:
    x = np.asarray(x)
    return np.array([to_python(y) for y in x.flat]).reshape(x.shape) if x.dtype == object else x


def to_bits(x: Array, bits: float) -> Array:
    """Rounded to this many significant bits, with no limit on the exponent."""
    if x.dtype.kind == "c":
        return np.asarray(to_bits(x.real, bits) + 1j * to_bits(x.imag, bits))
    mantissa, exponent = np.frexp(x)
    return np.asarray(np.ldexp(np.rint(mantissa * 2.0**bits) / 2.0**bits, exponent))


def to_precision(x: Array, fmt: FloatFormat) -> Array:
    return to_bits(x, -math.log2(fmt.unit_roundoff))


def to_range(x: Array, fmt: FloatFormat) -> Array:
    """Overflowed and underflowed as on a CPU, which keeps the subnormals of float16 and float8 alone."""
    tiny = abs(x) < fmt.smallest_normal
    kept = fmt.round(x).astype(x.dtype) if fmt.smallest_normal > 1e-30 else 0
    return np.where(abs(x) > fmt.max, x * np.inf, np.where(tiny, kept, x))


class _Products(Summation):
    """Rounds the operands of matrix products, as reduced-precision hardware does."""

    def __init__(self, bits: int, is_chosen: Callable[[], bool]) -> None:
        self._bits, self._is_chosen = bits, is_chosen

    def matmul(self, m: Arithmetic, a: Array, b: Array) -> Num:
        reduced = self._is_chosen()
        return m.matrix_product(*(to_bits(x, self._bits) if reduced else x for x in (a, b)))


class Simulator:
    def __init__(self, graph: Graph, case: Case) -> None:
        self.graph, self._inputs = graph, case.inputs
        self._extended = HAS_EXTENDED and any(fmt.bits == 64 for fmt in graph.formats)

    def _run(self, m: Arithmetic, change: Change | None, run: Run, constants: Sequence[Num] | None = None) -> Run:
        counts: Counter[Step] = Counter()

        def observer(step: Step, operands: Sequence[Array], results: Sequence[Array]) -> list[Array]:
            occurrence = (step, counts[step])
            counts[step] += 1
            pairs = zip(results, step.formats, strict=True)
            changed = [change(occurrence, np.asarray(y), fmt) if change and fmt else y for y, fmt in pairs]
            floats = [_hardware(x) for x, slot in zip(operands, step.operands, strict=False) if slot.format]
            run.intermediates[occurrence] = (
                floats,
                _hardware(next(y for y, fmt in zip(changed, step.formats, strict=True) if fmt)),
            )
            return changed

        outputs = self.graph.evaluate(m, [m.load(x) for x in self._inputs], constants, observer)
        run.outputs = [_hardware(y) for y in outputs]
        return run

    def exact(self) -> Run:
        """A run without rounding: in mpmath, or in hardware floats if the graph is too large."""
        if (
            sum(math.prod(step.shape) for step in self.graph.steps) + sum(map(np.size, self.graph.constants))
            > _MOST_FOR_MPMATH
        ):
            return self.changed(None)
        low, high = exponent_range([Precise().load(x) for x in self._inputs if is_float(x.dtype)])
        with mp.workprec(_EXACT_BITS + _BITS_PER_EXPONENT * (high - low)):
            return self._run(Precise(), None, Run())

    def changed(self, change: Change | None) -> Run:
        """A run in hardware floats, with `change` applied to each step's float results."""
        try:
            return self._run(Float64(extended=self._extended), change, Run())
        except (TypeError, OracleGaveUp):  # Much of SciPy takes no long double.
            if not self._extended:
                raise
            self._extended = False
            return self.changed(change)

    def with_moved_constants(self) -> Run:
        """Each rounded literal is moved by about as much as rounding it may have."""
        m = Float64(extended=self._extended)
        moved = [m.load(x) * (1 + m.numbers(format_of(x.dtype).unit_roundoff)) for x in self.graph.constants]
        return self._run(m, None, Run(), moved)

    def with_reduced_products(self, bits: int, chosen: Any) -> Run:
        """A run in which the `chosen` products round their operands to this many significant bits."""
        run = Run()
        products = [step for step in self.graph.steps if is_product(step)]

        def is_chosen() -> bool:
            # The observer hears of a step only afterwards, so the one under way is the next of its kind.
            done = sum(is_product(step) for step, _ in run.intermediates)
            return products[done % len(products)] in chosen

        return self._run(Float64().summing(_Products(bits, is_chosen)), None, run)


def is_product(step: Step) -> bool:
    return step.primitive in ("dot_general", "conv_general_dilated")
