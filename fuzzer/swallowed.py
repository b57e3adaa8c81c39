"""An exception that a signal raises may land in a finaliser or a garbage collector's callback, which cannot raise."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager


@contextmanager
def when_swallowed(kind: type[BaseException], then: Callable[[], object] = lambda: None) -> Iterator[None]:
    """Call `then`, where Python would print a traceback and carry on."""
    previous = sys.unraisablehook
    sys.unraisablehook = lambda lost: then() if lost.exc_type is kind else previous(lost)
    try:
        yield
    finally:
        sys.unraisablehook = previous
