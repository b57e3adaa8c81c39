"""Split a transformed function into independent examples: lanes, batch members, stacked matrices.

Each example is then judged with its own inputs alone. That keeps a bound from growing with the batch, makes
the oracle's cost linear in it, and tells the shrinker which inputs a failure depends on. The split is found by
moving arrays of flat indices through the transforms, just as the data would move.

Under `vmap(f, in_axes=(1, None))`, with x of shape (2, 3) and w of shape (2,), there are three examples:

    x: index [[0, 3], [1, 4], [2, 5]]    each has a column
    w: index [[0, 1], [0, 1], [0, 1]]    all share it

A gradient in x leaves them apart. One in w sums over all three, so they become one example.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache

import numpy as np

from fuzzer.oracle import references
from fuzzer.oracle.arithmetic import Arithmetic
from fuzzer.oracle.numbers import Num
from fuzzer.oracle.references import Reference, Wanted, each_example
from strategies.formats import Array
from strategies.shapes import Shape


class Placement:
    """`index[e]` holds the flat positions of example e's part of an array of this shape.

    If the parts follow one another in the array, only their `stacked` shape is given, and no index is made until one is
    asked for. That of a model's weights would be larger than they are.
    """

    def __init__(self, shape: Shape, index: Array | None = None, stacked: Shape = ()) -> None:
        self.shape, self._index, self._stacked = shape, index, stacked if index is None else index.shape

    @property
    def index(self) -> Array:
        return _positions(self._stacked) if self._index is None else self._index

    @property
    def count(self) -> int:
        return self._stacked[0]

    @property
    def example_shape(self) -> Shape:
        return self._stacked[1:]

    @cached_property
    def _is_in_order(self) -> bool:
        return self._index is None or bool(np.array_equal(self._index.ravel(), np.arange(math.prod(self.shape))))

    def gather(self, array: Array) -> Array:
        """The examples' parts of an array, stacked along a new first axis."""
        if self._is_in_order:
            return np.reshape(array, self._stacked)
        return np.asarray(np.asarray(array).reshape(-1)[self.index])

    def scatter(self, parts: Array) -> Array:
        """The array that these stacked parts make up: the inverse of `gather`."""
        array = np.zeros(math.prod(self.shape), parts.dtype)
        array[self.index] = parts
        return array.reshape(self.shape)

    def batched(self, size: int, axis: int | None) -> "Placement":
        """The placement after a vmap of this size along `axis`, or with None, one that shares the array."""
        if axis is None:
            return Placement(self.shape, np.tile(self.index, (size, *(1,) * len(self.example_shape))))
        if not 0 <= axis <= len(self.shape):
            raise ValueError(f"no batch axis {axis} fits around shape {self.shape}")
        shape = (*self.shape[:axis], size, *self.shape[axis:])
        if axis == 0 and self._is_in_order:
            return Placement(shape, stacked=(size * self.count, *self.example_shape))
        members = np.moveaxis(_positions(shape), axis, 0).reshape(size, math.prod(self.shape))
        return Placement(shape, members[:, self.index].reshape(size * len(self.index), *self.example_shape))


@lru_cache(maxsize=16)
def _counting(size: int) -> Array:
    """Many programs have rows of the same length, and can share this."""
    numbers = np.arange(size)
    numbers.flags.writeable = False
    return numbers


def _positions(shape: Shape) -> Array:
    return _counting(math.prod(shape)).reshape(shape)


def _whole(shape: Shape) -> Placement:
    return Placement(shape, stacked=(1, *shape))


