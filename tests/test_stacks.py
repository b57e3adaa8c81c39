"""Many examples that are judged at once get the verdicts that each would get alone."""

import numpy as np
import pytest

from fuzzer.checking.checker import CHECKING, SEARCHING
from fuzzer.drawing.inputs import inputs_from
from fuzzer.execution.stacks import Stack, under_vmap
from fuzzer.execution.staging import needs_x64, staged
from fuzzer.model import Program, Spec
from fuzzer.ops.calls import calls_of
from fuzzer.ops.catalogue import all_ops
from fuzzer.ops.data import dtype_for
from fuzzer.oracle.evaluation import QuickEvaluation
from fuzzer.oracle.stacks import over_stack
from fuzzer.targets.catalogued import catalogued
from fuzzer.verdict.sieve import doubtful_lanes
from strategies import format_of
from strategies.values import Recipe
from tests.calls import case_of
from tests.drawing import samples

MEMBERS = 24


def stack_of(program, family="unit", members=MEMBERS):
    row = [Recipe(family, seed, level=1) for seed in range(len(program.inputs))]
    return Stack.of(program, inputs_from(under_vmap(program, members), row))


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", [name for name, op in all_ops().items() if not op.is_elementwise])
def test_a_definition_gives_the_same_on_a_stack_as_on_each_example(name):
    op = all_ops()[name]
    call = max(samples(calls_of(op, 9), 4), key=lambda call: (all(map(all, call.shapes.values())), len(call.kwargs)))
    fmt = format_of("float32" if "float32" in op.dtypes else op.dtypes[0])
    inputs = tuple(Spec(shape, dtype_for(op.operand(operand), fmt)) for operand, shape in call.shapes.items())
    program = Program(catalogued(name), tuple(call.shapes), inputs, tuple(sorted(call.kwargs.items())))
    whole = stack_of(program, members=12).whole
    split = staged(whole.changed(x64=needs_x64(program)).program).meaning.split
    stacked = [place.gather(x)[:12] for place, x in zip(split.inputs, whole.inputs, strict=True)]
    alone = np.array([QuickEvaluation(split.core, example).values for example in zip(*stacked, strict=True)])
    together = QuickEvaluation(over_stack(split.core), [np.moveaxis(x, 0, -1) for x in stacked]).values
    scale = np.max(abs(alone), where=np.isfinite(alone), initial=0)
    np.testing.assert_allclose(together.reshape(alone.T.shape).T, alone, rtol=1e-9, atol=1e-11 * scale)


@pytest.mark.parametrize(
    ("name", "shapes", "options"),
    [
        ("jnp.sum", [(7,)], {}),
        ("jnp.sum", [(7,)], {"dtype": "float64"}),
        ("jnp.matmul", [(3, 4), (4, 2)], {"dtype": "complex64"}),
        ("jnp.linalg.solve", [(3, 3), (3,)], {}),
        ("jnp.linalg.qr", [(3, 3)], {}),
        ("jnp.sort", [(5,)], {}),
        ("jnp.fft.fft", [(6,)], {}),
        ("jax.nn.softmax", [(4,)], {"transform": "jit(jvp)"}),
    ],
)
def test_one_spoiled_element_of_one_member_fails_a_stack(checker, name, shapes, options):
    program = case_of(name, [np.ones(shape).tolist() for shape in shapes], {}, **options).program
    stack = stack_of(program)
    outputs = checker.runners.run_stack(stack, checker.timeout).outputs
    for member in (0, MEMBERS - 1):
        alone = checker.run(stack.member_with(member)[0]).outputs
        assert [y[member].tobytes() for y in outputs] == [y.tobytes() for y in alone]
    healthy = checker.judge_outputs(stack.whole, outputs, SEARCHING)[0]
    assert (healthy.verdict, healthy.examples) == ("pass", MEMBERS)

    spoiled = [np.array(y) for y in outputs]
    own = spoiled[0].reshape(MEMBERS, -1)[17]
    own[abs(own).argmax()] *= 1 + 3000 * program.format.unit_roundoff
    result = checker.judge_outputs(stack.whole, spoiled, SEARCHING)[0]
    assert (result.verdict, result.example) == ("fail", 17)


def test_small_integers_must_add_exactly_in_a_stack_too(checker):
    stack = stack_of(case_of("jnp.sum", [[1.0] * 7], {}).program, "integers")
    sums = stack.whole.inputs[0].sum(1)
    assert checker.judge_outputs(stack.whole, [sums], SEARCHING)[0].verdict == "pass"
    member = abs(sums).argmax()
    sums[member] = np.nextafter(sums[member], np.float32(np.inf))
    assert checker.judge_outputs(stack.whole, [sums], SEARCHING)[0].example == member


@pytest.mark.parametrize(("roundoffs", "stays", "fails"), [(2, False, False), (8, True, False), (3000, True, True)])
def test_the_sieve_keeps_every_lane_that_is_not_plainly_right(checker, roundoffs, stays, fails):
    x, lane = Recipe("unit").expand("float32", (20_000,)), 12_345
    case, got = case_of("jnp.exp", [x], {}), np.exp(x.astype(float))
    got[lane] *= 1 + roundoffs * 2.0**-24
    outputs = [got.astype(np.float32)]
    kept = doubtful_lanes(checker.split_specification(case).spec, [x], outputs)
    assert (lane in kept, len(kept) < 100) == (stays, True)
    sieved, whole = (checker.judge_outputs(case, outputs, effort)[0] for effort in (SEARCHING, CHECKING))
    assert (sieved.failed, sieved.counts, sieved.examples) == (fails, whole.counts, len(x))
    assert (sieved.example, sieved.evidence and sieved.evidence.indices) == ((lane, (lane,)) if fails else (None, None))


def test_the_sieve_leaves_zeros_infinities_and_nans_to_the_judge(checker):
    x = np.resize(np.float32([1, -1e4, 1e4, np.nan]), 20_000)
    with np.errstate(over="ignore"):
        kept = doubtful_lanes(checker.split_specification(case_of("jnp.exp", [x], {})).spec, [x], [np.exp(x)])
    assert np.isin(np.flatnonzero(x != 1), kept).all()
