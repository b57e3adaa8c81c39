"""Put a failure's cause, place, cost and remedies together.

`culprit_of` finds the cause. Some failures need no experiment, since the judge's evidence already says what they are.
`explanation_of` adds the line of source, the bits that are left and the remedies that work, and is what
`fuzzer.explain` returns. A cause that cannot be traced still gives an explanation, which says so.
"""

import linecache
import math
from dataclasses import replace

import numpy as np

from fuzzer.checking.checker import Checker
from fuzzer.diagnosis.blame import is_inside_jax
from fuzzer.diagnosis.causes import investigate
from fuzzer.diagnosis.culprit import Cause, Culprit
from fuzzer.diagnosis.experiment import Experiment
from fuzzer.diagnosis.formula_faults import wrong_even_exactly
from fuzzer.diagnosis.model_faults import by_share, unlike_reference
from fuzzer.diagnosis.remedies import working_remedies
from fuzzer.diagnosis.switches import mending_switches
from fuzzer.errors import UsageError
from fuzzer.execution.staging import staged
from fuzzer.graph.origins import shown_path
from fuzzer.graph.simulated import rounding_format
from fuzzer.model import Case, Evidence, Explanation, Kind, Result
from fuzzer.oracle.deadline import time_limit
from fuzzer.oracle.numbers import OracleGaveUp
from fuzzer.verdict.verdicts import Question

_SECONDS = 60


def culprit_of(checker: Checker | None, case: Case, result: Result, seconds: float = _SECONDS) -> Culprit:
    """The cause of a failing result. Without a checker JAX is not run. Raises TimeoutError or OracleGaveUp."""
    evidence = result.evidence
    target, graph = case.program.target, staged(case.program).graph
    if not target.promises_accuracy and evidence is not None and evidence.check == "elements":
        return Culprit(Cause.BACKEND, "no rounding of the program as it is written gives this result")
    if evidence is not None and evidence.check == "direction":
        return Culprit(Cause.DERIVATIVE_RULE, "at this kink the result is no subgradient")
    if evidence is None or evidence.check != "elements":
        return Culprit(Cause.BACKEND, result.reason)
    if graph and evidence.name == Question.GUARD:
        guards = graph.guards
        which = "it" if len(guards) == 1 else f"one of {len(guards)} such guards"
        return Culprit(Cause.GUARD, f"{which} decides the result, which is not the function's own", guards[0])
    if checker is None and evidence.name == Question.STEPS:
        return Culprit(Cause.BACKEND, "no rounding of the program as it is written gives these outputs")
    with time_limit(seconds), np.errstate(all="ignore"):
        if culprit := unlike_reference(case, evidence) or by_share(case, evidence):
            return culprit
        experiment = Experiment(checker, case, result, evidence)
        culprit = wrong_even_exactly(experiment) if evidence.name == Question.RULE else investigate(experiment)
        return replace(culprit, is_in_jax=bool(graph) and is_inside_jax(experiment, culprit))


def _bits_left(evidence: Evidence | None, bits: int) -> float | None:
    """How many of a format's `bits` are right in the evidence, or None if it compares no elements."""
    if evidence is None or evidence.check != "elements":
        return None
    got, exact = (np.array([complex(text) for text in texts]) for texts in (evidence.got, evidence.exact))
    with np.errstate(all="ignore"):
        left = -np.log2(abs(got - exact).max() / abs(exact).max())
    return round(float(np.clip(np.nan_to_num(left), 0, bits)), 1) + 0.0


def explanation_of(checker: Checker | None, case: Case, result: Result) -> Explanation:
    """For a result that failed. Without a checker nothing is run, so no remedy can be tried."""
    bits = round(-math.log2(case.program.format.unit_roundoff))
    left, is_jaxs = _bits_left(result.evidence, bits), case.program.target.is_jaxs
    if staged(case.program).semantics.stall:
        return Explanation(None, "its Python code does this, before JAX computes anything", None, left, bits)
    if result.kind in (Kind.HANG, Kind.CRASH) and not is_jaxs:
        working = working_remedies(checker, case) if checker else ()
        return Explanation(
            None, f"it gives no result to trace a cause from ({result.reason})", None, left, bits, working
        )
    try:
        culprit = culprit_of(checker, case, result)
    except (OracleGaveUp, TimeoutError, UsageError) as error:
        working = working_remedies(checker, case) if checker else ()
        return Explanation(None, f"the cause could not be traced: {error}", result.blame, left, bits, working)
    if culprit.is_by_share and culprit.step and (fmt := rounding_format(culprit.step)):
        bits = min(bits, round(-math.log2(fmt.unit_roundoff)))
        left = _bits_left(result.evidence, bits)
    # More precision cannot mend a rule that is wrong in exact arithmetic, and a model's remedy is in its detail.
    is_wrong = culprit.cause is Cause.DERIVATIVE_RULE or (result.evidence and result.evidence.name == Question.RULE)
    working = working_remedies(checker, case) if checker and not (is_wrong or culprit.is_by_share) else ()
    switches = mending_switches(checker, case, result) if checker and culprit.cause is Cause.BACKEND else []
    if switches:
        culprit = replace(culprit, detail=f"{culprit.detail}, and it goes away without XLA's {switches[0].name}")
        working = (*(f"set XLA_FLAGS={switch.flag}" for switch in switches), *working)
    # A catalogued op's formula is JAX's own.
    is_users = not (is_jaxs or culprit.is_in_jax or culprit.cause in (Cause.BACKEND, Cause.REDUCED_PRODUCTS))
    source = culprit.step.origin.users_source if culprit.step and not is_jaxs else culprit.source
    return Explanation(
        culprit.cause,
        culprit.detail,
        "formula" if is_users else "backend",
        left,
        bits,
        working,
        operation=culprit.step.primitive if culprit.step else None,
        file=source and shown_path(source.file),
        line=source.line if source else None,
        code=linecache.getline(source.file, source.line).strip() if source else None,
    )
