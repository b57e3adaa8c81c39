"""One test for each assumption about JAX and XLA, against the installed release and never against a stand-in."""

import importlib
import inspect
import linecache
import os
import sys
from contextlib import closing
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.extend import core

from fuzzer import jax_internals as internals
from fuzzer.api.session import session
from fuzzer.drawing.edges import compared_constants
from fuzzer.execution.backends import BACKENDS, Backend
from fuzzer.execution.emulation import emulated
from fuzzer.execution.jaxprs import Listing, fingerprint, listed
from fuzzer.execution.runner import Runner, Unavailable
from fuzzer.execution.transforms import HOST_DEVICES
from fuzzer.model import Outcome, Spec
from fuzzer.oracle.arithmetic import Float64
from fuzzer.tracing.registry import register_reference
from fuzzer.tracing.trace import trace

pytestmark = pytest.mark.newest
X = np.float32(0.75)
SWITCHES = [value for value in vars(internals).values() if isinstance(value, internals.Switch)]


def equations(function, *args):
    return jax.make_jaxpr(function)(*(args or [X])).eqns


def equation(name, function):
    (found,) = [eqn for eqn in equations(function) if eqn.primitive.name == name]
    return found


def primitives(jaxpr):
    return [eqn.primitive.name for eqn in internals.opened(jaxpr)[0].eqns]


def graph_of(function, x=X):
    return trace(function, [Spec.of(np.asarray(x))], x64=False)


def exactly(function, x=X):
    m = Float64()
    return graph_of(function, x).evaluate(m, [m.load(np.asarray(x))])[0]


def error_of(function, *args):
    """As a runner reports it."""
    with pytest.raises(Exception) as caught:
        function(*args)
    outcome = Outcome.of_error(caught.type.__name__, str(caught.value))
    return outcome.error_type, outcome.message


def definition(function):
    return function.__code__.co_filename, function.__code__.co_firstlineno, function.__name__


def sine(x):
    return lax.sin(x)


def forward_rule(primals, tangents):
    return sine(*primals), tangents[0]


def backward_rule(_, cotangent):
    return (cotangent,)


def with_jvp(x):
    function = jax.custom_jvp(sine)
    function.defjvp(forward_rule)
    return function(x)


def with_vjp(x):
    function = jax.custom_vjp(sine)
    function.defvjp(lambda x: (sine(x), None), backward_rule)
    return function(x)


def with_vmap(x):
    function = jax.custom_batching.custom_vmap(sine)
    function.def_vmap(lambda size, batched, x: (sine(x), True))
    return function(x)


def root(x):
    return lax.custom_root(lambda y: y - lax.sin(x), x, lambda f, y: y - f(y), lambda g, y: y / g(1.0))


# Source locations


def test_the_files_of_jax_are_told_from_those_of_others():
    assert internals.is_in_jax(inspect.unwrap(jnp.sinc).__code__.co_filename)
    assert not any(map(internals.is_in_jax, [__file__, importlib.import_module("jaxlib").__file__]))


@pytest.mark.parametrize("call", [jax.jit, jax.checkpoint])
def test_a_traceback_runs_from_the_primitive_out_to_the_traced_function(call):
    def outer(x):
        return sine(x)

    (eqn,) = internals.callee_in(equations(call(outer))[0].params).eqns
    codes = [code for code, _ in internals.frames_in(internals.traceback_of(eqn))]
    assert [code for code in codes if code.co_filename == __file__] == [sine.__code__, outer.__code__]


def test_the_offset_in_a_frame_leads_to_its_line():
    (step,) = graph_of(jax.jit(sine)).steps
    assert step.source == (__file__, sine.__code__.co_firstlineno + 1, "sine")


def test_a_jaxpr_says_where_its_function_is_defined():
    callee, _ = internals.opened(internals.callee_in(equation("jit", jax.jit(sine)).params))
    assert internals.where_defined(callee) == definition(sine)


@pytest.mark.parametrize(("function", "rule"), [(with_jvp, forward_rule), (with_vjp, backward_rule)])
def test_a_custom_rule_says_where_it_is_defined(function, rule):
    (eqn,) = equations(function)
    assert list(map(internals.where_defined, internals.derivative_rules(eqn))) == [definition(rule)]


def test_xla_compiles_inside_the_named_frame():
    function, entered = jax.jit(lambda x: x * 1.0625), []
    lowered, previous = function.lower(X), sys.getprofile()

    def note(frame, event, _):
        if event == "call" and internals.is_in_jax(frame.f_code.co_filename):
            entered.append(frame.f_code)

    sys.setprofile(note)
    try:
        lowered.compile()
    finally:
        sys.setprofile(previous)
    named = [code for code in entered if internals.COMPILING_FRAME in code.co_name]
    assert any({"compile", "compile_and_load"} & set(code.co_names) for code in named)


