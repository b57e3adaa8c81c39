"""The mutation benchmark's edits do what they say, and its wrapper does nothing else."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from benchmarks.mutants.edits import EDITS
from benchmarks.mutants.mutant import KINDS, Mutant
from benchmarks.mutants.rewriting import mutated, sites_of
from benchmarks.mutants.screening import EQUAL, why_dropped
from fuzzer.drawing.edges import compared_constants
from fuzzer.execution.cases import case_for
from fuzzer.execution.jaxprs import Listing, listed
from fuzzer.targets.catalogued import catalogued

X = np.float32([-2.5, 1e-9, 0.3, 7])


def test_every_kind_has_an_edit():
    assert tuple(EDITS) == KINDS


@pytest.mark.parametrize(
    ("op", "edit", "expected"),
    [
        (jnp.deg2rad, ("constant", "mul", 0, 1e-3), np.deg2rad(X) * 1.001),
        (jax.nn.relu6, ("threshold", "min", 0, 0.1), np.clip(X, 0, 6.6)),
        (jax.nn.relu6, ("guard", "max", 0, 0), np.minimum(X, 6)),
        (jnp.expm1, ("formula", "expm1", 0, 0), np.exp(X) - 1),
        (jnp.square, ("narrowing", "square", 0, 0), X.astype(jnp.bfloat16) ** 2),
    ],
)
def test_an_edit_changes_the_value_as_it_says(op, edit, expected):
    assert edit[1:3] in [site[:2] for site in sites_of(op, [X], edit[0], None)]
    np.testing.assert_allclose(mutated(op, 0, *edit)(X), expected.astype("float32"), rtol=1e-6)


def test_a_wrong_axis_needs_its_layout():
    x, f = np.arange(9, dtype="float32").reshape(3, 3), mutated(jnp.sum, 0, "axis", "reduce_sum", 0, 1)
    assert f(x) == x.sum()
    np.testing.assert_array_equal(jax.vmap(f)(x), x.sum(1))
    np.testing.assert_array_equal(jax.vmap(jax.jit(f), 1)(x), x.sum(1))


def test_a_derivative_mutant_keeps_the_value_and_transposes():
    f, x = mutated(jnp.arctan, 1, "constant", "add", 0, 0.5), np.float32(2)
    value, slope = jax.jit(jax.value_and_grad(f))(x)
    assert (value, slope) == (jnp.arctan(x), pytest.approx(1 / 5.5))


def test_the_jaxpr_shows_a_shifted_threshold():
    f = mutated(jax.nn.relu6, 0, "threshold", "min", 0, 0.5)
    assert compared_constants(Listing.read(listed(jax.make_jaxpr(f)(X)))) == [9]


@pytest.mark.parametrize("order", [0, 1])
@pytest.mark.parametrize(("number", "amount"), [(99, 0), (0, None)], ids=["no site", "control"])
def test_the_wrapper_alone_changes_nothing(order, number, amount):
    def op(x, y, n):
        return x**y * n

    def value_and_slope(f):
        # The derivative in y is NaN at a negative x, and must play no part.
        return jax.jit(jax.vmap(jax.value_and_grad(f), (0, None, None)))(X, np.float32(2), np.int32(3))

    wrapped = mutated(op, order, "narrowing", "mul", number, amount)
    np.testing.assert_array_equal(value_and_slope(wrapped), value_and_slope(op))


def test_eager_calls_are_traced_once():
    traces = []
    f = mutated(lambda x: traces.append(x) or x * 2, 0, "constant", "mul", 0, 0.5)
    assert [f(np.float32(x)) for x in (1, 2)] == [3, 6]
    assert len(traces) == 1


@pytest.mark.parametrize(("dtype", "reason"), [(None, None), ("float64", EQUAL)])
def test_screening_keeps_only_a_fault(checker, dtype, reason):
    probe = case_for(catalogued("jnp.log1p"), [np.ones(64, "float32")], {}).program
    assert why_dropped(checker, Mutant("jax.numpy.log1p", 0, "formula", "log1p", 0, 0, dtype), probe) == reason
