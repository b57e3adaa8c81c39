"""From what a caller says of a function's operands, to an op or to cases."""

import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np
from hypothesis import strategies as st

from fuzzer.api.subjects import Function, catalogued
from fuzzer.campaign.settings import Settings
from fuzzer.errors import UsageError
from fuzzer.execution.cases import case_for
from fuzzer.execution.functions import FunctionOp, function_op, load_function, operand_names
from fuzzer.execution.operand_specs import OperandSpec, parse_spec, with_operands
from fuzzer.model import Case
from fuzzer.model.program import stack_text
from fuzzer.ops.record import Op, Operand
from strategies.domains import Domain
from strategies.formats import Array, is_float, real_parts
from strategies.values import arrays


def _spec_of(given: Any, like: Array | None) -> OperandSpec:
    if isinstance(given, str):
        return parse_spec(given)
    spec = OperandSpec("float32") if like is None else OperandSpec(like.dtype.name, like.shape)
    if given is None:
        # Labels, masks and keys are valid as they are, and might not be if they were drawn.
        return spec if is_float(spec.dtype) else replace(spec, constant=like)
    is_pair = isinstance(given, tuple | list) and len(given) == 2 and all(isinstance(x, Real) for x in given)
    if is_pair and given[0] < given[1]:
        given = Domain(float(given[0]), float(given[1]), whole=not is_float(spec.dtype))
    if not isinstance(given, Domain):
        raise UsageError(
            f"an operand is a strategy, text such as 'f32[4] in 0..1', or a range (low, high), not {given!r}"
        )
    return replace(spec, domain=given)


def named(fn: Function, name: str) -> tuple[str, Callable[..., Any]]:
    return load_function(fn) if isinstance(fn, str) else (name, fn)


def described_op(
    fn: Function, name: str, operands: Sequence[Any], like: Any, kwargs: Mapping[str, Any], fields: Mapping[str, Any]
) -> Op:
    name, function = named(fn, name)
    if like is None:
        if not operands:
            raise UsageError(f"say what {name} takes: give a strategy or a range for each operand, or like=")
        specs = [_spec_of(given, None) for given in operands]
        if isinstance(fn, str):
            return with_operands(function_op(name, function, len(specs), is_importable=True, **fields), specs, kwargs)
        like = tuple(np.zeros((), spec.dtype) for spec in specs)
    else:
        like, specs = like if isinstance(like, tuple) else (like,), []
    flat, op = _flat_op(name, function, like, kwargs, fields)
    if operands and len(operands) != len(flat.operands):
        raise UsageError(f"like= has {len(flat.operands)} arrays, and {len(operands)} ranges were given")
    return with_operands(op, specs or list(itertools.starmap(_spec_of, itertools.zip_longest(operands, flat.operands))))


def _flat_op(
    name: str, function: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any], fields: Mapping[str, Any]
) -> tuple[Any, FunctionOp]:
    from fuzzer.execution.pytrees import Flattened

    flat = Flattened(function, args, kwargs)
    op = function_op(name, flat, len(flat.operands), **{**fields, "exact": flat.operands_of(fields["exact"])})
    return flat, replace(op, names=operand_names(function, len(args))) if flat.is_plain else op


def _hull(arrays: Sequence[Array]) -> Operand:
    """A strategy does not say what it can draw, so shrinking keeps within what it has drawn."""
    if arrays[0].dtype.kind in "bc":
        return Operand(kind="bool" if arrays[0].dtype.kind == "b" else "float")
    values = np.concatenate([real_parts(x) for x in arrays])
    low, high = (float(np.nanmin(values)), float(np.nanmax(values))) if not np.isnan(values).all() else (0.0, 0.0)
    domain = Domain(low, high) if low < high else Domain(math.nextafter(low, -math.inf), math.nextafter(high, math.inf))
    return Operand(domain, "float" if is_float(arrays[0].dtype) else "int")


def drawn_cases(
    fn: Function,
    name: str,
    examples: Sequence[Sequence[Any]],
    kwargs: Mapping[str, Any],
    fields: Mapping[str, Any],
    settings: Settings,
) -> Iterator[Case]:
    groups: dict[Any, tuple[Op, list[Sequence[Array]]]] = {}
    for args in examples:
        if (op := catalogued(fn)) is not None:
            groups.setdefault(None, (op, []))[1].append(args)
            continue
        flat, op = _flat_op(*named(fn, name), args, kwargs, fields)
        groups.setdefault(flat.key, (op, []))[1].append(flat.operands)
    for op, rows in groups.values():
        own = isinstance(op, FunctionOp)
        op = (
            replace(op, operands=dict(zip(op.required, map(_hull, zip(*rows, strict=True)), strict=True)))
            if own
            else op
        )
        for row, stack, backend in itertools.product(rows, settings.stacks or [(), ("vjp",)], settings.backends):
            transform = stack_text(stack)
            for wrt in range(len(row) if stack else 1):
                try:
                    options: dict[str, Any] = {"transform": transform, "wrt": wrt, "backend": backend}
                    yield case_for(op, row, {} if own else kwargs, exact=() if own else fields["exact"], **options)
                except UsageError:
                    # An operand may have no derivative, as labels have none.
                    if not stack or (settings.stacks and wrt == 0):
                        raise


def as_strategy(given: Any) -> st.SearchStrategy[Any]:
    if isinstance(given, st.SearchStrategy):
        return given
    spec = _spec_of(given, None)
    if not is_float(spec.dtype) or spec.constant is not None or any(isinstance(side, str) for side in spec.shape):
        raise UsageError(f"beside Hypothesis strategies, {given!r} must be a strategy too")
    return arrays(spec.dtype, tuple(map(int, spec.shape)), domain=spec.domain)
