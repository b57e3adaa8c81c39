"""What the condition number of a matrix operand says of a catalogued op's result.

Rounding a matrix of condition number k can change a solution by k roundoffs, relatively. Once that reaches 1, as at k =
1.7e7 in float32, the matrix is singular to working precision and no answer is wrong. Below that, the derivative of a
factorisation may still lose a factor of k for each order. The op's record says how k is measured.
"""

import math
from collections.abc import Callable, Sequence

import numpy as np

from fuzzer.ops.meaning import bound_to
from fuzzer.oracle.arithmetic import Arithmetic, Float64, Precise
from fuzzer.oracle.numbers import Num, to_hardware
from fuzzer.oracle.references import defined_by
from fuzzer.oracle.stacks import over_stack
from fuzzer.oracle.summations import Magnitudes
from fuzzer.verdict import thresholds
from fuzzer.verdict.batch import Batch
from fuzzer.verdict.example import Example
from fuzzer.verdict.specification import Specification
from strategies.formats import Array


def _condition(spec: Specification, measure: Callable[..., float], loaded: Sequence[Num], m: Arithmetic) -> Num:
    names = spec.program.operands
    return bound_to(spec.op, measure, names, spec.kwargs, spec.program.format)(m, *loaded[: len(names)])


def _precise_conditions(spec: Specification, measure: Callable[..., float], inputs: Sequence[Array]) -> list[float]:
    """Of each call of the op within one example."""
    m = Precise()
    return [float(_condition(spec, measure, list(map(m.load, call)), m)) for call in spec.calls(inputs)]


def _reach(spec: Specification, got: Array) -> Array:
    """The inverse of the least condition number at which results count as lost. A method may break down sooner."""
    return np.asarray(spec.coarsest.unit_roundoff * np.where(np.isfinite(got).all(-1), 1, thresholds.BREAKDOWN))


def clearly_regular(batch: Batch, rows: Array) -> Array:
    """For an op with a `condition`: a mask of the examples that float64 shows to be far from singular."""
    spec, m, measure = batch.spec, Float64(), batch.spec.op.condition
    assert measure

    def of_each_call(m: Arithmetic, *inputs: Num) -> tuple[Num, ...]:
        return tuple(_condition(spec, measure, call, m) for call in spec.calls(inputs))

    quick = over_stack(defined_by(of_each_call, lanewise=False))(m, list(map(m.load, batch.lanes_of(rows))))
    worst = np.max(np.real(quick), axis=0)
    limit = np.where(worst < thresholds.TRUSTED_CONDITION, thresholds.CLEARLY_REGULAR, thresholds.SURELY_REGULAR)
    return np.asarray(worst * _reach(spec, batch.got[rows]) < limit)


def is_singular(batch: Batch, row: int) -> bool:
    """For an op with a `condition`: whether one example has no right answer, by mpmath."""
    spec = batch.spec
    assert spec.op.condition
    conditions = _precise_conditions(spec, spec.op.condition, batch.inputs_of(row))
    return not np.max(conditions) * _reach(spec, batch.got[row]) < 1


def reach_of_derivative(example: Example) -> float:
    """The relative error that a factorisation's derivative may have, since each order solves with the factors."""
    spec = example.spec
    assert spec.op.derivative_condition
    conditions = _precise_conditions(spec, spec.op.derivative_condition, example.stored)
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
