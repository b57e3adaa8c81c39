"""Root finders that promise the derivative of the root: `lax.custom_root`, and every solver of optimistix.

That is not the derivative of their iterations, which for a bisection is 0. It follows from the equation that was
solved, and a jaxpr does not hold that. So the function is traced again, with a mark after each call that does.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any
from unittest import mock

import jax
import jax.numpy as jnp
from jax.extend import core

from fuzzer import jax_internals
from fuzzer.graph.steps import Block


def _marked(equation: Callable[[Any], Any], root: Any) -> Any:
    """The root, through a call that takes it last, and gives it and then its residual."""
    leaves, structure = jax.tree.flatten(root)
    closed = jax.make_jaxpr(lambda *xs: jax.tree.leaves(equation(jax.tree.unflatten(structure, xs))))(*leaves)
    jaxpr, consts = jax_internals.opened(closed)

    @jax.custom_jvp
    def with_residual(fixed: Sequence[Any], xs: Sequence[Any]) -> Any:
        return xs, core.jaxpr_as_fun(core.ClosedJaxpr(jaxpr, fixed))(*xs)

    @with_residual.defjvp
    def _(primals: Any, tangents: Any) -> Any:
        xs, residual = with_residual(*primals)
        return (xs, residual), (tangents[1], jax.tree.map(jnp.zeros_like, residual))

    return jax.tree.unflatten(structure, with_residual(list(consts), leaves)[0])


def is_mark(callee: Any) -> bool:
    file, _, _ = jax_internals.where_defined(jax_internals.opened(callee)[0]) or ("", 0, "")
    return file == __file__


def count_in(mark: Block) -> int:
    """How many arrays the root has. They are the mark's last inputs and its first outputs."""
    return len(mark.inputs) - mark.inputs.index(mark.outputs[0]) if mark.outputs[0] in mark.inputs else 0


@contextmanager
def marking_roots() -> Iterator[None]:
    with ExitStack() as stack:
        for module, name, replacement in jax_internals.root_finders(_marked):
            stack.enter_context(mock.patch.object(module, name, replacement))
        yield
