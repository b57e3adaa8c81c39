"""References that users give for functions or primitives of their own."""

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from fuzzer.errors import UsageError
from fuzzer.graph.arrays import conformed, listed
from fuzzer.graph.differences import by_differences, lane_slope
from fuzzer.graph.steps import Linear, Rule, Slot, Step
from fuzzer.oracle.arithmetic import Arithmetic
from fuzzer.oracle.numbers import Num
from fuzzer.tracing.rules.elementwise import lanewise
from strategies.formats import Array

# By the primitive's name. These come before our own rules.
PRIMITIVES: dict[str, Rule] = {}

# Takes a function's results and then its operands, and returns the results. Unlike the name of a jitted call, it
# stays on the primal under differentiation, and it counts the batch axes that vmap puts in front.
MARK = Primitive("fuzzer_reference")
MARK.multiple_results = True


@dataclass(frozen=True, eq=False)
class Definition:
    name: str
    definition: Callable[..., Num]
    elementwise: bool

    def results(self, m: Arithmetic, slots: Sequence[Slot], operands: Sequence[Num], params: Any) -> list[Array]:
        found = listed(self.definition(m, *(np.asarray(x)[()] for x in operands), **params))
        shapes, expected = [np.shape(x) for x in found], [slot.shape for slot in slots]
        if shapes != expected:
            raise UsageError(f"the reference for {self.name} gives results of shapes {shapes}, not {expected}")
        return [conformed(m, slot, x) for slot, x in zip(slots, found, strict=True)]

    def rule(self, keywords: Mapping[str, Any] | None = None, batch_axes: int = 0) -> Rule:
        def apply(m: Arithmetic, step: Step, *operands: Array) -> list[Array]:
            params = step.params if keywords is None else keywords
            batch = () if self.elementwise else step.shape[:batch_axes]
            slots = [Slot(slot.shape[len(batch) :], slot.dtype) for slot in step.results]
            rows = [self.results(m, slots, [x[(*at, ...)] for x in operands], params) for at in np.ndindex(batch)]
            return [np.array([row[k][()] for row in rows]).reshape(slot.shape) for k, slot in enumerate(step.results)]

        def linearise(m: Arithmetic, step: Step, operands: Sequence[Array], results: Sequence[Array]) -> Linear:
            if not self.elementwise or len(results) > 1 or any(slot.is_complex for slot in step.operands):
                return by_differences(m, step, operands, results)

            def function(*xs: Num) -> Array:
                return apply(m, step, *map(np.asarray, xs))[0]

            return lanewise(m, lambda wrt: lane_slope(m, function, operands, wrt))

        return Rule(apply, linearise)


def marked_rule(params: Mapping[str, Any]) -> tuple[str, Rule]:
    reference = params["reference"]
    return reference.name, reference.rule(dict(params["keywords"]), params["batch_axes"])


def _unmarked(*values: Any, count: int, **_: Any) -> list[Any]:
    return list(values[:count])


def _bind_mark(*arrays: Any, **params: Any) -> Any:
    """Pickled by its name, so that a copy of a marked function finds the primitive that has its rules."""
    return MARK.bind(*arrays, **params)


def _batch_mark(values: Sequence[Any], axes: Sequence[int | None], *, batch_axes: int, **params: Any) -> Any:
    pairs = list(zip(values, axes, strict=True))
    size = next(x.shape[axis] for x, axis in pairs if axis is not None)
    leading = [
        jnp.broadcast_to(x, (size, *jnp.shape(x))) if axis is None else jnp.moveaxis(x, axis, 0) for x, axis in pairs
    ]
    return MARK.bind(*leading, batch_axes=batch_axes + 1, **params), [0] * params["count"]


MARK.def_impl(_unmarked)
MARK.def_abstract_eval(_unmarked)
mlir.register_lowering(MARK, lambda _, *values, **params: _unmarked(*values, **params))
ad.primitive_jvps[MARK] = lambda xs, tangents, **params: (MARK.bind(*xs, **params), _unmarked(*tangents, **params))
batching.primitive_batchers[MARK] = _batch_mark


def register_reference(target: Any, definition: Callable[..., Num], *, elementwise: bool = False) -> Any:
    """Say what a function or a primitive means, so that it is judged against that and not against its own formula.

    >>> sine = register_reference(lambda x: x - x**3 / 6, lambda m, x: m.sin(x), elementwise=True)
    >>> check(sine, 1.0).verdict
    <Verdict.FAIL: 'fail'>

    Args:
        target: a function, a `Primitive`, or a primitive's name.
        definition: `definition(m, *operands, **params)` gives the true results. `m` is an arithmetic with `m.sin`,
            `m.sum` and the like, so that the same lines run in float64 and in mpmath. `params` are the function's
            keywords or the primitive's parameters. Derivatives come from differences of this.
        elementwise: each result depends only on the operands at its position, which makes derivatives quick.

    Returns: For a function, a wrapper to call in its place. It computes the same, and takes arrays by position and
    hashable settings by keyword. For a primitive, the target; the definition holds for every later trace.
    """
    if not callable(definition):
        raise UsageError(f"a reference is a function definition(m, *operands, **params), not {definition!r}")
    if isinstance(target, str | Primitive):
        name = target if isinstance(target, str) else target.name
        PRIMITIVES[name] = Definition(name, definition, elementwise).rule()
        return target
    if not callable(target):
        raise UsageError(f"a reference is for a function, a primitive or a primitive's name, not for {target!r}")
    reference = Definition(getattr(target, "__name__", type(target).__name__), definition, elementwise)

    @functools.wraps(target, updated=())
    def marked(*operands: Any, **keywords: Any) -> Any:
        settings = tuple(sorted(keywords.items()))
        try:
            hash(settings)
        except TypeError:
            raise UsageError(f"pass arrays to {reference.name} by position; its keywords must be hashable") from None
        results, structure = jax.tree.flatten(target(*operands, **keywords))
        arrays = [jnp.asarray(x) for x in (*results, *operands)]
        if elementwise:
            arrays = jnp.broadcast_arrays(*arrays)
        marks = _bind_mark(*arrays, count=len(results), reference=reference, keywords=settings, batch_axes=0)
        return jax.tree.unflatten(structure, marks)

    return marked
