"""Contractions over any axes: einsum, tensordot, dot_general and their relatives."""

import itertools
import math
from collections.abc import Hashable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from hypothesis import strategies as st

from fuzzer.ops.calls import DOT_PRECISIONS, SOMETIMES
from fuzzer.ops.families.contractions import PRECISION, contraction, product_sides
from fuzzer.ops.record import REAL, Call, Op, Operand
from fuzzer.oracle import linalg
from fuzzer.oracle.arithmetic import Arithmetic
from fuzzer.oracle.numbers import Num
from fuzzer.oracle.summations import RangeWatch
from strategies.domains import COUNT
from strategies.formats import Array
from strategies.shapes import shapes

Labels = Sequence[Hashable]
# An array with one label for each axis.
Tensor = tuple[Array, Labels]


def _arranged(tensor: Tensor, *groups: Labels) -> Array:
    """One axis for each group of labels."""
    x, labels = tensor
    moved = np.transpose(x, [labels.index(label) for group in groups for label in group])
    return moved.reshape([math.prod(x.shape[labels.index(label)] for label in group) for group in groups])


def _simplified(m: Arithmetic, tensor: Tensor, needed: Labels) -> Tensor:
    """Takes the diagonal along repeated labels, and sums over those that nothing else needs."""
    x, labels = tensor
    distinct = list(dict.fromkeys(labels))
    if len(distinct) < len(labels):
        grids = np.indices([x.shape[labels.index(label)] for label in distinct], sparse=True)
        x = x[tuple(grids[distinct.index(label)] for label in labels)]
    if summed := tuple(axis for axis, label in enumerate(distinct) if label not in needed):
        x = m.numbers(m.sum(x, summed))
    return x, [label for label in distinct if label in needed]


def _pair(m: Arithmetic, a: Tensor, b: Tensor, needed: Labels) -> Tensor:
    a, b = _simplified(m, a, [*needed, *b[1]]), _simplified(m, b, [*needed, *a[1]])
    batch = [label for label in a[1] if label in b[1] and label in needed]
    inner = [label for label in a[1] if label in b[1] and label not in needed]
    rows, columns = ([label for label in own if label not in batch + inner] for own in (a[1], b[1]))
    product = m.matmul(_arranged(a, batch, rows, inner), _arranged(b, batch, inner, columns))
    sides = dict(zip([*a[1], *b[1]], a[0].shape + b[0].shape, strict=True))
    labels = batch + rows + columns
    return product.reshape([sides[label] for label in labels]), labels


def _left_to_right(m: Arithmetic, tensors: Sequence[Tensor], output: Labels) -> Array:
    total, *rest = tensors
    for done, tensor in enumerate(rest, 1):
        total = _pair(m, total, tensor, [*output, *(label for _, labels in rest[done:] for label in labels)])
    return _arranged(_simplified(m, total, output), *([label] for label in output))


def contract(m: Arithmetic, operands: Sequence[Num], labels: Sequence[Labels], output: Labels) -> Array:
    """The sum, over every label that is not in `output`, of the product of the operands."""
    tensors = [(m.numbers(x), own) for x, own in zip(operands, labels, strict=True)]
    sides = {pair for x, own in tensors for pair in zip(own, x.shape, strict=True)}
    if len(sides) != len(dict(sides)):
        raise ValueError("axes that are contracted or batched together must have one length")
    if len(tensors) > 2 and isinstance(m.summation, RangeWatch):
        # Any pair may be multiplied first, and each choice has partial results of its own.
        for order in itertools.permutations(tensors):
            _left_to_right(m, order, output)
        m.summation.gain = max(m.summation.gain, *(size for x, _ in tensors for size in abs(x).flat))
    return _left_to_right(m, tensors, output)


