"""Run program text in a child process, which is replaced when it hangs, crashes or grows old.

Some calls of JAX never return and ignore signals, and some end their process. So a backend is a process, and what it
does in place of answering is an outcome like any other.
"""

import os
import platform
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache, cached_property
from pathlib import Path
from typing import Any

from packaging.version import Version

from fuzzer.execution import child
from fuzzer.execution.backends import BACKENDS, Backend
from fuzzer.execution.staging import staged
from fuzzer.execution.supervisor import Ended, Limits, Supervised
from fuzzer.execution.text import FUNCTION, IMPORTS, definition_lines, setup_lines
from fuzzer.jax_internals import COMPILING_FRAME, OLDEST_RUNNER_JAX, why_not_started
from fuzzer.model import Case, Environment, Kind, Outcome, UsageError
from fuzzer.model.program import portable_backend

# Seconds of processor time for one case, beyond XLA's compiling. Past them it has hung.
DEFAULT_TIMEOUT = 10.0
# The wait for a call that is like one that has hung.
SHORT_TIMEOUT = 1.5
# For importing JAX, or a user's module.
STARTUP_SECONDS = 120.0
_PROGRAMS_IN_A_LIFE = 1000
_MOST_GROWTH_BYTES = 450 * 2**20
_RUN_CHILD = "import runpy, sys; runpy.run_path(sys.argv[1], run_name='__main__')"
# The platform is asked for by name, since JAX passes over `cuda` in silence where it sees no NVIDIA device.
_DESCRIBE = """
import jax, jaxlib.version
device = jax.devices({platform!a})[0]
answer = [jax.__version__, jaxlib.version.__version__, device.platform, device.device_kind]
"""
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


@cache
def processor() -> str:
    """Its model, under which a corpus keeps what was seen. Python's own answer names only the architecture."""
    with suppress(OSError):
        if model := re.search(r"^model name\s*: *(.*\S)", Path("/proc/cpuinfo").read_text(), re.MULTILINE):
            return model[1]
    return platform.processor() or platform.machine()


@cache
def _canaries_on_cpu(_settings: tuple[tuple[str, str], ...]) -> dict[str, str]:
    """All at once, so that any number of variants cost one more process."""
    plain = Runner(BACKENDS["cpu"])
    try:
        return {canary: plain.canary_digest(canary) for canary in {each.canary for each in BACKENDS.values()} if canary}
    finally:
        plain.close()


# For each platform that serves one process at a time, the runner of this process that had it last.
_holders: dict[str, "Runner"] = {}


