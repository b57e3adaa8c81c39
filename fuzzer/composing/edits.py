"""Simpler programs to try in place of a failing one. An edit need not be well typed: the shrinker checks that."""

import itertools
import math
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np

from fuzzer.composing.draft import Draft
from fuzzer.composing.dtypes import kind_of
from fuzzer.composing.emulation import values_in
from fuzzer.composing.forms import SOURCES, ops_of
from fuzzer.composing.forms.sharding import MESH_AXES
from fuzzer.composing.syntax import Body, Statement
from strategies.formats import Array, format_of, is_float

# An input or a step, one of the step's settings (or "" for an input), and an axis.
Place = tuple[str, str, int]

_SIZED = ("shape", "sizes", "window_dimensions")
_BY_AXIS = (
    *(*_SIZED, "starts", "trims", "strides", "config", "over"),
    *("padding", "window_strides", "base_dilation", "window_dilation"),
)
# What each amount is when it does nothing.
_NEUTRAL = {
    **dict.fromkeys(("config", "padding", "starts", "trims", "shift", "start"), 0),
    **dict.fromkeys(("strides", "window_strides", "window_dimensions", "sizes", "repeats", "k", "unroll"), 1),
    **dict.fromkeys(("base_dilation", "window_dilation", "lhs_dilation", "rhs_dilation"), 1),
}
LARGE = 1000
_MOST_IN_A_CONSTANT = 64
_MOST_ONE_BY_ONE = 24


def _replaced(draft: Draft, name: str, *steps: Statement, **inputs: Array) -> Draft:
    block = draft.block.rewritten(lambda step: steps if step.name == name else [step])
    return Draft(block, {**draft.inputs, **inputs})


def _with_setting(draft: Draft, step: Statement, key: str, value: Any) -> Draft:
    """A value of None takes the setting away."""
    settings = tuple(pair for pair in {**step.options, key: value}.items() if pair[1] is not None)
    return _replaced(draft, step.name, step._replace(settings=settings))


def fewer_results(draft: Draft) -> Iterator[Draft]:
    """One of the results, or an earlier value in their place."""
    block = draft.block
    for name in [*block.results, *(step.name for step in block.steps if step.form not in SOURCES)]:
        yield Draft(block._replace(results=(name,)), draft.inputs)
    for results in itertools.combinations(block.results, len(block.results) - 1) if len(block.results) > 2 else ():
        yield Draft(block._replace(results=results), draft.inputs)


def values_for_steps(draft: Draft) -> Iterator[Draft]:
    """A subexpression becomes an argument that holds its value, or else a constant."""
    values = values_in(draft.block, draft.inputs)
    for step in reversed(list(draft.block.all_statements())):
        if step.name in draft.block.results or step.name not in values:
            continue
        value = values[step.name]
        yield _replaced(draft, step.name, **{step.name: value})
        listed = tuple(value.real.astype(np.float64).ravel().tolist())
        listed = listed[:1] if len(set(listed)) == 1 else listed
        if step.form not in SOURCES and len(listed) <= _MOST_IN_A_CONSTANT:
            settings = (("values", listed), ("shape", value.shape), ("dtype", value.dtype.name))
            yield _replaced(draft, step.name, Statement(step.name, "constant", (), settings))


def literals_for_scalars(draft: Draft) -> Iterator[Draft]:
    for name, x in draft.inputs.items():
        if not x.ndim and name not in draft.block.results and np.isfinite(x):
            yield Draft(draft.block.renamed({name: float(x.real)}), draft.inputs)  # type: ignore[dict-item]


def without_steps(draft: Draft) -> Iterator[Draft]:
    """Whatever used a step uses one of its operands."""
    for step in reversed(list(draft.block.all_statements())):
        for operand in dict.fromkeys(each for each in step.operands if isinstance(each, str)):
            yield Draft(_replaced(draft, step.name).block.renamed({step.name: operand}), draft.inputs)
        for place in range(len(step.operands)) if step.form == "concatenate" and len(step.operands) > 2 else ():
            fewer = step.operands[:place] + step.operands[place + 1 :]
            yield _replaced(draft, step.name, step._replace(operands=fewer))


