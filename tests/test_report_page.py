"""The HTML report, in a real browser."""

import itertools
import os

import pytest

from fuzzer.model import Verdict
from fuzzer.reports.cards import cards_of
from fuzzer.reports.directory import write_reports
from fuzzer.reports.night import Night
from fuzzer.reports.overview import SEVERITIES
from fuzzer.reports.plots.profile import RELATIVE_ERROR, Point, Profile
from fuzzer.reports.snippet import snippet
from fuzzer.reports.web_page import web_page
from tests.browsing import ENTER, Page, chromium
from tests.nights import AWKWARD, SHARING, awkward_night, ids_of, large_night, night_of_causes, small_night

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
    path.write_text(web_page(night, cards_of(night), profiles), "utf-8")
    return path


@pytest.fixture(scope="module")
def causes(tmp_path_factory):
    return write_reports(night_of_causes(), tmp_path_factory.mktemp("causes"))[0]


@pytest.fixture(scope="module")
def large(tmp_path_factory):
    return write_reports(large_night(findings=100, stacks=["eager"]), tmp_path_factory.mktemp("large"))[0]


def test_news_comes_first_and_filters_narrow_it(page, report):
    page.open(report)
    assert page["h1"].text == "2 causes to act on, in 1 new and 1 regressed findings"
    assert page.ops() == ["sin", "sinh", "cos", "exp"]
    assert page.browser.execute_script("return performance.getEntriesByType('resource')") == []
    for name, choice, ops in [
        ("severity", "medium", ["cos"]),
        ("dtype", "bfloat16", ["sinh"]),
        ("backend", "gpu", ["sqrt"]),
        ("kind", "crash", ["log"]),
    ]:
        page.choose(name, choice)
        assert (page.ops(), page.fragment) == (ops, f"{name}={choice}")
        page["#clear"].click()
    page["[name=q]"].send_keys("jnp.si")
    assert (page.ops(), page["#matching"].text) == (["sin", "sinh"], "2 of 7 causes, 2 of 7 findings")
    assert "emulated" in page.visible(".label")
    page["[name=q]"].send_keys("n")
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
    page[".finding .copy"].click()
    assert page.pasted() == snippet(small_night().by_urgency[0].finding)


def test_a_cause_is_one_row_and_one_report_to_send(page, causes):
    page.open(causes)
    assert page.visible(".tile.new") == ["3\nnew causes\n5 findings"]
    headings = page.visible(".cause h3")
    assert (headings[0], len(headings), len(page.ops())) == ("a made-up rule", 3, 3)
    shared = page.browser.find_element("xpath", "//*[@id='new']//article[.//h3/code='x - loc']")
    shared.find_element("css selector", ".copy").click()
    draft = page.pasted()
    assert [op for op in SHARING if f"jnp.{op}(0.5)" in draft] == ["sin", "cos", "tan"]
    assert "```python" in draft
    shared.find_element("link text", "3 of its 4 findings").click()
    assert sorted(page.ops()) == sorted(SHARING)


@pytest.mark.parametrize("form", ["{id}", "f-{id}", "{id:.5}", "severity=low&{id}"])
def test_a_link_opens_a_finding_in_a_folded_section(page, report, form):
    flaky = ids_of(small_night())["log"]
    page.open(report, fragment="#" + form.format(id=flaky))
    assert page.visible(".no-plot") == ["No plot: no time."]
    assert page.focused("each.parentElement.id") == flaky
    assert 0 <= page.focused("each.getBoundingClientRect().top") < 900


def test_a_link_to_what_this_night_lacks_says_so(page, report):
    page.open(report, fragment="#0123456789ab")
    assert page["#no-such"].text == "This report has no single finding 0123456789ab."
    page.open(report, fragment="#backend=<b>tpu&sort=constructor&%zz")
    assert (page["[name=backend]"].get_property("value"), page["#no-match"].is_displayed()) == ("<b>tpu", True)


def test_every_step_is_a_link_and_back_undoes_it(page, causes):
    ids = ids_of(night_of_causes())
    page.open(causes)
    steps = [
        lambda: page["#known > summary"].click(),
        lambda: page.choose("severity", "low"),
        lambda: page["[name=q]"].send_keys("loc"),
        lambda: page.choose("sort", "size of error"),
        lambda: page.browser.find_element("xpath", "//button[.='Show 2 more of this cause']").click(),
        lambda: page[f"[id='{ids['sin']}'] > summary"].click(),
        lambda: page["#new > summary"].click(),
        lambda: page["[name=gaps]"].click(),
        lambda: page["#by-op button"].click(),
        lambda: page["#clear"].click(),
    ]
    views = [page.view()]
    for step in steps:
        step()
        views.append(page.view())
    assert all(before[0] != after[0] and before[1] != after[1] for before, after in itertools.pairwise(views))
    for view in reversed(views[:-1]):
        page.browser.back()
        assert page.view() == view
    for view in views:
        page.open(causes, fragment=f"#{view[0]}")
        assert page.view() == view