def _einsum(
    m: Arithmetic,
    a: Num,
    b: Num = None,
    c: Num = None,
    *,
    subscripts: str,
    optimize: Any = None,
    precision: Any = None,
    preferred_element_type: Any = None,
) -> Num:
    if "." in subscripts:
        raise ValueError("write the axes of an ellipsis out as letters")
    inputs, arrow, output = subscripts.replace(" ", "").partition("->")
    if not arrow:
        output = "".join(sorted(label for label in inputs if label.isalpha() and inputs.count(label) == 1))
    return contract(m, [x for x in (a, b, c) if x is not None], inputs.split(","), output)


_SUBSCRIPTS = (
    *("ij,jk->ik", "i,i", "ij,kj", "bij,bjk->bik", "ibj,kjb->kbi", "bqhd,bkhd->bhqk", "ij,ij->j", "ijk,kj->i"),
    *("i,j->ji", "ij,k->i", "iij,jk->ik", "ii", "ijk->ki", "ij,jk,kl->il", "i,ij,j", "bi,oij,bj->bo"),
)


@st.composite
def _einsum_calls(draw: st.DrawFn, budget: int) -> Call:
    subscripts = draw(st.sampled_from(_SUBSCRIPTS))
    inputs = subscripts.partition("->")[0].split(",")
    letters = sorted(set("".join(inputs)))
    has_diagonal = any(len(set(labels)) < len(labels) for labels in inputs)
    room = math.isqrt(4 * budget) if has_diagonal else 4 * budget
    lengths = draw(shapes(min_rank=len(letters), max_rank=len(letters), max_size=room))
    operands = [tuple(lengths[letters.index(label)] for label in labels) for labels in inputs]
    return Call(dict(zip("abc", operands, strict=False)), {"subscripts": subscripts})


def _dot_general(
    m: Arithmetic,
    a: Num,
    b: Num,
    *,
    dimension_numbers: Any,
    precision: Any = None,
    preferred_element_type: Any = None,
) -> Num:
    (summed_a, summed_b), (batch_a, batch_b) = dimension_numbers
    shared = dict(zip([*summed_b, *batch_b], [*summed_a, *batch_a], strict=True))
    left = range(np.ndim(a))
    right = [shared.get(axis, len(left) + axis) for axis in range(np.ndim(b))]
    free = [label for label in (*left, *right) if label not in shared.values()]
    return contract(m, [a, b], [left, right], [*batch_a, *free])


def _lax_dot(
    m: Arithmetic,
    a: Num,
    b: Num,
    dimension_numbers: Any = None,
    precision: Any = None,
    preferred_element_type: Any = None,
) -> Num:
    if dimension_numbers is None:
        return m.matmul(a, b)
    return _dot_general(m, a, b, dimension_numbers=dimension_numbers)


def _tensordot(
    m: Arithmetic, a: Num, b: Num, axes: Any = 2, precision: Any = None, preferred_element_type: Any = None
) -> Num:
    pair = (range(-axes, 0), range(axes)) if isinstance(axes, int) else axes
    summed = [np.lib.array_utils.normalize_axis_tuple(own, np.ndim(x)) for own, x in zip(pair, (a, b), strict=True)]
    return _dot_general(m, a, b, dimension_numbers=(summed, ((), ())))


@st.composite
def _dot_general_calls(draw: st.DrawFn, budget: int, roles: str = "klrklrb") -> Call:
    """Each axis is contracted (k), batched (b), or belongs to the left (l) or the right (r) alone."""
    lengths = draw(shapes(min_rank=1, max_rank=5, max_size=4 * budget))
    role = ["k", *(draw(st.sampled_from(roles)) for _ in lengths[1:])]
    left, right = (draw(st.permutations([axis for axis, own in enumerate(role) if own != other])) for other in "rl")
    numbers = tuple(
        tuple(tuple(side.index(axis) for axis, own in enumerate(role) if own == kind) for side in (left, right))
        for kind in "kb"
    )
    a, b = (tuple(lengths[axis] for axis in side) for side in (left, right))
    return Call({"a": a, "b": b}, {"dimension_numbers": numbers})


