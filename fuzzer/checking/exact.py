"""A case's exact outputs, for people to read. This is what `fuzzer.exact` returns.

The judge keeps reference values only as hardware floats, and only as precise as a verdict needs. Here every example is
evaluated in mpmath, and the results are put back in the shapes of the call's outputs.
"""

from typing import Any

import numpy as np

from fuzzer.checking.specifications import as_judged, split_specification
from fuzzer.model import Case
from fuzzer.oracle.deadline import time_limit
from fuzzer.oracle.evaluation import WORKING_BITS, ExactEvaluation
from fuzzer.oracle.numbers import mp, to_mp, to_public
from fuzzer.oracle.references import Reference
from strategies.formats import Array


def exact_outputs(case: Case, seconds: float) -> Any:
    """mpmath numbers in the output's shape; a tuple for several outputs, with None for one that is not unique.

    Raises TimeoutError or OracleGaveUp. A derivative that does not exist is NaN. A guard that depends on the dtype
    is left out, wherever the function has a finite value without it.
    """
    case = as_judged(case)
    split_spec = split_specification(case)
    spec, split, stacked = split_spec.spec, split_spec.split, split_spec.stacked_inputs(case.inputs)
    negligible = mp.ldexp(case.program.format.smallest_subnormal, -64)

    def values(reference: Reference, example: int) -> Array:
        return ExactEvaluation(reference, [x[example, ...] for x in stacked], negligible, sweeps=True).values

    rows = np.empty((split.count, sum(spec.sizes)), object)
    with mp.workprec(WORKING_BITS), np.errstate(all="ignore"), time_limit(seconds):
        for example in range(split.count if rows.size else 0):
            row = values(spec.reference, example)
            if spec.traced and spec.traced.unguarded:
                row = np.array(
                    [
                        bare if mp.isfinite(bare) else y
                        for bare, y in zip(values(spec.traced.unguarded, example), row, strict=True)
                    ]
                )
            # Past the working precision, a derivative's digits are those of its step.
            rows[example] = [to_public(+to_mp(value) if spec.order else value) for value in row]
    outputs: list[Any] = [
        placement.scatter(part.reshape(placement.index.shape))[()]
        for placement, part in zip(split.outputs, np.split(rows, np.cumsum(spec.sizes)[:-1], axis=1), strict=True)
    ]
    if spec.op.unique is not None and spec.is_whole_op:
        outputs = [y if index in spec.op.unique else None for index, y in enumerate(outputs)]
    return outputs[0] if len(outputs) == 1 else tuple(outputs)
