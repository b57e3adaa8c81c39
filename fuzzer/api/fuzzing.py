"""Fuzz one function from Python."""

import itertools
import math
import signal
import time as clock
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from numbers import Real
from typing import Any

import numpy as np
from hypothesis import strategies as st

from fuzzer.api.checking import AccuracyWarning
from fuzzer.api.subjects import LOCK, Function, catalogued, name_of, shared_judge, trusts
from fuzzer.campaign.run import run_campaign
from fuzzer.campaign.schedule import seed_for
from fuzzer.campaign.settings import Settings
from fuzzer.campaign.summary import Summary, entry_for
from fuzzer.durations import parse_duration
from fuzzer.errors import UsageError
from fuzzer.execution.backends import find_backend
from fuzzer.execution.cases import case_for
from fuzzer.execution.functions import FunctionOp, function_op, load_function, operand_names
from fuzzer.execution.operand_specs import OperandSpec, parse_spec, with_operands
from fuzzer.execution.transforms import parse_stack
from fuzzer.findings.corpus import Corpus, Memory, Saved
from fuzzer.model import Case, Finding, Verdict
from fuzzer.ops.record import Op, Operand
from fuzzer.reports.terminal import by_urgency
from fuzzer.search.drawing import draws
from fuzzer.search.explorer import Visit, explore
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
    is_pair = isinstance(given, tuple | list) and len(given) == 2 and all(isinstance(x, Real) for x in given)
    if is_pair and given[0] < given[1]:
        given = Domain(float(given[0]), float(given[1]), whole=not is_float(spec.dtype))
    if not isinstance(given, Domain):
        raise UsageError(
            f"an operand is a strategy, text such as 'f32[4] in 0..1', or a range (low, high), not {given!r}"
        )
    return replace(spec, domain=given)


def _named(fn: Function, name: str) -> tuple[str, Callable[..., Any]]:
    return load_function(fn) if isinstance(fn, str) else (name, fn)


def _described(
    fn: Function, name: str, operands: Sequence[Any], like: Any, kwargs: Mapping[str, Any], fields: Mapping[str, Any]
) -> Op:
    name, function = _named(fn, name)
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
        flat, op = _flat_op(*_named(fn, name), args, kwargs, fields)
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
                    # An operand may have no derivative, as labels have none.
                    if not stack or (settings.stacks and wrt == 0):
                        raise


@dataclass(frozen=True)
class Search:
    """One function's search. It has either one op in its settings, or `drawn`, which gives the cases for a seed."""

    target: str
    settings: Settings
    drawn: Callable[[int], Sequence[Case]] | None = None

    def functions(self) -> list[Callable[..., Any] | None]:
        """What a stored finding is replayed on. Strategies may draw several structures of arguments."""
        ops = [case.program.function for case in self.drawn(0)] if self.drawn else self.settings.ops
        return list(dict.fromkeys(op.definition if isinstance(op, FunctionOp) else None for op in ops))

    def run(self, store: Corpus | Memory) -> dict[str, Saved]:
        """The findings that were met, by id. Raises if nothing could be checked, and warns if a part could not."""
        summary = self._from_strategies(store) if self.drawn else run_campaign(self.settings, store)
        if summary.trouble:
            raise UsageError(summary.trouble)
        if summary.interrupted:
            raise KeyboardInterrupt
        tally = summary.tally
        ranked = [(verdict, reason) for (_, verdict, reason), _ in tally.set_aside.most_common()]
        if not tally.examples_passed + tally.verdicts[Verdict.PASS] + tally.verdicts[Verdict.FAIL]:
            reasons = [*summary.skipped.values(), *(reason for _, reason in ranked), "there was no time"]
            raise UsageError(f"nothing could be checked: {reasons[0]}")
        if count := tally.verdicts[Verdict.UNCHECKED]:
            reason = next(reason for verdict, reason in ranked if verdict is Verdict.UNCHECKED)
            warnings.warn(f"{count} of {tally.cases} cases were not checked: {reason}", AccuracyWarning, stacklevel=3)
        return summary.findings

    def _from_strategies(self, store: Corpus | Memory) -> Summary:
        assert self.drawn is not None
        settings, summary, seen = self.settings, Summary(self.settings.seed), frozenset[Any]()
        stop_at = clock.monotonic() + (settings.seconds or math.inf)

        def save(finding: Finding) -> None:
            summary.note(entry_for(store.add(finding)))

        for number in itertools.count():
            left = None if settings.cases is None else settings.cases - summary.tally.cases
            if left == 0 or summary.interrupted or clock.monotonic() > stop_at:
                break
            if not (cases := self.drawn(seed_for(settings.seed, number))):
                break
            visit = Visit(self.target, Cell("float32"), 0, settings.backends, seen=seen, most_cases=left)
            visit = replace(visit, seconds=stop_at - clock.monotonic(), grace=10, given=tuple(cases))
            report = explore(shared_judge(), visit, save)
            summary.tally.add(report.tally)
            seen, summary.signal = frozenset(report.seen), signal.SIGINT if report.interrupted else None
        return summary


