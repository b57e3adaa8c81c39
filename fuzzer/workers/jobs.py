"""What a worker is given, what it works with, and what comes back."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

from hypothesis.configuration import set_hypothesis_home_dir

from fuzzer.checking.checker import Checker
from fuzzer.errors import UsageError, own_fault
from fuzzer.execution.child import keep_freed_memory
from fuzzer.execution.releases import cache_folder
from fuzzer.findings.confirming import Confirmer
from fuzzer.model import Finding

Found = Callable[[Finding], object]


class Job(Protocol):
    """Plain data. Findings go to `found` as they are made, so that they outlive the worker."""

    @property
    def backends(self) -> tuple[str, ...]: ...

    def perform(self, worker: "Worker", found: Found) -> Any: ...


@dataclass(frozen=True)
class Done:
    """A job has an `answer`, or was refused as bad usage, or else was `lost` for the reason given.

    `kills` counts the runners that were killed from outside meanwhile.
    """

    answer: Any = None
    refusal: UsageError | None = None
    lost: str = ""
    kills: int = 0


class Worker:
    """What jobs are done with: runners that stay warm from one to the next."""

    def __init__(self, timeout: float) -> None:
        self.checker, self.confirmer = Checker(timeout=timeout), Confirmer(timeout)

    def perform(self, job: Job, found: Found) -> Done:
        before = self.checker.runners.kills
        try:
            with self.checker.runners.active():
                return Done(job.perform(self, found), kills=self.checker.runners.kills - before)
        except UsageError as error:
            return Done(refusal=error)
        except Exception as error:
            return Done(lost=own_fault(error))

    def close(self) -> None:
        self.checker.runners.close()
        self.confirmer.close()


def prepare_own_process() -> None:
    """Settings for the whole process, which a caller of the Python interface must not get."""
    keep_freed_memory()
    # JAX only traces here. An accelerator, and its memory, are for the runners.
    os.environ["JAX_PLATFORMS"] = "cpu"
    # Hypothesis keeps a cache, and would put it in the user's working directory.
    set_hypothesis_home_dir(cache_folder())
