"""Strategies for arrays that keep to a constraint, or to an order."""

from collections.abc import Iterable

from hypothesis import strategies as st
from hypothesis.errors import InvalidArgument
from numpy.typing import DTypeLike

from strategies.constraints import CONSTRAINTS, constrained, constraint_for
from strategies.domains import REALS, Domain
from strategies.formats import Array, format_of
from strategies.orderings import Order, Scale
from strategies.shapes import Shape, checked_shape
from strategies.values import FINITE_FAMILIES, arrays


def constrained_arrays(
    constraint: str,
    dtype: DTypeLike = "float32",
    shape: Shape | st.SearchStrategy[Shape] | None = None,
    *,
    families: Iterable[str] = FINITE_FAMILIES,
    domain: Domain = REALS,
) -> st.SearchStrategy[Array]:
    """Arrays whose last axis, or last two, keep to a constraint after rounding into the dtype.

    >>> from hypothesis import find
    >>> p = find(constrained_arrays("simplex", "float32", (2, 4)), lambda p: True)
    >>> bool(p.min() >= 0 and abs(p.sum(-1) - 1).max() < 1e-6)
    True

    Args:
        constraint: a name from `CONSTRAINTS`, such as "simplex", "one-hot" or "positive-definite".
        dtype: one of the real `FORMATS`.
        shape: a shape, or a strategy for one. By default one vector or matrix, with a side from 1 to 8.
        families: the kinds of value that are moved onto the set, as for `arrays`.
        domain: a range that the values also keep to.
    """
    name, is_fixed = format_of(dtype).name, not (shape is None or isinstance(shape, st.SearchStrategy))
    constraint_for(constraint, name, checked_shape(shape) if is_fixed else (1, 1))  # type: ignore[arg-type]
    if shape is None:
        shape = st.integers(1, 8).map(lambda side: (side,) * CONSTRAINTS[constraint].rank)
    return arrays(name, shape, families=families, domain=domain).map(lambda x: constrained(x, constraint, domain))


def ordered_arrays(
    count: int = 2,
    dtype: DTypeLike = "float32",
    shape: Shape = (),
    *,
    families: Iterable[str] = FINITE_FAMILIES,
    domain: Domain = REALS,
) -> st.SearchStrategy[tuple[Array, ...]]:
    """Arrays of which each exceeds the one before it in every element, such as the ends of intervals.

    >>> from hypothesis import find
    >>> low, value, high = find(ordered_arrays(3, domain=Domain(0, 1)), lambda arrays: True)
    >>> bool(0 <= low < value < high <= 1)
    True

    Args:
        count: how many, from 2 upward.
        dtype: one of the real `FORMATS`.
        shape: that of each array.
        families: the kinds of value, as for `arrays`.
        domain: the range that all keep to.
    """
    fmt, families = format_of(dtype), tuple(families)
    if count < 2 or fmt.is_complex or "non-finite" in families:
        raise InvalidArgument(f"an order needs 2 or more arrays of finite real numbers, not {count} of {fmt.name}")
    each = arrays(fmt.name, checked_shape(shape), families=families, domain=domain)
    order = Order(dict.fromkeys(range(count), Scale(fmt.name, domain)), {at: at - 1 for at in range(1, count)}, {})
    return st.tuples(*[each] * count).map(lambda drawn: tuple(order.imposed(drawn)))
