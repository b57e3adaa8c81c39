"""Sample covariance and correlation."""

import numpy as np
from hypothesis import strategies as st

from fuzzer.ops.calls import SOMETIMES, Calls
from fuzzer.ops.families.reductions import quotient_or_nan
from fuzzer.ops.record import REAL_AND_COMPLEX, Call, Op, Operand
from fuzzer.oracle import linalg
from fuzzer.oracle.arithmetic import Arithmetic
from fuzzer.oracle.numbers import Num
from strategies.domains import COUNT, NON_NEGATIVE
from strategies.shapes import sides


def _cov(
    m: Arithmetic,
    x: Num,
    y: Num = None,
    rowvar: bool = True,
    bias: bool = False,
    ddof: int | None = None,
    fweights: Num = None,
    aweights: Num = None,
) -> Num:
    variables = np.vstack([part if rowvar else part.T for part in (x, y) if part is not None])
    ones = m.zeros(variables.shape[1]) + 1
    importance = ones if aweights is None else aweights
    weights = importance if fweights is None else importance * m.numbers(fweights)
    total = m.sum(weights)
    centred = variables - quotient_or_nan(m, m.sum(variables * weights, 1, keepdims=True), total)
    lost = int(not bias) if ddof is None else ddof
    freedom = total - lost * quotient_or_nan(m, m.sum(weights * importance), total)
    return np.squeeze(
        quotient_or_nan(m, m.matmul(centred * weights, linalg.adjoint(m, centred)), m.maximum(freedom, 0))
    )


def _corrcoef(m: Arithmetic, x: Num, y: Num = None, rowvar: bool = True) -> Num:
    covariance = _cov(m, x, y, rowvar)
    deviations = m.sqrt(abs(np.diagonal(np.atleast_2d(covariance))))
    return quotient_or_nan(m, covariance, np.squeeze(np.outer(deviations, deviations)))


def _calls(*weights: str) -> Calls:
    @st.composite
    def calls(draw: st.DrawFn, budget: int) -> Call:
        variables = draw(st.integers(1, 6))
        count = draw(sides(min_side=2, max_side=max(3, budget // variables)))
        rowvar = draw(st.booleans())
        shape = (count,) if variables == 1 else (variables, count) if rowvar else (count, variables)
        operands = {"x": shape, **({"y": shape} if draw(SOMETIMES) else {})}
        operands |= {name: (count,) for name in weights if draw(SOMETIMES)}
        return Call(operands, {} if rowvar else {"rowvar": False})

    return calls


OPS = [
    Op(
        "jax.numpy.cov",
        _cov,
        {"y": Operand(), "fweights": Operand(COUNT, "int"), "aweights": Operand(NON_NEGATIVE, "real")},
        REAL_AND_COMPLEX,
        {"bias": st.just(True), "ddof": st.integers(0, 2)},
        _calls("fweights", "aweights"),
    ),
    Op("jax.numpy.corrcoef", _corrcoef, {"y": Operand()}, REAL_AND_COMPLEX, calls=_calls()),
]
