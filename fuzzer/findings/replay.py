"""Run stored findings again."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from enum import StrEnum
from typing import Any

from fuzzer.checking.checker import REPLAYING, Checker
from fuzzer.errors import own_fault
from fuzzer.execution.functions import load_function
from fuzzer.findings.confirming import Confirmer
from fuzzer.findings.corpus import Saved, change_finding
from fuzzer.findings.life import has_regressed, still_failing, why_not_fixed, with_sightings
from fuzzer.model import Case, Sighting, UsageError, Verdict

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


def replay(
    checker: Checker,
    saved: Saved,
    backend: str | None = None,
    function_for: FunctionFor | None = None,
    confirmer: Confirmer | None = None,
) -> Replay:
    """On `backend`, or else on the one where the finding was made. Any of its reproducers may show it.

    With a `confirmer`, a failure that would be news must show in a fresh process too.
    """
    finding, unjudged = saved.finding, None
    try:
        for reproducer in dict.fromkeys(finding.reproducers):
            case = replace(runnable(reproducer.case, function_for), backend=backend or finding.smallest.case.backend)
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
