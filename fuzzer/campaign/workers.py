"""Where visits run: in this process, or in a pool of processes that each have runners of their own."""

import multiprocessing
import os
import signal
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from contextlib import suppress
from functools import cache
from typing import Protocol

from fuzzer.model import Finding
from fuzzer.search.explorer import Report, Visit, explore
from fuzzer.verdict.judge import Judge


class Workers(Protocol):
    count: int

    def submit(self, visit: Visit) -> Future[Report]: ...

    def interrupt(self) -> None:
        """Make every visit end at once, with what it has."""

    def close(self) -> None: ...


class InProcess:
    """Hands findings on as they are made."""

    count = 1

    def __init__(self, judge: Judge, found: Callable[[Finding], None]) -> None:
        self._judge, self._found = judge, found

    def submit(self, visit: Visit) -> Future[Report]:
        future: Future[Report] = Future()
        future.set_result(explore(self._judge, visit, self._found))
        return future

    def interrupt(self) -> None:
        """No visit is ever under way while the caller runs."""

    def close(self) -> None:
        """The judge is the caller's."""


@cache
def _judge(timeout: float) -> Judge:
    return Judge(timeout=timeout)


def _interrupt_once(*_: object) -> None:
    signal.signal(signal.SIGUSR1, signal.SIG_IGN)
    raise KeyboardInterrupt


def _work(visit: Visit, timeout: float) -> Report:
    signal.signal(signal.SIGUSR1, _interrupt_once)
    try:
        return explore(_judge(timeout), visit)
    finally:
        signal.signal(signal.SIGUSR1, signal.SIG_IGN)


def _start_worker(parent: int) -> None:
    def exit_with_parent() -> None:
        while os.getppid() == parent:
            time.sleep(0.5)
        os._exit(1)

    # Ctrl-C reaches the whole process group. Only the campaign acts on it, and then tells us once.
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGUSR1):
        signal.signal(number, signal.SIG_IGN)
    threading.Thread(target=exit_with_parent, daemon=True).start()


class Pool:
    """A worker that dies takes the visits under way with it, and the next visit starts a new pool."""

    def __init__(self, count: int, timeout: float) -> None:
        self.count, self._timeout = count, timeout
        self._others = set(multiprocessing.active_children())
        self._executor = self._start()

    def _start(self) -> ProcessPoolExecutor:
        # Forking saves each worker the import of the catalogue. This process never loads JAX, which could not bear it.
        return ProcessPoolExecutor(self.count, multiprocessing.get_context("fork"), _start_worker, (os.getpid(),))

    def submit(self, visit: Visit) -> Future[Report]:
        try:
            return self._executor.submit(_work, visit, self._timeout)
        except BrokenProcessPool:
            self.close()
            self._executor = self._start()
            return self._executor.submit(_work, visit, self._timeout)

    def _signal(self, number: int) -> None:
        for worker in set(multiprocessing.active_children()) - self._others:
            with suppress(ProcessLookupError):
                assert worker.pid is not None
                os.kill(worker.pid, number)

    def interrupt(self) -> None:
        self._signal(signal.SIGUSR1)

    def close(self) -> None:
        self._signal(signal.SIGKILL)
        self._executor.shutdown(cancel_futures=True)
