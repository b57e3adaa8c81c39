"""Trace a JAX function into a graph, at the dtypes that it really runs in."""

import warnings
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from typing import Any

import jax
import numpy as np

from fuzzer.errors import EndsTheProgram, Untraceable
from fuzzer.graph.graph import Graph
from fuzzer.graph.loops import mark_steering
from fuzzer.graph.quantisers import mark_quantisers
from fuzzer.graph.steps import Block
from fuzzer.model import Spec
from fuzzer.model.semantics import Reading
from fuzzer.oracle.numbers import OracleGaveUp
from fuzzer.tracing.catalogued import marking_calls
from fuzzer.tracing.guards import guards_in, scale_guards
from fuzzer.tracing.literals import LostLiterals, is_at_an_end
from fuzzer.tracing.reading import Reader
from fuzzer.tracing.roots import marking_roots
from fuzzer.tracing.rules import first_refusal
from fuzzer.tracing.wide_integers import widen_integers
from strategies.formats import is_float

# Everyday literals leave the range of a format that ends below this.
_NARROW = 1e6
# Its value is part of the key of JAX's caches.
_UNCACHED = jax.make_user_context()
_AS_WRITTEN = Reading()


def jaxpr_of(fn: Callable[..., Any], specs: Sequence[Spec], *, x64: bool) -> Any:
    """Raises Untraceable, with the cause."""
    with jax.enable_x64(x64), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        for spec in specs:
            if is_float(spec.dtype) and jax.dtypes.canonicalize_dtype(spec.dtype) != np.dtype(spec.dtype):
                raise Untraceable(f"an input of dtype {spec.dtype} needs x64, which is off")
        try:
            # A new function object, since JAX's cache would not see a change in the globals that `fn` reads.
            return jax.make_jaxpr(lambda *xs: fn(*xs))(*(jax.ShapeDtypeStruct(s.shape, s.dtype) for s in specs))
        except SystemExit as ending:
            raise EndsTheProgram(f"the function ends the program, with sys.exit({ending.code!r})") from None
        except Exception as error:
            raise Untraceable(_why_not(error)) from error


def trace(fn: Callable[..., Any], specs: Sequence[Spec], *, x64: bool, reading: Reading = _AS_WRITTEN) -> Graph:
    """`fn` takes arrays, and returns one or a sequence of them. Raises Untraceable, with the cause."""
    return _graph(fn, specs, x64, reading, marks_roots=False)


def _graph(fn: Callable[..., Any], specs: Sequence[Spec], x64: bool, reading: Reading, *, marks_roots: bool) -> Graph:
    lost = LostLiterals()
    has_marks = reading.defined is None or bool(reading.defined)

    def read() -> tuple[Block, Reader]:
        reader = Reader(x64, reading.defined)
        with (
            lost.watching(),
            marking_calls() if has_marks else nullcontext(),
            marking_roots() if marks_roots else nullcontext(),
        ):
            closed = jaxpr_of(fn, specs, x64=x64)
        with jax.enable_x64(x64), warnings.catch_warnings(action="ignore"):
            return reader.read(closed), reader

    # Jaxprs with marks are cached apart from those that JAX runs.
    with _UNCACHED(("marked", has_marks, marks_roots)) if has_marks or marks_roots else nullcontext():
        block, reader = read()
    if any(is_at_an_end(slot) and slot.format and slot.format.max < _NARROW for slot in block.all_slots()):
        # A jitted function that JAX had traced before made its casts unseen.
        with _UNCACHED(object()):
            block, _ = read()
    mark_quantisers(block)
    mark_steering(block)
    doubt = lost.restore(block)
    if reading.guards != 1:
        scale_guards(block, reading.guards)

    def for_derivatives() -> Graph:
        if reader.no_derivative:
            raise OracleGaveUp(reader.no_derivative)
        return _graph(fn, specs, x64, reading, marks_roots=True).differentiated

    return Graph(
        block,
        has_custom_gradients=reader.has_custom_gradients,
        for_derivatives=for_derivatives if reader.no_derivative or (reader.finds_roots and not marks_roots) else None,
        has_wide_integers=reading.wide_integers and widen_integers(block),
        unsupported=first_refusal(block) or doubt,
        guards=list(guards_in(block).values()),
    )


def _why_not(error: Exception) -> str:
    cause = f"{type(error).__name__}: {str(error).strip().splitlines()[0] if str(error).strip() else 'no message'}"
    if isinstance(error, jax.errors.JAXTypeError | jax.errors.JAXIndexError):
        return f"the function cannot be traced, as jax.jit would also find ({cause})"
    return f"the function raised on arguments of these shapes and dtypes ({cause})"
