"""The interface that definitions are written over, and its two implementations.

A definition takes an arithmetic `m` and numbers or NumPy arrays of them. It uses `+ - * /`, integer powers,
`abs` and comparisons directly, NumPy to move data, and `m` for everything else. The same lines then run in
vectorised float64 and in mpmath, whose arrays have the object dtype. Nothing raises at a pole or outside a
domain: the result is inf or NaN.

    def mean_exp(m, x):
        return m.sum(m.exp(x)) / x.size

Sums, products, differences and the steps of a traced function all pass through the arithmetic's `Summation`. By
replacing that, the judge adds noise to a definition or watches its partial results, without the definition knowing.
"""

import copy
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache, partial
from typing import Any, Self

import flint
import numpy as np

from fuzzer.oracle.deferred import Deferred, is_large
from fuzzer.oracle.functions import FUNCTIONS, Function, from_ball, to_ball
from fuzzer.oracle.numbers import Num, OracleGaveUp, is_complex, is_negative, mp, to_mp
from fuzzer.oracle.operations import Operation
from strategies.formats import FORMATS, Array, is_float, widen

Axis = int | tuple[int, ...] | None

# Whether NumPy's long double is wider than float64 here, as it is on x86.
HAS_EXTENDED = np.finfo(np.longdouble).nmant > 60
_MOST_WITHOUT_MEMORY = 1000
# Of an entry's size, or of 1 if that is more.
_LONGEST_MOVE = 1 / 4


class Summation:
    """Hooks into an evaluation: its sums, products, finite differences, literals and traced steps.

    This class changes nothing. Subclasses perturb or measure; see `summations` and `fuzzer.verdict.noise`.
    """

    allows_sweeps = True
    # All that it does is add random numbers to what steps give.
    is_noise = False
    # The two points of a difference, in steps from the stored one.
    sides = (1, -1)

    def literals(self, m: "Arithmetic", stored: Sequence[Array]) -> list[Num] | None:
        """Other values for a traced function's rounded constants."""
        return None

    def step(
        self, m: "Arithmetic", operation: Operation, operands: Sequence[Array], compute: Callable[..., list[Array]]
    ) -> Sequence[Num]:
        """The results of one step of a traced function, which `compute(*operands)` gives exactly."""
        return compute(*operands)

    def steering(self, m: "Arithmetic", rehearse: Callable[["Arithmetic"], object]) -> None:
        """An adaptive loop is about to run. `rehearse` runs it beforehand, in any arithmetic."""

    def iterating(self, m: "Arithmetic") -> "Arithmetic":
        """The arithmetic for an iterative linear solver."""
        return m

    def restart(self) -> None:
        """A definition is about to be evaluated from its start."""

    def sum(self, m: "Arithmetic", terms: Array, count: int) -> Num:
        """Add along the last axis, which holds `count` terms that matter."""
        return np.sum(terms, axis=-1, initial=m.number(0))

    def cumsum(self, m: "Arithmetic", terms: Array) -> Array:
        return np.cumsum(terms, axis=-1)

    def matmul(self, m: "Arithmetic", a: Array, b: Array) -> Num:
        return m.matrix_product(a, b)

    def factors(self, m: "Arithmetic", factors: Array) -> None:
        """These are about to be multiplied along the last axis."""

    def slope(self, m: "Arithmetic", ahead: Num, behind: Num, step: Num, x: Num, direction: Num) -> Num:
        """The derivative at x along a direction, from the values at the two `sides`."""
        return (ahead - behind) / ((self.sides[0] - self.sides[1]) * step)


class Held:
    """The values of every `stop_gradient`, noted in order at the stored point and handed back beside it."""

    def __init__(self) -> None:
        self._values: list[Num] = []
        self._next: Iterator[Num] | None = None

    @property
    def is_noting(self) -> bool:
        return self._next is None

    def rewind(self) -> None:
        self._next = iter(self._values)

    def __call__(self, value: Num) -> Num:
        if self._next is None:
            self._values.append(value)
            return value
        held = next(self._next, None)
        if held is None or np.shape(held) != np.shape(value):
            raise OracleGaveUp("control flow changes at this point, so a stop_gradient cannot be held fixed")
        return held


