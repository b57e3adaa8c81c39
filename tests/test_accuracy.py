import csv
import io
import subprocess
import sys

import jax
import jax.numpy as jnp
import mpmath
import numpy as np
import pytest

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
