"""Linear recurrences z[k] = A[k] z[k - 1] + b[k], in some sqrt(n) calls of NumPy and not n.

The steps are cut into blocks, which advance side by side. A first pass from zero finds what each block adds, and the
products of its matrices carry that to the start of the next. A second pass then begins from the true starts.
"""

import math
from functools import cached_property

import numpy as np

from strategies.formats import Array


def applied(matrices: Array, vectors: Array) -> Array:
    return np.asarray(np.einsum("...ij,...j->...i", matrices, vectors))


class Recurrence:
    """`matrices` has the shape (n, d, d). The first is never used, since z[0] = b[0]."""

    def __init__(self, matrices: Array) -> None:
        self.matrices, self._length = matrices, math.isqrt(len(matrices)) + 1
        self._blocks = self._side_by_side(matrices)

    def _side_by_side(self, x: Array) -> Array:
        """With the place in a block first, and then the block."""
        padded = np.concatenate([x, np.zeros((-len(x) % self._length, *x.shape[1:]), x.dtype)])
        return padded.reshape(-1, self._length, *x.shape[1:]).swapaxes(0, 1)

    @cached_property
    def _products(self) -> Array:
        product = self._blocks[0]
        for matrices in self._blocks[1:]:
            product = matrices @ product
        return np.asarray(product)

    @property
    def stays_in_range(self) -> bool:
        """A chaotic one does not."""
        return bool(np.isfinite(self._products).all())

    def _advanced(self, starts: Array, terms: Array) -> Array:
        states, z = np.empty_like(terms), starts
        for k, matrices in enumerate(self._blocks):
            states[k] = z = applied(matrices, z) + terms[k]
        return states

    def solve(self, b: Array) -> Array:
        """z, for b of the shape (n, d)."""
        terms = self._side_by_side(b)
        starts = np.zeros_like(terms[0])
        added = self._advanced(starts, terms)[-1]
        for block in range(1, len(starts)):
            starts[block] = self._products[block - 1] @ starts[block - 1] + added[block - 1]
        return self._advanced(starts, terms).swapaxes(0, 1).reshape(-1, b.shape[1])[: len(b)]

    def solve_transposed(self, b: Array) -> Array:
        """z[k] = A[k + 1]^T z[k + 1] + b[k]."""
        return Recurrence(np.roll(self.matrices[::-1].mT, 1, axis=0)).solve(b[::-1])[::-1]
