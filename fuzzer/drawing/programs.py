"""The Hypothesis strategy for programs: an op's call, inside a stack of transforms."""

import math
from collections.abc import Sequence
from dataclasses import replace

from hypothesis import strategies as st

from fuzzer.drawing.cells import cheapest_mode
from fuzzer.execution.staging import fitting_views, needs_x64, staged
from fuzzer.execution.transforms import TRANSFORMS, order_of
from fuzzer.model import Layer, Program, Spec, Target
from fuzzer.model.cells import Cell
from fuzzer.model.program import FEEDS
from fuzzer.ops.calls import SOMETIMES, calls_of
from fuzzer.ops.data import dtype_for
from fuzzer.ops.record import Bound, Op
from strategies.formats import FloatFormat, format_of, is_float
from strategies.layouts import BatchLayout, batch_layouts

_WRAPPERS = ("jit", "jit", "jit", "vmap", "vmap", "vmap", "vmap", "scan", "checkpoint", "shard_map")
_FIRST_ORDER = ("vjp", "jvp", "grad", "vjp", "jvp", "grad", "jacfwd", "jacrev")
# A donated buffer can be overwritten too soon only where several steps read it, as in a composed program.
_FEEDS = tuple(feed for feed in FEEDS if feed != "donated")
_DEEPEST = 3
_MOST_EVALUATIONS = 400
_JOINED_LANES = 8
# Under vmap, an elementwise op gets operands of this shape, so that the batch can lie on any of three axes.
_TILE = (2, 4)


