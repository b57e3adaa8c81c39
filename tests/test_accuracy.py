import csv
import io
import subprocess
import sys

import jax
import jax.numpy as jnp
import mpmath
import numpy as np
import pytest
import safetensors.numpy

import fuzzer
from fuzzer.cli.accuracy import _sizes
from fuzzer.measurement import truth
from fuzzer.measurement.rows import Spacing, errors_of
from strategies import format_of

VECTOR = "f32[64] in 1..2"


def test_figures_of_known_errors():
    spacing, exact = Spacing([format_of("float16")], [4]), np.array([[1.0, 3.0, 0.0, 2.0**-20]])
    errors = errors_of(np.array([[2.0**-10, -(2.0**-7), 2.0**-24, 0]]), exact, spacing, np.ones((1, 4), bool))
    assert (errors.mean_ulp, errors.max_ulp, errors.max_abs) == (1.5, 4, 2.0**-7)
    assert errors.mean_rel == pytest.approx((2.0**-10 + 2.0**-7 / 3) / 3)


def test_input_rounding_is_kept_apart_from_the_error_of_the_op():
    row = fuzzer.accuracy(lambda x: -x, args=VECTOR, dtype="bfloat16").row()
    assert row.op.max_abs == 0
    assert row.total == row.input_rounding
    assert row.total.mean_ulp == pytest.approx(0.25, rel=0.03)


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_a_correctly_rounded_op_is_within_half_an_ulp(dtype):
    row = fuzzer.accuracy(lambda x, y: x * y, args=[VECTOR, VECTOR], dtype=dtype, transform="vmap").row()
    assert 0.49 < row.op.max_ulp < 0.501
    assert row.op.mean_ulp == pytest.approx(0.25, rel=0.05)


def test_the_error_is_that_which_mpmath_gives_directly():
    row = fuzzer.accuracy(lambda x: jnp.exp(x) - 1, args="f32[] in 0.001", samples=1).row()
    x = np.float32(0.001)
    with mpmath.workprec(200):
        got = mpmath.mpf(float(jnp.exp(x) - 1))
        assert row.op.max_abs == pytest.approx(float(abs(got - mpmath.expm1(float(x)))), rel=1e-6)
        assert row.total.max_abs == pytest.approx(float(abs(got - mpmath.expm1(0.001))), rel=1e-6)


def test_mpmath_takes_over_where_float64_loses_the_value_too():
    row = fuzzer.accuracy(lambda x: 1 - jnp.cos(x), args="f32[8] in 1e-12..1e-11", samples=4).row()
    assert row.reference == "mpmath"
    assert row.op.mean_rel == 1


def test_rounding_a_constant_counts_against_the_formula():
    row = fuzzer.accuracy(lambda x: x * 0.1, args="f16[] in 1", samples=1).row()
    assert row.op.max_abs == pytest.approx(0.1 - float(np.float16(0.1)))


def test_a_function_that_depends_on_its_dtype_is_not_compared_with_its_float64_twin():
    table = fuzzer.accuracy(lambda x: x * jnp.finfo(x.dtype).eps, args=VECTOR, samples=2)
    assert table.row().op.max_abs == 0
    assert "changes with its dtype" in str(table)


def test_transforms_get_the_same_inputs_and_derivatives_their_own_reference():
    @jax.custom_jvp
    def square(x):
        return x * x

    square.defjvps(lambda tangent, _, x: 2.5 * x * tangent)
    table = fuzzer.accuracy(square, args=VECTOR, transform=["eager", "jit(vmap)", "vmap(vjp)"], samples=8)
    assert table.row(transform="eager").op == table.row(transform="jit(vmap)").op
    assert table.row(transform="vmap(vjp)").op.mean_rel == pytest.approx(0.25, rel=1e-5)


def test_overflow_of_the_true_result_is_told_from_that_of_the_formula():
    rivals = {"plain": lambda x: jnp.exp(x) * jnp.exp(x) / jnp.exp(x), "short": lambda x: jnp.exp(x)}
    table = fuzzer.accuracy(rivals, args="f16[256] in 0..20")
    plain, short = table.row("plain"), table.row("short")
    assert short.nonfinite == pytest.approx(1 - np.log(65504) / 20, abs=0.02)
    assert (short.avoidable_nonfinite, short.breaks, short.rank) == (0, None, 1)
    assert plain.avoidable_nonfinite == pytest.approx(np.log(65504) / 40, abs=0.02)
    assert "inf or NaN" in plain.breaks


