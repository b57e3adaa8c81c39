"""FUZZER_TEST_PYTHONS lists further interpreters with a JAX, separated as in PATH."""

import json
import os
import subprocess
import sys
import venv
from contextlib import closing
from dataclasses import replace

import numpy as np
import pytest
from click.testing import CliRunner

from fuzzer.checking.checker import Checker
from fuzzer.cli.inventory import backends
from fuzzer.errors import UsageError
from fuzzer.execution.backends import BACKENDS, find_backend
from fuzzer.execution.runner import Runner, Unavailable
from fuzzer.model import Finding, Layer
from fuzzer.model.finding import Reproducer
from fuzzer.reports.snippet import snippet
from fuzzer.search.shrinking import signature_of
from tests.calls import case_of

PYTHONS = [sys.executable, *filter(None, os.environ.get("FUZZER_TEST_PYTHONS", "").split(os.pathsep))]
X = np.linspace(0.5, 2, 8, dtype=np.float32)
A, B = np.random.default_rng(0).normal(size=(2, 4, 4)).astype(np.float32)


@pytest.fixture(autouse=True)
def shared_bytecode(monkeypatch, tmp_path_factory):
    """Without cached bytecode, each of the many children here would compile all of JAX's source."""
    if sys.dont_write_bytecode:
        monkeypatch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)
        monkeypatch.setenv("PYTHONPYCACHEPREFIX", str(tmp_path_factory.getbasetemp() / "bytecode"))


def refusal(backend):
    with closing(Runner(backend)) as runner:
        # A second request must not get through on the strength of the first.
        for _ in range(2):
            with pytest.raises(UsageError) as caught:
                runner.start()
    assert backend.name in str(caught.value) and "\n" not in str(caught.value)
    return caught.value.reason


def snippet_status(case, outputs, python):
    """Run the snippet for a case whose `outputs` are wrong by the standard of plain float32."""
    with Checker() as checker:
        result = checker.judge_outputs(replace(case, backend="cpu"), outputs)[0]
    assert result.failed
    reproducer = Reproducer.of(case, result)
    text = snippet(Finding(signature_of(case, result), reproducer, reproducer))
    done = subprocess.run([python, "-"], input=text, capture_output=True, text=True)
    assert done.stdout.startswith("got"), done.stderr
    return done.returncode


def test_every_variant_has_a_canary():
    assert all(backend.canary for backend in BACKENDS.values() if backend.xla_flags or backend.emulation)


def test_a_variant_changes_the_bits_of_a_case():
    x = np.random.default_rng(0).uniform(1, 2, 256).astype(np.float32)
    three = np.full_like(x, 3)
    case = case_of("jax.numpy.divide", [x, three], {}, transform="jit")
    case = case.changed(layers=(Layer("jit", feeds=("argument", "constant")),))
    with closing(Runner(BACKENDS["cpu-no-algsimp"])) as variant, closing(Runner(BACKENDS["cpu"])) as plain:
        assert np.array_equal(variant.run(case).outputs[0], x / three)
        assert not np.array_equal(plain.run(case).outputs[0], x / three)


def test_a_flag_without_effect_is_refused():
    assert "no effect" in refusal(replace(BACKENDS["cpu-no-algsimp"], xla_flags=("--xla_disable_hlo_passes=cse",)))


def test_an_unknown_flag_is_named():
    backend = replace(BACKENDS["cpu-sse4"], xla_flags=("--xla_not_a_flag",))
    assert refusal(backend) == "this XLA does not know the flag --xla_not_a_flag"


def test_gpu_never_falls_back_to_the_cpu():
    with closing(Runner(BACKENDS["gpu"])) as runner:
        try:
            assert runner.ask("import jax; answer = jax.devices()[0].platform").value == "gpu"
        except Unavailable as error:
            assert error.reason.startswith("JAX finds no") and "\n" not in error.reason


def test_tpu_without_libtpu_starts_no_process(monkeypatch):
    monkeypatch.delenv("TPU_LIBRARY_PATH", raising=False)
    monkeypatch.setitem(sys.modules, "libtpu", None)
    monkeypatch.setattr(subprocess, "Popen", lambda *_, **__: pytest.fail("a process was started"))
    assert "libtpu is not installed" in refusal(BACKENDS["tpu"])


