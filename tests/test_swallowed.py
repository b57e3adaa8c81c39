import sys

from fuzzer.swallowed import when_swallowed


class Raises:
    def __init__(self, kind):
        self.kind = kind

    def __del__(self):
        raise self.kind


def test_only_the_named_kind_is_taken_from_a_finaliser(monkeypatch):
    heard = []
    monkeypatch.setattr(sys, "unraisablehook", lambda lost: heard.append(lost.exc_type))
    with when_swallowed(KeyboardInterrupt, lambda: heard.append("taken")):
        Raises(KeyboardInterrupt)
        Raises(ValueError)
    Raises(KeyboardInterrupt)
    assert heard == ["taken", ValueError, KeyboardInterrupt]
