"""Shapes, broadcasting and batch layouts are valid, and reach their corner cases."""

import math

import numpy as np
import pytest

from strategies import BatchLayout, batch_layouts, broadcast_shapes, broadcastable_to, shapes, sides
from tests.drawing import samples


@pytest.mark.parametrize(("low", "high"), [(0, 0), (0, 3), (1, 1), (10, 12), (20, 30), (500, 600)])
def test_sides_fill_their_bounds(low, high):
    drawn = set(samples(sides(min_side=low, max_side=high), 60))
    assert min(drawn) == low
    assert max(drawn) <= high
    assert len(drawn) >= min(3, high - low + 1)


def test_sides_cross_every_rung_of_the_ladder():
    drawn = set(samples(sides(), 300))
    assert drawn >= {rung + step for rung in (32, 512, 4096, 32768, 65504) for step in (-1, 0, 1)}


@pytest.mark.parametrize(
    ("min_rank", "max_rank", "min_side", "max_size"),
    [(0, 4, 0, 1), (2, 3, 0, 50), (1, 6, 3, 100), (3, 3, 2, 8)],
)
def test_shapes_keep_their_bounds(min_rank, max_rank, min_side, max_size):
    for shape in samples(shapes(min_rank=min_rank, max_rank=max_rank, min_side=min_side, max_size=max_size), 60):
        assert min_rank <= len(shape) <= max_rank
        assert all(side >= min_side for side in shape)
        assert math.prod(shape) <= max_size


def test_shapes_reach_the_corner_cases():
    drawn = samples(shapes(), 400)
    assert () in drawn
    assert any(0 in shape for shape in drawn)
    assert any(1 in shape and math.prod(shape) > 1 for shape in drawn)
    assert any(len(shape) >= 3 and 2 <= min(shape) <= max(shape) <= 9 for shape in drawn)
    assert any(len(shape) > 1 and shape[0] > 500 for shape in drawn)
    assert any(len(shape) > 1 and shape[-1] > 500 for shape in drawn)


def test_broadcastable_to_gives_exactly_the_shapes_that_broadcast():
    assert set(samples(broadcastable_to((0, 3)), 50)) == {(), (1,), (3,), (1, 1), (1, 3), (0, 1), (0, 3)}


@pytest.mark.parametrize("count", [1, 2, 3])
def test_broadcast_shapes_broadcast(count):
    drawn = samples(broadcast_shapes(count, max_rank=3, max_size=200), 100)
    for group in drawn:
        full = np.broadcast_shapes(*group)
        assert len(group) == count
        assert len(full) <= 3
        assert math.prod(full) <= 200
    assert max(len(set(group)) for group in drawn) >= min(count, 2)


def test_batch_layouts_put_one_axis_in_every_position():
    operands = [(2, 3), ()]
    drawn = samples(batch_layouts(operands, out_rank=2, min_size=0, max_size=40), 200)
    for layout in drawn:
        assert 0 <= layout.size <= 40
        for shape, axis, batched in zip(operands, layout.in_axes, layout.batched(operands), strict=True):
            stacked = shape if axis is None else np.moveaxis(np.empty((layout.size, *shape)), 0, axis).shape
            assert batched == stacked
    everywhere = {(first, second) for first in (0, 1, 2, None) for second in (0, None)}
    assert {layout.in_axes for layout in drawn} == everywhere - {(None, None)}
    assert {layout.out_axis for layout in drawn} == {0, 1, 2}


def test_batches_nest():
    inner, outer = BatchLayout(5, (1, None)), BatchLayout(7, (0, 1))
    assert outer.batched(inner.batched([(2,), (3,)])) == ((7, 2, 5), (3, 7))
