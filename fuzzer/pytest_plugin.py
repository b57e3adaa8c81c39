"""The `fuzz` fixture. pytest loads this for every suite, so it imports the fuzzer only when that is asked for."""

import pickle
import secrets
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import pytest

from fuzzer.durations import parse_duration
from fuzzer.errors import UsageError
from fuzzer.paths import user_path

_OUT, _REPLAY = "fuzz-out", "fuzz-replay"


def seed(text: str) -> int:
    return secrets.randbelow(2**31) if text == "random" else int(text)


def duration(text: str) -> float:
    return parse_duration(text)


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("fuzzer", "fuzzing JAX numerics")
    group.addoption("--fuzz-corpus", metavar="DIR", help="Where findings are kept (default: fuzz_corpus).")
    group.addoption("--fuzz-time", type=duration, metavar="90s", help="Search this long in each call of `fuzz`.")
    group.addoption("--fuzz-seed", type=seed, metavar="N|random", help="Search with this seed, not the tests' own.")
    group.addoption("--fuzz-out", metavar="DIR", help="Write a page and reports on all that was fuzzed here.")
    group.addoption("--fuzz-replay", action="store_true", help="Only replay the stored findings of tests that fuzz.")
    group.addoption("--fuzz-record", metavar="FILE", help="Write the calls into --fuzz-module here, for `run --calls`.")
    group.addoption("--fuzz-module", action="append", default=[], metavar="PKG", help="A package to record.")
    parser.addini("fuzz_corpus", "Where findings are kept, relative to the root directory.", default="corpus")


def pytest_configure(config: pytest.Config) -> None:
    if config.option.fuzz_replay and config.option.fuzz_time:
        raise pytest.UsageError("--fuzz-replay searches nothing, so it takes no --fuzz-time")
    if config.option.fuzz_replay:
        config.pluginmanager.register(_Replaying(), _REPLAY)
    if config.option.fuzz_out:
        config.pluginmanager.register(_Reporting(config), _OUT)
    if bool(config.option.fuzz_record) != bool(config.option.fuzz_module):
        raise pytest.UsageError("--fuzz-record FILE and --fuzz-module PKG go together")
    if config.option.fuzz_record:
        from fuzzer.pytest_recording import Recording

        config.pluginmanager.register(Recording(config), "fuzz-record")


def corpus_of(config: pytest.Config) -> Path:
    base = config.invocation_params.dir if config.option.fuzz_corpus else config.rootpath
    return base / user_path(config.option.fuzz_corpus or config.getini("fuzz_corpus"))


class _Replaying:
    """Runs only the tests that fuzz, and lists what became of each finding."""

    def __init__(self) -> None:
        self._lines: list[str] = []

    def pytest_collection_modifyitems(self, config: pytest.Config, items: list[pytest.Item]) -> None:
        fuzzing = {item: "fuzz" in getattr(item, "fixturenames", ()) for item in items}
        config.hook.pytest_deselected(items=[item for item in items if not fuzzing[item]])
        items[:] = [item for item in items if fuzzing[item]]

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if report.when == "teardown":
            self._lines += [str(line) for name, line in report.user_properties if name == _REPLAY]

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        terminalreporter.section("replayed findings")
        for line in self._lines or ["The corpus has no findings of these tests."]:
            terminalreporter.line(line)


class _Reporting:
    """Each process gathers what its own tests saw. Under xdist, the controller adds those up and writes."""

    def __init__(self, config: pytest.Config) -> None:
        from fuzzer.api.suite_reports import SuiteReport
        from fuzzer.campaign.nightly import claimed
        from fuzzer.findings.corpus import Corpus

        self.report, self._last_word = SuiteReport(), ""
        self._out = config.invocation_params.dir / user_path(config.option.fuzz_out)
        if not hasattr(config, "workerinput"):
            held = ExitStack()
            config.add_cleanup(held.close)
            try:
                held.enter_context(claimed(self._out, Corpus(corpus_of(config))))
            except UsageError as error:
                raise pytest.UsageError(str(error).replace("--out", "--fuzz-out")) from None

    @pytest.hookimpl(optionalhook=True)
    def pytest_testnodedown(self, node: Any, error: object) -> None:
        if data := getattr(node, "workeroutput", {}).pop(_OUT, None):
            self.report.add(pickle.loads(data))
        elif error:
            self.report.summary.warn("a worker of pytest-xdist died, so what its tests found is only in the corpus")

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        if hasattr(session.config, "workeroutput"):
            import cloudpickle

            session.config.workeroutput[_OUT] = cloudpickle.dumps(self.report)
        elif not session.config.option.collectonly:
            try:
                self._last_word = f"Fuzzing report: {self.report.write(self._out)}"
            except UsageError as error:
                self._last_word = f"The fuzzing report was not written: {error}"
                session.exitstatus = session.exitstatus or pytest.ExitCode.USAGE_ERROR

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        terminalreporter.line(self._last_word)


@pytest.fixture
def fuzz(request: pytest.FixtureRequest) -> Callable[..., Any]:
    """`fuzzer.fuzz` with a corpus. The test fails on a finding of `fail_on` severity that has not been accepted."""
    from fuzzer.api.suites import FuzzTest

    config, option = request.config, request.config.option

    def tell(line: str) -> None:
        request.node.user_properties.append((_REPLAY, line))

    # xdist adds "@group" to the ids of grouped tests, so the id is made from the parts.
    test = f"{request.node.parent.nodeid}::{request.node.name}"
    report = getattr(config.pluginmanager.get_plugin(_OUT), "report", None)
    replaying = tell if option.fuzz_replay else None
    return FuzzTest(test, corpus_of(config), option.fuzz_time, option.fuzz_seed, report, replaying)
