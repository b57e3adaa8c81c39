"""A user's own function, through the Python interface and the command line."""

import re
import subprocess
import sys
from functools import partial
from pathlib import Path

import jax
import jax.numpy as jnp
import mpmath
import numpy as np
import pytest
from hypothesis import strategies as st
from jax.extend.core import Primitive
from jax.interpreters import mlir

import fuzzer
from fuzzer.api.suites import FuzzTest
from strategies.values import arrays

PARAMS = {"w": np.float32([[1, 2], [3, 4]]), "b": np.float32([0.5, -1]), "name": "layer"}
X = np.float32([0.25, 2])
LOSSES = """
import jax.numpy as jnp

def softplus(x):
    return jnp.log(1 + jnp.exp(x))

def cross_entropy(logits, labels, scale=1.0):
    weights = jnp.exp(scale * logits)
    return -jnp.log(jnp.take_along_axis(weights, labels[:, None], 1)[:, 0] / weights.sum(1))
"""


def layer(params, x):
    return params["w"] @ x + params["b"]


def softplus(x):
    return jnp.log(1 + jnp.exp(x))


def doubling_primitive(name):
    primitive = Primitive(name)
    primitive.def_impl(lambda x: 2 * x)
    primitive.def_abstract_eval(lambda x: x)
    mlir.register_lowering(primitive, mlir.lower_fun(lambda x: 2 * x, multiple_results=False))
    return primitive


def test_outputs_and_gradients_keep_their_pytrees():
    result = fuzzer.check(lambda p, x: {"y": layer(p, x), "best": layer(p, x).argmax()}, PARAMS, X)
    assert result.verdict == "pass"
    assert (result.got["y"].tolist(), result.exact["y"].tolist(), result.got["best"]) == ([4.75, 7.75],) * 2 + (1,)
    gradient = fuzzer.check(lambda p, x: layer(p, x).sum(), PARAMS, X, transform="grad")
    assert (gradient.verdict, gradient.got["name"]) == ("pass", None)
    assert gradient.got["w"].tolist() == gradient.exact["w"].tolist() == [[0.25, 2], [0.25, 2]]
    assert fuzzer.exact(lambda p, x: layer(p, x).sum(), PARAMS, X, transform="grad", wrt=1).tolist() == [4, 6]


def test_a_failure_names_its_leaf():
    params = {"a": np.float32([1, 2]), "b": np.float32([3, 100])}
    gradient = fuzzer.check(lambda p: p["a"].sum() + softplus(p["b"]).sum(), params, transform="grad")
    assert "at ['b'][1]: got nan" in str(gradient)
    assert "at ['b'][1]: got inf" in str(fuzzer.check(lambda p: jax.tree.map(softplus, p), params))


def test_a_loss_with_a_second_output_says_how_to_pick_one():
    with pytest.raises(fuzzer.UsageError, match="output=0"):
        fuzzer.check(lambda x: (x.sum(), x), X, transform="grad")
    assert fuzzer.exact(lambda x: (x.sum(), x), X, transform="grad", output=0).tolist() == [1, 1]


def test_only_lists_of_numbers_are_read_as_arrays():
    assert fuzzer.exact(lambda x: x.sum(), [[1.0, 2], [3, 4]]) == 10
    assert fuzzer.exact(lambda x: x.sum(), []) == 0
    assert fuzzer.exact(lambda layers: layers[0]["w"] * layers[1]["w"], [{"w": 2.0}, {"w": 3.0}]) == 6


def test_exact_starts_from_the_stored_inputs():
    with mpmath.workprec(200):
        truth = mpmath.expm1(mpmath.mpf(float(np.float32(1e-20))))
        assert abs(fuzzer.exact(lambda x: jnp.exp(x) - 1, 1e-20) / truth - 1) < 1e-20


@pytest.mark.parametrize("key", [jax.random.key(1), jax.random.PRNGKey(1)], ids=["typed", "raw"])
def test_a_key_gives_the_same_mask(key):
    def dropout(x, key):
        return jnp.where(jax.random.bernoulli(key, 0.5, x.shape), 2 * x, 0)

    x = np.arange(1, 9, dtype="float32")
    result = fuzzer.check(dropout, x, key)
    assert (result.verdict, result.exact.tolist()) == ("pass", dropout(x, key).tolist())


def test_labels_masks_and_settings_stay_as_they_are():
    def picked(x, labels, mask, power, *, scale):
        return scale * jnp.sum(x[labels] ** power, where=mask)

    args = (X, np.array([1, 1, 0]), np.array([True, False, True]), 3)
    result = fuzzer.check(picked, *args, kwargs={"scale": 2}, transform="grad")
    assert (result.verdict, result.exact.tolist()) == ("pass", [0.375, 24])
    with pytest.raises(fuzzer.UsageError, match="argument 1 has no floating-point"):
        fuzzer.check(picked, *args, kwargs={"scale": 2}, transform="grad", wrt=1)


