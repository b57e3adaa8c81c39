"""Kills, signals, a full disk and a second campaign. benchmarks/endurance.py has the long forms."""

import errno
import json
import os
import signal
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import psutil
import pytest

from fuzzer.campaign.nightly import claimed
from fuzzer.findings.corpus import Corpus
from tests.nights import HERE, finding_of
from tests.test_nights import QUICK, SPOILED_EXP, news_in

ENDLESS = ("run", "jnp.exp", "--dtype", "float32", "--transform", "jit", "--time", "1h", "--seed", 0, "--json")


def line_with(process, words):
    line = next((line for line in process.stderr if words in line), None)
    assert line, f"it ended without saying {words!r}"
    return line


def assert_all_end(processes):
    _, alive = psutil.wait_procs(processes, timeout=10)
    assert [each for each in alive if each.status() != psutil.STATUS_ZOMBIE] == []


def test_a_campaign_outlives_its_processes_and_is_resumed_after_its_own_death(start, plant, tmp_path):
    plant(SPOILED_EXP)
    campaign = start(*ENDLESS, "--workers", 1, "--out", "night")
    announced = line_with(campaign, "new ").split()[2]

    (worker,) = campaign.children()
    min(worker.children(), key=psutil.Process.create_time).kill()
    line_with(campaign, "a runner process was killed from outside")
    orphans = worker.children(recursive=True)
    worker.kill()
    line_with(campaign, "a worker process ended with signal SIGKILL")
    orphans += campaign.children(recursive=True)
    campaign.kill()
    campaign.wait()
    assert_all_end(orphans)

    corpus = Corpus(tmp_path / "corpus")
    assert ([saved.finding.id for saved in corpus.load()], corpus.problems) == ([announced], [])
    resumed = start("run", "--resume", "--out", "night", "--cases", 1, "--workers", 1, "--json")
    assert "--seed 0, resuming after" in resumed.stderr.readline()
    resumed.communicate()
    assert (resumed.returncode, news_in(tmp_path / "night")) == (1, {"jax.numpy.exp": "new"})


@pytest.mark.parametrize(("number", "workers"), [(signal.SIGINT, 0), (signal.SIGINT, 2), (signal.SIGTERM, 1)])
def test_a_signal_keeps_every_finding_and_leaves_no_child(start, plant, tmp_path, number, workers):
    plant(SPOILED_EXP)
    campaign = start(*ENDLESS[:-1], "--workers", workers, "--out", "night")
    announced, children = line_with(campaign, "new ").split()[2], campaign.children(recursive=True)
    os.killpg(campaign.pid, number)
    out, err = campaign.communicate(timeout=120)
    assert (campaign.returncode, "Traceback" in err) == (1, False), err
    assert f"Stopped by {number.name}. Every finding so far is saved, and --resume" in out
    report = json.loads((tmp_path / "night/report.json").read_text())
    assert report["interrupted"]
    assert announced in {each["id"] for each in report["findings"]}
    assert all((tmp_path / each["path"]).is_file() for each in report["findings"])
    assert_all_end(children)


def test_a_full_disk_ends_the_campaign_and_loses_nothing(cli, plant, tmp_path, monkeypatch):
    plant(SPOILED_EXP)
    earlier = Corpus(tmp_path / "corpus").add(finding_of("jnp.exp", region="huge")).path
    before = earlier.read_bytes()

    def fsync(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "fsync", fsync)
    ran = cli("run", "jnp.exp", "--time", "1h", "--seed", 0, *QUICK)
    assert (ran.status, "No space left on device" in ran.err) == (2, True)
    assert "jnp.exp" in ran.json["unsaved"][0]["snippet"]
    assert (list(earlier.parent.iterdir()), earlier.read_bytes()) == ([earlier], before)


def test_writers_to_one_corpus_keep_each_other_s_news(tmp_path):
    finding = finding_of("jnp.sin")

    def meet(number):
        seen = replace(finding.seen[0], environment=replace(HERE, processor=f"processor {number}"))
        return Corpus(tmp_path).add(replace(finding, seen=(seen,))).new

    with ThreadPoolExecutor(8) as threads:
        assert sum(threads.map(meet, range(40))) == 1
    assert len(Corpus(tmp_path).load()[0].finding.seen) == 40


def test_two_campaigns_cannot_share_a_directory(cli):
    with claimed(Path("night"), Corpus(Path("corpus"))):
        ran = cli("run", "jnp.exp", "--out", "night")
    assert (ran.status, "another campaign is using night" in ran.err) == (2, True)


def test_a_link_in_the_corpus_is_not_written_through(tmp_path):
    (tmp_path / "corpus").mkdir()
    (tmp_path / "outside").mkdir()
    (tmp_path / "corpus/jax.numpy.sin").symlink_to(tmp_path / "outside")
    assert Corpus(tmp_path / "corpus").add(finding_of("jnp.sin")).path.is_file()
    assert list((tmp_path / "outside").iterdir()) == []
