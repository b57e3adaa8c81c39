"""One cause of failure, with the cases that show it."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from enum import StrEnum

import numpy as np

from fuzzer.model.program import Case, Loader, Program, Target
from fuzzer.model.result import WRONG_VALUES, Evidence, Kind, Result, Severity, names_no_number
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
        return self.smallest.severity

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
