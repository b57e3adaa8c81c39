"""A limit on the processor time of one oracle evaluation. Some of mpmath's series never finish.

They have no point at which to ask them to stop, so they are interrupted: by a timer signal in the main thread, and
elsewhere by an exception that a watching thread injects. That thread can only measure time by the clock. Either way the
caller sees a TimeoutError.

    with budget(10):         # for all the work inside
        with time_limit(3):  # for this piece, or what is left of the 10
            ...
"""

import ctypes
import math
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from contextvars import ContextVar

from fuzzer.swallowed import when_swallowed

# A bare `except` or a finaliser may swallow the interruption, so it is repeated this often.
_REPEAT_SECONDS = 0.5
# The seconds of the current budget, and the processor time at which it is spent.
_BUDGET = ContextVar("budget", default=(math.inf, math.inf))


class _Expired(BaseException):
    """Not an Exception, so that no handler inside a library swallows it."""


def _expire(*_: object) -> None:
    raise _Expired


@contextmanager
def _by_signal(seconds: float) -> Iterator[None]:
    # Processor time, so that a busy machine gives the same verdicts, and SIGALRM stays the caller's.
    previous = signal.signal(signal.SIGVTALRM, _expire)
    outer = signal.setitimer(signal.ITIMER_VIRTUAL, seconds, _REPEAT_SECONDS)
    try:
        with when_swallowed(_Expired):
            yield
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, *outer)
        signal.signal(signal.SIGVTALRM, previous)


@contextmanager
def _by_thread(seconds: float) -> Iterator[None]:
    target, finished = ctypes.c_ulong(threading.get_ident()), threading.Event()

    def watch() -> None:
        wait = seconds
        while not finished.wait(wait):
            ctypes.pythonapi.PyThreadState_SetAsyncExc(target, ctypes.py_object(_Expired))
            wait = _REPEAT_SECONDS

    watcher = threading.Thread(target=watch, daemon=True)
    try:
        watcher.start()
        yield
    finally:
        finished.set()
        # An interruption that is already on its way must land here, not in the caller's later code.
        with suppress(RuntimeError):
            watcher.join()


@contextmanager
def interrupted_after(seconds: float, message: str) -> Iterator[None]:
    """Raise TimeoutError in the block after this long. The clock of a limit around it stands still meanwhile."""
    signals = hasattr(signal, "setitimer") and threading.current_thread() is threading.main_thread()
    try:
        # A timer of 0 would be no timer at all.
        with (_by_signal if signals else _by_thread)(max(seconds, 1e-3)):
            yield
    except _Expired:
        raise TimeoutError(message) from None


def time_limit(seconds: float) -> AbstractContextManager[None]:
    """For the oracle's work: it gets this long, or what is left of the budget."""
    whole, spent_at = _BUDGET.get()
    left = spent_at - time.process_time()
    return interrupted_after(
        min(seconds, left), f"the oracle needed more than {whole if left < seconds else seconds:g} s"
    )


@contextmanager
def budget(seconds: float) -> Iterator[None]:
    """All the time limits inside this block share these seconds."""
    token = _BUDGET.set((seconds, time.process_time() + seconds))
    try:
        yield
    finally:
        _BUDGET.reset(token)