def test_a_literal_is_cast_by_numpy_in_a_frame_of_jax_that_still_holds_it():
    assert exactly(lambda x: x / 70000.0, np.float16(7)) == pytest.approx(1e-4)


# Jaxprs inside jaxprs


def test_a_jaxpr_opens_into_equations_and_constants():
    table = np.arange(3, dtype=np.float32)
    jaxpr, (constant,) = internals.opened(jax.make_jaxpr(lambda x: x * table)(X))
    assert len(jaxpr.constvars) == len(jaxpr.invars) == 1 and np.array_equal(constant, table)


@pytest.mark.parametrize(
    ("function", "is_custom"),
    [
        pytest.param(jax.jit(sine), False, id="jit"),
        pytest.param(jax.checkpoint(sine), False, id="checkpoint"),
        pytest.param(lax.composite(sine, "fuzzer.sine"), False, id="composite"),
        (with_vmap, False),
        (with_jvp, True),
        (with_vjp, True),
    ],
)
def test_a_call_holds_its_callee(function, is_custom):
    (eqn,) = equations(function)
    assert eqn.primitive.name in internals.CALLS
    assert primitives(internals.callee_in(eqn.params)) == ["sin"]
    assert internals.has_custom_gradient(eqn, None) == is_custom


def test_the_calls_that_jax_makes_for_itself_are_known():
    published = vars(importlib.import_module("jax.extend.core.primitives"))
    names = {published[name].name for name in ("call_p", "closed_call_p", "eval_jaxpr_p") if name in published}
    assert names and names <= set(internals.CALLS)


def test_a_root_has_a_custom_gradient():
    assert graph_of(root).has_custom_gradients
    assert exactly(root) == pytest.approx(np.sin(0.75), rel=1e-12)


@pytest.mark.parametrize(("option", "function"), [("jax_custom_vjp3", with_vjp), ("jax_custom_jvp3", with_jvp)])
def test_a_high_level_call_has_a_name_and_an_expansion(option, function):
    if option not in jax.config.values:
        pytest.skip(f"this JAX has no {option}")
    previous = jax.config.values[option]
    jax.config.update(option, True)
    try:
        eqn = equation(internals.HIGH_LEVEL_CALL, lambda x: function(x))
        assert internals.has_custom_gradient(eqn, internals.class_in_jax(eqn))
        assert exactly(internals.expansion_of(eqn)) == pytest.approx(np.sin(0.75), rel=1e-12)
    finally:
        jax.config.update(option, previous)


def solve(x):
    return lax.custom_linear_solve(lambda y: lax.neg(y), x, lambda _, b: lax.sin(b), lambda _, b: lax.cos(b))


CONTROL_FLOW = {
    "cond": (lambda x: lax.cond(x > 0, lax.sin, lax.cos, x), [["cos"], ["sin"]]),
    "while": (lambda x: lax.while_loop(lax.is_finite, lax.sin, x), [["is_finite"], ["sin"]]),
    "scan": (lambda x: lax.scan(lambda y, _: (lax.sin(y), None), x, length=2), [["sin"]]),
    "reduce": (lambda x: lax.reduce(x[None], X, lambda p, q: lax.atan2(p, q), [0]), [["atan2"]]),
    "custom_linear_solve": (solve, [["neg"], ["sin"], ["cos"]]),
}


@pytest.mark.parametrize("name", CONTROL_FLOW)
def test_control_flow_gives_its_jaxprs_in_order(name):
    function, expected = CONTROL_FLOW[name]
    inner = internals.control_flow_jaxprs(name, equation(name, function).params)
    assert [primitives(closed.jaxpr) for closed in inner] == expected


@pytest.mark.parametrize(
    "branches", [{"tpu": lax.cos, "default": lax.sin}, {"tpu": lax.cos, "cpu": lax.sin, "default": lax.tan}]
)
def test_the_portable_branch_is_that_of_the_cpu(branches):
    function = partial(lax.platform_dependent, **branches)
    index, cond = (equation(name, function).params for name in ("platform_index", "cond"))
    chosen = internals.portable_branch("cond", cond)
    assert chosen == internals.portable_branch("platform_index", index)
    assert primitives(internals.control_flow_jaxprs("cond", cond)[chosen]) == ["sin"]


def test_an_ordinary_cond_has_no_portable_branch():
    assert internals.portable_branch("cond", equation("cond", CONTROL_FLOW["cond"][0]).params) is None


