"""Precision control, derivatives from the primal, and sensitivities, against values known in closed form."""

import math

import numpy as np
import pytest

from fuzzer.oracle.evaluation import WORKING_BITS, ExactEvaluation, QuickEvaluation
from fuzzer.oracle.numbers import OracleGaveUp, mp
from fuzzer.oracle.perturbation import Perturber
from fuzzer.oracle.references import defined_by, gradient, jacobian, jvp, vjp
from fuzzer.verdict.spread import Probe
from strategies import FORMATS

REACH = 2.0**-20


@pytest.fixture(autouse=True)
def _working_precision():
    with mp.workprec(WORKING_BITS):
        yield


def scalar(definition):
    return defined_by(definition, lanewise=True)


def whole(definition):
    return defined_by(definition, lanewise=False)


def exact(reference, *inputs, arb=False):
    negligible = mp.ldexp(FORMATS["float64"].smallest_subnormal, -8)
    return ExactEvaluation(reference, list(map(np.asarray, inputs)), negligible, arb=arb)


def quick(reference, *inputs):
    return QuickEvaluation(reference, list(map(np.asarray, inputs)))


def derivative(definition, x, order=1):
    reference = scalar(definition)
    for _ in range(order):
        reference = jvp(reference, 0)
    return exact(reference, x, *[1.0] * order).values[0]


def close(got, expected):
    return abs(got - expected) <= mp.ldexp(abs(expected), -70)


def test_an_absorbed_term_comes_back():
    assert exact(scalar(lambda m, x, y: (x + y) - x), 1e300, 1.0).values[0] == 1
    assert exact(scalar(lambda m, x: (x + 1) - x), 1e300).values[0] == 1
    assert exact(whole(lambda m, x: m.sum(x)), [1e300, 1e-300, -1e300]).values[0] == 1e-300


def test_cancellation_that_the_inputs_do_not_announce():
    assert close(exact(scalar(lambda m, x: (1 + m.exp(-x)) - 1), 600.0).values[0], mp.exp(-600))
    assert close(exact(scalar(lambda m, x: 1 - m.cos(x)), 1e-100).values[0], mp.mpf(1e-100) ** 2 / 2)


def test_an_identity_is_exactly_zero():
    assert exact(scalar(lambda m, x: m.sin(x) ** 2 + m.cos(x) ** 2 - 1), 0.7).values[0] == 0


def test_the_stored_input_is_the_input():
    assert exact(scalar(lambda m, x: x), np.float32(0.1)).values[0] == mp.mpf(13421773) / 2**27


@pytest.mark.parametrize("arb", [False, True])
def test_towers_of_exponentials_neither_abort_nor_hang(arb):
    assert exact(scalar(lambda m, x: m.exp(m.exp(x))), 1e11, arb=arb).values[0] == mp.inf
    assert exact(scalar(lambda m, x: m.exp(-m.exp(x))), 1e11, arb=arb).values[0] == 0
    assert close(exact(scalar(lambda m, x: m.log(m.exp(x))), 1e11, arb=arb).values[0], 1e11)


def test_a_result_that_never_settles_is_given_up():
    with pytest.raises(OracleGaveUp, match="did not settle"):
        _ = exact(scalar(lambda m, x: x * mp.prec), 1.0).values


def test_a_series_that_does_not_converge_is_given_up():
    def diverges(m, x):
        raise mp.NoConvergence

    with pytest.raises(OracleGaveUp, match="NoConvergence"):
        _ = exact(scalar(diverges), 1.0).values


@pytest.mark.parametrize("x", [1e100, 1e300, 1e-300, 1.0, 3.0])
def test_derivatives_of_log_at_any_scale(x):
    assert close(derivative(lambda m, x: m.log(x), x), 1 / mp.mpf(x))
    if x < 1e150:
        assert close(derivative(lambda m, x: m.log(x), x, order=2), -1 / mp.mpf(x) ** 2)


