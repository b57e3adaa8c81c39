"""From a program's statements to its graph. A program that is not well typed raises ValueError here.

A plain statement becomes one step, whose rule is its form's definition. A loop or a branch becomes the evaluator's
own `scan`, `while` or `cond`. Those take all that they read as operands, so the outer values that a body uses are
passed in beside its parameters.
"""

import itertools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from fuzzer.composing.dtypes import afford, kind_of, range_of, stored_literal
from fuzzer.composing.forms import FORMS, SOURCES, Form, Law
from fuzzer.composing.syntax import TESTS, Body, Operand, Statement
from fuzzer.graph import operations
from fuzzer.graph.graph import Graph
from fuzzer.graph.steps import Block, Rule, Slot, Step
from fuzzer.oracle.arithmetic import Arithmetic, Float64
from fuzzer.oracle.numbers import Num, OracleGaveUp, to_hardware
from fuzzer.oracle.operations import Operation, Rounding
from fuzzer.specs import Spec
from strategies.formats import Array, format_of
from strategies.shapes import Shape

_MOST_ROWS = 64


class Undefined(OracleGaveUp):
    """StableHLO leaves the result of a step to the implementation, or one hangs on such a result."""


def computed(m: Arithmetic, step: Step, operands: Sequence[Array]) -> Array:
    """A form's result, as numbers of `m`. Indices and conditions stay integers and booleans."""
    form: Form = step.params["form"]
    count = len(operands[: form.data])
    data = [m.numbers(x) if x.dtype.kind in "biu" else x for x in operands[:count]]
    selectors = [x if x.dtype.kind == "b" else x.astype(np.int64) for x in operands[count:]]
    return np.asarray(form.definition(m, *data, *selectors, **step.params["settings"]))


def _apply(m: Arithmetic, step: Step, *operands: Array) -> Num:
    (result,), form = step.results, step.params["form"]
    floats = [x for x, slot in zip(operands, step.operands, strict=True) if slot.format]
    if (result.format is None or form.family == "sort") and any(np.any(m.isnan(x)) for x in floats):
        raise Undefined("an integer or an order depends on a value that is undefined")
    values = computed(m if floats else Float64(), step, operands)
    if result.format:
        return m.numbers(values)
    if values.dtype == object:
        values = to_hardware(values.ravel()).reshape(values.shape)
    if form.law is Law.CONVERTS and result.dtype == bool:
        return values != 0
    whole, (low, high) = np.trunc(values.astype(np.float64)), range_of(result.dtype.name)
    if not np.all((low <= whole) & (whole <= high)):
        raise Undefined("an integer overflows, or is divided by zero")
    return whole


def _operation(form: Form, step: Step) -> Operation:
    fmt = step.results[0].format
    if form.name in ("equal", "not_equal"):
        return Operation(Rounding.NONE, equates=step.operands[0].format)
    if fmt is None or not step.rounds:
        return Operation(Rounding.NONE)
    if form.law is Law.CONVERTS:
        return operations.conversion(step.operands[0].format, fmt)
    if form.law is Law.APPROXIMATES:
        # Its formula may also lose a result that is near underflow, as 1 / (1 + exp(-x)) does.
        floor = fmt.smallest_normal / fmt.unit_roundoff
        return Operation(Rounding.COMPOUND, fmt, hidden_terms=lambda *xs: form.hidden_terms(*xs) + floor)
    if not form.family:
        return Operation(Rounding.ONCE, fmt, adds=form.law is Law.ADDS)
    if form.law is Law.ADDS:
        return Operation(Rounding.SUM, fmt)
    # Each subnormal product may be flushed ("The Sharp Bits"), though the sum is normal. float16 keeps its own.
    floor = fmt.smallest_normal / fmt.unit_roundoff * (fmt.name != "float16")
    settings = step.params["settings"]
    return Operation(Rounding.CONTRACTION, fmt, hidden_terms=lambda *xs: floor * form.terms(*xs, **settings))


def _slot(shape: Shape, dtype: Any) -> Slot:
    return Slot(tuple(shape), np.dtype(dtype), varies=True)


def _literal(number: float, dtype: str) -> Slot:
    return Slot((), np.dtype(dtype), stored_literal(number, dtype))


def _rows_of(slot: Slot) -> Slot:
    if not 0 < slot.shape[0] <= _MOST_ROWS:
        raise ValueError(f"it maps over more than {_MOST_ROWS} rows")
    return _slot(slot.shape[1:], slot.dtype)


