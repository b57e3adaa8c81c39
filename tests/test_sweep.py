import math
from dataclasses import replace

import mpmath
import numpy as np
import pytest

from fuzzer.cli.targets import target_for
from fuzzer.execution.cases import CallOptions
from fuzzer.model import Kind, Outcome, Severity, Verdict
from fuzzer.sweeping import run
from fuzzer.sweeping.block import sweep_block
from fuzzer.sweeping.intervals import MOST_OF_A_KIND, Interval, merged
from fuzzer.sweeping.plan import Plan
from fuzzer.sweeping.positions import position_of, positions_in, values_at
from fuzzer.sweeping.thinning import sweep_span
from fuzzer.sweeping.totals import Basis, Totals
from strategies.formats import FORMATS, widen

F16, F32 = FORMATS["float16"], FORMATS["float32"]


def plan_for(name, dtype, span=None, transform="eager", output=None, **fields):
    options = CallOptions(transform, output=output, dtype=dtype)
    return Plan(target_for(name, 1), positions_in(span, FORMATS[dtype]), options, **fields)


def swept(checker, target, dtype, span=None, **fields):
    """One block, through the shared judge."""
    plan = plan_for(target, dtype, span, **fields)
    (block,) = plan.blocks()
    return sweep_block(checker, plan, block)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float8_e4m3fn", "float8_e5m2"])
def test_positions_hold_every_bit_pattern_once_and_in_order(dtype):
    fmt = FORMATS[dtype]
    plan = plan_for("jnp.exp", dtype)
    values = np.concatenate([values_at(block, fmt) for block in plan.blocks()])
    assert len(np.unique(values.view(f"u{values.itemsize}"))) == len(values) == 2**fmt.bits
    numbers = widen(values)[~np.isnan(widen(values))]
    assert (numbers[1:] >= numbers[:-1]).all()
    assert widen(values_at(positions_in("-inf..inf", fmt), fmt)).tolist() == numbers.tolist()


def test_narrow_windows_are_found_with_their_exact_ends(cli, plant):
    # The last window lies where float64 underflows too, so that only a sample of its neighbours is judged.
    plant("""
        right = jnp.exp
        def wrong(x):
            y = jnp.where((x >= 3.25) & (x <= 3.5), right(x) * 2, right(x))
            return jnp.where(x == 0.75, jnp.nan, jnp.where(x == -5000, 1, y))
        jnp.exp = wrong
    """)
    ran = cli("sweep", "jnp.exp", "--dtype", "f16", "--json", "--plot", "errors.png")
    found = [
        (each["low"], each["high"], each["failures"], each["kind"], each["severity"]) for each in ran.json["intervals"]
    ]
    assert found == [
        (-5000, -5000, 1, "inaccurate", "medium"),
        (0.75, 0.75, 1, "nonfinite", "high"),
        (3.25, 3.5, 129, "inaccurate", "high"),
    ]
    assert (ran.status, ran.json["failures"], ran.json["values"], ran.json["max_ulp"]) == (1, 131, 2**16, "inf")
    with open("errors.png", "rb") as picture:
        assert picture.read(4) == b"\x89PNG"


def test_a_healthy_op_passes_and_its_maxima_agree_with_plain_mpmath(checker):
    totals = swept(checker, "jnp.tanh", "float32", "4..4.001")
    plan = plan_for("jnp.tanh", "float32", "4..4.001")
    case = plan.case(plan.positions)
    ulps, ratios = [], []
    with mpmath.workprec(100):
        for x, got in zip(case.inputs[0].tolist(), checker.run(case).outputs[0].tolist(), strict=True):
            exact = mpmath.tanh(x)
            ulps.append(float(abs(got - exact) * 2**24))
            ratios.append(float(abs(got - exact) * 2**24 / (exact + x * mpmath.sech(x) ** 2)))
    assert totals.count("pass") == totals.measured == len(ulps) > 2000
    assert not totals.intervals
    for name, errors in (("ulp", ulps), ("ratio", ratios)):
        assert totals.peaks[name].size == pytest.approx(max(errors), rel=1e-6)
        assert totals.peaks[name].position == plan.positions[np.argmax(errors)]


def test_a_sample_fails_the_same_derivatives_as_judging_each_one(checker):
    sampled, each = (swept(checker, "jnp.tanh", "bfloat16", "3..5", transform="grad", samples=n) for n in (2, 500))
    assert sampled.counts["fail", Basis.SAMPLE] and not each.counts["fail", Basis.SAMPLE]
    ends = [[(i.first, i.last, i.failing, i.severity) for i in totals.intervals] for totals in (sampled, each)]
    assert ends[0] == ends[1] != []


def test_what_float64_cannot_vouch_for_is_unchecked_and_never_passed(checker, monkeypatch):
    # Differences of the cosine see nothing here, though its derivative, -x, is a normal number.
    monkeypatch.setattr(Plan, "one_by_one", 40)
    totals = swept(checker, "jnp.cos", "float32", "1e-20..1.001e-20", transform="grad", samples=2)
    assert totals.count("pass") == totals.counts["pass", Basis.MPMATH] < 10
    assert totals.count("unchecked") == totals.swept - totals.count("pass") > 10_000


