"""One target on one set of inputs: its exact results, and its errors however it is run."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from fuzzer.checking.checker import Checker
from fuzzer.errors import UsageError
from fuzzer.execution.cases import CallOptions, case_for
from fuzzer.execution.staging import staged
from fuzzer.execution.transforms import TRANSFORMS
from fuzzer.measurement.arguments import Bound
from fuzzer.measurement.constants import differs_only_in_rounding
from fuzzer.measurement.rows import Row, Spacing, errors_of
from fuzzer.measurement.truth import Truth
from fuzzer.model import Case, Program
from fuzzer.model.program import stack_text
from fuzzer.oracle.numbers import OracleGaveUp
from strategies.formats import Array, format_of, is_float, widen

Calls = Sequence[Sequence[Array]]

# Every format holds these exactly. All ones would not do: softmax's derivative along them is 0.
_DIRECTIONS = (-1.75, -1.5, -1.25, -1, 1, 1.25, 1.5, 1.75)


class NotRun(Exception):
    """JAX gave no result to measure."""


class Trial:
    """`stack` has the derivatives alone. Transforms that keep the meaning share the inputs and the exact results."""

    def __init__(self, drawn: Sequence[Bound], stored: Sequence[Bound], stack: Sequence[str], seed: int) -> None:
        self._call, op, self._count = stored[0], stored[0].target.op, len(stored[0].operands)
        # grad wants a scalar, so the derivative of an elementwise op is mapped over its operands' axes.
        wants_scalars = op.is_elementwise and any(not TRANSFORMS[name].takes for name in stack)
        self._lanes = ("vmap",) * self._call.operands[0].ndim if wants_scalars else ()
        self.program = self._case(stack, self._call).program
        stage, rng = staged(self.program), np.random.default_rng(seed)
        self.unsupported = stage.semantics.unchecked
        extra = self.program.inputs[self._count :]
        directions = [[np.asarray(rng.choice(_DIRECTIONS, s.shape)).astype(s.dtype) for s in extra] for _ in stored]
        self._drawn = [[*call.operands, *more] for call, more in zip(drawn, directions, strict=True)]
        # The program narrows NumPy's 64-bit integers, as JAX does.
        self._stored = [
            [x.astype(s.dtype, copy=False) for x, s in zip([*call.operands, *more], self.program.inputs, strict=True)]
            for call, more in zip(stored, directions, strict=True)
        ]
        self.shapes = [y.shape for y in stage.meaning.split.outputs]
        unique = op.unique if self.program.view is None and not stack else None
        self._kept = [
            k
            for k, name in enumerate(stage.meaning.dtypes)
            if name != "int" and is_float(name) and (unique is None or k in unique) and 0 not in self.shapes[k]
        ]
        if not self._kept:
            raise UsageError(f"{op.name} has no floating-point result with one right value, so no error to measure")
        lengths = [math.prod(shape) for shape in self.shapes]
        self._columns = np.flatnonzero(np.repeat([k in self._kept for k in range(len(lengths))], lengths))
        self.spacing = Spacing(
            [format_of(stage.meaning.dtypes[k]) for k in self._kept], [lengths[k] for k in self._kept]
        )
        meant = self._as_written(stack, drawn[0])
        self.has_rounded_constants, self._meant = meant is None, meant or self.program
        self.truths: tuple[Truth, Truth] | None = None
        self.problem: str | None = None

    def _case(self, stack: Sequence[str], call: Bound) -> Case:
        last = max((at + 1 for at, name in enumerate(stack) if TRANSFORMS[name].order), default=0)
        transform = stack_text([*stack[:last], *self._lanes, *stack[last:]])
        return case_for(call.target, call.operands, call.kwargs, CallOptions(transform, call.wrt))

    def _as_written(self, stack: Sequence[str], drawn: Bound) -> Program | None:
        graph = staged(self.program).graph
        if graph is None:
            return self.program
        try:
            wide = self._case(stack, drawn).program
        except UsageError:
            return None
        return wide if differs_only_in_rounding(staged(wide).graph, graph) else None

    def find_truths(self, seconds: float, rival: "Trial | None") -> None:
        """At the stored inputs, and at the drawn ones."""

        def truth(calls: Calls, index: int) -> Truth:
            own = Truth(self._meant, calls, self._columns, self.spacing, seconds)
            theirs = rival.truths[index] if rival and rival.truths and rival.shapes == self.shapes else None
            alike = rival is not None and rival.spacing.formats == self.spacing.formats
            return theirs if theirs and alike and own.matches(theirs) else own

        try:
            if self.unsupported:
                raise OracleGaveUp(self.unsupported)
            stored = truth(self._stored, 0)
            pairs = zip(itertools.chain(*self._drawn), itertools.chain(*self._stored), strict=True)
            is_rounded = not all(np.array_equal(widen(x), widen(y), equal_nan=True) for x, y in pairs)
            self.truths = stored, truth(self._drawn, 1) if is_rounded else stored
        except (OracleGaveUp, TimeoutError) as error:
            self.problem = f"no reference: {error}"

    def results(self, checker: Checker, stack: Sequence[str], backend: str) -> Array:
        """A row for each call. Under a batching transform, the calls are the batch."""
        depth = sum(bool(TRANSFORMS[name].batches) for name in stack)
        batch = (len(self._stored), *(1,) * (depth - 1)) if depth else ()
        calls = self._stored
        if depth:
            calls = [[np.stack(xs).reshape(batch + xs[0].shape) for xs in zip(*calls, strict=True)]]
        program = self._case(stack, self._call._replace(operands=calls[0][: self._count])).program
        if [y.shape for y in staged(program).meaning.split.outputs] != [batch + shape for shape in self.shapes]:
            raise UsageError(f"{stack_text(stack)} mixes the members of its batch; put the batch outermost")
        rows = []
        for inputs in calls:
            outcome = checker.run(Case(program, tuple(inputs), backend))
            if outcome.problem:
                raise NotRun(f"JAX gave no result: {outcome.message}")
            if (shapes := [y.shape for y in outcome.outputs]) != [batch + shape for shape in self.shapes]:
                raise NotRun(f"JAX's result has the wrong shape: {shapes}")
            rows.append(np.hstack([widen(outcome.outputs[k]).reshape(math.prod(batch), -1) for k in self._kept]))
        return np.vstack(rows)

    def confirm(self, got: Array) -> None:
        try:
            for truth in dict.fromkeys(self.truths or ()):
                truth.confirm(got)
        except (OracleGaveUp, TimeoutError) as error:
            self.truths, self.problem = None, f"no reference: {error}"

    def measured(self, row: Row, got: Array, rivals: Sequence["Trial"]) -> Row:
        """Rivals are measured on the same elements, also where mpmath could do only some for one of them."""
        names = "+".join(dict.fromkeys(fmt.name for fmt in self.spacing.formats))
        row = replace(row, nonfinite=float(np.mean(~np.isfinite(got))), result_dtype=names)
        if self.truths is None:
            return replace(row, problem=self.problem)
        stored, drawn = self.truths
        masks = [truth.known for trial in (self, *rivals) for truth in trial.truths or ()]
        known = np.all([mask for mask in masks if mask.shape == got.shape], axis=0)
        counted = known & np.isfinite(got) & np.isfinite(stored.high) & np.isfinite(drawn.high)
        avoidable = ~np.isfinite(got) & (abs(stored.high) <= self.spacing.largest)
        rounding = stored.high - drawn.high + (stored.low - drawn.low)
        return replace(
            row,
            op=errors_of(got - stored.high - stored.low, stored.high, self.spacing, counted),
            input_rounding=errors_of(rounding, drawn.high, self.spacing, counted),
            total=errors_of(got - drawn.high - drawn.low, drawn.high, self.spacing, counted),
            values=int(counted.sum()),
            avoidable_nonfinite=float(np.mean(avoidable[known])),
            reference=" and ".join(dict.fromkeys([stored.source, drawn.source])),
            problem=None if counted.any() or avoidable[known].any() else "no exact result is finite in this dtype",
        )
