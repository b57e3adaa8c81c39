"""Changes of dtype, and the bits of a float or a key."""

import copy
from collections.abc import Sequence

import numpy as np

from fuzzer.graph.arrays import numbers, stored_as
from fuzzer.graph.operations import emulated_format
from fuzzer.graph.steps import Linear, Rule, Step
from fuzzer.oracle.arithmetic import Arithmetic
from fuzzer.oracle.numbers import Num
from fuzzer.tracing.native import packed_keys
from fuzzer.tracing.rules.elementwise import defined, lanewise
from strategies.formats import Array, widen


def _truncated(m: Arithmetic, x: Array, dtype: np.dtype[np.integer]) -> Array:
    """As XLA does: NaN gives 0, and values out of range give the nearest end."""
    limits = np.iinfo(dtype)
    high, low = np.asarray(x >= m.numbers(limits.max)), np.asarray(x <= m.numbers(limits.min))
    inside = np.where(high | low | m.isnan(x), m.numbers(0), x).astype(dtype)
    return np.where(high, dtype.type(limits.max), np.where(low, dtype.type(limits.min), inside))


def _convert(m: Arithmetic, step: Step, x: Array) -> Num:
    """Between floats it is the identity: the rounding is error, which the format's roundoff allows for."""
    old, new = step.operands[0], step.results[0]
    if new.dtype == np.bool_:
        return np.logical_not(x == 0)
    if old.is_complex and not new.is_complex:
        x = numbers(m, m.real(x))
    return x if new.format else _truncated(m, x, new.dtype) if old.format else x.astype(new.dtype)


def _unchanged(m: Arithmetic, step: Step, operands: Sequence[Array], results: Sequence[Array]) -> Linear:
    return lanewise(m, lambda wrt: int(wrt == 0))


def _bitcast(m: Arithmetic, step: Step, x: Array) -> Num:
    """The bits of a float are those of the nearest number that its dtype holds."""
    old, new = step.operands[0], step.results[0]
    if old.dtype == new.dtype:
        return x
    stored = stored_as(x, old.format) if old.format else x
    return widen(np.ascontiguousarray(stored).reshape(-1).view(new.dtype).reshape(new.shape))


def _bitcast_slopes(m: Arithmetic, step: Step, operands: Sequence[Array], results: Sequence[Array]) -> Linear:
    if step.operands[0].dtype == step.results[0].dtype:
        return _unchanged(m, step, operands, results)
    return Linear(lambda tangents: [None], lambda cotangents, wanted: [None])


def _in_format(m: Arithmetic, step: Step) -> Arithmetic:
    other = copy.copy(m)
    other.format = step.formats[0] or m.format
    return other


def _reduce_precision(m: Arithmetic, step: Step, x: Array) -> Num:
    if emulated_format(step.primitive, step.params):
        return x
    return defined("lax.reduce_precision")(_in_format(m, step), x[()], **step.params)


RULES = {
    "convert_element_type": Rule(_convert, _unchanged),
    "bitcast_convert_type": Rule(_bitcast, _bitcast_slopes, rounds=False),
    "reduce_precision": Rule(_reduce_precision, _unchanged),
    "nextafter": Rule(lambda m, step, x, y: defined("jnp.nextafter")(_in_format(m, step), x[()], y[()]), _unchanged),
    "random_wrap": Rule(lambda m, step, x: packed_keys(x)),
    "random_unwrap": Rule(lambda m, step, x: x["words"]),
}
