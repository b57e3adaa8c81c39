"""Runs blocks over an arithmetic. Loops and branches run as they come, so a tape sees only first-order steps."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from fuzzer.graph import implicit
from fuzzer.graph.arrays import conformed, listed
from fuzzer.graph.long_scans import LongScan
from fuzzer.graph.steps import Block, Linear, Slot, Step
from fuzzer.graph.tape import Active, Tape, Value, moved, plain
from fuzzer.oracle.arithmetic import Arithmetic, Float64, Summation
from fuzzer.oracle.deferred import Deferred
from fuzzer.oracle.numbers import Num, OracleGaveUp
from strategies.formats import Array

Observer = Callable[[Step, Sequence[Array], Sequence[Array]], Sequence[Num]]

# A loop that ends only because floats are rounded never ends in exact arithmetic.
MOST_ITERATIONS = 20_000
_MOST_REMEMBERED = 256


@dataclass(frozen=True)
class Machine:
    m: Arithmetic
    constants: Mapping[Slot, Array]
    observer: Observer | None = None
    tape: Tape | None = None
    # The observer may hear of all the turns of a long scan together, and more than once.
    observes_in_bulk: bool = False

    @property
    def works_in_bulk(self) -> bool:
        """Whether a `LongScan` would give what going turn by turn does."""
        hooks = self.m.summation
        is_plain = (type(hooks) is Summation or hooks.is_noise) and (self.observer is None or self.observes_in_bulk)
        return is_plain and isinstance(self.m, Float64) and self.m.held is None

    def run(self, block: Block, inputs: Sequence[Value]) -> list[Value]:
        values = dict(zip(block.inputs, inputs, strict=True))

        def read(slots: Sequence[Slot]) -> list[Value]:
            found = [values[slot] if slot.stored is None else self.constants[slot] for slot in slots]
            return [np.asarray(value) if type(value) is Deferred else value for value in found]  # type: ignore[comparison-overlap]

        for step in block.steps:
            if step.counts is not None:
                values[step.results[0]] = self._counted(step, step.counts, read(step.operands))
                continue
            handler = CONTROL[step.primitive] if step.blocks else Machine._first_order
            if step.steers and step.blocks:
                handler = Machine._steered
            values.update(zip(step.results, handler(self, step, read(step.operands)), strict=True))
            for slot in step.last_uses:
                del values[slot]
        return read(block.outputs)

    def run_plainly(self, block: Block, inputs: Sequence[Value]) -> list[Array]:
        """With no derivative."""
        return [plain(value) for value in self.run(block, [plain(value) for value in inputs])]

    def turns(
        self, scan: Step, fixed: Sequence[Value], carry: Sequence[Value], sliced: Sequence[Value]
    ) -> Iterator[list[Value]]:
        """What the body of a scan gives in each turn."""
        slots = scan.operands[len(fixed) + len(carry) :]
        slices = [self.unstack(value, slot) for value, slot in zip(sliced, slots, strict=True)]
        for index in range(scan.params["length"]):
            yield (outputs := self.run(scan.blocks[0], [*fixed, *carry, *(each[index] for each in slices)]))
            carry = outputs[: len(carry)]

    def _counted(self, step: Step, known: dict[bytes, Array], operands: Sequence[Any]) -> Array:
        """A loop works out the same few indices in every turn, and in every evaluation."""
        key = b"".join([x.tobytes() for x in operands])
        if (found := known.get(key)) is None:
            assert step.rule is not None
            found = conformed(self.m, step.results[0], listed(step.rule.apply(self.m, step, *operands))[0])
            if len(known) < _MOST_REMEMBERED:
                known[key] = found
        return found

    def _steered(self, loop: Step, operands: Sequence[Value]) -> Sequence[Value]:
        run, arrays = CONTROL[loop.primitive], [plain(value) for value in operands]
        self.m.summation.steering(self.m, lambda m: run(Machine(m, self.constants), loop, arrays))
        return run(self, loop, operands)

    def _first_order(self, step: Step, operands: Sequence[Value]) -> Sequence[Value]:
        m, rule, arrays = self.m, step.rule, [plain(value) for value in operands]
        assert rule is not None

        def compute(*given: Array) -> list[Array]:
            found = rule.apply(m, step, *given)
            if type(found) is np.ndarray:
                return [conformed(m, step.results[0], found)]
            return self._conformed(step.results, listed(found))

        results = [np.asarray(y) for y in m.summation.step(m, step.operation, arrays, compute)]
        if self.observer and any(step.formats):
            results = self._conformed(step.results, self.observer(step, tuple(arrays), tuple(results)))
        if self.tape is None or (linearise := rule.linearise) is None:
            return results
        return self.noted(lambda: linearise(m, step, arrays, results), operands, step.results, results)

    def _conformed(self, slots: Sequence[Slot], results: Sequence[Num]) -> list[Array]:
        return [conformed(self.m, slot, result) for slot, result in zip(slots, results, strict=True)]

    def noted(
        self, linearise: Callable[[], Linear], operands: Sequence[Value], slots: Sequence[Slot], arrays: Sequence[Array]
    ) -> Sequence[Value]:
        """The results, put on the tape if some operand is active."""
        if self.tape is None or not self.tape.follows(operands):
            return arrays
        results = [Active(x, slot.is_complex) if slot.format else x for slot, x in zip(slots, arrays, strict=True)]
        self.tape.note(linearise, operands, results)
        return results

    def move(self, move: Callable[..., list[Array]], operands: Sequence[Value], like: Slot) -> Sequence[Value]:
        """Rearrange values of one dtype."""
        arrays = [plain(value) for value in operands]
        results = move(*arrays)
        return self.noted(lambda: moved(self.m, move, arrays), operands, [like] * len(results), results)

    def unstack(self, value: Value, like: Slot) -> Sequence[Value]:
        return self.move(lambda x: [x[index, ...] for index in range(len(x))], [value], like)

    def stack(self, values: Sequence[Value], slot: Slot) -> Value:
        if not values:
            return conformed(self.m, slot, np.zeros(slot.shape, slot.dtype))
        return self.move(lambda *xs: [np.stack(xs).reshape(slot.shape)], values, slot)[0]


def _cond(machine: Machine, step: Step, operands: Sequence[Value]) -> Sequence[Value]:
    index = min(max(int(plain(operands[0])), 0), len(step.blocks) - 1)
    return machine.run(step.blocks[index], operands[1:])


def _scan(machine: Machine, step: Step, operands: Sequence[Value]) -> Sequence[Value]:
    first, carried = step.scan_counts

    def in_turn(values: Sequence[Value], slots: Sequence[Slot]) -> list[Value]:
        if not step.params["reverse"]:
            return list(values)
        return [machine.move(lambda x: [x[::-1]], [x], slot)[0] for x, slot in zip(values, slots, strict=True)]

    fixed, carry = operands[:first], operands[first : first + carried]
    sliced = in_turn(operands[first + carried :], step.operands[first + carried :])
    results = LongScan(machine, step, fixed, carry, sliced).results() if step.across and machine.works_in_bulk else None
    if results is None:
        rows = []
        for outputs in machine.turns(step, fixed, carry, sliced):
            carry = outputs[:carried]
            rows.append(outputs[carried:])
        stacked = enumerate(step.results[carried:])
        results = [*carry, *(machine.stack([row[k] for row in rows], slot) for k, slot in stacked)]
    return [*results[:carried], *in_turn(results[carried:], step.results[carried:])]


def _while(machine: Machine, step: Step, operands: Sequence[Value]) -> Sequence[Value]:
    test, body = step.blocks
    first = step.params["cond_nconsts"]
    second = first + step.params["body_nconsts"]
    carry = operands[second:]
    for _ in range(MOST_ITERATIONS):
        (goes_on,) = machine.run_plainly(test, [*operands[:first], *carry])
        if not goes_on.any():
            return carry
        after = machine.run(body, [*operands[first:second], *carry])
        if not goes_on.all():
            after = [_keep_finished(machine, goes_on, *each) for each in zip(after, carry, step.results, strict=True)]
        carry = after
    raise OracleGaveUp(f"a while loop did not end within {MOST_ITERATIONS} iterations of exact arithmetic")


def _keep_finished(machine: Machine, goes_on: Array, new: Value, old: Value, slot: Slot) -> Value:
    """Under vmap the test has one answer for each example."""
    mask = goes_on.reshape(goes_on.shape + (1,) * (len(slot.shape) - goes_on.ndim))

    def keep(x: Array, y: Array) -> list[Array]:
        return [np.where(mask, x, y)]

    return machine.move(keep, [new, old], slot)[0]


def _reduce(machine: Machine, step: Step, operands: Sequence[Value]) -> Sequence[Value]:
    """A reduction by the user's own function, one element at a time."""
    count, axes, size = len(step.results), tuple(step.params["dimensions"]), math.prod(step.shape)

    def elements(x: Array) -> list[Array]:
        flat = np.moveaxis(x, axes, range(-len(axes), 0)).ravel()
        return [flat[index, ...] for index in range(flat.size)]

    columns = [machine.move(elements, [value], slot) for value, slot in zip(operands, step.results, strict=False)]
    length, rows = len(columns[0]) // max(size, 1), []
    for row in range(size):
        carry = operands[count:]
        for index in range(row * length, (row + 1) * length):
            carry = machine.run(step.blocks[0], [*carry, *(column[index] for column in columns)])
        rows.append(carry)
    return [machine.stack([row[k] for row in rows], slot) for k, slot in enumerate(step.results)]


CONTROL: dict[str, Callable[[Machine, Step, Sequence[Value]], Sequence[Value]]] = {
    "cond": _cond,
    "scan": _scan,
    "while": _while,
    "reduce": _reduce,
    "custom_linear_solve": implicit.linear_solve,
    "root": implicit.root,
}
