"""Users' own functions, as ops whose definition is their jaxpr. JAX is imported only when one is traced."""

import importlib
import inspect
import keyword
import os
import re
import runpy
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property, lru_cache, partial, reduce
from typing import Any, NamedTuple

from fuzzer.errors import Untraceable, UsageError, unknown_name
from fuzzer.model import Program, Spec
from fuzzer.ops.meaning import Meaning
from fuzzer.ops.record import Op
from fuzzer.oracle.arithmetic import Arithmetic
from fuzzer.oracle.numbers import Num, OracleGaveUp
from fuzzer.oracle.references import Reference, Sweeps, Wanted
from fuzzer.oracle.splitting import split_call
from strategies.formats import Array, is_float

_IDENTIFIERS = r"[^\W\d]\w*(?:\.[^\W\d]\w*)*"
_IMPORTABLE = re.compile(rf"(?P<source>.+\.py|{_IDENTIFIERS}):(?P<path>{_IDENTIFIERS})")
# Names that the program's text and the snippet use for things of their own.
_TAKEN = re.compile(r"jax|jnp|np|os|old|P|row|got|exact|outputs|tolerance|shard_map|emulated|(fun|(co)?tangent)\d*")


def is_function_name(target: str) -> bool:
    return ":" in target


def _is_free(name: str) -> bool:
    return name.isascii() and name.isidentifier() and not keyword.iskeyword(name) and not _TAKEN.fullmatch(name)


def _unloaded(*_: Any, **__: Any) -> Any:
    raise OracleGaveUp("the function has not been loaded")


class Reading(NamedTuple):
    """Where a function's meaning is other than its jaxpr. The fields are those of `trace`."""

    guards: float = 1
    defined: frozenset[int] | None = frozenset()
    wide_integers: bool = False


@dataclass(frozen=True, eq=False)
class FunctionOp(Op):
    """`definition` is the JAX function itself, which takes the operands called `names`, by position.

    One that was read from a corpus has no function, only the types of its `results`. That is enough for a snippet.
    """

    names: tuple[str, ...] = ()
    results: tuple[Spec, ...] | None = None
    # Whether another process can get at it by its name.
    is_importable: bool = False
    # Take custom_jvp and custom_vjp rules as meant, as for a straight-through estimator.
    trusts_custom_gradients: bool = False
    # The positions of the operands that carry no rounding.
    exact: tuple[int, ...] = ()
    # The sizes of the leaves that the differentiated operand was joined from.
    leaf_sizes: tuple[int, ...] = ()
    reading: Reading = Reading()  # noqa: RUF009  (A tuple cannot change.)

    @property
    def is_elementwise(self) -> bool:
        return False

    @cached_property
    def required(self) -> tuple[str, ...]:
        return self.names

    @cached_property
    def optional(self) -> tuple[str, ...]:
        return ()

    @cached_property
    def mandatory(self) -> tuple[str, ...]:
        return ()

    def takes_keyword(self, name: str) -> bool:
        return name.isidentifier()

    @property
    def callee(self) -> str:
        name = re.split("[:.]", self.name)[-1]
        return name if _is_free(name) and name not in self.names else "your_function"

    def output_text(self, index: int) -> str:
        return f"jax.tree_util.tree_leaves({{}})[{index}]"

    @property
    def imports(self) -> list[str]:
        match = _IMPORTABLE.fullmatch(self.name)
        if not match or not self.is_importable:
            return [f"{self.callee} = ...  # the function that was checked, taking {', '.join(self.names)}"]
        source, (first, _, rest) = match["source"], match["path"].partition(".")
        if source.endswith(".py"):
            folder = f"import runpy, sys; sys.path.insert(0, {os.path.dirname(source) or '.'!a})"
            return [folder, f"{self.callee} = runpy.run_path({source!a})[{first!a}]{'.' * bool(rest)}{rest}"]
        if not rest:
            return [f"from {source} import {first}" + (f" as {self.callee}" if first != self.callee else "")]
        return [f"from {source} import {first}; {self.callee} = {match['path']}"]


def operand_names(function: Callable[..., Any], count: int) -> tuple[str, ...]:
    """The function's own names for its first parameters, where they can stand in a program's text."""
    try:
        parameters = list(inspect.signature(function).parameters.values())[:count]
    except (TypeError, ValueError):
        parameters = []
    names = tuple(p.name for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD))
    return names if len(names) == count and all(map(_is_free, names)) else tuple(f"x{i}" for i in range(count))


def function_op(name: str, function: Callable[..., Any], count: int, **fields: Any) -> FunctionOp:
    return FunctionOp(name, function, names=operand_names(function, count), family="functions", **fields)


def stored_function(name: str, names: Sequence[str], results: Sequence[Spec], *, is_importable: bool) -> FunctionOp:
    if not all(map(_is_free, names)):
        raise ValueError(f"the operands' names {list(names)} are not plain identifiers")
    return FunctionOp(name, _unloaded, names=tuple(names), results=tuple(results), is_importable=is_importable)


