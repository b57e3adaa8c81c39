"""The plots of a night's page: who gets one, which are kept, and the bound that they draw."""

import json
import re
from contextlib import closing
from dataclasses import replace
from types import SimpleNamespace

import pytest

from fuzzer.findings.corpus import Corpus
from fuzzer.findings.known import PACKAGED
from fuzzer.model import Verdict
from fuzzer.reports.directory import write_reports
from fuzzer.reports.night import Entry, News, Night
from fuzzer.reports.plots.measuring import measure
from fuzzer.reports.plots.profile import RELATIVE_ERROR, Point, Profile
from fuzzer.workers.jobs import Done
from fuzzer.workers.pool import InProcess
from tests.nights import HERE, finding_of

FAILING = Profile("x", RELATIVE_ERROR, (Point(0.5, Verdict.FAIL, float("inf"), 1e-5, stored=True),), environment=HERE)


class Simulated:
    """One worker on a clock of its own, which takes 0.7 s for an outline and 2 s more for the finer steps."""

    busy, count = 0, 1

    def __init__(self, monkeypatch):
        self.now, self.jobs = 0.0, 0
        for module in ("plots.scheduling", "directory"):
            monkeypatch.setattr(f"fuzzer.reports.{module}.time", SimpleNamespace(monotonic=lambda: self.now))

    def submit(self, job, then):
        self.now, self.jobs = self.now + 0.7 + min(job.seconds, 2), self.jobs + 1
        then(Done(replace(FAILING, cut_after=job.seconds if job.seconds < 2 else None)))


def plots(night, directory, workers=None, seconds=0):
    write_reports(night, directory, plot_seconds=seconds, workers=workers)
    return [each["plot"] for each in json.loads((directory / "report.json").read_text())["findings"]]


def night_with(*news):
    entries = [Entry(finding_of("jnp.sin", region=str(place)), each) for place, each in enumerate(news)]
    return Night(1, 1.0, [HERE], entries=entries)


def test_all_get_an_outline_before_known_findings_get_more(tmp_path, monkeypatch):
    worker = Simulated(monkeypatch)
    new, *others = plots(night_with(News.NEW, *[News.KNOWN] * 10, *[News.SKIPPED] * 10), tmp_path, worker, 18)
    assert new["cut_after"] is None
    assert all(others)
    assert worker.now <= 18


def test_short_nights_add_up_to_whole_plots_and_then_measure_nothing(tmp_path, monkeypatch):
    worker, night = Simulated(monkeypatch), night_with(*[News.KNOWN] * 20)
    assert [sum(map(bool, plots(night, tmp_path, worker, 8))) for _ in range(2)] == [11, 20]
    assert [plot["cut_after"] for plot in plots(night, tmp_path, worker, 100)] == [None] * 20
    before = worker.jobs
    assert all(plots(night, tmp_path, worker, 100))
    assert worker.jobs == before


def test_a_finding_that_gave_no_plot_waits_for_the_others(tmp_path, monkeypatch):
    worker, night = Simulated(monkeypatch), night_with(*[News.KNOWN] * 3)
    slow, submit = night.by_urgency[0].finding.smallest.case.inputs[0], worker.submit

    def stalling(job, then):
        if job.reproducer.case.inputs[0] is not slow:
            return submit(job, then)
        worker.now += 60
        return then(Done("the oracle needed more time"))

    worker.submit = stalling
    assert [sum(map(bool, plots(night, tmp_path, worker, 8))) for _ in range(2)] == [0, 2]


@pytest.mark.parametrize("change", ["nothing", "release", "news", "inputs", "file"])
def test_a_plot_is_kept_only_while_it_holds(tmp_path, monkeypatch, change):
    night = night_with(News.KNOWN)
    assert all(plots(night, tmp_path, Simulated(monkeypatch), 10))
    finding = night.entries[0].finding
    moved = replace(finding.smallest, case=finding.smallest.case.changed([x * 2 for x in finding.inputs]))
    if change == "file":
        (tmp_path / "report.json").write_text('{"findings": [{"id": "a", "plot": {"points": 3}}]}')
    later = {
        "release": replace(night, environments=[replace(HERE, jax="0.12.2")]),
        "news": night_with(News.FIXED),
        "inputs": replace(night, entries=[Entry(replace(finding, smallest=moved), News.KNOWN)]),
    }.get(change, night)
    assert all(plots(later, tmp_path)) == (change == "nothing")


def test_the_plot_and_the_text_give_the_judges_bound(tmp_path, plant):
    plant("exp = jnp.exp\njnp.exp = lambda x: exp(x) * 1.001")
    # It was saved with a bound of 5e-06, as by an earlier judge.
    finding = finding_of("jnp.exp")
    with closing(InProcess(120)) as workers:
        (plot,) = plots(Night(1, 1.0, entries=[Entry(finding, News.NEW)]), tmp_path, workers, 60)
        judged = SimpleNamespace(perform=lambda worker, _: worker.checker.check(finding.smallest.case))
        workers.submit(judged, (done := []).append)
    (bound,), (exact,) = done[0].answer.evidence.tolerance, done[0].answer.evidence.exact
    (own,) = (point for point in plot["points"] if point["stored"])
    assert own["bound"] * float(exact) == pytest.approx(bound)
    page = (tmp_path / "report.html").read_text()
    assert re.findall(r'class="(?:allowance|plotted)">([^<]*)', page) == [
        f"± {bound:.3g} (relative: {own['bound']:.3g})",
        f"{own['bound']:.3g}",
    ]
    assert "saved with the finding, ± 5e-06" in page


def test_a_composed_program_has_a_plot(checker):
    stored = (saved.finding.smallest for saved in Corpus(PACKAGED).about("programs"))
    smallest = min((each for each in stored if each.evidence), key=lambda each: each.case.size)
    profile = measure(checker, smallest, 0)
    assert sum(point.bound is not None for point in profile.points) >= 3
