"""What a result says of its elements and leaves, and the arguments that say what to judge."""

import subprocess
import sys
import warnings

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.scipy.special import sph_harm_y

import fuzzer
from tests.spoiling import is_fault, scaled_rule

f32, bf16 = np.float32, jnp.bfloat16
X = np.linspace(0.5, 2, 6, dtype=f32)


def loss(p, rule=lambda x: x):
    return jnp.sin(rule(p["a"])).sum() + (p["b"].astype(f32) ** 2).sum()


def test_got_is_judged_and_the_function_is_not_run(monkeypatch):
    monkeypatch.setattr("fuzzer.checking.checker.Checker.run", lambda *_: pytest.fail("it was run"))
    right = np.exp(X.astype(float))
    for fn in ("jnp.exp", lambda x: jnp.exp(x)):
        assert fuzzer.check(fn, X, got=right).verdict == "pass"
        assert is_fault(fuzzer.check(fn, X, got=right * [1, 1, 1.001, 1, 1, 1]))


@pytest.mark.parametrize("got", [np.ones(5), {"y": np.ones(6)}, "text"])
def test_got_of_another_structure_is_refused(got):
    with pytest.raises(fuzzer.UsageError, match="got"):
        fuzzer.check(lambda x: jnp.exp(x), X, got=got)


def test_got_from_a_file(cli):
    np.save("x.npy", X)
    np.save("right.npy", np.exp(X))
    np.save("wrong.npy", np.exp(X) * f32([1, 1, 1, 1.01, 1, 1]))
    assert cli("check", "jnp.exp", "x.npy", "--got", "right.npy").status == 0
    wrong = cli("check", "jnp.exp", "x.npy", "--got", "wrong.npy", "--json")
    assert (wrong.status, wrong.json["counts"]) == (1, {"pass": 5, "fail": 1})


def test_each_leaf_has_its_own_verdict_counts_and_digits():
    p = {"a": X, "b": X.astype(bf16)}
    result = fuzzer.check(lambda p: loss(p, scaled_rule(1.01)), p, transform="grad")
    a, b = result.leaves["['a']"], result.leaves["['b']"]
    assert (a.verdict, a.counts, b.verdict, b.counts) == ("fail", {"fail": 6}, "pass", {"pass": 6})
    assert result.counts == {"fail": 6, "pass": 6}
    assert a.digits == result.digits == pytest.approx(2, abs=0.01)
    assert {name: y.dtype for name, y in result.got.items()} == {"a": f32, "b": bf16}


def test_digits_are_relative_to_the_leaf_where_an_element_is_small():
    x = f32([1, 1, 1, 1e-6])
    assert fuzzer.check("jnp.square", x, got=[1, 1, 1, 1e-3]).digits == pytest.approx(2.94, abs=0.01)
    assert fuzzer.check("jnp.square", x, got=[1, 1, np.nan, 0]).digits == 0


def test_exact_arguments_are_not_moved():
    def verdict(**options):
        return fuzzer.check(lambda x, t: x * t - x * 0.875, f32(3.3), f32(0.8751), **options).verdict

    assert (verdict(), verdict(exact=[1])) == ("pass", "fail")
    with pytest.raises(fuzzer.UsageError, match="exact"):
        verdict(exact=[2])


@pytest.mark.parametrize(("x", "transform"), [(-100, "eager"), (np.inf, "grad")])
def test_what_is_neither_right_nor_wrong_warns_unless_strict(x, transform):
    with pytest.warns(fuzzer.AccuracyWarning):
        fuzzer.assert_accurate("jnp.exp", f32(x), transform=transform)
    with pytest.raises(AssertionError, match=r"documented|ill-posed"):
        fuzzer.assert_accurate("jnp.exp", f32(x), transform=transform, strict=True)
    with warnings.catch_warnings(action="error"):
        fuzzer.assert_accurate("jnp.exp", f32(1), transform=transform, strict=True)


def test_check_grads_takes_strict():
    with pytest.warns(fuzzer.AccuracyWarning):
        fuzzer.check_grads(lambda x: jnp.sqrt(x), (f32(0),), order=1)
    with pytest.raises(AssertionError, match="ill-posed"):
        fuzzer.check_grads(lambda x: jnp.sqrt(x), (f32(0),), order=1, strict=True)


@pytest.mark.parametrize("dtype", [bf16, np.float16, f32, np.float64])
@pytest.mark.parametrize("transform", ["grad", "jvp"])
def test_a_wrong_rule_fails_in_any_dtype_is_named_and_is_never_low(dtype, transform):
    def check(rule):
        return fuzzer.check(lambda x: 1e-2 * jnp.tanh(rule(x)).sum(), X.astype(dtype), transform=transform)

    wrong = check(scaled_rule(1.03))
    assert (wrong.severity, wrong.explanation.cause) == ("high", "wrong derivative rule")
    assert check(scaled_rule(1)).verdict == "pass"


def test_got_and_exact_are_along_all_ones_when_a_drawn_direction_fails():
    flipped = jax.custom_vjp(lambda x: x)
    flipped.defvjp(lambda x: (x, None), lambda _, cotangent: (cotangent[::-1],))
    result = fuzzer.check(lambda x: flipped(jnp.sin(x)), X, transform="vjp")
    assert is_fault(result)
    np.testing.assert_allclose([result.got, result.exact.astype(float)], [np.cos(X)] * 2, 1e-6)


