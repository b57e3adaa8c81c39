"""Shares of the error by line and layer, the flags, and the verdict on an error that one line could avoid."""

import json
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import safetensors.numpy

import fuzzer

f32, bf16 = np.float32, jnp.bfloat16


def normal(*shape, dtype=f32):
    return np.random.default_rng(shape).normal(size=shape).astype(dtype)


def two_layers(x):
    with jax.named_scope("first"):
        x = x.astype(bf16).astype(f32)
    with jax.named_scope("<second>"):
        return (x * 1.7).astype(jnp.float16).astype(f32)


@pytest.mark.newest
def test_shares_are_those_of_the_squared_roundoffs_and_widening_gains_their_root():
    profile = fuzzer.profile(two_layers, normal(4096))
    first, second = profile.lines[:2]
    assert (first.file, first.code, first.scope) == ("tests/test_profile.py", "x = x.astype(bf16).astype(f32)", "first")
    assert (first.operation, first.dtype, second.dtype) == ("convert_element_type", "bfloat16", "float16")
    # float16 has three more bits.
    assert first.share / second.share == pytest.approx(64, rel=0.2)
    assert (sum(each.share for each in profile.lines), first.gain) == (pytest.approx(1), pytest.approx(8, rel=0.1))
    assert [each.scope for each in profile.scopes] == profile.layers == ["first", "<second>"]
    assert profile.digits == fuzzer.check(two_layers, normal(4096)).digits


def test_a_rounding_counts_by_how_much_the_output_depends_on_it():
    def weighted(x, y):
        slight = x.astype(bf16).astype(f32)
        heavy = y.astype(jnp.float16).astype(f32)
        return slight + 100 * heavy

    assert fuzzer.profile(weighted, normal(512), normal(512)[::-1]).lines[0].code.startswith("heavy")


@pytest.mark.newest
def test_the_backward_pass_has_its_own_share():
    def loss(w, x):
        return jnp.tanh(x @ w).sum()

    w, x = normal(8, 4, dtype=bf16) / 4, normal(16, 8, dtype=bf16)
    forward, both = (fuzzer.profile(loss, w, x, transform=name).lines[0] for name in ("eager", "grad"))
    assert forward.backward == 0 < both.backward < both.share


def test_a_layer_of_flax_is_shown_at_the_users_line():
    nn = pytest.importorskip("flax.linen")

    class Block(nn.Module):
        @nn.compact
        def __call__(self, x):
            return nn.Dense(4, dtype=bf16)(x)

    top = fuzzer.profile(Block().apply, Block().init(jax.random.key(0), x := normal(8, 4)), x).lines[0]
    assert (top.code, top.scope) == ("return nn.Dense(4, dtype=bf16)(x)", "Block/Dense_0")


FLAGGED = {
    "lost integers": (lambda x, k: x * (jnp.arange(64) + k).astype(bf16), 100, 1000),
    "underflow": (lambda x, k: (x * k).astype(jnp.float8_e4m3fn), 10.0, 1e-3),
    "overflow": (lambda x, k: (x * k).astype(jnp.float16), 1e3, 1e5),
    "saturation": (lambda x, k: jnp.clip(x * k, -448, 448).astype(jnp.float8_e4m3fn), 100.0, 400.0),
    "absorbed update": (lambda x, k: (x.astype(bf16) + k * x[::-1]).astype(bf16), 0.3, 1e-4),
}


@pytest.mark.parametrize("kind", FLAGGED)
def test_a_flag_is_raised_only_where_something_is_lost(kind):
    function, *settings = FLAGGED[kind]
    flags = [fuzzer.profile(partial(function, k=k), normal(64)).flags for k in settings]
    assert [[flag.kind for flag in each] for each in flags] == [[], [kind]]


def test_an_overflow_that_ends_in_a_finite_number_has_the_whole_error():
    def normalised(x):
        squares = x * x
        return x * jax.lax.rsqrt(squares.astype(f32).mean())

    top = fuzzer.profile(normalised, (200 * normal(64)).astype(np.float16)).lines[0]
    assert (top.code, top.share) == ("squares = x * x", 1)


def turned(x, positions, dtype):
    x = jnp.tanh(x)
    angles = positions.astype(dtype)[:, None] * jnp.asarray(0.7 ** np.arange(8), dtype)
    return x * jnp.cos(angles).astype(x.dtype)


def test_an_error_that_one_line_could_avoid_fails_and_names_that_line():
    x, positions = normal(32, 8, dtype=bf16), np.arange(32, dtype=np.int32)
    assert fuzzer.check(partial(turned, dtype=f32), x, positions).verdict == "pass"
    result = fuzzer.check(partial(turned, dtype=bf16), x, positions + 40)
    assert (result.verdict, result.severity, result.evidence.name) == ("fail", "medium", "avoidable")
    assert result.explanation.code.startswith("angles =")


def test_an_error_that_the_inputs_would_make_anyway_is_not_avoidable():
    def steep(x):
        y = x * 1.7
        return jnp.cos(y)

    assert not fuzzer.check(steep, (15 + normal(256)).astype(bf16)).failed


def test_the_verb_takes_safetensors_and_writes_a_page(cli, tmp_path):
    source = "import jax\ndef f(p, x):\n    with jax.named_scope('<b>'):\n        return {'y': x @ p['w'] + p['b']}\n"
    (tmp_path / "model.py").write_text(source)
    weights, x = {"w": normal(4, 3, dtype=bf16), "b": normal(3, dtype=bf16)}, normal(5, 4, dtype=bf16)
    right = (x.astype(float) @ weights["w"].astype(float) + weights["b"].astype(float)).astype(bf16)
    for name, tensors in {"w": weights, "x": {"x": x}, "right": {"y": right}, "wrong": {"y": -right}}.items():
        safetensors.numpy.save_file(tensors, tmp_path / f"{name}.safetensors")
    call = ("model.py:f", "w.safetensors", "x.safetensors")
    assert [cli("check", *call, "--got", f"{name}.safetensors").status for name in ("right", "wrong")] == [0, 1]
    top = json.loads(cli("profile", *call, "--json", "--page", "out/p.html").out)["lines"][0]
    assert (top["file"], top["line"], top["dtype"]) == ("model.py", 4, "bfloat16")
    page = (tmp_path / "out/p.html").read_text()
    assert ("&lt;b&gt;" in page, page.count("<b>"), 'id="L0-4" style="--shade: 1.000"' in page) == (True, 0, True)
    assert "model.py:4" in cli("profile", *call).out
    (tmp_path / "w.safetensors").write_bytes((tmp_path / "w.safetensors").read_bytes()[:-3])
    assert "not a whole .safetensors file" in cli("profile", *call).err
