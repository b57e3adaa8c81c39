"""Run a campaign until its time or its cases are spent."""

import signal
import time
from collections import Counter, deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

from fuzzer.campaign.schedule import cells_of, seed_for, visiting_order
from fuzzer.execution.inventory import present_ops
from fuzzer.execution.runner import DEFAULT_TIMEOUT
from fuzzer.findings.corpus import Corpus, Saved
from fuzzer.model import Finding
from fuzzer.ops.record import Op
from fuzzer.search.explorer import Explorer, Tally, Visit
from fuzzer.verdict.judge import Judge

# An op that has no program in this many cells in a row is left alone.
_MOST_MISFITS = 12


@dataclass(frozen=True)
class Settings:
    """Empty `dtypes` or `stacks` mean all. With neither `seconds` nor `cases` a campaign never ends."""

    ops: Sequence[Op]
    seed: int
    seconds: float | None = 60
    cases: int | None = None
    dtypes: tuple[str, ...] = ()
    stacks: tuple[tuple[str, ...], ...] = ()
    backends: tuple[str, ...] = ("cpu",)
    families: tuple[str, ...] | None = None
    timeout: float = DEFAULT_TIMEOUT


@dataclass
class Summary:
    """`skipped` gives the reason for each op that could not be run at all."""

    settings: Settings
    tally: Tally = field(default_factory=Tally)
    findings: dict[str, Saved] = field(default_factory=dict)
    skipped: dict[str, str] = field(default_factory=dict)
    seconds: float = 0.0
    interrupted: bool = False

    @property
    def not_reached(self) -> list[str]:
        return [
            op.name
            for op in self.settings.ops
            if op.name not in self.tally.judged_by_op and op.name not in self.skipped
        ]


@contextmanager
def _sigterm_interrupts() -> Iterator[None]:
    try:
        previous = signal.signal(signal.SIGTERM, signal.default_int_handler)
    except ValueError:  # Only the main thread may set a handler.
        yield
        return
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, previous)


def run_campaign(
    settings: Settings, corpus: Corpus, on_progress: Callable[[Summary, str, Saved | None], None] = lambda *_: None
) -> Summary:
    """`on_progress` hears of each op as it is visited, and of each finding when it is first met."""
    summary, start = Summary(settings), time.monotonic()

    def found(finding: Finding) -> None:
        earlier = summary.findings.get(finding.id)
        summary.findings[finding.id] = saved = corpus.add(finding).after(earlier)
        if earlier is None:
            on_progress(summary, finding.signature.op, saved)

    try:
        with _sigterm_interrupts(), Judge(timeout=settings.timeout) as judge:
            present = set.union(*(present_ops(judge.runners[name], settings.ops) for name in settings.backends))
            summary.skipped = {op.name: "this JAX lacks it" for op in settings.ops if op.name not in present}
            _visit_all(summary, Explorer(judge, summary.tally, found), start, on_progress)
    except KeyboardInterrupt:
        summary.interrupted = True
    summary.seconds = time.monotonic() - start
    return summary


def _visit_all(
    summary: Summary, explorer: Explorer, start: float, on_progress: Callable[[Summary, str, Saved | None], None]
) -> None:
    settings, tally = summary.settings, summary.tally
    stop_at = start + (float("inf") if settings.seconds is None else settings.seconds)
    # A failure that is met at the last moment is still worth shrinking.
    shrink_until = stop_at + max(10, (stop_at - start) / 20)
    ops = [op for op in visiting_order(settings.ops, settings.seed) if op.name not in summary.skipped]
    queue = deque((op, enumerate(cells_of(op, settings.dtypes, settings.stacks, settings.seed))) for op in ops)
    misfits: Counter[str] = Counter()
    while queue and time.monotonic() < stop_at and tally.cases != settings.cases:
        op, cells = queue.popleft()
        number, cell = next(cells, (0, None))
        if cell is None:
            summary.skipped[op.name] = f"it takes only {', '.join(op.dtypes)}"
            continue
        on_progress(summary, op.name, None)
        left = None if settings.cases is None else settings.cases - tally.cases
        seed = seed_for(settings.seed, op.name, number)
        misfit = explorer.visit(
            Visit(op.name, cell, seed, settings.backends, left, settings.families, stop_at, shrink_until)
        )
        misfits[op.name] = misfits[op.name] + 1 if misfit else 0
        if misfit and misfits[op.name] >= _MOST_MISFITS and op.name not in tally.judged_by_op:
            summary.skipped[op.name] = misfit
        else:
            queue.append((op, cells))
