"""Mixed-precision faults, most beside a healthy twin."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import fuzzer
from tests.spoiling import EXPECTATIONS, scaled_rule

rng = np.random.default_rng(0)
f32, bf16, fp8 = np.float32, jnp.bfloat16, jnp.float8_e4m3fn


def normal(*shape, dtype=f32):
    return rng.normal(size=shape).astype(dtype)


def scaled_product(scale):
    return lambda x, w: jnp.dot((x * scale).astype(fp8), w.astype(fp8), preferred_element_type=f32) / scale


def dense_loss(s):
    return lambda w, x: (jnp.tanh(x.astype(bf16) @ s(w).astype(bf16)).astype(f32) ** 2).sum()


def rotary(angle_dtype):
    def turn(x, position):
        angle = position.astype(angle_dtype)[:, None] * jnp.asarray(1e4 ** (-np.arange(8) / 8), angle_dtype)
        return x * jnp.cos(angle).astype(x.dtype)

    return turn


def accumulated(dtype):
    return lambda parts: jax.lax.scan(
        lambda total, part: (total + part.astype(dtype), None), jnp.zeros(8, dtype), parts
    )[0].astype(f32)


def movement(weights, gradient):
    return (weights - 1e-4 * gradient / (jnp.abs(gradient) + 1e-8)) - weights


x, w, weights = normal(8, 64), normal(64, 16), 1 + normal(64) / 10
layer, rows, parts = normal(16, 16) / 4, normal(8, 16), 1 + normal(1024, 8) / 10
heads, positions = normal(8, 8, dtype=bf16), np.arange(500, 508, dtype=np.int32)

CASES = {
    "float8 product, well scaled": ("no fault", partial(fuzzer.check, scaled_product(1), x, w)),
    "float8 product, all zeros": ("fault", partial(fuzzer.check, scaled_product(1e-4), x, w)),
    "bfloat16 layer, right gradient": (
        "passes",
        partial(fuzzer.check, dense_loss(lambda w: w), layer, rows, transform="grad"),
    ),
    "bfloat16 layer, rule 2% off": (
        "fault",
        partial(fuzzer.check, dense_loss(scaled_rule(1.02)), layer, rows, transform="grad"),
    ),
    "rotary angles in float32": ("passes", partial(fuzzer.check, rotary(f32), heads, positions)),
    "rotary angles in bfloat16": ("fault", partial(fuzzer.check, rotary(bf16), heads, positions)),
    "float32 accumulator": ("passes", partial(fuzzer.check, accumulated(f32), parts)),
    "bfloat16 accumulator": ("fault", partial(fuzzer.check, accumulated(bf16), parts)),
    "an update that moves no bfloat16 weight": (
        "no pass",
        partial(fuzzer.check, movement, weights.astype(bf16), normal(64, dtype=bf16)),
    ),
}


@pytest.mark.parametrize(("expected", "check"), CASES.values(), ids=CASES)
def test_verdict(expected, check):
    result = check()
    assert EXPECTATIONS[expected](result), result.report
