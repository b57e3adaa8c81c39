"""The constants that a program compares its values with. Where code branches, one side is often wrong."""

import inspect
from typing import Any

from fuzzer.execution.runner import Runner
from fuzzer.execution.staging import staged
from fuzzer.execution.text import FUNCTION, definition_lines, imports
from fuzzer.model import Program

_MOST_POINTS = 64


def compared_constants(closed: Any, passed: Any = ()) -> Any:
    """Runs in the runner, on any release of JAX, so it knows a jaxpr only by its attributes."""
    import numpy as np

    jaxpr = getattr(closed, "jaxpr", closed)
    known = dict(zip(map(id, jaxpr.constvars), getattr(closed, "consts", ())))  # noqa: B905  (Python 3.9)
    known.update(zip(map(id, jaxpr.invars[::-1]), passed[::-1]))  # noqa: B905
    found = set()
    for equation in jaxpr.eqns:
        name, values = equation.primitive.name, [getattr(v, "val", known.get(id(v))) for v in equation.invars]
        if name in ("lt", "le", "gt", "ge", "eq", "ne", "max", "min", "clamp", "select_n"):
            for value in values:
                if value is not None and np.size(value) <= 8 and np.asarray(value).dtype.kind in "fV":
                    found.update(np.asarray(value).astype(float).ravel().tolist())
        elif name in ("convert_element_type", "broadcast_in_dim", "copy", "neg", "stop_gradient"):
            known[id(equation.outvars[0])] = values[0]
        for parameter in equation.params.values():
            for inner in parameter if isinstance(parameter, (tuple, list)) else (parameter,):
                if hasattr(inner, "eqns"):
                    found |= compared_constants(inner, values)
    return found


def branch_points(runner: Runner, program: Program) -> list[float]:
    """Magnitudes, from the program's jaxpr. There are none if it cannot be traced, which its own run will show."""
    stage = staged(program)
    specs = ", ".join(f"jax.ShapeDtypeStruct({spec.shape}, np.dtype({spec.dtype!r}))" for spec in program.inputs)
    lines = [
        "from __future__ import annotations",
        *imports(stage),
        f"jax.config.update('jax_enable_x64', {program.x64})",
        *definition_lines(stage),
        inspect.getsource(compared_constants),
        f"found = compared_constants(jax.make_jaxpr({FUNCTION})({specs}))",
        "answer = sorted({abs(value) for value in found if 0 < abs(value) < np.inf})",
    ]
    return list(runner.ask("\n".join(lines)).value or [])[:_MOST_POINTS]
