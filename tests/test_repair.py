"""Repairs are found, they hold in the judge's eyes, and a wrong or worse candidate is refused."""

import json
import shutil
from fractions import Fraction
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import fuzzer
from benchmarks import losses
from fuzzer.api.fuzzing import Search
from fuzzer.findings.corpus import Corpus
from fuzzer.repairing.calculus import where
from fuzzer.repairing.problem import problem_of, program_for
from fuzzer.repairing.rules.identities import rewrites
from fuzzer.repairing.samples import every_input, sample_of
from fuzzer.repairing.terms import Helper, apply, number, variable
from fuzzer.repairing.trials import results_of
from fuzzer.repairing.verifying import Exam
from fuzzer.repairing.writing import Heading, function_in, source_of
from strategies.formats import FORMATS

CORPUS = Path(__file__).parent.parent / "corpus"
X, Y = variable("x"), variable("y")


def naive_log1p(x):
    return jnp.log(1 + x)


def problem_for(function, *operands):
    return problem_of(program_for(Search(function, operands).settings().targets[0]))


def reason_for(function, *operands, **options):
    with pytest.warns(fuzzer.AccuracyWarning) as caught:
        assert fuzzer.repair(function, *operands, **options) is None
    return str(caught[-1].message)


@pytest.mark.parametrize(
    ("function", "operands", "failing", "sign"),
    [
        (lambda x: jnp.sqrt(x + 1) - jnp.sqrt(x), [(1, 1e12)], [1e7], "/"),
        (lambda x: x - jnp.sin(x), [(-3, 3)], [1e-3], "series"),
        (lambda x, h: jnp.sin(x + h) - jnp.sin(x), [(-1, 1), (1e-9, 1e-2)], [0.5, 1e-7], "jnp.cos"),
        (losses.softplus, ["bf16[4] in -200..200"], [jnp.bfloat16(100)], "softplus"),
        (losses.log_sum_exp, ["f32[2,N] in -200..200"], [np.float32([[100, 99, 90], [91, 92, 93]])], "logsumexp"),
        (losses.norm, ["f32[3] in -1e30..1e30"], [np.float32([3e25, 4e25])], "scale"),
        (losses.variance, ["bf16[16] in 90..110"], [jnp.linspace(95, 105, 64, dtype="bfloat16")], "mean"),
    ],
    ids=["conjugate", "series", "two operands", "fused", "fused reduction", "scaling", "two passes"],
)
def test_a_formula_is_repaired(function, operands, failing, sign):
    repair = fuzzer.repair(function, *operands)
    assert repair.before > repair.threshold >= repair.after and not repair.remainders
    assert sign in repair.source and "float64" not in repair.source
    assert fuzzer.check(function, *failing).failed
    for transform in ("eager", "jit", "jit(vjp)"):
        assert fuzzer.check(repair.function, *failing, transform=transform, reference=function).verdict == "pass"


def test_a_loss_is_repaired_as_a_function_of_its_error():
    def log_cosh(predictions, targets):
        errors = predictions - targets
        return jnp.log(jnp.cosh(errors))

    repair = fuzzer.repair(log_cosh, (-100, 100), (-100, 100))
    assert "errors = predictions - targets" in repair.source and repair.source.count("targets") == 2
    assert fuzzer.check(repair.function, 99.0, -3.0, transform="grad").verdict == "pass"


def test_what_no_rule_mends_in_16_bits_is_widened():
    repair = fuzzer.repair(lambda x: jax.lax.lgamma(x + 0.5) - jax.lax.lgamma(x), "bf16[] in 10..1000", time=5)
    assert "jnp.float32" in repair.source and repair.after < 2 and "all 859 inputs" in repair.verified
    assert repair.function(jnp.bfloat16(100)).dtype == jnp.bfloat16


def test_a_guard_keeps_nan_out_of_a_gradient():
    repair = fuzzer.repair(lambda x: jnp.where(x > 0, x * jnp.log(x), 0.0), (-2, 2))
    assert "safe_x" in repair.source and "custom_jvp" not in repair.source
    assert [float(jax.grad(repair.function)(x)) for x in (0.0, -1.0, 1.0)] == [0, 0, 1]


def test_a_derivative_that_cancels_gets_a_rule():
    repair = fuzzer.repair(lambda x: jnp.tanh(x), (-30, 30))
    assert "custom_jvp" in repair.source and repair.errors[0].failed_before == 0 < repair.errors[1].failed_before
    assert fuzzer.check(repair.function, 12.0, transform="grad").verdict == "pass"
    assert fuzzer.check(repair.function, 0.5, transform="hessian").verdict == "pass"