def test_a_formula_that_cancels_is_the_same_function_and_ranks_last():
    rivals = {"one pass": lambda x: (x * x).mean() - x.mean() ** 2, "two": lambda x: ((x - x.mean()) ** 2).mean()}
    table = fuzzer.accuracy(rivals, args="f32[16] in 1000..1001", samples=32)
    assert table.same_function
    assert [(row.target, row.rank, bool(row.breaks)) for row in table.rows] == [
        ("two", 1, False),
        ("one pass", 2, True),
    ]


@pytest.mark.parametrize("other", [lambda x: x.mean() + 1e-7, lambda x: x.mean(keepdims=True)])
def test_different_functions_are_not_ranked(other):
    table = fuzzer.accuracy(lambda x: x.mean(), other, args=VECTOR, dtype="bfloat16", samples=4)
    assert table.same_function is False
    assert "not the same function" in str(table)
    assert not any(row.rank for row in table.rows)


def test_what_mpmath_cannot_confirm_is_not_measured(monkeypatch):
    monkeypatch.setattr(truth, "_MOST_FOR_MPMATH", 100)
    table = fuzzer.accuracy(lambda x: x.sum(), lambda x: x[::-1].sum(), args="f32[n]", sizes={"n": [8, 200]}, samples=4)
    assert [row.op is None for row in table.rows] == [False, False, True, True]
    assert table.same_function is None
    assert "Not measured" in str(table)


def test_names_stay_text():
    table = fuzzer.accuracy({"=1+1,\n\x1b[2J": lambda x: -x}, args=VECTOR, samples=1)
    (record,) = csv.DictReader(io.StringIO(table.to_csv()))
    assert record["target"] == "'=1+1,\\n\\x1b[2J"
    assert float(record["total_max_ulp"]) == table.row().total.max_ulp
    assert "\x1b" not in str(table)


def test_plot(tmp_path):
    pytest.importorskip("matplotlib")
    fuzzer.accuracy({"$\\broken{$": lambda x: 1 / x}, args=VECTOR, samples=1).plot(tmp_path / "errors.svg")
    assert "op alone, mean" in (tmp_path / "errors.svg").read_text()


def test_plot_without_matplotlib(cli, monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    ran = cli("accuracy", "jnp.exp", "--plot", "errors.png")
    assert (ran.status, ran.out) == (2, "")
    assert "[plot]" in ran.err


def test_a_catalogued_op_needs_no_operands(cli):
    ran = cli("accuracy", "jnp.sqrt", "--transform", "eager,grad", "--size", "n=32", "--samples", 4, "--json")
    assert ran.status == 0
    assert {row["dtype"] for row in ran.json["rows"]} == {"float32", "float64", "float16", "bfloat16"}
    for row in ran.json["rows"]:
        assert row["values"] == 128
        assert 0.2 < row["op"]["max_ulp"] < (0.501 if row["transform"] == "eager" else 3)


def test_exit_statuses(cli, tmp_path):
    (tmp_path / "mine.py").write_text("def twice(x):\n    return 2 * x\n")
    ran = cli("accuracy", "jnp.square", "mine.py:twice", "--arg", "f32[4]", "--samples", 2)
    assert ran.status == 1
    assert "not the same function" in ran.out
    assert cli("accuracy", "jnp.linalg.inv", "--dtype", "f16", "--size", "n=2", "--samples", 1).status == 3


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["jnp.exp", "--size", "m=3"], "unknown size 'm'"),
        (["jnp.exp", "--size", "n=0"], "from 1 upward"),
        (["jnp.exp", "--size", "n"], "--size takes"),
        (["jnp.exp", "--size", "n=999999999"], "elements"),
        (["jnp.exp", "--arg", "i32[3]"], "floating-point"),
        (["jnp.exp", "--json", "--csv"], "choose one"),
        (["jnp.argmax"], "no floating-point result"),
        (["jax.nn.softmax", "--transform", "grad"], "scalar output"),
        (["math:sin"], "say what"),
    ],
)
def test_bad_usage(cli, arguments, message):
    ran = cli("accuracy", *arguments)
    assert ran.status == 2
    assert message in ran.err


def test_sizes_combine_unless_one_option_names_several():
    assert _sizes(["a=1,2", "b=3", "a=4"]) == [{"a": [1, 2, 4], "b": [3]}]
    assert _sizes(["a=1,2,b=3", "a=4,b=5", "c=6"]) == [
        {"a": [1, 2], "b": [3], "c": [6]},
        {"a": [4], "b": [5], "c": [6]},
    ]


