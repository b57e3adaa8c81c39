"""The solvers of real libraries: healthy ones pass, and a spoiled twin of each fails."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import fuzzer
from fuzzer.graph.loops import most_turns
from fuzzer.model import Spec
from fuzzer.oracle.arithmetic import Float64
from fuzzer.oracle.numbers import OracleGaveUp
from fuzzer.tracing.trace import trace
from fuzzer.verdict import thresholds

RNG = np.random.default_rng(0)
MATRIX, SIDE = np.float32(RNG.normal(size=(3, 3)) + 3 * np.eye(3)), np.float32(RNG.normal(size=3))


def graph_of(function, x):
    return trace(function, [Spec.of(np.asarray(x))], x64=False)


def gradient_of(function, x):
    """Ours, of the sum of the results."""
    m = Float64()
    return graph_of(function, x).differentiated.pullback(m, [m.load(np.asarray(x))], 0, [1.0])


def assert_both_sides(function, x, transform="eager"):
    healthy = fuzzer.check(function, x, transform=transform)
    assert healthy.verdict == "pass", healthy.report
    assert fuzzer.check(function, x, transform=transform, got=healthy.got * 1.003).verdict == "fail"


@jax.custom_jvp
def steep_sine(x):
    return jnp.sin(x)


steep_sine.defjvps(lambda tangent, _, x: 1.03 * jnp.cos(x) * tangent)


def test_a_leapfrog_step():
    integrators = pytest.importorskip("blackjax.mcmc.integrators")

    def leapfrog(position):
        step = integrators.velocity_verlet(density, lambda momentum, position=None: momentum @ momentum / 2)
        return step(integrators.new_integrator_state(density, position, jnp.ones(3)), 0.1).momentum.sum()

    def density(x):
        return -jnp.sum(x**4)

    assert_both_sides(leapfrog, SIDE, "grad")


def test_a_linear_solve():
    lx = pytest.importorskip("lineax")
    assert_both_sides(lambda a: lx.linear_solve(lx.MatrixLinearOperator(a), SIDE).value[0], MATRIX, "grad")


@pytest.mark.parametrize("solver", ["LU", "QR", "SVD", "GMRES"])
def test_a_solution_moves_with_its_matrix_under_vmap(solver):
    lx = pytest.importorskip("lineax")
    method = getattr(lx, solver)(*[1e-9, 1e-9] * (solver == "GMRES"))
    solve = jax.vmap(lambda a: lx.linear_solve(lx.MatrixLinearOperator(a), SIDE, method, throw=False).value)
    inverse = np.linalg.inv(MATRIX.astype(float))
    expected = -np.outer(inverse.sum(0), inverse @ SIDE)
    np.testing.assert_allclose(gradient_of(solve, np.stack([MATRIX, 2 * MATRIX])), [expected, expected / 4], 1e-6)


def decay(dx, field, solver, **settings):
    return lambda y: dx.diffeqsolve(dx.ODETerm(lambda t, y, _: field(y)), solver, 0, 1, 0.25, y, **settings).ys[0]


def test_a_wrong_rule_in_a_vector_field():
    dx = pytest.importorskip("diffrax")
    assert fuzzer.check(decay(dx, jnp.sin, dx.Euler(), max_steps=4), 0.5, transform="grad").verdict == "pass"
    result = fuzzer.check(decay(dx, steep_sine, dx.Euler(), max_steps=4), 0.5, transform="grad")
    assert (result.verdict, result.explanation.cause) == ("fail", "wrong derivative rule")


def test_an_adaptive_solve_and_its_frozen_steps():
    dx = pytest.importorskip("diffrax")
    solve = decay(dx, lambda y: -y * y, dx.Bosh3(), stepsize_controller=dx.PIDController(1e-2, 1e-4))
    assert_both_sides(solve, 2.0)
    # Were the step sizes to move with the input, this would be off in its third digit.
    forward = decay(
        dx, lambda y: -y * y, dx.Bosh3(), stepsize_controller=dx.PIDController(1e-2, 1e-4), adjoint=dx.ForwardMode()
    )
    np.testing.assert_allclose(gradient_of(solve, np.float32(2)), jax.jvp(forward, (2.0,), (1.0,))[1], 2e-5)
    assert not graph_of(solve, np.float32(2)).may_not_end


def test_a_continuous_adjoint_has_no_exact_counterpart():
    dx = pytest.importorskip("diffrax")
    with pytest.raises(OracleGaveUp, match="BacksolveAdjoint"):
        gradient_of(decay(dx, jnp.sin, dx.Euler(), adjoint=dx.BacksolveAdjoint()), np.float32(0.5))


def test_an_error_check_is_followed():
    eqx = pytest.importorskip("equinox")
    graph, m = graph_of(lambda x: eqx.error_if(2 * x, x < 0, "negative"), np.float32(1)), Float64()
    assert graph.evaluate(m, [1.5]) == (3,)
    with pytest.raises(OracleGaveUp, match="raises its own error"):
        graph.evaluate(m, [-1.5])


def stepped(y, rate=lambda y: -y):
    """Euler's method to t = 1. Its steps come from an estimate that cancels, so rounding changes them."""

    def step(state):
        t, y, size = state
        size = jnp.minimum(size, 1 - t)
        estimate = abs((y + 3e-6 * y) - y) / (3e-6 * y)
        return t + size, y + size * rate(y), lax.stop_gradient(0.3 * estimate)

    return lax.while_loop(lambda state: state[0] < 1, step, (0.0, y, 0.3))[1]


