"""What NumPy and SciPy give for a finding's call, to stand beside JAX's value in a bug report.

They never decide a verdict. But a maintainer's first question is what they give, and where JAX calls SciPy's LAPACK and
SciPy is wrong in the same way, the report belongs with SciPy.
"""

import importlib
import multiprocessing
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial, reduce
from typing import Any

import numpy as np

from fuzzer.checking.checker import REPLAYING, Checker
from fuzzer.model import Case, Evidence, Finding, Layer
from strategies.formats import Array, is_float, widen

Witness = Callable[[Sequence[Array]], Array]

_LIBRARIES = {"numpy": "NumPy", "scipy": "SciPy"}
# Some of SciPy's series never end, in C, so they run in a process of their own.
_SECONDS = 30
STEPS = (1e-4, 1e-2, 1e-6, 1e-8)
_MOST_DIFFERENCED = 200


@dataclass(frozen=True)
class Opinion:
    """`value` is that of the failing element, or the whole first output where a residual shows the failure."""

    library: str
    function: str
    value: Array
    is_right: bool = False
    is_as_jaxs: bool = False
    is_differenced: bool = False


def differenced(inner: Witness, layer: Layer, step: float, inputs: Sequence[Array]) -> Array:
    """The derivative that a transform takes, by central differences of a relative `step`."""
    if layer.name == "hessian":
        once = Layer("jacfwd", layer.wrt)
        return differenced(partial(differenced, inner, once, step), once, step, inputs)
    own, x = inputs[: -1 if layer.name in ("jvp", "vjp") else None], inputs[layer.wrt]

    def slope(place: int) -> Array:
        move = np.eye(1, x.size, place).reshape(x.shape) * (size := step * (abs(x.flat[place]) or 1))
        ahead, behind = (inner([*own[: layer.wrt], np.asarray(y), *own[layer.wrt + 1 :]]) for y in (x + move, x - move))
        return np.asarray((ahead - behind) / (2 * size))

    jacobian = np.stack([slope(place).ravel() for place in range(x.size)], axis=-1)
    if layer.name in ("jvp", "vjp"):
        return np.asarray(jacobian @ inputs[-1].ravel() if layer.name == "jvp" else inputs[-1].ravel() @ jacobian)
    return np.asarray(jacobian[layer.element or 0] if layer.name == "grad" else jacobian)


def called(function: Callable[..., Any], case: Case, output: int, inputs: Sequence[Array]) -> Array:
    """One output of a function that takes the arguments of the case's op."""
    program = case.program
    args, keywords = program.target.op.arguments(program.operands, [x[()] for x in inputs], dict(program.kwargs))
    result = function(*args, **keywords)
    return np.asarray(result[int(program.view or output)] if isinstance(result, tuple) else result)


def _namesakes(op: str) -> list[str]:
    """JAX's linear algebra on a CPU runs SciPy's LAPACK, whichever module publishes it, so both libraries are asked."""
    module, _, name = op.removeprefix("jax.").rpartition(".")
    if module.endswith("linalg"):
        return [f"numpy.linalg.{name}", f"scipy.linalg.{name}"]
    return [f"{module}.{name}"] if module.partition(".")[0] in _LIBRARIES else []


def _values(function: Callable[..., Any], case: Case, output: int) -> Iterator[Array]:
    """The function's value in the case's dtype, or its differences in float64 for each step."""
    derivatives = [layer for layer in case.program.layers if layer.name not in ("jit", "checkpoint")]
    if not derivatives:
        yield called(function, case, output, case.inputs)
    elif case.size < _MOST_DIFFERENCED and not any(layer.in_axes for layer in derivatives):
        for step in STEPS:
            witness: Witness = partial(called, function, case, output)
            for layer in derivatives:
                witness = partial(differenced, witness, layer, step)
            yield witness([widen(x) if is_float(x.dtype) else x for x in case.inputs])


def _on_element(values: Sequence[Array], evidence: Evidence, *, is_differenced: bool) -> tuple[Array, bool, bool]:
    """The failing element of the best of these values; whether it is right; and whether it is JAX's."""
    got, exact, tolerance = complex(evidence.got[0]), complex(evidence.exact[0]), evidence.tolerance[0]
    elements = [widen(each.ravel()[evidence.indices[0]]) for each in values]
    value = min(elements, key=lambda each: np.nan_to_num(abs(each - exact), nan=np.inf))
    error = float(np.nan_to_num(abs(got - exact), nan=np.inf))
    # Differences have few digits, so they are right if they side clearly with the exact value.
    room = max(tolerance, min(error, abs(exact) or error) / 100) if is_differenced else tolerance

    def is_near(other: complex) -> bool:
        return bool(np.isclose(value, other, rtol=0, atol=min(room, np.finfo(float).max), equal_nan=True))

    return value, is_near(exact), is_near(got) and not is_near(exact)


def _opinions(case: Case, evidence: Evidence, jaxs: Array | None) -> list[Opinion]:
    """`jaxs` is JAX's first output, for a failure that has no element to compare."""
    opinions, is_differenced = [], any(layer.name not in ("jit", "checkpoint") for layer in case.program.layers)
    for name in _namesakes(case.program.target.name):
        package, *path = name.split(".")
        # It may not exist, or may take other arguments.
        with suppress(Exception), warnings.catch_warnings(action="ignore"):
            module = importlib.import_module(package)
            library = f"{_LIBRARIES[package]} {module.__version__}"
            values = list(_values(reduce(getattr, path, module), case, evidence.output))  # type: ignore[arg-type]
            if jaxs is not None:
                is_same = np.allclose(values[0], jaxs, 8 * case.program.format.unit_roundoff, 0, equal_nan=True)
                opinions.append(Opinion(library, name, values[0], is_as_jaxs=bool(is_same)))
                continue
            value, is_right, is_as_jaxs = _on_element(values, evidence, is_differenced=is_differenced)
            # Differences that disagree say more about their step than about the derivative.
            if is_right or not is_differenced:
                shown = value if is_differenced else values[0].ravel()[evidence.indices[0]]
                opinions.append(Opinion(library, name, np.asarray(shown), is_right, is_as_jaxs, is_differenced))
    return opinions


def second_opinions(finding: Finding) -> list[Opinion]:
    """Empty where neither library has the function, takes its arguments, or answers in time."""
    case, evidence, jaxs = finding.smallest.case, finding.smallest.evidence, None
    if not (finding.target.is_jaxs and _namesakes(finding.op)) or evidence is None:
        return []
    if evidence.check in ("residual", "finite") and not case.program.layers:
        with Checker() as checker:
            if not (result := checker.check(case, REPLAYING)).failed or not result.outputs:
                return []
        jaxs = result.outputs[0]
    elif evidence.check != "elements":
        return []
    with multiprocessing.get_context("spawn").Pool(1) as pool, suppress(multiprocessing.TimeoutError):
        return pool.apply_async(_opinions, (case, evidence, jaxs)).get(_SECONDS)
    return []
