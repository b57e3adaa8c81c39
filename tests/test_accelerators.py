"""What a GPU or a TPU asks of the fuzzer, tried on a CPU that is made to ask the same."""

import os
import subprocess
import sys
from contextlib import closing

import numpy as np
import pytest

from fuzzer.checking.checker import Checker
from fuzzer.execution.backends import BACKENDS
from fuzzer.execution.runner import Runner, Unavailable
from fuzzer.model import Kind, Verdict
from tests.calls import case_of
from tests.test_nights import SPOILED_EXP

X = np.linspace(0.5, 2, 8, dtype=np.float32)
# As libtpu does, it takes a lock when JAX first looks for devices, and keeps it until the process ends.
TPU = """
if os.environ["JAX_PLATFORMS"].startswith("tpu"):
    import fcntl
    jax.config.update("jax_platforms", "cpu")
    lock, real_devices = open(os.environ["TPU_LIBRARY_PATH"], "a"), jax.devices
    def devices(platform=None):
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError:
            raise RuntimeError(
                "Unable to initialize backend 'tpu': ABORTED: The TPU is already in use by process with pid 7."
            ) from None
        return real_devices()
    jax.devices = devices
"""
# The compiler takes no processor time, as one on another machine would. So may the call itself.
WAITING = """
import threading
def backend_compile(seconds):
    threading.Event().wait(seconds)
sin = jnp.sin
jnp.sin = lambda x: (backend_compile(2), sin(x))[1]
jnp.cos = lambda x: backend_compile(60)
jnp.tan = lambda x: threading.Event().wait(2)
"""


@pytest.fixture
def tpu(plant, tmp_path, monkeypatch):
    monkeypatch.setenv("TPU_LIBRARY_PATH", str(tmp_path / "lock"))
    plant(TPU + SPOILED_EXP)


def test_a_campaign_on_a_tpu_confirms_its_finding_with_two_workers(tpu, cli):
    options = ("--dtype", "float32", "--transform", "jit", "--values", "dense", "--cases", 24, "--seed", 1)
    ran = cli("run", "jnp.exp", "jnp.negative", *options, "--backend", "tpu", "--workers", 2, "--json")
    assert (ran.status, ran.json["cases"], ran.json["warnings"]) == (1, 24, [])
    (finding,) = ran.json["findings"]
    seen = cli("show", finding["id"], "--json").json["seen"]
    assert ("tpu", True, False) in [(each["backend"], each["failed"], each["flaky"]) for each in seen]


def test_a_tpu_that_another_process_has_is_said_to_be_in_use(tpu):
    fcntl = pytest.importorskip("fcntl")
    with open(os.environ["TPU_LIBRARY_PATH"], "a") as lock, closing(Runner(BACKENDS["tpu"])) as runner:
        fcntl.flock(lock, fcntl.LOCK_EX)
        with pytest.raises(Unavailable, match="one process at a time, and it is in use by process with pid 7"):
            runner.start()


def test_float64_on_a_tpu_is_unchecked_and_float32_is_judged(tpu):
    with Checker() as checker:
        single, double = (checker.check(case_of("jnp.sin", [x], {}, backend="tpu")) for x in (X, X.astype(np.float64)))
        widened = checker.check(case_of("jnp.astype", [X], {"dtype": "float64"}, backend="tpu"))
    assert (single.verdict, double.verdict, widened.verdict) == (Verdict.PASS, Verdict.UNCHECKED, Verdict.UNCHECKED)
    assert "not IEEE's double" in double.reason


def test_an_accelerators_runner_has_a_cpu_device_for_callbacks():
    platforms = [BACKENDS[name].environment()["JAX_PLATFORMS"].split(",") for name in ("gpu", "tpu", "cpu")]
    assert platforms == [[BACKENDS["gpu"].platform, "cpu"], ["tpu", "cpu"], ["cpu"]]


def test_a_function_object_is_checked_on_the_cpu_from_a_process_that_has_no_cpu_device():
    script = """
import jax, jax.numpy as jnp, numpy as np, fuzzer
def devices(platform=None, real=jax.devices):
    if platform == "cpu":
        raise RuntimeError("Unknown backend cpu. Available backends are ['cuda']")
    return real()
jax.devices = devices
print(*(fuzzer.check(lambda x: (1 - jnp.cos(x)) / x**2, np.float32(x)).verdict for x in (1, 0.001)))
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.stdout.split() == ["pass", "fail"], done.stderr


def test_waiting_for_a_compiler_is_no_hang_until_its_allowance_is_spent(plant):
    plant(WAITING)
    with closing(Runner(BACKENDS["cpu"])) as runner:
        waits = (("jnp.sin", 0.6), ("jnp.tan", 0.6), ("jnp.cos", 0.3))
        problems = [runner.run(case_of(name, [X], {}), seconds).problem for name, seconds in waits]
    assert problems == [None, Kind.HANG, Kind.HANG]
