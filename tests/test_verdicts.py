"""Each rule of the verdict, from both sides: honest results that must pass, and spoiled ones that must fail."""

from dataclasses import replace
from pathlib import Path

import mpmath
import numpy as np
import pytest
from ml_dtypes import bfloat16

import fuzzer
from fuzzer.checking.checker import CHECKING, SEARCHING, Checker
from fuzzer.execution.staging import staged
from fuzzer.model import Layer
from tests.calls import case_of

f16, f32, f64 = np.float16, np.float32, np.float64
U32 = 2.0**-24


def verdict_on(name, args, got, kwargs=None, effort=CHECKING, **options):
    """Judges outputs of our own making, so JAX plays no part."""
    case = case_of(name, args, kwargs or {}, **options)
    return Checker().judge_outputs(case, [np.asarray(got)], effort)[0]


@pytest.mark.parametrize(("roundoffs", "severity"), [(3, None), (20, None), (40, "low"), (260, "high")])
def test_the_ratio_allows_for_the_condition_number(roundoffs, severity):
    result = verdict_on("jnp.exp", [f32(1)], f32(np.e * (1 + roundoffs * U32)))
    assert result.severity == severity
    # Question A adds the input's rounding to the result's in quadrature, and B adds them up.
    assert result.ratio == pytest.approx(roundoffs / (2 if severity == "high" else 2**0.5), abs=1)


@pytest.mark.parametrize(
    ("name", "x", "got", "transform", "verdict", "kind", "severity"),
    [
        ("jnp.exp", f32(1), f32(-np.e), "eager", "fail", "inaccurate", "high"),
        ("jnp.exp", f32(1), f32(np.e * 1.0001), "eager", "fail", "inaccurate", "high"),
        ("jnp.exp", f64(1), f64(np.e * (1 + 1e-11)), "eager", "fail", "inaccurate", "high"),
        ("jnp.exp", f64(1), f64(np.e * (1 + 1e-13)), "eager", "fail", "inaccurate", "medium"),
        ("jax.scipy.special.gamma", f32(3), f32(2.004), "eager", "fail", "inaccurate", "high"),
        ("jax.scipy.special.gamma", f32(3), f32(2.0002), "eager", "fail", "inaccurate", "medium"),
        ("jax.scipy.special.gamma", f64(3), f64(2 + 1e-6), "eager", "fail", "inaccurate", "high"),
        ("jax.scipy.special.gamma", f64(3), f64(2 + 1e-10), "eager", "fail", "inaccurate", "medium"),
        ("jnp.exp", f32(1), f32(np.nan), "eager", "fail", "nonfinite", "high"),
        ("jnp.exp", f32(88), f32(np.inf), "eager", "fail", "nonfinite", "high"),
        ("jnp.exp", f32(89), f32(np.inf), "eager", "pass", None, None),
        ("jnp.exp", f32(89), f32(1), "eager", "fail", "inaccurate", "high"),
        ("jnp.exp", f32(-40), f32(0), "eager", "fail", "inaccurate", "low"),
        ("jnp.exp", f32(-100), f32(0), "eager", "documented", None, None),
        ("jnp.exp", f16(-12), f16(0), "eager", "fail", "inaccurate", "low"),
        ("jnp.exp", f64(-1e4), f64(0), "eager", "pass", None, None),
        ("jnp.exp", f32(-np.inf), f32(np.nan), "eager", "fail", "nonfinite", "low"),
        ("jnp.exp", f32(1), f64(np.e), "eager", "fail", "wrong-type", "high"),
        ("jnp.log", f32(-1), f32(0), "eager", "fail", "nonfinite", "high"),
        ("jnp.log", f32(-1), f32(np.nan), "eager", "pass", None, None),
        ("jnp.log", f32(1e-41), f32(-np.inf), "eager", "documented", None, None),
        ("jnp.log", f32(1e30), f32(60), "eager", "fail", "inaccurate", "medium"),
        ("jax.scipy.special.gammaln", f32(-np.inf), f32(np.inf), "eager", "pass", None, None),
        ("jax.scipy.special.gammaln", f32(0), f32(np.inf), "eager", "pass", None, None),
        ("jnp.floor", f32(2.9999998), f32(3), "eager", "fail", "inaccurate", "high"),
        ("jnp.sqrt", f32(0), f32(np.inf), "grad", "ill-posed", None, None),
        ("jnp.abs", f32(0), f32(0.3), "grad", "pass", None, None),
        ("jnp.abs", f32(0), f32(np.nan), "grad", "ill-posed", None, None),
        ("jnp.abs", f32(0), f32(1.5), "grad", "fail", "inaccurate", "high"),
        ("jax.nn.softplus", f32(0), f32(1), "grad", "fail", "inaccurate", "high"),
        ("jax.nn.softplus", f32(0), f32(np.nan), "grad", "fail", "nonfinite", "high"),
        # Its argument is within one rounding of every phase of the cosine.
        ("jnp.sinc", f32(1.37e8), f32(-2.3e-9), "grad", "ill-posed", None, None),
        ("jnp.sinc", f32(1.1e14), f32(-8.97e-15), "grad", "pass", None, None),
        ("jnp.sinc", f64(1e200), f64(-0.9e-200), "grad", "ill-posed", None, None),
        ("jnp.sinc", f32(1.1e14), f32(-9e-13), "grad", "fail", "inaccurate", "low"),
    ],
)
def test_one_number(name, x, got, transform, verdict, kind, severity):
    result = verdict_on(name, [x], got, transform=transform)
    assert (result.verdict, result.kind, result.severity) == (verdict, kind, severity), result.reason


