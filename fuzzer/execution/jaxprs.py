"""Questions about a program's jaxpr, which can be put to a runner.

The source of `fingerprint` and `listed` is sent there, and may meet any release of JAX. So they import
what they need themselves, and know a jaxpr only by its attributes.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from fuzzer.execution.runner import Runner
from fuzzer.execution.text import FUNCTION, source_lines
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


class Equation(NamedTuple):
    """Variables are known by number. Of its parameters it has the whole numbers, and of its results the first."""

    primitive: str
    params: Mapping[str, int]
    operands: Sequence[int]
    result: int
    dtype: str


class Listing(NamedTuple):
    """A jaxpr as plain data, with its calls inlined and without its shapes. The inputs are variables 0, 1 and so on."""

    constants: Mapping[int, Sequence[Any]]
    equations: Sequence[Equation]

    @staticmethod
    def read(answer: Any) -> "Listing":
        """From what `listed` gave. If there was no answer, it is empty."""
        constants, equations = answer or ((), ())
        return Listing(dict(constants), [Equation(*each) for each in equations])


def listed(closed: Any) -> Any:
    """A jaxpr's small real constants and its equations, for `Listing.read`. A loop is listed as its first turn."""
    import itertools

    import numpy as np

    constants, equations, numbers = [], [], itertools.count(len(closed.jaxpr.invars))

    def constant(value: Any) -> int:
        number, kind = next(numbers), getattr(getattr(value, "dtype", np.dtype(type(value))), "kind", "")
        if kind in ("f", "V", "i", "u", "b") and 0 < np.size(value) <= 8:
            constants.append((number, np.asarray(value).astype(float if kind in "fV" else int).ravel().tolist()))
        return number

    def walk(closed: Any, passed: Any) -> Any:
        jaxpr = getattr(closed, "jaxpr", closed)
        names = dict(zip(map(id, jaxpr.constvars), map(constant, getattr(closed, "consts", ()))))  # noqa: B905
        names.update(zip(map(id, jaxpr.invars[::-1]), passed[::-1]))  # noqa: B905  (Python 3.9)

        def named(atoms: Any) -> Any:
            return [constant(x.val) if hasattr(x, "val") else names.get(id(x), -1) for x in atoms]

        for equation in jaxpr.eqns:
            operands, values = named(equation.invars), equation.params.values()
            parts = [part for value in values for part in (value if isinstance(value, (tuple, list)) else (value,))]
            inner = [walk(part, operands) for part in parts if hasattr(part, "eqns")]
            if len(inner) == 1:
                names.update(zip(map(id, equation.outvars), inner[0]))  # noqa: B905
            elif not inner and equation.outvars:
                params = {key: value for key, value in equation.params.items() if type(value) is int}
                result, dtype = next(numbers), str(getattr(equation.outvars[0].aval, "dtype", ""))
                names[id(equation.outvars[0])] = result
                equations.append((equation.primitive.name, params, operands, result, dtype))
        return named(jaxpr.outvars)

    walk(closed, list(range(len(closed.jaxpr.invars))))
    return constants, equations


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
        *source_lines(question),
        f"answer = {question.__name__}(jax.make_jaxpr(lambda *inputs: {FUNCTION}(*inputs))({specs}))",
    ]
    return runner.ask("\n".join(lines), setup, seconds, x64=program.x64)
