"""A JAX function, traced once at the dtypes that it really runs in, and then evaluated over any arithmetic."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import jax
import numpy as np

from fuzzer.errors import UsageError
from fuzzer.model import Spec
from fuzzer.oracle.arithmetic import Arithmetic
from fuzzer.oracle.numbers import Num, OracleGaveUp
from fuzzer.tracing.arrays import conformed
from fuzzer.tracing.constants import Constants
from fuzzer.tracing.literals import LostLiterals, is_at_an_end
from fuzzer.tracing.machine import Machine, Observer
from fuzzer.tracing.reading import Reader
from fuzzer.tracing.rules import first_refusal
from fuzzer.tracing.rules.conversions import emulated_format
from fuzzer.tracing.steps import Block, Step
from fuzzer.tracing.tape import Active, Tape, Value
from strategies.formats import Array, FloatFormat, is_float

# Everyday literals leave the range of a format that ends below this.
_NARROW = 1e6
# Its value is part of the key of JAX's caches.
_UNCACHED = jax.make_user_context()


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


def _holds(step: Step) -> bool:
    """An iterative solver's residual is held too, so that differences see the solution and not the iteration."""
    if step.primitive == "custom_linear_solve":
        return any(inner.primitive == "while" for block in step.blocks for inner in block.all_steps())
    return step.primitive == "stop_gradient"


class Traced:
    """Inputs are as from `m.load`. Results are ndarrays, of rank 0 for scalars, and may be read-only views.

    `constants`, where given, replaces the attribute of that name with numbers of the arithmetic.
    """

    def __init__(self, block: Block, *, has_custom_gradients: bool, doubt: str | None = None) -> None:
        self._block = block
        self._constants = Constants(block.all_slots())
        self.steps: tuple[Step, ...] = tuple(block.all_steps())
        self.inputs = tuple(block.inputs)
        self.outputs = tuple(Spec(slot.shape, str(slot.dtype)) for slot in block.outputs)
        self.constants: list[Array] = self._constants.inexact
        self.has_custom_gradients = has_custom_gradients
        self.holds = any(map(_holds, self.steps))
        self.is_normwise = any(
            step.primitive == "custom_linear_solve" or (step.rule is not None and step.rule.normwise)
            for step in self.steps
        )
        passed = [*(slot.format for slot in block.all_slots() if slot.varies), *map(emulated_format, self.steps)]
        self.formats: tuple[FloatFormat, ...] = tuple(dict.fromkeys(filter(None, passed)))
        self.unsupported = first_refusal(block) or doubt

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


def trace(fn: Callable[..., Any], specs: Sequence[Spec], *, x64: bool) -> Traced:
    """`fn` takes arrays, and returns one or a sequence of them."""
    reader, lost = Reader(x64), LostLiterals()

    def read() -> Block:
        try:
            with lost.watching():
                # A new function object, since JAX's cache would not see a change in the globals that `fn` reads.
                closed = jax.make_jaxpr(lambda *xs: fn(*xs))(*(jax.ShapeDtypeStruct(s.shape, s.dtype) for s in specs))
        except Exception as error:
            raise UsageError(_why_not(error)) from error
        return reader.read(closed)

    with jax.enable_x64(x64), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        for spec in specs:
            if is_float(spec.dtype) and jax.dtypes.canonicalize_dtype(spec.dtype) != np.dtype(spec.dtype):
                raise UsageError(f"an input of dtype {spec.dtype} needs x64, which is off")
        block = read()
        if any(is_at_an_end(slot) and slot.format and slot.format.max < _NARROW for slot in block.all_slots()):
            # A jitted function that JAX had traced before made its casts unseen.
            with _UNCACHED(object()):
                block = read()
    return Traced(block, has_custom_gradients=reader.has_custom_gradients, doubt=lost.restore(block))


def _why_not(error: Exception) -> str:
    cause = f"{type(error).__name__}: {str(error).strip().splitlines()[0] if str(error).strip() else 'no message'}"
    if isinstance(error, jax.errors.JAXTypeError | jax.errors.JAXIndexError):
        return f"the function cannot be traced, as jax.jit would also find ({cause})"
    return f"the function raised on arguments of these shapes and dtypes ({cause})"
