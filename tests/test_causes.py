"""One cause gets one name, whichever op it shows in, and two causes get two."""

from dataclasses import replace
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.scipy.special import gammaln

import fuzzer
from fuzzer.diagnosis.harm import is_everyday
from fuzzer.findings.corpus import Corpus
from fuzzer.findings.diagnosing import diagnosed, diagnosed_in_campaign
from fuzzer.findings.known import PACKAGED
from fuzzer.findings.merging import is_new, merged
from fuzzer.model import Finding, Reproducer, Severity, Sighting
from fuzzer.search.shrinking import signature_of
from tests.calls import case_of
from tests.nights import finding_of

f32 = np.float32


LOGISTIC = "cancellation in the derivative rule of `lax.logistic`"


def undiagnosed(checker, name, *numbers, transform="eager", **named):
    keywords = {key: f32(value) for key, value in named.items()}
    case = case_of(name, [f32(x) for x in numbers], keywords, transform=transform)
    result = checker.check(case)
    assert result.failed, result.reason
    reproducer, seen = Reproducer.of(case, result), (Sighting(checker.environment(case), failed=True),)
    return Finding(signature_of(case, result), reproducer, reproducer, seen=seen)


def finding_at(checker, *call, **named):
    return diagnosed(checker, undiagnosed(checker, *call, **named))


@pytest.fixture(scope="module")
def saturated(checker):
    names = ("jax.nn.sigmoid", "jsp.special.expit", "jnp.tanh")
    return [finding_at(checker, name, 20, transform="grad") for name in names]


def test_a_shared_derivative_rule_is_one_cause_and_a_like_one_is_another(saturated):
    assert [finding.cause for finding in saturated] == [LOGISTIC, LOGISTIC, LOGISTIC.replace("logistic", "tanh")]


def test_the_place_is_the_guilty_line_in_jaxs_source(saturated):
    place = saturated[0].place
    line = (Path(jax.__file__).parents[1] / place.file).read_text().splitlines()[place.line - 1]
    assert (line.strip(), place.jax) == (place.code, jax.__version__)
    assert "sub(_one(ans), ans)" in line


def test_the_guilty_function_is_the_smallest_that_could_avoid_the_fault(checker):
    # The variance of the first pair is out of range, so only `std` can help. That of the second is not.
    std, sem, var = (
        finding_at(checker, name, x).cause
        for name, x in (("jnp.std", [1, 5e19]), ("jsp.stats.sem", [1, 5e19]), ("jnp.std", [1, 3e19]))
    )
    assert std == sem
    assert (std.split()[-1], var.split()[-1]) == ("`numpy.[nan]std`", "`numpy.[nan]var`")


def test_a_nan_belongs_to_the_function_that_masks_it_or_to_the_rule_that_makes_it(checker):
    masked = finding_at(checker, "jsp.stats.expon.cdf", -100, transform="grad")
    assert masked.cause == "NaN in the derivative of the branch outside the support of the distributions"
    assert finding_at(checker, "jnp.vander", [0], transform="vjp").cause == "NaN in the derivative rule of `lax.pow`"


def test_a_distribution_shares_the_fault_of_the_function_that_it_calls(checker):
    inner, outer = finding_at(checker, "jsp.special.log_ndtr", 5), finding_at(checker, "jsp.stats.norm.logsf", -5)
    assert inner.cause == outer.cause == "JAX's `log_ndtr` is wrong at ordinary inputs"
    log, plain = (finding_at(checker, f"jsp.stats.vonmises.{name}", 1, 0).cause for name in ("logpdf", "pdf"))
    assert log == plain == "wrong formula in `scipy.stats.vonmises.logpdf`"


def test_a_primitive_that_fails_alone_is_the_cause_in_the_ops_above_it(checker):
    alone, above = (
        finding_at(checker, "jsp.special.gammaln", 1.4416646),
        finding_at(checker, "jnp.reciprocal", 1e-19, transform="grad"),
    )
    assert alone.cause == "XLA's `lgamma` is wrong at ordinary inputs"
    assert (above.cause, above.place) == ("XLA's `integer_pow` is wrong at extreme inputs", None)


