"""Products of vectors and matrices."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from hypothesis import strategies as st

from fuzzer.ops.calls import PRECISIONS, SOMETIMES, Calls, leading_axes, one_axis
from fuzzer.ops.matrix_calls import one_matrix
from fuzzer.ops.record import REAL_AND_COMPLEX, WIDE, Bound, Call, Op, Operand
from fuzzer.oracle import linalg
from fuzzer.oracle.arithmetic import Arithmetic
from fuzzer.oracle.numbers import Num
from strategies.matrices import STRUCTURES
from strategies.shapes import Shape, broadcastable_to, shapes

PRECISION = {"precision": PRECISIONS}


def _preferred_type(preferred_element_type: str | None = None, **_: Any) -> str:
    return preferred_element_type or "same"


def contraction(name: str, definition: Callable[..., Num], calls: Calls, **fields: Any) -> Op:
    """An op that only adds and multiplies. It draws `precision` unless `keywords` says otherwise."""
    defaults: dict[str, Any] = {"dtypes": REAL_AND_COMPLEX, "keywords": PRECISION, "integer_exact": True}
    return Op(name, definition, calls=calls, result=_preferred_type, accumulates=True, **defaults | fields)


def _with_precision(product: Callable[[Arithmetic, Num, Num], Num]) -> Callable[..., Num]:
    return lambda m, a, b, precision=None, preferred_element_type=None: product(m, a, b)


@st.composite
def product_sides(draw: st.DrawFn, budget: int) -> tuple[Shape, int, int, int]:
    """Batch dimensions, rows, the contracted length and columns."""
    rows, inner, columns = draw(shapes(min_rank=3, max_rank=3, max_size=4 * budget))
    room = budget // (max(1, rows) * max(1, inner) * max(1, columns))
    return draw(leading_axes(room)), rows, inner, columns


@st.composite
def _matmul_calls(draw: st.DrawFn, budget: int) -> Call:
    batch, rows, inner, columns = draw(product_sides(budget))
    a = (inner,) if draw(SOMETIMES) else (*batch, rows, inner)
    b = (inner,) if draw(SOMETIMES) else (*draw(broadcastable_to(batch)), inner, columns)
    return Call({"a": a, "b": b})


def _calls(layouts: Callable[[Shape, int, int, int], list[tuple[Shape, Shape]]]) -> Calls:
    """`layouts(batch, rows, inner, columns)` lists the pairs of shapes that the op takes."""

    @st.composite
    def calls(draw: st.DrawFn, budget: int) -> Call:
        a, b = draw(st.sampled_from(layouts(*draw(product_sides(budget)))))
        return Call({"a": a, "b": b})

    return calls


def _inner(m: Arithmetic, a: Num, b: Num) -> Num:
    if not np.ndim(a) or not np.ndim(b):
        return _outer(m, a, b).reshape(np.shape(a) + np.shape(b))
    left, right = (x.reshape(np.prod(x.shape[:-1], dtype=int), x.shape[-1]) for x in (a, b))
    return m.matmul(left, right.T).reshape(a.shape[:-1] + b.shape[:-1])


def _dot(m: Arithmetic, a: Num, b: Num) -> Num:
    return _inner(m, a, np.swapaxes(b, -1, -2) if np.ndim(a) and np.ndim(b) > 1 else b)


def _outer(m: Arithmetic, a: Num, b: Num) -> Num:
    return m.matmul(np.ravel(a)[:, None], np.ravel(b)[None])


def _kron(m: Arithmetic, a: Num, b: Num) -> Num:
    rank = max(np.ndim(a), np.ndim(b))
    left, right = ((1,) * (rank - np.ndim(x)) + np.shape(x) for x in (a, b))
    interleaved = [axis + offset for axis in range(rank) for offset in (0, rank)]
    blocks = _outer(m, a, b).reshape(left + right).transpose(interleaved)
    return blocks.reshape([p * q for p, q in zip(left, right, strict=True)])


def _vecdot(
    m: Arithmetic, a: Num, b: Num, axis: int = -1, precision: Any = None, preferred_element_type: Any = None
) -> Num:
    row, column = np.moveaxis(m.conj(a), axis, -1)[..., None, :], np.moveaxis(b, axis, -1)[..., None]
    return m.matmul(row, column)[..., 0, 0]


@st.composite
def _vecdot_calls(draw: st.DrawFn, budget: int) -> Call:
    shape = draw(shapes(min_rank=1, max_size=budget))
    if draw(st.booleans()):
        return Call({"a": shape, "b": (*draw(broadcastable_to(shape[:-1])), shape[-1])})
    return Call({"a": shape, "b": shape}, {"axis": draw(one_axis(len(shape)))})


def _cross(
    m: Arithmetic, a: Num, b: Num, axisa: int = -1, axisb: int = -1, axisc: int = -1, axis: int | None = None
) -> Num:
    if axis is not None:
        axisa = axisb = axisc = axis
    a, b = np.moveaxis(a, axisa, -1), np.moveaxis(b, axisb, -1)
    if a.shape[-1] != b.shape[-1] or a.shape[-1] not in (2, 3):
        raise ValueError("a cross product needs two vectors of length 2 or two of length 3")

    def minor(i: int, j: int) -> Num:
        return m.sum(np.stack([a[..., [i]] * b[..., [j]], -a[..., [j]] * b[..., [i]]]), (0, -1))

    if a.shape[-1] == 2:
        return minor(0, 1)
    return np.stack([minor(1, 2), minor(2, 0), minor(0, 1)], axisc)


def _cross_calls(*, separate_axes: bool) -> Calls:
    @st.composite
    def calls(draw: st.DrawFn, budget: int) -> Call:
        batch = draw(shapes(max_rank=2, max_size=max(1, budget // 3)))
        if draw(st.booleans()):
            return Call({"a": (*batch, 3), "b": (*draw(broadcastable_to(batch)), 3)})
        axes = st.integers(0, len(batch))
        if separate_axes and draw(st.booleans()):
            kwargs = {name: draw(axes) for name in ("axisa", "axisb", "axisc")}
        else:
            kwargs = {"axis": draw(axes)}
        places = {name: kwargs.get(f"axis{name}", kwargs.get("axis")) for name in "ab"}
        return Call({name: (*batch[:at], 3, *batch[at:]) for name, at in places.items()}, kwargs)

    return calls


def _trace(m: Arithmetic, a: Num, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Num:
    return m.sum(np.diagonal(a, offset, axis1, axis2), -1)


def _stacked_matrices(budget: int) -> st.SearchStrategy[Call]:
    return shapes(min_rank=2, max_size=budget).map(lambda shape: Call({"a": shape}))


@st.composite
def _trace_calls(draw: st.DrawFn, budget: int) -> Call:
    call = draw(_stacked_matrices(budget))
    first, second, *_ = draw(st.permutations(range(len(call.shapes["a"]))))
    return Call(call.shapes, {"axis1": first, "axis2": second} if draw(st.booleans()) else {})


def _matrix_power(m: Arithmetic, a: Num, *, n: int) -> Num:
    power, base = m.eye(linalg.require_square(a)), linalg.inverse(m, a) if n < 0 else a
    for step in range(abs(n)):
        power = m.matmul(power, base) if step else base
    return power


@st.composite
def _matrix_power_calls(draw: st.DrawFn, budget: int) -> Call:
    return Call(
        draw(one_matrix("a", square=True)(budget)).shapes, {"n": draw(st.sampled_from((2, 3, 4, 7, 0, 1, -1, -2)))}
    )


_OFFSET = {"offset": st.sampled_from((1, -1, 2, -5))}
_MATMUL = contraction("jax.numpy.matmul", _with_precision(lambda m, a, b: m.matmul(a, b)), _matmul_calls)
_VECDOT = contraction("jax.numpy.vecdot", _vecdot, _vecdot_calls)

OPS = [
    _MATMUL,
    replace(_MATMUL, name="jax.numpy.linalg.matmul"),
    _VECDOT,
    replace(_VECDOT, name="jax.numpy.linalg.vecdot"),
    contraction(
        "jax.numpy.dot",
        _with_precision(_dot),
        _calls(
            lambda batch, i, k, j: [
                ((*batch, i, k), (k, j)),
                ((k,), (k,)),
                ((*batch, i, k), (k,)),
                ((k,), (*batch, k, j)),
                ((i, k), (*batch, k, j)),
                ((), (k, j)),
            ]
        ),
    ),
    contraction(
        "jax.numpy.vdot",
        _with_precision(lambda m, a, b: m.matmul(m.conj(np.ravel(a)), np.ravel(b))),
        _calls(lambda batch, i, k, j: [((k,), (k,)), ((i, k), (k, i))]),
    ),
    contraction(
        "jax.numpy.inner",
        _with_precision(_inner),
        _calls(lambda batch, i, k, j: [((k,), (k,)), ((*batch, i, k), (j, k)), ((k,), (j, k)), ((i, k), ())]),
    ),
    contraction("jax.numpy.outer", _outer, _calls(lambda batch, i, k, j: [((i,), (j,)), ((i, k), (j,))]), keywords={}),
    contraction("jax.numpy.linalg.outer", _outer, _calls(lambda batch, i, k, j: [((i,), (j,))]), keywords={}),
    contraction(
        "jax.numpy.kron",
        _kron,
        _calls(lambda batch, i, k, j: [((i,), (j,)), ((i, k), (j, 2)), ((i,), (*batch, k, j))]),
        keywords={},
    ),
    contraction(
        "jax.numpy.matvec",
        lambda m, a, b: m.matmul(a, b[..., None])[..., 0],
        _calls(lambda batch, i, k, j: [((*batch, i, k), (k,)), ((*batch, i, k), (*batch, k)), ((i, k), (j, k))]),
        keywords={},
    ),
    contraction(
        "jax.numpy.vecmat",
        lambda m, a, b: m.matmul(m.conj(a)[..., None, :], b)[..., 0, :],
        _calls(lambda batch, i, k, j: [((k,), (*batch, k, j)), ((*batch, k), (*batch, k, j)), ((i, k), (k, j))]),
        keywords={},
    ),
    contraction(
        "jax.lax.batch_matmul",
        lambda m, a, b, precision=None: m.matmul(a, b),
        _calls(lambda batch, i, k, j: [((*batch, i, k), (*batch, k, j))]),
    ),
    # These subtract, so their values at the magnitudes do not bound their partial results.
    contraction("jax.numpy.cross", _cross, _cross_calls(separate_axes=True), keywords={}, integer_exact=False),
    contraction(
        "jax.numpy.linalg.cross",
        lambda m, a, b, axis=-1: _cross(m, a, b, axis=axis),
        _cross_calls(separate_axes=False),
        integer_exact=False,
        keywords={},
    ),
    contraction("jax.numpy.trace", _trace, _trace_calls, keywords=_OFFSET),
    contraction(
        "jax.numpy.linalg.trace",
        lambda m, a, offset=0: _trace(m, a, offset, -2, -1),
        _stacked_matrices,
        keywords=_OFFSET,
    ),
    Op(
        "jax.numpy.linalg.matrix_power",
        _matrix_power,
        {"a": Operand(structures=tuple(STRUCTURES))},
        # A negative power needs LAPACK.
        WIDE,
        calls=_matrix_power_calls,
        cores=(2,),
        bound=Bound.NORMWISE,
        accumulates=True,
        condition=lambda m, a, *, n: linalg.scaled_condition(m, a) if n < 0 else 1.0,
    ),
]
