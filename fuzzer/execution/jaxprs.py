"""Questions about a program's jaxpr, which can be put to a runner.

The source of `fingerprint` and `compared_constants` is sent there, and may meet any release of JAX. So they import
what they need themselves, and know a jaxpr only by its attributes.
"""

import inspect
from collections.abc import Callable, Sequence
from typing import Any

from fuzzer.execution.runner import Runner
from fuzzer.execution.text import FUNCTION, bare_lines
from fuzzer.model import Outcome, Program


def fingerprint(closed: Any, checksum: int = 0) -> int:
    """A number that is equal for two jaxprs with the same primitives and constants."""
    import zlib

    import jax
    import numpy as np

    jaxpr = getattr(closed, "jaxpr", closed)
    atoms = [*jaxpr.outvars, *(atom for equation in jaxpr.eqns for atom in equation.invars)]
    for value in (*getattr(closed, "consts", ()), *(atom.val for atom in atoms if hasattr(atom, "val"))):
        is_key = jax.numpy.issubdtype(getattr(value, "dtype", float), jax.dtypes.prng_key)
        checksum = zlib.crc32(np.asarray(jax.random.key_data(value) if is_key else value).tobytes(), checksum)
    for equation in jaxpr.eqns:
        checksum = zlib.crc32(equation.primitive.name.encode(), checksum)
        for parameter in equation.params.values():
            for inner in parameter if isinstance(parameter, (tuple, list)) else (parameter,):
                if hasattr(inner, "eqns"):
                    checksum = fingerprint(inner, checksum)
    return checksum


def compared_constants(closed: Any, passed: Any = ()) -> list[float]:
    """The magnitudes that a jaxpr compares its values with. Where code branches, one side is often wrong."""
    import numpy as np

    jaxpr = getattr(closed, "jaxpr", closed)
    known = dict(zip(map(id, jaxpr.constvars), getattr(closed, "consts", ())))  # noqa: B905  (Python 3.9)
    known.update(zip(map(id, jaxpr.invars[::-1]), passed[::-1]))  # noqa: B905
    found = []
    for equation in jaxpr.eqns:
        name, values = equation.primitive.name, [getattr(v, "val", known.get(id(v))) for v in equation.invars]
        if name in ("lt", "le", "gt", "ge", "eq", "ne", "max", "min", "clamp", "select_n"):
            for value in values:
                if value is not None and np.size(value) <= 8 and np.asarray(value).dtype.kind in "fV":
                    found += np.asarray(value).astype(float).ravel().tolist()
        elif name in ("convert_element_type", "broadcast_in_dim", "copy", "neg", "stop_gradient"):
            known[id(equation.outvars[0])] = values[0]
        for parameter in equation.params.values():
            for inner in parameter if isinstance(parameter, (tuple, list)) else (parameter,):
                if hasattr(inner, "eqns"):
                    found += compared_constants(inner, values)
    return sorted({abs(value) for value in found if 0 < abs(value) < np.inf})


def ask_of_jaxpr(
    runner: Runner,
    question: Callable[..., Any],
    program: Program,
    text: tuple[Sequence[str], Sequence[str]],
    seconds: float,
) -> Outcome:
    """The question's answer as the `value`. `text` is the program's setup, and the lines that define FUNCTION."""
    setup, definition = text
    specs = ", ".join(f"jax.ShapeDtypeStruct({spec.shape}, np.dtype({spec.dtype!r}))" for spec in program.inputs)
    lines = [
        *definition,
        *bare_lines(inspect.getsource(question)),
        f"answer = {question.__name__}(jax.make_jaxpr(lambda *inputs: {FUNCTION}(*inputs))({specs}))",
    ]
    return runner.ask("\n".join(lines), setup, seconds, x64=program.x64)
