"""QR as LAPACK keeps it: R, and below it the Householder reflectors whose product is Q."""

import numpy as np

from fuzzer.graph.differences import by_differences
from fuzzer.graph.steps import Rule, Step
from fuzzer.oracle import linalg
from fuzzer.oracle.arithmetic import Arithmetic
from fuzzer.tracing.rules.elementwise import defined
from fuzzer.tracing.rules.factors import factorisation
from fuzzer.tracing.rules.solves import each_matrix
from strategies.formats import Array


def _geqrf(m: Arithmetic, step: Step, a: Array, hint: Array, _: Array) -> list[Array]:
    """Each reflector takes a column to the side of the axis that it is not on. JAX chooses only where it is on neither.

    A column that is already on the axis is left there.
    """
    assert step.formats[0] is not None
    work, taus = a.copy(), m.zeros(min(a.shape)).astype(a.dtype)
    for k in range(len(taus)):
        column = work[k:, k].copy()
        if not np.any(column[1:] != 0) and m.imag(column[0]) == 0:
            continue
        length, along = m.sqrt(np.sum(m.abs2(column))), m.real(column[0])
        is_clear = abs(along) > length * step.formats[0].unit_roundoff ** 0.5
        diagonal = -length if (along > 0 if is_clear else m.real(hint[k, k]) < 0) else length
        taus[k], v = (diagonal - column[0]) / diagonal, (column / (column[0] - diagonal))[:, None]
        v[0] = m.number(1)
        work[k:, k:] -= v * m.conj(taus[k]) * m.matrix_product(linalg.adjoint(m, v), work[k:, k:])
        work[k:, k], work[k, k] = v[:, 0], diagonal
    return [work, taus]


def _product(m: Arithmetic, step: Step, a: Array, taus: Array) -> list[Array]:
    return each_matrix(step, lambda *xs: [defined("lax.linalg.householder_product")(m, *xs)], a, taus)


def _applied(m: Arithmetic, step: Step, *operands: Array) -> list[Array]:
    settings = {key: step.params[key] for key in ("left", "transpose")}
    return each_matrix(step, lambda *xs: [defined("lax.linalg.ormqr")(m, *xs, **settings)], *operands)


RULES = {
    "geqrf": factorisation(_geqrf),
    "householder_product": Rule(_product, by_differences),
    "ormqr": Rule(_applied, by_differences),
}
