"""Evaluate a function with random noise in place of its rounding errors.

The spread of a few noisy evaluations shows how far rounding can carry each output element. An error that is made in
one step then loosens only the elements that depend on that step, and by as much as they depend on it.

Noise is always a factor, 1 + amplitude * g, with g of mean 0 and variance 1. A restart repeats the same g, so the
differences of a noisy function are its noisy derivative.

For `(x + 1) - x` at x = 1e8 in float32, each step gets an amplitude of 8 roundoffs, or 4.8e-7. That moves the sum by
about 48, and the subtraction hands all of it on. So rounding as written explains an error of 48 in a result of 1.

A `NoiseModel` says which steps get noise, and how much. A `Noise` is one random sample of it, which plugs into an
arithmetic through the hooks of `Summation`.
"""

import math
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field, replace
from functools import reduce

import numpy as np

from fuzzer.oracle.arithmetic import Arithmetic, Summation
from fuzzer.oracle.deferred import PERIOD, Deferred
from fuzzer.oracle.literals import is_short_decimal
from fuzzer.oracle.numbers import Num, to_hardware
from fuzzer.oracle.operations import Operation, Rounding
from fuzzer.verdict import thresholds
from fuzzer.verdict.sums import order_factor, sampled_terms
from strategies.formats import FORMATS, Array, FloatFormat, format_of

EVERY_STEP = frozenset(Rounding) - {Rounding.NONE}
SUMS = frozenset({Rounding.CONTRACTION, Rounding.SUM})
LINEAR_ALGEBRA = frozenset(
    {Rounding.SUBSTITUTION, Rounding.CHOLESKY, Rounding.ELIMINATION, Rounding.FACTORISATION, Rounding.FOURIER}
)
CASTS = frozenset({Rounding.NARROWING, Rounding.WIDENING})
_FLOAT32 = FORMATS["float32"]
# Differences cannot look at the terms of a derivative's own sums, so these are taken to be in a poor order.
_UNSEEN_ORDER = 3.0
# Shorter sums and arrays cannot gather enough roundings of one sign to matter.
_SHORT = 32
_MANY = 4096
# That of a uniform distribution with variance 1.
_UNIFORM_WIDTH = math.sqrt(12)


@dataclass(frozen=True, eq=False)
class NoiseModel:
    """Where noise goes in, and how much: `allowance(format)` is the amplitude for one rounding to that format.

    `format` is that of the sums outside any traced step, as those of a catalogued op are. With `as_written`, noise
    follows the dtypes closely: underflow, 16-bit accumulators, and roundings that fall alike. Without it, that is
    left out, since it is either the formula's fault or, for an estimate's own error, beside the point.
    """

    allowance: Callable[[FloatFormat], float]
    steps: Collection[Rounding]
    format: FloatFormat
    as_written: bool = False
    # The amplitude for one unit of a sum's error, if it is not the allowance.
    sums: Callable[[FloatFormat], float] | None = None
    # The amplitude for literals, and whether short decimals such as 0.999 get it too.
    literals: Callable[[FloatFormat], float] | None = None
    moves_decimals: bool = False
    # A compiler may compute a value again for each use, and fuse one of those products with a sum. So t - max(t) is 0
    # only to within a rounding of t (JAX FAQ, "jit changes the exact numerics of outputs").
    recomputes: bool = False
    # For the error of hardware floats themselves: their own underflow and overflow are noise too.
    is_doubt: bool = False
    is_differenced: bool = False
    # A sum of one term is exact. With this it stands for the product and the quotient of a weighted mean.
    rounds_lone_terms: bool = False
    # Whether a sum's noise follows the order of its terms. Without, it is a lower bound, which a stack can share.
    sees_order: bool = True
    # The order factor of each sum, which is the same in every sample.
    factors: dict[tuple[int, tuple[int, ...]], Num] = field(default_factory=dict)


