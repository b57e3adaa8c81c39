"""Take a sweep's blocks in order, here or in worker processes."""

import itertools
import multiprocessing
import os
import signal
import time
from collections import deque
from collections.abc import Callable, Generator
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from contextlib import closing

from fuzzer.checking.checker import Checker
from fuzzer.execution.memory import keep_freed_memory
from fuzzer.execution.processes import exit_with
from fuzzer.sweeping.block import sweep_block
from fuzzer.sweeping.plan import Plan
from fuzzer.sweeping.totals import Totals

# A worker and its JAX take as long to start as this many blocks take to sweep.
_BLOCKS_FOR_A_WORKER = 8
_in_worker: list[tuple[Checker, Plan]] = []


def _start_worker(parent: int, plan: Plan) -> None:
    # Ctrl-C reaches the whole process group, and only the parent acts on it.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    exit_with(parent)
    keep_freed_memory()
    _in_worker.append((Checker(timeout=plan.timeout), plan))


def _work(block: range) -> Totals:
    return sweep_block(*_in_worker[0], block)


def _here(plan: Plan) -> Generator[Totals]:
    with Checker(timeout=plan.timeout) as checker:
        for block in plan.blocks():
            yield sweep_block(checker, plan, block)


def _in_pool(plan: Plan, workers: int) -> Generator[Totals]:
    others, blocks = set(multiprocessing.active_children()), iter(plan.blocks())
    # Tracing a user's function has loaded JAX here, and JAX does not survive a fork.
    pool = ProcessPoolExecutor(workers, multiprocessing.get_context("spawn"), _start_worker, (os.getpid(), plan))
    try:
        pending = deque(pool.submit(_work, block) for block in itertools.islice(blocks, 8 * workers))
        while pending:
            yield pending.popleft().result()
            pending.extend(pool.submit(_work, block) for block in itertools.islice(blocks, 1))
    except BrokenProcessPool:
        yield Totals(halted="a worker process died")
    finally:
        for worker in set(multiprocessing.active_children()) - others:
            worker.kill()
        pool.shutdown(cancel_futures=True)


def run_sweep(plan: Plan, workers: int = 1, on_progress: Callable[[Totals], object] = lambda _: None) -> Totals:
    """Ctrl-C ends it, with the blocks that are complete."""
    keep_freed_memory()
    totals, start = Totals(), time.monotonic()
    workers = min(workers, len(plan.blocks()) // _BLOCKS_FOR_A_WORKER)
    try:
        with closing(_in_pool(plan, workers) if workers > 1 else _here(plan)) as blocks:
            for block in blocks:
                totals.add(block, plan)
                on_progress(totals)
                if totals.halted:
                    break
    except KeyboardInterrupt:
        totals.interrupted = True
    totals.seconds = time.monotonic() - start
    return totals
