"""Every public function documents each of its arguments, and has an example that runs."""

import doctest
import inspect
import re
from functools import partial

import hypothesis
import jax
import jax.numpy as jnp
import pytest

import fuzzer
import strategies

SEEDED = hypothesis.settings(database=None, derandomize=True, max_examples=2000)
PUBLIC = {name: getattr(package, name) for package in (fuzzer, strategies) for name in package.__all__}
FUNCTIONS = sorted(name for name, thing in PUBLIC.items() if inspect.isfunction(thing))


def documented_arguments(function):
    """The names before the colon of each entry under "Args:". One entry may have several."""
    section = inspect.getdoc(function).partition("\nArgs:\n")[2].partition("\n\n")[0]
    return {name for names in re.findall(r"^    ([\w*][\w*, ]*):", section, re.M) for name in re.findall(r"\w+", names)}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_each_argument_is_documented(name):
    assert documented_arguments(PUBLIC[name]) == set(inspect.signature(PUBLIC[name]).parameters)


@pytest.mark.parametrize("name", FUNCTIONS)
def test_its_example_runs(name, monkeypatch):
    monkeypatch.setattr(hypothesis, "find", partial(hypothesis.find, settings=SEEDED))
    namespace = {"__name__": "__main__", "jax": jax, "jnp": jnp, **PUBLIC}
    test = doctest.DocTestParser().get_doctest(inspect.getdoc(PUBLIC[name]), namespace, name, None, None)
    results = doctest.DocTestRunner(verbose=False).run(test)
    assert results.attempted and not results.failed
