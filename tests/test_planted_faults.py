"""Faults that we put into JAX are found, classed and shrunk, and their snippets show them."""

import subprocess
import sys

import pytest

from fuzzer.reports import poison

SMALL_ERROR = """
exp = jnp.exp
jnp.exp = lambda x: exp(x) * (1 + 1e-4)
"""
WRONG_BATCHING = """
plain = jnp.cbrt
jnp.cbrt = jax.custom_batching.custom_vmap(plain)
jnp.cbrt.def_vmap(lambda size, batched, x: (plain(x)[::-1], True))
"""
WRONG_DERIVATIVE = """
sin = jnp.sin
jnp.sin = jax.custom_jvp(sin)
jnp.sin.defjvp(lambda x, t: (sin(x[0]), jnp.cos(x[0]) * t[0] * 1.01))
"""
WRONG_PAST_A_SIZE = """
total = jnp.sum
jnp.sum = lambda a, **options: total(a, **options) + (a.size > 5)
"""
WRONG_DTYPE = """
sqrt = jnp.sqrt
jnp.sqrt = lambda x: sqrt(x).astype("float32")
"""
FAILS_UNDER_JIT = """
cos = jnp.cos
jnp.cos = lambda x: cos(np.asarray(x))
"""
UNSTABLE_SOLVE = """
solve = jnp.linalg.solve
jnp.linalg.solve = lambda a, b: solve(a.astype("bfloat16").astype(a.dtype), b)
"""
AT_LARGE_INPUTS = """
floor = jnp.floor
def troubled(x):
    if (np.asarray(x) > 30).any():
        {}
    return floor(x)
jnp.floor = troubled
"""


def fuzz(cli, *arguments, cases=10, dtype="float32", transform="eager"):
    options = ["--cases", cases, "--dtype", dtype, "--transform", transform, "--seed", 0, "--workers", 0, "--json"]
    return cli("run", *arguments, *options)


def snippet_status(cli, finding, tmp_path, most_lines=25):
    script = tmp_path / "snippet.py"
    script.write_text(cli("report", finding["id"], "--format", "py").out)
    assert len([line for line in script.read_text().splitlines() if line not in poison.LINES]) <= most_lines
    return subprocess.run([sys.executable, script], capture_output=True, check=False).returncode


def assert_snippet_follows_the_fault(cli, plant, finding, tmp_path):
    assert snippet_status(cli, finding, tmp_path) == 1
    plant("")
    assert snippet_status(cli, finding, tmp_path) == 0


def test_a_small_relative_error_is_one_finding_with_a_life(cli, plant, tmp_path):
    plant(SMALL_ERROR)
    first = fuzz(cli, "jnp.exp", transform="jit(vmap)")
    (finding,) = first.json["findings"]
    assert first.status == 1
    expected = {"op": "jax.numpy.exp", "kind": "inaccurate", "order": 0, "size": 1, "new": True}
    # Four of float32's seven digits are left.
    expected["severity"] = "medium"
    assert finding.items() >= {**expected, "transform": "eager"}.items()

    again = fuzz(cli, "jnp.exp")
    assert again.status == 0
    assert [(each["id"], each["new"]) for each in again.json["findings"]] == [(finding["id"], False)]
    assert cli("replay", "--json").json["results"][0]["status"] == "reproduced"
    assert cli("replay", "--strict").status == 1

    assert_snippet_follows_the_fault(cli, plant, finding, tmp_path)
    before = (tmp_path / finding["path"]).read_bytes()
    assert cli("replay", "--json").json["results"][0]["status"] == "fixed"
    assert (tmp_path / finding["path"]).read_bytes() == before
    assert cli("replay", "--update").status == 0

    plant(SMALL_ERROR)
    regressed = cli("replay", "--json")
    assert (regressed.status, regressed.json["results"][0]["status"]) == (1, "regressed")
    assert fuzz(cli, "jnp.exp", cases=2).status == 1
    assert cli("accept", finding["id"][:4], "--reason", "planted").status == 0
    assert cli("replay", "--strict").status == 0


