"""Remedies for a failing case. One is offered only after it has been run, and judged to pass."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

import jax

from fuzzer.checking.checker import TRYING, Checker
from fuzzer.composing.record import is_composed
from fuzzer.errors import UsageError
from fuzzer.execution.backends import find_backend
from fuzzer.execution.local import built, run_here
from fuzzer.execution.staging import staged
from fuzzer.model import Case, Verdict
from strategies.formats import format_of, is_float

Trial = tuple[str, Case, Callable[..., Any] | None]


def _at_highest_precision(case: Case) -> Callable[..., Any]:
    def function(*inputs: Any) -> Any:
        with jax.default_matmul_precision("highest"):
            return built(case.program)(*inputs)

    return function


def _widened(case: Case, wide: str) -> Callable[..., Any]:
    dtypes = staged(case.program).meaning.dtypes

    def widen(x: Any) -> Any:
        return x.astype("complex128" if format_of(x.dtype).is_complex else wide) if is_float(x.dtype) else x

    def function(*inputs: Any) -> Any:
        outputs = jax.tree.leaves(built(case.program)(*map(widen, inputs)))
        return [y.astype(dtype) if is_float(y.dtype) else y for y, dtype in zip(outputs, dtypes, strict=True)]

    return function


def _trials(case: Case) -> Iterator[Trial]:
    program, fmt = case.program, case.program.format
    if find_backend(case.backend).product_roundoff:
        advice = 'pass precision="highest" to the products, or use jax.default_matmul_precision("highest")'
        yield advice, case, _at_highest_precision(case)
    # A composed program states its dtypes, so wider inputs would not widen it.
    if fmt.bits < 32 and not is_composed(program):
        yield f"compute in float32, and round the result to {fmt.name}", case, _widened(case, "float32")
    elif fmt.bits == 32 and not is_composed(program):
        yield (
            f"compute in float64, and round the result to {fmt.name}",
            case.changed(x64=True),
            _widened(case, "float64"),
        )
    if any(layer.name == "jit" for layer in program.layers):
        yield "run it without jit", case.changed(layers=tuple(x for x in program.layers if x.name != "jit")), None


def working_remedies(checker: Checker, case: Case) -> tuple[str, ...]:
    working = []
    for advice, trial, function in _trials(case):
        # Some backends exist only in a process of their own, where these cannot be tried.
        with suppress(UsageError):
            # A case that crashes or hangs must not do so in this process, where a runner can take it.
            outcome = run_here(trial, function) if function else checker.run(trial)
            if outcome.problem:
                continue
            if checker.judge_outputs(case, outcome.outputs, TRYING, were_run=False)[0].verdict is Verdict.PASS:
                working.append(advice)
    return tuple(working)
