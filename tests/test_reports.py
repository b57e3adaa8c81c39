"""What a campaign leaves in its directory, as programs read it."""

import ast
import errno
import json
import os
from dataclasses import replace
from html.parser import HTMLParser
from xml.etree import ElementTree

import pytest
from markdown_it import MarkdownIt

from fuzzer.errors import UsageError
from fuzzer.model import Severity, Verdict
from fuzzer.reports.directory import write_reports
from fuzzer.reports.night import Entry, News, Night
from fuzzer.targets.catalogued import Catalogued
from tests.nights import AWKWARD, awkward_night, finding_of, large_night, small_night

NAMES = ["report.html", "report.json", "summary.md", "junit.xml"]


def written(night, directory):
    return {path.name: path.read_text("utf-8") for path in write_reports(night, directory)}


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    return written(small_night(), tmp_path_factory.mktemp("small") / "made" / "for" / "it")


@pytest.fixture(scope="module")
def awkward(tmp_path_factory):
    return written(awkward_night(), tmp_path_factory.mktemp("awkward"))


def outcomes(xml):
    cases = ElementTree.fromstring(xml.encode()).iter("testcase")
    return {(case.get("classname"), case.get("name").split()[0]): [child.tag for child in case] for case in cases}


def test_json_has_the_keys_of_run_and_the_news_first(small):
    assert list(small) == NAMES
    document = json.loads(small["report.json"], parse_constant=pytest.fail)
    assert (document["seed"], document["cases"], document["verdicts"]["unchecked"]) == (41, 27, 3)
    assert [(each["op"].removeprefix("jax.numpy."), each["news"], each["act_on"]) for each in document["findings"]] == [
        ("sin", "new", True),
        ("sinh", "new", False),
        ("cos", "regressed", True),
        ("exp", "fixed", False),
        ("log", "flaky", False),
        ("tan", "known", False),
        ("sqrt", "skipped", False),
    ]
    cell = {"op": "jax.numpy.sin", "dtype": "float32", "transform": "jit(grad)", "verdicts": {"fail": 2}}
    assert cell in document["coverage"]
    assert document["not_reached"] == ["jax.numpy.cbrt"]


def test_every_missing_plot_has_its_reason(small):
    reasons = {each["op"]: each["no_plot"] for each in json.loads(small["report.json"])["findings"]}
    assert "time for plots" in reasons["jax.numpy.sin"]
    assert "a crash" in reasons["jax.numpy.log"]
    assert "not run here" in reasons["jax.numpy.sqrt"]
    assert small["report.html"].count("No plot: ") == 7


def test_junit_fails_what_needs_action_and_passes_only_what_passed(small):
    found = outcomes(small["junit.xml"])
    findings = {group.rpartition(".")[2]: tags for (group, _), tags in found.items() if group.startswith("findings")}
    assert findings == {"sin": ["failure"], "cos": ["failure"], "exp": []} | {
        op: ["skipped"] for op in ("sinh", "log", "tan", "sqrt")
    }
    assert [name for (group, name), tags in found.items() if group == "ops" and not tags] == ["jax.numpy.exp"]
    root = ElementTree.fromstring(small["junit.xml"].encode())
    assert [root.get(key) for key in ("tests", "failures", "errors", "skipped")] == ["13", "2", "0", "8"]


def test_the_summary_leads_with_what_to_act_on(small):
    lines = small["summary.md"].splitlines()
    assert lines[0] == "# JAX numerics: 2 causes to act on, in 1 new and 1 regressed findings"
    headings = [line.split()[1] for line in lines if line.startswith("## ")]
    assert headings == ["New", "Regressed", "Fixed", "Flaky", "Known", "Not"]
    for said in ("(emulated)", "(flaky)", "mpmath gave up", "this JAX lacks it", "jax.numpy.cbrt"):
        assert said in small["summary.md"]


def test_a_night_that_checked_nothing_does_not_read_as_clean(tmp_path):
    night = Night(1, 5.0, coverage={("jax.numpy.sin", "float32", "eager", Verdict.UNCHECKED): 4}, interrupted=True)
    reports = written(night, tmp_path)
    for name in ("report.html", "summary.md"):
        assert "Nothing could be checked" in reports[name]
        assert "was interrupted" in reports[name]
    assert ["error"] in outcomes(reports["junit.xml"]).values()


def test_fail_on_decides_what_to_act_on(tmp_path):
    night = replace(small_night(), fail_on=Severity.LOW)
    assert "2 new and 1 regressed" in written(night, tmp_path)["summary.md"]


def test_a_long_summary_is_cut_and_says_so(tmp_path):
    summary = written(large_night(ops=3, findings=150), tmp_path)["summary.md"]
    assert summary.count("- and 5 more, in report.html") == 4


def test_a_finding_that_this_release_cannot_write_costs_only_its_snippet(tmp_path):
    finding = finding_of("jnp.sin")
    unknown = replace(
        finding.smallest, case=finding.smallest.case.changed(target=Catalogued("jax.numpy.of_a_later_release"))
    )
    night = Night(1, 1.0, entries=[Entry(replace(finding, smallest=unknown, worst=unknown), News.SKIPPED)])
    assert "No snippet: " in written(night, tmp_path)["report.html"]


def test_a_full_disk_leaves_the_earlier_reports_whole(tmp_path, monkeypatch):
    before, room = written(small_night(), tmp_path), iter(range(2))

    def fsync(_):
        if next(room, None) is None:
            raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "fsync", fsync)
    with pytest.raises(UsageError, match="No space left"):
        write_reports(Night(2, 1.0), tmp_path)
    assert {path.name: path.read_text("utf-8") for path in tmp_path.iterdir()} == before


class Parsed(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.attributes, self.text = [], set(), ""
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.attributes |= {name for name, _ in attributes}

    def handle_data(self, data):
        self.text += data


def test_text_stays_text_in_html(awkward):
    page = Parsed(awkward["report.html"])
    assert page.tags.count("script") == 2
    assert "img" not in page.tags
    assert not {"onerror", "src"} & page.attributes
    assert page.text.count(AWKWARD.partition("\n")[0]) >= 10


def test_text_stays_text_in_markdown(awkward):
    page = Parsed(MarkdownIt("commonmark").enable(["table", "strikethrough"]).render(awkward["summary.md"]))
    assert not {"a", "img", "script", "pre", "em"} & {*page.tags}
    assert (page.tags.count("h1"), page.tags.count("strong"), page.tags.count("td")) == (1, 2, 2 * (1 + len(News)))
    assert page.text.count(AWKWARD.partition("\n")[0]) >= 8


def test_text_stays_text_in_xml_and_json(awkward):
    failure = ElementTree.fromstring(awkward["junit.xml"].encode()).find(".//failure")
    assert AWKWARD.partition("\n")[0] in failure.get("message")
    assert json.loads(awkward["report.json"])["findings"][0]["reason"] == AWKWARD


def test_text_stays_text_in_snippets(awkward):
    script = ast.parse(ElementTree.fromstring(awkward["junit.xml"].encode()).find(".//failure").text)
    assert [node.lineno for node in ast.walk(script) if isinstance(node, ast.Raise)] == [script.body[-1].lineno]
    assert AWKWARD in [node.value for node in ast.walk(script) if isinstance(node, ast.Constant)]


@pytest.mark.parametrize("name", NAMES)
def test_no_report_holds_a_control_character(awkward, name):
    assert awkward[name].replace("\n", "").isprintable()
