"""Which output elements depend on which inputs, found by giving those inputs other values."""

from collections.abc import Callable

import numpy as np

from fuzzer.oracle.evaluation import QuickEvaluation
from fuzzer.oracle.numbers import OracleGaveUp
from fuzzer.verdict.example import Example
from strategies.formats import Array, is_float

# From one float input to a mask of its elements.
Selector = Callable[[Array], Array]


def depends_on(example: Example, chosen: Selector) -> Array:
    """For each element, whether it changes when the chosen numbers are replaced by ordinary ones."""
    stored, count = example.stored, len(example.got)
    masks = [chosen(x) if is_float(x.dtype) else np.zeros(x.shape, bool) for x in stored]
    if not any(mask.any() for mask in masks):
        return np.zeros(count, bool)
    if count == 1 or example.spec.reference.lanewise or example.spec.is_normwise:
        return np.ones(count, bool)
    rng = np.random.default_rng(0)
    others = [
        np.where(mask, rng.uniform(0.3, 0.9, x.shape).astype(x.dtype), x) if mask.any() else x
        for x, mask in zip(stored, masks, strict=True)
    ]
    try:
        before, after = (QuickEvaluation(example.spec.reference, inputs).values for inputs in (stored, others))
    except OracleGaveUp:
        return np.ones(count, bool)
    # A derivative by differences has noise of its own.
    return np.asarray(~np.isclose(after, before, rtol=2.0**-24, atol=0, equal_nan=True) | np.isnan(before))
