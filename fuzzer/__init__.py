"""Is it a bug, or just floating point? A differential fuzzer for JAX's numerics.

Names are imported on first use, so that the command line starts quickly.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from fuzzer.api import check as check
    from fuzzer.api import exact as exact
    from fuzzer.model import Result as Result
    from fuzzer.model import UsageError as UsageError

__version__ = "0.1.0"

_HOMES = {"check": "api", "exact": "api", "Result": "model", "UsageError": "model"}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'fuzzer' has no attribute {name!r}")
    return getattr(importlib.import_module(f"fuzzer.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*globals(), *_HOMES]
