"""Primitives that only move data. NumPy does the moving, since XLA is under test.

A move is a function of arrays of any dtype. Applied to tangents it is its own derivative, and applied to arrays of
positions it tells where each cotangent goes.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from fuzzer.graph.arrays import summed_to, zeros
from fuzzer.graph.steps import Linear, Rule, Step
from fuzzer.graph.tape import moved
from fuzzer.oracle.arithmetic import Arithmetic, Summation
from fuzzer.oracle.numbers import Num, OracleGaveUp
from strategies.formats import Array


def planned(plan: Callable[..., Callable[..., Any]]) -> Rule:
    """For a move that depends on values: `plan(m, step, *operands)` gives it. It takes all the operands again."""
    return Rule(
        lambda m, step, *operands: plan(m, step, *operands)(*operands),
        lambda m, step, operands, results: moved(m, plan(m, step, *operands), operands),
        rounds=False,
    )


def _fixed(move: Callable[..., Any], back: Callable[..., Num] | None = None) -> Rule:
    """`move(params, *operands)`. `back(m, step, cotangent)` is a quicker transpose, for one operand."""

    def linearise(m: Arithmetic, step: Step, operands: Sequence[Array], results: Sequence[Array]) -> Linear:
        linear = moved(m, lambda *xs: move(step.params, *xs), operands)
        return linear._replace(pull=lambda cotangents, _: [back(m, step, cotangents[0])]) if back else linear

    return Rule(lambda m, step, *operands: move(step.params, *operands), linearise, rounds=False)


def _spread(params: Any, shape: Sequence[int]) -> tuple[int, ...]:
    sides = dict(zip(params["broadcast_dimensions"], shape, strict=True))
    return tuple(sides.get(axis, 1) for axis in range(len(params["shape"])))


def _broadcast(params: Any, x: Array) -> Array:
    x = x.transpose(np.argsort(params["broadcast_dimensions"]))
    sorted_params = {**params, "broadcast_dimensions": sorted(params["broadcast_dimensions"])}
    return np.broadcast_to(x.reshape(_spread(sorted_params, x.shape)), params["shape"])


def _broadcast_back(m: Arithmetic, step: Step, cotangent: Array) -> Array:
    shape, axes = step.operands[0].shape, step.params["broadcast_dimensions"]
    sums = summed_to(m, cotangent, _spread(step.params, shape))
    return np.moveaxis(sums, axes, range(len(axes))).reshape(shape)


def _reshape(params: Any, x: Array) -> Array:
    return (x if params["dimensions"] is None else x.transpose(params["dimensions"])).reshape(params["new_sizes"])


def _reshape_back(m: Arithmetic, step: Step, cotangent: Array) -> Array:
    shape = step.operands[0].shape
    order = step.params["dimensions"] or range(len(shape))
    return cotangent.reshape([shape[axis] for axis in order]).transpose(np.argsort(order))


def _slice(params: Any, x: Array) -> Array:
    steps = params["strides"] or (1,) * x.ndim
    window: Any = (*map(slice, params["start_indices"], params["limit_indices"], steps), ...)
    return np.asarray(x[window])


def _pad(params: Any, x: Array, fill: Array) -> Array:
    x = x.astype(np.result_type(x, fill), copy=False)
    for axis, (low, high, interior) in enumerate(params["padding_config"]):
        if low or high or interior:
            side = x.shape[axis]
            length = max(0, side + (side - 1) * interior)
            places = np.arange(-low, length + high)
            is_element = (places >= 0) & (places < length) & (places % (interior + 1) == 0)
            edge = np.broadcast_to(fill, (*x.shape[:axis], 1, *x.shape[axis + 1 :]))
            x = np.concatenate([x, edge], axis).take(np.where(is_element, places // (interior + 1), side), axis)
    return x


def _unstack(params: Any, x: Array) -> list[Array]:
    leading = np.moveaxis(x, params["axis"], 0)
    return [leading[index, ...] for index in range(len(leading))]


def _selected(which: Array, cases: Sequence[Array]) -> Array:
    chosen = cases[0]
    for index, case in enumerate(cases[1:], 1):
        chosen = np.where(which >= index, case, chosen)
    return chosen


def _select_slopes(m: Arithmetic, step: Step, operands: Sequence[Array], results: Sequence[Array]) -> Linear:
    which, zero = np.clip(operands[0].astype(int), 0, len(operands) - 2), zeros(m, ())
    return Linear(
        lambda tangents: [_selected(which, [zero if tangent is None else tangent for tangent in tangents[1:]])],
        lambda cts, wanted: [np.where(which == k, cts[0], zero) if want else None for k, want in enumerate(wanted, -1)],
    )


def _iota(m: Arithmetic, step: Step) -> Array:
    axis = step.params["dimension"]
    counts = np.arange(step.shape[axis]).reshape(-1, *[1] * (len(step.shape) - axis - 1))
    return counts if step.formats[0] else counts.astype(step.results[0].dtype)


def _window(starts: Sequence[Array], sides: Sequence[int], shape: Sequence[int]) -> Any:
    """A window that would stick out is moved back inside."""
    firsts = [min(max(int(start), 0), whole - side) for start, side, whole in zip(starts, sides, shape, strict=True)]
    return (*(slice(first, first + side) for first, side in zip(firsts, sides, strict=True)), ...)


def _dynamic_slice(m: Arithmetic, step: Step, operand: Array, *starts: Array) -> Callable[..., Array]:
    return lambda x, *_: x[_window(starts, step.shape, operand.shape)]


def _dynamic_update(m: Arithmetic, step: Step, operand: Array, update: Array, *starts: Array) -> Callable[..., Array]:
    def move(x: Array, new: Array, *_: Array) -> Array:
        updated = x.astype(np.result_type(x, new))
        updated[_window(starts, update.shape, operand.shape)] = new
        return updated

    return move


def _checked(m: Arithmetic, step: Step, has_failed: Array, *passed: Array) -> Sequence[Array]:
    """Noise is far larger than rounding, so a check that only noise trips says nothing of the function."""
    if has_failed and type(m.summation) is Summation:
        raise OracleGaveUp(f"in exact arithmetic the function raises its own error, at {step.source}")
    return passed


_IDENTITY = Rule(
    lambda m, step, *operands: operands,
    lambda m, step, operands, results: Linear(lambda tangents: tangents, lambda cotangents, _: cotangents),
    rounds=False,
)
_IDENTITIES = (
    *("copy", "copy_p", "device_put", "name", "optimization_barrier", "random_clone", "stage"),
    *("layout_constraint", "relayout", "reshard", "sharding_constraint", "with_memory_space_constraint"),
)

RULES = {
    **dict.fromkeys(_IDENTITIES, _IDENTITY),
    "error_if": Rule(_checked, lambda *_: Linear(lambda ts: ts[1:], lambda cts, _: [None, *cts]), rounds=False),
    "broadcast_in_dim": _fixed(_broadcast, _broadcast_back),
    "reshape": _fixed(_reshape, _reshape_back),
    "squeeze": _fixed(
        lambda params, x: x.squeeze(tuple(params["dimensions"])),
        lambda m, step, cotangent: cotangent.reshape(step.operands[0].shape),
    ),
    "transpose": _fixed(
        lambda params, x: x.transpose(params["permutation"]),
        lambda m, step, cotangent: cotangent.transpose(np.argsort(step.params["permutation"])),
    ),
    "rev": _fixed(lambda params, x: np.flip(x, tuple(params["dimensions"]))),
    "slice": _fixed(_slice),
    "pad": _fixed(_pad),
    "tile": _fixed(lambda params, x: np.tile(x, params["reps"])),
    "concatenate": _fixed(lambda params, *xs: np.concatenate(xs, params["dimension"])),
    "stack": _fixed(lambda params, *xs: np.stack(xs, params["axis"])),
    "split": _fixed(lambda params, x: np.split(x, np.cumsum(params["sizes"])[:-1], params["axis"])),
    "unstack": _fixed(_unstack),
    "select_n": Rule(lambda m, step, which, *cases: _selected(which, cases), _select_slopes, rounds=False),
    "dynamic_slice": planned(_dynamic_slice),
    "dynamic_update_slice": planned(_dynamic_update),
    "iota": Rule(_iota),
    # Its contents are unspecified, so a correct program overwrites them.
    **dict.fromkeys(("empty", "empty2"), Rule(lambda m, step: 0, rounds=False)),
}
