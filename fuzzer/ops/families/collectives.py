"""Reductions over a named axis. `vmap` names the operand's first axis, so no data passes between devices."""

from collections.abc import Callable
from typing import Any

import numpy as np
from hypothesis import strategies as st

from fuzzer.ops.record import REAL_AND_COMPLEX, Bound, Call, Op, Operand
from fuzzer.oracle.arithmetic import Arithmetic
from fuzzer.oracle.numbers import Num
from strategies.shapes import shapes, sides


def _any_members(budget: int) -> st.SearchStrategy[Call]:
    return shapes(min_rank=1, min_side=1, max_size=budget).map(lambda shape: Call({"x": shape}))


def _one_part_for_each_member(budget: int) -> st.SearchStrategy[Call]:
    return sides(max_side=max(1, int(budget**0.5))).map(lambda count: Call({"x": (count, count)}))


def _for_each_member(reduction: Callable[[Arithmetic, Num], Num]) -> Callable[..., Num]:
    return lambda m, x: np.broadcast_to(m.numbers(reduction(m, x)), np.shape(x))


def _collective(name: str, definition: Callable[..., Num], **fields: Any) -> Op:
    template = f"jax.vmap(lambda part: jax.lax.{name}(part, 'members'), axis_name='members')({{x}})"
    return Op(f"jax.lax.{name}", definition, template=template, promises_nan=True, **{"calls": _any_members, **fields})


_SUMS = {"dtypes": REAL_AND_COMPLEX, "accumulates": True, "integer_exact": True}
# JAX has no differentiation rule for these.
_EXTREMES = {"operands": {"x": Operand(differentiable=False)}, "bound": Bound.EXACT}

OPS = [
    _collective("psum", _for_each_member(lambda m, x: m.sum(x, 0)), **_SUMS),
    _collective("psum_scatter", lambda m, x: m.sum(x, 0), calls=_one_part_for_each_member, **_SUMS),
    _collective("pmean", _for_each_member(lambda m, x: m.sum(x, 0) / len(x)), dtypes=REAL_AND_COMPLEX),
    _collective("pmax", _for_each_member(lambda m, x: m.max(x, 0)), **_EXTREMES),
    _collective("pmin", _for_each_member(lambda m, x: m.min(x, 0)), **_EXTREMES),
]
