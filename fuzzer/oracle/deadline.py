"""A limit on the processor time of one oracle evaluation. Some of mpmath's series never finish."""

import ctypes
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from fuzzer.swallowed import when_swallowed

# A bare `except` or a finaliser may swallow the interruption, so it is repeated this often.
_REPEAT_SECONDS = 0.5


class _Expired(BaseException):
    """Not an Exception, so that no handler inside a library swallows it."""


def _expire(*_: object) -> None:
    raise _Expired


@contextmanager
def _by_signal(seconds: float) -> Iterator[None]:
    # Processor time, so that a busy machine gives the same verdicts, and SIGALRM stays the caller's.
    previous = signal.signal(signal.SIGVTALRM, _expire)
    signal.setitimer(signal.ITIMER_VIRTUAL, seconds, _REPEAT_SECONDS)
    try:
        with when_swallowed(_Expired):
            yield
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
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
def time_limit(seconds: float) -> Iterator[None]:
    """Raise TimeoutError in the block after this long. Limits do not nest."""
    signals = hasattr(signal, "setitimer") and threading.current_thread() is threading.main_thread()
    try:
        # A timer of 0 would be no timer at all.
        with (_by_signal if signals else _by_thread)(max(seconds, 1e-3)):
            yield
    except _Expired:
        raise TimeoutError(f"the oracle needed more than {seconds:g} s") from None
