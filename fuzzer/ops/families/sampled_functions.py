"""Calculus on samples: differences, gradients, integrals, interpolation and phase unwrapping."""

import math
from typing import Any

import numpy as np
from hypothesis import strategies as st

from fuzzer.ops.calls import SOMETIMES, along_axes, one_axis
from fuzzer.ops.families.reductions import quotient_or_nan
from fuzzer.ops.families.sorting import argsort, count_below, is_ascending, sorting, table_calls
from fuzzer.ops.record import REAL_AND_COMPLEX, Bound, Call, Op, Operand
from fuzzer.oracle.arithmetic import Arithmetic
from fuzzer.oracle.numbers import Num
from strategies.formats import Array
from strategies.shapes import shapes

_ALONG_ONE_AXIS = along_axes("a", axes=one_axis)
_COORDINATES = Operand(kind="real")


def _diff(m: Arithmetic, a: Num, n: int = 1, axis: int = -1, prepend: Num = None, append: Num = None) -> Num:
    ends = {name: end for name, end in (("prepend", prepend), ("append", append)) if end is not None}
    return np.diff(a, n, axis, **{name: m.numbers(end) for name, end in ends.items()})


@st.composite
def _diff_calls(draw: st.DrawFn, budget: int) -> Call:
    call = draw(_ALONG_ONE_AXIS(budget))
    ends = {name: draw(st.sampled_from(((), call.shapes["a"]))) for name in ("prepend", "append") if draw(SOMETIMES)}
    return Call({**call.shapes, **ends}, call.kwargs)


def _ediff1d(m: Arithmetic, a: Num, to_end: Num = None, to_begin: Num = None) -> Num:
    return np.concatenate([np.ravel(x) for x in (to_begin, np.diff(np.ravel(a)), to_end) if x is not None])


@st.composite
def _ediff1d_calls(draw: st.DrawFn, budget: int) -> Call:
    ends = {name: draw(st.sampled_from(((), (2,)))) for name in ("to_end", "to_begin") if draw(SOMETIMES)}
    return Call({"a": draw(shapes(min_rank=1, max_size=budget)), **ends})


def _gradient(m: Arithmetic, f: Num, spacing: Num = 1, axis: int | None = None) -> Num:
    """One-sided at the ends. Inside, the slope of the parabola through three neighbours."""
    if axis is None and np.ndim(f) != 1:
        raise ValueError("give one axis")
    f = np.moveaxis(f, axis or 0, -1)
    gaps = np.diff(spacing) if np.ndim(spacing) else m.zeros(f.shape[-1] - 1) + spacing
    slopes, behind, ahead = quotient_or_nan(m, np.diff(f), gaps), gaps[:-1], gaps[1:]
    if np.ndim(spacing):
        inner = quotient_or_nan(m, slopes[..., :-1] * ahead + slopes[..., 1:] * behind, behind + ahead)
    else:
        inner = quotient_or_nan(m, f[..., 2:] - f[..., :-2], behind + ahead)
    return np.moveaxis(np.concatenate([slopes[..., :1], inner, slopes[..., -1:]], -1), -1, axis or 0)


@st.composite
def _gradient_calls(draw: st.DrawFn, budget: int) -> Call:
    shape = draw(shapes(min_rank=1, min_side=2, max_size=max(budget, 2)))
    axis = draw(one_axis(len(shape)))
    spacing = {"spacing": (shape[axis],) if draw(st.booleans()) else ()} if draw(st.booleans()) else {}
    return Call({"f": shape, **spacing}, {"axis": axis} if len(shape) > 1 else {})


def _trapezoid(m: Arithmetic, y: Num, x: Num = None, dx: float = 1.0, axis: int = -1) -> Num:
    y = np.moveaxis(y, axis, -1)
    widths = dx if x is None else np.diff(x if x.ndim == 1 else np.moveaxis(x, axis, -1))
    return m.sum((y[..., 1:] + y[..., :-1]) * widths / 2, -1)


@st.composite
def _trapezoid_calls(draw: st.DrawFn, budget: int) -> Call:
    call = draw(_ALONG_ONE_AXIS(budget))
    shape = call.shapes["a"]
    if draw(st.booleans()):
        x = draw(st.sampled_from(((shape[call.kwargs.get("axis", -1)],), shape)))
        return Call({"y": shape, "x": x}, call.kwargs)
    return Call({"y": shape}, {**call.kwargs, **draw(st.sampled_from(({}, {"dx": 0.25}, {"dx": -3.0})))})


