"""Draw a step that moves the data of the value x. Each function raises ValueError if x does not suit it."""

import math

from fuzzer.composing.builder import Builder
from fuzzer.composing.forms.indexing import Numbers
from fuzzer.composing.forms.movement import EXTENSIONS
from fuzzer.composing.syntax import Operand
from strategies.shapes import Shape


def _with(shape: Shape, axis: int, side: int) -> Shape:
    return (*shape[:axis], side, *shape[axis + 1 :])


def short_side(b: Builder) -> int:
    return b.pick(1, 2, 2, 3, 3, 4, 5, 8)


def _part_of(b: Builder, side: int) -> int:
    return b.pick(side, side, 1, max(side - 1, 1), b.rng.randint(1, side))


def _fill(b: Builder, x: str) -> Operand:
    """Simplifiers merge a pad with what follows when its value is that op's identity."""
    if b.chance(0.6):
        return 0.0 if b.kind(x) != "f" or b.chance(0.85) else b.pick(-math.inf, math.inf)
    return b.literal(b.dtype_of(x)) if b.chance(0.6) else b.operand((), b.dtype_of(x))


def slice_(b: Builder, x: str) -> str:
    shape, chosen = b.shape(x), b.axis(x)
    sides = [_part_of(b, side) if axis == chosen or b.chance(0.4) else side for axis, side in enumerate(shape)]
    starts = tuple(b.pick(0, old - new, b.rng.randint(0, old - new)) for old, new in zip(shape, sides, strict=True))
    trims = tuple(old - new - start for old, new, start in zip(shape, sides, starts, strict=True))
    strides = tuple(b.pick(1, 1, 2, 3) for _ in shape) if b.chance(0.4) or tuple(sides) == shape else None
    return b.add("slice", x, starts=starts, trims=trims, strides=strides)


def starts_in(b: Builder, x: str) -> list[Operand]:
    """All have one dtype, as JAX asks. A loop's counter is one of them where there is one."""
    scalars = [name for name in b.visible if (b.shape(name), b.dtype_of(name)) == ((), "int32")]
    starts: list[Operand] = []
    for side in b.shape(x):
        if scalars and b.chance(0.5):
            starts.append(b.pick(*scalars))
        elif b.chance(0.5) and b.dtype_of(start := b.indices((), side)) == "int32":
            starts.append(start)
        else:
            starts.append(float(b.pick(0, 0, 0, 1, -1, side - 1, side + 1, -side - 1)))
    return starts


def dynamic_slice(b: Builder, x: str) -> str:
    b.axis(x)
    return b.add("dynamic_slice", x, *starts_in(b, x), sizes=tuple(_part_of(b, side) for side in b.shape(x)))


def dynamic_update_slice(b: Builder, x: str) -> str:
    b.axis(x)
    if b.chance(0.4):
        whole = b.operand(tuple(side + b.pick(0, 0, 1, 3) for side in b.shape(x)), b.dtype_of(x))
        return b.add("dynamic_update_slice", whole, x, *starts_in(b, whole))
    update = b.operand(tuple(_part_of(b, side) for side in b.shape(x)), b.dtype_of(x))
    return b.add("dynamic_update_slice", x, update, *starts_in(b, x))


def edge(b: Builder, negative: float) -> int:
    return -b.pick(1, 1, 2, 3) if b.chance(negative) else b.pick(0, 0, 1, 1, 2, 3)


def pad(b: Builder, x: str) -> str:
    if b.shape(x) and b.chance(0.15):
        return b.add("extend", x, padding=tuple((edge(b, 0), edge(b, 0)) for _ in b.shape(x)), mode=b.pick(*EXTENSIONS))
    chosen, negative, interior = b.axis(x), b.pick(0, 0.3, 0.5), b.pick(0, 0, 0.3, 0.7)

    def amounts(axis: int) -> tuple[int, int, int]:
        edges = (edge(b, negative), edge(b, negative)) if axis == chosen or b.chance(0.4) else (0, 0)
        return (*edges, b.pick(1, 1, 2) if b.chance(interior) else 0)

    return b.add("pad", x, _fill(b, x), config=tuple(map(amounts, range(len(b.shape(x))))))


