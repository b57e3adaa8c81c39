"""Failing inputs as a few intervals."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

from fuzzer.model import Kind, Severity
from strategies.formats import FloatFormat

MOST_OF_A_KIND = 8


@dataclass(frozen=True)
class Interval:
    """Positions, with both ends included. `failing` inputs in it fail, and the judge saw `confirmed` of them.

    `severity`, `ratio` and `reason` are the judge's at `worst`.
    """

    first: int
    last: int
    kind: Kind
    failing: int
    confirmed: int
    worst: int
    severity: Severity
    ratio: float
    reason: str

    @property
    def span(self) -> int:
        return self.last - self.first + 1

    @property
    def gravity(self) -> tuple[int, float]:
        return self.severity.rank, self.ratio

    def joined(self, later: "Interval") -> "Interval":
        return replace(
            max(self, later, key=lambda each: each.gravity),
            first=self.first,
            last=later.last,
            failing=self.failing + later.failing,
            confirmed=self.confirmed + later.confirmed,
        )


def merged(intervals: Iterable[Interval], fmt: FloatFormat) -> list[Interval]:
    """Rounding frays the edge of a fault, so a gap closes if it is narrower than a neighbour and than a binade."""
    binade, result = round(1 / (2 * fmt.unit_roundoff)), []
    ordered = sorted(intervals, key=lambda each: each.first)
    for kind in Kind:
        row: list[Interval] = []
        for each in (each for each in ordered if each.kind is kind):
            while row and each.first - row[-1].last <= min(binade, max(each.span, row[-1].span)):
                each = row.pop().joined(each)
            row.append(each)
        while len(row) > MOST_OF_A_KIND:
            _, k = min((row[k + 1].first - row[k].last, k) for k in range(len(row) - 1))
            row[k : k + 2] = [row[k].joined(row[k + 1])]
        result += row
    return sorted(result, key=lambda each: each.first)
