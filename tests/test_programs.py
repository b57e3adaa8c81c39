"""Composed programs: they are well typed, their reference and bound are right, and a wrong rewrite is caught."""

import json
from collections import Counter
from random import Random

import numpy as np
import pytest

from fuzzer.composing.draft import Draft
from fuzzer.composing.emulation import values_in
from fuzzer.composing.forms import family_of, ops_of
from fuzzer.composing.growing import draw_program
from fuzzer.composing.syntax import Body, Statement, read_body
from fuzzer.drawing.choosing import draws
from fuzzer.findings.corpus import Corpus
from fuzzer.search.composed.growing import composed_cases
from fuzzer.targets import generated
from tests.test_planted_faults import assert_snippet_follows_the_fault

# Under jit, a product that feeds a reduction is negated, and only once it has more than five elements.
WRONG_REWRITE = """
dot, products = jax.lax.dot_general, []
jax.lax.dot_general = lambda *args, **options: products.append(dot(*args, **options)) or products[-1]
def fused(reduce):
    def reduction(x, *args, **options):
        is_fused = isinstance(x, jax.core.Tracer) and any(x is y for y in products) and x.size > 5
        return reduce(-x if is_fused else x, *args, **options)
    return reduction
jnp.sum, jnp.max, jnp.min = map(fused, (jnp.sum, jnp.max, jnp.min))
"""


def case_of(*steps, **inputs):
    return generated.case_of(Draft(Body((), steps, (steps[-1].name,)), inputs))


def test_drawn_programs_have_two_to_eight_ops_of_every_family():
    families, sizes = Counter(), []
    for case in draws(composed_cases(), 300, 0):
        ops = ops_of(generated.draft_of(case).block)
        assert 2 <= len(ops) <= 8
        families.update(map(family_of, ops))
        sizes.append(case.size)
    wanted = {"pad", "gather", "scatter", "dynamic_slice", "window", "conv", "dot", "cond", "scan", "while"}
    assert wanted <= families.keys()
    assert max(sizes) >= 100_000


@pytest.mark.newest
@pytest.mark.parametrize(("dtype", "exact"), [("float32", True), ("float32", False), ("bfloat16", False)])
def test_jax_agrees_with_the_reference_and_a_spoiled_result_does_not(checker, dtype, exact):
    verdicts, spoiled = Counter(), Counter()
    for seed in range(20):
        case = generated.case_of(draw_program(Random(f"{dtype}{seed}"), dtype, exact=exact).draft)
        outputs = checker.run(case).outputs
        verdicts[checker.judge_outputs(case, outputs)[0].verdict] += 1
        wrong = [~y if y.dtype == bool else (y.astype(float) * -3 - 1).astype(y.dtype) for y in outputs]
        spoiled[checker.judge_outputs(case, wrong)[0].verdict] += 1
    # A few sums in bfloat16 cancel until no digit is left, and one large comparison is too close to call.
    assert (verdicts["fail"], verdicts["pass"] >= (17 if dtype == "bfloat16" else 20)) == (0, True)
    assert verdicts["pass"] + verdicts["ill-posed"] >= 19
    assert spoiled["fail"] >= 19


def test_rounding_may_make_two_numbers_equal_but_only_if_they_are_near_and_one_was_rounded(checker):
    exp, equal = Statement("t0", "exp", ("x0",)), Statement("t1", "equal", ("t0", "x1"))

    def verdict_on_true(steps, x0, x1):
        case = case_of(*steps, x0=np.array(x0, np.float32), x1=np.array(x1, np.float32))
        return checker.judge_outputs(case, [np.array(True)])[0].verdict

    assert verdict_on_true((exp, equal), 1, np.e) == "ill-posed"
    assert verdict_on_true((exp, equal), 1, np.e * 1.0001) == "fail"
    assert verdict_on_true([Statement("t1", "equal", ("x0", "x1"))], 0.3, np.nextafter(np.float32(0.3), 1)) == "fail"


def test_small_integers_must_be_exact_and_an_unstable_formula_is_not_blamed(checker):
    steps = (Statement("t0", "add", ("x0", "x1")), Statement("t1", "subtract", ("t0", "x0")))

    def verdict(x0, x1, got):
        case = case_of(*steps, x0=np.array(x0, np.float32), x1=np.array(x1, np.float32))
        return checker.judge_outputs(case, [np.array(got, np.float32)])[0].verdict

    assert (verdict(3, 2, 2), verdict(3, 2, np.nextafter(np.float32(2), 3))) == ("pass", "fail")
    assert (verdict(1e4, 0.3, 0.2998047), verdict(1e4, 0.3, 0.4)) == ("pass", "fail")
    assert verdict(1e9, 0.3, 0) == "ill-posed"


def statement(name, form, *operands, **settings):
    return Statement(name, form, operands, tuple(settings.items()))


