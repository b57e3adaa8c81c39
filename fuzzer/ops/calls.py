"""Strategies for calls that many ops share."""

from collections.abc import Callable, Sequence
from typing import Any

from hypothesis import strategies as st

from fuzzer.ops.record import Call, Op
from strategies.shapes import Shape, broadcast_shapes, broadcastable_to, shapes

Calls = Callable[[int], st.SearchStrategy[Call]]

SOMETIMES = st.sampled_from((False, False, False, True))
PRECISIONS = st.sampled_from(("highest", "float32", "high", "default"))
# Every preset but those for float8. A CPU refuses F16_F16_F32, BF16_BF16_BF16, X9 and the two for TF32.
_ALGORITHMS = (
    *("DEFAULT", "F16_F16_F16", "F16_F16_F32", "F32_F32_F32", "F64_F64_F64", "TF32_TF32_F32", "TF32_TF32_F32_X3"),
    *("BF16_BF16_BF16", "BF16_BF16_F32", "BF16_BF16_F32_X3", "BF16_BF16_F32_X6", "BF16_BF16_F32_X9"),
)
DOT_PRECISIONS = PRECISIONS | st.sampled_from(_ALGORITHMS)


@st.composite
def calls_of(draw: st.DrawFn, op: Op, budget: int) -> Call:
    """A call of any op, keywords included."""
    if op.calls:
        call = draw(op.calls(budget))
    else:
        names = [*op.required, *(name for name in op.optional if draw(st.booleans()))]
        call = Call(dict(zip(names, draw(broadcast_shapes(len(names), max_size=budget)), strict=True)))
    drawn = {
        name: draw(strategy) for name, strategy in op.keywords.items() if name in op.mandatory or draw(st.booleans())
    }
    ordered = {name: call.shapes[name] for name in (*op.required, *op.optional) if name in call.shapes}
    return Call(ordered, {**drawn, **call.kwargs})


def one_axis(rank: int) -> st.SearchStrategy[int]:
    return st.sampled_from([*range(rank), *range(-rank, 0)])


def any_axes(rank: int) -> st.SearchStrategy[Any]:
    several = st.lists(st.integers(0, rank - 1), min_size=1, unique=True).map(tuple)
    return st.one_of(one_axis(rank), one_axis(rank), several, st.none())


def along_axes(
    *operands: str,
    axes: Callable[[int], st.SearchStrategy[Any]] = any_axes,
    optional: Sequence[str] = (),
    empty: bool = False,
) -> Calls:
    """Operands of one shape, mostly with `axis=`. The `optional` operands broadcast to that shape."""

    @st.composite
    def calls(draw: st.DrawFn, budget: int) -> Call:
        shape = draw(shapes(min_rank=1, min_side=0 if empty else 1, max_size=budget))
        extra = {name: draw(st.just(shape) | broadcastable_to(shape)) for name in optional if draw(SOMETIMES)}
        kwargs = {"axis": draw(axes(len(shape)))} if draw(st.booleans()) else {}
        return Call({**dict.fromkeys(operands, shape), **extra}, kwargs)

    return calls


@st.composite
def leading_axes(draw: st.DrawFn, room: int) -> Shape:
    """An op's own batch dimensions, with at most `room` members. Mostly none."""
    return (
        draw(shapes(min_rank=1, max_rank=2, min_side=1, max_size=min(room, 40))) if room > 1 and draw(SOMETIMES) else ()
    )
