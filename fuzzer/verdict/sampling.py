"""Choose which lanes mpmath sees, when the screen leaves more than there is time for.

The worst errors alone would often all come from one fault. So lanes are put in strata by the sign and scale of their
operands, and the strata take turns. Picks are made by absolute error, by relative error and at random. Some go to lanes
that agree with the screen's value, since float64 may have lost the result just as JAX did.
"""

import itertools
import math

import numpy as np

from fuzzer.verdict.batch import Batch
from strategies.formats import Array, widen

# Only so many candidates are sorted. The worst are always among them.
_POOL = 2048


def _strata(batch: Batch, lanes: Array) -> Array:
    """A number for each lane, which lanes share if their operands have like signs, scales and ties."""
    (low, high), operands = batch.spec.program.format.ordinary, batch.inputs[: len(batch.spec.program.operands)]
    key = np.isfinite(batch.got[lanes]).all(1).astype(np.int64)
    # An array is known by its largest entry.
    rows = [widen(x[lanes]).reshape(len(lanes), math.prod(x.shape[1:])) + 0.0 for x in operands]
    entries = [x[np.arange(len(x)), abs(x).argmax(1)] for x in rows]
    for wide in entries:
        key = 12 * key + 2 * np.digitize(abs(wide), (5e-324, low, 1, high, np.inf)) + (wide.real < 0)
    for x, y in itertools.combinations(entries, 2):
        key = 2 * key + (x == y)
    return np.asarray(key)


def _taking_turns(strata: Array, priority: Array) -> Array:
    """Positions by falling priority, with the first of every stratum before the second of any.

    Strata [0, 0, 1] with priorities [3, 2, 1] give [0, 2, 1].
    """
    order = np.lexsort((-priority, strata))
    turn = np.arange(len(order)) - np.searchsorted(strata[order], strata[order])
    return np.asarray(order[np.lexsort((-priority[order], turn))])


def chosen_lanes(batch: Batch, lanes: Array, count: int) -> Array:
    """Positions in `lanes`. Most go to those that differ from the screen's values, and the rest to a sample."""
    spec, got, estimates = batch.spec, batch.got[lanes], batch.verdicts.exact[lanes]
    rng = np.random.default_rng(len(lanes))
    same = (got == estimates) | (np.isnan(got) & np.isnan(estimates)) | ~spec.compared
    error = np.where(same, 0, np.nan_to_num(abs(got - estimates), nan=np.inf, posinf=np.inf))
    relative = np.nan_to_num(error / (abs(estimates) + spec.format.smallest_normal), nan=np.inf).max(1)
    differs = relative > spec.input_allowance(spec.format) / 4
    # Where the screen has allowed for conditioning, that tells a fault from a hard input.
    shares = np.where(spec.compared, batch.verdicts.step_shares[lanes], 0).max(1)
    relative = np.where(np.isfinite(shares) & (shares > 0), shares * spec.step_allowance(spec.format), relative)
    picks = []
    for members, priorities, share in (
        (np.flatnonzero(differs), (error.max(1), relative, rng.random(len(lanes))), count // 4),
        (np.flatnonzero(~differs), (rng.random(len(lanes)),), count // 4 if differs.any() else count // 2),
    ):
        for priority in priorities:
            pool = members
            if len(members) > _POOL:
                worst = np.argpartition(-priority[members], _POOL // 8)[: _POOL // 8]
                pool = np.union1d(members[worst], members[:: len(members) // _POOL + 1])
            picks.append(pool[_taking_turns(_strata(batch, lanes[pool]), priority[pool])[:share]])
    return np.unique(np.concatenate(picks))
