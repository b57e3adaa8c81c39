"""Bisecting. No test downloads a release: the other JAX is this one, mended."""

import math
import sys

import jax
import pytest

from fuzzer.execution.releases import KNOWN_RELEASES, NotInstalled, Releases
from fuzzer.findings.bisecting import State, Trial, bisect, changes
from tests.test_nights import QUICK, SPOILED_EXP


def bisected(first, last, unusable=(), hints=()):
    """For a fault that is in the releases from `first` to `last`."""
    faulty = KNOWN_RELEASES[KNOWN_RELEASES.index(first) : KNOWN_RELEASES.index(last) + 1]

    def attempt(release):
        return Trial(
            release, State.SKIPPED if release in unusable else State.FAILS if release in faulty else State.PASSES
        )

    trials = bisect(KNOWN_RELEASES, hints, attempt)
    return len(trials), [(each.change, each.release, each.skipped) for each in changes(trials)]


def test_both_ends_of_a_fault_are_found_in_few_tries():
    tries, found = bisected("0.5.1", "0.9.1", hints=["0.7.0"])
    assert found == [("came", "0.5.1", ()), ("went", "0.9.2", ())]
    assert tries <= 3 + 2 * math.log2(len(KNOWN_RELEASES))


def test_a_release_that_cannot_judge_it_is_named_and_not_guessed():
    assert bisected("0.4.18", "0.6.0", unusable=["0.6.1"])[1] == [("went", "0.6.2", ("0.6.1",))]
    assert bisected("0.5.0", "0.12.1", unusable=KNOWN_RELEASES[: KNOWN_RELEASES.index("0.5.0")])[1] == []


@pytest.mark.skipif(jax.__version__ not in KNOWN_RELEASES[2:], reason="it needs the two releases before this one")
def test_the_verb_says_where_a_fault_came(cli, plant, tmp_path, monkeypatch):
    oldest, middle, this = KNOWN_RELEASES[KNOWN_RELEASES.index(jax.__version__) - 2 :][:3]
    older = tmp_path / "older"
    older.write_text(f'#!/bin/sh\nOLDER={oldest} exec "{sys.executable}" "$@"\n')
    older.chmod(0o755)
    plant(f"if 'OLDER' in os.environ:\n    jax.__version__ = os.environ['OLDER']\nelse:\n    exec({SPOILED_EXP!r})")

    def interpreter(_, release):
        if release == middle:
            raise NotInstalled("it has no wheel")
        return str(older) if release == oldest else sys.executable

    monkeypatch.setenv("UV", sys.executable)
    monkeypatch.setattr(Releases, "interpreter", interpreter)
    (finding,) = cli("run", "jnp.exp", "--cases", 1, "--seed", 0, *QUICK).json["findings"]
    ran = cli("bisect", finding["id"], "--from", oldest, "--to", this, "--cache", "cache", "--json")
    assert ran.json["changes"] == [{"change": "came", "before": oldest, "release": this, "skipped": [middle]}]
    monkeypatch.setenv("UV", "no-such-program")
    assert "pip install uv" in cli("bisect", finding["id"]).err
