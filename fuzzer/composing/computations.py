"""Draw steps that compute with the value x. Each function raises ValueError if x does not suit it."""

import math
from typing import Any

from fuzzer.composing.builder import Builder
from fuzzer.composing.dtypes import INTEGER_DTYPES
from fuzzer.composing.forms import FORMS, Law
from fuzzer.composing.forms.elementwise import COMPARISONS
from fuzzer.composing.movements import edge, short_side
from fuzzer.composing.syntax import Operand
from strategies.shapes import Shape

_BINARY = {
    "f": ("add", "add", "subtract", "multiply", "multiply", "multiply", "maximum", "minimum"),
    "c": ("add", "subtract", "multiply", "multiply"),
    "i": (
        *("add", "add", "subtract", "multiply", "multiply", "maximum", "minimum", "and", "or", "xor"),
        *("floor_divide", "mod", "div", "rem", "shift_left", "shift_right"),
    ),
    "b": ("and", "or", "xor"),
}
_ROUNDED_BINARY = ("divide", "divide", "divide", "divide", "power", "power", "hypot", "logaddexp")
_UNARY = {
    "f": ("negative", "abs", "sign", "floor", "ceil", "rint"),
    "c": ("negative", "conj", "conj"),
    "i": ("negative", "abs", "sign"),
    "b": ("not",),
}
_FUNCTIONS = [
    name
    for name, form in FORMS.items()
    if form.law is Law.APPROXIMATES and not form.family and "{1}" not in form.text and "f" in form.kinds
]
# Simplifiers know identities among these.
_ALGEBRAIC = ("exp", "log", "sqrt", "rsqrt", "reciprocal", "integer_pow", "tanh")
_ORDERINGS = ("cumsum", "cumsum", "cummax", "cummin", "sort", "top_k", "arg_top_k", "argsort", "argmax", "argmin")
# What a product may be asked to accumulate in.
_WIDER = {
    **dict.fromkeys(("bfloat16", "float16"), ("float32",)),
    **dict.fromkeys(("int8", "uint8"), ("int32", "int32", "int16")),
    "int16": ("int32",),
}


def _partner(b: Builder, x: str, dtype: str | None = None) -> Operand:
    """A literal, an array of x's shape, or one that broadcasts against it."""
    shape = b.shape(x)
    if not dtype and b.chance(0.35):
        return b.literal(b.dtype_of(x))
    if b.chance(0.4):
        shape = tuple(side if b.chance(0.5) else 1 for side in shape)[b.rng.randint(0, len(shape)) :]
    return b.operand(shape, dtype or b.dtype_of(x))


def _limit(b: Builder, x: str) -> Operand:
    """A partner to compare with or to choose, which may be infinite, as a mask's filling is."""
    return b.pick(-math.inf, math.inf) if b.kind(x) == "f" and b.chance(0.1) else _partner(b, x)


def clamp(b: Builder, x: str) -> str:
    return b.add(b.pick("clip", "clamp"), x, _limit(b, x), _limit(b, x))


def arithmetic(b: Builder, x: str) -> str:
    kind = b.kind(x)
    if b.chance(0.15):
        return b.add(b.pick(*_UNARY[kind]), x)
    if b.chance(0.1):
        return b.add("multiply", x, x)
    if b.chance(0.05):
        return clamp(b, x)
    form = b.pick(*_BINARY[kind], *(_ROUNDED_BINARY if kind in "fc" and not b.exact else ()))
    return b.add(form, *[x, _partner(b, x)][:: b.pick(1, 1, -1)])


def function(b: Builder, x: str) -> str:
    form = b.pick(*(_ALGEBRAIC if b.chance(0.6) else _FUNCTIONS))
    return b.add(form, x, y=b.pick(2, 2, 3, 4, -1, -2) if form == "integer_pow" else None)


def applied(form: str, how: str, b: Builder, x: str) -> str:
    """One elementwise form. `how` x gets its other operand: "self", a "constant", or any, with x on the "right"."""
    if form not in (*_BINARY["f"], *_BINARY["i"], *_ROUNDED_BINARY):
        return b.add(form, x, y=b.pick(2, 2, 3, -1, -2) if form == "integer_pow" else None)
    if how == "constant":
        return b.add(form, x, b.literal(b.dtype_of(x)) if b.chance(0.7) else b.known(b.shape(x), b.dtype_of(x)))
    return b.add(form, *[x, x if how == "self" else _partner(b, x)][:: -1 if how == "right" else 1])


