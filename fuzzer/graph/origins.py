"""The line of the user's or a library's code that an equation came from."""

import os
import re
import sysconfig
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from types import CodeType
from typing import Any, NamedTuple

from fuzzer.jax_internals import Site, frames_in, is_in_jax, is_transposed, scopes_in

_OURS = os.path.dirname(os.path.dirname(__file__)) + os.sep
_STANDARD_LIBRARY = sysconfig.get_path("stdlib") + os.sep
_FRAMEWORKS = re.compile(r"-packages[/\\](flax|equinox|haiku|keras|chex|einops|jaxtyping|opt_einsum)[/\\]")


class Source(NamedTuple):
    file: str
    line: int
    function: str

    def __str__(self) -> str:
        return f"{self.file}:{self.line} in {self.function}"


def source_of(site: Site) -> Source:
    code, instruction = site
    line = next((line for start, end, line in code.co_lines() if start <= instruction < end), None)
    return Source(code.co_filename, line or code.co_firstlineno, code.co_qualname)


def is_machinery(file: str) -> bool:
    return is_in_jax(file) or file.startswith(_OURS) or (file.startswith(_STANDARD_LIBRARY) and "-packages" not in file)


def shown_path(file: str) -> str:
    """Relative to the working directory, if it lies inside that."""
    return os.path.relpath(file) if Path(file).is_relative_to(Path.cwd()) else file


@dataclass(frozen=True)
class Origin:
    """An equation's traceback and its stack of names, and the origin of the call that holds it."""

    traceback: Any = None
    caller: "Origin | None" = None
    names: Any = None

    @cached_property
    def _frames(self) -> list[Site]:
        """From the innermost outward."""
        return frames_in(self.traceback)

    @cached_property
    def stack(self) -> tuple[Site, ...]:
        """Every call that was under way when the equation was made, from the outermost inward."""
        return (*(self.caller.stack if self.caller else ()), *reversed(self._frames))

    @cached_property
    def codes(self) -> frozenset[CodeType]:
        """The functions that were running when the equation was made."""
        return frozenset(code for code, _ in self._frames).union(self.caller.codes if self.caller else ())

    @cached_property
    def site(self) -> Site | None:
        """The innermost call from outside JAX."""
        own = next((frame for frame in self._frames if not is_machinery(frame[0].co_filename)), None)
        return own or (self.caller.site if self.caller else None)

    @cached_property
    def source(self) -> Source | None:
        return self.site and source_of(self.site)

    @cached_property
    def users_source(self) -> Source | None:
        """The line that calls into a framework of layers, in place of the framework's own, if there is one."""
        files = ((site, site[0].co_filename) for site in reversed(self.stack))
        site = next((site for site, file in files if not (is_machinery(file) or _FRAMEWORKS.search(file))), None)
        return source_of(site) if site else self.source

    @cached_property
    def scope(self) -> str:
        """Such as `Block_0/Dense_1`, from `jax.named_scope` and the frameworks that use it."""
        path = "/".join(filter(None, (self.caller.scope if self.caller else "", *scopes_in(self.names))))
        names = path.split("/")
        # Flax names a method `Block_0.attention`, inside `Block_0`.
        return "/".join(
            name.partition(".")[2] if name.partition(".")[0] in names[:k] and "." in name else name
            for k, name in enumerate(names)
        )

    @cached_property
    def is_backward(self) -> bool:
        return is_transposed(self.names) or bool(self.caller and self.caller.is_backward)