def test_only_reduced_precision_backends_have_a_product_roundoff():
    roundoffs = {name: backend.product_roundoff for name, backend in BACKENDS.items() if backend.product_roundoff}
    assert roundoffs == {"gpu": 2**-11, "emulated-tf32": 2**-11, "tpu": 2**-8, "emulated-bf16": 2**-8}


@pytest.mark.parametrize("name", ["emulated-tf32", "emulated-bf16"])
def test_the_runner_and_the_snippet_emulate(name):
    case = case_of("jax.numpy.matmul", [A, B], {}, transform="jit", backend=name)
    precise = case_of("jax.numpy.matmul", [A, B], {"precision": "highest"}, transform="jit")
    with closing(Runner(BACKENDS[name])) as runner:
        got, kept = runner.run(case).outputs[0], runner.run(precise).outputs[0]
    scale = np.abs(A) @ np.abs(B)
    assert 0.1 < np.max(np.abs(got - A @ B) / scale) / BACKENDS[name].product_roundoff < 2.01
    assert np.max(np.abs(kept - A @ B) / scale) < 2**-21
    assert snippet_status(case, [got], sys.executable) == 1


@pytest.mark.parametrize("python", PYTHONS)
def test_every_transform_and_a_snippet_run_under_an_interpreter(python):
    def sine(transform):
        return case_of("jax.numpy.sin", [X], {}, transform=transform, backend=f"python:{python}")

    values = ["eager", "jit", "vmap", "scan", "checkpoint", "shard_map", "shard_map(checkpoint)"]
    slopes = ["jvp", "vjp(scan)", "jit(shard_map(grad))", "vjp(shard_map)", "vmap(jacfwd)", "vmap(jacrev)"]
    table = [(sine(name), np.sin(X)) for name in values] + [(sine(name), np.cos(X)) for name in slopes]
    table.append((sine("vmap(hessian)"), -np.sin(X)))
    for feed in ("constant", "transposed", "strided", "sharded"):
        table.append((sine("jit").changed(layers=(Layer("jit", feeds=(feed,)),)), np.sin(X)))
    with closing(Runner(find_backend(f"python:{python}"))) as runner:
        for case, expected in table:
            outcome = runner.run(case)
            assert not outcome.problem, (case.program.transform, outcome.message)
            np.testing.assert_allclose(outcome.outputs[0], expected, atol=1e-6)
    assert snippet_status(sine("jit(shard_map)"), [np.cos(X)], python) == 0


def test_a_dtype_that_a_jax_lacks_is_not_a_crash():
    case = case_of("jax.numpy.sin", [X.astype(np.float16)], {})
    with closing(Runner(BACKENDS["cpu"])) as runner:
        runner.ask("import jax.numpy; del jax.numpy.float16; answer = 0")
        assert runner.run(case).error_type == "NotImplementedError"


def test_an_interpreter_without_jax(tmp_path, monkeypatch):
    monkeypatch.delenv("PYTHONPATH", raising=False)
    venv.create(tmp_path, symlinks=True)
    assert "has no working JAX" in refusal(find_backend(f"python:{tmp_path}/bin/python"))


@pytest.mark.parametrize(
    ("script", "reason"),
    [
        ("#!/bin/sh\necho hello", "not a Python interpreter"),
        ("#!/bin/sh\necho Python 2.7.18 >&2", "it is Python 2.7"),
        ("not a program", "cannot be run"),
    ],
)
def test_a_program_that_is_not_a_usable_python(tmp_path, script, reason):
    path = tmp_path / "program"
    path.write_text(script)
    path.chmod(0o755)
    assert reason in refusal(find_backend(f"python:{path}"))


def test_bad_names(tmp_path):
    for path in ("", tmp_path, tmp_path / "absent"):
        with pytest.raises(UsageError, match="names no program"):
            find_backend(f"python:{path}")
    with pytest.raises(UsageError, match="Nearest: emulated-tf32"):
        find_backend("emulated-tf23")


def test_the_verb_says_what_is_available_and_why_not():
    listed = json.loads(CliRunner().invoke(backends, ["emulated-tf32", "python:true", "--json"]).stdout)["backends"]
    assert [(each["available"], each["emulated"]) for each in listed] == [(True, True), (False, False)]
    assert listed[0]["jax"] and "not a Python" in listed[1]["reason"]
    assert "not available  it is not a Python" in CliRunner().invoke(backends, ["python:true"]).stdout