def test_derivatives_far_below_the_value():
    assert close(derivative(lambda m, x: m.tanh(x), 200.0), mp.sech(200) ** 2)
    assert close(derivative(lambda m, x: m.cos(x), 1e-200), -mp.mpf(1e-200))
    assert close(derivative(lambda m, x: m.sin(x), 1e22), mp.cos(1e22))


def test_a_vanishing_derivative_is_zero():
    assert derivative(lambda m, x: x**3, 0.0) == 0
    assert derivative(lambda m, x: m.floor(x), 2.5) == 0


@pytest.mark.parametrize(
    ("definition", "x", "order"),
    [
        pytest.param(lambda m, x: m.floor(x), 2.0, 1, id="jump"),
        pytest.param(lambda m, x: m.cbrt(x), 0.0, 1, id="vertical tangent"),
        pytest.param(lambda m, x: m.sqrt(x), 0.0, 1, id="edge of the domain"),
        pytest.param(lambda m, x: m.log(x), -1.0, 1, id="outside the domain"),
        pytest.param(lambda m, x: 1 / x, 0.0, 1, id="pole"),
        pytest.param(lambda m, x: abs(x), 0.0, 2, id="curvature at a kink"),
    ],
)
def test_a_derivative_that_does_not_exist_is_nan(definition, x, order):
    assert mp.isnan(derivative(definition, x, order))


@pytest.mark.parametrize("tangent", [1e-200, -3.0, 1e200, 0.0])
def test_the_step_allows_for_the_tangents_size(tangent):
    assert close(exact(jvp(scalar(lambda m, x: m.exp(x)), 0), 2.0, tangent).values[0], tangent * mp.exp(2))


Z, T = 0.5 - 1.25j, 2 + 0.75j


@pytest.mark.parametrize("evaluate", [exact, quick])
@pytest.mark.parametrize("make", [scalar, whole])
@pytest.mark.parametrize(
    ("definition", "x", "cotangent", "pushed", "pulled"),
    [
        pytest.param(lambda m, z: z * z, Z, T, 2 * Z * T, 2 * Z * T, id="holomorphic"),
        pytest.param(lambda m, z: m.conj(z), Z, T, T.conjugate(), T.conjugate(), id="conjugate"),
        pytest.param(lambda m, z: m.abs2(z), Z, 3.0, 2 * (Z.conjugate() * T).real, 6 * Z.conjugate(), id="to real"),
        pytest.param(lambda m, z: m.imag(z), Z, 3.0, T.imag, -3j, id="imaginary part"),
        pytest.param(lambda m, x: x * Z, 1.5, T, Z * T.real, (Z * T).real, id="from real"),
    ],
)
def test_complex_derivatives_follow_jaxs_convention(definition, x, cotangent, pushed, pulled, make, evaluate):
    tangent = T if isinstance(x, complex) else T.real
    assert complex(evaluate(jvp(make(definition), 0), x, tangent).values[0]) == pytest.approx(pushed, 1e-8)
    assert complex(evaluate(vjp(make(definition), 0), x, cotangent).values[0]) == pytest.approx(pulled, 1e-8)


@pytest.mark.parametrize("evaluate", [exact, quick])
def test_array_derivatives(evaluate):
    a, x, cotangent = np.array([[1.0, 2, 3], [4, 5, 6]]), np.array([0.5, -1, 2]), np.array([3.0, -2])
    f, slopes = whole(lambda m, a, x: m.matmul(a, x * x)), 2 * a * x
    for reference, inputs, expected in [
        (jvp(f, 1), (a, x, x[::-1]), slopes @ x[::-1]),
        (vjp(f, 1), (a, x, cotangent), cotangent @ slopes),
        (vjp(f, 0), (a, x, cotangent), np.outer(cotangent, x * x)),
        (gradient(f, 1, (2,), 1), (a, x), slopes[1]),
        (jacobian(f, 1, (2,), reverse=False), (a, x), slopes),
        (jacobian(f, 1, (2,), reverse=True), (a, x), slopes),
    ]:
        np.testing.assert_allclose(evaluate(reference, *inputs).values.astype(float), expected.ravel(), 1e-8)


