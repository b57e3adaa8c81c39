"""Campaigns with --out: what one night says, and what it leaves for the next."""

import json
import re
from dataclasses import replace
from xml.etree import ElementTree

import pytest

from fuzzer.campaign.settings import Shard
from fuzzer.campaign.state import Request, read_state, write_state
from fuzzer.campaign.summary import Summary
from fuzzer.findings.corpus import Corpus
from fuzzer.jax_internals import NO_FUSION
from fuzzer.reports.night import Entry, News
from fuzzer.targets.catalogued import select_catalogued
from fuzzer.targets.generated import PROGRAMS
from tests.nights import finding_of

SPOILED_EXP = "exp = jnp.exp\njnp.exp = lambda x: exp(x) * 1.001"
FINDING_KEYS = {
    "id",
    "op",
    "kind",
    "severity",
    "order",
    "dtypes",
    "transform",
    "backend",
    "size",
    "ratio",
    "new",
    "path",
}
QUICK = ("--dtype", "float32", "--transform", "eager", "--values", "dense", "--workers", 0, "--json")


def news_in(directory):
    return {each["op"]: each["news"] for each in json.loads((directory / "report.json").read_text())["findings"]}


def findings_in(directory):
    return json.loads((directory / "report.json").read_text())["findings"]


def told_by_all(directory):
    """The one finding's news and its outcome in JUnit, once the page and the summary are seen to agree on the news."""
    (finding,) = findings_in(directory)
    page, summary = ((directory / name).read_text() for name in ("report.html", "summary.md"))
    assert re.findall(r'<details class="(?:news|finding)" id="(\w+)"', page) == [finding["news"], finding["id"]]
    assert f"## {finding['news'].capitalize()} (1 cause, 1 finding)" in summary
    case = ElementTree.parse(directory / "junit.xml").find(".//testsuite[@name='findings']/testcase")
    return finding["news"], next((child.tag for child in case), "pass")


def test_a_finding_is_new_then_known_then_fixed_then_regressed(cli, plant, tmp_path, monkeypatch):
    monkeypatch.setenv("CI", "true")
    out, seeds = tmp_path / "night", set()

    def night(fault):
        plant(fault)
        ran = cli("run", "jnp.exp", "--cases", 1, "--out", out, *QUICK)
        assert f"--seed {ran.json['seed']}" in ran.err
        seeds.add(ran.json["seed"])
        if not findings_in(out):
            return ran.status, None
        (own,) = (point for point in findings_in(out)[0]["plot"]["points"] if point["stored"])
        return ran.status, *told_by_all(out), own["verdict"]

    assert night(SPOILED_EXP) == (1, "new", "failure", "fail")
    assert len(findings_in(out)[0]["plot"]["points"]) > 5
    assert night(SPOILED_EXP) == (0, "known", "skipped", "fail")
    assert night("") == (0, "fixed", "pass", "pass")
    assert night("") == (0, None)
    assert night(SPOILED_EXP) == (1, "regressed", "failure", "fail")
    assert len(seeds) == 5


def test_a_failure_that_a_fresh_process_does_not_repeat_is_flaky(cli, plant, tmp_path):
    plant("""
        exp, calls = jnp.exp, []
        jnp.exp = lambda x: calls.append(0) or exp(x) * (1.001 if len(calls) > 1 else 1)
    """)
    ran = cli("run", "jnp.exp", "--cases", 3, "--seed", 0, "--out", "night", *QUICK)
    assert (ran.status, [(each["flaky"], each["new"]) for each in ran.json["findings"]]) == (0, [(True, False)])
    assert "[flaky]" in cli("list").out
    assert told_by_all(tmp_path / "night") == ("flaky", "skipped")
    assert "so the snippet may pass" in (tmp_path / "night/report.html").read_text()


