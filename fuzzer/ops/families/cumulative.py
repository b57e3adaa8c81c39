"""Running sums, products and extremes."""

from collections.abc import Callable
from typing import Any

import numpy as np
from hypothesis import strategies as st

from fuzzer.ops.calls import along_axes, one_axis
from fuzzer.ops.record import REAL_AND_COMPLEX, Bound, Call, Op
from fuzzer.oracle.arithmetic import Arithmetic, Precise
from fuzzer.oracle.numbers import Num
from strategies.shapes import shapes

Scan = Callable[[Arithmetic, Num, int], Num]

_SUMS = {"dtypes": REAL_AND_COMPLEX, "accumulates": True, "integer_exact": True}
_PRODUCTS = {"dtypes": REAL_AND_COMPLEX, "accumulates": True}


def _cumsum(m: Arithmetic, x: Num, axis: int) -> Num:
    return m.cumsum(x, axis)


def _cumprod(m: Arithmetic, x: Num, axis: int) -> Num:
    return m.cumprod(x, axis)


def _running(combine: Callable[[Arithmetic, Num, Num], Num], float64: np.ufunc) -> Scan:
    def scan(m: Arithmetic, x: Num, axis: int) -> Num:
        ufunc = np.frompyfunc(lambda p, q: combine(m, p, q), 2, 1) if isinstance(m, Precise) else float64
        return ufunc.accumulate(x, axis)

    return scan


def _logaddexp(m: Arithmetic, x: Num, y: Num) -> Num:
    larger = m.maximum(x, y)
    return larger + m.log1p(m.exp(-abs(x - y))) if m.isfinite(larger) else larger


def _flattening(name: str, scan: Scan, fields: dict[str, Any], nan_as: int | None = None) -> Op:
    def definition(m: Arithmetic, a: Num, axis: int | None = None) -> Num:
        a = a if nan_as is None else m.where(m.isnan(a), nan_as, a)
        return scan(m, np.ravel(a), 0) if axis is None else scan(m, a, axis)

    return Op(name, definition, calls=along_axes("a", axes=one_axis, empty=True), promises_nan=True, **fields)


@st.composite
def _array_api_calls(draw: st.DrawFn, budget: int) -> Call:
    shape = draw(shapes(min_rank=1, max_size=budget))
    implicit = len(shape) == 1 and draw(st.booleans())
    return Call({"x": shape}, {} if implicit else {"axis": draw(one_axis(len(shape)))})


def _array_api(name: str, scan: Scan, fields: dict[str, Any], identity: int) -> Op:
    def definition(m: Arithmetic, x: Num, axis: int | None = None, include_initial: bool = False) -> Num:
        if axis is None and np.ndim(x) > 1:
            raise ValueError("an array of several axes needs axis=")
        axis = axis or 0
        running = scan(m, x, axis)
        return np.insert(running, 0, m.number(identity), axis) if include_initial else running

    keywords = {"include_initial": st.just(True)}
    return Op(name, definition, keywords=keywords, calls=_array_api_calls, promises_nan=True, **fields)


def _lax(name: str, scan: Scan, fields: dict[str, Any]) -> Op:
    def definition(m: Arithmetic, operand: Num, axis: int = 0, reverse: bool = False) -> Num:
        return np.flip(scan(m, np.flip(operand, axis), axis), axis) if reverse else scan(m, operand, axis)

    calls = along_axes("operand", axes=lambda rank: st.integers(0, rank - 1), empty=True)
    return Op(name, definition, keywords={"reverse": st.just(True)}, calls=calls, promises_nan=True, **fields)


OPS = [
    _flattening("jax.numpy.cumsum", _cumsum, _SUMS),
    _flattening("jax.numpy.cumprod", _cumprod, _PRODUCTS),
    _flattening("jax.numpy.nancumsum", _cumsum, _SUMS, nan_as=0),
    _flattening("jax.numpy.nancumprod", _cumprod, _PRODUCTS, nan_as=1),
    _array_api("jax.numpy.cumulative_sum", _cumsum, _SUMS, 0),
    _array_api("jax.numpy.cumulative_prod", _cumprod, _PRODUCTS, 1),
    _lax("jax.lax.cumsum", _cumsum, _SUMS),
    _lax("jax.lax.cumprod", _cumprod, _PRODUCTS),
    _lax("jax.lax.cummax", _running(Arithmetic.maximum, np.maximum), {"bound": Bound.EXACT}),
    _lax("jax.lax.cummin", _running(Arithmetic.minimum, np.minimum), {"bound": Bound.EXACT}),
    _lax("jax.lax.cumlogsumexp", _running(_logaddexp, np.logaddexp), {}),
]
