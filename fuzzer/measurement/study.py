"""Measure every target in every setting."""

import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from fuzzer.checking.checker import Checker
from fuzzer.errors import UsageError
from fuzzer.execution.backends import find_backend
from fuzzer.execution.runner import Unavailable
from fuzzer.execution.transforms import TRANSFORMS, parse_stack
from fuzzer.measurement.arguments import Arguments
from fuzzer.measurement.defaults import default_operands
from fuzzer.measurement.operands import Operands, Sizes
from fuzzer.measurement.rivals import difference, ranked
from fuzzer.measurement.rows import Row, size_text
from fuzzer.measurement.table import AccuracyTable
from fuzzer.measurement.trial import NotRun, Trial
from fuzzer.model import Target
from fuzzer.model.program import stack_text
from fuzzer.oracle.numbers import OracleGaveUp
from strategies.formats import REAL_DTYPES, Array, format_of

Stack = tuple[str, ...]

# Calls are made until there are this many results, within these limits on calls and on their operands' elements.
_RESULTS, _MOST_CALLS, _USUAL_ELEMENTS = 8192, 256, 2**22
_MOST_ELEMENTS = 2**25


@dataclass(frozen=True)
class Request:
    """Empty fields take their defaults. `seconds` limits each evaluation of a reference."""

    args: Sequence[Any] = ()
    kwargs: Mapping[str, Any] = field(default_factory=dict)
    dtypes: Sequence[str] = ()
    transforms: Sequence[str] = ()
    backends: Sequence[str] = ()
    sizes: Sequence[Sizes] = ()
    samples: int | None = None
    wrt: int = 0
    seed: int = 0
    seconds: float = 30


def _derivatives(stack: Stack) -> Stack:
    return tuple(name for name in stack if TRANSFORMS[name].order)


