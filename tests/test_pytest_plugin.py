"""The `fuzz` fixture, in a suite of its own."""

import json
import re
import shlex
import subprocess
import sys
import tomllib
from pathlib import Path

import jax.numpy as jnp
import pytest
from hypothesis import strategies as st

import fuzzer
from fuzzer.api.suites import FuzzTest

pytest_plugins = ["pytester"]
ROOT = Path(fuzzer.__file__).parent.parent
PLUGIN = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["entry-points"]["pytest11"]
SUITE = """
import jax.numpy as jnp

def test_softplus(fuzz):
    fuzz(lambda x: jnp.log(1 + jnp.exp(x)), (100, 200), cases=2)

def test_its_twin(fuzz):
    fuzz(lambda x: jnp.log(1 + jnp.exp(x)), (100, 200), cases=2)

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
    first = run_suite("-p", "xdist.plugin", "-n", "2", "--fuzz-corpus", "kept", "--fuzz-seed", "7")
    first.assert_outcomes(passed=1, failed=2)
    first.stdout.fnmatch_lines(
        ["*1 finding, met with --fuzz-seed 7", "*got inf, exact 1*", "*Cause: overflow in `exp`*"]
    )
    stored = {json.loads(path.read_text())["signature"]["op"]: path for path in pytester.path.glob("kept/*/*.json")}
    assert set(stored) == {"test_losses.py::test_softplus:lambda", "test_losses.py::test_its_twin:lambda"}
    assert len({path.stem for path in stored.values()}) == 2

    accepted = stored["test_losses.py::test_softplus:lambda"].stem
    command = re.search(f"To accept it: python (-m fuzzer accept {accepted}.*)", first.stdout.str())[1]
    subprocess.run([sys.executable, *shlex.split(command)], check=True)
    pytester.makeini("[pytest]\nfuzz_corpus = kept")
    second = run_suite("--fuzz-seed", "random")
    second.assert_outcomes(passed=2, failed=1)
    second.stdout.fnmatch_lines(["*1 finding, replayed from the corpus", "FAILED *test_its_twin*"])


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
