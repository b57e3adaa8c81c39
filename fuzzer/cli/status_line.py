"""The progress of `run` and `sweep`: a bar on a terminal, and a line now and then in a log."""

import time

from rich.progress import BarColumn, Progress, ProgressColumn, TextColumn

from fuzzer.cli import options

_SECONDS_BETWEEN_LOG_LINES = 30


class StatusLine(Progress):
    """A context manager that writes to standard error. What is printed to its `console` goes above the bar."""

    def __init__(self, clock: ProgressColumn) -> None:
        console = options.console(errors=True)
        columns = (clock, BarColumn(20), TextColumn("{task.description}", markup=False))
        super().__init__(*columns, console=console, transient=True, auto_refresh=False, disable=not console.is_terminal)
        self._task = self.add_task("starting JAX", total=1)
        self._shown_at = time.monotonic()

    @property
    def is_due(self) -> bool:
        """Whether it is time to `show` the state again."""
        return self.console.is_terminal or time.monotonic() - self._shown_at > _SECONDS_BETWEEN_LOG_LINES

    def show(self, share_done: float, state: str, log_prefix: str = "") -> None:
        self._shown_at = time.monotonic()
        self.update(self._task, completed=share_done, description=state, refresh=True)
        if not self.console.is_terminal:
            self.console.print(log_prefix + state)