def test_ordinary_operands_that_make_an_extreme_result_between_them_are_extreme():
    assert verdict_on("jnp.power", [f32(4), f32(60)], f32(np.inf)).severity == "medium"
    assert verdict_on("jnp.power", [f32(4), f32(30)], f32(np.inf)).severity == "high"


@pytest.mark.parametrize(
    ("got", "verdict"), [([0.5, 0.5, 0], "pass"), ([0, 1, 0], "pass"), ([1, 1, 0], "fail"), ([0, 0, 0], "fail")]
)
def test_a_subgradient_is_judged_as_a_whole(got, verdict):
    assert verdict_on("jnp.max", [f32([2, 2, 1])], f32(got), transform="grad").verdict == verdict


@pytest.mark.parametrize(
    ("got", "verdict"), [([1, 0], "pass"), ([-0.28, 0.96], "pass"), ([1.1, 0], "fail"), ([0.9, 0.9], "fail")]
)
def test_the_subgradients_of_a_norm_at_zero_are_a_ball(got, verdict):
    assert verdict_on("jnp.linalg.norm", [f32([0, 0])], f32(got), transform="grad").verdict == verdict
    column = {"args": [f32([[0], [0]])], "got": f32(got)[:, None], "kwargs": {"ord": -2}}
    assert verdict_on("jnp.linalg.matrix_norm", **column, transform="grad").verdict == verdict


def test_each_row_of_a_jacobian_is_a_subgradient_of_its_own():
    def verdict(got):
        return verdict_on("jnp.sort", [f32([1, 1])], f32(got), transform="jacrev").verdict

    assert (verdict([[1, 0], [1, 0]]), verdict([[1, 1], [0, 0]])) == ("pass", "fail")


def test_a_derivative_is_not_judged_where_the_function_has_no_value():
    assert verdict_on("jnp.corrcoef", [f32([1, 1])], f32([np.nan] * 2), transform="grad").verdict == "ill-posed"


def test_a_derivative_is_not_judged_where_the_function_stands_apart_from_its_neighbours():
    # Moving either 1 breaks the tie, and the mode jumps to 0.9.
    options = {"transform": "grad", "output": 0}
    assert verdict_on("jsp.stats.mode", [f32([0.9, 1, 1])], f32([0, 1, 0]), **options).verdict == "ill-posed"
    assert verdict_on("jsp.stats.mode", [f32([0.9, 1, 2])], f32([0, 1, 0]), **options).verdict == "fail"


