"""Run cases in a child process, which is replaced when it hangs, crashes or grows old."""

import os
import re
import select
import signal
import subprocess
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, cached_property
from typing import IO, Any

from fuzzer.execution import child
from fuzzer.execution.backends import BACKENDS, OLDEST_JAX, Backend, find_backend
from fuzzer.execution.processes import ending_text, processor, resident_bytes, scratch_file
from fuzzer.execution.staging import staged
from fuzzer.execution.text import FUNCTION, definition_lines, imports
from fuzzer.model import Case, Environment, Kind, UsageError
from fuzzer.model.program import portable_backend
from strategies.formats import Array

# Seconds of processor time for one case, beyond XLA's compiling. Past them it has hung.
DEFAULT_TIMEOUT = 10.0
_STARTUP_SECONDS = 120.0
_PROGRAMS_IN_A_LIFE = 1000
_MOST_GROWTH_BYTES = 450 * 2**20
# Code that crashes dies of other signals. These come from a person, or from a kernel that is short of memory.
_KILLED = (-signal.SIGKILL, -signal.SIGTERM)
_DESCRIBE = (
    "import jax, jaxlib.version\n"
    "answer = [jax.__version__, jaxlib.version.__version__, jax.devices()[0].platform, jax.devices()[0].device_kind]"
)
_CANARY = """
import hashlib, jax, jax.numpy as jnp, numpy as np
{function} = jax.jit(lambda x: {expression})
{epilogue}
x = np.random.RandomState(0).uniform(-2, 2, 2**16).astype(np.float32)
answer = hashlib.sha256(np.asarray({function}(x)).tobytes()).hexdigest()
"""


class Unavailable(UsageError):
    """A backend that does not work here, and the `reason`."""

    def __init__(self, name: str, reason: str) -> None:
        super().__init__(name, reason)
        self.name, self.reason = name, reason

    def __str__(self) -> str:
        return f"the backend {self.name} is not available: {self.reason}"


@dataclass(frozen=True, eq=False)
class Outcome:
    """The outputs, or else the `problem` (an error, a hang or a crash) and what is known of it."""

    outputs: Sequence[Array] = ()
    problem: Kind | None = None
    error_type: str = ""
    message: str = ""
    value: Any = None


def _why_not_started(backend: Backend, message: str) -> str:
    if unknown := re.search(r"Unknown flags? in XLA_FLAGS: *(.*)", message):
        return f"this XLA does not know the flag {unknown[1].strip()}"
    if re.search(r"No module named '(jax|jaxlib|ml_dtypes|numpy)'", message):
        return f"its interpreter has no working JAX ({message[message.rindex('No module') :]})"
    if backend.platform != "cpu" and message.startswith(("AssertionError", "RuntimeError: Unable to initialize")):
        # JAX fails a bare assertion when it sees no NVIDIA device, and otherwise advises falling back to the CPU.
        detail = message.partition(": ")[2].partition(" (set JAX_PLATFORMS")[0]
        return f"JAX finds no {backend.platform} device" + (f": {detail}" if detail else "")
    return message


@cache
def _canaries_on_cpu(_settings: tuple[tuple[str, str], ...]) -> dict[str, str]:
    """All at once, so that any number of variants cost one more process."""
    plain = Runner(BACKENDS["cpu"])
    try:
        return {canary: plain.canary_digest(canary) for canary in {each.canary for each in BACKENDS.values()} if canary}
    finally:
        plain.close()


