"""One element's error beside its tolerances in full, for sweeps and plots, which show more than a verdict."""

from dataclasses import dataclass

import numpy as np

from fuzzer.oracle.numbers import Num
from fuzzer.verdict.batch import Batch
from fuzzer.verdict.example import Example
from fuzzer.verdict.tolerances import Tolerances


@dataclass(frozen=True)
class Reading:
    """`size` is what a relative error is relative to. `steps` and `inputs` are the tolerances of questions A and B."""

    exact: Num
    error: float
    size: float
    steps: float = 0.0
    inputs: float = 0.0
    condition: float | None = None


def read_element(batch: Batch, row: int, element: int) -> Reading:
    """In mpmath. Raises OracleGaveUp."""
    example, spec = Example.in_mpmath(batch, row), batch.spec
    exact, error = example.evaluation.values[element], float(example.errors[element])
    size = float(example.magnitudes(example.values)[element])
    if spec.discrete[element] or example.needs_equality or not np.isfinite(example.values[element]):
        return Reading(exact, error, size)
    tolerances = Tolerances(example, [element])
    steps, inputs = (float(each.in_full()[element]) for each in (tolerances.steps, tolerances.inputs))
    assert tolerances.sensitivity is not None
    condition = (
        float(tolerances.sensitivity[element]) / spec.input_allowance(spec.program.format) / size if size else None
    )
    return Reading(exact, error, size, steps, inputs, condition)
