"""Large inputs and constants, which are widened only when a step reads them, and dropped after the last that does.

A model's weights are most of its numbers. Held in float64, with a perturbed copy beside them, those of a bfloat16 model
would take eight times the model's own memory. So an evaluation keeps them as they are stored, and streams through them.

Perturbing them needs a random number for each, and drawing those would take longer than the model's products do. So a
large array gets `PERIOD` of them, over and over. That is a prime, so no row or column of a matrix meets one twice.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from strategies.formats import Array, is_float

PERIOD = 262_139


def is_large(stored: Array) -> bool:
    return stored.size > PERIOD and is_float(stored.dtype) and stored.dtype.kind != "c"


@dataclass(frozen=True, eq=False)
class Deferred(np.lib.mixins.NDArrayOperatorsMixin):
    """`stored` in this wider `dtype`. NumPy's functions and operators take it for that array, and make it afresh.

    Each number x becomes x + |x| * move, with the `moves` repeated along the flat array. A zero counts as `zeros_by`.
    """

    stored: Array
    dtype: Any
    moves: Array | None = None
    zeros_by: float = 0.0

    @property
    def shape(self) -> tuple[int, ...]:
        return self.stored.shape

    @property
    def size(self) -> int:
        return self.stored.size

    def __getitem__(self, index: Any) -> Any:
        return np.asarray(self)[index]

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **options: Any) -> Any:
        return getattr(ufunc, method)(*(np.asarray(x) if x is self else x for x in inputs), **options)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        if self.moves is None:
            return self.stored.astype(dtype or self.dtype)
        flat, result = self.stored.reshape(-1), np.empty(self.size, dtype or self.dtype)
        for start in range(0, self.size, PERIOD):
            part = result[start : start + PERIOD]
            part[:] = flat[start : start + PERIOD]
            change = abs(part)
            if self.zeros_by:
                change[change == 0] = self.zeros_by
            change *= self.moves[: len(part)]
            # An infinity stays as it is.
            part += change if np.isfinite(change.sum()) else np.where(np.isfinite(change), change, 0)
        return result.reshape(self.shape)
