"""Run stored findings again."""

import re
from dataclasses import dataclass, replace
from enum import StrEnum

from fuzzer.execution.staging import staged
from fuzzer.findings.corpus import Saved, change_finding
from fuzzer.findings.merging import has_regressed, with_sightings
from fuzzer.model import Environment, Finding, Sighting, Status, UsageError, Verdict
from fuzzer.verdict.judge import REPLAYING, Judge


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


def _release(version: str) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", version)[:3]]


def _why_not_fixed(finding: Finding, here: Environment) -> str | None:
    """A pass shows a fix only where the fault used to be."""
    failing = [sighting.environment for sighting in finding.seen if sighting.failed]
    alike = [seen for seen in failing if (seen.backend, seen.processor) == (here.backend, here.processor)]
    if failing and not alike:
        return f"it passes here, but was only seen on {failing[0].backend} with {failing[0].processor}"
    if any(_release(seen.jax) > _release(here.jax) for seen in alike):
        return "it passes here, but was seen to fail on a later JAX"
    return None


def replay(judge: Judge, saved: Saved, backend: str | None = None) -> Replay:
    """On `backend`, or else on the one where the finding was made. Any of its reproducers may show it."""
    finding, unjudged = saved.finding, None
    try:
        environment = judge.runners[backend or finding.smallest.case.backend].environment
        for reproducer in dict.fromkeys(finding.reproducers):
            case = replace(reproducer.case, backend=backend or finding.smallest.case.backend)
            staged(case.program)
            result = judge.judge(case, REPLAYING)
            if result.failed:
                status = Replayed.REGRESSED if has_regressed(finding, environment) else Replayed.REPRODUCED
                return Replay(saved, status, result.reason, Sighting(environment, failed=True))
            if result.verdict is Verdict.UNCHECKED or (
                result.verdict is not Verdict.PASS and reproducer is finding.smallest
            ):
                unjudged = unjudged or f"{result.verdict}: {result.reason}"
    except (UsageError, ValueError) as error:
        return Replay(saved, Replayed.SKIPPED, str(error))
    if unjudged:
        return Replay(saved, Replayed.SKIPPED, unjudged)
    doubt = _why_not_fixed(finding, environment)
    status = Replayed.SKIPPED if doubt else Replayed.FIXED
    return Replay(saved, status, doubt or "every reproducer is inside its bound", Sighting(environment, failed=False))


def record(outcome: Replay) -> None:
    """Write what a replay saw into the finding's file."""

    def updated(finding: Finding) -> Finding:
        status = {Replayed.FIXED: Status.FIXED, Replayed.REGRESSED: Status.OPEN}.get(outcome.status, finding.status)
        return replace(with_sightings(finding, [outcome.sighting] if outcome.sighting else []), status=status)

    if outcome.sighting:
        change_finding(outcome.saved.path, updated)
