"""The sets that values are drawn from."""

import math
from dataclasses import dataclass

import numpy as np
from hypothesis.errors import InvalidArgument

from strategies.formats import Array, FloatFormat, widen


@dataclass(frozen=True)
class Domain:
    """An interval of the reals, or the whole numbers in it. `open` leaves out both ends."""

    low: float = -math.inf
    high: float = math.inf
    open: bool = False
    whole: bool = False

    def __post_init__(self) -> None:
        if not self.low < self.high:
            raise InvalidArgument(f"a domain needs low < high, got {self.low} and {self.high}")

    def contains(self, values: Array) -> Array:
        inside = (values >= self.low) & (values <= self.high)
        if self.open:
            inside &= (values != self.low) & (values != self.high)
        return np.asarray(inside & (values == np.round(values)) if self.whole else inside)

    def fold(self, values: Array) -> Array:
        """Move values inside, so that their spread of magnitudes becomes a spread of distances to the ends."""
        size = np.abs(values)
        with np.errstate(all="ignore"):
            if math.isinf(self.high):
                moved = self.low + size if math.isfinite(self.low) else values
            elif math.isinf(self.low):
                moved = self.high - size
            elif self.whole:
                moved = self.low + np.nan_to_num(np.round(size) % (self.high - self.low + 1))
            else:
                gap = (self.high - self.low) * np.minimum(size, 1 / size) / 2
                moved = np.where(values > self.high, self.high - gap, self.low + gap)
                # A wide range beside zero, such as 0.001..1000, keeps the magnitudes that it has, as a half-line does.
                moved = np.where(self.contains(-values) & (self.high - self.low > 100), -values, moved)
            folded = np.where((values < self.low) | (values > self.high), moved, values)
        return np.round(folded) + 0.0 if self.whole else folded

    def store(self, values: Array, fmt: FloatFormat) -> Array:
        """Fold real values and round them. One that rounding pushed outside becomes a plain inner point."""
        if self == REALS and values.size and -fmt.max <= values.min() <= values.max() <= fmt.max:
            return fmt.round(values)
        folded = self.fold(values)
        # Folding adds an end of the domain, which must not make a finite value overflow.
        stored = widen(fmt.round(np.where(np.isfinite(values), np.clip(folded, -fmt.max, fmt.max), folded)))
        kept = self.contains(stored) | np.isnan(stored)
        return fmt.round(stored if kept.all() else np.where(kept, stored, self._stored_point(fmt)))

    def _stored_point(self, fmt: FloatFormat) -> float:
        """A coarse format may round the inner point itself onto an end, or past it."""
        beside_ends = [end * (1 + k * fmt.unit_roundoff) for end in (self.low, self.high) for k in (0, 2, -2)]
        for point in widen(fmt.round([self.inner_point, *beside_ends])):
            if np.isfinite(point) and self.contains(point):
                return float(point)
        raise InvalidArgument(f"found no {fmt.name} value in {self}; use a wider domain or dtype")

    @property
    def inner_point(self) -> float:
        """1 if it lies strictly inside, else a short number that does."""
        if self.low < 1 < self.high:
            return 1.0
        if math.isinf(self.low) or math.isinf(self.high):
            return math.floor(self.low) + 1.0 if math.isinf(self.high) else math.ceil(self.high) - 1.0
        middle = (self.low + self.high) / 2
        return float(math.floor(middle + 0.5)) if self.whole else middle


REALS = Domain()
POSITIVE = Domain(0.0, open=True)
NON_NEGATIVE = Domain(0.0)
PROBABILITY = Domain(0.0, 1.0)
COUNT = Domain(0.0, whole=True)
