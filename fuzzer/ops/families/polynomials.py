"""Polynomials, as vectors of coefficients with the highest power first."""

import numpy as np
from hypothesis import strategies as st

from fuzzer.ops.calls import Calls
from fuzzer.ops.families.contractions import contraction
from fuzzer.ops.families.reductions import quotient_or_nan
from fuzzer.ops.families.vector_convolutions import full_convolution, vector_pairs
from fuzzer.ops.record import REAL_AND_COMPLEX, Call, Op, Operand
from fuzzer.oracle.arithmetic import Arithmetic
from fuzzer.oracle.numbers import Num
from strategies.formats import Array
from strategies.shapes import shapes, sides


def _powers(m: Arithmetic, x: Num, count: int) -> Array:
    """x^(count - 1), ..., x, 1 along a new last axis."""
    factors = np.where(np.arange(count) > 0, m.numbers(x)[..., None], m.number(1))
    return np.cumprod(factors, -1)[..., ::-1]


def _vander(m: Arithmetic, x: Num, N: int | None = None, increasing: bool = False) -> Num:
    return _powers(m, x, len(x) if N is None else N)[:, :: -1 if increasing else 1]


def _polyadd(m: Arithmetic, a: Num, b: Num) -> Num:
    a, b = (np.concatenate([m.zeros(max(len(a), len(b)) - len(p)), p]) for p in (a, b))
    return a + b


def _polyder(arithmetic: Arithmetic, p: Num, m: int = 1) -> Num:
    for _ in range(m):
        p = p[:-1] * arithmetic.numbers(np.arange(len(p))[:0:-1])
    return p


def _polyint(arithmetic: Arithmetic, p: Num, m: int = 1, k: Num = None) -> Num:
    for constant in np.broadcast_to(arithmetic.numbers(0 if k is None else k), m):
        p = np.append(p / arithmetic.numbers(np.arange(len(p), 0, -1)), constant)
    return p


def _polydiv(m: Arithmetic, u: Num, v: Num) -> Num:
    """Solves u = q v + r one coefficient at a time."""
    count = len(u) - len(v) + 1
    if count < 1:
        raise ValueError("the dividend must be at least as long as the divisor")
    found: list[Num] = []
    for k, coefficient in enumerate(u):
        known = range(max(0, k - len(v) + 1), min(k, count))
        rest = m.sum([coefficient, *(-found[j] * v[k - j] for j in known)])
        found.append(quotient_or_nan(m, rest, v[0]) if k < count else rest)
    return m.numbers(found[:count]), m.numbers(found[count:])


def _lengths(budget: int) -> st.SearchStrategy[int]:
    """Powers of ordinary numbers leave every format's range soon after this degree."""
    return sides(max_side=max(2, min(budget, 33)))


def _vectors(*names: str) -> Calls:
    def calls(budget: int) -> st.SearchStrategy[Call]:
        return st.fixed_dictionaries(dict.fromkeys(names, st.tuples(_lengths(budget)))).map(Call)

    return calls


@st.composite
def _polyval_calls(draw: st.DrawFn, budget: int) -> Call:
    length = draw(_lengths(budget))
    return Call({"p": (length,), "x": draw(shapes(max_rank=2, max_size=max(1, 4 * budget // length)))})


@st.composite
def _polyint_calls(draw: st.DrawFn, budget: int) -> Call:
    order = draw(st.integers(1, 4))
    constants = {"k": (order,) if draw(st.booleans()) else ()} if draw(st.booleans()) else {}
    return Call({"p": (draw(_lengths(budget)),), **constants}, {"m": order} if order > 1 else {})


@st.composite
def _polydiv_calls(draw: st.DrawFn, budget: int) -> Call:
    short, long = sorted(draw(_lengths(budget)) for _ in range(2))
    return Call({"u": (long,), "v": (short,)})


OPS = [
    Op(
        "jax.numpy.polyval",
        lambda m, p, x, unroll=16: m.sum(_powers(m, x, len(p)) * p, -1),
        dtypes=REAL_AND_COMPLEX,
        keywords={"unroll": st.sampled_from((1, 3, 128))},
        calls=_polyval_calls,
    ),
    Op(
        "jax.numpy.vander",
        _vander,
        dtypes=REAL_AND_COMPLEX,
        keywords={"N": st.integers(0, 9), "increasing": st.just(True)},
        calls=_vectors("x"),
    ),
    Op("jax.numpy.polyadd", _polyadd, dtypes=REAL_AND_COMPLEX, calls=_vectors("a", "b"), promises_nan=True),
    Op(
        "jax.numpy.polysub",
        lambda m, a, b: _polyadd(m, a, -b),
        dtypes=REAL_AND_COMPLEX,
        calls=_vectors("a", "b"),
        promises_nan=True,
    ),
    contraction("jax.numpy.polymul", full_convolution, vector_pairs, keywords={}),
    Op(
        "jax.numpy.polydiv",
        _polydiv,
        dtypes=REAL_AND_COMPLEX,
        calls=_polydiv_calls,
        # JAX leaves rounding errors in the remainder's leading places, and its docstring says so.
        template="(lambda q, r: (q, r[len(q):]))(*jax.numpy.polydiv({u}, {v}))",
        requires=lambda u, v: v[0] != 0,
    ),
    Op("jax.numpy.polyder", _polyder, {}, REAL_AND_COMPLEX, {"m": st.integers(0, 4)}, _vectors("p")),
    Op("jax.numpy.polyint", _polyint, {"k": Operand()}, REAL_AND_COMPLEX, calls=_polyint_calls),
]