@pytest.mark.parametrize(
    ("steps", "undefined", "defined"),
    [
        ([statement("t0", "multiply", "x0", "x0"), statement("t1", "divide", "t0", "x0")], 1e30, 1e10),
        (
            [statement("t0", "add", "x0", 1.0), statement("t1", "subtract", "t0", 1.0), statement("t2", "log", "t1")],
            1e-10,
            0.3,
        ),
        ([statement("t0", "multiply", "x0", "x0"), statement("t1", "ceil", "t0")], 1e-30, 0.3),
        ([statement("t0", "astype", "x0", dtype="int32"), statement("t1", "astype", "t0", dtype="float32")], 3e9, 3.5),
    ],
    ids=["overflow", "the logarithm of a lost number", "the ceiling of a flushed one", "an integer out of range"],
)
def test_anything_may_come_of_an_undefined_step_and_of_no_other(checker, steps, undefined, defined):
    def verdict(x, spoil):
        case = case_of(*steps, x0=np.float32([x]))
        return checker.judge_outputs(case, [spoil(checker.run(case).outputs[0])])[0].verdict

    assert verdict(undefined, lambda y: y) == verdict(undefined, lambda y: np.float32([-7])) == "ill-posed"
    assert (verdict(defined, lambda y: y), verdict(defined, lambda y: y * np.float32(1.001))) == ("pass", "fail")


def test_an_undefined_element_excuses_none_of_the_others(checker):
    case = case_of(statement("t0", "exp", "x0"), statement("t1", "log", "t0"), x0=np.float32([1000, 2.5]))
    healthy, spoiled = (checker.judge_outputs(case, [np.float32([np.inf, y])])[0] for y in (2.5, 2.501))
    assert (healthy.counts, spoiled.counts) == ({"pass": 1, "ill-posed": 1}, {"fail": 1, "ill-posed": 1})


@pytest.mark.parametrize(
    ("steps", "inputs", "allowed", "wrong"),
    [
        # A compiler may add the last two first.
        (
            [statement("t0", "add", "x0", "x1"), statement("t1", "add", "t0", "x2")],
            [[-1000.3], [1000.3], [0.1]],
            [0.0999756],
            [0.13],
        ),
        ([statement("t0", "log_softmax", "x0", axis=0)], [[0, -20]], [0, -20], [-1e-4, -20]),
        # It may also fuse the product with the difference, and not with the maximum.
        (
            [
                statement("t0", "multiply", "x0", 0.3),
                statement("t1", "max", "t0", axis=(0,)),
                statement("t2", "subtract", "t0", "t1"),
            ],
            [[1.7]],
            [2e-8],
            [1e-4],
        ),
        ([statement("t0", "gelu", "x0")], [[-6]], [0], [-1e-3]),
    ],
    ids=["a regrouped sum", "log_softmax", "a fused product", "gelu"],
)
def test_terms_that_cancel_out_of_sight_are_allowed_for_and_no_more(checker, steps, inputs, allowed, wrong):
    case = case_of(*steps, **{f"x{k}": np.float32(x) for k, x in enumerate(inputs)})
    failed = [checker.judge_outputs(case, [np.float32(got)])[0].failed for got in (allowed, wrong)]
    assert failed == [False, True]


def test_the_reference_moves_data_as_xla_documents():
    x, start = np.float32([1, 2, 3]), np.array(7, np.int32)
    padded = Statement("t0", "pad", ("x0", 9.0), (("config", ((-1, 1, 1),)),))
    case = case_of(padded, Statement("t1", "dynamic_slice", ("t0", "x1"), (("sizes", (2,)),)), x0=x, x1=start)
    draft = generated.draft_of(case)
    values = values_in(draft.block, draft.inputs)
    assert (values["t0"].tolist(), values["t1"].tolist()) == ([9, 2, 9, 3, 9], [3, 9])


@pytest.mark.parametrize(
    ("mode", "read", "written"),
    [("clip", [[2, 3], [3, 4], [1, 2]], [6, 9, 8, 8]), ("fill", [[2, 3], [0, 0], [0, 0]], [1, 3, 5, 4])],
)
def test_a_slice_that_sticks_out_is_pushed_in_or_left_out_whole(mode, read, written):
    """lax.GatherScatterMode says so. A negative start does not count from the end."""
    settings = {"numbers": ((1,), (), (0,), (), ()), "mode": mode}
    steps = (
        statement("t0", "gather_slices", "x0", "x1", sizes=(2,), **settings),
        statement("t1", "scatter_add_slices", "x0", "x2", "x1", **settings),
    )
    inputs = {
        "x0": np.float32([1, 2, 3, 4]),
        "x1": np.int32([[1], [3], [-1]]),
        "x2": np.float32([[1, 2], [3, 4], [5, 6]]),
    }
    values = values_in(Body((), steps, ("t1",)), inputs)
    assert (values["t0"].tolist(), values["t1"].tolist()) == (read, written)