def test_a_formula_fails_where_float64_loses_it_too(cli, tmp_path):
    (tmp_path / "versine.py").write_text("import jax.numpy as jnp\ndef f(x, scale): return scale * (1 - jnp.cos(x))")
    ran = cli("sweep", "versine.py:f", "--kw", "scale=2", "--range", "1e-10..1.001e-10", "--json")
    (interval,) = ran.json["intervals"]
    assert ran.json["failures"] == ran.json["inputs"] == interval["inputs"] > 10_000
    assert (interval["severity"], ran.status) == ("low", 0)


def test_a_nan_for_each_of_a_million_nans_is_checked(checker):
    plan = plan_for("jnp.exp", "float32")
    totals = sweep_span(checker, plan, plan.blocks()[1:3])
    assert totals.count("pass") == totals.swept == 2**20


def test_a_wrong_dtype_is_as_severe_as_at_an_ordinary_input(checker, monkeypatch):
    run_case = checker.run
    monkeypatch.setattr(checker, "run", lambda case, timeout=None: Outcome([widen(run_case(case).outputs[0])]))
    plan = plan_for("jnp.exp", "float16")
    totals = sweep_block(checker, plan, plan.blocks()[0])
    assert [(each.kind, each.severity) for each in totals.intervals] == [("wrong-type", "high")]
    assert totals.halted and not totals.count("pass")


def test_ctrl_c_reports_the_blocks_that_are_complete(cli, monkeypatch, checker):
    sweep_span = run.sweep_span

    def interrupted_at_zero(_, plan, blocks):
        if blocks[0].start == position_of(0.0, F16):
            raise KeyboardInterrupt
        return sweep_span(checker, plan, blocks)

    monkeypatch.setattr(run, "sweep_span", interrupted_at_zero)
    ran = cli("sweep", "jnp.exp", "--dtype", "f16", "--range", "-1..1")
    assert ran.status == 130
    assert "Interrupted after 15,361 of 30,722 inputs" in ran.out
    assert "up to -0.0" in ran.out


def test_frayed_edges_merge_and_distant_windows_stay_apart():
    def run_of(first, last, severity=Severity.LOW):
        return Interval(first, last, Kind.INACCURATE, last - first + 1, 1, first, severity, math.inf, "")

    frayed, apart = merged([run_of(90, 91), run_of(100, 200, Severity.HIGH), run_of(230, 230), run_of(900, 901)], F16)
    assert (frayed.first, frayed.last, frayed.failing, frayed.severity, frayed.worst) == (90, 230, 104, "high", 100)
    assert (apart.first, apart.last) == (900, 901)
    scattered = merged([run_of(k * k, k * k) for k in range(5, 200)], F16)
    assert len(scattered) == MOST_OF_A_KIND and sum(each.failing for each in scattered) == 195


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("jnp.add", "needs a unary op"),
        ("jnp.sum", "works on whole arrays"),
        ("jnp.exp --dtype float64", "2^64 values"),
        ("jnp.exp --dtype complex64", "2^64 values"),
        ("jnp.exp --dtype f16,bf16", "one --dtype"),
        ("jnp.exp --range 2..1", "LOW at most HIGH"),
        ("jnp.exp --dtype f16 --range 1e6..1e7", "no number in"),
        ("jnp.exp --transform jacfwd(vmap)", "one batch axis"),
        ("jnp.modf", "--output 0"),
        ("jnp.exp --plot errors.txt", "must end in"),
    ],
)
def test_what_cannot_be_swept_is_refused(cli, arguments, words):
    ran = cli("sweep", *arguments.split())
    assert ran.status == 2
    assert words in ran.err


def two_blocks_from(low):
    start = position_of(low, F32)
    return replace(plan_for("jnp.exp", "float32"), positions=range(start, start + 2**22)), [
        range(start + k * 2**19, start + (k + 1) * 2**19) for k in range(2)
    ]


@pytest.mark.parametrize("low", [2, 2.0**20], ids=["numbers", "infinities"])
def test_thinning_changes_no_verdict_and_no_maximum(checker, monkeypatch, low):
    plan, blocks = two_blocks_from(low)
    full = Totals()
    for block in blocks:
        full.add(sweep_block(checker, plan, block), plan)
    monkeypatch.setattr("fuzzer.sweeping.thinning.sweep_block", pytest.fail)
    thinned = sweep_span(checker, plan, blocks)
    assert (thinned.count(Verdict.PASS), thinned.swept, thinned.measured) == (2**20, full.swept, full.measured)
    assert thinned.peaks["ulp"].size == full.peaks["ulp"].size
    np.testing.assert_allclose(thinned.profile, full.profile, rtol=1e-3)


@pytest.mark.parametrize(("low", "wrong"), [(2, 7.5), (2.0**20, 1e30)], ids=["among numbers", "among infinities"])
def test_thinning_hides_no_single_wrong_result(checker, monkeypatch, low, wrong):
    plan, blocks = two_blocks_from(low)
    place, right = blocks[1][77_777], checker.run
    (at,) = values_at(range(place, place + 1), F32)

    def spoiled(case, *rest):
        return Outcome([np.where(case.inputs[0] == at, np.float32(wrong), right(case, *rest).outputs[0])])

    monkeypatch.setattr(checker, "run", spoiled)
    totals = sweep_span(checker, plan, blocks)
    assert ([(each.first, each.last) for each in totals.intervals], totals.swept) == ([(place, place)], 2**20)
