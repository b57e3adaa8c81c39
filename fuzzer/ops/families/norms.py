"""Vector and matrix norms, condition numbers and determinants."""

import math
from typing import Any

import numpy as np
from hypothesis import strategies as st

from fuzzer.ops.calls import along_axes, one_axis
from fuzzer.ops.matrix_calls import ANY_MATRIX, ON, SPECTRAL_SIDE, matrix_shapes, normwise, one_matrix
from fuzzer.ops.record import REAL_AND_COMPLEX, Call, Op
from fuzzer.oracle import linalg, spectra
from fuzzer.oracle.arithmetic import Arithmetic, Axis
from fuzzer.oracle.numbers import Num
from strategies.shapes import shapes

VECTOR_ORDERS = (2, 1, 3, 0.5, 0, -1, -2, math.inf, -math.inf)
ENTRYWISE_ORDERS = ("fro", 1, -1, math.inf, -math.inf)
SPECTRAL_ORDERS = (2, -2, "nuc")
# Keeps the oracle's singular values quick.
_SPECTRAL_BUDGET = 300


def vector_norm(m: Arithmetic, x: Num, order: float, axis: Axis, keepdims: bool) -> Num:
    if math.isinf(order):
        return (m.max if order > 0 else m.min)(abs(x), axis, keepdims)
    if order == 0:
        return m.sum(x != 0, axis, keepdims)
    if order == 2:
        return m.sqrt(m.sum(m.abs2(x), axis, keepdims))
    return m.power(m.sum(m.power(abs(x), order), axis, keepdims), 1 / m.number(order))


def _spectral_norm(m: Arithmetic, a: Num, order: Any) -> Num:
    s = spectra.singular_values(m, a)
    if order != -2:
        return m.sum(s if order == "nuc" else s[:1])
    # An SVD finds the smallest value only to some roundoffs of the largest. A sum that cancels tells the bound.
    return s[-1] + m.sum(np.array([s[0], -s[0]] * 2))


def matrix_norm(m: Arithmetic, x: Num, order: Any, axes: tuple[int, ...], keepdims: bool) -> Num:
    if order == "fro":
        return vector_norm(m, x, 2, axes, keepdims)
    if order in SPECTRAL_ORDERS:
        stack = np.moveaxis(x, axes, (-2, -1))
        each = [_spectral_norm(m, stack[index], order) for index in np.ndindex(stack.shape[:-2])]
        norms = np.expand_dims(m.numbers(each).reshape(stack.shape[:-2]), axes)
    elif order in ENTRYWISE_ORDERS:
        summed, other = axes if abs(order) == 1 else axes[::-1]
        norms = (m.max if order > 0 else m.min)(m.sum(abs(x), summed, keepdims=True), other, keepdims=True)
    else:
        raise ValueError(f"there is no matrix norm of order {order!r}")
    return norms if keepdims else np.squeeze(norms, axes)[()]


def _norm(m: Arithmetic, x: Num, ord: Any = None, axis: Axis = None, keepdims: bool = False) -> Num:
    if ord is None:
        return vector_norm(m, x, 2, axis, keepdims)
    axes = np.lib.array_utils.normalize_axis_tuple(range(np.ndim(x)) if axis is None else axis, np.ndim(x))
    if len(axes) not in (1, 2):
        raise ValueError(f"a norm takes one or two axes, not {len(axes)}")
    return (vector_norm if len(axes) == 1 else matrix_norm)(m, x, ord, axes, keepdims)


def _is_spectral(shape: tuple[int, ...], ord: Any = None, axis: Axis = None, keepdims: bool = False) -> bool:
    """Such a norm's derivative is made of singular vectors, whose small entries no SVD finds to full precision."""
    return ord in SPECTRAL_ORDERS and np.size(shape if axis is None else axis) == 2


@st.composite
def _norm_calls(draw: st.DrawFn, budget: int) -> Call:
    shape = draw(shapes(min_rank=1, max_rank=3, min_side=1, max_size=budget))
    kwargs: dict[str, Any] = {}
    if draw(st.booleans()):
        pair = st.permutations(range(len(shape))).map(lambda order: tuple(order[:2]))
        kwargs["axis"] = draw(one_axis(len(shape)) | pair)
    count = np.size(kwargs.get("axis", shape))
    if count <= 2 and draw(st.booleans()):
        kwargs["ord"] = draw(st.sampled_from(VECTOR_ORDERS) if count == 1 else _matrix_orders(shape))
    return Call({"x": shape}, kwargs)


