"""What the operating system says of this machine and its processes."""

import os
import platform
import signal
import tempfile
import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import IO


def processor() -> str:
    with suppress(OSError):
        for line in Path("/proc/cpuinfo").read_text().splitlines():
            if line.startswith("model name"):
                return line.partition(":")[2].strip()
    return platform.processor() or platform.machine()


def resident_bytes(pid: int) -> int:
    """The memory that a process holds, or 0 where that cannot be read."""
    try:
        return int(Path(f"/proc/{pid}/statm").read_bytes().split()[1]) * os.sysconf("SC_PAGE_SIZE")
    except OSError:
        return 0


def exit_with(parent: int) -> None:
    """From now on, this process ends within a second of that one."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.5)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


def ending_text(status: int | None) -> str:
    names = {-number: number.name for number in signal.Signals}
    return f"signal {names[status]}" if status in names else f"exit status {status}"


def scratch_file() -> IO[bytes]:
    """In memory where that can be had, so that a full disk does not look like a fault of JAX's."""
    with suppress(AttributeError, OSError):
        return open(os.memfd_create("log"), "w+b")
    return tempfile.TemporaryFile()
