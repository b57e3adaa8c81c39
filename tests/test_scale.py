"""Large weights are streamed, long scans are solved for all their turns at once, and what will not fit is refused."""

import json
import tracemalloc

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from safetensors.numpy import save_file

import fuzzer
from fuzzer.api.subjects import Call, subject_of
from fuzzer.checking.footprint import footprint
from fuzzer.graph.long_scans import LongScan
from fuzzer.graph.machine import Machine
from fuzzer.graph.recurrences import Recurrence
from fuzzer.model import Spec
from fuzzer.oracle.arithmetic import Float64
from fuzzer.oracle.deferred import PERIOD, Deferred
from fuzzer.oracle.numbers import OracleGaveUp
from fuzzer.sizes import bytes_in
from fuzzer.tracing.trace import trace
from tests.spoiling import scaled_rule

TURNS = 400


def normal(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape).astype(np.float32)


def layers(weights, x):
    for each in weights:
        x = jnp.tanh(x @ each)
    return x


WEIGHTS, X = [normal(520, 520, seed=k) / 23 for k in range(8)], normal(2, 520)


def test_a_deferred_array_is_moved_as_a_dense_one_would_be():
    stored = normal(2 * PERIOD + 5)
    stored[[3, PERIOD + 3, 7]] = np.inf, 0, 0
    moves = np.random.default_rng(1).uniform(-0.1, 0.1, PERIOD)
    sizes = np.where(stored == 0, 0.5, np.nan_to_num(abs(stored), posinf=0))
    expected = stored + sizes * np.resize(moves, stored.size)
    np.testing.assert_array_equal(np.asarray(Deferred(stored, np.float64, moves, 0.5)), expected)


@pytest.mark.parametrize("are_arguments", [True, False], ids=["arguments", "constants"])
def test_streamed_weights_pass_and_one_spoiled_element_fails(are_arguments):
    function, args = (layers, (WEIGHTS[:2], X)) if are_arguments else (lambda x: layers(WEIGHTS[:2], x), (X,))
    healthy = fuzzer.check(function, *args)
    assert healthy.verdict == "pass"
    spoiled = healthy.got.copy()
    spoiled[1, 7] += 1e-4
    result = fuzzer.check(function, *args, got=spoiled)
    assert (result.verdict, result.counts["fail"]) == ("fail", 1)


def test_streamed_inputs_explain_an_ill_conditioned_result():
    x = 1000 + normal(PERIOD + 1000)
    assert fuzzer.check(lambda x: (x / 3)[:-1:5000] - (x / 3)[1::5000], x).verdict == "pass"
    assert fuzzer.check(lambda x: ((x + 1e7) - 1e7)[::5000], x).verdict == "fail"


def test_the_weights_are_never_all_in_float64_and_the_estimate_covers_what_is_taken():
    weights, x = [normal(1500, 1500, seed=k) / 39 for k in range(8)], normal(2, 1500)
    fuzzer.check(layers, WEIGHTS[:1], X)
    tracemalloc.start()
    try:
        assert fuzzer.check(layers, weights, x).verdict == "pass"
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    stored = sum(each.nbytes for each in weights)
    # One copy of them is the case's own, and one in float64 would take two more.
    assert peak < 2.5 * stored
    assert peak < footprint(subject_of(Call(layers, (weights, x))).case) < 4 * peak


def test_what_will_not_fit_is_refused_with_the_estimate_before_it_runs():
    outer, x = lambda x: jnp.sin(x[:, None] * x), normal(1_000_000)
    result = fuzzer.check(outer, x)
    assert result.verdict == "unchecked"
    assert "GB of memory" in result.reason and "are free" in result.reason
    assert "the limit is 5 MB" in fuzzer.check(layers, WEIGHTS, X, memory="5MB").reason
    assert fuzzer.check(outer, x[:10], memory="5MB").verdict == "pass"
    with pytest.raises(OracleGaveUp, match="the limit is 5 MB"):
        fuzzer.profile(layers, WEIGHTS, X, memory=5e6)


def test_the_limit_on_the_command_line(cli, tmp_path):
    np.save(tmp_path / "x.npy", normal(100_000))
    ran = cli("check", "jnp.sin", tmp_path / "x.npy", "--memory", "1MB", "--json")
    assert ran.status == 3
    assert "the limit is 1 MB" in json.loads(ran.out)["reason"]
    assert "write it as 4GB" in cli("check", "jnp.sin", "1", "--memory", "4").err


def test_a_tensor_that_its_dtype_cannot_hold_is_refused(cli, tmp_path):
    (tmp_path / "net.py").write_text("def f(weights): return weights['a'] + weights['b']")
    save_file({"a": np.float32([1e6]), "b": np.float32([1])}, tmp_path / "w.safetensors")
    ran = cli("check", f"{tmp_path}/net.py:f", tmp_path / "w.safetensors", "--dtype", "float16")
    assert "too large for float16" in ran.err


def test_sizes():
    assert [bytes_in(text) for text in ("4GB", "1.5 g", "2MiB")] == [4e9, 1.5e9, 2**21]
    with pytest.raises(fuzzer.UsageError, match="more than zero"):
        bytes_in(0)


