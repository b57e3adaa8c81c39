"""How a long call tells of its work, to whoever is listening. The layers below the interfaces print nothing."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar


class Listener:
    def begins(self, stage: str) -> None:
        """The work has come to a stage, such as "judging"."""

    def evaluates(self) -> None:
        """One more evaluation of a whole program starts."""


_LISTENER = ContextVar("listener", default=Listener())  # noqa: B039  (It has no state.)
listener = _LISTENER.get


@contextmanager
def heard_by(other: Listener) -> Iterator[None]:
    token = _LISTENER.set(other)
    try:
        yield
    finally:
        _LISTENER.reset(token)