class Arithmetic(ABC):
    """The numbers and functions that a definition computes with. `m.exp` and its like come from `FUNCTIONS`."""

    summation = Summation()
    held: Held | None = None
    # Whether a derivative may come from a sweep, where the reference has one, rather than from differences.
    sweeps = True
    # The operands' format, for a definition whose documented cutoff depends on it.
    format = FORMATS["float64"]
    pi: Num
    inf: Num
    nan: Num

    @abstractmethod
    def number(self, value: int | float | complex | str) -> Num:
        """A constant. Give a decimal as text, so that it is not rounded to float64 first."""

    @abstractmethod
    def numbers(self, values: Num) -> Array:
        """An array of this arithmetic's numbers, from floats, integers or booleans."""

    @abstractmethod
    def apply(self, function: Function, *args: Num) -> Num:
        """A scalar function, element by element, with broadcasting."""

    @abstractmethod
    def elementwise(self, precise: Callable[..., Any], float64: Callable[..., Any], *args: Num) -> Num:
        """Whichever of two plain functions suits this arithmetic, element by element."""

    @abstractmethod
    def is_complex(self, x: Num) -> bool: ...

    @abstractmethod
    def step(self, x: Num, direction: Num, *, per_lane: bool) -> Num:
        """The multiple of `direction` by which to move `x` when differencing."""

    def distrusts(self, x: Num, step: Num, direction: Num) -> bool:
        """Whether this arithmetic is one that estimates errors, and differences over this move say nothing."""
        return False

    @abstractmethod
    def nudge(self, x: Num) -> Num:
        """A move in no special direction, just large enough to leave a tie or a zero."""

    @abstractmethod
    def matrix_product(self, a: Array, b: Array) -> Num: ...

    def lapack_solve(self, a: Array, b: Array) -> Array:
        """x with a x = b, for two matrices of hardware floats. Raises LinAlgError if `a` is singular."""
        return np.asarray(np.linalg.solve(a, b))

    def __getattr__(self, name: str) -> Callable[..., Num]:
        if name not in FUNCTIONS:
            raise AttributeError(f"the arithmetic has no function {name!r}")
        return partial(self.apply, FUNCTIONS[name])

    def summing(self, summation: Summation) -> Self:
        """A copy of this arithmetic with other hooks."""
        other = copy.copy(self)
        other.summation = summation
        return other

    def hold(self, value: Num) -> Num:
        """`stop_gradient`: the value, except that differences see it as a constant."""
        return value if self.held is None else self.held(value)

    def load(self, stored: Array) -> Num:
        """A stored input, exactly. Masks and integers stay as they are."""
        return (self.numbers(widen(stored)) if is_float(stored.dtype) else stored)[()]

    def load_for_graph(self, stored: Array) -> Num:
        """As `load`, but a large array may be `Deferred`, which a graph takes and an op's definition may not."""
        return self.load(stored)

    def zeros(self, shape: int | Sequence[int]) -> Array:
        return self.numbers(np.zeros(shape))

    def eye(self, rows: int, columns: int | None = None) -> Array:
        return self.numbers(np.eye(rows, columns))

    def real(self, x: Num) -> Num:
        return self.elementwise(lambda z: z.real, np.real, x)

    def imag(self, x: Num) -> Num:
        return self.elementwise(lambda z: z.imag, np.imag, x)

    def conj(self, x: Num) -> Num:
        return self.elementwise(lambda z: z.conjugate(), np.conj, x)

    def abs2(self, x: Num) -> Num:
        """The squared modulus, as a real number."""
        return self.real(x) ** 2 + self.imag(x) ** 2 if self.is_complex(x) else x * x

    def _test(self, precise: Callable[[Num], bool], float64: Callable[[Num], Any], x: Num) -> Num:
        return np.asarray(self.elementwise(precise, float64, x), bool)[()]

    def isnan(self, x: Num) -> Num:
        return self._test(mp.isnan, np.isnan, x)

    def isinf(self, x: Num) -> Num:
        return self._test(mp.isinf, np.isinf, x)

    def isfinite(self, x: Num) -> Num:
        return self._test(mp.isfinite, np.isfinite, x)

    def signbit(self, x: Num) -> Num:
        """True for negative numbers and for a stored -0.0."""
        return self._test(is_negative, np.signbit, x)

    def where(self, condition: Num, if_true: Num, if_false: Num) -> Num:
        """Select elementwise. A branch given as a lambda is evaluated only if some element takes it."""

        def taken(branch: Num) -> Array:
            return self.numbers(branch() if callable(branch) else branch)

        if np.ndim(condition) == 0:
            other = if_false if condition else if_true
            chosen = taken(if_true if condition else if_false)
            if not callable(other) and np.ndim(other):
                chosen = np.broadcast_arrays(chosen, other)[0]
            return chosen[()]
        return np.where(condition, taken(if_true), taken(if_false))

    def maximum(self, x: Num, y: Num) -> Num:
        """NaN if either is."""
        return self.where(np.logical_or(x >= y, self.isnan(x)), x, y)

    def minimum(self, x: Num, y: Num) -> Num:
        return self.where(np.logical_or(x <= y, self.isnan(x)), x, y)

    def reduce(self, last: Callable[[Array], Num], x: Num, axis: Axis, keepdims: bool = False) -> Num:
        """Apply a reduction of the last axis to any axes."""
        x = self.numbers(x)
        axes = tuple(range(x.ndim)) if axis is None else np.lib.array_utils.normalize_axis_tuple(axis, x.ndim)
        kept = [side for index, side in enumerate(x.shape) if index not in axes]
        moved = np.moveaxis(x, axes, range(len(kept), x.ndim))
        result = last(moved.reshape(*kept, math.prod(moved.shape[len(kept) :])))
        return np.expand_dims(np.asarray(result), axes)[()] if keepdims else result

    def sum(self, x: Num, axis: Axis = None, keepdims: bool = False) -> Num:
        """Use this and never NumPy's sum: it is how the bound learns that any order is allowed."""
        return self.reduce(lambda terms: self.summation.sum(self, terms, terms.shape[-1]), x, axis, keepdims)

    def prod(self, x: Num, axis: Axis = None, keepdims: bool = False) -> Num:
        def last(factors: Array) -> Num:
            self.summation.factors(self, factors)
            return np.prod(factors, axis=-1, initial=self.number(1))

        return self.reduce(last, x, axis, keepdims)

    def max(self, x: Num, axis: Axis = None, keepdims: bool = False) -> Num:
        """NaN if any is, and -inf of nothing."""

        def last(values: Array) -> Num:
            return self.where(self.isnan(values).any(-1), self.nan, np.max(values, -1, initial=-self.inf))

        return self.reduce(last, x, axis, keepdims)

    def min(self, x: Num, axis: Axis = None, keepdims: bool = False) -> Num:
        return -self.max(-x, axis, keepdims)

    def cumsum(self, x: Num, axis: int) -> Array:
        return np.moveaxis(self.summation.cumsum(self, np.moveaxis(self.numbers(x), axis, -1)), -1, axis)

    def cumprod(self, x: Num, axis: int) -> Array:
        self.summation.factors(self, np.moveaxis(self.numbers(x), axis, -1))
        return np.cumprod(self.numbers(x), axis=axis)

    def matmul(self, a: Num, b: Num) -> Num:
        """As NumPy's `@`, which definitions must not use, for the reason given at `sum`."""
        a, b = self.numbers(a), self.numbers(b)
        if not a.ndim or not b.ndim or a.shape[-1] != b.shape[-min(2, b.ndim)]:
            raise ValueError(f"shapes {a.shape} and {b.shape} do not fit a matrix product")
        product = self.summation.matmul(self, a[None] if a.ndim == 1 else a, b[:, None] if b.ndim == 1 else b)
        return np.squeeze(product, (-2,) * (a.ndim == 1) + (-1,) * (b.ndim == 1))[()]


