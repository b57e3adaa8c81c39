"""What comes of running a case, and what the judge says of it."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any

from strategies.formats import Array

_LONGEST_MESSAGE = 300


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


WRONG_VALUES = (Kind.INACCURATE, Kind.NONFINITE)


def names_no_number(text: str) -> bool:
    """For a value as `Evidence` has it."""
    return "inf" in text or "nan" in text


@dataclass(frozen=True, eq=False)
class Outcome:
    """A call's outputs, or else the `problem` (an error, a hang or a crash) and what is known of it."""

    outputs: Sequence[Array] = ()
    problem: Kind | None = None
    error_type: str = ""
    message: str = ""
    # The answer to a question, where no arrays were asked for.
    value: Any = None
    # For a hang: how long was waited.
    seconds: float = 0

    @staticmethod
    def of_error(error_type: str, message: str) -> "Outcome":
        first_line = next(iter(message.strip().splitlines()), "")
        message = f"{error_type}: {first_line[:_LONGEST_MESSAGE]}"
        return Outcome(problem=Kind.ERROR, error_type=error_type, message=message)

    @staticmethod
    def of_hang(seconds: float) -> "Outcome":
        return Outcome(problem=Kind.HANG, message=f"no result within {seconds:g} s", seconds=seconds)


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
    - "elements": at the flat `indices` of an output, RMS((got - exact) / tolerance) is over 1. `name` is
      "steps" if rounding as written does not explain that, "rule" for a wrong derivative rule, and "guard" for a guard.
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


@dataclass(frozen=True)
class Replacement:
    """Python text for a function without the failure. `note` says what was verified. Nothing runs a stored one."""

    source: str
    note: str

    def __str__(self) -> str:
        return "\n".join(["Repair:", *(f"    {line}" for line in self.source.splitlines() if line), self.note])


@dataclass(frozen=True)
class Explanation:
    """Why a case fails. `cause` is None if that could not be traced. Each of `remedies` was run, and passed."""

    cause: str | None
    detail: str
    blame: str | None
    bits_left: float | None
    bits: int
    remedies: tuple[str, ...] = ()
    operation: str | None = None
    file: str | None = None
    line: int | None = None
    code: str | None = None
    repair: Replacement | None = None

    def __str__(self) -> str:
        where = f" in `{self.operation}`" if self.operation else ""
        lines = [f"Cause: {self.cause}{where}: {self.detail}." if self.cause else f"Cause: unknown; {self.detail}."]
        if self.file:
            lines.append(f"At {self.file}:{self.line}" + (f": {self.code}" if self.code else ""))
        if self.blame:
            lines.append(f"Blame: {'the formula' if self.blame == 'formula' else 'JAX or the backend'}.")
        if self.bits_left is not None:
            lines.append(f"About {self.bits_left:.0f} of {self.bits} bits are left.")
        lines += [f"Remedy (run, and it passes): {remedy}." for remedy in self.remedies]
        return "\n".join([*lines, *[str(self.repair)] * bool(self.repair)])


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
    explanation: Explanation | None = None
    # The lanes or batch members that passed, whatever the verdict on the others.
    passed: int = 0
    # The examples that came nearest to failing and did not, nearest first, and the first's share of the threshold.
    near_misses: tuple[int, ...] = field(default=(), repr=False)
    nearness: float = field(default=0.0, repr=False)
    report: str = field(default="", repr=False)
    # The right decimal digits of the worst element, relative to its own size or, if that is larger, to its leaf's RMS.
    digits: float | None = None
    # How many elements have each verdict.
    counts: dict[Verdict, int] = field(default_factory=dict)
    # The result for each leaf of the output or the gradient, by its path.
    leaves: dict[str, "Result"] = field(default_factory=dict, repr=False)
    # The independent inputs, such as lanes or matrices, all of whose elements got a verdict.
    examples: int = field(default=0, repr=False)

    def __str__(self) -> str:
        return self.report or f"{self.verdict}: {self.reason}"

    @property
    def outputs(self) -> tuple[Any, ...]:
        """`got` as a tuple, which is empty if the call gave nothing."""
        return () if self.got is None else self.got if isinstance(self.got, tuple) else (self.got,)

    @property
    def failed(self) -> bool:
        return self.verdict is Verdict.FAIL
