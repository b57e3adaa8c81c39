"""Fuzzing as a test: replay what the corpus holds for it, search, save, and fail on what is not accepted."""

import shlex
import warnings
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from fuzzer.api.checking import AccuracyWarning, judged, severity_named
from fuzzer.api.fuzzing import Search, searched
from fuzzer.api.operands import FromStrategies
from fuzzer.api.session import session
from fuzzer.api.subjects import Callee, Subject
from fuzzer.campaign.settings import Settings
from fuzzer.checking.checker import Checker
from fuzzer.execution.transforms import TRANSFORMS
from fuzzer.findings.corpus import Corpus, Saved
from fuzzer.findings.replay import Replayed, replay
from fuzzer.model import Finding, Severity, Status, Target
from fuzzer.reports.terminal import by_urgency, details
from fuzzer.targets.loading import from_target

# Enough for the value and the gradient, each with and without jit.
DEFAULT_CASES = 40
_MOST_EXPLAINED = 3


def _members(search: Settings) -> Sequence[Target]:
    """What a stored finding is replayed on. Strategies may draw several structures of arguments."""
    (target,) = search.targets
    return target.members() if isinstance(target, FromStrategies) else [target]


def _explained(checker: Checker, search: Settings, saved: Saved) -> str:
    if len(members := _members(search)) > 1:
        return ""
    case = saved.finding.restored(from_target(members[0])).smallest.case
    return str(judged(checker, Subject(case), with_exact=False)[0].explanation or "")


def _short(path: Path) -> Path:
    return path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path


class FuzzTest:
    """`seconds` and `seed` come from the command line, and override the test's own."""

    def __init__(self, test: str, corpus: Path, seconds: float | None = None, seed: int | None = None) -> None:
        self._test, self._corpus, self._seconds, self._seed = test, Corpus(corpus), seconds, seed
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
            met, how = (
                {saved.finding.id: saved for saved in self._reproduced(checker, search)},
                "replayed from the corpus",
            )
            if not _failing(list(met.values()), least):
                met, how = met | searched(search, self._corpus), f"met with --fuzz-seed {search.seed}"
            found = by_urgency(met.values())
            failing = _failing(found, least)
            for problem in self._corpus.problems:
                warnings.warn(problem, AccuracyWarning, stacklevel=2)
            for saved in _failing(found, Severity.LOW):
                if saved not in failing:
                    warnings.warn(self._told(saved), AccuracyWarning, stacklevel=2)
            if failing:
                told = [self._told(saved, _explained(checker, search, saved)) for saved in failing[:_MOST_EXPLAINED]]
                told += map(self._told, failing[_MOST_EXPLAINED:])
                count = f"{len(failing)} finding{'s' * (len(failing) > 1)}"
                raise AssertionError("\n\n".join([f"{count}, {how}", *told]))
        return [saved.finding for saved in found]

    def _name(self, fn: Callee) -> str:
        """Ids come from this name, which tells apart the tests, and the functions of one name within a test."""
        own = getattr(fn, "__name__", type(fn).__name__).strip("<>")
        self._calls[own] += 1
        return f"{self._test}:{own}" + (f"_{self._calls[own]}" if self._calls[own] > 1 else "")

    def _reproduced(self, checker: Checker, search: Settings) -> Iterator[Saved]:
        (target,) = search.targets
        orders = {sum(TRANSFORMS[name].order for name in stack) for stack in search.stacks}
        for saved in self._corpus.load():
            finding = saved.finding
            if finding.op != target.name or finding.status is Status.ACCEPTED:
                continue
            # Findings about a catalogued op are shared with tests that may ask for higher derivatives.
            if orders and finding.order > max(orders):
                continue
            restored = (finding.restored(from_target(member)) for member in _members(search))
            outcomes = [replay(checker, replace(saved, finding=each)) for each in restored]
            if any(outcome.status in (Replayed.REPRODUCED, Replayed.REGRESSED) for outcome in outcomes):
                yield replace(saved, regressed=finding.status is Status.FIXED)
            elif not any(outcome.sighting for outcome in outcomes):
                warnings.warn(f"{saved.path} was not replayed: {outcomes[0].reason}", AccuracyWarning, stacklevel=3)

    def _told(self, saved: Saved, explanation: str = "") -> str:
        lines = [line.plain for line in details(replace(saved, path=_short(saved.path)))]
        lines += [f"  {line}" for line in explanation.splitlines()]
        corpus = shlex.quote(str(_short(self._corpus.root)))
        lines.append(f'  To accept it: python -m fuzzer accept {saved.finding.id} --corpus {corpus} --reason "..."')
        return "\n".join(lines)


def _failing(found: Sequence[Saved], least: Severity) -> list[Saved]:
    return [
        saved
        for saved in found
        if saved.finding.status is not Status.ACCEPTED and saved.finding.severity.rank >= least.rank
    ]
