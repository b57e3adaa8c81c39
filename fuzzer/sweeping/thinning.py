"""Sweep a healthy stretch of blocks quickly, by showing the judge only the inputs that can matter.

Every input is still run, and compared with float64. But of each piece of 2,048 neighbours, those that the sieve passes
are only counted, except the two with the largest errors, in ulps and relatively. And a piece in which JAX and float64
give one and the same zero, infinity or NaN is represented by its first input. What is left of a binade makes one small
block. If anything in that fails or goes unchecked, or the representatives differ, the blocks are swept in full.
"""

from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from fuzzer.checking.checker import Checker
from fuzzer.model import Verdict
from fuzzer.oracle.deadline import time_limit
from fuzzer.oracle.evaluation import WORKING_BITS
from fuzzer.oracle.numbers import OracleGaveUp, mp
from fuzzer.sweeping.block import EFFORT, Block, sweep_block
from fuzzer.sweeping.plan import BLOCK, Plan
from fuzzer.sweeping.positions import ulp_at
from fuzzer.sweeping.totals import Basis, Totals, bin_width
from fuzzer.verdict.sieve import Sieved, can_be_sieved, sieved
from strategies.formats import Array, FloatFormat

_PIECE = 2048
_MOST_KEPT = BLOCK // 16


class _Thinned(NamedTuple):
    """The lanes that are kept. Each that `represents` stands for the rest of its piece, and the others were passed."""

    positions: Array
    x: Array
    got: Array
    represents: Array


def _kept(lanes: Sieved, fmt: FloatFormat) -> tuple[Array, Array]:
    """A mask of the lanes to keep, and one of the pieces that are all one zero, infinity or NaN."""
    got, values, errors, is_clear = (each.reshape(-1, _PIECE) for each in lanes)
    is_kept, pieces = ~is_clear, np.arange(len(got))
    is_flat = ~is_clear.any(1)
    if is_flat.any():
        is_flat &= ((got == values) & (got == got[:, :1])).all(1) | (np.isnan(got) & np.isnan(values)).all(1)
        is_kept[is_flat] = False
    if is_flat.all() or not errors.any():
        is_kept[:, 0] = True
    else:
        for sizes in (errors / ulp_at(values, fmt), errors / abs(values)):
            # A piece with no clear lane gives its first.
            is_kept[pieces, (sizes if is_clear.all() else np.where(is_clear, sizes, -1)).argmax(1)] = True
    return is_kept.ravel(), np.asarray(is_flat)


def _thinned(checker: Checker, plan: Plan, positions: range) -> _Thinned | None:
    """None if this block has to be swept in full."""
    case = plan.case(positions)
    spec = checker.split_specification(case).spec
    if len(positions) != BLOCK or not can_be_sieved(spec):
        return None
    outputs = checker.run(case).outputs
    if [(y.shape, y.dtype) for y in outputs] != [((BLOCK,), spec.format.dtype)]:
        return None
    with time_limit(max(plan.timeout, EFFORT.case_seconds)):
        parts = [_kept(each, plan.format) for each in sieved(spec, case.inputs, outputs[0])]
    is_kept, is_flat = map(np.concatenate, zip(*parts, strict=True))
    # The ends of a binade may be a zero or an infinity among inputs of another kind, so the pieces there stay whole.
    for piece, position in ((0, positions.start), (-1, positions.stop)):
        if is_flat[piece] and position % (1 << np.finfo(np.float32).nmant) == 0:
            is_flat[piece], is_kept.reshape(-1, _PIECE)[piece] = False, True
    lanes = np.flatnonzero(is_kept)
    if len(lanes) > _MOST_KEPT:
        return None
    return _Thinned(positions.start + lanes, case.inputs[0][lanes], outputs[0][lanes], is_flat[lanes // _PIECE])


def _thinned_totals(checker: Checker, plan: Plan, blocks: Sequence[range]) -> Totals | None:
    parts = []
    for positions in blocks:
        if (part := _thinned(checker, plan, positions)) is None:
            return None
        parts.append(part)
    kept, whole = _Thinned(*map(np.concatenate, zip(*parts, strict=True))), plan.case(blocks[0])
    # The other inputs are constants.
    case = whole.changed([kept.x, *(x[: len(kept.x)] for x in whole.inputs[1:])])
    with time_limit(max(plan.timeout, EFFORT.case_seconds)):
        block = Block(checker, plan, kept.positions, case, kept.got)
    totals, ranks = block.totals(), np.unique(block.verdicts[kept.represents])
    if totals.count(Verdict.FAIL) or totals.count(Verdict.UNCHECKED) or len(ranks) > 1:
        return None
    represented = int(np.count_nonzero(kept.represents)) * (_PIECE - 1)
    passed = len(blocks) * BLOCK - len(kept.x) - represented
    totals.counts[Verdict.PASS, Basis.FLOAT64] += passed
    totals.measured += passed
    for verdict in (list(Verdict)[rank] for rank in ranks):
        totals.counts[verdict, Basis.SAMPLE] += represented
        totals.measured += represented * (verdict is Verdict.PASS)
    return totals


def sweep_span(checker: Checker, plan: Plan, blocks: Sequence[range]) -> Totals:
    """The totals of neighbouring blocks."""
    # Each bin of the profile must keep the worst inputs of some piece.
    if len(blocks) > 1 and bin_width(plan) >= 2 * _PIECE:
        with suppress(OracleGaveUp, TimeoutError), mp.workprec(WORKING_BITS), np.errstate(all="ignore"):
            if totals := _thinned_totals(checker, plan, blocks):
                return totals
    totals = Totals()
    for positions in blocks:
        if not totals.halted:
            totals.add(sweep_block(checker, plan, positions), plan)
    return totals
