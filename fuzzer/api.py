"""The Python interface."""

import atexit
import sys
import threading
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import cache
from typing import Any

from fuzzer.execution.cases import case_for
from fuzzer.model import Case, Result, UsageError, Verdict
from fuzzer.ops.catalogue import by_any_name, find_op
from fuzzer.ops.record import Op
from fuzzer.oracle.numbers import OracleGaveUp
from fuzzer.verdict.exact import exact_outputs
from fuzzer.verdict.judge import CHECKING, Judge

Function = Callable[..., Any] | str

# Past this many values, listing them all in mpmath would take far longer than the verdict did.
_MOST_EXACT_VALUES = 20_000
# The runners and mpmath's precision are shared.
_LOCK = threading.RLock()


@cache
def _judge() -> Judge:
    judge = Judge(timeout=60)
    atexit.register(judge.runners.close)
    return judge


def _loaded(name: str) -> Any:
    """The object of this public name, if its module has been imported."""
    module, _, attribute = name.rpartition(".")
    return vars(sys.modules[module]).get(attribute) if module in sys.modules else None


def _op_of(fn: Function) -> Op:
    if isinstance(fn, str):
        return find_op(fn)
    for name, op in by_any_name().items():
        if _loaded(name) is fn:
            return op
    raise UsageError(f"{getattr(fn, '__name__', fn)!r} is not in the catalogue; `python -m fuzzer ops` lists what is")


def judged(judge: Judge, case: Case) -> Result:
    """The verdict, with the exact outputs filled in."""
    result = judge.judge(case, CHECKING)
    if result.verdict is not Verdict.UNCHECKED and result.values <= _MOST_EXACT_VALUES:
        with suppress(TimeoutError, OracleGaveUp):
            return replace(result, exact=exact_outputs(case, CHECKING.example_seconds))
    return result


def check(
    fn: Function,
    *args: Any,
    kwargs: Mapping[str, Any] | None = None,
    transform: str = "eager",
    wrt: int = 0,
    backend: str = "cpu",
    output: int | str | None = None,
) -> Result:
    """Judge JAX's result for one call. `output` picks one of several outputs, as a derivative needs.

    >>> check("jax.numpy.exp", 1.0).verdict == "pass"
    True
    """
    with _LOCK:
        case = case_for(_op_of(fn), args, kwargs or {}, transform=transform, wrt=wrt, output=output, backend=backend)
        return judged(_judge(), case)


def exact(
    fn: Function,
    *args: Any,
    kwargs: Mapping[str, Any] | None = None,
    transform: str = "eager",
    wrt: int = 0,
    output: int | str | None = None,
) -> Any:
    """The true result for the stored inputs, as mpmath numbers in the output's shape. JAX computes none of it."""
    with _LOCK:
        case = case_for(_op_of(fn), args, kwargs or {}, transform=transform, wrt=wrt, output=output)
        return exact_outputs(case, CHECKING.case_seconds)
