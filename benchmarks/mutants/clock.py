"""The clock of this benchmark, which hardly depends on what else the machine is doing."""

import psutil

from benchmarks.watching import processor_seconds


def spent() -> float:
    """Processor seconds so far, of this process and its runners."""
    return processor_seconds(psutil.Process())