def test_a_fault_that_is_mended_on_one_backend_of_two_is_no_pass(cli, plant, tmp_path):
    out, options = tmp_path / "night", ("--backend", "cpu,cpu-no-fusion", "--cases", 1, "--seed", 0, *QUICK)
    plant(SPOILED_EXP)
    (found,) = cli("run", "jnp.exp", *options).json["findings"]
    plant(f"if {NO_FUSION.flag!r} in os.environ['XLA_FLAGS']: exec({SPOILED_EXP!r})")
    # A search this short ends on the first backend, so only the replay meets the second.
    assert cli("run", "jnp.exp", "--out", out, *options).status == 0
    assert (found["backend"], told_by_all(out)) == ("cpu", ("fixed", "skipped"))
    assert {each["backend"]: each["failed"] for each in findings_in(out)[0]["seen"]} == {
        "cpu": False,
        "cpu-no-fusion": True,
    }
    page, summary = ((out / name).read_text() for name in ("report.html", "summary.md"))
    assert all("still open on cpu-no-fusion" in text for text in (page, summary))
    assert ('data-backend="cpu cpu-no-fusion"' in page, summary.count("- On JAX")) == (True, 2)


def test_another_processor_or_a_missing_backend_is_not_a_fix(cli, tmp_path):
    corpus = Corpus(tmp_path / "corpus")
    corpus.add(finding_of("jnp.sin"))
    corpus.add(finding_of("jnp.cos", backend="tpu"))
    ran = cli("run", "jnp.sin", "jnp.cos", "--cases", 1, "--out", "night", *QUICK)
    assert news_in(tmp_path / "night") == {"jax.numpy.sin": "skipped", "jax.numpy.cos": "skipped"}
    assert (ran.status, ran.json["fixed"]) == (0, [])
    assert any("only seen on cpu with some processor" in each["reason"] for each in ran.json["not_replayed"])
    assert {saved.finding.status for saved in corpus.load()} == {"open"}


def test_a_night_goes_on_from_what_the_last_explored(cli, tmp_path):
    def visits():
        return read_state(tmp_path / "night").explored["jax.numpy.negative"].visits

    cli("run", "jnp.negative", "--cases", 30, "--out", "night", *QUICK)
    before = visits()
    # It ends before any visit, so every visit that it knows of is an inherited one.
    cli("run", "jnp.negative", "--time", "0.001s", "--out", "night", *QUICK)
    assert visits() == before > 1
    cli("run", "jnp.negative", "--cases", 1, "--out", "night", *QUICK)
    assert visits() == 1
    cli("run", "jnp.negative", "--time", "0.001s", "--out", "night", *QUICK)
    assert visits() == before


def test_the_news_of_a_night_that_was_cut_off_is_told_by_the_next(cli, tmp_path):
    saved, summary = Corpus(tmp_path / "corpus").add(finding_of("jnp.sin")), Summary(5)
    summary.note(Entry(saved.finding, News.NEW, path=saved.path))
    write_state(tmp_path / "night", Request(("jnp.sin",), seed=5, cases=1), summary, finished=False, reported=False)
    assert cli("run", "jnp.negative", "--cases", 1, "--out", "night", *QUICK).status == 1
    assert "which was cut off" in (tmp_path / "night/summary.md").read_text()


@pytest.mark.parametrize(("fault", "status", "news"), [(SPOILED_EXP, 1, "new"), ("", 3, "flaky")])
def test_resuming_confirms_the_finding_that_was_being_shrunk(cli, plant, tmp_path, fault, status, news):
    plant(SPOILED_EXP)
    cli("run", "jnp.exp", "--cases", 1, "--corpus", "elsewhere", *QUICK)
    found, summary = Corpus(tmp_path / "elsewhere").load()[0].finding, Summary(5, seconds=1)
    saved = Corpus(tmp_path / "corpus").add(replace(found, seen=(replace(found.seen[0], flaky=True),), cut_short=True))
    summary.note(Entry(saved.finding, News.FLAKY, path=saved.path))
    # Its time is spent, so nothing but the replay can meet the fault.
    write_state(tmp_path / "night", Request(("jnp.exp",), seed=5, seconds=1), summary, finished=False, reported=True)
    plant(fault)
    ran = cli("run", "--resume", "--out", "night", "--workers", 0)
    assert (ran.status, news_in(tmp_path / "night")) == (status, {"jax.numpy.exp": news})


@pytest.mark.parametrize(
    ("request_", "given", "hint"),
    [
        (Request(("jnp.sin",), seed=5), ["jnp.cos"], "another TARGET (jnp.sin)"),
        (Request(seed=5), ["--seed", 0], "another --seed (5)"),
        (Request(("mine.py:loss",), seed=5), [], "give its TARGET again"),
        (Request(backends=("python:/bin/sh",), seed=5), [], "give its --backend again"),
    ],
)
def test_resuming_changes_nothing_but_the_length_and_runs_nothing_unnamed(cli, tmp_path, request_, given, hint):
    write_state(tmp_path / "night", request_, Summary(5), finished=False, reported=False)
    ran = cli("run", *given, "--resume", "--out", "night")
    assert ran.status == 2
    assert hint in ran.err


