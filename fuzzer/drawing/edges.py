"""Solve for the inputs at which an elementwise program changes its behaviour.

The program's own jaxpr is evaluated in NumPy, and each step gives some yes-or-no facts about a lane: which way a
comparison, a clamp or a maximum goes; the sign of a sum, which changes where its terms cancel; whether a result has
overflowed or underflowed. An edge is a pair of neighbouring floats at which one fact changes.

To find them, one operand moves along a line while the others stay. The line is cut into equal numbers of floats, and
of the pieces in which some fact changes, that of the fact with the fewest edges so far is cut again. For
`where(x * x < 0.01, series, 1 - cos(x))` that ends at 0.1, at 1.8e19 where the square overflows, at 1.1e-19 where it
underflows, and at 2.4e-4 where the difference becomes 0.

This only aims the search. The values have no say in any verdict, so a step that is not understood is simply left out.
"""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.random import Generator

from fuzzer.execution.jaxprs import Equation, Listing
from fuzzer.ops.catalogue import by_any_name
from fuzzer.ops.record import Op
from fuzzer.oracle.arithmetic import Float64
from fuzzer.oracle.numbers import OracleGaveUp
from strategies.formats import FORMATS, Array, format_of, widen

_LINES, _PIECES = 192, 16
_ORDERING = ("lt", "le", "gt", "ge")
_COMPARING = (*_ORDERING, "eq", "ne", "max", "min", "clamp")
_ADDING = ("add", "add_any", "sub")
_MOVING = ("convert_element_type", "broadcast_in_dim", "copy", "stop_gradient", "reshape", "squeeze")
_IN_NUMPY: dict[str, Any] = {
    **dict.fromkeys(_MOVING, lambda x: x),
    **dict.fromkeys(("add", "add_any"), np.add),
    "sub": np.subtract,
    "mul": np.multiply,
    "div": np.divide,
    "rem": np.fmod,
    "neg": np.negative,
    "pow": np.power,
    "lt": np.less,
    "le": np.less_equal,
    "gt": np.greater,
    "ge": np.greater_equal,
    "eq": np.equal,
    "ne": np.not_equal,
    "max": np.maximum,
    "min": np.minimum,
    "is_finite": np.isfinite,
    "and": np.logical_and,
    "or": np.logical_or,
    "xor": np.logical_xor,
    "not": np.logical_not,
    "select_n": lambda which, *cases: np.choose(np.asarray(which, int), cases, mode="clip"),
}
_OTHER_NAMES = {"lgamma": "gammaln", "igamma": "gammainc", "igammac": "gammaincc", "erf_inv": "erfinv"}
_OTHER_NAMES |= {"bessel_i0e": "i0e", "bessel_i1e": "i1e", "regularized_incomplete_beta": "betainc"}


def compared_constants(listing: Listing) -> list[float]:
    """The magnitudes that a program compares its values with, or selects. This is all that an op on arrays shows."""
    known, found = dict(listing.constants), set[float]()
    for each in listing.equations:
        if each.primitive in (*_COMPARING, "select_n"):
            found.update(abs(x) for name in each.operands for x in known.get(name, ()) if isinstance(x, float))
        elif each.primitive in (*_MOVING, "neg") and each.operands[0] in known:
            known[each.result] = known[each.operands[0]]
    return sorted(size for size in found if 0 < size < np.inf)


def _namesake(primitive: str) -> Op | None:
    primitive = _OTHER_NAMES.get(primitive, primitive)
    ops = (by_any_name().get(f"{module}.{primitive}") for module in ("jax.lax", "jax.numpy", "jax.scipy.special"))
    return next((op for op in ops if op and op.is_elementwise), None)


def _result(equation: Equation, operands: Sequence[Array]) -> Array | None:
    if equation.primitive in _IN_NUMPY:
        result = _IN_NUMPY[equation.primitive](*operands)
    elif op := _namesake(equation.primitive):
        keywords = {name: value for name, value in equation.params.items() if name in op.mandatory}
        result = op.definition(Float64(), *operands, **keywords)
    else:
        return None
    fmt = FORMATS.get(equation.dtype)
    if fmt is None:
        return np.asarray(np.real(result) != 0 if equation.dtype == "bool" else np.trunc(np.real(result) + 0.0))
    return widen(fmt.round(result if fmt.is_complex else np.real(result)))


def _facts(listing: Listing, inputs: Sequence[Array]) -> Iterator[tuple[bool, Array]]:
    """Each fact for every lane, and whether it is that of a branch."""
    values = {name: np.array(numbers[0]) for name, numbers in listing.constants.items() if len(numbers) == 1}
    values.update(enumerate(inputs))
    for each in listing.equations:
        if not values.keys() >= set(each.operands):
            continue
        operands = [values[name] for name in each.operands]
        try:
            result = _result(each, operands)
        except (TypeError, ValueError, OracleGaveUp):
            continue
        if result is None:
            continue
        values[each.result] = result
        if not result.ndim or each.primitive in _MOVING[1:]:
            continue
        if each.primitive in _ORDERING:
            yield True, result
        elif each.primitive in _COMPARING:
            yield from ((True, a.real < b.real) for a, b in itertools.pairwise(operands) if a.ndim or b.ndim)
        elif fmt := FORMATS.get(each.dtype):
            yield from ((False, fact) for fact in (np.isfinite(result), abs(result) < fmt.smallest_normal))
            yield from [(False, result.real < 0)] * (each.primitive in _ADDING)


