"""The causes that a finding states by itself, so that naming them needs neither JAX nor an experiment."""

import re
import textwrap

from fuzzer.model import Finding, Kind
from fuzzer.model.result import WRONG_VALUES


def evident_cause(finding: Finding) -> str | None:
    if not finding.target.promises_accuracy:
        return _of_composed(finding)
    return _of_exception(finding) if finding.kind is Kind.ERROR and finding.target.is_jaxs else None


def _of_composed(finding: Finding) -> str:
    """The shrinker has tried XLA's switches already, and the signature has the one that mends it."""
    needs = finding.signature.needs
    part = next((need for need in needs if need.startswith("XLA's")), "XLA")
    steps = " with ".join(f"`{need}`" for need in needs if need != part) or "a program"
    return f"{'miscompilation of' if finding.kind in WRONG_VALUES else f'{finding.kind} on'} {steps} in {part}"


def _of_exception(finding: Finding) -> str:
    """One `raise` has one message, whatever the op and its shapes."""
    message = finding.smallest.reason.partition("raises ")[2] or finding.smallest.reason
    general = re.sub(r"\w*\[[^\]]*\]|\([^)]*\)|\b\d+\b", "...", message)
    return "a transform raises " + textwrap.shorten(general, 100, placeholder=" ...")