def test_rows_give_the_size_of_the_error_and_sort_by_it(page, causes):
    page.open(causes)
    assert page.ops()[0] == "atan"
    page.choose("sort", "size of error")
    assert page.visible(".size") == ["wrong NaN", "rel. error 0.5", "rel. error 1.0e-3"]
    page.choose("sort", "number of findings")
    assert page.ops()[0] in SHARING
    page.choose("sort", "op")
    assert page.ops() == ["jax.nn.silu", "atan", "cos"]


def test_what_a_newer_jax_has_fixed_can_be_shown_or_hidden(page, causes):
    page.open(causes, fragment="#newer=fixed")
    assert page.ops() == ["atan"]
    assert "0.12.2" in " ".join(page.visible(".label"))
    page.choose("newer", "no fix known")
    assert page["#matching"].text == "2 of 3 causes, 5 of 6 findings"


def test_search_knows_ids_aliases_kinds_and_causes(page, causes):
    page.open(causes)
    for query, ops in {
        ids_of(night_of_causes())["tan"][:6]: ["tan"],
        "jnp.arctan": ["atan"],
        "NN.Swish": ["jax.nn.silu"],
        "nonfinite": ["jax.nn.silu"],
        "overflow jnp.exp": ["exp"],
    }.items():
        page["[name=q]"].send_keys(query)
        assert page.ops() == ops, query
        page["#clear"].click()


def test_only_a_web_address_is_a_link(page, causes):
    ids = ids_of(night_of_causes())
    page.open(causes, fragment=f"#{ids['atan']}&{ids['silu']}")
    assert page.visible("a[href]:not([href^='#'])", "each.href") == ["https://example.org/issues/1?a=b&c=d"]
    assert "Upstream: javascript:alert(1)" in page.visible(".upstream")


def test_severities_are_explained(page, causes):
    page.open(causes)
    page["#words summary"].send_keys(ENTER)
    assert dict(zip(page.visible("#words dt"), page.visible("#words dd"), strict=True)) == SEVERITIES


def test_coverage_is_by_op_dtype_and_transform(page, report):
    page.open(report)
    assert ["grad", "2 2 failed", "5"] in page.rows("#by-transform")
    page.choose("transform", "grad")
    page["#by-op button"].send_keys(ENTER)
    assert page.focused("each.textContent") == "jax.numpy.sin"
    assert page.rows("#by-op")[3:6] == [
        ["jax.numpy.sin", "2 2 failed", "5"],
        ["grad", "·", "5"],
        ["jit(grad)", "2 2 failed", "·"],
    ]
    page.choose("transform", "all")
    page["[name=gaps]"].click()
    assert page.rows("#by-op") == [
        ["jax.numpy.cbrt", "not reached"],
        ["jax.numpy.i0", "·", "3 3 unchecked"],
        ["jax.scipy.special.erfcx", "skipped: this JAX lacks it"],
    ]


def test_cells_that_were_never_tried_are_counted_and_listed_by_op(page, causes):
    page.open(causes, fragment="#op=jnp.sin&row=jax.numpy.sin")
    assert page["#unchecked h3"].text == "4 cells of 2 ops never tried"
    assert page["#never-tried dd"].text == "float16 3 float64 1"
    assert page.rows("#by-op")[-1] == [
        "never tried on cpu",
        "float16: value (jit, vmap)\nfloat64: first derivative (jit)",
    ]


def test_awkward_text_is_shown_and_fits_a_phone(page, tmp_path):
    page.open(write_reports(awkward_night(), tmp_path)[0], width=360)
    page.browser.execute_script("for (const each of document.querySelectorAll('details')) each.open = true")
    assert page.browser.title != "ran"
    assert page.browser.find_elements("css selector", "img, a[href]:not([href^='#'])") == []
    assert AWKWARD.partition("\n")[0] in page.rows("#by-op")[0][0]
    assert page.browser.execute_script("return document.documentElement.scrollWidth") <= 360


def test_a_night_with_nothing_in_it_still_draws(page, tmp_path):
    page.open(write_reports(Night(1, 0.0), tmp_path)[0])
    assert page.visible("#gaps li")[0] == "No case was run"
    assert page.rows("#by-op") == [["Nothing to show."]]


def test_a_long_list_is_cut_and_the_keyboard_goes_on_where_it_grows(page, large):
    page.open(large)
    assert (len(page.ops()), len(page.rows("#by-op"))) == (3 * 10, 500)
    page["#new > .more"].send_keys(ENTER)
    shown = page.visible(".finding", "each.id")
    assert (len(shown), page.focused("each.parentElement.id")) == (20 + 2 * 10, shown[10])
    page["#new > .more"].send_keys(ENTER)
    assert (len(page.ops()), page.focused("each.textContent")) == (3 * 10, "Show all 20")


def test_a_link_reaches_past_the_cut_and_closing_it_keeps_the_focus(page, large):
    last = large_night(ops=1, findings=100).by_news["known"][-1].finding.id
    page.open(large, fragment=f"#{last}")
    assert page.visible(".finding[open]", "each.id") == [last]
    page.browser.switch_to.active_element.send_keys(ENTER)
    assert (page.view()[0], page.focused("each.parentElement.id")) == ("known", last)
