"""Each `precision=` is granted what JAX documents for it, and no more."""

from dataclasses import replace

import jax.numpy as jnp
import numpy as np
import pytest

import fuzzer
from fuzzer.checking.checker import Checker
from fuzzer.drawing.choosing import draws
from fuzzer.model import Kind, Outcome
from fuzzer.ops.catalogue import find_op
from tests.calls import case_of

A, B = np.random.default_rng(0).uniform(1, 2, (2, 8, 8)).astype(np.float32)


class Spoiling(Checker):
    """Scales every result but those at the highest precision, as a kernel with too few bits would spoil only those."""

    error = 0.0

    def run(self, case, timeout=None):
        outcome = super().run(replace(case, backend="cpu") if self.error else case, timeout)
        if case.program.highest_precision:
            return outcome
        return Outcome([y * y.dtype.type(1 + self.error) for y in outcome.outputs])


def verdicts(checker, case, errors):
    spoiling, found = Spoiling(checker.runners, checker.timeout), []
    for spoiling.error in errors:
        found.append(spoiling.check(case).verdict)
    return found


@pytest.mark.parametrize(
    ("backend", "precision", "dtype", "too_much"),
    [
        ("emulated-tf32", "default", "float32", 2**-5),
        ("emulated-tf32", "high", "float32", 2**-5),
        ("emulated-tf32", "DEFAULT", "float32", 2**-5),
        ("emulated-bf16", "default", "float32", 2**-2),
        ("emulated-bf16", "high", "float32", 2**-10),
        ("cpu", "F16_F16_F16", "float32", 2**-5),
        ("cpu", "BF16_BF16_F32", "float64", 2**-2),
        ("cpu", "F32_F32_F32", "float64", 2**-18),
    ],
)
def test_a_stated_precision_is_documented_up_to_its_own_roundoff(checker, backend, precision, dtype, too_much):
    a, b = (x.astype(dtype) / 3 for x in (A, B))
    case = case_of("jax.lax.dot", [a, b], {"precision": precision}, backend=backend)
    assert verdicts(checker, case, [0, too_much]) == ["documented", "fail"]


@pytest.mark.parametrize(
    ("backend", "keywords", "dtype"),
    [
        ("emulated-tf32", {}, "float64"),
        ("emulated-tf32", {"precision": "highest"}, "float32"),
        ("cpu", {"precision": "default"}, "float32"),
    ],
)
def test_nothing_is_granted_where_precision_has_no_effect(checker, backend, keywords, dtype):
    case = case_of("jax.lax.dot", [A.astype(dtype), B.astype(dtype)], keywords, backend=backend)
    assert verdicts(checker, case, [0, 2**-13]) == ["pass", "fail"]


def test_numbers_outside_an_algorithms_range_are_unchecked(checker):
    result = checker.check(case_of("jax.lax.dot", [A * 1e3, B * 1e3], {"precision": "F16_F16_F16"}))
    assert (result.verdict, "range of the dot algorithm" in result.reason) == ("unchecked", True)


def test_a_function_that_states_its_precision_is_degraded_and_told_to_change_that():
    result = fuzzer.check(lambda a, b: jnp.matmul(a, b, precision="default"), A, B, backend="emulated-bf16")
    assert (result.kind, result.explanation.remedies[0]) == (Kind.DEGRADED, 'pass precision="highest" to the products')


def test_levels_and_algorithms_are_drawn():
    drawn = set(draws(find_op("jax.lax.dot_general").keywords["precision"], 100, 0))
    assert drawn >= {"default", "high", "highest", "DEFAULT", "BF16_BF16_F32_X3", "TF32_TF32_F32"}
