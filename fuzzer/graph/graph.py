"""A whole function as a block of steps: what is known of it, and its value and derivatives in any arithmetic."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import cast

import numpy as np

from fuzzer.errors import UsageError
from fuzzer.graph.arrays import conformed
from fuzzer.graph.constants import Constants
from fuzzer.graph.differences import by_differences
from fuzzer.graph.loops import most_turns
from fuzzer.graph.machine import MOST_ITERATIONS, Machine, Observer
from fuzzer.graph.steps import Block, Slot, Step
from fuzzer.graph.tape import Active, Tape, Value
from fuzzer.oracle.arithmetic import Arithmetic
from fuzzer.oracle.deferred import Deferred
from fuzzer.oracle.numbers import Num, OracleGaveUp
from fuzzer.oracle.operations import Rounding
from fuzzer.oracle.references import Reference, Sweeps, Wanted
from fuzzer.progress import listener
from fuzzer.specs import Spec
from strategies.formats import Array, FloatFormat

_TYPICAL_ITERATIONS = 10
# Past this, a recorded scan rounds each turn from the exact carry, and so misses a sum that has stopped growing.
_MOST_TURNS_ON_A_TAPE = 5000
# So many terms of a matrix product cost as much as one number elsewhere.
_TERMS_FOR_ONE = 32


@contextmanager
def _computing_in(m: Arithmetic) -> Iterator[None]:
    try:
        with np.errstate(all="ignore"):
            yield
    except TypeError as error:
        # LAPACK and most of SciPy's functions refuse long doubles.
        if m.numbers(0).dtype in (np.float64, object):
            raise
        raise OracleGaveUp(f"a step has no form in extended precision: {error}") from error


def _may_not_end(block: Block) -> bool:
    """Whether it has a while loop of the user's own with no bound in reach. An iterative solver's loop has one."""
    steps = [step for step in block.steps if step.primitive != "custom_linear_solve"]
    loops = (step for step in steps if step.primitive == "while" and not step.is_jaxs)
    if any((most_turns(loop) or math.inf) > MOST_ITERATIONS for loop in loops):
        return True
    return any(_may_not_end(inner) for step in steps for inner in step.blocks)


def _terms(step: Step) -> int:
    """About how many each result of a sum or a contraction has."""
    sizes, results = [math.prod(slot.shape) for slot in step.operands], max(math.prod(step.shape), 1)
    if step.operation.rounding is Rounding.CONTRACTION:
        return math.isqrt(math.prod(sizes) // results)
    if step.primitive == "cumsum":
        return int(step.shape[step.params["axis"]])
    return max(sizes) // results if step.operation.rounding is Rounding.SUM else 0


def _cost(block: Block) -> int:
    """About how many numbers one evaluation computes. A step costs a few even if it has none."""
    total = 0
    for step in block.steps:
        size = math.prod(step.shape)
        repeats = step.params["length"] if step.primitive == "scan" else 1
        if step.primitive == "while":
            repeats = min(most_turns(step) or _TYPICAL_ITERATIONS, _TYPICAL_ITERATIONS)
        total += repeats * sum(map(_cost, step.blocks)) + 4 + size * step.rounds + size * _terms(step) // _TERMS_FOR_ONE
    return total


class Graph:
    """Inputs are as from `m.load_for_graph`. Results are ndarrays, of rank 0 for scalars, and may be read-only views.

    `constants`, where given, replaces the attribute of that name with numbers of the arithmetic. `for_derivatives`
    gives the graph that derivatives are taken of, if that is another, or raises OracleGaveUp if there is none.
    """

    def __init__(
        self,
        block: Block,
        *,
        has_custom_gradients: bool = False,
        has_wide_integers: bool = False,
        unsupported: str | None = None,
        guards: Sequence[Step] = (),
        for_derivatives: "Callable[[], Graph] | None" = None,
    ) -> None:
        self.block = block
        self._constants = Constants(block.all_slots())
        self.steps: tuple[Step, ...] = tuple(block.all_steps())
        self.inputs = tuple(block.inputs)
        self.outputs = tuple(Spec(slot.shape, str(slot.dtype)) for slot in block.outputs)
        self.constants: list[Array] = self._constants.inexact
        self.has_custom_gradients = has_custom_gradients
        self.has_wide_integers = has_wide_integers
        self.solves_iteratively = any(step.iterates for step in self.steps)
        self.is_adaptive = self.solves_iteratively or any(step.steers for step in self.steps)
        self._for_derivatives = for_derivatives
        # An iterative solver's residual is held too, so that differences see the solution and not the iteration.
        self.holds = self.solves_iteratively or any(step.primitive == "stop_gradient" for step in self.steps)
        self.holds |= for_derivatives is not None
        reduced = (step.operation.format for step in self.steps if step.primitive == "reduce_precision")
        passed = [*(slot.format for slot in block.all_slots() if slot.varies), *reduced]
        self.formats: tuple[FloatFormat, ...] = tuple(dict.fromkeys(filter(None, passed)))
        self.unsupported = unsupported
        self.guards = guards
        self.quantisers = tuple(step for step in self.steps if step.levels)
        self.may_not_end = _may_not_end(block)
        self.cost = (
            _cost(block) + sum(math.prod(slot.shape) for slot in block.inputs) + sum(x.size for x in self.constants)
        )
        # One sum may follow another, so their lengths add up.
        self.longest_sum = sum(map(_terms, self.steps))
        ruled = ((step, step.rule) for step in self.steps if step.rule)
        differenced = (step for step, rule in ruled if rule.is_differenced or rule.linearise is by_differences)
        self.differenced = sum(math.prod(slot.shape) for step in differenced for slot in step.operands if slot.varies)

    @cached_property
    def differentiated(self) -> "Graph":
        return self._for_derivatives() if self._for_derivatives else self

    def reference(self, chosen: Sequence[int]) -> Reference:
        """For the outputs with these numbers. Derivatives are those of the first."""

        def constants(graph: Graph, m: Arithmetic) -> list[Num] | None:
            m.summation.restart()
            return m.summation.literals(m, graph.constants)

        def evaluate(m: Arithmetic, inputs: Sequence[Num], _: Wanted) -> list[Num]:
            graph = self.differentiated if m.held else self
            outputs = graph.evaluate(m, inputs, constants(graph, m))
            return [m.numbers(outputs[k])[()] for k in chosen]

        def push(m: Arithmetic, inputs: Sequence[Num], wrt: int, tangent: Num) -> Num:
            graph = self.differentiated
            return graph.pushforward(m, inputs, wrt, tangent, constants(graph, m))[chosen[0]]

        def pull(m: Arithmetic, inputs: Sequence[Num], wrt: int, cotangent: Num) -> Num:
            cotangents = [cotangent if k == chosen[0] else None for k in range(len(self.outputs))]
            graph = self.differentiated
            return graph.pullback(m, inputs, wrt, cotangents, constants(graph, m))

        sweeps = Sweeps(push, pull, self.solves_iteratively, self.differenced)
        return Reference(evaluate, holds=self.holds, sweeps=sweeps)

    def _loaded(self, m: Arithmetic, inputs: Sequence[Num]) -> list[Array]:
        if self.unsupported:
            raise OracleGaveUp(self.unsupported)
        listener().evaluates()
        pairs: Iterable[tuple[Slot, Num]] = zip(self.block.inputs, inputs, strict=True)
        return [cast(Array, x) if isinstance(x, Deferred) else conformed(m, slot, x) for slot, x in pairs]

    def evaluate(
        self,
        m: Arithmetic,
        inputs: Sequence[Num],
        constants: Sequence[Num] | None = None,
        observer: Observer | None = None,
        *,
        in_bulk: bool = False,
    ) -> tuple[Array, ...]:
        """`observer(step, operands, results)` follows each first-order step with a float result, and returns those.

        `in_bulk` lets it hear of all the turns of a long scan together.
        """
        with _computing_in(m):
            machine = Machine(m, self._constants.load(m, constants), observer, observes_in_bulk=in_bulk)
            return tuple(machine.run_plainly(self.block, self._loaded(m, inputs)))

    def at_stored(self, m: Arithmetic, stored: Sequence[Array], observer: Observer | None = None) -> tuple[Array, ...]:
        """As `evaluate`, for inputs in their own dtypes."""
        return self.evaluate(m, [m.load_for_graph(x) for x in stored], observer=observer)

    def recorded(self, m: Arithmetic, inputs: Sequence[Num], tape: Tape, observer: Observer) -> list[Value]:
        """As `evaluate`, with the steps that the tape follows noted on it."""
        with _computing_in(m):
            is_long = any(step.across and step.params["length"] > _MOST_TURNS_ON_A_TAPE for step in self.steps)
            return Machine(m, self._constants.load(m), observer, tape, is_long).run(self.block, self._loaded(m, inputs))

    def _taped(
        self, m: Arithmetic, inputs: Sequence[Num], wrt: int, constants: Sequence[Num] | None
    ) -> tuple[Tape, Active, list[Value]]:
        arrays, slot, tape = self._loaded(m, inputs), self.block.inputs[wrt], Tape(m)
        if slot.format is None:
            raise UsageError(f"input {wrt} has dtype {slot.dtype}, so there is no derivative with respect to it")
        start = Active(np.asarray(arrays[wrt]), slot.is_complex)
        machine = Machine(m, self._constants.load(m, constants), tape=tape)
        return tape, start, machine.run(self.block, [*arrays[:wrt], start, *arrays[wrt + 1 :]])

    def pushforward(
        self, m: Arithmetic, inputs: Sequence[Num], wrt: int, tangent: Num, constants: Sequence[Num] | None = None
    ) -> tuple[Array, ...]:
        """Each output's tangent; zeros for integers and booleans."""
        with _computing_in(m):
            tape, start, ends = self._taped(m, inputs, wrt, constants)
            pairs = zip(self.block.outputs, tape.forward(start, tangent, ends), strict=True)
            return tuple(conformed(m, slot, change) if slot.format else change for slot, change in pairs)

    def pullback(
        self,
        m: Arithmetic,
        inputs: Sequence[Num],
        wrt: int,
        cotangents: Sequence[Num],
        constants: Sequence[Num] | None = None,
    ) -> Array:
        """The transpose of `pushforward` under the pairing Re(cotangent * tangent). A cotangent may be None."""
        with _computing_in(m):
            tape, start, ends = self._taped(m, inputs, wrt, constants)
            return conformed(m, self.block.inputs[wrt], tape.backward(start, ends, cotangents))
