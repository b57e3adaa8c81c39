"""Fuzz one function from Python."""

import itertools
import math
import time as clock
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from hypothesis import strategies as st

from fuzzer.api.subjects import LOCK, Function, catalogued, name_of, shared_judge, trusts
from fuzzer.campaign.run import Settings, run_campaign
from fuzzer.durations import parse_duration
from fuzzer.errors import UsageError
from fuzzer.execution.backends import find_backend
from fuzzer.execution.cases import case_for
from fuzzer.execution.functions import FunctionOp, function_op, load_function, operand_names
from fuzzer.execution.operand_specs import OperandSpec, parse_spec, with_operands
from fuzzer.execution.transforms import parse_stack
from fuzzer.findings.corpus import Memory
from fuzzer.model import Case, Finding, Verdict
from fuzzer.ops.record import Op, Operand
from fuzzer.search.drawing import draws
from fuzzer.search.explorer import Tally, Visit, explore
from fuzzer.search.programs import Cell
from strategies.domains import Domain
from strategies.formats import Array, is_float, real_parts

_DRAWS_AT_ONCE = 60


def _spec_of(given: Any, like: Array | None) -> OperandSpec:
    if isinstance(given, str):
        return parse_spec(given)
    spec = OperandSpec("float32") if like is None else OperandSpec(like.dtype.name, like.shape)
    if given is None:
        # Labels, masks and keys are valid as they are, and might not be if they were drawn.
        return spec if is_float(spec.dtype) else replace(spec, constant=like)
    if isinstance(given, tuple | list) and len(given) == 2 and given[0] < given[1]:
        given = Domain(float(given[0]), float(given[1]), whole=not is_float(spec.dtype))
    if not isinstance(given, Domain):
        raise UsageError(
            f"an operand is a strategy, text such as 'f32[4] in 0..1', or a range (low, high), not {given!r}"
        )
    return replace(spec, domain=given)


def _described(
    fn: Function, operands: Sequence[Any], like: Any, kwargs: Mapping[str, Any], fields: Mapping[str, Any]
) -> Op:
    name, function = load_function(fn) if isinstance(fn, str) else (name_of(fn)[0], fn)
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
    op = function_op(name, flat, len(flat.operands), **fields)
    return flat, replace(op, names=operand_names(function, len(args))) if flat.is_plain else op


def _hull(arrays: Sequence[Array]) -> Operand:
    """A strategy does not say what it can draw, so shrinking keeps within what it has drawn."""
    if arrays[0].dtype.kind in "bc":
        return Operand(kind="bool" if arrays[0].dtype.kind == "b" else "float")
    values = np.concatenate([real_parts(x) for x in arrays])
    low, high = (float(np.nanmin(values)), float(np.nanmax(values))) if not np.isnan(values).all() else (0.0, 0.0)
    domain = Domain(low, high) if low < high else Domain(math.nextafter(low, -math.inf), math.nextafter(high, math.inf))
    return Operand(domain, "float" if is_float(arrays[0].dtype) else "int")


