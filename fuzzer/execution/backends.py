"""Backends: a JAX platform, with the flags, environment and interpreter that it runs under."""

import os
import shutil
import sys
from dataclasses import dataclass, field

from fuzzer.execution.transforms import HOST_DEVICES
from fuzzer.model import UsageError, unknown_name


@dataclass(frozen=True)
class Backend:
    name: str
    summary: str
    platform: str = "cpu"
    xla_flags: tuple[str, ...] = ()
    interpreter: str = field(default=sys.executable)
    # Lines that follow the program's own, and may wrap its function.
    epilogue: tuple[str, ...] = ()

    def environment(self) -> dict[str, str]:
        """Ours, with the platform pinned, so that JAX cannot fall back to another one."""
        flags = [f"--xla_force_host_platform_device_count={HOST_DEVICES}", *self.xla_flags]
        return {
            **os.environ,
            "JAX_PLATFORMS": self.platform,
            "XLA_FLAGS": " ".join([os.environ.get("XLA_FLAGS", ""), *flags]).strip(),
        }


BACKENDS = {backend.name: backend for backend in (Backend("cpu", "XLA's CPU backend, as JAX sets it up"),)}


def find_backend(name: str) -> Backend:
    if name.startswith("python:"):
        path = shutil.which(os.path.expanduser(name.removeprefix("python:")))
        if path is None:
            raise UsageError(f"the backend {name} names no Python interpreter that can be run")
        return Backend(name, "the CPU backend of another interpreter's JAX", interpreter=path)
    if name not in BACKENDS:
        raise unknown_name("backend", name, [*BACKENDS, "python:PATH"])
    return BACKENDS[name]