def search_for(
    fn: Function,
    strategies: Sequence[Any],
    *,
    name: str | None = None,
    like: Any = None,
    time: float | str | None = None,
    seed: int = 0,
    cases: int | None = None,
    kwargs: Mapping[str, Any] | None = None,
    transform: str | Sequence[str] = (),
    backend: str | Sequence[str] = "cpu",
    custom_gradients: str = "check",
) -> Search:
    """`name` is for the findings about a function that was not given by its own name."""
    seconds = parse_duration(time) if isinstance(time, str) else 10 if time is None and cases is None else time
    if (seconds is not None and not seconds > 0) or (cases is not None and cases < 1):
        raise UsageError("time and cases must be more than zero")
    stacks = tuple(map(parse_stack, [transform] if isinstance(transform, str) else transform))
    backends = tuple(find_backend(each).name for each in ([backend] if isinstance(backend, str) else backend))
    settings, listed = Settings((), seed, seconds, cases, stacks=stacks, backends=backends), catalogued(fn)
    fields, keywords = {"trusts_custom_gradients": trusts(custom_gradients)}, kwargs or {}
    name = name or ("" if isinstance(fn, str) else name_of(fn)[0])
    if any(isinstance(each, st.SearchStrategy) for each in strategies):
        if like is not None:
            raise UsageError("Hypothesis strategies say what the arguments are like, so leave out like=")
        joint = st.tuples(*map(_as_strategy, strategies))

        @lru_cache(maxsize=1)
        def drawn(number: int) -> list[Case]:
            return list(_drawn_cases(fn, name, draws(joint, _DRAWS_AT_ONCE, number), keywords, fields, settings))

        return Search(listed.name if listed else _named(fn, name)[0], settings, drawn)
    if listed is None or strategies or like is not None or keywords:
        if listed and isinstance(fn, str):
            raise UsageError(f"to give {fn} ranges or keywords, pass the function itself rather than its name")
        listed = _described(fn, name, strategies, like, keywords, fields)
    return Search(listed.name, replace(settings, ops=[listed]))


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
    options: dict[str, Any] = {"like": like, "time": time, "seed": seed, "cases": cases, "kwargs": kwargs}
    options |= {"transform": transform, "backend": backend, "custom_gradients": custom_gradients}
    with LOCK:
        found = search_for(fn, strategies, **options).run(Memory())
    return [saved.finding for saved in by_urgency(found.values())]


def _as_strategy(given: Any) -> st.SearchStrategy[Any]:
    from strategies.values import arrays

    if isinstance(given, st.SearchStrategy):
        return given
    spec = _spec_of(given, None)
    if not is_float(spec.dtype) or spec.constant is not None or any(isinstance(side, str) for side in spec.shape):
        raise UsageError(f"beside Hypothesis strategies, {given!r} must be a strategy too")
    return arrays(spec.dtype, tuple(map(int, spec.shape)), domain=spec.domain)
