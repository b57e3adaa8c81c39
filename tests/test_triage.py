"""Findings are ranked by their harm, and each word about them means what it says."""

import re
import subprocess
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import scipy.linalg

from fuzzer.diagnosis.namesakes import Opinion, second_opinions
from fuzzer.findings import codec
from fuzzer.findings.corpus import Corpus, Saved
from fuzzer.findings.grouping import by_cause
from fuzzer.findings.known import PACKAGED, fixed_in, is_packaged, upstream_label
from fuzzer.model import Evidence, Place, Severity, Sighting, Status
from fuzzer.model.harm import Harm, right_digits
from fuzzer.reports.diagnoses import draft_notes
from fuzzer.reports.documents import finding_document
from fuzzer.reports.terminal import headline
from strategies.formats import FORMATS
from tests.nights import AWKWARD, HERE, finding_of

ROOT = Path(__file__).parents[1]
NEWER = replace(HERE, jax="0.12.2", jaxlib="0.12.2")


def packaged(prefix):
    return Corpus(PACKAGED).find(prefix).finding


def marks(finding):
    return re.findall(r"\[(.*?)\]", headline(Saved(finding, Path("mine"))).plain)


def fixed_later(finding):
    return replace(finding, status=Status.FIXED, seen=(*finding.seen, Sighting(NEWER, failed=False, fixed=True)))


def test_causes_are_ranked_by_digits_ordinariness_width_and_the_newest_jax():
    def having(op, *shares, **changes):
        return replace(finding_of(f"jnp.{op}"), harm=Harm(*shares), **changes)

    worst_first = [
        having("floor", 1, 1, 1),
        having("ceil", 0.8, 0.8, 1),
        having("abs", 1, 1, 0),
        fixed_later(having("cos", 1, 1, 1)),
        having("exp", 0.4, 0.4, 1),
        having("log", 1, 0, 1),
        having("tan", 1, 1, 1, status=Status.ACCEPTED),
    ]
    assert by_cause(reversed(worst_first), lambda each: each) == [[each] for each in worst_first]


@pytest.mark.parametrize(
    ("evidence", "digits"),
    [
        (Evidence("elements", ("1.001",), ("1",)), 3),
        (Evidence("elements", ("0.01", "100"), ("0", "100")), 3.85),
        (Evidence("elements", ("nan",), ("1",)), 0),
        (Evidence("elements", ("1e-9",), ("0",)), 0),
        (Evidence("elements", ("1",), ("inf",)), 0),
        (Evidence("residual", ("1e-2",)), 2),
        (Evidence("finite", ("inf",)), 0),
        (Evidence("type", ("float32[]",), ("float16[]",)), None),
        (None, None),
    ],
)
def test_right_digits(evidence, digits):
    assert right_digits(evidence, FORMATS["float32"]) == digits


def test_a_finding_s_json_has_its_digits_and_always_a_cause():
    document = finding_document(Saved(finding_of("jnp.sin"), Path()))
    assert (document["digits"], document["cause"]) == (3.24, "untraced: `jax.numpy.sin`, inaccurate at small inputs")


def test_a_diagnosis_is_stored_and_an_impossible_one_is_refused():
    finding = replace(finding_of("jnp.sin"), cause="c", place=Place("jax/x.py", 3, "y", "0.10.2"), harm=Harm(1, 0.25))
    text, _ = codec.encode(finding)
    read = codec.decode(text.encode(), bytes)
    assert (read.cause, read.place, read.harm, read.severity) == ("c", finding.place, finding.harm, "medium")
    with pytest.raises(ValueError, match="between 0 and 1"):
        codec.decode(text.replace('"everyday_loss": 0.25', '"everyday_loss": NaN').encode(), bytes)


def test_only_a_link_makes_a_finding_reported_upstream():
    linked, unlinked, new = packaged("554001"), packaged("760316"), finding_of("jnp.sin")
    assert [upstream_label(each) for each in (linked, unlinked, new)] == [
        "reported upstream",
        "in the fuzzer's corpus",
        "",
    ]
    assert [marks(each) for each in (linked, unlinked, new)] == [["reported upstream"], ["in the fuzzer's corpus"], []]


def test_a_packaged_cause_is_known_in_another_op_unless_it_is_graver_there():
    cause = packaged("429db1").cause
    assert is_packaged(replace(finding_of("jnp.sin", Severity.MEDIUM), cause=cause))
    assert not is_packaged(replace(finding_of("jnp.sin", Severity.HIGH), cause=cause))


def test_a_finding_that_fails_on_some_jax_is_never_just_fixed():
    finding = finding_of("jnp.sin")
    assert marks(fixed_later(finding)) == ["fails on JAX 0.10.2, fixed in 0.12.2"]
    mended = replace(finding, status=Status.FIXED, seen=(Sighting(HERE, failed=False, fixed=True),))
    assert marks(mended) == ["fixed"]


def test_the_package_s_fix_is_not_claimed_for_a_finding_that_fails_after_it():
    mine = replace(packaged("c6fc8b"), status=Status.OPEN, seen=(Sighting(HERE, failed=True),))
    assert (fixed_in(mine), fixed_in(replace(mine, seen=(Sighting(NEWER, failed=True),)))) == ("0.12.2", None)


def test_a_draft_has_numpy_s_value_the_guilty_line_and_the_harm(cli):
    text = cli("report", "c6fc8b").out
    assert re.search(r"Central differences of `numpy.sinc` \(NumPy [\d.]+\) in float64 give -0.006579", text)
    assert "Likely cause: cancellation in the derivative of `numpy.sinc`." in text
    assert "lax\\_numpy.py" in text or "ufuncs.py" in text
    assert "Harm: loses" in text


def test_a_draft_says_when_the_fault_is_scipy_s():
    finding = packaged("a7c8b2")
    if np.isclose(scipy.linalg.eigvals(np.float32([[3e-13]]))[0], 3e-13, atol=0):
        pytest.skip("this SciPy's LAPACK is right")
    opinions = second_opinions(finding)
    assert [(each.function, each.is_as_jaxs) for each in opinions] == [
        ("numpy.linalg.eig", False),
        ("scipy.linalg.eig", True),
    ]
    assert f"the fault is that of SciPy {scipy.__version__}" in draft_notes(finding, opinions)[0]


def test_a_library_that_is_right_or_is_not_called_takes_no_blame():
    finding, opinion = finding_of("jnp.sin"), Opinion("SciPy 1", "scipy.sin", np.asarray(0.5), is_right=True)
    assert draft_notes(finding, [opinion]) == ["`scipy.sin` (SciPy 1) gives 0.5, which is right."]
    shared = draft_notes(finding, [replace(opinion, is_right=False, is_as_jaxs=True)])[0]
    assert shared.endswith("the same as JAX. So the fault is not JAX's alone: SciPy 1 has it too.")


def test_a_stored_diagnosis_cannot_add_lines_to_a_draft():
    finding = replace(finding_of("jnp.sin"), cause=AWKWARD, place=Place(AWKWARD, 1, AWKWARD))
    assert [note.isprintable() for note in draft_notes(finding, [])] == [True, True]


@pytest.mark.skipif(not (ROOT / ".git").exists(), reason="this is no checkout")
def test_make_fuzz_saves_where_git_does_not_look():
    corpus = re.search(r"fuzzer run .*--corpus (\S+)", (ROOT / "Makefile").read_text())[1]
    asked = (subprocess.run(["git", "check-ignore", "-q", f"{x}/op/id.json"], cwd=ROOT) for x in (corpus, "corpus"))
    assert [each.returncode for each in asked] == [0, 1]
