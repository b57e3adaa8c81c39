"""Where a campaign's processor time goes, and how long shrinking takes.

One worker's stack is sampled, and its runner's time is read around each call. A program's first call compiles it.
"""

import argparse
import inspect
import signal
import statistics
import time
import traceback
from collections import defaultdict
from contextlib import suppress
from types import FrameType
from typing import Any

import psutil

from fuzzer.campaign.schedule import Schedule
from fuzzer.checking.checker import Checker
from fuzzer.drawing.cells import seed_for
from fuzzer.execution.transforms import parse_stack
from fuzzer.model import Case, Outcome
from fuzzer.search.explorer import explore
from fuzzer.search.visits import Tally, Visit
from fuzzer.targets.catalogued import select_catalogued

# The first of these files that is on the stack names the phase.
_PHASES = {
    "search/shrinking.py": "shrink",
    "execution/runner.py": "execute",
    "verdict/screening.py": "screen",
    "verdict/elements.py": "mpmath",
    "verdict/residuals.py": "mpmath",
    "verdict/judge.py": "other judging",
}
_TICK = 0.005


class _TimedChecker(Checker):
    def __init__(self) -> None:
        super().__init__()
        self.seconds: defaultdict[str, float] = defaultdict(float)
        self.shrinks: defaultdict[Any, float] = defaultdict(float)
        self._compiled: set[Any] = set()
        self._sampled_at = time.process_time()
        self._runner: psutil.Process | None = None

    def _charge(self, frame: FrameType | None, seconds: float, phase: str | None = None) -> None:
        stack = [each for each, _ in traceback.walk_stack(frame)]
        files = [each.f_code.co_filename for each in stack]
        own = next((name for end, name in _PHASES.items() if any(file.endswith(end) for file in files)), "generate")
        self.seconds[own if own == "shrink" else phase or own] += seconds
        for each in stack:
            if each.f_code.co_qualname == "Shrinker.finish":
                self.shrinks[each.f_locals["self"]] += seconds

    def sample(self, _signal: int, frame: FrameType | None) -> None:
        before, self._sampled_at = self._sampled_at, time.process_time()
        self._charge(frame, self._sampled_at - before)

    def run(self, case: Case, timeout: float | None = None) -> Outcome:
        self.runners[case.backend].start()
        if not (self._runner and self._runner.is_running()):
            self._runner = psutil.Process().children()[-1]
        before, outcome = sum(self._runner.cpu_times()[:2]), super().run(case, timeout)
        with suppress(psutil.NoSuchProcess):
            phase = "execute" if case.program in self._compiled else "compile"
            self._charge(inspect.currentframe(), sum(self._runner.cpu_times()[:2]) - before, phase)
        self._compiled.add(case.program)
        return outcome


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("targets", nargs="*")
    parser.add_argument("--seconds", type=float, default=120, help="of processor time")
    parser.add_argument("--dtype", action="append", default=[])
    parser.add_argument("--transform", action="append", default=[])
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--visits", action="store_true", help="print a line for each")
    options = parser.parse_args(arguments)
    stacks, tally = [parse_stack(text) for text in options.transform], Tally()
    schedule, seen = (
        Schedule(select_catalogued(options.targets), options.dtype, stacks, options.seed),
        defaultdict(frozenset),
    )
    with _TimedChecker() as checker:
        signal.signal(signal.SIGPROF, checker.sample)
        signal.setitimer(signal.ITIMER_PROF, _TICK, _TICK)
        while (before := dict(checker.seconds)) is not None and sum(before.values()) < options.seconds:
            target, number, cell = schedule.next_turn()
            op = target.name
            visit = Visit(target, cell, seed_for(options.seed, op, number), seen=seen[op], number=number)
            report = explore(checker, visit)
            spent = {phase: seconds - before.get(phase, 0) for phase, seconds in checker.seconds.items()}
            report.seconds, seen[op] = sum(spent.values()), frozenset(report.seen)
            schedule.learn(op, report, timed=True)
            tally.add(report.tally)
            if options.visits:
                parts = ", ".join(f"{phase} {seconds:.2f}" for phase, seconds in spent.items() if seconds > 0.02)
                stack = next(iter(report.tally.coverage), "   ")[2]
                counts = f"{report.tally.cases} cases, {report.tally.values} values, {len(report.findings)} findings"
                print(f"{report.seconds:5.2f} s {op} {cell.dtype} {stack}: {counts}; {parts}", flush=True)
                print(*(f"        {each.id} {each!r:.200}\n" for each in report.findings), sep="", end="")
        signal.setitimer(signal.ITIMER_PROF, 0)
    total = sum(checker.seconds.values())
    print(f"{len(tally.cases_by_op)} ops, {tally.cases / total:,.1f} cases/s, {tally.values / total:,.0f} values/s")
    print(", ".join(f"{phase} {s / total:.0%}" for phase, s in sorted(checker.seconds.items(), key=lambda p: -p[1])))
    if times := list(checker.shrinks.values()):
        print(f"{len(times)} shrinks: median {statistics.median(times):.1f} s, longest {max(times):.1f} s")


if __name__ == "__main__":
    main()
