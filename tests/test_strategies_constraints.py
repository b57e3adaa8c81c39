"""Constrained arrays, held to definitions that share no code with them."""

import numpy as np
import pytest
from hypothesis.errors import InvalidArgument
from scipy.special import logsumexp

import strategies as s
from strategies.constraints import constrained
from tests.drawing import samples


def is_factor(x):
    return not np.triu(x, 1).any() and (np.diag(x) > 0).all()


def is_positive_definite(x):
    return (x == x.T).all() and is_factor(np.linalg.cholesky(x / abs(x).max()))


def has_unit_norm(x, u):
    return np.all(abs(np.linalg.norm(x, axis=-1) - 1) <= u)


DEFINITIONS = {
    "simplex": lambda x, u: x.min() >= 0 and abs(x.sum() - 1) <= u,
    "log-simplex": lambda x, u: abs(logsumexp(x)) <= 3 * u,
    "one-hot": lambda x, u: sorted(x) == [0] * (len(x) - 1) + [1],
    "signs": lambda x, u: set(x) <= {-1, 1},
    "unit-norm": has_unit_norm,
    "zero-sum": lambda x, u: abs((x / 8).sum()) <= u * abs(x / 8).sum(),
    "sorted": lambda x, u: (x[1:] > x[:-1]).all(),
    "positive-definite": lambda x, u: is_positive_definite(x),
    "correlation": lambda x, u: is_positive_definite(x) and (np.diag(x) == 1).all(),
    "cholesky": lambda x, u: is_factor(x),
    "correlation-cholesky": lambda x, u: is_factor(x) and has_unit_norm(x, u),
}


@pytest.mark.parametrize("dtype", s.REAL_DTYPES)
@pytest.mark.parametrize("name", s.CONSTRAINTS)
def test_every_family_is_moved_onto_the_set_and_then_stays(name, dtype):
    slack, seen = 2 * s.format_of(dtype).unit_roundoff + 2e-15, set()
    for seed, family in enumerate(s.FAMILIES):
        x = constrained(s.Recipe(family, seed, 3, 0.9).expand(dtype, (2, *(5,) * s.CONSTRAINTS[name].rank)), name)
        assert x.dtype == dtype and all(DEFINITIONS[name](member, slack) for member in x.astype(float)), family
        assert constrained(x, name).tobytes() == x.tobytes()
        seen.add(x.tobytes())
    assert len(seen) > len(s.FAMILIES) / 2


@pytest.mark.parametrize(
    ("name", "dtype", "shape", "domain"),
    [
        ("simplex", "float32", (6,), s.Domain(0, 1, open=True)),
        ("simplex", "float32", (4,), s.Domain(0.1, 0.5)),
        ("sorted", "bfloat16", (300,), s.Domain(0, 1)),
        ("unit-norm", "float32", (3,), s.POSITIVE),
        ("positive-definite", "float32", (3, 3), s.Domain(-0.5, 0.5)),
    ],
)
def test_a_range_holds_too(name, dtype, shape, domain):
    for x in samples(s.constrained_arrays(name, dtype, shape, domain=domain), 10):
        wide = x.astype(float)
        assert domain.contains(wide).all() and DEFINITIONS[name](wide, 2.01 * s.format_of(dtype).unit_roundoff)


def test_sorted_values_tie_only_where_there_are_too_few():
    assert constrained(np.int32([2, 2, 2, 2]), "sorted", s.Domain(0, 3, whole=True)).tolist() == [0, 1, 2, 3]
    crowded = constrained(np.int32([2, 0, 1, 2, 2]), "sorted", s.Domain(0, 2, whole=True)).tolist()
    assert crowded == sorted(crowded) and set(crowded) <= {0, 1, 2}


@pytest.mark.parametrize("domain", [s.REALS, s.Domain(0, 1), s.Domain(1, 1.02)])
def test_ordered_arrays_rise_strictly(domain):
    for drawn in samples(s.ordered_arrays(3, "bfloat16", (20,), domain=domain), 25):
        low, value, high = wide = np.array(drawn).astype(float)
        assert np.all((low < value) & (value < high)) and domain.contains(wide).all()


@pytest.mark.parametrize(
    "make",
    [
        lambda: s.constrained_arrays("convex"),
        lambda: s.constrained_arrays("simplex", "complex64"),
        lambda: s.constrained_arrays("cholesky", shape=(2, 3)),
        lambda: s.constrained_arrays("simplex", shape=(3,), domain=s.Domain(2, 3)),
        lambda: s.ordered_arrays(1),
        lambda: s.ordered_arrays(3, "bfloat16", domain=s.Domain(1, 1.01)),
    ],
)
def test_what_cannot_be_drawn_is_refused(make):
    with pytest.raises(InvalidArgument):
        samples(make(), 1)
