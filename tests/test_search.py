"""Where the search looks, and in which order."""

from collections import Counter
from dataclasses import replace

import numpy as np
import pytest

from fuzzer.campaign.backlog import Backlog
from fuzzer.campaign.schedule import Schedule
from fuzzer.campaign.settings import Settings
from fuzzer.checking.checker import Checker
from fuzzer.drawing.choosing import draw_one
from fuzzer.findings.corpus import Corpus
from fuzzer.model import Kind, Result, Severity, Verdict
from fuzzer.model.cells import Cell, Draw, Explored
from fuzzer.search.explorer import explore
from fuzzer.search.shrinking import signature_of
from fuzzer.search.visits import Lead, Report, Visit
from fuzzer.targets.catalogued import catalogued, select_catalogued
from fuzzer.targets.generated import PROGRAMS
from tests.calls import case_of
from tests.test_nights import SPOILED_EXP
from tests.test_planted_faults import fuzz

SOME = select_catalogued(["jnp.exp", "jnp.sin", "jnp.sum"])


def schedule_of(targets, explored=None, **settings):
    return Schedule(targets, Settings(targets, 0, **settings), explored)


def turns(schedule, count, backends=("cpu",)):
    return [schedule.next_visit(backends) for _ in range(count)]


def test_every_op_gets_its_value_and_then_its_gradient_before_any_gets_more():
    ops = select_catalogued([])
    schedule = schedule_of(ops)
    values, seconds = turns(schedule, len(ops)), turns(schedule, len(ops))
    assert {visit.target for visit in values} == {visit.target for visit in seconds} == {*ops}
    assert all(visit.is_opening and visit.cell.order == 0 for visit in values)
    assert {visit.cell.key for visit in seconds if visit.target in SOME} == {"float32/1"}


def test_composed_programs_get_a_share_of_the_default_campaign():
    schedule = schedule_of([*select_catalogued(["jax.nn.*", "jax.lax.*"]), PROGRAMS])
    visits = Counter(visit.target.name for visit in turns(schedule, 3000))
    assert 0.1 < visits["programs"] / 3000 < 0.25


def test_a_slow_op_sits_turns_out_and_so_does_one_that_earlier_nights_explored():
    schedule = schedule_of(SOME, {"jax.numpy.sum": Explored(visits=50, turns=50)})
    schedule.learn(Visit(catalogued("jnp.sin"), Cell("float32"), 0), Report(set(), seconds=6))
    visits = Counter(visit.target.name for visit in turns(schedule, 12))
    assert visits["jax.numpy.exp"] > visits["jax.numpy.sin"] > visits["jax.numpy.sum"]


def test_the_ledger_says_what_was_never_tried_and_the_next_night_takes_that_up():
    exp = [catalogued("jnp.exp")]
    first = schedule_of(exp, dtypes=("float16",))
    every = set(first.never_tried()["jax.numpy.exp"])
    assert {f"float16/{order}/{mode}/cpu" for order in (0, 1) for mode in ("eager", "jit", "vmap")} < every
    had = {entry for visit in turns(first, 3) for entry in visit.cell.entries(["cpu"])}
    assert (len(had), set(first.never_tried()["jax.numpy.exp"])) == (3, every - had)

    second = schedule_of(exp, first.explored, dtypes=("float16",))
    later = [entry for visit in turns(second, 30) for entry in visit.cell.entries(["cpu"])]
    assert (set(later[: len(every - had)]), second.never_tried()) == (every - had, {})
    # Once all have been tried, the oldest come round again.
    assert set(later[len(every - had) :][:3]) == had
    elsewhere = schedule_of(exp, second.explored, dtypes=("float16",), backends=("cpu", "gpu"))
    assert set(elsewhere.never_tried()["jax.numpy.exp"]) == {entry.replace("cpu", "gpu") for entry in every}


def test_a_visit_that_was_cut_off_has_tried_nothing():
    schedule = schedule_of([catalogued("jnp.exp")])
    before, (visit,) = schedule.never_tried(), turns(schedule, 1)
    assert schedule.never_tried() != before
    schedule.learn(visit, Report(set()))
    assert schedule.never_tried() == before


