"""Reductions over sliding windows, and the primitives that JAX's derivatives of max pooling are made of."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from fuzzer.graph.arrays import added_at, positions_in, zeros
from fuzzer.graph.steps import Linear, Rule, Step
from fuzzer.ops.families.windows import windows
from fuzzer.oracle.arithmetic import Arithmetic
from fuzzer.oracle.numbers import Num
from fuzzer.tracing.rules.movement import planned
from fuzzer.tracing.rules.reductions import MAXIMUM, MINIMUM, SUM, Reduction
from strategies.formats import Array
from strategies.shapes import Shape


def window_places(params: Mapping[str, Any], shape: Shape) -> Array:
    """For each window, a row of flat positions in the operand; -1 is padding."""
    sides = params["window_dimensions"]
    settings = (params.get(key) for key in ("base_dilation", "window_dilation"))
    each = windows(positions_in(shape), -1, sides, params["window_strides"], params["padding"], *settings)
    return each.reshape(*each.shape[: len(shape)], math.prod(sides))


def _taken(x: Array, places: Array, fill: Array) -> Array:
    return np.append(x, fill)[places]


def _added(m: Arithmetic, places: Array, terms: Array, shape: Shape) -> Array:
    return added_at(m, places.ravel(), terms.ravel(), math.prod(shape)).reshape(shape)


def _pool(reduction: Reduction) -> Rule:
    def apply(m: Arithmetic, step: Step, x: Array) -> Array:
        (slot,) = step.results
        return reduction.of(m, slot, _taken(x, window_places(step.params, x.shape), reduction.identity(m, slot)))

    def linearise(m: Arithmetic, step: Step, operands: Sequence[Array], results: Sequence[Array]) -> Linear:
        (x,), (y,) = operands, results
        places = window_places(step.params, x.shape)
        terms = _taken(x, places, reduction.identity(m, step.results[0]))
        return Linear(
            lambda tangents: [reduction.push(m, terms, y, _taken(tangents[0], places, zeros(m, ())))],
            lambda cotangents, _: [_added(m, places, reduction.pull(m, terms, y, cotangents[0]), x.shape)],
        )

    return Rule(apply, linearise, reduction.rounds, refuses=reduction.refuses)


def _chosen(m: Arithmetic, step: Step, operand: Array) -> Array:
    """The place of each window's first extreme."""
    places = window_places(step.params, operand.shape)
    values = _taken(operand if step.params["select_prim"].name == "ge" else -operand, places, m.numbers(-m.inf))
    return np.take_along_axis(places, values.argmax(-1, keepdims=True), -1)[..., 0]


def _scatter_to_chosen(m: Arithmetic, step: Step, source: Array, operand: Array) -> Array:
    return _added(m, _chosen(m, step, operand), source, operand.shape)


def _scatter_slopes(m: Arithmetic, step: Step, operands: Sequence[Array], results: Sequence[Array]) -> Linear:
    places = _chosen(m, step, operands[1])

    def push(tangents: Sequence[Num]) -> list[Num]:
        return [None if tangents[0] is None else _added(m, places, tangents[0], step.shape)]

    return Linear(push, lambda cotangents, _: [_taken(cotangents[0], places, zeros(m, ())), None])


def _gather_from_chosen(m: Arithmetic, step: Step, _: Array, operand: Array) -> Callable[..., Array]:
    places = _chosen(m, step, operand)
    return lambda x, _: _taken(x, places, np.asarray(-1) if x.dtype.kind == "i" else zeros(m, ()))


RULES = {
    **{f"reduce_window_{reduction.name}": _pool(reduction) for reduction in (SUM, MAXIMUM, MINIMUM)},
    "select_and_scatter_add": Rule(_scatter_to_chosen, _scatter_slopes),
    "select_and_gather_add": planned(_gather_from_chosen),
}
