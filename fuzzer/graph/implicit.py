"""Results that an equation defines. Each has its solver's value, but changes as the equation's solution does."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from fuzzer.graph.arrays import conformed, numbers, zeros
from fuzzer.graph.steps import Block, Linear, Slot, Step
from fuzzer.graph.tape import Active, Tape, Value, plain
from fuzzer.oracle import linalg
from fuzzer.oracle.numbers import Num, OracleGaveUp
from strategies.formats import Array

if TYPE_CHECKING:
    from fuzzer.graph.machine import Machine

# Each correction of a solution makes one more order of its differences right.
_CORRECTIONS = 3
# A root's Jacobian takes a sweep for each.
_MOST_UNKNOWNS = 512


def linear_solve(machine: "Machine", step: Step, operands: Sequence[Value]) -> Sequence[Value]:
    """Of matvec(x) = b. JAX gives the solver factors of stop_gradient(a), so it alone would not move with `a`."""
    m, (matvec, solve, *transposed) = machine.m, step.blocks
    ends = np.cumsum([0, *step.params["const_lengths"]])
    of_matvec, _, of_solve, of_transposed = (operands[ends[k] : ends[k + 1]] for k in range(4))
    b, quiet = operands[ends[-1] :], replace(machine, observer=None)
    slots = step.results[: len(b)]
    solver = replace(machine, m=m.summation.iterating(m)) if step.iterates else machine

    def solved(block: Block, fixed: Sequence[Value], sides: Sequence[Num]) -> list[Array]:
        dense = [conformed(m, slot, 0 if side is None else side) for slot, side in zip(slots, sides, strict=True)]
        return replace(solver, observer=None).run_plainly(block, [*fixed, *dense])[: len(b)]

    outputs = solver.run_plainly(solve, [*of_solve, *b])
    x = outputs[: len(b)]
    for _ in range(_CORRECTIONS if m.held else 0):
        residuals = [plain(p) - q for p, q in zip(b, quiet.run_plainly(matvec, [*of_matvec, *x]), strict=True)]
        corrections = solved(solve, of_solve, [r - m.hold(r) for r in residuals])
        x = [numbers(m, p + q) for p, q in zip(x, corrections, strict=True)]
    if machine.tape is None:
        return [*x, *outputs[len(b) :]]

    def push(tangents: Sequence[Num]) -> Sequence[Num]:
        dense = [zeros(m, ()) if tangent is None else tangent for tangent in tangents]
        return solved(solve, of_solve, [p - q for p, q in zip(dense[: len(b)], dense[len(b) :], strict=True)])

    def pull(cotangents: Sequence[Num], _: Any) -> Sequence[Num]:
        if not transposed:
            raise OracleGaveUp("custom_linear_solve has no transpose_solve")
        sides = solved(transposed[0], of_transposed, cotangents)
        return [*sides, *(-side for side in sides)]

    products = quiet.run(matvec, [*of_matvec, *x])
    return [*machine.noted(lambda: Linear(push, pull), [*b, *products], slots, x), *outputs[len(b) :]]


def _joined(arrays: Sequence[Array]) -> Array:
    return np.concatenate([x.ravel() for x in arrays])


def _parted(flat: Array, slots: Sequence[Slot]) -> list[Array]:
    parts = np.split(flat, np.cumsum([math.prod(slot.shape) for slot in slots])[:-1])
    return [part.reshape(slot.shape) for part, slot in zip(parts, slots, strict=True)]


def root(machine: "Machine", step: Step, operands: Sequence[Value]) -> Sequence[Value]:
    """By the implicit function theorem, at the point that the solver reached.

    The block takes that point last. It gives the point, and then the residual there.
    """
    m, (block,), count = machine.m, step.blocks, step.params["count"]
    fixed, slots, quiet = operands[:-count], step.operands[-count:], replace(machine, observer=None)
    x = m.hold(_joined([plain(value) for value in operands[-count:]]))
    if machine.tape is None and m.held is None:
        return quiet.run(block, operands)
    if x.size > _MOST_UNKNOWNS:
        raise OracleGaveUp(f"the derivative of a root with {x.size} unknowns would take too long")

    tape, start = Tape(m), Active(x, is_complex=False)
    taping = replace(quiet, tape=tape)
    parts = taping.move(lambda flat: _parted(flat, slots), [start], slots[0])
    ends = taping.run(block, [*map(plain, fixed), *parts])[count:]
    jacobian = np.stack([_joined(tape.forward(start, unit, ends)) for unit in m.eye(x.size)], 1)
    for _ in range(_CORRECTIONS if m.held else 0):
        residual = _joined(quiet.run_plainly(block, [*fixed, *_parted(x, slots)])[count:])
        x = numbers(m, x - linalg.solve(m, jacobian, residual - m.hold(residual)))

    def solved(matrix: Array, sides: Sequence[Num], given: Sequence[Slot], wanted: Sequence[Slot]) -> list[Array]:
        dense = [conformed(m, slot, 0 if side is None else side) for slot, side in zip(given, sides, strict=True)]
        return _parted(-linalg.solve(m, matrix, _joined(dense)), wanted)

    point, of_residuals = _parted(x, slots), step.results[count:]
    linear = Linear(
        lambda tangents: solved(jacobian, tangents, of_residuals, slots),
        lambda cotangents, _: solved(jacobian.T, cotangents, slots, of_residuals),
    )
    residuals = quiet.run(block, [*fixed, *point])[count:]
    return quiet.run(block, [*fixed, *machine.noted(lambda: linear, residuals, slots, point)])