def _matrix_orders(shape: tuple[int, ...]) -> st.SearchStrategy[Any]:
    return st.sampled_from(ENTRYWISE_ORDERS + (SPECTRAL_ORDERS if math.prod(shape) <= _SPECTRAL_BUDGET else ()))


@st.composite
def _matrix_norm_calls(draw: st.DrawFn, budget: int) -> Call:
    shape = draw(matrix_shapes(budget))
    return Call({"x": shape}, {"ord": draw(_matrix_orders(shape))} if draw(st.booleans()) else {})


def _cond(m: Arithmetic, x: Num, p: Any = None) -> Num:
    if p in (None, 2, -2):
        s = spectra.singular_values(m, x)
        return s[-1] / s[0] if p == -2 else s[0] / s[-1]
    return math.prod(matrix_norm(m, a, p, (0, 1), keepdims=False) for a in (x, linalg.inverse(m, x)))


def _cond_condition(m: Arithmetic, x: Num, p: Any = None) -> float:
    return (spectra.two_norm_condition if p in (None, 2, -2) else linalg.scaled_condition)(m, x)


@st.composite
def _cond_calls(draw: st.DrawFn, budget: int) -> Call:
    p = draw(st.sampled_from((None, 2, -2, *ENTRYWISE_ORDERS)))
    shape = draw(matrix_shapes(budget, SPECTRAL_SIDE, square=p in ENTRYWISE_ORDERS))
    return Call({"x": shape}, {} if p is None else {"p": p})


def _slogdet(m: Arithmetic, a: Num, method: str | None = None) -> tuple[Num, Num]:
    determinant = linalg.determinant(m, a)
    return m.where(determinant == 0, 0, lambda: determinant / abs(determinant)), m.log(abs(determinant))


OPS = [
    Op(
        "jax.numpy.linalg.norm",
        _norm,
        dtypes=REAL_AND_COMPLEX,
        keywords={"keepdims": ON},
        calls=_norm_calls,
        normwise_derivative=_is_spectral,
        result="real",
    ),
    Op(
        "jax.numpy.linalg.vector_norm",
        lambda m, x, axis=None, keepdims=False, ord=2: vector_norm(m, x, ord, axis, keepdims),
        dtypes=REAL_AND_COMPLEX,
        keywords={"keepdims": ON, "ord": st.sampled_from(VECTOR_ORDERS)},
        calls=along_axes("x"),
        result="real",
    ),
    Op(
        "jax.numpy.linalg.matrix_norm",
        lambda m, x, keepdims=False, ord="fro": matrix_norm(m, x, ord, (0, 1), keepdims),
        dtypes=REAL_AND_COMPLEX,
        keywords={"keepdims": ON},
        calls=_matrix_norm_calls,
        cores=(2,),
        normwise_derivative=lambda shape, ord="fro", keepdims=False: ord in SPECTRAL_ORDERS,
        result="real",
    ),
    normwise(
        "jax.numpy.linalg.cond",
        _cond,
        {"x": ANY_MATRIX},
        calls=_cond_calls,
        result="real",
        condition=_cond_condition,
    ),
    *(
        normwise(name, lambda m, a: linalg.determinant(m, a), {"a": ANY_MATRIX}, calls=one_matrix("a", square=True))
        for name in ("jax.numpy.linalg.det", "jax.scipy.linalg.det")
    ),
    normwise(
        "jax.numpy.linalg.slogdet",
        _slogdet,
        {"a": ANY_MATRIX},
        keywords={"method": st.sampled_from(("lu", "qr"))},
        calls=one_matrix("a", square=True),
        result=("same", "real"),
        # At a singular matrix, rounding alone decides the sign and the logarithm.
        condition=lambda m, a, method=None: (spectra.two_norm_condition if method == "qr" else linalg.scaled_condition)(
            m, a
        ),
    ),
]
