"""Hypothesis strategies for numerical tests. They need NumPy, and neither JAX nor the fuzzer."""

from strategies.conditioning import (
    conditioning_levels,
    ill_conditioned_dots,
    ill_conditioned_sums,
    max_level,
    offset_vectors,
)
from strategies.constrained import constrained_arrays, ordered_arrays
from strategies.constraints import CONSTRAINTS
from strategies.domains import COUNT, NON_NEGATIVE, POSITIVE, PROBABILITY, REALS, Domain
from strategies.formats import (
    COMPLEX_DTYPES,
    FLOAT8_DTYPES,
    FORMATS,
    REAL_DTYPES,
    FloatFormat,
    dtypes,
    format_of,
)
from strategies.layouts import BatchLayout, batch_layouts
from strategies.matrices import SPECTRA, STRUCTURES, matrices
from strategies.shapes import broadcast_shapes, broadcastable_to, shapes, sides
from strategies.values import FAMILIES, FINITE_FAMILIES, ORDINARY_FAMILIES, Recipe, arrays, recipes

__all__ = [
    "COMPLEX_DTYPES",
    "CONSTRAINTS",
    "COUNT",
    "FAMILIES",
    "FINITE_FAMILIES",
    "FLOAT8_DTYPES",
    "FORMATS",
    "NON_NEGATIVE",
    "ORDINARY_FAMILIES",
    "POSITIVE",
    "PROBABILITY",
    "REALS",
    "REAL_DTYPES",
    "SPECTRA",
    "STRUCTURES",
    "BatchLayout",
    "Domain",
    "FloatFormat",
    "Recipe",
    "arrays",
    "batch_layouts",
    "broadcast_shapes",
    "broadcastable_to",
    "conditioning_levels",
    "constrained_arrays",
    "dtypes",
    "format_of",
    "ill_conditioned_dots",
    "ill_conditioned_sums",
    "matrices",
    "max_level",
    "offset_vectors",
    "ordered_arrays",
    "recipes",
    "shapes",
    "sides",
]
