"""Gathers, scatters and sorting: data movement that depends on values."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from fuzzer.graph.arrays import groups, numbers, zeros
from fuzzer.graph.steps import Linear, Rule, Slot, Step
from fuzzer.oracle.arithmetic import Arithmetic
from fuzzer.oracle.numbers import Num
from fuzzer.tracing.rules.movement import planned
from fuzzer.tracing.rules.reductions import MAXIMUM, MINIMUM, PRODUCT, SUM, Reduction
from strategies.formats import Array, widen
from strategies.shapes import Shape


def _places(shape: Shape, indices: Array, sides: Sequence[int], dimensions: Any, *, clips: bool) -> Array:
    """The flat position in the operand of each gathered or scattered element, or -1 if its window sticks out.

    The two kinds of dimension numbers have the same five fields, under different names.
    """
    window_axes, collapsed, indexed, operand_batch, index_batch = dimensions
    strides = np.cumprod([1, *shape[:0:-1]])[::-1]
    starts, fits = np.zeros(indices.shape[:-1], np.int64), np.ones(indices.shape[:-1], bool)
    for column, axis in enumerate(indexed):
        first = np.clip(indices[..., column].astype(np.int64), 0, shape[axis] - sides[axis])
        starts, fits = starts + first * strides[axis], fits & (clips | (first == indices[..., column]))
    for axis, own in zip(operand_batch, index_batch, strict=True):
        starts = starts + np.indices(starts.shape, sparse=True)[own] * strides[axis]
    kept = [axis for axis in range(len(shape)) if axis not in (*collapsed, *operand_batch)]
    places = np.asarray(starts)
    for axis in kept:
        places = places[..., None] + np.arange(sides[axis]) * strides[axis]
    places = np.where(np.reshape(fits, np.shape(fits) + (1,) * len(kept)), places, -1)
    return np.moveaxis(places, range(-len(kept), 0), window_axes)


def _gather_places(step: Step, indices: Array) -> Array:
    params = step.params
    clips = params["mode"].name != "FILL_OR_DROP"
    return _places(step.operands[0].shape, indices, params["slice_sizes"], params["dimension_numbers"], clips=clips)


def _taken(x: Array, places: Array, fill: Num) -> Array:
    if (places >= 0).all():
        return np.asarray(x.ravel()[places], x.dtype)
    return np.asarray(np.append(x, np.asarray(fill, x.dtype))[places], x.dtype)


def _gather(m: Arithmetic, step: Step, x: Array, indices: Array) -> Array:
    fill = step.params["fill_value"]
    if step.formats[0]:
        fill = m.numbers(widen(np.nan if fill is None else fill))
    elif x.dtype.names:
        fill = np.zeros((), x.dtype)
    return _taken(x, _gather_places(step, indices), fill)


def _gather_plan(m: Arithmetic, step: Step, _: Array, indices: Array) -> Callable[..., Array]:
    """The fill is a constant: it has no tangent, and no position."""
    places = _gather_places(step, indices)
    return lambda x, _: _taken(x, places, -1 if x.dtype.kind == "i" else m.numbers(0))


def _scatter_places(step: Step, indices: Array) -> Array:
    (operand, _, updates), dimensions = step.operands, step.params["dimension_numbers"]
    window_sides = (updates.shape[axis] for axis in dimensions.update_window_dims)
    unit = (*dimensions.inserted_window_dims, *dimensions.operand_batching_dims)
    sides = [1 if axis in unit else next(window_sides) for axis in range(len(operand.shape))]
    return _places(operand.shape, indices, sides, dimensions, clips=step.params["mode"].name == "CLIP").ravel()


def _overwrite(m: Arithmetic, step: Step, _: Array, indices: Array, __: Array) -> Callable[..., Array]:
    """XLA leaves open which of several updates of one place wins. Here it is the last, as on the CPU."""
    places = _scatter_places(step, indices)

    def move(x: Array, _: Array, updates: Array) -> Array:
        flat = x.astype(np.result_type(x, updates)).ravel()
        for targets, positions in groups(places):
            flat[targets] = updates.ravel()[positions[:, -1]]
        return flat.reshape(x.shape)

    return move


def _applies_a_function(step: Step) -> str | None:
    jaxpr = step.params.get("update_jaxpr")
    is_plain = jaxpr is None or (not jaxpr.eqns and jaxpr.outvars[0] is jaxpr.invars[-1])
    return None if is_plain else "a scatter that applies a function"


def _combining(reduction: Reduction, *, negated: bool = False) -> Rule:
    def rows(places: Array, x: Array, updates: Array) -> Iterator[tuple[Array, Array, Array]]:
        """With `groups`, the terms: each place's old value, and then its updates."""
        old, new = x.ravel(), -updates.ravel() if negated else updates.ravel()
        for targets, positions in groups(places):
            yield targets, positions, np.concatenate([old[targets, None], new[positions]], -1)

    def apply(m: Arithmetic, step: Step, x: Array, indices: Array, updates: Array) -> Array:
        flat = x.flatten()
        for targets, _, terms in rows(_scatter_places(step, indices), x, updates):
            flat[targets] = reduction.of(m, step.results[0], terms)
        return flat.reshape(x.shape)

    def linearise(m: Arithmetic, step: Step, operands: Sequence[Array], results: Sequence[Array]) -> Linear:
        (x, indices, updates), y = operands, results[0].ravel()
        places = _scatter_places(step, indices)

        def push(tangents: Sequence[Num]) -> list[Array]:
            old, new = (zeros(m, operands[k].shape) if tangents[k] is None else tangents[k] for k in (0, 2))
            flat = old.astype(np.result_type(old, new, y)).ravel()
            for (targets, _, terms), (*_, changes) in zip(
                rows(places, x, updates), rows(places, old, new), strict=True
            ):
                flat[targets] = reduction.push(m, terms, y[targets], changes)
            return [flat.reshape(x.shape)]

        def pull(cotangents: Sequence[Array], _: Sequence[bool]) -> list[Num]:
            old = cotangents[0].astype(np.result_type(cotangents[0], y)).ravel()
            new = zeros(m, (updates.size,)).astype(old.dtype)
            for targets, positions, terms in rows(places, x, updates):
                changes = reduction.pull(m, terms, y[targets], old[targets])
                old[targets], new[positions] = changes[:, 0], -changes[:, 1:] if negated else changes[:, 1:]
            return [old.reshape(x.shape), None, new.reshape(updates.shape)]

        return Linear(push, pull)

    return Rule(apply, linearise, reduction.rounds, refuses=reduction.refuses)


