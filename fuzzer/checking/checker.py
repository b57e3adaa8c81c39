"""Run a case on its backend, and judge what comes back. Campaigns, the shrinker, replays and `check` all use this."""

import math
from collections import Counter
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace

import numpy as np

from fuzzer.checking.rejections import rejection_of
from fuzzer.checking.results import Reporter
from fuzzer.checking.specifications import SplitSpecification, as_judged, split_specification
from fuzzer.execution.backends import NOT_COMPILED, has_doubles
from fuzzer.execution.examples import plain_call, without_variants
from fuzzer.execution.precision import Reduction, at_highest_precision, reduction_of
from fuzzer.execution.releases import release_key
from fuzzer.execution.runner import DEFAULT_TIMEOUT
from fuzzer.execution.runners import Runners
from fuzzer.execution.stacks import Stack
from fuzzer.execution.staging import staged
from fuzzer.jax_internals import says_missing, says_unsupported, says_xla_is_broken
from fuzzer.model import Case, Environment, Evidence, Kind, Layer, Outcome, Result, Severity, Verdict
from fuzzer.model.program import INTERPRETER
from fuzzer.model.result import WRONG_VALUES
from fuzzer.progress import listener
from fuzzer.verdict.exemptions import EXEMPTIONS
from fuzzer.verdict.judge import judge
from fuzzer.verdict.severity import severity_of
from fuzzer.verdict.verdicts import Effort, Question
from strategies.formats import Array

SEARCHING = Effort(example_seconds=4, case_seconds=6, most_lanes=48, leaves_marginal=True)
# For a first look at each of hundreds of ops: until it has one verdict, and from then on.
SAMPLING = replace(SEARCHING, most_lanes=8)
SKIMMING = replace(SAMPLING, example_seconds=0.15, case_seconds=0.15)
# A traced function's one batch takes longer than an op's row of lanes.
GLANCING = replace(SAMPLING, example_seconds=1, case_seconds=2)
GUESSING = replace(SEARCHING, guesses=True)
# Enough to see that a result passes. Confirming that it fails can take far longer.
TRYING = Effort(example_seconds=2, case_seconds=30)
REPLAYING = Effort(example_seconds=60, case_seconds=120)
CHECKING = Effort(example_seconds=120, case_seconds=300, thorough=True)

# So many examples are run as plain calls, to tell whether a variant such as vmap is what loses the accuracy.
_PLAIN_CALLS = 32
# However quick a call must be, the oracle gets these seconds.
_LEAST_FOR_THE_ORACLE = 5


def _types(shapes: Sequence[tuple[int, ...]], dtypes: Sequence[str]) -> tuple[str, ...]:
    names = ["int" if name.removeprefix("u").startswith("int") else name for name in dtypes]
    return tuple(f"{name}{list(shape)}" for shape, name in zip(shapes, names, strict=True))


def _failure_of_whole(case: Case, kind: Kind, reason: str, evidence: Evidence | None = None) -> list[Result]:
    severity = severity_of(case.program, case.inputs, kind)
    # A user's own loop or code is the likelier cause of a hang or a crash.
    is_users = kind in (Kind.HANG, Kind.CRASH) and not case.program.target.is_jaxs
    return [Result(Verdict.FAIL, reason, kind, severity, None if is_users else "backend", evidence=evidence)]


def _why_unchecked(case: Case) -> str | None:
    """What is known, before it is run, to keep a case from a verdict."""
    stage = staged(case.program)
    if stage.semantics.unchecked:
        return stage.semantics.unchecked
    if any(fmt.bits == 64 for fmt in stage.formats) and not has_doubles(case.backend):
        return f"float64 on {case.backend} is not IEEE's double, and the judge has no model of it"
    return None


def _as_degraded(result: Result) -> Result:
    severity = min(result.severity or Severity.MEDIUM, Severity.MEDIUM, key=lambda each: each.rank)
    return replace(result, kind=Kind.DEGRADED, severity=severity)


