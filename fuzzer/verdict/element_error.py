"""One element's error beside its two tolerances and its condition number, for sweeps and plots.

The judge works out a tolerance only until it covers the error, which is enough for a verdict. A plot draws the
tolerance itself, so here it is worked out in full.
"""

from dataclasses import dataclass

import numpy as np

from fuzzer.oracle.numbers import Num
from fuzzer.verdict.batch import Batch
from fuzzer.verdict.example import Example
from fuzzer.verdict.tolerances import Tolerances


@dataclass(frozen=True)
class ElementError:
    """`size` is what a relative error is relative to. `steps` and `inputs` are the tolerances of questions A and B.

    Both are 0 for an element that must be exact, or whose exact value is not finite.
    """

    exact: Num
    error: float
    size: float
    steps: float = 0.0
    inputs: float = 0.0
    condition: float | None = None


def element_error(batch: Batch, row: int, element: int) -> ElementError:
    """Measure one element of one example against mpmath. Raises OracleGaveUp."""
    example, spec = Example.in_mpmath(batch, row), batch.spec
    exact, error = example.evaluation.values[element], float(example.errors[element])
    size = float(example.magnitudes(example.values)[element])
    if spec.discrete[element] or example.needs_equality or not np.isfinite(example.values[element]):
        return ElementError(exact, error, size)
    tolerances = Tolerances(example, [element])
    steps, inputs = (float(each.in_full()[element]) for each in (tolerances.steps, tolerances.inputs))
    # A composed program answers only for question A, so its inputs are never moved.
    if tolerances.sensitivity is None or not size:
        return ElementError(exact, error, size, steps, inputs)
    condition = float(tolerances.sensitivity[element]) / spec.input_allowance(spec.program.format) / size
    return ElementError(exact, error, size, steps, inputs, condition)
