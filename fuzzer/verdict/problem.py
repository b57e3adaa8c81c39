"""A case and JAX's outputs, laid out by example, with the numbers that set its bound."""

import math
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, TypeVar

import numpy as np

from fuzzer.execution.examples import example_inputs, primal_of
from fuzzer.execution.staging import staged
from fuzzer.execution.transforms import TRANSFORMS, order_of
from fuzzer.model import Case, Evidence, Kind, Verdict
from fuzzer.model.digits import element_text
from fuzzer.ops.record import Bound
from fuzzer.oracle.arithmetic import Float64
from fuzzer.oracle.evaluation import ExactEvaluation, QuickEvaluation
from fuzzer.oracle.numbers import Num, as_text, mp
from fuzzer.oracle.summations import Lengths
from strategies.formats import Array, FloatFormat, format_of, is_float, widen

# By the width of the coarsest format. An 8-bit result has 3 or 4 significant bits, so 16 roundoffs would pass 0.
THRESHOLDS = {8: 4.0, 16: 16.0, 32: 100.0, 64: 100.0}
_SMALL_INTEGER = 256
_MOST_KEPT = 256
E = TypeVar("E")


@dataclass(frozen=True, eq=False)
class Ruling:
    """The verdict on one example. `error` is the absolute error of the element that failed."""

    verdict: Verdict
    reason: str = ""
    kind: Kind | None = None
    ratio: float | None = None
    error: float = math.inf
    evidence: Evidence | None = None
    threshold: float | None = None


