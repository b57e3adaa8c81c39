"""A failure is believed once it has shown again, in a process that has run nothing else."""

import sys

from fuzzer.checking.checker import REPLAYING, Checker
from fuzzer.execution.runner import SHORT_TIMEOUT
from fuzzer.execution.runners import Runners
from fuzzer.model import Case, Finding, Kind, Result, Severity, Verdict


class Confirmer:
    """It starts nothing until it is first asked."""

    def __init__(self, timeout: float) -> None:
        self._checker = Checker(Runners(timeout, renewable=True), timeout)
        self._believed: set[tuple[str, Severity, str]] = set()

    def close(self) -> None:
        self._checker.runners.close()

    def _afresh(self, case: Case, timeout: float | None) -> Result:
        self._checker.runners.renew()
        return self._checker.check(case, REPLAYING, timeout)

    def fails(self, case: Case, timeout: float | None = None) -> bool:
        return self._afresh(case, timeout).failed

    def confirmed(self, finding: Finding) -> Finding:
        """The same finding, marked flaky if it is seen not to repeat. A lack of time shows no such thing."""
        key = (finding.id, finding.severity, finding.smallest.case.backend)
        # One that is handed over while its visit is being stopped would be lost in the wait for a process.
        if finding.flaky or key in self._believed or isinstance(sys.exception(), KeyboardInterrupt):
            return finding
        # A campaign that is ending cannot wait out a hang for a second time.
        is_pressed = finding.cut_short and finding.kind is Kind.HANG
        result = self._afresh(finding.smallest.case, min(SHORT_TIMEOUT, self._checker.timeout) if is_pressed else None)
        if result.failed:
            self._believed.add(key)
        is_unjudged = result.verdict is Verdict.UNCHECKED and result.got is not None
        return finding if result.failed or is_unjudged else finding.unconfirmed()