@dataclass(frozen=True, eq=False)
class Split:
    """`core` is the function of one example.

    An example is `plain` if it is itself a call of the op under just the derivative transforms. That ends
    when a derivative has to treat several examples as one; `members` then takes its inputs apart again.
    """

    core: Reference
    inputs: tuple[Placement, ...]
    outputs: tuple[Placement, ...]
    members: Callable[[Sequence[Array]], Iterator[Sequence[Array]]] | None = None

    @property
    def plain(self) -> bool:
        return self.members is None

    def calls(self, inputs: Sequence[Array]) -> Iterator[Sequence[Array]]:
        """The inputs of each of the op's own examples within one of these. Its operands come first."""
        return self.members(inputs) if self.members else iter([inputs])

    @property
    def count(self) -> int:
        return self.inputs[0].count

    def evaluate(self, m: Arithmetic, inputs: Sequence[Num]) -> list[Num]:
        """The whole function."""
        stacked = [placement.gather(x) for placement, x in zip(self.inputs, inputs, strict=True)]
        results = each_example(self.core, m, stacked, [output.example_shape for output in self.outputs])
        return [placement.scatter(parts)[()] for placement, parts in zip(self.outputs, results, strict=True)]

    def batched(self, size: int, in_axes: Sequence[int | None], out_axis: int) -> "Split":
        inputs = tuple(x.batched(size, axis) for x, axis in zip(self.inputs, in_axes, strict=True))
        return replace(self, inputs=inputs, outputs=tuple(y.batched(size, out_axis) for y in self.outputs))

    def jvp(self, wrt: int) -> "Split":
        return replace(self, core=references.jvp(self.core, wrt), inputs=(*self.inputs, self.inputs[wrt]))

    def vjp(self, wrt: int) -> "Split":
        inner = self._with_unshared(wrt)
        core = references.vjp(inner.core, wrt)
        return Split(core, (*inner.inputs, inner.outputs[0]), (inner.inputs[wrt],), inner.members)

    def gradient(self, wrt: int, element: int) -> "Split":
        inner = self.as_one()
        shape = inner.outputs[0].example_shape
        if not 0 <= element < math.prod(shape):
            raise ValueError(f"an output of shape {shape} has no element {element}")
        core = references.gradient(inner.core, wrt, shape, element)
        return replace(inner, core=core, outputs=(inner.inputs[wrt],))

    def jacobian(self, wrt: int, *, reverse: bool) -> "Split":
        inner = self.as_one()
        shape = inner.outputs[0].shape
        core = references.jacobian(inner.core, wrt, shape, reverse=reverse)
        return replace(inner, core=core, outputs=(_whole(shape + inner.inputs[wrt].shape),))

    def as_one(self) -> "Split":
        """All the examples as one."""
        if self.count == 1 and all(x.shape == x.example_shape for x in (*self.inputs, *self.outputs)):
            return self

        def members(inputs: Sequence[Array]) -> Iterator[Sequence[Array]]:
            for parts in zip(*(place.gather(x) for place, x in zip(self.inputs, inputs, strict=False)), strict=True):
                yield from self.calls([np.asarray(part) for part in parts])

        return Split(
            Reference(lambda m, inputs, _: self.evaluate(m, inputs), self.core.order, holds=self.core.holds),
            tuple(_whole(x.shape) for x in self.inputs),
            tuple(_whole(y.shape) for y in self.outputs),
            members,
        )

    def _with_unshared(self, wrt: int) -> "Split":
        """Join the examples that share their part of an operand, since its gradient sums over them."""
        size, index = math.prod(self.inputs[wrt].shape), self.inputs[wrt].index
        if not index.size:
            return self.as_one()
        if index.size == size and len(np.unique(index)) == size:
            return self
        rows = index.reshape(len(index), -1)
        parts, part_of, counts = np.unique(rows, axis=0, return_inverse=True, return_counts=True)
        if parts.size != size or len(np.unique(parts)) != size or counts.min() != counts.max():
            return self.as_one()
        groups = np.argsort(part_of.ravel(), kind="stable").reshape(len(parts), -1)
        shapes = [output.example_shape for output in self.outputs]

        def of_group(m: Arithmetic, inputs: Sequence[Num], _: Wanted) -> list[Num]:
            shared = np.broadcast_to(np.asarray(inputs[wrt]), (groups.shape[1], *np.shape(inputs[wrt])))
            return each_example(self.core, m, [*inputs[:wrt], shared, *inputs[wrt + 1 :]], shapes)

        def members(inputs: Sequence[Array]) -> Iterator[Sequence[Array]]:
            for k in range(groups.shape[1]):
                yield from self.calls([x if i == wrt else x[k, ...] for i, x in enumerate(inputs[: len(self.inputs)])])

        return Split(
            Reference(of_group, self.core.order, holds=self.core.holds),
            tuple(Placement(x.shape, x.index[groups[:, 0] if i == wrt else groups]) for i, x in enumerate(self.inputs)),
            tuple(Placement(y.shape, y.index[groups]) for y in self.outputs),
            members,
        )


def example_shapes(shapes: Sequence[Shape], core_ranks: Sequence[int]) -> list[Shape]:
    """The trailing axes of each operand that one example takes."""
    for shape, rank in zip(shapes, core_ranks, strict=True):
        if len(shape) < rank:
            raise ValueError(f"an operand of shape {shape} needs at least {rank} axes")
    return [shape[len(shape) - rank :] for shape, rank in zip(shapes, core_ranks, strict=True)]


def split_call(core: Reference, shapes: Sequence[Shape], cores: Sequence[Shape], results: Sequence[Shape]) -> Split:
    """One call of an op whose leading axes broadcast, as a generalised ufunc's do."""
    loop = np.broadcast_shapes(*(shape[: len(shape) - len(part)] for shape, part in zip(shapes, cores, strict=True)))

    def place(shape: Shape, part: Shape) -> Placement:
        if shape == loop + part:
            return Placement(shape, stacked=(math.prod(loop), *part))
        return Placement(shape, np.broadcast_to(_positions(shape), loop + part).reshape(math.prod(loop), *part))

    return Split(core, tuple(map(place, shapes, cores)), tuple(place(loop + part, part) for part in results))
