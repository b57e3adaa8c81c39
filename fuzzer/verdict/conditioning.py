"""What the condition number of a matrix operand says of a catalogued op's result.

Rounding a matrix of condition number k can change a solution by k roundoffs, relatively. Once that reaches 1, as at k =
1.7e7 in float32, the matrix is singular to working precision and no answer is wrong. Below that, the derivative of a
factorisation may still lose a factor of k for each order. The op's record says how k is measured.
"""

import math
from collections.abc import Callable, Sequence

import numpy as np

from fuzzer.oracle.arithmetic import Arithmetic, Float64, Precise
from fuzzer.oracle.numbers import to_hardware
from fuzzer.oracle.summations import Magnitudes
from fuzzer.verdict import thresholds
from fuzzer.verdict.example import Example
from fuzzer.verdict.specification import Specification
from strategies.formats import Array


def _condition(spec: Specification, measure: Callable[..., float], inputs: Sequence[Array], m: Arithmetic) -> float:
    names, m.format = spec.program.operands, spec.program.format
    args, keywords = spec.op.arguments(names, [m.load(x) for x in inputs[: len(names)]], spec.kwargs)
    return float(measure(m, *args, **keywords))


def is_singular(spec: Specification, inputs: Sequence[Array], got: Array) -> bool:
    """For an op with a `condition`: whether one example has no right answer. A method may break down sooner."""
    assert spec.op.condition
    reach = spec.coarsest.unit_roundoff * (1 if np.isfinite(got).all() else thresholds.BREAKDOWN)
    for call in spec.calls(inputs):
        # float64 settles it where its own rounding is far from mattering.
        quick = _condition(spec, spec.op.condition, call, Float64())
        is_clear = quick * reach < (
            thresholds.CLEARLY_REGULAR if quick < thresholds.TRUSTED_CONDITION else thresholds.SURELY_REGULAR
        )
        if not is_clear and not _condition(spec, spec.op.condition, call, Precise()) * reach < 1:
            return True
    return False


def reach_of_derivative(example: Example) -> float:
    """The relative error that a factorisation's derivative may have, since each order solves with the factors."""
    spec = example.spec
    assert spec.op.derivative_condition
    conditions = [
        _condition(spec, spec.op.derivative_condition, call, Precise()) for call in spec.calls(example.stored)
    ]
    return thresholds.BREAKDOWN * spec.coarsest.unit_roundoff * math.prod([max(conditions)] * spec.order)


def loss_by_condition(example: Example) -> float:
    """The absolute error that a factorisation's derivative may have: `reach_of_derivative` times its largest entry.

    It applies also to a part of a factor that is itself well conditioned. It is 0 where the factors are singular, which
    an exemption covers.
    """
    evaluation, count, reach = example.evaluation, len(example.spec.program.operands), reach_of_derivative(example)
    if not reach < 1:
        return 0.0
    # A tangent or cotangent can make the terms cancel, and their errors stay.
    unsigned = [*evaluation.inputs[:count], *map(abs, evaluation.inputs[count:])]
    sizes = abs(np.concatenate([example.values, to_hardware(evaluation.at(unsigned, None, Magnitudes()))]))
    return float(reach * np.max(sizes, where=np.isfinite(sizes), initial=0))
