"""Which step follows which, and the loops and branches around them."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from random import Random
from typing import NamedTuple

import numpy as np

from fuzzer.composing import computations, movements
from fuzzer.composing.builder import MOST_OPS, Builder
from fuzzer.composing.draft import Draft
from fuzzer.composing.dtypes import INTEGER_DTYPES, stored_literal
from fuzzer.composing.forms import FORMS, Form, Law, family_of, ops_of
from fuzzer.composing.syntax import TESTS, Body, Operand
from strategies.formats import Array, is_float
from strategies.shapes import Shape
from strategies.values import FINITE_FAMILIES, Recipe

Grow = Callable[[Builder, str], str]

_TRIES = 12
_MOST_ROWS = 9
_DEEPEST_VMAP = 3
_STAIRCASES = ("sign", "floor", "ceil", "rint")
_WILD_FAMILIES = ("dense", "ordinary", "scaled", "scaled", "offset", "exponents", "cancelling", "thresholds")


class Outline(NamedTuple):
    """The kinds of a program's steps in order, in the words of `identities`, and perhaps its first shape."""

    words: tuple[str, ...]
    shape: Shape | None = None

    def varied(self, rng: Random) -> "Outline":
        """With a word put in, changed or left out, or as it is: each program of one outline has its own settings."""
        at, word = rng.randint(0, len(self.words)), rng.choice(list(_GROWERS))
        put, dropped = rng.choice((((), 0), ((word,), 0), ((word,), 0), ((word,), 1), ((), len(self.words) > 2)))
        return Outline((*self.words[:at], *put, *self.words[at + dropped :]), rng.choice((self.shape, None)))

    @property
    def forms(self) -> list[Form]:
        return [FORMS[name] for word in self.words for name in word.split(":") if name in FORMS]

    @property
    def rounds(self) -> bool:
        """Whether it has a step that exact data cannot go through."""
        return "function" in self.words or any(form.law is Law.APPROXIMATES for form in self.forms)


def _chain(b: Builder, x: str, length: int) -> str:
    for _ in range(length):
        x = _extended(b, x) or x
    return x


def _like(b: Builder, y: str, carry: str) -> str:
    """A value of the carry's type that depends on y."""
    if b.dtype_of(y) != b.dtype_of(carry):
        y = b.add("astype", y, dtype=b.dtype_of(carry))
    if b.shape(y) == b.shape(carry):
        return y
    if len(b.shape(y)) == len(b.shape(carry)) and b.chance(0.7):
        return b.add("dynamic_update_slice", carry, y, *movements.starts_in(b, carry))
    return b.add("add", carry, y)


def _cond(b: Builder, x: str) -> str:
    if b.chance(0.6):
        condition = b.operand((), "bool")
    else:
        total = b.add("max", x, axis=tuple(range(len(b.shape(x)))))
        condition = b.add(b.pick("less", "greater"), total, b.literal(b.dtype_of(x)))
    branches = [b.block((), lambda length=length: _like(b, _chain(b, x, length), x)) for length in (2, b.pick(0, 1))]
    return b.add("cond", condition, blocks=branches[:: b.pick(1, -1)])


def _scan(b: Builder, x: str) -> str:
    shape, dtype = b.shape(x), b.dtype_of(x)
    if shape and shape[0] <= _MOST_ROWS and b.chance(0.6):
        first, rows = b.operand(shape[1:], dtype), x
    else:
        first, rows = x, b.operand((b.pick(1, 2, 3, 5), *shape[b.rng.randint(0, len(shape)) :]), dtype)

    def turn(carry: str, row: str) -> str:
        mixed = b.add(b.pick("add", "add", "subtract", "maximum"), _chain(b, carry, b.pick(0, 1)), row)
        return _like(b, _chain(b, mixed, b.pick(0, 1)), carry)

    body = b.block((b.values[first], np.asarray(b.values[rows][0])), turn)
    settings = {"stacked": b.pick(None, True), "reverse": b.pick(None, None, True), "unroll": b.pick(None, None, 2, 4)}
    return b.add("scan", first, rows, blocks=[body], **settings)


