"""A fast function is held to a plain one. Each healthy one passes, and its spoiled twin fails."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.experimental import pallas as pl

import fuzzer

f32, bf16 = np.float32, jnp.bfloat16


def normal(*shape, dtype=f32, seed=0):
    return np.random.default_rng((seed, *shape)).normal(size=shape).astype(dtype)


def outcome(result):
    return "fault" if result.failed and result.severity != "low" else str(result.verdict)


def attention(q, k, v):
    scores = jnp.where(np.tri(len(q), dtype=bool), q @ k.T / 12**0.5, -jnp.inf)
    return jax.nn.softmax(scores) @ v


def flash(q, k, v, lookahead=0):
    top, total, output = jnp.full((len(q), 1), -1e30), 0, 0
    for start in range(0, len(k), 8):
        scores = jnp.dot(q, k[start : start + 8].T, preferred_element_type=f32) / 12**0.5
        scores = jnp.where(start + np.arange(8) <= np.arange(len(q))[:, None] + lookahead, scores, -1e30)
        new = jnp.maximum(top, scores.max(1, keepdims=True))
        weights, shrink, top = jnp.exp(scores - new), jnp.exp(top - new), new
        total = total * shrink + weights.sum(1, keepdims=True)
        output = output * shrink + jnp.dot(weights.astype(v.dtype), v[start : start + 8], preferred_element_type=f32)
    return (output / total).astype(q.dtype)


@pytest.mark.parametrize(("dtype", "transform"), [(f32, "jit"), (bf16, "jit"), (bf16, "jit(vjp)")])
def test_flash_attention_and_a_wrong_mask(dtype, transform):
    check = partial(fuzzer.check, reference=attention, transform=transform)
    q, k, v = (normal(16, 12, dtype=dtype, seed=seed) for seed in range(3))
    assert outcome(check(flash, q, k, v)) == "pass"
    wrong = check(partial(flash, lookahead=1), q, k, v)
    assert (outcome(wrong), wrong.blame) == ("fault", "formula")
    assert "differs from its reference" in wrong.explanation.detail


def test_a_wrong_formula_does_not_hide_in_bfloat16_and_a_close_one_is_allowed():
    x, exact_gelu = normal(8, dtype=bf16), partial(jax.nn.gelu, approximate=False)
    assert outcome(fuzzer.check(lambda x: jax.nn.gelu(x.astype(f32)).astype(bf16), x, reference=exact_gelu)) == "pass"
    assert outcome(fuzzer.check(lambda x: jnp.tanh(x) * 1.03, x, reference=jnp.tanh)) == "fault"


def test_gradient_accumulation_over_pytrees():
    def loss(params, x):
        return jnp.mean(jnp.tanh(x @ params["w"] + params["b"]) ** 2)

    def accumulated(params, x, split=4):
        return (loss(params, x[:split]) + loss(params, x[split:])) / 2

    params, x = {"w": normal(3, 2), "b": normal(2)}, normal(8, 3)
    assert fuzzer.assert_accurate(accumulated, params, x, reference=loss, transform="jit(grad)").verdict == "pass"
    uneven = fuzzer.check(partial(accumulated, split=3), params, x, reference=loss, transform="jit(grad)")
    assert {path: outcome(leaf) for path, leaf in uneven.leaves.items()} == {"['b']": "fault", "['w']": "fault"}
    assert "2 leaves: 2 fail" in str(uneven)


def int8_product(x, w, gain=1):
    def quantised(x):
        scale = abs(x).max() / 127
        return jnp.clip(jnp.round(x / scale), -127, 127).astype(jnp.int8), scale

    (p, of_x), (q, of_w) = quantised(x), quantised(w)
    return jnp.dot(p, q, preferred_element_type=jnp.int32) * (of_x * of_w * gain)


def test_healthy_int8_is_no_fault_but_an_outlier_or_a_wrong_scale_is():
    x, w = normal(16, 64), normal(64, 16)
    assert outcome(fuzzer.check(int8_product, x, w, reference=jnp.dot)) == "pass"
    assert outcome(fuzzer.check(partial(int8_product, gain=1.1), x, w, reference=jnp.dot)) == "fault"
    x[0, 0] = 200
    ruined = fuzzer.check(int8_product, x, w, reference=jnp.dot)
    assert (outcome(ruined), ruined.explanation.cause, ruined.explanation.operation) == (
        "fault",
        "quantisation",
        "round",
    )


def test_one_element_that_is_five_levels_off_fails():
    def fake_quantised(x):
        return jnp.clip(jnp.round(x * 32), -127, 127) / 32

    check = partial(fuzzer.check, fake_quantised, x := normal(64), reference=lambda x: x)
    assert outcome(healthy := check()) == "pass"
    assert outcome(check(got=healthy.got + 5 / 32 * (x == x[7]))) == "fault"


def test_a_rounding_that_the_reference_has_too_is_no_allowance():
    assert outcome(fuzzer.check(jnp.floor, 20 * normal(64), reference=jnp.round)) == "fault"


@pytest.mark.parametrize(("factor", "expected"), [(1, "pass"), (1.001, "fault")])
@pytest.mark.parametrize("is_traceable", [True, False], ids=["callback", "NumPy"])
def test_a_function_with_a_reference_need_only_run(factor, expected, is_traceable):
    def in_numpy(x):
        return np.exp(np.asarray(x)) * f32(factor)

    def calling_back(x):
        return jax.pure_callback(in_numpy, jax.ShapeDtypeStruct(x.shape, x.dtype), x)

    function = calling_back if is_traceable else in_numpy
    assert fuzzer.check(function, normal(8)).verdict == "unchecked"
    assert outcome(fuzzer.check(function, normal(8), reference="jnp.exp")) == expected


def test_a_reference_that_does_not_fit_is_named():
    with pytest.raises(fuzzer.UsageError, match=r"reference gives results of shapes \[\[\]\]"):
        fuzzer.check(jnp.exp, normal(8), reference=jnp.sum)
    with pytest.raises(fuzzer.UsageError, match="a reference is a JAX function"):
        fuzzer.check(jnp.exp, normal(8), reference=3)
    assert fuzzer.check(jnp.exp, normal(8), reference=np.exp).reason.startswith("in the reference, the function cannot")


def row_kernel(body, **options):
    def kernel(x, y):
        y[...] = body(x[...])

    block = pl.BlockSpec((4, 16), lambda i: (i, 0))
    like = jax.ShapeDtypeStruct((8, 16), f32)
    return lambda x: pl.pallas_call(kernel, like, grid=(2,), in_specs=[block], out_specs=block, **options)(x)


def naive_softmax(x):
    return jnp.exp(x) / jnp.exp(x).sum(-1, keepdims=True)


@pytest.mark.newest
@pytest.mark.parametrize("options", [{"interpret": True}, {}], ids=["interpreted", "for a device"])
def test_a_pallas_kernel_is_judged_by_its_body_or_against_a_reference(options):
    x = normal(8, 16)
    assert outcome(fuzzer.check(row_kernel(naive_softmax, **options), x)) == "pass"
    overflowing = fuzzer.check(row_kernel(naive_softmax, **options), x + 100)
    assert (outcome(overflowing), overflowing.explanation.operation) == ("fault", "exp")
    assert "jnp.exp(x)" in overflowing.explanation.code
    by_blocks = row_kernel(lambda x: x - x.mean(0), **options)
    assert outcome(fuzzer.check(by_blocks, x, reference=lambda x: x - x.mean(0))) == "fault"


def test_fuzz_finds_where_the_two_part():
    def clipped(x):
        return jnp.tanh(jnp.clip(x, -2, 2))

    options = {"reference": jnp.tanh, "cases": 1, "transform": "vmap"}
    assert fuzzer.fuzz(clipped, (-1.5, 1.5), **options) == []
    assert abs(fuzzer.fuzz(clipped, (-4, 4), **options)[0].inputs[0]) > 2


def test_a_stored_finding_keeps_its_reference_and_imports_it_only_with_leave(cli, tmp_path):
    (tmp_path / "fast.py").write_text("def sine(x):\n    return x - x**3 / 6\n")
    (tmp_path / "slow.py").write_text("import jax.numpy as jnp\ndef sine(x):\n    return jnp.sin(x)\n")
    assert [cli("check", "fast.py:sine", 1, *more).status for more in ((), ("--reference", "jnp.sin"))] == [0, 1]
    options = ("--arg", "f32[] in 0.5..2", "--transform", "eager", "--cases", 1, "--workers", 1, "--json")
    (finding,) = cli("run", "fast.py:sine", "--reference", "slow.py:sine", *options).json["findings"]
    assert "reference" in finding["title"]
    refused, allowed = (
        cli("replay", "--workers", 0, "--json", "--module", modules).json["results"][0]
        for modules in ("fast.py", "fast.py,slow.py")
    )
    assert (refused["status"], allowed["status"]) == ("skipped", "reproduced")
    assert "--module slow.py" in refused["reason"]