def test_each_output_may_take_its_own_side_of_a_kink():
    def verdict(got):
        case = case_of("jsp.linalg.fiedler", [f32([1, 1])], {}, transform="vjp")
        return Checker().judge_outputs(case.changed([case.inputs[0], f32([[1, 2], [-1, 1]])]), [f32(got)])[0].verdict

    assert [verdict(got) for got in ([1, -1], [3, -3], [4, -4])] == ["pass", "ill-posed", "fail"]


def test_the_derivative_of_qr_may_lose_the_condition_number():
    def verdict(a, spoiling):
        exact = np.array(fuzzer.exact("jsp.linalg.qr", a, transform="vjp"), float)
        return verdict_on("jsp.linalg.qr", [a], f32(exact + spoiling), transform="vjp").verdict

    near_singular = f32([[3.5, 0.31], [-1.8, -0.16]])
    assert (verdict(near_singular, 4e-5), verdict(near_singular, 0.1)) == ("pass", "fail")
    assert verdict(f32([[3.5, 0.31], [-1.8, 4]]), 4e-5) == "fail"


@pytest.mark.parametrize(("noise", "verdict"), [(1e-4, "ill-posed"), (0.1, "fail")])
def test_a_cotangent_that_cancels_leaves_the_errors_of_its_terms(noise, verdict):
    """Q only rotates, so its derivative paired with Q itself is zero."""
    a = f32([[0.971, 0.75], [1.25, 0.971]])
    q, r = np.linalg.qr(a)
    case = case_of("jsp.linalg.qr", [a], {}, transform="vjp", output="q")
    case = case.changed([a, f32(q * np.sign(r.diagonal()))])
    assert Checker().judge_outputs(case, [f32([[0, noise], [0, 0]])], CHECKING)[0].verdict == verdict


def test_balancing_may_cost_eig_its_residual_but_not_on_a_balanced_matrix():
    def verdict(a, spoiling=0):
        values, vectors = np.linalg.eig(a)
        case = case_of("jnp.linalg.eig", [a], {})
        return Checker().judge_outputs(case, [values + 0j, vectors + spoiling * 1j * np.eye(2)])[0].verdict

    assert verdict(f64([[-4e-16, -6e-16], [-1e-23, 4e-22]])) == "pass"
    assert verdict(f64([[4, 6], [5, 1]]), 1e-12) == "fail"


def test_an_infinity_after_an_output_that_overflows_is_not_judged():
    assert verdict_on("jnp.vander", [f32([1e20])], f32([[np.inf, 1e20, 1]]), {"N": 3}).verdict == "pass"
    assert verdict_on("jnp.vander", [f32([1e20])], f32([[np.inf, np.inf, 1]]), {"N": 3}).verdict == "ill-posed"
    assert verdict_on("jnp.vander", [f32([1e10])], f32([[np.inf, 1e10, 1]]), {"N": 3}).verdict == "fail"
    assert verdict_on("jnp.exp", [f32(100)], f32(-np.inf)).verdict == "fail"


def test_probabilities_that_do_not_add_to_one_are_no_multinomial():
    counts = [np.int32([1, 1]), np.int32(2)]
    assert verdict_on("jsp.stats.multinomial.pmf", [*counts, f32([1, 1])], f32(0)).verdict == "ill-posed"
    assert verdict_on("jsp.stats.multinomial.pmf", [*counts, f32([0.5, 0.51])], f32(0)).verdict == "ill-posed"
    assert verdict_on("jsp.stats.multinomial.pmf", [*counts, f32([0.5, 0.5])], f32(0)).verdict == "fail"


def test_a_right_hand_side_that_jax_reads_in_two_ways_is_refused():
    with pytest.raises(fuzzer.UsageError, match="stack of vectors or of matrices"):
        fuzzer.check("jsp.linalg.solve_triangular", f32([[[1]]]), f32([[1]]))


