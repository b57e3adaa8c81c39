"""Run cases in a child process, which is replaced when it hangs, crashes or grows old."""

import os
import platform
import re
import select
import signal
import subprocess
import tempfile
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path
from typing import IO, Any

from fuzzer.execution import child
from fuzzer.execution.backends import BACKENDS, OLDEST_JAX, Backend, find_backend
from fuzzer.execution.staging import staged
from fuzzer.execution.text import FUNCTION, definition_lines, imports
from fuzzer.model import Case, Environment, Kind, UsageError
from strategies.formats import Array

# Seconds of processor time for one case, beyond XLA's compiling. Past them it has hung.
DEFAULT_TIMEOUT = 10.0
_STARTUP_SECONDS = 120.0
_PROGRAMS_IN_A_LIFE = 1000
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


def processor() -> str:
    with suppress(OSError):
        for line in Path("/proc/cpuinfo").read_text().splitlines():
            if line.startswith("model name"):
                return line.partition(":")[2].strip()
    return platform.processor() or platform.machine()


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
    def __init__(self, backend: Backend) -> None:
        self.backend = backend
        self._process: subprocess.Popen[bytes] | None = None
        self._log: IO[bytes] | None = None
        self._programs: set[Any] = set()
        self._description: list[str] = []

    @cached_property
    def environment(self) -> Environment:
        """Raises UsageError if this backend does not work here."""
        self.start()
        jax, jaxlib, kind, device = self._description
        # An interpreter's path belongs to one machine, and the versions say all that it means.
        name = "cpu" if self.backend.name.startswith("python:") else self.backend.name
        return Environment(jax, jaxlib, name, processor() if kind == "cpu" else device)

    def run(self, case: Case, seconds: float = DEFAULT_TIMEOUT) -> Outcome:
        stage = staged(case.program)
        if len(self._programs) >= _PROGRAMS_IN_A_LIFE:
            self.close()
        self.start()
        self._programs.add(case.program)
        text = "\n".join([*imports(stage), *definition_lines(stage), *self.backend.epilogue])
        return self._exchange(
            {"text": text, "name": FUNCTION, "call": True, "x64": case.program.x64}, case.inputs, seconds
        )

    def ask(self, text: str) -> Outcome:
        """Run lines that set `answer` to something that JSON can hold. It comes back as `value`."""
        self.start()
        return self._ask(text)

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
        if self._process is not None and self._process.poll() is None:
            return
        self.close()
        first = not self._description
        if first and (obstacle := self.backend.obstacle()):
            raise Unavailable(self.backend.name, obstacle)
        self._spawn()
        try:
            outcome = self._ask(_DESCRIBE)
            if outcome.problem:
                raise Unavailable(self.backend.name, _why_not_started(self.backend, outcome.message))
            if first:
                self._prove(outcome.value[0])
        except BaseException:
            self.close()
            raise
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
        self._log = tempfile.TemporaryFile()  # noqa: SIM115  (it lives as long as the child)
        command = [
            self.backend.interpreter,
            "-c",
            "import runpy, sys; runpy.run_path(sys.argv[1], run_name='__main__')",
        ]
        try:
            # In a session of its own, Ctrl-C reaches only us, and is not mistaken for a crash.
            self._process = subprocess.Popen(
                [*command, child.__file__],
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
            ending = self._ending(process.returncode)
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
        self._log.seek(max(0, self._log.seek(0, os.SEEK_END) - 4000))
        lines = self._log.read().replace(child.STILL_WORKING, b"").decode(errors="replace").strip().splitlines()
        how = f"signal {signal.Signals(-status).name}" if status and status < 0 else f"exit status {status}"
        return f"the process ended with {how}" + (f" after printing: {lines[-1][:300]}" if lines else "")


class Runners:
    """One runner for each backend, started when it is first needed."""

    def __init__(self) -> None:
        self._runners: dict[str, Runner] = {}

    def __getitem__(self, name: str) -> Runner:
        if name not in self._runners:
            self._runners[name] = Runner(find_backend(name))
        return self._runners[name]

    def close(self) -> None:
        for runner in self._runners.values():
            runner.close()
