"""Remedies for a failing case. One is offered only after it has been run, and judged to pass.

There are three: the highest precision for products, a wider dtype, and no jit. Each changes the case, and its outputs
are rounded back and judged as outputs of the original case. So "compute in float64" is offered only if that gives a
right float32 result.
"""

from collections.abc import Iterator
from contextlib import suppress

from fuzzer.checking.checker import TRYING, Checker
from fuzzer.execution.precision import at_highest_precision, reduction_of
from fuzzer.execution.staging import staged
from fuzzer.model import Case, Verdict
from strategies.formats import FORMATS, Array, format_of, is_float, widen


def _widened(x: Array, wide: str) -> Array:
    return x.astype("complex128" if format_of(x.dtype).is_complex else wide) if is_float(x.dtype) else x


def _trials(case: Case) -> Iterator[tuple[str, Case]]:
    """Each remedy that might apply, as its advice and the case that follows it."""
    program, fmt = case.program, case.program.format
    if reduction_of(case):
        is_stated = staged(program).states_a_precision or "precision" in dict(program.kwargs)
        by_default = "" if is_stated else ', or use jax.default_matmul_precision("highest")'
        yield f'pass precision="highest" to the products{by_default}', at_highest_precision(case)
    # A generated program states its dtypes, so wider inputs would not widen it.
    if fmt.bits <= 32 and program.target.promises_accuracy:
        wide = "float32" if fmt.bits < 32 else "float64"
        widened = case.changed([_widened(x, wide) for x in case.inputs], x64=program.x64 or wide == "float64")
        yield f"compute in {wide}, and round the result to {fmt.name}", widened
    if any(layer.name == "jit" for layer in program.layers):
        yield "run it without jit", case.changed(layers=tuple(x for x in program.layers if x.name != "jit"))


def working_remedies(checker: Checker, case: Case) -> tuple[str, ...]:
    """The advice of each remedy that makes this case pass."""
    working, dtypes = [], staged(case.program).meaning.dtypes
    for advice, trial in _trials(case):
        # A function may not take wider operands.
        with suppress(ValueError):
            if (outcome := checker.run(trial)).problem:
                continue
            pairs = zip(outcome.outputs, dtypes, strict=True)
            outputs = [FORMATS[dtype].round(widen(y)) if dtype in FORMATS else y for y, dtype in pairs]
            if checker.judge_outputs(case, outputs, TRYING, were_run=False)[0].verdict is Verdict.PASS:
                working.append(advice)
    return tuple(working)