def _while(b: Builder, x: str) -> str:
    test = b.pick("lt", *TESTS)
    start, step = b.pick(0, 0, 1, -2, 5), TESTS[test][2] * b.pick(1, 1, 2, 3)
    limit: Operand = float(start + step * b.pick(0, 1, 2, 3, 4) + b.pick(0, 0, 1))
    if b.chance(0.3):
        bound = stored_literal(float(limit), "int32")
        limit = b.argument((), "int32", lambda: bound)

    def turn(carry: str, counter: str) -> str:
        if b.chance(0.3):
            return b.add("add", _like(b, _chain(b, carry, 1), carry), b.add("astype", counter, dtype=b.dtype_of(x)))
        y = movements.dynamic_slice(b, b.pick(x, carry)) if b.shape(x) and b.chance(0.6) else carry
        return _like(b, _chain(b, y, b.pick(1, 1, 2)), carry)

    body = b.block((b.values[x], stored_literal(start, "int32")), turn)
    return b.add("while", x, limit, blocks=[body], start=start, step=step, test=test)


def _vmap(b: Builder, x: str) -> str:
    """Some examples also get an index of their own, which turns slices into gathers and scatters."""
    if b.chance(0.35):
        return _vmap_over_operands(b, x)
    axis = b.axis(x)
    if (count := b.shape(x)[axis]) > _MOST_ROWS:
        raise ValueError("the reference takes the examples one by one")
    others = [b.indices((count,), b.shape(x)[-1])] if b.chance(0.5) else []
    rows = [np.asarray(b.values[name].take(0, own)) for name, own in zip([x, *others], (axis, 0), strict=False)]

    def example(row: str, index: str | None = None) -> str:
        if b.depth < _DEEPEST_VMAP and b.shape(row) and b.chance(0.3):
            return _vmap(b, row)
        indexed = b.pick(movements.dynamic_slice, movements.dynamic_update_slice, movements.gather)
        return _chain(b, indexed(b, row) if index else row, b.pick(1, 2) - bool(index))

    body = b.block(rows, example)
    return b.add("vmap", x, *others, blocks=[body], in_axes=axis or None, out_axes=b.pick(None, None, 1))


def _vmap_over_operands(b: Builder, x: str) -> str:
    """x is shared, and some of the arguments that join it differ by example, as an ensemble's weights do."""
    earlier, count = set(b.inputs), b.pick(1, 2, 3, 4)
    body = b.block((), lambda: _chain(b, x, b.pick(1, 2)))
    own = [name for name in body.free_names() if name in b.inputs.keys() - earlier]
    mapped = b.rng.sample(own, b.rng.randint(1, len(own)))
    batches = [
        b.argument((count, *b.shape(name)), b.dtype_of(name), partial(_stacked, b.samplers[name], count))
        for name in mapped
    ]
    names = {name: f"p{name[1:]}" for name in mapped}
    return b.add("vmap", *batches, blocks=[body._replace(parameters=tuple(mapped)).renamed(names)])


def _stacked(sampler: Callable[[], Array], count: int) -> Array:
    return np.stack([sampler() for _ in range(count)])


def _twin(b: Builder, x: str, joining: str = "") -> str:
    """Join x with a like step on other data, since compilers factor out what two branches have in common."""
    step = b.step_of(x)
    if step is None or step.blocks or not (named := [each for each in step.operands if isinstance(each, str)]):
        raise ValueError("x is not the result of a plain step")
    if b.chance(0.4) and family_of(step) in _GROWERS:
        other = _GROWERS[family_of(step)][0](b, named[0])
    else:
        old = b.pick(*named)
        new = b.operand(b.shape(old), b.dtype_of(old))
        other = b.add(step.form, *(new if each == old else each for each in step.operands), **step.options)
    if joining:
        return b.add(joining, x, other)
    if b.shape(other) == b.shape(x) and b.chance(0.75):
        forms = ("and", "or") if b.kind(x) == "b" else ("add", "add", "subtract", "multiply", "maximum", "divide")
        return b.add(b.pick(*forms), x, other)
    return b.add("concatenate", x, other, axis=b.axis(x))


