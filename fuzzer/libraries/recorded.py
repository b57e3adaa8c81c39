"""Recorded calls: their file, which has one JSON object on each line, and the plans that vary them.

A plan keeps a call's structure. Its values range over the everyday numbers of the kind that every recorded call had, so
an operand that was always positive stays positive, and one that always summed to 1 still does.
"""

import ast
import hashlib
import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, Literal

import msgspec
import numpy as np

from fuzzer.errors import UsageError
from fuzzer.libraries import conventions
from fuzzer.libraries.conventions import LOGARITHM, NONNEGATIVE, POSITIVE, REAL, UNIT
from fuzzer.libraries.plans import Plan, Trial, Unfit
from fuzzer.targets.modules import Module
from fuzzer.targets.naming import is_free
from strategies.constraints import CONSTRAINTS
from strategies.formats import is_float, widen
from strategies.orderings import Scale

# The narrowest first. `arange` makes so many sorted arrays that being sorted says nothing.
_TRAITS = ("one-hot", "simplex", "log-simplex", "correlation", "cholesky", "positive-definite", "unit-norm")
_LONGEST_SIDE, _MOST_FIXED, _MOST_WAYS = 6, 100_000, 3


class Seen(msgspec.Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """One operand. It has no range if it was a tracer. `number` is its value, if it was a Python float."""

    dtype: str
    shape: tuple[int, ...]
    range: tuple[float, float] | None = None
    traits: tuple[str, ...] = ()
    number: float | None = None


class Recorded(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    target: str
    call: str
    operands: dict[str, Seen]
    format: Literal[1] = 1


def _traits(x: Any, dtype: str) -> Iterator[str]:
    for name in _TRAITS:
        sides = x.shape[-CONSTRAINTS[name].rank :]
        if len(sides) == CONSTRAINTS[name].rank and len(set(sides)) == 1 and sides[0] > 1 and np.isfinite(x).all():
            # A test's own rounding may be float32's, whatever its dtype.
            scale = Scale("float32" if dtype == "float64" else dtype)
            if CONSTRAINTS[name].holds(x.reshape(-1, *sides), scale).all():
                yield name
    yield from ["binary"] * bool(np.isin(x, (0, 1)).all())
    yield from ["signs"] * bool(np.isin(x, (-1, 1)).all())


@np.errstate(all="ignore")
def seen_in(value: Any) -> Seen:
    import jax

    dtype, shape = jax.dtypes.canonicalize_dtype(jax.numpy.result_type(value)).name, np.shape(value)
    if isinstance(value, jax.core.Tracer) or dtype.startswith("complex") or not math.prod(shape):
        return Seen(dtype, shape)
    x = widen(value).astype(float)
    finite, number = x[np.isfinite(x)], value if type(value) is float and math.isfinite(value) else None
    traits = tuple(_traits(x, dtype)) if is_float(dtype) and x.size <= _MOST_FIXED else ()
    return Seen(dtype, shape, (float(finite.min()), float(finite.max())) if finite.size else None, traits, number)


def lines_of(calls: Iterable[Recorded]) -> bytes:
    return b"".join(dict.fromkeys(msgspec.json.encode(call) + b"\n" for call in calls))


def read_calls(path: Path) -> list[Recorded]:
    try:
        lines = path.read_text("utf-8-sig").splitlines()
    except (OSError, ValueError) as error:
        raise UsageError(f"{path} cannot be read: {error}") from None
    calls = []
    for number, line in enumerate(lines, 1):
        try:
            calls += [msgspec.json.decode(line, type=Recorded)] if line.strip() else []
        except msgspec.DecodeError as error:
            raise UsageError(f"line {number} of {path} is no call from `pytest --fuzz-record`: {error}") from None
        if calls and not (all(map(is_free, calls[-1].operands)) and ":" in calls[-1].target):
            raise UsageError(f"line {number} of {path} has a target or an operand whose name cannot be used")
    return calls


def _values(name: str, seen: Sequence[Seen], classes: dict[int, str]) -> str:
    """Its range or constraint. `classes` has the names of the sides that a label could count along."""
    dtype, known = seen[0].dtype, [each for each in seen if each.range]
    if dtype == "bool" or dtype.startswith("complex"):
        return ""
    if not known:
        return (conventions.by_name(name, "") or conventions.Kind()).values if is_float(dtype) else "in 0..1"
    low, high = min(x.range[0] for x in known if x.range), max(x.range[1] for x in known if x.range)
    if not is_float(dtype):
        count = min((side for side in classes if side > high), default=None)
        return (
            f"in 0..{classes[count]}" if count and low >= 0 else f"in {low:g}..{high:g}" if low < high else f"= {low}"
        )
    shared = [trait for trait in known[0].traits if all(trait in each.traits for each in known)]
    if shared and (low < high or shared[0] in _TRAITS):
        return {"binary": "in 0..1 whole"}.get(shared[0], shared[0])
    if (named := conventions.by_name(name, "")) and named.values in (REAL, LOGARITHM):
        return named.values
    if low >= 0 and high <= 1 and not (named and named.values == POSITIVE):
        return UNIT if low > 0 and high < 1 else "in 0..1" if low < high else POSITIVE if low else REAL
    return POSITIVE if low > 0 else NONNEGATIVE if low == 0 else "in -1000..0" if high <= 0 else REAL


class _Inlined(ast.NodeTransformer):
    def __init__(self, numbers: dict[str, float]) -> None:
        self._numbers = numbers

    def visit_Name(self, node: ast.Name) -> ast.expr:
        return ast.Constant(self._numbers[node.id]) if node.id in self._numbers else node


def _plans(calls: Sequence[Recorded]) -> Iterator[Plan]:
    """For calls of one structure: with its sizes varied, then as they were, and each again with its floats fixed."""
    first = min(calls, key=lambda call: sum(math.prod(seen.shape) or math.inf for seen in call.operands.values()))
    numbers = {name: seen.number for name, seen in first.operands.items() if seen.number is not None}
    lengths = dict.fromkeys(side for seen in first.operands.values() for side in seen.shape if side > 1)
    for fixed in ({}, numbers) if numbers else ({},):
        for varies in (True, False):
            bounds = {side: f"2..{_LONGEST_SIDE}" if varies else side for side in lengths}
            sides = {side: f"N{k}={bounds[side]}" for k, side in enumerate(lengths)}
            lasts = (seen.shape[-1] for seen in first.operands.values() if seen.shape and is_float(seen.dtype))
            classes = {side: sides[side].partition("=")[0] for side in lasts if side > 1}
            operands = {
                name: f"{seen.dtype}[{','.join(sides.get(side, str(side)) for side in seen.shape)}] "
                + _values(name, [call.operands[name] for call in calls], classes)
                for name, seen in first.operands.items()
                if name not in fixed
            }
            if varies or sum(math.prod(seen.shape) for seen in first.operands.values()) <= _MOST_FIXED:
                call = ast.unparse(_Inlined(fixed).visit(ast.parse(first.call, mode="eval")))
                yield Plan(call, operands, conventions.order_among(operands))


def working_plan(module: Module, calls: Sequence[Recorded]) -> Plan:
    """Raises Unfit."""
    error = Unfit("it is too large")
    try:
        for plan in _plans(calls):
            try:
                Trial(module, plan).traced()
                return plan
            except Unfit as latest:
                error = latest
    except (SyntaxError, ValueError) as unreadable:
        raise Unfit(f"its call cannot be read: {unreadable}") from None
    raise error


def plans_of(module: Module, calls: Sequence[Recorded]) -> dict[str, Plan]:
    """For the calls of one function: a few of its commonest structures, by a label that is empty for the first."""
    groups: dict[object, list[Recorded]] = defaultdict(list)
    for call in calls:
        groups[call.call, *((name, x.dtype, len(x.shape)) for name, x in call.operands.items())].append(call)
    plans, errors = dict[str, Plan](), []
    for group in sorted(groups.values(), key=lambda group: (-len(group), len(group[0].call)))[: 4 * _MOST_WAYS]:
        if len(plans) < _MOST_WAYS and not any(plan.call == group[0].call for plan in plans.values()):
            try:
                plan = working_plan(module, group)
            except Unfit as error:
                errors.append(error)
                continue
            label = f"#{hashlib.sha256(plan.call.encode()).hexdigest()[:4]}" if plans else ""
            plans[label] = plan
    if not plans:
        raise errors[0]
    return plans
