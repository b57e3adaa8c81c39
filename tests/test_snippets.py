"""A snippet exits 1 while its fault is there, also where one plain call would be right by luck or never end."""

import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import jax
import numpy as np
import pytest

from fuzzer.findings.corpus import Corpus
from fuzzer.model import Evidence, Finding, Kind, Reproducer, Severity, Signature
from fuzzer.reports import snippet as snippets
from fuzzer.reports.poison import may_read_unset_memory
from fuzzer.reports.snippet import snippet
from tests.calls import case_of


def reproducer(name, x, got, exact, tolerance=1e-6):
    evidence = Evidence("elements", (got,), (exact,), (tolerance,), 0, (0,))
    return Reproducer(case_of(name, [np.float32(x)], {}), Severity.HIGH, "wrong", 1e3, 100.0, evidence)


def finding_of(smallest, worst=None, region="ordinary"):
    signature = Signature(smallest.case.program.target.name, 0, Kind.INACCURATE, region)
    return Finding(signature, smallest, worst or smallest)


def status_here(finding):
    with pytest.raises(SystemExit) as ending:
        exec(snippet(finding).replace('jax.config.update("jax_platforms", "cpu")', ""), {})
    return ending.value.code


def ran_apart(text):
    return subprocess.run([sys.executable, "-"], input=text, capture_output=True, text=True)


@pytest.mark.skipif(jax.__version__ != "0.10.2", reason="these faults are known to be in JAX 0.10.2")
@pytest.mark.parametrize("finding_id", ["8c8884a06fd5", "935d4cea986a"], ids=["past an input", "never written"])
def test_unset_memory_is_nan(finding_id):
    ran = ran_apart(snippet(Corpus(Path(__file__).parents[1] / "corpus").find(finding_id).finding))
    assert (ran.returncode, ran.stdout.split()[:2]) == (1, ["got", "nan"]), ran.stderr


def test_a_healthy_op_never_sees_the_nan():
    finding = finding_of(reproducer("jnp.sum", [1, 2, 3], "1e30", "6.0"))
    assert may_read_unset_memory(finding)
    assert ran_apart(snippet(finding)).returncode == 0


@pytest.mark.parametrize(
    ("x", "got", "exact", "region"),
    [
        (6, "1e30", "6.0", "ordinary"),
        ([1, 5], "6.01", "6.0", "ordinary"),
        ([1e38, 2e38], "inf", "3e38", "huge"),
        ([1, 5], "0.0", "nan", "ordinary"),
    ],
)
def test_other_snippets_leave_memory_alone(x, got, exact, region):
    assert "mallopt" not in snippet(finding_of(reproducer("jnp.sum", x, got, exact), region=region))


def test_an_error_just_past_the_tolerance_fails():
    assert status_here(finding_of(reproducer("jnp.negative", 1, "-1.0", "-1.001638", 0.001636))) == 1
    assert status_here(finding_of(reproducer("jnp.negative", 1, "-1.0", "-1.00162", 0.001636))) == 0


def test_either_the_smallest_or_the_worst_case_may_show_the_fault():
    right, also_right = (reproducer("jnp.negative", x, "0.0", f"-{x}.0") for x in (1, 2))
    wrong = reproducer("jnp.negative", 3, "-3.0", "-3.1")
    pairs = [(right, wrong), (wrong, right), (right, also_right)]
    assert [status_here(finding_of(*pair)) for pair in pairs] == [1, 1, 0]


def test_a_special_function_that_hangs_in_this_release_exits_1(monkeypatch):
    monkeypatch.setattr(snippets, "DEFAULT_TIMEOUT", 0.01)
    finding = finding_of(reproducer("jax.scipy.special.erf", 1e30, "0.0", "1.0"), region="huge")
    hanging = "fun = lambda x: __import__('time').sleep(60) or 1.0"
    ran = ran_apart(snippet(finding).replace("fun = jax.scipy.special.erf", hanging))
    assert (ran.returncode, ran.stderr.split()[0]) == (1, "Timeout")
    assert "faulthandler" not in snippet(replace(finding, signature=replace(finding.signature, region="small")))
