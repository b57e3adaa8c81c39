"""Matrices with a prescribed 2-norm condition number, spectrum and structure."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np
from hypothesis import strategies as st
from hypothesis.errors import InvalidArgument
from numpy.random import Generator
from numpy.typing import DTypeLike

from strategies.conditioning import draw_level, seeds
from strategies.formats import Array, FloatFormat, format_of, widen
from strategies.shapes import Shape, checked_shape

# The six modes of LAPACK's test generator xLATM1, as fractions of the way from 1 down to 1/condition.
# Its "random" mode has no set condition number; here both ends are pinned, so that all six have one.
SPECTRA: dict[str, Callable[[Generator, int, float], Array]] = {
    "geometric": lambda rng, n, condition: condition ** -np.linspace(0, 1, n),
    "arithmetic": lambda rng, n, condition: np.linspace(1, 1 / condition, n),
    "one-small": lambda rng, n, condition: np.ones(n),
    "one-large": lambda rng, n, condition: np.full(n, 1 / condition),
    "log-random": lambda rng, n, condition: condition ** -rng.random(n),
    "random": lambda rng, n, condition: rng.uniform(1 / condition, 1, n),
}


@dataclass(frozen=True)
class _Parts:
    """What the structures are built from. Each gives a `stack` of matrices, which share the spectrum."""

    rng: Generator
    rows: int
    columns: int
    spectrum: Array
    is_complex: bool
    stack: Shape

    def gaussian(self, *shape: int) -> Array:
        real = self.rng.standard_normal(self.stack + shape)
        return real + 1j * self.rng.standard_normal(self.stack + shape) if self.is_complex else real

    def integers(self, *shape: int) -> Array:
        return np.asarray(np.round(2 * self.gaussian(*shape)) + 0.0)

    def orthonormal(self, rows: int) -> Array:
        return np.asarray(np.linalg.qr(self.gaussian(rows, len(self.spectrum)))[0])

    def general(self) -> Array:
        return np.asarray(self.orthonormal(self.rows) * self.spectrum @ self.orthonormal(self.columns).mT)

    def hermitian(self, eigenvalues: Array) -> Array:
        basis = self.orthonormal(self.rows)
        product = basis * eigenvalues @ basis.conj().mT
        return np.asarray((product + product.conj().mT) / 2)

    def upper(self) -> Array:
        return np.asarray(np.linalg.qr(self.general(), mode="r"))

    def row_scaled(self) -> Array:
        """The spare rows of a tall matrix are small, or they would make up for the small ones above."""
        scaled = self.spectrum[:, None] * self.orthonormal(self.columns).mT
        if self.rows <= self.columns:
            return np.asarray(scaled)
        spare = self.orthonormal(self.rows)[..., self.columns :, :] * self.spectrum[-1] / 4
        return np.concatenate([scaled, spare], axis=-2)

    def varied(self, matrix: Array) -> Array:
        """For a structure that has nothing random in it: multiples, so that the members of a stack differ."""
        return np.asarray(matrix * self.rng.uniform(0.5, 1, (*self.stack, 1, 1))) if self.stack else matrix

    def diagonal(self) -> Array:
        return self.varied(np.eye(self.rows, self.columns) * np.resize(self.spectrum, self.columns))

    def near_rank_one(self) -> Array:
        """A large constant plus a small diagonal. All its singular values but the first are 1."""
        short, long = sorted((self.rows, self.columns))
        # The square of the first is 1 + short * (long * constant**2 + 2 * constant).
        constant = (np.sqrt(1 + long / short * (self.spectrum[-1] ** -2 - 1)) - 1) / long
        return self.varied(constant + np.eye(self.rows, self.columns))

    def rank_deficient(self) -> Array:
        """Small integers, so that rounding keeps the rank."""
        rank = max(len(self.spectrum) - (1 if self.rng.random() < 0.75 else 2), 0)
        if self.rng.random() < 0.3:
            diagonal = np.where(
                np.arange(self.columns) < rank, self.rng.integers(1, 5, (*self.stack, 1, self.columns)), 0
            )
            return np.asarray(np.eye(self.rows, self.columns) * diagonal)
        return np.asarray(self.integers(self.rows, rank) @ self.integers(rank, self.columns))

    def repeated_eigenvalues(self) -> Array:
        """Positive definite, with at most two distinct eigenvalues, exactly."""
        vector = self.integers(self.rows, 1) * self.rng.integers(2)
        return np.asarray(vector @ vector.conj().mT + self.rng.integers(1, 5, (*self.stack, 1, 1)) * np.eye(self.rows))


STRUCTURES: dict[str, Callable[[_Parts], Array]] = {
    "general": _Parts.general,
    "diagonal": _Parts.diagonal,
    "spd": lambda parts: parts.hermitian(parts.spectrum),
    "symmetric": lambda parts: parts.hermitian(
        parts.spectrum * parts.rng.choice((-1, 1), (*parts.stack, 1, parts.rows))
    ),
    "upper": _Parts.upper,
    "lower": lambda parts: parts.upper().mT,
    "row-scaled": _Parts.row_scaled,
    "near-rank-one": _Parts.near_rank_one,
    # These three have no conditioning level.
    "integers": lambda parts: parts.integers(parts.rows, parts.columns),
    "repeated-eigenvalues": _Parts.repeated_eigenvalues,
    "rank-deficient": _Parts.rank_deficient,
}
SQUARE_ONLY = frozenset({"spd", "symmetric", "upper", "lower", "repeated-eigenvalues"})


def build_matrix(
    rng: Generator, shape: Shape, structure: str, level: float, spectrum: str, *, is_complex: bool
) -> Array:
    """A float64 or complex128 matrix with condition number 10**level, or with more than two axes a stack of them."""
    if 0 in shape:
        return np.zeros(shape)
    *stack, rows, columns = shape
    values = SPECTRA[spectrum](rng, min(rows, columns), 10.0**level)
    values[-1], values[0] = 10.0**-level, 1
    return STRUCTURES[structure](_Parts(rng, rows, columns, np.sort(values)[::-1], is_complex, tuple(stack)))


def _stored(matrix: Array, structure: str, fmt: FloatFormat) -> Array:
    """Round, and restore an exact structure whose integers were too large for a narrow format."""
    stored = fmt.round(matrix)
    if np.array_equal(widen(stored), matrix):
        return stored
    if structure == "rank-deficient":
        wide = stored if stored.shape[0] <= stored.shape[1] else stored.T
        wide[-1] = wide[0]
    elif structure == "repeated-eigenvalues":
        signs = np.sign(matrix[np.argmax(matrix.diagonal())])
        return fmt.round(np.outer(signs, signs) + np.eye(len(matrix)))
    return stored


def matrices(
    dtype: DTypeLike = "float32",
    shape: int | tuple[int, int] | None = None,
    *,
    level: int | None = None,
    structures: Iterable[str] = ("general",),
    spectra: Iterable[str] = tuple(SPECTRA),
) -> st.SearchStrategy[Array]:
    """Matrices with a 2-norm condition number of 10**level. Shrinks toward small and well-conditioned.

    Rounding into the dtype moves the smallest singular value by about the unit roundoff, so the highest level of a
    dtype is met only to within a small factor.

    >>> import numpy as np
    >>> from hypothesis import find
    >>> round(np.linalg.cond(find(matrices("float64", 4, level=3, structures=["spd"]), lambda a: True)))
    1000

    Args:
        dtype: real or complex.
        shape: (rows, columns), or one number for a square. By default it is square, with a side from 2 to 8.
        level: from 0 to `max_level(dtype)`. By default it is drawn.
        structures: names from `STRUCTURES`. "integers", "repeated-eigenvalues" and "rank-deficient" have no level.
        spectra: names from `SPECTRA`, which say how the singular values lie between the largest and the smallest.
    """
    fmt, structures, spectra = format_of(dtype), tuple(structures), tuple(spectra)
    if unknown := sorted(set(structures) - set(STRUCTURES)) + sorted(set(spectra) - set(SPECTRA)):
        raise InvalidArgument(f"unknown {unknown}; structures: {list(STRUCTURES)}, spectra: {list(SPECTRA)}")
    given = () if shape is None else checked_shape(shape)
    if shape is not None and len(given) not in (1, 2):
        raise InvalidArgument(f"a matrix has two axes, not the shape {shape}")
    if len(set(given)) > 1 and (square := SQUARE_ONLY.intersection(structures)):
        raise InvalidArgument(f"{sorted(square)} need a square shape, not {shape}")

    @st.composite
    def drawn_matrices(draw: st.DrawFn) -> Array:
        sides = given or (draw(st.integers(2, 8)),)
        structure, spectrum = draw(st.sampled_from(structures)), draw(st.sampled_from(spectra))
        chosen, rng = draw_level(draw, level, fmt), np.random.default_rng(draw(seeds))
        matrix = build_matrix(rng, (sides[0], sides[-1]), structure, chosen, spectrum, is_complex=fmt.is_complex)
        return _stored(matrix, structure, fmt)

    return drawn_matrices()