@pytest.mark.parametrize("x64", [False, True])
def test_dtypes_are_kept_and_x64_is_left_as_it_was(x64):
    with jax.enable_x64(x64):
        for dtype in ("float32", "float64"):
            result = fuzzer.check(softplus, np.array(100, dtype))
            assert (result.got.dtype, result.failed) == (dtype, dtype == "float32")
            assert jax.config.read("jax_enable_x64") is x64
        assert fuzzer.check(softplus, 1.0).got.dtype == jnp.asarray(1.0).dtype


def test_a_function_is_read_afresh_in_each_call():
    for formula, verdict in [(softplus, "fail"), (jax.nn.softplus, "pass")]:
        layer.formula = formula
        assert fuzzer.check(lambda x: layer.formula(x), 100.0).verdict == verdict


@pytest.mark.parametrize(
    "function, cause",
    [
        (lambda x: x if x[0] > 0 else -x, "cannot be traced.*TracerBoolConversionError"),
        (lambda x: np.sin(x), "cannot be traced.*TracerArrayConversionError"),
        (lambda x: x.reshape(3), "raised.*cannot reshape"),
        (lambda x: {}["weights"], "raised.*KeyError: 'weights'"),
        (doubling_primitive("mystery").bind, "mystery"),
        (lambda x: jax.pure_callback(np.sin, jax.ShapeDtypeStruct(x.shape, x.dtype), x), "pure_callback"),
    ],
)
def test_what_cannot_be_checked_names_its_cause_and_never_passes(function, cause):
    assert fuzzer.check(function, X).verdict == "unchecked"
    with pytest.raises(AssertionError, match=cause):
        fuzzer.assert_accurate(function, X)
    with pytest.raises(AssertionError, match=cause):
        fuzzer.check_grads(function, (X,), 1)
    for refusing in (fuzzer.exact, fuzzer.explain, lambda f, x: fuzzer.fuzz(f, like=(x,), cases=2)):
        with pytest.raises((fuzzer.UsageError, fuzzer.OracleGaveUp), match=cause):
            refusing(function, X)


def test_a_reference_says_what_a_primitive_or_a_function_means():
    right, wrong = doubling_primitive("twice"), doubling_primitive("thrice")
    fuzzer.register_reference(right, lambda m, x: 2 * x)
    fuzzer.register_reference(wrong, lambda m, x: 3 * x)
    assert [fuzzer.check(each.bind, X).verdict for each in (right, wrong)] == ["pass", "fail"]
    sine = fuzzer.register_reference(lambda x: x - x**3 / 6, lambda m, x: m.sin(x), elementwise=True)
    assert fuzzer.check(sine, 1e-3).verdict == "pass"
    assert fuzzer.explain(sine, 1.0).cause == "wrong formula or approximation"
    assert float(fuzzer.check(sine, 1.0, transform="grad").exact) == pytest.approx(np.cos(1))


def test_assert_accurate_raises_from_its_severity_and_warns_below():
    with pytest.raises(AssertionError, match="got inf, exact 100"):
        fuzzer.assert_accurate(softplus, 100.0)
    with pytest.warns(fuzzer.AccuracyWarning, match="low severity"):
        fuzzer.assert_accurate(softplus, -20.0)
    with pytest.raises(AssertionError, match="low severity"):
        fuzzer.assert_accurate(softplus, -20.0, fail_on="low")


def test_check_grads_sees_a_fault_in_one_leaf_and_in_the_second_order():
    fuzzer.check_grads(lambda p, x: jnp.tanh(layer(p, x) / 8), (PARAMS, X), 1)
    with pytest.raises(AssertionError, match="nonfinite"):
        fuzzer.check_grads(lambda p, x: layer(p, x) + softplus(50 * x), (PARAMS, X), 1)
    sine = jax.custom_jvp(lambda x: jnp.sin(x))
    sine.defjvp(lambda xs, ts: (sine(*xs), jax.lax.stop_gradient(jnp.cos(*xs)) * ts[0]))
    fuzzer.check_grads(sine, (1.0,), 1)
    with pytest.raises(AssertionError, match="inaccurate"):
        fuzzer.check_grads(sine, (1.0,), 2, modes=["rev"])


def test_fuzz_takes_hypothesis_strategies():
    (finding,) = fuzzer.fuzz(softplus, st.floats(50, 200), cases=12, transform="eager")
    assert (finding.kind, finding.severity) == ("nonfinite", "high")
    assert 88 < finding.inputs[0] <= 200
    trees = st.fixed_dictionaries({"w": st.floats(1, 2), "b": arrays("float32", (2,))})
    assert fuzzer.fuzz(lambda p, x: p["w"] * x + p["b"], trees, (1, 2), cases=8) == []


def test_fuzz_keeps_the_structure_and_the_labels_of_an_example():
    def loss(params, label):
        return softplus(params["w"])[label] * params["b"]

    like = ({"w": X, "b": 1.0}, np.int32(1))
    findings = fuzzer.fuzz(loss, (1, 2), (100, 200), None, like=like, cases=2, transform="eager")
    b, w, label = findings[0].inputs
    assert (findings[0].kind, 1 <= b <= 2, w.min() >= 100, label) == ("nonfinite", True, True, 1)


