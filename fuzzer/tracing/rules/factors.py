"""QR, Hermitian eigenvectors and the SVD. Their factors are not unique, so we take the exact ones nearest to JAX's.

JAX's own factors only choose: a sign, a phase, an order of columns, or a basis of a space that we computed.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from fuzzer.graph.arrays import numbers
from fuzzer.graph.differences import by_differences
from fuzzer.graph.steps import Linear, Rule, Step
from fuzzer.oracle import linalg, spectra
from fuzzer.oracle.arithmetic import Arithmetic, Precise
from fuzzer.oracle.numbers import Num, mp
from fuzzer.tracing.rules.solves import each_matrix
from strategies.formats import Array, widen


def _phase(m: Arithmetic, z: Num) -> Num:
    return m.where(z == 0, 1, m.sign(z))


def turn_towards(m: Arithmetic, basis: Array, hint: Array) -> Array:
    """The unitary matrix that takes these orthonormal columns nearest to the hint's (Procrustes)."""
    overlap = m.matrix_product(linalg.adjoint(m, basis), hint)
    if len(overlap) == 1:
        return numbers(m, _phase(m, overlap))
    u, _, vh = spectra.thin_svd(m, overlap)
    return numbers(m, m.matrix_product(u, vh))


def noise_in(m: Arithmetic, values: Array) -> Num:
    return linalg.largest(m, values) * (mp.ldexp(1, 16 - mp.prec) if isinstance(m, Precise) else 2.0**-46)


def _ties(m: Arithmetic, values: Array) -> list[Array]:
    """The runs of sorted values that the arithmetic cannot tell apart."""
    return np.split(np.arange(len(values)), np.flatnonzero(abs(np.diff(values)) > noise_in(m, values)) + 1)


def householder(m: Arithmetic, a: Array) -> tuple[Array, Array]:
    """A square Q, and an R whose diagonal is not negative."""
    q, r = m.eye(len(a)).astype(a.dtype), a.copy()
    for k in range(min(a.shape)):
        v, phase = r[k:, k : k + 1].copy(), _phase(m, r[k, k])
        if not (length := m.sqrt(np.sum(m.abs2(v)))):
            continue
        v[0] += phase * length
        w = linalg.adjoint(m, v) * (2 / np.sum(m.abs2(v)))
        r[k:] -= v * m.matrix_product(w, r[k:])
        q[:, k:] -= m.matrix_product(q[:, k:], v) * w
        r[k], q[:, k] = r[k] * -m.conj(phase), q[:, k] * -phase
    return q, m.numbers(np.triu(r))


def _completed(m: Arithmetic, known: Array, hint: Array) -> Array:
    """Orthonormal columns, as many as the hint has: the known ones, then the nearest to the rest of the hint's."""
    count = known.shape[1]
    if count == hint.shape[1]:
        return known
    rest = householder(m, known)[0][:, count:]
    return np.concatenate([known, m.matrix_product(rest, turn_towards(m, rest, hint[:, count:]))], 1)


def _qr(m: Arithmetic, step: Step, a: Array, q_hint: Array, r_hint: Array, *order: Array) -> list[Array]:
    q, r = householder(m, a[:, order[0]] if order else a)
    count = min(a.shape)
    signs = np.where(m.real(r_hint.diagonal()) < 0, -1, 1)
    r[:count] *= signs[:, None]
    return [_completed(m, q[:, :count] * signs, q_hint), r[: len(r_hint)], *order]


def _eigh(m: Arithmetic, step: Step, a: Array, hint: Array, _: Array) -> list[Array]:
    matrix = numbers(m, linalg.hermitian_from(m, a, lower=step.params["lower"]))
    values = numbers(m, spectra.hermitian_eigenvalues(m, matrix))
    vectors = m.numbers(spectra.hermitian_eigenvectors(m, matrix))
    turned = [
        m.matrix_product(vectors[:, tie], turn_towards(m, vectors[:, tie], hint[:, tie])) for tie in _ties(m, values)
    ]
    return [np.concatenate(turned, 1), values]


def _svd(m: Arithmetic, step: Step, a: Array, _: Array, *hints: Array) -> list[Array]:
    if not hints:
        return [spectra.singular_values(m, a)]
    u, s, vh = map(m.numbers, spectra.thin_svd(m, a))
    v, rank = linalg.adjoint(m, vh), int(np.count_nonzero(s > noise_in(m, s)))
    for tie in _ties(m, s[:rank]) if rank else ():
        turn = turn_towards(m, u[:, tie], hints[0][:, tie])
        u[:, tie], v[:, tie] = m.matrix_product(u[:, tie], turn), m.matrix_product(v[:, tie], turn)
    right = _completed(m, v[:, :rank], linalg.adjoint(m, hints[1]))
    return [s, _completed(m, u[:, :rank], hints[0]), linalg.adjoint(m, right)]


def _takes_a_subset(step: Step) -> str | None:
    whole = (0, min(step.operands[0].shape[-2:]))
    return None if tuple(step.params.get("subset_by_index") or whole) == whole else f"{step.primitive} of a subset"


def factorisation(
    of_matrix: Callable[..., Sequence[Num]], refuses: Callable[[Step], str | None] = _takes_a_subset
) -> Rule:
    """`of_matrix(m, step, a, *results of JAX)`."""

    def of_jax(m: Arithmetic, step: Step, a: Array) -> list[Array]:
        # LAPACK may never return on a matrix that is not finite, so it gets zeros in place of one.
        fmt = step.operands[0].format
        assert fmt is not None
        in_range = np.asarray(abs(a) <= fmt.max)
        return step.run_natively(np.where(in_range.all((-2, -1), keepdims=True), a, m.numbers(0)))

    def linearise(m: Arithmetic, step: Step, operands: Sequence[Array], results: Sequence[Array]) -> Linear:
        # JAX's choices may jump between the two sides of a difference, as the phases of a Schur form do.
        hints = of_jax(m, step, operands[0])
        return by_differences(m, replace(step, native=lambda _: hints), operands, results)

    def apply(m: Arithmetic, step: Step, a: Array) -> list[Array]:
        hints = of_jax(m, step, a)
        hints = [m.numbers(widen(x)) if slot.format else x for slot, x in zip(step.results, hints, strict=True)]

        def factors(matrix: Array, *own: Array) -> Sequence[Num]:
            if matrix.size and m.isfinite(matrix).all():
                return of_matrix(m, step, matrix, *own)
            return [x if x.dtype.kind == "i" or not matrix.size else linalg.undefined(m, x.shape) for x in own]

        return each_matrix(step, factors, a, *hints)

    return Rule(apply, linearise, is_differenced=True, native=True, refuses=refuses)


RULES = {"qr": factorisation(_qr), "eigh": factorisation(_eigh), "svd": factorisation(_svd)}
