"""Evaluate a definition on a whole stack of examples at NumPy's speed, though it was written for one.

Definitions already run on arrays of objects, since mpmath needs that. Here each object is a `Column`: the value that
one element has in every example. To sum 3 terms in each of 1,000 examples, the definition gets an array of 3 columns,
and its 2 additions are each of 1,000 floats. Reshaping and slicing just move the columns.

A definition may also branch on a value. If all the examples take the same way, nothing is lost. If not, the stack is
split between the two ways, a few times at most. What is left, such as a sort or a call into LAPACK, is evaluated one
example at a time. So the results never depend on the way that was taken, beyond the last bits of a float64.
"""

import operator
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from fuzzer.oracle.arithmetic import Arithmetic, Axis, Float64
from fuzzer.oracle.functions import Function
from fuzzer.oracle.numbers import Num
from fuzzer.oracle.references import Reference, Wanted
from strategies.formats import Array

# An operation on a column costs about as much as this many numbers in a definition that is run for one example.
_FEWEST_EXAMPLES, _MOST_ELEMENTS_FOR_EACH = 8, 8
_MOST_SPLITS = 3


class _Diverges(Exception):
    """The examples of this `mask` take another way than the rest."""

    def __init__(self, mask: Array) -> None:
        super().__init__()
        self.mask = mask


def _agreed(truths: Array) -> bool:
    if truths.all() or not truths.any():
        return bool(truths.all())
    raise _Diverges(truths)


def _values_of(x: Num) -> Num:
    return x.values if isinstance(x, Column) else x


def _arithmetic(function: Callable[[Num, Num], Num], *, reflected: bool = False) -> Callable[..., Num]:
    def method(self: "Column", other: Num) -> Num:
        if isinstance(other, np.ndarray):
            return NotImplemented
        other = _values_of(other)
        return Column(function(other, self.values) if reflected else function(self.values, other))

    return method


def _comparison(function: Callable[[Num, Num], Num]) -> Callable[..., Any]:
    def method(self: "Column", other: Num) -> Any:
        if isinstance(other, np.ndarray):
            return NotImplemented
        return np.bool_(_agreed(function(self.values, _values_of(other))))

    return method


class Column:
    """One number of every example. A constant has one value for all."""

    __slots__ = ("values",)

    def __init__(self, values: Num) -> None:
        self.values = values

    __add__ = __radd__ = _arithmetic(operator.add)
    __mul__ = __rmul__ = _arithmetic(operator.mul)
    __sub__, __rsub__ = _arithmetic(operator.sub), _arithmetic(operator.sub, reflected=True)
    __truediv__, __rtruediv__ = _arithmetic(operator.truediv), _arithmetic(operator.truediv, reflected=True)
    __pow__, __rpow__ = _arithmetic(operator.pow), _arithmetic(operator.pow, reflected=True)
    __lt__, __le__, __gt__, __ge__ = map(_comparison, (operator.lt, operator.le, operator.gt, operator.ge))
    __eq__, __ne__ = _comparison(operator.eq), _comparison(operator.ne)

    def __neg__(self) -> "Column":
        return Column(-self.values)

    def __abs__(self) -> "Column":
        return Column(abs(self.values))

    def __bool__(self) -> bool:
        return _agreed(self.values != 0)


def _as_columns(stacked: Array) -> Num:
    """From floats with the examples along the last axis."""
    *shape, count = stacked.shape
    return np.fromiter(map(Column, stacked.reshape(-1, count)), object).reshape(shape)[()]


