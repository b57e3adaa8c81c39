"""Backends: a JAX platform, with the flags, environment and interpreter that it runs under."""

import importlib.metadata
import importlib.util
import os
import shutil
import subprocess
import sys
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any

from packaging.version import InvalidVersion, Version

from fuzzer import jax_internals
from fuzzer.execution.text import FUNCTION, module_lines
from fuzzer.execution.transforms import HOST_DEVICES
from fuzzer.model import UsageError, unknown_name
from fuzzer.model.program import INTERPRETER

_OLDEST_PYTHON = Version("3.9")
XLA, IREE = "XLA", "IREE"
_IREE_PACKAGES = ("iree-base-compiler", "iree-base-runtime")
# The name of the exception for a program that IREE does not take. A runner sends back only that and its words.
NOT_COMPILED = "NotCompiled"


@dataclass(frozen=True)
class Backend:
    name: str
    summary: str
    platform: str = "cpu"
    xla_flags: tuple[str, ...] = ()
    interpreter: str = field(default=sys.executable)
    # An expression in a float32 vector x. Under jit its bits differ from those on `cpu` if this backend has effect.
    canary: str | None = None
    # The unit roundoff of the operands of float32 products at default precision. None if they stay float32.
    product_roundoff: float | None = None
    # The same at Precision.HIGH.
    high_product_roundoff: float | None = None
    # The arguments of `emulation.emulated`, if products are emulated.
    emulation: tuple[tuple[str, Any], ...] = ()
    # Its device serves one process at a time.
    is_exclusive: bool = False
    # Whether float64 is IEEE's double, which is all that the judge has a model of.
    has_doubles: bool = True
    compiler: str = XLA

    @property
    def platforms(self) -> str:
        """As JAX_PLATFORMS takes them. The first is the default, and callbacks need a CPU device beside it."""
        return ",".join(dict.fromkeys([self.platform, "cpu"]))

    @property
    def epilogue(self) -> tuple[str, ...]:
        """Lines that follow the program's own, and may wrap its function."""
        if self.compiler == IREE:
            return (*module_lines("second_compiler"), f"{FUNCTION} = with_iree({FUNCTION})")
        if not self.emulation:
            return ()
        arguments = ", ".join(f"{name}={value}" for name, value in self.emulation)
        call = f"{FUNCTION} = emulated({FUNCTION}, {arguments})  # emulated, not real hardware"
        return (*module_lines("emulation"), call)

    def wrap(self, fun: Callable[..., Any]) -> Callable[..., Any]:
        """What the epilogue does, for a function of the caller's."""
        if self.compiler == IREE:
            from fuzzer.execution.second_compiler import with_iree

            return with_iree(fun)
        from fuzzer.execution.emulation import emulated

        return emulated(fun, **dict(self.emulation)) if self.emulation else fun

    @property
    def needs_a_process(self) -> bool:
        """Whether it is more than a device, which a process that has loaded JAX could turn to."""
        return bool(self.xla_flags) or self.name.startswith(INTERPRETER) or self.compiler != XLA

    def device_text(self, processor: str) -> str:
        """For an environment. JAX's release says which XLA it has, and nothing of another compiler."""
        return processor if self.compiler == XLA else f"{processor}, {self.compiler} {_installed(_IREE_PACKAGES[0])}"

    def environment(self) -> dict[str, str]:
        """Ours, with the platform pinned."""
        flags = [f"{jax_internals.HOST_DEVICES_FLAG}={HOST_DEVICES}", *self.xla_flags]
        return {
            # Otherwise the first runner takes most of a GPU's memory.
            "XLA_PYTHON_CLIENT_PREALLOCATE": "false",
            # Python's tracebacks only label the compiled code, and take a third of the time of lowering.
            "JAX_TRACEBACK_IN_LOCATIONS_LIMIT": "0",
            **os.environ,
            "JAX_PLATFORMS": self.platforms,
            "XLA_FLAGS": " ".join([os.environ.get("XLA_FLAGS", ""), *flags]).strip(),
        }

    def obstacle(self) -> str | None:
        """Why it cannot work, where that shows without starting JAX."""
        if self.platform == "tpu" and not (os.environ.get("TPU_LIBRARY_PATH") or importlib.util.find_spec("libtpu")):
            return "libtpu is not installed (on a TPU host, install jax[tpu])"
        if self.compiler == IREE and not all(map(_installed, _IREE_PACKAGES)):
            return "IREE is not installed (install the extra: jax-numerics-fuzzer[iree])"
        return None if self.interpreter == sys.executable else _not_python(self.interpreter)


def _installed(package: str) -> str | None:
    try:
        return importlib.metadata.version(package)
    except importlib.metadata.PackageNotFoundError:
        return None


