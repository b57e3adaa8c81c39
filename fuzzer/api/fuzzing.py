"""Fuzz one function from Python."""

import itertools
import math
import signal
import time as clock
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

from hypothesis import strategies as st

from fuzzer.api.checking import AccuracyWarning
from fuzzer.api.operands import as_strategy, described_op, drawn_cases, named
from fuzzer.api.subjects import LOCK, Function, catalogued, name_of, shared_checker, trusts
from fuzzer.campaign.jobs import with_cause
from fuzzer.campaign.run import run_campaign
from fuzzer.campaign.schedule import seed_for
from fuzzer.campaign.settings import Settings
from fuzzer.campaign.summary import Summary, entry_for
from fuzzer.durations import parse_duration
from fuzzer.errors import UsageError
from fuzzer.execution.backends import find_backend
from fuzzer.execution.cases import exact_positions
from fuzzer.execution.functions import FunctionOp
from fuzzer.execution.transforms import parse_stack
from fuzzer.findings.corpus import Corpus, Memory, Saved
from fuzzer.model import Case, Finding, Verdict
from fuzzer.reports.terminal import by_urgency
from fuzzer.search.drawing import draws
from fuzzer.search.explorer import explore
from fuzzer.search.programs import Cell
from fuzzer.search.visits import Visit

_DRAWS_AT_ONCE = 60


@dataclass(frozen=True)
class Search:
    """One function's search. It has either one op in its settings, or `drawn`, which gives the cases for a seed."""

    target: str
    settings: Settings
    drawn: Callable[[int], Sequence[Case]] | None = None

    def functions(self) -> list[Callable[..., Any] | None]:
        """What a stored finding is replayed on. Strategies may draw several structures of arguments."""
        ops = [case.program.function for case in self.drawn(0)] if self.drawn else self.settings.ops
        return list(dict.fromkeys(op.definition if isinstance(op, FunctionOp) else None for op in ops))

    def run(self, store: Corpus | Memory) -> dict[str, Saved]:
        """The findings that were met, by id. Raises if nothing could be checked, and warns if a part could not."""
        summary = self._from_strategies(store) if self.drawn else run_campaign(self.settings, store)
        if summary.trouble:
            raise UsageError(summary.trouble)
        if summary.interrupted:
            raise KeyboardInterrupt
        tally = summary.tally
        ranked = [(verdict, reason) for (_, verdict, reason), _ in tally.set_aside.most_common()]
        if not tally.examples_passed + tally.verdicts[Verdict.PASS] + tally.verdicts[Verdict.FAIL]:
            reasons = [*summary.skipped.values(), *(reason for _, reason in ranked), "there was no time"]
            raise UsageError(f"nothing could be checked: {reasons[0]}")
        if count := tally.verdicts[Verdict.UNCHECKED]:
            reason = next(reason for verdict, reason in ranked if verdict is Verdict.UNCHECKED)
            warnings.warn(f"{count} of {tally.cases} cases were not checked: {reason}", AccuracyWarning, stacklevel=3)
        return summary.findings

    def _from_strategies(self, store: Corpus | Memory) -> Summary:
        assert self.drawn is not None
        settings, summary, seen = self.settings, Summary(self.settings.seed), frozenset[Any]()
        stop_at = clock.monotonic() + (settings.seconds or math.inf)

        def save(finding: Finding) -> None:
            summary.note(entry_for(store.add(finding)))
            summary.note(entry_for(store.add(with_cause(shared_checker(), finding))))

        for number in itertools.count():
            left = None if settings.cases is None else settings.cases - summary.tally.cases
            if left == 0 or summary.interrupted or clock.monotonic() > stop_at:
                break
            if not (cases := self.drawn(seed_for(settings.seed, number))):
                break
            visit = Visit(self.target, Cell("float32"), 0, settings.backends, seen=seen, most_cases=left)
            visit = replace(visit, seconds=stop_at - clock.monotonic(), grace=10, given=tuple(cases))
            report = explore(shared_checker(), visit, save)
            summary.tally.add(report.tally)
            seen, summary.signal = frozenset(report.seen), signal.SIGINT if report.interrupted else None
        return summary


def search_for(
    fn: Function,
    strategies: Sequence[Any],
    *,
    name: str | None = None,
    like: Any = None,
    time: float | str | None = None,
    seed: int = 0,
    cases: int | None = None,
    kwargs: Mapping[str, Any] | None = None,
    transform: str | Sequence[str] = (),
    backend: str | Sequence[str] = "cpu",
    custom_gradients: str = "check",
    exact: Sequence[int] | int = (),
) -> Search:
    """`name` is for the findings about a function that was not given by its own name."""
    seconds = parse_duration(time) if isinstance(time, str) else 10 if time is None and cases is None else time
    if (seconds is not None and not seconds > 0) or (cases is not None and cases < 1):
        raise UsageError("time and cases must be more than zero")
    stacks = tuple(map(parse_stack, [transform] if isinstance(transform, str) else transform))
    backends = tuple(find_backend(each).name for each in ([backend] if isinstance(backend, str) else backend))
    settings, listed = Settings((), seed, seconds, cases, stacks=stacks, backends=backends), catalogued(fn)
    positions = exact_positions(exact, len(strategies) if like is None else len(like) if isinstance(like, tuple) else 1)
    fields, keywords = {"trusts_custom_gradients": trusts(custom_gradients), "exact": positions}, kwargs or {}
    name = name or ("" if isinstance(fn, str) else name_of(fn)[0])
    if any(isinstance(each, st.SearchStrategy) for each in strategies):
        if like is not None:
            raise UsageError("Hypothesis strategies say what the arguments are like, so leave out like=")
        joint = st.tuples(*map(as_strategy, strategies))

        @lru_cache(maxsize=1)
        def drawn(number: int) -> list[Case]:
            return list(drawn_cases(fn, name, draws(joint, _DRAWS_AT_ONCE, number), keywords, fields, settings))

        return Search(listed.name if listed else named(fn, name)[0], settings, drawn)
    if listed is None or strategies or like is not None or keywords:
        if listed and isinstance(fn, str):
            raise UsageError(f"to give {fn} ranges or keywords, pass the function itself rather than its name")
        listed = described_op(fn, name, strategies, like, keywords, fields)
    return Search(listed.name, replace(settings, ops=[listed]))


def fuzz(
    fn: Function,
    *strategies: Any,
    like: Any = None,
    time: float | str | None = None,
    seed: int = 0,
    cases: int | None = None,
    kwargs: Mapping[str, Any] | None = None,
    transform: str | Sequence[str] = (),
    backend: str | Sequence[str] = "cpu",
    custom_gradients: str = "check",
    exact: Sequence[int] | int = (),
) -> list[Finding]:
    """Search for inputs at which `fn` or its derivatives fail. Returns shrunk findings, the most severe first.

    Give each operand as a Hypothesis strategy, as text such as "f32[4,V] in 0..1", or as a range (low, high).
    `like` is a tuple of example arguments whose shapes and dtypes are kept. `time` is 10 s unless `cases` is given.
    `exact` has the positions of float arguments that carry no rounding, such as labels.
    """
    options: dict[str, Any] = {"like": like, "time": time, "seed": seed, "cases": cases, "kwargs": kwargs}
    options |= {"transform": transform, "backend": backend, "custom_gradients": custom_gradients, "exact": exact}
    with LOCK:
        found = search_for(fn, strategies, **options).run(Memory())
    return [saved.finding for saved in by_urgency(found.values())]