class Float64(Arithmetic):
    """Quick and approximate. `relative` scales the differencing step to the input. `extended` uses long doubles.

    `coarse` takes a longer step or nudge, whose result shows how far the usual one can be trusted.
    """

    def __init__(self, order: int = 0, *, relative: bool = True, extended: bool = False, coarse: bool = False) -> None:
        self._is_coarse = coarse
        # Balances the truncation and the rounding of a central difference.
        self._step = 2.0 ** -(53 // (order + 2)) * (4 if coarse else 1)
        self._nudge = 2.0 ** (-52 if extended else -42) * (4 if coarse else 1)
        self._relative, self._extended = relative, extended
        self._real: Any = np.longdouble if extended else np.float64
        self._complex: Any = np.clongdouble if extended else np.complex128
        self.pi, self.inf, self.nan = map(self.number, ("3.14159265358979323846264338327950288", "inf", "nan"))

    def number(self, value: int | float | complex | str) -> Num:
        return self._complex(value) if isinstance(value, complex) else self._real(value)

    def numbers(self, values: Num) -> Array:
        values = np.asarray(values)
        return np.asarray(values, self._complex if values.dtype.kind == "c" else self._real)

    def load_for_graph(self, stored: Array) -> Num:
        return Deferred(stored, self._real) if is_large(stored) else self.load(stored)

    def apply(self, function: Function, *args: Num) -> Num:
        if function.float64 is None:
            return np.full(np.broadcast_shapes(*map(np.shape, args)), self.nan)[()]
        result = function.float64(*(self.numbers(x)[()] for x in args))
        if self._extended and np.asarray(result).dtype in (np.float64, np.complex128):
            raise OracleGaveUp("this function has no form in extended precision")
        return result

    def elementwise(self, precise: Callable[..., Any], float64: Callable[..., Any], *args: Num) -> Num:
        return float64(*args)

    def is_complex(self, x: Num) -> bool:
        return x.dtype.kind == "c" if type(x) is np.ndarray else bool(np.iscomplexobj(x))

    def step(self, x: Num, direction: Num, *, per_lane: bool) -> Num:
        length, size = np.abs(direction), np.where(np.isfinite(x), np.abs(x), 0)
        if not per_lane:
            length, size = np.max(length, initial=0), np.max(size, where=length != 0, initial=0)
        scale = np.where(size > 0, size, 1) if self._relative else 1
        # A power of two moves a stored input without rounding.
        return np.exp2(np.floor(np.log2(self._step * scale / np.where(length > 0, length, 1))))

    def distrusts(self, x: Num, step: Num, direction: Num) -> bool:
        # One step serves a whole array, and is sized for its largest entry. It may carry a small one far past a
        # sigmoid's bend, where a longer step gives no slope either and so shows no error.
        return self._is_coarse and bool(np.any(np.abs(step * direction) > _LONGEST_MOVE * np.maximum(np.abs(x), 1)))

    def nudge(self, x: Num) -> Num:
        sizes = np.where(np.isfinite(x), np.abs(x), 0)
        scale = np.where(sizes > 0, sizes, min(np.max(sizes, initial=0) or 1, 1))
        return scale * self._nudge * _generic_direction(np.shape(x), self.is_complex(x))

    def matrix_product(self, a: Array, b: Array) -> Num:
        return a @ b


class Precise(Arithmetic):
    """mpmath at the context's precision. With `arb`, scalar functions come from Arb where it has them."""

    def __init__(self, step: Num = None, *, arb: bool = False, sweeps: bool = False) -> None:
        self.pi, self.inf, self.nan = +mp.pi, mp.inf, mp.nan
        self._step = step
        self._arb, self.sweeps = arb, sweeps
        self._remembering: dict[Function, Callable[..., Num]] = {}

    def number(self, value: int | float | complex | str) -> Num:
        return mp.convert(value)

    def numbers(self, values: Num) -> Array:
        if isinstance(values, np.ndarray) and values.dtype == np.float64 and values.size > _MOST_WITHOUT_MEMORY:
            # A long array from a narrow format has few distinct values. Their bits keep the two zeros apart.
            bits, places = np.unique(values.ravel().view(np.uint64), return_inverse=True)
            with np.errstate(invalid="ignore"):
                return np.asarray(_TO_MP(bits.view(np.float64))[places].reshape(values.shape))
        with np.errstate(invalid="ignore"):
            return np.asarray(_TO_MP(values) if isinstance(values, np.ndarray | list) else to_mp(values), object)

    def apply(self, function: Function, *args: Num) -> Num:
        scalar = function.in_arb if self._arb else function.in_mpmath
        if len(args) == 1 and np.size(args[0]) > _MOST_WITHOUT_MEMORY:
            # The two sides of a difference in one element share all the others.
            scalar = self._remembering.setdefault(function, lru_cache(None, typed=True)(scalar))
        return self._map(scalar, args)

    def elementwise(self, precise: Callable[..., Any], float64: Callable[..., Any], *args: Num) -> Num:
        return self._map(lambda *numbers: precise(*map(to_mp, numbers)), args)

    @staticmethod
    def _map(function: Callable[..., Any], args: Sequence[Num]) -> Num:
        if any(isinstance(x, np.ndarray) for x in args):
            return np.frompyfunc(function, len(args), 1)(*args)
        return function(*args)

    def is_complex(self, x: Num) -> bool:
        return any(map(is_complex, x.flat)) if isinstance(x, np.ndarray) else is_complex(x)

    def step(self, x: Num, direction: Num, *, per_lane: bool) -> Num:
        lengths = [mp.mag(t) for t in np.ravel(direction) if t and mp.isfinite(t)]
        return mp.ldexp(self._step, -max(lengths, default=0))

    def nudge(self, x: Num) -> Num:
        return self.numbers(_generic_direction(np.shape(x), self.is_complex(x))) * self._step

    def matrix_product(self, a: Array, b: Array) -> Num:
        batch = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
        a, b = (np.broadcast_to(x, batch + x.shape[-2:]) for x in (a, b))
        product = np.empty((*batch, a.shape[-2], b.shape[-1]), object)
        for index in np.ndindex(batch):
            product[index] = self._one_product(a[index], b[index])
        return product

    def _one_product(self, a: Array, b: Array) -> Array:
        (rows, inner), columns = a.shape, b.shape[1]
        if min(rows, columns) > 4 and inner and self.isfinite(a).all() and self.isfinite(b).all():
            return self.through_arb(lambda left, right: left * right, a, b)
        entries = [mp.fdot(row, column) for row in a for column in b.T]
        return np.array(entries, object).reshape(rows, columns)

    def through_arb(self, function: Callable[..., Any], *matrices: Array) -> Array:
        """Run a function of python-flint matrices, which is some 100 times faster than mpmath's."""
        kind = flint.acb_mat if any(map(self.is_complex, matrices)) else flint.arb_mat
        with flint.ctx.workprec(mp.prec):
            result = function(*(kind(*matrix.shape, [to_ball(x) for x in matrix.flat]) for matrix in matrices))
            entries = [from_ball(ball) for ball in result.entries()]
        return np.array(entries, object).reshape(result.nrows(), result.ncols())


_TO_MP = np.frompyfunc(to_mp, 1, 1)


@lru_cache(maxsize=8)
def _generic_direction(shape: tuple[int, ...], is_complex: bool) -> Array:
    real, imaginary = np.random.default_rng(0).uniform(0.5, 1, (2, *shape))
    signs = np.random.default_rng(1).choice((-1, 1), shape)
    return np.asarray(signs * (real + 1j * imaginary if is_complex else real))
