"""Composed programs that are split over devices, and the ways in which XLA fails on them."""

import subprocess
import sys

import numpy as np
import pytest

from fuzzer.checking.checker import Checker
from fuzzer.composing.forms import ops_of
from fuzzer.diagnosis.compiler_faults import cause_in_the_compiler
from fuzzer.execution.optimised import optimiser_traits
from fuzzer.findings.diagnosing import diagnosed
from fuzzer.jax_internals import failed_check
from fuzzer.model import Case, Kind, Layer, Outcome
from fuzzer.model.cells import Cell, Draw
from fuzzer.reports.snippet import snippet
from fuzzer.search.shrinking import Shrinker
from fuzzer.targets import generated
from fuzzer.targets.generated import PARTITIONER, PROGRAMS, UNEVEN
from tests.test_programs import case_of, statement

X = np.arange(1, 9, dtype=np.float32)
SPLIT = statement("t0", "shard", "x0", over=(("i", "j"),))
FLIP = statement("t1", "flip", "t0", axis=0)
VERIFIER = "INTERNAL: during context [hlo verifier]: Expected instruction to have shape equal to f16[3]"


def forms_in(case):
    return [step.form for step in ops_of(generated.draft_of(case).block)]


def shrunk(checker, case):
    shrinker = Shrinker(checker, case, checker.check(case))
    shrinker.isolate()
    shrinker.finish()
    return shrinker.finding()


class Failing(Checker):
    """`fault(case)` is the outcome of a call, or None for JAX's own."""

    def __init__(self, checker, fault):
        super().__init__(checker.runners, checker.timeout)
        self._fault = fault

    def run(self, case, timeout=None):
        return self._fault(case) or super().run(case, timeout)


def wrong_when_split_and_flipped(checker):
    def fault(case):
        is_hit = {"shard", "flip"} <= set(forms_in(case))
        return Outcome([y + 1 for y in checker.run(case).outputs]) if is_hit else None

    return Failing(checker, fault)


def aborting(condition):
    return Outcome(problem=Kind.CRASH, message=f"the process ended after printing: Check failed: {condition} (1 vs. 0)")


def test_programs_are_split_only_under_jit_and_for_xla():
    def count(stack, **options):
        drawn = PROGRAMS.draw(Draw(Cell("float32", stack=stack), 0, **options))
        return sum("shard" in forms_in(Case(each.program, each.inputs[0])) for each in drawn)

    assert count(("jit",)) >= 3
    assert count(()) == count(("jit",), may_shard=False) == 0


@pytest.mark.newest
def test_a_split_program_reaches_the_partitioner_and_is_judged(checker):
    case = case_of(SPLIT, FLIP, x0=X)
    assert "made collective-permute" in optimiser_traits(checker.runners["cpu"], case, 60)
    spoiled = np.where(X == 4, 0, X)[::-1]
    assert (checker.check(case).verdict, checker.judge_outputs(case, [spoiled])[0].verdict) == ("pass", "fail")


@pytest.mark.parametrize("over", [(("i", "i"),), (("k",),), (("i",), ())])
def test_a_split_that_the_mesh_lacks_is_refused(over):
    with pytest.raises(ValueError, match="axis of the mesh"):
        forms_in(case_of(statement("t0", "shard", "x0", over=over), x0=X))


def test_a_fault_of_the_partitioner_is_shrunk_to_an_even_split_and_named(checker):
    failing = wrong_when_split_and_flipped(checker)
    steps = (SPLIT, statement("t1", "multiply", "t0", 3.0), statement("t2", "flip", "t1", axis=0))
    finding = shrunk(failing, case_of(*steps, x0=X))
    assert cause_in_the_compiler(failing, finding, 60) == f"miscompilation of `flip` in {PARTITIONER}"
    assert (forms_in(finding.smallest.case), finding.size) == (["shard", "flip"], 2)


def test_axes_of_length_one_go_with_their_settings(checker):
    steps = (
        statement("t0", "shard", "x0", over=((), ("j",), ())),
        statement("t1", "flip", "t0", axis=1),
    )
    finding = shrunk(wrong_when_split_and_flipped(checker), case_of(*steps, x0=X.reshape(1, 4, 2)))
    settings = [step.options for step in generated.draft_of(finding.smallest.case).block.steps]
    assert (finding.smallest.case.inputs[0].shape, settings) == ((2,), [{"over": (("j",),)}, {"axis": 0}])


