"""Triangular and tridiagonal solves, and the Cholesky and LU factorisations, over stacks of matrices."""

from collections.abc import Callable, Sequence

import numpy as np

from fuzzer.graph.arrays import numbers, total, zeros
from fuzzer.graph.differences import by_differences
from fuzzer.graph.steps import Linear, Rule, Step
from fuzzer.oracle import linalg
from fuzzer.oracle.arithmetic import Arithmetic
from fuzzer.oracle.numbers import Num
from strategies.formats import Array


def each_matrix(step: Step, function: Callable[..., Sequence[Num]], *stacks: Array) -> list[Array]:
    """The first operand's last two axes make one matrix. `function` gives all the step's results for it."""
    rows = [function(*(x[at] for x in stacks)) for at in np.ndindex(stacks[0].shape[:-2])]
    return [np.array([row[k] for row in rows]).reshape(slot.shape) for k, slot in enumerate(step.results)]


def _lower(m: Arithmetic, a: Array, diagonal: int = 0) -> Array:
    return np.where(np.tri(a.shape[-2], a.shape[-1], diagonal, bool), a, zeros(m, ()))


def _upper(m: Arithmetic, a: Array, diagonal: int = 0) -> Array:
    return _lower(m, a.mT, -diagonal).mT


def _substituted(m: Arithmetic, a: Array, b: Array, *, lower: bool, unit: bool = False) -> Array:
    """x with a x = b, from one triangle of a."""
    if not lower:
        return _substituted(m, a[..., ::-1, ::-1], b[..., ::-1, :], lower=True, unit=unit)[..., ::-1, :]
    x = b.astype(np.result_type(a, b))
    for k in range(a.shape[-1]):
        row = x[..., k : k + 1, :]
        if k:
            row -= m.matrix_product(a[..., k : k + 1, :k], x[..., :k, :])
        if not unit:
            row /= a[..., k : k + 1, k : k + 1]
    return x


class _Triangular:
    """Any triangular solve, put as a x = b."""

    def __init__(self, m: Arithmetic, step: Step) -> None:
        self._m, self._params = m, step.params
        self._flips = step.params["transpose_a"] == step.params["left_side"]
        self._lower = step.params["lower"] != self._flips

    def matrix(self, a: Array) -> Array:
        """Its own inverse, and its own transpose."""
        a = numbers(self._m, self._m.conj(a)) if self._params["conjugate_a"] else a
        return a.mT if self._flips else a

    def side(self, b: Array) -> Array:
        return b if self._params["left_side"] else b.mT

    def read_part(self, a: Array) -> Array:
        unit = int(self._params["unit_diagonal"])
        return _lower(self._m, a, -unit) if self._lower else _upper(self._m, a, unit)

    def solve(self, a: Array, b: Array, *, transposed: bool = False) -> Array:
        lower, unit = self._lower != transposed, self._params["unit_diagonal"]
        return _substituted(self._m, a.mT if transposed else a, b, lower=lower, unit=unit)


def _triangular_solve(m: Arithmetic, step: Step, a: Array, b: Array) -> Array:
    form = _Triangular(m, step)
    return form.side(form.solve(form.matrix(a), form.side(b)))


def _triangular_slopes(m: Arithmetic, step: Step, operands: Sequence[Array], results: Sequence[Array]) -> Linear:
    form = _Triangular(m, step)
    a, x = form.matrix(operands[0]), form.side(results[0])

    def push(tangents: Sequence[Num]) -> list[Array]:
        of_a = None if tangents[0] is None else -m.matmul(form.read_part(form.matrix(tangents[0])), x)
        return [form.side(form.solve(a, total(m, [of_a, None if tangents[1] is None else form.side(tangents[1])])))]

    def pull(cotangents: Sequence[Array], wanted: Sequence[bool]) -> list[Num]:
        of_b = form.solve(a, form.side(cotangents[0]), transposed=True)
        return [form.matrix(form.read_part(-m.matmul(of_b, x.mT))) if wanted[0] else None, form.side(of_b)]

    return Linear(push, pull)


def _cholesky(m: Arithmetic, step: Step, a: Array) -> list[Array]:
    return each_matrix(step, lambda matrix: [linalg.cholesky(m, matrix)], a)


