"""Fused operations and IEEE 754's recommended functions, which only newer releases of jax.lax have."""

from collections.abc import Callable
from typing import Any

from fuzzer.ops.families.elementary import UNIT_INTERVAL
from fuzzer.ops.record import WIDE_REAL, Op
from fuzzer.oracle.arithmetic import Arithmetic
from fuzzer.oracle.numbers import Num
from strategies.domains import NON_NEGATIVE, Domain


def _tanpi(m: Arithmetic, x: Num) -> Num:
    # IEEE 754 gives cosPi a positive zero at every pole.
    return m.where(m.cospi(x) == 0, m.sinpi(x) * m.inf, lambda: m.sinpi(x) / m.cospi(x))


def _lax(name: str, definition: Callable[..., Num], broadcast: str = "", **fields: Any) -> Op:
    """`broadcast` lists the operands of an op that has several, since jax.lax wants them of one rank."""
    template = f"jax.lax.{name}(*jax.numpy.broadcast_arrays({broadcast}))" if broadcast else None
    return Op(f"jax.lax.{name}", definition, template=template, promises_nan=True, **fields)


OPS = [
    _lax("sinpi", lambda m, x: m.sinpi(x)),
    _lax("cospi", lambda m, x: m.cospi(x)),
    _lax("tanpi", _tanpi),
    _lax("asinpi", lambda m, x: m.asin(x) / m.pi, operands={"x": UNIT_INTERVAL}),
    _lax("acospi", lambda m, x: m.acos(x) / m.pi, operands={"x": UNIT_INTERVAL}),
    _lax("atanpi", lambda m, x: m.atan(x) / m.pi),
    _lax("atan2pi", lambda m, y, x: m.atan2(y, x) / m.pi, "{y}, {x}"),
    _lax("exp2m1", lambda m, x: m.expm1(x * m.log(2))),
    _lax("log2", lambda m, x: m.log(x) / m.log(2), operands={"x": NON_NEGATIVE}),
    _lax("log2p1", lambda m, x: m.log1p(x) / m.log(2), operands={"x": Domain(-1)}),
    _lax("one_minus_square", lambda m, x: (1 - x) * (1 + x)),
    # XLA has no 16-bit fma on CPU.
    _lax("fma", lambda m, a, b, c: a * b + c, "{a}, {b}, {c}", dtypes=WIDE_REAL),
    _lax("fmuladd", lambda m, a, b, c: a * b + c, "{a}, {b}, {c}"),
]

UNCOVERED = {
    "jax.lax.polynomial": "Horner's rule over jax.lax.fmuladd, with a list of coefficients that no record can pass",
    "jax.lax.psum_scatter_start": "starts an asynchronous jax.lax.psum_scatter",
    "jax.numpy.minmax": "pairs jax.numpy.min with jax.numpy.max",
    "jax.numpy.top_k": "only selects, as jax.lax.top_k does",
}
