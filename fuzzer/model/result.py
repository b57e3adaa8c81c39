"""What the judge says of a case."""

from dataclasses import dataclass
from enum import StrEnum
from typing import Any


class Verdict(StrEnum):
    """In rising precedence: a case has the last verdict that any of its elements has."""

    PASS = "pass"
    ILL_POSED = "ill-posed"
    DOCUMENTED = "documented"
    UNCHECKED = "unchecked"
    FAIL = "fail"

    @property
    def rank(self) -> int:
        return list(Verdict).index(self)


class Kind(StrEnum):
    INACCURATE = "inaccurate"
    NONFINITE = "nonfinite"
    DEGRADED = "degraded"
    WRONG_TYPE = "wrong-type"
    ERROR = "error"
    HANG = "hang"
    CRASH = "crash"


class Severity(StrEnum):
    LOW = "low"
    MEDIUM = "medium"
    HIGH = "high"

    @property
    def rank(self) -> int:
        return list(Severity).index(self)


@dataclass(frozen=True)
class Evidence:
    """The one comparison that shows a failure, complete enough for a snippet to repeat it.

    Numbers are decimal text, which keeps digits and exponents that a float would lose. `check` is one of:
    - "elements": at the flat `indices` of an output, RMS((got - exact) / tolerance) is over 1.
    - "direction": the same for one number, the sum of those elements times `weights`.
    - "finite": that element is inf or NaN, and any finite value could be right.
    - "residual": in the example numbered `indices[0]`, the op's residual `name` is `got`, over `tolerance`.
    - "type": the outputs' shapes and dtypes are `got`, not `exact`.
    """

    check: str
    got: tuple[str, ...]
    exact: tuple[str, ...] = ()
    tolerance: tuple[float, ...] = ()
    output: int = 0
    indices: tuple[int, ...] = ()
    weights: tuple[float, ...] = ()
    name: str = ""
    # How much a relative change of the inputs is magnified in the failing element, where that is known.
    condition: float | None = None


@dataclass(frozen=True, eq=False)
class Result:
    """`ratio` is the worst error in units of the bound's roundoff; past `threshold` it fails.

    `got` and `exact` have the output's shape, or are tuples for several outputs. `values` counts the
    output elements that got a verdict, and `left_out` the others. `example` numbers the lane or batch member
    that failed.
    """

    verdict: Verdict
    reason: str = ""
    kind: Kind | None = None
    severity: Severity | None = None
    blame: str | None = None
    ratio: float | None = None
    threshold: float | None = None
    got: Any = None
    exact: Any = None
    values: int = 0
    left_out: int = 0
    example: int | None = None
    evidence: Evidence | None = None

    @property
    def failed(self) -> bool:
        return self.verdict is Verdict.FAIL
