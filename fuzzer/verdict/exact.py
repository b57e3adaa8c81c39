"""A case's exact outputs, for people to read."""

from typing import Any

import numpy as np

from fuzzer.execution.examples import example_inputs
from fuzzer.execution.staging import staged
from fuzzer.model import Case
from fuzzer.oracle.deadline import time_limit
from fuzzer.oracle.evaluation import WORKING_BITS, ExactEvaluation
from fuzzer.oracle.numbers import mp, to_public


def exact_outputs(case: Case, seconds: float) -> Any:
    """mpmath numbers in the output's shape; a tuple for several outputs, with None for one that is not unique.

    Raises TimeoutError or OracleGaveUp. A derivative that does not exist is NaN.
    """
    stage = staged(case.program)
    split = stage.meaning.split
    sizes = [int(np.prod(placement.example_shape)) for placement in split.outputs]
    rows = np.empty((split.count, sum(sizes)), object)
    with mp.workprec(WORKING_BITS), np.errstate(all="ignore"), time_limit(seconds):
        negligible = mp.ldexp(case.program.format.smallest_subnormal, -64)
        for example in range(split.count if rows.size else 0):
            values = ExactEvaluation(
                split.core, example_inputs(case, example), negligible, sweeps=case.size > 64
            ).values
            rows[example] = [to_public(value) for value in values]
    outputs: list[Any] = [
        placement.scatter(part.reshape(placement.index.shape))[()]
        for placement, part in zip(split.outputs, np.split(rows, np.cumsum(sizes)[:-1], axis=1), strict=True)
    ]
    if stage.op.unique is not None and case.program.view is None and not split.core.order:
        outputs = [y if index in stage.op.unique else None for index, y in enumerate(outputs)]
    return outputs[0] if len(outputs) == 1 else tuple(outputs)
