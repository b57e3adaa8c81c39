"""dot_general and convolution. Each lays its operands out as stacks of matrices, and multiplies those."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from fuzzer.graph.arrays import added_at, positions_in, total
from fuzzer.graph.steps import Linear, Rule, Step
from fuzzer.ops.families.windows import windows
from fuzzer.oracle.arithmetic import Arithmetic
from fuzzer.oracle.numbers import Num
from strategies.formats import Array
from strategies.shapes import Shape


class _Layout(NamedTuple):
    """From an array to a stack of matrices, and the transpose of that."""

    forth: Callable[[Array], Array]
    back: Callable[[Array], Array]


def _grouped(shape: Shape, *groups: Sequence[int], split: Shape | None = None) -> _Layout:
    """Each group of axes becomes one axis. They are the axes of `split`, if the array is first reshaped to that."""
    sides, order = shape if split is None else split, [axis for group in groups for axis in group]
    merged = [math.prod(sides[axis] for axis in group) for group in groups]
    return _Layout(
        lambda x: x.reshape(sides).transpose(order).reshape(merged),
        lambda x: x.reshape([sides[axis] for axis in order]).transpose(np.argsort(order)).reshape(shape),
    )


def _dot_layouts(m: Arithmetic, step: Step) -> tuple[_Layout, _Layout, _Layout]:
    (left_inner, right_inner), (left_batch, right_batch) = step.params["dimension_numbers"]
    left, right = (slot.shape for slot in step.operands)
    rows = [axis for axis in range(len(left)) if axis not in (*left_inner, *left_batch)]
    columns = [axis for axis in range(len(right)) if axis not in (*right_inner, *right_batch)]
    first, second = len(left_batch), len(left_batch) + len(rows)
    return (
        _grouped(left, left_batch, rows, left_inner),
        _grouped(right, right_batch, right_inner, columns),
        _grouped(step.shape, range(first), range(first, second), range(second, len(step.shape))),
    )


def _reordered(order: Sequence[int], then: _Layout) -> _Layout:
    return _Layout(lambda x: then.forth(x.transpose(order)), lambda x: then.back(x).transpose(np.argsort(order)))


def _conv_layouts(m: Arithmetic, step: Step) -> tuple[_Layout, _Layout, _Layout]:
    """A matrix for each group: its rows are the examples and positions, its columns the channels and taps."""
    params, orders = step.params, step.params["dimension_numbers"]
    image, kernel, output = (
        tuple(slot.shape[axis] for axis in order)
        for slot, order in zip([*step.operands, *step.results], orders, strict=True)
    )
    settings = (params[key] for key in ("window_strides", "padding", "lhs_dilation", "rhs_dilation"))
    places = windows(positions_in(image[2:]), -1, kernel[2:], *settings).ravel()
    by_batch, by_feature = params["batch_group_count"], params["feature_group_count"]
    pixels, positions, taps = (math.prod(shape[2:]) for shape in (image, output, kernel))
    count = by_batch * by_feature
    split = (by_batch, output[0], by_feature, kernel[1], positions, taps)
    patches = _grouped((*image[:2], len(places)), (0, 2), (1, 4), (3, 5), split=split)

    def forth(x: Array) -> Array:
        zero = np.broadcast_to(m.numbers(0) if step.formats[0] else np.zeros((), x.dtype), (*image[:2], 1))
        return patches.forth(np.concatenate([x.reshape(*image[:2], pixels), zero], -1).take(places, -1))

    layouts = (
        _Layout(forth, lambda x: added_at(m, places, patches.back(x), pixels).reshape(image)),
        _grouped(kernel, (0,), (2,), (1,), split=(count, kernel[0] // count, kernel[1] * taps)),
        _grouped(output, (1,), (0, 3), (2,), split=(output[0], count, kernel[0] // count, positions)),
    )
    return _reordered(orders[0], layouts[0]), _reordered(orders[1], layouts[1]), _reordered(orders[2], layouts[2])


def _product(layouts: Callable[[Arithmetic, Step], tuple[_Layout, _Layout, _Layout]]) -> Rule:
    def apply(m: Arithmetic, step: Step, x: Array, y: Array) -> Array:
        left, right, result = layouts(m, step)
        if step.formats[0]:
            return result.back(m.matmul(left.forth(x), right.forth(y)))
        dtype = step.results[0].dtype
        return result.back(left.forth(x.astype(dtype)) @ right.forth(y.astype(dtype)))

    def linearise(m: Arithmetic, step: Step, operands: Sequence[Array], results: Sequence[Array]) -> Linear:
        (x, y), (left, right, result) = operands, layouts(m, step)

        def push(tangents: Sequence[Num]) -> list[Num]:
            pairs = ((tangents[0], y), (x, tangents[1]))
            return [total(m, [apply(m, step, p, q) for p, q in pairs if p is not None and q is not None])]

        def pull(cotangents: Sequence[Num], wanted: Sequence[bool]) -> list[Num]:
            cotangent = result.forth(cotangents[0])
            return [
                left.back(m.matmul(cotangent, right.forth(y).mT)) if wanted[0] else None,
                right.back(m.matmul(left.forth(x).mT, cotangent)) if wanted[1] else None,
            ]

        return Linear(push, pull)

    return Rule(apply, linearise)


RULES = {"dot_general": _product(_dot_layouts), "conv_general_dilated": _product(_conv_layouts)}
