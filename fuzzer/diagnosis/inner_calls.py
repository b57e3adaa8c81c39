"""Run one step of a formula alone on the backend, as the catalogued op that it is.

A simulation computes `lgamma` with SciPy or mpmath, so it cannot show that XLA's is wrong. This builds the case
`lax.lgamma(operand)`, at the operand that the step got, for `backend_faults` to run and judge.
"""

from collections.abc import Sequence

import numpy as np

from fuzzer.execution.staging import fits
from fuzzer.graph.steps import Step
from fuzzer.model import Case, Program, Spec
from fuzzer.ops.catalogue import by_any_name
from fuzzer.targets.catalogued import catalogued
from strategies.formats import Array

# IEEE 754 fixes their real results.
_CORRECTLY_ROUNDED = ("add", "add_any", "sub", "mul", "square")


def is_library(primitive: str) -> bool:
    """Whether JAX hands it to a library of linear algebra."""
    return f"jax.lax.linalg.{primitive}" in by_any_name()


def _op_of(step: Step) -> str | None:
    if is_library(step.primitive):
        return f"jax.lax.linalg.{step.primitive}"
    if step.primitive == "integer_pow":
        return "jax.lax.integer_pow"
    return step.rule.op if step.rule and step.rounds else None


def inner_call(case: Case, step: Step, floats: Sequence[Array]) -> Case | None:
    """`floats` are the step's float operands. None if the step is no library function, or has other operands."""
    is_real = not any(slot.is_complex for slot in step.operands)
    if not (name := _op_of(step)) or (is_real and step.primitive in _CORRECTLY_ROUNDED):
        return None
    target = catalogued(name)
    op = target.op
    if not len(floats) == len(step.operands) == len(op.required):
        return None
    inputs = tuple(
        slot.format.round(x) if slot.format and op.operand(name).kind != "int" else np.asarray(x).astype(np.int32)
        for name, slot, x in zip(op.required, step.operands, floats, strict=True)
    )
    keywords = tuple((key, value) for key, value in step.params.items() if op.takes_keyword(key) and value is not None)
    program = Program(target, op.required, tuple(map(Spec.of, inputs)), keywords, x64=case.program.x64)
    return Case(program, inputs, case.backend) if fits(program) else None
