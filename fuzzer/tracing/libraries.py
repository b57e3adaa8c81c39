"""The primitives of equinox and lineax, written with JAX's own. diffrax and optimistix are built from these.

Only what each computes is taken from its library, and never a derivative rule.
"""

import importlib
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from fuzzer import jax_internals

# They only give their operand a rule for vmap, and a jaxpr is what is left after vmap.
_REDUCTIONS: dict[str, Callable[..., Any]] = {"unvmap_any": jnp.any, "unvmap_all": jnp.all, "unvmap_max": jnp.max}


def _arrays_in(tree: Any) -> list[Any]:
    return list(filter(importlib.import_module("equinox").is_array, jax.tree.leaves(tree)))


def _linear_solve(params: Mapping[str, Any], *operands: Any) -> list[Any]:
    """The solver's answer, which changes as the solution of operator(x) = vector does.

    The solver's state, such as LU factors, comes from behind a stop_gradient, so it does not move with the operator.
    """
    operator, state, vector, options, solver, throw = jax_internals.arguments_in_equinox(params, operands)

    def solve(state: Any, options: Any, _: Any, side: Any) -> tuple[Any, list[Any]]:
        solution, *rest = jax_internals.solved_by_lineax(state, side, options, solver, throw)
        return solution, _arrays_in(rest)

    def solve_transposed(_: Any, side: Any) -> tuple[Any, list[Any]]:
        its_state, its_options = solver.transpose(state, options)
        return solve(its_state, its_options, None, side)

    if solver.assume_full_rank() and operator.in_structure() == operator.out_structure():
        # `symmetric` only spares JAX a transposition, which the graph has no use for.
        forward = partial(solve, state, options)
        found = lax.custom_linear_solve(operator.mv, vector, forward, solve_transposed, symmetric=True, has_aux=True)
    else:
        # A least-squares solution solves no such equation, so the operator is factorised again, and followed.
        found = solve(solver.init(operator, options), options, None, vector)
    return _arrays_in(found)


def function_of(primitive: Any, params: Mapping[str, Any]) -> Callable[..., Any] | None:
    """What this primitive computes, or None if it is not one of these."""
    if primitive.name in _REDUCTIONS:
        return _REDUCTIONS[primitive.name]
    if primitive.name == jax_internals.BUFFER_WRITE:
        return partial(primitive.impl, **params)
    if primitive.name == jax_internals.LINEAX_SOLVE and jax_internals.is_from_equinox(params):
        return partial(_linear_solve, params)
    if primitive.name == jax_internals.BATCHED_IN_EQUINOX:
        inner, inner_params, axes, size = jax_internals.unbatched_in_equinox(params)
        function = function_of(inner, inner_params)
        return function and jax.vmap(function, axes, axis_size=size)
    return None
