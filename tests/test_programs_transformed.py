"""Composed programs under derivatives, in complex dtypes and with other feeds; their aim, and their guilty pass."""

from collections import Counter
from dataclasses import replace
from random import Random

import jax
import numpy as np
import pytest

from fuzzer.checking.checker import Checker
from fuzzer.composing.draft import Draft
from fuzzer.composing.forms import ops_of
from fuzzer.composing.growing import Outline, draw_program
from fuzzer.composing.identities import IDENTITIES
from fuzzer.composing.syntax import Body
from fuzzer.diagnosis.compiler_faults import cause_in_the_compiler
from fuzzer.execution.optimised import optimiser_traits
from fuzzer.execution.staging import staged
from fuzzer.execution.text import definition_lines
from fuzzer.findings.corpus import Corpus
from fuzzer.findings.known import PACKAGED
from fuzzer.model import Case, Layer, Outcome
from fuzzer.model.cells import Cell, Draw
from fuzzer.search.explorer import explore
from fuzzer.search.shrinking import Shrinker
from fuzzer.search.visits import Visit
from fuzzer.targets import generated
from fuzzer.targets.generated import PROGRAMS
from tests.test_programs import statement

X = np.float32([0.5, -1.25, 2])
JIT, VJP = Layer("jit"), Layer("vjp")
# In reverse mode only, a flip has the wrong sign.
WRONG_GRADIENT = """
@jax.custom_vjp
def mark(x): return x
mark.defvjp(lambda x: (x, None), lambda _, g: (-g,))
flip = jnp.flip
jnp.flip = lambda x, axis: mark(flip(x, axis))
"""


def case_of(steps, layers, **inputs):
    return generated.case_of(Draft(Body((), tuple(steps), (steps[-1].name,)), inputs), layers)


def drawn(dtype, seed, stack=None, tried=frozenset()):
    return PROGRAMS.draw(Draw(Cell(dtype, stack=stack), seed, tried=tried))


def test_every_transform_and_feed_is_drawn_and_control_flow_is_differentiated():
    calls, differentiated, has_nested_vmaps = set(), set(), False
    for each in (each for seed in range(14) for each in drawn("float32", seed)):
        layers, block = each.program.layers, generated.draft_of(Case(each.program, each.inputs[0])).block
        calls |= {name for layer in layers for name in (layer.name, *layer.feeds)}
        differentiated |= {step.form for step in ops_of(block) if layers[:-1]}
        inner = (step.form for outer in ops_of(block) if outer.form == "vmap" for step in ops_of(outer.blocks[0]))
        has_nested_vmaps |= "vmap" in inner
    assert calls >= {"grad", "jvp", "vjp", "hessian", "checkpoint", "constant", "donated"}
    assert differentiated >= {"scan", "cond", "while", "vmap"}
    assert has_nested_vmaps


@pytest.mark.newest
@pytest.mark.parametrize(
    ("dtype", "stack"),
    [
        ("float32", ("checkpoint", "vjp", "jit")),
        ("float32", ("hessian", "jit")),
        ("float16", ("jvp", "jit")),
        ("complex64", ("jit",)),
        ("complex128", ("vjp", "jit")),
    ],
)
def test_jax_agrees_with_the_reference_and_a_spoiled_result_does_not(checker, dtype, stack):
    verdicts = Counter()
    for each, _ in zip(drawn(dtype, 0, stack), range(8), strict=False):
        case = Case(each.program, each.inputs[0])
        outputs = checker.run(case).outputs
        wrong = [~y if y.dtype.kind in "biu" else (y * -3 - 1).astype(y.dtype) for y in outputs]
        verdicts[tuple(checker.judge_outputs(case, ys)[0].verdict for ys in (outputs, wrong))] += 1
    assert {healthy for healthy, _ in verdicts} <= {"pass", "ill-posed"}
    assert verdicts["pass", "fail"] >= 6


