"""Run stored findings again."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from enum import StrEnum

from fuzzer.checking.checker import REPLAYING, Checker
from fuzzer.errors import own_fault
from fuzzer.execution.staging import staged
from fuzzer.findings.confirming import Confirmer
from fuzzer.findings.corpus import Saved, change_finding
from fuzzer.findings.life import has_regressed, still_failing, why_not_fixed, with_sightings
from fuzzer.model import Case, Finding, Sighting, UsageError, Verdict
from fuzzer.targets.loading import from_modules


class Replayed(StrEnum):
    REPRODUCED = "reproduced"
    FIXED = "fixed"
    REGRESSED = "regressed"
    SKIPPED = "skipped"


@dataclass(frozen=True)
class Replay:
    saved: Saved
    status: Replayed
    reason: str
    sighting: Sighting | None = None


def runnable_cases(finding: Finding, modules: Sequence[str]) -> Iterator[Case]:
    """The case of each reproducer, the smallest first. Of a user's code, only `modules` may be imported."""
    try:
        for reproducer in dict.fromkeys(finding.restored(from_modules(modules)).reproducers):
            staged(reproducer.case.program)
            yield reproducer.case
    except ValueError as error:
        raise UsageError(f"finding {finding.id} cannot be run: {error}") from None


def replay(
    checker: Checker,
    saved: Saved,
    backend: str | None = None,
    confirmer: Confirmer | None = None,
) -> Replay:
    """On `backend`, or else on the one where the finding was made. Any of its restored reproducers may show it.

    With a `confirmer`, a failure that would be news must show in a fresh process too.
    """
    finding, unjudged = saved.finding, None
    try:
        for reproducer in dict.fromkeys(finding.reproducers):
            case = replace(reproducer.case, backend=backend or finding.smallest.case.backend)
            environment = checker.environment(case)
            result = checker.check(case, REPLAYING)
            if result.failed:
                regressed = has_regressed(finding, environment)
                doubted = bool(confirmer and (regressed or finding.flaky) and not confirmer.fails(case))
                sighting = Sighting(environment, failed=True, flaky=doubted if confirmer else finding.flaky)
                if doubted:
                    return Replay(saved, Replayed.SKIPPED, "it failed, and then passed in a fresh process", sighting)
                return Replay(saved, Replayed.REGRESSED if regressed else Replayed.REPRODUCED, result.reason, sighting)
            if result.verdict is Verdict.UNCHECKED or (
                result.verdict is not Verdict.PASS and reproducer is finding.smallest
            ):
                unjudged = unjudged or f"{result.verdict}: {result.reason}"
    except (UsageError, ValueError) as error:
        return Replay(saved, Replayed.SKIPPED, str(error))
    except Exception as error:
        # One edited file must not keep the rest from being replayed.
        return Replay(saved, Replayed.SKIPPED, own_fault(error))
    if unjudged:
        return Replay(saved, Replayed.SKIPPED, unjudged)
    if doubt := why_not_fixed(finding, environment):
        return Replay(saved, Replayed.SKIPPED, doubt, Sighting(environment, failed=False))
    fix = Sighting(environment, failed=False, fixed=True)
    others = [f"{each.backend} with {each.processor}" for each in still_failing(with_sightings(finding, [fix]))]
    rest = f"; it stays open on {', '.join(others)}" if others else ""
    return Replay(saved, Replayed.FIXED, f"every reproducer is inside its bound{rest}", fix)


def record(outcome: Replay) -> None:
    """Write what a replay saw into the finding's file."""
    if sighting := outcome.sighting:
        change_finding(outcome.saved.path, lambda finding: with_sightings(finding, [sighting]))
