"""The one judge. Campaigns, the shrinker, replays and `check` all go through it."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from fuzzer.composing.record import is_composed
from fuzzer.execution.backends import find_backend
from fuzzer.execution.examples import without_variants
from fuzzer.execution.runner import DEFAULT_TIMEOUT, Outcome, Runners
from fuzzer.execution.staging import staged
from fuzzer.execution.transforms import order_of
from fuzzer.model import Case, Environment, Evidence, Kind, Result, Severity, Verdict
from fuzzer.oracle.evaluation import WORKING_BITS
from fuzzer.oracle.numbers import mp
from fuzzer.verdict.composed import composed_result
from fuzzer.verdict.problem import Problem, Ruling
from fuzzer.verdict.severity import severity_of, severity_of_ruling
from fuzzer.verdict.survey import Effort, Survey
from strategies.formats import Array

SEARCHING = Effort(example_seconds=4, case_seconds=6, most_lanes=48)
GUESSING = replace(SEARCHING, hasty=True)
# Enough to see that a result passes. Confirming that it fails can take far longer.
TRYING = Effort(example_seconds=2, case_seconds=30)
REPLAYING = Effort(example_seconds=60, case_seconds=120)
CHECKING = Effort(example_seconds=120, case_seconds=300, thorough=True)


def _types(shapes: Sequence[tuple[int, ...]], dtypes: Sequence[str]) -> tuple[str, ...]:
    names = ["int" if name.removeprefix("u").startswith("int") else name for name in dtypes]
    return tuple(f"{name}{list(shape)}" for shape, name in zip(shapes, names, strict=True))


def _is_local(case: Case) -> bool:
    return case.program.function is not None and not case.program.function.is_importable


def trusts_its_rules(case: Case) -> bool:
    op, traced = case.program.function, staged(case.program).traced
    return bool(traced and op.trusts_custom_gradients and traced.has_custom_gradients and order_of(case.program.layers))


def _says_unsupported(outcome: Outcome) -> bool:
    no_reverse_mode = "Reverse-mode differentiation does not work" in outcome.message
    return outcome.error_type == "NotImplementedError" or no_reverse_mode


def _failure_of_whole(case: Case, kind: Kind, reason: str, evidence: Evidence | None = None) -> list[Result]:
    severity = severity_of(case.program, case.inputs, kind)
    return [Result(Verdict.FAIL, reason, kind, severity, "backend", evidence=evidence)]


class Judge:
    def __init__(self, runners: Runners | None = None, timeout: float = DEFAULT_TIMEOUT) -> None:
        self.runners, self.timeout = runners or Runners(), timeout

    def __enter__(self) -> "Judge":
        return self

    def __exit__(self, *_: object) -> None:
        self.runners.close()

    def run(self, case: Case, timeout: float | None = None) -> Outcome:
        if _is_local(case):
            from fuzzer.execution.local import run_here

            return run_here(case)
        return self.runners[case.backend].run(case, timeout or self.timeout)

    def environment(self, case: Case) -> Environment:
        if _is_local(case):
            from fuzzer.execution.local import local_environment

            return local_environment(case.backend)
        return self.runners[case.backend].environment

    def judge(self, case: Case, effort: Effort = CHECKING, timeout: float | None = None) -> Result:
        return self.survey(case, effort, timeout)[0]

    def survey(self, case: Case, effort: Effort = SEARCHING, timeout: float | None = None) -> list[Result]:
        """One failure for each region of the inputs that has any, worst first; or else the case's one result."""
        traced = staged(case.program).traced
        if traced is not None and traced.unsupported:
            return [Result(Verdict.UNCHECKED, traced.unsupported)]
        outcome = self.run(case, timeout)
        if outcome.problem:
            return self._without_outputs(case, outcome)
        results = self.survey_outputs(case, outcome.outputs, effort)
        if results[0].failed and (roundoff := self._reduced_products(case, effort, results[0])):
            return [_with_reduced_products(case, outcome.outputs, effort, results[0], roundoff)]
        return results

    def _reduced_products(self, case: Case, effort: Effort, result: Result) -> float | None:
        """The roundoff of this backend's products, if the failure goes away when they are exact."""
        roundoff = find_backend(case.backend).product_roundoff
        if roundoff is None or result.kind not in (Kind.INACCURATE, Kind.DEGRADED):
            return None
        precise = case.changed(highest_precision=True)
        outcome = self.run(precise)
        return None if outcome.problem or self.survey_outputs(precise, outcome.outputs, effort)[0].failed else roundoff

    def survey_outputs(self, case: Case, outputs: Sequence[Array], effort: Effort = SEARCHING) -> list[Result]:
        """The same, for outputs that are already at hand."""
        if trusts_its_rules(case):
            from fuzzer.execution.local import as_written

            return [replace(result, example=None) for result in self.survey_outputs(as_written(case), outputs, effort)]
        meaning = staged(case.program).meaning
        got = _types([y.shape for y in outputs], [y.dtype.name for y in outputs])
        expected = _types([placement.shape for placement in meaning.split.outputs], meaning.dtypes)
        if got != expected:
            reason = f"got {', '.join(got)}, expected {', '.join(expected)}"
            return _failure_of_whole(case, Kind.WRONG_TYPE, reason, Evidence("type", got, expected))
        shown = outputs[0] if len(outputs) == 1 else tuple(outputs)
        if not any(y.size for y in outputs):
            return [Result(Verdict.PASS, "the result is empty, with the right shape and dtype", ratio=0.0, got=shown)]
        if is_composed(case.program):
            return [composed_result(case, outputs)]
        with mp.workprec(WORKING_BITS), np.errstate(all="ignore"):
            problem = Problem(case, outputs)
            survey = Survey(problem, effort, self._plain_row)
            results = [_result(problem, survey, example, ruling, shown) for example, ruling in _telling(survey)]
        return sorted(
            results,
            key=lambda result: (result.severity.rank if result.severity else 0, result.ratio or 0),
            reverse=True,
        )

    def _plain_row(self, case: Case) -> Array | None:
        outcome = self.run(case)
        return None if outcome.problem else Problem(case, outcome.outputs).got.ravel()

    def _without_outputs(self, case: Case, outcome: Outcome) -> list[Result]:
        assert outcome.problem is not None
        if outcome.problem is not Kind.ERROR:
            return _failure_of_whole(case, outcome.problem, outcome.message)
        # Saying "not supported" is an honest answer. So is refusing the plain call, whatever the words.
        if not _says_unsupported(outcome) and case.program.layers:
            plain = without_variants(case)
            if plain is not None and not self.run(plain).problem:
                return _failure_of_whole(case, Kind.ERROR, f"the plain call works, but this raises {outcome.message}")
        lacking = outcome.error_type in ("AttributeError", "ModuleNotFoundError") and "module" in outcome.message
        why = f"this JAX lacks {case.program.target}" if lacking else f"JAX does not take this call: {outcome.message}"
        return [Result(Verdict.UNCHECKED, why)]


