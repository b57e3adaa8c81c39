"""Find a verified replacement for a function, from Python."""

import warnings
from collections.abc import Mapping, Sequence
from typing import Any

from fuzzer.api.checking import AccuracyWarning
from fuzzer.api.fuzzing import Search
from fuzzer.api.operands import FromStrategies
from fuzzer.api.session import session
from fuzzer.api.subjects import Callee
from fuzzer.durations import seconds_in
from fuzzer.errors import UsageError
from fuzzer.repairing.problem import program_for
from fuzzer.repairing.repair import NoRepair, Repair
from fuzzer.repairing.rounds import DEFAULT_SECONDS, Budget, repair_of
from fuzzer.reports.waiting import showing_progress


def repair(
    fn: Callee,
    *strategies: Any,
    like: Any = None,
    time: float | str = DEFAULT_SECONDS,
    seed: int = 0,
    kwargs: Mapping[str, Any] | None = None,
    exact: Sequence[int] | int = (),
) -> Repair | None:
    """A verified formula for the same function, without its failures. `print` shows it, and `save` writes a page.

    It is None if nothing fails or nothing better was found, and an `AccuracyWarning` then gives the reason.

    >>> "log1p" in repair(lambda x: jnp.log(1 + x), (0, 1)).source
    True

    Args:
        fn, *strategies, like, kwargs, exact: as for `fuzz`. The replacement has the keywords' values built in.
        time: the processor time that the search may take, in seconds or as text such as "2m". Verifying comes on top.
        seed: for the inputs of the search and of the verification.
    """
    budget = Budget(seconds_in(time, "time"), seed)
    with session() as checker, showing_progress():
        (target,) = Search(fn, strategies, like, seed=seed, kwargs=kwargs, exact=exact).settings().targets
        target, *others = target.members() if isinstance(target, FromStrategies) else [target]
        if others:
            raise UsageError("the strategies draw several dtypes or structures of arguments; repair one at a time")
        found = repair_of(checker, program_for(target, kwargs=kwargs), budget)
    if isinstance(found, NoRepair):
        warnings.warn(str(found), AccuracyWarning, stacklevel=2)
        return None
    return found