def test_it_keeps_the_users_names_and_pytrees():
    def survival(model, t, *, floor=1):
        hazard = model["rate"] * t
        return floor - jnp.exp(-hazard)

    like = ({"rate": np.float32(1)}, np.ones(3, "float32"))
    repair = fuzzer.repair(survival, (1e-6, 1), (0, 2), like=like, kwargs={"floor": 1})
    assert "def survival(model, t):" in repair.source and "model['rate']" in repair.source
    assert repair.function({"rate": 1e-6}, jnp.full(7, 1e-3)) == pytest.approx(np.full(7, 1e-9), rel=1e-6)


def test_a_length_in_the_formula_stays_a_length():
    problem = problem_for(lambda x: jnp.sum(x * x) / (x.shape[0] - 1), "f32[16]")
    assert problem.holds_for_any_length and problem.written(problem.term)(jnp.ones(3)) == 1.5
    assert not problem_for(lambda x: jnp.sum(x) / x.shape[0] ** 0.5, "f32[16]").holds_for_any_length


def test_a_constant_result_keeps_its_shape():
    assert fuzzer.repair(lambda x: (x + 1) - x, (0, 1e20)).function(jnp.full(3, 1e10)).tolist() == [1, 1, 1]


def test_nothing_to_repair():
    assert reason_for(lambda x: jnp.log1p(x * x), (0.1, 9)).startswith("nothing to repair: it is healthy")
    reason = reason_for(lambda x, y: x - y, (1, 2), (1, 2))
    assert reason.startswith("nothing to repair") and "ill-conditioned" in reason


def test_a_failure_that_no_rewriting_can_mend_is_not_called_healthy():
    reason = reason_for(lambda x: jnp.log(x + jnp.finfo(x.dtype).eps), (1e-12, 1e-9))
    assert reason.startswith("no repair was found: its value fails at")


@pytest.mark.parametrize(
    ("function", "operand", "why"),
    [
        (lambda x: jax.lax.fori_loop(0, 3, lambda _, y: y * y, x), "f32[]", "`scan`"),
        (lambda x: (x, x + 1), "f32[]", "several outputs"),
        (lambda x: x > 0, "f32[]", "not a floating-point"),
        (lambda x: x * x, "c64[]", "complex64"),
        (lambda x: jnp.log(x), "f32[] in -2..-1", "no exact value"),
    ],
)
def test_what_cannot_be_repaired_is_said(function, operand, why):
    reason = reason_for(function, operand)
    assert reason.startswith("it cannot be repaired") and why in reason


@pytest.fixture(scope="module")
def exam(checker):
    problem = problem_for(naive_log1p, (0, 100))
    return Exam(checker, problem, sample_of(problem, 1024, (0,)))


RIGHT = apply("log1p", X)


def test_the_right_candidate_is_accepted(exam):
    examination = exam.of(RIGHT)
    assert not examination.objection and not examination.remainders and examination.after.max() < 5


@pytest.mark.parametrize(
    ("term", "objection"),
    [
        (RIGHT * Fraction(1001, 1000), "value is worse"),
        (where(apply("eq", X, 1), 0, RIGHT), "value is worse at x = 1.0"),
        (RIGHT * (1 + Fraction(1, 10**6)), "another function"),
        (apply("call", X, parameter=Helper((X,), RIGHT, (1 / (2 + X),))), "gradient in x is worse"),
        (where(apply("lt", X, Fraction(1, 10**30)), X, apply("log", 1 + X)), "value still fails"),
    ],
    ids=["wrong", "wrong at one input", "slightly another function", "wrong rule", "mends too little"],
)
def test_a_spoiled_candidate_is_refused(exam, term, objection):
    assert objection in exam.of(term).objection


def test_a_candidate_that_jit_spoils_is_refused(checker):
    """XLA makes a / (b / c) into a c / b, and here that product overflows."""
    problem = problem_for(lambda x, y: y * (x / 1e20), (1e20, 1e25), (1e20, 1e25))
    exam = Exam(checker, problem, sample_of(problem, 64, (0,)))
    term = Y / (10**20 / X)
    eager, compiled = exam.trial.ratios(results_of(problem.written(term), exam.inputs, problem.roles))[:, 0].max(-1)
    assert eager < 100 < compiled and "value is worse" in exam.of(term).objection