class Problem:
    """An example's outputs are one row of elements: all of the first output, then all of the next."""

    _latest: ClassVar[tuple[Case | None, dict[Hashable, Any]]] = (None, {})

    def __init__(self, case: Case, outputs: Sequence[Array], product_roundoff: float | None = None) -> None:
        stage = staged(case.program)
        self.case, self.op, self.split = case, stage.op, stage.meaning.split
        self.kwargs, self.order = dict(case.program.kwargs), order_of(case.program.layers)
        self.outputs = outputs
        results = [format_of(y.dtype) for y in outputs if is_float(y.dtype)]
        operands = [format_of(x.dtype) for x in case.inputs if is_float(x.dtype)]
        self.traced = stage.traced
        coarsest = max(
            [*results, *operands, *(self.traced.formats if self.traced else ())], key=lambda fmt: fmt.unit_roundoff
        )
        self.format = min(results or operands, key=lambda fmt: fmt.max)
        self.bits = max(fmt.bits for fmt in results + operands)
        self.roundoff, self.threshold = coarsest.unit_roundoff, THRESHOLDS[coarsest.bits]
        self.is_narrow = coarsest.bits <= 16
        if product_roundoff and product_roundoff > self.roundoff:
            self.roundoff, self.threshold, self.is_narrow = product_roundoff, THRESHOLDS[16], True
        # XLA accumulates the narrow formats in float32.
        self.sum_roundoff = min(self.roundoff, 2.0**-24)
        self.floor = self.format.smallest_normal if self.flushes(self.format) else self.format.smallest_subnormal
        self.is_exact = self.op.bound is Bound.EXACT and not self.order
        self.is_normwise = self.op.bound is Bound.NORMWISE or bool(self.traced and self.traced.is_normwise)
        if self.order and self.op.normwise_derivative:
            self.is_normwise |= self.op.normwise_derivative(self.split.inputs[0].example_shape, **self.kwargs)
        # A first derivative that our own sweep gives in one pass.
        self.is_swept = self.traced is not None and self.order == 1 and self.split.plain
        constants = self.traced.constants if self.traced else []
        # A literal such as pi arrives rounded, so it counts as an input that may be perturbed.
        self.literal_roundoff = self.threshold * self.roundoff if constants else 0.0
        self.work = sum(x.size for x in constants) + sum(math.prod(x.example_shape) for x in self.split.inputs)
        self.sizes = [math.prod(placement.example_shape) for placement in self.split.outputs]

    def flushes(self, fmt: FloatFormat) -> bool:
        """float16 and float8 are computed in float32, where their subnormals are normal numbers."""
        return fmt.smallest_normal < 1e-30 or self.case.backend == "tpu"

    @property
    def wrt(self) -> int:
        """The operand of the innermost derivative."""
        return next(layer.wrt for layer in self.case.program.layers if TRANSFORMS[layer.name].order)

    @property
    def negligible(self) -> Num:
        return mp.ldexp(self.floor, -10)

    @cached_property
    def got(self) -> Array:
        """One row for each example, in float64 or complex128."""
        rows = [
            Float64().numbers(widen(placement.gather(y))).reshape(self.split.count, size)
            for placement, y, size in zip(self.split.outputs, self.outputs, self.sizes, strict=True)
        ]
        return rows[0] if len(rows) == 1 else np.concatenate(rows, axis=1)

    @cached_property
    def output_of(self) -> Array:
        """For each element of a row, the output that it belongs to."""
        return np.repeat(np.arange(len(self.sizes)), self.sizes)

    @property
    def is_whole_op(self) -> bool:
        """Whether the outputs are the op's own, rather than a view or a derivative."""
        return not self.order and self.case.program.view is None

    @cached_property
    def compared(self) -> Array:
        """The elements of a row that have one right value."""
        if self.is_whole_op and self.op.unique is not None:
            return np.isin(self.output_of, self.op.unique)
        return np.ones(len(self.output_of), bool)

    @cached_property
    def discrete(self) -> Array:
        """The elements of a row that are integers or booleans, which rounding gives no room."""
        return np.array([not is_float(y.dtype) for y in self.outputs])[self.output_of]

    @cached_property
    def movable(self) -> list[int]:
        """The inputs that a perturbation moves: continuous operands, tangents and cotangents."""
        operands = self.case.program.operands
        return [
            index
            for index, x in enumerate(self.case.inputs)
            if is_float(x.dtype) and (index >= len(operands) or self.op.operand(operands[index]).is_continuous)
        ]

    @cached_property
    def stacked(self) -> list[Array]:
        """Each input, with examples along the first axis."""
        return [placement.gather(x) for placement, x in zip(self.split.inputs, self.case.inputs, strict=True)]

    @cached_property
    def summed_terms(self) -> int:
        lengths, quick = Lengths(), QuickEvaluation(self.split.core, self.inputs_of(0))
        quick.at(quick.inputs, None, lengths)
        return lengths.total

    def inputs_of(self, example: int) -> list[Array]:
        return example_inputs(self.case, example)

    def oracle_for(self, example: int) -> ExactEvaluation:
        """With Arb's functions and our sweeps, the quicker. A failure must also stand by mpmath's, and differences."""
        return self.evaluated(
            ("exact", example, self.floor),
            lambda: ExactEvaluation(self.split.core, self.inputs_of(example), self.negligible, arb=True, sweeps=True),
        )

    def evaluated(self, key: Hashable, make: Callable[[], E]) -> E:
        """One evaluation for all the backends that are given these inputs, one after another."""
        case, made = Problem._latest
        if case is None or case.inputs is not self.case.inputs or case.program != self.case.program:
            Problem._latest = (self.case, made := {})
        if key not in made and len(made) < _MOST_KEPT:
            made[key] = make()
        evaluation: E = made.get(key) or make()
        return evaluation

    def calls_of(self, example: int) -> list[dict[str, Array]]:
        """The operands, by name, of each of the op's own examples in this one. A derivative may join several."""
        names = self.case.program.operands
        if self.split.plain:
            return [dict(zip(names, self.inputs_of(example), strict=False))]
        primal = primal_of(self.case)
        own = [placement.index[example] for placement in self.split.inputs[: len(names)]]
        placements = staged(primal.program).meaning.split.inputs
        inside = [
            np.isin(placement.index, index).reshape(len(placement.index), -1).all(1)
            for placement, index in zip(placements, own, strict=True)
        ]
        members = np.flatnonzero(np.all(inside, axis=0)).tolist()
        return [dict(zip(names, example_inputs(primal, member), strict=True)) for member in members]

    def distinct(self, examples: Array) -> tuple[Array, Array]:
        """The positions of one of each set of these examples with equal bits in and out, and each one's set."""
        parts = [x[examples].reshape(len(examples), -1) for x in (*self.stacked, self.got) if x.size]
        rows = np.concatenate([np.ascontiguousarray(part).view(np.uint8) for part in parts], axis=1)
        _, first, sets = np.unique(rows.view(f"V{rows.shape[1]}").ravel(), return_index=True, return_inverse=True)
        return first, sets

    def magnitudes(self, row: Array) -> Array:
        """What each element's error is relative to: its own size, or with a normwise bound its output's."""
        sizes = abs(row)
        if self.is_normwise:
            for output in range(len(self.sizes)):
                own = self.output_of == output
                sizes[..., own] = np.max(sizes[..., own], axis=-1, keepdims=True, initial=0)
        return np.asarray(sizes)

    def needs_equality(self, inputs: Sequence[Array]) -> bool:
        """True for an exact op, and for sums and products of small integers that no order can round."""
        if self.is_exact or self.order or not self.op.integer_exact:
            return self.is_exact
        wide = [widen(x) for x in inputs]
        floats = [x for x in wide if x.dtype.kind in "fc"]
        literals = [np.asarray(value) for value in self.kwargs.values() if isinstance(value, float)]
        if not all(np.all((x == np.round(x)) & (abs(x) <= _SMALL_INTEGER)) for x in floats + literals):
            return False
        # Every partial result is at most the result for the magnitudes; one past any `initial` leaves room for it.
        sizes = [(abs(x.real) + abs(x.imag))[()] if x.dtype.kind in "fc" else x[()] for x in wide]
        largest = max(np.max(abs(y), initial=0) for y in self.split.core(Float64(), sizes))
        return bool(largest + 2 * sum(abs(x) for x in literals) <= 1 / self.roundoff / 2)

    def evidence(
        self, elements: Sequence[tuple[int, int]], exact: Sequence[Num], tolerance: Sequence[Num], **more: Any
    ) -> Evidence:
        """The comparison at these (example, element) pairs, which lie in one output."""
        output = int(self.output_of[elements[0][1]])
        start, index = sum(self.sizes[:output]), self.split.outputs[output].index
        indices = tuple(int(index[example].flat[element - start]) for example, element in elements)
        got = tuple(element_text(self.outputs[output].flat[i]) for i in indices)
        texts = tuple(map(as_text, exact))
        return Evidence(
            more.pop("check", "elements"), got, texts, tuple(map(float, tolerance)), output, indices, **more
        )