def compare(b: Builder, x: str) -> str:
    return b.add(b.pick(*COMPARISONS), *[x, _partner(b, x)][:: b.pick(1, -1)])


def select(b: Builder, x: str) -> str:
    if b.kind(x) == "b":
        chosen = b.operand(b.shape(x), b.dtype)
        return b.add("where", *[chosen, _partner(b, chosen)][:: b.pick(1, -1)], x)
    other = _limit(b, x)
    if b.chance(0.5):
        condition = b.add(b.pick(*COMPARISONS), x, other if b.chance(0.5) else _partner(b, x))
        return b.add("where", *[x, other][:: b.pick(1, -1)], condition)
    return b.add("where", *[x, other][:: b.pick(1, -1)], _partner(b, x, "bool"))


def convert(b: Builder, x: str) -> str:
    if b.kind(x) == "c":
        return b.add(b.pick("real", "imag", "modulus"), x)
    others = (b.dtype, b.dtype, "float32", "float32", "bfloat16", "float16", "int32", "bool", *INTEGER_DTYPES)
    return b.add("astype", x, dtype=b.pick(*(dtype for dtype in others if dtype != b.dtype_of(x))))


def reduce(b: Builder, x: str) -> str:
    axes = {b.axis(x), *(axis for axis in range(len(b.shape(x))) if b.chance(0.2))}
    form = b.pick("sum", "sum", "sum", "max", "min", *["mean"] * (not b.exact))
    return b.add(form, x, axis=tuple(sorted(axes)), keepdims=b.pick(None, None, True))


def order(b: Builder, x: str) -> str:
    axis, form = b.axis(x), b.pick(*_ORDERINGS)
    if form.endswith("top_k"):
        return b.add(form, x, k=short_side(b))
    if form == "argsort":
        return b.add(form, x, axis=axis, descending=b.pick(None, True))
    return b.add(form, x, axis=axis, reverse=b.pick(None, True) if form.startswith("cum") else None)


def _sliding(b: Builder, active: list[bool]) -> tuple[Shape, Any, Shape | None, Shape | None]:
    """Strides, padding, and the dilations of the operand and of the window."""

    def steps(probability: float) -> Shape:
        return tuple(b.pick(2, 2, 3) if is_on and b.chance(probability) else 1 for is_on in active)

    negative = b.pick(0, 0, 0.4) if b.chance(0.7) else None
    padding = tuple((edge(b, negative), edge(b, negative)) if on and negative is not None else (0, 0) for on in active)
    base, spread = (steps(0.7) if b.chance(0.2) else None for _ in range(2))
    return steps(b.pick(0, 0.6)), padding, base, spread


def window(b: Builder, x: str) -> str:
    chosen, shape = b.axis(x), b.shape(x)
    active = [axis == chosen or b.chance(0.4) for axis in range(len(shape))]
    sides = tuple(b.pick(1, 2, 2, 3, 3, min(side, 40)) if on else 1 for on, side in zip(active, shape, strict=True))
    strides, padding, base, spread = _sliding(b, active)
    return b.add(
        f"window_{b.pick('add', 'add', 'max', 'min')}",
        x,
        window_dimensions=sides,
        window_strides=sides if b.chance(0.15) else strides,
        padding=padding,
        base_dilation=base,
        window_dilation=spread,
    )


def _width(b: Builder, x: str) -> int:
    """A length for a new axis: short, near a vector's width, or for a small operand long enough to be tiled."""
    if b.chance(0.65):
        return short_side(b)
    return b.pick(8, 16, 17, 32, 33, 64, *[130, 1030, 5000] * (math.prod(b.shape(x)) < 300))


def _accumulator(b: Builder, x: str) -> str | None:
    return b.pick(None, *_WIDER.get(b.dtype_of(x), ()))


