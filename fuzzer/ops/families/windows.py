"""Sliding windows, the reductions over them that pooling layers use, and the Kaiser taper."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from hypothesis import strategies as st

from fuzzer.ops.calls import SOMETIMES
from fuzzer.ops.families.lax_reductions import MONOIDS, monoid_reduction
from fuzzer.ops.record import WIDE_REAL, Call, Op
from fuzzer.oracle.arithmetic import Arithmetic
from fuzzer.oracle.numbers import Num
from strategies.formats import Array
from strategies.shapes import Shape, shapes

Padding = str | Sequence[tuple[int, int]]
Steps = Sequence[int] | None


def dilated(length: int, dilation: int) -> int:
    return max(0, (length - 1) * dilation + 1)


def _named_padding(name: str, length: int, span: int, stride: int) -> tuple[int, int]:
    """SAME leaves one window for each stride; an odd element goes at the end, or at the start in SAME_LOWER."""
    total = max(0, (-(-length // stride) - 1) * stride + span - length)
    less, more = total // 2, total - total // 2
    return {"VALID": (0, 0), "SAME": (less, more), "SAME_LOWER": (more, less)}[name]


def windows(
    x: Array, fill: Num, sides: Sequence[int], strides: Steps, padding: Padding, base: Steps, spread: Steps
) -> Array:
    """Windows over the last axes of x. Those axes become the positions, and the windows' own axes follow.

    `base` dilates x and `spread` the window. Negative padding crops.
    """
    ones, first = (1,) * len(sides), x.ndim - len(sides)
    settings = zip(sides, strides or ones, base or ones, spread or ones, strict=True)
    for index, (side, stride, gap, step) in enumerate(settings):
        axis = first + index
        length, span = dilated(x.shape[axis], gap), dilated(side, step)
        low, high = _named_padding(padding, length, span, stride) if isinstance(padding, str) else padding[index]
        places = np.arange(-low, length + high - span + 1, stride)[:, None] + np.arange(side) * step
        is_element = (places >= 0) & (places < length) & (places % gap == 0)
        filled = np.insert(x, x.shape[axis], fill, axis)
        x = np.moveaxis(np.take(filled, np.where(is_element, places // gap, -1), axis), axis + 1, -1)
    return x


def small_steps(rank: int) -> st.SearchStrategy[Shape]:
    return st.tuples(*[st.sampled_from((1, 2, 1, 3))] * rank)


@st.composite
def window_sides(draw: st.DrawFn, lengths: Shape) -> Shape:
    """Mostly within the lengths, and small enough that the windows together stay affordable."""
    sides: list[int] = []
    for length in lengths:
        sides.append(draw(st.integers(1, min(length + draw(SOMETIMES), 7, 18 // math.prod(sides)))))
    return tuple(sides)


def _reduce_window(
    m: Arithmetic,
    operand: Num,
    *,
    init_value: float,
    computation: str,
    window_dimensions: Sequence[int],
    window_strides: Steps = None,
    padding: Padding = "VALID",
    base_dilation: Steps = None,
    window_dilation: Steps = None,
) -> Num:
    reduction, fill = monoid_reduction(m, computation, init_value), m.number(init_value)
    each = windows(operand, fill, window_dimensions, window_strides, padding, base_dilation, window_dilation)
    return reduction(each, tuple(range(operand.ndim, each.ndim)))


@st.composite
def _reduce_window_calls(draw: st.DrawFn, budget: int) -> Call:
    shape = draw(shapes(min_rank=1, min_side=1, max_size=budget))
    # JAX has derivatives for these three.
    name, steps = draw(st.sampled_from(("add", "max", "min"))), small_steps(len(shape))
    kwargs: dict[str, Any] = {"init_value": MONOIDS[name][0], "computation": name}
    kwargs["window_dimensions"] = draw(window_sides(shape))
    if draw(st.booleans()):
        kwargs["window_strides"] = draw(steps)
    kwargs |= {key: draw(steps) for key in ("base_dilation", "window_dilation") if draw(SOMETIMES)}
    if draw(st.booleans()):
        explicit = st.tuples(*[st.tuples(st.integers(0, 2), st.integers(0, 2))] * len(shape))
        # The docstring does not say whether SAME counts the holes of a dilated operand.
        named = st.nothing() if "base_dilation" in kwargs else st.sampled_from(("SAME", "SAME_LOWER"))
        kwargs["padding"] = draw(named | explicit)
        # JAX refuses a named padding unless the strides are given.
        kwargs.setdefault("window_strides", (1,) * len(shape))
    return Call({"operand": shape}, kwargs)


def _kaiser(m: Arithmetic, beta: Num, *, M: int) -> Num:
    if np.ndim(beta) or M < 2:
        raise ValueError("give one beta, and a size of at least 2")
    places = np.arange(M)
    radii = 2 * m.sqrt(m.numbers(places * places[::-1])) / (M - 1)
    return m.besseli(0, abs(beta) * radii) / m.besseli(0, abs(beta))


OPS = [
    Op(
        "jax.lax.reduce_window",
        _reduce_window,
        calls=_reduce_window_calls,
        template="jax.lax.reduce_window({operand}, computation=getattr(jax.lax, {computation}), {keywords})",
        promises_nan=True,
        accumulates=True,
    ),
    Op(
        "jax.numpy.kaiser",
        _kaiser,
        dtypes=WIDE_REAL,
        keywords={"M": st.integers(2, 40)},
        calls=lambda _: st.just(Call({"beta": ()})),
        # The window has the default float dtype, whatever beta's is.
        template="jax.numpy.kaiser({M}, {beta}).astype({beta}.dtype)",
    ),
]
