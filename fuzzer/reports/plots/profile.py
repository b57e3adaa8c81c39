"""What a plot shows, as plain data."""

from dataclasses import dataclass

from fuzzer.model import Environment, Verdict

RELATIVE_ERROR = "relative error"
OUT_OF_TIME = "the time for plots ran out first; the next night in this directory goes on with them"


@dataclass(frozen=True)
class Point:
    """`error` and `bound` are None where there is nothing finite to measure. A wrong inf or NaN has error inf."""

    x: float
    verdict: Verdict
    error: float | None = None
    bound: float | None = None
    # Whether this is the finding's own input.
    stored: bool = False


@dataclass(frozen=True)
class Profile:
    """`x` is a magnitude, and with `negative` that of a negative number. `points` are in its order."""

    x_label: str
    y_label: str
    points: tuple[Point, ...]
    negative: bool = False
    # How the inputs were chosen, and what ran them.
    method: str = ""
    # The bound at the finding's own input, in the unit of its got and exact. The text beside the plot gives this one.
    allowed: float | None = None
    # The seconds after which measuring was cut off. None if it ran to its end.
    cut_after: float | None = None
    # Where it was measured, and a digest of what. By these a later night knows whether it still holds.
    environment: Environment | None = None
    subject: str = ""

    @property
    def own(self) -> Point | None:
        """The point of the finding's own input."""
        return next((point for point in self.points if point.stored), None)
