"""`pytest --fuzz-record FILE --fuzz-module PKG`: write the calls that a suite makes into a package."""

import sys
from collections import Counter
from contextlib import ExitStack
from typing import Any

import pytest

from fuzzer.errors import UsageError
from fuzzer.findings.files import write_whole, writing_to
from fuzzer.libraries.recorded import lines_of
from fuzzer.libraries.recording import Recorder
from fuzzer.paths import user_path

_KEY, _MOST_REASONS = "fuzz-record", 3


class Recording:
    """Under xdist each worker records its own tests, and the controller writes."""

    def __init__(self, config: pytest.Config) -> None:
        self._file = config.invocation_params.dir / user_path(config.option.fuzz_record)
        self._recorder, self._held = Recorder(config.option.fuzz_module), ExitStack()
        self._lines, self._left_out, self._summary = set[bytes](), dict[str, str](), list[str]()
        config.add_cleanup(self._held.close)

    def pytest_sessionstart(self, session: pytest.Session) -> None:
        """Before the tests are collected, since they import its functions by name."""
        sys.path.append(str(session.config.rootpath))
        try:
            self._held.enter_context(self._recorder.open())
        except UsageError as error:
            raise pytest.UsageError(f"--fuzz-module: {error}") from None
        finally:
            sys.path.remove(str(session.config.rootpath))

    @pytest.hookimpl(optionalhook=True)
    def pytest_testnodedown(self, node: Any) -> None:
        lines, left_out = getattr(node, "workeroutput", {}).pop(_KEY, (b"", {}))
        self._lines.update(lines.splitlines(keepends=True))
        self._left_out |= left_out

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        own = lines_of(self._recorder.calls)
        if hasattr(session.config, "workeroutput"):
            session.config.workeroutput[_KEY] = own, self._recorder.left_out
            return
        lines = sorted(self._lines.union(own.splitlines(keepends=True)))
        reasons = Counter((self._left_out | self._recorder.left_out).values())
        self._summary = [f"Left out, for {n} of its functions: {why}" for why, n in reasons.most_common(_MOST_REASONS)]
        if not lines:
            self._summary.insert(0, f"No call was recorded, so {self._file} was not written.")
            return
        try:
            with writing_to(self._file.parent):
                write_whole(self._file, b"".join(lines))
            self._summary.insert(0, f"{len(lines):,} calls recorded; now: python -m fuzzer run --calls {self._file}")
        except UsageError as error:
            self._summary.insert(0, f"The calls were not written: {error}")
            session.exitstatus = session.exitstatus or pytest.ExitCode.USAGE_ERROR

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        for line in self._summary:
            terminalreporter.line(line)