@pytest.mark.newest
def test_a_wrong_batching_rule_keeps_its_vmap(cli, plant, tmp_path):
    plant(WRONG_BATCHING)
    findings = fuzz(cli, "jnp.cbrt", cases=1, transform="jit(vmap)").json["findings"]
    worst = findings[0]
    assert (worst["transform"], worst["kind"], worst["severity"], worst["size"]) == ("vmap", "inaccurate", "high", 2)
    assert len(findings) == 1
    assert_snippet_follows_the_fault(cli, plant, worst, tmp_path)


@pytest.mark.newest
def test_a_wrong_derivative_is_one_finding_in_every_mode(cli, plant, tmp_path):
    plant(WRONG_DERIVATIVE)
    (finding,) = fuzz(cli, "jnp.sin", cases=30, transform="jvp,vjp,eager").json["findings"]
    assert (finding["order"], finding["transform"], finding["severity"], finding["size"]) == (1, "grad", "high", 1)
    assert_snippet_follows_the_fault(cli, plant, finding, tmp_path)


def test_a_wrong_sign_is_not_taken_for_a_wrong_nan_beside_it(cli, plant):
    plant("cbrt = jnp.cbrt\njnp.cbrt = lambda x: jnp.where(x == -1, jnp.nan, abs(cbrt(x)))")
    findings = fuzz(cli, "jnp.cbrt", "--values", "dense", cases=2).json["findings"]
    assert {each["kind"] for each in findings} == {"inaccurate"}


def test_a_transform_that_raises_around_any_op_is_one_finding(cli, plant):
    plant("jax.checkpoint = lambda f: lambda *args: 1 / 0")
    findings = fuzz(cli, "jnp.exp", "jnp.add", cases=2, transform="checkpoint").json["findings"]
    assert [(each["op"], each["kind"]) for each in findings] == [("jax.numpy.negative", "error")]


def test_a_size_threshold_is_closed_in_on(cli, plant):
    plant(WRONG_PAST_A_SIZE)
    assert fuzz(cli, "jnp.sum", "--values", "integers", cases=6).json["findings"][0]["size"] == 6


@pytest.mark.parametrize(
    ("source", "op", "options", "kind"),
    [
        (WRONG_DTYPE, "jnp.sqrt", {"dtype": "float16"}, "wrong-type"),
        (FAILS_UNDER_JIT, "jnp.cos", {"transform": "jit"}, "error"),
        (UNSTABLE_SOLVE, "jnp.linalg.solve", {"cases": 2}, "inaccurate"),
    ],
    ids=["dtype", "exception", "solve"],
)
def test_other_kinds(cli, plant, tmp_path, source, op, options, kind):
    plant(source)
    finding = fuzz(cli, op, **options).json["findings"][0]
    assert finding["kind"] == kind
    assert finding["size"] <= 6
    assert_snippet_follows_the_fault(cli, plant, finding, tmp_path)


@pytest.mark.parametrize(("trouble", "kind"), [("time.sleep(1000)", "hang"), ("os.abort()", "crash")])
def test_the_run_goes_on_after_losing_its_runner(cli, plant, tmp_path, trouble, kind):
    plant(AT_LARGE_INPUTS.format(trouble))
    summary = fuzz(cli, "jnp.floor", "jnp.exp", "--timeout", "1.5s", "--values", "dense", cases=4).json
    (finding,) = summary["findings"]
    assert (finding["op"], finding["kind"], finding["size"]) == ("jax.numpy.floor", kind, 1)
    assert finding["severity"] != "low"
    assert summary["cases"] == 4
    assert summary["cases_by_op"]["jax.numpy.exp"] >= 1
    assert summary["values"] > 0
    if kind == "crash":
        assert_snippet_follows_the_fault(cli, plant, finding, tmp_path)


@pytest.mark.newest
def test_a_busy_hang_is_one_too_and_a_slow_machine_is_not(cli, plant):
    plant(AT_LARGE_INPUTS.format("while True: pass"))
    assert cli("check", "jnp.floor", 50, "--timeout", "1s", "--json").json["kind"] == "hang"
    plant(AT_LARGE_INPUTS.format("[(time.sleep(0.1), sum(range(10**6))) for _ in range(25)]"))
    assert cli("check", "jnp.floor", 50, "--timeout", "2s", "--json").json["verdict"] == "pass"
