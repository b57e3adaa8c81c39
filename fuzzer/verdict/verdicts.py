"""What the judge is asked for and what it returns: an `Effort` in, `Verdicts` and their `Failure`s out.

A case may have millions of elements, so verdicts are arrays of small integers and not objects. Every element starts as
LEFT_OUT, and each stage of the judge marks those that it can settle. Only a few failing elements, the most severe of
their leaves, get a `Failure` with the evidence that a report needs.
"""

import math
from collections.abc import Collection
from dataclasses import dataclass
from enum import StrEnum
from typing import Any

import numpy as np

from fuzzer.model import Kind, Severity, Verdict
from fuzzer.oracle.numbers import Num
from strategies.formats import Array

# The rank of an element that got no verdict, because the effort did not reach it.
LEFT_OUT = -1
PASS, FAIL = Verdict.PASS.rank, Verdict.FAIL.rank


class Question(StrEnum):
    """The one that a failing element answers with no."""

    # A: does rounding the program as written explain the error?
    STEPS = "steps"
    # B: do the problem's own inputs explain it?
    INPUTS = "inputs"
    # Is the derivative that JAX builds right in exact arithmetic?
    RULE = "rule"
    # Is the result the same without the guards that depend on the dtype?
    GUARD = "guard"
    # In a narrow dtype: is the error about the same if any one line is widened?
    AVOIDABLE = "avoidable"


@dataclass(frozen=True)
class Effort:
    """How hard the judge tries.

    `example_seconds` and `case_seconds` limit the oracle's processor time. `thorough` asks for true ratios, also
    where a lower bound on the tolerance would do for a pass. With `most_lanes`, mpmath sees only so many of the
    lanes that hardware floats cannot pass, and a quarter as many arrays. `leaves_marginal` gives marginal failures no
    verdict, so that a search climbs from them and does not file them. `guesses` takes a gross error for a failure
    without confirming it.
    """

    example_seconds: float
    case_seconds: float
    thorough: bool = False
    most_lanes: int | None = None
    leaves_marginal: bool = False
    guesses: bool = False


@dataclass(frozen=True, eq=False)
class Failure:
    """A comparison that shows a failure. `places` are (example, element) pairs; `check` is as in `Evidence`."""

    places: tuple[tuple[int, int], ...]
    kind: Kind
    severity: Severity
    # With {got} for the first element's result, as its dtype prints it.
    reason: str
    exact: tuple[Num, ...] = ()
    tolerance: tuple[float, ...] = ()
    ratio: float = math.inf
    threshold: float | None = None
    question: Question = Question.INPUTS
    check: str = "elements"
    weights: tuple[float, ...] = ()
    condition: float | None = None
    # For a residual: its name, and its value.
    residual: tuple[str, float] | None = None
    # Barely past the limit, or at the very bottom of the range.
    is_marginal: bool = False
    # It is the RMS error of a whole leaf that is too large, and no one element's.
    is_typical: bool = False

    @property
    def gravity(self) -> tuple[int, bool, bool, float]:
        """A key that sorts the failure most worth reporting last."""
        return self.severity.rank, not self.is_marginal, self.question is Question.RULE, self.ratio


class Verdicts:
    """Each array has a row for each example, and a column for each element.

    `ranks` are those of `Verdict`, or LEFT_OUT. `exact` is the best known value, or NaN, and `errors` the distance
    from it that counts: none for a subgradient or a right overflow. `shares` are errors over the tighter tolerance,
    and `step_shares` over that of question A. Small ones are upper bounds, unless the effort was thorough.

    `examples` has the number of each row's example. Any others were `sieved` out, and pass.
    """

    def __init__(self, like: Array) -> None:
        self.ranks = np.full(like.shape, LEFT_OUT, np.int8)
        self.exact = np.full(like.shape, np.nan, like.dtype)
        self.errors = np.full(like.shape, np.nan)
        self.shares = np.zeros(like.shape)
        self.step_shares = np.full(like.shape, np.nan)
        self.examples, self.sieved = np.arange(len(like)), 0
        self.failures: list[Failure] = []
        # What a pass does not say, where part of the judge could not be applied.
        self.caveat = ""
        self._reasons = np.zeros(like.shape, np.int16)
        self._texts = [""]

    def mark(self, where: Any, verdict: Verdict, reason: str = "") -> None:
        """`where` is any index into the arrays."""
        if reason not in self._texts:
            self._texts.append(reason)
        self.ranks[where], self._reasons[where] = verdict.rank, self._texts.index(reason)

    def copy_rows(self, rows: Array, originals: Array) -> None:
        for array in (self.ranks, self._reasons, self.exact, self.errors, self.shares, self.step_shares):
            array[rows] = array[originals]

    def reason_at(self, example: int, element: int) -> str:
        return self._texts[int(self._reasons[example, element])]

    def has_only(self, reasons: Collection[str]) -> Array:
        """A mask of the examples whose elements have no other reasons than these."""
        return np.asarray(np.array([text in reasons for text in self._texts])[self._reasons].all(1))
