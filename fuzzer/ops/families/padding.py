"""The modes of `pad` that compute their values. The others only move data."""

from typing import Any

import numpy as np
from hypothesis import strategies as st

from fuzzer.ops.families.quantiles import median
from fuzzer.ops.record import Call, Op
from fuzzer.oracle.arithmetic import Arithmetic
from fuzzer.oracle.numbers import Num
from strategies.formats import Array
from strategies.shapes import shapes

_STATISTICS = {
    "mean": lambda m, x: m.sum(x, -1, keepdims=True) / x.shape[-1],
    "median": lambda m, x: median(m, x, -1, keepdims=True),
    "maximum": lambda m, x: m.max(x, -1, keepdims=True),
    "minimum": lambda m, x: m.min(x, -1, keepdims=True),
}
# By mode, the index of the first element that is mirrored.
_MIRRORS = {"reflect": 1, "symmetric": 0}


def _pad(
    m: Arithmetic,
    array: Num,
    *,
    pad_width: tuple[int, int],
    mode: str,
    stat_length: int | None = None,
    end_values: float = 0,
    reflect_type: str = "even",
) -> Num:
    """Each axis in turn, so that a corner is computed from earlier padding."""

    def outward(x: Array, width: int) -> Num:
        """The values before the start of the last axis, nearest first."""
        if mode in _STATISTICS:
            return np.repeat(_STATISTICS[mode](m, x[..., :stat_length]), width, -1)
        if mode == "linear_ramp":
            share = m.numbers(np.arange(1, width + 1)) / max(width, 1)
            return m.sum(np.stack(np.broadcast_arrays(x[..., :1], x[..., :1] * -share, share * end_values)), 0)
        if mode not in _MIRRORS or reflect_type != "odd" or width >= x.shape[-1]:
            raise ValueError("only statistics, ramps and odd reflections narrower than the array are defined")
        return 2 * x[..., :1] - x[..., _MIRRORS[mode] :][..., :width]

    before, after = pad_width
    for axis in range(np.ndim(array)):
        x = np.moveaxis(array, axis, -1)
        parts = [outward(x, before)[..., ::-1], x, outward(x[..., ::-1], after)]
        array = np.moveaxis(np.concatenate(parts, -1), -1, axis)
    return array


@st.composite
def _calls(draw: st.DrawFn, budget: int) -> Call:
    shape = draw(shapes(min_rank=1, max_rank=2, min_side=2, max_size=max(budget, 4)))
    mode = draw(st.sampled_from((*_STATISTICS, "linear_ramp", *_MIRRORS)))
    widths = st.integers(0, min(4, min(shape) - 1) if mode in _MIRRORS else 4)
    kwargs: dict[str, Any] = {"pad_width": (draw(widths), draw(widths)), "mode": mode}
    if mode in _MIRRORS:
        kwargs["reflect_type"] = "odd"
    elif draw(st.booleans()):
        kwargs |= {"stat_length": draw(st.integers(1, 5))} if mode in _STATISTICS else {"end_values": -2.5}
    return Call({"array": shape}, kwargs)


OPS = [Op("jax.numpy.pad", _pad, calls=_calls)]
