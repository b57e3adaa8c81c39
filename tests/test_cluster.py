"""A real Dask scheduler and two workers, on loopback. Each has a working directory of its own."""

import json
import os
import shutil
import socket
import sys

import psutil
import pytest

from fuzzer.workers.cluster import Cluster, _Member, _Sent
from tests.test_nights import SPOILED_EXP, news_in
from tests.test_targets import TARGETS

distributed = pytest.importorskip("distributed")

LOOPBACK = ("--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0")


@pytest.fixture
def cluster(plant, tmp_path):
    """The scheduler's address, and the workers. Only the second has `python:rare`, as only some machines have a GPU."""
    rare = tmp_path / "bin" / "rare"
    rare.parent.mkdir()
    rare.write_text(f'#!/bin/sh\nexec "{sys.executable}" "$@"\n')
    rare.chmod(0o755)
    contact, processes = tmp_path / "scheduler.json", []
    plant(SPOILED_EXP)
    for role, *options in (("scheduler", "--port", "0"), ("worker", "--no-nanny"), ("worker", "--nanny")):
        home = tmp_path / f"machine{len(processes)}"
        home.mkdir()
        options += ["--nthreads", "1", "--local-directory", str(home)] * (role == "worker")
        path = os.environ["PATH"] + f"{os.pathsep}{rare.parent}" * ("--nanny" in options)
        command = [sys.executable, "-m", "dask", role, *LOOPBACK, "--scheduler-file", contact, *options]
        with (home / "log").open("w") as log:
            processes.append(psutil.Popen(command, cwd=home, env=os.environ | {"PATH": path}, stderr=log))
    try:
        with distributed.Client(scheduler_file=str(contact), timeout=60) as client:
            client.wait_for_workers(2, timeout=60)
        yield json.loads(contact.read_text())["address"], processes[1:]
    finally:
        for process in [each for parent in processes for each in (*parent.children(recursive=True), parent)]:
            process.kill()
            process.wait(10) if isinstance(process, psutil.Popen) else None


def test_a_cluster_finds_what_one_machine_finds_and_routes_by_backend(cli, cluster, tmp_path):
    address, workers = cluster
    options = ("jnp.exp", "jnp.add", "--cases", 25, "--seed", 3, "--dtype", "float32", "--transform", "jit", "--json")
    local = cli("run", *options, "--workers", 0, "--corpus", "local").json
    remote = cli("run", *options, "--scheduler", address, "--out", "night").json
    assert [each["id"] for each in remote["findings"]] == [each["id"] for each in local["findings"]]
    assert (remote["values"], remote["warnings"]) == (local["values"], [])
    assert news_in(tmp_path / "night") == {"jax.numpy.exp": "new"}
    assert {path.suffix for path in tmp_path.glob("machine*/**/*")} & {".json", ".npy"} == set()

    routed = cli("run", *options, "--scheduler", address, "--backend", "python:rare")
    assert (routed.json["cases"], routed.json["warnings"]) == (25, [])
    # A search leaves a marginal failure unchecked. A worker without the backend would leave every case so.
    assert routed.json["verdicts"]["unchecked"] <= 1
    ours = [each for worker in workers for each in worker.children(recursive=True) if "fuzzer" in str(each.cmdline())]
    assert psutil.wait_procs(ours, timeout=10)[1] == []

    # No worker can see the user's files, and a function that aborts takes no worker with it.
    shutil.copytree(TARGETS, tmp_path / "mine")
    names = ("mine/unruly.py:softplus", "mine/unruly.py:aborting")
    mine = cli("run", *names, "--arg", "f32[]:90..100", "--cases", 13, "--scheduler", address, "--json").json
    assert {(each["op"], each["kind"]) for each in mine["findings"]} == {(names[0], "nonfinite"), (names[1], "crash")}

    absent = cli("run", "jnp.exp", "--scheduler", address, "--backend", "python:absent")
    assert (absent.status, "no worker of" in absent.err) == (2, True)


def test_a_scheduler_that_does_not_answer_is_named_and_reported(cli, monkeypatch, tmp_path):
    monkeypatch.setattr("fuzzer.workers.cluster._SECONDS_TO_ANSWER", 0.5)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        ran = cli("run", "jnp.exp", "--scheduler", f"tcp://127.0.0.1:{silent.getsockname()[1]}", "--out", "night")
    assert (ran.status, "cannot be reached" in ran.err) == (2, True)
    assert all("cannot be reached" in (tmp_path / "night" / name).read_text() for name in ("report.html", "summary.md"))


def test_a_scheduler_without_the_package_is_said_to_need_it(cli, tmp_path):
    (tmp_path / "bare/fuzzer").mkdir(parents=True)
    (tmp_path / "bare/fuzzer/__init__.py").write_text("raise ModuleNotFoundError(\"No module named 'fuzzer'\")")
    contact = tmp_path / "scheduler.json"
    command = [sys.executable, "-m", "dask", "scheduler", *LOOPBACK, "--port", "0", "--scheduler-file", contact]
    with (tmp_path / "log").open("w") as log:
        scheduler = psutil.Popen(command, cwd=tmp_path / "bare", stderr=log)
    try:
        with distributed.Client(scheduler_file=str(contact), timeout=60) as client:
            address = client.scheduler.address
        ran = cli("run", "jnp.exp", "--scheduler", address)
    finally:
        scheduler.kill()
        scheduler.wait(10)
    assert (ran.status, "scheduler at" in ran.err, "lacks the fuzzer (No module named" in ran.err) == (2, True, True)


def test_a_worker_has_one_job_at_a_time_on_an_exclusive_backend():
    cluster = Cluster.__new__(Cluster)
    cluster._members = {"host": _Member(threads=2, backends=frozenset({"cpu", "tpu"}))}
    offers = []
    for is_exclusive in (False, True):
        cluster._sent = {"job": _Sent("host", print, print, is_exclusive)}
        offers.append(cluster.idle_backends(["cpu", "tpu"]))
    assert offers == [("cpu", "tpu"), ("cpu",)]