def test_an_output_with_a_zero_cotangent_needs_no_derivative():
    assert close(exact(gradient(whole(lambda m, x: m.sqrt(x)), 0, (2,), 1), [-1.0, 4.0]).values[1], 0.25)


@pytest.mark.parametrize(
    ("definition", "inputs", "expected"),
    [
        (lambda m, x: m.exp(x), [-30.0], 30 * math.exp(-30)),
        (lambda m, x: m.log(x), [1e100], 1),
        (lambda m, x, y: x - y, [3.0, 3.0], 6),
        (lambda m, x, y: m.power(x, y), [2.0, 5.0], 32 * 5 * (1 + math.log(2))),
        (lambda m, z: z * z, [3 + 4j], 2 * 5 * (3 + 4)),
        (lambda m, x: m.cos(x), [0.0], 0),
        (lambda m, x: m.floor(x), [2.0], 0),
    ],
)
def test_sensitivity_one_by_one(definition, inputs, expected):
    found = sensitivity(exact(scalar(definition), *inputs), range(len(inputs)))
    assert float(found[0]) == pytest.approx(expected, rel=1e-8, abs=1e-12 * (not expected))


def probe(evaluation, moved, scale="own"):
    return Probe(Perturber(evaluation, dict.fromkeys(moved, REACH), scale), [REACH])


def sensitivity(*args):
    return probe(*args).worst_case().astype(float) / REACH


def test_sensitivity_of_a_derivative():
    evaluation = exact(jvp(scalar(lambda m, x: m.sin(x)), 0), 2.0, 3.0)
    assert sensitivity(evaluation, [0, 1])[0] == pytest.approx(3 * (2 * abs(math.sin(2)) + abs(math.cos(2))))


def test_only_movable_inputs_count_and_normwise_moves_use_the_largest():
    evaluation = exact(whole(lambda m, x, y: m.sum(x) + y), [1.0, -8.0, 0.0], 100.0)
    assert sensitivity(evaluation, [0])[0] == pytest.approx(9)
    assert sensitivity(evaluation, [0], "largest")[0] == pytest.approx(24)


@pytest.mark.parametrize(
    ("evaluate", "n", "slack"), [(exact, 48, 1 + 1e-9), (exact, 49, 2), (quick, 49, 2), (quick, 5000, 2)]
)
def test_sensitivity_is_exact_up_to_48_inputs_and_estimated_past_them(evaluate, n, slack):
    rng = np.random.default_rng(n)
    a, x = rng.standard_normal((3, n)), rng.standard_normal(n) * 10 ** rng.uniform(-2, 2, n)
    found = sensitivity(evaluate(whole(lambda m, a, x: m.matmul(a, x)), a, x), [1])
    assert np.all(abs(np.log(found / (abs(a) @ abs(x)))) < math.log(slack))


def test_the_estimates_of_the_worst_case_and_of_the_rms_are_unbiased():
    x = np.random.default_rng(0).uniform(1, 2, (400, 10))
    evaluation = quick(whole(lambda m, x: m.sum(x, 1)), x)
    ratios = sensitivity(evaluation, [0]) / x.sum(1)
    assert np.median(ratios) == pytest.approx(1, rel=0.1)
    assert 0.3 < ratios.min() < ratios.max() < 3
    *_, rms = probe(evaluation, [0]).rms()
    assert np.median(rms / REACH / np.linalg.norm(x, axis=1)) == pytest.approx(1, rel=0.1)


def test_a_sensitivity_ignores_a_jump_and_a_finite_move_crosses_it():
    def beside(evaluation):
        return {round(float(Perturber(evaluation, {0: REACH}).beside(np.array([side]))[0])) for side in (1.0, -1.0)}

    stairs = exact(scalar(lambda m, x: m.floor(x) + x), 2.0)
    assert sensitivity(stairs, [0])[0] == pytest.approx(2)
    assert beside(stairs) == {3, 4}
    assert beside(exact(scalar(lambda m, x: m.sign(x)), 0.0)) == {-1, 1}