def test_help_loads_nothing_heavy():
    script = (
        "import sys; from fuzzer.cli import cli; cli.main(['accuracy', '--help'], standalone_mode=False);"
        "assert not {'jax', 'numpy', 'matplotlib', 'mpmath'} & set(sys.modules)"
    )
    assert (
        "Example:" in subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout
    )


@pytest.mark.parametrize("name", ["jnp.prod", "jnp.linalg.solve", "jnp.matmul", "jax.lax.conv_transpose"])
def test_default_operands_give_finite_results(name):
    row = fuzzer.accuracy(name, dtype="float32", samples=1).row()
    assert row.nonfinite == 0
    assert 0 < row.op.mean_rel < 1e-4


def _layer(params, x, xp=jnp):
    return xp.tanh(x @ params["w"] + params["b"])


def _model(inputs=6, outputs=4):
    rng = np.random.default_rng(0)
    params = {"w": rng.normal(size=(inputs, outputs)) / inputs**0.5, "b": rng.normal(size=outputs)}
    return _cast((params, rng.normal(size=(5, inputs))), "float32")


def _cast(tree, dtype):
    return jax.tree.map(lambda x: np.asarray(x).astype(dtype), tree)


def _flat(tree):
    return np.concatenate([np.ravel(x) for x in jax.tree.leaves(_cast(tree, float))])


def _assert_errors(errors, got, exact):
    gaps = abs(_flat(got) - _flat(exact))
    assert gaps.max() > 0
    assert (errors.mean_abs, errors.max_abs) == pytest.approx((gaps.mean(), gaps.max()), rel=1e-3)


def test_given_pytrees_are_rounded_to_each_dtype():
    given = _model()
    table = fuzzer.accuracy(_layer, args=given, dtype=["float32", "bfloat16"], samples=3)
    rounded, row = _cast(given, "bfloat16"), table.row(dtype="bfloat16")
    got, exact = _layer(*jax.tree.map(jnp.asarray, rounded)), _layer(*_cast(rounded, float), np)
    _assert_errors(row.op, got, exact)
    _assert_errors(row.input_rounding, exact, _layer(*_cast(given, float), np))
    assert (row.values, row.result_dtype) == (20, "bfloat16")
    assert table.row(dtype="float32").input_rounding.max_abs == 0


@pytest.mark.parametrize(("sides", "check"), [((6, 4), "mpmath"), ((320, 320), "noise")])
def test_the_gradient_in_a_pytree_is_measured_against_the_one_by_hand(sides, check):
    params, x = _model(*sides)
    loss = lambda x, params: _layer(params, x).sum()  # noqa: E731
    row = fuzzer.accuracy(loss, args=(x, params), transform="jit(grad)", wrt=1).row()
    slopes = 1 - _layer(*_cast((params, x), float), np) ** 2
    _assert_errors(row.op, jax.jit(jax.grad(loss, 1))(x, params), {"w": x.T @ slopes, "b": slopes.sum(0)})
    assert check in row.reference


def test_a_large_function_goes_to_mpmath_if_float64_is_in_doubt(monkeypatch):
    monkeypatch.setattr(truth, "_LARGE", 0)
    row = fuzzer.accuracy(lambda x: 1 - jnp.cos(x), args=np.float32([1e-12, 3e-12])).row()
    assert (row.reference, row.op.mean_rel) == ("mpmath", 1)


def test_large_rivals_are_compared_without_mpmath(monkeypatch):
    def plain(q, k, mask):
        return jax.nn.softmax(jnp.where(mask, q @ k.T, -jnp.inf)) @ k

    def late(q, k, mask):
        weights = jnp.exp(q @ k.T) * mask
        return weights @ k / weights.sum(-1, keepdims=True)

    monkeypatch.setattr(truth, "_MOST_FOR_MPMATH", 0)
    # The first query sees one key, so its gradient cancels to 0.
    args = (*np.float32(np.random.default_rng(0).normal(size=(2, 128, 4))), np.tri(128, dtype=bool))
    assert fuzzer.accuracy(plain, late, args=args, transform="jit(vjp)").same_function
    assert fuzzer.accuracy(plain, lambda *xs: late(*xs) * 1.000001, args=args, transform="jit").same_function is False


