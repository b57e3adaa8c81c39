"""What a user declares of a function's operands holds in every case, drawn or shrunk."""

import time
from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import fuzzer
from fuzzer.checking.checker import Checker
from fuzzer.drawing.cells import with_stack
from fuzzer.drawing.choosing import draw_one
from fuzzer.drawing.guidance import at_branch_points
from fuzzer.drawing.inputs import inputs_from
from fuzzer.execution.examples import example_inputs
from fuzzer.execution.operand_specs import parse_spec, with_names_resolved
from fuzzer.execution.staging import staged
from fuzzer.findings.confirming import Confirmer
from fuzzer.model import Case, Kind, Result, Verdict
from fuzzer.model.cells import Draw, Explored, Turn
from fuzzer.search.explorer import explore
from fuzzer.search.shrinking import Shrinker
from fuzzer.search.visits import Visit
from fuzzer.targets.function import Function
from strategies import constrained_arrays


def function_of(function, *texts):
    return Function.of("f", function, len(texts), specs=[parse_spec(text) for text in texts])


def visit_to(target, *stack, cases=1, **options):
    return Visit(target, with_stack("float32", stack, plain=True), 0, most_cases=cases, number=9, **options)


@pytest.fixture(scope="module")
def checker():
    with Checker() as checker:
        yield checker


def softplus(x):
    return jnp.log(1 + jnp.exp(x))


@pytest.mark.parametrize(
    ("text", "constraint"),
    [
        *((f"f32[B,K] {word}", "one-hot") for word in ("one-hot", "one_hot", "onehot", "One Hot")),
        ("f32[N,N] positive definite", "positive-definite"),
        ("f32[N,N] correlation-cholesky", "correlation-cholesky"),
        ("p: f32[K] log-simplex", "log-simplex"),
        ("f32[N] in 0.. sorted", "sorted"),
        ("f32[N] sorted in (0,1)", "sorted"),
        ("f32[B, sorted]", None),
    ],
)
def test_spellings(text, constraint):
    assert parse_spec(text).constraint == constraint


def test_a_chain_may_be_written_from_either_side():
    specs = map(parse_spec, ["f32[N] > low < high", "f32[]", "high: f32[] > low"])
    assert [spec.above for spec in with_names_resolved(list(specs), ["x", "low", "top"])] == [1, None, 0]


@pytest.mark.parametrize(
    ("texts", "cause"),
    [
        (["f32[3] simplx"], "Nearest: simplex"),
        (["f32[] simplex"], "needs a last axis"),
        (["f32[N,M] cholesky"], "two last axes of one length"),
        (["i32[3] simplex"], "real floats"),
        (["f32[3] simplex sorted"], "one constraint"),
        (["f32[3] in 2..3 simplex"], "found no simplex"),
        (["f32[] > 0"], "write a range"),
        (["a: f32[]", "f32[] > c"], "unknown operand 'c'"),
        (["a: f32[] > b", "b: f32[] > a"], "circle"),
        (["a: f32[] in 2..3", "f32[] in 0..2 > a"], "no room"),
        (["a: f32[2]", "f32[3] > a"], "do not broadcast"),
        (["a: f32[]", "a: f32[]"], "two operands are called a"),
    ],
)
def test_what_cannot_be_drawn_is_named(texts, cause):
    with pytest.raises(fuzzer.UsageError, match=cause):
        fuzzer.fuzz(lambda *xs: xs[0], *texts, cases=1)


@pytest.mark.parametrize("stack", [(), ("vjp", "vmap"), ("vmap", "vmap")])
def test_drawn_and_aimed_inputs_keep_to_it_under_any_batch(stack):
    texts = ["f32[K=2..3] > low < high", "f32[] in 0..5", "f32[] in -1..1", "f32[K] simplex", "f32[K] one-hot"]
    target = function_of(lambda x, low, high, p, y, n: x * p * y + low + high + n, *texts, "f32[] in 0..5 whole")
    drawn = draw_one(target, Draw(with_stack("float32", stack), 3))
    for number, row in enumerate(drawn.recipes):
        case = Case(drawn.program, inputs_from(drawn.program, row, has_corners=number % 2))
        for each in (case, at_branch_points(case, [0.5, 3], np.random.default_rng(number))):
            for example in range(min(staged(each.program).meaning.split.count, 6)):
                x, low, high, p, y, n, *_ = example_inputs(each, example)
                assert 0 <= low < x.min() <= x.max() < high <= 1 and n in range(6)
                assert p.min() >= 0 and abs(p.sum() - 1) < 1e-6 and y.sum() == y.max() == 1


def test_shrinking_keeps_sizes_and_constraints_and_reaches_plain_values():
    texts = ["f32[] in 100..200", "f32[N=4..6] simplex", "f32[N,N] positive-definite", "f32[2] in 0..1 sorted"]
    (finding,) = fuzzer.fuzz(
        lambda x, p, a, t: softplus(x) + p.sum() + t.sum() + 0 * a[0, 0], *texts, cases=1, transform="eager"
    )
    x, p, a, t = finding.inputs
    assert (x, p.tolist(), a.tolist()) == (100, [0.25] * 4, np.eye(4).tolist()) and 0 <= t[0] < t[1] <= 1


