"""What is to be repaired: a target's formula as a term, the sizes to try it at, and how to call a replacement."""

import math
import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import jax
import numpy as np

from fuzzer.errors import UsageError
from fuzzer.execution.cases import CallOptions, case_for
from fuzzer.execution.local import built
from fuzzer.execution.operand_specs import OperandSpec, named_sizes
from fuzzer.execution.pytrees import Flattened
from fuzzer.execution.staging import needs_x64
from fuzzer.model import Program, Spec, Target
from fuzzer.ops.data import dtype_for
from fuzzer.repairing.goals import Roles
from fuzzer.repairing.reading import Reader, Unreadable, length_of
from fuzzer.repairing.terms import Term, variable
from fuzzer.repairing.writing import Heading, function_in, source_of
from fuzzer.targets.function import Function
from fuzzer.targets.naming import is_free
from fuzzer.tracing.trace import jaxpr_of
from strategies.formats import format_of, is_float

# A formula holds for all lengths if it reads the same with each of these sets of them. bfloat16 holds them exactly.
_STAND_INS = ((37, 43, 53, 61), (41, 47, 59, 67))
# The lengths that a search uses, by how many there are. Exact gradients cost the cube of the number of elements.
_SHORT = ((), (5,), (2, 3), (2, 2, 3), (2, 2, 2, 2))
_MOST_SEARCHED, _MOST_JUDGED = 32, 4096
_PATH = re.compile(r"""\w+(\.\w+|\[-?\d+\]|\['[^'\\]*'\])*""")

Sides = Sequence[Sequence[int | str]]


@dataclass(frozen=True, eq=False)
class Problem:
    """`program` has no transforms, and the sizes that the search uses. The judge also tries the `others`."""

    program: Program
    others: tuple[Program, ...]
    term: Term
    variables: tuple[Term, ...]
    roles: Roles
    heading: Heading
    # The function's own arguments, from its operands.
    arguments: Callable[[Sequence[Any]], Sequence[Any]]
    # Whether the term is right for other lengths of the operands' axes too.
    holds_for_any_length: bool

    @property
    def is_on_scalars(self) -> bool:
        return not any(spec.shape for spec in self.program.inputs)

    def flat(self, function: Callable[..., Any]) -> Callable[..., Any]:
        return lambda *operands: function(*self.arguments(operands))

    def written(self, term: Term) -> Callable[..., Any]:
        """A term as a function of the operands."""
        return self.flat(function_in(source_of(term, self.heading), self.heading.name))


def program_for(target: Target, dtype: str | None = None, kwargs: Mapping[str, Any] | None = None) -> Program:
    """A plain call of a target whose operands were declared, or of an elementwise op. `dtype` replaces the main one."""
    op = target.op
    if not (op.declared or (target.is_jaxs and op.is_elementwise and target.promises_accuracy)):
        raise UsageError(f"say what it takes, as in `repair {target.name} --arg 'f32[N]'`, or give a finding's id")
    if not op.declared:
        return case_for(target, [1] * len(op.required), kwargs or {}, CallOptions(dtype=dtype or "float32")).program
    ranges, fmt = named_sizes(op.declared.specs), format_of(dtype or op.dtypes[0])
    shapes = [[ranges[x][0] if isinstance(x, str) else x for x in spec.shape] for spec in op.declared.specs]
    inputs = (
        Spec(tuple(shape), dtype_for(op.operand(name), fmt)) for name, shape in zip(op.required, shapes, strict=True)
    )
    keywords = target.kwargs if isinstance(target, Function) else {}
    program = Program(target, op.required, tuple(inputs), tuple(sorted(keywords.items())), exact=op.exact)
    return replace(program, x64=needs_x64(program))


def _specs(program: Program) -> Sequence[OperandSpec]:
    return declared.specs if (declared := program.target.op.declared) else []


def _sized(program: Program, sides: Sides, lengths: Mapping[int | str, int]) -> Program:
    shapes = [tuple(lengths.get(side) or int(side) for side in each) for each in sides]
    return replace(program, inputs=tuple(Spec(x, spec.dtype) for x, spec in zip(shapes, program.inputs, strict=True)))


def _elements(program: Program) -> int:
    return sum(math.prod(spec.shape) for spec in program.inputs)


def _read(program: Program, variables: Sequence[Term], free: Sequence[int] = ()) -> tuple[Term, Mapping[Term, str]]:
    """The term, and the user's names in it. The lengths in `free` are read as those of the operands' axes."""
    sizes: dict[int, Term] = {}
    for x, spec in reversed(list(zip(variables, program.inputs, strict=True))):
        axes = [(axis - len(spec.shape), side) for axis, side in enumerate(spec.shape) if side in free]
        sizes |= {side - less: length_of(x, axis, less) for axis, side in axes for less in (0, 1)}
    reader, closed = Reader(sizes), jaxpr_of(built(program), program.inputs, x64=program.x64)
    if not all(isinstance(aval.dtype, np.dtype) and is_float(aval.dtype) for aval in closed.out_avals):
        raise Unreadable("its result is not a floating-point number")
    return reader.read(closed, variables), reader.names


def _for_any_length(program: Program, sides: Sides, free: Sequence[int | str], variables: Sequence[Term]) -> Any:
    """As `_read`, or None if the formula depends on these sides' lengths in a way that a term cannot say."""
    with suppress(ValueError, Unreadable):
        readings = [
            _read(_sized(program, sides, dict(zip(free, lengths, strict=False))), variables, lengths)
            for lengths in _STAND_INS
        ]
        return readings[0] if readings[0][0] is readings[1][0] else None
    return None


