"""Judge solves and factorisations by their backward error."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from fuzzer.model import Evidence, Kind, Verdict
from fuzzer.ops.record import Residual
from fuzzer.oracle.arithmetic import Precise
from fuzzer.oracle.evaluation import QuickEvaluation
from fuzzer.oracle.numbers import Num, mp
from fuzzer.verdict.problem import Problem, Ruling
from strategies.formats import Array, widen


def _measure(problem: Problem, residual: Residual, arrays: Sequence[Array], load: Callable[[Array], Num]) -> Num:
    names = problem.case.program.operands
    loaded = [load(x) for x in arrays]
    args, keywords = problem.op.arguments(names, loaded[: len(names)], problem.kwargs)
    return residual.measure(*args, *loaded[len(names) :], **keywords)


def _ratio(problem: Problem, residual: Residual, arrays: Sequence[Array]) -> float:
    try:
        with np.errstate(all="raise"):
            ratio = float(_measure(problem, residual, arrays, widen)) / problem.roundoff
        if ratio < residual.threshold / 2:
            return ratio
    except (FloatingPointError, ZeroDivisionError):
        pass
    exact = _measure(problem, residual, arrays, Precise().load)
    # 0 / 0: nothing to reproduce, and nothing left over.
    return 0.0 if mp.isnan(exact) else float(exact / problem.roundoff)


def residual_ruling(problem: Problem, example: int) -> Ruling:
    """For an example whose unique outputs have passed."""
    outputs = [
        np.asarray(y.reshape(-1)[place.index[example]])
        for place, y in zip(problem.split.outputs, problem.outputs, strict=True)
    ]
    inputs, finite = problem.inputs_of(example), np.isfinite(problem.got[example])
    if not finite[problem.compared].all() or not all(x.size for x in (*inputs, *outputs)):
        return Ruling(Verdict.PASS)
    if not finite.all():
        element = int(np.argmin(finite))
        stand_in = QuickEvaluation(problem.split.core, inputs).values[element]
        # The longer side times the largest entry bounds the 2-norm, and so any factor.
        norms = [max(x.shape, default=1) * abs(widen(x)).max() for x in inputs]
        if not max(abs(stand_in), *norms) <= problem.format.max:
            return Ruling(Verdict.ILL_POSED, "the exact result may be out of the dtype's range")
        evidence = problem.evidence([(example, element)], [], [], check="finite")
        return Ruling(
            Verdict.FAIL,
            f"got {evidence.got[0]} in a factor of a finite matrix",
            Kind.NONFINITE,
            math.inf,
            evidence=evidence,
        )
    for residual in problem.op.residuals:
        ratio, name = _ratio(problem, residual, [*inputs, *outputs]), residual.measure.__name__
        if ratio > residual.threshold:
            tolerance = residual.threshold * problem.roundoff
            evidence = Evidence(
                "residual",
                (f"{ratio * problem.roundoff:.3g}",),
                tolerance=(tolerance,),
                indices=(example,),
                name=name,
            )
            reason = f"{name.replace('_', ' ')} is {evidence.got[0]}, where a stable method stays under {tolerance:.3g}"
            return Ruling(Verdict.FAIL, reason, Kind.INACCURATE, ratio, math.inf, evidence, residual.threshold)
    return Ruling(Verdict.PASS)
