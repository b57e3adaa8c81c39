"""The runner process. It needs only JAX and NumPy, and keeps to what Python 3.9 and JAX 0.4.18 have.

A message is one line of JSON, followed by the raw bytes of the arrays that it lists. Pickles would tie both
ends to one version of NumPy.
"""

from __future__ import annotations

import ctypes
import importlib
import json
import os
import select
import signal
import sys
import threading
import time
import traceback
import warnings
from contextlib import suppress
from typing import IO, Any

import ml_dtypes  # noqa: F401  (JAX's own dependency; it teaches NumPy the names of bfloat16 and float8)
import numpy as np

# Each live executable holds memory maps, of which a process may have only so many.
_PROGRAMS_BETWEEN_CLEARINGS = 150
_TICK = 0.2
_MOST_COMPILING_SECONDS = 120
# Written to the log, it tells the parent that we are busy, and so under the limit on processor time.
STILL_WORKING = b"\0"
# With this argument the process imports JAX, and leaves all the work to copies of itself, one after another.
FORKING = "--forking"
_RETIRED = 75
_PR_SET_PDEATHSIG = 1


def send(stream: IO[bytes], header: dict[str, Any], arrays: Any = ()) -> None:
    listed = [(array.dtype.name, array.shape, array.nbytes) for array in arrays]
    stream.write(json.dumps({**header, "arrays": listed}).encode() + b"\n")
    for array in arrays:
        stream.write(array.tobytes())
    stream.flush()


def _read(stream: IO[bytes]) -> tuple[dict[str, Any], list[bytes]]:
    line = stream.readline()
    if not line.endswith(b"\n"):
        raise EOFError
    header, buffers = json.loads(line), []
    for _, _, size in header["arrays"]:
        buffers.append(stream.read(size))
        if len(buffers[-1]) != size:
            raise EOFError
    return header, buffers


def _arrays(header: dict[str, Any], buffers: list[bytes]) -> list[Any]:
    return [np.frombuffer(buffers[k], dtype).reshape(shape) for k, (dtype, shape, _) in enumerate(header["arrays"])]


def receive(stream: IO[bytes]) -> tuple[dict[str, Any], list[Any]]:
    header, buffers = _read(stream)
    return header, _arrays(header, buffers)


class _Watch:
    """Ends this process with its parent, and keeps the time that XLA spends compiling from counting as a hang."""

    def __init__(self) -> None:
        self.seconds, self.compiling_left = 0.0, 0.0
        self._parent, self._main = os.getppid(), threading.get_ident()

    def _is_compiling(self) -> bool:
        frame = sys._current_frames().get(self._main)
        return any("backend_compile" in each.f_code.co_name for each, _ in traceback.walk_stack(frame))

    def run(self) -> None:
        used = 0.0
        while os.getppid() == self._parent:
            time.sleep(_TICK)
            used, before = time.process_time() - time.thread_time(), used
            if self.seconds and used - before > _TICK / 50:
                with suppress(OSError):
                    os.write(2, STILL_WORKING)
            if self.seconds and self.compiling_left > 0 and self._is_compiling():
                self.compiling_left -= _TICK
                _limit_processor_time(self.seconds)
        os._exit(1)


def _limit_processor_time(seconds: float) -> None:
    # SIGPROF's default action ends the process, even inside native code that ignores Python's handlers.
    if hasattr(signal, "setitimer"):
        signal.setitimer(signal.ITIMER_PROF, seconds)


def _answer(request: dict[str, Any], buffers: list[bytes], functions: dict[Any, Any]) -> tuple[dict[str, Any], Any]:
    import jax

    for dtype, _, _ in request["arrays"]:
        if not hasattr(jax.numpy, {"bool": "bool_"}.get(dtype, dtype)):
            raise NotImplementedError(f"JAX {jax.__version__} has no dtype {dtype}")
    inputs = _arrays(request, buffers)
    jax.config.update("jax_enable_x64", request["x64"])
    key = (request["text"], request["x64"], str(request["arrays"]))
    if key not in functions:
        if len(functions) >= _PROGRAMS_BETWEEN_CLEARINGS:
            functions.clear()
            jax.clear_caches()
        namespace: dict[str, Any] = {}
        exec(request["text"], namespace)
        functions[key] = namespace[request["name"]]
    if not request["call"]:
        return {"value": functions[key]}, ()
    outputs = functions[key](*map(jax.numpy.asarray, inputs))
    return {}, [np.asarray(output) for output in jax.tree_util.tree_leaves(outputs)]


def end_with_parent() -> None:
    """Where the kernel offers this, it also ends native code that never lets the watch run."""
    with suppress(AttributeError, OSError):
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGKILL))


def _is_safe_to_fork() -> bool:
    """JAX has no threads until it first computes. Those of NumPy's BLAS stop at a fork, so one is tried."""
    if not os.path.isdir("/proc/self/task"):
        return False
    if not (trial := os.fork()):
        os._exit(0)
    os.waitpid(trial, 0)
    return len(os.listdir("/proc/self/task")) == 1


def _fork_successors() -> bool:
    """Returns True in each copy, or else False at once. Forking takes a twentieth of the time of importing JAX."""
    importlib.import_module("jax")
    if not _is_safe_to_fork():
        return False
    while successor := os.fork():
        status = os.waitstatus_to_exitcode(os.waitpid(successor, 0)[1])
        if status < 0:
            os.kill(os.getpid(), -status)
        if status != _RETIRED:
            os._exit(status)
        if "jax.scipy.stats" not in sys.modules:
            # A second finding is likely to have more after it, so what many of them need is imported once.
            for name in ("scipy.linalg", "jax.scipy.linalg", "jax.scipy.special", "jax.scipy.stats"):
                with suppress(ImportError):
                    importlib.import_module(name)
            if not _is_safe_to_fork():
                return False
    end_with_parent()
    return True


def _is_orphan() -> bool:
    """A parent that died while this process was starting has closed the pipe, and may have left a request in it."""
    poller = select.poll()
    poller.register(0, select.POLLHUP)
    return any(events & select.POLLHUP for _, events in poller.poll(0))


def serve() -> None:
    end_with_parent()
    if _is_orphan():
        return
    requests, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    # Whatever the code under test prints or reads must not touch the messages.
    os.dup2(2, 1)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    warnings.simplefilter("ignore")
    has_successor = FORKING in sys.argv and _fork_successors()
    watch = _Watch()
    threading.Thread(target=watch.run, daemon=True).start()
    functions: dict[Any, Any] = {}
    while True:
        try:
            request, buffers = _read(requests)
        except EOFError:
            os._exit(0)
        if request.get("retire"):
            send(replies, {"value": has_successor})
            os._exit(_RETIRED)
        watch.seconds, watch.compiling_left = request["seconds"], _MOST_COMPILING_SECONDS
        _limit_processor_time(watch.seconds)
        try:
            header, outputs = _answer(request, buffers, functions)
        except Exception as error:
            header, outputs = {"error": type(error).__name__, "message": str(error)[:2000]}, ()
        watch.seconds = 0
        _limit_processor_time(0)
        send(replies, header, outputs)


if __name__ == "__main__":
    serve()
