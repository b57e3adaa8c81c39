"""Make a case from arguments as a user gives them."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from fuzzer.errors import BeyondRecord, Untraceable
from fuzzer.execution.staging import fitting_views, needs_x64, staged
from fuzzer.execution.text import literal
from fuzzer.execution.transforms import TRANSFORMS, parse_stack
from fuzzer.jax_internals import TRACER_ERROR
from fuzzer.model import Case, Layer, Program, Spec, Target, UsageError, unknown_name
from fuzzer.ops.meaning import common_format
from fuzzer.ops.record import Op
from strategies.formats import FORMATS, Array, FloatFormat, format_of, is_float, widen
from strategies.shapes import Shape


@dataclass(frozen=True)
class CallOptions:
    """How one call is to be made. `dtype` is for plain numbers, and `exact` has the operands that carry no rounding."""

    transform: str = "eager"
    wrt: int = 0
    output: int | str | None = None
    backend: str = "cpu"
    dtype: str = "float32"
    x64: bool = False
    exact: Sequence[int] = ()


_PLAIN_CALL = CallOptions()


def _by_name(op: Op, args: Sequence[Any], kwargs: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """The array operands and the literal keywords."""
    parameters, arrays = [parameter.name for parameter in op.parameters], (*op.required, *op.optional)
    positional = list(itertools.takewhile(arrays.__contains__, parameters))
    for name in kwargs:
        if name not in parameters and not op.takes_keyword(name):
            raise unknown_name(f"keyword of {op.name}:", name, parameters[len(op.required) :])
    given = dict(zip(positional, args, strict=False))
    if len(args) > len(positional) or given.keys() & kwargs.keys() or not set(op.required) <= {*given, *kwargs}:
        rest = f", and by name {', '.join(parameters[len(op.required) :])}" if parameters[len(op.required) :] else ""
        raise UsageError(f"{op.name} takes the operands {', '.join(op.required)}{rest}; {len(args)} were given")
    given |= kwargs
    operands = {name: given[name] for name in arrays if given.get(name) is not None}
    return operands, {name: _keyword(name, value) for name, value in given.items() if name not in arrays}


def _keyword(name: str, value: Any) -> Any:
    if isinstance(value, list | tuple):
        return tuple(_keyword(name, item) for item in value)
    if isinstance(value, np.dtype | type):
        return np.dtype(value).name
    value = value.item() if isinstance(value, np.generic) else value
    try:
        literal(value)
    except ValueError as error:
        raise UsageError(f"{name}: {error}") from None
    return value


def numbers_in(value: Any, name: str, *, copies: bool = True) -> Array:
    """An array that a user gave. `name` says which, in an error."""
    try:
        array = np.array(value) if copies else np.asarray(value)
    except (TypeError, ValueError) as error:
        if type(error).__name__ == TRACER_ERROR:
            advice = "inside jit or vmap, pass NumPy arrays or arrays that were made outside"
            raise UsageError(f"{name} is a tracer, and so has no values yet; {advice}") from None
        raise UsageError(f"{name} is not an array of numbers: {error}") from None
    if not is_float(array.dtype) and array.dtype.kind not in "biu":
        raise UsageError(f"{name} has dtype {array.dtype}, which cannot be judged")
    return array


def _operand(op: Op, name: str, value: Any, fmt: FloatFormat, x64: bool) -> Array:
    """An array keeps its dtype. Plain Python numbers take that of the others, as they do in JAX."""
    kind, array = op.operand(name).kind, numbers_in(value, f"operand {name}")
    if op.keeps_dtypes and (array.dtype.kind == "b" or hasattr(value, "dtype")):
        return array.astype(array.dtype.name.replace("int64", "int32")) if fmt.bits < 64 and not x64 else array
    if op.operand(name).spans_its_dtype and hasattr(value, "dtype") and array.dtype.kind in "iu":
        return array
    if kind in ("int", "bool"):
        converted = array.real.astype("int32" if kind == "int" else bool)
        if not np.array_equal(converted, array):
            raise UsageError(f"operand {name} must hold {'32-bit integers' if kind == 'int' else 'booleans'}")
        return converted
    if hasattr(value, "dtype") and is_float(array.dtype):
        return array
    if array.dtype.kind == "c":
        return common_format([fmt.name, "complex64"]).round(array)
    return (format_of(fmt.real_name) if kind == "real" else fmt).round(array)


def _transformed(program: Program, options: CallOptions, batches: Shape) -> Program:
    """`batches` has the size of each, outermost first."""
    stack, wrt, sizes = parse_stack(options.transform), options.wrt, list(batches)
    if options.output is not None:
        program = replace(program, view=str(options.output))
    elif any(TRANSFORMS[name].order for name in stack):
        # An op with views has derivatives only through them.
        program = replace(program, view=next(iter(fitting_views(program)), None))
    for name in stack:
        inputs, layer = program.inputs, Layer(name, wrt if TRANSFORMS[name].order else 0)
        if TRANSFORMS[name].batches:
            size = sizes.pop()
            inputs = tuple(Spec((size, *spec.shape), spec.dtype) for spec in inputs)
            layer = Layer(name, in_axes=(0,) * len(inputs))
        elif TRANSFORMS[name].takes:
            meaning = staged(program).meaning
            inputs += (inputs[wrt] if name == "jvp" else Spec(meaning.split.outputs[0].shape, meaning.dtypes[0]),)
        program = replace(program, inputs=inputs, layers=(*program.layers, layer))
    return program


def case_for(
    target: Target, args: Sequence[Any], kwargs: Mapping[str, Any], options: CallOptions = _PLAIN_CALL
) -> Case:
    """Batches map axis 0 of every operand. Tangents and cotangents are all ones."""
    op, transform, wrt, x64 = target.op, options.transform, options.wrt, options.x64
    stack = parse_stack(transform)
    try:
        given, keywords = _by_name(op, args, kwargs)
    except UsageError as error:
        raise BeyondRecord(str(error)) from None
    typed = [np.dtype(x.dtype).name for x in given.values() if hasattr(x, "dtype") and is_float(x.dtype)]
    operands = [_operand(op, name, x, common_format(typed or [options.dtype]), x64) for name, x in given.items()]
    if not operands:
        raise UsageError(f"{op.name} was given no operand")
    depth = sum(bool(TRANSFORMS[name].batches) for name in stack)
    if len({x.shape[:depth] for x in operands}) > 1 or operands[0].ndim < depth:
        shapes = ", ".join(str(x.shape) for x in operands)
        raise UsageError(f"{transform} maps over the leading axis of every operand, which {shapes} do not share")
    if any(TRANSFORMS[name].order for name in stack) and not 0 <= wrt < len(operands):
        raise UsageError(f"wrt is {wrt}, but the operands are numbered 0 to {len(operands) - 1}")
    specs = tuple(Spec(x.shape[depth:], x.dtype.name) for x in operands)
    exact = tuple(options.exact or op.exact)
    program = Program(target, tuple(given), specs, tuple(sorted(keywords.items())), x64=x64, exact=exact)
    try:
        with np.errstate(all="ignore"):
            program = _transformed(program, options, operands[0].shape[:depth])
            program = replace(program, x64=x64 or needs_x64(program))
    except Untraceable:
        raise
    except ValueError as error:
        raise UsageError(f"cannot run {transform} of {op.name} on these operands: {error}") from None
    directions = [np.ones(spec.shape, spec.dtype) for spec in program.inputs[len(operands) :]]
    return Case(program, (*operands, *directions), options.backend)


def exact_positions(given: Sequence[int] | int, count: int) -> tuple[int, ...]:
    """The positions that `exact=` names among so many arguments."""
    positions = list(given) if isinstance(given, tuple | list | set | range) else [given]
    for position in positions:
        if not isinstance(position, int | np.integer) or not -count <= position < count:
            raise UsageError(f"exact takes positions of arguments, from 0 to {count - 1}, and not {position!r}")
    return tuple(sorted({int(position) % count for position in positions}))  # type: ignore[arg-type]


def with_drawn_directions(case: Case, rng: np.random.Generator) -> Case:
    """With tangents and cotangents of random signs. They are below 1, so nothing overflows that did not with ones."""
    count, directions = len(case.program.operands), []
    for x in case.inputs[count:]:
        fmt = format_of(x.dtype)
        phases = rng.choice((1, -1, 1j, -1j) if fmt.is_complex else (1, -1), x.shape)
        directions.append(fmt.round(rng.uniform(0.5, 1, x.shape) * phases))
    return case.changed([*case.inputs[:count], *directions])


def given_outputs(case: Case, given: Sequence[Any]) -> list[Array]:
    """Outputs from elsewhere, in the dtypes that the case gives. Raises UsageError if they cannot be its outputs."""
    meaning = staged(case.program).meaning
    if len(given) != len(meaning.dtypes):
        raise UsageError(f"got has {len(given)} arrays, and the call gives {len(meaning.dtypes)}")
    outputs = []
    for value, place, dtype in zip(given, meaning.split.outputs, meaning.dtypes, strict=True):
        y = numbers_in(value, "got")
        if y.shape != place.shape:
            raise UsageError(f"got has an array of shape {y.shape} where the call gives {place.shape}")
        if dtype in FORMATS and (y.dtype.kind != "c" or FORMATS[dtype].is_complex):
            outputs.append(FORMATS[dtype].round(y if y.dtype.name == dtype else widen(y)))
            continue
        with np.errstate(all="ignore"):
            outputs.append(
                y
                if y.dtype.kind in "iu" and dtype == "int"
                else widen(y).real.astype(bool if dtype == "bool" else np.int64)
            )
        if dtype in FORMATS or not np.array_equal(outputs[-1], y):
            raise UsageError(f"got has {y.dtype} values where the call gives {dtype}")
    return outputs
