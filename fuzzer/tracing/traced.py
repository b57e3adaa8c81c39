"""A JAX function, traced once at the dtypes that it really runs in, and then evaluated over any arithmetic."""

import math
import warnings
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from functools import cached_property
from typing import Any

import jax
import numpy as np

from fuzzer.errors import UsageError
from fuzzer.model import Spec
from fuzzer.oracle.arithmetic import Arithmetic, Float64
from fuzzer.oracle.numbers import Num, OracleGaveUp
from fuzzer.oracle.operations import Rounding
from fuzzer.tracing.arrays import conformed
from fuzzer.tracing.catalogued import calls_an_op, deviates, marking_calls
from fuzzer.tracing.constants import Constants
from fuzzer.tracing.differences import by_differences
from fuzzer.tracing.guards import guards_in, scale_guards
from fuzzer.tracing.literals import LostLiterals, is_at_an_end
from fuzzer.tracing.machine import Machine, Observer
from fuzzer.tracing.reading import Reader
from fuzzer.tracing.rules import first_refusal
from fuzzer.tracing.steps import Block, Step
from fuzzer.tracing.tape import Active, Tape, Value
from fuzzer.tracing.wide_integers import widen_integers
from strategies.formats import Array, FloatFormat, is_float

# Everyday literals leave the range of a format that ends below this.
_NARROW = 1e6
# Its value is part of the key of JAX's caches.
_UNCACHED = jax.make_user_context()
_TYPICAL_ITERATIONS = 10
# So many terms of a matrix product cost as much as one number elsewhere.
_TERMS_FOR_ONE = 32


@contextmanager
def _computing_in(m: Arithmetic) -> Iterator[None]:
    try:
        with np.errstate(all="ignore"):
            yield
    except TypeError as error:
        # LAPACK and most of SciPy's functions refuse long doubles.
        if m.numbers(0).dtype in (np.float64, object):
            raise
        raise OracleGaveUp(f"a step has no form in extended precision: {error}") from error


def _is_iterative_solve(step: Step) -> bool:
    inner = (each for block in step.blocks for each in block.all_steps())
    return step.primitive == "custom_linear_solve" and any(each.primitive == "while" for each in inner)


