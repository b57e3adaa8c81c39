"""Inverses and linear systems, judged by LAPACK's residuals and by normwise forward error."""

from typing import Any

import numpy as np
from hypothesis import strategies as st

from fuzzer.ops.calls import leading_axes, matrix_sides, square_matrices
from fuzzer.ops.record import WIDE, Bound, Call, Op, Operand, Residual
from fuzzer.oracle import linalg
from strategies.matrices import STRUCTURES
from strategies.shapes import broadcastable_to, sides

ANY_MATRIX = Operand(structures=tuple(STRUCTURES))


def inverse_residual(a: Any, x: Any) -> Any:
    size = len(a) * np.linalg.norm(a, 1) * np.linalg.norm(x, 1)
    return min(np.linalg.norm(product - np.eye(len(a)), 1) for product in (a @ x, x @ a)) / size


def solve_residual(a: Any, b: Any, x: Any) -> Any:
    size = len(a) * np.linalg.norm(a, 1) * np.linalg.norm(x, 1)
    return np.linalg.norm(a @ x - b, 1) / (size + np.linalg.norm(b, 1))


@st.composite
def _systems(draw: st.DrawFn, budget: int) -> Call:
    n = draw(matrix_sides(budget))
    batch = draw(leading_axes(budget // (n * n)))
    b = (n,) if draw(st.booleans()) else (*draw(broadcastable_to(batch)), n, draw(sides(max_side=max(n, 3))))
    return Call({"a": (*batch, n, n), "b": b})


OPS = [
    Op(
        "jax.numpy.linalg.inv",
        lambda m, a: linalg.inverse(m, a),
        {"a": ANY_MATRIX},
        WIDE,
        calls=square_matrices("a"),
        cores=(2,),
        bound=Bound.NORMWISE,
        residuals=(Residual(inverse_residual),),
        condition=linalg.scaled_condition,
    ),
    Op(
        "jax.numpy.linalg.solve",
        lambda m, a, b: linalg.solve(m, a, b),
        {"a": ANY_MATRIX},
        WIDE,
        calls=_systems,
        cores=lambda a, b: (2, min(len(b), 2)),
        bound=Bound.NORMWISE,
        residuals=(Residual(solve_residual),),
        condition=lambda m, a, b: linalg.scaled_condition(m, a),
    ),
]
