"""One cause of failure, with the cases that show it."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from enum import StrEnum

import numpy as np

from fuzzer.model.harm import Harm, loss_of, right_digits
from fuzzer.model.program import Case, Loader, Program, Target
from fuzzer.model.result import WRONG_VALUES, Evidence, Kind, Replacement, Result, Severity, names_no_number
from fuzzer.model.signature import Signature
from strategies.formats import Array


@dataclass(frozen=True)
class Environment:
    """What decides the bits of a result. Nothing here identifies a machine or a person."""

    jax: str
    jaxlib: str
    backend: str
    processor: str


@dataclass(frozen=True)
class Sighting:
    """A pass is `fixed` where the fault used to be. A failure is `flaky` until a fresh process repeats it."""

    environment: Environment
    failed: bool
    fixed: bool = False
    flaky: bool = False


@dataclass(frozen=True)
class Place:
    """The guilty line. `jax` is the release that it was read in, and is empty for a line of the user's."""

    file: str
    line: int
    code: str
    jax: str = ""

    def __str__(self) -> str:
        return f"{self.file}:{self.line}" + f" in JAX {self.jax}" * bool(self.jax)


class Status(StrEnum):
    OPEN = "open"
    ACCEPTED = "accepted"
    FIXED = "fixed"


@dataclass(frozen=True, eq=False)
class Reproducer:
    """A failing case, with what was seen when it was saved."""

    case: Case
    severity: Severity
    reason: str
    ratio: float | None
    threshold: float | None
    evidence: Evidence | None

    @staticmethod
    def of(case: Case, result: Result) -> "Reproducer":
        assert result.severity is not None
        return Reproducer(case, result.severity, result.reason, result.ratio, result.threshold, result.evidence)

    def kind_under(self, signature: Signature) -> Kind:
        """The signature's, but one cause may give a wrong number at its edge and NaN further in."""
        if not self.evidence or self.evidence.check != "elements" or signature.kind not in WRONG_VALUES:
            return signature.kind
        texts = (*self.evidence.got, *self.evidence.exact)
        return Kind.NONFINITE if any(map(names_no_number, texts)) else Kind.INACCURATE

    @property
    def dtype(self) -> str:
        return self.case.program.dtype

    @property
    def loss(self) -> float:
        """The share of its dtype's digits that it loses."""
        return loss_of(self.evidence, self.ratio, self.threshold, self.case.program.format)


@dataclass(frozen=True, eq=False, repr=False)
class Finding:
    """`smallest` is the reproducer to read, `worst` has the largest ratio, `others` show further dtypes."""

    signature: Signature
    smallest: Reproducer
    worst: Reproducer
    others: tuple[Reproducer, ...] = ()
    seen: tuple[Sighting, ...] = ()
    status: Status = Status.OPEN
    status_reason: str = ""
    upstream: str | None = None
    # Findings with equal words here have one cause, whatever their ops. Until it is diagnosed, its symptom.
    cause: str = ""
    # Shrinking was interrupted, so the signature may have needs that the cause does not. This is not stored.
    cut_short: bool = False
    place: Place | None = None
    # None until it is diagnosed.
    harm: Harm | None = None
    repair: Replacement | None = None

    def __post_init__(self) -> None:
        if not self.cause:
            object.__setattr__(self, "cause", self.signature.symptom)

    @property
    def has_named_cause(self) -> bool:
        return self.cause != self.signature.symptom

    def diagnosed_as(self, other: "Finding") -> "Finding":
        """With the cause, the place and the harm of another copy."""
        return replace(self, cause=other.cause, place=other.place, harm=other.harm)

    @property
    def id(self) -> str:
        return self.signature.id

    @property
    def target(self) -> Target:
        return self.smallest.case.program.target

    @property
    def op(self) -> str:
        return self.signature.op

    @property
    def kind(self) -> Kind:
        return self.smallest.kind_under(self.signature)

    @property
    def order(self) -> int:
        return self.signature.order

    @property
    def inputs(self) -> tuple[Array, ...]:
        """The shrunk operands, then any tangents or cotangents."""
        return self.smallest.case.inputs

    @property
    def size(self) -> int:
        return self.smallest.case.size

    @property
    def transform(self) -> str:
        return self.smallest.case.program.transform

    @property
    def ratio(self) -> float | None:
        return self.smallest.ratio

    def __repr__(self) -> str:
        inputs = ", ".join(np.array2string(x, separator=", ", threshold=8, max_line_width=200) for x in self.inputs)
        return f"<{self.severity} {self.kind}: {self.transform} of {self.op} at {inputs}: {self.smallest.reason}>"

    @property
    def severity(self) -> Severity:
        """The reproducer's, but `high` only if the fault does grave harm. To compare two failures, use theirs."""
        if self.smallest.severity is Severity.HIGH and self.harm and not self.harm.is_grave:
            return Severity.MEDIUM
        return self.smallest.severity

    @property
    def digits(self) -> float | None:
        """The right decimal digits in the reproducer's result, or None if it gives no number."""
        return right_digits(self.smallest.evidence, self.smallest.case.program.format)

    @property
    def flaky(self) -> bool:
        """It has never been confirmed."""
        telling = [each for each in self.seen if each.failed or each.fixed]
        return bool(telling) and all(each.flaky for each in telling)

    def unconfirmed(self) -> "Finding":
        return replace(self, seen=tuple(replace(each, flaky=each.failed) for each in self.seen))

    def stored(self) -> "Finding":
        """As a corpus holds it, with no live function in it."""
        return self._with_targets(lambda program: program.target.stored(program))

    def restored(self, load: Loader) -> "Finding":
        """The same, ready to run. Raises UsageError if `load` does not allow an import that it needs."""
        return self._with_targets(lambda program: program.target.restored(load))

    def _with_targets(self, target_for: Callable[[Program], Target]) -> "Finding":
        changed = {
            each: replace(each, case=each.case.changed(target=target_for(each.case.program)))
            for each in dict.fromkeys(self.reproducers)
        }
        others = tuple(changed[each] for each in self.others)
        return replace(self, smallest=changed[self.smallest], worst=changed[self.worst], others=others)

    @property
    def reproducers(self) -> tuple[Reproducer, ...]:
        return (self.smallest, self.worst, *self.others)

    @property
    def dtypes(self) -> list[str]:
        return sorted({reproducer.dtype for reproducer in self.reproducers})
