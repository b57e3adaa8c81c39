"""The value families reach the regions where numerical code goes wrong, and keep to their domains."""

import math

import numpy as np
import pytest

from strategies import (
    COMPLEX_DTYPES,
    COUNT,
    FAMILIES,
    FINITE_FAMILIES,
    FLOAT8_DTYPES,
    FORMATS,
    NON_NEGATIVE,
    POSITIVE,
    PROBABILITY,
    REAL_DTYPES,
    Domain,
    Recipe,
    arrays,
    dtypes,
    shapes,
)
from strategies.formats import real_parts, widen
from tests.drawing import samples

REAL = REAL_DTYPES + FLOAT8_DTYPES


def values(family, dtype, n=4000, **recipe):
    return real_parts(Recipe(family, **recipe).expand(dtype, (n,)))


@pytest.mark.parametrize("dtype", FORMATS)
def test_every_family_fills_any_shape_repeatably(dtype):
    for family in FAMILIES:
        for shape in [(), (0,), (2, 0), (1,), (2,), (3, 1, 40)]:
            recipe = Recipe(family, 7, level=15, scale=1, planted=(0.0,))
            x = recipe.expand(dtype, shape)
            assert isinstance(x, np.ndarray)
            assert (x.dtype.name, x.shape) == (dtype, shape)
            assert x.tobytes() == recipe.expand(dtype, shape).tobytes()


@pytest.mark.parametrize("dtype", FORMATS)
def test_finite_families_are_finite(dtype):
    for family in FINITE_FAMILIES:
        assert np.isfinite(values(family, dtype, 20_000, level=1, scale=1)).all(), family


@pytest.mark.parametrize("dtype", REAL)
def test_exponents_reach_every_binade(dtype):
    fmt, x = FORMATS[dtype], values("exponents", dtype, 50_000)
    assert set(np.frexp(x)[1]) == set(range(math.frexp(fmt.smallest_normal)[1], math.frexp(fmt.max)[1] + 1))
    assert 0.45 < np.mean(x < 0) < 0.55


@pytest.mark.parametrize("dtype", REAL_DTYPES)
@pytest.mark.parametrize("family", ["unit", "dense", "ordinary"])
def test_log_uniform_families_fill_their_range_evenly(family, dtype):
    low, high = {"unit": (0.5, 2), "dense": (0.01, 100), "ordinary": FORMATS[dtype].ordinary}[family]
    position = np.log(abs(values(family, dtype)) / low) / math.log(high / low)
    np.testing.assert_allclose(np.quantile(position, np.linspace(0, 1, 9)), np.linspace(0, 1, 9), atol=0.03)


@pytest.mark.parametrize("dtype", REAL_DTYPES)
def test_small_integers_halves_and_their_neighbours(dtype):
    assert set(values("integers", dtype)) == set(range(-4, 5))
    assert set(values("halves", dtype)) >= {k / 2 for k in range(-20, 21)}
    near = values("near-integers", dtype)
    for point in (0, 1, -2, 0.5, math.pi / 2):
        gaps = abs(near - point)
        assert gaps[gaps > 0].min() < 16 * FORMATS[dtype].unit_roundoff, point


@pytest.mark.parametrize("dtype", REAL)
def test_edges_reach_the_first_and_last_binades(dtype):
    fmt, x = FORMATS[dtype], values("edges", dtype)
    assert {fmt.max, -fmt.max, fmt.smallest_normal, -fmt.smallest_normal} <= set(x)
    assert np.any((fmt.max / 2 < x) & (x < fmt.max))
    assert np.any((fmt.smallest_normal < x) & (x < 2 * fmt.smallest_normal))


@pytest.mark.parametrize("dtype", REAL_DTYPES)
def test_thresholds_lie_close_on_both_sides(dtype):
    largest, x = FORMATS[dtype].max, values("thresholds", dtype)
    for point in (math.log(largest), math.sqrt(largest), math.sqrt(math.log(largest))):
        for ratio in (x / point, -x / point):
            assert np.any((ratio > 0.98) & (ratio < 1))
            assert np.any((ratio > 1) & (ratio < 1.02))