class Runner:
    """One backend's process, started when it is first needed.

    One that is `renewable` forks each of its processes from one that has imported JAX and computed nothing. `kills`
    counts the times that its process was killed from outside, and the request made again. While `cache` names a
    folder, what is compiled is kept there, and what is there is not compiled again.

    The runners of an exclusive backend take turns: one that starts a process first ends the other's.
    """

    def __init__(self, backend: Backend, *, renewable: bool = False) -> None:
        self.backend, self.kills, self._is_renewable = backend, 0, renewable
        self.cache = ""
        self._process: Supervised | None = None
        self._refusal: Unavailable | None = None
        self._was_killed, self._bytes_at_start = False, 0
        self._programs: set[Any] = set()
        self._description: list[str] = []

    @cached_property
    def environment(self) -> Environment:
        """Raises UsageError if this backend does not work here."""
        self.start()
        jax, jaxlib, kind, device = self._description
        device = self.backend.device_text(processor() if kind == "cpu" else device)
        return Environment(jax, jaxlib, portable_backend(self.backend.name), device)

    def run(
        self, case: Case, seconds: float = DEFAULT_TIMEOUT, setup: Sequence[str] = (), *, around: Sequence[str] = ()
    ) -> Outcome:
        """`setup` follows the target's own, to define objects that no text of its own leads to.

        The lines `around` wrap FUNCTION for this one call.
        """
        stage = staged(case.program)
        if case.program not in self._programs and self._is_old():
            self.close()
        arrays, buffers = child.packed(case.inputs)
        lines = [*definition_lines(stage), *self.backend.epilogue]
        request = _request([*setup_lines(stage), *setup], lines, FUNCTION, seconds, x64=case.program.x64) | arrays
        if around:
            request["around"] = "\n".join(around)
        request["cache"] = self.cache

        def attempt() -> Outcome:
            self.start()
            self._programs.add(case.program)
            return self._exchange(request, buffers)

        return self._again_if_killed(attempt)

    def ask(
        self, text: str, setup: Sequence[str] = (), seconds: float = STARTUP_SECONDS, *, x64: bool = False
    ) -> Outcome:
        """Run lines that set `answer` to something that JSON can hold. It comes back as `value`."""

        def attempt() -> Outcome:
            self.start()
            return self._exchange(_request(setup, [text], "answer", seconds, x64=x64))

        return self._again_if_killed(attempt)

    def call(self, function: str, inputs: Sequence[Any], *, x64: bool = False) -> Outcome:
        """The outputs of an expression for a function, as this backend runs it."""
        arrays, buffers = child.packed(inputs)
        lines = [f"{FUNCTION} = {function}", *self.backend.epilogue]
        self.start()
        return self._exchange(_request([IMPORTS], lines, FUNCTION, DEFAULT_TIMEOUT, x64=x64) | arrays, buffers)

    def canary_digest(self, expression: str) -> str:
        epilogue = "\n".join(self.backend.epilogue)
        outcome = self.ask(_CANARY.format(function=FUNCTION, expression=expression, epilogue=epilogue))
        if outcome.problem:
            raise Unavailable(self.backend.name, f"its canary, {expression}, does not run: {outcome.message}")
        return str(outcome.value)

    def renew(self) -> None:
        """The next case runs in a process that has run no other."""
        if self._process is None or not self._programs:
            return
        self._programs.clear()
        has_successor = self._exchange({"retire": True, "seconds": STARTUP_SECONDS}).value
        # Describing starts the successor's backend, which must not count against the time of a case.
        if not has_successor or self._describe().problem:
            self.close()

    def close(self) -> None:
        process, self._process = self._process, None
        if process is not None:
            process.close()
        self._programs.clear()

    def start(self) -> None:
        """Raises UsageError if this backend does not work here."""
        if self._refusal:
            raise self._refusal.with_traceback(None)
        if self._process is not None:
            if self._process.is_alive:
                return
            self.kills += self._process.ending().was_killed
        try:
            self._start_process()
        except BaseException as error:
            self.close()
            # Asking again, for each finding that needs this backend, would cost a second each time.
            self._refusal = error if isinstance(error, Unavailable) and not self._description else None
            raise

    def _start_process(self) -> None:
        is_first = not self._description
        if is_first and (obstacle := self.backend.obstacle()):
            raise Unavailable(self.backend.name, obstacle)
        outcome = self._again_if_killed(self._spawn)
        if outcome.problem:
            raise Unavailable(self.backend.name, why_not_started(self.backend.platform, outcome.message))
        assert self._process is not None
        self._bytes_at_start = self._process.resident_bytes
        # A renewable runner repeats what another has seen, and a canary would leave its process used.
        if is_first and not self._is_renewable:
            self._prove(outcome.value[0])
        self._description = outcome.value

    def _spawn(self) -> Outcome:
        self.close()
        command = [self.backend.interpreter, "-c", _RUN_CHILD, child.__file__, COMPILING_FRAME]
        if self.backend.is_exclusive:
            _holders.get(self.backend.platform, self).close()
            _holders[self.backend.platform] = self
        elif self._is_renewable:
            # `close` cannot wait for a forked copy, which might hold a device for a moment longer.
            command.append(child.FORKING)
        try:
            self._process = Supervised(command, self.backend.environment())
        except OSError as error:
            raise Unavailable(self.backend.name, str(error)) from None
        return self._describe()

    def _describe(self) -> Outcome:
        text = _DESCRIBE.format(platform=self.backend.platform)
        return self._exchange(_request((), [text], "answer", STARTUP_SECONDS, x64=False))

    def _prove(self, version: str) -> None:
        name, canary = self.backend.name, self.backend.canary
        if Version(version) < OLDEST_RUNNER_JAX:
            raise Unavailable(name, f"it has JAX {version}, and the runner needs {OLDEST_RUNNER_JAX}")
        settings = tuple(item for item in os.environ.items() if item[0].startswith(("XLA_", "JAX_")))
        if canary and self.canary_digest(canary) == _canaries_on_cpu(settings)[canary]:
            raise Unavailable(
                name,
                f"it has no effect with this processor, JAX and environment: {canary} gives the same bits as on cpu",
            )

    def _is_old(self) -> bool:
        growth = self._process.resident_bytes - self._bytes_at_start if self._process else 0
        return len(self._programs) >= _PROGRAMS_IN_A_LIFE or growth > _MOST_GROWTH_BYTES

    def _again_if_killed(self, attempt: Callable[[], Outcome]) -> Outcome:
        outcome = attempt()
        if not (outcome.problem is Kind.CRASH and self._was_killed):
            return outcome
        self.kills += 1
        return attempt()

    def _exchange(self, request: dict[str, Any], buffers: Sequence[bytes] = ()) -> Outcome:
        assert self._process is not None
        try:
            self._process.send(request, buffers)
            # A busy child ends itself when its processor time is up, however loaded the machine is.
            header: dict[str, Any] = {child.COMPILING: True}
            while child.COMPILING in header:
                header, outputs = self._process.receive(Limits(idle_seconds=request["seconds"]))
        except Ended as ending:
            self.close()
            self._was_killed = ending.was_killed
            if ending.passed_a_limit or ending.signal == "SIGPROF":
                return Outcome.of_hang(request["seconds"])
            return Outcome(problem=Kind.CRASH, message=f"the process {ending}")
        if "error" in header:
            return Outcome.of_error(header["error"], header["message"])
        return Outcome(child.unpacked(header, outputs), value=header.get("value"))


def _request(setup: Sequence[str], lines: Sequence[str], name: str, seconds: float, *, x64: bool) -> dict[str, Any]:
    texts = {"setup": "\n".join(setup), "text": "\n".join(lines), "name": name}
    return texts | {"x64": x64, "seconds": seconds, "setup_seconds": STARTUP_SECONDS}
