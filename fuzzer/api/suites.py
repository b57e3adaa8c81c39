"""Fuzzing as a test: replay what the corpus holds for it, search, save, and fail on what is not accepted."""

import shlex
import warnings
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from fuzzer.api.checking import AccuracyWarning, judged, severity_named
from fuzzer.api.fuzzing import Search, search_for
from fuzzer.api.subjects import LOCK, Function, shared_checker
from fuzzer.execution.transforms import TRANSFORMS
from fuzzer.findings.corpus import Corpus, Saved
from fuzzer.findings.replay import Replayed, replay, runnable
from fuzzer.model import Finding, Severity, Status
from fuzzer.reports.terminal import by_urgency, details

# Enough for the value and the gradient, each with and without jit.
DEFAULT_CASES = 40
_MOST_EXPLAINED = 3


def _only(function: Callable[..., Any] | None) -> Callable[[str], Callable[..., Any] | None]:
    return lambda _: function


def _short(path: Path) -> Path:
    return path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path


class FuzzTest:
    """`seconds` and `seed` come from the command line, and override the test's own."""

    def __init__(self, test: str, corpus: Path, seconds: float | None = None, seed: int | None = None) -> None:
        self._test, self._corpus, self._seconds, self._seed = test, Corpus(corpus), seconds, seed
        self._calls: Counter[str] = Counter()

    def __call__(self, fn: Function, *strategies: Any, fail_on: str = "medium", **options: Any) -> list[Finding]:
        """Takes what `fuzzer.fuzz` takes. Returns the findings that did not fail the test."""
        __tracebackhide__ = True
        least = severity_named(fail_on)
        if self._seconds is not None:
            options |= {"time": self._seconds, "cases": None}
        elif options.get("time") is None and options.get("cases") is None:
            options["cases"] = DEFAULT_CASES
        if self._seed is not None:
            options["seed"] = self._seed
        with LOCK:
            search = search_for(fn, strategies, name=self._name(fn), **options)
            met, how = {saved.finding.id: saved for saved in self._reproduced(search)}, "replayed from the corpus"
            if not _failing(list(met.values()), least):
                met, how = met | search.run(self._corpus), f"met with --fuzz-seed {search.settings.seed}"
            found = by_urgency(met.values())
            failing = _failing(found, least)
            for problem in self._corpus.problems:
                warnings.warn(problem, AccuracyWarning, stacklevel=2)
            for saved in _failing(found, Severity.LOW):
                if saved not in failing:
                    warnings.warn(self._told(search, saved, explaining=False), AccuracyWarning, stacklevel=2)
            if failing:
                told = (self._told(search, saved, explaining=k < _MOST_EXPLAINED) for k, saved in enumerate(failing))
                count = f"{len(failing)} finding{'s' * (len(failing) > 1)}"
                raise AssertionError("\n\n".join([f"{count}, {how}", *told]))
        return [saved.finding for saved in found]

    def _name(self, fn: Function) -> str:
        """Ids come from this name, which tells apart the tests, and the functions of one name within a test."""
        own = getattr(fn, "__name__", type(fn).__name__).strip("<>")
        self._calls[own] += 1
        return f"{self._test}:{own}" + (f"_{self._calls[own]}" if self._calls[own] > 1 else "")

    def _reproduced(self, search: Search) -> Iterator[Saved]:
        orders = {sum(TRANSFORMS[name].order for name in stack) for stack in search.settings.stacks}
        for saved in self._corpus.load():
            finding = saved.finding
            if finding.op != search.target or finding.status is Status.ACCEPTED:
                continue
            # Findings about a catalogued op are shared with tests that may ask for higher derivatives.
            if orders and finding.order > max(orders):
                continue
            outcomes = [replay(shared_checker(), saved, None, _only(function)) for function in search.functions()]
            if any(outcome.status in (Replayed.REPRODUCED, Replayed.REGRESSED) for outcome in outcomes):
                yield replace(saved, regressed=finding.status is Status.FIXED)
            elif not any(outcome.sighting for outcome in outcomes):
                warnings.warn(f"{saved.path} was not replayed: {outcomes[0].reason}", AccuracyWarning, stacklevel=3)

    def _told(self, search: Search, saved: Saved, *, explaining: bool) -> str:
        lines = [line.plain for line in details(replace(saved, path=_short(saved.path)))]
        if explaining and len(functions := search.functions()) == 1:
            case = runnable(saved.finding.smallest.case, _only(functions[0]))
            explanation = judged(shared_checker(), case, with_exact=False).explanation
            lines += [f"  {line}" for line in str(explanation or "").splitlines()]
        corpus = shlex.quote(str(_short(self._corpus.root)))
        lines.append(f'  To accept it: python -m fuzzer accept {saved.finding.id} --corpus {corpus} --reason "..."')
        return "\n".join(lines)


def _failing(found: Sequence[Saved], least: Severity) -> list[Saved]:
    return [
        saved
        for saved in found
        if saved.finding.status is not Status.ACCEPTED and saved.finding.severity.rank >= least.rank
    ]
