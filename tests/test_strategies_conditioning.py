"""Data has the conditioning that was asked for, measured on the stored values without rounding."""

import math
from fractions import Fraction

import flint
import numpy as np
import pytest

from strategies import (
    COMPLEX_DTYPES,
    FORMATS,
    SPECTRA,
    STRUCTURES,
    Recipe,
    ill_conditioned_dots,
    ill_conditioned_sums,
    matrices,
    max_level,
    offset_vectors,
)
from strategies.formats import widen
from strategies.matrices import SQUARE_ONLY
from tests.drawing import samples

UNCONDITIONED = ("integers", "repeated-eigenvalues", "rank-deficient")
CONDITIONED = [name for name in STRUCTURES if name not in UNCONDITIONED]


@pytest.fixture(autouse=True)
def _wide_balls():
    with flint.ctx.workprec(512):
        yield


def levels_of(dtype):
    return sorted({0, max_level(dtype) // 2, max_level(dtype)})


def balls(x):
    return [flint.acb(complex(z)) for z in widen(x)]


def sum_condition(terms):
    return float(sum(map(abs, terms)) / abs(sum(terms)))


def offset_condition(x):
    terms = balls(x)
    mean = sum(terms) / len(terms)
    return float(abs(mean) / (sum(abs(z - mean) * abs(z - mean) for z in terms) / len(terms)).sqrt())


def ball_matrix(a):
    return flint.acb_mat(widen(a).astype(complex).tolist())


def matrix_condition(a):
    """A largest singular value survives rounding, so only the inverse needs many bits."""
    tall = ball_matrix(a if a.shape[0] >= a.shape[1] else a.T)
    gram = tall.conjugate().transpose() * tall
    return math.sqrt(math.prod(np.linalg.norm(np.array(x.tolist(), complex), 2) for x in (gram, gram.inv())))


def is_positive_definite(a):
    minors = (ball_matrix(a[:k, :k]).det().real for k in range(1, len(a) + 1))
    return np.array_equal(widen(a), widen(a).conj().T) and all(minor > 0 for minor in minors)


def exact_rank(a):
    """The real form of a complex matrix has twice its rank."""
    a = widen(a)
    rows = np.block([[a.real, -a.imag], [a.imag, a.real]])
    return flint.fmpq_mat([[flint.fmpq(*x.as_integer_ratio()) for x in row] for row in rows]).rank() // 2


@pytest.mark.parametrize("n", [2, 3, 4, None, 513])
@pytest.mark.parametrize("dtype", FORMATS)
def test_vectors_have_their_level(dtype, n):
    for level in levels_of(dtype):
        for x in samples(ill_conditioned_sums(dtype, n, level=level), 3):
            assert x.dtype.name == dtype
            assert len(x) == n or (n is None and 3 <= len(x) <= 64)
            assert sum_condition(balls(x)) == pytest.approx(10**level, rel=0.25)
        for x, y in samples(ill_conditioned_dots(dtype, n, level=level), 3):
            assert x.dtype.name == y.dtype.name == dtype
            products = [a * b for a, b in zip(balls(x), balls(y), strict=True)]
            assert sum_condition(products) == pytest.approx(10**level, rel=0.25)
        for x in samples(offset_vectors(dtype, n, level=level), 3):
            assert x.dtype.name == dtype
            assert 0.5 < offset_condition(x) / 10**level < 2.5


@pytest.mark.parametrize("dtype", ["float8_e4m3fn", "float16"])
def test_a_long_cancelling_sum_does_not_overflow(dtype):
    (x,) = samples(ill_conditioned_sums(dtype, 500_000, level=1), 1)
    assert math.fsum(abs(widen(x))) / abs(math.fsum(widen(x))) == pytest.approx(10, rel=0.1)


@pytest.mark.parametrize("dtype", COMPLEX_DTYPES)
@pytest.mark.parametrize("strategy", [ill_conditioned_sums, ill_conditioned_dots, offset_vectors, matrices])
def test_complex_data_leaves_the_real_axis(strategy, dtype):
    assert all(np.imag(x).any() for x in samples(strategy(dtype), 5))


@pytest.mark.parametrize("dtype", FORMATS)
def test_recipes_have_their_level_up_to_the_dtypes_limit(dtype):
    for level in (1, 2, 5, 15):
        expected = 10 ** min(level, max_level(dtype))
        terms = list(map(Fraction, widen(Recipe("cancelling", level, level).expand(dtype, (40,))).real))
        assert sum(map(abs, terms)) / abs(sum(terms)) == pytest.approx(expected, rel=0.1)
        assert 0.5 < offset_condition(Recipe("offset", level, level).expand(dtype, (40,))) / expected < 2


@pytest.mark.parametrize("structure", CONDITIONED)
@pytest.mark.parametrize("dtype", FORMATS)
def test_matrices_have_their_level(dtype, structure):
    for shape in [None] if structure in SQUARE_ONLY else [None, (7, 2), (3, 6)]:
        for level in levels_of(dtype):
            # Only at the highest level does rounding reach the smallest singular value.
            slack = 1.5 if level == max_level(dtype) or FORMATS[dtype].bits == 8 else 1.05
            for a in samples(matrices(dtype, shape, level=level, structures=[structure]), 3):
                assert a.dtype.name == dtype
                assert a.shape == (shape or (len(a), len(a)))
                assert 1 / slack < matrix_condition(a) / 10**level < slack


@pytest.mark.parametrize("spectrum", SPECTRA)
def test_every_spectrum_has_the_level_in_every_structure(spectrum):
    for structure in CONDITIONED:
        for a in samples(matrices("float64", 5, level=12, structures=[structure], spectra=[spectrum]), 2):
            assert matrix_condition(a) == pytest.approx(1e12, rel=0.01)


@pytest.mark.parametrize(
    ("spectrum", "expected"),
    [
        ("geometric", [1, 0.1, 0.01, 0.001]),
        ("arithmetic", [1, 0.667, 0.334, 0.001]),
        ("one-small", [1, 1, 1, 0.001]),
        ("one-large", [1, 0.001, 0.001, 0.001]),
    ],
)
def test_fixed_spectra(spectrum, expected):
    for a in samples(matrices("complex128", (6, 4), level=3, spectra=[spectrum]), 3):
        np.testing.assert_allclose(np.linalg.svd(a, compute_uv=False), expected, rtol=1e-9)


@pytest.mark.parametrize(("spectrum", "median"), [("log-random", 0.01), ("random", 0.5)])
def test_random_spectra(spectrum, median):
    (a,) = samples(matrices("float64", 100, level=4, spectra=[spectrum]), 1)
    assert 0.4 < np.median(np.linalg.svd(a, compute_uv=False)) / median < 2.5


def has_repeated_eigenvalues(a):
    wide = widen(a)
    return is_positive_definite(a) and any(exact_rank(wide - k * np.eye(len(a))) <= 1 for k in range(1, 5))


PROPERTIES = {
    "diagonal": lambda a: np.array_equal(a, np.diag(a.diagonal())),
    "spd": is_positive_definite,
    "symmetric": lambda a: np.array_equal(a, a.conj().T),
    "upper": lambda a: np.array_equal(a, np.triu(a)),
    "lower": lambda a: np.array_equal(a, np.tril(a)),
    "row-scaled": lambda a: np.linalg.cond(a / np.linalg.norm(a, axis=1, keepdims=True)) < 1.5,
    "near-rank-one": lambda a: np.linalg.svd(a, compute_uv=False)[1] < 1.5,
    "integers": lambda a: np.array_equal(a, a.round()),
    "repeated-eigenvalues": has_repeated_eigenvalues,
    "rank-deficient": lambda a: exact_rank(a) < min(a.shape),
}


@pytest.mark.parametrize("structure", PROPERTIES)
@pytest.mark.parametrize("dtype", FORMATS)
def test_structure_survives_rounding(dtype, structure):
    for a in samples(matrices(dtype, level=max_level(dtype), structures=[structure]), 12):
        assert PROPERTIES[structure](widen(a)), a


@pytest.mark.parametrize("shape", [(9, 5), (5, 9), (1, 1)])
@pytest.mark.parametrize("dtype", ["float32", "float8_e5m2"])
def test_rectangular_matrices_are_rank_deficient(dtype, shape):
    for a in samples(matrices(dtype, shape, structures=["rank-deficient"]), 10):
        assert exact_rank(a) < min(shape)


@pytest.mark.parametrize("shape", [(0, 0), (0, 3), (1, 1), (1, 4), (4, 1)])
def test_degenerate_matrix_shapes(shape):
    for name in STRUCTURES:
        if shape[0] == shape[1] or name not in SQUARE_ONLY:
            for a in samples(matrices("complex64", shape, level=3, structures=[name]), 2):
                assert a.shape == shape
                assert np.isfinite(a).all()
