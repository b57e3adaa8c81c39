"""Array shapes: mostly short axes, and now and then one that crosses a size where kernels change."""

import math
import operator

from hypothesis import strategies as st
from hypothesis.errors import InvalidArgument

Shape = tuple[int, ...]

# Vector widths, tile sizes, the reach of a 16-bit index, and the largest float16.
LADDER = (32, 512, 4096, 32768, 65504)
_SHORT_SIDES = (1, 2, 3, 2, 3, 4, 4, 5, 6, 7, 8, 9, 13, 17)


def checked_shape(shape: int | Shape) -> Shape:
    """A caller's shape as a tuple. One number is one axis, as in NumPy."""
    try:
        lengths = tuple(map(operator.index, shape if isinstance(shape, tuple | list) else (shape,)))
    except TypeError:
        raise InvalidArgument(f"a shape is a tuple of integers, not {shape!r}") from None
    if min(lengths, default=0) < 0:
        raise InvalidArgument(f"a shape has no negative sides, got {shape}")
    return lengths


@st.composite
def sides(draw: st.DrawFn, *, min_side: int = 1, max_side: int = 70_000) -> int:
    """The length of one axis: mostly short, and now and then beside a size where kernels change.

    >>> from hypothesis import find
    >>> find(sides(), lambda side: side > 20)
    31

    Args:
        min_side: the least length. Shrinks toward this, or toward 1 if it is 0.
        max_side: the greatest length.
    """
    if not 0 <= min_side <= max_side:
        raise InvalidArgument(f"need 0 <= min_side <= max_side, got {min_side} and {max_side}")
    # The short sides start at `min_side`, so that a high minimum still leaves a choice.
    short = [side + max(min_side - 1, 0) for side in _SHORT_SIDES] + [0]
    short = [side for side in short if min_side <= side <= max_side]
    long = [rung + step for rung in LADDER for step in (-1, 0, 1, 37) if min_side <= rung + step <= max_side]
    if len(long) > 0 and draw(st.sampled_from((False, False, False, True))):
        return draw(st.sampled_from(long))
    return draw(st.sampled_from(short))


@st.composite
def shapes(
    draw: st.DrawFn, *, min_rank: int = 0, max_rank: int = 4, min_side: int = 0, max_size: int = 70_000
) -> Shape:
    """Array shapes, with axes from `sides`. Shrinks toward few, short axes.

    >>> from hypothesis import find
    >>> find(shapes(min_rank=2, min_side=3), lambda shape: shape[0] > 3)
    (4, 3)

    Args:
        min_rank, max_rank: bounds on the number of axes.
        min_side: the least length of an axis. With 0, some shapes are empty.
        max_size: the most elements.
    """
    if not 0 <= min_rank <= max_rank:
        raise InvalidArgument(f"need 0 <= min_rank <= max_rank, got {min_rank} and {max_rank}")
    if min_side < 0:
        raise InvalidArgument(f"need 0 <= min_side, got {min_side}")
    least = max(min_side, 1)
    if least**min_rank > max_size:
        raise InvalidArgument(f"no shape of rank {min_rank} with sides of {min_side} fits in {max_size}")
    ranks = [rank for rank in range(min_rank, max_rank + 1) if least**rank <= max_size]
    rank = draw(st.sampled_from(sorted(ranks + [rank for rank in ranks if rank in (1, 2)])))
    drawn: list[int] = []
    for later in reversed(range(rank)):
        room = max_size // (math.prod(max(side, 1) for side in drawn) * least**later)
        drawn.append(draw(sides(min_side=min_side, max_side=room)))
    return tuple(draw(st.permutations(drawn)))


@st.composite
def broadcastable_to(draw: st.DrawFn, shape: Shape) -> Shape:
    """Shapes that broadcast to a given one. Shrinks toward that shape itself.

    >>> from hypothesis import find
    >>> find(broadcastable_to((4, 5)), lambda shape: len(shape) == 1)
    (5,)

    Args:
        shape: the shape to broadcast to. Some of its axes become 1, and some leading ones are dropped.
    """
    shape = checked_shape(shape)
    # Dropped axes get a draw too, or Hypothesis would take dropping them for simpler.
    kept = tuple(1 if draw(st.booleans()) else side for side in shape)
    return kept[draw(st.integers(0, len(shape))) :]


@st.composite
def broadcast_shapes(
    draw: st.DrawFn, count: int, *, max_rank: int = 4, min_side: int = 0, max_size: int = 70_000
) -> tuple[Shape, ...]:
    """Tuples of shapes that broadcast together. Shrinks toward equal shapes.

    >>> from hypothesis import find
    >>> find(broadcast_shapes(2, min_side=3), lambda pair: len(pair[0]) == 1)
    ((3,), (3,))

    Args:
        count: how many shapes.
        max_rank, min_side, max_size: as for `shapes`, of the shape that they broadcast to.
    """
    if count < 1:
        raise InvalidArgument(f"need at least one shape, got count={count}")
    full = draw(shapes(max_rank=max_rank, min_side=min_side, max_size=max_size))
    if count == 1 or draw(st.sampled_from((True, True, False))):
        return (full,) * count
    others = [draw(broadcastable_to(full)) for _ in range(count - 1)]
    return tuple(draw(st.permutations([full, *others])))