def test_a_wide_run_counts_its_targets_and_examples_and_keeps_what_it_compiled(cli, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    with Checker(timeout=120) as checker:
        visit = Visit(catalogued("jnp.sum"), Cell("float32", plain=True, mode="jit"), 0, is_quick=True)
        assert explore(checker, visit).tally.examples >= 1
        kept = set((tmp_path / "cache").rglob("*-cache"))
        # Only what every campaign compiles is kept, so the folder does not grow without end.
        assert explore(checker, replace(visit, number=5, seed=7)).tally.programs == 1
        assert set((tmp_path / "cache").rglob("*-cache")) == kept != set()
    ran = cli("run", "jnp.exp", "jnp.linalg.det", "--dtype", "float16", "--cases", 2, "--workers", 0, "--json").json
    assert (ran["targets"]["total"], ran["targets"]["reached"]) == (2, 1)
    assert [each["name"] for each in ran["targets"]["skipped"]] == ["jax.numpy.linalg.det"]
    assert ran["examples"] == ran["values"] > 1000


def test_few_drawn_calls_are_empty_or_trivial():
    matmul, cell = catalogued("jnp.matmul"), Cell("float32", stack=())
    programs = [draw_one(matmul, Draw(cell, seed, is_quick=True)).program for seed in range(40)]
    assert sum(any(0 in spec.shape for spec in program.inputs) for program in programs) <= 4


@pytest.mark.parametrize(
    ("error", "low", "high"),
    [
        ("0.01 * ((x > 51.731) & (x < 51.7312))", 51.731, 51.7312),
        # No comparison gives this one away. Only its flanks are wide enough to be met, and they pass.
        ("1e-4 / (1 + jnp.sqrt(abs(x - 0.6180339) * 1e5))", 0.61, 0.63),
    ],
    ids=["at a branch point", "by climbing"],
)
def test_a_narrow_fault_is_found(cli, plant, tmp_path, error, low, high):
    plant(f"cbrt = jnp.cbrt\njnp.cbrt = lambda x: cbrt(x) * (1 + {error})")
    assert fuzz(cli, "jnp.cbrt", cases=24).status == 1
    (saved,) = Corpus(tmp_path / "corpus").load()
    assert low <= saved.finding.inputs[0] <= high


def test_a_quick_visit_puts_a_failure_off_and_a_known_one_is_not_shrunk_again(plant):
    plant(SPOILED_EXP)
    visit = Visit(catalogued("jnp.exp"), Cell("float32", plain=True), 0, families=("unit",), number=2)
    with Checker() as checker:
        quick = explore(checker, replace(visit, is_quick=True))
        assert (quick.findings, quick.postponed[0].is_familiar) == ([], False)
        finding, *_ = explore(checker, replace(visit, given=(quick.postponed[0].case,))).findings
        again = explore(checker, replace(visit, is_quick=True, seed=1, known=(finding,)))
        assert (finding.size, again.findings, again.met) == (1, [], {finding.id})
        assert all(lead.is_familiar for lead in again.postponed)
        # The same failure in a dtype that the finding lacks is news.
        other = explore(checker, replace(visit, cell=Cell("float64", plain=True), is_quick=True, known=(finding,)))
        assert (other.met, bool(other.postponed)) == (set(), True)


def test_what_was_put_off_waits_for_every_first_visit_and_then_gets_only_a_share():
    ops = select_catalogued(["jax.nn.*", "jax.lax.*"])
    schedule, backlog = schedule_of(ops), Backlog(is_wide=True)
    leads = [
        Lead("familiar", Severity.HIGH, True),
        Lead("slow"),
        Lead("low", Severity.LOW),
        Lead("high", Severity.HIGH),
    ]
    backlog.note(Visit(ops[0], Cell("float32"), 0), Report(set(), postponed=leads, seconds=10))
    assert backlog.take(schedule, is_late=True) is None
    turns(schedule, len(ops))
    backlog.note(first := backlog.take(schedule, is_late=False), Report(set(), seconds=60))
    turns(schedule, len(ops))
    assert (first.given, backlog.take(schedule, is_late=False)) == (("high",), None)
    late = [backlog.take(schedule, is_late=True) for _ in range(3)]
    assert [visit and visit.given[0] for visit in late] == ["low", "slow", None]
    assert backlog.ops(familiar=True) == [ops[0].name]


def test_a_low_failure_that_is_ready_to_store_waits_for_the_first_gradients():
    ops = select_catalogued(["jax.nn.*", "jax.lax.*"])
    schedule, backlog = schedule_of(ops), Backlog(is_wide=True)
    for op, severity in zip(ops, (Severity.LOW, Severity.MEDIUM), strict=False):
        lead = Lead(str(severity), severity, unshrunk="a finding")
        backlog.note(Visit(op, Cell("float32"), 0), Report(set(), postponed=[lead]))
    turns(schedule, len(ops))
    assert backlog.take(schedule, is_late=True).given == ("medium",)
    assert backlog.take(schedule, is_late=True) is None
    turns(schedule, len(ops))
    assert backlog.take(schedule, is_late=True).given == ("low",)


def test_leaving_the_range_is_one_cause_whatever_the_sign_or_the_symptom():
    def signature(kind, x, **placement):
        case = case_of("jax.scipy.stats.norm.sf", [np.float32(x)], placement, dtype="float32")
        return signature_of(case, Result(Verdict.FAIL, kind=kind))

    overflow = signature(Kind.NONFINITE, 1e38, loc=-3e38)
    assert overflow == signature(Kind.INACCURATE, -1e38, loc=3e38, scale=3e38)
    assert overflow != signature(Kind.NONFINITE, 3e-38, loc=2e-38)
    assert signature(Kind.NONFINITE, 2) != signature(Kind.INACCURATE, 2)