def test_an_uneven_split_is_told_from_an_even_one(checker):
    def rated(x):
        case = case_of(SPLIT, FLIP, x0=x)
        finding = diagnosed(checker, Shrinker(checker, case, checker.judge_outputs(case, [x])[0]).finding())
        return finding.signature.needs, finding.severity

    assert rated(X) == (("flip", PARTITIONER), "high")
    assert rated(X[:6]) == (("flip", UNEVEN, PARTITIONER), "medium")


def test_a_step_that_only_passes_a_split_on_is_taken_out(checker):
    widened = statement("t1", "broadcast", "t0", shape=(8, 2), dimensions=(0,))
    case = case_of(SPLIT, widened, statement("t2", "flip", "t1", axis=1), x0=X)
    finding = shrunk(wrong_when_split_and_flipped(checker), case)
    assert forms_in(finding.smallest.case) == ["shard", "flip"]


def test_the_snippet_of_a_split_program_makes_its_own_devices(checker):
    case = case_of(SPLIT, FLIP, x0=X)
    spoiling = Failing(checker, lambda each: Outcome([y + 1 for y in checker.run(each).outputs]))
    text = snippet(Shrinker(spoiling, case, spoiling.check(case)).finding())
    text = text.replace("raise SystemExit", "print(mesh.size); raise SystemExit")
    done = subprocess.run([sys.executable, "-c", text], capture_output=True, text=True, env={}, check=False)
    assert (done.returncode, done.stdout.split()[-1]) == (0, "4")


def test_a_crash_is_known_by_its_assertion_and_is_not_shrunk_into_another(checker):
    def fault(case):
        return aborting("IsTiled()" if "flip" in forms_in(case) else "rank > 0")

    failing = Failing(checker, fault)
    finding = shrunk(failing, case_of(SPLIT, FLIP, statement("t2", "cumsum", "t1", axis=0), x0=X))
    assert (finding.signature.needs, forms_in(finding.smallest.case)) == (("IsTiled()",), ["flip"])
    assert cause_in_the_compiler(failing, finding, 60) == "XLA's assertion `IsTiled()` fails"


def test_a_crash_that_needs_no_split_is_not_the_partitioners_however_long_the_program(checker):
    failing = Failing(checker, lambda _: Outcome(problem=Kind.CRASH, message="the process ended with signal SIGSEGV"))
    steps = [SPLIT, *(statement(f"t{k + 1}", "flip", f"t{k}", axis=0) for k in range(7))]
    shrinker = Shrinker(failing, case := case_of(*steps, x0=X), failing.check(case))
    shrinker.isolate()
    assert shrinker.signature.needs == ("flip",)


def test_an_assertion_that_only_passes_an_error_on_names_no_place():
    assert failed_check("Check failed: size % count == 0 (1 vs. 0)") == "size % count == 0"
    assert failed_check("Check failed: computation->Accept(this) is OK (INTERNAL: RET_CHECK failure") == ""


def test_a_program_that_xla_has_made_malformed_fails_and_one_that_it_refuses_does_not(checker):
    def verdict(message):
        raising = Failing(checker, lambda _: Outcome.of_error("JaxRuntimeError", message))
        return raising.check(case_of(SPLIT, FLIP, x0=X)).verdict

    assert (verdict(VERIFIER), verdict("UNIMPLEMENTED: unsupported element type")) == ("fail", "unchecked")


def test_an_error_under_a_derivative_counts_though_only_jit_takes_the_plain_call(checker):
    plain = case_of(SPLIT, FLIP, x0=X[:3])
    case = generated.case_of(generated.draft_of(plain), (Layer("vjp"), Layer("jit")))
    raising = Failing(checker, lambda each: each is case and Outcome.of_error("TypeError", "a broken rule"))
    assert checker.run(plain.changed(layers=())).problem
    assert raising.check(case).kind is Kind.ERROR
