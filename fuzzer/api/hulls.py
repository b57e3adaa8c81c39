"""What a caller's strategies draw, as far as their draws show. Shrinking keeps within that."""

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
from hypothesis.errors import InvalidArgument

from fuzzer.errors import UsageError
from fuzzer.ops.declared import OperandSpec
from fuzzer.ops.record import Operand
from fuzzer.targets.function import Function
from strategies.constraints import constrained, plain_members
from strategies.domains import REALS, Domain
from strategies.formats import Array, is_float, real_parts

# Each comes before those that it implies.
_NARROWEST_FIRST = (
    *("one-hot", "correlation", "positive-definite", "correlation-cholesky", "cholesky"),
    *("simplex", "log-simplex", "unit-norm", "zero-sum", "sorted"),
)


def _range_of(arrays: Sequence[Array]) -> Domain:
    if arrays[0].dtype.kind in "bc":
        return REALS
    values = np.concatenate([real_parts(x) for x in arrays])
    low, high = (float(np.nanmin(values)), float(np.nanmax(values))) if not np.isnan(values).all() else (0.0, 0.0)
    return Domain(low, high) if low < high else Domain(math.nextafter(low, -math.inf), math.nextafter(high, math.inf))


def _constrained(spec: OperandSpec, arrays: Sequence[Array]) -> OperandSpec:
    """With the constraint that every draw has, if there is one. Single numbers have too many by chance."""
    for name in _NARROWEST_FIRST if spec.shape and max(x.shape[-1] for x in arrays) > 1 else ():
        with suppress(InvalidArgument):
            if all(np.array_equal(constrained(x, name), x) for x in arrays):
                with suppress(InvalidArgument):
                    for x in arrays:
                        plain_members(name, spec.dtype, x.shape[-1], spec.domain)
                    return replace(spec, constraint=name)
                return replace(spec, constraint=name, domain=REALS)
    return spec


def _specs(columns: Sequence[Sequence[Array]]) -> list[OperandSpec]:
    """Axes whose lengths always agree share a size, and an operand that always exceeds another is above it."""
    names: dict[tuple[int, ...], str] = {}
    specs = []
    for arrays in columns:
        axes = list(zip(*(x.shape for x in arrays), strict=True))
        shape = tuple(names.setdefault(own, f"n{len(names)}") if len(set(own)) > 1 else own[0] for own in axes)
        sizes = tuple((names[own], min(own), max(own)) for own in axes if own in names)
        specs.append(_constrained(OperandSpec(arrays[0].dtype.name, shape, _range_of(arrays), sizes), arrays))
    free = [at for at, spec in enumerate(specs) if not spec.constraint and spec.domain != REALS]
    for upper in free:
        alike = (at for at in free if specs[at].shape == specs[upper].shape and at != upper)
        lowers = [at for at in alike if all(map(np.all, map(np.less, columns[at], columns[upper])))]
        specs[upper] = replace(specs[upper], above=max(lowers, key=lambda at: specs[at].domain.high, default=None))
    return specs


def within_draws(function: Function, rows: Sequence[Sequence[Array]]) -> Function:
    """The function, held to the ranges of these operands. Unless their ranks vary, also to their sizes and ties."""
    columns = list(zip(*rows, strict=True))
    if all(len({x.ndim for x in arrays}) == 1 for arrays in columns):
        with suppress(UsageError):
            if (declared := replace(function, specs=_specs(columns))).op:
                return declared
    kinds: list[Any] = ["bool" if x.dtype.kind == "b" else "float" if is_float(x.dtype) else "int" for x in rows[0]]
    return replace(function, domains=list(map(Operand, map(_range_of, columns), kinds)))