def without_control(draft: Draft) -> Iterator[Draft]:
    """One turn of a loop, or one branch, stands for the whole."""
    values = values_in(draft.block, draft.inputs)
    for step in draft.block.all_statements():
        for block in step.blocks:
            arguments = {name: values[name] for name in block.parameters if name in values}
            opened = _replaced(draft, step.name, *block.steps, **arguments)
            yield Draft(opened.block.renamed({step.name: block.results[0]}), opened.inputs)
            yield Draft(opened.block._replace(results=block.results), opened.inputs)


def _filled(setting: Any, number: int) -> Any:
    return tuple(_filled(item, number) for item in setting) if isinstance(setting, tuple) else number


def fewer_settings(draft: Draft) -> Iterator[Draft]:
    for step in draft.block.all_statements():
        for key, value in step.settings:
            yield _with_setting(draft, step, key, None)
            if key in _NEUTRAL:
                yield _with_setting(draft, step, key, _filled(value, _NEUTRAL[key]))


def without_sharding(draft: Draft) -> Iterator[Draft]:
    shards = [step.name for step in draft.block.all_statements() if step.form == "shard"]
    for name in shards:
        (operand,) = next(step.operands for step in draft.block.all_statements() if step.name == name)
        draft = Draft(_replaced(draft, name).block.renamed({name: str(operand)}), draft.inputs)
    yield from [draft] if shards else []


def _with_shard(draft: Draft, name: str, over: tuple[tuple[str, ...], ...]) -> Draft:
    """`name` is an input or the last result."""
    block, shard = draft.block, Statement("split", "shard", (name,), (("over", over),))
    if name in draft.inputs:
        block = block.renamed({name: shard.name})
        return Draft(block._replace(steps=(shard, *block.steps)), draft.inputs)
    return Draft(Body((), (*block.steps, shard), (shard.name,)), draft.inputs)


def sharded_values(draft: Draft) -> Iterator[Draft]:
    """A split spreads both ways through the steps. Where some are taken out, it is put on what they leave."""
    ops = ops_of(draft.block)
    splits = dict.fromkeys(names for step in ops if step.form == "shard" for names in step.options["over"] if names)
    shorter = (edit(draft) for edit in (values_for_steps, without_control, fewer_results) if splits)
    for edited in itertools.chain.from_iterable(shorter):
        if len(ops_of(edited.block.pruned())) + 1 >= len(ops):
            continue
        values = values_in(edited.block, edited.inputs)
        ends = [*sorted(edited.inputs.keys() - draft.inputs.keys()), edited.block.results[-1]]
        for name, names in itertools.product(filter(values.__contains__, ends), splits):
            axes = range(values[name].ndim)
            for axis in (axis for axis in axes if values[name].shape[axis] > 1):
                yield _with_shard(edited, name, tuple(names * (each == axis) for each in axes))


def less_sharding(draft: Draft) -> Iterator[Draft]:
    for step in draft.block.all_statements():
        for gone in MESH_AXES if step.form == "shard" else ():
            over = tuple(tuple(name for name in names if name != gone) for names in step.options["over"])
            yield from [_with_setting(draft, step, "over", over)] if any(over) else []


def _nearer(setting: Any, neutral: int) -> Iterator[Any]:
    if not isinstance(setting, tuple):
        nearer = (neutral, neutral + int(np.sign(setting - neutral)), neutral + int((setting - neutral) / 2))
        yield from (number for number in dict.fromkeys(nearer) if number != setting)
        return
    for place, item in enumerate(setting):
        yield from ((*setting[:place], new, *setting[place + 1 :]) for new in _nearer(item, neutral))


