"""Reduced-precision products on a CPU, where `precision=` does nothing.

It needs only JAX, because the runner and the snippets hold a copy of its source.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

import jax
from jax.extend import core


def emulated(
    fun: Callable[..., Any],
    mantissa_bits: int,
    *,
    high_bits: int | None = None,
    exact_vectors: bool = False,
    raising: bool = False,
) -> Callable[..., Any]:
    """`fun`, with the float32 operands of its products and convolutions rounded to `mantissa_bits` stored bits.

    Precision.HIGH keeps `high_bits` (by default no more), and HIGHEST or a named algorithm is left alone. With
    `exact_vectors`, only matrix-matrix products and convolutions are rounded. `fun` must be traceable. Wrap it after
    every transform: grad adds products, and vmap turns vectors into matrices.

    With `raising`, every product asks for HIGHEST instead, whatever it asked for, and so nothing is rounded.
    """
    products, levels = ("dot_general", "ragged_dot_general", "conv_general_dilated"), jax.lax.Precision

    def kept_bits(eqn: Any) -> int:
        if eqn.primitive.name not in products or eqn.outvars[0].aval.dtype.itemsize > 4:
            return 23
        if exact_vectors and eqn.primitive.name == "dot_general":
            for x, summed, batch in zip(eqn.invars, *eqn.params["dimension_numbers"], strict=True):
                if math.prod(x.aval.shape[i] for i in summed) == 1:
                    return 23
                if math.prod(n for i, n in enumerate(x.aval.shape) if i not in (*summed, *batch)) == 1:
                    return 23
        asked = eqn.params["precision"]
        bits = dict.fromkeys((None, levels.DEFAULT, jax.lax.DotAlgorithmPreset.DEFAULT), mantissa_bits)
        bits[levels.HIGH] = high_bits or mantissa_bits
        return max(bits.get(each, 23) for each in (asked if type(asked) is tuple else [asked]))

    def inside(param: Any) -> Any:
        if isinstance(param, tuple):
            return getattr(param, "_make", tuple)(map(inside, param))
        return rewritten(param) if isinstance(param, (core.Jaxpr, core.ClosedJaxpr)) else param

    # JAX reuses an executable only for the very same jaxpr object.
    @functools.lru_cache(256)
    def rewritten(jaxpr: Any) -> Any:
        if not issubclass(type(jaxpr), core.Jaxpr):
            return jaxpr.replace(jaxpr=rewritten(jaxpr.jaxpr))
        eqns = []
        for eqn in jaxpr.eqns:
            if raising and eqn.primitive.name in products:
                eqn = eqn.replace(params={**eqn.params, "precision": (levels.HIGHEST, levels.HIGHEST)})
            operands, bits = list(eqn.invars), kept_bits(eqn)
            for k, x in enumerate(eqn.invars):
                if bits < 23 and x.aval.dtype == "float32":
                    operands[k] = core.Var(x.aval)
                    rounding = eqn.replace(primitive=jax.lax.reduce_precision_p, invars=[x], outvars=[operands[k]])
                    eqns.append(rounding.replace(params={"exponent_bits": 8, "mantissa_bits": bits}))
            eqns.append(eqn.replace(invars=operands, params={key: inside(p) for key, p in eqn.params.items()}))
        return jaxpr.replace(eqns=eqns)

    def wrapped(*args: Any, **kwargs: Any) -> Any:
        # Closing over the arguments keeps constants constant, and lets them be any Python value.
        traced, shapes = jax.make_jaxpr(lambda: fun(*args, **kwargs), return_shape=True)()
        return jax.tree.unflatten(jax.tree.structure(shapes), core.jaxpr_as_fun(rewritten(traced))())

    return wrapped