def test_integers_masks_and_keys_stay_as_they_are():
    def picked(batch, key):
        kept = batch["mask"] & (jax.random.bits(key, (3,)) % 2 == 0)
        return {"third": batch["x"][batch["at"]] / 3 * kept, "at": batch["at"], "same": [batch["x"][0]]}

    # bfloat16 holds none of these indices.
    batch = {"x": np.arange(1024.0) % 7, "at": np.array([257, 515, 1021]), "mask": np.array([True, False, True])}
    key = next(key for key in map(jax.random.key, range(99)) if not (jax.random.bits(key, (3,)) % 2).any())
    row = fuzzer.accuracy(picked, args=(batch, key), dtype="bfloat16").row()
    thirds = np.array([0, 257 % 7 / 3, 0, 1021 % 7 / 3])
    _assert_errors(row.op, _cast(thirds, "bfloat16"), thirds)


def test_dropout_is_measured_with_the_mask_that_it_drew():
    def dropout(x, key):
        return jnp.where(jax.random.bernoulli(key, 0.75, x.shape), x / 0.75, 0)

    x, key = np.linspace(1, 2, 32, dtype="float32"), jax.random.key(0)
    got = np.asarray(dropout(jnp.asarray(x), key))
    _assert_errors(fuzzer.accuracy(dropout, args=(x, key)).row().op, got, (got != 0) * x.astype(float) / 0.75)


def test_without_a_dtype_each_array_keeps_its_own():
    given = {"a": np.float16([1, 2]), "b": np.float32([4, 5])}
    row = fuzzer.accuracy(lambda tree: jax.tree.map(jnp.sqrt, tree), args=given).row()
    _assert_errors(row.op, jax.tree.map(np.sqrt, given), np.sqrt([1, 2, 4, 5]))
    assert row.result_dtype == "float16+float32"


def test_specs_are_drawn_beside_given_arrays():
    scaled = lambda params, x: x * params["two"] * params["three"]  # noqa: E731
    args = ({"two": np.float32(2), "three": np.float32(3)}, "f32[n] in 1..2")
    table = fuzzer.accuracy(scaled, args=args, sizes={"n": 8}, samples=4, transform=["eager", "vmap"])
    assert table.row(transform="eager").values == 32
    assert table.row(transform="eager").op == table.row(transform="vmap").op
    assert 0 < table.row(transform="eager").op.max_ulp <= 0.5


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"args": (np.ones(2), np.arange(2)), "transform": "grad", "wrt": 1}, "argument 1 has no floating-point"),
        ({"args": ({"a": 1.0, "b": 2.0}, 1.0), "transform": "grad", "wrt": 2}, "numbered 0 to 1"),
        ({"args": (np.arange(2), np.arange(2))}, "floating-point dtype"),
        ({"args": (np.array(["a"]), 1.0)}, "cannot be judged"),
        ({"args": None}, "no argument holds numbers"),
    ],
)
def test_bad_arrays(options, message):
    with pytest.raises(fuzzer.UsageError, match=message):
        fuzzer.accuracy(lambda x, y: (x * y).sum(), **options)


def test_files_stand_where_specs_do(cli, tmp_path):
    params, x = _model()
    (tmp_path / "net.py").write_text("def scaled(params, x):\n    return x @ params['w'] + params['b']\n")
    safetensors.numpy.save_file(params, tmp_path / "weights.safetensors")
    np.save(tmp_path / "x.npy", x)
    np.savez(tmp_path / "both.npz", x, x[::-1])
    ran = cli("accuracy", "net.py:scaled", "--arg", "weights.safetensors", "--arg", "x.npy", "--dtype", "f16", "--json")
    before, after = (x @ p["w"] + p["b"] for p, x in _cast([(params, x), _cast((params, x), "float16")], float))
    assert ran.json["rows"][0]["input_rounding"]["max_abs"] == pytest.approx(abs(after - before).max())
    (row,) = cli("accuracy", "jnp.multiply", "--arg", "both.npz", "--json").json["rows"]
    assert row["op"]["max_abs"] == pytest.approx(abs(x * x[::-1] - x.astype(float) * x[::-1]).max())
    missing = cli("accuracy", "jnp.exp", "--arg", "none.npy")
    assert missing.status == 2
    assert "'none.npy' cannot be read" in missing.err


def test_a_constraint_is_kept_and_an_order_refused():
    def gap(p):
        return jnp.sqrt(1.001 - p.sum())

    row = fuzzer.accuracy(gap, args="f32[8] simplex", samples=4).rows[0]
    assert 0 < row.op.mean_rel < 1e-3
    with pytest.raises(fuzzer.UsageError, match="ranges that do not meet"):
        fuzzer.accuracy(lambda a, b: b - a, args=["a: f32[]", "b: f32[] > a"])
