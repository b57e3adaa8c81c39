"""The runner process, and the child's end of any supervised process.

It needs only JAX and NumPy, and keeps to what Python 3.9 and JAX 0.4.18 have, since it may run under another
interpreter. A message is one line of JSON, followed by the raw buffers whose sizes it lists. Pickled arrays would tie
both ends to one version of NumPy.

A request has `setup`, which is run once, and `text`, which defines a name. The reply is that name's value, or if the
request has arrays, the outputs of calling it on them. Lines `around` it may wrap it for that one call. While
the compiler is at work, messages that say only COMPILING come before the reply.

It cannot import the fuzzer, so the argument after its own path tells it `jax_internals.COMPILING_FRAME`.
"""

from __future__ import annotations

import ctypes
import importlib
import json
import os
import re
import select
import signal
import sys
import threading
import traceback
import warnings
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import IO, Any

import ml_dtypes  # noqa: F401  (JAX's own dependency; it teaches NumPy the names of bfloat16 and float8)
import numpy as np

# Each live executable holds memory maps, of which a process may have only so many.
_PROGRAMS_BETWEEN_CLEARINGS = 150
_TICK = 0.2
# Compiling does not count as a hang, until it has taken this many times a call's limit.
_COMPILING_ALLOWANCE = 12
COMPILING = "compiling"
# With this argument the process imports JAX, and leaves all the work to copies of itself, one after another.
FORKING = "--forking"
_RETIRED = 75
# A copy that retires names the modules that it needed, through this pipe.
_TO_IMPORT = os.pipe() if FORKING in sys.argv else (-1, -1)
_PR_SET_PDEATHSIG = 1
# The numbers of these settings, for glibc's mallopt.
_TRIM_THRESHOLD, _MMAP_THRESHOLD = -1, -3


def send(stream: IO[bytes], header: Mapping[str, Any], buffers: Sequence[bytes] = ()) -> None:
    stream.write(json.dumps({**header, "sizes": list(map(len, buffers))}).encode() + b"\n")
    stream.writelines(buffers)
    stream.flush()


def receive(stream: IO[bytes]) -> tuple[dict[str, Any], list[bytes]]:
    """Raises EOFError if the other end is gone."""
    line = stream.readline()
    if not line.endswith(b"\n"):
        raise EOFError
    header = json.loads(line)
    buffers = list(map(stream.read, header["sizes"]))
    if list(map(len, buffers)) != header["sizes"]:
        raise EOFError
    return header, buffers


def packed(arrays: Sequence[Any]) -> tuple[dict[str, Any], list[bytes]]:
    return {"arrays": [(x.dtype.name, x.shape) for x in arrays]}, [x.tobytes() for x in arrays]


def unpacked(header: Mapping[str, Any], buffers: Sequence[bytes]) -> list[Any]:
    types = header.get("arrays", ())
    return [np.frombuffer(buffers[k], dtype).reshape(shape) for k, (dtype, shape) in enumerate(types)]


def take_pipes() -> tuple[IO[bytes], IO[bytes]]:
    """For requests and replies. From now on, whatever the code under test prints or reads does not touch them."""
    requests, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    return requests, replies


def keep_freed_memory() -> None:
    """glibc hands each large array back to the kernel, and faulting the next one in costs a fifth of a sweep."""
    with suppress(AttributeError, OSError):
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_MMAP_THRESHOLD, 32 * 2**20)
        mallopt(_TRIM_THRESHOLD, 96 * 2**20)


def _die_with_parent() -> None:
    """Where the kernel offers this, it also ends native code that never lets a thread of ours run."""
    with suppress(AttributeError, OSError):
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGKILL))


def end_with_parent(requests: IO[bytes], on_tick: Callable[[], object] = lambda: None) -> None:
    """From now on, this process ends as soon as nobody holds the other end of its requests."""

    def watch() -> None:
        poller = select.poll()
        poller.register(requests, select.POLLHUP)
        while not poller.poll(_TICK * 1000):
            on_tick()
        os._exit(1)

    _die_with_parent()
    threading.Thread(target=watch, daemon=True).start()


class _Clock:
    """Limits the processor time of one request, apart from the time that XLA spends compiling."""

    def __init__(self, compiling_frame: str) -> None:
        self._compiling_frame, self._main = compiling_frame, threading.get_ident()
        self._seconds, self._compiling_left = 0.0, 0.0

    def set(self, seconds: float) -> None:
        """0 stops it."""
        self._seconds, self._compiling_left = seconds, _COMPILING_ALLOWANCE * seconds
        self._restart()

    def _restart(self) -> None:
        # SIGPROF's default action ends the process, even inside native code that ignores Python's handlers.
        signal.setitimer(signal.ITIMER_PROF, self._seconds)

    def tick(self) -> bool:
        """Whether this moment was excused."""
        frames = traceback.walk_stack(sys._current_frames().get(self._main))
        if self._compiling_left > 0 and any(self._compiling_frame in frame.f_code.co_name for frame, _ in frames):
            self._compiling_left -= _TICK
            self._restart()
            return True
        return False


def outputs_of(function: Callable[..., Any], inputs: Sequence[Any]) -> list[Any]:
    import jax

    outputs = function(*map(jax.numpy.asarray, inputs))
    return [np.asarray(output) for output in jax.tree_util.tree_leaves(outputs)]


