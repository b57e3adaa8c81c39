"""Ways to watch a definition's sums, from which the bounds learn what the order of summation may cost."""

from collections.abc import Callable, Sequence
from typing import Any, Literal

import numpy as np

from fuzzer.oracle.arithmetic import Arithmetic, Summation
from fuzzer.oracle.numbers import Num
from strategies.formats import Array, FloatFormat

Law = Literal["cauchy", "signs", "normal"]


class _Seeded(Summation):
    """A restart repeats the same noise, so that differences of a noisy function are the noisy derivative."""

    def __init__(self, seed: int, law: Law = "cauchy") -> None:
        self._seed, self._law, self._calls = seed, law, 0

    def restart(self) -> None:
        self._calls = 0

    def _disturb(self, m: Arithmetic, terms: Array, size: Num) -> Array:
        self._calls += 1
        rng, shape = np.random.default_rng((self._seed, self._calls)), np.shape(terms)
        if self._law == "signs":
            noise = 2.0 * rng.integers(2, size=shape, dtype=np.int8) - 1
        else:
            noise = rng.standard_cauchy(shape) if self._law == "cauchy" else rng.standard_normal(shape)
        return np.asarray(terms * (1 + m.numbers(noise * size)))


class Noisy(_Seeded):
    """Scales each of a sum's n nonzero terms by 1 + n * size * noise, and constants by 1 + literals * noise.

    The Cauchy law is stable under sums of magnitudes, so the median change of any output, over seeds, is the
    first-order effect of an error of n * size * sum|terms| in every sum. Random signs give a lower bound on it.
    """

    def __init__(self, seed: int, size: float, literals: float = 0, law: Law = "cauchy") -> None:
        super().__init__(seed, law)
        self._size, self._literals = size, literals

    def literals(self, m: Arithmetic, stored: Sequence[Array]) -> list[Num] | None:
        return [self._disturb(m, m.load(x), self._literals) for x in stored] if self._literals else None

    def sum(self, m: Arithmetic, terms: Array, count: int) -> Num:
        # Adding a zero rounds nothing.
        counts = np.count_nonzero(terms, axis=-1, keepdims=True)
        return super().sum(m, self._disturb(m, terms, counts * self._size), count)

    def cumsum(self, m: Arithmetic, terms: Array) -> Array:
        # The k-th partial sum has k terms, so its share of the noise grows with k.
        plain, noisy = np.cumsum(terms, axis=-1), np.cumsum(self._disturb(m, terms, self._size), axis=-1)
        return np.asarray(plain + (noisy - plain) * np.arange(1, terms.shape[-1] + 1))

    def matmul(self, m: Arithmetic, a: Array, b: Array) -> Num:
        counts = np.minimum(np.count_nonzero(a, axis=-1, keepdims=True), np.count_nonzero(b, axis=-2).max(initial=0))
        return m.matrix_product(self._disturb(m, a, counts * self._size), b)


class Jittery(_Seeded):
    """Multiplies every intermediate of a traced function, and every term of a sum, by 1 + size * noise."""

    def __init__(self, seed: int, size: float) -> None:
        super().__init__(seed)
        self._size = size

    def observer(self, m: Arithmetic) -> Callable[..., Any]:
        def jittered(_step: Any, _operands: Any, results: Sequence[Array]) -> list[Array]:
            return [y if y.dtype.kind in "biu" else self._disturb(m, y, self._size) for y in map(np.asarray, results)]

        return jittered

    def sum(self, m: Arithmetic, terms: Array, count: int) -> Num:
        return super().sum(m, self._disturb(m, terms, self._size), count)