def test_a_derivative_that_vanishes_identically_keeps_the_rounding_of_its_terms():
    # The correlation of two points is 1 or -1 wherever they lie. Its terms are 1 / gap.
    x = f32([[3.224, 3.226], [0.3, 0.2]])
    assert verdict_on("jnp.corrcoef", [x], f32([[5e-4, 0], [0, 0]]), transform="vjp").verdict == "pass"
    assert verdict_on("jnp.corrcoef", [x], f32([[1, 0], [0, 0]]), transform="vjp").verdict == "fail"


def test_so_does_one_that_is_zero_at_this_point_alone():
    def verdict(noise):
        tied = f32([[1, 1, 0.9], [1, 1, 0.8]])
        return verdict_on("jnp.corrcoef", [tied], f32([[0, 0, noise], [0, 0, 0]]), transform="vjp").verdict

    assert (verdict(3e-7), verdict(0.01)) == ("pass", "fail")


@pytest.mark.parametrize("x", [1, 300])
def test_so_does_that_of_a_function_that_is_zero_everywhere(x):
    def verdict(noise):
        return verdict_on("jax.nn.log_softmax", [f32([x])], f32([noise]), transform="jvp(jvp)").verdict

    assert (verdict(8e-8), verdict(1e-3)) == ("pass", "fail")


@pytest.mark.parametrize(
    ("name", "args"),
    [
        ("jsp.special.rel_entr", [f32(-np.inf), f32(np.nan)]),
        ("jsp.stats.gennorm.logpdf", [f32(np.inf), f32(np.nan)]),
        ("jsp.stats.vonmises.pdf", [f32(np.inf), f32(1)]),
        ("jsp.special.polygamma", [np.int32(2), f32(-np.inf)]),
        ("jsp.special.hyp1f1", [f32(np.inf), f32(np.inf), f32(3)]),
        # SciPy never returns from this one.
        ("jsp.special.hyp1f1", [f32(1.3), f32(2.2), f32(np.inf)]),
    ],
)
def test_nan_is_no_fault_at_an_infinity_without_an_agreed_limit(name, args):
    assert verdict_on(name, args, f32(np.nan)).verdict == "ill-posed"


def test_the_view_of_qr_adds_no_overflow_of_its_own():
    assert fuzzer.check("jsp.linalg.qr", f32([[4e19]]), transform="vjp", output="q").verdict == "pass"


def test_an_infinity_beside_the_domain_excuses_nothing():
    assert verdict_on("jax.scipy.special.rel_entr", [f32(0), f32(0.625)], f32(0.625)).verdict == "fail"


def test_a_sum_may_take_any_order_but_not_lose_a_term():
    x = np.full(30_000, 0.1, f32)
    assert verdict_on("jnp.sum", [x], np.cumsum(x)[-1]).verdict == "pass"
    assert verdict_on("jnp.sum", [x], f32(2900)).verdict == "fail"
    whole = np.ones(30_000, f32)
    assert verdict_on("jnp.sum", [whole], f32(30_000)).verdict == "pass"
    assert verdict_on("jnp.sum", [whole], f32(29_999)).verdict == "fail"


def test_only_a_sum_itself_may_overflow_on_the_way():
    assert verdict_on("jnp.sum", [f32([3e38, 3e38, -3e38])], f32(np.inf)).verdict == "documented"
    assert verdict_on("jnp.linalg.norm", [f32([3e30, 4e30])], f32(np.inf)).verdict == "fail"


def test_zeros_do_not_pass_for_a_long_bfloat16_product():
    rng = np.random.default_rng(0)
    a, b = (rng.standard_normal(shape).astype(bfloat16) for shape in ((8, 4096), (4096, 8)))
    honest = (a.astype(f32) @ b.astype(f32)).astype(bfloat16)
    assert verdict_on("jnp.matmul", [a, b], honest).verdict == "pass"
    assert verdict_on("jnp.matmul", [a, b], np.zeros_like(honest)).verdict == "fail"


