"""The `fuzz` fixture. pytest loads this for every suite, so it imports the fuzzer only when a test asks for it."""

import secrets
from collections.abc import Callable
from typing import Any

import pytest

from fuzzer.durations import parse_duration
from fuzzer.paths import user_path


def seed(text: str) -> int:
    return secrets.randbelow(2**31) if text == "random" else int(text)


def duration(text: str) -> float:
    return parse_duration(text)


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("fuzzer", "fuzzing JAX numerics")
    group.addoption("--fuzz-corpus", metavar="DIR", help="Where findings are kept (default: fuzz_corpus).")
    group.addoption("--fuzz-time", type=duration, metavar="90s", help="Search this long in each call of `fuzz`.")
    group.addoption("--fuzz-seed", type=seed, metavar="N|random", help="Search with this seed, not the tests' own.")
    parser.addini("fuzz_corpus", "Where findings are kept, relative to the root directory.", default="corpus")


@pytest.fixture
def fuzz(request: pytest.FixtureRequest) -> Callable[..., Any]:
    """`fuzzer.fuzz` with a corpus. The test fails on a finding of `fail_on` severity that has not been accepted."""
    from fuzzer.api.suites import FuzzTest

    config = request.config
    corpus = user_path(config.option.fuzz_corpus or config.getini("fuzz_corpus"))
    base = config.invocation_params.dir if config.option.fuzz_corpus else config.rootpath
    # xdist adds "@group" to the ids of grouped tests, so the id is made from the parts.
    parent = request.node.parent.nodeid
    return FuzzTest(f"{parent}::{request.node.name}", base / corpus, config.option.fuzz_time, config.option.fuzz_seed)