@pytest.mark.parametrize("name", ["log_ndtr", "expi", "erfcx", "erfcinv"])
def test_a_fitted_function_is_known_by_its_name(name):
    special = importlib.import_module("jax.scipy.special")
    if not hasattr(special, name):
        pytest.skip(f"this JAX has no {name}")
    (eqn,) = [eqn for eqn in equations(getattr(special, name)) if eqn.primitive.name in internals.CALLS]
    assert internals.name_in_jax(internals.callee_in(eqn.params)) == name


@pytest.mark.skipif(jax.__version_info__ < (0, 12), reason="this JAX may write gamma with no call of its own")
def test_the_private_parts_of_a_function_have_its_name():
    def callee(jaxpr):
        (eqn,) = [eqn for eqn in internals.opened(jaxpr)[0].eqns if eqn.primitive.name in internals.CALLS]
        return internals.callee_in(eqn.params)

    outer = callee(jax.make_jaxpr(importlib.import_module("jax.scipy.special").gamma)(X))
    assert internals.name_in_jax(outer) == internals.name_in_jax(callee(outer)) == "gamma"


def test_a_uniform_sample_is_one_named_call():
    eqn = equation("jit", lambda x: jax.random.uniform(jax.random.key(0)))
    assert internals.name_in_jax(internals.callee_in(eqn.params)) == internals.UNIFORM


def test_a_function_of_the_user_has_no_name_in_jax():
    assert internals.name_in_jax(internals.callee_in(equation("jit", jax.jit(sine)).params)) is None


# Errors


def test_a_tracer_refuses_to_become_an_array():
    assert error_of(jax.jit(lambda x: np.array(x)), X)[0] == internals.TRACER_ERROR
    assert issubclass(getattr(jax.errors, internals.TRACER_ERROR), TypeError)


def test_jax_says_what_it_does_not_support():
    bare = core.Primitive("without_rules")
    bare.def_abstract_eval(lambda x: x)
    assert internals.says_unsupported(*error_of(equations, jax.grad(lambda x: bare.bind(x))))
    assert internals.says_unsupported(*error_of(equations, jax.grad(CONTROL_FLOW["while"][0])))
    pooled = jax.grad(lambda x: lax.reduce_window(jnp.stack([x, x]), 1.0, lambda a, b: a * b, (2,), (1,), "VALID")[0])
    assert internals.says_unsupported(*error_of(equations, pooled))
    assert not internals.says_unsupported(*error_of(jnp.reshape, X, 2))


def test_jax_says_what_it_lacks():
    assert internals.says_missing(*error_of(getattr, jnp, "no_such_function"))
    assert internals.says_missing(*error_of(importlib.import_module, "jax.no_such_part"))
    assert not internals.says_missing(*error_of(getattr, jnp.ones(1), "no_such_method"))


def refusal(backend):
    with closing(Runner(backend)) as runner, pytest.raises(Unavailable) as caught:
        runner.start()
    return caught.value.reason


def test_xla_names_a_flag_that_it_does_not_know():
    reason = refusal(Backend("odd", "", xla_flags=("--xla_no_such_flag=1",)))
    assert reason == "this XLA does not know the flag --xla_no_such_flag=1"


def test_jax_says_that_a_platform_has_no_device():
    if any(device.platform != "cpu" for device in jax.devices()):
        pytest.skip("this machine has an accelerator")
    reason = refusal(BACKENDS["gpu"])
    assert reason.startswith("JAX finds no") and "JAX_PLATFORMS" not in reason


# XLA's options


@pytest.mark.parametrize("switch", SWITCHES, ids=lambda switch: switch.name)
def test_xla_takes_the_option(switch):
    function = jax.jit(sine, compiler_options={switch.option: switch.value})
    if switch is internals.NO_FUSION_EMITTERS and jax.__version_info__ >= (0, 11):
        assert "No such compile option" in error_of(function, X)[1]
    else:
        function(X)


def test_xla_takes_the_flags_and_splits_the_cpu():
    flags = tuple(flag for backend in BACKENDS.values() for flag in backend.xla_flags)
    with closing(Runner(Backend("all", "", xla_flags=flags))) as runner:
        assert runner.ask("import jax; answer = jax.device_count()").value == HOST_DEVICES


@pytest.mark.parametrize(
    "switch", [internals.NO_SIMPLIFIER, internals.NO_FOLDING, internals.NO_FUSION], ids=lambda switch: switch.value
)
def test_a_dump_names_a_pass_unless_it_is_turned_off(switch, tmp_path):
    def passes(folder, **options):
        options.update(internals.dump_options(str(folder)))
        with jax.default_device(jax.devices("cpu")[0]):
            jax.jit(lambda x: jnp.sin(x / 3) + jnp.array([1.0, 2, 3, 4]).sum(), compiler_options=options)(np.full(4, X))
        return internals.passes_in_dump(os.listdir(folder))

    assert switch.value in passes(tmp_path / "on")
    assert switch.value not in passes(tmp_path / "off", **{switch.option: switch.value})


