"""Calls of catalogued ops inside a user's function, which keep the catalogue's definition.

A jaxpr holds JAX's formula for such a call. Evaluated exactly, that is nearly always the op itself, and it has
derivative sweeps, so it stays. But a formula can be wrong even in exact arithmetic, and would then be its own
reference. So the calls are marked, each is compared with its definition at the inputs at hand, and those that
deviate are replaced by it.

A jaxpr does not say where a call began, nor with which keywords, and a user may have imported the op under any name.
So the calls are seen as Python makes them, through its hook for debuggers.
"""

import inspect
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import lru_cache
from types import CodeType, FrameType
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from fuzzer.graph.graph import Graph
from fuzzer.graph.steps import Slot, Step
from fuzzer.model import Spec
from fuzzer.ops.catalogue import by_any_name
from fuzzer.ops.data import inside_domains
from fuzzer.ops.meaning import common_format, meaning_of
from fuzzer.ops.record import Op
from fuzzer.oracle.arithmetic import Arithmetic, Float64
from fuzzer.oracle.numbers import Num
from fuzzer.tracing.registry import MARK, Definition
from strategies.formats import Array, is_float

# These families are single primitives, whose rules are the catalogue's definitions already.
_PRIMITIVE_FAMILIES = ("arithmetic", "comparisons", "contractions", "conversions", "elementary", "rounding")
# A definition is a plain formula and no kernel, so larger calls are left as JAX wrote them.
_MOST_COMPARED = 2**16
# Nor does it take a batch at once, so of a long one only about so many members are compared.
_MOST_MEMBERS = 64
# A formula's own literals are rounded, so it may differ from the definition by a few roundoffs.
_ROUNDOFFS, _LEAST_DEVIATION = 8, 1e-13


@dataclass(frozen=True, eq=False)
class CatalogueDefinition(Definition):
    """Its mark stands beside the call's results, and not in their place."""

    op: Op
    names: tuple[str, ...]
    kwargs: Mapping[str, Any]


@lru_cache(maxsize=1)
def _ops_by_code(_modules_loaded: int) -> dict[CodeType, tuple[Op, inspect.Signature]]:
    found = {}
    for name, op in by_any_name().items():
        module, _, attribute = name.rpartition(".")
        if module in sys.modules and op.family not in _PRIMITIVE_FAMILIES and not op.template and op.unique is None:
            function = inspect.unwrap(vars(sys.modules[module]).get(attribute))  # type: ignore[arg-type]
            if inspect.isfunction(function):
                found[function.__code__] = (op, inspect.signature(function))
    return found


@lru_cache(maxsize=32)
def calls_an_op(graph: Graph) -> bool:
    """Whether any of its steps was made inside a catalogued op that has a formula."""
    codes = _ops_by_code(len(sys.modules)).keys()
    return any(not codes.isdisjoint(step.origin.codes) for step in graph.steps)


def _is_default(value: Any, default: Any) -> bool:
    return value is default or (isinstance(value, bool | int | float | str) and value == default)


def _mark(op: Op, signature: inspect.Signature, given: Mapping[str, Any], result: Any) -> None:
    """Raises for a call that the op's record does not describe."""
    parameters = list(signature.parameters.values())
    operands = {name: given[parameter.name] for name, parameter in zip(op.required, parameters, strict=False)}
    rest = {p.name: given[p.name] for p in parameters[len(op.required) :] if not _is_default(given[p.name], p.default)}
    operands |= {name: rest.pop(name) for name in op.optional if name in rest}
    results = jax.tree.leaves(result)
    if not all(map(op.takes_keyword, rest)) or any(isinstance(x, jax.Array) for x in jax.tree.leaves(rest)):
        return
    if not all(isinstance(y, jax.core.Tracer) for y in results):
        return
    dtypes = [x.dtype.name for x in (*results, *operands.values()) if hasattr(x, "dtype")]
    if not any(map(is_float, dtypes)):
        return
    fmt = common_format(dtypes)
    arrays = [
        jnp.asarray(
            x,
            fmt.real_name
            if op.operand(name).kind in ("float", "real")
            and not is_float(getattr(x, "dtype", int))
            and not np.iscomplexobj(x)
            else None,
        )
        for name, x in operands.items()
    ]
    if op.is_elementwise:
        arrays = [jnp.broadcast_to(x, results[0].shape) for x in arrays]
    elif sum(x.size for x in arrays) > _MOST_COMPARED:
        return
    split = meaning_of(
        op, list(operands), [Spec(() if op.is_elementwise else x.shape, x.dtype.name) for x in arrays], rest
    ).split
    if not op.is_elementwise and [y.shape for y in split.outputs] != [y.shape for y in results]:
        return

    def define(m: Arithmetic, *xs: Num) -> list[Num]:
        return split.core(m, xs) if op.is_elementwise else split.evaluate(m, xs)

    definition = CatalogueDefinition(op.name.rpartition(".")[2], define, op.is_elementwise, op, tuple(operands), rest)
    MARK.bind(*results, *arrays, count=len(results), reference=definition, keywords=(), batch_axes=0)


