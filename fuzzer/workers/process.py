"""One worker process, which is replaced when it dies, sticks or grows. Its messages are pickles."""

import os
import pickle
import signal
import sys
from contextlib import suppress

import cloudpickle

from fuzzer.execution import child
from fuzzer.execution.supervisor import Ended, Limits, Supervised
from fuzzer.swallowed import when_swallowed
from fuzzer.workers.jobs import Done, Found, Job, Worker, prepare_own_process

_SERVE = "import sys; sys.path[:] = sys.argv[2:]; from fuzzer.workers.process import serve; serve()"
# Past this it is replaced between jobs. Its runners watch their own growth.
_LARGE_BYTES = 500 * 2**20
# Every step has a far shorter limit of its own, so a worker that is silent for this long is stuck in native code.
_LIMITS = Limits(silent_seconds=900, most_bytes=2 * 2**30)
# On a cluster, nothing tells a worker that its campaign has been killed.
_IDLE_SECONDS = 120


class WorkerProcess:
    """One thread calls `perform`. Any thread may call `interrupt` and `retire`."""

    def __init__(self, timeout: float) -> None:
        self._timeout, self._is_retired = timeout, False
        self._process: Supervised | None = None

    def perform(self, job: Job, found: Found) -> Done:
        if self._process and (not self._process.is_alive or self._process.resident_bytes > _LARGE_BYTES):
            self.close()
        try:
            command = [sys.executable, "-c", _SERVE, str(self._timeout), *sys.path]
            process = self._process = self._process or Supervised(command)
        except OSError as error:
            return Done(lost=f"a worker process could not be started: {error.strerror}")
        if self._is_retired:
            process.kill()
        try:
            process.send({}, [cloudpickle.dumps(job)])
            while not isinstance(message := pickle.loads(process.receive(_LIMITS)[1][0]), Done):
                found(message)
        except Ended as ending:
            message = Done(lost=f"a worker process {ending}")
        if message.lost:
            self.close()
        return message

    def interrupt(self) -> None:
        """Make the job end at once, with what it has. It may miss one call, and repeating does no harm."""
        if process := self._process:
            process.signal(signal.SIGUSR1)

    def retire(self) -> None:
        """Kill it, and any that the performing thread is about to start."""
        self._is_retired = True
        if process := self._process:
            process.kill()

    def close(self) -> None:
        process, self._process = self._process, None
        if process:
            process.close()


class _Interruptions:
    """A job gets one KeyboardInterrupt at most, and none in the middle of a message, which would spoil later ones."""

    def __init__(self) -> None:
        self.are_welcome = False
        signal.signal(signal.SIGUSR1, self._handle)

    def welcome(self) -> None:
        self.are_welcome = True

    def _handle(self, *_: object) -> None:
        if self.are_welcome:
            self.are_welcome = False
            raise KeyboardInterrupt


def serve() -> None:
    # A service manager signals every process of a job. Only the campaign acts on that, and then tells us.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: None)
    interruptions = _Interruptions()
    requests, replies = child.take_pipes()
    child.end_with_parent(requests)
    prepare_own_process()
    worker = Worker(float(sys.argv[1]))

    def send(message: object) -> None:
        before, interruptions.are_welcome = interruptions.are_welcome, False
        child.send(replies, {}, [cloudpickle.dumps(message)])
        interruptions.are_welcome = before

    with suppress(EOFError, OSError), when_swallowed(KeyboardInterrupt, interruptions.welcome):
        while True:
            # The alarm's default action ends the process.
            signal.alarm(_IDLE_SECONDS)
            job = pickle.loads(child.receive(requests)[1][0])
            signal.alarm(0)
            try:
                interruptions.welcome()
                done = worker.perform(job, send)
                interruptions.are_welcome = False
            except KeyboardInterrupt:
                done = Done(lost="it was interrupted")
            send(done)
    os._exit(0)
