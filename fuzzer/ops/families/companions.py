"""Polynomials from and to their roots, and the special matrices that take arithmetic to build."""

import math
from typing import Any

import numpy as np
from hypothesis import strategies as st

from fuzzer.ops.calls import Calls, leading_axes
from fuzzer.ops.matrix_calls import FIXED, SHORT_SIDE, normwise
from fuzzer.ops.record import REAL_AND_COMPLEX, Call, Op, Residual
from fuzzer.oracle import linalg
from fuzzer.oracle.arithmetic import Arithmetic
from fuzzer.oracle.numbers import Num
from strategies.shapes import sides


def _vectors(name: str, shortest: int, *, batched: bool = False, **kwargs: Any) -> Calls:
    @st.composite
    def calls(draw: st.DrawFn, budget: int) -> Call:
        n = draw(sides(min_side=shortest, max_side=max(shortest, min(budget, SHORT_SIDE))))
        return Call({name: (*(draw(leading_axes(budget // n)) if batched else ()), n)}, kwargs)

    return calls


def _poly(m: Arithmetic, seq_of_zeros: Num) -> Num:
    if np.ndim(seq_of_zeros) != 1:
        raise ValueError("only a vector of roots has a definition: a matrix changes the result's dtype and bound")
    coefficients, zero = m.numbers(np.ones(1)), m.zeros(1)
    for root in seq_of_zeros:
        coefficients = m.sum(np.stack([np.append(coefficients, zero), np.append(zero, -coefficients * root)]), 0)
    return coefficients


def _roots(m: Arithmetic, p: Num, *, strip_zeros: bool) -> Num:
    """Each leading zero leaves a root undefined, which the docstring says is NaN."""
    if strip_zeros or np.ndim(p) != 1:
        raise ValueError("needs one polynomial, and strip_zeros=False for a result of fixed shape")
    count = max(len(p) - 1, 0)
    degree = count - next((k for k, coefficient in enumerate(p) if coefficient != 0), count)
    return np.append(linalg.placeholder(m, p, degree), linalg.undefined(m, (count - degree,)))


def _roots_condition(m: Arithmetic, p: Num, **_: Any) -> float:
    """Infinite if the largest root is beyond the normal numbers. It is within 2n times `size`, either way."""
    monic = np.trim_zeros(p, "f") / next((c for c in p if c != 0), 1)
    size = max((m.power(abs(monic[k]), 1 / m.number(k)) for k in range(1, len(monic))), default=0)
    slack = 2 * len(p)
    return 1.0 if size == 0 or slack * m.format.smallest_normal < size < m.format.max / slack else math.inf


def roots_residual(p: Any, roots: Any, **_: Any) -> Any:
    """Multiply the roots out again, in units of the largest: there a balanced companion matrix is accurate."""
    radius = max(abs(roots))
    if not radius:
        return np.inf if np.any(p[1:] != 0) else 0
    rebuilt, binomials, monic = np.ones(1), np.ones(1), p / p[0]
    for k, root in enumerate(roots, 1):
        rebuilt = np.append(rebuilt, 0) - np.append(0, rebuilt) * (root / radius)
        binomials = np.append(binomials, 0) + np.append(0, binomials)
        monic = np.append(monic[:k], monic[k:] / radius)
    return max(abs(rebuilt - monic) / binomials) / len(roots)


def _companion(m: Arithmetic, a: Num) -> Num:
    if len(a) < 2:
        raise ValueError("a companion matrix needs at least two coefficients")
    return np.vstack([-a[1:] / a[0], m.eye(len(a) - 2, len(a) - 1)])


def _fiedler_companion(m: Arithmetic, a: Num) -> Num:
    """Fiedler's factors of the companion matrix: the product of the odd ones times that of the even ones."""
    n, monic = len(a) - 1, a / a[0]
    # Factors of one parity act on separate rows, so their product is block diagonal.
    even, odd = products = [m.numbers(np.eye(n) * np.ones_like(monic[0])) for _ in range(2)]
    for k in range(1, n + 1):
        block = np.array([[-monic[k], 1], [1, 0]])
        products[k % 2][k - 1 : k + 1, k - 1 : k + 1] = block[:1, :1] if k == n else block
    return m.matrix_product(odd, even)


OPS = [
    Op("jax.numpy.poly", _poly, dtypes=REAL_AND_COMPLEX, calls=_vectors("seq_of_zeros", 1), accumulates=True),
    normwise(
        "jax.numpy.roots",
        _roots,
        # The order of the roots is arbitrary, so only the values are judged.
        {"p": FIXED},
        calls=_vectors("p", 2, strip_zeros=False),
        cores=None,
        result="complex",
        residuals=(Residual(roots_residual),),
        unique=(),
        condition=_roots_condition,
    ),
    *(
        Op(
            f"jax.scipy.linalg.{name}",
            definition,
            dtypes=REAL_AND_COMPLEX,
            calls=_vectors("a", 2, batched=True),
            cores=(1,),
            # The docstrings ask for a leading coefficient that is not zero.
            requires=lambda a: a[0] != 0,
        )
        for name, definition in (("companion", _companion), ("fiedler_companion", _fiedler_companion))
    ),
    Op(
        "jax.scipy.linalg.fiedler",
        lambda m, a: abs(a[:, None] - a),
        dtypes=REAL_AND_COMPLEX,
        calls=_vectors("a", 1, batched=True),
        cores=(1,),
        result="real",
    ),
]

_MOVE_DATA = ("block_diag", "circulant", "convolution_matrix", "hankel", "leslie", "toeplitz")
_FROM_A_SIZE = ("dft", "hadamard", "helmert", "hilbert", "invhilbert", "invpascal", "pascal")
UNCOVERED = {
    **dict.fromkeys((f"jax.scipy.linalg.{name}" for name in _MOVE_DATA), "only moves data"),
    **dict.fromkeys((f"jax.scipy.linalg.{name}" for name in _FROM_A_SIZE), "creates an array from its size alone"),
    **dict.fromkeys(("jax.numpy.linalg.diagonal", "jax.numpy.linalg.matrix_transpose"), "only moves data"),
    "jax.lax.linalg.lu_pivots_to_permutation": "integers only",
}
