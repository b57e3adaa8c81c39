"""A user's module: importing it here, and carrying its source to a worker that may not have it.

Source travels, and not pickles, since importing it again also registers whatever rules and settings it has. Only the
files in the user's own folder go along. Installed packages must be on the worker already.
"""

import hashlib
import importlib
import modulefinder
import os
import runpy
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout, suppress
from dataclasses import dataclass, replace
from functools import cache, reduce
from pathlib import Path
from typing import Any

from fuzzer.errors import UsageError, unknown_name
from fuzzer.execution.releases import cache_folder
from fuzzer.execution.runner import STARTUP_SECONDS
from fuzzer.oracle.deadline import interrupted_after
from fuzzer.paths import user_path
from fuzzer.targets.naming import IMPORTABLE

_OURS = ("fuzzer", "strategies")


@contextmanager
def printing_aside() -> Iterator[None]:
    """What a user's code prints goes to standard error, since standard output may be one JSON document."""
    sys.stdout.flush()
    own = os.dup(1)
    os.dup2(2, 1)
    try:
        with redirect_stdout(sys.stderr):
            yield
    finally:
        sys.stdout.flush()
        os.dup2(own, 1)
        os.close(own)


@dataclass(frozen=True)
class Module:
    """`source` is a module's name, or a file's path. `files` has the bytes of the user's own, by path in `folder`."""

    source: str
    folder: str
    files: tuple[tuple[str, bytes], ...]

    @staticmethod
    def named(source: str) -> "Module":
        """A file is then named relative to the working directory. Nothing is imported yet."""
        is_file = source.endswith(".py")
        source = str(user_path(source)) if is_file else source
        if is_file and not os.path.isfile(source):
            raise UsageError(f"there is no file {source}")
        folder = os.path.abspath(os.path.dirname(source) if is_file else ".")
        finder = modulefinder.ModuleFinder([folder], excludes=list(_OURS))
        # A module that is installed is not found in the folder. One that cannot be read says so when it is imported.
        with suppress(ImportError, OSError, SyntaxError, ValueError, AttributeError):
            finder.run_script(os.path.abspath(source)) if is_file else finder.import_hook(source)
        paths = sorted(path for module in finder.modules.values() if (path := getattr(module, "__file__", None)))
        files = tuple((os.path.relpath(path, folder), Path(path).read_bytes()) for path in paths)
        return Module(os.path.relpath(source) if is_file else source, folder, files)

    @property
    def is_file(self) -> bool:
        return self.source.endswith(".py")

    def at_hand(self) -> "Module":
        """The same, in a folder of this machine that has just these files."""
        return _at_hand(self)

    def imported_names(self) -> dict[str, Any]:
        """Imports it, the first time. Raises UsageError."""
        return _imported(self.at_hand())

    def attribute(self, path: str) -> Any:
        names, (first, *rest) = self.imported_names(), path.split(".")
        if first not in names:
            raise unknown_name(f"function in {self.source}:", first, (name for name in names if callable(names[name])))
        return reduce(lambda owner, name: getattr(owner, name, None), rest, names[first])


def _holds(folder: Path, files: tuple[tuple[str, bytes], ...]) -> bool:
    return all((folder / name).is_file() and (folder / name).read_bytes() == data for name, data in files)


@cache
def _at_hand(module: Module) -> Module:
    if _holds(Path(module.folder), module.files):
        return module
    folder = cache_folder() / "modules" / hashlib.sha256(repr(module.files).encode()).hexdigest()[:16]
    for name, data in module.files:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        # Another worker on this machine may be reading it.
        partial = folder / f"{name}.{os.getpid()}"
        partial.write_bytes(data)
        partial.replace(folder / name)
    return replace(module, folder=str(folder))


@cache
def _imported(module: Module) -> dict[str, Any]:
    if module.folder not in sys.path:
        sys.path.insert(0, module.folder)
    try:
        with printing_aside(), interrupted_after(STARTUP_SECONDS, f"it took over {STARTUP_SECONDS:g} s"):
            if module.is_file:
                return runpy.run_path(os.path.join(module.folder, os.path.basename(module.source)))
            return vars(importlib.import_module(module.source))
    except (Exception, SystemExit) as error:
        raise UsageError(f"importing {module.source} failed with {type(error).__name__}: {error}") from None


def split_name(name: str) -> tuple[Module, str]:
    """The module and the dotted path in it, from `module:function` or `file.py:function`."""
    if not (match := IMPORTABLE.fullmatch(name)):
        raise UsageError(f"cannot read the target {name!r}: write module:function or file.py:function")
    return Module.named(match["source"]), match["path"]
