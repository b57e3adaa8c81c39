"""Fuzzing as a test: replay what the corpus holds for it, search, save, and fail on what is not accepted."""

import shlex
import time
import warnings
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from fuzzer.api.checking import AccuracyWarning, judged, severity_named
from fuzzer.api.fuzzing import Search, findings_in
from fuzzer.api.operands import FromStrategies
from fuzzer.api.session import session
from fuzzer.api.subjects import Callee, Subject
from fuzzer.api.suite_reports import SuiteReport
from fuzzer.campaign.rechecks import after_recheck
from fuzzer.campaign.run import run_campaign
from fuzzer.campaign.settings import Settings
from fuzzer.campaign.summary import Summary
from fuzzer.checking.checker import Checker
from fuzzer.execution.transforms import TRANSFORMS
from fuzzer.findings.corpus import Corpus, Saved
from fuzzer.findings.replay import Replay, Replayed, replay
from fuzzer.model import Finding, Severity, Status, Target
from fuzzer.reports.night import Entry, News
from fuzzer.reports.terminal import by_urgency, details
from fuzzer.reports.wording import one_line, title
from fuzzer.targets.loading import from_target

# Enough for the value and the gradient, each with and without jit.
DEFAULT_CASES = 40
_MOST_EXPLAINED = 3
_FAILING = (Replayed.REPRODUCED, Replayed.REGRESSED)


def _members(search: Settings) -> Sequence[Target]:
    """What a stored finding is replayed on. Strategies may draw several structures of arguments."""
    (target,) = search.targets
    return target.members() if isinstance(target, FromStrategies) else [target]


def _explained(checker: Checker, search: Settings, saved: Saved, *, repairs: bool) -> str:
    if len(members := _members(search)) > 1:
        return ""
    case = saved.finding.restored(from_target(members[0])).smallest.case
    result, _ = judged(checker, Subject(case), with_exact=False, repairs_from=Severity.LOW if repairs else None)
    return str(result.explanation or "")


def _short(path: Path) -> Path:
    return path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path


