"""What a matrix's condition number says of a result."""

import math
from collections.abc import Callable
from functools import partial

import numpy as np

from fuzzer.model import Verdict
from fuzzer.oracle.arithmetic import Arithmetic, Float64, Precise
from fuzzer.oracle.evaluation import ExactEvaluation
from fuzzer.oracle.numbers import mp
from fuzzer.oracle.summations import Magnitudes
from fuzzer.verdict.problem import Problem, Ruling
from strategies.formats import Array

Measure = Callable[..., float] | None
_SINGULAR = Ruling(
    Verdict.ILL_POSED, "the problem is singular to working precision: rounding an input can change everything"
)
# LAPACK's allowance for a backward error, in roundoffs: a matrix this near to singular may break down.
_BREAKDOWN = 30


def singular(problem: Problem, example: int) -> Ruling | None:
    """For an op with a `condition`: whether the example has no right answer, whatever JAX gave."""
    reach = problem.roundoff * (1 if np.isfinite(problem.got[example]).all() else _BREAKDOWN)
    for operands in problem.calls_of(example):
        condition = partial(_condition, problem, problem.op.condition, operands)
        # float64 settles it where its own rounding is far from mattering.
        quick = condition(Float64())
        if not quick * reach < (0.5 if quick < 1e9 else 1e-3) and not condition(Precise()) * reach < 1:
            return _SINGULAR
    return None


def _condition(
    problem: Problem, measure: Callable[..., float] | None, operands: dict[str, Array], m: Arithmetic
) -> float:
    assert measure
    m.format = problem.case.program.format
    args, keywords = problem.op.arguments(list(operands), [m.load(x) for x in operands.values()], problem.kwargs)
    return float(measure(m, *args, **keywords))


def within_condition(
    problem: Problem, example: int, oracle: ExactEvaluation, operands: dict[str, Array]
) -> Ruling | None:
    """A stable solve may err by the condition number, also in a part of a factor that is itself well conditioned."""
    condition = _condition(problem, problem.op.derivative_condition, operands, Precise())
    reach = problem.roundoff * math.prod([condition] * problem.order)
    if not reach * _BREAKDOWN < 1:
        return _SINGULAR
    error = max(abs(oracle.m.numbers(problem.got[example]) - oracle.values), key=lambda y: (mp.isnan(y), y))
    # A tangent or cotangent can make the terms cancel, and their errors stay.
    unsigned = [*oracle.inputs[: len(operands)], *map(abs, oracle.inputs[len(operands) :])]
    size = max(*abs(oracle.values), *abs(oracle.at(unsigned, None, Magnitudes())))
    ratio = float(error / (reach * size)) if size else np.inf
    return Ruling(Verdict.PASS, ratio=ratio) if ratio <= _BREAKDOWN else None