def _terms(step: Step) -> int:
    """About how many each result of a sum or a contraction has."""
    sizes, results = [math.prod(slot.shape) for slot in step.operands], max(math.prod(step.shape), 1)
    if step.operation.rounding is Rounding.CONTRACTION:
        return math.isqrt(math.prod(sizes) // results)
    if step.primitive == "cumsum":
        return int(step.shape[step.params["axis"]])
    return max(sizes) // results if step.operation.rounding is Rounding.SUM else 0


def _cost(block: Block) -> int:
    """About how many numbers one evaluation computes. A step costs a few even if it has none."""
    total = 0
    for step in block.steps:
        size = math.prod(step.shape)
        repeats = (
            step.params["length"]
            if step.primitive == "scan"
            else _TYPICAL_ITERATIONS
            if step.primitive == "while"
            else 1
        )
        total += repeats * sum(map(_cost, step.blocks)) + 4 + size * step.rounds + size * _terms(step) // _TERMS_FOR_ONE
    return total


class Traced:
    """Inputs are as from `m.load`. Results are ndarrays, of rank 0 for scalars, and may be read-only views.

    `constants`, where given, replaces the attribute of that name with numbers of the arithmetic.
    """

    def __init__(
        self, block: Block, *, has_custom_gradients: bool, has_wide_integers: bool = False, doubt: str | None = None
    ) -> None:
        self._block = block
        self._constants = Constants(block.all_slots())
        self.steps: tuple[Step, ...] = tuple(block.all_steps())
        self.inputs = tuple(block.inputs)
        self.outputs = tuple(Spec(slot.shape, str(slot.dtype)) for slot in block.outputs)
        self.constants: list[Array] = self._constants.inexact
        self.has_custom_gradients = has_custom_gradients
        self.has_wide_integers = has_wide_integers
        self.solves_iteratively = any(map(_is_iterative_solve, self.steps))
        # An iterative solver's residual is held too, so that differences see the solution and not the iteration.
        self.holds = self.solves_iteratively or any(step.primitive == "stop_gradient" for step in self.steps)
        reduced = (step.operation.format for step in self.steps if step.primitive == "reduce_precision")
        passed = [*(slot.format for slot in block.all_slots() if slot.varies), *reduced]
        self.formats: tuple[FloatFormat, ...] = tuple(dict.fromkeys(filter(None, passed)))
        self.unsupported = first_refusal(block) or doubt
        self.guards = list(guards_in(block).values())
        self.cost = (
            _cost(block) + sum(math.prod(slot.shape) for slot in block.inputs) + sum(x.size for x in self.constants)
        )
        # One sum may follow another, so their lengths add up.
        self.longest_sum = sum(map(_terms, self.steps))
        differenced = (step for step in self.steps if step.rule and step.rule.linearise is by_differences)
        self.differenced = sum(math.prod(slot.shape) for step in differenced for slot in step.operands if slot.varies)

    @cached_property
    def calls_an_op(self) -> bool:
        return calls_an_op(self.steps)

    def deviating_calls(self, inputs: Sequence[Array]) -> set[int]:
        """For a trace that kept its marks: the calls whose formulas differ from their definitions at these inputs."""
        found, m = set(), Float64()

        def observer(step: Step, operands: Sequence[Array], results: Sequence[Array]) -> Sequence[Array]:
            if "call" in step.params and step.params["call"] not in found and deviates(step, operands):
                found.add(step.params["call"])
            return results

        self.evaluate(m, [m.load(x) for x in inputs], observer=observer)
        return found

    def _loaded(self, m: Arithmetic, inputs: Sequence[Num]) -> list[Array]:
        if self.unsupported:
            raise OracleGaveUp(self.unsupported)
        return [conformed(m, slot, x) for slot, x in zip(self._block.inputs, inputs, strict=True)]

    def evaluate(
        self,
        m: Arithmetic,
        inputs: Sequence[Num],
        constants: Sequence[Num] | None = None,
        observer: Observer | None = None,
    ) -> tuple[Array, ...]:
        """`observer(step, operands, results)` follows each first-order step with a float result, and returns those."""
        with _computing_in(m):
            arrays = self._loaded(m, inputs)
            return tuple(Machine(m, self._constants.load(m, constants), observer).run_plainly(self._block, arrays))

    def _taped(
        self, m: Arithmetic, inputs: Sequence[Num], wrt: int, constants: Sequence[Num] | None
    ) -> tuple[Tape, Active, list[Value]]:
        arrays, slot, tape = self._loaded(m, inputs), self._block.inputs[wrt], Tape(m)
        if slot.format is None:
            raise UsageError(f"input {wrt} has dtype {slot.dtype}, so there is no derivative with respect to it")
        start = Active(arrays[wrt], slot.is_complex)
        machine = Machine(m, self._constants.load(m, constants), tape=tape)
        return tape, start, machine.run(self._block, [*arrays[:wrt], start, *arrays[wrt + 1 :]])

    def pushforward(
        self, m: Arithmetic, inputs: Sequence[Num], wrt: int, tangent: Num, constants: Sequence[Num] | None = None
    ) -> tuple[Array, ...]:
        """Each output's tangent; zeros for integers and booleans."""
        with _computing_in(m):
            tape, start, ends = self._taped(m, inputs, wrt, constants)
            pairs = zip(self._block.outputs, tape.forward(start, tangent, ends), strict=True)
            return tuple(conformed(m, slot, change) if slot.format else change for slot, change in pairs)

    def pullback(
        self,
        m: Arithmetic,
        inputs: Sequence[Num],
        wrt: int,
        cotangents: Sequence[Num],
        constants: Sequence[Num] | None = None,
    ) -> Array:
        """The transpose of `pushforward` under the pairing Re(cotangent * tangent). A cotangent may be None."""
        with _computing_in(m):
            tape, start, ends = self._taped(m, inputs, wrt, constants)
            return conformed(m, self._block.inputs[wrt], tape.backward(start, ends, cotangents))


def trace(
    fn: Callable[..., Any],
    specs: Sequence[Spec],
    *,
    x64: bool,
    guards: float = 1,
    defined: Collection[int] | None = (),
    wide_integers: bool = False,
) -> Traced:
    """`fn` takes arrays, and returns one or a sequence of them.

    Its guards are scaled by `guards`. The `defined` calls of catalogued ops, by number, get their definitions; with
    None all are marked, for `deviating_calls` to find those numbers.
    """
    lost, has_marks = LostLiterals(), defined is None or bool(defined)

    def read() -> tuple[Block, bool]:
        reader = Reader(x64, defined)
        try:
            with lost.watching(), marking_calls() if has_marks else nullcontext():
                # A new function object, since JAX's cache would not see a change in the globals that `fn` reads.
                closed = jax.make_jaxpr(lambda *xs: fn(*xs))(*(jax.ShapeDtypeStruct(s.shape, s.dtype) for s in specs))
        except Exception as error:
            raise UsageError(_why_not(error)) from error
        return reader.read(closed), reader.has_custom_gradients

    with jax.enable_x64(x64), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        for spec in specs:
            if is_float(spec.dtype) and jax.dtypes.canonicalize_dtype(spec.dtype) != np.dtype(spec.dtype):
                raise UsageError(f"an input of dtype {spec.dtype} needs x64, which is off")
        # Jaxprs with marks are cached apart from those that JAX runs.
        with _UNCACHED("marked") if has_marks else nullcontext():
            block, has_custom_gradients = read()
        if any(is_at_an_end(slot) and slot.format and slot.format.max < _NARROW for slot in block.all_slots()):
            # A jitted function that JAX had traced before made its casts unseen.
            with _UNCACHED(object()):
                block, _ = read()
    doubt = lost.restore(block)
    if guards != 1:
        scale_guards(block, guards)
    is_wide = wide_integers and widen_integers(block)
    return Traced(block, has_custom_gradients=has_custom_gradients, has_wide_integers=is_wide, doubt=doubt)


def _why_not(error: Exception) -> str:
    cause = f"{type(error).__name__}: {str(error).strip().splitlines()[0] if str(error).strip() else 'no message'}"
    if isinstance(error, jax.errors.JAXTypeError | jax.errors.JAXIndexError):
        return f"the function cannot be traced, as jax.jit would also find ({cause})"
    return f"the function raised on arguments of these shapes and dtypes ({cause})"