class _OfColumns(Arithmetic):
    """`plain`, for `count` examples at once."""

    def __init__(self, plain: Float64, count: int) -> None:
        self._plain, self._count = plain, count
        self.summation, self.format = plain.summation, plain.format
        self.pi, self.inf, self.nan = map(Column, (plain.pi, plain.inf, plain.nan))

    def stacked(self, x: Num) -> Array:
        """The inverse of `_as_columns`."""
        columns = self.numbers(x)
        rows = [each.values if each.values.ndim else np.full(self._count, each.values) for each in columns.flat]
        return self._plain.numbers(rows).reshape(*columns.shape, self._count)

    def number(self, value: int | float | complex | str) -> Num:
        return value if isinstance(value, Column) else Column(self._plain.number(value))

    def numbers(self, values: Num) -> Array:
        return np.asarray(np.frompyfunc(self.number, 1, 1)(values), object)

    def _each(self, function: Callable[..., Num], args: Sequence[Num]) -> Num:
        def of_columns(*columns: Column) -> Column:
            return Column(np.asarray(function(*(each.values for each in columns)))[()])

        return np.frompyfunc(of_columns, len(args), 1)(*map(self.numbers, args))

    def apply(self, function: Function, *args: Num) -> Num:
        return self._each(lambda *values: self._plain.apply(function, *values), args)

    def elementwise(self, precise: Callable[..., Any], float64: Callable[..., Any], *args: Num) -> Num:
        return self._each(float64, args)

    def is_complex(self, x: Num) -> bool:
        return any(np.iscomplexobj(_values_of(each)) for each in np.ravel(x))

    def maximum(self, x: Num, y: Num) -> Num:
        return self._each(self._plain.maximum, (x, y))

    def minimum(self, x: Num, y: Num) -> Num:
        return self._each(self._plain.minimum, (x, y))

    def max(self, x: Num, axis: Axis = None, keepdims: bool = False) -> Num:
        return self.reduce(lambda last: _as_columns(self._plain.max(self.stacked(last), -2)), x, axis, keepdims)

    def step(self, x: Num, direction: Num, *, per_lane: bool) -> Num:
        sizes, lengths = (abs(self.stacked(each)).reshape(-1, self._count) for each in (x, direction))
        size = np.max(sizes, axis=0, where=np.isfinite(sizes) & (lengths != 0), initial=0)
        return Column(self._plain.step(size, lengths.max(0, initial=0), per_lane=True))

    def nudge(self, x: Num) -> Num:
        raise NotImplementedError("a stack has no sweeps")

    def matrix_product(self, a: Array, b: Array) -> Num:
        return self.numbers(a @ b)

    def lapack_solve(self, a: Array, b: Array) -> Array:
        matrices, sides = (np.moveaxis(self.stacked(x), -1, 0) for x in (a, b))
        try:
            return np.asarray(_as_columns(np.moveaxis(np.linalg.solve(matrices, sides), 0, -1)))
        except np.linalg.LinAlgError:
            _agreed(np.linalg.slogdet(matrices).sign == 0)
            raise


def _together(f: Reference, m: Float64, inputs: Sequence[Array]) -> list[Array]:
    def loaded(x: Array) -> Num:
        if x.dtype.kind in "fc":
            return _as_columns(x)
        # Masks and indices steer NumPy itself, so the examples must share them.
        _agreed((x == x[..., :1]).reshape(-1, x.shape[-1]).all(0))
        return x[..., 0][()]

    columns = _OfColumns(m, inputs[0].shape[-1])
    return list(map(columns.stacked, f(columns, list(map(loaded, inputs)))))


def _one_by_one(f: Reference, m: Float64, inputs: Sequence[Array]) -> list[Array]:
    results = [f(m, example) for example in zip(*(np.moveaxis(x, -1, 0) for x in inputs), strict=True)]
    return [np.moveaxis(np.array(output), 0, -1) for output in zip(*results, strict=True)]


def _evaluated(f: Reference, m: Float64, inputs: Sequence[Array], splits: int) -> list[Array]:
    count = inputs[0].shape[-1]
    if count < max(_FEWEST_EXAMPLES, sum(x.size for x in inputs) / count / _MOST_ELEMENTS_FOR_EACH):
        return _one_by_one(f, m, inputs)
    try:
        return _together(f, m, inputs)
    except _Diverges as parting:
        mask = parting.mask
    except (TypeError, AttributeError, ValueError, NotImplementedError):
        # The definition has handed its numbers to something that takes only floats.
        return _one_by_one(f, m, inputs)
    if not splits:
        return _one_by_one(f, m, inputs)
    parts = [_evaluated(f, m, [x[..., side] for x in inputs], splits - 1) for side in (mask, ~mask)]
    order = np.argsort(np.argsort(~mask, kind="stable"))
    return [np.concatenate(pair, axis=-1)[..., order] for pair in zip(*parts, strict=True)]


def over_stack(f: Reference) -> Reference:
    """`f` in hardware floats, for inputs and outputs that have one example after another along their last axis."""

    def evaluate(m: Arithmetic, inputs: Sequence[Num], _: Wanted) -> list[Num]:
        assert isinstance(m, Float64)
        return _evaluated(f, m, inputs, _MOST_SPLITS)

    return f if f.lanewise else replace(f, evaluate=evaluate, lanewise=True)
