"""Run stored findings again."""

import os
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from enum import StrEnum
from typing import Any

from fuzzer.execution.functions import load_function
from fuzzer.findings.corpus import Saved, change_finding
from fuzzer.findings.merging import has_regressed, with_sightings
from fuzzer.model import Case, Environment, Finding, Sighting, Status, UsageError, Verdict
from fuzzer.verdict.judge import REPLAYING, Judge

FunctionFor = Callable[[str], Callable[..., Any] | None]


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


def runnable(case: Case, function_for: FunctionFor | None) -> Case:
    """A stored case, with its function if it is about a user's. A corpus never decides what is imported."""
    stored = case.program.function
    if stored is None or stored.results is None:
        return case
    function = function_for(stored.name) if function_for else None
    if function is None:
        source = stored.name.rpartition(":")[0]
        how = (
            f"allow its import with --module {source}" if stored.is_importable else "the test that found it replays it"
        )
        raise UsageError(f"it is about a user's function; {how}")
    return case.changed(function=replace(stored, definition=function, results=None))


def from_modules(modules: Sequence[str]) -> FunctionFor:
    """Functions from the modules or files that the user has named, and from no others."""
    allowed = {os.path.relpath(name) if name.endswith(".py") else name for name in modules}
    return lambda name: load_function(name)[1] if name.rpartition(":")[0] in allowed else None


def replay(judge: Judge, saved: Saved, backend: str | None = None, function_for: FunctionFor | None = None) -> Replay:
    """On `backend`, or else on the one where the finding was made. Any of its reproducers may show it."""
    finding, unjudged = saved.finding, None
    try:
        for reproducer in dict.fromkeys(finding.reproducers):
            case = replace(runnable(reproducer.case, function_for), backend=backend or finding.smallest.case.backend)
            environment = judge.environment(case)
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