def test_distributions_share_a_location_that_leaves_the_range(checker):
    laplace = finding_at(checker, "jsp.stats.laplace.cdf", -1e38, loc=3e38, scale=2e38)
    expon = finding_at(checker, "jsp.stats.expon.cdf", 3e-38, loc=2e-38, scale=4e-38)
    assert laplace.cause == expon.cause == "overflow or underflow in `x - loc` of the distributions"
    assert "`scipy.stats.laplace.logpdf`" in finding_at(checker, "jsp.stats.laplace.logpdf", 1, scale=3e38).cause


def test_two_causes_in_one_op_stay_apart_and_so_do_squares_in_unrelated_formulas(checker):
    overflow, cancellation = (finding_at(checker, "jax.nn.squareplus", x).cause for x in (3e19, -1e4))
    assert (overflow.split()[0], cancellation.split()[0]) == ("overflow", "cancellation")
    assert overflow != finding_at(checker, "jnp.linalg.norm", [3e19, 1]).cause


def test_a_derivative_shares_the_name_of_its_value_only_if_that_fails_too(checker):
    alone = finding_at(checker, "jnp.sinc", 0.002, transform="grad")
    assert alone.cause == "cancellation in the derivative of `numpy.sinc`"
    value, slope = (
        finding_at(checker, "jsp.stats.cauchy.logcdf", -4, loc=1, scale=0.0002, transform=name)
        for name in ("jit", "grad")
    )
    assert value.cause == slope.cause


def test_a_rounded_constant_is_not_called_a_wrong_formula():
    assert "rounding of a constant" in fuzzer.explain("jsp.stats.cauchy.ppf", f32(1e-6)).detail


def test_a_function_is_not_blamed_for_the_rounding_of_its_operand(checker):
    assert finding_at(checker, "jsp.stats.chi2.logsf", 3e-7, 8).cause == "cancellation in `scipy.stats.chi2.logsf`"


def test_a_constant_zero_is_not_an_underflow():
    assert fuzzer.explain("jsp.special.comb", f32(1e18), f32(2e-4)).operation != "convert_element_type"
    assert fuzzer.explain("jnp.polyfit", f32([9e-20, 7e-20]), f32([1, 1]), kwargs={"deg": 1}).operation != "iota"


def test_explain_names_the_library_function_that_is_at_fault():
    def log_factorial(n):
        return gammaln(n + 1) + jnp.float32(1e-4)

    explanation = fuzzer.explain(log_factorial, f32(0))
    assert (explanation.operation, explanation.blame) == ("lgamma", "backend")
    assert "gammaln" in explanation.code


def test_high_needs_half_the_digits_at_everyday_inputs(checker):
    # At its reproducer the first is barely past the threshold, and the second far from everyday inputs.
    grave = finding_at(checker, "jax.nn.standardize", [1, 1.1])
    rare = finding_at(checker, "jsp.special.zeta", 4000, 1)
    assert [(each.smallest.severity, each.severity) for each in (grave, rare)] == [("high", "high"), ("high", "medium")]
    assert grave.smallest.loss < 0.5 < grave.harm.everyday_loss
    assert (rare.harm.loss, rare.harm.everyday_loss) == (1, 0)


@pytest.mark.parametrize(
    ("name", "numbers", "expected"),
    [
        ("jsp.special.i0", [0], True),
        # The whole slope is lost, but it is only 1e-13.
        ("jnp.expm1", [-30], False),
        ("jsp.stats.bernoulli.logpmf", [1, 1], True),
        # Outside the support there is no slope to follow.
        ("jsp.stats.expon.cdf", [-100], False),
    ],
)
def test_an_error_is_everyday_only_if_a_program_would_notice_it(checker, name, numbers, expected):
    case = case_of(name, [f32(x) for x in numbers], {}, transform="grad", wrt=len(numbers) - 1)
    result = replace(checker.check(case), severity=Severity.HIGH)
    assert (result.failed, is_everyday(Reproducer.of(case, result))) == (True, expected)