def _drawn_cases(
    fn: Function,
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
        name, function = load_function(fn) if isinstance(fn, str) else (name_of(fn)[0], fn)
        flat, op = _flat_op(name, function, args, kwargs, fields)
        groups.setdefault(flat.key, (op, []))[1].append(flat.operands)
    for op, rows in groups.values():
        own = isinstance(op, FunctionOp)
        op = (
            replace(op, operands=dict(zip(op.required, map(_hull, zip(*rows, strict=True)), strict=True)))
            if own
            else op
        )
        for row, stack, backend in itertools.product(rows, settings.stacks or [(), ("vjp",)], settings.backends):
            transform = "(".join(reversed(stack)) + ")" * (len(stack) - 1) or "eager"
            for wrt in range(len(row) if stack else 1):
                try:
                    yield case_for(op, row, {} if own else kwargs, transform=transform, wrt=wrt, backend=backend)
                except UsageError:
                    if not stack or (settings.stacks and wrt == 0):
                        raise


def _from_strategies(make_cases: Callable[[int], Sequence[Case]], settings: Settings, memory: Memory) -> Tally:
    tally, seen, stop_at = Tally(), frozenset[Any](), clock.monotonic() + (settings.seconds or math.inf)
    for number in itertools.count():
        left = None if settings.cases is None else settings.cases - tally.cases
        if left == 0 or clock.monotonic() > stop_at or not (cases := make_cases(settings.seed + number)):
            break
        visit = Visit(cases[0].program.target, Cell("float32"), 0, settings.backends, seen=seen, most_cases=left)
        visit = replace(visit, seconds=stop_at - clock.monotonic(), grace=10, given=tuple(cases))
        report = explore(shared_judge(), visit, memory.add)
        tally.add(report.tally)
        seen = frozenset(report.seen)
        if report.interrupted:
            raise KeyboardInterrupt
    return tally


def fuzz(
    fn: Function,
    *strategies: Any,
    like: Any = None,
    time: float | str | None = None,
    seed: int = 0,
    cases: int | None = None,
    kwargs: Mapping[str, Any] | None = None,
    transform: str | Sequence[str] = (),
    backend: str | Sequence[str] = "cpu",
    custom_gradients: str = "check",
) -> list[Finding]:
    """Search for inputs at which `fn` or its derivatives fail. Returns shrunk findings, the most severe first.

    Give each operand as a Hypothesis strategy, as text such as "f32[4,V] in 0..1", or as a range (low, high).
    `like` is a tuple of example arguments whose shapes and dtypes are kept. `time` is 10 s unless `cases` is given.
    """
    seconds = parse_duration(time) if isinstance(time, str) else 10 if time is None and cases is None else time
    if (seconds is not None and not seconds > 0) or (cases is not None and cases < 1):
        raise UsageError("time and cases must be more than zero")
    stacks = tuple(map(parse_stack, [transform] if isinstance(transform, str) else transform))
    backends = tuple(find_backend(name).name for name in ([backend] if isinstance(backend, str) else backend))
    settings, memory = Settings((), seed, seconds, cases, stacks=stacks, backends=backends), Memory()
    fields, keywords = {"trusts_custom_gradients": trusts(custom_gradients)}, kwargs or {}
    with LOCK:
        if any(isinstance(each, st.SearchStrategy) for each in strategies):
            joint = st.tuples(*map(_as_strategy, strategies))

            def make_cases(number: int) -> list[Case]:
                return list(_drawn_cases(fn, draws(joint, _DRAWS_AT_ONCE, number), keywords, fields, settings))

            tally, skipped = _from_strategies(make_cases, settings, memory), []
        else:
            op = catalogued(fn) if not strategies and like is None and not keywords else None
            if op is None and isinstance(fn, str) and catalogued(fn):
                raise UsageError(f"to give {fn} ranges or keywords, pass the function itself rather than its name")
            summary = run_campaign(
                replace(settings, ops=[op or _described(fn, strategies, like, keywords, fields)]), memory
            )
            tally, skipped = summary.tally, list(summary.skipped.values())
            if summary.interrupted:
                raise KeyboardInterrupt
    if not tally.verdicts[Verdict.PASS] + tally.verdicts[Verdict.FAIL]:
        reasons = [*skipped, *(reason for (_, _, reason), _ in tally.set_aside.most_common(1)), "there was no time"]
        raise UsageError(f"nothing could be checked: {reasons[0]}")
    return sorted(memory.findings.values(), key=lambda finding: (-finding.severity.rank, finding.id))


def _as_strategy(given: Any) -> st.SearchStrategy[Any]:
    from strategies.values import arrays

    if isinstance(given, st.SearchStrategy):
        return given
    spec = _spec_of(given, None)
    if not is_float(spec.dtype) or spec.constant is not None or any(isinstance(side, str) for side in spec.shape):
        raise UsageError(f"beside Hypothesis strategies, {given!r} must be a strategy too")
    return arrays(spec.dtype, tuple(map(int, spec.shape)), domain=spec.domain)