def transpose(b: Builder, x: str) -> str:
    axes = b.rng.sample(range(len(b.shape(x))), len(b.shape(x)))
    if axes == sorted(axes):
        raise ValueError("nothing moves")
    return b.add("flatten" if b.chance(0.1) else "transpose", x, axes=tuple(axes))


def reshape(b: Builder, x: str) -> str:
    """Merge, split, add or drop axes, or trade two lengths."""
    sides = list(b.shape(x)) or [1]
    for _ in range(b.pick(1, 1, 2)):
        axis, how = b.rng.randrange(len(sides)), b.pick("merge", "merge", "split", "split", "add", "drop", "trade")
        if how == "merge":
            sides[axis : axis + 2] = [math.prod(sides[axis : axis + 2])]
        elif how == "split" and (factors := [k for k in (2, 3, 4, 5, 8, 16) if sides[axis] % k == 0]):
            factor = b.pick(*factors)
            sides[axis : axis + 1] = [factor, sides[axis] // factor][:: b.pick(1, -1)]
        elif how == "add":
            sides.insert(axis + b.pick(0, 1), 1)
        elif how == "drop":
            sides = [side for side in sides if side > 1] or [1]
        else:
            sides[axis], sides[-1] = sides[-1], sides[axis]
    if tuple(sides) == b.shape(x) or len(sides) > 5:
        raise ValueError("nothing changes")
    # The longest side follows its operand when the reducer shortens that.
    return b.add("reshape", x, shape=_with(tuple(sides), sides.index(max(sides)), -1))


def broadcast(b: Builder, x: str) -> str:
    sides = [(short_side(b) if side == 1 and b.chance(0.6) else side, True) for side in b.shape(x)]
    for _ in range(b.pick(0, 1, 1, 1, 2) if len(sides) < 4 else 0):
        sides.insert(b.rng.randint(0, len(sides)), (short_side(b), False))
    shape = tuple(side for side, _ in sides)
    if shape == b.shape(x):
        raise ValueError("nothing changes")
    return b.add("broadcast", x, shape=shape, dimensions=tuple(axis for axis, (_, old) in enumerate(sides) if old))


def concatenate(b: Builder, x: str) -> str:
    axis, shape, parts = b.axis(x), b.shape(x), [x]
    fitting = [
        name
        for name in b.visible
        if len(b.shape(name)) == len(shape)
        and (_with(b.shape(name), axis, 0), b.dtype_of(name)) == (_with(shape, axis, 0), b.dtype_of(x))
    ]
    for _ in range(b.pick(1, 1, 2, 3)):
        side = b.pick(shape[axis], short_side(b))
        part = b.pick(*fitting) if b.chance(0.4) else b.operand(_with(shape, axis, side), b.dtype_of(x))
        parts.insert(b.rng.randint(0, len(parts)), part)
    return b.add("concatenate", *parts, axis=axis)


def rearrange(b: Builder, x: str) -> str:
    axis, form = b.axis(x), b.pick("flip", "flip", "flip", "roll", "repeat", "tril", "diagonal")
    if form == "diagonal":
        first, second = b.rng.sample(range(len(b.shape(x))), 2)
        return b.add(form, x, offset=b.pick(0, 0, -1, 1), axis1=first, axis2=second)
    if form == "tril":
        return b.add(form, x, k=b.pick(0, 0, -1, 1))
    shift, repeats = b.pick(1, -1, 2, 5) if form == "roll" else None, b.pick(2, 3) if form == "repeat" else None
    return b.add(form, x, shift=shift, repeats=repeats, axis=axis)


def _index_arrays(b: Builder, x: str, *, distinct: bool) -> tuple[int, Shape, list[str]]:
    """The first indexed axis, the shape of what is picked, and one or two index arrays."""
    shape, axis = b.shape(x), b.axis(x)
    sides = shape[axis : axis + b.pick(1, 1, 1, 2)]
    own = b.pick((), (short_side(b),), (short_side(b),), (sides[0],), (short_side(b), short_side(b)))
    computed = [name for name in b.visible if b.dtype_of(name) == "int32" and name != x and not distinct]
    indices = [b.indices(own, side, distinct=distinct) for side in sides]
    if computed and len(sides) == 1 and b.chance(0.3):
        indices = [b.pick(*computed)]
    return axis, (*shape[:axis], *b.shape(indices[0]), *shape[axis + len(sides) :]), indices


def _slices(b: Builder, x: str, *, distinct: bool) -> tuple[str, Numbers, Shape, Shape]:
    """The starts of slices of x, their dimension numbers, their sizes, and the shape of what is picked."""
    shape, first = b.shape(x), b.axis(x)
    others = [axis for axis in b.rng.sample(range(len(shape)), len(shape)) if axis != first]
    batched = [others.pop()] if others and b.chance(0.3) else []
    indexed = [first, *(axis for axis in others if b.chance(0.3))][:: b.pick(1, -1)]
    sizes = [_part_of(b, side) if b.chance(0.3) else side for side in shape]
    for axis in (*batched, *indexed):
        sizes[axis] = 1 if axis in batched or b.chance(0.7 if distinct else 0.4) else min(short_side(b), shape[axis])
    collapsed = [axis for axis, size in enumerate(sizes) if size == 1 and axis not in batched and b.chance(0.6)]
    batch = [short_side(b) for _ in range(b.pick(0, 1, 1, 1, 2))]
    paired = [b.rng.randint(0, len(batch)) for _ in batched]
    for axis, place in zip(batched, paired, strict=True):
        batch.insert(place, shape[axis])
    window = [size for axis, size in enumerate(sizes) if axis not in (*collapsed, *batched)]
    offsets, picked = sorted(b.rng.sample(range(len(batch) + len(window)), len(window))), list(batch)
    for offset, size in zip(offsets, window, strict=True):
        picked.insert(offset, size)
    starts = b.indices((*batch, len(indexed)), min(shape[axis] for axis in indexed), distinct=distinct)
    numbers = (tuple(offsets), tuple(collapsed), tuple(indexed), tuple(batched), tuple(paired))
    return starts, numbers, tuple(sizes), tuple(picked)


def gather(b: Builder, x: str) -> str:
    if b.chance(0.35):
        starts, numbers, sizes, _ = _slices(b, x, distinct=False)
        return b.add("gather_slices", x, starts, numbers=numbers, sizes=sizes, mode=b.pick("clip", "fill"))
    if b.kind(x) == "i" and b.chance(0.4):
        table = b.operand((b.pick(3, 8, 17), *[short_side(b)] * b.pick(0, 1)), b.dtype)
        return b.add("gather", table, x, axis=0, mode=b.pick("clip", "fill"))
    if b.chance(0.25):
        axis, shape = b.axis(x), b.shape(x)
        return b.add("take_along_axis", x, b.indices(_with(shape, axis, short_side(b)), shape[axis]), axis=axis)
    axis, _, indices = _index_arrays(b, x, distinct=False)
    return b.add("gather", x, *indices, axis=axis, mode=b.pick("clip", "fill"))


def scatter(b: Builder, x: str) -> str:
    form, mode = f"scatter_{b.pick('add', 'add', 'set', 'set', 'max', 'min')}", b.pick("clip", "fill")
    if b.chance(0.35):
        starts, numbers, _, picked = _slices(b, x, distinct="set" in form)
        return b.add(f"{form}_slices", x, b.operand(picked, b.dtype_of(x)), starts, numbers=numbers, mode=mode)
    if b.chance(0.35):
        # x is the updates, as in a segment sum.
        axis, shape, side = b.axis(x), b.shape(x), b.pick(3, 8, 17)
        whole = b.operand(_with(shape, axis, side), b.dtype_of(x))
        return b.add(form, whole, x, b.indices((shape[axis],), side, distinct="set" in form), axis=axis, mode=mode)
    axis, picked, indices = _index_arrays(b, x, distinct="set" in form)
    updates = b.literal(b.dtype_of(x)) if b.chance(0.2) else b.operand(picked, b.dtype_of(x))
    return b.add(form, x, updates, *indices, axis=axis, mode=mode)
