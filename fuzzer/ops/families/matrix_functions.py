"""The matrix exponential and square root."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import scipy.linalg
from hypothesis import strategies as st

from fuzzer.ops.matrix_calls import (
    ANY_MATRIX,
    FIXED_MATRIX,
    OFF,
    ON,
    SHORT_SIDE,
    SPECTRAL_SIDE,
    matrix_shapes,
    normwise,
    one_matrix,
    only_with,
)
from fuzzer.ops.record import Call, Operand, Residual, View
from fuzzer.oracle import linalg, spectra
from fuzzer.oracle.arithmetic import Arithmetic
from fuzzer.oracle.numbers import Num
from strategies.formats import Array
from strategies.matrices import STRUCTURES


def _expm(m: Arithmetic, A: Num, upper_triangular: bool = False, max_squarings: int = 16) -> Num:
    return spectra.exponential(m, A)


def _expm_frechet(m: Arithmetic, A: Num, E: Num, compute_expm: bool = True) -> Num:
    """The exponential of [[A, E], [0, A]] has the derivative along E in its corner."""
    n, scale = linalg.require_square(A), linalg.largest(m, E) or 1
    corner = spectra.exponential(m, np.block([[A, E / scale], [m.zeros((n, n)), A]]))[:n, n:] * scale
    return (spectra.exponential(m, A), corner) if compute_expm else corner


def _triangular_if_told(operands: dict[str, Array], keywords: Mapping[str, Any]) -> Mapping[str, Array]:
    return {"A": np.triu(operands["A"])} if keywords.get("upper_triangular") else {}


def _square_root_condition(m: Arithmetic, a: Num) -> float:
    """On the negative real axis and at zero, a root is not unique or does not exist."""
    distance = spectra.distance_from_cut(m, a)
    return float(len(a) * linalg.largest(m, a) / distance) if distance > 0 else math.inf


def _off_the_cut(operands: dict[str, Array], _: Mapping[str, Any]) -> Mapping[str, Array]:
    """Negate the negative eigenvalues, which most real matrices have, and keep the Schur vectors."""
    a = operands["A"]
    if not a.size or not np.isfinite(a).all():
        return {}
    t, z = scipy.linalg.schur(a)
    w, coupled = t.diagonal(), t.diagonal(-1) != 0
    in_block = np.append(coupled, False) | np.append(False, coupled)
    negative = (abs(w.imag) < -1e-3 * w.real) & ~in_block
    return {"A": a - 2 * (z * (w * negative)) @ z.conj().T} if negative.any() else {}


def square_root_residual(a: Any, x: Any) -> Any:
    error = np.linalg.norm(x @ x - a, 1)
    return error and error / (len(a) * (np.linalg.norm(x, 1) ** 2 + np.linalg.norm(a, 1)))


# With `upper_triangular`, a direction below the diagonal leaves the matrices that the op is documented for.
_TRIANGULAR = View("(lambda A: {})(jax.numpy.triu(A))", lambda m, A, **_: _expm(m, m.numbers(np.triu(A))))
_EXPM_VIEWS = {
    "general": only_with(View("{}", _expm), "upper_triangular", None, False),
    "triangular": only_with(_TRIANGULAR, "upper_triangular", True),
}

OPS = [
    normwise(
        "jax.scipy.linalg.expm",
        _expm,
        {"A": ANY_MATRIX},
        keywords={"upper_triangular": ON, "max_squarings": st.sampled_from((4, 24))},
        calls=one_matrix("A", SPECTRAL_SIDE, square=True),
        views=_EXPM_VIEWS,
        # The keyword tells JAX what it may assume.
        requires=lambda a, upper_triangular=False, **_: not (upper_triangular and np.tril(a, -1).any()),
        prepare=_triangular_if_told,
    ),
    normwise(
        "jax.scipy.linalg.expm_frechet",
        _expm_frechet,
        {"A": ANY_MATRIX},
        keywords={"compute_expm": OFF},
        # JAX refuses most batch axes here, which leaves nothing to judge. vmap has them.
        calls=lambda budget: matrix_shapes(budget, SHORT_SIDE, square=True, batched=False).map(
            lambda shape: Call({"A": shape, "E": shape})
        ),
    ),
    normwise(
        "jax.scipy.linalg.sqrtm",
        lambda m, A: spectra.square_root(m, A),
        # A positive definite matrix always has a principal root, so it comes first.
        {"A": Operand(structures=("spd", *STRUCTURES), differentiable=False)},
        calls=one_matrix("A", SHORT_SIDE, square=True, batched=False),
        cores=None,
        result="complex",
        residuals=(Residual(square_root_residual),),
        condition=_square_root_condition,
        prepare=_off_the_cut,
    ),
    normwise(
        "jax.scipy.linalg.funm",
        lambda m, A: spectra.exponential(m, A),
        {"A": FIXED_MATRIX},
        calls=one_matrix("A", SHORT_SIDE, square=True, batched=False),
        cores=None,
        result="complex",
        # The function is not a literal, so one that is entire stands for all.
        template="jax.scipy.linalg.funm({A}, jax.numpy.exp)",
    ),
]
