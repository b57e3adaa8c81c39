"""Convolutions of vectors."""

from typing import Any

import numpy as np
from hypothesis import strategies as st
from numpy.lib.stride_tricks import sliding_window_view

from fuzzer.ops.families.contractions import PRECISION, contraction
from fuzzer.ops.record import Call
from fuzzer.oracle.arithmetic import Arithmetic
from fuzzer.oracle.numbers import Num
from strategies.formats import Array
from strategies.shapes import sides


def full_convolution(m: Arithmetic, a: Num, v: Num) -> Num:
    short, long = sorted((a, v), key=len)
    margin = m.zeros(len(short) - 1)
    return m.matmul(sliding_window_view(np.concatenate([margin, long, margin]), len(short)), short[::-1])


def _portion(full: Array, short: int, mode: str, same_from: int) -> Array:
    """As in NumPy, "same" has the length of the longer input."""
    start, dropped = {"full": (0, 0), "same": (same_from, short - 1), "valid": (short - 1, 2 * short - 2)}[mode]
    return full[start : start + len(full) - dropped]


def _convolve(
    m: Arithmetic, a: Num, v: Num, mode: str = "full", precision: Any = None, preferred_element_type: Any = None
) -> Num:
    short = min(len(a), len(v))
    return _portion(full_convolution(m, a, v), short, mode, (short - 1) // 2)


def _correlate(
    m: Arithmetic,
    a: Num,
    v: Num,
    mode: str = "valid",
    precision: Any = None,
    preferred_element_type: Any = None,
) -> Num:
    short = min(len(a), len(v))
    same_from = (short - 1) // 2 if len(a) >= len(v) else short // 2
    return _portion(full_convolution(m, a, m.conj(v[::-1])), short, mode, same_from)


@st.composite
def vector_pairs(draw: st.DrawFn, budget: int) -> Call:
    first = draw(sides(max_side=budget))
    a, v = draw(st.permutations([first, draw(sides(max_side=max(1, min(first, 16 * budget // first))))]))
    return Call({"a": (a,), "v": (v,)})


_MODES = {**PRECISION, "mode": st.sampled_from(("full", "same", "valid"))}

OPS = [
    contraction("jax.numpy.convolve", _convolve, vector_pairs, keywords=_MODES),
    contraction("jax.numpy.correlate", _correlate, vector_pairs, keywords=_MODES),
]