def test_every_input_of_a_16_bit_function_is_tried():
    (values,) = every_input(problem_for(naive_log1p, "bf16[] in 1..4")).values()
    assert len(values) == 2 * 128 + 1
    assert not every_input(problem_for(naive_log1p, "f32[] in 1..4"))


@pytest.mark.parametrize(
    "term",
    [
        apply("sqrt", X + 1) - apply("sqrt", X),
        apply("cbrt", X + Y) - apply("cbrt", X),
        apply("tan", X + Y) - apply("tan", X),
        apply("log", apply("exp", X) + apply("exp", Y)),
        (X + 1) ** Y - X**Y,
        X / (X + 1) - (Y - 2) / (X - 3) ** 2,
        1 - apply("erf", X) - apply("cosh", -Y),
    ],
    ids=str,
)
def test_rewrites_are_equal_as_they_are_written(term):
    def value(term):
        source = source_of(term, Heading("f", ("x", "y"), {}, FORMATS["float64"]))
        with jax.enable_x64(True):
            return float(function_in(source, "f")(0.7, 0.3))

    values = np.array([value(each) for each in rewrites(term)])
    assert np.isfinite(values).sum() > 1
    assert values[np.isfinite(values)] == pytest.approx(value(term), rel=1e-12)


def test_a_power_is_written_with_its_brackets():
    term = (-X) ** 3 + number(2) ** -Y + (X**Y) ** Y + X ** (Y**Y)
    function = function_in(source_of(term, Heading("f", ("x", "y"), {}, FORMATS["float32"])), "f")
    assert function(2.0, 3.0) == -8 + 1 / 8 + 512 + 2**27


def test_explain_and_a_failing_test_show_a_repair():
    assert "jnp.log1p(x)" in fuzzer.explain(naive_log1p, 1e-6).repair.source
    with pytest.raises(AssertionError, match=r"(?s)Repair:.*softplus.*Not verified"):
        fuzzer.assert_accurate(losses.softplus, 100.0)
    assert fuzzer.check(losses.softplus, 100.0).explanation.repair is None


def test_the_verb(cli, tmp_path):
    text = "import jax.numpy as jnp\n\ndef f(x):\n    return jnp.log(1 + x)\n"
    (tmp_path / "<b>own.py").write_text(text)
    ran = cli("repair", "<b>own.py:f", "--arg", "f32[] in 0..1", "--page", "f.html", "--json")
    assert ran.status == 0 and "log1p" in ran.json["repair"]["source"] and len(ran.json["repair"]["slowdown"]) == 2
    page = (tmp_path / "f.html").read_text()
    assert page.count("<svg") == 4 and "<b>own" not in page and (tmp_path / "<b>own.py").read_text() == text
    healthy = cli("repair", "<b>own.py:f", "--arg", "f32[] in 1..2")
    assert healthy.status == 0 and healthy.out.startswith("nothing to repair")


@pytest.mark.parametrize(
    ("words", "error"),
    [
        (["jax.nn:gelu"], "--arg"),
        (["jnp.linalg.norm"], "--arg"),
        (["jnp.sinc", "--save"], "needs an ID"),
        (["jnp.sinc", "--page", "x.png"], ".html"),
        (["3fa9", "--arg", "f32[]"], "a finding says"),
    ],
)
def test_bad_usage(cli, words, error):
    ran = cli("repair", *words)
    assert ran.status == 2 and error in ran.err


def test_a_finding_gets_a_repair_and_its_draft_shows_it(cli, tmp_path):
    path = Corpus(CORPUS).find("9dc0c9").path
    (folder := tmp_path / "corpus" / path.parent.name).mkdir(parents=True)
    stored = json.loads(Path(shutil.copy(path, folder)).read_text())
    (folder / path.name).write_text(json.dumps({key: value for key, value in stored.items() if key != "repair"}))
    assert "@expm1.defjvp" in cli("report", "9dc0c9").out
    assert cli("repair", "9dc0c9", "--save").status == 0
    assert "@expm1.defjvp" in cli("show", "9dc0c9", "--json").json["repair"]["source"]


def test_the_corpus_has_20_repairs():
    repairs = [saved.finding.repair for saved in Corpus(CORPUS).load() if saved.finding.repair]
    assert len(repairs) >= 20
    assert all(compile(each.source, "repair", "exec") and "Verified" in each.note for each in repairs)