def _sides_of(program: Program) -> tuple[Sides, list[int | str], dict[str, tuple[int, int]]]:
    """Each operand's sides, those whose lengths may change, and the ranges of the named ones."""
    specs = _specs(program)
    sides: Sides = [spec.shape for spec in specs or program.inputs]
    free = list(dict.fromkeys(side for each in sides for side in each if side not in (0, 1)))
    # Labels that were given as an example fit only its shapes.
    is_fixed = len(free) > len(_STAND_INS[0]) or any(np.ndim(spec.constant) for spec in specs)
    return sides, [] if is_fixed else free, named_sizes(specs)


def _declared_sizes(program: Program, sides: Sides, ranges: Mapping[str, tuple[int, int]]) -> list[Program]:
    """The least and the greatest, with the longest side halved until the judge can afford it."""
    programs = []
    for end in (0, 1):
        lengths = {side: ranges[side][end] if isinstance(side, str) else side for each in sides for side in each}
        while _elements(_sized(program, sides, lengths)) > _MOST_JUDGED and max(lengths.values()) > 2:
            lengths[max(lengths, key=lambda side: lengths[side])] //= 2
        programs.append(_sized(program, sides, lengths))
    return list(dict.fromkeys(programs))


def _has_free_elements(program: Program) -> bool:
    specs = _specs(program)
    return not any(spec.constraint or spec.below or np.ndim(spec.constant) for spec in specs)


def _calling(program: Program) -> tuple[tuple[str, ...], Sequence[str], Callable[[Sequence[Any]], Sequence[Any]]]:
    """The function's parameters, the text of each operand, and the way from operands to arguments."""
    flat = program.target.given if isinstance(program.target, Function) else None
    if not isinstance(flat, Flattened):
        return program.operands, program.operands, list
    parameters, texts = flat.paths()
    if not all(map(_PATH.fullmatch, texts)) or {"jax", "jnp"} & {*parameters}:
        raise Unreadable("its arguments have leaves that plain Python cannot name; pass the arrays themselves")
    return parameters, texts, flat.arguments


def _name_for(program: Program, parameters: Sequence[str]) -> str:
    """JAX's own function may be in use beside its replacement, so this is only a bare name."""
    name = re.split("[:.]", program.target.name)[-1]
    return name if is_free(name) and name not in (*parameters, "lambda") else "repaired"


def _has_a_gradient(program: Program, position: int) -> bool:
    def pulled_back(*operands: Any) -> Any:
        before, after = operands[:position], operands[position + 1 :]
        value, pull_back = jax.vjp(lambda x: built(program)(*before, x, *after), operands[position])
        return pull_back(value)

    with suppress(ValueError):
        return jaxpr_of(pulled_back, program.inputs, x64=program.x64) is not None
    return False


def _roles(program: Program, variables: Sequence[Term]) -> Roles:
    op, floats = program.target.op, [k for k, spec in enumerate(program.inputs) if is_float(spec.dtype)]
    specs = _specs(program)
    rounded = [k for k in floats if op.operand(program.operands[k]).is_continuous and k not in program.exact]
    moving = [k for k in op.differentiated(program.operands) if k in floats and (k in rounded or not rounded)]
    moving = [k for k in moving if (not specs or specs[k].constant is None) and _has_a_gradient(program, k)]
    return Roles(program.format, tuple(variables[k] for k in rounded), tuple(variables[k] for k in moving))


def problem_of(program: Program, *, keeps_small_shapes: bool = False) -> Problem:
    """For a program with no transforms. Raises Unreadable, with the reason, if its function cannot be rewritten."""
    if program.format.is_complex or program.format.bits < 16:
        raise Unreadable(f"only real formats of 16 bits or more are rewritten, and it is in {program.format.name}")
    parameters, texts, arguments = _calling(program)
    variables, (sides, free, ranges) = tuple(map(variable, texts)), _sides_of(program)
    general = _for_any_length(program, sides, free, variables) if free else None
    if ranges and not general:
        _read(program, variables)
        raise Unreadable("its formula changes with the lengths of its operands; give them fixed sizes")
    term, names = general or _read(program, variables)
    others: list[Program] = []
    if term.is_elementwise and _has_free_elements(program):
        program = _sized(program, [()] * len(sides), {}) if _takes_scalars(program, variables, term) else program
    if general and any(spec.shape for spec in program.inputs):
        short = _sized(program, sides, dict(zip(free, _SHORT[len(free)], strict=True)))
        others = [short, *_declared_sizes(program, sides, ranges)]
        program = program if keeps_small_shapes and _elements(program) <= _elements(short) else short
    if not 0 < _elements(program) <= _MOST_SEARCHED:
        raise Unreadable(
            f"it takes only its given shapes, which have {_elements(program):,} elements; a search takes 1 to "
            f"{_MOST_SEARCHED}, so repair its guilty part alone, which `profile` finds"
        )
    heading = Heading(_name_for(program, parameters), parameters, names, program.format)
    others = [each for each in dict.fromkeys(others) if each != program]
    is_general = bool(general) or not any(map(len, sides)) or term.is_elementwise
    return Problem(program, tuple(others), term, variables, _roles(program, variables), heading, arguments, is_general)


def _takes_scalars(program: Program, variables: Sequence[Term], term: Term) -> bool:
    with suppress(ValueError, Unreadable):
        return _read(_sized(program, [()] * len(variables), {}), variables)[0] is term
    return False