# By the family of the step that it ends in: how to draw it, and how often.
_GROWERS: dict[str, tuple[Grow, float]] = {
    "": (computations.arithmetic, 10),
    "function": (computations.function, 8),
    "compare": (computations.compare, 1),
    "select": (computations.select, 2.5),
    "convert": (computations.convert, 2.5),
    "reduce": (computations.reduce, 5),
    "order": (computations.order, 2),
    "window": (computations.window, 4),
    "dot": (computations.dot, 5),
    "conv": (computations.conv, 4),
    "softmax": (computations.softmax, 2),
    "normalise": (computations.normalise, 1),
    "attend": (computations.attend, 1),
    "slice": (movements.slice_, 3),
    "dynamic_slice": (movements.dynamic_slice, 2),
    "dynamic_update_slice": (movements.dynamic_update_slice, 2),
    "pad": (movements.pad, 4),
    "transpose": (movements.transpose, 3),
    "reshape": (movements.reshape, 2.5),
    "broadcast": (movements.broadcast, 2),
    "concatenate": (movements.concatenate, 2.5),
    "flip": (movements.rearrange, 2),
    "gather": (movements.gather, 2.5),
    "scatter": (movements.scatter, 2.5),
    "twin": (_twin, 4),
    # Words for outlines. `arithmetic` also draws clamps, and `_extended` splits more in a program that has a split.
    "clamp": (computations.clamp, 0),
    "shard": (Builder.sharded, 0),
    "cond": (_cond, 1),
    "scan": (_scan, 1.5),
    "while": (_while, 1.5),
    "vmap": (_vmap, 1.5),
}
CONTROL = ("cond", "scan", "while", "vmap")
_SLICES = ("slice", "dynamic_slice", "gather")
_CONSUMERS = ("reduce", "dot", "conv", "window")
# The steps that a compiler likes to merge with one of this family. Two of one family always are.
_NEIGHBOURS = {
    "": ("function", "reduce", "softmax", "select", "dot", "convert"),
    "pad": (*_CONSUMERS, *_SLICES, "window", "conv"),
    "slice": ("concatenate", "pad", "reshape", "twin", *_CONSUMERS),
    "transpose": ("reshape", "slice", *_CONSUMERS),
    "reshape": ("transpose", "broadcast", *_SLICES, *_CONSUMERS),
    "broadcast": ("transpose", "reshape", "pad", "flip", *_SLICES, *_CONSUMERS),
    "concatenate": (*_SLICES, *_CONSUMERS),
    "flip": ("pad", *_SLICES, *_CONSUMERS),
    "dynamic_update_slice": (*_SLICES, ""),
    "dynamic_slice": ("dynamic_update_slice", "dot"),
    "gather": ("", "scatter", "dot"),
    "scatter": ("", "twin", "gather"),
    "dot": ("", "", "", "reduce", "transpose", "twin", "slice"),
    "conv": ("", "", "window", "slice", "reduce"),
    "window": ("", "slice", "reduce"),
    "reduce": ("", "broadcast", "twin"),
}


def _grower(word: str) -> Grow:
    name, _, how = word.partition(":")
    if name in _GROWERS:
        return partial(_twin, joining=how) if how else _GROWERS[name][0]
    return partial(computations.applied, name, how)


def _extended(b: Builder, x: str, word: str | None = None) -> str | None:
    """One more step, of that kind if one is given. The builder notes the kind of each step outside a block."""
    step, names = b.step_of(x), list(_GROWERS)
    is_too_deep = b.depth >= _DEEPEST_VMAP or (b.depth > 0 and b.chance(0.8))
    barred = {*("function", "softmax") * b.exact, *CONTROL * is_too_deep}
    weights = [0 if name in barred else weight for name, (_, weight) in _GROWERS.items()]
    if "shard" in b.words and step and step.form != "shard":
        weights[names.index("shard")] = sum(weights) / 3
    family = family_of(step) if step else None
    near = [name for name in (family, *_NEIGHBOURS.get(family or "", ())) if name in _GROWERS and name not in barred]
    for _ in range(_TRIES):
        name = b.pick(*near) if near and b.chance(0.55) else b.rng.choices(names, weights)[0]
        name = name if word is None else word
        if result := b.attempt(partial(_grower(name), b, x)):
            made = b.steps[-1].form
            b.words += [made if name in ("", "function") and made not in ("clip", "clamp") else name] * (not b.depth)
            return result
    return None


