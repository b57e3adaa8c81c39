"""Every kind of target gets workers, time limits, backends, snippets and replay, whatever its function does."""

import json
import shutil
import subprocess
import sys
import time
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import fuzzer
from tests.test_planted_faults import snippet_status

TARGETS = Path(__file__).parent / "data" / "targets"
LIMIT = ("--timeout", "1s")


@pytest.fixture(autouse=True)
def files(tmp_path):
    shutil.copytree(TARGETS, tmp_path, dirs_exist_ok=True)


def statuses(replay):
    return {each["status"] for each in replay.json["results"]}


def test_a_new_kind_of_target_takes_one_file(cli, tmp_path):
    ran = cli("run", "horner.py:EXPANDED", "horner.py:FACTORED", "--cases", 24, "--seed", 1, "--workers", 1, "--json")
    finding = ran.json["findings"][0]
    assert {each["op"] for each in ran.json["findings"]} == {"horner.py:EXPANDED"}
    assert (finding["kind"], finding["size"], ran.json["not_judged"]) == ("inaccurate", 1, [])
    assert ran.json["cases_by_op"]["horner.py:FACTORED"] > 0
    assert statuses(cli("replay", "--module", "horner.py", "--json")) == {"reproduced"}
    (tmp_path / "horner.py").unlink()
    assert snippet_status(cli, finding, tmp_path) == 1


def test_one_function_is_fuzzed_on_every_worker(start, tmp_path, monkeypatch):
    (seen := tmp_path / "seen").mkdir()
    monkeypatch.setenv("WORKERS_SEEN", str(seen))
    campaign = start("run", "unruly.py:noting_its_worker", "--arg", "f32[4]", "--time", "1m", "--workers", 2)

    def workers_seen():
        return sum("fuzzer.workers" in note.read_text() for note in seen.iterdir())

    while workers_seen() < 2 and campaign.poll() is None:
        time.sleep(0.1)
    campaign.terminate()
    assert workers_seen() == 2


def test_a_hang_or_a_crash_is_a_finding_and_the_run_goes_on(cli, tmp_path):
    names = [f"unruly.py:{name}" for name in ("spinning", "aborting", "softplus")]
    ran = cli("run", *names, "--arg", "f32[]:90..100", "--cases", 25, "--seed", 1, "--workers", 2, *LIMIT, "--json")
    found = {each["op"]: each for each in ran.json["findings"]}
    assert [found[name]["kind"] for name in names] == ["hang", "crash", "nonfinite"]
    # The snippet has the function in it, and what that uses of the module beside it.
    for path in tmp_path.glob("unruly*.py"):
        path.unlink()
    assert snippet_status(cli, found["unruly.py:softplus"], tmp_path, most_lines=30) == 1


@pytest.mark.parametrize("name", ["endless", "spinning"])
def test_check_ends_when_the_function_does_not(cli, name):
    ran = cli("check", f"unruly.py:{name}", 1.5, *LIMIT, "--json")
    assert (ran.status, ran.json["verdict"], ran.json["kind"]) == (1, "fail", "hang")


def test_check_ends_when_the_oracle_would_not(cli, monkeypatch):
    monkeypatch.setattr("fuzzer.checking.checker._LEAST_FOR_THE_ORACLE", 0.5)
    assert cli("check", "unruly.py:long", 1.5, "--timeout", "2s", "--json").json["verdict"] == "unchecked"


def test_a_function_that_exits_or_is_impure_is_unchecked(cli):
    for name, cause in (("leaving", "sys.exit(0)"), ("random", "impure")):
        ran = cli("check", f"unruly.py:{name}", 1.5, "--json")
        assert (ran.status, ran.json["verdict"], cause in ran.json["reason"]) == (3, "unchecked", True)


def test_what_a_function_prints_stays_out_of_the_json(start):
    out, err = start("check", "unruly.py:softplus", 1.5, "--json").communicate()
    assert json.loads(out)["verdict"] == "pass"
    assert {"imported", "traced", "past sys.stdout"} <= set(err.splitlines())


def test_a_function_object_is_stopped_too():
    result = fuzzer.check(lambda x: lax.while_loop(lambda s: s > 0, lambda s: s + 1, x), np.float32(1), timeout=1)
    assert (result.verdict, result.kind) == ("fail", "hang")


def test_a_function_object_runs_in_another_interpreter():
    backend, scale = f"python:{sys.executable}", 2.0
    assert fuzzer.check(lambda x: jnp.log(1 + scale * x), np.float32(1), backend=backend).verdict == "pass"
    assert fuzzer.check(lambda x: jnp.log(1 + scale * x), np.float32(1e-6), backend=backend).verdict == "fail"


@pytest.mark.newest
def test_check_takes_concrete_arguments_inside_jit():
    verdicts = []

    @jax.jit
    def step(y):
        verdicts.extend(fuzzer.check(lambda x: 1 - jnp.cos(x), np.float32(x)).verdict for x in (1, 1e-3))
        with pytest.raises(fuzzer.UsageError, match="trace"):
            fuzzer.check(jnp.sin, y)
        return y

    step(1.0)
    assert verdicts == ["pass", "fail"]


def test_the_package_imports_without_fcntl_as_on_windows():
    program = "import sys; sys.modules['fcntl'] = None; import fuzzer.cli, fuzzer.api.fuzzing, fuzzer.campaign.nightly"
    assert subprocess.run([sys.executable, "-c", program], capture_output=True, text=True).returncode == 0


@pytest.mark.parametrize("verb", [("sweep", "--dtype", "float8_e5m2"), ("accuracy", "--arg", "f32[]")])
def test_the_other_verbs_end_too(cli, verb):
    assert "no result within 1 s" in cli(verb[0], "unruly.py:spinning", *verb[1:], *LIMIT).out
