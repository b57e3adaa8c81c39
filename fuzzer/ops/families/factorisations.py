"""Matrix factorisations, judged by residual."""

from typing import Any

import numpy as np
from hypothesis import strategies as st

from fuzzer.ops.calls import square_matrices
from fuzzer.ops.record import WIDE, Bound, Op, Operand, Residual
from fuzzer.oracle import linalg
from fuzzer.oracle.arithmetic import Arithmetic
from fuzzer.oracle.numbers import Num

POSITIVE_DEFINITE = Operand(structures=("spd", "diagonal", "near-rank-one", "repeated-eigenvalues"))


def _cholesky(m: Arithmetic, a: Num, upper: bool = False) -> Num:
    lower = linalg.cholesky(m, (a + linalg.adjoint(m, a)) / 2)
    return linalg.adjoint(m, lower) if upper else lower


def cholesky_residual(a: Any, factor: Any, upper: bool = False) -> Any:
    lower = factor.conj().T if upper else factor
    difference = lower @ lower.conj().T - (a / 2 + a.conj().T / 2)
    return np.linalg.norm(difference, 1) / (len(a) * np.linalg.norm(a, 1))


OPS = [
    Op(
        "jax.numpy.linalg.cholesky",
        _cholesky,
        {"a": POSITIVE_DEFINITE},
        WIDE,
        {"upper": st.just(True)},
        square_matrices("a"),
        cores=(2,),
        bound=Bound.NORMWISE,
        residuals=(Residual(cholesky_residual),),
        condition=lambda m, a, **_: linalg.scaled_condition(m, a),
    ),
]