def dot(b: Builder, x: str) -> str:
    shape = b.shape(x)
    summed = [b.axis(x)] if b.chance(0.95) else []
    rest = [axis for axis in b.rng.sample(range(len(shape)), len(shape)) if axis not in summed]
    summed += [rest.pop()] if rest and b.chance(0.15) else []
    batch = [axis for axis in rest if b.chance(0.25)]
    # Each axis of the other operand is one of x's, or a new one.
    layout: list[int | None] = [*batch, *summed, *[None] * b.pick(0, 1, 1, 1, 1, 2)]
    if b.chance(0.5):
        b.rng.shuffle(layout)
    other = b.operand(tuple(_width(b, x) if axis is None else shape[axis] for axis in layout), b.dtype_of(x))
    turn = b.pick(1, 1, -1)
    numbers = tuple((tuple(own), tuple(map(layout.index, own)))[::turn] for own in (summed, batch))
    return b.add("dot", *[x, other][::turn], dimension_numbers=numbers, preferred_element_type=_accumulator(b, x))


def conv(b: Builder, x: str) -> str:
    if len(b.shape(x)) == 2:
        x = b.add("reshape", x, shape=(*[1] * b.pick(1, 2), -1, b.shape(x)[1]))
    if not 3 <= len(b.shape(x)) <= 5:
        raise ValueError("an image has a batch, channels and up to three further axes")
    spatial = "DHW"[5 - len(b.shape(x)) :]
    last, first = (f"N{spatial}C", f"{spatial}IO", f"N{spatial}C"), (f"NC{spatial}", f"OI{spatial}", f"NC{spatial}")
    layouts = b.pick(last, last, first, tuple("".join(b.rng.sample(each, len(each))) for each in last))
    image = dict(zip(layouts[0], b.shape(x), strict=True))
    by = b.pick("", "", "", "", "C", "C", "N")
    # XLA's CPU backend spends time on the square of the number of groups, and thousands would look like a hang.
    groups = b.pick(*(k for k in (2, 3, 4, min(image[by], 256)) if image[by] % k == 0)) if by else 1
    sides = {letter: b.pick(1, 1, 2, 3, 3, min(image[letter], 7)) for letter in spatial}
    sides |= {"I": image["C"] // (groups if by == "C" else 1), "O": groups * b.pick(1, 2, 3, 4, 8, 16)}
    strides, padding, base, spread = _sliding(b, [True] * len(spatial))
    return b.add(
        "conv",
        x,
        b.operand(tuple(sides[letter] for letter in layouts[1]), b.dtype_of(x)),
        window_strides=strides,
        padding=padding,
        dimension_numbers=layouts,
        lhs_dilation=base,
        rhs_dilation=spread,
        feature_group_count=groups if by == "C" else None,
        batch_group_count=groups if by == "N" else None,
        preferred_element_type=_accumulator(b, x),
    )


def softmax(b: Builder, x: str) -> str:
    return b.add(b.pick("softmax", "softmax", "log_softmax", "logsumexp"), x, axis=b.axis(x))


def normalise(b: Builder, x: str) -> str:
    """Take a statistic of each row out of the row, as layer, RMS and max normalisation do."""
    along: dict[str, Any] = {"axis": (b.axis(x),), "keepdims": True}
    if b.exact or b.chance(0.5):
        statistic = b.add(b.pick("max", "sum", "sum" if b.exact else "mean"), x, **along)
        x = b.add(b.pick("subtract", "subtract", "multiply" if b.exact else "divide"), x, statistic)
        if b.exact or b.chance(0.5):
            return x
    power = b.add("mean", b.add("multiply", x, x), **along)
    return b.add("multiply", x, b.add("rsqrt", b.add("add", power, 1e-5)))


def attend(b: Builder, x: str) -> str:
    """x holds the queries. Exact data get linear attention, which has no softmax."""
    b.axis(x)
    *lead, depth = b.shape(x)
    heads, keys, dtype = tuple(range(len(lead) - 1)), _width(b, x), b.dtype_of(x)

    def product(left: str, summed: int) -> str:
        numbers = (((len(lead),), (len(heads) + summed,)), (heads, heads))
        return b.add("dot", left, b.operand((*lead[:-1], keys, depth), dtype), dimension_numbers=numbers)

    scores = b.add("multiply", product(x, 1), 0.5 if b.exact else depth**-0.5)
    if b.chance(0.4):
        scores = b.add("where", scores, 0.0 if b.exact else -1e4, _partner(b, scores, "bool"))
    return product(scores if b.exact else b.add("softmax", scores, axis=len(lead)), 0)
