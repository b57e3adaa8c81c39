"""The HTML report, in a real browser."""

import os

import pytest

from fuzzer.model import Verdict
from fuzzer.reports.directory import write_reports
from fuzzer.reports.overview import snippet_or_reason
from fuzzer.reports.plots.profile import RELATIVE_ERROR, Point, Profile
from fuzzer.reports.snippet import snippet
from fuzzer.reports.web_page import web_page
from tests.browsing import chromium
from tests.nights import AWKWARD, awkward_night, large_night, small_night

pytestmark = pytest.mark.browser

PROFILE = Profile(
    "x",
    RELATIVE_ERROR,
    (
        Point(0.01, Verdict.PASS, 1e-7, 1e-5),
        Point(0.5, Verdict.FAIL, 1e-3, 1e-5, stored=True),
        Point(10, Verdict.PASS, 1e-8, 1e-5),
    ),
)


class Page:
    def __init__(self, browser):
        self.browser = browser

    def open(self, path, width=1200, fragment=""):
        size = {"width": width, "height": 900, "deviceScaleFactor": 1, "mobile": False}
        self.browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", size)
        self.browser.get("about:blank")
        self.browser.get(path.as_uri() + fragment)

    def __getitem__(self, selector):
        return self.browser.find_element("css selector", selector)

    def visible(self, selector, what="each.innerText"):
        shown = "[...document.querySelectorAll(arguments[0])].filter((each) => each.checkVisibility())"
        return self.browser.execute_script(f"return {shown}.map((each) => {what})", selector)

    def ops(self):
        return [op.removeprefix("jax.numpy.") for op in self.visible(".finding", "each.dataset.op")]

    def rows(self, table):
        return self.visible(f"{table} tbody tr", "[...each.cells].map((cell) => cell.textContent)")

    def choose(self, name, text):
        self.browser.find_element("xpath", f"//select[@id='{name}']/option[.='{text}']").click()


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    try:
        started = chromium(tmp_path_factory.mktemp("profile"))
    except LookupError as missing:
        (pytest.fail if os.environ.get("FUZZER_REQUIRE_BROWSER") else pytest.skip)(f"no browser: {missing}")
    with started:
        yield started


@pytest.fixture
def page(browser):
    yield Page(browser)
    # A script error, or anything that the page's security policy blocked, would be here.
    assert [line["message"] for line in browser.get_log("browser") if line["level"] == "SEVERE"] == []


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    night, path = small_night(), tmp_path_factory.mktemp("page") / "report.html"
    profiles = {entry.finding.id: PROFILE if entry.news == "new" else "no time" for entry in night.entries}
    snippets = {entry.finding.id: snippet_or_reason(entry) for entry in night.entries}
    path.write_text(web_page(night, profiles, snippets), "utf-8")
    return path


def test_news_comes_first_and_filters_narrow_it(page, report):
    page.open(report)
    assert page["h1"].text == "1 new and 1 regressed findings to act on"
    assert page.ops() == ["sin", "sinh", "cos", "exp"]
    assert page.browser.execute_script("return performance.getEntriesByType('resource')") == []
    for name, choice, ops in [
        ("severity", "medium", ["cos"]),
        ("dtype", "bfloat16", ["sinh"]),
        ("backend", "gpu", ["sqrt"]),
    ]:
        page.choose(name, choice)
        assert page.ops() == ops
        page["#filters button"].click()
    page["#op"].send_keys("jnp.si")
    assert (page.ops(), page["#matching"].text) == (["sin", "sinh"], "2 of 7 findings")
    assert page.visible(".label") == ["emulated"]
    page["#op"].send_keys("n")
    assert page.ops() == ["sin"]
    page.choose("severity", "low")
    assert (page.ops(), page["#no-match"].is_displayed()) == ([], True)


def test_a_finding_shows_its_numbers_its_plot_and_a_snippet_to_copy(page, report):
    page.open(report)
    page[".finding summary"].click()
    assert page.visible(".got, .got mark, .exact") == ["0.4797", "7", "0.479425539"]
    boxes = page.visible("svg .fail, svg .bound, svg .pass", "each.getBBox()")
    bound, passing, failing = (box["y"] for box in boxes)
    assert failing < bound < passing
    page[".copy"].click()
    page.browser.execute_script("document.body.append(Object.assign(document.createElement('textarea'), {id: 'to'}))")
    page["#to"].send_keys("\ue009v")  # Control-V
    assert page["#to"].get_property("value") == snippet(small_night().by_urgency[0].finding)


def test_a_link_opens_a_finding_in_a_folded_section(page, report):
    flaky = next(entry.finding for entry in small_night().entries if entry.news == "flaky")
    page.open(report, fragment=f"#f-{flaky.id}")
    assert page.visible(".no-plot") == ["No plot: no time."]
    assert "flaky" in page.visible(".label")


def test_coverage_is_by_op_dtype_and_transform(page, report):
    page.open(report)
    assert ["grad", "2 2 failed", "5"] in page.rows("#by-transform")
    page.choose("transform", "grad")
    page["#by-op button"].click()
    assert page.rows("#by-op")[3:6] == [
        ["jax.numpy.sin", "2 2 failed", "5"],
        ["grad", "·", "5"],
        ["jit(grad)", "2 2 failed", "·"],
    ]
    page.choose("transform", "all")
    page["#gaps-only"].click()
    assert page.rows("#by-op") == [
        ["jax.numpy.cbrt", "not reached"],
        ["jax.numpy.i0", "·", "3 3 unchecked"],
        ["jax.scipy.special.erfcx", "skipped: this JAX lacks it"],
    ]


def test_awkward_text_is_shown_and_fits_a_phone(page, tmp_path):
    page.open(write_reports(awkward_night(), tmp_path)[0], width=360)
    page.browser.execute_script("for (const each of document.querySelectorAll('details')) each.open = true")
    assert page.browser.title != "ran"
    assert page.browser.find_elements("css selector", "img") == []
    assert AWKWARD.partition("\n")[0] in page.rows("#by-op")[0][0]
    assert page.browser.execute_script("return document.documentElement.scrollWidth") <= 360


def test_hundreds_of_findings_do_not_bury_the_regressed_ones(page, tmp_path):
    page.open(write_reports(large_night(findings=300, stacks=["eager"]), tmp_path)[0])
    assert (len(page.ops()), len(page.rows("#by-op"))) == (3 * 8, 500)
    page["#new .more"].click()
    assert len(page.ops()) == 60 + 2 * 8
