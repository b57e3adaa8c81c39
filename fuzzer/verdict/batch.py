"""The inputs and outputs of all the examples that are judged together, and the verdicts on them so far.

Every array has the examples along its first axis. The outputs of one example are flattened and joined into a row, so an
element is known by (row, column). Ten 3x3 eigenproblems, each with 3 values and 9 entries of vectors, give a `got` of
shape (10, 12). The batch also keeps the clock: `attempt` runs the oracle's work within the time limits.
"""

import time
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import TypeVar

import numpy as np

from fuzzer.errors import own_fault
from fuzzer.model import Verdict
from fuzzer.oracle.deadline import time_limit
from fuzzer.oracle.numbers import OracleGaveUp
from fuzzer.verdict import thresholds
from fuzzer.verdict.specification import Specification
from fuzzer.verdict.verdicts import LEFT_OUT, PASS, Effort, Verdicts
from strategies.formats import Array, format_of, is_float, widen

T = TypeVar("T")
# Of more examples than this, a leaf's RMS is taken from a sample.
_MOST_FOR_A_SCALE = 2**16
_TOO_SLOW = "the oracle needed more than"


def robust_rms(values: Array) -> float:
    """The RMS of the finite entries, none counting for more than a few times the median of the nonzero ones."""
    sizes = abs(np.ravel(values))
    sizes = sizes[np.isfinite(sizes)]
    if not sizes.any():
        return 0.0
    median = np.median(sizes[sizes > 0])
    return float(median * np.sqrt(np.mean(np.minimum(sizes / median, thresholds.OUTLIER) ** 2)))


def _has_only_labels(x: Array) -> bool:
    # Its first entry spares a look at all of a model's weights.
    return all(np.isin(widen(part), (0, 1)).all() for part in (x.flat[:1], x))


class Batch:
    """`got` has a row for each example, in float64 or complex128. `verdicts` is filled in as the judge goes."""

    def __init__(self, spec: Specification, inputs: Sequence[Array], outputs: Sequence[Array], effort: Effort) -> None:
        self.spec, self.inputs, self.effort = spec, inputs, effort
        self.count = len(outputs[0])
        self.outputs = [y.reshape(self.count, size) for y, size in zip(outputs, spec.sizes, strict=True)]
        rows = [y.astype(np.complex128 if y.dtype.kind == "c" else np.float64) for y in self.outputs]
        self.got: Array = rows[0] if len(rows) == 1 else np.concatenate(rows, axis=1)
        self.verdicts = Verdicts(self.got)
        self.deadline = time.process_time() + effort.case_seconds
        # Only a sample of its examples is judged alone, so one that takes too long is just left out of that.
        self.is_sampled = False

    def inputs_of(self, example: int) -> list[Array]:
        return [x[example, ...] for x in self.inputs]

    def lanes_of(self, examples: Array) -> list[Array]:
        """The inputs of these examples, which lie along the last axis."""
        return [np.ascontiguousarray(np.moveaxis(x[examples], 0, -1)) for x in self.inputs]

    def outputs_of(self, example: int) -> list[Array]:
        return [y[example].reshape(each.shape) for y, each in zip(self.outputs, self.spec.outputs, strict=True)]

    @cached_property
    def moved(self) -> list[int]:
        """The positions of the inputs that a tolerance perturbs: continuous operands, tangents and cotangents."""
        spec, names = self.spec, self.spec.program.operands
        moved = [
            index
            for index, x in enumerate(self.inputs)
            if is_float(x.dtype)
            and index not in spec.program.exact
            and (index >= len(names) or spec.op.operand(names[index]).is_continuous)
        ]
        if spec.traced is None:
            return moved
        # An op's record says which operands are counts. Of a user's function, labels and masks show by their values.
        operands = [index for index in moved if index < len(names)]
        labels = [index for index in operands if _has_only_labels(self.inputs[index])]
        labels = [index for index in labels if not (spec.order and index == spec.wrt)]
        # Something must be the problem's input: f(1.0) is no function of a label.
        return moved if labels == operands else [index for index in moved if index not in labels]

    @cached_property
    def scales(self) -> Array:
        """For each element, the RMS of its leaf over all the examples. Take it only once `exact` is estimated."""
        scales = np.zeros(self.got.shape[1])
        for leaf in self.spec.leaves:
            values = self.verdicts.exact[:, leaf]
            scales[leaf] = robust_rms(
                values[:: max(1, values.size // _MOST_FOR_A_SCALE)] if len(values) > _MOST_FOR_A_SCALE else values
            )
        # A leaf that is out of range has no scale that would make light of an error.
        return np.fmin(scales, self.spec.per_element(lambda fmt: fmt.max))

    def lacks_digits(self, errors: Array, sizes: Array, laid_out: Callable[[Array], Array]) -> Array:
        """A mask of the errors that leave no right digit of values of these sizes. Two roundings are never too much.

        `laid_out` takes an array with one entry for each column to the layout of `errors`.
        """
        spec = self.spec
        rounding = laid_out(spec.per_element(lambda fmt: 2 * fmt.unit_roundoff)) * sizes
        least = np.maximum(sizes, laid_out(self.scales)) * thresholds.NO_DIGIT
        is_rounding = errors <= rounding + laid_out(spec.per_element(lambda fmt: fmt.smallest_subnormal))
        return np.asarray((errors > least) & ~is_rounding)

    def subnormals(self, x: Array) -> Array:
        """Which elements of an input this backend may flush."""
        if not is_float(x.dtype) or not self.spec.flushes(fmt := format_of(x.dtype)):
            return np.zeros(x.shape, bool)
        if fmt.is_complex:
            return np.asarray(self.subnormals(x.real) | self.subnormals(x.imag))
        sizes = abs(x if fmt.bits >= 32 else widen(x))
        return np.asarray((sizes < fmt.smallest_normal) & (sizes > 0))

    def distinct(self, examples: Array) -> tuple[Array, Array]:
        """Group these examples by the bits of their inputs and outputs.

        Returns the position in `examples` of one member of each group, and the group of each example. For examples a,
        b, a that is [0, 1] and [0, 1, 0], if a sorts before b.
        """
        parts = [x[examples].reshape(len(examples), -1) for x in (*self.inputs, *self.outputs) if x.size]
        rows = np.concatenate([np.ascontiguousarray(part).view(np.uint8) for part in parts], axis=1)
        _, first, sets = np.unique(rows.view(f"V{rows.shape[1]}").ravel(), return_index=True, return_inverse=True)
        return first, sets

    def attempt(self, work: Callable[[], T], seconds: float | None = None) -> T | str:
        """Run some work of the oracle's within the time limits. Returns its result, or a string that says why not."""
        try:
            if time.process_time() > self.deadline:
                raise TimeoutError(f"{_TOO_SLOW} {self.effort.case_seconds:g} s")
            with time_limit(seconds or self.effort.example_seconds):
                return work()
        except (OracleGaveUp, TimeoutError) as error:
            return str(error)
        except Exception as error:
            return own_fault(error)

    def or_unchecked(self, example: int, work: Callable[[], object]) -> None:
        """If the oracle gives up on this work, the example's elements that have no verdict yet are unchecked."""
        if isinstance(reason := self.attempt(work), str):
            if self.is_sampled and reason.startswith(_TOO_SLOW) and np.any(self.verdicts.ranks == PASS):
                return
            self.verdicts.mark((example, self.verdicts.ranks[example] == LEFT_OUT), Verdict.UNCHECKED, reason)