def test_a_solve_is_judged_by_its_residual():
    a, b = f32(1 / (1 + np.add.outer(np.arange(5), np.arange(5)))), np.ones(5, f32)
    exact = np.linalg.solve(f64(a), f64(b))
    # Both are this far from the solution; only the one along the weakest direction is a nearby problem's.
    weakest, strongest = np.linalg.svd(f64(a))[2][[-1, 0]]
    assert verdict_on("jnp.linalg.solve", [a, b], f32(exact + weakest)).verdict == "pass"
    spoiled = verdict_on("jnp.linalg.solve", [a, b], f32(exact + strongest))
    assert (spoiled.verdict, spoiled.evidence.check) == ("fail", "residual")


def test_a_singular_matrix_is_ill_posed_but_a_badly_scaled_one_is_not():
    nans = np.full((2, 2), np.nan, f32)
    assert verdict_on("jnp.linalg.inv", [f32([[1, 2], [2, 4]])], nans).verdict == "ill-posed"
    assert verdict_on("jnp.linalg.inv", [f32([[1, 2], [3e-12, 4e-12]])], nans).verdict == "fail"


@pytest.mark.parametrize("dtype", [f32, f64])
def test_one_wrong_lane_among_many_is_found_while_searching(dtype):
    x = np.linspace(-800, 3, 20_000).astype(dtype)
    got = np.exp(x)
    assert not verdict_on("jnp.exp", [x], got, effort=SEARCHING).failed
    got[-7] *= 1 + 3000 * np.finfo(dtype).eps
    result = verdict_on("jnp.exp", [x], got, effort=SEARCHING)
    assert (result.verdict, result.example) == ("fail", len(x) - 7)
    assert result.values + result.left_out == len(x)


def test_a_zero_that_float64_also_gets_wrong_is_not_screened():
    x = np.full(1000, 25, f32) + np.arange(1000, dtype=f32) / 1000
    assert verdict_on("jnp.tanh", [x], np.zeros_like(x), transform="vmap(grad)", effort=SEARCHING).failed


@pytest.mark.newest
def test_the_python_interface_takes_a_function_or_its_name():
    import jax.numpy as jnp

    for fn in (jnp.exp, "jnp.exp", "jax.numpy.exp"):
        result = fuzzer.check(fn, f64([0.5, 1]), transform="jit")
        assert (result.verdict, result.got.dtype, result.values) == ("pass", f64, 2)
    with mpmath.workdps(40):
        assert abs(result.exact[1] - mpmath.e) < 1e-35
        assert abs(fuzzer.exact("jnp.log", f32(0.1)) - mpmath.log(float(f32(0.1)))) < 1e-35
        assert abs(fuzzer.exact("jnp.sin", 1.0, transform="hessian") + mpmath.sin(1)) < 1e-30


@pytest.mark.newest
@pytest.mark.parametrize(
    "transform",
    [
        "jit(vmap(grad))",
        "vmap(hessian)",
        "jacrev(checkpoint)",
        "vjp(jvp)",
        "jvp(vjp)",
        "vjp(vjp(vmap))",
        "scan(jacfwd)",
        "jit(shard_map(vjp))",
    ],
)
@pytest.mark.parametrize("dtype", [f32, np.complex64])
def test_every_transform_means_what_jax_means(transform, dtype):
    x = np.array([0.5 + 0.2j, 1.5 - 1j, -0.7 + 0.4j, 2 + 1j])
    x = (x if dtype is np.complex64 else x.real).astype(dtype)
    result = fuzzer.check("jnp.divide", x[::-1], x, transform=transform, wrt=1)
    assert (result.verdict, result.values > 0) == ("pass", True), result.reason


def test_reduced_products_are_documented_for_an_op_unless_precision_was_asked_for():
    a, b = f32(np.random.default_rng(0).standard_normal((2, 8, 8)))
    assert fuzzer.check("jnp.matmul", a, b, backend="emulated-tf32").verdict == "documented"
    assert fuzzer.check("jnp.matmul", a, b, kwargs={"precision": "highest"}, backend="emulated-tf32").verdict == "pass"