class Runner:
    """`kills` counts the times that its process was killed from outside, and the request made again."""

    _arguments: tuple[str, ...] = ()

    def __init__(self, backend: Backend) -> None:
        self.backend, self.kills = backend, 0
        self._refusal: Unavailable | None = None
        self._was_killed, self._bytes_at_start = False, 0
        self._process: subprocess.Popen[bytes] | None = None
        self._log: IO[bytes] | None = None
        self._programs: set[Any] = set()
        self._description: list[str] = []

    @cached_property
    def environment(self) -> Environment:
        """Raises UsageError if this backend does not work here."""
        self.start()
        jax, jaxlib, kind, device = self._description
        return Environment(jax, jaxlib, portable_backend(self.backend.name), processor() if kind == "cpu" else device)

    def run(self, case: Case, seconds: float = DEFAULT_TIMEOUT) -> Outcome:
        stage = staged(case.program)
        if case.program not in self._programs and self._is_old():
            self.close()
        text = "\n".join([*imports(stage), *definition_lines(stage), *self.backend.epilogue])
        request = {"text": text, "name": FUNCTION, "call": True, "x64": case.program.x64}

        def attempt() -> Outcome:
            self.start()
            self._programs.add(case.program)
            return self._exchange(request, case.inputs, seconds)

        return self._again_if_killed(attempt)

    def _is_old(self) -> bool:
        growth = resident_bytes(self._process.pid) - self._bytes_at_start if self._process else 0
        return len(self._programs) >= _PROGRAMS_IN_A_LIFE or growth > _MOST_GROWTH_BYTES

    def _again_if_killed(self, attempt: Callable[[], Outcome]) -> Outcome:
        outcome = attempt()
        if not (outcome.problem is Kind.CRASH and self._was_killed):
            return outcome
        self.kills += 1
        return attempt()

    def renew(self) -> None:
        """The next case runs in a process that has run no other."""
        self.close()

    def ask(self, text: str) -> Outcome:
        """Run lines that set `answer` to something that JSON can hold. It comes back as `value`."""

        def attempt() -> Outcome:
            self.start()
            return self._ask(text)

        return self._again_if_killed(attempt)

    def canary_digest(self, expression: str) -> str:
        epilogue = "\n".join(self.backend.epilogue)
        outcome = self.ask(_CANARY.format(function=FUNCTION, expression=expression, epilogue=epilogue))
        if outcome.problem:
            raise Unavailable(self.backend.name, f"its canary, {expression}, does not run: {outcome.message}")
        return str(outcome.value)

    def close(self) -> None:
        process, self._process = self._process, None
        if process is not None:
            process.kill()
            process.wait()
            for stream in (process.stdin, process.stdout, self._log):
                with suppress(OSError):
                    assert stream is not None
                    stream.close()
        self._programs.clear()

    def _ask(self, text: str) -> Outcome:
        return self._exchange({"text": text, "name": "answer", "call": False, "x64": False}, (), _STARTUP_SECONDS)

    def start(self) -> None:
        """Raises UsageError if this backend does not work here."""
        if self._refusal:
            raise self._refusal.with_traceback(None)
        if self._process is not None and self._process.poll() is None:
            return
        self.kills += self._process is not None and self._process.returncode in _KILLED
        try:
            self._start_process()
        except BaseException as error:
            self.close()
            # Asking again, for each finding that needs this backend, would cost a second each time.
            self._refusal = error if isinstance(error, Unavailable) and not self._description else None
            raise

    def _start_process(self) -> None:
        first = not self._description
        if first and (obstacle := self.backend.obstacle()):
            raise Unavailable(self.backend.name, obstacle)

        def attempt() -> Outcome:
            self._spawn()
            return self._ask(_DESCRIBE)

        outcome = self._again_if_killed(attempt)
        if outcome.problem:
            raise Unavailable(self.backend.name, _why_not_started(self.backend, outcome.message))
        assert self._process is not None
        self._bytes_at_start = resident_bytes(self._process.pid)
        if first:
            self._prove(outcome.value[0])
        self._description = outcome.value

    def _prove(self, version: str) -> None:
        name, canary = self.backend.name, self.backend.canary
        if tuple(map(int, re.findall(r"\d+", version)[:3])) < OLDEST_JAX:
            raise Unavailable(name, f"it has JAX {version}, and the runner needs {'.'.join(map(str, OLDEST_JAX))}")
        settings = tuple(item for item in os.environ.items() if item[0].startswith(("XLA_", "JAX_")))
        if canary and self.canary_digest(canary) == _canaries_on_cpu(settings)[canary]:
            raise Unavailable(
                name,
                f"it has no effect with this processor, JAX and environment: {canary} gives the same bits as on cpu",
            )

    def _spawn(self) -> None:
        self.close()
        self._log = scratch_file()
        command = [
            self.backend.interpreter,
            "-c",
            "import runpy, sys; runpy.run_path(sys.argv[1], run_name='__main__')",
        ]
        try:
            # In a session of its own, Ctrl-C reaches only us, and is not mistaken for a crash.
            self._process = subprocess.Popen(
                [*command, child.__file__, *self._arguments],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=self._log,
                env=self.backend.environment(),
                start_new_session=True,
            )
        except OSError as error:
            self._log.close()
            raise Unavailable(self.backend.name, str(error)) from None

    def _exchange(self, request: dict[str, Any], inputs: Sequence[Array], seconds: float) -> Outcome:
        process = self._process
        assert process and process.stdin and process.stdout
        hang = Outcome(problem=Kind.HANG, message=f"no result within {seconds:g} s")
        try:
            child.send(process.stdin, {**request, "seconds": seconds}, inputs)
            if not self._await_reply(process.stdout, seconds):
                self.close()
                return hang
            header, outputs = child.receive(process.stdout)
        except (EOFError, BrokenPipeError, ValueError):
            with suppress(subprocess.TimeoutExpired):
                process.wait(5)
            ending, self._was_killed = self._ending(process.returncode), process.returncode in _KILLED
            self.close()
            return hang if process.returncode == -signal.SIGPROF else Outcome(problem=Kind.CRASH, message=ending)
        except BaseException:
            # After Ctrl-C the reply to this request would be read as the reply to the next.
            self.close()
            raise
        if "error" in header:
            first_line = next(iter(header["message"].strip().splitlines()), "")
            return Outcome(
                problem=Kind.ERROR, error_type=header["error"], message=f"{header['error']}: {first_line[:300]}"
            )
        return Outcome(outputs, value=header.get("value"))

    def _await_reply(self, replies: IO[bytes], seconds: float) -> bool:
        """False if the child is idle for that long. One that is busy ends itself, however loaded the machine is."""
        assert self._log is not None
        log, busy_at = self._log.fileno(), time.monotonic()
        heard = os.fstat(log).st_size
        while not select.select([replies], [], [], 0.25)[0]:
            news = os.pread(log, 2**20, heard)
            heard += len(news)
            busy_at = time.monotonic() if child.STILL_WORKING in news else busy_at
            if time.monotonic() - busy_at > seconds:
                return False
        return True

    def _ending(self, status: int | None) -> str:
        assert self._log is not None
        self._log.seek(max(0, self._log.seek(0, os.SEEK_END) - 20_000))
        lines = self._log.read().replace(child.STILL_WORKING, b"").decode(errors="replace").strip().splitlines()
        # XLA follows the message of a failed check with a stack trace.
        told = [line.partition("] ")[2] for line in lines if re.match(r"F\d{4} .*\] ", line)] or lines
        return f"the process ended with {ending_text(status)}" + (f" after printing: {told[-1][:300]}" if told else "")


class FreshRunner(Runner):
    """Cheap to renew: each of its processes is forked from one that has imported JAX and computed nothing."""

    _arguments = (child.FORKING,)

    def _prove(self, version: str) -> None:
        """The runner that saw the failure has done that, and a canary would leave this process used."""

    def renew(self) -> None:
        if self._process is None or not self._programs:
            return
        self._programs.clear()
        # Describing starts the successor's backend, which must not count against the time of a case.
        if not self._exchange({"retire": True}, (), _STARTUP_SECONDS).value or self._ask(_DESCRIBE).problem:
            self.close()


class Runners:
    """One runner for each backend, started when it is first needed."""

    def __init__(self, kind: type[Runner] = Runner) -> None:
        self._kind = kind
        self._runners: dict[str, Runner] = {}

    @property
    def kills(self) -> int:
        return sum(runner.kills for runner in self._runners.values())

    def renew(self) -> None:
        for runner in self._runners.values():
            runner.renew()

    def __getitem__(self, name: str) -> Runner:
        if name not in self._runners:
            self._runners[name] = self._kind(find_backend(name))
        return self._runners[name]

    def close(self) -> None:
        for runner in self._runners.values():
            runner.close()
