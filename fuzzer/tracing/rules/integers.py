"""Comparisons, and integer and bit arithmetic as XLA defines it: with wrap-around, and no traps."""

import operator
from collections.abc import Callable

import numpy as np

from fuzzer.graph.steps import Rule, Step
from fuzzer.ops.catalogue import find_op
from fuzzer.oracle.arithmetic import Arithmetic
from fuzzer.oracle.numbers import Num
from strategies.formats import Array


def remainder(x: Array, y: Array) -> Array:
    return np.where(y == 0, x, np.fmod(x, y))


def quotient(x: Array, y: Array) -> Array:
    """Truncated. Division by zero sets every bit."""
    return np.where(y == 0, ~np.zeros_like(x), (x - np.fmod(x, y)) // y)


def _as(kind: str, x: Array) -> Array:
    return x.astype(f"{kind}{x.itemsize}")


def _shift(kind: str, shift: np.ufunc) -> Callable[[Array, Array], Array]:
    """NumPy, like XLA, shifts every bit out when the count is negative or past the width."""
    return lambda x, count: shift(_as(kind, x), _as(kind, count)).astype(x.dtype)


def _leading_zeros(x: Array) -> Array:
    bits, width = _as("u", x), 8 * x.itemsize
    for power in range(width.bit_length() - 1):
        bits = bits | (bits >> (1 << power))
    return np.asarray(width - np.bitwise_count(bits))


def _high_product(x: Array, y: Array) -> Array:
    return np.asarray((x.astype(object) * y.astype(object)) >> (8 * x.itemsize)).astype(x.dtype)


def _plain(function: Callable[..., Num]) -> Rule:
    return Rule(lambda m, step, *operands: function(*operands), rounds=False)


def _comparison(name: str, compare: Callable[[Num, Num], Num]) -> Rule:
    def apply(m: Arithmetic, step: Step, x: Array, y: Array) -> Num:
        return find_op(f"jnp.{name}").definition(m, x[()], y[()]) if step.operands[0].is_complex else compare(x, y)

    return Rule(apply, rounds=False)


def _totally_before(m: Arithmetic, step: Step, x: Array, y: Array) -> Num:
    """In IEEE 754's total order, where -0 precedes 0. The sign of a NaN means nothing, so all come last."""
    if not step.operands[0].format:
        return x < y
    return (x < y) | (m.isnan(y) & ~m.isnan(x)) | ((x == y) & m.signbit(x) & ~m.signbit(y))


RULES = {
    "eq": _plain(operator.eq),
    "ne": _plain(lambda x, y: np.logical_not(x == y)),
    "lt": _comparison("less", operator.lt),
    "le": _comparison("less_equal", operator.le),
    "gt": _comparison("greater", operator.gt),
    "ge": _comparison("greater_equal", operator.ge),
    "lt_to": Rule(_totally_before),
    "le_to": Rule(lambda m, step, x, y: ~_totally_before(m, step, y, x)),
    "eq_to": Rule(lambda m, step, x, y: ~(_totally_before(m, step, x, y) | _totally_before(m, step, y, x))),
    "is_finite": Rule(lambda m, step, x: m.isfinite(x)),
    "and": _plain(np.bitwise_and),
    "or": _plain(np.bitwise_or),
    "xor": _plain(np.bitwise_xor),
    "not": _plain(np.invert),
    "shift_left": _plain(_shift("u", np.left_shift)),
    "shift_right_logical": _plain(_shift("u", np.right_shift)),
    "shift_right_arithmetic": _plain(_shift("i", np.right_shift)),
    "population_count": _plain(lambda x: np.bitwise_count(_as("u", x))),
    "clz": _plain(_leading_zeros),
    "mulhi": _plain(_high_product),
}
