"""QR factorisations, and products of the Householder reflectors that they are made of."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from hypothesis import strategies as st

from fuzzer.ops.matrix_calls import (
    ANY_MATRIX,
    FIXED,
    FIXED_MATRIX,
    OFF,
    ON,
    leading_condition,
    matrix_shapes,
    normwise,
    one_matrix,
)
from fuzzer.ops.record import Call, Residual, View
from fuzzer.oracle import linalg, spectra
from fuzzer.oracle.arithmetic import Arithmetic
from fuzzer.oracle.numbers import Num
from strategies.formats import Array
from strategies.shapes import sides


def _factors(m: Arithmetic, a: Num, pivoting: bool = False, full_matrices: bool = True) -> tuple[Num, ...]:
    rows, columns = a.shape
    inner = rows if full_matrices else min(a.shape)
    shapes = [(rows, inner), (inner, columns), *[(columns,)] * pivoting]
    return tuple(linalg.placeholder(m, a, *shape) for shape in shapes)


def _numpy_qr(m: Arithmetic, a: Num, mode: str = "reduced") -> Num:
    if mode == "raw":
        # NumPy's layout, which the docstring of lax.linalg.ormqr confirms: the reflectors are rows.
        return linalg.placeholder(m, a, *a.shape[::-1]), linalg.placeholder(m, a, min(a.shape))
    factors = _factors(m, a, full_matrices={"reduced": False, "r": False, "complete": True}[mode])
    return factors[1] if mode == "r" else factors


def _scipy_qr(m: Arithmetic, a: Num, mode: str = "full", pivoting: bool = False) -> tuple[Num, ...]:
    factors = _factors(m, a, pivoting, {"full": True, "r": True, "economic": False}[mode])
    return factors[1:] if mode == "r" else factors


def _result(mode: str = "", pivoting: bool = False, **_: Any) -> str | tuple[str, ...]:
    return ("same",) * (1 if mode == "r" else 2) + ("int",) if pivoting else "same"


def qr_residual(a: Any, *outputs: Any, mode: str = "", pivoting: bool = False, **_: Any) -> Any:
    """The worst of reconstruction, orthogonality and triangularity."""
    if pivoting and sorted(outputs[-1]) != list(range(a.shape[1])):
        return np.inf
    a, scale = a[:, outputs[-1]] if pivoting else a, np.linalg.norm(a, 1) or 1
    q, r = (None, outputs[0]) if mode == "r" else outputs[:2]
    if mode == "raw":
        packed, taus = outputs[0].T, outputs[1]
        q, r = np.eye(len(a)), np.triu(packed)
        for v, tau in zip((np.tril(packed, -1) + np.eye(*a.shape)).T, taus, strict=False):
            q = q - np.outer(q @ v, v.conj()) * tau
    a, r = a / scale, r / scale
    errors = [np.tril(r, -1), r.conj().T @ r - a.conj().T @ a if q is None else q @ r - a]
    if q is not None:
        errors.append(q.conj().T @ q - np.eye(q.shape[1]))
    return max(np.linalg.norm(error, 1) for error in errors) / max(a.shape)


def pivot_order(a: Any, *outputs: Any, pivoting: bool = False, **_: Any) -> Any:
    """Column pivoting makes the diagonal of R non-increasing.

    LAPACK updates the lengths of the columns, which keeps half their digits. Hence the 1%.
    """
    diagonal = abs(outputs[-2].diagonal()) if pivoting else np.zeros(0)
    rise = max([0, *(diagonal[1:] - diagonal[:-1] * 1.01)])
    return rise and rise / (max(a.shape) * np.linalg.norm(a, 1))


def _gram_schmidt(m: Arithmetic, a: Num, mode: str = "", pivoting: bool = False, **_: Any) -> tuple[Num, Num]:
    """The thin Q and R with a positive diagonal. NaN where the rank or a pivot is in doubt."""
    if mode in ("r", "raw"):
        raise ValueError(f"mode {mode!r} returns no Q and R to differentiate")
    k, noise = min(a.shape), spectra.noise_level(m, a)
    q, order = m.numbers(a).copy(), np.arange(a.shape[1])
    for j in range(k):
        lengths = m.sqrt(np.sum(m.abs2(q[:, j : None if pivoting else j + 1]), axis=0))
        pivot = int(np.argmax(lengths))
        if not lengths[pivot] > 1.01 * max(np.delete(lengths, pivot), default=0) + noise:
            return linalg.undefined(m, (len(a), k)), linalg.undefined(m, (k, a.shape[1]))
        q[:, [j, j + pivot]], order[[j, j + pivot]] = q[:, [j + pivot, j]], order[[j + pivot, j]]
        q[:, j] /= lengths[pivot]
        q[:, j + 1 :] -= np.outer(q[:, j], m.matrix_product(linalg.adjoint(m, q[:, j : j + 1]), q[:, j + 1 :]))
    return q[:, :k], np.triu(m.matrix_product(linalg.adjoint(m, q[:, :k]), a[:, order]))


def _with_phases(factor: str) -> str:
    """`factor` may use q, r, the diagonal d of r, and its length k.

    d is scaled to size 1, or the derivative of d / abs(d) would overflow by itself, and be blamed on the op.
    """
    diagonal = "(lambda d: d / jax.lax.stop_gradient(abs(d)))(r.diagonal(0, -2, -1)), min(r.shape[-2:])"
    return f"(lambda q, r, *_: (lambda d, k: {factor})({diagonal}))(*{{}})"


_VIEWS = {
    "q": View(
        _with_phases("q[..., :k] * (d / abs(d))[..., None, :]"),
        lambda m, a, **keywords: _gram_schmidt(m, a, **keywords)[0],
    ),
    "r": View(
        _with_phases("r[..., :k, :] * (abs(d) / d)[..., None]"),
        lambda m, a, **keywords: _gram_schmidt(m, a, **keywords)[1],
    ),
}


def _qr_multiply(
    m: Arithmetic, a: Num, c: Num, mode: str = "right", pivoting: bool = False, conjugate: bool = False
) -> tuple[Num, ...]:
    q, *others = _factors(m, a, pivoting, full_matrices=False)
    return {"left": lambda: m.matmul(q, c), "right": lambda: m.matmul(c, q)}[mode]() / len(a), *others


def qr_multiply_residual(
    a: Any, c: Any, product: Any, r: Any, *order: Any, mode: str = "right", conjugate: bool = False, **_: Any
) -> Any:
    """Q is not returned, so it is eliminated: (c Q) R = c A, and A^H (Q c) = R^H c."""
    scale, c_scale = np.linalg.norm(a, 1) or 1, abs(c).sum() or 1
    a, r, c, product = (a[:, order[0]] if order else a) / scale, r / scale, c / c_scale, product / c_scale
    a, r = (a.conj(), r.conj()) if conjugate else (a, r)
    errors = [r.conj().T @ r - a.conj().T @ a, np.tril(r, -1)]
    if mode == "left":
        errors += [a.conj().T @ product - r.conj().T @ c, product.conj().T @ product - c.conj().T @ c]
    else:
        errors += [product @ r - c @ a]
    return max(np.linalg.norm(np.atleast_2d(error), 1) for error in errors) / max(a.shape)


@st.composite
def _qr_multiply_calls(draw: st.DrawFn, budget: int) -> Call:
    *batch, rows, columns = a = draw(matrix_shapes(budget))
    is_vector = draw(st.booleans()) and not batch
    count = () if is_vector else (draw(sides(max_side=4)),)
    if draw(st.booleans()):
        return Call({"a": a, "c": (*batch, min(rows, columns), *count)}, {"mode": "left"})
    return Call({"a": a, "c": (*batch, *count, rows)})


def _reflectors(m: Arithmetic, a: Num, taus: Num) -> Num:
    """The square product of the reflectors I - tau v v^H, whose v have a 1 on the diagonal and `a` below."""
    if len(taus) > min(a.shape):
        raise ValueError(f"a matrix of shape {a.shape} does not hold {len(taus)} reflectors")
    q, vectors = m.eye(len(a)), m.numbers(np.tril(a, -1)) + m.eye(*a.shape)
    for k, tau in enumerate(taus):
        q = q - np.outer(m.matmul(q, vectors[:, k]), m.conj(vectors[:, k]) * tau)
    return q


def _ormqr(m: Arithmetic, a: Num, taus: Num, c: Num, left: bool = True, transpose: bool = False) -> Num:
    q = _reflectors(m, a, taus)
    q = linalg.adjoint(m, q) if transpose else q
    return m.matmul(q, c) if left else m.matmul(c, q)


def _as_reflectors(operands: dict[str, Array], _: Mapping[str, Any]) -> Mapping[str, Array]:
    packed, taus = np.linalg.qr(operands["a"], mode="raw")
    return {"a": packed.mT, "taus": taus[..., : operands["taus"].shape[-1]]}


@st.composite
def _reflector_calls(draw: st.DrawFn, budget: int) -> Call:
    *batch, first, second = draw(matrix_shapes(budget, 17))
    columns, rows = sorted((first, second))
    return Call({"a": (*batch, rows, columns), "taus": (*batch, draw(st.integers(1, columns)))})


@st.composite
def _ormqr_calls(draw: st.DrawFn, budget: int) -> Call:
    shapes, count = draw(_reflector_calls(budget)).shapes, draw(sides(max_side=4))
    *batch, rows, _ = shapes["a"]
    if draw(st.booleans()):
        return Call({**shapes, "c": (*batch, count, rows)}, {"left": False})
    return Call({**shapes, "c": (*batch, rows, count)})


_FACTORISATION: dict[str, Any] = {
    "result": _result,
    "residuals": (Residual(qr_residual), Residual(pivot_order)),
    "unique": (),
    "views": _VIEWS,
    "derivative_condition": leading_condition,
}

OPS = [
    normwise(
        "jax.numpy.linalg.qr",
        _numpy_qr,
        {"a": ANY_MATRIX},
        keywords={"mode": st.sampled_from(("complete", "r", "raw"))},
        calls=one_matrix("a"),
        **_FACTORISATION,
    ),
    normwise(
        "jax.scipy.linalg.qr",
        _scipy_qr,
        {"a": ANY_MATRIX},
        keywords={"mode": st.sampled_from(("economic", "r")), "pivoting": ON},
        calls=one_matrix("a"),
        **_FACTORISATION,
    ),
    normwise(
        "jax.lax.linalg.qr",
        lambda m, x, pivoting=False, full_matrices=True: _factors(m, x, pivoting, full_matrices),
        {"x": ANY_MATRIX},
        keywords={"pivoting": ON, "full_matrices": OFF},
        calls=one_matrix("x"),
        **_FACTORISATION,
    ),
    normwise(
        "jax.scipy.linalg.qr_multiply",
        _qr_multiply,
        {"a": FIXED_MATRIX, "c": FIXED},
        keywords={"pivoting": ON, "conjugate": ON},
        calls=_qr_multiply_calls,
        cores=lambda a, c: (2, min(len(c), 2)),
        result=_result,
        residuals=(Residual(qr_multiply_residual),),
        unique=(),
    ),
    normwise(
        "jax.lax.linalg.householder_product",
        lambda m, a, taus: _reflectors(m, a, taus)[:, : a.shape[1]],
        {"a": FIXED_MATRIX, "taus": FIXED},
        calls=_reflector_calls,
        cores=(2, 1),
        prepare=_as_reflectors,
    ),
    normwise(
        "jax.lax.linalg.ormqr",
        _ormqr,
        {"a": FIXED_MATRIX, "taus": FIXED, "c": FIXED},
        keywords={"transpose": ON},
        calls=_ormqr_calls,
        cores=(2, 1, 2),
        prepare=_as_reflectors,
    ),
]
