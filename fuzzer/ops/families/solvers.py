"""Inverses and general linear systems, judged by LAPACK's residuals and by normwise forward error."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from hypothesis import strategies as st

from fuzzer.ops.calls import leading_axes
from fuzzer.ops.matrix_calls import (
    ANY_MATRIX,
    FIXED_MATRIX,
    ON,
    along_hermitian,
    matrix_shapes,
    normwise,
    one_matrix,
    only_with,
    sides_within,
    spoil_other_triangle,
    system_cores,
    systems,
)
from fuzzer.ops.record import Call, Residual, View
from fuzzer.oracle import linalg
from fuzzer.oracle.arithmetic import Arithmetic
from fuzzer.oracle.numbers import Num
from strategies.formats import Array
from strategies.shapes import broadcastable_to, shapes, sides


def inverse_residual(a: Any, x: Any) -> Any:
    size = len(a) * np.linalg.norm(a, 1) * np.linalg.norm(x, 1)
    return min(np.linalg.norm(product - np.eye(len(a)), 1) for product in (a @ x, x @ a)) / size


def solve_residual(a: Any, b: Any, x: Any, lower: bool = False, assume_a: str = "gen") -> Any:
    if assume_a != "gen":
        kept = np.tri(len(a), dtype=bool)
        a = np.where(kept if lower else kept.T, a, a.T if assume_a == "sym" else a.conj().T)
    error = np.linalg.norm(a @ x - b, 1)
    return error and error / (len(a) * np.linalg.norm(a, 1) * np.linalg.norm(x, 1) + np.linalg.norm(b, 1))


def _assumed(m: Arithmetic, a: Num, lower: bool = False, assume_a: str = "gen") -> Num:
    """The matrix that SciPy's keywords make of `a`."""
    if assume_a in ("her", "pos"):
        return linalg.hermitian_from(m, a, lower=lower)
    if assume_a not in ("gen", "sym"):
        raise ValueError(f"unknown assume_a {assume_a!r}")
    kept = np.tri(len(a), dtype=bool)
    return a if assume_a == "gen" else np.where(kept if lower else kept.T, a, a.T)


def _scipy_solve(m: Arithmetic, a: Num, b: Num, lower: bool = False, assume_a: str = "gen") -> Num:
    matrix = _assumed(m, a, lower, assume_a)
    if assume_a == "pos" and m.isnan(linalg.cholesky(m, matrix)).any():
        return linalg.undefined(m, b.shape)
    return linalg.solve(m, matrix, b)


_SOLUTION = View("{}", _scipy_solve)
_SOLVE_VIEWS = {
    "general": only_with(_SOLUTION, "assume_a", None, "gen"),
    "hermitian": only_with(along_hermitian("a", _SOLUTION), "assume_a", "her", "pos"),
    "symmetric": only_with(along_hermitian("a", _SOLUTION, conjugate=False), "assume_a", "sym"),
}


def _suit_assumption(operands: dict[str, Array], keywords: Mapping[str, Any]) -> Mapping[str, Array]:
    a, assumption = operands["a"], keywords.get("assume_a", "gen")
    if assumption == "gen":
        return {}
    if assumption == "pos" and np.isfinite(a).all():
        # The same singular values, so the same conditioning.
        u, s, _ = np.linalg.svd(a)
        a = u * s[..., None, :] @ u.conj().mT
    if assumption != "sym":
        a = np.where(np.eye(a.shape[-1], dtype=bool), a.real, a)
    # Most callers pass both triangles. Sides that are odd keep them, so that both uses are drawn.
    if a.shape[-1] % 2:
        return {"a": a / 2 + (a if assumption == "sym" else a.conj()).mT / 2}
    return {"a": spoil_other_triangle(a, lower=keywords.get("lower", False))}


@st.composite
def _scipy_systems(draw: st.DrawFn, budget: int) -> Call:
    *batch, n, _ = a = draw(matrix_shapes(budget, square=True))
    columns = () if not batch and draw(st.booleans()) else (draw(sides(max_side=max(n, 3))),)
    return Call({"a": a, "b": (*batch, n, *columns)})


def _unfolded(a: Num, ind: int) -> Num:
    if ind <= 0:
        raise ValueError(f"ind must be positive, got {ind}")
    return a.reshape(math.prod(a.shape[:ind]), math.prod(a.shape[ind:]))


def _tensorinv(m: Arithmetic, a: Num, ind: int = 2) -> Num:
    return linalg.inverse(m, _unfolded(a, ind)).reshape(a.shape[ind:] + a.shape[:ind])


def _moved_last(a: Num, axes: tuple[int, ...] | None) -> Num:
    return np.moveaxis(a, axes, range(-len(axes), 0)) if axes else a


def _tensorsolve(m: Arithmetic, a: Num, b: Num, axes: tuple[int, ...] | None = None) -> Num:
    a = _moved_last(a, axes)
    if a.shape[: b.ndim] != b.shape:
        raise ValueError(f"shape {a.shape} does not start with {b.shape}")
    return linalg.solve(m, _unfolded(a, b.ndim), b.ravel()).reshape(a.shape[b.ndim :])


