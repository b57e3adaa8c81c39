"""The nightly workflow's scripts, run as GitHub would run them. Copies stand in for its artifacts."""

import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import yaml

from fuzzer.findings.corpus import Corpus
from tests.nights import finding_of
from tests.test_nights import SPOILED_EXP, news_in
from tests.test_reliability import line_with

JOBS = yaml.safe_load((Path(__file__).parent.parent / ".github/workflows/nightly.yml").read_text())["jobs"]
# The first major release of each that runs on Node 24. GitHub has retired Node 20.
OLDEST = {"checkout": 5, "setup-python": 6, "cache": 5, "upload-artifact": 6, "download-artifact": 7}
SHORTER = {"--time 4h": "jnp.exp --dtype float32 --workers 0 --time 4h", "--time 10m": "--time 0.1s"}


def step(job, name):
    return next(each for each in JOBS[job]["steps"] if name in each.get("name", each.get("uses", "")))


def started(job, name, folder):
    script = step(job, name)["run"]
    for old, new in SHORTER.items():
        script = script.replace(old, new)
    given = {"SHARD": "1", "SHARDS": "1", "GITHUB_RUN_ID": "7", "GITHUB_STEP_SUMMARY": str(folder / "summary")}
    environment = os.environ | given | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    command = ["bash", "-e", "-c", script]
    return subprocess.Popen(
        command, cwd=folder, env=environment, stderr=subprocess.PIPE, text=True, start_new_session=True
    )


def finished(job, name, folder):
    with started(job, name, folder) as process:
        complaints = process.stderr.read()
    assert process.returncode == 0, complaints


def test_no_action_needs_a_retired_node():
    used = [each["uses"].split("@v") for job in JOBS.values() for each in job["steps"] if "uses" in each]
    assert [name for name, major in used if int(major) < OLDEST[name.split("/")[1]]] == []


def test_a_lone_shard_that_is_killed_is_reported(plant, tmp_path):
    plant(SPOILED_EXP)
    shard, report = tmp_path / "shard", tmp_path / "report"
    Corpus(shard / "corpus").add(finding_of("jnp.sin"))
    with started("fuzz", "Fuzz", shard) as fuzzing:
        line_with(fuzzing, "new ")
        os.killpg(fuzzing.pid, signal.SIGKILL)
    upload, download = step("fuzz", "upload-artifact"), step("report", "download-artifact")
    assert step("fuzz", "Gather")["if"] == upload["if"] == "always()"
    finished("fuzz", "Gather", shard)
    # A lone artifact is unpacked straight into the path, and with merge-multiple so are several.
    assert download["with"]["merge-multiple"]
    shutil.copytree(shard / upload["with"]["path"], report / download["with"]["path"])
    finished("report", "Merge", report)
    assert news_in(report / "nights/latest") == {"jax.numpy.exp": "new"}
    assert "cut off; this is what it had" in (report / "summary").read_text()


def test_the_last_nights_state_is_not_handed_in_again(tmp_path):
    (tmp_path / "nights/latest").mkdir(parents=True)
    (tmp_path / "nights/latest/state.json").touch()
    (tmp_path / "started").touch()
    finished("fuzz", "Gather", tmp_path)
    assert list((tmp_path / "shards").iterdir()) == []
