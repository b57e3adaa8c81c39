"""The reductions of jax.lax, which take their axes explicitly."""

from collections.abc import Callable
from typing import Any

import numpy as np
from hypothesis import strategies as st

from fuzzer.ops.calls import Calls
from fuzzer.ops.families.reductions import first_largest
from fuzzer.ops.record import REAL_AND_COMPLEX, Bound, Call, Op
from fuzzer.oracle.arithmetic import Arithmetic, Axis
from fuzzer.oracle.numbers import Num
from strategies.shapes import Shape, shapes


def _calls(keywords: Callable[[Shape], st.SearchStrategy[dict[str, Any]]], min_side: int = 0) -> Calls:
    @st.composite
    def calls(draw: st.DrawFn, budget: int) -> Call:
        shape = draw(shapes(min_rank=1, min_side=min_side, max_size=budget))
        return Call({"operand": shape}, draw(keywords(shape)))

    return calls


def _some_axes(shape: Shape) -> st.SearchStrategy[tuple[int, ...]]:
    return st.lists(st.integers(0, len(shape) - 1), unique=True, min_size=1).map(tuple)


def _position(name: str, sign: int) -> Op:
    def keywords(shape: Shape) -> st.SearchStrategy[dict[str, Any]]:
        return st.fixed_dictionaries({"axis": st.integers(0, len(shape) - 1), "index_dtype": st.just("int32")})

    return Op(
        name,
        lambda m, operand, *, axis, index_dtype: first_largest(m, sign * operand, axis, False, False),
        calls=_calls(keywords, min_side=1),
        bound=Bound.EXACT,
        result="int",
    )


def _reduction(kind: str, min_side: int = 0, **fields: Any) -> Op:
    return Op(
        f"jax.lax.reduce_{kind}",
        lambda m, operand, *, axes: getattr(m, kind)(operand, axes),
        calls=_calls(lambda shape: st.fixed_dictionaries({"axes": _some_axes(shape)}), min_side),
        promises_nan=True,
        **fields,
    )


# By the name of a function in jax.lax: its identity, and the arithmetic's reduction.
MONOIDS = {"add": (0.0, "sum"), "mul": (1.0, "prod"), "max": (-np.inf, "max"), "min": (np.inf, "min")}


def monoid_reduction(m: Arithmetic, computation: str, initial: float) -> Callable[..., Num]:
    if computation not in MONOIDS or MONOIDS[computation][0] != initial:
        raise ValueError(f"the computation must be one of {', '.join(MONOIDS)}, started from its identity")
    reduction: Callable[..., Num] = getattr(m, MONOIDS[computation][1])
    return reduction


def _reduce(m: Arithmetic, operand: Num, *, init_values: float, computation: str, dimensions: Axis) -> Num:
    return monoid_reduction(m, computation, init_values)(operand, dimensions)


@st.composite
def _reduce_keywords(draw: st.DrawFn, shape: Shape) -> dict[str, Any]:
    name = draw(st.sampled_from(list(MONOIDS)))
    return {"init_values": MONOIDS[name][0], "computation": name, "dimensions": draw(_some_axes(shape))}


OPS = [
    _reduction("sum", dtypes=REAL_AND_COMPLEX, accumulates=True, integer_exact=True),
    _reduction("prod", dtypes=REAL_AND_COMPLEX, accumulates=True),
    _reduction("max", min_side=1, bound=Bound.EXACT),
    _reduction("min", min_side=1, bound=Bound.EXACT),
    _position("jax.lax.argmax", 1),
    _position("jax.lax.argmin", -1),
    Op(
        "jax.lax.reduce",
        _reduce,
        calls=_calls(_reduce_keywords, min_side=1),
        template="jax.lax.reduce({operand}, {init_values}, getattr(jax.lax, {computation}), {dimensions})",
        promises_nan=True,
        accumulates=True,
    ),
]
