"""Batch layouts: where the batch axis of each operand lies, as `jax.vmap` takes it."""

from collections.abc import Sequence
from dataclasses import dataclass

from hypothesis import strategies as st
from hypothesis.errors import InvalidArgument

from strategies.shapes import Shape, checked_shape, sides


@dataclass(frozen=True)
class BatchLayout:
    """`in_axes[i]` is None for an operand that all examples share."""

    size: int
    in_axes: tuple[int | None, ...]
    out_axis: int = 0

    def batched(self, shapes: Sequence[Shape]) -> tuple[Shape, ...]:
        """The operands' shapes with the batch axis put in. Apply twice for a nested batch."""
        return tuple(
            shape if axis is None else (*shape[:axis], self.size, *shape[axis:])
            for shape, axis in zip(shapes, self.in_axes, strict=True)
        )


@st.composite
def batch_layouts(
    draw: st.DrawFn, shapes: Sequence[Shape], *, out_rank: int = 0, min_size: int = 1, max_size: int = 64
) -> BatchLayout:
    """Ways to batch some operands with `jax.vmap`. Shrinks toward a short batch on every axis 0.

    >>> from hypothesis import find
    >>> find(batch_layouts([(3,), ()], min_size=2), lambda layout: True).batched([(3,), ()])
    ((2, 3), (2,))

    Args:
        shapes: the shape of each operand in one example. At least one operand gets a batch axis.
        out_rank: the rank of one example's result. `out_axis` is drawn from 0 to this.
        min_size, max_size: bounds on the number of examples.
    """
    if not shapes:
        raise InvalidArgument("a batch needs at least one operand")
    in_axes = [draw(st.sampled_from([*range(len(checked_shape(shape)) + 1)] * 2 + [None])) for shape in shapes]
    if all(axis is None for axis in in_axes):
        in_axes[0] = 0
    size = draw(sides(min_side=min_size, max_side=max_size))
    return BatchLayout(size, tuple(in_axes), draw(st.integers(0, out_rank)))
