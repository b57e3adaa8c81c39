"""Vector and matrix norms."""

import math
from typing import Any

import numpy as np
from hypothesis import strategies as st

from fuzzer.ops.calls import one_axis
from fuzzer.ops.record import REAL_AND_COMPLEX, Call, Op
from fuzzer.oracle.arithmetic import Arithmetic, Axis
from fuzzer.oracle.numbers import Num
from strategies.shapes import shapes

VECTOR_ORDERS = (2, 1, 3, 0.5, -1, math.inf, -math.inf)
MATRIX_ORDERS = ("fro", 1, -1, math.inf, -math.inf)


def vector_norm(m: Arithmetic, x: Num, order: float, axis: Axis, keepdims: bool) -> Num:
    if math.isinf(order):
        return (m.max if order > 0 else m.min)(abs(x), axis, keepdims)
    if order == 2:
        return m.sqrt(m.sum(m.abs2(x), axis, keepdims))
    return m.power(m.sum(m.power(abs(x), order), axis, keepdims), 1 / m.number(order))


def _norm(m: Arithmetic, x: Num, ord: Any = None, axis: Axis = None, keepdims: bool = False) -> Num:
    if ord is None or ord == "fro":
        return vector_norm(m, x, 2, axis, keepdims)
    axes = np.lib.array_utils.normalize_axis_tuple(range(np.ndim(x)) if axis is None else axis, np.ndim(x))
    if len(axes) == 1:
        return vector_norm(m, x, ord, axes, keepdims)
    if ord not in MATRIX_ORDERS:
        raise ValueError(f"no definition for the matrix norm of order {ord!r}")
    summed, other = axes if abs(ord) == 1 else axes[::-1]
    norms = (m.max if ord > 0 else m.min)(m.sum(abs(x), summed, keepdims=True), other, keepdims=True)
    return norms if keepdims else np.squeeze(norms, axes)


@st.composite
def _norm_calls(draw: st.DrawFn, budget: int) -> Call:
    shape = draw(shapes(min_rank=1, max_rank=3, min_side=1, max_size=budget))
    kwargs: dict[str, Any] = {}
    if draw(st.booleans()):
        pair = st.permutations(range(len(shape))).map(lambda order: tuple(order[:2]))
        kwargs["axis"] = draw(one_axis(len(shape)) | pair)
    count = np.size(kwargs.get("axis", shape))
    if count <= 2 and draw(st.booleans()):
        kwargs["ord"] = draw(st.sampled_from(VECTOR_ORDERS if count == 1 else MATRIX_ORDERS))
    return Call({"x": shape}, kwargs)


OPS = [
    Op(
        "jax.numpy.linalg.norm",
        _norm,
        dtypes=REAL_AND_COMPLEX,
        keywords={"keepdims": st.just(True)},
        calls=_norm_calls,
        result="real",
    ),
]
