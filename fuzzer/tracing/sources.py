"""The line of the user's or a library's code that an equation came from."""

import os
import sysconfig
from dataclasses import dataclass
from functools import cached_property
from types import CodeType
from typing import Any, NamedTuple

import jax

_JAX = os.path.dirname(jax.__file__) + os.sep
_OURS = os.path.dirname(os.path.dirname(__file__)) + os.sep
_STANDARD_LIBRARY = sysconfig.get_path("stdlib") + os.sep

# One call in a function: its code, and the offset of the instruction.
Site = tuple[CodeType, int]


class Source(NamedTuple):
    file: str
    line: int
    function: str

    def __str__(self) -> str:
        return f"{self.file}:{self.line} in {self.function}"


def is_in_jax(file: str) -> bool:
    return file.startswith(_JAX)


def is_machinery(file: str) -> bool:
    return file.startswith((_JAX, _OURS)) or (file.startswith(_STANDARD_LIBRARY) and "-packages" not in file)


@dataclass(frozen=True)
class Origin:
    """An equation's traceback, and the origin of the call that holds it."""

    traceback: Any = None
    caller: "Origin | None" = None

    @cached_property
    def site(self) -> Site | None:
        """The innermost call from outside JAX."""
        codes, instructions = self.traceback.raw_frames() if self.traceback else ((), ())
        for code, instruction in zip(codes, instructions, strict=True):
            # JAX caches jaxprs, so the frames beyond this one belong to whoever called the function first.
            if is_in_jax(code.co_filename) and "trace_to_jaxpr" in code.co_name:
                break
            if not is_machinery(code.co_filename):
                return code, instruction
        return self.caller.site if self.caller else None

    @cached_property
    def source(self) -> Source | None:
        if self.site is None:
            return None
        code, instruction = self.site
        line = next((line for start, end, line in code.co_lines() if start <= instruction < end), None)
        return Source(code.co_filename, line or code.co_firstlineno, code.co_qualname)