def test_fuzz_raises_only_if_no_value_at_all_was_judged():
    assert fuzzer.fuzz(lambda x: 2 * x, "f32[] in (0,1)", cases=1) == []
    with pytest.raises(fuzzer.UsageError, match=r"nothing could be checked.*subnormal"):
        fuzzer.fuzz(lambda x: 2 * x, (1e-42, 1e-40), cases=1)


def test_fuzz_is_repeatable():
    first, second = (fuzzer.fuzz(softplus, "f32[N] in 90..900", cases=2, seed=5, transform="eager") for _ in range(2))
    assert first and repr(first) == repr(second)


@pytest.mark.parametrize(
    "operands, options, message",
    [
        ((), {}, "say what .*softplus takes"),
        (((2, 1),), {}, "a range"),
        ((("a", 1),), {}, "a range"),
        (("f33[2]",), {}, "Nearest: f32"),
        (((0, 1), (0, 1)), {}, "takes 1 positional argument"),
        (((0, 1), (0, 1)), {"like": (X,)}, "like= has 1 arrays"),
        ((st.floats(),), {"like": (X,)}, "leave out like="),
        (((0, 1),), {"transform": "gard"}, "Nearest: grad"),
        (((0, 1),), {"time": 0}, "more than zero"),
    ],
)
def test_fuzz_names_what_is_wrong_with_its_arguments(operands, options, message):
    with pytest.raises(fuzzer.UsageError, match=message):
        fuzzer.fuzz(softplus, *operands, cases=2, **options)


@pytest.mark.parametrize("source", ["own_losses", "lib/losses.py"])
def test_the_life_of_a_finding_on_the_command_line(cli, tmp_path, monkeypatch, source):
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    file = tmp_path / (source.removesuffix(".py") + ".py")
    file.parent.mkdir(exist_ok=True)
    file.write_text(LOSSES)

    checked = cli("check", f"{source}:cross_entropy", "[[50, 49]]", "i32:[1]", "--kw", "scale=2.0")
    assert checked.status == 1 and "overflow in `exp`" in checked.out and "losses.py:8" in checked.out
    operands = ("--arg", "f32[B=1..3,V=1..4] in 90..200", "--arg", "i32[B] in 0..V")
    ran = cli("run", f"{source}:cross_entropy", *operands, "--cases", 2, "--transform", "eager", "--json")
    (finding,) = ran.json["findings"]
    assert (ran.status, finding["op"], finding["kind"]) == (1, f"{source}:cross_entropy", "nonfinite")

    (unnamed,) = cli("replay", "--json").json["results"]
    assert unnamed["status"] == "skipped" and f"--module {source}" in unnamed["reason"]
    assert cli("replay", "--module", source, "--json").json["results"][0]["status"] == "reproduced"
    assert cli("explain", finding["id"]).status == 2
    assert "losses.py:8" in cli("explain", finding["id"], "--module", source).out

    (tmp_path / "snippet.py").write_text(cli("report", finding["id"], "--format", "py").out)
    faulty = subprocess.run([sys.executable, "snippet.py"], capture_output=True, text=True)
    assert (faulty.returncode, "nan" in faulty.stdout + faulty.stderr) == (1, True)
    file.write_text(LOSSES.replace("scale * logits", "scale * (logits - logits.max(1, keepdims=True))"))
    assert subprocess.run([sys.executable, "snippet.py"]).returncode == 0


@pytest.mark.parametrize(
    "arguments, status, message",
    [
        (("check", "absent.py:f", 1), 2, "no file absent.py"),
        (("check", "faulty.py:softplsu", 1), 2, "Nearest: softplus"),
        (("check", "broken.py:f", 1), 2, "ZeroDivisionError"),
        (("run", "faulty.py:softplus", "--kw", "a=1"), 2, "--arg"),
        (("check", "faulty.py:softplus", 1, 2), 2, "takes 1 positional argument"),
        (("run", "faulty.py:cross_entropy", "--arg", "f32[]", "--cases", 2), 3, "missing 1 required"),
    ],
)
def test_the_command_line_names_what_is_wrong_with_a_function(cli, tmp_path, monkeypatch, arguments, status, message):
    monkeypatch.setattr(sys, "path", list(sys.path))
    (tmp_path / "faulty.py").write_text(LOSSES)
    (tmp_path / "broken.py").write_text("1 / 0")
    ran = cli(*arguments)
    assert (ran.status, message in " ".join((ran.out + ran.err).split())) == (status, True), ran


def test_the_manual_runs_as_it_stands(tmp_path):
    manual = Path(__file__).parent.parent / "docs" / "functions.md"
    names = {"__name__": "manual"}
    exec("\n".join(re.findall(r"```python\n(.*?)```", manual.read_text(), re.S)), names)
    names["test_softplus"](partial(FuzzTest("manual", tmp_path), cases=2))


def test_distances_between_tied_points_are_not_accused():
    def distances(x):
        return jnp.abs(x[:, None] - x[None, :])

    assert fuzzer.fuzz(distances, "f32[3] in 1..5", cases=24, transform=["vjp", "jvp", "jacrev"]) == []
