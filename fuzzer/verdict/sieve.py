"""Take the plainly right lanes out of a long row, before the judge sets up its arrays for the rest.

A lane goes if its error is so far inside the rounding of its own result that the screen would pass it at first sight,
and the search would not climb from it. That takes one evaluation and four operations on each lane, where the screen
takes some fifty. So the sieve only saves time: it passes nothing that the screen would not.
"""

from collections.abc import Sequence

import numpy as np

from fuzzer.oracle.evaluation import QuickEvaluation
from fuzzer.verdict import thresholds
from fuzzer.verdict.specification import Specification
from strategies.formats import Array

# Lanes are taken in blocks that stay in the processor's cache. A row shorter than one is left to the screen.
_BLOCK = 16384
# One lane in so many stays in any case, for the scale of the row's values and for mpmath's audit of passes.
_SAMPLED = 512


def _applies(spec: Specification) -> bool:
    """Whether float64 has digits to spare, and a small relative error is all that a pass asks."""
    is_plain_value = spec.reference.lanewise and spec.traced is None and spec.is_whole_op and spec.sizes == [1]
    asks_more = spec.is_exact or spec.op.integer_exact or spec.op.residuals or spec.op.condition
    is_real = all(not (fmt and fmt.is_complex) for fmt in (*spec.formats, spec.program.format))
    return is_plain_value and not asks_more and is_real and spec.bits <= 32 and not spec.discrete.any()


def doubtful_lanes(spec: Specification, inputs: Sequence[Array], outputs: Sequence[Array]) -> Array | None:
    """The numbers of the lanes that the judge must still see, or None for all of them."""
    got = outputs[0]
    if len(got) < _BLOCK or not _applies(spec):
        return None
    limit = min(thresholds.TYPICAL_SHARE * spec.step_allowance(spec.format), thresholds.NO_DIGIT)
    is_clear = np.zeros(len(got), bool)
    with np.errstate(all="ignore"):
        for block in (slice(start, start + _BLOCK) for start in range(0, len(got), _BLOCK)):
            values = QuickEvaluation(spec.reference, [x[block] for x in inputs]).values.real
            # The comparison is strict, so that a zero, an infinity or a NaN never goes.
            np.less(abs(got[block] - values), limit * abs(values), out=is_clear[block])
    is_clear[::_SAMPLED] = False
    return np.flatnonzero(~is_clear)
