"""Workers on a Dask cluster. Jobs and findings travel as messages, so no file system is shared.

Each of Dask's threads tends a worker process, as those of the local pool do: the oracle's precision and its time
limits belong to a process, and Dask cannot stop a task that is running.
"""

import asyncio
import logging
import threading
import time
import uuid
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

from fuzzer.errors import UsageError, WorkersLost
from fuzzer.execution.backends import exclusive_among
from fuzzer.execution.runners import Runners
from fuzzer.model import Finding
from fuzzer.version import VERSION
from fuzzer.workers.jobs import Done, Found, Job
from fuzzer.workers.pool import Then, ignore
from fuzzer.workers.process import WorkerProcess

T = TypeVar("T")

_SECONDS_TO_ANSWER = 15
# A worker that joins starts JAX once for each backend.
_SECONDS_TO_DESCRIBE = 300
_SECONDS_WITHOUT_WORKERS = 60
_SECONDS_BETWEEN_COUNTS = 2

# On each of Dask's workers: the processes of every campaign, and those of them that have no job. One is kept apart, for
# the jobs that need an exclusive backend.
_processes: dict[str, list[WorkerProcess]] = {}
_idle: dict[str, list[WorkerProcess]] = {}
_idle_exclusive: dict[str, list[WorkerProcess]] = {}


def _perform(campaign: str, timeout: float, job: Job) -> tuple[list[Finding], Done]:
    findings: list[Finding] = []
    idle = (_idle_exclusive if exclusive_among(job.backends) else _idle).setdefault(campaign, [])
    try:
        process = idle.pop()
    except IndexError:
        _processes.setdefault(campaign, []).append(process := WorkerProcess(timeout))
    try:
        return findings, process.perform(job, findings.append)
    finally:
        idle.append(process)


def _interrupt(campaign: str) -> None:
    for process in set(_processes.get(campaign, ())) - {*_idle.get(campaign, ()), *_idle_exclusive.get(campaign, ())}:
        process.interrupt()


def _retire(campaign: str) -> None:
    for process in _processes.pop(campaign, ()):
        process.retire()
    for process in (*_idle.pop(campaign, ()), *_idle_exclusive.pop(campaign, ())):
        process.close()


def _obstacles(backends: Sequence[str]) -> dict[str, str]:
    """Why each backend that does not work here does not."""
    runners, obstacles = Runners(), {}
    for name in backends:
        try:
            runners[name].start()
        except UsageError as error:
            obstacles[name] = str(error)
        finally:
            runners.close()
    return obstacles


def _release() -> str:
    return VERSION


async def _describe(backends: Sequence[str]) -> tuple[str, dict[str, str]]:
    return VERSION, await asyncio.to_thread(_obstacles, backends)


@dataclass(frozen=True)
class _Member:
    threads: int
    backends: frozenset[str]


@dataclass(frozen=True)
class _Sent:
    address: str
    then: Then
    found: Found
    is_exclusive: bool