def test_hlo_text_gives_its_ops_their_operands_and_what_a_fusion_holds():
    with jax.default_device(jax.devices("cpu")[0]):
        lowered = jax.jit(lambda x: (jnp.sin(x) * x, jnp.linalg.cholesky(x))).lower(np.eye(4, dtype=np.float32))
    given, made = map(internals.hlo_instructions, (lowered.as_text("hlo"), lowered.compile().as_text()))
    for found in (given, made):
        (sine,) = (each for each in found if each.op == "sine")
        assert [each.op for each in found if sine.name in each.operands] == ["multiply"]
        assert sine.dtype == "f32"
        assert any(each.op == "custom-call" and "potrf" in each.kind for each in found)
    assert [each.kind for each in made if each.callee == sine.computation] == ["kLoop"]


# Text and source that go to a runner


def test_the_lines_for_shard_map_define_it():
    names = {"jax": jax}
    exec("\n".join(internals.SHARD_MAP_IMPORTS), names)
    mesh, spec = jax.sharding.Mesh(jax.devices()[:1], "i"), names["P"]("i")
    assert names["shard_map"](lax.neg, mesh=mesh, in_specs=spec, out_specs=spec)(jnp.ones(1)) == -1


def test_a_constant_shows_through_the_attributes_of_nested_jaxprs():
    low, high = (jax.make_jaxpr(jax.jit(lambda x, limit=limit: x < limit))(X) for limit in (2.5, 3.5))
    assert compared_constants(Listing.read(listed(low))) == [2.5]
    assert fingerprint(low) != fingerprint(high)


def test_equations_can_be_put_into_a_nested_jaxpr():
    a = np.full((1, 1), 1 + 2.0**-10, np.float32)
    assert emulated(jax.jit(jnp.matmul), mantissa_bits=7)(a, a) == 1


# What jax.extend and jax.interpreters publish, with no promise that it stays


def test_a_session_is_outside_the_trace_of_its_caller():
    def caller(x):
        with session():
            assert float(jnp.sin(0.0)) == 0
        return sine(x)

    assert [eqn.primitive.name for eqn in equations(caller)] == ["sin"]


def test_the_jaxprs_in_parameters_can_be_listed():
    inner = core.jaxprs_in_params(equation("cond", CONTROL_FLOW["cond"][0]).params)
    assert list(map(primitives, inner)) == [["cos"], ["sin"]]


def test_a_primitive_of_ours_gets_its_rules_for_each_transform():
    marked = register_reference(sine, lambda m, x: m.sin(x))
    np.testing.assert_allclose(jax.jit(jax.vmap(jax.grad(marked)))(np.full(2, X)), np.cos(X), rtol=1e-6)


def test_an_equation_knows_its_scopes_and_its_pass():
    def scoped(x):
        with jax.named_scope("layer"):
            return jnp.sin(x)

    names = [internals.names_of(eqn) for eqn in jax.make_jaxpr(jax.grad(scoped))(X).eqns]
    seen = {(*internals.scopes_in(each), internals.is_transposed(each)) for each in names}
    assert seen == {("layer", False), ("layer", True)}


def test_a_kernel_for_a_device_is_interpreted_and_read():
    from jax.experimental import pallas as pl

    def kernel(x, y):
        y[...] = 2 * x[...]

    def doubled(x):
        return pl.pallas_call(kernel, jax.ShapeDtypeStruct(x.shape, x.dtype))(x)

    x = jnp.ones(2)
    with internals.interpreting_kernels():
        assert doubled(x).tolist() == [2, 2]
    (eqn,) = jax.make_jaxpr(doubled)(x).eqns
    assert (eqn.primitive.name, internals.interpretation_of(eqn)(x)[0].tolist()) == (internals.KERNEL_CALL, [2, 2])


def test_the_stack_of_a_derivative_names_its_rule_and_no_plumbing():
    with jax.disable_jit():
        jaxpr = jax.make_jaxpr(jax.grad(jax.nn.sigmoid))(X).jaxpr
    codes = {code for eqn in jaxpr.eqns for code, _ in internals.frames_in(internals.traceback_of(eqn))}
    named = {code: package for code in codes if (package := internals.package_in_jax(code.co_filename))}
    assert set(named.values()) == {"nn", "lax"}
    lines = {code: linecache.getlines(code.co_filename)[: code.co_firstlineno] for code in named}
    assert {internals.owner_of_rule(code.co_name, lines[code]) for code in named} == {None, "logistic"}