def lanes_for(op: Op, fmt: FloatFormat, order: int, *, plain: bool = False) -> int:
    """Lanes in one case: enough that screening them costs about as much as compiling the program."""
    if fmt.bits == 8 or op.family.startswith(("special", "stats")):
        lanes = 4096
    else:
        lanes = 8192 if plain or fmt.bits == 16 else 131072
    return max(256, lanes // 4 ** (order + fmt.is_complex + (fmt.bits > 32)))


def _plain_stack(op: Op, order: int, mode: str) -> tuple[str, ...]:
    """The fewest transforms that take so many derivatives in this mode."""
    wrappers = {"eager": (), "jit": ("jit",), "vmap": ("vmap", "jit")}[mode]
    is_of_scalars = op.is_elementwise and mode == "vmap"
    # A whole Hessian is affordable only for a handful of elements, which an op may treat apart.
    if op.forward_only or (order == 2 and not is_of_scalars):
        return ("jvp",) * order + wrappers
    first = "grad" if is_of_scalars and op.result != "complex" else "vjp"
    return ((), (first,), ("hessian",))[order] + wrappers


@st.composite
def _stacks(draw: st.DrawFn, op: Op, cell: Cell) -> tuple[str, ...]:
    if cell.stack is not None:
        return cell.stack
    if cell.plain:
        return _plain_stack(op, cell.order, cell.mode or cheapest_mode(op, cell.order))
    if op.forward_only and cell.order:
        return ("jvp",) * cell.order
    if cell.order == 2 and not op.is_elementwise and draw(SOMETIMES):
        return _plain_stack(op, 2, "jit")
    stack = [draw(st.sampled_from(_FIRST_ORDER)) for _ in range(cell.order)]
    if cell.order == 2 and draw(st.booleans()):
        stack = ["hessian"]
    if op.is_elementwise and any(not TRANSFORMS[name].takes for name in stack) and not draw(SOMETIMES):
        stack.append("vmap")
    for _ in range(min(draw(st.sampled_from((1, 0, 1, 1, 2, 3))), _DEEPEST - len(stack))):
        outermost = not draw(SOMETIMES)
        stack.insert(len(stack) if outermost else draw(st.integers(0, len(stack))), draw(st.sampled_from(_WRAPPERS)))
    if len(stack) < _DEEPEST and "jit" not in stack and draw(st.booleans()):
        stack.append("jit")
    return tuple(stack)


def _budgets(op: Op, fmt: FloatFormat, stack: Sequence[str], plain: bool) -> Sequence[int]:
    """Elements in an operand, within what the oracle can do in a moment."""
    order = sum(TRANSFORMS[name].order for name in stack)
    # Every derivative but a jvp costs an evaluation for each input element.
    passes = sum(TRANSFORMS[name].order for name in stack if name != "jvp")
    if passes:
        return (4,) if passes > 1 else (9,) if order > 1 or plain else (6, 9, 16)
    if order or plain:
        return (16, 25)
    if fmt.bits > 32:
        return (9, 16, 64, 200)
    return (9, 16, 16, 64, 64, 300, 1300) if op.bound is Bound.NORMWISE else (9, 16, 64, 64, 600, 600, 5000, 70_000)


def _views(program: Program, op: Op) -> Sequence[str | None]:
    dtypes = staged(program).meaning.dtypes
    unique = range(len(dtypes)) if op.unique is None else op.unique
    if op.views:
        return fitting_views(program)
    floats = [index for index in unique if index < len(dtypes) and dtypes[index] != "int" and is_float(dtypes[index])]
    return [str(index) if len(dtypes) > 1 else None for index in floats]


def _one_of(draw: st.DrawFn, options: Sequence[object], lacking: str) -> object:
    if not options:
        raise ValueError(lacking)
    return draw(st.sampled_from(options))


def _derivative(draw: st.DrawFn, program: Program, name: str, due: int | None) -> Program:
    stage = staged(program)
    candidates = stage.op.differentiated(program.operands) if due is None or order_of(program.layers) else [due]
    wrt = _one_of(draw, candidates, "it has no operand to differentiate in")
    assert isinstance(wrt, int)
    output, element = Spec(stage.meaning.split.outputs[0].shape, stage.meaning.dtypes[0]), None
    if name == "grad" and output.shape:
        element = draw(st.integers(0, max(math.prod(output.shape) - 1, 0)))
    direction = {"jvp": (program.inputs[wrt],), "vjp": (output,)}.get(name, ())
    return replace(program, inputs=program.inputs + direction, layers=(*program.layers, Layer(name, wrt, element)))


def _batch(draw: st.DrawFn, program: Program, name: str, most: int, fixed_size: bool) -> Program:
    shapes = [spec.shape for spec in program.inputs]
    out_rank = min(len(output.shape) for output in staged(program).meaning.split.outputs)
    layout = BatchLayout(most, (0,) * len(shapes))
    if not fixed_size:
        layout = draw(batch_layouts(shapes, out_rank=out_rank, max_size=most))
    elif set(shapes) == {_TILE} and program.target.op.is_elementwise:
        axis = draw(st.sampled_from((1, 2, 0)))
        layout = BatchLayout(max(2, most // math.prod(_TILE)), (axis,) * len(shapes), axis)
    if TRANSFORMS[name].batches == "leading":
        layout = BatchLayout(layout.size, tuple(None if axis is None else 0 for axis in layout.in_axes))
    if name == "shard_map" and order_of(program.layers):
        layout = BatchLayout(layout.size, (0,) * len(shapes))
    inputs = tuple(Spec(shape, spec.dtype) for shape, spec in zip(layout.batched(shapes), program.inputs, strict=True))
    layer = Layer(name, in_axes=layout.in_axes, out_axis=layout.out_axis)
    return replace(program, inputs=inputs, layers=(*program.layers, layer))


def _feeds(draw: st.DrawFn, program: Program) -> tuple[str, ...]:
    feeds = [draw(st.sampled_from(_FEEDS if spec.shape and all(spec.shape) else _FEEDS[:2])) for spec in program.inputs]
    first_sharded = feeds.index("sharded") if "sharded" in feeds else 0
    return tuple(
        "argument" if feed == "sharded" and spec.shape[0] != program.inputs[first_sharded].shape[0] else feed
        for spec, feed in zip(program.inputs, feeds, strict=True)
    )


def _evaluations(program: Program) -> int:
    """How often the oracle evaluates the definition to difference a case once."""
    stage = staged(program)
    if stage.meaning.split.core.lanewise:
        return 1
    numbers = [math.prod(x.example_shape) * (1 + program.format.is_complex) for x in stage.meaning.split.inputs]
    layers = [(layer, TRANSFORMS[layer.name].order) for layer in program.layers]
    passes = ((2 if layer.name == "jvp" else 2 * numbers[layer.wrt]) ** order for layer, order in layers)
    return stage.meaning.split.count * math.prod(passes)


def _program(draw: st.DrawFn, target: Target, cell: Cell, wrt: int | None) -> Program:
    op = target.op
    fmt, stack = format_of(cell.dtype), draw(_stacks(op, cell))
    transforms = [TRANSFORMS[name] for name in stack]
    order = sum(transform.order for transform in transforms)
    if op.forward_only and {"grad", "vjp", "jacrev", "hessian"} & set(stack):
        raise ValueError("JAX has no reverse mode for it")
    call = draw(calls_of(op, draw(st.sampled_from(_budgets(op, fmt, stack, cell.plain and not cell.sizable)))))
    shapes, lanes = dict(call.shapes), min(lanes_for(op, fmt, order, plain=cell.plain), cell.most_lanes)
    # Most programs of an elementwise op get a row of lanes: from the first batch, or else as their operands.
    in_bulk = op.is_elementwise and (cell.plain or not draw(SOMETIMES))
    needs_scalars = [at for at, transform in enumerate(transforms) if transform.order and not transform.takes]
    batches = [
        at for at, transform in enumerate(transforms) if transform.batches and at > max(needs_scalars, default=-1)
    ]
    reverse = [at for at, transform in enumerate(transforms) if transform.order and transform.takes != "tangent"]
    if any(transforms[at].batches and [at] != batches[:1] for at in range(max(reverse, default=0))):
        # A derivative over that batch joins lanes into small arrays, which are judged one by one.
        lanes = _JOINED_LANES
    if in_bulk:
        has_tiles = not needs_scalars and batches and cell.stack is None
        shapes = dict.fromkeys(shapes, _TILE if has_tiles else () if needs_scalars or batches else (lanes,))
    inputs = tuple(Spec(shape, dtype_for(op.operand(name), fmt)) for name, shape in shapes.items())
    program = Program(target, tuple(shapes), inputs, tuple(sorted(call.kwargs.items())), exact=op.exact)
    if cell.batched_elements:
        lanes = max(1, cell.batched_elements // max(1, *map(math.prod, shapes.values())))
    if order:
        view = _one_of(draw, _views(program, op), "it has no floating-point output to differentiate")
        program = replace(program, view=view if isinstance(view, str) else None)
    for at, (name, transform) in enumerate(zip(stack, transforms, strict=True)):
        if transform.order:
            program = _derivative(draw, program, name, wrt)
        elif transform.batches:
            size = max(1, *(math.prod(spec.shape) for spec in program.inputs))
            differentiated = any(later.order and later.takes != "tangent" for later in transforms[at:])
            most = 2 if differentiated else max(2, min(40, (64 if order or fmt.bits > 32 else 600) // size))
            fills_lanes = (in_bulk or bool(cell.batched_elements)) and batches[:1] == [at]
            program = _batch(draw, program, name, lanes if fills_lanes else most, fills_lanes)
        else:
            fed = name == "jit" and at == len(stack) - 1 and cell.stack is None and draw(SOMETIMES)
            program = replace(
                program, layers=(*program.layers, Layer(name, feeds=_feeds(draw, program) if fed else ()))
            )
    if cell.stack is None and order > 1 and _evaluations(program) > _MOST_EVALUATIONS:
        raise ValueError("its second derivatives are too large for the oracle to difference in a moment")
    return replace(program, x64=needs_x64(program) or (not cell.plain and draw(SOMETIMES) and draw(st.booleans())))


@st.composite
def programs(draw: st.DrawFn, target: Target, cell: Cell, wrt: int | None = None) -> Program | str:
    """A program, or else the reason why what was drawn does not fit together. Its first derivative is in `wrt`."""
    try:
        return _program(draw, target, cell, wrt)
    except ValueError as error:
        return str(error)