def _interp(
    m: Arithmetic, x: Num, xp: Num, fp: Num, left: Any = None, right: Any = None, period: float | None = None
) -> Num:
    if np.ndim(xp) != 1 or np.shape(xp) != np.shape(fp):
        raise ValueError("xp and fp must be vectors of one length")
    shape, x = np.shape(x), np.ravel(x)
    if period is not None:
        x, xp = x % period, xp % period
        order = argsort(m, xp)
        xp = np.concatenate([xp[order[-1:]] - period, xp[order], xp[order[:1]] + period])
        fp = fp[np.concatenate([order[-1:], order, order[:1]])]
    below, reached = (count_below(m, xp, x, side) for side in ("left", "right"))
    high = np.clip(reached, 1, len(xp) - 1)
    low = np.maximum(high - 1, 0)
    value = quotient_or_nan(m, fp[low] * (xp[high] - x) + fp[high] * (x - xp[low]), xp[high] - xp[low])
    # At a repeated knot the function jumps.
    value = m.where(reached == below, value, m.where(reached == below + 1, fp[reached - 1], m.nan))
    for outside, given, end in ((x < xp[0], left, fp[0]), (x > xp[-1], right, fp[-1])):
        if given != "extrapolate":
            value = m.where(outside, end if given is None else given, value)
    return m.where(m.isnan(x), m.nan, value).reshape(shape)


def _jumps(m: Arithmetic, p: Num, discont: float | None, axis: int, period: float | None) -> Num:
    """The differences along the last axis, the period, and the least difference that is corrected."""
    turn = 2 * m.pi if period is None else m.number(period)
    return np.diff(np.moveaxis(p, axis, -1)), turn, max(turn / 2, discont or 0)


def _unwrap(m: Arithmetic, p: Num, discont: float | None = None, axis: int = -1, period: float | None = None) -> Num:
    jumps, turn, least = _jumps(m, p, discont, axis, period)
    turns = m.where(abs(jumps) < least, 0, m.sign(jumps) * m.ceil(abs(jumps) / turn - 0.5))
    turns = m.where(m.isfinite(jumps), turns, m.nan)
    return p - np.moveaxis(np.insert(m.cumsum(turns * turn, -1), 0, m.number(0), -1), -1, axis)


def _unwrap_condition(
    m: Arithmetic, p: Num, discont: float | None = None, axis: int = -1, period: float | None = None
) -> float:
    """A difference within a few roundings of a threshold may go either way, and moves all that follows."""
    jumps, turn, least = _jumps(m, p, discont, axis, period)
    sizes = abs(jumps)
    margins = m.minimum(abs(sizes % turn - turn / 2), abs(sizes - least))
    return float(m.max(m.where(m.isfinite(sizes), 8 * (sizes + turn) / margins, 1), None)) if sizes.size else 1.0


def _knots_in_order(x: Array, xp: Array, fp: Array, period: float | None = None, **_: Any) -> bool:
    """The docstring asks for sorted points."""
    return is_ascending(xp) and not np.isnan(xp).any()


_OUTSIDE = st.sampled_from(("extrapolate", 0.0, -2.0))

OPS = [
    Op(
        "jax.numpy.diff",
        _diff,
        {"prepend": Operand(), "append": Operand()},
        REAL_AND_COMPLEX,
        {"n": st.sampled_from((2, 3, 5, 0))},
        _diff_calls,
        promises_nan=True,
    ),
    Op(
        "jax.numpy.ediff1d",
        _ediff1d,
        {"to_end": Operand(), "to_begin": Operand()},
        REAL_AND_COMPLEX,
        calls=_ediff1d_calls,
        promises_nan=True,
    ),
    Op(
        "jax.numpy.gradient",
        _gradient,
        {"spacing": _COORDINATES},
        REAL_AND_COMPLEX,
        calls=_gradient_calls,
        template="(lambda f, spacing=None, **options: "
        "jax.numpy.gradient(f, *(() if spacing is None else (spacing,)), **options))({f}, {keywords})",
        prepare=sorting("spacing"),
    ),
    Op("jax.numpy.trapezoid", _trapezoid, {"x": _COORDINATES}, REAL_AND_COMPLEX, calls=_trapezoid_calls),
    Op(
        "jax.numpy.interp",
        _interp,
        {"x": _COORDINATES, "xp": _COORDINATES},
        REAL_AND_COMPLEX,
        {"left": _OUTSIDE, "right": _OUTSIDE, "period": st.sampled_from((None, None, 2.0, 360.0))},
        table_calls("x", "xp", "fp"),
        requires=_knots_in_order,
        prepare=sorting("xp"),
    ),
    Op(
        "jax.numpy.unwrap",
        _unwrap,
        keywords={"discont": st.sampled_from((0.5, 4.0)), "period": st.sampled_from((2.0, 360.0, math.tau))},
        calls=along_axes("p", axes=one_axis),
        # Each correction is rounded at the size of its jump, as in NumPy, and carries into all that follows.
        bound=Bound.NORMWISE,
        condition=_unwrap_condition,
    ),
]
