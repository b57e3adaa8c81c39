"""Judge one call."""

import warnings
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
from rich.text import Text

from fuzzer.api.session import session
from fuzzer.api.subjects import Call, Callee, Subject, subject_of
from fuzzer.checking.checker import CHECKING, Checker
from fuzzer.checking.exact import exact_outputs
from fuzzer.checking.footprint import why_too_large
from fuzzer.checking.specifications import as_judged, split_specification
from fuzzer.errors import Untraceable, unknown_name
from fuzzer.execution.cases import with_drawn_directions
from fuzzer.execution.staging import staged
from fuzzer.model import Case, Explanation, Result, Severity, Verdict
from fuzzer.oracle.deadline import budget
from fuzzer.oracle.numbers import OracleGaveUp
from fuzzer.progress import listener
from fuzzer.reports.terminal import result_lines
from fuzzer.reports.waiting import showing_progress
from fuzzer.sizes import bytes_in
from strategies.formats import Array

# Past these, listing every value in mpmath would take far longer than the verdict did.
_MOST_FOR_EXACT = 20_000
_SECONDS_FOR_EXACT = 5
# mpmath cannot compute more numbers than this in that time.
_MOST_WORK_FOR_EXACT = 1_000_000


class AccuracyWarning(UserWarning):
    """A failure below the severity that was asked to raise, or a result that is neither right nor wrong."""


def diagnosed(checker: Checker | None, case: Case, result: Result) -> Result:
    """A failure, with its explanation and blame. Without a checker, nothing is run to find them."""
    from fuzzer.diagnosis.explain import explanation_of

    listener().begins("looking for the cause")
    explanation = explanation_of(checker, case, result)
    return replace(result, blame=explanation.blame, explanation=explanation)


def _with_repair(checker: Checker, case: Case, result: Result) -> Result:
    from fuzzer.repairing.rounds import quick_replacement

    assert result.explanation is not None
    return replace(
        result, explanation=replace(result.explanation, repair=quick_replacement(checker, case, result.evidence))
    )


def _gravity(result: Result) -> tuple[int, int]:
    return result.verdict.rank, result.severity.rank if result.severity else 0


def _along_drawn_directions(checker: Checker, case: Case, result: Result) -> tuple[Case, Result]:
    """The graver of a result and that for drawn directions. All ones would hide a rule that permutes a cotangent."""
    if len(case.inputs) == len(case.program.operands) or result.got is None or result.severity is Severity.HIGH:
        return case, result
    drawn = with_drawn_directions(case, np.random.default_rng(0))
    other = checker.check(drawn, CHECKING)
    if _gravity(other) <= _gravity(result):
        return case, result
    return drawn, replace(
        other, reason=f"{other.reason}, for a drawn {staged(case.program).names[-1].rstrip('0123456789')}"
    )


def _exact_if_quick(case: Case, result: Result) -> Any:
    graph = staged(case.program).graph
    size = max(result.values, case.size + sum(x.size for x in (graph.constants if graph else ())))
    if result.verdict is Verdict.UNCHECKED or staged(case.program).semantics.stall or size > _MOST_FOR_EXACT:
        return None
    spec = split_specification(as_judged(case)).spec
    if spec.cost * spec.passes <= _MOST_WORK_FOR_EXACT and not spec.is_adaptive:
        with suppress(TimeoutError, OracleGaveUp):
            return exact_outputs(case, _SECONDS_FOR_EXACT)
    return None


def _verdict_on(
    checker: Checker, case: Case, got: Sequence[Array] | None, *, explaining: bool, draws_directions: bool
) -> tuple[Case, Result]:
    """The result, with the outputs of this case, and the case that it speaks of, which may have other directions."""
    shown = case
    with budget(checker.oracle_seconds):
        if got is not None:
            own = result = checker.judge_outputs(case, got, CHECKING, were_run=False)[0]
        else:
            own = result = checker.check(case, CHECKING)
            if draws_directions:
                shown, result = _along_drawn_directions(checker, case, own)
    with budget(checker.oracle_seconds):
        if result.failed and (explaining or not case.program.target.is_jaxs):
            result = diagnosed(checker if got is None else None, shown, result)
    return shown, replace(result, got=own.got)


