"""A program as a function in this process, from the same text as a runner would get."""

import warnings
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from functools import lru_cache
from typing import Any

import jax
import jaxlib.version

from fuzzer.execution import child
from fuzzer.execution.backends import Backend, find_backend
from fuzzer.execution.jaxprs import fingerprint
from fuzzer.execution.runner import processor
from fuzzer.execution.staging import staged
from fuzzer.execution.text import FUNCTION, IMPORTS, definition_lines, setup_lines
from fuzzer.jax_internals import interpreting_kernels
from fuzzer.model import Case, Environment, Outcome, Program
from fuzzer.tracing.trace import jaxpr_of


def _defined(lines: Sequence[str], objects: Any) -> Callable[..., Any]:
    namespace = dict(objects)
    exec("\n".join(lines), namespace)
    function: Callable[..., Any] = namespace[FUNCTION]
    return function


@lru_cache(maxsize=32)
def built(program: Program, epilogue: Sequence[str] = ()) -> Callable[..., Any]:
    """The transformed function."""
    stage = staged(program)
    setup = setup_lines(stage, has_objects=bool(stage.code.objects))
    return _defined([*setup, *definition_lines(stage), *epilogue], stage.code.objects)


def fingerprint_here(program: Program) -> int:
    """For a program of a function with no transforms, which is traced afresh. Raises Untraceable."""
    code = program.target.code(program)
    function = _defined([IMPORTS, f"{FUNCTION} = {code.expression}"], code.objects)
    return fingerprint(jaxpr_of(function, program.inputs, x64=program.x64))


def runs_here(backend: Backend) -> bool:
    """Whether this process's JAX can be that backend. JAX_PLATFORMS may leave it without the device, even the CPU."""
    if backend.needs_a_process or backend.obstacle():
        return False
    try:
        return bool(jax.devices(backend.platform))
    except RuntimeError:
        return False


def local_environment(name: str) -> Environment:
    """For a backend that `runs_here`."""
    device = jax.devices(find_backend(name).platform)[0]
    kind = processor() if device.platform == "cpu" else device.device_kind
    return Environment(jax.__version__, jaxlib.version.__version__, name, kind)


def run_here(case: Case) -> Outcome:
    """For a backend that `runs_here`. Nothing can stop a hang in this process."""
    backend = find_backend(case.backend)
    with (
        jax.default_device(jax.devices(backend.platform)[0]),
        jax.enable_x64(case.program.x64),
        warnings.catch_warnings(action="ignore"),
        interpreting_kernels() if backend.platform == "cpu" else nullcontext(),
    ):
        try:
            return Outcome(child.outputs_of(built(case.program, backend.epilogue), case.inputs))
        except (Exception, SystemExit) as error:
            return Outcome.of_error(type(error).__name__, str(error))