@st.composite
def _tensor_halves(draw: st.DrawFn, budget: int) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """Two shapes of one size."""
    first = draw(shapes(min_rank=1, max_rank=2, min_side=1, max_size=max(2, min(int(budget**0.5), 24))))
    return first, draw(st.sampled_from((first[::-1], (math.prod(first),))))


def _tensorinv_calls(budget: int) -> st.SearchStrategy[Call]:
    return _tensor_halves(budget).map(
        lambda pair: Call({"a": pair[0] + pair[1]}, {} if len(pair[0]) == 2 else {"ind": 1})
    )


@st.composite
def _tensorsolve_calls(draw: st.DrawFn, budget: int) -> Call:
    b, x = draw(_tensor_halves(budget))
    if draw(st.booleans()):
        return Call({"a": x + b, "b": b}, {"axes": tuple(range(len(x)))})
    return Call({"a": b + x, "b": b})


def _sylvester_matrix(m: Arithmetic, a: Num, b: Num) -> Num:
    """X -> a X + X b, on X read row by row."""
    return np.kron(a, m.eye(linalg.require_square(b))) + np.kron(m.eye(linalg.require_square(a)), b.T)


def _sylvester(m: Arithmetic, A: Num, B: Num, C: Num, method: str = "schur", tol: float = 1e-8) -> Num:
    if C.shape != (len(A), len(B)):
        raise ValueError(f"shapes {A.shape}, {B.shape} and {C.shape} do not fit a Sylvester equation")
    return linalg.solve(m, _sylvester_matrix(m, A, B), C.ravel()).reshape(C.shape)


def _sylvester_condition(m: Arithmetic, a: Num, b: Num, c: Num, **_: Any) -> float:
    growth = linalg.largest(m, linalg.inverse(m, _sylvester_matrix(m, a, b)))
    condition = c.size * growth * (linalg.largest(m, a) + linalg.largest(m, b))
    return float(condition) if m.isfinite(condition) else math.inf


def sylvester_residual(a: Any, b: Any, c: Any, x: Any, **_: Any) -> Any:
    error = np.linalg.norm(a @ x + x @ b - c, 1)
    size = (np.linalg.norm(a, 1) + np.linalg.norm(b, 1)) * np.linalg.norm(x, 1)
    return error and error / ((len(a) + len(b)) * size + np.linalg.norm(c, 1))


@st.composite
def _sylvester_calls(draw: st.DrawFn, budget: int) -> Call:
    # The oracle solves a system whose side is the product of these two.
    rows, columns = draw(sides_within(budget, 6)), draw(sides_within(budget, 6))
    batch = draw(leading_axes(budget // (rows * columns) ** 2))
    b = (*draw(broadcastable_to(batch)), columns, columns)
    return Call({"A": (*batch, rows, rows), "B": b, "C": (*batch, rows, columns)})


OPS = [
    *(
        normwise(
            name,
            lambda m, a: linalg.inverse(m, a),
            {"a": ANY_MATRIX},
            calls=one_matrix("a", square=True),
            residuals=(Residual(inverse_residual),),
            condition=linalg.scaled_condition,
        )
        for name in ("jax.numpy.linalg.inv", "jax.scipy.linalg.inv")
    ),
    normwise(
        "jax.numpy.linalg.solve",
        lambda m, a, b: linalg.solve(m, a, b),
        {"a": ANY_MATRIX},
        calls=systems("a"),
        cores=system_cores,
        residuals=(Residual(solve_residual),),
        condition=lambda m, a, b: linalg.scaled_condition(m, a),
    ),
    normwise(
        "jax.scipy.linalg.solve",
        _scipy_solve,
        {"a": ANY_MATRIX},
        keywords={"lower": ON, "assume_a": st.sampled_from(("pos", "sym", "her"))},
        calls=_scipy_systems,
        cores=lambda a, b: (2, 1 if len(b) in (1, len(a) - 1) else 2),
        residuals=(Residual(solve_residual),),
        condition=lambda m, a, b, **keywords: linalg.scaled_condition(m, _assumed(m, a, **keywords)),
        views=_SOLVE_VIEWS,
        prepare=_suit_assumption,
    ),
    normwise(
        "jax.numpy.linalg.tensorinv",
        _tensorinv,
        {},
        calls=_tensorinv_calls,
        cores=None,
        condition=lambda m, a, ind=2: linalg.scaled_condition(m, _unfolded(a, ind)),
    ),
    normwise(
        "jax.numpy.linalg.tensorsolve",
        _tensorsolve,
        {},
        calls=_tensorsolve_calls,
        cores=None,
        condition=lambda m, a, b, axes=None: linalg.scaled_condition(m, _unfolded(_moved_last(a, axes), b.ndim)),
    ),
    normwise(
        "jax.scipy.linalg.solve_sylvester",
        _sylvester,
        {
            "A": FIXED_MATRIX,
            "B": FIXED_MATRIX,
        },
        keywords={"method": st.just("eigen"), "tol": st.sampled_from((0.0, 1e-4))},
        calls=_sylvester_calls,
        residuals=(Residual(sylvester_residual),),
        condition=_sylvester_condition,
    ),
]