def _plainer_literals(old: float) -> list[float]:
    halved = [old // 2 + (old < 0)] if old % 1 == 0 and abs(old) < LARGE else []
    return [1.0, 2.0, *[-1.0] * (old < 0), float(f"{old:.1g}"), *halved]


def smaller_settings(draft: Draft) -> Iterator[Draft]:
    for step in draft.block.all_statements():
        for key, value in step.settings:
            if key in _NEUTRAL:
                yield from (_with_setting(draft, step, key, new) for new in _nearer(value, _NEUTRAL[key]))
        for place, old in enumerate(step.operands):
            for new in () if isinstance(old, str) or old in (0, 1, 2) else _plainer_literals(old):
                operands = (*step.operands[:place], new, *step.operands[place + 1 :])
                yield _replaced(draft, step.name, step._replace(operands=operands))


def cast(x: Array, dtype: str) -> Array:
    return (x if kind_of(dtype) == "c" else x.real).astype(dtype)


def retyped(draft: Draft, old: str, new: str) -> Draft:
    def change(step: Statement) -> list[Statement]:
        settings = {key: new if value == old else value for key, value in step.settings}
        if step.form == "constant" and step.options["dtype"] == old:
            settings["values"] = tuple(np.array(settings["values"]).astype(new).real.astype(np.float64).tolist())
        return [step._replace(settings=tuple(settings.items()))]

    with np.errstate(all="ignore"):
        inputs = {name: cast(x, new) if x.dtype.name == old else x for name, x in draft.inputs.items()}
        return Draft(draft.block.rewritten(change), inputs)


def plainer_dtypes(draft: Draft) -> Iterator[Draft]:
    dtypes = {value.dtype.name for value in values_in(draft.block, draft.inputs).values()}
    for old in sorted(dtypes - {"float32", "bool"}):
        yield retyped(draft, old, "float32")
        if kind_of(old) == "c":
            yield retyped(draft, old, format_of(old).real_name)
        if plain := {"i": "int32", "c": "complex64"}.get(kind_of(old)):
            yield retyped(draft, old, plain)


def _sides_of(draft: Draft) -> dict[Place, int]:
    """Every length that the program states."""
    sides = {(name, "", axis): side for name, x in draft.inputs.items() for axis, side in enumerate(x.shape)}
    for step in draft.block.all_statements():
        sides |= {(step.name, key, axis): n for key in _SIZED for axis, n in enumerate(step.options.get(key, ()))}
    return sides


def shorter_axes(draft: Draft) -> Iterator[Draft]:
    """Places that have one length may have to keep it. Either half may hold the elements that matter."""
    sides = _sides_of(draft)
    for side in sorted({side for side in sides.values() if side > 1}, reverse=True):
        places, half = [place for place in sides if sides[place] == side], side // 2
        # Ever smaller cuts close in on a size at which a kernel changes.
        longer = [side - (side >> shift) for shift in range(2, side.bit_length())]
        for count in sorted({len(places), *range(1, 4 if len(places) < 7 else 2)}, reverse=True):
            for group in itertools.combinations(places, count):
                yield from (_shortened(draft, group, new) for new in (1, 2, 3, 4, 8, half) if new <= half)
                yield _shortened(draft, group, side - half, from_end=True)
                yield from (_shortened(draft, group, new) for new in longer)


def _shortened(draft: Draft, places: Sequence[Place], side: int, *, from_end: bool = False) -> Draft:
    inputs = dict(draft.inputs)
    for name, key, axis in places:
        if not key:
            inputs[name] = inputs[name].take(np.arange(side) - side * from_end, axis)

    def change(step: Statement) -> list[Statement]:
        settings = step.options
        for _, key, axis in (place for place in places if place[0] == step.name):
            settings[key] = (*settings[key][:axis], side, *settings[key][axis + 1 :])
        if step.form == "constant":
            settings["values"] = settings["values"][: math.prod(settings["shape"])]
        return [step._replace(settings=tuple(settings.items()))]

    return Draft(draft.block.rewritten(change), inputs)


def fewer_axes(draft: Draft) -> Iterator[Draft]:
    """An axis that has length 1 in every input of some rank goes, from them and from the steps' settings."""
    for rank in sorted({x.ndim for x in draft.inputs.values()}, reverse=True):
        own = {name: x for name, x in draft.inputs.items() if x.ndim == rank}
        for axis in (axis for axis in range(rank) if all(x.shape[axis] == 1 for x in own.values())):
            block = draft.block.rewritten(partial(_without_axis, rank, axis))
            yield Draft(block, {**draft.inputs, **{name: x.squeeze(axis) for name, x in own.items()}})


def _without_axis(rank: int, axis: int, step: Statement) -> list[Statement]:
    def changed(key: str, value: Any) -> Any:
        if key in _BY_AXIS and len(value) == rank:
            return (*value[:axis], *value[axis + 1 :])
        if key in ("axis", "axes") and isinstance(value, tuple):
            return tuple(each - (each > axis) for each in value if each != axis)
        return value - (value > axis) if key == "axis" else value

    operands, start = step.operands, len(step.operands) - rank + axis
    if step.form.startswith("dynamic_"):
        operands = operands[:start] + operands[start + 1 :]
    return [step._replace(operands=operands, settings=tuple((key, changed(key, x)) for key, x in step.settings))]


def plainer(x: Array) -> Iterator[Array]:
    """Numbers that count up show where an element went. A short period lets a snippet write a large array out."""
    counting = np.resize(np.arange(1, 8) if x.size > 9 else np.arange(1, 10), x.shape).astype(x.dtype)
    turned = np.asarray(counting - 2j if np.iscomplexobj(x) else counting, x.dtype)
    if np.array_equal(x, counting):
        return
    yield counting
    if np.iscomplexobj(x):
        yield from [] if np.array_equal(x, turned) else [turned, np.asarray(np.round(x, 1))]
        return
    if x.size > _MOST_ONE_BY_ONE:
        periods = [np.resize(x.ravel()[:period], x.shape) for period in (1, 7, 31)]
        yield from itertools.takewhile(lambda y: not np.array_equal(x, y), periods)
        return
    for index, old in enumerate(x.astype(np.float64).flat):
        short = [float(f"{old:.{digits}g}") for digits in (1, 2, 3)]
        for new in itertools.takewhile(lambda number, old=old: number != old, _held([0, 1, *short], x)):  # type: ignore[misc]
            changed = x.copy()
            changed.flat[index] = new
            yield changed


def _held(numbers: Sequence[float], x: Array) -> list[float]:
    return format_of(x.dtype).round(numbers).astype(np.float64).tolist() if is_float(x.dtype) else list(numbers[:2])


def plainer_data(draft: Draft) -> Iterator[Draft]:
    """These need no new compilation."""
    for name, x in draft.inputs.items():
        yield from (Draft(draft.block, {**draft.inputs, name: plain}) for plain in plainer(x))


def periodic_data(draft: Draft) -> Iterator[Draft]:
    """Large data with a short period survive any cut."""
    if sum(x.size for x in draft.inputs.values()) > LARGE:
        yield from plainer_data(draft)


def plainer_constants(draft: Draft) -> Iterator[Draft]:
    for step in draft.block.all_statements():
        if step.form == "constant":
            old = step.options["values"]
            for new in ((1.0,), old[:1], tuple(map(float, range(1, min(len(old), 7) + 1))), old[:7]):
                if new == old:
                    break
                yield _with_setting(draft, step, "values", new)


def is_single(block: Body) -> bool:
    """Whether it is one plain step on arguments, literals and constants."""
    if not block.steps:
        return False
    *before, last = block.steps
    return not last.blocks and block.results == (last.name,) and all(step.form in SOURCES for step in before)
