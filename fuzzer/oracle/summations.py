"""Ways to watch a definition's sums and differences, and to change how they are taken.

Each is a set of hooks that an evaluation takes, as in `evaluation.at(inputs, None, RangeWatch(fmt))`. That one learns
that the float32 sum of [3e38, 3e38, -3e38] can overflow on the way, although its result is in range.
"""

import numpy as np

from fuzzer.oracle.arithmetic import Arithmetic, Summation
from fuzzer.oracle.numbers import Num
from strategies.formats import Array, FloatFormat


class RangeWatch(Summation):
    """Notes whether some order of adding or multiplying takes a partial result out of a format's range."""

    def __init__(self, fmt: FloatFormat) -> None:
        self._format = fmt
        self.overflows = False
        self.underflows = False
        self.product_underflows = False
        self.has_products = False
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
        self.has_products = True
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


class OneSided(Summation):
    """Takes differences on one `side` of the point, 1 or -1, which at a kink gives the slope of that side."""

    allows_sweeps = False

    def __init__(self, side: int) -> None:
        self.sides = (side, 0)
