"""Which output elements depend on which inputs, found by giving those inputs other values.

An unusual input must excuse, or lower the severity of, only the elements that it reaches. In `cumsum([1, 2, inf])`,
putting an ordinary number in place of the inf changes only the last element, so an error in the first two is judged as
if the inf were not there. Where dependence cannot be found out, every element is taken to depend on the input.
"""

from collections.abc import Callable, Sequence

import numpy as np

from fuzzer.oracle.evaluation import QuickEvaluation
from fuzzer.oracle.numbers import OracleGaveUp
from fuzzer.oracle.references import Reference
from fuzzer.verdict.example import Example
from strategies.formats import Array, is_float

# From one float input to a mask of its elements.
Selector = Callable[[Array], Array]
# Relative. A derivative by differences has noise of its own.
_LEAST_CHANGE = 2.0**-24
# Inside the domain of nearly every op.
_ORDINARY_RANGE = (0.3, 0.9)


def _changes(reference: Reference, stored: Sequence[Array], others: Sequence[Array]) -> Array:
    """A mask of the elements that differ between the two sets of inputs, or are NaN at the stored ones."""
    before, after = (QuickEvaluation(reference, inputs).values for inputs in (stored, others))
    return np.asarray(~np.isclose(after, before, rtol=_LEAST_CHANGE, atol=0) | np.isnan(before))


def depends_on(example: Example, chosen: Selector) -> Array:
    """For each element, whether it changes when the chosen numbers are replaced by ordinary ones.

    A result that is not finite may have come from any input that the program touches, as 0 * inf does.
    """
    stored, count = example.stored, len(example.got)
    masks = [chosen(x) if is_float(x.dtype) else np.zeros(x.shape, bool) for x in stored]
    if not any(mask.any() for mask in masks):
        return np.zeros(count, bool)
    if count == 1 or example.spec.reference.lanewise or example.spec.is_normwise:
        return np.ones(count, bool)
    rng = np.random.default_rng(0)
    others = [
        np.where(mask, rng.uniform(*_ORDINARY_RANGE, x.shape).astype(x.dtype), x) if mask.any() else x
        for x, mask in zip(stored, masks, strict=True)
    ]
    try:
        depends, touches = _changes(example.spec.reference, stored, others), np.ones(count, bool)
        if example.written and not np.isfinite(example.got).all():
            touches = _changes(example.written.reference, stored, others)
    except OracleGaveUp:
        return np.ones(count, bool)
    return np.asarray(depends | (touches & ~np.isfinite(example.got)))
