"""Fuzz one function from Python."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from hypothesis import strategies as st

from fuzzer.api.checking import AccuracyWarning
from fuzzer.api.operands import Described, FromStrategies, target_with_ranges
from fuzzer.api.session import session
from fuzzer.api.subjects import Callee, catalogued_as, name_of, trusts
from fuzzer.campaign.run import parts_left_out, run_campaign
from fuzzer.campaign.settings import Settings
from fuzzer.campaign.summary import Summary
from fuzzer.durations import seconds_in
from fuzzer.errors import UsageError
from fuzzer.execution.backends import find_backend
from fuzzer.execution.cases import exact_positions
from fuzzer.execution.runner import DEFAULT_TIMEOUT
from fuzzer.execution.transforms import parse_stack
from fuzzer.findings.corpus import Memory, Saved
from fuzzer.model import Finding, Target, Verdict
from fuzzer.reports.terminal import by_urgency

_DEFAULT_SECONDS = 10


@dataclass(frozen=True)
class Search:
    """What `fuzz` was asked to do. The fields are its arguments, and the `name` for a function object's findings."""

    fn: Callee
    strategies: Sequence[Any]
    like: Any = None
    time: float | str | None = None
    seed: int = 0
    cases: int | None = None
    kwargs: Mapping[str, Any] | None = None
    transform: str | Sequence[str] = ()
    backend: str | Sequence[str] = "cpu"
    custom_gradients: str = "check"
    exact: Sequence[int] | int = ()
    timeout: float | str = DEFAULT_TIMEOUT
    reference: Callee | None = None
    name: str = ""

    def settings(self) -> Settings:
        """For a campaign with one target, in this process. Raises UsageError for bad arguments."""
        seconds = None if self.cases else _DEFAULT_SECONDS
        if self.cases is not None and self.cases < 1:
            raise UsageError("time and cases must be more than zero")
        stacks = tuple(map(parse_stack, _several(self.transform)))
        return Settings(
            [self._target(stacks)],
            self.seed,
            seconds if self.time is None else seconds_in(self.time, "time and cases"),
            self.cases,
            stacks=stacks,
            backends=tuple(find_backend(name).name for name in _several(self.backend)),
            timeout=seconds_in(self.timeout, "timeout"),
        )

    def _target(self, stacks: Sequence[Sequence[str]]) -> Target:
        fn, like, operands = self.fn, self.like, self.strategies
        count = len(operands) if like is None else len(like) if isinstance(like, tuple) else 1
        listed, exact = self.reference is None and catalogued_as(fn), exact_positions(self.exact, count)
        name = self.name or ("" if isinstance(fn, str) else name_of(fn))
        described = Described(fn, name, self.kwargs or {}, trusts(self.custom_gradients), exact, self.reference)
        if any(isinstance(each, st.SearchStrategy) for each in operands):
            if like is not None:
                raise UsageError("Hypothesis strategies say what the arguments are like, so leave out like=")
            return FromStrategies(described, operands, stacks)
        if listed and not (operands or like is not None or self.kwargs):
            return listed
        if listed and isinstance(fn, str):
            raise UsageError(f"to give {fn} ranges or keywords, pass the function itself rather than its name")
        return target_with_ranges(described, operands, like)


def _several(names: str | Sequence[str]) -> Sequence[str]:
    return [names] if isinstance(names, str) else names


def findings_in(summary: Summary, settings: Settings) -> dict[str, Saved]:
    """Those that were met, by id. Raises if nothing could be checked, and warns if a part could not or was not."""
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
    for text in parts_left_out(settings, summary):
        warnings.warn(text, AccuracyWarning, stacklevel=3)
    return summary.findings


def fuzz(
    fn: Callee,
    *strategies: Any,
    like: Any = None,
    time: float | str | None = None,
    seed: int = 0,
    cases: int | None = None,
    kwargs: Mapping[str, Any] | None = None,
    transform: str | Sequence[str] = (),
    backend: str | Sequence[str] = "cpu",
    custom_gradients: str = "check",
    reference: Callee | None = None,
    exact: Sequence[int] | int = (),
    timeout: float | str = DEFAULT_TIMEOUT,
) -> list[Finding]:
    """Search for inputs at which `fn` or its derivatives fail. Returns shrunk findings, the most severe first.

    >>> fuzz(lambda x: jnp.log(1 + jnp.exp(x)), (50, 200), cases=1)
    [<high nonfinite: eager of __main__:<lambda> at 90.: got inf, exact 90.0>]

    Args:
        fn: as for `check`. A catalogued function needs no operands, since its record says what it takes.
        *strategies: one for each operand: a range (low, high), text such as "f32[4,V] in 0..1" or
            "f32[K] simplex", or a Hypothesis strategy.
        like: a tuple of example arguments, whose pytrees, shapes and dtypes are kept. Ranges then go one to each array.
        time: how long to search, in seconds or as text such as "2m". It is 10 s unless `cases` is given.
        seed: with `cases`, it makes a search repeatable.
        cases: stop after this many. The value and the gradients share them, and a warning names any that got none.
        kwargs: passed to `fn`, and held fixed.
        transform: one stack such as "jit(grad)", or several. By default, values and first derivatives, batched and
            not, with and without jit.
        backend: one name, or several.
        custom_gradients: "trust" takes custom_jvp and custom_vjp rules as meant.
        reference: a plain JAX function of the same arguments, which says what `fn` should compute.
        exact: the positions of float arguments that carry no rounding, such as labels.
        timeout: the processor time after which one call has hung.
    """
    search = Search(
        fn, strategies, like, time, seed, cases, kwargs, transform, backend, custom_gradients, exact, timeout, reference
    )
    with session():
        settings = search.settings()
        found = findings_in(run_campaign(settings, Memory()), settings)
    return [saved.finding for saved in by_urgency(found.values())]