class FuzzTest:
    """`seconds` and `seed` come from the command line, and override the test's own.

    What it sees goes into the session's `report`. With `replaying`, which hears of each replay, nothing is searched.
    """

    def __init__(
        self,
        test: str,
        corpus: Path,
        seconds: float | None = None,
        seed: int | None = None,
        report: SuiteReport | None = None,
        replaying: Callable[[str], object] | None = None,
    ) -> None:
        self._test, self._corpus, self._seconds, self._seed = test, Corpus(corpus), seconds, seed
        self._report, self._replaying = report, replaying
        self._calls: Counter[str] = Counter()

    def __call__(self, fn: Callee, *strategies: Any, fail_on: str = "medium", **options: Any) -> list[Finding]:
        """Takes what `fuzzer.fuzz` takes. Returns the findings that did not fail the test."""
        __tracebackhide__ = True
        least = severity_named(fail_on)
        if self._seconds is not None:
            options |= {"time": self._seconds, "cases": None}
        elif options.get("time") is None and options.get("cases") is None:
            options["cases"] = DEFAULT_CASES
        if self._seed is not None:
            options["seed"] = self._seed
        with session() as checker:
            search = Search(fn, strategies, name=self._name(fn), **options).settings()
            parts = [Summary(search.seed)]
            try:
                met = {saved.finding.id: saved for saved in self._reproduced(checker, search, parts[0])}
                how = "replayed from the corpus"
                if not (self._replaying or _failing(list(met.values()), least)):
                    parts.append(run_campaign(search, self._corpus))
                    met, how = met | findings_in(parts[-1], search), f"met with --fuzz-seed {search.seed}"
            finally:
                self._note(checker, search, parts, least)
            found = by_urgency(met.values())
            failing = _failing(found, least)
            for problem in self._corpus.problems:
                warnings.warn(problem, AccuracyWarning, stacklevel=2)
            for saved in _failing(found, Severity.LOW):
                if saved not in failing:
                    warnings.warn(self._told(saved), AccuracyWarning, stacklevel=2)
            if failing:
                told = [
                    self._told(saved, _explained(checker, search, saved, repairs=saved is failing[0]))
                    for saved in failing[:_MOST_EXPLAINED]
                ]
                told += map(self._told, failing[_MOST_EXPLAINED:])
                count = f"{len(failing)} finding{'s' * (len(failing) > 1)}"
                raise AssertionError("\n\n".join([f"{count}, {how}", *told]))
        return [saved.finding for saved in found]

    def _note(self, checker: Checker, search: Settings, parts: Sequence[Summary], least: Severity) -> None:
        if self._report is None:
            return
        for part in parts:
            findings = [entry.finding for entry in part.entries.values() if entry.news is not News.SKIPPED]
            if part.tally.cases and not part.environments:
                part.environments += [checker.runners.environment_of_objects(name) for name in search.backends]
            part.warnings |= dict.fromkeys(self._corpus.problems, 1)
            self._report.note(part, least)
            if findings and not part.interrupted and len(members := _members(search)) == 1:
                for finding in findings:
                    self._report.plot(checker, finding.restored(from_target(members[0])))

    def _name(self, fn: Callee) -> str:
        """Ids come from this name, which tells apart the tests, and the functions of one name within a test."""
        own = getattr(fn, "__name__", type(fn).__name__).strip("<>")
        self._calls[own] += 1
        return f"{self._test}:{own}" + (f"_{self._calls[own]}" if self._calls[own] > 1 else "")

    def _reproduced(self, checker: Checker, search: Settings, summary: Summary) -> Iterator[Saved]:
        """The news of every replay goes into the summary."""
        (target,) = search.targets
        orders = {sum(TRANSFORMS[name].order for name in stack) for stack in search.stacks}
        for saved in self._corpus.load():
            finding, start = saved.finding, time.monotonic()
            if finding.op != target.name or (finding.status is Status.ACCEPTED and not self._replaying):
                continue
            # Findings about a catalogued op are shared with tests that may ask for higher derivatives.
            if orders and finding.order > max(orders):
                continue
            outcome = min((_replayed(checker, saved, member) for member in _members(search)), key=_doubt)
            summary.seconds += time.monotonic() - start
            if self._replaying:
                why = "" if outcome.status in _FAILING else f": {one_line(outcome.reason)}"
                self._replaying(f"{outcome.status:<11}{finding.severity:<7}{finding.id}  {title(finding)}{why}")
            if outcome.sighting is None:
                summary.note(Entry(finding, News.SKIPPED, outcome.reason, saved.path))
                warnings.warn(f"{saved.path} was not replayed: {outcome.reason}", AccuracyWarning, stacklevel=3)
                continue
            summary.environments.append(outcome.sighting.environment)
            if entry := after_recheck(saved, outcome.status, outcome.reason, outcome.sighting)[1]:
                summary.note(entry)
            if outcome.status in _FAILING:
                yield replace(saved, regressed=finding.status is Status.FIXED)

    def _told(self, saved: Saved, explanation: str = "") -> str:
        lines = [line.plain for line in details(replace(saved, path=_short(saved.path)))]
        lines += [f"  {line}" for line in explanation.splitlines()]
        key, corpus = saved.finding.id, shlex.quote(str(_short(self._corpus.root)))
        lines += [
            f"  To replay it: pytest --fuzz-replay --fuzz-corpus={corpus} {shlex.quote(self._test)}",
            f"  For a script that shows it: python -m fuzzer report {key} --corpus {corpus} --format py",
            f'  To accept it: python -m fuzzer accept {key} --corpus {corpus} --reason "..."',
        ]
        return "\n".join(lines)


def _replayed(checker: Checker, saved: Saved, member: Target) -> Replay:
    return replay(checker, replace(saved, finding=saved.finding.restored(from_target(member))))


def _doubt(outcome: Replay) -> tuple[bool, bool]:
    return outcome.status not in _FAILING, outcome.sighting is None


def _failing(found: Sequence[Saved], least: Severity) -> list[Saved]:
    return [
        saved
        for saved in found
        if saved.finding.status is not Status.ACCEPTED and saved.finding.severity.rank >= least.rank
    ]