def _with_reduced_products(
    case: Case, outputs: Sequence[Array], effort: Effort, result: Result, roundoff: float
) -> Result:
    """A user's function is degraded by them. An op does as documented, if its error is no more than theirs."""
    if case.program.function is not None:
        severity = min(result.severity or Severity.MEDIUM, Severity.MEDIUM, key=lambda each: each.rank)
        return replace(result, kind=Kind.DEGRADED, severity=severity)
    with mp.workprec(WORKING_BITS), np.errstate(all="ignore"):
        rulings = Survey(Problem(case, outputs, roundoff), effort, lambda _: None).rulings
    if any(ruling.verdict is Verdict.FAIL for ruling in rulings.values()):
        return result
    reason = 'products have reduced precision by default on this backend (jax.lax.Precision); "highest" passes'
    return Result(Verdict.DOCUMENTED, reason, got=result.got, values=result.values, left_out=result.left_out)


def _telling(survey: Survey) -> list[tuple[int | None, Ruling]]:
    """Every failure, or else the ruling with the highest precedence."""
    rulings = list(survey.rulings.items()) or [(None, Ruling(Verdict.PASS, "inside the bound", ratio=survey.ratio))]
    failures = [(example, ruling) for example, ruling in rulings if ruling.verdict is Verdict.FAIL]
    return failures or [max(rulings, key=lambda item: item[1].verdict.rank)]


def _result(problem: Problem, survey: Survey, example: int | None, ruling: Ruling, got: object) -> Result:
    reason, severity = ruling.reason, None
    if ruling.kind is not None:
        inputs = problem.case.inputs if example is None else problem.inputs_of(example)
        severity = severity_of_ruling(problem, inputs, ruling)
    elif example is not None and survey.passed:
        reason += f" ({survey.passed} of the {problem.split.count} examples pass)"
    return Result(
        ruling.verdict,
        reason,
        ruling.kind,
        severity,
        blame="backend" if ruling.kind and problem.traced is None else None,
        ratio=ruling.ratio,
        threshold=ruling.threshold or problem.threshold,
        got=got,
        values=survey.values,
        left_out=problem.got.size - survey.values,
        example=example,
        evidence=ruling.evidence,
        passed=survey.passed,
        near_misses=survey.near_misses,
        nearness=survey.nearness,
    )
