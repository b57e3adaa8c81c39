"""Give a finding its cause, the guilty line and its harm."""

from collections.abc import Sequence
from dataclasses import replace

from fuzzer.checking.checker import REPLAYING, Checker
from fuzzer.diagnosis.compiler_faults import cause_in_the_compiler
from fuzzer.diagnosis.evident import evident_cause
from fuzzer.diagnosis.harm import harm_of
from fuzzer.findings.corpus import Saved, change_finding
from fuzzer.findings.known import packaged_copy
from fuzzer.findings.replay import runnable_cases
from fuzzer.model import Finding, Reproducer, UsageError

# For the experiments on one finding: in a campaign, and where a diagnosis is all that was asked for.
_SECONDS, _PATIENT_SECONDS = 2, 10
# Each of XLA's passes costs a compilation, and they get so many times as long.
_FOR_THE_PASSES = 10


def diagnosed(checker: Checker, finding: Finding, seconds: float = _SECONDS) -> Finding:
    """By experiment. The finding must be ready to run, and this JAX must have its fault."""
    finding = replace(finding, harm=harm_of(checker, finding))
    if not finding.target.promises_accuracy:
        return replace(finding, cause=cause_in_the_compiler(checker, finding, _FOR_THE_PASSES * seconds), place=None)
    if cause := evident_cause(finding):
        return replace(finding, cause=cause, place=None)
    from fuzzer.diagnosis.labels import with_cause

    return with_cause(checker, finding, seconds)


def diagnosed_in_campaign(checker: Checker, finding: Finding) -> Finding:
    """One that is unconfirmed or unshrunk keeps its symptom: time is short, and its cause would be a poor guess.
    The guilty line of a user's function shows in any one call.

    Most of a short campaign's findings are in the package's corpus, whose experiments need not be repeated.
    """
    is_one_call = not finding.target.is_jaxs and not any(
        layer.in_axes for layer in finding.smallest.case.program.layers
    )
    if finding.flaky or (finding.cut_short and not is_one_call):
        return finding
    known = packaged_copy(finding)
    if known and known.harm and _traits(known.smallest) == _traits(finding.smallest) and _fails_on(checker, known):
        return finding.diagnosed_as(known)
    return diagnosed(checker, finding)


def diagnose_stored(checker: Checker, saved: Saved, modules: Sequence[str]) -> Saved:
    """Write the diagnosis into the finding's file. Raises UsageError if it cannot be run here, or does not fail."""
    case = next(runnable_cases(saved.finding, modules))
    finding = replace(saved.finding, smallest=replace(saved.finding.smallest, case=case))
    # A user's function may have changed since it was seen to fail.
    if not (finding.target.is_jaxs and _fails_on(checker, finding)) and not checker.check(case, REPLAYING).failed:
        raise UsageError("it does not fail here")
    finding = diagnosed(checker, finding, _PATIENT_SECONDS)
    return change_finding(saved.path, lambda stored: stored.diagnosed_as(finding))


def _traits(seen: Reproducer) -> tuple[object, ...]:
    return seen.severity, seen.dtype, seen.case.backend


def _fails_on(checker: Checker, finding: Finding) -> bool:
    release = checker.environment(finding.smallest.case).jax
    return any(each.failed and each.environment.jax == release for each in finding.seen)
