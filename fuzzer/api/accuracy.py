"""Error tables from Python."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

from hypothesis.errors import InvalidArgument

from fuzzer.api.subjects import LOCK, Function, catalogued, name_of, shared_checker
from fuzzer.durations import parse_duration
from fuzzer.errors import UsageError
from fuzzer.execution.functions import function_op, load_function
from fuzzer.measurement.operands import Sizes
from fuzzer.measurement.study import Request, measure
from fuzzer.measurement.table import AccuracyTable
from fuzzer.ops.record import Op
from strategies.formats import format_of


def _op(fn: Function, count: int) -> Op:
    if (op := catalogued(fn)) is not None:
        return op
    if isinstance(fn, str):
        return function_op(*load_function(fn), count, is_importable=True)
    return function_op(name_of(fn)[0], fn, count)


def named_targets(functions: Sequence[Function | Mapping[str, Function]]) -> dict[str, Callable[[int], Op]]:
    targets: dict[str, Callable[[int], Op]] = {}
    for given in functions:
        for name, fn in given.items() if isinstance(given, Mapping) else [(None, given)]:
            name = str(name or (fn if isinstance(fn, str) else getattr(fn, "__name__", type(fn).__name__)))
            targets[f"{name} #{len(targets) + 1}" if name in targets else name] = partial(_op, fn)
    return targets


def _several(given: Any) -> list[Any]:
    return list(given) if isinstance(given, list | tuple) else [given]


def accuracy(
    *functions: Function | Mapping[str, Function],
    args: str | Sequence[str] = (),
    kwargs: Mapping[str, Any] | None = None,
    dtype: Any = (),
    transform: str | Sequence[str] = "eager",
    backend: str | Sequence[str] = "cpu",
    sizes: Sizes | Sequence[Sizes] = (),
    samples: int | None = None,
    wrt: int = 0,
    seed: int = 0,
    time: float | str = 30,
) -> AccuracyTable:
    """Measure errors by dtype, size, transform and backend. Several functions are ranked as rival formulas.

    `args` has a spec for each operand, such as "f32[4,n] in 0..1". `sizes={"n": [10, 1000]}` takes every combination,
    and a list of such dicts takes those of each. A dict of functions names them. `print(table)` shows the result.
    """
    if not all(isinstance(spec, str) for spec in _several(args)):
        raise UsageError(
            "args holds text such as 'f32[4,n] in 0..1', one for each operand; for given arrays, use check"
        )
    if not all(isinstance(each, Mapping) for each in _several(sizes)):
        raise UsageError(f'sizes is a dict such as {{"n": [10, 1000]}}, or a list of them, not {sizes!r}')
    try:
        dtypes = list(dict.fromkeys(format_of(each).name for each in _several(dtype)))
    except InvalidArgument as error:
        raise UsageError(str(error)) from None
    seconds = parse_duration(time) if isinstance(time, str) else time
    settings = (dtypes, _several(transform), _several(backend), _several(sizes))
    request = Request(_several(args), kwargs or {}, *settings, samples, wrt, seed, seconds)
    with LOCK:
        return measure(shared_checker(), named_targets(functions), request)
