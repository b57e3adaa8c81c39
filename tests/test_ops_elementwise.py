"""Values and verdicts where the record of an elementwise or array op is easy to get wrong."""

import math

import numpy as np
import pytest

import fuzzer
from fuzzer.checking.checker import Checker
from tests.calls import case_of


def verdict_on(got, name, *args, dtype="float32", **kwargs):
    case = case_of(name, args, kwargs, dtype=dtype)
    with Checker() as checker:
        return checker.judge_outputs(case, [got])[0].verdict


def test_a_grid_of_one_point_has_a_scalar_step():
    _, step = fuzzer.exact("jnp.linspace", [1.0], [2.0], kwargs={"num": 1, "retstep": True})
    assert np.shape(step) == ()
    assert math.isnan(step)


@pytest.mark.parametrize(
    ("steps", "exponent_bits", "mantissa_bits", "expected"),
    [(192, 8, 3, 256), (191, 5, 3, 128), (192, 4, 3, 0), (3, 5, 10, 3)],
)
def test_reduce_precision_rounds_a_subnormal_at_a_fixed_place(steps, exponent_bits, mantissa_bits, expected):
    kwargs = {"exponent_bits": exponent_bits, "mantissa_bits": mantissa_bits}
    assert fuzzer.exact("lax.reduce_precision", np.float16(steps * 2.0**-24), kwargs=kwargs) == expected * 2.0**-24


@pytest.mark.parametrize(("x", "verdict"), [(2.0**-9, "documented"), (1.0, "fail")])
def test_reduce_precision_has_two_readings_only_for_subnormals(x, verdict):
    dtype = "float8_e4m3fn"
    got = np.array(2 * x).astype(dtype)
    assert verdict_on(got, "lax.reduce_precision", x, dtype=dtype, exponent_bits=8, mantissa_bits=1) == verdict


@pytest.mark.parametrize(
    ("x", "got", "verdict"),
    [(np.nan, np.nan, "pass"), (np.nan, 448, "fail"), (465, 448, "documented"), (464, 416, "fail")],
)
def test_a_conversion_keeps_nan_and_may_saturate(x, got, verdict):
    dtype = "float8_e4m3fn"
    assert verdict_on(np.array(float(got)).astype(dtype), "lax.convert_element_type", x, new_dtype=dtype) == verdict


@pytest.mark.parametrize(("alpha", "verdict"), [(0.0, "ill-posed"), (0.5, "fail")])
def test_celu_needs_a_nonzero_alpha(alpha, verdict):
    assert verdict_on(np.array(np.nan, np.float32), "jax.nn.celu", 1.0, alpha=alpha) == verdict


def test_a_masked_log_softmax_has_a_derivative_in_the_kept_entries():
    kwargs = {"where": np.array([True, False, True])}
    jacobian = fuzzer.exact("jax.nn.log_softmax", [1.0, 5.0, 1.0], kwargs=kwargs, transform="jacrev")
    np.testing.assert_allclose(jacobian.astype(float), [[0.5, 0, -0.5], [0, 0, 0], [-0.5, 0, 0.5]], atol=1e-12)


@pytest.mark.parametrize(
    ("dtype", "count", "verdict"), [("bfloat16", 600, "documented"), ("bfloat16", 8, "fail"), ("float32", 600, "fail")]
)
def test_only_a_long_narrow_scatter_may_lose_updates(dtype, count, verdict):
    operands, got = ([0.0], np.zeros(count, np.int32), [1.0] * count), np.array([256.0]).astype(dtype)
    assert verdict_on(got, "lax.scatter_add", *operands, dtype=dtype, mode="drop") == verdict


@pytest.mark.parametrize(("error", "verdict"), [(2.0**-6, "pass"), (2.0**-4, "ill-posed"), (math.tau, "fail")])
def test_unwrap_may_carry_the_rounding_of_an_earlier_jump(error, verdict):
    got = np.float16([0.5, 81.25 - 13 * math.tau, 0.03125 - error])
    assert verdict_on(got, "jnp.unwrap", [0.5, 81.25, 0.03125], dtype="float16") == verdict


@pytest.mark.parametrize("return_residual", [False, True])
def test_attention_is_differentiated_through_its_output(return_residual):
    operands, kwargs = ([[[0.0]]], [[[1.0]], [[-1.0]]], [[[3.0]], [[1.0]]]), {"return_residual": return_residual}
    jacobian = fuzzer.exact("jax.nn.dot_product_attention", *operands, kwargs=kwargs, transform="jacrev")
    # The output is 2 + tanh(query).
    assert float(jacobian.item()) == pytest.approx(1)
