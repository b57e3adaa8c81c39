"""Singular value and polar decompositions."""

from collections.abc import Callable
from typing import Any

import numpy as np
from hypothesis import strategies as st

from fuzzer.ops.matrix_calls import (
    ANY_MATRIX,
    OFF,
    SHORT_SIDE,
    SPECTRAL_SIDE,
    is_hermitian_if_told,
    make_hermitian,
    matrix_shapes,
    maybe_hermitian,
    normwise,
    one_matrix,
)
from fuzzer.ops.record import Call, Op, Residual, View
from fuzzer.oracle import linalg, spectra
from fuzzer.oracle.arithmetic import Arithmetic
from fuzzer.oracle.numbers import Num


def _svd(m: Arithmetic, a: Num, full_matrices: bool = True, hermitian: bool = False) -> tuple[Num, Num, Num]:
    (rows, columns), k = a.shape, min(a.shape)
    return (
        linalg.placeholder(m, a, rows, rows if full_matrices else k),
        spectra.singular_values(m, linalg.hermitian_part(m, a) if hermitian else a),
        linalg.placeholder(m, a, columns if full_matrices else k, columns),
    )


def svd_residual(a: Any, u: Any, s: Any, vh: Any, **_: Any) -> Any:
    error = np.linalg.norm(u[:, : len(s)] * s @ vh[: len(s)] - a, 1)
    return error and error / (max(a.shape) * np.linalg.norm(a, 1))


def singular_vector_orthogonality(a: Any, u: Any, s: Any, vh: Any, **_: Any) -> Any:
    return max(np.linalg.norm(q.conj().T @ q - np.eye(q.shape[1]), 1) for q in (u, vh.T)) / max(a.shape)


def _distinct_values(m: Arithmetic, a: Num, full_matrices: bool = True, hermitian: bool = False) -> Num:
    """NaN where two coincide or one is zero, to working precision: those are kinks."""
    if full_matrices and a.shape[0] != a.shape[1]:
        raise ValueError("JAX has no derivative for the full SVD of a matrix that is not square")
    s = _svd(m, a, hermitian=hermitian)[1]
    return s if spectra.are_apart(np.append(s, 0), spectra.noise_level(m, a)) else linalg.undefined(m, s.shape)


def _weighted_pairs(m: Arithmetic, a: Num, full_matrices: bool = True, hermitian: bool = False) -> Num:
    """The sum of k u_k v_k^H, in which the arbitrary phases cancel."""
    if m.isnan(_distinct_values(m, a, full_matrices, hermitian)).any():
        return linalg.undefined(m, a.shape)
    u, s, vh = spectra.thin_svd(m, linalg.hermitian_part(m, a) if hermitian else a)
    return m.matmul(u * m.numbers(np.arange(1, len(s) + 1)), vh)


_PAIRS = (
    "(lambda u, s, vh: jax.numpy.matmul(u[..., : s.shape[-1]] * jax.numpy.arange(1, s.shape[-1] + 1)"
    ".astype(u.dtype), vh[..., : s.shape[-1], :], precision='highest'))(*{})"
)


def _svd_op(name: str, definition: Callable[..., Any], operand: str, **fields: Any) -> Op:
    """`compute_uv=False` moves s to another place among the outputs. It is judged as svdvals."""
    return normwise(
        name,
        definition,
        {operand: ANY_MATRIX},
        keywords={"full_matrices": OFF},
        result=("same", "real", "same"),
        residuals=(Residual(svd_residual), Residual(singular_vector_orthogonality)),
        unique=(1,),
        views={"values": View("{}[1]", _distinct_values, "real"), "vectors": View(_PAIRS, _weighted_pairs)},
        **{"calls": one_matrix(operand, SPECTRAL_SIDE), **fields},
    )


def _polar(
    m: Arithmetic, a: Num, side: str = "right", method: str = "qdwh", max_iterations: int | None = None
) -> tuple[Num, Num]:
    if side not in ("left", "right"):
        raise ValueError(f"unknown side {side!r}")
    u, s, vh = spectra.thin_svd(m, a)
    basis = u if side == "left" else linalg.adjoint(m, vh)
    return m.matrix_product(u, vh), m.matrix_product(basis * s, linalg.adjoint(m, basis))