def _sort_keys(m: Arithmetic, slot: Slot, x: Array) -> list[Array]:
    """The most significant first. NaN comes last, and complex numbers go by real and then imaginary part."""
    if not slot.format:
        return [x]
    parts = [numbers(m, m.real(x)), numbers(m, m.imag(x))] if slot.is_complex else [x]
    return [key for part in parts for key in (m.isnan(part), np.where(m.isnan(part), m.numbers(0), part))]


def _stable_order(keys: Sequence[Array], axis: int) -> Array:
    order = np.argsort(keys[-1], axis, kind="stable")
    for key in keys[-2::-1]:
        order = np.take_along_axis(order, np.argsort(np.take_along_axis(key, order, axis), axis, kind="stable"), axis)
    return order


def _sort(m: Arithmetic, step: Step, *operands: Array) -> Callable[..., list[Array]]:
    axis, count = step.params["dimension"], step.params["num_keys"]
    order = _stable_order([key for k in range(count) for key in _sort_keys(m, step.operands[k], operands[k])], axis)
    return lambda *xs: [np.take_along_axis(x, order, axis) for x in xs]


def _top_k(m: Arithmetic, step: Step, operand: Array) -> Callable[..., list[Array]]:
    """Among equals, the lower index comes first."""
    axis = step.params["axis"]
    ascending = _stable_order(_sort_keys(m, step.operands[0], np.flip(operand, axis)), axis)
    order = operand.shape[axis] - 1 - np.flip(ascending, axis).take(np.arange(step.params["k"]), axis)
    return lambda x: [np.take_along_axis(x, order, axis), order]


_SCATTERS = {
    "add": _combining(SUM),
    "sub": _combining(SUM, negated=True),
    "mul": _combining(PRODUCT),
    "min": _combining(MINIMUM),
    "max": _combining(MAXIMUM),
}

RULES = {
    "gather": replace(planned(_gather_plan), apply=_gather),
    "scatter": replace(planned(_overwrite), refuses=_applies_a_function),
    **{f"scatter-{name}": rule for name, rule in _SCATTERS.items()},
    "sort": planned(_sort),
    "top_k": planned(_top_k),
}
