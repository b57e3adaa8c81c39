"""What one would use without this fuzzer. Each peer counts (cases, values, failing cases) in some processor time."""

import time
import warnings
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import mpmath
import numpy as np
from hypothesis import HealthCheck, given, seed, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp

_TOLERANCES = {"float32": 1e-5, "float64": 1e-13}


class Counts(NamedTuple):
    cases: int
    values: int
    failing: int
    seconds: float


def _reals(array: np.ndarray) -> np.ndarray:
    return np.frompyfunc(lambda x: mpmath.mpf(float(x)), 1, 1)(array)


def _elementwise(name: str) -> Callable[..., list[Any]]:
    return lambda x: [getattr(mpmath, name)(each) for each in _reals(x)]


def _solved(a: np.ndarray, b: np.ndarray) -> list[Any]:
    try:
        return list(mpmath.lu_solve(mpmath.matrix(_reals(a).tolist()), mpmath.matrix(_reals(b).tolist())))
    except (ZeroDivisionError, TypeError):
        return []


def _problem(name: str, dtype: str) -> tuple[st.SearchStrategy[Any], Callable[..., Any], Callable[..., list[Any]]]:
    """Operands, JAX's function, and mpmath's."""
    elements = st.floats(allow_nan=False, allow_infinity=False, width=np.dtype(dtype).itemsize * 8)
    side = st.integers(1, 8)

    def arrays(*shapes: Any) -> st.SearchStrategy[Any]:
        return st.tuples(*(hnp.arrays(dtype, shape, elements=elements) for shape in shapes))

    if name == "matmul":
        operands = st.tuples(side, side, side).flatmap(lambda n: arrays(n[:2], n[1:]))
        return operands, jnp.matmul, lambda a, b: list((_reals(a) @ _reals(b)).flat)
    if name == "linalg.solve":
        return side.flatmap(lambda n: arrays((n, n), n)), jnp.linalg.solve, _solved
    if name in ("sum", "mean"):
        operands = arrays(hnp.array_shapes(max_dims=2, max_side=16))
        return operands, getattr(jnp, name), lambda x: [mpmath.fsum(_reals(x).flat) / (x.size if name == "mean" else 1)]
    return arrays(st.sampled_from((1, 4, 16, 32))), getattr(jnp, name), _elementwise(name)


def _obvious_on(name: str, dtype: str, seconds: float) -> Counts:
    (operands, function, exact), info, start = _problem(name, dtype), np.finfo(dtype), time.process_time()
    cases = values = failing = 0

    @seed(0)
    @settings(max_examples=10**9, database=None, deadline=None, suppress_health_check=list(HealthCheck))
    @given(operands)
    def test(arrays: Any) -> None:
        nonlocal cases, values, failing
        if time.process_time() - start > seconds:
            raise KeyboardInterrupt
        pairs = list(zip(np.ravel(function(*arrays)).tolist(), exact(*arrays), strict=False))
        judged = [(got, y) for got, y in pairs if isinstance(y, mpmath.mpf) and abs(y) < float(info.max)]
        cases, values = cases + 1, values + len(pairs)
        failing += not all(abs(got - y) <= _TOLERANCES[dtype] * abs(y) + float(info.tiny) for got, y in judged)

    with jax.enable_x64(dtype == "float64"), mpmath.workprec(128), suppress(KeyboardInterrupt):
        test()
    return Counts(cases, values, failing, time.process_time() - start)


def obvious(names: Sequence[str], dtype: str, seconds: float) -> Counts:
    """Hypothesis's arrays, jnp, and mpmath for each element, with a fixed relative tolerance."""
    each = [_obvious_on(name, dtype, seconds / len(names)) for name in names]
    return Counts(*map(sum, zip(*each, strict=True)))


def functional_algorithms(names: Sequence[str], dtype: str, seconds: float) -> Counts:
    """Its `validate_function` on its own samples, with its own parameters for each function."""
    from functional_algorithms import utils

    cases = values = failing = 0
    kind, start = np.dtype(dtype).type, time.process_time()
    with jax.enable_x64(dtype == "float64"), warnings.catch_warnings(action="ignore"):
        while time.process_time() - start < seconds:
            name = names[cases % len(names)]
            own = utils.function_validation_parameters(name, dtype)
            reference = getattr(utils.numpy_with_mpmath(extra_prec_multiplier=own["extra_prec_multiplier"]), name)
            samples = utils.real_samples(1001, dtype=kind, nonnegative=name in ("log", "sqrt"), include_infinity=False)
            samples = samples[abs(samples) < 1e30] if name == "exp" else samples
            passed, _ = utils.validate_function(
                lambda x, name=name: np.asarray(getattr(jnp, name)(x))[()],
                reference,
                samples,
                kind,
                verbose=False,
                workers=1,
                max_valid_ulp_count=own["max_valid_ulp_count"],
                max_bound_ulp_width=own["max_bound_ulp_width"],
            )
            cases, values, failing = cases + 1, values + len(samples), failing + (not passed)
    return Counts(cases, values, failing, time.process_time() - start)