def test_width_tells_a_point_from_a_region(checker, saturated):
    assert finding_at(checker, "jsp.special.i0", 0, transform="grad").harm.width == 0
    assert saturated[0].harm.width > 0.5


def test_meeting_a_finding_again_neither_makes_it_new_nor_loses_its_diagnosis(checker):
    met = undiagnosed(checker, "jsp.special.zeta", 4000, 1)
    stored = diagnosed(checker, met)
    assert (stored.severity, met.severity, is_new(stored, met)) == ("medium", "high", False)
    for both in (merged(stored, met), merged(met, stored)):
        assert (both.cause, both.harm) == (stored.cause, stored.harm)


def test_a_campaign_repeats_no_experiment_of_the_package_and_makes_those_that_it_lacks(checker, monkeypatch):
    packaged = Corpus(PACKAGED).find("4a6e89").finding
    bare = replace(packaged, cause="", place=None, harm=None)
    elsewhere = replace(bare, signature=replace(bare.signature, region="elsewhere"), cause="")
    assert diagnosed_in_campaign(checker, elsewhere).cause == LOGISTIC
    monkeypatch.setattr(checker, "check", lambda *_: pytest.fail("it was run"))
    assert diagnosed_in_campaign(checker, bare).harm == packaged.harm
    assert not diagnosed_in_campaign(checker, replace(bare, cut_short=True)).has_named_cause


def test_every_packaged_finding_is_diagnosed():
    assert [saved.finding.id for saved in Corpus(PACKAGED).load() if not saved.finding.harm] == []


def test_one_cause_is_listed_together_and_accepted_together(cli, tmp_path, saturated):
    for finding in saturated:
        Corpus(tmp_path / "corpus").add(finding)
    sigmoid, expit, tanh = (finding.id for finding in saturated)
    listing = cli("list").out
    assert listing.count(LOGISTIC) == 1
    assert listing.index(LOGISTIC) < listing.index(sigmoid) < listing.index(expit)
    assert "2 causes (3 findings) in corpus" in listing
    assert cli("accept", expit, "--same-cause", "--reason", "saturated", "--json").json["also"] == [sigmoid]
    listed = cli("list", "--json").json
    assert {each["id"]: each["status"] for each in listed["findings"]} == {
        sigmoid: "accepted",
        expit: "accepted",
        tanh: "open",
    }
    assert [each["findings"] for each in listed["causes"]] == [[tanh], [sigmoid, expit]]


def test_findings_without_a_diagnosis_stand_alone_until_diagnose_finds_their_cause(cli, tmp_path, saturated):
    healthy = replace(finding_of("jnp.sin"), seen=())
    for finding in (*saturated[:2], healthy):
        Corpus(tmp_path / "corpus").add(replace(finding, cause="", place=None, harm=None))
    assert len({each["cause"] for each in cli("list", "--json").json["findings"]}) == 3
    done = cli("diagnose", "--json").json
    assert [(each["cause"], each["place"]["file"]) for each in done["findings"]] == [
        (LOGISTIC, "jax/_src/lax/lax.py")
    ] * 2
    assert done["skipped"] == [{"id": healthy.id, "reason": "it does not fail here"}]
    assert "2 causes (3 findings)" in cli("list").out


def test_a_campaign_names_causes_and_tells_known_ones_from_new(cli, tmp_path):
    options = ("--dtype", "float32", "--cases", 4, "--seed", 0, "--workers", 0, "--fail-on", "low")
    known = cli("run", "jax.nn.sigmoid", "--transform", "grad", *options).out
    assert (
        f"No new cause. 1 known cause (1 finding): new to your corpus, but the fuzzer's own has them\n{LOGISTIC}"
        in known
    )
    (tmp_path / "mine.py").write_text("import jax.numpy as jnp\ndef f(x):\n    return 1 - jnp.cos(x)\n")
    new = cli("run", "mine.py:f", "--arg", "f32[] in 1e-4..1e-2", "--transform", "eager", *options).out
    assert "to act on\ncancellation at `sub` in mine.py, f: `return 1 - jnp.cos(x)`  mine.py:3" in new
