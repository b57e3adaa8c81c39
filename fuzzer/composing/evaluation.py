"""Evaluate a composed program in NumPy: exactly where that can be proved, and otherwise with a bound."""

import operator
from collections.abc import Callable, Sequence
from dataclasses import replace
from enum import Enum, auto

import numpy as np

from fuzzer.composing.exactness import Inexact, exact_value
from fuzzer.composing.forms import FORMS, SOURCES, Form, Law
from fuzzer.composing.graph import Block, Step
from fuzzer.composing.radii import Application, bounded_value
from fuzzer.composing.values import Value, afford, kind_of, literal_value, loaded, range_of
from strategies.formats import Array, format_of

MOST_TURNS = 64
_MOST_APPLICATIONS = 4000
# A while loop's test, by name: how it is written, what it does, and the sign of a step that ends it.
TESTS: dict[str, tuple[str, Callable[[float, float], bool], int]] = {
    "lt": ("<", operator.lt, 1),
    "le": ("<=", operator.le, 1),
    "gt": (">", operator.gt, -1),
    "ge": (">=", operator.ge, -1),
}


class Mode(Enum):
    # Only shapes and dtypes are meant.
    TYPES = auto()
    EXACT = auto()
    BOUNDED = auto()


class Evaluator:
    """`values` has the latest value of every name. A program that is not well typed raises ValueError."""

    def __init__(self, mode: Mode, product_roundoff: float = 0) -> None:
        self.mode, self._product_roundoff = mode, product_roundoff
        self.values: dict[str, Value] = {}
        self._applications = 0

    def load(self, stored: Array) -> Value:
        return self._checked(loaded(stored))

    def run(self, block: Block, arguments: Sequence[Value]) -> list[Value]:
        self.values.update(zip(block.parameters, arguments, strict=True))
        for step in block.steps:
            self.take(step)
        return [self.values[name] for name in block.results]

    def take(self, step: Step) -> Value:
        self._applications += 1
        try:
            if self._applications > _MOST_APPLICATIONS:
                raise ValueError("the loops take too many turns")
            with np.errstate(all="ignore"):
                value = self._control(step) if step.form in CONTROL else self._apply(step)
        except (TypeError, LookupError, ArithmeticError, AttributeError, ValueError) as error:
            raise ValueError(f"{step.name} = {step.form}: {error}") from error
        self.values[step.name] = value
        return value

    def _checked(self, value: Value) -> Value:
        if self.mode is Mode.EXACT and value.radius is not None:
            raise Inexact
        return value

    def _operands(self, step: Step, dtypes: Sequence[str]) -> list[Value]:
        """`dtypes` are those that literals take."""
        return [
            self.values[operand] if isinstance(operand, str) else self._checked(literal_value(operand, dtype))
            for operand, dtype in zip(step.operands, dtypes, strict=True)
        ]

    def _source(self, form: Form, step: Step) -> Value:
        array, dtype = form.apply(*step.operands, **step.options), step.options["dtype"]
        if kind_of(dtype) not in form.kinds or not array.size or not np.array_equal(array.astype(dtype), array):
            raise ValueError(f"{dtype} cannot hold these numbers")
        return self.load(array.astype(dtype))

    def _apply(self, step: Step) -> Value:
        if step.form not in FORMS or step.blocks:
            raise ValueError("there is no such form")
        form, settings = FORMS[step.form], step.options
        if form.name in SOURCES:
            return self._source(form, step)
        count = len(step.operands[: form.data])
        dtypes = {self.values[name].dtype for name in step.operands[:count] if isinstance(name, str)}
        if len(dtypes) != 1 or kind_of(own := dtypes.pop()) not in form.kinds:
            raise ValueError("its data must be arrays of one dtype that it takes")
        operands = self._operands(step, [own] * count + ["int32"] * (len(step.operands) - count))
        data, selectors = operands[:count], operands[count:]
        if any(kind_of(x.dtype) != form.selectors for x in selectors):
            raise ValueError("an index or a condition has the wrong dtype")
        if not form.family:
            afford(*np.broadcast_shapes(*(x.shape for x in operands)))
        dtype = form.result or settings.get("dtype") or settings.get("preferred_element_type") or own
        result = np.asarray(form.apply(*(x.array for x in operands), **settings), np.float64)
        if not form.family:
            # A definition may leave out an operand that plays no part, as the base of a power of zero.
            result = np.broadcast_to(result, np.broadcast_shapes(*(x.shape for x in operands)))
        if not result.size:
            raise ValueError("its result is empty")
        afford(result.size)
        if kind_of(dtype) != "f" and form.law is Law.CONVERTS:
            result = np.asarray(result != 0, np.float64) if dtype == "bool" else np.trunc(result)
        if self.mode is Mode.TYPES:
            return Value(np.zeros(result.shape), dtype)
        terms = form.terms(*(x.array for x in operands), **settings)
        if self.mode is Mode.EXACT:
            return exact_value(form, data, result, dtype, terms, self._product_roundoff)
        doubts = [x.radius != 0 for x in selectors if x.radius is not None]
        indices = [x.array for x in selectors]
        application = Application(form, data, indices, settings, result, dtype, terms, self._product_roundoff)
        return bounded_value(application, doubts[0] if doubts and not form.family else bool(doubts))

    def _control(self, step: Step) -> Value:
        operands = self._operands(step, ["int32"] * len(step.operands))
        return CONTROL[step.form](self, *step.blocks, *operands, **step.options)

    def call(self, block: Block, *arguments: Value, like: Value | None = None) -> Value:
        (result,) = self.run(block, arguments)
        if like and (result.shape, result.dtype) != (like.shape, like.dtype):
            raise ValueError("a block's result has the wrong shape or dtype")
        return result

    def rows(self, x: Value, axis: int) -> list[Value]:
        if x.shape[axis] > MOST_TURNS:
            raise ValueError(f"it maps over more than {MOST_TURNS} rows")
        return [
            replace(
                x,
                array=np.asarray(x.array.take(index, axis)),
                radius=None if x.radius is None else np.asarray(x.radius.take(index, axis)),
            )
            for index in range(x.shape[axis])
        ]


