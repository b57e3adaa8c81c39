"""Pass in hardware floats what is clearly right, so that mpmath sees only the rest. The screen never fails anything.

An element passes here if its error, and the doubt of the value that it is compared with, fit within both of its
tolerances together. Many small examples go through together, as lanes, at NumPy's speed.
"""

import numpy as np

from fuzzer.verdict import thresholds
from fuzzer.verdict.batch import Batch
from fuzzer.verdict.example import Example
from fuzzer.verdict.tolerances import Tolerances
from fuzzer.verdict.verdicts import LEFT_OUT, PASS
from strategies.formats import Array

# Lanes are screened in blocks that stay in the processor's cache, and yet are worth a call of NumPy for each number.
_BLOCK, _LEAST_BLOCK, _FEW_NUMBERS = 16384, 2048, 8
# Past so many computed numbers, even a thorough judge stops at a tolerance that covers the errors.
_MOST_FOR_FULL_TOLERANCES = 20_000
# In float64.
_LARGEST_EXACT_INTEGER = 2.0**53


def is_proven(example: Example) -> Array:
    """A mask of the elements whose reference value in hardware floats can be believed, to within its doubt.

    A zero or an infinity from an op's definition proves nothing: it may have been lost just as JAX's was. A traced
    function's doubt shows whether it was. A normwise bound does not ask whether a zero is exactly zero.
    """
    values, spec = example.values, example.spec
    is_known = np.isfinite(values) & np.isfinite(example.doubt)
    if spec.particulars.undefined is not None:
        # No step has overflowed on the way to it, so an infinity was only moved there.
        is_known |= np.isinf(values) & (example.got == values)
    if spec.traced is None and not example.needs_equality:
        is_known &= example.magnitudes(values) > 0
    # An int64 has more digits than a float.
    return np.asarray(
        is_known & ~(example.discrete & (abs(values) >= _LARGEST_EXACT_INTEGER)) if spec.discrete.any() else is_known
    )


def screen(example: Example, tolerances: Tolerances, *, perturbing: bool = True) -> None:
    """Mark the elements that clearly pass. Without `perturbing`, the tolerance is only the result's own rounding."""
    batch, spec, errors = example.batch, example.spec, example.errors
    proven = is_proven(example) & example.laid_out(spec.compared)
    if spec.particulars.undefined is not None:
        proven &= ~spec.particulars.undefined
    demand = np.where(proven & np.isfinite(errors), errors + example.doubt, 0)
    if not example.has_lanes and not example.needs_equality:
        # What has no right digit cannot pass here, so no tolerance is worked out for its sake.
        sizes = np.where(proven, abs(example.values), 0)
        proven &= (sizes == 0) | (errors <= thresholds.NO_DIGIT * sizes.max(initial=0))
        demand = np.where(proven, demand, 0)
    if example.needs_equality:
        shares = step_shares = np.where(proven & (example.got == example.values) & (example.doubt == 0), 0.0, np.inf)
    else:
        most = np.inf if perturbing else 0
        is_thorough = batch.effort.thorough and spec.cost * batch.count <= _MOST_FOR_FULL_TOLERANCES
        wanted = np.where(demand > 0, np.inf, 0) if is_thorough else demand / thresholds.TYPICAL_SHARE
        tolerance = steps = tolerances.steps.covering(wanted, most)
        if spec.traced:
            wanted = np.where(demand <= steps, demand if example.spec.is_large else wanted, 0)
            tolerance = np.minimum(steps, tolerances.inputs.covering(wanted, most))
        passed = proven & np.isfinite(errors) & (demand <= tolerance)
        known = np.maximum(errors - example.doubt, 0)
        shares = np.where(passed, np.where(known > 0, known / tolerance, 0), np.inf)
        step_shares = np.where(known > 0, known / steps, 0)
        if example.has_lanes and example.rounds_nothing.any():
            is_off = np.tile(example.rounds_nothing, len(spec.compared)) & (example.got != example.values)
            shares = np.where(is_off, np.inf, shares)
    _record(example, shares, step_shares)


def _record(example: Example, shares: Array, step_shares: Array) -> None:
    """Write these passes into the verdicts. Where an earlier look passed a lane with more room, that stands."""
    verdicts, rows = example.batch.verdicts, example.rows
    if example.has_lanes and isinstance(rows, np.ndarray) and len(rows) and rows[-1] - rows[0] == len(rows) - 1:
        rows = slice(rows[0], rows[-1] + 1)  # type: ignore[assignment]
    shares, had_passed = example.as_rows(shares), verdicts.ranks[rows] == PASS
    is_better = ~had_passed | (shares < verdicts.shares[rows])
    for array, new in (
        (verdicts.exact, example.as_rows(example.values)),
        (verdicts.errors, example.as_rows(example.errors)),
        (verdicts.shares, shares),
        (verdicts.step_shares, example.as_rows(step_shares)),
    ):
        array[rows] = np.where(is_better, new, array[rows]) if had_passed.any() else new
    verdicts.ranks[rows] = np.where(had_passed | (shares < np.inf), PASS, verdicts.ranks[rows])


def screen_lanes(batch: Batch, lanes: Array) -> None:
    """Screen these examples together, first with the tolerance of the result's own rounding alone.

    Perturbing the inputs costs more, so only the lanes that need it get it.
    """
    verdicts, is_differenced = batch.verdicts, batch.spec.order > batch.spec.reference.swept_orders
    block = max(_BLOCK // batch.spec.cost, _LEAST_BLOCK) if batch.spec.cost > _FEW_NUMBERS else _BLOCK

    def screen_blocks(chosen: Array, *, perturbing: bool, relative: bool = True) -> Array:
        """Returns those that another look may help."""
        for start in range(0, len(chosen), block):
            example = Example.in_hardware(batch, chosen[start : start + block], relative=relative)
            screen(example, Tolerances(example), perturbing=perturbing and example.has_spare_bits)
        exact = verdicts.exact[chosen]
        may_help = (exact != batch.got[chosen]) & (is_differenced | np.isfinite(exact)) & np.isfinite(batch.got[chosen])
        is_near = (verdicts.shares[chosen] > thresholds.TYPICAL_SHARE) & batch.spec.compared
        return np.asarray(chosen[(is_near & may_help).any(1)])

    near = screen_blocks(lanes, perturbing=False)
    if batch.spec.bits <= 32 or not is_differenced:
        near = screen_blocks(near, perturbing=True)
        if is_differenced:
            # A step relative to the input suits log near 0, and an absolute one suits exp there.
            screen_blocks(near, perturbing=True, relative=False)


def withdraw_without_digits(batch: Batch) -> None:
    """A pass with no right digit is for mpmath to look at. That takes each leaf's RMS, so it comes after all blocks."""
    verdicts = batch.verdicts
    sizes = abs(verdicts.exact)
    lacking = (verdicts.ranks == PASS) & (verdicts.errors > thresholds.NO_DIGIT * sizes) & (sizes > 0)
    if lacking.any():
        verdicts.ranks[lacking & batch.lacks_digits(verdicts.errors, sizes, lambda along_row: along_row)] = LEFT_OUT