def test_a_long_call_shows_its_progress_and_a_quick_one_nothing(capsys, monkeypatch):
    fuzzer.check(layers, WEIGHTS[:1], X)
    assert not capsys.readouterr().err
    monkeypatch.setattr("fuzzer.reports.waiting._QUIET_IN_A_LOG", 0)
    fuzzer.check(layers, WEIGHTS[:1], X)
    printed = capsys.readouterr()
    assert "judging, evaluation 2" in printed.err and not printed.out


@pytest.mark.parametrize("length", [1, 2, 17, 100])
def test_recurrences_and_their_transposes(length):
    matrices, b, c = normal(length, 3, 3).astype(float) / 2, *normal(2, length, 3, seed=1).astype(float)
    z = [b[0]]
    for k in range(1, length):
        z.append(matrices[k] @ z[-1] + b[k])
    np.testing.assert_allclose(Recurrence(matrices).solve(b), z, rtol=1e-10)
    assert np.sum(Recurrence(matrices).solve_transposed(c) * b) == pytest.approx(np.sum(c * z), rel=1e-10)


def network(w, xs, spoil=lambda x: x):
    def turn(state, x):
        return jnp.tanh(spoil(w) @ state + x), state.sum()

    return lax.scan(turn, jnp.zeros(3), xs, reverse=True)[1]


def pendulum(w, xs):
    return lax.fori_loop(0, TURNS, lambda i, y: y + 0.01 * jnp.stack([y[1], xs[i, 0] - jnp.sin(y[0])]), w[0, :2])


def running_maximum(w, xs):
    def turn(carry, x):
        top = jnp.maximum(carry[0], x @ w[0])
        return (top, carry[1] * jnp.exp(carry[0] - top) + jnp.exp(x @ w[0] - top)), None

    return sum(lax.scan(turn, (jnp.float32(-1e3), jnp.float32(0)), xs)[0])


def counting(w, xs):
    def turn(carry, x):
        return (carry[0] + (x[0] > 0), carry[1] * w[0, 0] + carry[0]), carry[1]

    return lax.scan(turn, (0, jnp.float32(0)), xs)[1]


def chaos(w, xs):
    return lax.scan(lambda y, _: (3.9 * y * (1 - y), y), abs(w[0, 0]), xs)[1][:20]


W, XS = normal(3, 3) / 3, normal(TURNS, 3, seed=1)


@pytest.mark.parametrize("function", [network, pendulum, running_maximum, counting, chaos])
def test_a_long_scan_gives_the_values_and_derivatives_that_its_turns_give(function, monkeypatch):
    graph, m = trace(function, [Spec.of(W), Spec.of(XS)], x64=False), Float64()
    assert any(step.across for step in graph.steps)
    cotangent = normal(*graph.outputs[0].shape, seed=2)

    def results():
        for inputs in ([m.load(W), m.load(XS)], [m.load(W) * 1.01, m.load(XS) + 0.01]):
            yield graph.evaluate(m, inputs)[0]
            yield graph.pushforward(m, inputs, 0, np.ones(W.shape))[0]
            yield from (graph.pullback(m, inputs, wrt, [cotangent]) for wrt in (0, 1))

    at_once = list(results())
    monkeypatch.setattr(LongScan, "results", lambda _: None)
    for ours, by_turns in zip(at_once, results(), strict=True):
        np.testing.assert_allclose(ours, by_turns, rtol=1e-7, atol=1e-11 * np.max(abs(by_turns)))


@pytest.mark.parametrize("function", [network, pendulum])
def test_a_long_scan_is_judged_without_taking_its_turns_one_by_one(function, monkeypatch):
    with monkeypatch.context() as patch:
        patch.delattr(Machine, "turns")
        healthy = fuzzer.assert_accurate(function, W, np.tile(XS, (10, 1)), transform="jit")
    assert healthy.verdict == "pass"
    spoiled = healthy.got.copy()
    spoiled[1] += 1e-3
    assert fuzzer.check(function, W, np.tile(XS, (10, 1)), got=spoiled).verdict == "fail"


def test_a_wrong_rule_inside_a_long_scan_fails():
    assert fuzzer.check(lambda w: network(w, XS).sum(), W, transform="grad").verdict == "pass"
    with pytest.raises(AssertionError, match="without any rounding"):
        fuzzer.assert_accurate(lambda w: network(w, XS, scaled_rule(1.01)).sum(), W, transform="grad")


def test_a_wrong_batching_rule_does_not_reach_the_reference():
    @jax.custom_batching.custom_vmap
    def half(x):
        return x / 2

    half.def_vmap(lambda size, is_batched, x: (x / 3, True))
    graph = trace(lambda xs: lax.scan(lambda y, x: (half(y) + x, None), 0.0, xs)[0], [Spec.of(XS[:, 0])], x64=False)
    assert any(step.across for step in graph.steps)
    expected = np.sum(XS[::-1, 0] * 0.5 ** np.arange(TURNS))
    assert graph.at_stored(Float64(), [XS[:, 0]])[0] == pytest.approx(expected, rel=1e-12)
