"""Take a sweep's blocks in order, here or in worker processes."""

import time
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from functools import partial

from fuzzer.execution.child import keep_freed_memory
from fuzzer.sweeping.plan import Plan
from fuzzer.sweeping.thinning import sweep_span
from fuzzer.sweeping.totals import Totals
from fuzzer.workers.jobs import Done, Found, Worker
from fuzzer.workers.pool import finish_all, local_workers

# A worker and its JAX take as long to start as this many blocks take to sweep.
_BLOCKS_FOR_A_WORKER = 8


@dataclass(frozen=True)
class _Sweep:
    plan: Plan
    blocks: list[range]

    @property
    def backends(self) -> tuple[str, ...]:
        return (self.plan.options.backend,)

    def perform(self, worker: Worker, found: Found) -> Totals:
        return sweep_span(worker.checker, self.plan, self.blocks)


def run_sweep(plan: Plan, workers: int = 1, on_progress: Callable[[Totals], object] = lambda _: None) -> Totals:
    """Ctrl-C ends it, with the blocks that are complete."""
    keep_freed_memory()
    totals, start, spans = Totals(), time.monotonic(), plan.spans()
    finished: dict[int, Totals] = {}
    added = 0

    def take_in(number: int, done: Done) -> None:
        nonlocal added
        if done.refusal:
            raise done.refusal
        finished[number] = done.answer or Totals(halted=done.lost)
        # Intervals of failures run on from one block to the next, so blocks are added in order.
        while added in finished and not totals.halted:
            totals.add(finished.pop(added), plan)
            added += 1
            on_progress(totals)

    count = min(workers, len(spans), len(plan.blocks()) // _BLOCKS_FOR_A_WORKER)
    try:
        with closing(local_workers(count if count > 1 else 0, plan.timeout)) as team:
            for number, blocks in enumerate(spans):
                if totals.halted:
                    break
                team.submit(_Sweep(plan, blocks), partial(take_in, number))
            else:
                finish_all(team)
    except KeyboardInterrupt:
        totals.interrupted = True
    totals.seconds = time.monotonic() - start
    return totals
