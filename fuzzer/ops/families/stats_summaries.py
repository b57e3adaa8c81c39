"""The statistics of a sample in jax.scipy.stats."""

from itertools import groupby

import numpy as np
from hypothesis import strategies as st

from fuzzer.ops.calls import along_axes, one_axis
from fuzzer.ops.record import Bound, Op
from fuzzer.oracle.arithmetic import Arithmetic
from fuzzer.oracle.numbers import Num
from strategies.formats import Array

_SAMPLES = along_axes("a", axes=lambda rank: one_axis(rank) | st.none())


def _sem(
    m: Arithmetic,
    a: Num,
    axis: int | None = 0,
    ddof: int = 1,
    nan_policy: str = "propagate",
    keepdims: bool = False,
) -> Num:
    def last(sample: Array) -> Num:
        omitted = m.isnan(sample) & (nan_policy == "omit")
        count = m.numbers(np.sum(~omitted, -1))
        mean = m.sum(m.where(omitted, 0, sample), -1, keepdims=True) / count[..., None]
        squares = m.sum(m.where(omitted, 0, (sample - mean) ** 2), -1)
        return m.where(count > ddof, m.sqrt(squares / (count * (count - ddof))), m.nan)

    return m.reduce(last, a, axis, keepdims)


def _ties(row: Array) -> list[list[int]]:
    """The positions of equal values, from the least value up."""
    return [list(group) for _, group in groupby(sorted(range(len(row)), key=row.item), key=row.item)]


def _rankdata(m: Arithmetic, a: Num, method: str = "average", axis: int | None = None) -> Num:
    def ranks(row: Array) -> Array:
        result, below = np.full(len(row), np.nan), 0
        for dense, tied in enumerate([] if m.isnan(row).any() else _ties(row), 1):
            first, last = below + 1, below + len(tied)
            shared = {"average": (first + last) / 2, "min": first, "max": last, "dense": dense}
            result[tied], below = range(first, last + 1) if method == "ordinal" else shared[method], last
        return result

    return ranks(np.ravel(a)) if axis is None else np.apply_along_axis(ranks, axis, a)


def _mode(m: Arithmetic, a: Num, axis: int | None = 0, keepdims: bool = False) -> tuple[Num, Num]:
    """Of equally common values, the least, as in SciPy."""

    def commonest(row: Array) -> Array:
        if m.isnan(row).any():
            return m.numbers([np.nan, np.nan])
        tied = max(_ties(row), key=len)
        return m.numbers([row[tied[0]], len(tied)])

    both = np.apply_along_axis(commonest, -1, np.ravel(a) if axis is None else np.moveaxis(a, axis, -1))
    axes = (tuple(range(a.ndim)) if axis is None else axis) if keepdims else ()
    return np.expand_dims(both[..., 0], axes), np.expand_dims(both[..., 1], axes)


OPS = [
    Op(
        "jax.scipy.stats.sem",
        _sem,
        keywords={"ddof": st.sampled_from((0, 2)), "nan_policy": st.just("omit"), "keepdims": st.just(True)},
        calls=_SAMPLES,
    ),
    Op(
        "jax.scipy.stats.rankdata",
        _rankdata,
        keywords={"method": st.sampled_from(("min", "max", "dense", "ordinal"))},
        calls=_SAMPLES,
        bound=Bound.EXACT,
        # Ranks come in the default float type, which depends on the x64 setting. float32 holds them exactly.
        result="float32",
        template="jax.scipy.stats.rankdata({a}, {keywords}).astype('float32')",
    ),
    Op(
        "jax.scipy.stats.mode",
        _mode,
        keywords={"keepdims": st.just(True)},
        calls=_SAMPLES,
        bound=Bound.EXACT,
        result=("same", "int"),
    ),
]