def _first_shape(b: Builder) -> Shape:
    """Small, around the widths of vectors and tiles, or past the sizes at which kernels and threads change."""
    rank, scale = b.pick(1, 2, 2, 2, 3, 3, 4, 4), b.rng.random()
    sides = [movements.short_side(b) for _ in range(rank)]
    if scale > 0.45:
        for axis in {b.pick(rank - 1, b.rng.randrange(rank)), b.rng.randrange(rank)}:
            sides[axis] = b.pick(7, 8, 8, 16, 16, 17, 32, 33, 64)
    if scale > 0.72:
        if b.chance(0.5):
            sides = [movements.short_side(b) for _ in range(rank)]
        axis = b.pick(0, b.rng.randrange(rank))
        sides[axis] = 1
        sides[axis] = int(2 ** b.rng.uniform(12, 17.6)) // math.prod(sides) + 1
    return tuple(sides)


def _grown(b: Builder, outline: Outline, most_elements: float) -> tuple[Body, Shape] | None:
    needs_integers = any(form.kinds in ("i", "ib") for form in outline.forms)
    dtype = b.pick("int32", *INTEGER_DTYPES) if needs_integers or (b.exact and b.chance(0.15)) else b.dtype
    shape, length = outline.shape or _first_shape(b), b.pick(2, 3, 3, 4, 4, 5, 5, 6, 7, MOST_OPS)
    while math.prod(shape) > most_elements:
        shape = tuple(side // 2 if side == max(shape) else side for side in shape)
    x = b.attempt(lambda: b.operand(shape, dtype) if b.chance(0.3) else b.argument(shape, dtype))
    if x is None:
        return None
    for word in outline.words:
        x = _extended(b, x, word) or x
    # A split alone is no step for the partitioner to work on.
    least = b.op_count + (outline.words == ("shard",))
    length = least + b.pick(0, 0, 1, 2) if outline.words else length
    while b.op_count < length and (longer := _extended(b, x)):
        x = longer
    block = Body((), tuple(b.steps), (x,)).pruned()
    if len(ops_of(block)) < 2:
        return None
    # A value that is also returned cannot be fused away, nor its buffer reused.
    kept = [step.name for step in block.steps[:-1] if step.operands and b.chance(0.06)]
    return block._replace(results=(*kept, x)), shape


@dataclass(frozen=True)
class Grown:
    """A program, with the inputs that it was grown on."""

    draft: Draft
    builder: Builder
    outline: Outline

    @property
    def differentiable(self) -> list[str]:
        """The float inputs that reach the last result through floats alone, and through no staircase."""
        b, reaching = self.builder, set[Operand](self.draft.block.results[-1:])
        for step in reversed(self.draft.block.steps):
            if step.name in reaching and is_float(b.dtype_of(step.name)) and step.form not in _STAIRCASES:
                reaching |= Body((), (step,), ()).used()
        return [name for name, x in self.draft.inputs.items() if name in reaching and is_float(x.dtype)]

    def with_other_data(self, families: Sequence[str] | None = None) -> Iterator[Draft]:
        """Running a compiled program again costs next to nothing. Exact data vary only in their indices and signs."""
        b, used = self.builder, self.draft.block.used()
        names = [name for name in self.draft.inputs if name in used]
        is_large = sum(self.draft.inputs[name].size for name in names) > 20_000
        for _ in range((0 if is_large else 1) if b.exact else (1 if is_large else 4) if names else 0):
            inputs = {name: b.samplers[name]() for name in names}
            family = b.pick(*([each for each in families or () if each in FINITE_FAMILIES] or _WILD_FAMILIES))
            scale, level = b.rng.uniform(-1, 1), b.rng.randrange(8)
            for name, x in inputs.items() if not b.exact else ():
                if is_float(x.dtype) and (name == names[0] or b.chance(0.5)):
                    inputs[name] = Recipe(family, b.rng.getrandbits(32), level, scale).expand(x.dtype, x.shape)
            yield Draft(self.draft.block, inputs)


FREE = Outline(())


def draw_program(
    rng: Random, dtype: str, *, exact: bool | None = None, outline: Outline = FREE, most_elements: float = math.inf
) -> Grown:
    """2 to 8 ops, whose floats are mostly of `dtype`. It follows as much of the outline as fits.

    `most_elements` bounds its first operand.
    """
    exact = rng.random() < 0.7 and not outline.rounds if exact is None else exact
    while True:
        b = Builder(rng, dtype, exact=exact)
        if found := _grown(b, outline, most_elements):
            return Grown(Draft(found[0], b.inputs), b, Outline(tuple(b.words), found[1]))
        outline = outline._replace(shape=None)