class Noise(Summation):
    """One sample of a noise model, at `share` of its amplitudes. `acted` says whether any step has got noise.

    Rounding can make two numbers equal, which continuous noise never does. A sample that `makes_ties` does it for them.
    """

    is_noise = True

    def __init__(self, model: NoiseModel, seed: int, share: Num, *, makes_ties: bool = False) -> None:
        self._model, self._seed, self._share = model, seed, share
        self._makes_ties = makes_ties and model.as_written
        self._operation: Operation | None = None
        self.acted = False
        self.restart()

    def restart(self) -> None:
        self._rng, self._sums = np.random.default_rng(self._seed), 0

    def _draw(self, like: Num, m: Arithmetic) -> Array:
        self.acted = True
        if np.size(like) > _MANY and not m.is_complex(like):
            # A byte is random enough, and ten times as quick to draw as a float.
            draws = self._rng.bit_generator.random_raw(like.size // 8 + 1).view(np.int8)[: like.size]
            return np.asarray((draws.reshape(like.shape) + np.float32(0.5)) * np.float32(_UNIFORM_WIDTH / 256))
        real = (self._rng.random(np.shape(like)) - 0.5) * _UNIFORM_WIDTH
        return np.asarray(
            real + 1j * (self._rng.random(np.shape(like)) - 0.5) * _UNIFORM_WIDTH if m.is_complex(like) else real
        )

    def _added(self, m: Arithmetic, x: Num, size: Num, amplitude: Num) -> Num:
        """x, with noise relative to `size`. An infinity stays as it is."""
        change = size * m.numbers(self._draw(x, m) * amplitude) * self._share
        return x + m.where(m.isfinite(change), change, 0)

    def _scaled(self, m: Arithmetic, x: Num, amplitude: Num) -> Num:
        """x, with noise relative to its own size."""
        if m.is_complex(x):
            return self._added(m, x, x, amplitude)
        factors = m.numbers(self._draw(x, m)) * (m.numbers(amplitude) * self._share)
        factors += 1
        return x * factors

    def literals(self, m: Arithmetic, stored: Sequence[Array]) -> list[Num] | None:
        amplitude = self._model.literals
        if amplitude is None:
            return None

        def moved(x: Array) -> Num:
            loaded, size = m.load_for_graph(x), amplitude(format_of(x.dtype))
            if isinstance(loaded, Deferred):
                return replace(loaded, moves=self._draw(np.empty(PERIOD), m) * (size * self._share))
            return self._scaled(m, loaded, size * (self._model.moves_decimals or ~is_short_decimal(x)))

        return list(map(moved, stored))

    # --- Sums ---

    def _accumulator(self, count: Num) -> tuple[FloatFormat, Num] | None:
        """The format that the current sum rounds to, and how many of its roundings count. None if it gets no noise."""
        operation, model = self._operation, self._model
        if operation is None:
            operation = Operation(Rounding.CONTRACTION, model.format)
        if operation.rounding not in SUMS or operation.rounding not in model.steps or operation.format is None:
            return None
        if operation.format.bits >= 32:
            return operation.format, count
        if model.as_written and operation.rounding is Rounding.SUM:
            return operation.format, np.minimum(count, thresholds.NARROW_SUM_TERMS)
        return _FLOAT32, count

    def _sum_amplitude(self, count: Num, length: int, terms: Callable[[], Array], *, each_row: bool = True) -> Num:
        """The amplitude for a sum of `count` nonzero terms among `length`, or None if it gets no noise.

        It grows as the root of the number of additions, and adding a zero rounds nothing. `terms` is called only if
        their order needs a look.
        """
        model, self._sums = self._model, self._sums + 1
        if (accumulator := self._accumulator(count)) is None:
            return None
        fmt, roundings = accumulator
        factor: Num = _UNSEEN_ORDER if model.is_differenced else 1.0
        if length > _SHORT and fmt.bits >= 32 and model.sees_order and not (model.is_doubt or model.is_differenced):
            key = (self._sums, np.shape(count))
            if key not in model.factors:
                rows = terms()
                found = order_factor(to_hardware(rows.ravel()).reshape(rows.shape), fmt)
                model.factors[key] = found if each_row else np.max(found, initial=1)
            factor = model.factors[key]
        additions = np.maximum(roundings - 1, model.rounds_lone_terms)
        return (model.sums or model.allowance)(fmt) * np.sqrt(additions) * factor

    def sum(self, m: Arithmetic, terms: Array, count: int) -> Num:
        amplitude = self._sum_amplitude(np.count_nonzero(terms, axis=-1), terms.shape[-1], lambda: terms)
        if amplitude is None:
            return super().sum(m, terms, count)
        total = super().sum(m, self._scaled(m, terms, np.expand_dims(amplitude, -1)), count)
        return self._scaled(m, total, amplitude)

    def cumsum(self, m: Arithmetic, terms: Array) -> Array:
        whole = self._sum_amplitude(np.full(terms.shape[:-1], terms.shape[-1]), terms.shape[-1], lambda: terms)
        plain = np.cumsum(terms, axis=-1)
        if whole is None or not terms.size:
            return plain
        # The k-th partial sum has k terms, so its share of the noise grows with the root of k.
        amplitudes = np.expand_dims(whole, -1) * np.sqrt(np.arange(terms.shape[-1]) / max(terms.shape[-1] - 1, 1))
        walk = np.cumsum(self._added(m, terms * 0, terms, 1.0), axis=-1) * m.numbers(amplitudes)
        return np.asarray(self._scaled(m, plain + m.where(m.isfinite(walk), walk, 0), amplitudes))

    def matmul(self, m: Arithmetic, a: Array, b: Array) -> Num:
        counts = np.minimum(np.count_nonzero(a, axis=-1, keepdims=True), _most_nonzero(b))
        amplitude = self._sum_amplitude(counts, a.shape[-1], lambda: sampled_terms(a, b), each_row=False)
        if amplitude is None:
            return m.matrix_product(a, b)
        return self._scaled(m, m.matrix_product(self._scaled(m, a, amplitude), b), amplitude)

    # --- The steps of a traced function ---

    def step(
        self, m: Arithmetic, operation: Operation, operands: Sequence[Array], compute: Callable[..., list[Array]]
    ) -> Sequence[Num]:
        if operation.equates and self._makes_ties:
            return compute(*self._tied(operation.equates, *operands))
        fmt, is_noisy = operation.format, operation.rounding in self._model.steps
        amplitude = self._model.allowance(fmt) * _weight(operation, fmt) if fmt and is_noisy else 0.0
        if operation.rounding in SUMS and fmt and _adds_counts(operands, fmt):
            operation, amplitude = Operation(Rounding.NONE), 0.0
        outer, self._operation = self._operation, operation
        try:
            results = compute(*(self._operands(m, operation, operands, amplitude) if amplitude else operands))
        finally:
            self._operation = outer
        if not amplitude or (operation.rounding in SUMS and not (self._model.as_written or self._model.is_doubt)):
            return results
        if self._model.is_doubt and operation.keeps_nonzero:
            results = [_back_in_range(y, operands) for y in results]
        if operation.hidden_terms and self._model.as_written:
            results = [self._added(m, y, operation.hidden_terms(*operands), amplitude) for y in results]
        if operation.adds and self._model.recomputes:
            results = [self._added(m, y, np.minimum(*map(abs, operands)), amplitude) for y in results]
        noisy = [y if _is_discrete(y) else self._result(m, operation, y, amplitude) for y in results]
        if fmt and np.count_nonzero(is_exact := self._is_exact(operation, fmt, operands, results[0])):
            return [np.where(is_exact, results[0], noisy[0])]
        return noisy

    def _tied(self, fmt: FloatFormat, x: Array, y: Array) -> tuple[Array, Array]:
        """The operands of an equality, made equal where they are within the noise and either has to be rounded."""
        a, b = (to_hardware(np.ravel(each)).reshape(np.shape(each)) for each in (x, y))
        is_rounded = (fmt.round(a).astype(a.dtype) != a) | (fmt.round(b).astype(b.dtype) != b)
        is_near = abs(a - b) < 2 * self._model.allowance(fmt) * self._share * np.minimum(abs(a), abs(b))
        return x, np.where(is_rounded & is_near, x, y)

    def _is_exact(self, operation: Operation, fmt: FloatFormat, operands: Sequence[Array], y: Array) -> Array | bool:
        """A mask of the results that this step does not round, such as 3 * 4.

        Code relies on exact arithmetic on counts when it asks whether a number is whole.
        """
        if y.dtype.kind != "f":
            return False
        if operation.rounding is Rounding.NARROWING and self._model.as_written:
            return np.asarray(fmt.round(y).astype(y.dtype) == y)
        if operation.rounding is not Rounding.ONCE or not np.count_nonzero(is_whole := y == np.rint(y)):
            return False
        is_whole = is_whole & (abs(y) * fmt.unit_roundoff <= 1)
        wholes = (x == np.rint(x) for x in operands if x.dtype.kind in "fc")
        return np.asarray(reduce(np.logical_and, wholes, is_whole))

    def _operands(
        self, m: Arithmetic, operation: Operation, operands: Sequence[Array], amplitude: float
    ) -> list[Array]:
        """The operands with the step's backward error: its computed result is exact for operands like these."""
        rounding = operation.rounding

        def moved(x: Array) -> Num:
            if rounding in (Rounding.ELEMENTARY, Rounding.COMPOUND, Rounding.SPECIAL):
                # A whole number may be a count, as an exponent is, and the function may have no value beside it.
                is_count = len(operands) > 1 and np.asarray(m.real(x) % 1 == 0)
                # Reducing an argument costs one rounding. A special function also loses digits near its roots.
                own = (
                    self._model.allowance(operation.format)
                    if operation.format and rounding is Rounding.COMPOUND
                    else amplitude
                )
                return self._scaled(m, x, own * ~np.asarray(is_count))
            if rounding is Rounding.SUBSTITUTION:
                return self._scaled(m, x, amplitude * max(x.shape[-2:], default=1) ** 0.25)
            if rounding is Rounding.CHOLESKY:
                roots = m.sqrt(abs(np.diagonal(x, 0, -2, -1)))
                return self._added(m, x, roots[..., :, None] * roots[..., None, :], amplitude * x.shape[-1] ** 0.25)
            if rounding in (Rounding.ELIMINATION, Rounding.FACTORISATION):
                return self._added(m, x, _normwise(m, x, 2), amplitude)
            return x

        return [x if _is_discrete(x) or not x.size else np.asarray(moved(x)) for x in operands]

    def _result(self, m: Arithmetic, operation: Operation, y: Array, amplitude: float) -> Num:
        """One result of a step, with its forward error."""
        fmt, model = operation.format, self._model
        assert fmt is not None
        if operation.rounding in (Rounding.FACTORISATION, Rounding.FOURIER) and y.size:
            sizes = _normwise(m, y, operation.terms)
            # An orthogonal factor errs by as much in a small entry as in a large one. A triangle's zeros stay.
            return self._added(m, y, sizes if operation.rounding is Rounding.FOURIER else sizes * (y != 0), amplitude)
        is_hardware = y.dtype.kind == "f"
        if operation.rounding is Rounding.WIDENING and model.as_written:
            return y
        if model.is_doubt or not is_hardware:
            return self._scaled(m, y, amplitude)
        if fmt.bits < 32 and y.size > _SHORT:
            y = y + _shared_error(y, fmt) * m.numbers(amplitude / 2 * self._share * self._draw(0.0, m))
        if model.as_written and np.count_nonzero(is_tiny := (abs(y) < fmt.smallest_normal) & (y != 0)):
            # All of a subnormal may be lost, or where they are kept, half of the last place.
            lost = abs(y) if fmt.bits >= 32 or fmt.name == "bfloat16" else np.minimum(abs(y), fmt.smallest_subnormal)
            y = self._added(m, y, np.where(is_tiny, lost, 0), thresholds.BIAS_MARGIN)
        return self._scaled(m, y, amplitude)


def _is_discrete(x: Array) -> bool:
    return x.dtype.kind in "biuV"


def _most_nonzero(b: Array) -> int:
    """In any column of a stack of matrices. If the first is full, the rest need no look."""
    is_full = b.size and np.all(b[(0,) * (b.ndim - 2)][:, 0])
    return int(b.shape[-2] if is_full else np.count_nonzero(b, axis=-2).max(initial=0))


def _adds_counts(operands: Sequence[Array], fmt: FloatFormat) -> bool:
    """Whether all the terms are whole, and too few and small for any partial sum to round."""
    floats = [x for x in operands if not _is_discrete(x) and x.size]
    if not all(x.dtype.kind == "f" and x.flat[0] % 1 == 0 for x in floats) or any(np.any(x % 1) for x in floats):
        return False
    return bool(math.prod(1 + np.sum(abs(x)) for x in floats) * fmt.unit_roundoff <= 1)


def _weight(operation: Operation, fmt: FloatFormat) -> float:
    """How many roundings the step is worth."""
    if operation.rounding is Rounding.PRODUCT:
        # A tree of equal factors makes the same rounding in each branch, so those add up in full.
        return math.sqrt(max(operation.terms, 1)) + operation.terms / thresholds.BIAS_MARGIN
    if fmt.bits < 32:
        return 1.0
    weight = thresholds.STEP_WEIGHTS.get(operation.rounding, 1.0)
    return weight * thresholds.COMPLEX_WEIGHT if fmt.is_complex else weight


def _normwise(m: Arithmetic, x: Array, axes: int) -> Num:
    """The hypot of each entry and the RMS over the last axes."""
    last = tuple(range(max(x.ndim - axes, 0), x.ndim))
    largest = m.max(abs(x), last, keepdims=True)
    shares = abs(x / m.where(largest == 0, 1, largest)) ** 2
    return largest * m.sqrt(shares + np.sum(shares, axis=last, keepdims=True) / math.prod(x.shape[k] for k in last))


def _shared_error(y: Array, fmt: FloatFormat) -> Array:
    """The part of the rounding errors that a later sum cannot average away, in units of one roundoff's effect.

    Equal numbers round alike, and a narrow format has few different ones. So this has the sign of the true error.
    Its size lies between the true one and the largest possible, since the real operands are not quite these.
    """
    single = y.astype(np.float32)
    error, sizes = fmt.round(single).astype(np.float32) - single, abs(single)
    shares = np.sqrt(abs(error) / sizes / np.float32(fmt.unit_roundoff))
    return np.where(shares <= 2, np.copysign(shares * sizes, error), 0)


def _back_in_range(y: Array, operands: Sequence[Array]) -> Array:
    """A result that left the hardware's own range, at the end of it. If that changes an output, it is in doubt."""
    if y.dtype.kind != "f" or (y.all() and np.isfinite(y).all()):
        return y
    is_regular = np.all(np.broadcast_arrays(*(np.isfinite(x) & (x != 0) for x in operands)), axis=0)
    info = np.finfo(y.dtype)
    return np.where(is_regular, np.copysign(np.clip(abs(y), info.smallest_normal, info.max / 4), y), y)
