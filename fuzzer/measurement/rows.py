"""One line of an error table, and the arithmetic that fills it."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from fuzzer.sweeping.positions import ulp_at
from strategies.formats import Array, FloatFormat


@dataclass(frozen=True)
class Errors:
    """Relative errors leave out the elements whose exact value is 0, and are None if all of them are."""

    mean_abs: float
    max_abs: float
    mean_rel: float | None
    max_rel: float | None
    mean_ulp: float
    max_ulp: float


@dataclass(frozen=True)
class Row:
    """One target in one setting. With f exact, x as drawn and r that rounded into the dtype:

    `op` is got - f(r), `input_rounding` is f(r) - f(x), and `total` is got - f(x). They cover `values` finite
    results, and are None if there are none. `nonfinite` is the share of results that are inf or NaN, and
    `avoidable_nonfinite` the share that are so although f(r) fits in the dtype. `problem` says why none was measured.
    """

    target: str
    dtype: str
    size: dict[str, int]
    transform: str
    backend: str
    op: Errors | None = None
    input_rounding: Errors | None = None
    total: Errors | None = None
    values: int = 0
    nonfinite: float | None = None
    avoidable_nonfinite: float | None = None
    result_dtype: str | None = None
    reference: str | None = None
    rank: int | None = None
    breaks: str | None = None
    problem: str | None = None

    @property
    def size_text(self) -> str:
        return size_text(self.size)

    @property
    def setting(self) -> tuple[str, str, str, str]:
        """Equal for rivals that had the same inputs and ran in the same way."""
        return self.dtype, self.size_text, self.transform, self.backend


def size_text(size: dict[str, int]) -> str:
    return " ".join(f"{name}={side}" for name, side in size.items())


class Spacing:
    """The formats of a flat row of outputs."""

    def __init__(self, formats: Sequence[FloatFormat], lengths: Sequence[int]) -> None:
        self.formats = formats
        self.largest = np.repeat([fmt.max for fmt in formats], lengths)
        self._boundaries = np.cumsum(lengths)[:-1]

    def ulp(self, exact: Array) -> Array:
        """One ulp at each value. The last axis runs along the row."""
        outputs = np.split(exact, self._boundaries, axis=-1)
        return np.concatenate(list(map(ulp_at, outputs, self.formats)), axis=-1)


def _mean(values: Array) -> float:
    # Dividing first keeps the sum of huge errors in range.
    return float(np.sum(values / values.size))


def errors_of(difference: Array, exact: Array, spacing: Spacing, counted: Array) -> Errors | None:
    if not counted.any():
        return None
    absolute, sizes = abs(difference)[counted], abs(exact)[counted]
    ulps, relative = absolute / spacing.ulp(exact)[counted], absolute[sizes > 0] / sizes[sizes > 0]
    return Errors(
        _mean(absolute),
        float(absolute.max()),
        _mean(relative) if relative.size else None,
        float(relative.max()) if relative.size else None,
        _mean(ulps),
        float(ulps.max()),
    )


def printable(text: str) -> str:
    """Names and messages come from users' code, and must not move the cursor or start a line."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)
