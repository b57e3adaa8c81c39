"""Judge the RMS error of each leaf, which shows a fault that is slight in each of many elements.

A tolerance must cover the worst of a million healthy errors, so a typical one is far below it. If 100 different
elements each use half of their tolerance A, every one passes alone, but together they fail: from 32 elements on, the
RMS may use only a quarter.
"""

import numpy as np

from fuzzer.model import Kind, Severity, Verdict
from fuzzer.oracle.numbers import to_mp
from fuzzer.verdict import thresholds
from fuzzer.verdict.batch import Batch
from fuzzer.verdict.example import Example
from fuzzer.verdict.failures import second_opinion
from fuzzer.verdict.neighbourhood import noisy_changes, noisy_values, tipping
from fuzzer.verdict.severity import is_extreme
from fuzzer.verdict.tolerances import Tolerances
from fuzzer.verdict.verdicts import PASS, Failure, Question
from strategies.formats import Array, is_float

_SHOWN = 6
# The noisy runs that show tipped comparisons are made for so many examples at most.
_MOST_RERUN = 32
# Past so many computed numbers, only the worst element gets a second opinion.
_CHEAP_TO_CONFIRM = 1024


def _rms(values: Array) -> float:
    return float(np.sqrt(np.mean(values**2))) if values.size else 0.0


def typical_limit(count: int) -> float:
    """The share of the tolerance that the RMS of so many different errors may use: 1 for one, and then less."""
    return float(thresholds.TYPICAL_SHARE ** min(np.log(count) / np.log(thresholds.TYPICAL_COUNT), 1))


def counted_shares(batch: Batch, leaf: Array) -> Array:
    """A leaf's errors over A's tolerances, with NaN where an element does not count, as an exact zero does not."""
    verdicts, spec = batch.verdicts, batch.spec
    shares = verdicts.step_shares[:, leaf]
    is_counted = (verdicts.exact[:, leaf] != 0) & (spec.compared & ~spec.discrete)[leaf] & (shares <= spec.margin())
    is_exempt = (verdicts.ranks[:, leaf] > PASS) & (verdicts.ranks[:, leaf] != Verdict.FAIL.rank)
    return np.where(is_counted & ~is_exempt, shares, np.nan)


def judge_typical_errors(batch: Batch, leaf: Array) -> None:
    """Add a failure if the RMS error of these elements, over all the examples, is too large."""
    spec, verdicts = batch.spec, batch.verdicts
    if not np.any(verdicts.step_shares[:, leaf] > thresholds.TYPICAL_SHARE):
        return
    shares = counted_shares(batch, leaf)
    is_counted = ~np.isnan(shares)
    if is_counted.sum() < 2 or _rms(shares[is_counted]) <= thresholds.TYPICAL_SHARE:
        return
    limit = typical_limit(len(np.unique(batch.got[:, leaf][is_counted])))
    if spec.traced and not spec.reference.lanewise and _rms(shares[is_counted]) > limit:
        _allow_for_tipping(batch, leaf, shares, limit)
    excess = _rms(shares[is_counted]) / limit
    is_marginal = excess <= spec.margin(typical=True)
    if excess <= 1 or (is_marginal and batch.effort.leaves_marginal):
        return
    if failure := _failure(batch, leaf, np.nan_to_num(shares), limit, excess, is_marginal=is_marginal):
        rows, columns = np.nonzero(shares > limit)
        verdicts.mark((rows, leaf[columns]), Verdict.FAIL)
        verdicts.failures.append(failure)


def _allow_for_tipping(batch: Batch, leaf: Array, shares: Array, limit: float) -> None:
    """Lower `shares` in place, by what comparisons that rounding can tip add to the tolerance.

    A ReLU whose sign is tipped in one layer adds a little to the error of everything below it.
    """
    for row in np.argsort(-np.nansum(shares**2, axis=1))[:_MOST_RERUN].tolist():
        example, errors = Example.in_hardware(batch, row), batch.verdicts.errors[row, leaf]
        rows = noisy_values(example, Tolerances(example).written_noise)
        tipped = tipping(noisy_changes(example, rows))[leaf] / limit / 2
        shares[row] = np.where(shares[row] > 0, errors / np.hypot(errors / shares[row], tipped), shares[row])


def _failure(
    batch: Batch, leaf: Array, shares: Array, limit: float, excess: float, *, is_marginal: bool
) -> Failure | None:
    """The failure, with the worst elements as its evidence, or None if a second opinion does not bear them out."""
    spec, verdicts = batch.spec, batch.verdicts
    count = _SHOWN if spec.cost * spec.passes <= _CHEAP_TO_CONFIRM else 1
    worst = [divmod(int(flat), shares.shape[1]) for flat in np.argsort(-shares, axis=None)[:count]]
    places = tuple((row, int(leaf[column])) for row, column in worst if shares[row, column] > limit)
    tolerance = np.array([verdicts.errors[row, i] / shares[row, np.searchsorted(leaf, i)] * limit for row, i in places])
    exact = [second_opinion(Example.in_hardware(batch, row), i) for row, i in places]
    errors = np.array([float(abs(to_mp(batch.got[place]) - y)) for place, y in zip(places, exact, strict=True)])
    if not _rms(errors / tolerance) > 1:
        return None
    is_unusual = spec.program.format.bits == 8 or any(
        is_extreme(x[places[0][0]]).mean() > thresholds.EXTREME_SHARE
        for x in batch.inputs
        if x.size and is_float(x.dtype)
    )
    threshold = spec.step_limits[spec.coarsest.bits] * limit
    reason = f"the RMS error is {excess * threshold:.3g} times what one rounding of each step gives"
    reason += f", where up to {threshold:.3g} passes"
    return Failure(
        places,
        Kind.INACCURATE,
        Severity.LOW if is_marginal else Severity.MEDIUM if is_unusual else Severity.HIGH,
        reason,
        tuple(exact),
        tuple(tolerance.tolist()),
        excess * threshold,
        threshold,
        Question.STEPS,
        is_marginal=is_marginal,
        is_typical=True,
    )
