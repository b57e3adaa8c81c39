"""The rewrite is compared with products of operands that were rounded in NumPy."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.sharding import Mesh, PartitionSpec

from fuzzer.execution.backends import BACKENDS

A, B, C = np.random.default_rng(0).normal(size=(3, 8, 8)).astype(np.float32)
tf32, bf16 = BACKENDS["emulated-tf32"].wrap, BACKENDS["emulated-bf16"].wrap


def rounded(x, bits):
    mantissa, exponent = np.frexp(x.astype(np.float64))
    return np.ldexp(np.rint(np.ldexp(mantissa, bits + 1)), exponent - bits - 1)


def bits_seen(got, a=A, b=B, product=np.matmul):
    """Which rounding of the operands explains the result best."""
    errors = {bits: np.abs(got - product(rounded(a, bits), rounded(b, bits))).max() for bits in (7, 10, 15, 23)}
    best = min(errors, key=errors.get)
    assert errors[best] < 3e-6
    return best


@jax.custom_jvp
def with_jvp(a, b):
    return a @ b


with_jvp.defjvp(lambda primals, tangents: (with_jvp(*primals), tangents[0] @ primals[1]))


@jax.custom_vjp
def with_vjp(a, b):
    return a @ b


with_vjp.defvjp(lambda a, b: (a @ b, b), lambda b, cotangent: (cotangent @ b.T, None))


def sharded(a, b):
    mesh, rows = Mesh(np.array(jax.devices()[:1]), ("i",)), PartitionSpec("i")
    return jax.shard_map(jnp.matmul, mesh=mesh, in_specs=(rows, PartitionSpec()), out_specs=rows)(a, b)


def solve(a, b):
    return lax.custom_linear_solve(lambda x: x, b, lambda _, x: a @ x)


PRODUCTS = {
    "eager": jnp.matmul,
    "jit": jax.jit(jnp.matmul),
    "constant": lambda a, b: jax.jit(lambda a: a @ B)(a),
    "vmap": jax.vmap(jnp.matmul, (0, None)),
    "scan": lambda a, b: lax.scan(lambda c, _: (c @ b, None), a, None, length=1)[0],
    "cond": lambda a, b: lax.cond(a[0, 0] > 0, jnp.matmul, jnp.add, a, b),
    "while": lambda a, b: lax.while_loop(lambda s: s[0] < 1, lambda s: (s[0] + 1, s[1] @ b), (0, a))[1],
    "checkpoint": jax.checkpoint(jnp.matmul),
    "shard_map": sharded,
    "jit(shard_map)": jax.jit(sharded),
    "custom_jvp": with_jvp,
    "custom_vjp": with_vjp,
    "jit(custom_vjp)": jax.jit(with_vjp),
    "custom_linear_solve": solve,
    "jvp": lambda a, b: jax.jvp(lambda x: x @ b, (C,), (a,))[1],
    "vjp": lambda a, b: jax.vjp(lambda x: x @ b.T, C)[1](a)[0],
    "jvp rule": lambda a, b: jax.jvp(lambda x: with_jvp(x, b), (C,), (a,))[1],
    "vjp rule": lambda a, b: jax.vjp(lambda x: with_vjp(x, b.T), C)[1](a)[0],
    "grad(checkpoint)": lambda a, b: jax.grad(jax.checkpoint(lambda x: (x @ b.T * a).sum()))(C),
    "ragged": lambda a, b: lax.ragged_dot(a, jnp.stack([b, b]), jnp.array([3, 5])),
    "default algorithm": lambda a, b: jnp.matmul(a, b, precision=lax.DotAlgorithmPreset.DEFAULT),
    "convolution": lambda a, b: lax.conv(a[:, :, None], b.T[:, :, None], (1,), "VALID")[:, :, 0],
}


@pytest.mark.parametrize("name", PRODUCTS)
def test_products_are_rounded_wherever_they_are(name):
    a, b, fun = jnp.asarray(A), jnp.asarray(B), PRODUCTS[name]
    assert [bits_seen(each(a, b)) for each in (tf32(fun), bf16(fun), fun)] == [10, 7, 23]


@pytest.mark.parametrize(
    ("precision", "expected"), [("bfloat16", [10, 7]), ("tensorfloat32", [10, 15]), ("float32", [23, 23])]
)
@pytest.mark.parametrize("convolve", [False, True])
def test_precision_is_respected(precision, expected, convolve):
    def product(a, b, precision=None):
        if convolve:
            return lax.conv(a[:, :, None], b.T[:, :, None], (1,), "VALID", precision)[:, :, 0]
        return jnp.matmul(a, b, precision=precision)

    assert [bits_seen(wrap(product)(A, B, precision=precision)) for wrap in (tf32, bf16)] == expected
    with jax.default_matmul_precision(precision):
        assert [bits_seen(wrap(product)(A, B)) for wrap in (tf32, bf16)] == expected


def test_a_named_algorithm_is_left_alone():
    assert bits_seen(bf16(jnp.matmul)(A, B, precision="F32_F32_F32")) == 23


@pytest.mark.parametrize(
    ("a", "b"), [(A, B[0]), (A[0], B), (A, B[:, :1]), (A[:, :1], B[:1]), (A[0], B[0]), (A[:, None], B[:, :, None])]
)
def test_tf32_spares_vectors_and_bfloat16_does_not(a, b):
    assert [bits_seen(wrap(jnp.matmul)(a, b), a, b) for wrap in (tf32, bf16)] == [23, 7]


def test_other_dtypes_and_operations_are_left_alone():
    def fun(a, *, scale):
        half, whole = a.astype(jnp.float16), (9 * a).astype(jnp.int32)
        return {"half": half @ half, "int": whole @ whole, "scaled": a * scale}

    got, plain = bf16(fun)(jnp.asarray(A), scale=3), fun(jnp.asarray(A), scale=3)
    assert got.keys() == plain.keys() and all(np.array_equal(got[key], plain[key]) for key in plain)


def test_vmap_degrades_a_network_on_tf32():
    rng = np.random.default_rng(1)
    weights = [(0.01 * rng.normal(size=shape)).astype(np.float32) for shape in [(512, 1), (512, 512), (1, 512)]]
    inputs = rng.uniform(0, 0.01, (16, 1)).astype(np.float32)

    def network(x, xp=jnp):
        return xp.dot(weights[2], xp.maximum(xp.dot(weights[1], xp.maximum(xp.dot(weights[0], x), 0)), 0))

    exact, one = np.array([network(x.astype(np.float64), np) for x in inputs]), tf32(network)
    each, batched = np.array([one(x) for x in inputs]), tf32(jax.vmap(network))(inputs)
    assert np.linalg.norm(batched - exact) > 100 * np.linalg.norm(each - exact)
