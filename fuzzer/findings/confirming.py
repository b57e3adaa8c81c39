"""A failure is believed once it has shown again, in a process that has run nothing else."""

from fuzzer.checking.checker import REPLAYING, Checker
from fuzzer.execution.runner import SHORT_TIMEOUT
from fuzzer.execution.runners import Runners
from fuzzer.model import Case, Finding, Kind, Severity


class Confirmer:
    """It starts nothing until it is first asked."""

    def __init__(self, timeout: float) -> None:
        self._checker = Checker(Runners(timeout, renewable=True), timeout)
        self._believed: set[tuple[str, Severity, str]] = set()

    def close(self) -> None:
        self._checker.runners.close()

    def fails(self, case: Case, timeout: float | None = None) -> bool:
        self._checker.runners.renew()
        return self._checker.check(case, REPLAYING, timeout).failed

    def confirmed(self, finding: Finding) -> Finding:
        """The same finding, marked flaky if it does not repeat."""
        key = (finding.id, finding.severity, finding.smallest.case.backend)
        if finding.flaky or key in self._believed:
            return finding
        # A campaign that is ending cannot wait out a hang for a second time.
        is_pressed = finding.cut_short and finding.kind is Kind.HANG
        if self.fails(finding.smallest.case, min(SHORT_TIMEOUT, self._checker.timeout) if is_pressed else None):
            self._believed.add(key)
            return finding
        return finding.unconfirmed()
