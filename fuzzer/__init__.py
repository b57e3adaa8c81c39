"""Is it a bug, or just floating point? A differential fuzzer for JAX's numerics.

Names are imported on first use, so that the command line starts quickly.
"""

import importlib
from typing import TYPE_CHECKING, Any

from fuzzer.version import VERSION

if TYPE_CHECKING:
    from fuzzer.api.accuracy import accuracy as accuracy
    from fuzzer.api.checking import AccuracyWarning as AccuracyWarning
    from fuzzer.api.checking import assert_accurate as assert_accurate
    from fuzzer.api.checking import check as check
    from fuzzer.api.checking import exact as exact
    from fuzzer.api.checking import explain as explain
    from fuzzer.api.fuzzing import fuzz as fuzz
    from fuzzer.api.gradients import check_grads as check_grads
    from fuzzer.api.profiling import profile as profile
    from fuzzer.api.repairing import repair as repair
    from fuzzer.model import Explanation as Explanation
    from fuzzer.model import Finding as Finding
    from fuzzer.model import Result as Result
    from fuzzer.model import UsageError as UsageError
    from fuzzer.oracle.numbers import OracleGaveUp as OracleGaveUp
    from fuzzer.tracing.registry import register_reference as register_reference

__version__ = VERSION

_HOMES = {
    **dict.fromkeys(("AccuracyWarning", "assert_accurate", "check", "exact", "explain"), "api.checking"),
    **dict.fromkeys(("Explanation", "Finding", "Result", "UsageError"), "model"),
    "accuracy": "api.accuracy",
    "check_grads": "api.gradients",
    "fuzz": "api.fuzzing",
    "profile": "api.profiling",
    "repair": "api.repairing",
    "OracleGaveUp": "oracle.numbers",
    "register_reference": "tracing.registry",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'fuzzer' has no attribute {name!r}")
    return getattr(importlib.import_module(f"fuzzer.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*globals(), *_HOMES]
