"""The second compiler. Most of these need the extra `iree`."""

from contextlib import closing

import jax.numpy as jnp
import numpy as np
import pytest

import fuzzer
from fuzzer.execution.backends import BACKENDS
from fuzzer.execution.runner import Runner, Unavailable
from tests.calls import case_of
from tests.test_planted_faults import fuzz, snippet_status

needs_iree = pytest.mark.skipif(bool(BACKENDS["iree"].obstacle()), reason="IREE is not installed")
X = np.linspace(0.5, 2, 8)
# What IREE is given takes a minimum for a maximum. XLA does not pass through here.
WRONG_IN_IREE = """
import subprocess
run = subprocess.run
def spoiled(command, **options):
    if "iree-compile" in command[0]:
        options["input"] = options["input"].replace(b"stablehlo.maximum", b"stablehlo.minimum")
    return run(command, **options)
subprocess.run = spoiled
"""
WRONG_IN_BOTH = "jnp.maximum = jnp.minimum"


def test_without_the_extra_it_says_what_to_install(monkeypatch):
    monkeypatch.setattr("fuzzer.execution.backends._IREE_PACKAGES", ("not-installed",))
    with closing(Runner(BACKENDS["iree"])) as runner, pytest.raises(Unavailable, match=r"fuzzer\[iree\]"):
        runner.start()


@needs_iree
@pytest.mark.parametrize("dtype", ["float32", "float64", "bfloat16", "complex64"])
def test_a_healthy_derivative_passes_in_its_own_dtype(checker, dtype):
    case = case_of("jnp.multiply", [(X / 3).astype(dtype), X.astype(dtype)], {}, transform="vjp", backend="iree")
    assert checker.check(case).verdict == "pass"
    assert ", IREE 3." in checker.environment(case).processor


@needs_iree
def test_what_it_cannot_compile_is_unchecked(checker):
    case = case_of("jnp.linalg.cholesky", [np.eye(2, dtype=np.float32)], {}, transform="jit", backend="iree")
    result = checker.check(case)
    assert (result.verdict, result.reason.partition(" (")[0]) == ("unchecked", "IREE cannot compile it")


@needs_iree
def test_a_function_object_runs_on_it():
    results = [fuzzer.check(lambda x: (1 - jnp.cos(x)) / x**2, np.float32(x), backend="iree") for x in (1, 0.001)]
    assert [result.verdict for result in results] == ["pass", "fail"]


@needs_iree
@pytest.mark.parametrize(("fault", "in_xla"), [(WRONG_IN_IREE, False), (WRONG_IN_BOTH, True)], ids=["one", "both"])
def test_a_finding_says_which_compilers_have_it(cli, plant, tmp_path, fault, in_xla):
    plant(fault)
    (finding,) = fuzz(cli, "jnp.maximum", "--backend", "iree", "--values", "dense", cases=1).json["findings"]
    assert finding["compilers"] == {"XLA": in_xla, "IREE": True}
    assert "IREE has it" in cli("show", finding["id"]).out
    if not in_xla:
        assert "XLA" not in finding["cause"]
        assert snippet_status(cli, finding, tmp_path, most_lines=70) == 1
        plant("")
        assert snippet_status(cli, finding, tmp_path, most_lines=70) == 0
