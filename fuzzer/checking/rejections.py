"""Inputs that a user's function refuses. They are outside its domain, so nothing that happens there is a finding.

The plain call decides: one example, eagerly, with no derivative. A batch raises if any one member is refused, and a
check of concrete values, as `validate_args` makes, is skipped under every transform.
"""

from collections.abc import Callable

import numpy as np

from fuzzer.drawing.conforming import conforming
from fuzzer.execution.examples import plain_call, primal_of
from fuzzer.execution.staging import staged
from fuzzer.model import Case, Kind, Outcome, Result, Verdict

Run = Callable[[Case], Outcome]

_REASON = "the function rejects this input"
# chex raises AssertionError. What is raised inside a callback, or by checkify, comes as one of JAX's own errors.
_REFUSALS = ("ValueError", "AssertionError", "EquinoxRuntimeError", "FailedCheckError")
_WRAPPED = ("callback", "`check` failed")
# Each member costs an eager call.
_MOST_MEMBERS = 64


def _is_refusal(outcome: Outcome) -> bool:
    if outcome.problem is not Kind.ERROR:
        return False
    name = outcome.error_type or ""
    return name in _REFUSALS or (name.endswith("RuntimeError") and any(x in outcome.message for x in _WRAPPED))


def _plain_calls(case: Case) -> list[Case]:
    primal = primal_of(case)
    rows = range(min(staged(primal.program).meaning.split.count, _MOST_MEMBERS))
    return [call for row in rows if (call := plain_call(primal, row))]


def rejection_of(run: Run, case: Case, outcome: Outcome) -> Result | None:
    """The result for a case that raised, if that is because the function refuses some of its inputs."""
    if case.program.target.is_jaxs or not _is_refusal(outcome):
        return None
    outcomes = map(run, _plain_calls(case)) if case.program.layers else [outcome]
    refusal = next(filter(_is_refusal, outcomes), None)
    return Result(Verdict.UNCHECKED, f"{_REASON} ({refusal.message})") if refusal else None


def is_rejection(result: Result) -> bool:
    return result.reason.startswith(_REASON)


def is_rejected(run: Run, case: Case, example: int | None) -> bool:
    """For a case that fails under its transforms: whether the plain call refuses the example, or with None, any."""
    if case.program.target.is_jaxs or not case.program.layers or staged(case.program).semantics.stall:
        return False
    alone = None if example is None else plain_call(case, example)
    return any(_is_refusal(run(call)) for call in _plain_calls(alone or case))


def accepted_part(run: Run, case: Case) -> Case | None:
    """The same batch, with copies of accepted members in place of the others. None if no member is accepted."""
    calls = _plain_calls(case)
    accepted = [row for row, call in enumerate(calls) if len(calls) > 1 and not run(call).problem]
    if not accepted:
        return None
    split = staged(primal_of(case).program).meaning.split
    rows = np.resize(accepted, split.count)
    operands = [place.scatter(place.gather(x)[rows]) for place, x in zip(split.inputs, case.inputs, strict=False)]
    return case.changed(conforming(case.program, [*operands, *case.inputs[len(operands) :]]))
