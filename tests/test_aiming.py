"""Inputs that are aimed at a program's own edges, and at the corners that random data never has."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from fuzzer.drawing.corners import with_corners
from fuzzer.drawing.edges import compared_constants, edges_of
from fuzzer.execution.jaxprs import Listing, listed
from fuzzer.ops.catalogue import find_op
from strategies.values import Recipe
from tests.calls import case_of


@pytest.mark.newest
def test_branch_points_come_from_the_jaxpr(checker):
    program = case_of("jax.nn.relu6", [1.0], {}, dtype="float32").program
    assert compared_constants(checker.runners.listing(program, "cpu")) == [6]


def edges(function, count=1):
    lanes = [Recipe("mixed", seed).expand("float32", (512,)) for seed in range(count)]
    listing = Listing.read(listed(jax.make_jaxpr(function)(*lanes)))
    return edges_of(listing, lanes, range(count), np.random.default_rng(0))[0]


@pytest.mark.parametrize(
    ("function", "place"),
    [
        (lambda x: jnp.where(3 * x * x + 1 < 7.75, x, 0), 1.5),
        (lambda x: jnp.clip(jnp.log(x), max=2.0), np.e**2),
        (lambda x: jnp.sqrt(x * x + 1), 2.0**64),
        (lambda x: 1 / (x * x), 2.0**-63),
        (lambda x: jnp.exp(x) - 5, np.log(5)),
    ],
    ids=["a branch on a formula", "a clamp", "overflow", "underflow", "cancellation"],
)
def test_an_edge_is_solved_for_to_the_last_bit(function, place):
    pairs = abs(edges(function)[0]).astype(np.float32).reshape(-1, 2)
    near = pairs[np.isclose(pairs[:, 0], place, rtol=1e-6, atol=0)]
    assert len(near)
    assert np.array_equal(np.nextafter(near.min(1), np.float32(np.inf)), near.max(1))


def test_a_branch_on_two_operands_is_met_on_both_sides():
    x, y = (each.astype(np.float32).reshape(-1, 2) for each in edges(lambda x, y: jnp.where(x > 3 * y, x, y), 2))
    with np.errstate(over="ignore"):
        assert np.count_nonzero(np.diff(x > 3 * y)) > 50


def test_a_stack_of_matrices_has_each_corner():
    dense = Recipe("dense").expand("float32", (200, 4, 4))
    operand, rng = find_op("jnp.linalg.det").operand("a"), np.random.default_rng(0)
    a = with_corners(operand, dense, 1, rng, only_finite=True).astype(float)
    largest, changed = abs(a).max((1, 2)), (a != dense).sum((1, 2))
    assert np.isfinite(a).all()
    assert np.any(~a.any(1)), "a column of zeros"
    assert np.any((a[:, 0, 0] == 0) & (changed == 1)), "a zero pivot"
    assert np.any((changed == 1) & (largest > 1e18)), "one special value"
    assert np.any((changed == 16) & (largest > 1e37))
    assert np.any((changed == 16) & (largest < 1e-30))
    assert np.array_equal(with_corners(operand, dense, 0, rng, only_finite=True), dense)
