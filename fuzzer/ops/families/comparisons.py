"""Comparisons, predicates, and the ops that choose among their operands by them."""

from collections.abc import Callable
from typing import Any

import numpy as np
from hypothesis import strategies as st

from fuzzer.ops.families.arithmetic import EVERY_FLOAT, EVERY_REAL
from fuzzer.ops.record import MASK, REAL, Bound, Call, Op
from fuzzer.oracle.arithmetic import Arithmetic
from fuzzer.oracle.numbers import Num
from strategies.domains import REALS
from strategies.formats import Array
from strategies.shapes import broadcast_shapes

_TOLERANCES: dict[str, st.SearchStrategy[Any]] = {
    "rtol": st.sampled_from((0.0, 1e-2, 0.5)),
    "atol": st.sampled_from((0.0, 1e-3, 1.0)),
    "equal_nan": st.just(True),
}
# Every format holds these exactly.
_SUBSTITUTES = st.sampled_from((1.0, -2.5, 96.0))


def _less(m: Arithmetic, x: Num, y: Num) -> Num:
    """Complex numbers are ordered by real part, and then by imaginary part."""
    return (m.real(x) < m.real(y)) | ((m.real(x) == m.real(y)) & (m.imag(x) < m.imag(y)))


def _less_equal(m: Arithmetic, x: Num, y: Num) -> Num:
    return _less(m, x, y) | (x == y)


def _are_ordered(x: Array, y: Array) -> Any:
    """A complex number with a NaN part has no agreed place in the order."""
    return np.isrealobj(x) or ~(np.isnan(x) | np.isnan(y))


def _maximum(m: Arithmetic, x: Num, y: Num) -> Num:
    return m.where(_less(m, x, y) | m.isnan(y), y, x)


def _minimum(m: Arithmetic, x: Num, y: Num) -> Num:
    return m.where(_less(m, y, x) | m.isnan(y), y, x)


def _fmax(m: Arithmetic, x: Num, y: Num) -> Num:
    return m.where(_less(m, x, y) | m.isnan(x), y, x)


def _fmin(m: Arithmetic, x: Num, y: Num) -> Num:
    return m.where(_less(m, y, x) | m.isnan(x), y, x)


def _clip(m: Arithmetic, x: Num, min: Num = None, max: Num = None) -> Num:
    raised = x if min is None else m.maximum(x, min)
    return raised if max is None else m.minimum(raised, max)


def _heaviside(m: Arithmetic, x: Num, at_zero: Num) -> Num:
    return m.where(x == 0, at_zero, (m.sign(x) + 1) / 2)


def _nan_to_num(
    m: Arithmetic, x: Num, nan: float = 0.0, posinf: float | None = None, neginf: float | None = None
) -> Num:
    highest = m.format.max if posinf is None else posinf
    lowest = -m.format.max if neginf is None else neginf

    def replaced(part: Num) -> Num:
        return m.where(m.isnan(part), nan, m.where(m.isinf(part), m.where(part > 0, highest, lowest), part))

    return replaced(m.real(x)) + 1j * replaced(m.imag(x)) if m.is_complex(x) else replaced(x)


def _isclose(m: Arithmetic, a: Num, b: Num, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False) -> Num:
    within = m.isfinite(a) & m.isfinite(b) & (abs(a - b) <= atol + rtol * abs(b))
    return within | (a == b) | (equal_nan & m.isnan(a) & m.isnan(b))


def _allclose(m: Arithmetic, a: Num, b: Num, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False) -> Num:
    return np.all(_isclose(m, a, b, rtol, atol, equal_nan))


def _pairs(budget: int) -> st.SearchStrategy[Call]:
    return broadcast_shapes(2, max_size=budget).map(lambda pair: Call({"a": pair[0], "b": pair[1]}))


def _exact(name: str, definition: Callable[..., Num], **fields: Any) -> Op:
    return Op(f"jax.numpy.{name}", definition, **{"dtypes": EVERY_FLOAT, "bound": Bound.EXACT, **fields})


def _test(name: str, definition: Callable[..., Num], **fields: Any) -> Op:
    return _exact(name, definition, result="bool", **fields)


OPS = [
    _test("equal", lambda m, x, y: x == y),
    _test("not_equal", lambda m, x, y: np.logical_not(x == y)),
    _test("less", _less, requires=_are_ordered),
    _test("less_equal", _less_equal, requires=_are_ordered),
    _test("greater", lambda m, x, y: _less(m, y, x), requires=_are_ordered),
    _test("greater_equal", lambda m, x, y: _less_equal(m, y, x), requires=_are_ordered),
    _test("isnan", lambda m, x: m.isnan(x)),
    _test("isinf", lambda m, x: m.isinf(x)),
    _test("isfinite", lambda m, x: m.isfinite(x)),
    _test("isposinf", lambda m, x: x == m.inf, dtypes=EVERY_REAL),
    _test("isneginf", lambda m, x: x == -m.inf, dtypes=EVERY_REAL),
    _test("isreal", lambda m, x: m.imag(x) == 0),
    _test("iscomplex", lambda m, x: np.logical_not(m.imag(x) == 0)),
    # The sign of a NaN means nothing.
    _test("signbit", lambda m, x: m.signbit(x), dtypes=REAL, requires=lambda x: ~np.isnan(x)),
    # The difference and the tolerance are rounded, so either answer is right at the boundary.
    Op("jax.numpy.isclose", _isclose, dtypes=EVERY_FLOAT, keywords=_TOLERANCES, result="bool"),
    Op("jax.numpy.allclose", _allclose, dtypes=EVERY_FLOAT, keywords=_TOLERANCES, calls=_pairs, result="bool"),
    _exact("maximum", _maximum, promises_nan=True),
    _exact("minimum", _minimum, promises_nan=True),
    _exact("fmax", _fmax, promises_nan=True),
    _exact("fmin", _fmin, promises_nan=True),
    _exact("clip", _clip, operands={"min": REALS, "max": REALS}, dtypes=EVERY_REAL),
    Op(
        "jax.lax.clamp",
        lambda m, low, x, high: _clip(m, x, low, high),
        dtypes=EVERY_REAL,
        bound=Bound.EXACT,
        template="jax.lax.clamp(*jax.numpy.broadcast_arrays({low}, {x}, {high}))",
        # An empty interval has no nearest point.
        requires=lambda low, x, high: low <= high,
    ),
    _exact("where", lambda m, condition, x, y: m.where(condition, x, y), operands={"condition": MASK}),
    _exact("heaviside", _heaviside, dtypes=EVERY_REAL),
    _exact("nan_to_num", _nan_to_num, keywords=dict.fromkeys(("nan", "posinf", "neginf"), _SUBSTITUTES)),
]

UNCOVERED = {
    f"jax.lax.{primitive}": f"reached through jax.numpy.{wrapper}"
    for primitive, wrapper in {
        "eq": "equal",
        "ne": "not_equal",
        "lt": "less",
        "le": "less_equal",
        "gt": "greater",
        "ge": "greater_equal",
        "is_finite": "isfinite",
        "max": "maximum",
        "min": "minimum",
        "select": "where",
        "select_n": "where",
    }.items()
}