class RangeWatch(Summation):
    """Notes whether some order of adding or multiplying takes a partial result out of a format's range."""

    def __init__(self, fmt: FloatFormat) -> None:
        self._format = fmt
        self.overflows = False
        self.underflows = False
        self.product_underflows = False
        # A partial result that was flushed may yet be multiplied by this much.
        self.gain: Num = 1
        # The function that is being differentiated has itself left the range.
        self.primal_overflows = False

    def _watch(self, m: Arithmetic, largest: Num) -> None:
        # Within a rounding of the largest float counts too.
        self.overflows |= bool(np.any(largest * (1 + 4 * self._format.unit_roundoff) > self._format.max))

    def _watch_terms(self, m: Arithmetic, terms: Array) -> None:
        for part in (m.real(terms), m.imag(terms)):
            for sign in (1, -1):
                self._watch(m, np.sum(m.maximum(sign * part, 0), axis=-1))
        self.underflows |= bool(np.any((terms != 0) & (abs(terms) < self._format.smallest_normal)))

    def sum(self, m: Arithmetic, terms: Array, count: int) -> Num:
        self._watch_terms(m, terms)
        return super().sum(m, terms, count)

    def cumsum(self, m: Arithmetic, terms: Array) -> Array:
        self._watch_terms(m, terms)
        return super().cumsum(m, terms)

    def matmul(self, m: Arithmetic, a: Array, b: Array) -> Num:
        self._watch(m, m.matrix_product(abs(a), abs(b)))
        if a.size and b.size:
            least_a, least_b = (m.where(x != 0, abs(x), m.inf) for x in (a, b))
            least = m.min(least_a, -2) * m.min(least_b, -1)
            self.underflows |= bool(np.any(least < self._format.smallest_normal))
        return super().matmul(m, a, b)

    def factors(self, m: Arithmetic, factors: Array) -> None:
        sizes = m.where(factors != 0, abs(factors), 1)
        self._watch(m, np.prod(m.maximum(sizes, 1), axis=-1))
        least = np.prod(m.minimum(sizes, 1), axis=-1)
        self.product_underflows |= bool(np.any(least < self._format.smallest_normal))
        self.underflows |= self.product_underflows

    def slope(self, m: Arithmetic, ahead: Num, behind: Num, step: Num, x: Num, direction: Num) -> Num:
        self.primal_overflows |= bool(np.any((abs(ahead) > self._format.max) & m.isfinite(ahead)))
        return super().slope(m, ahead, behind, step, x, direction)


class Magnitudes(Summation):
    """Makes a derivative the size of its terms, |f| |direction| / |x|, whether or not they cancel."""

    allows_sweeps = False

    def __init__(self, *, by_gaps: bool = False) -> None:
        self._by_gaps, self._vanishes = by_gaps, False

    def slope(self, m: Arithmetic, ahead: Num, behind: Num, step: Num, x: Num, direction: Num) -> Num:
        if self._by_gaps and np.ndim(x) and (self._vanishes or not np.any(ahead)):
            # The function is itself a difference of equal terms, as x - logsumexp([x]) is, so they move as x does.
            self._vanishes = True
            return m.zeros(np.shape(ahead)) + (m.max(abs(ahead)) or 1) * m.max(abs(direction))
        # A function may turn on the scale of its least input, or, if it ignores a shift of all, of their gaps.
        gaps = np.diff(np.sort([m.number(0), *m.real(np.ravel(x))])) if self._by_gaps else np.zeros(0)
        size = min([m.max(abs(x)), *gaps[gaps > 0]])
        return m.zeros(np.shape(ahead)) + m.max(abs(ahead)) * m.max(abs(direction)) / (size or 1)


class Sequential(Summation):
    """Adds left to right in a given precision: the least accurate order that honest code uses. Float64 only."""

    def __init__(self, *, single: bool) -> None:
        self._real, self._complex = ("float32", "complex64") if single else ("float64", "complex128")

    def _narrow(self, x: Array) -> Array:
        return x.astype(self._complex if x.dtype.kind == "c" else self._real)

    def cumsum(self, m: Arithmetic, terms: Array) -> Array:
        return m.numbers(np.cumsum(self._narrow(terms), axis=-1))

    def sum(self, m: Arithmetic, terms: Array, count: int) -> Num:
        return self.cumsum(m, terms)[..., -1][()] if terms.shape[-1] else super().sum(m, terms, count)

    def matmul(self, m: Arithmetic, a: Array, b: Array) -> Num:
        a, b = self._narrow(a), self._narrow(b)
        total = a[..., :0] @ b[..., :0, :]
        for k in range(a.shape[-1]):
            total += a[..., :, k, None] * b[..., None, k, :]
        return m.numbers(total)


class Lengths(Summation):
    """Adds up the lengths of the sums, one after another."""

    total = 0

    def sum(self, m: Arithmetic, terms: Array, count: int) -> Num:
        self.total += count
        return super().sum(m, terms, count)

    def cumsum(self, m: Arithmetic, terms: Array) -> Array:
        self.total += terms.shape[-1]
        return super().cumsum(m, terms)

    def matmul(self, m: Arithmetic, a: Array, b: Array) -> Num:
        self.total += a.shape[-1]
        return super().matmul(m, a, b)