def judged(
    checker: Checker,
    subject: Subject,
    *,
    got: Sequence[Array] | None = None,
    explaining: bool = False,
    with_exact: bool = True,
    draws_directions: bool = False,
    memory: float | str | None = None,
    repairs_from: Severity | None = None,
) -> tuple[Result, list[Text]]:
    """The verdict on a call, or on the outputs `got`, with flat outputs; and its report.

    A failure of a user's function is explained, and from the severity `repairs_from`, a repair is looked for. A call
    that would not fit in `memory` is unchecked.
    """
    case = subject.case
    if reason := why_too_large(case, None if memory is None else bytes_in(memory)):
        shown, result = case, Result(Verdict.UNCHECKED, reason)
    else:
        with showing_progress():
            shown, result = _verdict_on(checker, case, got, explaining=explaining, draws_directions=draws_directions)
            is_grave = repairs_from and result.severity and result.severity.rank >= repairs_from.rank
            if is_grave and result.explanation and got is None:
                result = _with_repair(checker, shown, result)
    lines = list(result_lines(shown, result, subject.naming(result)))
    exact = _exact_if_quick(case, result) if with_exact else None
    return replace(result, exact=exact, report="\n".join(line.plain for line in lines)), lines


def _checked(call: Call, got: Any = None, **how: Any) -> Result:
    with session(call.timeout) as checker:
        try:
            subject = subject_of(call)
        except Untraceable as error:
            return Result(Verdict.UNCHECKED, str(error), report=f"unchecked: {error}")
        outputs = None if got is None else subject.outputs_from(got)
        result, _ = judged(checker, subject, got=outputs, draws_directions=True, **how)
    restored = {name: subject.restore(flat) for name in ("got", "exact") if (flat := getattr(result, name)) is not None}
    return replace(result, leaves=subject.leaves_of(result), **restored)


def check(
    fn: Callee,
    *args: Any,
    kwargs: Mapping[str, Any] | None = None,
    transform: str = "eager",
    wrt: int = 0,
    backend: str = "cpu",
    output: int | str | None = None,
    custom_gradients: str = "check",
    got: Any = None,
    reference: Callee | None = None,
    exact: Sequence[int] | int = (),
    timeout: float | str | None = None,
    memory: float | str | None = None,
) -> Result:
    """Judge the result of one call, element by element. `print(result)` shows the report.

    >>> check(lambda x: (1 - jnp.cos(x)) / x**2, jnp.float32(0.001)).verdict
    <Verdict.FAIL: 'fail'>

    Args:
        fn: a catalogued function or its name, `module:function`, or any function that `jax.jit` can trace.
        *args: arrays or pytrees of them, which keep their dtypes.
        kwargs: passed to `fn`, and held fixed.
        transform: a stack such as "jit(vmap(grad))". `jvp` and `vjp` are judged along all ones, which `result.got`
            and `result.exact` show, and along a direction that is drawn with a fixed seed.
        wrt: the position of the argument to differentiate in.
        backend: where to run it; `python -m fuzzer backends` lists them.
        output: the number of one output leaf, to judge that alone.
        custom_gradients: "trust" takes custom_jvp and custom_vjp rules as meant, as for a straight-through estimator.
        got: outputs to judge in place of JAX's, in the pytree that `result.got` has. Nothing is run. Floats are
            rounded to the dtypes that the call gives.
        reference: a plain JAX function of the same arguments, or its name, which says what `fn` should compute. It is
            evaluated exactly. `fn` need then only run, as a kernel or a callback does.
        exact: the positions of float arguments that carry no rounding, such as labels.
        timeout: the processor time, in seconds or as text such as "3s", after which the call has hung. If it is given
            it also limits the oracle, and a call that outlasts that is `unchecked`.
        memory: the most that the check may take, in bytes or as text such as "4GB"; by default what is free. A call
            that is estimated to need more is `unchecked` at once.
    """
    call = Call(fn, args, kwargs, transform, wrt, output, backend, custom_gradients, exact, timeout, reference)
    return _checked(call, got, memory=memory)


