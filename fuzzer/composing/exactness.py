"""A proof that a step rounds nothing, in whatever order a compiler takes its sums and products."""

import math
from collections.abc import Sequence

import numpy as np

from fuzzer.composing.forms import Form, Law
from fuzzer.composing.values import Value, kind_of, range_of
from strategies.formats import Array, format_of


class Inexact(Exception):
    """Some correct implementation may round here."""


def _holds(dtype: str, size: float, grain: float, roundoff: float = 0) -> bool:
    """Whether every multiple of `grain` up to `size` is a normal number of the float dtype."""
    fmt = format_of(dtype)
    return grain >= fmt.smallest_normal and size * max(fmt.unit_roundoff, roundoff) <= grain


def exact_value(
    form: Form, data: Sequence[Value], result: Array, dtype: str, terms: int, product_roundoff: float
) -> Value:
    """`size` ignores cancellation, so it also bounds the partial results of sums that were merged or reordered."""
    if form.law in (Law.APPROXIMATES, Law.NORMALISES) or form.name == "mean" or np.isnan(result).any():
        raise Inexact
    if kind_of(dtype) != "f":
        low, high = range_of(dtype)
        # StableHLO leaves integer overflow to the implementation.
        if result.min() < low or result.max() > high:
            raise Inexact
        return Value(result, dtype, None, float(abs(result).max()), 1.0)
    size, grain = max(x.size for x in data), min(x.grain for x in data)
    if form.law in (Law.MOVES, Law.ORDERS):
        return Value(result, dtype, None, max(size, float(abs(result).max())), grain)
    if form.law is Law.ADDS:
        size = terms * size if form.family else sum(x.size for x in data)
    elif form.law is Law.MULTIPLIES:
        if form.family and not all(_holds(x.dtype, x.size, x.grain, product_roundoff) for x in data):
            raise Inexact
        size, grain = terms * math.prod(max(x.size, 1) for x in data), math.prod(x.grain for x in data)
    if not _holds(dtype, size, grain):
        raise Inexact
    return Value(result, dtype, None, size, grain)
