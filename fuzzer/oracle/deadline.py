"""A limit on the processor time of one oracle evaluation. Some of mpmath's series never finish."""

import ctypes
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager


class _Expired(BaseException):
    """Not an Exception, so that no handler inside a library swallows it."""


def _expire(*_: object) -> None:
    raise _Expired


@contextmanager
def _by_signal(seconds: float) -> Iterator[None]:
    # Processor time, so that a busy machine gives the same verdicts, and SIGALRM stays the caller's.
    previous = signal.signal(signal.SIGVTALRM, _expire)
    signal.setitimer(signal.ITIMER_VIRTUAL, seconds, 0.5)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, previous)


@contextmanager
def _by_thread(seconds: float) -> Iterator[None]:
    arguments = (ctypes.c_ulong(threading.get_ident()), ctypes.py_object(_Expired))
    timer = threading.Timer(seconds, ctypes.pythonapi.PyThreadState_SetAsyncExc, arguments)
    timer.start()
    try:
        yield
    finally:
        timer.cancel()


@contextmanager
def time_limit(seconds: float) -> Iterator[None]:
    """Raise TimeoutError in the block after this long. Limits do not nest."""
    signals = hasattr(signal, "setitimer") and threading.current_thread() is threading.main_thread()
    try:
        with (_by_signal if signals else _by_thread)(seconds):
            yield
    except _Expired:
        raise TimeoutError(f"the oracle needed more than {seconds:g} s") from None
