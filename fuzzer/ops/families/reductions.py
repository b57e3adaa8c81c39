"""Sums, products, extremes and moments along axes."""

from hypothesis import strategies as st

from fuzzer.ops.calls import along_axes
from fuzzer.ops.record import MASK, REAL_AND_COMPLEX, Op
from fuzzer.oracle.arithmetic import Arithmetic, Axis
from fuzzer.oracle.numbers import Num

KEEPDIMS = {"keepdims": st.just(True)}
INITIAL = {"initial": st.sampled_from((1.0, -2.0))}


def masked(m: Arithmetic, x: Num, where: Num, identity: Num) -> Num:
    """x with the elements that `where` leaves out replaced."""
    return x if where is None else m.where(where, x, identity)


def _sum(
    m: Arithmetic, a: Num, axis: Axis = None, keepdims: bool = False, initial: float = 0, where: Num = None
) -> Num:
    return m.sum(masked(m, a, where, 0), axis, keepdims) + initial


OPS = [
    Op(
        "jax.numpy.sum",
        _sum,
        {"where": MASK},
        REAL_AND_COMPLEX,
        KEEPDIMS | INITIAL,
        along_axes("a", optional=["where"], empty=True),
        promises_nan=True,
        accumulates=True,
        integer_exact=True,
    ),
]
