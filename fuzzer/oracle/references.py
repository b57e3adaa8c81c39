"""References: mathematical functions over an arithmetic, and their derivatives by central differences.

A derivative comes from the primal alone. JAX's derivative rules are under test, so they cannot be used.
Complex derivatives follow JAX's convention: a vjp is the transpose under the pairing Re(cotangent * dy).

`jvp`, `vjp`, `gradient` and `jacobian` each take a `Reference` and return one, so they nest as JAX's transforms do:
`vjp(jvp(f, 0), 0)` is a second derivative. Differences are accurate in mpmath, where the step can be 2^-96 or less, but
a gradient costs two evaluations for each input. So a traced function also has `Sweeps`: forward and reverse automatic
differentiation by the fuzzer's own rules.
"""

import copy
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from fuzzer.oracle.arithmetic import Arithmetic, Held, Precise
from fuzzer.oracle.deferred import Deferred
from fuzzer.oracle.numbers import Num
from strategies.formats import Array
from strategies.shapes import Shape

# The flat output elements that the caller will read, or None for all. It may save work; others are junk.
Wanted = Sequence[int] | None


@dataclass(frozen=True)
class Sweeps:
    """A first derivative in one pass, as `push(m, inputs, wrt, tangent)` and `pull(m, inputs, wrt, cotangent)`.

    They are `required` through an iterative solver. Its derivative is the solver's answer to another system, which
    is not linear in the direction until it has converged, so differences would give another number.
    """

    push: Callable[[Arithmetic, Sequence[Num], int, Num], Num]
    pull: Callable[[Arithmetic, Sequence[Num], int, Num], Num]
    required: bool = False
    # How many numbers a reverse sweep itself takes differences in, as for an eigenproblem. For fewer inputs than
    # that, a forward sweep for each is quicker in mpmath.
    differenced: int = 0


@dataclass(frozen=True)
class Reference:
    """A function of one example. One that is `lanewise` takes scalars, and also whole arrays of them.

    One that `holds` has a stop_gradient. `sweeps` stand in for differences where the arithmetic allows it.
    """

    evaluate: Callable[[Arithmetic, Sequence[Num], Wanted], list[Num]]
    order: int = 0
    lanewise: bool = False
    holds: bool = False
    sweeps: Sweeps | None = None
    # For a derivative: how many of its orders a sweep can take, and the function and operand of a jvp or vjp.
    swept_orders: int = 0
    origin: "tuple[str, Reference, int] | None" = None

    def __call__(self, m: Arithmetic, inputs: Sequence[Num], wanted: Wanted = None) -> list[Num]:
        return self.evaluate(m, inputs, wanted)

    def derivative(
        self,
        evaluate: Callable[[Arithmetic, Sequence[Num], Wanted], list[Num]],
        origin: "tuple[str, Reference, int] | None" = None,
    ) -> "Reference":
        swept = int(self.sweeps is not None or bool(self.swept_orders))
        return Reference(evaluate, self.order + 1, self.lanewise, self.holds, None, swept, origin)


def defined_by(definition: Callable[..., Num], *, lanewise: bool) -> Reference:
    """The reference for `definition(m, *operands)`, which returns one output or a tuple of them."""

    def evaluate(m: Arithmetic, inputs: Sequence[Num], _: Wanted) -> list[Num]:
        m.summation.restart()
        result = definition(m, *inputs)
        outputs = [m.numbers(output) for output in (result if isinstance(result, tuple) else (result,))]
        if lanewise and any(isinstance(x, np.ndarray) for x in inputs):
            shape = np.broadcast_shapes(*map(np.shape, inputs))
            outputs = [np.broadcast_to(output, shape) for output in outputs]
        return [output[()] for output in outputs]

    return Reference(evaluate, lanewise=lanewise)


def each_example(f: Reference, m: Arithmetic, stacked: Sequence[Array], shapes: Sequence[Shape]) -> list[Array]:
    """Apply f along the first axis of every input. `shapes` are those of one example's outputs."""
    count = len(stacked[0])
    if not count:
        return [m.zeros((0, *shape)) for shape in shapes]
    if f.lanewise:
        return f(m, stacked)
    examples = [f(m, [x[index] for x in stacked]) for index in range(count)]
    return [np.stack([np.asarray(outputs[k]) for outputs in examples]) for k in range(len(shapes))]


def _with(inputs: Sequence[Num], wrt: int, x: Num) -> list[Num]:
    return [*inputs[:wrt], x, *inputs[wrt + 1 :]]


def _sweeps_of(f: Reference, m: Arithmetic) -> Sweeps | None:
    return f.sweeps if f.sweeps and (f.sweeps.required or (m.summation.allows_sweeps and m.sweeps)) else None


def _swept(m: Arithmetic, inputs: Sequence[Num], wrt: int, sweep: Callable[..., Num], direction: Num) -> Num:
    """The mean from just to either side. At the point itself, a sweep would repeat the branches of the formula."""
    x = m.numbers(inputs[wrt])[()] if isinstance(inputs[wrt], Deferred) else inputs[wrt]
    nudge = 0 if m.held and m.held.is_noting else m.nudge(x)
    ahead, behind = (sweep(m, _with(inputs, wrt, moved), wrt, direction) for moved in (x + nudge, x - nudge))
    return (ahead + behind) / 2


