"""Releases of JAX, each in a cached environment of its own. uv installs them, from wherever it is set up to look."""

import importlib.metadata
import json
import os
import re
import shutil
import subprocess
import sys
import sysconfig
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from filelock import FileLock
from packaging.version import Version

from fuzzer.model import UsageError

# 0.4.32 was withdrawn. uv is asked for any that came after the last.
KNOWN_RELEASES = (
    *(f"0.4.{patch}" for patch in range(18, 39) if patch != 32),
    *("0.5.0", "0.5.1", "0.5.2", "0.5.3", "0.6.0", "0.6.1", "0.6.2", "0.7.0", "0.7.1", "0.7.2"),
    *("0.8.0", "0.8.1", "0.8.2", "0.8.3", "0.9.0", "0.9.0.1", "0.9.1", "0.9.2", "0.10.0", "0.10.1", "0.10.2"),
    *("0.11.0", "0.11.1", "0.11.2", "0.12.0", "0.12.0.1", "0.12.1"),
)
_INSTALLING_SECONDS = 900
_ASKING_SECONDS = 60


class NotInstalled(UsageError):
    """uv could not do what was asked. The message says why."""


@dataclass(frozen=True)
class _Era:
    """JAX sets no upper limits on what it needs, so an old release breaks beside today's NumPy or SciPy."""

    since: str
    # The minor versions of Python 3 for which jaxlib and these companions have wheels.
    pythons: range
    companions: tuple[str, ...] = ()


_ERAS = (
    _Era("0.4.18", range(9, 13), ("numpy<2", "scipy<1.12", "ml_dtypes<0.4")),
    _Era("0.4.26", range(9, 13), ("numpy<2", "scipy<1.14", "ml_dtypes<0.5")),
    _Era("0.4.31", range(10, 13), ("numpy<2.2", "scipy<1.15", "ml_dtypes<0.6")),
    _Era("0.5.0", range(10, 14), ("numpy<2.3", "scipy<1.16", "ml_dtypes<0.6")),
    _Era("0.7.0", range(11, 14), ("numpy<2.4", "scipy<1.17", "ml_dtypes<0.6")),
    _Era("0.9.0", range(11, 15), ("numpy<2.5", "scipy<1.18")),
    _Era("0.11.0", range(12, 100)),
)


def release_key(release: str) -> tuple[int, ...]:
    """What releases are ordered by. A nightly build counts as the release that it led to."""
    return Version(release).release


def cache_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache").expanduser() / "jax-numerics-fuzzer"


def _pyenv_folders() -> list[str]:
    """pyenv's shims refuse every version but the chosen one, so uv does not see the others."""
    root = Path(os.environ.get("PYENV_ROOT") or "~/.pyenv").expanduser()
    return sorted(map(str, root.glob("versions/3.*/bin")))


class Releases:
    """`on_install` hears of each release before it is downloaded."""

    def __init__(self, cache: Path, on_install: Callable[[str], object] = lambda _: None) -> None:
        self.cache, self._on_install = cache.absolute(), on_install
        beside_us = os.pathsep.join([sysconfig.get_path("scripts"), os.environ.get("PATH", "")])
        self._uv_path = shutil.which(os.environ.get("UV") or "uv", path=beside_us)
        if self._uv_path is None:
            raise UsageError("bisect installs releases of JAX with uv, which was not found; run `pip install uv`")
        try:
            self.cache.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise UsageError(f"cannot keep environments in {cache}: {error.strerror}") from None

    def newer(self) -> list[str]:
        """Those after KNOWN_RELEASES, oldest first. Raises NotInstalled if uv cannot find out."""
        found: list[str] = []
        while True:
            # Resolving for a Python of the future leaves no release out for needing one.
            options = ("--no-deps", "--no-header", "--no-annotate", "--python-version", "3.99")
            pinned = self._uv("pip", "compile", "-", *options, given=f"jax<{found[0]}" if found else "jax")
            release = re.search(r"^jax==(\d+(?:\.\d+)+)$", pinned, re.MULTILINE)
            if not release or release[1] in found or release_key(release[1]) <= release_key(KNOWN_RELEASES[-1]):
                return found
            found.insert(0, release[1])

    def interpreter(self, release: str) -> str:
        """The path of a Python that has this release. Raises NotInstalled."""
        if release == importlib.metadata.version("jax"):
            return sys.executable
        home = self.cache / f"jax-{release}"
        python, finished = home / "bin" / "python", home / "finished"
        try:
            with FileLock(self.cache / f".{home.name}.lock"):
                # The link to the interpreter dangles once its Python is uninstalled.
                if not (finished.exists() and python.exists()):
                    self._build(release, home)
                    finished.touch()
        except OSError as error:
            raise NotInstalled(f"{home} cannot be written: {error.strerror}") from None
        return str(python)

    def _build(self, release: str, home: Path) -> None:
        era = next(era for era in reversed(_ERAS) if release_key(era.since) <= release_key(release))
        base = self._python_for(era.pythons)
        self._on_install(release)
        shutil.rmtree(home, ignore_errors=True)
        # Some releases have no jaxlib of their own, and take the one before.
        wanted = (f"jax=={release}", f"jaxlib<={release}", *era.companions)
        try:
            self._uv("venv", "--no-project", "--python", base, str(home))
            install = ("pip", "install", "--python", str(home / "bin" / "python"), "--only-binary", ":all:", *wanted)
            self._uv(*install, seconds=_INSTALLING_SECONDS)
        except BaseException:
            shutil.rmtree(home, ignore_errors=True)
            raise

    def _python_for(self, minors: range) -> str:
        if sys.version_info.minor in minors:
            return sys.executable
        if fitting := [minor for minor in self._pythons if minor in minors]:
            return self._pythons[max(fitting)]
        span = f"3.{minors[0]} " + ("or later" if 99 in minors else f"to 3.{minors[-1]}")
        raise NotInstalled(f"it needs Python {span}, and none was found; `uv python install 3.12` gets one")

    @cached_property
    def _pythons(self) -> dict[int, str]:
        """By minor version."""
        with suppress(ValueError, LookupError, TypeError):
            listed = json.loads(self._uv("python", "list", "--only-installed", "--output-format", "json"))
            return {
                each["version_parts"]["minor"]: each["path"]
                for each in reversed(listed)
                if (each["implementation"], each["variant"]) == ("cpython", "default")
                and re.fullmatch(r"3\.\d+\.\d+", each["version"])
            }
        return {}

    def _uv(self, *arguments: str, given: str = "", seconds: float = _ASKING_SECONDS) -> str:
        path = os.pathsep.join([os.environ.get("PATH", ""), *_pyenv_folders()])
        try:
            done = subprocess.run(
                [str(self._uv_path), *arguments],
                input=given,
                capture_output=True,
                text=True,
                errors="replace",
                timeout=seconds,
                # Away from the user's project, whose pins and overrides are not meant for these environments.
                cwd=self.cache,
                env=os.environ | {"PATH": path, "UV_PYTHON_DOWNLOADS": "never", "NO_COLOR": "1"},
            )
        except subprocess.TimeoutExpired:
            raise NotInstalled(f"uv did not finish within {seconds:g} s") from None
        except OSError as error:
            raise NotInstalled(f"uv cannot be run: {error.strerror}") from None
        if done.returncode:
            cause = re.split(r"(?m)^\s*(?:error:|\N{MULTIPLICATION SIGN})", done.stderr, maxsplit=1)[-1]
            raise NotInstalled(f"uv says: {' '.join(cause.split())[:300]}")
        return done.stdout
