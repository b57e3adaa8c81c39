"""Where the search looks, and in which order."""

from collections import Counter

import numpy as np
import pytest

from fuzzer.campaign.backlog import Backlog
from fuzzer.campaign.schedule import Schedule
from fuzzer.checking.checker import Checker
from fuzzer.findings.corpus import Corpus
from fuzzer.model import Kind, Result, Verdict
from fuzzer.model.cells import Cell, Explored
from fuzzer.search.explorer import explore
from fuzzer.search.shrinking import signature_of
from fuzzer.search.visits import Report, Visit
from fuzzer.targets.catalogued import catalogued, select_catalogued
from fuzzer.targets.generated import PROGRAMS
from tests.calls import case_of
from tests.test_nights import SPOILED_EXP
from tests.test_planted_faults import fuzz

SOME = select_catalogued(["jnp.exp", "jnp.sin", "jnp.sum"])


def turns(schedule, count):
    return [(target.name, number, cell) for target, number, cell in (schedule.next_turn() for _ in range(count))]


def test_every_op_gets_its_likeliest_cell_before_any_gets_a_second():
    ops = select_catalogued([])
    first = turns(Schedule(ops, (), (), 0), len(ops))
    assert {name for name, _, _ in first} == {op.name for op in ops}
    assert all(cell.plain and cell.order == 0 for _, _, cell in first)


def test_composed_programs_get_a_share_of_the_default_campaign():
    visits = Counter(name for name, _, _ in turns(Schedule([*select_catalogued([]), PROGRAMS], (), (), 0), 3000))
    assert 0.1 < visits["programs"] / 3000 < 0.25


def test_a_slow_op_sits_turns_out_and_so_does_one_that_earlier_nights_explored():
    schedule = Schedule(SOME, (), (), 0, {"jax.numpy.sum": Explored(visits=50, turns=50)})
    schedule.learn("jax.numpy.sin", Report(set(), seconds=6), timed=True)
    visits = Counter(name for name, _, _ in turns(schedule, 12))
    assert visits["jax.numpy.exp"] > visits["jax.numpy.sin"] > visits["jax.numpy.sum"]


@pytest.mark.newest
def test_branch_points_come_from_the_jaxpr(checker):
    program = case_of("jax.nn.relu6", [1.0], {}, dtype="float32").program
    assert checker.runners.branch_points(program, "cpu") == [6]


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


def test_a_known_finding_is_not_shrunk_again_and_a_slow_one_is_put_off(plant):
    plant(SPOILED_EXP)
    cell, families = Cell("float32", plain=True), ("unit",)
    with Checker() as checker:
        hurried = explore(checker, Visit(catalogued("jnp.exp"), cell, 0, families=families, seconds=600, patience=0))
        assert (hurried.findings, bool(hurried.postponed)) == ([], True)
        finding, *_ = explore(checker, Visit(catalogued("jnp.exp"), cell, 0, given=tuple(hurried.postponed))).findings
        again = explore(
            checker, Visit(catalogued("jnp.exp"), cell, 0, given=(finding.smallest.case,), known=(finding,))
        )
    assert (finding.size, again.findings, again.met) == (1, [], {finding.id})


def test_what_was_put_off_waits_for_every_first_visit_and_then_gets_only_a_share():
    ops = select_catalogued(["jax.nn.*"])
    schedule, backlog = Schedule(ops, (), (), 0), Backlog(len(ops))
    visit = backlog.hurried(Visit(ops[0], Cell("float32"), 0))
    for _ in range(3):
        backlog.note(visit, Report(set(), postponed=[None], seconds=10))
    assert backlog.take(schedule, is_late=False) is None
    turns(schedule, len(ops))
    backlog.note(backlog.take(schedule, is_late=False), Report(set(), seconds=60))
    assert backlog.take(schedule, is_late=False) is None
    assert (backlog.take(schedule, is_late=True).patience, visit.patience < 10) == (np.inf, True)


def test_leaving_the_range_is_one_cause_whatever_the_sign_or_the_symptom():
    def signature(kind, x, **placement):
        case = case_of("jax.scipy.stats.norm.sf", [np.float32(x)], placement, dtype="float32")
        return signature_of(case, Result(Verdict.FAIL, kind=kind))

    overflow = signature(Kind.NONFINITE, 1e38, loc=-3e38)
    assert overflow == signature(Kind.INACCURATE, -1e38, loc=3e38, scale=3e38)
    assert overflow != signature(Kind.NONFINITE, 3e-38, loc=2e-38)
    assert signature(Kind.NONFINITE, 2) != signature(Kind.INACCURATE, 2)
