"""Error by line and layer, from Python."""

from collections.abc import Mapping
from typing import Any

from fuzzer.api.session import session
from fuzzer.api.subjects import Call, Callee, subject_of
from fuzzer.profiling.measuring import profile_of
from fuzzer.profiling.profile import Profile


def profile(
    fn: Callee,
    *args: Any,
    kwargs: Mapping[str, Any] | None = None,
    transform: str = "eager",
    wrt: int = 0,
    backend: str = "cpu",
    output: int | str | None = None,
    timeout: float | str | None = None,
    memory: float | str | None = None,
) -> Profile:
    """Each line's and layer's share of a call's rounding error. `print` shows a table, and `save` writes a page.

    >>> profile(lambda x: (x + 1e4) - 1e4, jnp.float32(0.1)).lines[0].operation
    'add'

    Args:
        fn, *args, kwargs, transform, wrt, backend, output, timeout: as for `check`.
        memory: as for `check`, but a call that would not fit raises OracleGaveUp.
    """
    with session(timeout) as checker:
        return profile_of(checker, subject_of(Call(fn, args, kwargs, transform, wrt, output, backend)).case, memory)
