"""What a fault costs: the digits that it loses, and how ordinary and how wide the inputs are where it does so.

The judge rates one failing element. A finding's reproducer has been walked to the edge of the failing region, so it
says little about the rest. `Harm` is measured around it, and decides whether a finding stays `high`.
"""

import math
from dataclasses import dataclass

from fuzzer.model.result import Evidence
from strategies.formats import FloatFormat

# A fault is high only if it loses this share of its dtype's digits: 3.6 in float32, where failing begins at 2.
_GRAVE_LOSS = 1 / 2
# An error under this many times the threshold is just past it.
_CLEAR_MARGIN = 10


@dataclass(frozen=True)
class Harm:
    """Each is a share, from 0 to 1.

    `loss` is of the dtype's digits, at the worst input that was seen, and `everyday_loss` at the worst one that real
    programs meet. `width` is of the inputs near the reproducer that fail too, or None if none could be judged.
    """

    loss: float
    everyday_loss: float
    width: float | None = None

    @property
    def is_grave(self) -> bool:
        return self.everyday_loss >= _GRAVE_LOSS


def digits_of(fmt: FloatFormat) -> float:
    return -math.log10(fmt.unit_roundoff)


def right_digits(evidence: Evidence | None, fmt: FloatFormat) -> float | None:
    """Of the worst element in the evidence, relative to its own size or, if larger, their RMS. None if it has none."""
    if evidence is None or evidence.check == "type":
        return None
    try:
        got, exact = ([complex(text) for text in texts] for texts in (evidence.got, evidence.exact))
        if evidence.check == "residual":
            error = abs(got[0])
        else:
            rms = math.hypot(*map(abs, exact)) / math.sqrt(len(exact))
            errors = [abs(ours - true) / max(abs(true), rms) for ours, true in zip(got, exact, strict=True)]
            error = math.nan if any(map(math.isnan, errors)) else max(errors)
    except (ArithmeticError, ValueError, IndexError):
        return 0.0
    return round(-math.log10(max(error, fmt.unit_roundoff)), 2) if error < 1 else 0.0


def loss_of(evidence: Evidence | None, ratio: float | None, threshold: float | None, fmt: FloatFormat) -> float:
    """The share of the digits that are wrong. Near the threshold, those that conditioning costs are not counted."""
    lost = digits_of(fmt) - (right_digits(evidence, fmt) or 0)
    if ratio is not None and threshold and 1 <= ratio < _CLEAR_MARGIN * threshold:
        lost = min(lost, math.log10(ratio))
    return round(max(lost, 0) / digits_of(fmt), 2)
