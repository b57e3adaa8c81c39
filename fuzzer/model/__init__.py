"""The plain, frozen data that every other layer passes around."""

from fuzzer.errors import UsageError, unknown_name
from fuzzer.model.finding import Environment, Finding, Reproducer, Sighting, Signature, Status
from fuzzer.model.program import Case, Layer, Program, Spec
from fuzzer.model.result import Evidence, Explanation, Kind, Result, Severity, Verdict

__all__ = [
    "Case",
    "Environment",
    "Evidence",
    "Explanation",
    "Finding",
    "Kind",
    "Layer",
    "Program",
    "Reproducer",
    "Result",
    "Severity",
    "Sighting",
    "Signature",
    "Spec",
    "Status",
    "UsageError",
    "Verdict",
    "unknown_name",
]
