"""Ops that rescale along an axis: softmax and its relatives, and standardisation."""

import numpy as np
from hypothesis import strategies as st

from fuzzer.ops.calls import along_axes
from fuzzer.ops.families.reductions import masked
from fuzzer.ops.record import MASK, Op
from fuzzer.oracle.arithmetic import Arithmetic, Axis
from fuzzer.oracle.numbers import Num


def _softmax(m: Arithmetic, x: Num, axis: Axis = -1, where: Num = None) -> Num:
    kept = masked(m, x, where, -m.inf)
    weights = m.exp(kept - m.max(kept, axis, keepdims=True))
    return masked(m, weights / m.sum(weights, axis, keepdims=True), where, 0)


def _standardize(
    m: Arithmetic, x: Num, axis: Axis = -1, epsilon: float = 1e-5, where: Num = None, algorithm: str = "fast"
) -> Num:
    count = m.numbers(np.sum(np.broadcast_to(True if where is None else where, x.shape), axis, keepdims=True))
    centred = x - m.sum(masked(m, x, where, 0), axis, keepdims=True) / count
    variance = m.sum(masked(m, centred * centred, where, 0), axis, keepdims=True) / count
    return centred / m.sqrt(variance + epsilon)


OPS = [
    Op("jax.nn.softmax", _softmax, {"where": MASK}, calls=along_axes("x", optional=["where"])),
    Op(
        "jax.nn.standardize",
        _standardize,
        {"where": MASK},
        keywords={"epsilon": st.sampled_from((1e-3, 0.5)), "algorithm": st.just("stable")},
        calls=along_axes("x", optional=["where"]),
    ),
]
