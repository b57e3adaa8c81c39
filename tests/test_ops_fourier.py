"""A transform is a sum, so its partial results may leave the range. Nothing else about an infinity is excused."""

import numpy as np
import pytest

from fuzzer.checking.checker import Checker
from tests.calls import case_of


@pytest.mark.parametrize(
    ("name", "x", "kwargs", "got", "verdict"),
    [
        # The first element is (2e38 + 2e38) / 4. NumPy and SciPy overflow there too.
        ("jnp.fft.irfft", [0, 1e38, 2e38], {}, [np.inf, -5e37, 0, -5e37], "documented"),
        ("jnp.fft.irfft", [0, 1e37, 2e37], {}, [np.inf, -5e36, 0, -5e36], "fail"),
        ("jnp.fft.irfft", [0, 1e38, 2e38], {}, [2e38, -5e37, 0, -5e37], "fail"),
        ("jnp.fft.irfft", [0, 1e38, 2e38], {}, [1e38, -5e37, 0, -5e37], "pass"),
        ("jsp.fft.dct", [2e38], {"norm": "ortho"}, [np.inf], "documented"),
        ("jsp.fft.dct", [1e38], {"norm": "ortho"}, [np.inf], "fail"),
    ],
)
def test_only_a_partial_sum_may_overflow(name, x, kwargs, got, verdict):
    with Checker() as checker:
        result = checker.judge_outputs(case_of(name, [x], kwargs), [np.float32(got)])[0]
    assert result.verdict == verdict, result.reason