@contextmanager
def marking_calls() -> Iterator[None]:
    """While a function is traced in this, each call of a catalogued op leaves a mark in its jaxpr."""
    ops, previous = _ops_by_code(len(sys.modules)), sys.gettrace()

    def on_call(frame: FrameType, _event: str, _value: Any) -> Any:
        if frame.f_code not in ops:
            return None
        given, frame.f_trace_lines = dict(frame.f_locals), False

        def on_return(_frame: FrameType, event: str, value: Any) -> Any:
            # A call that cannot be marked keeps JAX's formula, as one that is not catalogued does.
            with suppress(Exception):
                if event == "return":
                    _mark(*ops[frame.f_code], given, value)
            return on_return

        return on_return

    sys.settrace(on_call)
    try:
        yield
    finally:
        sys.settrace(previous)


def deviating_calls(marked: Graph, inputs: Sequence[Array]) -> set[int]:
    """For a graph that kept its marks: the calls whose formulas differ from their definitions at these inputs."""
    found, m = set(), Float64()

    def observer(step: Step, operands: Sequence[Array], results: Sequence[Array]) -> Sequence[Array]:
        if "call" in step.params and step.params["call"] not in found and _deviates(step, operands):
            found.add(step.params["call"])
        return results

    marked.evaluate(m, [m.load_for_graph(x) for x in inputs], observer=observer, in_bulk=True)
    return found


def _deviates(step: Step, values: Sequence[Array]) -> bool:
    """For a mark's step and its operands in float64: whether JAX's formula differs from the definition."""
    definition, count = step.params["reference"], len(step.results)
    if step.params["batch_axes"] and not definition.op.is_elementwise and step.shape[0] > _MOST_MEMBERS:
        values = [x[:: step.shape[0] // _MOST_MEMBERS] for x in values]
        step = replace(step, results=[Slot(y.shape, slot.dtype) for y, slot in zip(values, step.results, strict=False)])
    op, written, operands = definition.op, values[:count], values[count:]
    if op.is_elementwise:
        real = (
            (op.operand(name).domain, x)
            for name, x in zip(definition.names, operands, strict=True)
            if x.dtype.kind in "fi"
        )
        inside = np.all([np.ones(step.shape, bool), *(domain.contains(x) for domain, x in real)], axis=0)
        args, keywords = op.arguments(definition.names, operands, definition.kwargs)
        inside &= op.requires(*args, **keywords) if op.requires else True
    else:
        inside = np.asarray(inside_domains(op, dict(zip(definition.names, operands, strict=True)), definition.kwargs))
    if not inside.any():
        return False
    defined = definition.rule({}, step.params["batch_axes"]).apply(Float64(), step, *operands)
    for ours, theirs, fmt in zip(defined, written, step.formats, strict=True):
        sizes = np.where(np.isfinite(ours), abs(ours), 0) * 1.0
        room = max(_ROUNDOFFS * fmt.unit_roundoff, _LEAST_DEVIATION) if fmt else 0
        is_close = abs(ours * 1.0 - theirs) <= room * (sizes if op.is_elementwise else sizes.max(initial=0))
        if np.any(inside & ~is_close & (ours != theirs) & ~np.isnan(ours)):
            return True
    return False
