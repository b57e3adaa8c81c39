"""A failure is believed once it has shown again, in a process that has run nothing else."""

from dataclasses import replace

from fuzzer.execution.runner import FreshRunner, Runners
from fuzzer.model import Case, Finding
from fuzzer.verdict.judge import REPLAYING, Judge


class Confirmer:
    """It starts nothing until it is first asked."""

    def __init__(self, timeout: float) -> None:
        self._judge = Judge(Runners(FreshRunner), timeout)

    def close(self) -> None:
        self._judge.runners.close()

    def fails(self, case: Case) -> bool:
        self._judge.runners.renew()
        return self._judge.judge(case, REPLAYING).failed

    def confirmed(self, finding: Finding) -> Finding:
        """The same finding, marked flaky if it does not repeat."""
        if self.fails(finding.smallest.case):
            return finding
        return replace(finding, seen=tuple(replace(each, flaky=each.failed) for each in finding.seen))
