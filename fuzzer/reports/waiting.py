"""The progress of one long `check` or `profile`, on standard error. A quick one shows nothing."""

import time
from collections.abc import Iterator
from contextlib import closing, contextmanager

from rich.console import Console
from rich.live import Live
from rich.spinner import Spinner

from fuzzer.progress import Listener, heard_by

# Seconds before a terminal shows a spinner, and between the lines of a log.
_QUIET_ON_A_TERMINAL, _QUIET_IN_A_LOG = 2, 30


class _Waiting(Listener):
    def __init__(self, console: Console) -> None:
        self._console, self._stage, self._evaluations = console, "tracing", 0
        self._start = self._shown_at = time.monotonic()
        self._spinner = Spinner("dots")
        self._live = Live(self._spinner, console=console, transient=True, redirect_stdout=False)

    def begins(self, stage: str) -> None:
        self._stage = stage
        self._show("")

    def evaluates(self) -> None:
        self._evaluations += 1
        self._show(f", evaluation {self._evaluations}")

    def _show(self, detail: str) -> None:
        now, is_terminal = time.monotonic(), self._console.is_terminal
        if now - self._shown_at < (_QUIET_ON_A_TERMINAL if is_terminal else _QUIET_IN_A_LOG):
            return
        text = f"{now - self._start:.0f} s: {self._stage}{detail}"
        if is_terminal:
            self._spinner.update(text=text)
            self._live.start()
        else:
            self._console.print(text)
            self._shown_at = now

    def close(self) -> None:
        self._live.stop()


@contextmanager
def showing_progress() -> Iterator[None]:
    with closing(_Waiting(Console(stderr=True, highlight=False))) as waiting, heard_by(waiting):
        yield
