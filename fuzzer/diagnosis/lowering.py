"""The StableHLO that JAX hands to XLA for a case. Nothing is compiled or run for it.

A bug report includes it, since a fault of the compiler can be reproduced from this text without JAX.
"""

import re
import warnings

import jax

from fuzzer.execution.local import built
from fuzzer.model import Case

_LONG_CONSTANT = re.compile(r'dense<"0x[0-9A-F]{400,}">')


def stablehlo_of(case: Case) -> str:
    """Empty if this JAX cannot lower the program. Long constants are left out, since the snippet has them."""
    types = [jax.ShapeDtypeStruct(x.shape, x.dtype) for x in case.inputs]
    try:
        with jax.enable_x64(case.program.x64), warnings.catch_warnings():
            warnings.simplefilter("ignore")
            function = built(case.program)
            text = (function if hasattr(function, "lower") else jax.jit(function)).lower(*types).as_text()
    except Exception:  # JAX raises many kinds, and a finding may be about just that.
        return ""
    return f"// Lowered by jax {jax.__version__}\n" + _LONG_CONSTANT.sub("dense_resource<__elided__>", text)
