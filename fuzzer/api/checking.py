"""Judge one call."""

import re
import warnings
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

from fuzzer.api.subjects import LOCK, Function, shared_judge, subject_of
from fuzzer.composing.record import is_composed
from fuzzer.errors import Untraceable, unknown_name
from fuzzer.execution.staging import staged
from fuzzer.model import Case, Explanation, Result, Severity, Verdict
from fuzzer.oracle.numbers import OracleGaveUp
from fuzzer.reports.terminal import result_lines
from fuzzer.verdict.exact import exact_outputs
from fuzzer.verdict.judge import CHECKING, Judge, trusts_its_rules

# Past these, listing every value in mpmath would take far longer than the verdict did.
_MOST_FOR_EXACT = 20_000
_SECONDS_FOR_EXACT = 5


class AccuracyWarning(UserWarning):
    """A failure below the severity that was asked to raise."""


def diagnosed(judge: Judge, case: Case, result: Result) -> Result:
    """A failure, with its explanation and blame."""
    from fuzzer.diagnosis.explain import explanation_of

    explanation = explanation_of(judge, case, result)
    return replace(result, blame=explanation.blame, explanation=explanation)


def _as_judged(case: Case) -> Case:
    if not trusts_its_rules(case):
        return case
    from fuzzer.execution.local import as_written

    return as_written(case)


def judged(judge: Judge, case: Case, *, explaining: bool = False, with_exact: bool = True) -> Result:
    """The verdict, with the exact outputs. A failure of a user's function is always explained."""
    result, traced = judge.judge(case, CHECKING), staged(case.program).traced
    if result.failed and (explaining or traced is not None):
        result = diagnosed(judge, case, result)
    size = max(result.values, case.size + sum(x.size for x in (traced.constants if traced else ())))
    if (
        with_exact
        and not is_composed(case.program)
        and result.verdict is not Verdict.UNCHECKED
        and size <= _MOST_FOR_EXACT
    ):
        with suppress(TimeoutError, OracleGaveUp):
            result = replace(result, exact=exact_outputs(_as_judged(case), _SECONDS_FOR_EXACT))
    return replace(result, report="\n".join(line.plain for line in result_lines(case, result)))


def _checked(fn: Function, args: Any, kwargs: Any, how: Mapping[str, bool], **options: Any) -> Result:
    with LOCK:
        try:
            subject = subject_of(fn, args, kwargs, **options)
        except Untraceable as error:
            return Result(Verdict.UNCHECKED, str(error), report=f"unchecked: {error}")
        result = judged(shared_judge(), subject.case, **how)
    restored = {name: subject.restore(flat) for name in ("got", "exact") if (flat := getattr(result, name)) is not None}
    if place := subject.place_of(result):
        restored["report"] = re.sub(r"(?<=\n  at )flat index \d+", lambda _: place, result.report, count=1)
    return replace(result, **restored)


def check(
    fn: Function,
    *args: Any,
    kwargs: Mapping[str, Any] | None = None,
    transform: str = "eager",
    wrt: int = 0,
    backend: str = "cpu",
    output: int | str | None = None,
    custom_gradients: str = "check",
) -> Result:
    """Judge JAX's result for one call. `print(result)` shows the report.

    `fn` is a catalogued function or its name, `module:function`, or any traceable function. `output` picks one of
    several outputs. With `custom_gradients="trust"`, custom_jvp and custom_vjp rules are taken as meant.
    """
    options = {"transform": transform, "wrt": wrt, "backend": backend, "output": output}
    return _checked(fn, args, kwargs, {}, custom_gradients=custom_gradients, **options)


def explain(
    fn: Function,
    *args: Any,
    kwargs: Mapping[str, Any] | None = None,
    transform: str = "eager",
    wrt: int = 0,
    backend: str = "cpu",
    output: int | str | None = None,
    custom_gradients: str = "check",
) -> Explanation | None:
    """Where and why a call loses its digits, or None if it does not fail. Raises if it could not be checked."""
    options = {"transform": transform, "wrt": wrt, "backend": backend, "output": output}
    how = {"explaining": True, "with_exact": False}
    result = _checked(fn, args, kwargs, how, custom_gradients=custom_gradients, **options)
    if result.verdict is Verdict.UNCHECKED:
        raise OracleGaveUp(result.reason)
    return result.explanation


def exact(
    fn: Function,
    *args: Any,
    kwargs: Mapping[str, Any] | None = None,
    transform: str = "eager",
    wrt: int = 0,
    output: int | str | None = None,
) -> Any:
    """The true result for the stored inputs, as mpmath numbers in the output's shape. JAX computes none of it."""
    with LOCK:
        subject = subject_of(fn, args, kwargs, transform=transform, wrt=wrt, output=output)
        return subject.restore(exact_outputs(subject.case, CHECKING.case_seconds))


def severity_named(name: str) -> Severity:
    if name not in list(Severity):
        raise unknown_name("severity", str(name), Severity)
    return Severity(name)


def raise_or_warn(result: Result, fail_on: Severity) -> None:
    __tracebackhide__ = True
    if result.verdict is Verdict.UNCHECKED or (result.severity and result.severity.rank >= fail_on.rank):
        raise AssertionError(result.report)
    if result.failed:
        warnings.warn(result.report, AccuracyWarning, stacklevel=3)


def assert_accurate(
    fn: Function,
    *args: Any,
    kwargs: Mapping[str, Any] | None = None,
    transform: str = "eager",
    wrt: int = 0,
    backend: str = "cpu",
    output: int | str | None = None,
    custom_gradients: str = "check",
    fail_on: str = "medium",
) -> Result:
    """`check`, raising AssertionError for a failure or for a call that could not be checked. Milder failures warn."""
    __tracebackhide__ = True
    least, options = severity_named(fail_on), {"transform": transform, "wrt": wrt, "backend": backend, "output": output}
    result = _checked(fn, args, kwargs, {"with_exact": False}, custom_gradients=custom_gradients, **options)
    raise_or_warn(result, least)
    return result
