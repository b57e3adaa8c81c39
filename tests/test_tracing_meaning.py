"""What a traced function is taken to mean, where plain agreement with JAX would not tell."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.extend.core import Primitive

from fuzzer.errors import UsageError
from fuzzer.graph import machine
from fuzzer.model import Spec
from fuzzer.oracle.arithmetic import HAS_EXTENDED, Float64, Precise
from fuzzer.oracle.numbers import OracleGaveUp, mp
from fuzzer.tracing import registry
from fuzzer.tracing.registry import register_reference
from fuzzer.tracing.trace import trace
from tests.test_tracing_rules import assert_close, check_sweeps, differences, traced_entry
from tests.tracing_table import KEY, TABLE, real, spd

pytestmark = pytest.mark.newest
X = np.array([0.5, -1.25, 2.0], np.float32)


def traced_at(function, *inputs):
    return trace(function, [Spec.of(x) for x in inputs], x64=any(x.dtype == np.float64 for x in inputs))


def exactly(function, *inputs):
    with mp.workprec(200):
        m = Precise()
        return traced_at(function, *inputs).evaluate(m, [m.load(x) for x in inputs])


def test_digits_that_the_formula_loses_are_kept():
    x = np.array(1e-20, np.float32)
    (y,) = exactly(lambda x: (1 - jnp.cos(x.astype("bfloat16"))) / x / x, x)
    assert abs(y[()] - 0.5) < 1e-15


def test_formats_are_those_that_the_inputs_pass_through():
    def names(function):
        return {fmt.name for fmt in traced_at(function, X).formats}

    assert names(lambda x: x * jnp.sqrt(jnp.float16(2))) == {"float32"}
    assert names(lambda x: lax.map(lambda y: y.astype("bfloat16").astype("float32"), x)) == {"float32", "bfloat16"}
    assert names(lambda x: lax.reduce_precision(x, 5, 10)) == {"float32", "float16"}


def test_only_rounded_constants_are_perturbed_and_equal_ones_together():
    weights = np.array([1, 0.3, 0.5], np.float32)
    traced = traced_at(lambda x: ((x + 0.1) + -0.1, 250_000 * x + 0.375, x * weights), X)
    assert [c.tolist() for c in traced.constants] == [float(np.float32(0.1)), weights.tolist()]
    m = Float64()
    got = traced.evaluate(m, [m.load(X)], [2 * m.load(c) for c in traced.constants])
    assert_close(got, [X, 250_000 * X + 0.375, X * (weights * [1.0, 2, 1])], 1e-12)


@pytest.mark.parametrize("wrap", [lambda f: f, jax.jit])
def test_a_literal_that_left_the_range_is_the_number_that_was_written(wrap):
    @wrap
    def function(x):
        return x / 70000, x * 0.0 + 1e-12, jnp.where(x > 0, -jnp.inf, x * -1e9)

    x = X.astype("float16")
    function(x)
    quotient, tiny, product = (y.astype(float) for y in exactly(function, x))
    np.testing.assert_allclose([quotient, tiny, product], [X / 70000, [1e-12] * 3, [-np.inf, 1.25e9, -np.inf]], 1e-6)


def test_stop_gradient_is_held_and_custom_rules_are_ignored():
    @jax.custom_jvp
    def square(x):
        return x * lax.stop_gradient(x)

    square.defjvp(lambda xs, ts: (square(*xs), 7 * ts[0]))
    traced, m = traced_at(lambda x: (x * lax.stop_gradient(x), square(x)), X), Float64()
    assert traced.holds and traced.has_custom_gradients
    assert_close(traced.pushforward(m, [m.load(X)], 0, np.ones(3)), [X, 2 * X], 1e-12)
    with mp.workprec(160):
        assert_close(differences(traced, [X], 0, np.ones(3)), [X, 2 * X], 1e-12)


@pytest.mark.parametrize("solve", [jnp.linalg.solve, lambda a, b: jax.scipy.sparse.linalg.cg(a, b, tol=1e-13)[0]])
def test_a_solve_moves_with_its_matrix(solve):
    a, b, tangent = spd(3), real(3), spd(3)
    traced, m = traced_at(solve, a, b), Float64()
    expected = [-np.linalg.solve(a, tangent @ np.linalg.solve(a, b))]
    assert_close(traced.pushforward(m, [a, b], 0, tangent), expected, 1e-10)
    with mp.workprec(160):
        assert_close(differences(traced, [a, b], 0, tangent), expected, 1e-10)


def test_a_branch_that_is_not_taken_has_no_slope():
    traced, m = traced_at(lambda x: jnp.where(x > 0, jnp.sqrt(x), 0), X), Float64()
    assert_close([traced.pullback(m, [m.load(X)], 0, [np.ones(3)])], [[0.5**0.5, 0, 0.125**0.5]], 1e-12)


def test_zeros_infinities_and_nan():
    def function(x):
        return [1 / -x, 1 / (x * -2), jnp.copysign(1, x), jnp.sort(x), x.argmax(), x.max(), x.astype("uint8"), x**0.5]

    x = np.array([0, np.nan, -0.0, np.inf, -np.inf, 3], np.float32)
    for got, expected in zip(exactly(function, x), jax.jit(function)(x), strict=True):
        np.testing.assert_allclose(got.astype(float), expected, 1e-6)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_a_uniform_sample_is_the_stored_one(dtype):
    def draw(data):
        return jax.random.uniform(jax.random.wrap_key_data(data), (50,), dtype, -0.3, 0.7)

    assert exactly(draw, KEY)[0].tolist() == np.asarray(jax.jit(draw)(KEY), float).tolist()
    assert not traced_at(draw, KEY).constants


def test_polynomials_give_way_to_definitions_but_not_to_a_namesake():
    @jax.jit
    def log_ndtr(x):
        return jax.scipy.special.log_ndtr(x) * (1 + 2.0**-20)

    x = np.array([-30, 0.75], np.float32)
    theirs, mine = exactly(lambda x: (jax.vmap(jax.scipy.special.log_ndtr)(x), log_ndtr(x)), x)
    with mp.workprec(200):
        expected = np.array([mp.log(mp.ncdf(float(point))) for point in x])
        assert max(abs(theirs / expected - 1)) < 1e-50
        assert max(abs(mine / expected - (1 + 2.0**-20))) < 1e-50


def test_repeated_eigenvalues_get_the_exact_basis_nearest_to_jax_s():
    a = np.ones((3, 3), np.float32) + np.eye(3, dtype=np.float32)
    values, vectors = exactly(jnp.linalg.eigh, a)
    assert_close([vectors], [jnp.linalg.eigh(a)[1]], 1e-5)
    with mp.workprec(200):
        assert abs((vectors * values) @ vectors.T - a).max() < 1e-50


def test_a_matrix_that_is_not_finite_has_no_factors():
    a = np.array([[1, np.inf], [0, 1]], np.float32)
    assert all(mp.isnan(x) for factor in exactly(jnp.linalg.svd, a) for x in factor.flat)


def test_the_observer_sees_each_step_s_line_and_may_change_results():
    def function(x):
        y = jnp.logaddexp(x, 1)
        return jnp.logaddexp(y, 1) + jnp.exp(x)

    seen, m = [], Float64()

    def observer(step, operands, results):
        seen.append(step)
        return [0 * results[0]] if step.source.line == first + 2 and step.primitive == "exp" else results

    first = function.__code__.co_firstlineno
    traced = traced_at(function, X)
    (y,) = traced.evaluate(m, [m.load(X)], observer=observer)
    assert_close([y], [np.maximum(np.logaddexp(X, 1), 1)], 1e-6)
    sources = [tuple(step.source) for step in seen if step.primitive == "log1p"]
    assert [(file, line) for file, line, _ in sources] == [(__file__, first + 1), (__file__, first + 2)]
    assert len({step.index for step in seen}) == len(seen)


@pytest.mark.skipif(not HAS_EXTENDED, reason="long double is float64 here")
# The oracle's sinpi multiplies by float64's pi.
@pytest.mark.parametrize("name", [name for name in TABLE if name != "half turns"])
def test_long_doubles_keep_their_digits_or_give_up(name):
    (traced, inputs), m = traced_entry(name), Float64(extended=True)
    try:
        got = traced.evaluate(m, [m.load(x) for x in inputs])
    except OracleGaveUp as error:
        assert "extended precision" in str(error)
        return
    with mp.workprec(100):
        for p, q in zip(got, traced.evaluate(Precise(), [Precise().load(x) for x in inputs]), strict=True):
            if q.dtype == object:
                high = p.astype(complex)
                assert np.all(abs(q - high - (p - high).astype(complex)) <= 1e-17 * (1 + np.max(abs(q), initial=0)))


@pytest.mark.parametrize(
    ("function", "cause"),
    [(lambda x: x if x[0] > 0 else -x, "cannot be traced.*TracerBool"), (lambda x: x.reshape(2), "raised.*reshape")],
)
def test_a_function_that_cannot_be_traced_is_refused(function, cause):
    before = jax.config.jax_enable_x64
    with pytest.raises(UsageError, match=cause):
        trace(function, [Spec.of(X)], x64=not before)
    assert jax.config.jax_enable_x64 == before


def sine_by_callback(x, scale=1):
    return jax.pure_callback(lambda y: np.sin(scale * np.asarray(y)), jax.typeof(x), x, vmap_method="expand_dims")


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (lambda x: lax.map(sine_by_callback, x), "pure_callback, at .*sine_by_callback"),
        (lambda x: x.astype("float8_e4m3fnuz").astype("float32"), "dtype float8_e4m3fnuz"),
        (lambda x: x.at[0].apply(jnp.sin), "scatter that applies a function"),
        (lambda x: lax.linalg.schur(jnp.diag(x), compute_schur_vectors=False)[0], "schur without its vectors"),
    ],
)
def test_what_has_no_rule_is_named(function, cause):
    assert traced_at(function, X).unsupported
    with pytest.raises(OracleGaveUp, match=cause):
        exactly(function, X)


def test_a_loop_that_only_rounding_ends_gives_up(monkeypatch):
    monkeypatch.setattr(machine, "MOST_ITERATIONS", 300)
    with pytest.raises(OracleGaveUp, match="while loop"):
        exactly(lambda x: lax.while_loop(lambda y: y > 0, lambda y: y / 2, x[0]), X)


@pytest.mark.parametrize("elementwise", [False, True])
def test_a_reference_for_a_function_holds_under_transforms(elementwise):
    callback = jax.custom_jvp(lambda x: sine_by_callback(x, 2))
    callback.defjvp(lambda xs, ts: (callback(*xs), 2 * jnp.cos(2 * xs[0]) * ts[0]))
    sine = register_reference(
        lambda x, y, shift: callback(x) + y * y + shift,
        lambda m, x, y, shift: m.sin(2 * x) + y * y + shift,
        elementwise=elementwise,
    )

    def function(x):
        rows = jax.vmap(lambda column: sine(column, x[0, 0], shift=3), 1)(x)
        return rows, jax.grad(lambda y: sine(y, y, shift=1) ** 2)(x[0, 1])

    x = np.stack([X, X / 3])
    assert_close(exactly(function, x), jax.jit(function)(x), 1e-5)
    check_sweeps(traced_at(function, x), [x.astype(float)])


def test_a_reference_for_a_primitive(monkeypatch):
    monkeypatch.setattr(registry, "PRIMITIVES", {})
    primitive = Primitive("scaled_norm")
    primitive.def_abstract_eval(lambda x, scale: x.update(shape=()))

    def function(x):
        return primitive.bind(x, scale=3)

    assert "scaled_norm" in traced_at(function, X).unsupported
    register_reference(primitive, lambda m, x, scale: scale * m.sqrt(m.sum(x * x)))
    assert_close(exactly(function, X), [3 * np.linalg.norm(X)], 1e-6)
    check_sweeps(traced_at(function, X), [X.astype(float)])
    register_reference("scaled_norm", lambda m, x, scale: x)
    with pytest.raises(UsageError, match="shapes"):
        exactly(function, X)


@pytest.mark.newest
@pytest.mark.skipif(not hasattr(lax, "dot_general_ext"), reason="this JAX lacks it")
def test_a_scaled_or_sparse_product_is_as_its_documentation_draws_it():
    def times_identity(size, **settings):
        return lambda x: lax.dot_general_ext(x, np.eye(size, dtype="float32"), (((1,), (0,)), ((), ())), **settings)

    sparsity = lax.StructuredSparsity(np.int32([[0, 2]]), 1, 4, stride=2, dimension=1)
    (dense,) = exactly(times_identity(8, lhs_sparsity=sparsity), np.float32([[7, 9]]))
    assert dense.tolist() == [[7, 0, 0, 0, 0, 9, 0, 0]]
    scales = np.float32([[1, 2, 3, 4]])
    scaling = lax.BlockScaling(scales, np.ones_like(scales), block_stride=(4,), block_steps=(2,))
    (scaled,) = exactly(times_identity(16, lhs_block_scaling=scaling), np.full((1, 16), 2, "float32"))
    assert scaled.tolist() == [[1, 1, 2, 2, 1, 1, 2, 2, 3, 3, 4, 4, 3, 3, 4, 4]]