def _cholesky_slopes(m: Arithmetic, step: Step, operands: Sequence[Array], results: Sequence[Array]) -> Linear:
    """dL = L half(L^-1 dA L^-H), where dA is the Hermitian matrix that the tangent's lower triangle stands for."""
    factor = _lower(m, results[0])

    def half(x: Array) -> Array:
        return np.asarray((_lower(m, x) + _lower(m, x, -1)) / 2)

    def between(triangle: Array, x: Array, *, lower: bool) -> Array:
        """triangle^-1 (x + x^H) triangle^-H."""
        once = _substituted(m, triangle, x + linalg.adjoint(m, x), lower=lower)
        return _substituted(m, triangle, linalg.adjoint(m, once), lower=lower)

    return Linear(
        lambda tangents: [m.matmul(factor, half(between(factor, half(tangents[0]), lower=True)))],
        lambda cotangents, _: [half(between(factor.mT, half(m.matmul(factor.mT, cotangents[0])), lower=False))],
    )


def _eliminated(m: Arithmetic, a: Array, hints: Array) -> tuple[Array, Array, Array]:
    """Partial pivoting. Near a tie, and by LAPACK's measure of a complex number, JAX's pivot is as good as ours."""
    work, pivots, order = a.copy(), hints.copy(), np.arange(len(a))
    for k in range(min(a.shape)):
        sizes = abs(work[k:, k])
        if not (k <= hints[k] < len(a) and 2 * sizes[hints[k] - k] >= sizes.max()):
            pivots[k] = k + np.argmax(sizes)
        for rows in (work, order):
            rows[[k, pivots[k]]] = rows[[pivots[k], k]]
        if work[k, k] != 0:
            work[k + 1 :, k] /= work[k, k]
            work[k + 1 :, k + 1 :] -= np.outer(work[k + 1 :, k], work[k, k + 1 :])
    return work, pivots, order


def _lu(m: Arithmetic, step: Step, a: Array) -> list[Array]:
    return each_matrix(step, lambda matrix, hints: _eliminated(m, matrix, hints), a, step.run_natively(a)[1])


def _lu_slopes(m: Arithmetic, step: Step, operands: Sequence[Array], results: Sequence[Array]) -> Linear:
    """With F = L^-1 P dA U^-1, dL is L times the part of F below the diagonal, and dU is the rest times U."""
    packed, _, order = results
    pivots = np.diagonal(packed, 0, -2, -1)
    if packed.shape[-1] != packed.shape[-2] or not np.all(pivots):
        return by_differences(m, step, operands, results)
    low, high = _lower(m, packed, -1) + m.eye(packed.shape[-1]), _upper(m, packed)

    def push(tangents: Sequence[Array]) -> list[Num]:
        permuted = np.take_along_axis(tangents[0], order[..., None], -2)
        f = _substituted(m, high.mT, _substituted(m, low, permuted, lower=True).mT, lower=True).mT
        return [m.matmul(low, _lower(m, f, -1)) + m.matmul(_upper(m, f), high), None, None]

    def pull(cotangents: Sequence[Array], _: Sequence[bool]) -> list[Array]:
        f = _lower(m, m.matmul(low.mT, cotangents[0]), -1) + _upper(m, m.matmul(cotangents[0], high.mT))
        permuted = _substituted(m, low.mT, _substituted(m, high, f.mT, lower=False).mT, lower=False)
        return [np.take_along_axis(permuted, np.argsort(order)[..., None], -2)]

    return Linear(push, pull)


def _permutation(m: Arithmetic, step: Step, pivots: Array) -> Array:
    orders = np.broadcast_to(np.arange(step.shape[-1]), step.shape).copy()
    for at in np.ndindex(pivots.shape[:-1]):
        for k, pivot in enumerate(pivots[at]):
            orders[at][[k, pivot]] = orders[at][[pivot, k]]
    return orders


def _tridiagonal_solve(m: Arithmetic, step: Step, below: Array, middle: Array, above: Array, b: Array) -> list[Array]:
    def solve(side: Array, low: Array, diagonal: Array, high: Array) -> list[Array]:
        return [linalg.solve(m, m.numbers(np.diag(low[1:], -1) + np.diag(diagonal) + np.diag(high[:-1], 1)), side)]

    return each_matrix(step, solve, b, below, middle, above)


RULES = {
    "triangular_solve": Rule(_triangular_solve, _triangular_slopes),
    "cholesky": Rule(_cholesky, _cholesky_slopes),
    "lu": Rule(_lu, _lu_slopes, native=True),
    "lu_pivots_to_permutation": Rule(_permutation),
    "tridiagonal_solve": Rule(_tridiagonal_solve, by_differences),
}
