"""Ctrl-C and SIGTERM."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from fuzzer.campaign.summary import Summary
from fuzzer.swallowed import when_swallowed


@contextmanager
def signals_noted(summary: Summary, *, raising: bool) -> Iterator[None]:
    """The first signal is only noted, so that nothing is cut in half, unless `raising`. A second always raises."""

    def handle(number: int, _: object) -> None:
        is_second, summary.signal = summary.signal is not None, summary.signal or number
        if raising or is_second:
            raise KeyboardInterrupt

    # Only the main thread may set a handler. A job that was started with a signal ignored keeps it so.
    is_main = threading.current_thread() is threading.main_thread()
    numbers = [n for n in (signal.SIGINT, signal.SIGTERM) if is_main and signal.getsignal(n) is not signal.SIG_IGN]
    previous = {number: signal.signal(number, handle) for number in numbers}
    try:
        with when_swallowed(KeyboardInterrupt):
            yield
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