def test_shrinking_keeps_what_all_draws_of_a_strategy_had():
    strategy = constrained_arrays("simplex", "float32", (4,), families=["unit"])
    (finding,) = fuzzer.fuzz(lambda p: softplus(900 * p.max()), strategy, cases=1, transform="eager")
    assert finding.inputs[0].tolist() == [0.25] * 4


def test_the_first_visits_take_the_value_and_each_gradient_but_none_in_a_label():
    texts = ["f32[2]", "f32[2] one-hot", "f32[] in 0..5 whole", "f32[2] simplex"]
    target, taken = function_of(lambda x, y, n, p: x * y * n * p, *texts), []
    for number in range(3):
        cell = target.cell(Turn((), (), Explored(visits=number), 0))
        layer = draw_one(target, Draw(cell, number, earlier_visits=number)).program.layers[0]
        taken.append((layer.name, layer.wrt))
    assert taken == [("vmap", 0), ("vjp", 0), ("vjp", 3)]


def test_a_small_budget_checks_the_gradient_or_says_that_it_did_not(recwarn):
    with pytest.warns(fuzzer.AccuracyWarning, match="no case checked the gradient in y"):
        fuzzer.fuzz(lambda x, y: x * y, (1, 2), (1, 2), cases=2)
    wrong = jax.custom_jvp(lambda x: 2 * x)
    wrong.defjvps(lambda dx, y, x: 3 * dx)
    assert [finding.order for finding in fuzzer.fuzz(wrong, (1, 2), cases=2)] == [1]
    assert not [each for each in recwarn if each.category is fuzzer.AccuracyWarning]


def validated(x):
    """As distributions do: only concrete values are checked."""
    if not isinstance(x, jax.core.Tracer) and x > 80:
        raise ValueError("x is too large")
    return softplus(x)


def test_a_failure_at_an_input_that_the_plain_call_rejects_is_no_finding(checker):
    assert not explore(checker, visit_to(function_of(validated, "f32[] in 100..200"), "jit")).findings
    assert explore(checker, visit_to(function_of(softplus, "f32[] in 100..200"), "jit")).findings
    tally = explore(checker, visit_to(function_of(validated, "f32[] in 100..200"), cases=2)).tally
    assert tally.verdicts == {Verdict.ILL_POSED: 2}


def test_the_rest_of_a_batch_with_a_rejected_member_is_judged(checker):
    eqx = pytest.importorskip("equinox")
    target = function_of(lambda x: 2 * eqx.error_if(x, x < 0, "negative"), "f32[] in -1..1")
    program = draw_one(target, Draw(replace(with_stack("float32", ("vmap",)), batched_elements=2), 0)).program
    report = explore(checker, visit_to(target, "vmap", given=(Case(program, (np.float32([1, -1]),)),)))
    assert (report.findings, report.tally.verdicts) == ([], {Verdict.PASS: 1})


def test_an_error_that_only_a_transform_raises_is_still_a_finding(checker):
    broken = jax.custom_batching.custom_vmap(lambda x: 2 * x)
    broken.def_vmap(lambda *_: int("no batching"))
    (finding,) = explore(checker, visit_to(function_of(broken, "f32[] in 1..2"), "vmap")).findings
    assert finding.kind is Kind.ERROR


@pytest.mark.parametrize(("seconds", "is_flaky"), [(30, False), (float("inf"), True)])
def test_a_shrink_that_is_stopped_for_lack_of_time_is_not_flaky(checker, monkeypatch, seconds, is_flaky):
    def stopped(_):
        later = time.monotonic() + 60
        monkeypatch.setattr(time, "monotonic", lambda: later)
        raise KeyboardInterrupt

    monkeypatch.setattr(Shrinker, "finish", stopped)
    confirmer, found = Confirmer(10), []
    visit = visit_to(function_of(softplus, "f32[] in 100..200"), seconds=seconds)
    explore(checker, visit, lambda finding: found.append(confirmer.confirmed(finding)))
    assert [(each.cut_short, each.flaky) for each in found] == [(True, is_flaky)]


@pytest.mark.parametrize(("verdict", "is_flaky"), [(Verdict.UNCHECKED, False), (Verdict.PASS, True)])
def test_nor_is_one_that_the_oracle_has_no_time_to_confirm(checker, monkeypatch, verdict, is_flaky):
    (finding,) = explore(checker, visit_to(function_of(softplus, "f32[] in 100..200"))).findings
    monkeypatch.setattr(Checker, "check", lambda *_: Result(verdict, got=np.float32(1)))
    assert Confirmer(10).confirmed(finding).flaky is is_flaky