class Checker:
    """Owns the processes that run JAX. Use it as a context manager, which ends them.

    `timeout` is the processor time after which a call has hung. With `limits_oracle`, it also bounds each stage of
    the oracle's work on a case.
    """

    def __init__(
        self, runners: Runners | None = None, timeout: float = DEFAULT_TIMEOUT, *, limits_oracle: bool = False
    ) -> None:
        self.runners, self.timeout = runners or Runners(timeout), timeout
        self.oracle_seconds = max(timeout, _LEAST_FOR_THE_ORACLE) if limits_oracle else math.inf
        self._exits = ExitStack()

    def __enter__(self) -> "Checker":
        self._exits.callback(self.runners.close)
        self._exits.enter_context(self.runners.active())
        return self

    def __exit__(self, *_: object) -> None:
        self._exits.close()

    def run(self, case: Case, timeout: float | None = None) -> Outcome:
        """JAX's outputs for a case, or what it did instead."""
        return self.runners.run(case, timeout or self.timeout)

    def environment(self, case: Case) -> Environment:
        return self.runners.environment(case)

    def check(self, case: Case, effort: Effort = CHECKING, timeout: float | None = None) -> Result:
        """Run a case, and give its gravest result."""
        return self.results(case, effort, timeout)[0]

    def results(self, case: Case, effort: Effort = SEARCHING, timeout: float | None = None) -> list[Result]:
        """Run a case. Gives one failure for each region of the inputs that has any, worst first, or else one result."""
        if (unchecked := _why_unchecked(case)) and not staged(case.program).semantics.stall:
            return [Result(Verdict.UNCHECKED, unchecked)]
        listener().begins("running it")
        outcome = self.run(case, timeout)
        if outcome.problem:
            return self._without_outputs(case, outcome)
        results = self.judge_outputs(case, outcome.outputs, effort)
        if results[0].kind in WRONG_VALUES and (reduction := self._reduced_products(case, effort, results[0])):
            return [self._with_reduced_products(case, effort, results[0], reduction)]
        if results[0].kind is not Kind.INACCURATE:
            return results
        return [_as_degraded(results[0])] if self._is_degraded(case, effort, results[0]) else results

    def stack_results(self, stack: Stack, effort: Effort, timeout: float | None = None) -> list[Result] | None:
        """Run and judge all the members of a stack, or give None if some gave no result.

        A failure here is a lead. Its member, run as a case, shows whether the backend's arithmetic explains it.
        """
        if unchecked := _why_unchecked(stack.whole):
            return [Result(Verdict.UNCHECKED, unchecked)]
        outcome = self.runners.run_stack(stack, timeout or self.timeout)
        return None if outcome.problem else self.judge_outputs(stack.whole, outcome.outputs, effort)

    def split_specification(self, case: Case) -> SplitSpecification:
        is_elsewhere = case.backend.startswith(INTERPRETER)
        return split_specification(case, release_key(self.environment(case).jax) if is_elsewhere else None)

    def judge_outputs(
        self,
        case: Case,
        outputs: Sequence[Array],
        effort: Effort = SEARCHING,
        *,
        were_run: bool = True,
        granted: float = 0,
    ) -> list[Result]:
        """As `results`, for outputs that are at hand. Nothing is run.

        Unless they `were_run` by this very program, its derivative rules are not tested. `granted` is a roundoff
        that an op's inputs and result may have, or every step of a traced program that is not in float64.
        """
        if unchecked := _why_unchecked(case):
            return [Result(Verdict.UNCHECKED, unchecked)]
        if (judged := as_judged(case)) is not case:
            return [replace(result, example=None) for result in self.judge_outputs(judged, outputs, effort)]
        meaning = staged(case.program).meaning
        got = _types([y.shape for y in outputs], [y.dtype.name for y in outputs])
        expected = _types([placement.shape for placement in meaning.split.outputs], meaning.dtypes)
        if got != expected:
            reason = f"got {', '.join(got)}, expected {', '.join(expected)}"
            return _failure_of_whole(case, Kind.WRONG_TYPE, reason, Evidence("type", got, expected))
        if not any(y.size for y in outputs):
            shown = outputs[0] if len(outputs) == 1 else tuple(outputs)
            return [Result(Verdict.PASS, "the result is empty, with the right shape and dtype", ratio=0.0, got=shown)]
        listener().begins("judging")
        split_spec = self.split_specification(case)
        spec = split_spec.spec
        if spec.particulars.unchecked:
            return [Result(Verdict.UNCHECKED, spec.particulars.unchecked)]
        if granted or (spec.traced and not were_run):
            traced = spec.traced and replace(spec.traced, was_run=were_run and spec.traced.was_run)
            spec = replace(spec, granted_roundoff=granted, traced=traced)
        verdicts = judge(spec, split_spec.stacked_inputs(case.inputs), split_spec.stacked_outputs(outputs), effort)
        return Reporter(case, outputs, split_spec, verdicts).results(in_detail=effort.thorough)

    def _reduced_products(self, case: Case, effort: Effort, result: Result) -> Reduction | None:
        """What the backend or a named algorithm takes from the products, if the failure goes away without that."""
        reduction = reduction_of(case)
        if reduction is None or not (result.kind is Kind.INACCURATE or reduction.may_leave_its_range(case)):
            return None
        precise = at_highest_precision(case)
        outcome = self.run(precise)
        return None if outcome.problem or self.judge_outputs(precise, outcome.outputs, effort)[0].failed else reduction

    def _with_reduced_products(self, case: Case, effort: Effort, result: Result, reduction: Reduction) -> Result:
        """A user's function is degraded by them. An op does as documented, if its error is no more than theirs."""
        if not case.program.target.is_jaxs:
            return _as_degraded(result) if result.kind is Kind.INACCURATE else result
        if self.judge_outputs(case, result.outputs, effort, granted=reduction.roundoff)[0].failed:
            if reduction.may_leave_its_range(case):
                reason = 'the numbers may leave the range of the dot algorithm, and "highest" passes'
                return Result(Verdict.UNCHECKED, reason, got=result.got, left_out=result.values + result.left_out)
            return result
        counts = Counter(result.counts)
        counts[Verdict.DOCUMENTED] += counts.pop(Verdict.FAIL, 0)
        fields = {name: getattr(result, name) for name in ("got", "values", "left_out", "digits")}
        return Result(Verdict.DOCUMENTED, EXEMPTIONS["reduced products"].reason, counts=dict(counts), **fields)

    def _is_degraded(self, case: Case, effort: Effort, result: Result) -> bool:
        """Whether the inputs explain the error and rounding does not, while plain calls of the same examples pass."""
        evidence = result.evidence
        is_typical = evidence is not None and evidence.name == Question.STEPS and result.example is None
        if not is_typical or not case.program.target.promises_accuracy:
            return False
        calls = [plain_call(case, row) for row in range(min(staged(case.program).meaning.split.count, _PLAIN_CALLS))]
        if calls[0] is None or calls[0].program.layers == case.program.layers:
            return False
        outcomes = [self.run(call) for call in calls if call]
        if any(outcome.problem for outcome in outcomes):
            return False
        stacked = [np.stack(ys) for ys in zip(*(outcome.outputs for outcome in outcomes), strict=True)]
        split_spec = self.split_specification(case)
        return not judge(
            split_spec.spec, [x[: len(calls)] for x in split_spec.stacked_inputs(case.inputs)], stacked, effort
        ).failures

    def _works_plainly(self, case: Case) -> bool:
        if not case.program.layers or (plain := without_variants(case)) is None:
            return False
        # Only under jit does JAX take an uneven split.
        jitted = [plain.changed(layers=(Layer("jit"),))] if staged(case.program).code.is_sharded else []
        return any(not self.run(call).problem for call in (plain, *jitted))

    def _without_outputs(self, case: Case, outcome: Outcome) -> list[Result]:
        assert outcome.problem is not None
        if outcome.problem is not Kind.ERROR:
            return _failure_of_whole(case, outcome.problem, outcome.message)
        if outcome.error_type == NOT_COMPILED:
            return [Result(Verdict.UNCHECKED, outcome.message.removeprefix(f"{NOT_COMPILED}: "))]
        if rejection := rejection_of(self.run, case, outcome):
            return [rejection]
        if case.program.target.is_jaxs and says_xla_is_broken(outcome.message):
            return _failure_of_whole(case, Kind.ERROR, f"it raises {outcome.message}")
        # Saying "not supported" is an honest answer. So is refusing the plain call, whatever the words.
        if not says_unsupported(outcome.error_type, outcome.message) and self._works_plainly(case):
            return _failure_of_whole(case, Kind.ERROR, f"the plain call works, but this raises {outcome.message}")
        why = (
            f"this JAX lacks {case.program.target.name}"
            if says_missing(outcome.error_type, outcome.message)
            else f"JAX does not take this call: {outcome.message}"
        )
        return [Result(Verdict.UNCHECKED, why)]
