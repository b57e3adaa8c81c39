"""Primitives of JAX that are written here with simpler ones: sparse arrays, custom windows and scaled products."""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.extend import core

from fuzzer import jax_internals
from fuzzer.tracing.rules.pooling import window_places


def _reduce_window(params: Mapping[str, Any], *operands: Any) -> Any:
    """By the user's own function, in all the windows at once. The initial values stand in for padding."""
    arrays, firsts = operands[: len(operands) // 2], operands[len(operands) // 2 :]
    places = window_places(params, arrays[0].shape)
    rows = places.reshape(math.prod(places.shape[:-1]), places.shape[-1]).T
    combine = jax.vmap(core.jaxpr_as_fun(core.ClosedJaxpr(params["jaxpr"], params["consts"])))
    terms = [jnp.append(x, first)[rows] for x, first in zip(arrays, firsts, strict=True)]
    start = [jnp.broadcast_to(first, rows.shape[1:]) for first in firsts]
    totals, _ = lax.scan(lambda so_far, more: (combine(*so_far, *more), None), start, terms)
    return [total.reshape(places.shape[:-1]) for total in totals]


def _dequantised(x: Any, scaling: Any, summed: Sequence[int], operands: Sequence[Any]) -> Any:
    def setting(values: Sequence[int] | None, axis: int) -> int:
        return values[axis] if values else 0

    def spread(place: int) -> Any:
        each = operands[place].astype(x.dtype)
        for axis in summed:
            size = setting(scaling.block_sizes, axis) or x.shape[axis] // each.shape[axis]
            step, stride = (setting(values, axis) or size for values in (scaling.block_steps, scaling.block_stride))
            k = np.arange(x.shape[axis])
            each = jnp.take(each, k // (size // step * stride) * (stride // step) + k % stride // step, axis)
        return each

    return (x if scaling.zero_point is None else x - spread(scaling.zero_point)) * spread(scaling.scale_factor)


def _densified(x: Any, sparsity: Any, operands: Sequence[Any]) -> Any:
    axis, group, stride = sparsity.dimension, sparsity.m, sparsity.stride
    k = np.arange(x.shape[axis] * group)
    values, slots = (
        jnp.take(y, k // (group * stride) * stride + k % stride, axis) for y in (x, operands[sparsity.indices])
    )
    return jnp.where(slots == (k // stride % group).reshape(-1, *[1] * (x.ndim - axis - 1)), values, 0)


def _dot_general_ext(params: Mapping[str, Any], dtype: Any, *operands: Any) -> Any:
    """The documented formula, in the result's dtype. The settings name their arrays by place among the operands."""
    scalings, sparsities = (dict(params[key]) for key in ("block_scaling_config", "sparsity_config"))
    sides = []
    for side, stored, summed in zip(("lhs", "rhs"), operands, params["dimension_numbers"][0], strict=False):
        x = stored.astype(dtype)
        x = _dequantised(x, scalings[side], summed, operands) if side in scalings else x
        sides.append(_densified(x, sparsities[side], operands) if side in sparsities else x)
    return lax.dot_general(sides[0], sides[1], params["dimension_numbers"])


def function_of(eqn: Any) -> Callable[..., Any] | None:
    """What this equation computes, or None if its primitive is not one of these."""
    if eqn.primitive.name == "reduce_window":
        return partial(_reduce_window, eqn.params)
    if eqn.primitive.name == "dot_general_ext":
        return partial(_dot_general_ext, eqn.params, eqn.outvars[0].aval.dtype)
    return jax_internals.sparse_formula_of(eqn)
