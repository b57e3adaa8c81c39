"""Put a function's results on a sample before the fuzzer's judge, which has the last word on what fails."""

from dataclasses import replace

import numpy as np

from fuzzer.checking.checker import Checker
from fuzzer.execution.stacks import under_vmap
from fuzzer.execution.staging import staged
from fuzzer.model import Case, Layer, Program, Result, Spec
from fuzzer.repairing.balls import Inputs
from fuzzer.repairing.goals import cotangent_for
from fuzzer.repairing.samples import count_of
from fuzzer.repairing.trials import Flat
from fuzzer.targets.function import Function
from fuzzer.verdict.verdicts import Effort
from strategies.formats import Array

_EFFORT = Effort(example_seconds=4, case_seconds=20, leaves_marginal=True)


def with_function(program: Program, function: Flat) -> Program:
    """The same operands, for another function, whose own steps then say what its rounding explains."""
    domains = [program.target.op.operand(name) for name in program.operands]
    own = Function(program.target.name, program.operands, function, domains=domains, is_derived=True)
    return Program(own, program.operands, program.inputs, x64=program.x64, exact=program.exact)


def verdict_on(
    checker: Checker, program: Program, inputs: Inputs, wrt: int | None, got: Array, *, is_own: bool
) -> Result:
    """The gravest, for values or for gradients in one operand. `is_own` says that the program's function gave them."""
    operands, count = [np.moveaxis(x, -1, 0) for x in inputs.values()], count_of(inputs)
    if wrt is not None:
        meaning = staged(program).meaning
        result = Spec(meaning.split.outputs[0].shape, meaning.dtypes[0])
        program = replace(program, inputs=(*program.inputs, result), layers=(Layer("vjp", wrt),))
        operands.append(np.broadcast_to(cotangent_for(result.shape).astype(result.dtype), (count, *result.shape)))
    case = Case(under_vmap(program, count), tuple(np.array(x, order="C") for x in operands))
    return checker.judge_outputs(case, [np.array(np.moveaxis(got, -1, 0), order="C")], _EFFORT, were_run=is_own)[0]