def _stacked(rows: Sequence[Value], axis: int) -> Value:
    afford(len(rows), *rows[0].shape)
    radius = None if all(row.radius is None for row in rows) else np.stack([row.radii for row in rows], axis)
    size, grain = max(row.size for row in rows), min(row.grain for row in rows)
    return Value(np.stack([row.array for row in rows], axis), rows[0].dtype, radius, size, grain)


def _unless_doubtful(value: Value, selector: Value) -> Value:
    return value if not selector.radii.any() else replace(value, radius=np.full(value.shape, np.nan))


def _cond(evaluator: Evaluator, if_true: Block, if_false: Block, condition: Value) -> Value:
    if condition.shape or condition.dtype != "bool":
        raise ValueError("the condition must be one boolean")
    first = evaluator.call(if_true)
    second = evaluator.call(if_false, like=first)
    return _unless_doubtful(first if condition.array else second, condition)


def _scan(
    evaluator: Evaluator,
    body: Block,
    carry: Value,
    xs: Value,
    *,
    stacked: bool = False,
    reverse: bool = False,
    unroll: int = 1,
) -> Value:
    """The result is the last carry, or with `stacked` the carry that went into each turn."""
    order, seen = -1 if reverse else 1, []
    for row in evaluator.rows(xs, 0)[::order]:
        seen.append(carry)
        carry = evaluator.call(body, carry, row, like=carry)
    return _stacked(seen[::order], 0) if stacked else carry


def _while(evaluator: Evaluator, body: Block, carry: Value, limit: Value, *, start: int, step: int, test: str) -> Value:
    """The body takes the carry and the counter."""
    _, goes_on, sign = TESTS[test]
    if limit.shape or limit.dtype != "int32" or type(start) is not int or type(step) is not int or step * sign < 1:
        raise ValueError("the counter must move toward one int32")
    # The body is checked even if it never runs.
    after = evaluator.call(body, carry, literal_value(start, "int32"), like=carry)
    for turn in range(MOST_TURNS):
        counter = start + turn * step
        if not goes_on(counter, float(limit.array)):
            return _unless_doubtful(carry, limit)
        carry = evaluator.call(body, carry, literal_value(counter, "int32")) if turn else after
    raise ValueError(f"it takes {MOST_TURNS} turns or more")


def _vmap(evaluator: Evaluator, body: Block, x: Value, *others: Value, in_axes: int = 0, out_axes: int = 0) -> Value:
    """Any further operands are mapped over their first axis."""
    rows = zip(evaluator.rows(x, in_axes), *(evaluator.rows(other, 0) for other in others), strict=True)
    return _stacked([evaluator.call(body, *row) for row in rows], out_axes)


CONTROL: dict[str, Callable[..., Value]] = {"cond": _cond, "scan": _scan, "while": _while, "vmap": _vmap}


def evaluated(block: Block, inputs: Sequence[Array], product_roundoff: float = 0) -> Evaluator:
    """`product_roundoff` is that of the operands of contractions, on a backend that narrows them."""
    try:
        evaluator = Evaluator(Mode.EXACT, product_roundoff)
        evaluator.run(block, [evaluator.load(x) for x in inputs])
    except Inexact:
        evaluator = Evaluator(Mode.BOUNDED, product_roundoff)
        evaluator.run(block, [evaluator.load(x) for x in inputs])
    return evaluator


def sharp(value: Value) -> Array:
    """The elements whose bound is tight enough to tell a wrong number from a right one."""
    if value.radius is None:
        return np.ones(value.shape, bool)
    sizes = abs(value.array)
    known = sizes[np.isfinite(sizes) & ~np.isnan(value.radius)]
    typical = float(np.mean(known / len(known)) * len(known)) if len(known) else 0.0
    # The floor that underflow adds says nothing against a result of zero.
    floor = format_of(value.dtype).smallest_normal * 64 if range_of(value.dtype)[1] > 1e30 else 0
    return np.asarray(value.radius <= np.maximum(sizes, typical) / 2 + floor)
