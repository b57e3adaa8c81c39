"""The `fuzz` fixture, in a suite of its own."""

import json
import re
import shlex
import subprocess
import sys
import tomllib
from functools import partial
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import strategies as st

import fuzzer
from fuzzer.api.suites import FuzzTest
from fuzzer.execution.pytrees import Flattened
from fuzzer.execution.text import IMPORTS
from fuzzer.reports.snippet import snippet
from fuzzer.targets.excerpts import source_of_object

pytest_plugins = ["pytester"]
ROOT = Path(fuzzer.__file__).parent.parent
PLUGIN = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["entry-points"]["pytest11"]
SUITE = """
import jax.numpy as jnp

def test_softplus(fuzz):
    fuzz(lambda x: jnp.log(1 + jnp.exp(x)), (100, 200), cases=2, transform="eager")

def test_its_twin(fuzz):
    fuzz(lambda x: jnp.log(1 + jnp.exp(x)), (100, 200), cases=2, transform="eager")

def test_stable(fuzz):
    assert fuzz(lambda x: jnp.logaddexp(x, 0), (100, 200), cases=2) == []
"""
QUICK = {"cases": 2, "transform": "eager"}


def softplus(x):
    return jnp.log(1 + jnp.exp(x))


@pytest.fixture
def run_suite(pytester, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    # With an empty cache, Hypothesis parses every module of the package for its constants, in each process.
    monkeypatch.setenv("HYPOTHESIS_STORAGE_DIRECTORY", str(ROOT / ".hypothesis"))
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    return lambda *arguments: pytester.runpytest_subprocess("-p", *PLUGIN.values(), *arguments)


def test_a_suite_that_does_not_fuzz_imports_nothing_heavy(pytester, run_suite):
    pytester.makepyfile("""
        import sys

        def test_light():
            assert "fuzzer.pytest_plugin" in sys.modules
            assert not {"jax", "numpy", "mpmath", "hypothesis", "rich"} & set(sys.modules)
    """)
    run_suite().assert_outcomes(passed=1)
    assert not (pytester.path / "corpus").exists()
    run_suite("--fuzz-time", "soon").stderr.fnmatch_lines(["*--fuzz-time*'soon'*"])


def test_the_corpus_may_be_in_the_home_directory(pytester, run_suite):
    pytester.makeini("[pytest]\nfuzz_corpus = ~/kept")
    pytester.makepyfile("""
        import os, pathlib, fuzzer.api.suites
        fuzzer.api.suites.FuzzTest = lambda test, corpus, *rest: corpus
        def test_where(fuzz): assert fuzz == pathlib.Path(os.environ["HOME"], "kept")
    """)
    run_suite().assert_outcomes(passed=1)


def test_findings_are_saved_then_replayed_until_they_are_accepted(pytester, run_suite):
    pytester.makepyfile(test_losses=SUITE)
    first = run_suite("-p", "xdist.plugin", "-n", "2", "--fuzz-corpus", "kept", "--fuzz-seed", "7", "--fuzz-out=out")
    first.assert_outcomes(passed=1, failed=2)
    first.stdout.fnmatch_lines(
        ["*1 finding, met with --fuzz-seed 7", "*got inf, exact 1*", "*Cause: overflow in `exp`*"]
    )
    stored = {json.loads(path.read_text())["signature"]["op"]: path for path in pytester.path.glob("kept/*/*.json")}
    assert set(stored) == {"test_losses.py::test_softplus:lambda", "test_losses.py::test_its_twin:lambda"}
    assert len({path.stem for path in stored.values()}) == 2

    report = json.loads((pytester.path / "out" / "report.json").read_text())
    ids = {path.stem for path in stored.values()}
    assert {each["id"] for each in report["findings"] if each["news"] == "new" and each["plot"]} == ids
    page = (pytester.path / "out" / "report.html").read_text()
    assert all(text in page for text in (*ids, "test_stable"))

    accepted = stored["test_losses.py::test_softplus:lambda"].stem
    command = re.search(f"To accept it: python (-m fuzzer accept {accepted}.*)", first.stdout.str())[1]
    subprocess.run([sys.executable, *shlex.split(command)], check=True)
    pytester.makeini("[pytest]\nfuzz_corpus = kept")
    second = run_suite("--fuzz-seed", "random")
    second.assert_outcomes(passed=2, failed=1)
    second.stdout.fnmatch_lines(["*1 finding, replayed from the corpus", "FAILED *test_its_twin*"])

    pytester.makepyfile(test_losses=SUITE.replace("jnp.log(1 + jnp.exp(x))", "jnp.logaddexp(x, 0)", 1))
    pytester.makepyfile(test_other="def test_other(): assert False")
    third = run_suite("--fuzz-replay", "--fuzz-out=out")
    third.assert_outcomes(passed=2, failed=1, deselected=1)
    third.stdout.fnmatch_lines([f"fixed *{accepted}*", "reproduced *test_its_twin*"])
    report = json.loads((pytester.path / "out" / "report.json").read_text())
    assert sorted(each["news"] for each in report["findings"]) == ["fixed", "known"]


@pytest.mark.parametrize("failing, harmless", [((100, 200), (1, 2)), (st.floats(100, 200), st.floats(1, 2))])
def test_a_stored_finding_fails_without_being_found_again_and_passes_once_mended(tmp_path, failing, harmless):
    with pytest.raises(AssertionError, match="met with"):
        FuzzTest("test", tmp_path)(lambda x: softplus(x), failing, **QUICK)
    before = {path: path.read_bytes() for path in tmp_path.glob("*/*")}
    with pytest.raises(AssertionError, match="replayed from the corpus"):
        FuzzTest("test", tmp_path)(lambda x: softplus(x), harmless, **QUICK)
    assert FuzzTest("another test", tmp_path)(lambda x: softplus(x), harmless, **QUICK) == []
    assert FuzzTest("test", tmp_path)(lambda x: jnp.logaddexp(x, 0), failing, **QUICK) == []
    assert {path: path.read_bytes() for path in tmp_path.glob("*/*")} == before


def test_mild_failures_warn_and_two_lambdas_in_one_test_are_told_apart(tmp_path):
    fuzz = FuzzTest("test", tmp_path)
    with pytest.warns(fuzzer.AccuracyWarning, match="low"):
        (mild,) = fuzz(lambda x: 1 - jnp.cos(x), (1e-3, 2), cases=2)
    with pytest.raises(AssertionError, match="cancellation"):
        fuzz(lambda x: 1 - jnp.cos(x), (1e-3, 2), fail_on="low", cases=2)
    assert len({path.stem for path in tmp_path.glob("*/*.json")} - {mild.id}) == 1


def test_a_finding_that_no_longer_fits_or_cannot_be_read_is_told(tmp_path):
    with pytest.raises(AssertionError):
        FuzzTest("test", tmp_path)(lambda x: softplus(x), (100, 200), **QUICK)
    with pytest.warns(fuzzer.AccuracyWarning, match="was not replayed"):
        FuzzTest("test", tmp_path)(lambda x, y: x * y, (1, 2), (1, 2), **QUICK)
    next(tmp_path.glob("*/*.json")).write_text("{")
    with pytest.warns(fuzzer.AccuracyWarning, match="cannot be read"):
        FuzzTest("test", tmp_path)(lambda x: x * x, (1, 2), **QUICK)


def test_a_function_that_cannot_be_checked_does_not_pass(tmp_path):
    with pytest.raises(fuzzer.UsageError, match="cannot be traced"):
        FuzzTest("test", tmp_path)(lambda x: x if x > 0 else -x, (1, 2), **QUICK)


def test_replaying_alone_searches_nothing(tmp_path):
    assert FuzzTest("test", tmp_path, replaying=print)(lambda x: softplus(x), (100, 200), **QUICK) == []


def test_the_snippet_of_a_closure_runs_alone(tmp_path):
    got, weights = 2.0, jnp.array([1.0, 0.5])
    (finding,) = fuzzer.fuzz(
        lambda x, shift: softplus(got * x + shift) * weights, (100, 200), kwargs={"shift": 1}, **QUICK
    )
    (tmp_path / "alone.py").write_text(snippet(finding))
    ran = subprocess.run([sys.executable, "-I", "alone.py"], cwd=tmp_path, capture_output=True, text=True)
    assert (ran.returncode, ran.stdout[:7], ran.stderr) == (1, "got inf", "")


def local_functions():
    scale, table, options = 0.1, jnp.linspace(0, 1, 40), {"powers": (1, 2), "dtype": jnp.bfloat16, "f": jax.nn.gelu}
    half = np.array([0.1, np.inf], jnp.bfloat16)

    @jax.jit
    def scaled(x, by=scale):
        return softplus(x) * by

    def power(x, n=3):
        return x * power(x, n - 1) if n else scale

    return [
        *(lambda x: x + scale, lambda x: x - scale, lambda x: (lambda y: y * scale)(x) + 1),
        lambda x: scaled(x) + table.sum() + jnp.minimum(half, 2),
        lambda x: options["f"](x ** options["powers"][1]).astype(options["dtype"]),
        partial(scaled, by=np.float32(3)),
        power,
    ]


@pytest.mark.parametrize("number", range(len(local_functions())))
def test_a_copy_of_a_local_function_computes_the_same(number):
    function, names = local_functions()[number], {}
    exec("\n".join([IMPORTS, *source_of_object(function, "copy", ["x"])]), names)
    np.testing.assert_allclose(np.float32(names["copy"](1.5)), np.float32(function(1.5)), rtol=1e-6)


def test_a_copy_takes_the_leaves_of_pytrees():
    flat, names = Flattened(lambda p, x: p["w"] * x - p["n"], ({"w": np.float32(0), "n": 3}, np.float32(0)), {}), {}
    exec("\n".join([IMPORTS, *source_of_object(flat, "copy", ["x0", "x1"])]), names)
    assert names["copy"](2.0, 5.0) == 7


def test_what_cannot_be_copied_faithfully_is_left_blank():
    state, slope = object(), jax.grad(softplus)
    for function in (lambda x: x * bool(state), slope, lambda x: slope(x)):
        assert source_of_object(function, "copy", ["x"]) == ()
