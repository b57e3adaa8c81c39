"""Run a function with IREE in place of XLA, from the very StableHLO that XLA's CPU backend would get.

It needs only JAX and IREE, because the runner and the snippets hold a copy of its source.
"""

import functools
import re
import subprocess
from collections.abc import Callable
from typing import Any

import iree.runtime
import jax
import numpy as np
from iree.compiler.tools.binaries import find_tool


class NotCompiled(NotImplementedError):
    pass


# The runner knows a compiler's wait by this name, and does not take it for a hang.
def backend_compile_with_iree(text: str) -> Any:
    flags = ["--iree-input-type=stablehlo", "--iree-hal-target-device=local", "--iree-llvmcpu-target-cpu=host"]
    flags += ["--iree-hal-local-target-device-backends=llvm-cpu", "--iree-input-demote-f64-to-f32=false"]
    # These two change no result, and halve the time.
    flags += ["--mlir-disable-threading", "--iree-llvmcpu-debug-symbols=false"]
    try:
        command = [find_tool("iree-compile"), "-", *flags]
        done = subprocess.run(command, input=text.encode(), capture_output=True, timeout=15)
    except subprocess.TimeoutExpired:
        raise NotCompiled("IREE cannot compile it (in 15 s)") from None
    if done.returncode:
        said = done.stderr.decode(errors="replace").partition("error: ")[2].partition("\n")[0]
        said = re.sub(r"^loc\(.*?\): ", "", said)
        raise NotCompiled(f"IREE cannot compile it ({said[:150] or f'exit status {done.returncode}'})")
    try:
        return iree.runtime.load_vm_flatbuffer(done.stdout, driver="local-sync")["main"]
    except (RuntimeError, ValueError) as error:
        raise NotCompiled(f"IREE cannot load it ({str(error)[:150]})") from None


def with_iree(fun: Callable[..., Any]) -> Callable[..., Any]:
    """`fun` of arrays, compiled whole for each of their types. Raises NotCompiled for what IREE does not take."""
    whole = jax.jit(lambda *arrays: fun(*arrays), keep_unused=True)

    @functools.cache
    def compiled(*types: Any) -> tuple[Any, Any]:
        # An error in tracing is JAX's own, whatever the compiler.
        whole.trace(*types)
        try:
            exported = jax.export.export(whole, platforms=["cpu"])(*types)
            return exported, backend_compile_with_iree(exported.mlir_module())
        except NotCompiled as refusal:
            return None, str(refusal)
        except (NotImplementedError, ValueError) as error:
            return None, f"JAX cannot export it ({str(error).splitlines()[0][:150]})"

    def wrapped(*arrays: Any) -> Any:
        inputs = [np.array(x, jax.dtypes.canonicalize_dtype(np.result_type(x)), order="C") for x in arrays]
        exported, main = compiled(*(jax.ShapeDtypeStruct(x.shape, x.dtype) for x in inputs))
        if exported is None:
            raise NotCompiled(main)
        try:
            results = jax.tree.leaves(main(*inputs))
        except (RuntimeError, ValueError) as error:
            raise NotCompiled(f"IREE cannot run it ({str(error)[:150]})") from None
        # IREE's integers have no sign, so the exported types say how to read its bits.
        outputs = [np.array(y.to_host()).view(aval.dtype) for y, aval in zip(results, exported.out_avals, strict=True)]
        return jax.tree.unflatten(exported.out_tree, outputs)

    return wrapped