def test_a_fault_inside_jax_is_blamed_on_jax_and_one_outside_on_the_function():
    def harmonic(t):
        return 2 * sph_harm_y(jnp.full(1, 2), jnp.full(1, 0), t, jnp.zeros_like(t), n_max=2).real

    assert fuzzer.check(harmonic, X).blame == "backend"
    assert fuzzer.check(lambda x: 2 * jnp.sinc(x), f32(1e-4), transform="grad").blame == "backend"
    assert fuzzer.check(lambda x: jnp.sin(x) / x, f32(1e-4), transform="grad").blame == "formula"


def test_a_guard_is_reported_only_where_it_decides():
    def log(x):
        return jnp.log(x + jnp.finfo(x.dtype).eps)

    deciding = fuzzer.check(log, f32(1e-9))
    assert (deciding.verdict, deciding.explanation.cause) == ("fail", "guard that depends on the dtype")
    assert float(deciding.exact) == pytest.approx(np.log(1e-9))
    assert fuzzer.check(log, f32(0.1)).verdict == "pass"
    # A constant of the function's own is part of its meaning.
    assert fuzzer.check(lambda x: jnp.log(x + 1e-5), f32(1e-9)).verdict == "pass"


def test_integer_functions_are_judged_exactly():
    def midpoint(a, b):
        return (a + b) // 2

    small, large = np.int32([3, 8]), np.int32([2**31 - 1, 8])
    assert fuzzer.check(midpoint, small, small).verdict == "pass"
    assert is_fault(fuzzer.check(midpoint, small, small, got=small + np.int32([0, 1])))
    assert fuzzer.check(midpoint, large, large).counts == {"pass": 1, "documented": 1}
    assert fuzzer.fuzz(midpoint, "i32[n]", "i32[n]", cases=5) == []


def test_an_int64_is_judged_past_the_digits_of_a_float():
    a, b = np.int64(2**40 + 1), np.int64(2**20 + 7)
    assert fuzzer.check("jnp.lcm", a, b, got=a * b).verdict == "pass"
    assert fuzzer.check("jnp.lcm", a, b, got=a * b + 1).failed


def test_float64_is_offered_only_where_it_is_right():
    def remedy(x):
        return fuzzer.check(lambda x: (x + 1) - x + 1, f32(x)).report

    assert "float64" in remedy(1e9)
    assert "float64" not in remedy(1e20)


def test_a_float64_derivative_gets_no_room_from_the_search_for_kinks():
    right = np.cos(1.0)
    verdicts = [fuzzer.check("jnp.sin", np.float64(1), transform="grad", got=right * (1 + e)) for e in (0, 2e-13)]
    assert [result.verdict for result in verdicts] == ["pass", "fail"]


def test_the_judge_needs_no_jax_and_no_process():
    script = """
import sys, subprocess, numpy as np
from fuzzer.checking.checker import CHECKING
from fuzzer.checking.specifications import split_specification
from fuzzer.execution.cases import case_for
from fuzzer.targets.catalogued import catalogued
from fuzzer.verdict.judge import judge
x = np.float32([1, 2, 3])
spec = split_specification(case_for(catalogued("jnp.exp"), [x], {})).spec
subprocess.Popen = None
print(judge(spec, [x], [np.exp(x) * np.float32([1, 2, 1])], CHECKING).failures[0].places, "jax" in sys.modules)
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "((1, 0),) False"


@pytest.mark.parametrize(("error", "severity"), [(0, None), (1e-6, "low"), (2e-5, "medium"), (1e-2, "high")])
def test_calling_a_special_function_does_not_make_its_error_graver(error, severity):
    x, got = f32([1.46, 0.5, 3]), np.array([-0.12148500 + error, 0.57236494, 0.69314718])
    for fn in ("jsp.special.gammaln", lambda x: jax.lax.lgamma(x)):
        assert fuzzer.check(fn, x, got=got).severity == severity


def test_either_side_of_a_branch_cut_passes_and_nothing_between_them():
    verdicts = [fuzzer.check("jnp.sqrt", np.complex64(-4), got=got).verdict for got in (2j, -2j, 1j, 3j)]
    assert verdicts == ["pass", "pass", "ill-posed", "fail"]


def test_an_underflow_past_every_float_is_no_kink():
    placement = {"loc": np.float64(-37), "scale": np.float64(0.037)}
    assert fuzzer.check("jsp.stats.gumbel_l.sf", np.float64(-1), kwargs=placement, transform="grad", got=np.nan).failed


def test_zeros_do_not_pass_for_a_result_past_every_float():
    a = np.full((2, 2), 5e6, np.complex64)
    assert fuzzer.check("jsp.linalg.expm", a, got=0 * a).verdict == "ill-posed"


def test_a_quotient_of_sums_that_both_cancel_is_no_fault():
    def verdict(last):
        weights = np.float64([1, 1e-58, -last, 3e-58])
        return fuzzer.check("jnp.average", np.float64([1, 2, 1, 3]), kwargs={"weights": weights}, got=0).verdict

    assert (verdict(1), verdict(0.5)) == ("ill-posed", "fail")


@pytest.mark.skipif(jax.__version__ != "0.10.2", reason="it relies on a live fault")
def test_the_hang_of_gcd_at_the_least_integer_is_reported(cli):
    ran = cli("check", "jnp.gcd", "i32:-2147483648", "i32:10", "--timeout", "1s", "--json")
    assert (ran.json["kind"], ran.json["severity"]) == ("hang", "medium")