@pytest.mark.parametrize(("text", "fault"), [('{"format": 1, "req', "not valid JSON"), ('{"format": 2}', "upgrade")])
def test_a_state_that_cannot_be_read_is_named_and_kept(cli, tmp_path, text, fault):
    (tmp_path / "night").mkdir()
    (tmp_path / "night/state.json").write_text(text)
    refused = cli("run", "--resume", "--out", "night")
    assert (refused.status, fault in refused.err) == (2, True)
    assert fault in cli("run", "jnp.negative", "--cases", 1, "--out", "night", *QUICK).json["warnings"][0]
    assert (tmp_path / "night/state.unread1").read_text() == text


def test_a_seed_gives_the_same_findings_with_any_number_of_workers(cli, plant):
    plant(SPOILED_EXP)
    options = ("jnp.exp", "jnp.add", "--cases", 25, "--seed", 3, "--dtype", "float32", "--transform", "jit", "--json")
    one, two = (cli("run", *options, "--workers", count, "--corpus", count).json for count in (0, 2))
    assert [{**each, "path": None} for each in one["findings"]] == [{**each, "path": None} for each in two["findings"]]
    assert one["findings"][0].keys() >= FINDING_KEYS
    assert (one["cases"], one["values"], one["cases_by_op"]) == (25, two["values"], two["cases_by_op"])


@pytest.mark.parametrize("count", [2, 7])
def test_shards_divide_the_ops_and_the_replays(count):
    ops, shards = [*select_catalogued([]), PROGRAMS], [Shard(number + 1, count) for number in range(count)]
    shares = [{op.name for op in shard.targets_among(ops)} for shard in shards]
    assert sum(map(len, shares)) == len(ops) + count - 1
    assert set.intersection(*shares) == {"programs"}
    findings = [finding_of(name, region=str(k)) for name in ("jnp.sin", "jnp.exp") for k in range(5)]
    for among in (ops, select_catalogued(["jnp.sin"])):
        replayed = [each.id for shard in shards for each in shard.findings_among(findings, among)]
        assert sorted(replayed) == sorted(each.id for each in findings)


def test_shards_merge_into_one_corpus_and_one_report(cli, plant, tmp_path):
    plant(SPOILED_EXP)
    for number in (1, 2):
        options = ("--shard", f"{number}/3", "--out", f"shard{number}", "--corpus", f"corpus{number}", "--seed", 0)
        cli("run", "jnp.add", "jnp.exp", "jnp.sin", "--cases", 2, *options, *QUICK)
    merged = cli("merge", "shard1", "shard2", "--out", "night", "--time", "0.1s", "--json")
    report = json.loads((tmp_path / "night/report.json").read_text())
    assert (merged.status, news_in(tmp_path / "night"), report["cases"]) == (0, {"jax.numpy.exp": "new"}, 4)
    # There was no time to measure it again.
    assert report["findings"][0]["plot"]["points"]
    assert report["warnings"] == ["shard 3/3 is absent, so its ops are not covered"]
    (path,) = Corpus(tmp_path / "corpus").paths()
    before = path.read_bytes()
    assert [each["new"] for each in cli("merge", "corpus2", "shard2", "--json").json["findings"]] == [False]
    assert path.read_bytes() == before


def test_merging_keeps_an_acceptance_and_a_later_fix(cli, tmp_path):
    sin, cos = finding_of("jnp.sin"), finding_of("jnp.cos")
    fix = replace(cos.seen[0], environment=replace(cos.seen[0].environment, jax="0.12.1"), failed=False, fixed=True)
    for finding in (replace(sin, status="accepted", status_reason="known"), replace(cos, seen=(*cos.seen, fix))):
        Corpus(tmp_path / "later").add(finding)
    for finding in (sin, cos):
        Corpus(tmp_path / "stale").add(finding)
    cli("merge", "stale", "later", "stale")
    statuses = {each["op"]: each["status"] for each in cli("list", "--json").json["findings"]}
    assert statuses == {"jax.numpy.sin": "accepted", "jax.numpy.cos": "fixed"}
