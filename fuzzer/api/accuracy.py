"""Error tables from Python."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

from hypothesis.errors import InvalidArgument

from fuzzer.api.session import session
from fuzzer.api.subjects import Callee, catalogued_as, name_of
from fuzzer.durations import parse_duration
from fuzzer.errors import UsageError
from fuzzer.measurement.operands import Sizes
from fuzzer.measurement.study import Request, measure
from fuzzer.measurement.table import AccuracyTable
from fuzzer.model import Target
from fuzzer.targets.function import Function, load_target
from strategies.formats import format_of


def _target(fn: Callee, count: int) -> Target:
    if target := catalogued_as(fn):
        return target
    return load_target(fn, count) if isinstance(fn, str) else Function.of(name_of(fn), fn, count)


def named_targets(functions: Sequence[Callee | Mapping[str, Callee]]) -> dict[str, Callable[[int], Target]]:
    targets: dict[str, Callable[[int], Target]] = {}
    for given in functions:
        for name, fn in given.items() if isinstance(given, Mapping) else [(None, given)]:
            name = str(name or (fn if isinstance(fn, str) else getattr(fn, "__name__", type(fn).__name__)))
            targets[f"{name} #{len(targets) + 1}" if name in targets else name] = partial(_target, fn)
    return targets


def _several(given: Any) -> list[Any]:
    return list(given) if isinstance(given, list | tuple) else [given]


def accuracy(
    *functions: Callee | Mapping[str, Callee],
    args: Any = (),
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

    >>> table = accuracy(jax.nn.softmax, args="f32[8,n] in 0..10", sizes={"n": 128}, dtype="bfloat16", samples=4)
    >>> "bfloat16" in str(table)
    True

    Args:
        *functions: each as for `check`, or a dict that gives them names.
        args: one argument, or a tuple or list of them. Each is an array or a pytree, as for `check`, or text that
            says how to draw it, such as "f32[4,n] in 0..1". A catalogued function needs none.
        kwargs: passed to each function, and held fixed.
        dtype: one or several, taken in turn by all given floats, and by the drawn operands of the first float dtype.
        transform: one stack such as "jit(grad)", or several.
        backend: one name, or several.
        sizes: `{"n": [10, 1000]}` takes every combination of the named sizes, and a list of such dicts those of each.
        samples: the calls in each setting; by default up to 256. If nothing is drawn, there is one.
        wrt: the position of the argument to differentiate in, which may be a pytree.
        seed: of the operands.
        time: the processor time for one reference, in seconds or as text.
    """
    if not all(isinstance(each, Mapping) for each in _several(sizes)):
        raise UsageError(f'sizes is a dict such as {{"n": [10, 1000]}}, or a list of them, not {sizes!r}')
    try:
        dtypes = list(dict.fromkeys(format_of(each).name for each in _several(dtype)))
    except InvalidArgument as error:
        raise UsageError(str(error)) from None
    seconds = parse_duration(time) if isinstance(time, str) else time
    settings = (dtypes, _several(transform), _several(backend), _several(sizes))
    request = Request(_several(args), kwargs or {}, *settings, samples, wrt, seed, seconds)
    with session() as checker:
        return measure(checker, named_targets(functions), request)
