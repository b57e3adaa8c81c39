"""What the reports of a night say of its causes, and of all that it did not check."""

import json
import math
from dataclasses import replace

import pytest
from markdown_it import MarkdownIt

from fuzzer.findings.known import fixed_in
from fuzzer.model import Evidence, Sighting, Verdict
from fuzzer.reports.digest import digest
from fuzzer.reports.directory import write_reports
from fuzzer.reports.facets import ErrorSize, error_size, names_of
from fuzzer.reports.markdown import draft, link, prose
from fuzzer.reports.night import Night
from fuzzer.reports.omissions import omissions
from tests.nights import HERE, finding_of, ids_of, night_of_causes, small_night

rendered = MarkdownIt("commonmark").renderInline


def test_the_summary_and_the_document_lead_with_causes(tmp_path):
    night = night_of_causes()
    _, document, summary, _ = (path.read_text() for path in write_reports(night, tmp_path))
    assert "| Causes | 3 | 0 | 0 | 0 | 1 | 0 |\n| Findings | 5 | 0 | 0 | 0 | 1 | 0 |" in summary
    assert "## New (3 causes, 5 findings)\n\n- **high** a made-up rule\n" in summary
    for said in (
        "- **low** overflow in `x - loc` of a test\n",
        "2 more findings of this cause",
        f"To send it: `python -m fuzzer report {ids_of(night)['atan']}`",
        "Upstream: <https://example.org/issues/1?a=b&c=d>",
        "1 of 2 targets judged, by 4 cases with 4,096 examples",
        "4 cells of 2 ops never tried",
        "by dtype: `float16` 3, `float64` 1",
    ):
        assert said in summary
    causes = [(each["news"], len(each["findings"]), each["act_on"]) for each in json.loads(document)["causes"]]
    assert (causes[0], sorted(causes[1:])) == (
        ("new", 1, True),
        [("known", 1, False), ("new", 1, False), ("new", 3, False)],
    )


def test_not_checked_has_every_kind_of_omission(tmp_path):
    night = replace(small_night(), values_left_out=9)
    by_noun = {each.noun: each.names for each in omissions(night) if each.noun != "target"}
    assert by_noun["finding"] == [ids_of(night)["sqrt"]]
    assert {"float16", "complex64"} <= {*by_noun["dtype"]} and not {"float32", "float64"} & {*by_noun["dtype"]}
    # The only cases under vmap got no verdict.
    assert {"vmap", "hessian"} <= {*by_noun["transform"]} and not {"eager", "jit", "grad"} & {*by_noun["transform"]}
    assert "gpu" in by_noun["backend"] and "cpu" not in by_noun["backend"]
    page, document, summary, _ = (path.read_text() for path in write_reports(night, tmp_path))
    for text in (
        page.partition('id="unchecked"')[2].partition('id="coverage"')[0],
        json.dumps(json.loads(document)["not_checked"]),
        summary.partition("## Not checked")[2],
    ):
        said = ("bfloat16", "hessian", "tpu", "gpu is not available", "JAX lacks it", "cbrt", "gave up", "9 values")
        assert [each for each in said if each not in text] == []


@pytest.mark.parametrize(
    ("coverage", "first"),
    [({}, "No case was run"), ({("f", "float32", "eager", Verdict.UNCHECKED): 2}, "No case got a verdict")],
)
def test_a_night_without_verdicts_claims_none(coverage, first):
    night = Night(1, 1.0, [HERE], coverage=coverage)
    whole, *axes = omissions(night)
    assert (whole.what, [each.names[0] for each in axes]) == (first, ["float32", "eager", "cpu"])
    assert f"## Not checked\n\n- {first}\n" in digest(night)


@pytest.mark.parametrize(
    ("check", "got", "exact", "size"),
    [
        ("elements", "1.5", "2.0", ErrorSize("rel. error 0.25", 0.25)),
        ("elements", "3.0+4.5j", "3.0+4.0j", ErrorSize("rel. error 0.1", 0.1)),
        ("elements", "1.0", "1.000000000000000000025", ErrorSize("rel. error 2.5e-20", pytest.approx(2.5e-20))),
        ("elements", "0.0", "1.5e-400", ErrorSize("rel. error 1.0", 1)),
        ("elements", "-2.5e-07", "0.0", ErrorSize("abs. error 2.5e-7", math.inf)),
        ("elements", "nan+nanj", "1.0", ErrorSize("wrong NaN", math.inf)),
        ("elements", "3.0", "-inf", ErrorSize("missed inf", math.inf)),
        ("residual", "0.202", "", ErrorSize("residual 0.2", 0.202)),
        ("type", "float32[2]", "float32[3]", ErrorSize()),
        ("elements", "edited", "by hand", ErrorSize()),
    ],
)
def test_the_size_of_an_error(check, got, exact, size):
    assert error_size(replace(finding_of("jnp.sin").smallest, evidence=Evidence(check, (got,), (exact,)))) == size


def test_a_fix_is_not_newer_once_a_later_release_fails():
    fixed = next(entry.finding for entry in night_of_causes().entries if entry.finding.status == "fixed")
    again = replace(fixed, seen=(*fixed.seen, Sighting(replace(HERE, jax="0.13.0", backend="gpu"), failed=True)))
    assert (fixed_in(fixed), fixed_in(again)) == ("0.12.2", None)


def test_an_op_is_known_by_the_names_that_mean_the_same():
    assert "jax.numpy.power" in names_of("jax.numpy.pow")
    assert [names_of(op) for op in ("jax.numpy.sin", "mine.py:loss")] == [["jax.numpy.sin"], ["mine.py:loss"]]


@pytest.mark.parametrize("text", ["javascript:alert(1)", "ftp://a.org/b", "https://a.org/><b>", "https://", "a@b.org"])
def test_markdown_links_nothing_but_a_web_address(text):
    assert rendered(link(text)).startswith("<code>")
    assert f"Related: `{text}`" in draft(replace(finding_of("jnp.sin"), upstream=text))
    assert rendered(link("http://a.org/b_c_d")) == '<a href="http://a.org/b_c_d">http://a.org/b_c_d</a>'


@pytest.mark.parametrize(
    ("text", "html"),
    [
        ("in `a * b`, *twice*", "in <code>a * b</code>, *twice*"),
        ("`a``<b>` `<i>", "<code>`a``&lt;b&gt;`</code> <code>`&lt;i&gt;</code>"),
        ("@me #12 www.a.org <b>", "<code>@me</code> <code>#12</code> <code>www.a.org</code> &lt;b&gt;"),
    ],
)
def test_a_cause_keeps_its_code_and_gains_no_markup(text, html):
    assert rendered(prose(text)) == html