def _ordinals(x: Array) -> Array:
    """Whole numbers in the order of the floats, of which neighbours differ by 1."""
    bits = x.view(f"i{x.itemsize}").astype(np.int64)
    return np.where(bits < 0, -(bits & np.iinfo(f"i{x.itemsize}").max), bits)


def _floats(ordinals: Array, dtype: np.dtype[Any]) -> Array:
    sizes = widen(abs(ordinals).astype(f"i{dtype.itemsize}").view(dtype))
    return np.where(ordinals < 0, -sizes, sizes)


class _Lines:
    """Each has a point, the part of one input that moves, and the ordinals of its two ends."""

    def __init__(self, inputs: Sequence[Array], free: Sequence[int], rng: Generator) -> None:
        self._dtype = np.dtype(format_of(inputs[free[0]].dtype).real_name)
        starts, ends = rng.integers(len(inputs[0]), size=(2, _LINES))
        self._points = [widen(x[starts]) for x in inputs]
        self.moving, self._is_imaginary = rng.choice(free, _LINES), rng.random(_LINES) < 0.5
        self.low, self.high = (self._moving_parts(inputs, lanes) for lanes in (starts, ends))

    def _moving_parts(self, inputs: Sequence[Array], lanes: Array) -> Array:
        parts = np.zeros(_LINES)
        for index, x in enumerate(widen(x[lanes]) for x in inputs):
            own = np.where(self._is_imaginary, x.imag, x.real) if np.iscomplexobj(x) else x
            parts = np.where(self.moving == index, own, parts)
        return _ordinals(np.nan_to_num(parts.astype(self._dtype)))

    def cuts(self) -> Array:
        """A row of ordinals for each line, from one end to the other."""
        steps = np.arange(_PIECES + 1)
        (low, low_rest), (high, high_rest) = (np.divmod(end[:, None], _PIECES) for end in (self.low, self.high))
        # The sum wraps around on the way and comes back, as the distance itself may not fit an int64.
        return np.asarray(self.low[:, None] + (high - low) * steps + (high_rest - low_rest) * steps // _PIECES)

    def inputs_at(self, ordinals: Array) -> list[Array]:
        """For a row of ordinals on each line, flattened."""
        moved, inputs = _floats(ordinals, self._dtype), []
        for index, x in enumerate(self._points):
            x, is_moving = np.repeat(x[:, None], moved.shape[1], 1), (self.moving == index)[:, None]
            if np.iscomplexobj(x):
                np.copyto(x.imag, moved, where=is_moving & self._is_imaginary[:, None])
                is_moving = is_moving & ~self._is_imaginary[:, None]
            if is_moving.any():
                np.copyto(x.real, moved, where=is_moving)
            inputs.append(x.ravel())
        return inputs


def _chosen_facts(changes: Array, is_branch: Array) -> Array:
    """For each line, a fact that changes on it: that with the fewest lines so far. Branches get more."""
    lines, chosen = np.zeros(len(changes)), []
    for changing in np.transpose(changes.any(2)):
        chosen.append(int(np.argmin(np.where(changing, (lines + 1) / (1 + 7 * is_branch), np.inf))))
        lines[chosen[-1]] += changing.any()
    return np.array(chosen)


def edges_of(
    listing: Listing, inputs: Sequence[Array], free: Sequence[int], rng: Generator
) -> tuple[list[Array], Array]:
    """Lanes on both sides of the program's edges, in float64, and for each the input that was moved to get there.

    Lines run between lanes of `inputs`, which are rows of one length. Only the `free` ones move.
    """
    lines, every, chosen = _Lines(inputs, free, rng), np.arange(_LINES), None
    is_edge: Any = np.zeros(_LINES, bool)
    with np.errstate(all="ignore"):
        while chosen is None or np.any(is_edge & (lines.high != lines.low + 1) & (lines.high != lines.low - 1)):
            cuts = lines.cuts()
            if not (facts := list(_facts(listing, lines.inputs_at(cuts)))):
                break
            changes = np.diff(np.array([fact for _, fact in facts]).reshape(len(facts), *cuts.shape))
            if chosen is None:
                chosen = _chosen_facts(changes, np.array([is_branch for is_branch, _ in facts]))
            own = changes[chosen, every]
            piece, is_edge = np.argmax(own * rng.uniform(1, 2, own.shape), axis=1), own.any(1)
            lines.low, lines.high = cuts[every, piece], cuts[every, piece + 1]
    both = np.repeat(is_edge, 2)
    return [x[both] for x in lines.inputs_at(np.stack([lines.low, lines.high], 1))], np.repeat(lines.moving, 2)[both]
