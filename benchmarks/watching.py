"""Run the command line as a user would, and count the processor time of all its processes.

Processor time, unlike the clock, hardly depends on what else the machine is doing.
"""

import json
import os
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import psutil

from fuzzer.findings.corpus import read_finding
from fuzzer.model import Finding

COMMAND = (sys.executable, "-m", "fuzzer")


def processor_seconds(root: psutil.Process) -> float:
    """Of a process and its descendants, living or reaped."""
    total = 0.0
    with suppress(psutil.NoSuchProcess):
        for process in (root, *root.children(recursive=True)):
            with suppress(psutil.NoSuchProcess):
                total += sum(process.cpu_times()[:4])
    return total


@contextmanager
def started(*arguments: object, environment: Mapping[str, str] = {}, **streams: Any) -> Iterator[psutil.Popen]:
    command = [*COMMAND, *map(str, arguments)]
    process = psutil.Popen(command, env={**os.environ, **environment}, stderr=subprocess.DEVNULL, **streams)
    try:
        yield process
    finally:
        with suppress(psutil.NoSuchProcess):
            for each in (*process.children(recursive=True), process):
                with suppress(psutil.NoSuchProcess):
                    each.kill()
        process.wait()


def finished(*arguments: object) -> dict[str, Any]:
    """A verb's JSON, with `clock` and `processor` seconds and the peak `megabytes` of all its processes together."""
    start, before, processor, peak = time.monotonic(), resource.getrusage(resource.RUSAGE_CHILDREN), 0.0, 0
    with tempfile.TemporaryFile() as output, started(*arguments, "--json", stdout=output) as process:
        while process.poll() is None:
            with suppress(psutil.NoSuchProcess):
                processor = max(processor, processor_seconds(process))
                peak = max(peak, sum(each.memory_info().rss for each in (process, *process.children(recursive=True))))
            time.sleep(0.1)
        clock, after = time.monotonic() - start, resource.getrusage(resource.RUSAGE_CHILDREN)
        output.seek(0)
        document = json.load(output)
    # Sampling misses the last moment, and the kernel's count misses a process that its parent did not wait for.
    processor = max(processor, sum(after[:2]) - sum(before[:2]))
    return {**document, "clock": clock, "processor": processor, "megabytes": peak / 2**20}


def campaign(*arguments: object) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as corpus:
        return finished("run", *arguments, "--corpus", corpus)


def seconds_until(
    goals: Mapping[str, Callable[[Finding], bool]],
    arguments: Sequence[object],
    limit: float,
    environment: Mapping[str, str] = {},
) -> dict[str, float]:
    """Processor seconds, from the start of a `run` with no workers, until its corpus meets each goal in time."""
    met: dict[str, float] = {}
    read: set[tuple[Path, int]] = set()
    with tempfile.TemporaryDirectory() as corpus:
        options = ("--corpus", corpus, "--workers", 0, "--time", "1h")
        with started("run", *arguments, *options, environment=environment, stdout=subprocess.DEVNULL) as process:
            while len(met) < len(goals) and (spent := processor_seconds(process)) < limit:
                if process.poll() is not None:
                    raise RuntimeError(f"`run {' '.join(map(str, arguments))}` ended with status {process.returncode}")
                for version in {(path, path.stat().st_mtime_ns) for path in Path(corpus).glob("*/*.json")} - read:
                    read.add(version)
                    finding = read_finding(version[0]).finding
                    met |= {name: spent for name, goal in goals.items() if name not in met and goal(finding)}
                time.sleep(0.2)
    return met