@cache
def load_function(target: str) -> tuple[str, Callable[..., Any]]:
    """Import `module:function` or `file.py:function`. A file is then named relative to the working directory."""
    match = _IMPORTABLE.fullmatch(target)
    if not match:
        raise UsageError(f"cannot read the target {target!r}: write module:function or file.py:function")
    source, (first, *rest) = match["source"], match["path"].split(".")
    if source.endswith(".py") and not os.path.isfile(source):
        raise UsageError(f"there is no file {source}")
    source = os.path.relpath(source) if source.endswith(".py") else source
    folder = os.path.abspath(os.path.dirname(source) if source.endswith(".py") else ".")
    if folder not in sys.path:
        sys.path.insert(0, folder)
    try:
        names = runpy.run_path(source) if source.endswith(".py") else vars(importlib.import_module(source))
    except (Exception, SystemExit) as error:
        raise UsageError(f"importing {source} failed with {type(error).__name__}: {error}") from None
    if first not in names:
        raise unknown_name(f"function in {source}:", first, (name for name in names if callable(names[name])))
    function = reduce(lambda owner, name: getattr(owner, name, None), rest, names[first])
    if not callable(function):
        raise UsageError(f"{target} is not a function")
    return f"{source}:{match['path']}", function


@lru_cache(maxsize=32)
def read_as(op: FunctionOp, reading: Reading) -> FunctionOp:
    return op if reading == op.reading else replace(op, reading=reading)


def _needs_x64(specs: Sequence[Spec], x64: bool) -> bool:
    return x64 or any(spec.dtype in ("float64", "complex128") for spec in specs)


def deviating_calls(program: Program, specs: Sequence[Spec], calls: Sequence[Sequence[Array]]) -> frozenset[int]:
    """The catalogued ops inside a function whose formulas in JAX differ from their definitions in some call."""
    marked = read_as(program.function, Reading(defined=None))
    try:
        traced = _traced(marked, tuple(specs), program.kwargs, _needs_x64(specs, program.x64))
        return frozenset().union(*map(traced.deviating_calls, calls))
    except (ValueError, TypeError, OracleGaveUp):
        # Marks cannot go everywhere, as into a function that JAX transposes. Its jaxpr is then its meaning.
        return frozenset()


@lru_cache(maxsize=32)
def _traced(op: FunctionOp, specs: tuple[Spec, ...], kwargs: tuple[tuple[str, Any], ...], x64: bool) -> Any:
    from fuzzer.tracing.traced import trace

    try:
        return trace(partial(op.definition, **dict(kwargs)), specs, x64=x64, **op.reading._asdict())
    except UsageError as error:
        raise Untraceable(str(error)) from error


def _reference(traced: Any, chosen: Sequence[int]) -> Reference:
    def constants(m: Arithmetic) -> list[Num] | None:
        m.summation.restart()
        return m.summation.literals(m, traced.constants)

    def evaluate(m: Arithmetic, inputs: Sequence[Num], _: Wanted) -> list[Num]:
        outputs = traced.evaluate(m, inputs, constants(m))
        return [m.numbers(outputs[k])[()] for k in chosen]

    def push(m: Arithmetic, inputs: Sequence[Num], wrt: int, tangent: Num) -> Num:
        return traced.pushforward(m, inputs, wrt, tangent, constants(m))[chosen[0]]

    def pull(m: Arithmetic, inputs: Sequence[Num], wrt: int, cotangent: Num) -> Num:
        cotangents = [cotangent if k == chosen[0] else None for k in range(len(traced.outputs))]
        return traced.pullback(m, inputs, wrt, cotangents, constants(m))

    return Reference(
        evaluate, holds=traced.holds, sweeps=Sweeps(push, pull, traced.solves_iteratively, traced.differenced)
    )


def function_meaning(
    op: FunctionOp, specs: Sequence[Spec], kwargs: Mapping[str, Any], view: str | None, x64: bool
) -> Meaning:
    """Raises Untraceable if the function cannot be traced at these types."""
    traced = _traced(op, tuple(specs), tuple(kwargs.items()), _needs_x64(specs, x64)) if op.results is None else None
    results: Sequence[Spec] = traced.outputs if traced else op.results or ()
    if not results:
        raise UsageError("the function returns no array")
    if view is not None and not (view.isdecimal() and int(view) < len(results)):
        raise UsageError(f"the function has outputs 0 to {len(results) - 1}, and none called {view!r}")
    chosen = range(len(results)) if view is None else [int(view)]
    core, shapes = _reference(traced, chosen) if traced else Reference(_unloaded), [spec.shape for spec in specs]
    dtypes = tuple(name if name == "bool" or is_float(name) else "int" for name in (results[k].dtype for k in chosen))
    return Meaning(split_call(core, shapes, shapes, [results[k].shape for k in chosen]), dtypes, traced)
