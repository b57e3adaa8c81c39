"""The plain, frozen data that every other layer passes around."""

from fuzzer.errors import UsageError, unknown_name
from fuzzer.model.finding import Environment, Finding, Place, Reproducer, Sighting, Status
from fuzzer.model.program import Case, Layer, Program, Target
from fuzzer.model.result import Evidence, Explanation, Kind, Outcome, Replacement, Result, Severity, Verdict
from fuzzer.model.signature import Signature
from fuzzer.specs import Spec

__all__ = [
    "Case",
    "Environment",
    "Evidence",
    "Explanation",
    "Finding",
    "Kind",
    "Layer",
    "Outcome",
    "Place",
    "Program",
    "Replacement",
    "Reproducer",
    "Result",
    "Severity",
    "Sighting",
    "Signature",
    "Spec",
    "Status",
    "Target",
    "UsageError",
    "Verdict",
    "unknown_name",
]