@pytest.mark.parametrize(
    ("steps", "layers", "undefined", "defined"),
    [
        ([("abs", "x0"), ("sign", "x0"), ("multiply", "t0", "t1")], (VJP, JIT), np.float32([0]), np.float32([0.3])),
        ([("divide", 0.001, "x0"), ("negative", "t0")], (VJP, JIT), np.float16([0.002]), np.float16([0.3])),
        ([("negative", "x0"), ("sqrt", "t0")], (JIT,), np.complex64([2]), np.complex64([2 + 1j])),
        ([("add", "x0", "x0"), ("imag", "t0")], (JIT,), np.complex64([3e38j]), np.complex64([3e5j])),
        ([("multiply", "x0", "x0"), ("rsqrt", "t0")], (JIT,), np.complex64([2e-19 + 1e-19j]), np.complex64([2 + 1j])),
    ],
    ids=["a kink", "a rule that overflows", "a branch cut", "an imaginary overflow", "a flushed part of a product"],
)
def test_anything_may_come_where_there_is_no_answer_and_nowhere_else(checker, steps, layers, undefined, defined):
    def verdicts(x):
        case = case_of([statement(f"t{k}", *step) for k, step in enumerate(steps)], layers, x0=x)
        (y,) = checker.run(case).outputs
        return [checker.judge_outputs(case, [got])[0].verdict for got in (y, -y - 7)]

    assert (verdicts(undefined), verdicts(defined)) == (["ill-posed"] * 2, ["pass", "fail"])


def test_ties_that_the_chain_rule_splits_are_no_wrong_rule(checker):
    steps = [statement("t0", "cummax", "x0", axis=0), statement("t1", "min", "t0", axis=(0,))]
    case = case_of(steps, (VJP, JIT), x0=np.float32([[0, 1], [1, 1]]))
    assert checker.check(case).counts == {"pass": 2, "ill-posed": 2}
    tied = case_of([statement("t0", "sort", "x0", axis=1)], (VJP, JIT), x0=np.ones((200, 3), np.float32))
    assert checker.check(tied).verdict == "ill-posed"


def test_a_wrong_gradient_is_shrunk_to_its_step_and_keeps_its_derivative(plant):
    plant(WRONG_GRADIENT)
    steps = [statement("t0", "multiply", "x0", "x1"), statement("t1", "flip", "t0", axis=0)]
    layers = (Layer("checkpoint"), Layer("vjp", 1), Layer("jit", feeds=("constant", "argument")))
    case = case_of([*steps, statement("t2", "tanh", "t1")], layers, x0=X, x1=X / 3)
    with Checker() as checker:
        shrinker = Shrinker(checker, case, checker.check(case))
        shrinker.isolate()
        shrinker.finish()
    finding = shrinker.finding()
    assert (finding.transform, finding.signature.needs, finding.order, finding.size) == ("jit(grad)", ("flip",), 1, 1)


class Overwriting(Checker):
    """As a compiler would that writes into a donated buffer before it has read all of it."""

    def run(self, case, timeout=None):
        outcome = super().run(case, timeout)
        is_donated = "donate_argnums" in "".join(definition_lines(staged(case.program)))
        return Outcome([y + 1 for y in outcome.outputs]) if is_donated and not outcome.problem else outcome


def test_a_fault_that_needs_a_donated_buffer_says_so(checker):
    steps = [statement("t0", "flip", "x1", axis=0), statement("t1", "add", "t0", "x0")]
    case = case_of(steps, (Layer("jit", feeds=("constant", "donated")),), x0=X, x1=X / 3)
    assert checker.check(case).verdict == "pass"
    spoiling = Overwriting(checker.runners, checker.timeout)
    shrinker = Shrinker(spoiling, case, spoiling.check(case))
    shrinker.isolate()
    assert "donated" in shrinker.signature.needs and "constant" not in shrinker.signature.needs


def test_switches_reach_the_jit_that_has_the_feeds():
    case = case_of([statement("t0", "add", "x0", "x1")], (Layer("jit", feeds=("constant", "donated")),), x0=X, x1=X)
    (line,) = definition_lines(staged(replace(case.program, compiler_options=(("option", 1),))))[-1:]
    assert (line.count("jax.jit"), "compiler_options={'option': 1}, donate_argnums=(0,)" in line) == (1, True)


def test_each_identity_can_be_grown():
    def is_grown(words):
        programs = (
            draw_program(Random(seed), "float32", outline=Outline(words), most_elements=200) for seed in range(12)
        )
        return any(len(each.outline.words) >= len(words) and each.outline.words[0] != "" for each in programs)

    assert [words for words in IDENTITIES if not is_grown(words)] == []


