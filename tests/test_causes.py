"""One cause gets one name, whichever op it shows in, and two causes get two."""

from dataclasses import replace

import jax.numpy as jnp
import numpy as np
import pytest
from jax.scipy.special import gammaln

import fuzzer
from fuzzer.diagnosis.labels import cause_label
from fuzzer.findings.corpus import Corpus
from fuzzer.findings.known import known_upstream
from fuzzer.model import Finding, Reproducer, Sighting
from fuzzer.search.shrinking import signature_of
from tests.calls import case_of

f32 = np.float32


def finding_at(checker, name, *numbers, transform="eager", **named):
    keywords = {key: value if key == "deg" else f32(value) for key, value in named.items()}
    case = case_of(name, [f32(x) for x in numbers], keywords, transform=transform)
    result = checker.check(case)
    assert result.failed, result.reason
    reproducer, seen = Reproducer.of(case, result), (Sighting(checker.environment(case), failed=True),)
    finding = Finding(signature_of(case, result), reproducer, reproducer, seen=seen)
    return replace(finding, cause=cause_label(checker, finding))


@pytest.fixture(scope="module")
def saturated(checker):
    names = ("jax.nn.sigmoid", "jsp.special.expit", "jnp.tanh")
    return [finding_at(checker, name, 20, transform="grad") for name in names]


def test_a_shared_derivative_rule_is_one_cause_and_a_like_one_is_another(saturated):
    sigmoid, expit, tanh = (finding.cause for finding in saturated)
    assert sigmoid == expit == "cancellation in `1 - logistic(...)`"
    assert tanh == "cancellation in `1 - tanh(...)`"


def test_a_distribution_shares_the_fault_of_the_function_that_it_calls(checker):
    inner, outer = finding_at(checker, "jsp.special.log_ndtr", 5), finding_at(checker, "jsp.stats.norm.logsf", -5)
    assert inner.cause == outer.cause == "`log_ndtr` itself is wrong at ordinary inputs"


def test_distributions_share_a_location_that_leaves_the_range(checker):
    laplace = finding_at(checker, "jsp.stats.laplace.cdf", -1e38, loc=3e38, scale=2e38)
    expon = finding_at(checker, "jsp.stats.expon.cdf", 3e-38, loc=2e-38, scale=4e-38)
    assert laplace.cause == expon.cause == "overflow or underflow in `x - loc` (stats)"
    assert finding_at(checker, "jsp.stats.laplace.logpdf", 1, scale=3e38).cause != laplace.cause


def test_two_causes_in_one_op_stay_apart(checker):
    overflow, cancellation = (finding_at(checker, "jax.nn.squareplus", x).cause for x in (3e19, -1e4))
    assert (overflow.split()[0], cancellation.split()[0]) == ("overflow", "cancellation")


def test_a_square_in_unrelated_formulas_is_not_one_cause(checker):
    assert (
        finding_at(checker, "jax.nn.squareplus", 3e19).cause != finding_at(checker, "jnp.linalg.norm", [3e19, 1]).cause
    )


def test_a_rounded_constant_is_not_called_a_wrong_formula():
    assert "rounding of a constant" in fuzzer.explain("jsp.stats.cauchy.ppf", f32(1e-6)).detail


def test_a_function_is_not_blamed_for_the_rounding_of_its_operand(checker):
    assert finding_at(checker, "jsp.stats.chi2.logsf", 3e-7, 8).cause.startswith("cancellation in `log(igammac(")


def test_a_constant_zero_is_not_an_underflow(checker):
    assert "convert_element_type" not in finding_at(checker, "jsp.special.comb", 1e18, 2e-4).cause
    assert "iota" not in finding_at(checker, "jnp.polyfit", [9e-20, 7e-20], [1, 1], deg=1).cause


def test_explain_names_the_library_function_that_is_at_fault():
    def log_factorial(n):
        return gammaln(n + 1) + jnp.float32(1e-4)

    explanation = fuzzer.explain(log_factorial, f32(0))
    assert (explanation.operation, explanation.blame) == ("lgamma", "backend")
    assert "gammaln" in explanation.code


def test_a_known_cause_is_known_upstream_in_an_op_that_the_package_does_not_list(saturated):
    elsewhere = replace(saturated[0], signature=replace(saturated[0].signature, region="elsewhere"))
    assert known_upstream(elsewhere).cause == elsewhere.cause
    assert known_upstream(replace(elsewhere, cause="another")) is None


def test_one_cause_is_listed_together_and_accepted_together(cli, tmp_path, saturated):
    for finding in saturated:
        Corpus(tmp_path / "corpus").add(finding)
    sigmoid, expit, tanh = (finding.id for finding in saturated)
    listing = cli("list").out
    assert listing.index(sigmoid) < listing.index("1 more of this cause") < listing.index(expit) < listing.index(tanh)
    assert "3 in corpus, of 2 causes" in listing
    assert cli("accept", expit, "--same-cause", "--reason", "saturated", "--json").json["also"] == [sigmoid]
    statuses = {each["id"]: each["status"] for each in cli("list", "--json").json["findings"]}
    assert statuses == {sigmoid: "accepted", expit: "accepted", tanh: "open"}


def test_a_campaign_names_the_causes_of_its_findings(cli):
    options = ("--dtype", "float32", "--transform", "grad", "--cases", 4, "--seed", 0, "--workers", 0, "--json")
    findings = cli("run", "jax.nn.sigmoid", *options).json["findings"]
    assert [each["cause"] for each in findings] == ["cancellation in `1 - logistic(...)`"]