def test_only_another_course_explains_steps_that_rounding_chose(monkeypatch):
    def solve(y):
        return stepped(y)

    healthy = fuzzer.check(solve, 1.3, got=(got := jax.jit(solve)(1.3)))
    assert healthy.verdict == "pass" and healthy.digits < 4
    assert fuzzer.check(solve, 1.3, got=got * 1.1).verdict == "fail"
    monkeypatch.setattr(thresholds, "COURSES", ())
    assert fuzzer.check(solve, 1.3, got=got).verdict == "fail"


def test_an_unstable_formula_in_an_adaptive_loop_still_fails():
    assert fuzzer.check(lambda y: stepped(y, lambda y: 3e6 - (y + 3e6)), 1.3).verdict == "fail"


def bisection(f, guess):
    def halve(_, ends):
        middle = sum(ends) / 2
        return jnp.where(f(middle) > 0, ends[0], middle), jnp.where(f(middle) > 0, middle, ends[1])

    return lax.fori_loop(0, 12, halve, (0 * guess, 0 * guess + 4))[0]


@pytest.mark.newest
@pytest.mark.parametrize(("factor", "verdict"), [(1, "pass"), (1.03, "fail")])
def test_a_root_has_the_derivative_that_its_equation_gives(factor, verdict):
    def root(a):
        return lax.custom_root(lambda x: x**3 + x - a, a, bisection, lambda g, y: factor * y / g(1.0))

    assert fuzzer.check(root, 1.7, transform="grad").verdict == verdict


def test_a_root_of_optimistix():
    optx = pytest.importorskip("optimistix")

    def root(a):
        bounds = {"lower": 0.0, "upper": 3.0}
        return optx.root_find(lambda y, a: y**3 - a, optx.Bisection(1e-6, 1e-6), 1.0, a, bounds).value

    np.testing.assert_allclose(gradient_of(jax.vmap(root), np.float32([8, 1])), [1 / 12, 1 / 3], 1e-5)


@pytest.mark.parametrize(("step", "bound"), [(1, 50), (0, None), (-1, None)])
def test_a_loop_that_counts_its_turns_must_end(step, bound):
    def halving(x):
        return lax.while_loop(lambda s: (s[0] < 50) & (s[1] > 0), lambda s: (s[0] + step, s[1] / 2), (0, x))[1]

    graph = graph_of(halving, np.float32(1))
    assert (most_turns(graph.block.steps[-1]), graph.may_not_end) == (bound, bound is None)
