"""What all calls of the Python interface share: their runners, and a lock."""

import atexit
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache

from fuzzer.checking.checker import Checker
from fuzzer.durations import seconds_in
from fuzzer.execution.runners import Runners

DEFAULT_TIMEOUT = 60

# The runners and mpmath's precision are shared.
_LOCK = threading.RLock()


@cache
def _shared_runners() -> Runners:
    runners = Runners()
    atexit.register(runners.close)
    return runners


@contextmanager
def session(timeout: float | str | None = None) -> Iterator[Checker]:
    """A checker for one call of the interface. A caller's own `jit` or `vmap` does not see what is done with it."""
    with _LOCK, ExitStack() as stack:
        runners = _shared_runners()
        runners.timeout = DEFAULT_TIMEOUT if timeout is None else seconds_in(timeout, "timeout")
        stack.enter_context(runners.active())
        if "jax" in sys.modules:
            from jax.core import eval_context

            stack.enter_context(eval_context())
        yield Checker(runners, runners.timeout, limits_oracle=timeout is not None)