def _polar_factor(index: int) -> View:
    """Neither factor has a derivative where the rank drops."""

    def definition(m: Arithmetic, a: Num, **keywords: Any) -> Num:
        factor = _polar(m, a, **keywords)[index]
        has_full_rank = np.all(spectra.singular_values(m, a) > spectra.noise_level(m, a))
        return factor if has_full_rank else linalg.undefined(m, factor.shape)

    return View(f"{{}}[{index}]", definition)


def polar_residual(a: Any, u: Any, p: Any, side: str = "right", **_: Any) -> Any:
    error = np.linalg.norm((u @ p if side == "right" else p @ u) - a, 1)
    return error and error / (max(a.shape) * np.linalg.norm(a, 1))


def polar_orthogonality(a: Any, u: Any, p: Any, **_: Any) -> Any:
    tall = u if u.shape[0] >= u.shape[1] else u.T
    return np.linalg.norm(tall.conj().T @ tall - np.eye(min(u.shape)), 1) / max(u.shape)


@st.composite
def _polar_calls(draw: st.DrawFn, budget: int) -> Call:
    *_, rows, columns = shape = draw(matrix_shapes(budget, SHORT_SIDE))
    if draw(st.booleans()):
        return Call({"a": shape}, {"method": "svd", "side": draw(st.sampled_from(("right", "left")))})
    # QDWH takes only the side on which the positive factor is the smaller matrix.
    return Call({"a": shape}, {"side": "left"} if rows < columns else {})


def _tall_matrices(budget: int) -> st.SearchStrategy[Call]:
    shapes = matrix_shapes(budget, SHORT_SIDE, batched=False)
    return shapes.map(lambda shape: Call({"x": (max(shape), min(shape))}))


_POLAR: dict[str, Any] = {
    # More than the iteration needs. With fewer, its result is documented to be unfinished.
    "keywords": {"max_iterations": st.just(30)},
    "residuals": (Residual(polar_residual), Residual(polar_orthogonality)),
    # The unitary factor of a singular matrix is not unique.
    "unique": (1,),
    "views": {"unitary": _polar_factor(0), "positive": _polar_factor(1)},
    # QDWH is the default method. The other is a product of the SVD's factors, whose reverse mode is judged there.
    "forward_only": True,
}

OPS = [
    _svd_op(
        "jax.numpy.linalg.svd",
        _svd,
        "a",
        calls=maybe_hermitian("a", SPECTRAL_SIDE),
        requires=is_hermitian_if_told,
        prepare=make_hermitian,
    ),
    _svd_op("jax.scipy.linalg.svd", lambda m, a, full_matrices=True: _svd(m, a, full_matrices), "a"),
    _svd_op("jax.lax.linalg.svd", lambda m, x, full_matrices=True: _svd(m, x, full_matrices), "x"),
    normwise(
        "jax.numpy.linalg.svdvals",
        lambda m, x: spectra.singular_values(m, x),
        {"x": ANY_MATRIX},
        calls=one_matrix("x", SPECTRAL_SIDE),
        result="real",
        views={"values": View("{}", lambda m, x: _distinct_values(m, x, full_matrices=False), "real")},
    ),
    normwise("jax.scipy.linalg.polar", _polar, {"a": ANY_MATRIX}, calls=_polar_calls, **_POLAR),
    normwise(
        "jax.lax.linalg.qdwh",
        lambda m, x, max_iterations=None: _polar(m, x),
        {"x": ANY_MATRIX},
        calls=_tall_matrices,
        cores=None,
        # The other two outputs describe the iteration.
        template="jax.lax.linalg.qdwh({x}, {keywords})[:2]",
        # The docstring asks for full rank.
        condition=lambda m, x, **_: spectra.two_norm_condition(m, x),
        **_POLAR,
    ),
]
