"""Eigenvectors and the Schur form of a general matrix. As in `factors`, JAX's own results choose orders and phases."""

import numpy as np
import scipy.optimize

from fuzzer.graph.arrays import numbers
from fuzzer.graph.steps import Step
from fuzzer.oracle import linalg, spectra
from fuzzer.oracle.arithmetic import Arithmetic
from fuzzer.oracle.numbers import Num, OracleGaveUp, to_hardware
from fuzzer.tracing.rules.factors import factorisation, householder, noise_in, turn_towards
from strategies.formats import Array


def _ordered_like(m: Arithmetic, a: Array, hints: Array) -> Array:
    """The eigenvalues, each in the place of the hint that it is paired with."""
    values = m.numbers(spectra.eigenvalues(m, a))
    distances = abs(to_hardware(m.numbers(hints))[:, None] - to_hardware(values)).astype(float)
    return np.asarray(values[scipy.optimize.linear_sum_assignment(distances)[1]])


def _require_apart(m: Arithmetic, step: Step, values: Array) -> None:
    # A double eigenvalue comes out split by the root of the arithmetic's own error.
    gaps = abs(values[:, None] - values)[np.triu_indices(len(values), 1)]
    if np.any(gaps * gaps <= noise_in(m, values) * linalg.largest(m, values)):
        raise OracleGaveUp(f"the vectors of {step.primitive} are not unique, as an eigenvalue is repeated")


def _null_space(m: Arithmetic, a: Array, count: int) -> Array:
    return linalg.adjoint(m, m.numbers(spectra.thin_svd(m, a)[2])[-count:])


def _eigenvector(m: Arithmetic, a: Array, value: Num, hint: Array) -> Array:
    """As LAPACK documents it: of length 1, with its largest entry real. The hint says which that is, and its sign."""
    vector = _null_space(m, a - m.eye(len(a)) * value, 1)[:, 0]
    place = np.argmax(np.where(m.imag(hint) == 0, abs(hint), 0 * abs(hint)))
    return numbers(m, vector * m.sign(hint[place] * m.conj(vector[place])))


def _eig(m: Arithmetic, step: Step, a: Array, hints: Array, *of_vectors: Array) -> list[Array]:
    values = _ordered_like(m, a, hints)
    if of_vectors:
        _require_apart(m, step, values)
    sides = [(linalg.adjoint(m, a), m.conj(values))] * step.params["compute_left_eigenvectors"]
    sides += [(a, values)] * step.params["compute_right_eigenvectors"]
    vectors = (
        np.stack([_eigenvector(m, matrix, *pair) for pair in zip(own, hint.T, strict=True)], 1)
        for (matrix, own), hint in zip(sides, of_vectors, strict=True)
    )
    return [values, *vectors]


def _standard_turn(m: Arithmetic, block: Array) -> Array:
    """The least rotation that makes the diagonal of a real 2 by 2 block equal, as LAPACK leaves it."""
    across, apart = block[0, 1] + block[1, 0], block[1, 1] - block[0, 0]
    if abs(across) <= noise_in(m, block):
        raise OracleGaveUp("the vectors of schur are not unique, as a block of its form is a rotation")
    angle = m.atan(apart / across) / 2
    return m.numbers(np.array([[m.cos(angle), -m.sin(angle)], [m.sin(angle), m.cos(angle)]]))


def _schur(m: Arithmetic, step: Step, a: Array, form: Array, hint: Array) -> list[Array]:
    """Split off one eigenvalue after another, or from a real matrix a conjugate pair, in the order of JAX's form."""
    _require_apart(m, step, m.numbers(spectra.eigenvalues(m, a)))
    is_real, rest, columns, start = not step.operands[0].is_complex, m.eye(len(a)), [], 0
    while start < len(a):
        end = start + 1 + bool(start + 1 < len(a) and form[start + 1, start] != 0)
        part = m.matrix_product(m.matrix_product(linalg.adjoint(m, rest), a), rest)
        values = _ordered_like(m, part, spectra.eigenvalues(m, form[start:end, start:end]))
        if is_real and (abs(m.imag(values[0])) > noise_in(m, a)) != (len(values) == 2):
            raise OracleGaveUp("rounding decides whether two eigenvalues of schur are real")
        vanishing = m.eye(len(part))
        for value in values:
            vanishing = m.matrix_product(vanishing, part - m.eye(len(part)) * value)
        space = _null_space(m, numbers(m, m.real(vanishing)) if is_real else vanishing, len(values))
        basis, rest = m.matrix_product(rest, space), m.matrix_product(rest, householder(m, space)[0][:, len(values) :])
        basis = m.matrix_product(basis, turn_towards(m, basis, hint[:, start:end]))
        if len(values) == 2:
            basis = m.matrix_product(basis, _standard_turn(m, m.matrix_product(m.matrix_product(basis.T, a), basis)))
        columns.append(basis)
        start = end
    vectors = np.concatenate(columns, 1)
    whole = m.matrix_product(m.matrix_product(linalg.adjoint(m, vectors), a), vectors)
    return [np.where(np.tri(len(a), k=-1, dtype=bool) & (form == 0), m.numbers(0), whole), vectors]


def _lacks_vectors(step: Step) -> str | None:
    return None if step.params["compute_schur_vectors"] else "schur without its vectors"


RULES = {"eig": factorisation(_eig), "schur": factorisation(_schur, _lacks_vectors)}
