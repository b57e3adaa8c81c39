"""Every rule, against JAX in float64 where that is accurate, and the sweeps against differences."""

from functools import cache

import jax
import numpy as np
import pytest

from fuzzer.model import Spec
from fuzzer.oracle.arithmetic import Float64, Held, Precise
from fuzzer.oracle.numbers import mp
from fuzzer.tracing.trace import trace
from tests.tracing_table import TABLE

pytestmark = pytest.mark.newest
QUICK_COMPILATION = {"xla_backend_optimization_level": 0, "xla_llvm_disable_expensive_passes": True}


@cache
def traced_entry(name):
    function, *inputs = TABLE[name]
    inputs = [np.asarray(x) for x in inputs]
    return trace(function, [Spec.of(x) for x in inputs], x64=True), inputs


def assert_close(got, expected, tolerance):
    for index, (p, q) in enumerate(zip(got, expected, strict=True)):
        assert p.shape == np.shape(q), f"output {index}"
        p, q = np.asarray(p, complex), np.asarray(q, complex)
        np.testing.assert_allclose(p, q, tolerance, tolerance, equal_nan=False, err_msg=f"output {index}")


def drawn_like(rng, shape, dtype):
    return np.asarray(rng.normal(size=shape) + (1j * rng.normal(size=shape) if "complex" in str(dtype) else 0))


def check_values(traced, function, inputs, tolerance=1e-9):
    with jax.enable_x64(True):
        expected = [
            np.asarray(y) for y in jax.tree.leaves(jax.jit(function, compiler_options=QUICK_COMPILATION)(*inputs))
        ]
    assert traced.outputs == tuple(map(Spec.of, expected))
    with mp.workprec(100):
        for m in (Float64(), Precise()):
            got = traced.evaluate(m, [m.load(x) for x in inputs])
            assert_close(got, expected, tolerance)
            for p, q in zip(got, expected, strict=True):
                if q.dtype.kind in "biu":
                    assert p.dtype == q.dtype and np.array_equal(p, q)
                elif isinstance(m, Precise):
                    assert all(isinstance(x, mp.mpc if q.dtype.kind == "c" else mp.mpf) for x in p.flat)


def differences(traced, inputs, wrt, tangent):
    m, step = Precise(), mp.ldexp(1, -60)
    xs = [m.load(x) for x in inputs]
    if traced.holds:
        m.held = Held()
        traced.evaluate(m, xs)
    sides = []
    for move in (step, -step):
        if m.held:
            m.held.rewind()
        sides.append(traced.evaluate(m, [*xs[:wrt], xs[wrt] + m.numbers(tangent) * move, *xs[wrt + 1 :]]))
    return [np.asarray((m.numbers(p) - m.numbers(q)) / (2 * step)) for p, q in zip(*sides, strict=True)]


def check_sweeps(traced, inputs, operands=None):
    rng = np.random.default_rng(0)
    floats = [k for k, x in enumerate(inputs) if x.dtype.kind in "fc"]
    cotangents = [drawn_like(rng, s.shape, s.dtype) if np.dtype(s.dtype).kind in "fc" else None for s in traced.outputs]
    for wrt in floats[:operands]:
        tangent = drawn_like(rng, inputs[wrt].shape, inputs[wrt].dtype)
        with mp.workprec(160):
            slopes = differences(traced, inputs, wrt, tangent)
            paired = sum(
                np.sum(c * s.astype(complex)).real for c, s in zip(cotangents, slopes, strict=True) if c is not None
            )
            for m, tolerance in ((Float64(), 1e-6), (Precise(), 1e-12)):
                xs = [m.load(x) for x in inputs]
                assert_close(traced.pushforward(m, xs, wrt, m.load(tangent)), slopes, tolerance)
                pulled = traced.pullback(m, xs, wrt, [c if c is None else m.load(c) for c in cotangents])
                assert pulled.shape == tangent.shape
                assert np.sum(pulled.astype(complex) * tangent).real == pytest.approx(paired, tolerance, tolerance)


@pytest.mark.parametrize("name", TABLE)
def test_values_are_jax_s(name):
    traced, inputs = traced_entry(name)
    check_values(traced, TABLE[name][0], inputs)


@pytest.mark.parametrize("name", [name for name, (_, *xs) in TABLE.items() if any(x.dtype.kind in "fc" for x in xs)])
def test_sweeps_are_the_differences(name):
    check_sweeps(*traced_entry(name))
