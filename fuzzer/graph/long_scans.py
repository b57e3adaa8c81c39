"""Evaluate all the turns of a long scan at once.

A verdict needs dozens of evaluations, and 100,000 turns take ten seconds each time. But the body can run `across`
all its turns in milliseconds, if it is given each turn's carry. So c[t + 1] = f(c[t], x[t]) is solved for the whole
path c by Newton's method, from the latest path or else from a guess, down to a residual that is the rounding of one
turn. Noise enters as what it adds to each turn. What does not converge, as a chaotic map will not, goes turn by turn.

JAX's vmap makes the body that runs across the turns, so it is used only if the scan's own body bears it out.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary

import numpy as np

from fuzzer.graph.recurrences import Recurrence, applied
from fuzzer.graph.steps import Linear, Step
from fuzzer.graph.tape import Active, Tape, Value, plain
from fuzzer.oracle.arithmetic import Summation
from fuzzer.oracle.numbers import Num
from strategies.formats import Array

if TYPE_CHECKING:
    from fuzzer.graph.machine import Machine

_MOST_CORRECTIONS, _WITH_OLD_SLOPES = 24, 2
_COMPARED_TURNS = 64
# In last places of the hardware's floats. The doubt of an evaluation in float64 stands for 256.
_RESIDUAL = 16
# The two bodies add in different orders. A wrong one is off by far more than this share.
_AGREEMENT = 2.0**-30


@dataclass(frozen=True)
class _Path:
    """Each carry before every turn and after the last, and how a change in one turn reaches the next."""

    states: list[Array]
    slopes: Recurrence


# The latest for each scan and kind of float, or None if that scan has to go turn by turn.
_PATHS: WeakKeyDictionary[Step, dict[Any, _Path | None]] = WeakKeyDictionary()


class LongScan:
    """One call of a scan. The `sliced` operands and the stacked results are in the order of its turns."""

    def __init__(
        self, machine: "Machine", step: Step, fixed: Sequence[Value], carry: Sequence[Value], sliced: Sequence[Value]
    ) -> None:
        assert step.across
        self._machine, self._step, self._body = machine, step, step.across
        self._fixed, self._carry, self._sliced = fixed, carry, sliced
        self._quiet = replace(machine, m=machine.m.summing(Summation()), observer=None, tape=None)
        self._floats = [k for k in range(len(carry)) if step.results[k].format]

    def _run(self, machine: "Machine", before: Sequence[Value]) -> list[Value]:
        return machine.run(self._body, [*self._fixed, *before, *self._sliced])

    def _after(self, machine: "Machine", states: Sequence[Array]) -> list[Array]:
        return [plain(y) for y in self._run(replace(machine, tape=None), [x[:-1] for x in states])]

    def _joined(self, stacks: Sequence[Array]) -> Array:
        """The float carries, with a row for each turn."""
        return np.concatenate([stacks[k].reshape(len(stacks[k]), -1) for k in self._floats], axis=1)

    def _parted(self, rows: Array, like: Sequence[Array]) -> list[Array]:
        stacks, shapes = list(like), [self._step.results[k].shape for k in self._floats]
        parts = np.split(rows, np.cumsum([math.prod(shape) for shape in shapes])[:-1], axis=1)
        for k, part, shape in zip(self._floats, parts, shapes, strict=True):
            stacks[k] = part.reshape(len(rows), *shape)
        return stacks

    def _slopes(self, states: Sequence[Array]) -> Recurrence:
        tape = Tape(self._quiet.m)
        before: list[Value] = [Active(x[:-1], False) if k in self._floats else x[:-1] for k, x in enumerate(states)]
        inputs = [*map(plain, self._fixed), *before, *map(plain, self._sliced)]
        ends = replace(self._quiet, tape=tape).run(self._body, inputs)[: len(states)]
        columns = [
            self._joined(tape.forward(start, unit.reshape(start.array.shape[1:]), ends))
            for start in before
            if isinstance(start, Active)
            for unit in np.eye(start.array[0].size)
        ]
        matrices = np.stack(columns, axis=-1)
        return Recurrence(np.concatenate([np.zeros_like(matrices[:1]), matrices]))

    def _turn(self, states: Sequence[Array], number: int) -> list[Array]:
        """What the scan's own body gives in one turn."""
        moving = (plain(x)[number, ...] for x in (*states, *self._sliced))
        return self._quiet.run_plainly(self._step.blocks[0], [*self._fixed, *moving])

    def _guess(self) -> list[Array]:
        """Floats stay as they begin, and integers count on as they do in the first turn."""
        firsts, length = [plain(x)[None] for x in self._carry], self._step.params["length"]
        states = [np.repeat(x, length + 1, axis=0) for x in firsts]
        for x, first, second in zip(states, firsts, self._turn(firsts, 0), strict=False):
            if x.dtype.kind in "iu":
                x[1:] = first + np.cumsum(np.broadcast_to(second - first, x[1:].shape), axis=0)
        return states

    def _turn_by_turn(self) -> list[Array]:
        fixed, carry, sliced = ([plain(x) for x in values] for values in (self._fixed, self._carry, self._sliced))
        rows = [carry, *(outputs[: len(carry)] for outputs in self._quiet.turns(self._step, fixed, carry, sliced))]
        return [np.stack(list(map(plain, column))) for column in zip(*rows, strict=True)]

    def _first_path(self) -> _Path | None:
        states = self._solved(self._guess()) or self._turn_by_turn()
        turns = np.linspace(0, len(states[0]) - 2, _COMPARED_TURNS).astype(int)
        own = map(np.stack, zip(*(self._turn(states, number) for number in turns), strict=True))
        if not all(map(_agree, (x[turns] for x in self._after(self._quiet, states)), own)):
            return None
        slopes = self._slopes(states)
        return _Path(states, slopes) if slopes.stays_in_range else None

    def _solved(
        self, near: Sequence[Array], slopes: Recurrence | None = None, offsets: Array | float = 0
    ) -> list[Array] | None:
        """The states from this call's first carry, if each turn's results have these offsets."""
        states = [np.concatenate([plain(x)[None], old[1:]]) for x, old in zip(self._carry, near, strict=True)]
        for corrections in range(_MOST_CORRECTIONS):
            after, rows = self._after(self._quiet, states), self._joined(states)
            residuals = _difference(self._joined(after) + offsets, rows[1:])
            is_counted = all(k in self._floats or np.array_equal(after[k], x[1:]) for k, x in enumerate(states))
            if not (is_counted and np.isfinite(residuals).all()):
                return None
            if not residuals.any() or (corrections and slopes and _is_rounding(residuals, rows, slopes)):
                return states
            if slopes is None or corrections >= _WITH_OLD_SLOPES:
                slopes = self._slopes(states)
            states = self._parted(rows + slopes.solve(np.insert(residuals, 0, 0, axis=0)), states)
        return None

    def _states(self) -> list[Array] | None:
        machine, paths, kind = self._machine, _PATHS.setdefault(self._step, {}), self._machine.m.numbers(0).dtype
        states = self._solved(path.states, path.slopes) if (path := paths.get(kind)) else None
        if states is None and (path or kind not in paths):
            paths[kind] = path = self._first_path()
            states = path.states if path else None
        if path is None or states is None or (machine.observer is None and type(machine.m.summation) is Summation):
            return states
        noisy, quiet = (self._joined(self._after(each, states)) for each in (machine, self._quiet))
        return self._solved(states, path.slopes, _difference(noisy, quiet))

    def _linear(self, states: Sequence[Array]) -> Linear:
        """From changes of the first carries and of what each turn gives, to those of the states."""
        slopes, count = self._slopes(states), len(states)

        def dense(changes: Sequence[Num], like: Sequence[Array]) -> list[Array]:
            return [np.zeros_like(x) if change is None else change for change, x in zip(changes, like, strict=True)]

        def push(tangents: Sequence[Num]) -> list[Array]:
            first = dense(tangents[:count], [x[0, ...] for x in states])
            later = dense(tangents[count:], [x[1:] for x in states])
            terms = [np.concatenate([x[None], rest]) for x, rest in zip(first, later, strict=True)]
            return self._parted(slopes.solve(self._joined(terms)), terms)

        def pull(cotangents: Sequence[Num], _: Sequence[bool]) -> list[Array]:
            terms = dense(cotangents, states)
            stacks = self._parted(slopes.solve_transposed(self._joined(terms)), terms)
            return [*(x[0, ...] for x in stacks), *(x[1:] for x in stacks)]

        return Linear(push, pull)

    def results(self) -> list[Value] | None:
        """The last carries and the stacked results, or None if it has to go turn by turn."""
        if (states := self._states()) is None:
            return None
        machine, slots = self._machine, self._step.results[: len(states)]
        given = self._run(machine, [x[:-1] for x in states])[: len(states)] if machine.tape else []
        path = machine.noted(partial(self._linear, states), [*self._carry, *given], slots, states)
        parts = [machine.move(lambda x: [x[:-1], x[-1, ...]], [x], slot) for x, slot in zip(path, slots, strict=True)]
        has_stacks = len(self._step.results) > len(states)
        stacked = self._run(machine, [before for before, _ in parts])[len(states) :] if has_stacks else []
        return [*(last for _, last in parts), *stacked]


def _difference(x: Array, y: Array) -> Array:
    return np.where(x == y, 0, x - y)


def _is_rounding(residuals: Array, rows: Array, slopes: Recurrence) -> bool:
    info = np.finfo(rows.dtype)
    sizes = abs(rows[1:]) + applied(abs(slopes.matrices[1:]), np.nan_to_num(abs(rows[:-1]), posinf=0))
    return bool(np.all(abs(residuals) <= _RESIDUAL * info.eps * sizes + info.smallest_normal))


def _agree(x: Array, y: Array) -> bool:
    if x.dtype.kind not in "fc":
        return np.array_equal(x, y)
    size = np.max(abs(y), where=np.isfinite(y), initial=0)
    return np.allclose(x, y, rtol=0, atol=_AGREEMENT * size, equal_nan=True)
