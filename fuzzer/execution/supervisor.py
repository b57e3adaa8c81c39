"""A process that answers messages, and is ended when it stops answering or grows too large.

Both of the fuzzer's kinds of process are run through this: the runners that run JAX, and the workers that search.
The caller blocks while it waits for a reply. A thread watches the process meanwhile, and kills it if it passes a
limit, which the caller then sees as the end of the pipe.

Processes are started with `subprocess`: one that has loaded JAX must not fork, and Dask's workers may have no
`multiprocessing` children.
"""

import math
import re
import signal
import subprocess
import threading
import time
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import IO, Any

import psutil

from fuzzer.execution import child

_TICK = 0.25
# Finding a process's descendants reads every process of the machine, so it is done only this often.
_SECONDS_BETWEEN_MEASUREMENTS = 1.0
# A process that gets less than this share of a processor is waiting, and not working.
_LEAST_ACTIVITY = 0.02
_LINES_KEPT, _LONGEST_LINE = 200, 300
_SECONDS_TO_EXIT = 5
_SIGNAL_NAMES = {-number: number.name for number in signal.Signals}
# XLA's line for a failed check, which a stack trace follows.
_FAILED_CHECK = re.compile(r"F\d{4} .*?\] (.*)")


@dataclass(frozen=True)
class Limits:
    """For one reply. A process is idle while it uses no processor time, and silent until it replies."""

    idle_seconds: float = math.inf
    silent_seconds: float = math.inf
    most_bytes: float = math.inf


class Ended(Exception):
    """The process is gone. `signal` names the one that ended it, unless it was ended for passing a limit."""

    def __init__(self, how: str, *, signal: str = "", passed_a_limit: bool = False) -> None:
        super().__init__(how)
        self.signal, self.passed_a_limit = signal, passed_a_limit

    @property
    def was_killed(self) -> bool:
        """Code that crashes dies of other signals. These come from a person, or a kernel that is short of memory."""
        return self.signal in ("SIGKILL", "SIGTERM")


class Supervised:
    """One thread exchanges messages with it. Any thread may signal or kill it. Raises OSError if it cannot start."""

    def __init__(self, command: Sequence[str], environment: Mapping[str, str] | None = None) -> None:
        pipe = subprocess.PIPE
        # In a session of its own, Ctrl-C reaches only us, and is not mistaken for a crash.
        self._process = psutil.Popen(
            command, stdin=pipe, stdout=pipe, stderr=pipe, env=environment, start_new_session=True
        )
        self._limits: Limits | None = None
        self._limit_passed = ""
        self._descendants: list[psutil.Process] = []
        self._is_closed = threading.Event()
        self._log: deque[bytes] = deque(maxlen=_LINES_KEPT)
        self._listener = threading.Thread(target=self._listen, args=(self._process.stderr,), daemon=True)
        self._listener.start()
        threading.Thread(target=self._watch, daemon=True).start()

    @property
    def is_alive(self) -> bool:
        return self._process.poll() is None

    @property
    def resident_bytes(self) -> int:
        """The memory that it holds, which is none once it has ended."""
        with suppress(psutil.Error):
            return int(self._process.memory_info().rss)
        return 0

    def send(self, header: Mapping[str, Any], buffers: Sequence[bytes] = ()) -> None:
        """Raises Ended."""
        self._log.clear()
        with self._exchanging():
            child.send(self._process.stdin, header, buffers)

    def receive(self, limits: Limits) -> tuple[dict[str, Any], list[bytes]]:
        """Raises Ended."""
        self._limits = limits
        try:
            with self._exchanging():
                return child.receive(self._process.stdout)
        finally:
            self._limits = None

    def signal(self, number: int) -> None:
        with suppress(psutil.Error):
            self._process.send_signal(number)

    def kill(self) -> None:
        for process in (self._process, *self._descendants):
            with suppress(psutil.Error):
                process.kill()

    def close(self) -> None:
        self._is_closed.set()
        self.kill()
        self._process.wait()
        for stream in (self._process.stdin, self._process.stdout):
            with suppress(OSError):
                stream.close()

    def ending(self) -> Ended:
        """How it ended, once it has."""
        if self._limit_passed:
            return Ended(f"was ended {self._limit_passed}", passed_a_limit=True)
        with suppress(psutil.TimeoutExpired):
            self._process.wait(_SECONDS_TO_EXIT)
        self._listener.join(_TICK)
        status = self._process.returncode
        name = _SIGNAL_NAMES.get(status, "")
        how = f"ended with signal {name}" if name else f"ended with exit status {status}"
        lines = [text for line in list(self._log) if (text := line.decode(errors="replace").strip())]
        telling = [match[1] for match in map(_FAILED_CHECK.match, lines) if match] or lines
        return Ended(f"{how} after printing: {telling[-1][:_LONGEST_LINE]}" if telling else how, signal=name)

    @contextmanager
    def _exchanging(self) -> Iterator[None]:
        try:
            yield
        except (EOFError, OSError, ValueError):
            ending = self.ending()
            self.close()
            raise ending from None
        except BaseException:
            # After Ctrl-C, the reply to this request would be read as the reply to the next.
            self.close()
            raise

    def _listen(self, stream: IO[bytes]) -> None:
        with stream:
            while line := stream.readline(10 * _LONGEST_LINE):
                self._log.append(line)

    def _processor_seconds(self) -> float:
        total = 0.0
        with suppress(psutil.Error):
            self._descendants = self._process.children(recursive=True)
            for process in (self._process, *self._descendants):
                total += sum(process.cpu_times()[:2])
        return total

    def _watch(self) -> None:
        watched, since, measured_at, busy_at, used = None, 0.0, 0.0, 0.0, 0.0
        while not self._is_closed.wait(_TICK):
            limits, now = self._limits, time.monotonic()
            if limits is None or limits is not watched:
                # Most replies come before the first measurement is due.
                watched, since, measured_at, busy_at, used = limits, now, now, now, -math.inf
                continue
            if now - measured_at < min(_SECONDS_BETWEEN_MEASUREMENTS, limits.idle_seconds / 4):
                continue
            measured_at = now
            if (seconds := self._processor_seconds()) > used + _LEAST_ACTIVITY * min(limits.idle_seconds, 60):
                busy_at, used = now, seconds
            if now - busy_at > limits.idle_seconds:
                self._limit_passed = f"after {limits.idle_seconds:g} s of doing nothing"
            elif now - since > limits.silent_seconds:
                self._limit_passed = f"after {limits.silent_seconds:g} s without a result"
            elif self.resident_bytes > limits.most_bytes:
                self._limit_passed = f"for taking over {limits.most_bytes / 2**30:g} GB"
            # A process that it forked would keep the pipe open after its death.
            if self._limit_passed or not self.is_alive:
                self.kill()