class Cluster:
    """A job goes to a worker that has its backends. Workers may come and go, and `warn` hears of any that is unfit.

    Some worker must have each of the `needed` backends. Jobs may also ask for the `optional` ones.
    """

    def __init__(
        self, address: str, timeout: float, needed: Sequence[str], optional: Sequence[str], warn: Callable[[str], None]
    ) -> None:
        try:
            import distributed
        except ImportError:
            raise UsageError("--scheduler needs Dask; run `pip install 'jax-numerics-fuzzer[dask]'`") from None
        self._address, self._timeout, self._warn, self._campaign = address, timeout, warn, uuid.uuid4().hex
        self._needed, self._backends = needed, list(dict.fromkeys([*needed, *optional]))
        self._members: dict[str, _Member] = {}
        self._asked: set[str] = set()
        self._obstacles: dict[str, str] = {}
        self._sent: dict[Any, _Sent] = {}
        self._counted_at = self._staffed_at = time.monotonic()
        # Whatever goes wrong is said once, by us.
        logging.getLogger("distributed").setLevel(logging.CRITICAL + 1)
        self._client = self._ask(
            lambda: distributed.Client(address, timeout=_SECONDS_TO_ANSWER, set_as_default=False), 1
        )
        try:
            self._check_scheduler()
            self._count()
            while not self._asked:
                self.wait(1)
            for name in (name for name in needed if not self._having([name])):
                reason = self._obstacles.get(name, "none has the same release of the fuzzer as this machine")
                raise UsageError(f"no worker of {address} can run {name}: {reason}")
        except BaseException:
            self.close()
            raise

    def _ask(self, call: Callable[[], T], seconds: float = 0) -> T:
        """Dask's own time limit does not cover a peer that takes the connection and then says nothing."""
        answer: Future[T] = Future()

        def ask() -> None:
            try:
                answer.set_result(call())
            except Exception as error:
                answer.set_exception(error)

        threading.Thread(target=ask, daemon=True).start()
        try:
            return answer.result(seconds + _SECONDS_TO_ANSWER)
        except Exception as error:
            reason = str(error).partition("\n")[0][:200] or "it does not answer"
            raise WorkersLost(f"the Dask scheduler at {self._address} cannot be reached: {reason}") from None

    def _check_scheduler(self) -> None:
        """Dask's scheduler unpickles every job that it passes on. Without the package, each would be lost."""

        def release() -> str | ImportError | AttributeError:
            try:
                return str(self._client.run_on_scheduler(_release))
            except (ImportError, AttributeError) as error:
                return error

        if (answer := self._ask(release, _SECONDS_TO_DESCRIBE)) != VERSION:
            has = f"has release {answer} of the fuzzer" if isinstance(answer, str) else f"lacks the fuzzer ({answer})"
            raise WorkersLost(
                f"the Dask scheduler at {self._address} {has}; it reads every job, so install release {VERSION} there"
            )

    def _count(self) -> None:
        threads = self._ask(self._client.nthreads)
        joined = sorted(threads.keys() - self._asked)
        describe = partial(self._client.run, _describe, self._backends, workers=joined, on_error="return")
        answers = self._ask(describe, _SECONDS_TO_DESCRIBE) if joined else {}
        self._asked = set(threads)
        self._members = {address: member for address, member in self._members.items() if address in threads}
        for address, answer in answers.items():
            if isinstance(answer, BaseException):
                self._warn(f"a Dask worker was left out, as it cannot run the fuzzer: {answer}")
            elif answer[0] != VERSION:
                self._warn(f"a Dask worker was left out, as it has release {answer[0]} of the fuzzer")
            else:
                self._members[address] = _Member(threads[address], frozenset(self._backends) - answer[1].keys())
                self._obstacles |= answer[1]
        self._counted_at = now = time.monotonic()
        if self._members and all(self._having([name]) for name in self._needed):
            self._staffed_at = now
        elif now - self._staffed_at > _SECONDS_WITHOUT_WORKERS:
            needed = ", ".join(self._needed)
            raise WorkersLost(f"{self._address} has had no workers for {needed} in {_SECONDS_WITHOUT_WORKERS} s")

    def _having(self, backends: Sequence[str]) -> list[str]:
        return [address for address, member in self._members.items() if member.backends >= set(backends)]

    def _is_idle(self, backends: Sequence[str], address: str) -> bool:
        own = [sent for sent in self._sent.values() if sent.address == address]
        is_taken = bool(exclusive_among(backends)) and any(sent.is_exclusive for sent in own)
        return len(own) < self._members[address].threads and not is_taken

    @property
    def busy(self) -> int:
        return len(self._sent)

    @property
    def count(self) -> int:
        return sum(member.threads for member in self._members.values())

    def idle_backends(self, wanted: Sequence[str]) -> tuple[str, ...]:
        offers = (
            tuple(name for name in wanted if name in member.backends and self._is_idle([name], address))
            for address, member in self._members.items()
        )
        return max(offers, key=len, default=())

    def submit(self, job: Job, then: Then, found: Found = ignore) -> None:
        while not (idle := list(filter(partial(self._is_idle, job.backends), able := self._having(job.backends)))):
            if not able and not (len(job.backends) == 1 and job.backends[0] in self._needed):
                reasons = [self._obstacles[name] for name in job.backends if name in self._obstacles]
                why = f"no worker can run {' and '.join(job.backends)}" + "".join(f": {each}" for each in reasons[:1])
                then(Done(refusal=UsageError(why)))
                return
            self.wait(1)
        # A worker with a rare backend is kept for the jobs that need it.
        address = min(idle, key=lambda each: len(self._members[each].backends))
        send = partial(self._client.submit, _perform, self._campaign, self._timeout, job, workers=[address], pure=False)
        self._sent[self._ask(send)] = _Sent(address, then, found, bool(exclusive_among(job.backends)))

    def wait(self, seconds: float) -> None:
        give_up_at = time.monotonic() + seconds
        while True:
            if time.monotonic() - self._counted_at > _SECONDS_BETWEEN_COUNTS:
                self._count()
            for future, sent in self._sent.items():
                if future.done() or sent.address not in self._members:
                    self._collect(future, self._sent.pop(future))
                    return
            if time.monotonic() >= give_up_at:
                return
            time.sleep(0.02)

    def _collect(self, future: Any, sent: _Sent) -> None:
        findings: list[Finding] = []
        done = Done(lost="a Dask worker left during its job")
        try:
            findings, done = future.result(timeout=_SECONDS_TO_ANSWER) if future.done() else (findings, done)
        except Exception as error:
            done = Done(lost=f"a job on Dask ended with {type(error).__name__}")
        for finding in findings:
            sent.found(finding)
        sent.then(done)

    def _on_all(self, function: Callable[[str], None]) -> None:
        # If the scheduler is gone, its workers' processes end by themselves once they are idle.
        if self._members and self._client.status == "running":
            members = list(self._members)
            with suppress(UsageError):
                self._ask(partial(self._client.run, function, self._campaign, workers=members, on_error="ignore"))

    def interrupt(self) -> None:
        self._on_all(_interrupt)

    def forget(self) -> None:
        if self._sent:
            self._on_all(_retire)
            self._sent, self._campaign = {}, uuid.uuid4().hex

    def close(self) -> None:
        self._on_all(_retire)
        with suppress(UsageError):
            self._ask(partial(self._client.close, timeout=2))