def explain(
    fn: Callee,
    *args: Any,
    kwargs: Mapping[str, Any] | None = None,
    transform: str = "eager",
    wrt: int = 0,
    backend: str = "cpu",
    output: int | str | None = None,
    custom_gradients: str = "check",
    reference: Callee | None = None,
    exact: Sequence[int] | int = (),
    timeout: float | str | None = None,
    memory: float | str | None = None,
) -> Explanation | None:
    """Where and why a call loses its digits, or None if it does not fail. Raises OracleGaveUp if it is `unchecked`.

    Its `repair` is a verified replacement, if a search of a few seconds finds one.

    >>> explain(lambda x: jnp.sqrt(x + 1) - jnp.sqrt(x), 1e5).cause
    <Cause.CANCELLATION: 'cancellation'>

    Args:
        fn, *args, kwargs, transform, wrt, backend, output, custom_gradients, reference, exact, timeout, memory:
            as for `check`.
    """
    call = Call(fn, args, kwargs, transform, wrt, output, backend, custom_gradients, exact, timeout, reference)
    result = _checked(call, explaining=True, with_exact=False, memory=memory, repairs_from=Severity.LOW)
    if result.verdict is Verdict.UNCHECKED:
        raise OracleGaveUp(result.reason)
    return result.explanation


def exact(
    fn: Callee,
    *args: Any,
    kwargs: Mapping[str, Any] | None = None,
    transform: str = "eager",
    wrt: int = 0,
    output: int | str | None = None,
) -> Any:
    """The true result for the stored inputs, as mpmath numbers in the output's shape. JAX computes none of it.

    >>> float(exact(lambda x: (x + 1) - x, jnp.float32(1e20)))
    1.0

    Args:
        fn, *args, kwargs, transform, wrt, output: as for `check`.
    """
    with session():
        subject = subject_of(Call(fn, args, kwargs, transform, wrt, output))
        if reason := staged(subject.case.program).semantics.unchecked:
            raise OracleGaveUp(reason)
        return subject.restore(exact_outputs(subject.case, CHECKING.case_seconds))


def severity_named(name: str) -> Severity:
    if name not in list(Severity):
        raise unknown_name("severity", str(name), Severity)
    return Severity(name)


def raise_or_warn(result: Result, fail_on: Severity, *, strict: bool) -> None:
    """Only a pass goes by in silence."""
    __tracebackhide__ = True
    is_undecided = result.verdict in (Verdict.ILL_POSED, Verdict.DOCUMENTED)
    # A mild failure in one element must not hide that others were neither right nor wrong.
    has_undecided = is_undecided or not result.counts.keys().isdisjoint((Verdict.ILL_POSED, Verdict.DOCUMENTED))
    is_grave = result.severity is not None and result.severity.rank >= fail_on.rank
    if is_grave or result.verdict is Verdict.UNCHECKED or (strict and has_undecided):
        raise AssertionError(result.report)
    if result.verdict is not Verdict.PASS:
        warnings.warn(result.report, AccuracyWarning, stacklevel=3)


def assert_accurate(
    fn: Callee,
    *args: Any,
    kwargs: Mapping[str, Any] | None = None,
    transform: str = "eager",
    wrt: int = 0,
    backend: str = "cpu",
    output: int | str | None = None,
    custom_gradients: str = "check",
    got: Any = None,
    reference: Callee | None = None,
    exact: Sequence[int] | int = (),
    fail_on: str = "medium",
    strict: bool = False,
    timeout: float | str | None = None,
    memory: float | str | None = None,
) -> Result:
    """`check`, raising AssertionError for a failure or for a call that could not be checked.

    >>> assert_accurate(jax.nn.softplus, 100.0, transform="grad").verdict
    <Verdict.PASS: 'pass'>

    Args:
        fn, *args, kwargs, transform, wrt, backend, output, custom_gradients, got, reference, exact, timeout, memory:
            as for `check`.
        fail_on: the least severity that raises. Milder failures warn with `AccuracyWarning`.
        strict: raise also for `ill-posed` and `documented`, which otherwise warn.
    """
    __tracebackhide__ = True
    least = severity_named(fail_on)
    call = Call(fn, args, kwargs, transform, wrt, output, backend, custom_gradients, exact, timeout, reference)
    result = _checked(call, got, with_exact=False, memory=memory, repairs_from=least)
    raise_or_warn(result, least, strict=strict)
    return result