class _Server:
    def __init__(self, clock: _Clock) -> None:
        import jax

        self._clock, self._x64_at_start = clock, jax.config.read("jax_enable_x64")
        self._namespaces: dict[str, dict[str, Any]] = {}
        self._defined: dict[Any, Any] = {}
        self._programs: set[Any] = set()
        self._cache = ""

    def serve(self, requests: IO[bytes], replies: IO[bytes], *, has_successor: bool) -> None:
        sending = threading.Lock()

        def say(header: Mapping[str, Any], buffers: Sequence[bytes] = ()) -> None:
            with sending:
                send(replies, header, buffers)

        def on_tick() -> None:
            # A compiler may wait for a device, a lock or another machine, and an idle process is taken for hung.
            if self._clock.tick():
                with suppress(OSError):
                    say({COMPILING: True})

        end_with_parent(requests, on_tick)
        while True:
            request, buffers = receive(requests)
            if request.get("retire"):
                if has_successor:
                    imports = re.findall(r"^import ([\w.]+)$", "\n".join(self._namespaces), re.MULTILINE)
                    os.write(_TO_IMPORT[1], " ".join(dict.fromkeys(imports)).encode()[: select.PIPE_BUF - 1] + b" ")
                say({"value": has_successor})
                os._exit(_RETIRED)
            try:
                reply = self._answer(request, buffers)
            except (Exception, SystemExit) as error:
                reply = {"error": type(error).__name__, "message": str(error)[:2000]}, []
            self._clock.set(0)
            say(*reply)

    def _answer(self, request: dict[str, Any], buffers: list[bytes]) -> tuple[dict[str, Any], list[bytes]]:
        import jax

        for dtype, _ in request.get("arrays", ()):
            if not hasattr(jax.numpy, {"bool": "bool_"}.get(dtype, dtype)):
                raise NotImplementedError(f"JAX {jax.__version__} has no dtype {dtype}")
        if max(len(self._programs), len(self._defined)) >= _PROGRAMS_BETWEEN_CLEARINGS:
            self._programs.clear()
            self._defined.clear()
            self._namespaces.clear()
            jax.clear_caches()
        namespace = self._namespace(request["setup"], request["setup_seconds"])
        jax.config.update("jax_enable_x64", request["x64"])
        self._clock.set(request["seconds"])
        self._use_cache(request.get("cache", self._cache))
        key, name = (request["setup"], request["text"], request["x64"]), request["name"]
        if key not in self._defined:
            own = dict(namespace)
            exec(request["text"], own)
            self._defined[key] = own[name]
        if "arrays" not in request:
            return {"value": self._defined[key]}, []
        self._programs.add((key, str([(dtype, shape["around" in request :]) for dtype, shape in request["arrays"]])))
        around = {name: self._defined[key]}
        exec(request.get("around", ""), around)
        return packed(outputs_of(around[name], unpacked(request, buffers)))

    def _use_cache(self, folder: str) -> None:
        """JAX's persistent cache of executables, or with "" none. A user's own setting is left alone."""
        if folder != self._cache and not os.environ.get("JAX_COMPILATION_CACHE_DIR"):
            import jax
            from jax.experimental.compilation_cache import compilation_cache

            self._cache = folder
            jax.config.update("jax_compilation_cache_dir", folder or None)
            jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
            compilation_cache.reset_cache()

    def _namespace(self, setup: str, seconds: float) -> dict[str, Any]:
        import jax

        if setup not in self._namespaces:
            # A module's constants must get the dtypes that they have where the function is traced.
            jax.config.update("jax_enable_x64", self._x64_at_start)
            self._clock.set(seconds)
            namespace: dict[str, Any] = {}
            exec(setup, namespace)
            self._namespaces[setup] = namespace
        return self._namespaces[setup]


def _is_safe_to_fork() -> bool:
    """JAX has no threads until it first computes. Those of NumPy's BLAS stop at a fork, so one is tried."""
    if not os.path.isdir("/proc/self/task"):
        return False
    if not (trial := os.fork()):
        os._exit(0)
    os.waitpid(trial, 0)
    return len(os.listdir("/proc/self/task")) == 1


def _import_if_harmless(names: Sequence[str]) -> None:
    """A copy tries first, since a module may start JAX's threads."""
    if not (trial := os.fork()):
        with suppress(BaseException):
            os._exit(0 if all(map(importlib.import_module, names)) and _is_safe_to_fork() else 1)
        os._exit(1)
    for name in names if os.waitpid(trial, 0)[1] == 0 else ():
        importlib.import_module(name)


def _fork_successors() -> bool:
    """Returns True in each copy, or else False at once. Forking takes a twentieth of the time of importing JAX."""
    importlib.import_module("jax")
    if not _is_safe_to_fork():
        return False
    tried = set(sys.modules)
    while successor := os.fork():
        status = os.waitstatus_to_exitcode(os.waitpid(successor, 0)[1])
        if status < 0:
            os.kill(os.getpid(), -status)
        if status != _RETIRED:
            os._exit(status)
        # A second finding is likely to have more after it, so what the first needed is imported once and for all.
        if names := [name for name in os.read(_TO_IMPORT[0], select.PIPE_BUF).decode().split() if name not in tried]:
            tried.update(names)
            _import_if_harmless(names)
    return True


if __name__ == "__main__":
    _die_with_parent()
    keep_freed_memory()
    pipes = take_pipes()
    warnings.simplefilter("ignore")
    is_copy = FORKING in sys.argv and _fork_successors()
    with suppress(EOFError):
        _Server(_Clock(sys.argv[2])).serve(*pipes, has_successor=is_copy)
    os._exit(0)