@st.composite
def _lax_dot_calls(draw: st.DrawFn, budget: int) -> Call:
    if draw(SOMETIMES):
        return draw(_dot_general_calls(budget))
    _, i, k, j = draw(product_sides(budget))
    return Call({"a": draw(st.sampled_from(((i, k), (k,)))), "b": draw(st.sampled_from(((k, j), (k,))))})


@st.composite
def _tensordot_calls(draw: st.DrawFn, budget: int) -> Call:
    if draw(st.booleans()):
        call = draw(_dot_general_calls(budget, "klr"))
        return Call(call.shapes, {"axes": call.kwargs["dimension_numbers"][0]})
    i, j, *summed = draw(shapes(min_rank=2, max_rank=4, max_size=4 * budget))
    return Call({"a": (i, *summed), "b": (*summed, j)}, {} if len(summed) == 2 else {"axes": len(summed)})


def _multi_dot(m: Arithmetic, a: Num, b: Num, c: Num, precision: Any = None) -> Num:
    first, last = "ij"[-np.ndim(a) :], "kl"[: np.ndim(c)]
    return contract(m, [a, b, c], [first, "jk", last], first[:-1] + last[1:])


@st.composite
def _multi_dot_calls(draw: st.DrawFn, budget: int) -> Call:
    i, j, k, n = draw(shapes(min_rank=4, max_rank=4, min_side=1, max_size=8 * budget))
    return Call({"a": (j,) if draw(SOMETIMES) else (i, j), "b": (j, k), "c": (k,) if draw(SOMETIMES) else (k, n)})


def _groups(sizes: Array) -> list[slice]:
    return [slice(int(end - size), int(end)) for size, end in zip(sizes, np.cumsum(sizes), strict=True)]


def _ragged_rows(
    m: Arithmetic, a: Num, b: Num, group_sizes: Num, precision: Any = None, preferred_element_type: Any = None
) -> Num:
    unclaimed = linalg.undefined(m, (len(a), b.shape[-1]))
    blocks = [m.matmul(a[rows], own) for rows, own in zip(_groups(group_sizes), b, strict=True)]
    # Rows that no group takes have no documented value.
    return np.concatenate([*blocks, unclaimed])[: len(a)]


def _ragged_inner(
    m: Arithmetic, a: Num, b: Num, group_sizes: Num, precision: Any = None, preferred_element_type: Any = None
) -> Num:
    return np.stack([m.matmul(a[:, inner], b[inner]) for inner in _groups(group_sizes)])


def _ragged(name: str, axis: int, template: str | None = None) -> Op:
    """The groups divide this axis of `a` among them."""

    @st.composite
    def calls(draw: st.DrawFn, budget: int) -> Call:
        groups = draw(st.integers(1, 4))
        i, k, j = draw(shapes(min_rank=3, max_rank=3, min_side=1, max_size=2 * budget))
        return Call({"a": (i, k), "b": (k, j) if axis else (groups, k, j), "group_sizes": (groups,)})

    def prepare(operands: dict[str, Array], _: Any) -> dict[str, Array]:
        length = operands["a"].shape[axis - 2]
        ends = np.sort(operands["group_sizes"] % (length + 1))
        ends[..., -1] = length
        return {"group_sizes": np.diff(ends, prepend=0)}

    return contraction(
        name,
        _ragged_inner if axis else _ragged_rows,
        calls,
        operands={"group_sizes": Operand(COUNT, "int")},
        template=template,
        requires=lambda a, b, group_sizes, **_: np.sum(group_sizes) == a.shape[axis],
        prepare=prepare,
    )


