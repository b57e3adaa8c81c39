"""One worker process, which is replaced when it dies, sticks or grows.

It is started with `subprocess`: a process that has loaded JAX must not fork, and Dask's workers may have no
`multiprocessing` children.
"""

import os
import signal
import subprocess
import sys
import time
from contextlib import suppress
from multiprocessing.connection import Connection, Pipe
from typing import Any

from fuzzer.execution.child import end_with_parent
from fuzzer.execution.processes import ending_text, exit_with, resident_bytes
from fuzzer.swallowed import when_swallowed
from fuzzer.workers.jobs import Bench, Done, Found, Job, prepare_own_process

_SERVE = "import sys; sys.path[:] = sys.argv[4:]; from fuzzer.workers.process import serve; serve()"
# Past the first it is replaced between jobs, and past the second at once. Its runners watch their own growth.
_LARGE_BYTES, _MOST_BYTES = 500 * 2**20, 2 * 2**30
# Every step has a far shorter limit of its own, so a worker that is silent for this long is stuck in native code.
_STUCK_SECONDS = 900
# On a cluster, nothing tells a worker that its campaign has been killed.
_IDLE_SECONDS = 120


class WorkerProcess:
    """One thread calls `perform`. Any thread may call `interrupt` and `retire`."""

    def __init__(self, timeout: float) -> None:
        self._timeout, self._is_retired = timeout, False
        self._started: tuple[subprocess.Popen[bytes], Connection] | None = None

    def perform(self, job: Job, found: Found) -> Done:
        if self._started and (self._started[0].poll() is not None or self._bytes > _LARGE_BYTES):
            self.close()
        try:
            process, connection = self._started = self._started or self._start()
        except OSError as error:
            return Done(lost=f"a worker process could not be started: {error.strerror}")
        if self._is_retired:
            process.kill()
        try:
            connection.send(job)
            while not isinstance(message := self._receive(connection), Done):
                found(message)
        except (EOFError, OSError):
            with suppress(subprocess.TimeoutExpired):
                process.wait(2)
            message = Done(lost=f"a worker process ended with {ending_text(process.returncode)}")
        if message.lost:
            self.close()
        return message

    @property
    def _bytes(self) -> int:
        return resident_bytes(self._started[0].pid) if self._started else 0

    def _receive(self, connection: Connection) -> Any:
        stuck_at = time.monotonic() + _STUCK_SECONDS
        while not connection.poll(0.5):
            if self._bytes > _MOST_BYTES:
                return Done(lost=f"a worker process was ended for taking over {_MOST_BYTES // 2**30} GB")
            if time.monotonic() > stuck_at:
                return Done(lost=f"a worker process was ended after {_STUCK_SECONDS} s without a result")
        return connection.recv()

    def _start(self) -> tuple["subprocess.Popen[bytes]", Connection]:
        ours, theirs = Pipe()
        with theirs:
            command = [
                sys.executable,
                "-c",
                _SERVE,
                str(theirs.fileno()),
                str(self._timeout),
                str(os.getpid()),
                *sys.path,
            ]
            # In a session of its own, Ctrl-C reaches only the campaign. What a user's module prints is no JSON.
            nothing, passed = subprocess.DEVNULL, [theirs.fileno()]
            process = subprocess.Popen(command, stdin=nothing, stdout=nothing, pass_fds=passed, start_new_session=True)
        return process, ours

    def _signal(self, number: int) -> None:
        if started := self._started:
            started[0].send_signal(number)

    def interrupt(self) -> None:
        """Make the job end at once, with what it has. It may miss one call, and repeating does no harm."""
        self._signal(signal.SIGUSR1)

    def retire(self) -> None:
        """Kill it, and any that the performing thread is about to start."""
        self._is_retired = True
        self._signal(signal.SIGKILL)

    def close(self) -> None:
        self._signal(signal.SIGKILL)
        if self._started:
            (process, connection), self._started = self._started, None
            process.wait()
            connection.close()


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
    end_with_parent()
    # The parent may have died while this process was importing, and left a job behind.
    exit_with(int(sys.argv[3]))
    prepare_own_process()
    connection, bench = Connection(int(sys.argv[1])), Bench(float(sys.argv[2]))
    os.set_inheritable(connection.fileno(), False)

    def send(message: object) -> None:
        before, interruptions.are_welcome = interruptions.are_welcome, False
        connection.send(message)
        interruptions.are_welcome = before

    with suppress(EOFError, OSError), when_swallowed(KeyboardInterrupt, interruptions.welcome):
        while connection.poll(_IDLE_SECONDS):
            job = connection.recv()
            try:
                interruptions.welcome()
                done = bench.perform(job, send)
                interruptions.are_welcome = False
            except KeyboardInterrupt:
                done = Done(lost="it was interrupted")
            connection.send(done)
    bench.close()