@pytest.mark.parametrize(
    ("op", "operands", "placement", "got"),
    [
        ("jax.scipy.stats.pareto.pdf", (-3.9884558, 0.5), (-4.3879094, 0.3994537), 1.2517098),
        ("jax.scipy.stats.pareto.sf", (19.0264, 3), (19, 0.0264004), 1.0000896),
        ("jax.scipy.stats.beta.pdf", (7.2589455, 1, 1), (-0.2410546, 7.5), 0.1333332),
        ("jax.scipy.stats.beta.pdf", (36.473915, 1, 1), (36.47391, 3e-6), 333332.9),
    ],
)
def test_a_rounding_away_from_the_edge_of_a_support_neither_side_fails(checker, op, operands, placement, got):
    case = case_of(op, operands, dict(zip(("loc", "scale"), placement, strict=True)), dtype="float32")
    assert checker.judge_outputs(case, [np.array(got, np.float32)])[0].verdict in ("pass", "ill-posed")
    assert checker.judge_outputs(case, [np.array(got * 8, np.float32)])[0].verdict == "fail"


@pytest.mark.parametrize(
    ("op", "operands", "got", "verdict"),
    [
        ("jax.scipy.special.betaln", (0.71, -265945.72), [-np.inf], "ill-posed"),
        ("jax.scipy.special.betaln", (0.71, -2.5), [-np.inf], "fail"),
        ("jax.scipy.special.i0", (90,), [np.inf], "fail"),
        ("jax.scipy.special.betaln", (-9, 8.3), [np.nan], "ill-posed"),
        ("jax.scipy.special.betaln", (0.9, -1e13), [np.nan], "ill-posed"),
        ("jax.scipy.stats.cauchy.ppf", (1,), [-22877334], "fail"),
        ("jax.scipy.stats.cauchy.ppf", (0,), [22877334], "fail"),
        ("jax.scipy.stats.expon.logpdf", (-1,), [np.nan], "fail"),
        ("jnp.polydiv", ([3e19, 8], [2e-20, 0]), [[np.inf], [np.nan]], "ill-posed"),
    ],
)
def test_poles_and_overflows_excuse_only_what_they_cause(checker, op, operands, got, verdict):
    case = case_of(op, operands, {}, dtype="float32")
    assert checker.judge_outputs(case, [np.array(y, np.float32) for y in got])[0].verdict == verdict


def test_a_nan_parameter_may_spread_unless_ieee_754_says_otherwise():
    assert verdict_on("jax.nn.celu", [f32(1)], f32(np.nan), {"alpha": np.nan}).verdict == "ill-posed"
    assert verdict_on("jnp.sinc", [f32([1, 2])], f32([np.nan, 0]), transform="vjp(vmap)").verdict == "fail"
    assert verdict_on("jnp.fmax", [f32(1), f32(np.nan)], f32(np.nan)).verdict == "fail"
    assert verdict_on("jnp.hypot", [f32(np.inf), f32(np.nan)], f32(np.nan)).verdict == "fail"


def test_a_kink_in_one_row_may_spoil_the_gradient_of_another_with_nan():
    def verdict(rows):
        case = case_of("jnp.linalg.norm", [f32(rows)], {"axis": 1})
        case = case.changed(layers=(Layer("grad", element=1),))
        return Checker().judge_outputs(case, [f32([[np.nan, np.nan], [0.6, 0.8]])])[0].verdict

    assert (verdict([[0, 0], [3, 4]]), verdict([[1, 0], [3, 4]])) == ("ill-posed", "fail")


def test_a_log_density_a_rounding_outside_its_support_may_be_that_just_inside():
    def verdict(x, got):
        return verdict_on(
            "jax.scipy.stats.uniform.logpdf", [f32(x)], f32(got), {"loc": 3225.2393, "scale": 2e-4}
        ).verdict

    assert (verdict(3225.2395, 8.517193), verdict(3225.2395, 20), verdict(3226, 8.517193)) == (
        "ill-posed",
        "fail",
        "fail",
    )


@pytest.mark.parametrize(
    ("op", "x", "got", "transform"),
    [("jnp.square", 7.1533704e7, 143070080, "grad"), ("jnp.sinc", 0.000244, -3.1415927, "hessian")],
)
def test_the_screen_does_not_pass_a_result_that_its_own_noise_happens_to_match(op, x, got, transform):
    lanes = verdict_on(op, [f32([x] * 400)], f32([got] * 400), effort=SEARCHING, transform=f"vmap({transform})")
    assert (lanes.verdict, lanes.passed) == ("fail", 0)


