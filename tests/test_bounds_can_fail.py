"""For every op, a right result passes and each of its outputs, spoiled on purpose, fails."""

import numpy as np
import pytest

from fuzzer.checking.checker import REPLAYING
from fuzzer.execution.staging import needs_x64, staged
from fuzzer.model import Case, Program, Spec
from fuzzer.ops.calls import calls_of
from fuzzer.ops.catalogue import all_ops
from fuzzer.ops.data import benign_operands
from fuzzer.oracle.arithmetic import Float64
from fuzzer.targets.catalogued import catalogued
from strategies import format_of
from tests.drawing import samples


def right_outputs(checker, case):
    """The definition, rounded. Factors that are not unique have none, so those come from JAX."""
    stage = staged(case.program)
    if stage.op.unique is not None:
        return checker.runners["cpu"].run(case, checker.timeout).outputs
    m = Float64()
    outputs = stage.meaning.split.evaluate(m, [m.load(x) for x in case.inputs])
    return [
        np.asarray(y if dtype.startswith("complex") else np.real(y)).astype("int32" if dtype == "int" else dtype)
        for y, dtype in zip(outputs, stage.meaning.dtypes, strict=True)
    ]


def spoiled(y, inputs):
    if y.dtype.kind in "biu":
        return np.asarray(~y if y.dtype.kind == "b" else y[..., ::-1] if y.ndim and np.ptp(y) else y + 1)
    share = 0.01 if all(x.itemsize >= 4 or x.dtype == bool for x in (y, *inputs)) else 2
    return np.asarray(y + share * (1 + abs(y).max()) * np.linspace(1, 2, y.size).reshape(y.shape)).astype(y.dtype)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", all_ops())
def test_a_spoiled_result_fails(checker, name):
    op, missed = all_ops()[name], None
    fmt = format_of("float32" if "float32" in op.dtypes else op.dtypes[0])
    for number, call in enumerate(samples(calls_of(op, 9), 8)[::-1]):
        inputs = benign_operands(op, call, fmt, number)
        program = Program(
            catalogued(name), tuple(call.shapes), tuple(map(Spec.of, inputs)), tuple(sorted(call.kwargs.items()))
        )
        case = Case(program, tuple(inputs)).changed(x64=needs_x64(program))
        outputs = right_outputs(checker, case)
        if not outputs or not all(y.size and np.isfinite(y).all() for y in outputs):
            continue
        right = checker.judge_outputs(case, outputs, REPLAYING)[0]
        assert not right.failed or op.unique is not None, f"{call}: {right.reason}"
        if right.verdict != "pass":
            continue
        trials = ([*outputs[:k], spoiled(y, inputs), *outputs[k + 1 :]] for k, y in enumerate(outputs))
        missed = [k for k, trial in enumerate(trials) if not checker.judge_outputs(case, trial, REPLAYING)[0].failed]
        if not missed:
            return
    pytest.fail("no call was judged" if missed is None else f"spoiling outputs {missed} went unnoticed")