@pytest.mark.newest
def test_the_traits_show_a_rewrite_and_a_fusion(checker):
    steps = [statement("t0", "exp", "x0"), statement("t1", "divide", "t0", 3.0), statement("t2", "sin", "t1")]
    case = case_of([*steps, statement("t3", "multiply", "t2", "x0")], (JIT,), x0=X)
    traits = [optimiser_traits(checker.runners[name], case, 60) for name in ("cpu", "cpu-no-algsimp")]
    assert {"without divide(exponential) in f32", "kLoop multiply(sine)"} <= traits[0]
    assert "without divide(exponential)" not in traits[1]


def test_a_program_is_kept_only_for_new_ground_and_is_then_varied(checker):
    visit = Visit(PROGRAMS, Cell("float32", stack=("jit",)), 0, families=("integers",), most_cases=3)
    seen = explore(checker, visit).seen
    traits = frozenset(each for each in seen if isinstance(each, str))
    assert any(isinstance(each, Outline) for each in seen)
    assert not any(isinstance(each, Outline) for each in explore(checker, replace(visit, seen=traits)).seen)
    rare = Outline(("flip", "order", "flip", "order"), (7, 5))
    shapes = [[each.keepsake.shape for each in drawn("float32", 0, ("jit",), tried)] for tried in ({rare}, set())]
    assert (rare.shape in shapes[0], rare.shape in shapes[1]) == (True, False)


@pytest.mark.skipif(jax.__version__ != "0.10.2", reason="these faults were recorded on JAX 0.10.2")
@pytest.mark.parametrize(
    ("reference", "cause"),
    [
        ("1f68e4", "miscompilation in XLA's simplify-while-loops pass"),
        ("8daf15", "miscompilation of `dynamic_slice` in XLA's algsimp pass"),
    ],
)
def test_the_guilty_pass_names_the_cause(checker, reference, cause):
    assert cause_in_the_compiler(checker, Corpus(PACKAGED).find(reference).finding, 600) == cause


@pytest.mark.parametrize(
    ("steps", "layers", "inputs", "rounded", "wrong"),
    [
        ([("exp", "x0"), ("power", "t0", "x1")], (JIT,), [8e-17, 3e16], 1, 5),
        ([("subtract", "x0", 1.0), ("maximum", "t0", -1.0)], (VJP, JIT), [9e-26], 0.5, 3),
    ],
    ids=["a base that rounds to 1", "a tie that rounding makes"],
)
def test_what_rounding_each_step_gives_is_no_fault_and_nothing_else_is_excused(
    checker, steps, layers, inputs, rounded, wrong
):
    inputs = {f"x{k}": np.float32([x]) for k, x in enumerate(inputs)}
    case = case_of([statement(f"t{k}", *step) for k, step in enumerate(steps)], layers, **inputs)
    verdicts = [checker.judge_outputs(case, [np.float32([y])])[0].verdict for y in (rounded, wrong)]
    assert verdicts == ["ill-posed", "fail"]


def test_a_rule_below_the_range_of_float64_is_not_called_wrong(checker):
    def verdict(x):
        case = case_of([statement("t0", "reciprocal", "x0")], (VJP, JIT), x0=np.complex128([x + 1j]))
        return checker.judge_outputs(case, [np.complex128([0])])[0].verdict

    assert (verdict(2e154) in ("documented", "ill-posed"), verdict(2e100)) == (True, "fail")


@pytest.mark.parametrize(("largest", "verdicts"), [(3, ["pass", "fail"]), (9e18, ["unchecked", "unchecked"])])
def test_a_step_that_suits_a_huge_entry_is_no_reference_for_a_small_one(checker, largest, verdicts):
    x = np.zeros(480, np.float32)
    x[-1] = largest
    layers = (Layer("grad", 0, 0), Layer("jvp"), JIT)
    case = case_of([statement("t0", "logaddexp", "x0", "x1")], layers, x0=x, x1=np.full(480, 0.5, np.float32))
    (healthy,) = checker.run(case).outputs
    assert [checker.judge_outputs(case, [got])[0].verdict for got in (healthy, 0 * healthy)] == verdicts
