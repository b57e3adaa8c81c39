"""What a sweep has found, in one block or in all so far."""

from collections import Counter
from dataclasses import dataclass, field
from enum import StrEnum

import numpy as np

from fuzzer.model import Verdict
from fuzzer.sweeping.intervals import Interval, merged
from fuzzer.sweeping.plan import Plan
from strategies.formats import Array

_BINS = 1024


class Basis(StrEnum):
    """What an input's verdict rests on."""

    FLOAT64 = "float64"
    MPMATH = "mpmath"
    SAMPLE = "sample"
    NOTHING = "nothing"


@dataclass(frozen=True)
class Peak:
    """The largest error, by mpmath."""

    size: float
    position: int
    got: str
    exact: str


def bin_width(plan: Plan) -> int:
    return -(-len(plan.positions) // _BINS)


@dataclass
class Totals:
    """`profile` has the largest ulp error and the largest ratio in each bin of inputs, or NaN where none is known.

    `measured` counts the inputs whose errors are known, which are those that `peaks` and `profile` speak of.
    `reasons` has one for each way in which inputs neither passed nor failed. `halted` says why no more was swept.
    """

    counts: Counter[tuple[Verdict, Basis]] = field(default_factory=Counter)
    reasons: set[tuple[Verdict, str]] = field(default_factory=set)
    peaks: dict[str, Peak] = field(default_factory=dict)
    intervals: list[Interval] = field(default_factory=list)
    profile: Array = field(default_factory=lambda: np.full((2, _BINS), np.nan))
    measured: int = 0
    threshold: float | None = None
    halted: str | None = None
    interrupted: bool = False
    seconds: float = 0.0

    def count(self, verdict: Verdict) -> int:
        return sum(self.counts[verdict, basis] for basis in Basis)

    @property
    def swept(self) -> int:
        return self.counts.total()

    @property
    def values(self) -> int:
        return self.swept - self.count(Verdict.UNCHECKED)

    def note_peak(self, name: str, peak: Peak) -> None:
        if name not in self.peaks or peak.size > self.peaks[name].size:
            self.peaks[name] = peak

    def add(self, later: "Totals", plan: Plan) -> None:
        self.reasons |= later.reasons
        self.measured += later.measured
        for name, peak in later.peaks.items():
            self.note_peak(name, peak)
        if later.intervals:
            self.intervals = merged([*self.intervals, *later.intervals], plan.format)
        self.counts.update(later.counts)
        self.profile = np.fmax(self.profile, later.profile)
        self.threshold, self.halted = later.threshold or self.threshold, later.halted
