"""Take the plainly right lanes out of a long row, before the judge sets up its arrays for the rest.

A lane goes if its error is so far inside the rounding of its own result that the screen would pass it at first sight,
and the search would not climb from it. That takes one evaluation and four operations on each lane, where the screen
takes some fifty. So the sieve only saves time: it passes nothing that the screen would not.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from fuzzer.oracle.evaluation import QuickEvaluation
from fuzzer.verdict import thresholds
from fuzzer.verdict.specification import Specification
from strategies.formats import Array

# Lanes are taken in blocks that stay in the processor's cache. A row shorter than one is left to the screen.
_BLOCK = 16384
# One lane in so many stays in any case, for the scale of the row's values and for mpmath's audit of passes.
_SAMPLED = 512


def can_be_sieved(spec: Specification) -> bool:
    """Whether float64 has digits to spare, and a small relative error is all that a pass asks."""
    is_plain_value = spec.reference.lanewise and spec.traced is None and spec.is_whole_op and spec.sizes == [1]
    asks_more = spec.is_exact or spec.op.integer_exact or spec.op.residuals or spec.op.condition
    is_real = all(not (fmt and fmt.is_complex) for fmt in (*spec.formats, spec.program.format))
    return is_plain_value and not asks_more and is_real and spec.bits <= 32 and not spec.discrete.any()


class Sieved(NamedTuple):
    """Some neighbouring lanes: JAX's results, the reference in float64, and whether they plainly agree."""

    got: Array
    values: Array
    errors: Array
    is_clear: Array


def sieved(spec: Specification, inputs: Sequence[Array], got: Array) -> Iterator[Sieved]:
    """One block of lanes after another, of a program that `can_be_sieved`."""
    limit = min(thresholds.TYPICAL_SHARE * spec.step_allowance(spec.format), thresholds.NO_DIGIT)
    for block in (slice(start, start + _BLOCK) for start in range(0, len(got), _BLOCK)):
        values = QuickEvaluation(spec.reference, [x[block] for x in inputs]).values.real
        errors = abs(got[block] - values)
        # The comparison is strict, so that a zero, an infinity or a NaN never goes.
        yield Sieved(got[block], values, errors, errors < limit * abs(values))


def doubtful_lanes(spec: Specification, inputs: Sequence[Array], outputs: Sequence[Array]) -> Array | None:
    """The numbers of the lanes that the judge must still see, or None for all of them."""
    if len(outputs[0]) < _BLOCK or not can_be_sieved(spec):
        return None
    with np.errstate(all="ignore"):
        is_clear = np.concatenate([block.is_clear for block in sieved(spec, inputs, outputs[0])])
    is_clear[::_SAMPLED] = False
    return np.flatnonzero(~is_clear)