class _Study:
    def __init__(self, checker: Checker, targets: Mapping[str, Callable[[int], Target]], request: Request) -> None:
        self._checker, self._request = checker, request
        self._stacks = list(dict.fromkeys(map(parse_stack, request.transforms or ["eager"])))
        self._backends = list(dict.fromkeys(find_backend(name).name for name in request.backends or ["cpu"]))
        self.arguments = Arguments(request.args)
        specs, chosen = self.arguments.specs, [make(len(request.args)) for make in targets.values()]
        listed = [target for target in chosen if target.is_jaxs and self.arguments.are_plain]
        if specs:
            self.operands = Operands(specs, request.kwargs, listed[0].op if listed else None, bool(request.dtypes))
        else:
            small = any(map(_derivatives, self._stacks))
            self.operands = default_operands((listed or chosen)[0], request.kwargs, small=small)
            self.arguments.count = len(self.operands.specs)
        self._targets = {name: make(self.arguments.count) for name, make in targets.items()}
        shared = [name for name in REAL_DTYPES if all(name in target.op.dtypes for target in listed)]
        self.dtypes = request.dtypes or ([self.operands.main_dtype] if specs else shared or listed[0].op.dtypes[:1])
        self.rows: list[Row] = []
        self.misuses: list[UsageError] = []
        # By the name of a rival of the first target.
        self.differences: dict[str, str] = {}
        self.doubts: list[str] = []
        self.notes: list[str] = []

    def _trial(self, target: Target, dtype: str, size: dict[str, int], stack: Stack, calls: range) -> Trial:
        fmt, request = format_of(dtype), self._request
        drawn = [self.operands.drawn(size, fmt, request.seed, call) for call in calls]
        stored = [[x.astype(own) for x, own in zip(xs, self.operands.dtypes(fmt), strict=True)] for xs in drawn]
        bind = partial(self.arguments.bound, target, self.operands.kwargs, request.wrt if stack else None)
        return Trial(list(map(bind, drawn)), list(map(bind, stored)), stack, request.seed)

    def _trials(self, dtype: str, size: dict[str, int], stack: Stack) -> dict[str, Trial | str]:
        """For each target, its trial or the reason why it has none."""
        elements = max(1, sum(map(math.prod, self.operands.shapes(size))))
        trials: dict[str, Trial | str] = {}
        calls, first = 1 if self.operands.are_all_given else self._request.samples, None
        for name, target in self._targets.items():
            try:
                if elements * (calls or 1) > _MOST_ELEMENTS:
                    raise UsageError(f"the operands of all samples have more than {_MOST_ELEMENTS:,} elements")
                if calls is None:
                    results = sum(map(math.prod, self._trial(target, dtype, size, stack, range(1)).shapes))
                    calls = max(1, min(_RESULTS // results, _MOST_CALLS, _USUAL_ELEMENTS // elements))
                trial = trials[name] = self._trial(target, dtype, size, stack, range(calls))
            except UsageError as error:
                self.misuses.append(error)
                trials[name] = str(error)
                continue
            trial.find_truths(self._request.seconds, first)
            first = first or trial
            if trial.has_rounded_constants and trial.truths:
                self.notes.append(f"{name} changes with its dtype, so its constants count as rounded into {dtype}.")
        return trials

    def _results(self, trial: Trial | str, stack: Stack, backend: str) -> Array | str:
        if isinstance(trial, str):
            return trial
        try:
            got = trial.results(self._checker, stack, backend)
        except Unavailable:
            raise
        except (NotRun, UsageError) as error:
            self.misuses += [error] if isinstance(error, UsageError) else []
            return str(error)
        trial.confirm(got)
        return got

    def _compare(self, trials: Mapping[str, Trial | str], where: str) -> None:
        (first_name, first), *others = trials.items()
        for name, trial in others:
            try:
                if isinstance(first, str) or isinstance(trial, str):
                    raise OracleGaveUp(first if isinstance(first, str) else trial)
                if name not in self.differences and (how := difference(first, trial)):
                    self.differences[name] = f"{first_name} and {name} are not the same function ({where}): {how}."
            except (OracleGaveUp, TimeoutError) as error:
                self.doubts.append(f"{first_name} and {name} could not be compared ({where}): {error}.")

    def measure(self, dtype: str, size: dict[str, int]) -> None:
        for derivatives in dict.fromkeys(map(_derivatives, self._stacks)):
            trials = self._trials(dtype, size, derivatives)
            stacks = [stack for stack in self._stacks if _derivatives(stack) == derivatives]
            # All spot checks come first, since one that fails replaces the reference of every row.
            runs = [
                (Row(name, dtype, size, stack_text(stack), backend), self._results(trials[name], stack, backend))
                for stack, backend, name in itertools.product(stacks, self._backends, trials)
            ]
            ready = {name: trial for name, trial in trials.items() if isinstance(trial, Trial)}
            self.rows += [
                replace(row, problem=got)
                if isinstance(got, str)
                else ready[row.target].measured(row, got, [*ready.values()])
                for row, got in runs
            ]
            self._compare(trials, " ".join(filter(None, [dtype, size_text(size), *derivatives])))


def measure(
    checker: Checker,
    targets: Mapping[str, Callable[[int], Target]],
    request: Request,
    progress: Callable[[str], None] = lambda _: None,
) -> AccuracyTable:
    """`targets` gives each target, by the name to show, from its number of operands."""
    if not targets:
        raise UsageError("there is no function to measure")
    if (request.samples is not None and request.samples < 1) or request.seed < 0 or not request.seconds > 0:
        raise UsageError("samples and time must be more than zero, and the seed must not be negative")
    study = _Study(checker, targets, request)
    points = study.operands.points(request.sizes)
    with np.errstate(all="ignore"):
        for dtype, size in itertools.product(study.dtypes, points):
            progress(f"{dtype} {size_text(size)}")
            study.measure(dtype, size)
    rows = study.rows
    if study.misuses and {row.problem for row in rows} <= set(map(str, study.misuses)):
        raise study.misuses[0]
    compared = len(targets) > 1
    same = None if not compared or (study.doubts and not study.differences) else not study.differences
    if compared and not study.differences:
        rows = [row for _, group in itertools.groupby(rows, lambda row: row.setting) for row in ranked(list(group))]
    keywords = [f"{name}={value!r}" for name, value in study.operands.kwargs.items()]
    return AccuracyTable(
        tuple(targets),
        (*study.arguments.described(study.operands.described()), *keywords),
        tuple(rows),
        same,
        tuple(study.differences.values()),
        tuple(dict.fromkeys([*study.doubts, *study.notes])),
        request.seed,
    )
