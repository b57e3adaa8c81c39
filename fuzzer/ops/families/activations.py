"""The activation functions of jax.nn."""

from collections.abc import Callable
from typing import Any

import numpy as np
from hypothesis import strategies as st

from fuzzer.ops.calls import one_axis
from fuzzer.ops.families.arithmetic import EVERY_FLOAT, EVERY_REAL, HYPOT
from fuzzer.ops.families.elementary import logaddexp
from fuzzer.ops.record import REAL, Bound, Call, Op
from fuzzer.oracle.arithmetic import Arithmetic
from fuzzer.oracle.numbers import Num
from strategies.domains import NON_NEGATIVE, REALS
from strategies.shapes import shapes


def _between(m: Arithmetic, x: Num, low: int, high: int) -> Num:
    return m.minimum(m.maximum(x, low), high)


def _sigmoid(m: Arithmetic, x: Num) -> Num:
    return m.where(m.real(x) < 0, lambda: m.exp(x) / (1 + m.exp(x)), lambda: 1 / (1 + m.exp(-x)))


def _softplus(m: Arithmetic, x: Num) -> Num:
    return logaddexp(m, x, m.number(0))


def _hard_sigmoid(m: Arithmetic, x: Num) -> Num:
    return _between(m, x + 3, 0, 6) / 6


def _leaky_relu(m: Arithmetic, x: Num, negative_slope: Num = 0.01) -> Num:
    return m.where(x >= 0, x, negative_slope * x)


def _elu(m: Arithmetic, x: Num, alpha: Num = 1) -> Num:
    return m.where(x > 0, x, lambda: alpha * m.expm1(x))


def _celu(m: Arithmetic, x: Num, alpha: Num = 1) -> Num:
    return m.where(x > 0, x, lambda: m.where(alpha == 0, m.nan, alpha * m.expm1(x / alpha)))


def _selu(m: Arithmetic, x: Num) -> Num:
    scale, alpha = m.number("1.0507009873554804934193349852946"), m.number("1.6732632423543772848170429916717")
    return scale * _elu(m, x, alpha)


def _gelu(m: Arithmetic, x: Num, approximate: bool = True) -> Num:
    if not approximate:
        return x / 2 * m.erfc(-x / m.sqrt(2))
    # (1 + tanh(t)) / 2 is the sigmoid of 2t, which does not cancel.
    return x * _sigmoid(m, 2 * m.sqrt(2 / m.pi) * (x + m.number("0.044715") * x**3))


def _sparse_plus(m: Arithmetic, x: Num) -> Num:
    return m.where(x >= 1, x, m.maximum(x + 1, 0) ** 2 / 4)


def _squareplus(m: Arithmetic, x: Num, b: Num = 4) -> Num:
    root = m.apply(HYPOT, x, m.sqrt(b))
    return m.where(x < 0, lambda: b / (root - x) / 2, x / 2 + root / 2)


def _log1mexp(m: Arithmetic, x: Num) -> Num:
    return m.where(x < 1, lambda: m.log(-m.expm1(-x)), lambda: m.log1p(-m.exp(-x)))


def _glu(m: Arithmetic, x: Num, axis: int = -1) -> Num:
    values, gates = np.split(x, 2, axis)
    return values * _sigmoid(m, gates)


@st.composite
def _with_an_even_axis(draw: st.DrawFn, budget: int) -> Call:
    shape = list(draw(shapes(min_rank=1, min_side=1, max_size=max(budget // 2, 1))))
    kwargs = {"axis": draw(one_axis(len(shape)))} if draw(st.booleans()) else {}
    shape[kwargs.get("axis", -1)] *= 2
    return Call({"x": tuple(shape)}, kwargs)


def _activation(name: str, definition: Callable[..., Num], **fields: Any) -> Op:
    return Op(f"jax.nn.{name}", definition, **{"dtypes": EVERY_REAL, **fields})


OPS = [
    _activation("relu", lambda m, x: m.maximum(x, 0), bound=Bound.EXACT),
    _activation("relu6", lambda m, x: _between(m, x, 0, 6), bound=Bound.EXACT),
    _activation("hard_tanh", lambda m, x: _between(m, x, -1, 1), bound=Bound.EXACT),
    _activation("leaky_relu", _leaky_relu, operands={"negative_slope": REALS}),
    _activation("hard_sigmoid", _hard_sigmoid),
    _activation("hard_silu", lambda m, x: x * _hard_sigmoid(m, x), aliases=("jax.nn.hard_swish",)),
    _activation("sparse_sigmoid", lambda m, x: (_between(m, x, -1, 1) + 1) / 2),
    _activation("sparse_plus", _sparse_plus),
    _activation("elu", _elu, operands={"alpha": REALS}),
    # The documented formula divides by alpha, so zero selects no member of the family.
    _activation("celu", _celu, operands={"alpha": REALS}, requires=lambda x, alpha=1: alpha != 0),
    _activation("selu", _selu),
    # XLA cannot compile erfc in 8 bits.
    _activation("gelu", _gelu, dtypes=REAL, keywords={"approximate": st.just(False)}),
    Op("jax.lax.logistic", _sigmoid, dtypes=EVERY_FLOAT),
    _activation("sigmoid", _sigmoid, dtypes=EVERY_FLOAT),
    _activation("silu", lambda m, x: x * _sigmoid(m, x), aliases=("jax.nn.swish",)),
    _activation("softplus", _softplus),
    _activation("log_sigmoid", lambda m, x: -_softplus(m, -x)),
    _activation("mish", lambda m, x: x * m.tanh(_softplus(m, x))),
    _activation("soft_sign", lambda m, x: x / (abs(x) + 1)),
    # A negative b leaves the root without a real value around x = 0.
    _activation("squareplus", _squareplus, operands={"b": NON_NEGATIVE}),
    # The docstring says that it is undefined below zero.
    _activation("log1mexp", _log1mexp, operands={"x": NON_NEGATIVE}),
    _activation("glu", _glu, calls=_with_an_even_axis),
]

UNCOVERED = {"jax.nn.identity": "returns its argument", "jax.nn.one_hot": "creates an array of zeros and ones"}