def _scaled_dot(
    m: Arithmetic, a: Num, b: Num, *, lhs_scale: Num = 1, rhs_scale: Num = 1, preferred_element_type: str
) -> Num:
    """Each scale covers a block of the contracted axis."""

    def scaled(x: Array, scale: Num, axis: int) -> Num:
        return x * np.repeat(scale, x.shape[axis] // scale.shape[axis], axis) if np.ndim(scale) else x

    return m.matmul(scaled(a, lhs_scale, -1), scaled(b, rhs_scale, -2))


@st.composite
def _scaled_dot_calls(draw: st.DrawFn, budget: int) -> Call:
    i, blocks, j = draw(shapes(min_rank=3, max_rank=3, min_side=1, max_size=budget))
    k = blocks * draw(st.sampled_from((2, 4, 32)))
    operands = {"a": (i, k), "b": (k, j), "lhs_scale": (i, blocks), "rhs_scale": (blocks, j)}
    # By default the docstring lets sums be kept in bfloat16, for which no bound says anything.
    return Call(operands, {"preferred_element_type": "float32"})


def _dot_general_ext(m: Arithmetic, a: Num, b: Num, *, lhs_scale: Num = 1, rhs_scale: Num = 1) -> Num:
    return _scaled_dot(m, a, b, lhs_scale=lhs_scale, rhs_scale=rhs_scale, preferred_element_type="")


_UNDIFFERENTIATED = dict.fromkeys(("a", "b", "lhs_scale", "rhs_scale"), Operand(differentiable=False))
_TENSORDOT = contraction("jax.numpy.tensordot", _tensordot, _tensordot_calls)

OPS = [
    _TENSORDOT,
    replace(_TENSORDOT, name="jax.numpy.linalg.tensordot"),
    # Every other product only hands its algorithm on to these.
    contraction("jax.lax.dot_general", _dot_general, _dot_general_calls, keywords={"precision": DOT_PRECISIONS}),
    contraction("jax.lax.dot", _lax_dot, _lax_dot_calls, keywords={"precision": DOT_PRECISIONS}),
    contraction(
        "jax.numpy.einsum",
        _einsum,
        _einsum_calls,
        operands={"b": Operand(), "c": Operand()},
        keywords=PRECISION | {"optimize": st.sampled_from(("optimal", "greedy", False))},
        template="(lambda a, subscripts, b=None, c=None, **options: jax.numpy.einsum("
        "subscripts, *(x for x in (a, b, c) if x is not None), **options))({a}, {keywords})",
        # A third operand brings an intermediate product, which is rounded to the dtype.
        integer_exact=False,
    ),
    contraction(
        "jax.numpy.linalg.multi_dot",
        _multi_dot,
        _multi_dot_calls,
        template="jax.numpy.linalg.multi_dot([{a}, {b}, {c}], {keywords})",
        integer_exact=False,
    ),
    contraction(
        "jax.lax.scaled_dot",
        _scaled_dot,
        _scaled_dot_calls,
        # The docstring says that it has no derivative.
        operands=_UNDIFFERENTIATED,
        # It is meant for narrow formats, and rounds its operands to this one.
        dtypes=("bfloat16",),
        keywords={},
        integer_exact=False,
    ),
    contraction(
        "jax.lax.dot_general_ext",
        _dot_general_ext,
        lambda budget: _scaled_dot_calls(budget).map(lambda call: Call(call.shapes)),
        # The docstring says that it has no derivative.
        operands=_UNDIFFERENTIATED,
        dtypes=REAL,
        keywords={},
        template="(lambda a, b, lhs_scale, rhs_scale: jax.lax.dot_general_ext(a, b, (((1,), (0,)), ((), ())), "
        "lhs_block_scaling=jax.lax.BlockScaling(lhs_scale), rhs_block_scaling=jax.lax.BlockScaling(rhs_scale)))"
        "({a}, {b}, {keywords})",
        integer_exact=False,
    ),
    _ragged("jax.lax.ragged_dot", 0),
    _ragged(
        "jax.lax.ragged_dot_general",
        1,
        "jax.lax.ragged_dot_general({a}, {b}, {group_sizes}, "
        "jax.lax.RaggedDotDimensionNumbers((((1,), (0,)), ((), ())), (1,), ()), {keywords})",
    ),
]

UNCOVERED = {"jax.numpy.einsum_path": "only plans the order of a contraction"}
