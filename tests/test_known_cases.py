"""Public reports about JAX, with inputs of our own. The labels are model-labelled; each case names its source."""

import json
import os
import subprocess
from functools import cache
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import fuzzer

CASES = {case["id"]: case for case in json.loads((Path(__file__).parent / "data/known-cases.json").read_text())}
RELEASES = ("0.4.18", "0.4.30", "0.6.2", "0.10.2", "0.12.1", "0.12.2")
# Cases that are written as an expression, but are one call of an op: the keywords that say the same.
AS_ONE_CALL = {
    "logsumexp-grad-masked-nan": lambda a, mask: ([a], {"kwargs": {"where": mask}}),
    "nf-lstsq-cutoff": lambda a, b: ([a, b], {"output": 0}),
    "nf-eigh-basis-freedom": lambda a: ([a], {}),
    "conv-negative-low-padding": lambda x, kernel: (
        [x, kernel],
        {
            "kwargs": {
                "window_strides": (1, 1),
                "padding": ((0, -1), (-2, 1)),
                "dimension_numbers": ("NHWC", "HWIO", "NHWC"),
            }
        },
    ),
}
SINGLE_OP = [name for name, case in CASES.items() if not case["fn"] or name in AS_ONE_CALL]
# The borderline faults that we do not fail, with the verdict that they get and why.
NOT_FAILED = {
    # Both gamma functions have poles, and the quotient's limit depends on the direction of approach.
    "betaln-negative-integer": "ill-posed",
    # On a branch cut either side is the value at an input next to the stored one.
    "sqrt-complex-negative-zero": "pass",
    # Matrix functions have a normwise bound, and one roundoff of the entry 1e9 changes the result entirely.
    "expm-overscaling": "ill-posed",
    # The system has no solution, so no answer is right.
    "batched-triangular-solve-singular": "ill-posed",
}
# Later releases refuse this call, which is honest, and leaves nothing to check.
REFUSED_ONCE_FIXED = {"dct-forward-norm-ignored"}


def judged(case, backend="cpu"):
    args = [eval(text, {"np": np, "jnp": jnp}) for text in case["args"]]
    args, options = AS_ONE_CALL[case["id"]](*args) if case["fn"] else (args, {"kwargs": case["kwargs"]})
    return fuzzer.check(case["op"], *args, transform=case["transform"], wrt=case["wrt"], backend=backend, **options)


def assert_right_verdict(case, result, release):
    if case["id"] in NOT_FAILED:
        assert case["borderline"]
        assert result.verdict == NOT_FAILED[case["id"]], result.reason
    elif release in case["faulty_in"]:
        assert result.verdict == "fail", result.reason
    elif case["fault"]:
        assert result.verdict == ("unchecked" if case["id"] in REFUSED_ONCE_FIXED else "pass"), result.reason
    else:
        assert result.verdict in ("pass", "ill-posed", "documented"), result.reason


@pytest.mark.newest
@pytest.mark.parametrize("name", SINGLE_OP)
def test_on_this_jax(name):
    if CASES[name]["fault"] and jax.__version__ not in RELEASES:
        pytest.skip(f"it is not known whether JAX {jax.__version__} has this fault")
    assert_right_verdict(CASES[name], judged(CASES[name]), jax.__version__)


@cache
def other_releases():
    """The interpreters in FUZZER_TEST_PYTHONS, by their JAX's version."""
    paths = filter(None, os.environ.get("FUZZER_TEST_PYTHONS", "").split(os.pathsep))
    command = ["-c", "import jax; print(jax.__version__)"]
    return {subprocess.check_output([path, *command], text=True).strip(): path for path in paths}


@pytest.mark.parametrize(
    "name",
    [
        name
        for name in SINGLE_OP
        if {*CASES[name]["faulty_in"]} - {"0.12.1", "0.12.2"} and "0.10.2" not in CASES[name]["faulty_in"]
    ],
)
def test_on_an_old_release_that_has_it(name):
    release = next((release for release in CASES[name]["faulty_in"] if release in other_releases()), None)
    if release is None:
        pytest.skip(f"FUZZER_TEST_PYTHONS names no interpreter with JAX {' or '.join(CASES[name]['faulty_in'])}")
    assert_right_verdict(CASES[name], judged(CASES[name], f"python:{other_releases()[release]}"), release)


COMPOSITE = [name for name, case in CASES.items() if case["fn"]]
# As a user's function, each of these is a formula that loses its digits. The fault is the formula's, and not JAX's.
UNSTABLE_AS_WRITTEN = {"nf-bf16-excess", "nf-jit-log-exp"}
XLA_PARTS = {
    "softmax-scaled-logits-jit-fma": "fusion pass",
    "jit-matvec-square-sum-large-batch": "YNNPACK kernels",
    "jit-crop-folded-into-window": "algsimp pass",
}


@pytest.mark.newest
@pytest.mark.parametrize("name", COMPOSITE)
def test_a_composite_case(name):
    case, names = CASES[name], {"jax": jax, "jnp": jnp, "lax": lax, "np": np}
    if case["fault"] and jax.__version__ not in RELEASES:
        pytest.skip(f"it is not known whether JAX {jax.__version__} has this fault")
    args = [eval(text, names) for text in case["args"]]
    result = fuzzer.check(eval(case["fn"], names), *args, transform=case["transform"], wrt=case["wrt"])
    if name in UNSTABLE_AS_WRITTEN:
        assert result.verdict == "pass" or result.blame == "formula"
    else:
        assert_right_verdict(case, result, jax.__version__)
    if name in XLA_PARTS and jax.__version__ == "0.10.2":
        assert (result.blame, XLA_PARTS[name] in result.explanation.detail) == ("backend", True)