@pytest.mark.parametrize("dtype", REAL)
def test_subnormal_and_non_finite_values(dtype):
    fmt, small, special = FORMATS[dtype], abs(values("subnormal", dtype)), values("non-finite", dtype)
    assert small.min() == fmt.smallest_subnormal
    assert small.max() <= fmt.smallest_normal
    assert np.isnan(special).any()
    assert set(np.signbit(special[special == 0])) == {True, False}
    assert ({math.inf, -math.inf} <= set(special)) == fmt.has_infinity


@pytest.mark.parametrize("dtype", REAL)
def test_scaled_values_share_one_scale_out_to_the_ends_of_the_range(dtype):
    fmt = FORMATS[dtype]
    small, large = (abs(values("scaled", dtype, scale=scale)) for scale in (-1, 1))
    assert fmt.smallest_normal <= small.min() < small.max() <= 16 * fmt.smallest_normal
    assert fmt.max / 64 <= large.min() < large.max() <= fmt.max


@pytest.mark.parametrize("dtype", COMPLEX_DTYPES)
def test_complex_parts_are_scaled_apart(dtype):
    z = widen(Recipe("exponents").expand(dtype, (200,)))
    gap = np.log10(abs(z.real)) - np.log10(abs(z.imag))
    assert gap.min() < -30 < 30 < gap.max()


def test_ties_and_planted_values():
    assert len(set(values("constant", "float32"))) == 1
    assert np.any(values("integers", "float32", 50, seed=1) == values("integers", "float32", 50, seed=2))
    assert {0, 7} <= set(values("unit", "float32", planted=(0.0, 7.0)))


@pytest.mark.parametrize("family", sorted(set(FAMILIES) - {"constant"}))
def test_rows_differ(family):
    rows = Recipe(family, level=3).expand("float32", (8, 32))
    assert len({row.tobytes() for row in rows}) == 8


def test_default_arrays_are_dense_near_one_and_reach_the_extremes():
    x = abs(np.concatenate([real_parts(x) for x in samples(arrays("float32", (50,)), 300)]))
    assert np.mean((x > 0.01) & (x < 100)) > 0.4
    assert (x == 0).any()
    assert x[x > 0].min() < 1e-37 < 1e38 < x.max() < math.inf


def test_arrays_take_strategies_iterators_and_one_length():
    drawn = samples(arrays(dtypes(), shapes(max_size=20), families=iter(["unit"])), 60)
    assert {x.dtype.name for x in drawn} == {*REAL_DTYPES, *COMPLEX_DTYPES}
    assert max(x.size for x in drawn) <= 20
    assert {x.shape for x in samples(arrays("float32", 5), 3)} == {(5,)}


DOMAINS = [
    POSITIVE,
    NON_NEGATIVE,
    PROBABILITY,
    COUNT,
    Domain(-1, 1, open=True),
    Domain(1),
    Domain(300, open=True),
    Domain(high=-256, open=True),
    Domain(1.5, whole=True),
    Domain(2, 9, whole=True),
    Domain(1.8, 2.4, whole=True),
]


@pytest.mark.parametrize("domain", DOMAINS, ids=repr)
@pytest.mark.parametrize("dtype", REAL)
def test_stored_values_lie_in_their_domain(dtype, domain):
    for family in FAMILIES:
        x = widen(Recipe(family, level=2).expand(dtype, (300,), domain))
        assert np.all(domain.contains(x) | np.isnan(x)), family
        assert family == "non-finite" or np.isfinite(x).all(), family


def test_folding_crowds_both_ends_of_an_interval():
    x = widen(Recipe("ordinary").expand("float32", (500,), Domain(0, 1, open=True)))
    assert x.min() < 1e-5
    assert x.max() > 1 - 1e-5
