"""Are several formulas one function, and which of them is the most accurate?"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from fuzzer.measurement.rows import Row
from fuzzer.measurement.trial import Trial
from fuzzer.oracle.numbers import OracleGaveUp, as_text, mp
from strategies.formats import format_of

# Python rounded the formulas' constants to float64, and the formulas may magnify that.
_SAME = 2.0**-36
_CONFIRMED = 3
# Mean errors within this factor share a rank, since they come from a sample.
_TIE = 1.15
# A rival breaks where its mean error is this many times the best one's, or half an ulp if that is more.
_FAR_WORSE = 16


def difference(first: Trial, second: Trial) -> str | None:
    """How the exact results differ, if they do by more than the references' slack. Raises if it cannot be told."""
    if first.shapes != second.shapes:
        return f"their results have the shapes {first.shapes} and {second.shapes}"
    if first.truths is None or second.truths is None:
        raise OracleGaveUp(first.problem or second.problem)
    ours, theirs = first.truths[1], second.truths[1]
    if ours.high.shape != theirs.high.shape:
        return "only one of them has an integer result"
    tolerance, known = _SAME, ours.known & theirs.known
    if first.has_rounded_constants or second.has_rounded_constants:
        tolerance = max(tolerance, 8 * first.program.format.unit_roundoff)
    sizes = abs(ours.high[known & np.isfinite(ours.high)])
    floor = float(np.median(sizes)) / 1024 if sizes.size else 0.0
    slack = ours.slack + theirs.slack
    gaps = (abs(ours.high - theirs.high) - slack) / (np.maximum(abs(ours.high), abs(theirs.high)) + floor)
    equal = (ours.high == theirs.high) | (np.isnan(ours.high) & np.isnan(theirs.high))
    gaps = np.where(known & ~equal, np.nan_to_num(gaps, nan=np.inf), 0).ravel()
    for spot in np.argsort(-gaps, kind="stable")[:_CONFIRMED]:
        if gaps[spot] <= tolerance:
            break
        a, b = (truth.exactly(*divmod(int(spot), known.shape[1])) for truth in (ours, theirs))
        close = mp.isfinite(a - b) and abs(a - b) <= tolerance * (max(abs(a), abs(b)) + floor) + slack.flat[spot]
        if not (close or a == b or (mp.isnan(a) and mp.isnan(b))):
            return f"in exact arithmetic, one input gives {as_text(a, 13)} and {as_text(b, 13)}"
    return None


def _error(row: Row) -> float:
    """The mean error on one scale, as rivals may return different dtypes."""
    if row.op is None or row.result_dtype is None:
        return np.inf
    return row.op.mean_ulp * max(format_of(name).unit_roundoff for name in row.result_dtype.split("+"))


def ranked(rows: Sequence[Row]) -> list[Row]:
    """The rivals of one setting, best first: by their share of avoidable inf and NaN, and then by mean error."""
    measured = sorted((row for row in rows if not row.problem), key=lambda r: (r.avoidable_nonfinite, _error(r)))
    result: list[Row] = []
    for place, row in enumerate(measured, 1):
        leader = next((other for other in result if other.rank == result[-1].rank), None)
        tied = leader and leader.avoidable_nonfinite == row.avoidable_nonfinite and _error(row) <= _TIE * _error(leader)
        best = max(_error(measured[0]), format_of(row.dtype).unit_roundoff / 2)
        breaks = None
        if row.avoidable_nonfinite:
            breaks = f"{100 * row.avoidable_nonfinite:.3g}% of its results are inf or NaN"
        elif row.op and _error(row) > _FAR_WORSE * best:
            breaks = f"its mean error is {row.op.mean_ulp:.3g} ulp"
        result.append(replace(row, rank=leader.rank if leader and tied else place, breaks=breaks))
    return [*result, *(row for row in rows if row.problem)]
