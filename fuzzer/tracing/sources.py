"""The line of the user's or a library's code that an equation came from."""

import os
import sysconfig
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import jax

_JAX = os.path.dirname(jax.__file__) + os.sep
_OURS = os.path.dirname(os.path.dirname(__file__)) + os.sep
_STANDARD_LIBRARY = sysconfig.get_path("stdlib") + os.sep


class Source(NamedTuple):
    file: str
    line: int
    function: str

    def __str__(self) -> str:
        return f"{self.file}:{self.line} in {self.function}"


def is_in_jax(file: str) -> bool:
    return file.startswith(_JAX)


def _is_machinery(file: str) -> bool:
    return file.startswith((_JAX, _OURS)) or (file.startswith(_STANDARD_LIBRARY) and "-packages" not in file)


@dataclass(frozen=True)
class Origin:
    """An equation's traceback, and the origin of the call that holds it."""

    traceback: Any = None
    caller: "Origin | None" = None

    @cached_property
    def source(self) -> Source | None:
        for frame in self.traceback.frames if self.traceback else ():
            # JAX caches jaxprs, so the frames beyond this one belong to whoever called the function first.
            if is_in_jax(frame.file_name) and "trace_to_jaxpr" in frame.function_name:
                break
            if not _is_machinery(frame.file_name):
                return Source(frame.file_name, frame.line_num, frame.function_name)
        return self.caller.source if self.caller else None