def _along(f: Reference, m: Arithmetic, inputs: Sequence[Num], wrt: int, direction: Num, wanted: Wanted = None) -> Num:
    """The derivative of f in operand `wrt` along a direction, by a sweep if one is allowed, or else by differences."""
    x = inputs[wrt]
    if sweeps := _sweeps_of(f, m):
        return _swept(m, inputs, wrt, sweeps.push, direction)
    step = m.step(x, direction, per_lane=f.lanewise)
    outermost = f.holds and m.held is None
    if outermost:
        m = copy.copy(m)
        m.held = Held()
        f(m, inputs, wanted)

    def at(move: Num) -> Num:
        if m.held and outermost:
            m.held.rewind()
        return f(m, _with(inputs, wrt, x if m.held and m.held.is_noting else x + move * direction), wanted)[0]

    ahead, behind = (at(side * step) for side in m.summation.sides)
    slope = m.summation.slope(m, ahead, behind, step, x, direction)
    return slope * m.nan if m.distrusts(x, step, direction) else slope


def _unit(m: Arithmetic, shape: Shape, index: int, value: complex = 1) -> Num:
    unit = np.zeros(shape, type(value))
    unit.flat[index] = value
    return m.numbers(unit)[()]


def jvp(f: Reference, wrt: int) -> Reference:
    """Takes f's inputs and then a tangent."""
    return f.derivative(lambda m, inputs, wanted: [_along(f, m, inputs[:-1], wrt, inputs[-1], wanted)], ("jvp", f, wrt))


def _pulled_back(m: Arithmetic, x: Num, paired: Callable[[complex], Num]) -> Num:
    """A vjp's entry, from the pairing of the cotangent with the derivative along 1 and along i."""
    entry = m.real(paired(1))
    return entry - 1j * m.real(paired(1j)) if m.is_complex(x) else entry


def vjp(f: Reference, wrt: int) -> Reference:
    """Takes f's inputs and then a cotangent."""

    def of_lanes(m: Arithmetic, inputs: Sequence[Num], _: Wanted) -> list[Num]:
        *primals, cotangent = inputs
        return [_pulled_back(m, primals[wrt], lambda unit: cotangent * _along(f, m, primals, wrt, m.number(unit)))]

    def of_arrays(m: Arithmetic, inputs: Sequence[Num], wanted: Wanted) -> list[Num]:
        *primals, cotangent = inputs
        x = primals[wrt]
        if sweeps := _sweeps_of(f, m):
            # Callers count on a function with sweeps to give every entry.
            wanted = None
        if sweeps and (sweeps.required or not isinstance(m, Precise) or np.size(primals[wrt]) >= sweeps.differenced):
            return [_swept(m, primals, wrt, sweeps.pull, cotangent)]
        if f.origin and wrt < len(primals) - 1:
            # Second derivatives commute, so this is one difference of a first vjp rather than one for each entry.
            mode, inner, inner_wrt = f.origin
            *operands, direction = primals
            paired_with, along = (cotangent, direction) if mode == "jvp" else (direction, cotangent)
            return [_along(vjp(inner, wrt), m, [*operands, paired_with], inner_wrt, along, wanted)]

        def entry(index: int) -> Num:
            def paired(unit: complex) -> Num:
                slopes = _along(f, m, primals, wrt, _unit(m, np.shape(x), index, unit))
                # An output with a zero cotangent plays no part, even one that has no derivative.
                terms = np.ravel(m.where(cotangent != 0, cotangent * slopes, 0))
                return m.summation.sum(m, terms, int(np.count_nonzero(terms)))

            return _pulled_back(m, x, paired)

        needed = range(np.size(x)) if wanted is None else set(wanted)
        entries = [entry(i) if i in needed else m.number(0) for i in range(np.size(x))]
        return [m.numbers(entries).reshape(np.shape(x))[()]]

    return f.derivative(of_lanes if f.lanewise else of_arrays, ("vjp", f, wrt))


def gradient(f: Reference, wrt: int, out_shape: Shape, element: int) -> Reference:
    """The gradient of one output element."""
    pull = vjp(f, wrt)
    return f.derivative(lambda m, inputs, wanted: pull(m, [*inputs, _unit(m, out_shape, element)], wanted))


def jacobian(f: Reference, wrt: int, out_shape: Shape, *, reverse: bool) -> Reference:
    """Output axes first. The two modes differ only for a complex operand."""

    def of_arrays(m: Arithmetic, inputs: Sequence[Num], wanted: Wanted) -> list[Num]:
        x = inputs[wrt]
        needed = range(np.size(x)) if wanted is None else {index % np.size(x) for index in wanted}

        def column(index: int) -> Num:
            def slopes(unit: complex) -> Num:
                return _along(f, m, inputs, wrt, _unit(m, np.shape(x), index, unit))

            if index not in needed:
                return m.zeros(out_shape)
            return _pulled_back(m, x, slopes) if reverse else slopes(1)

        columns = [np.asarray(column(index)) for index in range(np.size(x))]
        stacked = np.stack(columns, axis=-1) if columns else m.zeros((*out_shape, 0))
        return [stacked.reshape(out_shape + np.shape(x))[()]]

    def of_lanes(m: Arithmetic, inputs: Sequence[Num], _: Wanted) -> list[Num]:
        return (vjp if reverse else jvp)(f, wrt)(m, [*inputs, m.number(1)])

    return f.derivative(of_lanes if f.lanewise else of_arrays)