def _not_python(path: str) -> str | None:
    try:
        said = subprocess.run([path, "--version"], stdin=subprocess.DEVNULL, capture_output=True, timeout=30)
        name, _, number = (said.stdout or said.stderr).decode(errors="replace").partition(" ")
        version = Version(number.split()[0].rstrip("+") if name == "Python" else "")
    except (OSError, subprocess.TimeoutExpired) as error:
        return f"it cannot be run: {error}"
    except InvalidVersion:
        return "it is not a Python interpreter (it does not answer --version as one)"
    if version < _OLDEST_PYTHON:
        return f"it is Python {version.major}.{version.minor}, and the runner needs {_OLDEST_PYTHON}"
    return None


def _gpu_platform() -> str:
    """JAX_PLATFORMS=gpu demands every vendor's plugin at once, so one must be named."""
    plugins = importlib.metadata.entry_points(group="jax_plugins")
    return "rocm" if any("rocm" in plugin.value for plugin in plugins) else "cuda"


def _variant(name: str, summary: str, switch: jax_internals.Switch, canary: str) -> Backend:
    return Backend(f"cpu-{name}", summary, xla_flags=(switch.flag,), canary=canary)


def _emulated(name: str, summary: str, mantissa_bits: int, **options: Any) -> Backend:
    return Backend(
        f"emulated-{name}",
        summary,
        canary="x.reshape(256, -1) @ x.reshape(-1, 256)",
        product_roundoff=2.0 ** -(mantissa_bits + 1),
        high_product_roundoff=2.0 ** -(options.get("high_bits", mantissa_bits) + 1),
        emulation=(("mantissa_bits", mantissa_bits), *options.items()),
    )


# One rounding where the product and the sum are fused into one instruction, and otherwise two.
_MULTIPLY_ADD = "x * x - 1"
BACKENDS = {
    backend.name: backend
    for backend in (
        Backend("cpu", "XLA's CPU backend, as JAX sets it up"),
        _variant("sse4", "no AVX or fused multiply-add", jax_internals.NO_AVX, _MULTIPLY_ADD),
        _variant("unoptimised", "LLVM at optimisation level 0", jax_internals.NO_LLVM_OPTIMISATION, _MULTIPLY_ADD),
        _variant("no-fusion", "each operation in a loop of its own", jax_internals.NO_FUSION, _MULTIPLY_ADD),
        _variant("no-algsimp", "no algebraic simplification", jax_internals.NO_SIMPLIFIER, "x / 3"),
        _variant(
            "no-excess-precision",
            "16-bit intermediates are always rounded",
            jax_internals.NO_EXCESS_PRECISION,
            "jnp.square(x.astype(jnp.bfloat16)).astype(jnp.float32)",
        ),
        _variant(
            "no-ynn", "XLA's own kernels in place of YNNPACK's", jax_internals.NO_YNNPACK, "x.reshape(4, -1).sum(1)"
        ),
        Backend("iree", "IREE's CPU backend, fed with JAX's StableHLO", canary="jnp.sin(x)", compiler=IREE),
        # jax.lax.Precision documents these: TF32 on GPUs that have it, and on TPUs bfloat16 in one pass or three.
        Backend(
            "gpu",
            "JAX's CUDA or ROCm backend",
            _gpu_platform(),
            product_roundoff=2.0**-11,
            high_product_roundoff=2.0**-11,
        ),
        # libtpu takes a lock. A TPU has no float64 hardware, and XLA makes do with pairs of float32.
        Backend(
            "tpu",
            "JAX's TPU backend",
            "tpu",
            product_roundoff=2.0**-8,
            high_product_roundoff=2.0**-16,
            is_exclusive=True,
            has_doubles=False,
        ),
        _emulated("tf32", "CPU, emulating a GPU's TF32 matrix-matrix products", 10, exact_vectors=True),
        # Precision.HIGH is three bfloat16 passes, which carry twice the 8 significant bits of one.
        _emulated("bf16", "CPU, emulating a TPU's bfloat16 products", 7, high_bits=15),
    )
}


def exclusive_among(names: Iterable[str]) -> set[str]:
    """Those whose device serves one process at a time. A name need not be one that this machine knows."""
    return {name for name in names if name in BACKENDS and BACKENDS[name].is_exclusive}


def has_doubles(name: str) -> bool:
    return name not in BACKENDS or BACKENDS[name].has_doubles


def compiler_of(name: str) -> str:
    return BACKENDS[name].compiler if name in BACKENDS else XLA


def find_backend(name: str) -> Backend:
    if name.startswith(INTERPRETER):
        path = shutil.which(os.path.expanduser(name.removeprefix(INTERPRETER)))
        if path is None:
            raise UsageError(f"the backend {name} names no program that can be run; write python:VENV/bin/python")
        return Backend(name, "the CPU backend of another interpreter's JAX", interpreter=path)
    if name not in BACKENDS:
        raise unknown_name("backend", name, [*BACKENDS, "python:PATH"])
    return BACKENDS[name]
