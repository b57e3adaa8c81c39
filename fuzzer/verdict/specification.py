"""What one example of a program should compute, and what is known of how it is computed.

This is all that the judge knows of a program. `fuzzer.checking.specifications` builds it, once for all the inputs that
the program gets. There are two kinds. A catalogued op is a black box: it has only its mathematical definition. A user's
function or a generated program also has a `TracedProgram`, whose steps can be followed one by one, and `spec.traced` is
how the judge tells them apart.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from fuzzer.graph.graph import Graph
from fuzzer.model import Program, Spec
from fuzzer.model.semantics import Particulars
from fuzzer.ops.record import Bound, Op
from fuzzer.oracle.numbers import Num, mp, to_hardware
from fuzzer.oracle.references import Reference
from fuzzer.verdict import thresholds
from strategies.formats import FORMATS, Array, FloatFormat, format_of, is_float

# Numbers that an evaluation computes, and for the plain call of an op, its inputs.
_LARGE, _LARGE_CALL = 20_000, 1024


@dataclass(frozen=True, eq=False)
class TracedProgram:
    """What the judge knows of a target whose steps it can follow. A catalogued op is a black box, and has none."""

    # The transformed function as JAX runs it, derivative rules and all. None if it cannot be followed.
    written: Reference | None
    # The formats that its values pass through, and how many numbers one evaluation computes.
    formats: tuple[FloatFormat, ...]
    cost: int
    # The number of terms of its longest sum.
    longest_sum: int
    # Whether the outputs came from running `written`, so that its derivative rules are to be tested.
    was_run: bool = True
    # If it has guards such as `finfo.eps`: its meaning without them, and with them doubled.
    unguarded: Reference | None = None
    reguarded: Reference | None = None
    # The reference is the one without guards.
    lacks_guards: bool = False
    # The reference computes with integers that do not wrap around.
    has_wide_integers: bool = False
    # A step such as lgamma, which is worth many roundings.
    has_special_functions: bool = False
    # The meaning is another function's, so `written` may differ from it even without rounding.
    has_reference: bool = False
    # It rounds to whole numbers where its reference does not.
    is_quantised: bool = False
    # The steps of `written`, for one example.
    graph: Graph | None = None
    # From the stacked inputs of many examples: the specification of them all as one, if there is any.
    together: Callable[[Sequence[Array]], "Specification | None"] | None = None


@dataclass(frozen=True, eq=False)
class Specification:
    """`reference` takes one example's `inputs` and gives its `outputs`, in any arithmetic.

    The elements of an example's outputs form one row: all of the first output, then all of the next. Properties
    that describe elements are arrays along that row. An output's dtype may be "int", for any integer type.
    """

    program: Program
    reference: Reference
    inputs: tuple[Spec, ...]
    outputs: tuple[Spec, ...]
    # The op without transforms, and the inputs of each call of it within one example.
    primal: Reference
    calls: Callable[[Sequence[Array]], Iterator[Sequence[Array]]]
    traced: TracedProgram | None = None
    # The operand of the innermost derivative, and whether the result is a slope along a tangent.
    wrt: int = 0
    has_tangent: bool = False
    # The sizes of the leaves of the caller's pytree, if one output holds several.
    leaf_sizes: tuple[int, ...] = ()
    # Of the backend: its release of JAX, whether it flushes 16-bit subnormals too, and a roundoff that it is granted.
    release: tuple[int, ...] = ()
    flushes_every_format: bool = False
    granted_roundoff: float = 0.0
    # What is known of the inputs at hand, for a batch of one example.
    particulars: Particulars = field(default_factory=Particulars)

    @property
    def op(self) -> Op:
        return self.program.target.op

    @property
    def asks_inputs(self) -> bool:
        """Whether question B is asked. If not, A allows for a compiler that regroups the program's steps."""
        return self.program.target.promises_accuracy

    @property
    def is_adaptive(self) -> bool:
        """Whether it has a solver that picks its own steps, or when to stop."""
        return bool(self.traced and self.traced.graph and self.traced.graph.is_adaptive)

    @property
    def order(self) -> int:
        """How many derivatives are taken: 0 for a value."""
        return self.reference.order

    @cached_property
    def kwargs(self) -> dict[str, Any]:
        return dict(self.program.kwargs)

    @cached_property
    def sizes(self) -> list[int]:
        """The number of elements in each output."""
        return [math.prod(output.shape) for output in self.outputs]

    @cached_property
    def output_of(self) -> Array:
        """For each element, the output that it is in."""
        return np.repeat(np.arange(len(self.sizes)), self.sizes)

    @cached_property
    def leaf_of(self) -> Array:
        """For each element, the leaf of the caller's pytree that it is in."""
        if not self.leaf_sizes:
            return self.output_of
        # The leaves were joined along the last axis, and a batch may lie around that.
        return np.resize(np.repeat(np.arange(len(self.leaf_sizes)), self.leaf_sizes), sum(self.sizes))

    @cached_property
    def leaves(self) -> list[Array]:
        """The elements of each leaf."""
        counts = np.bincount(self.leaf_of, minlength=len(self.leaf_sizes or self.sizes))
        return np.split(np.argsort(self.leaf_of, kind="stable"), np.cumsum(counts)[:-1])

    @cached_property
    def formats(self) -> list[FloatFormat | None]:
        """The format of each output, or None for integers and booleans."""
        return [FORMATS.get(output.dtype) for output in self.outputs]

    @cached_property
    def format(self) -> FloatFormat:
        """The format with the least range among the results, or the program's own if they are all integers."""
        return min(filter(None, self.formats), key=lambda fmt: fmt.max, default=self.program.format)

    @cached_property
    def _stored_formats(self) -> list[FloatFormat]:
        inputs = [format_of(spec.dtype) for spec in self.inputs if is_float(spec.dtype)]
        return [self.format, *inputs, *filter(None, self.formats)]

    @cached_property
    def all_formats(self) -> list[FloatFormat]:
        """Every format that a number is rounded to. An argument that a traced function never uses has no say."""
        return [self.format, *filter(None, self.formats), *self.traced.formats] if self.traced else self._stored_formats

    @cached_property
    def coarsest(self) -> FloatFormat:
        """The format with the largest roundoff. A black box may compute in the dtype of any operand."""
        return max(self.all_formats, key=lambda fmt: fmt.unit_roundoff)

    @cached_property
    def bits(self) -> int:
        """The width of the widest input or output format."""
        return max(fmt.bits for fmt in self._stored_formats)

    def per_element(self, value: Callable[[FloatFormat], Any], otherwise: Any = 0.0) -> Array:
        """A property of each element's format, or `otherwise` for an integer."""
        return np.repeat([value(fmt) if fmt else otherwise for fmt in self.formats], self.sizes)

    @cached_property
    def discrete(self) -> Array:
        """Integers and booleans, which rounding gives no room."""
        return self.per_element(lambda _: False, True).astype(bool)

    @property
    def is_whole_op(self) -> bool:
        """Whether the outputs are the op's own, rather than a view or a derivative."""
        return not self.order and self.program.view is None

    @cached_property
    def compared(self) -> Array:
        """The elements that have one right value. The others are judged by residuals."""
        if self.is_whole_op and self.op.unique is not None:
            return np.isin(self.output_of, self.op.unique)
        return np.ones(len(self.output_of), bool)

    @property
    def is_exact(self) -> bool:
        """Whether the results must equal the exact values, rounded once."""
        if self.particulars.is_exact:
            return not self.granted_roundoff
        return self.op.bound is Bound.EXACT and not self.order

    @cached_property
    def is_normwise(self) -> bool:
        """Whether an error is relative to the size of its whole output, as in linear algebra, and not its element's."""
        if (
            self.order
            and self.op.normwise_derivative
            and self.op.normwise_derivative(self.inputs[0].shape, **self.kwargs)
        ):
            return True
        return self.op.bound is Bound.NORMWISE

    @property
    def is_routine(self) -> bool:
        """A special function or a distribution: no one rounding, but a series or a long formula. Or it calls one."""
        return self.traced.has_special_functions if self.traced else self.op.family.startswith(("special", "stats"))

    @cached_property
    def cost(self) -> int:
        """About how many numbers one evaluation of the function computes, without its derivative."""
        return self.traced.cost if self.traced else sum(math.prod(spec.shape) for spec in self.inputs)

    @cached_property
    def passes(self) -> int:
        """About how many evaluations of the function it takes to get all of one example's results."""
        differenced = self.order - self.reference.swept_orders
        if differenced and not self.has_tangent and not self.traced:
            return int(2**self.order * max(math.prod(self.inputs[self.wrt].shape), 1))
        return int((4 if self.traced else 2) ** self.order)

    @property
    def is_large(self) -> bool:
        """Too large for mpmath to work out an example's tolerances."""
        return self.cost * self.passes > (_LARGE if self.traced or self.order else _LARGE_CALL)

    def flushes(self, fmt: FloatFormat) -> bool:
        """Whether the backend may take this format's subnormals as zero.

        On a CPU, float16 and float8 are computed in float32, where their subnormals are normal numbers.
        """
        return fmt.smallest_normal <= FORMATS["float32"].smallest_normal or self.flushes_every_format

    @property
    def negligible(self) -> Num:
        """No output can tell a number below this from zero."""
        return mp.ldexp(min(fmt.smallest_subnormal for fmt in self._stored_formats), -10)

    @cached_property
    def least_change(self) -> np.longdouble:
        """`negligible` as a long double, since for float64 it is too small for a float."""
        return np.longdouble(to_hardware(np.array([self.negligible], object))[0])

    def _allowance(self, fmt: FloatFormat, limits: dict[int, float]) -> float:
        own = fmt if self.traced else self.coarsest
        # Reduced precision has an effect only on float32. An op in float64 has a grant only by naming an algorithm.
        granted = 0 if self.traced and fmt.bits == 64 else self.granted_roundoff
        return max(limits[own.bits] * own.unit_roundoff, limits[16] * granted)

    @cached_property
    def step_limits(self) -> dict[int, float]:
        """The roundoffs that question A allows, by a format's width.

        A special function or a second derivative has many hidden steps, so it is held only to question B's limit.
        """
        if self.traced:
            return thresholds.STEP_LIMIT
        return thresholds.INPUT_LIMIT if self.is_routine or self.order > 1 else thresholds.OP_LIMIT

    def margin(self, *, typical: bool = False) -> float:
        """How many times its limit a failure of question A alone may be, and still be marginal."""
        bits = self.coarsest.bits
        if self.is_normwise:
            # Such an op promises no more than B allows. A is an estimate of what its usual algorithms do.
            return math.inf
        limit = self.step_limits[bits] * (thresholds.TYPICAL_SHARE if typical else 1)
        clear = (thresholds.CLEAR_TYPICAL_LIMIT if typical else thresholds.CLEAR_LIMIT)[bits]
        return max(clear / limit, thresholds.LEAST_MARGIN if self.step_limits is thresholds.INPUT_LIMIT else 1)

    def step_allowance(self, fmt: FloatFormat) -> float:
        """The relative error that question A allows one rounding to this format."""
        return self._allowance(fmt, self.step_limits)

    def input_allowance(self, fmt: FloatFormat) -> float:
        """The relative move that question B allows a number of this format."""
        return self._allowance(fmt, thresholds.INPUT_LIMIT)
