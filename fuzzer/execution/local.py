"""Run a program in this process, for a function that no other process can import. Nothing can stop a hang here."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import lru_cache
from typing import Any

import jax
import numpy as np

from fuzzer.errors import UsageError
from fuzzer.execution.backends import Backend, find_backend
from fuzzer.execution.functions import FunctionOp, function_op
from fuzzer.execution.processes import processor
from fuzzer.execution.runner import Outcome
from fuzzer.execution.staging import staged
from fuzzer.execution.text import FUNCTION, definition_lines, imports
from fuzzer.model import Case, Environment, Kind, Program
from fuzzer.model.program import INTERPRETER


@lru_cache(maxsize=32)
def built(program: Program) -> Callable[..., Any]:
    """The transformed function, from the same text as a runner would get."""
    stage = staged(program)
    own = isinstance(stage.op, FunctionOp)
    namespace: dict[str, Any] = {stage.op.callee: stage.op.definition} if own else {}
    lines = [line for line in imports(stage) if not (own and line in stage.op.imports)]
    exec("\n".join([*lines, *definition_lines(stage)]), namespace)
    function: Callable[..., Any] = namespace[FUNCTION]
    return function


@lru_cache(maxsize=32)
def as_one_function(program: Program) -> Program:
    op = function_op(program.target, built(program), len(program.inputs))
    return Program(op.name, op.names, program.inputs, x64=program.x64, function=op, exact=program.exact)


def as_written(case: Case) -> Case:
    """The same case, with the jaxpr that JAX's transforms made as its meaning, derivative rules and all."""
    return Case(as_one_function(case.program), case.inputs, case.backend)


def _device(backend: Backend) -> Any:
    if backend.xla_flags or backend.name.startswith(INTERPRETER):
        raise UsageError(
            f"the backend {backend.name} needs a process of its own, so give the function as 'module:name'"
        )
    try:
        if obstacle := backend.obstacle():
            raise RuntimeError(obstacle)
        return jax.devices(backend.platform)[0]
    except RuntimeError as error:
        raise UsageError(f"the backend {backend.name} is not available: {error}") from None


def local_environment(name: str) -> Environment:
    device = _device(find_backend(name))
    import jaxlib.version

    kind = processor() if device.platform == "cpu" else device.device_kind
    return Environment(jax.__version__, jaxlib.version.__version__, name, kind)


@contextmanager
def _settings(case: Case, backend: Backend) -> Iterator[None]:
    with jax.default_device(_device(backend)), jax.enable_x64(case.program.x64), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        yield


def run_here(case: Case, function: Callable[..., Any] | None = None) -> Outcome:
    """`function` takes the place of the case's own."""
    backend = find_backend(case.backend)
    with _settings(case, backend):
        try:
            outputs = backend.wrap(function or built(case.program))(*map(jax.numpy.asarray, case.inputs))
            return Outcome([np.asarray(output) for output in jax.tree_util.tree_leaves(outputs)])
        except Exception as error:
            name, first_line = type(error).__name__, next(iter(str(error).strip().splitlines()), "")
            return Outcome(problem=Kind.ERROR, error_type=name, message=f"{name}: {first_line[:300]}")