def test_a_clamp_has_no_answer_only_where_its_limits_cross(checker):
    case = case_of(statement("t0", "clamp", "x0", "x1", 1.0), x0=np.float32([0.5, 0.5]), x1=np.float32([2, 0.75]))
    healthy, spoiled = (checker.judge_outputs(case, [np.float32([2, y])])[0] for y in (0.75, 0.5))
    assert (healthy.counts, spoiled.counts) == ({"pass": 1, "ill-posed": 1}, {"fail": 1, "ill-posed": 1})


@pytest.mark.parametrize(
    "step",
    [
        ("t0", "add", ("x0", "__import__('os')"), (), ()),
        ("t0; import os", "add", ("x0", 1.0), (), ()),
        ("t0", "astype", ("x0",), (("dtype", "float32'); import os; ('"),), ()),
        ("t0", "sum", ("x0",), (("axis=0); import os; (", 0),), ()),
    ],
)
def test_a_stored_program_holds_no_code(step):
    with pytest.raises(ValueError, match=r"cannot name|neither an earlier value|single words"):
        read_body((("x0",), (step,), ("t0",)))


def test_a_wrong_rewrite_is_found_reduced_stored_and_shown(cli, plant, tmp_path):
    plant(WRONG_REWRITE)
    options = ("--dtype", "float32", "--values", "integers", "--workers", 0, "--json")
    (finding,) = cli("run", "programs", "--cases", 2, "--seed", 106, *options).json["findings"]
    stored = Corpus(tmp_path / "corpus").find(finding["id"]).finding.smallest.case
    assert list(map(family_of, ops_of(generated.draft_of(stored).block))) == ["dot", "reduce"]
    assert (finding["severity"], finding["size"] <= 12) == ("high", True)
    assert json.loads((tmp_path / finding["path"]).read_text())["smallest"]["target"] == "programs"
    assert cli("replay", "--json").json["results"][0]["status"] == "reproduced"
    assert "lax.dot_general(" in cli("show", finding["id"]).out
    assert "stablehlo.reduce" in cli("report", finding["id"]).out
    assert_snippet_follows_the_fault(cli, plant, finding, tmp_path)


def test_a_program_that_fails_for_one_op_is_counted_under_that_op(cli, plant):
    plant("maximum = jnp.maximum\njnp.maximum = lambda x, y: maximum(x, y) + 1")
    options = ("--dtype", "float32", "--values", "integers", "--workers", 0, "--json")
    findings = cli("run", "programs", "--cases", 2, "--transform", "jit", "--seed", 41, *options).json["findings"]
    assert {each["op"] for each in findings} == {"jax.numpy.maximum"}


def test_an_operand_that_plays_no_part_still_broadcasts(checker):
    case = case_of(Statement("t0", "power", ("x0", "x1")), x0=np.float32([[2, 3]]), x1=np.zeros((), np.float32))
    assert checker.check(case).verdict == "pass"


@pytest.mark.parametrize(("form", "tipped"), [("not_equal", 1), ("less_equal", np.inf)])
def test_rounding_may_tip_the_comparison_that_chooses_an_infinity(checker, form, tipped):
    steps = [statement("t0", "add", "x0", "x1"), statement("t1", form, "t0", 1.0)]

    def verdict(x1):
        case = case_of(*steps, statement("t2", "where", np.inf, "t0", "t1"), x0=np.float32([1]), x1=np.float32([x1]))
        return checker.judge_outputs(case, [np.float32([tipped])])[0].verdict

    assert (verdict(1e-9), verdict(1e-3)) == ("ill-posed", "fail")


def test_rounding_may_make_any_of_many_rivals_win_but_none_that_is_far_behind(checker):
    """The sums are 6e8, where floats lie 64 apart. A kernel may round them into any order, or a tie."""
    steps = (
        statement("t0", "dot", "x0", "x1", dimension_numbers=(((2,), (0,)), ((), ()))),
        statement("t1", "softmax", "t0", axis=0),
    )
    x0 = np.float32(1848.1317 + np.random.default_rng(0).integers(-1, 2, (4, 200, 2)) * 2.0**-13)
    x0[0, 0] = 1847
    case = case_of(*steps, x0=x0, x1=np.float32([160400, 160900]))
    tied = np.full((4, 200), 0.25, np.float32)
    tied[0, 0] = 0
    verdicts = [checker.judge_outputs(case, [got])[0].verdict for got in (tied, np.full_like(tied, 0.25))]
    assert verdicts == ["ill-posed", "fail"]


def test_a_sum_may_lose_its_subnormal_products_and_no_others(checker):
    step = statement("t0", "dot", "x0", "x0", dimension_numbers=(((0,), (0,)), ((), ())))
    cases = (case_of(step, x0=np.full(400, x, np.float32)) for x in (6e-20, 6e-18))
    assert [checker.judge_outputs(case, [np.float32(0)])[0].failed for case in cases] == [False, True]
