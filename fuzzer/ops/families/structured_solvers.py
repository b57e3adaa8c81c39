"""Triangular and tridiagonal systems, and systems whose matrix is given by its factors."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from hypothesis import strategies as st

from fuzzer.ops.calls import leading_axes
from fuzzer.ops.matrix_calls import (
    ANY_MATRIX,
    ON,
    matrix_shapes,
    normwise,
    sides_within,
    systems,
    unambiguous_system_cores,
)
from fuzzer.ops.record import Call, Operand, Residual
from fuzzer.oracle import linalg
from fuzzer.oracle.arithmetic import Arithmetic
from fuzzer.oracle.numbers import Num
from strategies.domains import COUNT
from strategies.formats import Array
from strategies.shapes import sides

_TRANSPOSES = {0: "N", 1: "T", 2: "C", "N": "N", "T": "T", "C": "C"}


def _transposed(m: Arithmetic, a: Num, trans: int | str) -> Num:
    return {"N": a, "T": a.T, "C": linalg.adjoint(m, a)}[_TRANSPOSES[trans]]


def _solve_triangular(
    m: Arithmetic, a: Num, b: Num, trans: int | str = 0, lower: bool = False, unit_diagonal: bool = False
) -> Num:
    matrix = linalg.triangle(m, a, lower=lower, unit_diagonal=unit_diagonal)
    return linalg.solve(m, _transposed(m, matrix, trans), b)


def _triangular_solve(
    m: Arithmetic,
    a: Num,
    b: Num,
    left_side: bool = False,
    lower: bool = False,
    transpose_a: bool = False,
    conjugate_a: bool = False,
    unit_diagonal: bool = False,
) -> Num:
    matrix = linalg.triangle(m, m.conj(a) if conjugate_a else a, lower=lower, unit_diagonal=unit_diagonal)
    matrix = matrix.T if transpose_a else matrix
    return linalg.solve(m, matrix, b) if left_side else linalg.solve(m, matrix.T, b.T).T


def _triangle_condition(
    m: Arithmetic, a: Num, b: Num, lower: bool = False, unit_diagonal: bool = False, **_: Any
) -> Num:
    return linalg.scaled_condition(m, linalg.triangle(m, a, lower=lower, unit_diagonal=unit_diagonal))


def solve_triangular_residual(
    a: Any, b: Any, x: Any, trans: Any = 0, lower: bool = False, unit_diagonal: bool = False
) -> Any:
    a = np.where(np.eye(len(a)), 1, a) if unit_diagonal else a
    a = np.tril(a) if lower else np.triu(a)
    a = a if trans in (0, "N") else a.T if trans in (1, "T") else a.conj().T
    error = np.linalg.norm(a @ x - b, 1)
    return error and error / (len(a) * np.linalg.norm(a, 1) * np.linalg.norm(x, 1) + np.linalg.norm(b, 1))


def triangular_solve_residual(a: Any, b: Any, x: Any, **flags: bool) -> Any:
    a = np.where(np.eye(len(a)), 1, a) if flags.get("unit_diagonal") else a
    a = np.tril(a) if flags.get("lower") else np.triu(a)
    a = a.T if flags.get("transpose_a") else a
    a = a.conj() if flags.get("conjugate_a") else a
    error = np.linalg.norm((a @ x if flags.get("left_side") else x @ a) - b, 1)
    return error and error / (len(a) * np.linalg.norm(a, 1) * np.linalg.norm(x, 1) + np.linalg.norm(b, 1))


@st.composite
def _triangular_solve_calls(draw: st.DrawFn, budget: int) -> Call:
    *batch, n, _ = a = draw(matrix_shapes(budget, square=True))
    count = draw(sides(max_side=max(n, 3)))
    if draw(st.booleans()):
        return Call({"a": a, "b": (*batch, n, count)}, {"left_side": True})
    return Call({"a": a, "b": (*batch, count, n)})


def _cho_solve(m: Arithmetic, c: Num, b: Num, lower: bool = False) -> Num:
    factor = linalg.triangle(m, c, lower=lower)
    factors = [factor, linalg.adjoint(m, factor)]
    return linalg.solve_all(m, factors if lower else factors[::-1], b)


def cho_solve_residual(c: Any, b: Any, x: Any, lower: bool = False) -> Any:
    left = np.tril(c) if lower else np.triu(c).conj().T
    error = np.linalg.norm(left @ (left.conj().T @ x) - b, 1)
    size = np.linalg.norm(left, 1) * np.linalg.norm(x, 1) * np.linalg.norm(left.T, 1)
    return error and error / (len(c) * size + np.linalg.norm(b, 1))


def _lu_solve(m: Arithmetic, lu: Num, piv: Num, b: Num, trans: int = 0) -> Num:
    n = linalg.require_square(lu)
    if np.shape(piv) != (n,):
        raise ValueError(f"pivots of shape {np.shape(piv)} do not fit a matrix of side {n}")
    order = np.arange(n)
    for row, other in enumerate(piv % max(n, 1)):
        order[[row, other]] = order[[other, row]]
    lower = linalg.triangle(m, lu, lower=True, unit_diagonal=True)
    factors = [_transposed(m, x, trans) for x in (lower, linalg.triangle(m, lu, lower=False))]
    if trans == 0:
        return linalg.solve_all(m, factors, b[order])
    return linalg.solve_all(m, factors[::-1], b)[np.argsort(order)]


def lu_solve_residual(lu: Any, piv: Any, b: Any, x: Any, trans: int = 0) -> Any:
    lower, upper = np.tril(lu, -1) + np.eye(len(lu)), np.triu(lu)
    a = lower @ upper
    for row in reversed(range(len(a))):
        a[[row, piv[row]]] = a[[piv[row], row]]
    error = np.linalg.norm((a, a.T, a.conj().T)[trans] @ x - b, 1)
    size = np.linalg.norm(abs(lower) @ abs(upper), 1) * np.linalg.norm(x, 1)
    return error and error / (len(a) * size + np.linalg.norm(b, 1))


def _lu_solve_calls(budget: int) -> st.SearchStrategy[Call]:
    return systems("lu", unambiguous=True)(budget).map(
        lambda call: Call({**call.shapes, "piv": call.shapes["lu"][:-1]})
    )


def _as_row_swaps(operands: dict[str, Array], _: Mapping[str, Any]) -> Mapping[str, Array]:
    """Step k of an elimination swaps row k with itself or a later row."""
    piv = operands["piv"]
    rows = np.arange(piv.shape[-1])
    return {"piv": rows + (piv - rows) % (len(rows) - rows)}


def _tridiagonal(m: Arithmetic, dl: Num, d: Num, du: Num) -> Num:
    if not dl.shape == d.shape == du.shape:
        raise ValueError(f"the diagonals differ in shape: {dl.shape}, {d.shape} and {du.shape}")
    return m.numbers(np.diag(dl[1:], -1) + np.diag(d) + np.diag(du[:-1], 1))


def _tridiagonal_solve(m: Arithmetic, dl: Num, d: Num, du: Num, b: Num, perturb_singular: bool = False) -> Num:
    return linalg.solve(m, _tridiagonal(m, dl, d, du), b)


def tridiagonal_solve_residual(dl: Any, d: Any, du: Any, b: Any, x: Any, **_: Any) -> Any:
    a = np.diag(dl[1:], -1) + np.diag(d) + np.diag(du[:-1], 1)
    error = np.linalg.norm(a @ x - b, 1)
    return error and error / (len(a) * np.linalg.norm(a, 1) * np.linalg.norm(x, 1) + np.linalg.norm(b, 1))


@st.composite
def _tridiagonal_calls(draw: st.DrawFn, budget: int) -> Call:
    n = draw(sides_within(budget))
    diagonal = (*draw(leading_axes(budget // (n * n))), n)
    return Call({**dict.fromkeys(("dl", "d", "du"), diagonal), "b": (*diagonal, draw(sides(max_side=4)))})


def _clear_corners(operands: dict[str, Array], _: Mapping[str, Any]) -> Mapping[str, Array]:
    dl, du = operands["dl"].copy(), operands["du"].copy()
    dl[..., 0] = du[..., -1] = 0
    return {"dl": dl, "du": du}


OPS = [
    normwise(
        "jax.scipy.linalg.solve_triangular",
        _solve_triangular,
        {"a": ANY_MATRIX},
        keywords={"trans": st.sampled_from((1, 2, "N", "T", "C")), "lower": ON, "unit_diagonal": ON},
        calls=systems("a", unambiguous=True),
        cores=unambiguous_system_cores,
        residuals=(Residual(solve_triangular_residual),),
        condition=_triangle_condition,
    ),
    normwise(
        "jax.lax.linalg.triangular_solve",
        _triangular_solve,
        {"a": ANY_MATRIX},
        keywords=dict.fromkeys(("lower", "transpose_a", "conjugate_a", "unit_diagonal"), ON),
        calls=_triangular_solve_calls,
        residuals=(Residual(triangular_solve_residual),),
        condition=_triangle_condition,
    ),
    normwise(
        "jax.scipy.linalg.cho_solve",
        _cho_solve,
        {"c": ANY_MATRIX},
        keywords={"lower": ON},
        calls=systems("c", unambiguous=True),
        cores=unambiguous_system_cores,
        template="(lambda c, b, lower=False: jax.scipy.linalg.cho_solve((c, lower), b))({c}, {b}, {keywords})",
        residuals=(Residual(cho_solve_residual),),
        condition=_triangle_condition,
    ),
    normwise(
        "jax.scipy.linalg.lu_solve",
        _lu_solve,
        {"lu": ANY_MATRIX, "piv": Operand(COUNT, "int")},
        keywords={"trans": st.sampled_from((1, 2))},
        calls=_lu_solve_calls,
        cores=lambda lu, piv, b: (2, 1, unambiguous_system_cores(lu, b)[1]),
        template="jax.scipy.linalg.lu_solve(({lu}, {piv}), {b}, {keywords})",
        residuals=(Residual(lu_solve_residual),),
        condition=lambda m, lu, piv, b, **_: _triangle_condition(m, lu, b),
        # Pivots are row numbers.
        requires=lambda lu, piv, b, **_: piv < len(lu),
        prepare=_as_row_swaps,
    ),
    normwise(
        "jax.lax.linalg.tridiagonal_solve",
        _tridiagonal_solve,
        {},
        keywords={"perturb_singular": ON},
        calls=_tridiagonal_calls,
        cores=(1, 1, 1, 2),
        residuals=(Residual(tridiagonal_solve_residual),),
        condition=lambda m, dl, d, du, b, **_: linalg.scaled_condition(m, _tridiagonal(m, dl, d, du)),
        # The docstring asks for zeros in the two places that lie outside the matrix.
        requires=lambda dl, d, du, b, **_: dl[0] == 0 and du[-1] == 0,
        prepare=_clear_corners,
    ),
]