def test_a_scale_that_makes_the_standard_form_extreme_is_an_extreme_input():
    def severity(scale):
        return verdict_on("jax.scipy.stats.cauchy.logsf", [f32(7000)], f32(-np.inf), {"scale": scale}).severity

    assert (severity(2), severity(2e-4)) == ("high", "medium")


@pytest.mark.parametrize(
    ("name", "b", "loc", "got", "verdict"),
    [
        ("pdf", 0.9, 2e-8, np.inf, "ill-posed"),
        ("logpdf", 0.9, 2e-8, np.inf, "ill-posed"),
        ("pdf", 0.9, 2e-4, np.inf, "fail"),
        ("pdf", 1, 2e-8, np.inf, "fail"),
        ("pdf", 1.1, 2e-8, np.inf, "fail"),
        ("pdf", 0.9, 2e-8, -np.inf, "fail"),
    ],
)
def test_a_density_may_be_infinite_a_rounding_from_the_pole_at_the_end_of_its_support(name, b, loc, got, verdict):
    operands = [f32(1), f32(1), f32(b)]
    assert verdict_on(f"jax.scipy.stats.beta.{name}", operands, f32(got), {"loc": loc}).verdict == verdict


@pytest.mark.parametrize(
    ("n", "got", "verdict"), [(3e7, -17.21671, "ill-posed"), (3e7, -5, "fail"), (3e6, -14.914123, "fail")]
)
def test_a_count_is_rounded_only_where_the_dtype_skips_whole_numbers(n, got, verdict):
    operands = [f32(1), f32(n), f32(1), f32(1)]
    assert verdict_on("jax.scipy.stats.betabinom.logpmf", operands, f32(got), {"loc": -n}).verdict == verdict


def test_equal_points_have_no_density_estimate_whatever_their_weights():
    def verdict(last):
        operands, weights = [f32([[0.5] * 5 + [last]]), f32([[1]])], f32([0.5, 2, 2, 0.5, 2, 0.5])
        return verdict_on("jsp.stats.gaussian_kde.evaluate", operands, f32([np.nan]), {"weights": weights}).verdict

    assert (verdict(0.5), verdict(0.7)) == ("ill-posed", "fail")


@pytest.mark.parametrize("name", ["norm", "matrix_norm"])
@pytest.mark.parametrize(
    ("order", "small", "verdict"), [(2, 6.6638e-5, "pass"), (2, 1e-3, "fail"), ("fro", 6.6638e-5, "fail")]
)
def test_only_a_spectral_norm_has_a_normwise_derivative(name, order, small, verdict):
    x, got = f32([[0.02], [300]]), f32([[small], [1]])
    assert verdict_on(f"jnp.linalg.{name}", [x], got, {"ord": order}, transform="grad").verdict == verdict


def test_the_size_of_high_orders_does_not_make_light_of_an_error_at_a_low_one():
    result = verdict_on("jsp.special.polygamma", [np.int32(1), f32(-88.2)], f32(-0.011273838))
    assert result.severity == "high"


def test_a_chain_of_products_may_flush_any_pair_and_lose_no_more_than_that():
    chain = [f32([[1e37]]), f32([[0.5]]), f32([[2e-38]])]
    assert verdict_on("jnp.linalg.multi_dot", chain, f32([[0]])).verdict == "documented"
    assert verdict_on("jnp.linalg.multi_dot", chain, f32([[100]])).verdict == "fail"


@pytest.mark.parametrize(
    ("x", "exponent", "verdict"), [(1, -18, "documented"), (3e-6, 8, "documented"), (1, -14, "fail")]
)
def test_ldexp_may_flush_the_subnormals_of_float16(x, exponent, verdict):
    assert verdict_on("jnp.ldexp", [f16(x), np.int32(exponent)], f16(0)).verdict == verdict