def _require_alike(first: Slot, second: Slot) -> None:
    if (first.shape, first.dtype) != (second.shape, second.dtype):
        raise ValueError("a block's result has the wrong shape or dtype")


class _Lowering:
    """`slots` has the slot of every name so far, and `steps` those of the block that is being made."""

    def __init__(self) -> None:
        self.slots: dict[str, Slot] = {}
        self.steps: list[Step] = []
        self._indices = itertools.count()

    def block(self, body: Body, parameters: Sequence[Slot], outer: Sequence[Slot] = ()) -> Block:
        around, self.steps = self.steps, []
        self.slots.update(zip(body.parameters, parameters, strict=True))
        for statement in body.steps:
            try:
                lower = _CONTROL[statement.form] if statement.blocks else _Lowering._plain
                self.slots[statement.name] = lower(self, statement, **statement.options)
            except (TypeError, LookupError, ArithmeticError, AttributeError, ValueError) as error:
                raise ValueError(f"{statement.name} = {statement.form}: {error}") from error
        steps, self.steps = self.steps, around
        return Block([*outer, *parameters], steps, [self.slots[name] for name in body.results])

    def _add(self, primitive: str, operands: Sequence[Slot], results: Sequence[Slot], **fields: Any) -> Step:
        params = fields.pop("params", {})
        self.steps.append(Step(next(self._indices), primitive, params, list(operands), list(results), **fields))
        return self.steps[-1]

    def _operands(self, operands: Sequence[Operand], dtype: str = "int32") -> list[Slot]:
        """`dtype` is the one that literals take."""
        return [self.slots[each] if isinstance(each, str) else _literal(each, dtype) for each in operands]

    def _outer(self, statement: Statement) -> list[Slot]:
        names = dict.fromkeys(name for body in statement.blocks for name in body.free_names())
        return [self.slots[name] for name in names if self.slots[name].stored is None]

    def _plain(self, statement: Statement, **settings: Any) -> Slot:
        form = FORMS[statement.form]
        if form.name in SOURCES:
            array, dtype = form.definition(Float64(), *statement.operands, **settings), settings["dtype"]
            if kind_of(dtype) not in form.kinds or not array.size or not np.array_equal(array.astype(dtype), array):
                raise ValueError(f"{dtype} cannot hold these numbers")
            return Slot(array.shape, np.dtype(dtype), array.astype(dtype))
        data = statement.operands[: form.data]
        dtypes = {self.slots[name].dtype.name for name in data if isinstance(name, str)}
        if len(dtypes) != 1 or kind_of(dtype := dtypes.pop()) not in form.kinds:
            raise ValueError("its data must be arrays of one dtype that it takes")
        selectors = self._operands(statement.operands[len(data) :])
        if any(kind_of(slot.dtype.name) != form.selectors for slot in selectors):
            raise ValueError("an index or a condition has the wrong dtype")
        dtype_of_result = form.result or settings.get("dtype") or settings.get("preferred_element_type") or dtype
        dtype_of_result = format_of(dtype).real_name if form.gives_reals else dtype_of_result
        kind_of(dtype_of_result)
        return self._step_of(form, [*self._operands(data, dtype), *selectors], settings, dtype_of_result)

    def _step_of(self, form: Form, operands: Sequence[Slot], settings: Mapping[str, Any], dtype: str) -> Slot:
        shapes = [slot.shape for slot in operands]
        rule = Rule(_apply, rounds=form.law not in (Law.MOVES, Law.ORDERS))
        step = self._add(form.name, operands, [], params={**settings, "form": form, "settings": settings}, rule=rule)
        form.check(*shapes, **settings)
        # A definition may leave out an operand that plays no part, as the base of a power of zero.
        shape = () if form.family else np.broadcast_shapes(*shapes)
        trial = [np.zeros(each if form.family else (1,) * len(each), np.int8) for each in shapes]
        with np.errstate(all="ignore"):
            shape = np.broadcast_shapes(shape, computed(Float64(), step, trial).shape)
        afford(*shape)
        if 0 in shape:
            raise ValueError("its result is empty")
        step.results = [_slot(shape, dtype)]
        step.operation = _operation(form, step)
        return step.results[0]

    def _moved(self, slot: Slot, source: int, destination: int) -> Slot:
        axes = np.moveaxis(np.empty(range(len(slot.shape))), source, destination).shape
        return self._step_of(FORMS["transpose"], [slot], {"axes": axes}, slot.dtype.name)

    def _cond(self, statement: Statement) -> Slot:
        (condition,), outer = self._operands(statement.operands), self._outer(statement)
        if condition.shape or condition.dtype != bool:
            raise ValueError("the condition must be one boolean")
        if_true, if_false = (self.block(body, [], outer) for body in statement.blocks)
        (first,), (second,) = if_true.outputs, if_false.outputs
        _require_alike(first, second)
        result = _slot(first.shape, first.dtype)
        self._add("cond", [condition, *outer], [result], blocks=[if_false, if_true])
        return result

    def _scan(self, statement: Statement, stacked: bool = False, reverse: bool = False, unroll: int = 1) -> Slot:
        """The result is the last carry, or with `stacked` the carry that went into each turn."""
        (body,), (first, rows), outer = statement.blocks, self._operands(statement.operands), self._outer(statement)
        carry = _slot(first.shape, first.dtype)
        block = self.block(body, [carry, _rows_of(rows)], outer)
        _require_alike(carry, *block.outputs)
        results = [replace(carry)]
        if stacked:
            afford(rows.shape[0], *carry.shape)
            block.outputs.append(carry)
            results.append(_slot((rows.shape[0], *carry.shape), carry.dtype))
        params = {"length": rows.shape[0], "reverse": reverse}
        self._add("scan", [*outer, first, rows], results, params=params, blocks=[block])
        return results[-1]

    def _vmap(self, statement: Statement, in_axes: int = 0, out_axes: int = 0) -> Slot:
        """A scan with no carry, and so one example at a time. Further operands are mapped over their first axis."""
        (body,), (first, *others), outer = statement.blocks, self._operands(statement.operands), self._outer(statement)
        mapped = [self._moved(first, in_axes, 0), *others]
        (length,) = {slot.shape[0] for slot in mapped}
        block = self.block(body, list(map(_rows_of, mapped)), outer)
        (row,) = block.outputs
        afford(length, *row.shape)
        result = _slot((length, *row.shape), row.dtype)
        self._add("scan", [*outer, *mapped], [result], params={"length": length, "reverse": False}, blocks=[block])
        return self._moved(result, 0, out_axes)

    def _while(self, statement: Statement, *, start: int, step: int, test: str) -> Slot:
        """The body takes the carry and a counter, which goes from `start` toward the second operand."""
        (body,), (first, limit), outer = statement.blocks, self._operands(statement.operands), self._outer(statement)
        _, comparison, sign = TESTS[test]
        if limit.shape or limit.dtype != "int32" or type(start) is not int or type(step) is not int or step * sign < 1:
            raise ValueError("the counter must move toward one int32")
        state = [_slot(first.shape, first.dtype), _slot((), "int32")]
        advance = Statement("next", "add", (body.parameters[1], float(step)))
        turn = self.block(Body(body.parameters, (*body.steps, advance), (*body.results, "next")), state, outer)
        _require_alike(state[0], turn.outputs[0])
        compare = Statement("goes on", comparison, ("counter", "limit"))
        goes_on = self.block(
            Body(("limit", "carry", "counter"), (compare,), ("goes on",)), [_slot((), "int32"), *state]
        )
        results, params = list(map(replace, state)), {"cond_nconsts": 1, "body_nconsts": len(outer)}
        operands = [limit, *outer, first, _literal(start, "int32")]
        self._add("while", operands, results, params=params, blocks=[goes_on, turn])
        return results[0]


_CONTROL: dict[str, Callable[..., Slot]] = {
    "cond": _Lowering._cond,
    "scan": _Lowering._scan,
    "while": _Lowering._while,
    "vmap": _Lowering._vmap,
}


def lowered(body: Body, specs: Sequence[Spec]) -> tuple[Graph, dict[str, Spec]]:
    """The graph of a body whose parameters have these types, and the type of each name in it."""
    if not all(kind_of(spec.dtype) and all(spec.shape) for spec in specs):
        raise ValueError("a composed program takes no empty input")
    lowering = _Lowering()
    block = lowering.block(body, [_slot(spec.shape, spec.dtype) for spec in specs])
    return Graph(block), {name: Spec(slot.shape, slot.dtype.name) for name, slot in lowering.slots.items()}
