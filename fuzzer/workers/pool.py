"""Workers on this machine, and what every kind of workers offers."""

import queue
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Protocol

from fuzzer.execution.backends import exclusive_among
from fuzzer.model import Finding
from fuzzer.workers.jobs import Done, Found, Job, Worker
from fuzzer.workers.process import WorkerProcess

Then = Callable[[Done], object]


class Workers(Protocol):
    """Callbacks are made in the caller's thread, from `submit` or `wait`. `busy` counts the jobs under way."""

    @property
    def busy(self) -> int: ...

    @property
    def count(self) -> int: ...

    def idle_backends(self, wanted: Sequence[str]) -> tuple[str, ...]:
        """As many of these as one idle worker has."""

    def submit(self, job: Job, then: Then, found: Found = ...) -> None: ...

    def wait(self, seconds: float) -> None:
        """Until some callback has been made, or for this long."""

    def interrupt(self) -> None:
        """Make every job end at once, with what it has."""

    def forget(self) -> None:
        """Give up the jobs under way. None of their callbacks is made."""

    def close(self) -> None: ...


def ignore(_: Finding) -> None:
    """For jobs that make no findings."""


def finish_all(workers: Workers) -> None:
    while workers.busy:
        workers.wait(1)


class InProcess:
    """Each job is done before `submit` returns, and Ctrl-C reaches it directly."""

    busy, count = 0, 1

    def __init__(self, timeout: float) -> None:
        self._worker = Worker(timeout)

    def idle_backends(self, wanted: Sequence[str]) -> tuple[str, ...]:
        return tuple(wanted)

    def submit(self, job: Job, then: Then, found: Found = ignore) -> None:
        then(self._worker.perform(job, found))

    def wait(self, seconds: float) -> None:
        """Nothing is ever under way."""

    def interrupt(self) -> None:
        """Nothing is ever under way."""

    def forget(self) -> None:
        """Nothing is ever under way."""

    def close(self) -> None:
        self._worker.close()


class Pool:
    """Processes, each tended by a thread. One that dies costs only its own job, and not the findings that it made.

    The first of them does every job that needs an exclusive backend.
    """

    def __init__(self, count: int, timeout: float) -> None:
        self.count, self._timeout = count, timeout
        self._open()

    def _open(self) -> None:
        # A worker ends with the thread that started it, and these threads last as long as the pool.
        self._threads = ThreadPoolExecutor(self.count)
        self._all = [WorkerProcess(self._timeout) for _ in range(self.count)]
        self._idle = list(self._all)
        self._callbacks: queue.SimpleQueue[Callable[[], object]] = queue.SimpleQueue()

    @property
    def busy(self) -> int:
        return self.count - len(self._idle)

    def idle_backends(self, wanted: Sequence[str]) -> tuple[str, ...]:
        return tuple(name for name in wanted if self._able([name]))

    def _able(self, backends: Sequence[str]) -> list[WorkerProcess]:
        """The idle ones that may use these backends. The last is the best choice."""
        first = [each for each in self._idle if each is self._all[0]]
        return first if exclusive_among(backends) else [*first, *(each for each in self._idle if each not in first)]

    def submit(self, job: Job, then: Then, found: Found = ignore) -> None:
        while not (able := self._able(job.backends)):
            self.wait(1)
        self._idle.remove(able[-1])
        self._threads.submit(self._tend, able[-1], job, then, found)

    def _tend(self, worker: WorkerProcess, job: Job, then: Then, found: Found) -> None:
        try:
            done = worker.perform(job, lambda finding: self._callbacks.put(lambda: found(finding)))
        except Exception as error:
            worker.close()
            done = Done(lost=f"a job could not be sent or received: {error}")
        self._callbacks.put(lambda: self._finish(worker, then, done))

    def _finish(self, worker: WorkerProcess, then: Then, done: Done) -> None:
        self._idle.append(worker)
        then(done)

    def wait(self, seconds: float) -> None:
        try:
            callback = self._callbacks.get(timeout=max(seconds, 0))
        except queue.Empty:
            return
        callback()

    def interrupt(self) -> None:
        for worker in set(self._all) - set(self._idle):
            worker.interrupt()

    def forget(self) -> None:
        if self.busy:
            self.close()
            self._open()

    def close(self) -> None:
        for worker in self._all:
            worker.retire()
        self._threads.shutdown()
        for worker in self._all:
            worker.close()


def local_workers(count: int, timeout: float) -> Workers:
    """With a count of 0, jobs are done in this process."""
    return Pool(count, timeout) if count else InProcess(timeout)