@pytest.mark.parametrize(("name", "slope"), [("jnp.floor_divide", 0), ("jnp.fmod", -1e71)])
def test_differences_fit_between_the_jumps_of_a_huge_quotient(name, slope):
    assert verdict_on(name, [f64(3e35), f64(3e-36)], f64(slope), transform="grad", wrt=1).verdict == "pass"


@pytest.mark.parametrize(("x", "verdict"), [(0, "ill-posed"), (2, "fail")])
def test_a_zero_cotangent_does_not_give_a_jump_a_derivative(x, verdict):
    case = case_of("jnp.angle", [f32(x)], {}, transform="vjp").changed([np.array(f32(x)), np.array(f32(0))])
    assert Checker().judge_outputs(case, [np.array(f32(np.nan))], CHECKING)[0].verdict == verdict


@pytest.mark.parametrize(("got", "verdict"), [(3.8e-6, "pass"), (1e-3, "fail")])
def test_the_covariance_of_one_sample_may_keep_the_square_of_its_means_rounding(got, verdict):
    keywords = {"aweights": f16([0.94]), "ddof": 0, "rowvar": False}
    assert verdict_on("jnp.cov", [f16([[2.92, 1]])], f16([[got, 0], [0, 0]]), keywords).verdict == verdict


def test_a_flat_density_has_no_value_where_its_point_has_none():
    args = [f32(np.inf), f32(1), f32(1)]
    assert verdict_on("jsp.stats.beta.logpdf", args, f32(np.nan), {"loc": f32(np.inf)}).verdict == "ill-posed"


@pytest.mark.parametrize(("got", "severity"), [(879, "medium"), (870, "high")])
def test_a_cast_that_rounds_twice_is_not_high(got, severity):
    result = verdict_on("jnp.astype", [f64(879.25002)], f16(got), {"dtype": "float16"})
    assert (result.verdict, result.severity) == ("fail", severity)


def test_the_covariance_of_one_sample_in_float32():
    keywords = {"aweights": f32([1.2]), "bias": True, "rowvar": False}
    assert verdict_on("jnp.cov", [f32([[0.9, 1]])], f32([[3.6e-15, 0], [0, 0]]), keywords).verdict == "pass"


@pytest.mark.parametrize(("shape", "verdict"), [(0.1, "ill-posed"), (2, "fail")])
def test_rounding_may_reach_a_pole_from_outside_the_support(shape, verdict):
    operands = [f32(1.0000001), f32(1), f32(shape)]
    for name in ("pdf", "logpdf"):
        assert verdict_on(f"jsp.stats.beta.{name}", operands, f32(np.inf), {"loc": f32(1e-7)}).verdict == verdict


def test_a_barely_definite_matrix_keeps_its_sensitivity():
    a = np.load(Path(__file__).parent / "data/barely-definite.npy")
    nearby = np.linalg.cholesky(a.astype(complex) * (1 + np.eye(13) * 2 * U32)).astype(np.complex64)
    assert verdict_on("jax.lax.linalg.cholesky", [a], nearby, {"symmetrize_input": False}).verdict == "ill-posed"


def test_only_reverse_mode_under_shard_map_needs_every_input_mapped(checker):
    def shared(mode):
        case = case_of("jnp.sin", [f32([1, 2])], {}, transform=f"shard_map({mode})")
        inner, outer = case.program.layers
        return case.changed([case.inputs[0], np.array(f32(1))], layers=(inner, replace(outer, in_axes=(0, None))))

    assert checker.check(shared("jvp")).verdict == "pass"
    with pytest.raises(ValueError, match="every input to be mapped"):
        staged(shared("vjp").program)


@pytest.mark.parametrize(("y", "right"), [(-1, -np.inf), (-3, -np.inf), (-2, np.inf)])
def test_an_odd_power_keeps_the_sign_of_a_zero(y, right):
    verdicts = [verdict_on("jax.lax.integer_pow", [f32(-0.0)], f32(got), {"y": y}).verdict for got in (right, -right)]
    assert verdicts == ["pass", "fail"]
