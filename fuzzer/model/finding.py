"""One cause of failure, with the cases that show it."""

import hashlib
import json
from dataclasses import asdict, dataclass, replace
from enum import StrEnum
from functools import cached_property

import numpy as np

from fuzzer.model.program import Case
from fuzzer.model.result import WRONG_VALUES, Evidence, Kind, Result, Severity, names_no_number
from strategies.formats import Array

# Regions where what goes wrong is the range of the dtype, and not its precision.
EXTREME_REGIONS = ("huge", "tiny", "non-finite")


@dataclass(frozen=True, eq=False)
class Signature:
    """What tells one cause from another. `needs` lists what the shrinker could not take away."""

    op: str
    order: int
    kind: Kind
    region: str
    needs: tuple[str, ...] = ()

    @cached_property
    def id(self) -> str:
        """An intermediate that leaves the range gives NaN at one input and a wrong number at the next."""
        is_range = self.kind is Kind.NONFINITE and self.region in EXTREME_REGIONS
        fields = asdict(self) | {"kind": Kind.INACCURATE} if is_range else asdict(self)
        return hashlib.sha256(json.dumps(fields, sort_keys=True).encode()).hexdigest()[:12]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Signature) and self.id == other.id

    def __hash__(self) -> int:
        return hash(self.id)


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
    # Findings with equal words here have one cause, whatever their ops. Empty if it has not been named.
    cause: str = ""
    # Shrinking was interrupted, so the signature may have needs that the cause does not. This is not stored.
    cut_short: bool = False

    @property
    def id(self) -> str:
        return self.signature.id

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
        return self.smallest.severity

    @property
    def flaky(self) -> bool:
        """It has never been confirmed."""
        telling = [each for each in self.seen if each.failed or each.fixed]
        return bool(telling) and all(each.flaky for each in telling)

    def unconfirmed(self) -> "Finding":
        return replace(self, seen=tuple(replace(each, flaky=each.failed) for each in self.seen))

    @property
    def reproducers(self) -> tuple[Reproducer, ...]:
        return (self.smallest, self.worst, *self.others)

    @property
    def dtypes(self) -> list[str]:
        return sorted({reproducer.dtype for reproducer in self.reproducers})
