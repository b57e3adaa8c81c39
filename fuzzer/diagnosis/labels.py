"""Name a finding's root cause, in words that are the same for every op that it reaches.

A name has what goes wrong and who is guilty, and is as specific as the experiments allow:

    cancellation in the derivative rule of `lax.tanh`          a function of JAX, found by `guilt`
    overflow or underflow in `x - loc` of the distributions    a line that many functions repeat, from `idioms`
    XLA's `igamma` is wrong at extreme inputs                  a primitive that fails when it is run alone
    `scipy.linalg.funm` is wrong                               no more than the function, and the symptom

It has no line number, which every release changes. That is kept beside it, as the `Place`.
"""

import linecache
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

import jax
import numpy as np

from fuzzer.checking.checker import TRYING, Checker
from fuzzer.diagnosis.backend_faults import failing_alone
from fuzzer.diagnosis.call_stacks import CallStacks, Function, unjitted_graph
from fuzzer.diagnosis.causes import investigate
from fuzzer.diagnosis.culprit import Cause, Culprit
from fuzzer.diagnosis.experiment import Experiment
from fuzzer.diagnosis.explain import culprit_of
from fuzzer.diagnosis.formula_faults import wrong_even_exactly
from fuzzer.diagnosis.guilt import guilty_function, main_function
from fuzzer.diagnosis.idioms import idiom_of, with_twins
from fuzzer.diagnosis.inner_calls import is_library
from fuzzer.diagnosis.rounding_faults import narrowing
from fuzzer.errors import UsageError, own_fault
from fuzzer.execution.backends import compiler_of
from fuzzer.execution.examples import primal_of
from fuzzer.graph.graph import Graph
from fuzzer.graph.origins import Source
from fuzzer.jax_internals import SAME_COMPLEX_KERNEL, SAME_KERNEL, is_in_jax, path_in_jax
from fuzzer.model import Case, Finding, Kind, Place, Result, Verdict
from fuzzer.model.program import INTERPRETER
from fuzzer.model.result import WRONG_VALUES
from fuzzer.model.signature import EXTREME_REGIONS
from fuzzer.oracle.deadline import time_limit
from fuzzer.oracle.numbers import OracleGaveUp
from fuzzer.tracing.rules.special import FUNCTIONS_IN_JAX
from fuzzer.verdict.regions import region_of
from fuzzer.verdict.verdicts import Question
from strategies.formats import is_float

# A formula with so few calls is one line, and one rewrite mends whichever of its steps leaves the range.
_ONE_LINE = 6
_WRONG_FORMULA = "wrong formula"
# Kinds of cause that one change mends share their words: scaling mends both ends of the range.
_MECHANISMS = {
    Cause.CANCELLATION: "cancellation",
    Cause.ROUNDING: "cancellation",
    Cause.OVERFLOW: "overflow or underflow",
    Cause.UNDERFLOW: "overflow or underflow",
    Cause.DERIVATIVE_RULE: _WRONG_FORMULA,
    Cause.METHOD: _WRONG_FORMULA,
}
# One function may leave the range in several steps, each with its own remedy. A sum of squares is one of them.
_OPERATIONS = {
    **dict.fromkeys(("mul", "square", "integer_pow", "dot_general", "reduce_sum"), "a product or a total"),
    **dict.fromkeys(("add", "add_any", "sub"), "a sum or a difference"),
    "div": "a quotient",
}
_SYMPTOMS = {
    Kind.DEGRADED: "loses accuracy",
    Kind.WRONG_TYPE: "gives the wrong shape or dtype",
    Kind.ERROR: "raises an exception",
    Kind.CRASH: "crashes",
}
Label = tuple[str, Source | None]


def _inputs(case: Case, *, by_sign: bool = False) -> str:
    """Such as "at extreme complex inputs". A kernel has other code for negative operands, with faults of its own."""
    region = region_of(case.program, case.inputs)
    if region in EXTREME_REGIONS:
        region = region if region == "non-finite" else "extreme"
    else:
        region = "negative" if by_sign and region.startswith("negative") else "ordinary"
    return f"at {region}{' complex' * case.program.format.is_complex} inputs"


def _setting(finding: Finding) -> str:
    """The first keyword that a failure needs usually chooses the code that runs, and later ones only vary it."""
    keywords = [need for need in finding.signature.needs if need.endswith("=") and need not in ("loc=", "scale=")]
    return f" with `{keywords[0]}`" if keywords else ""


def _of_primitive(primitive: str, case: Case) -> str:
    if is_library(primitive):
        library = "LAPACK's" if case.backend.startswith("cpu") else "the backend's"
        return f"{library} `{primitive}` is wrong {_inputs(case).replace(' complex', '')}"
    if case.program.format.bits < 32:
        # XLA computes in float32, so it is that range which counts.
        case = case.changed([x.astype(np.float32) if is_float(x.dtype) else x for x in case.inputs])
    owner = "JAX's" if primitive in FUNCTIONS_IN_JAX else f"{compiler_of(case.backend)}'s"
    kernels = SAME_COMPLEX_KERNEL if case.program.format.is_complex else SAME_KERNEL
    return f"{owner} `{kernels.get(primitive, primitive)}` is wrong {_inputs(case, by_sign=True)}"


def _subject(finding: Finding, function: Function, *, is_of_derivative: bool) -> str:
    """A fault of the first derivative shows in the second too."""
    return "the derivative of " * (is_of_derivative and finding.order > 0 and not function.is_rule) + str(
        with_twins(function)
    )


def _spoils_the_value(checker: Checker | None, finding: Finding) -> bool:
    return not finding.order or bool(checker and checker.check(primal_of(finding.smallest.case), TRYING).failed)


def _of_step(finding: Finding, experiment: Experiment, stacks: CallStacks, culprit: Culprit) -> Label | None:
    function, step = guilty_function(experiment, stacks, culprit), culprit.step
    if function is None or step is None:
        return None
    what, source = _MECHANISMS.get(culprit.cause, str(culprit.cause)), stacks.source_in(function, step)
    is_range = culprit.cause in (Cause.OVERFLOW, Cause.UNDERFLOW)
    # Outside a rule, a NaN in a derivative is a missing guard, whatever made the infinity that meets a zero.
    is_nan = finding.order > 0 and "nan" in "".join(experiment.evidence.got) and not (is_range and function.is_rule)
    if idiom := idiom_of(experiment, stacks, function, culprit):
        return f"{'NaN in the derivative of' if is_nan else f'{what} in'} {idiom}", source
    if is_nan:
        return f"NaN in {_subject(finding, function, is_of_derivative=True)}", source
    # A value that cancels or leaves the range spoils its derivatives too, and is still one cause.
    is_short = stacks.calls_in(function) <= _ONE_LINE
    if is_range:
        is_of_value = is_short or not any(frame.function.is_rule for frame in stacks.frames[step])
    else:
        is_of_value = what != _WRONG_FORMULA and _spoils_the_value(experiment.checker, finding)
    subject = _subject(finding, function, is_of_derivative=not is_of_value)
    if is_range and not (function.is_rule or is_short):
        return f"{what} of {_OPERATIONS.get(step.primitive, f'`{step.primitive}`')} in {subject}", source
    return f"{what} in {subject}{_conditions(finding, is_exact=True) * (what == _WRONG_FORMULA)}", source


def _conditions(finding: Finding, *, is_exact: bool) -> str:
    """The dtype's range has no bearing on a formula that is wrong in exact arithmetic, nor a keyword on overflow."""
    inputs = _inputs(finding.smallest.case)
    if "extreme" in inputs and not is_exact:
        return f" {inputs}"
    return _setting(finding) + f" {inputs}" * ("non-finite" in inputs)


def _of_whole(checker: Checker, finding: Finding, stacks: CallStacks, culprit: Culprit | None) -> Label:
    """With no step to blame, the symptom and the inputs tell the faults of one function apart."""
    if (function := main_function(stacks)) is None:
        return finding.signature.symptom, None
    if finding.kind is Kind.HANG:
        # Any of its loops may be the one.
        return f"`{finding.op.removeprefix('jax.')}` hangs{_setting(finding)}", None
    source, subject = stacks.source_in(function, None), _subject(finding, function, is_of_derivative=True)
    if finding.kind not in WRONG_VALUES:
        return f"{subject} {_SYMPTOMS[finding.kind]}{_setting(finding)}", source
    if culprit and (what := _MECHANISMS.get(culprit.cause)):
        if what != _WRONG_FORMULA and _spoils_the_value(checker, finding):
            subject = _subject(finding, function, is_of_derivative=False)
        return f"{what} in {subject}{_conditions(finding, is_exact=True) * (what == _WRONG_FORMULA)}", source
    return f"{subject} is wrong{_conditions(finding, is_exact=False)}", source


@contextmanager
def _attempt(seconds: float) -> Iterator[None]:
    """A label is not worth the rest of a visit."""
    try:
        with time_limit(seconds), np.errstate(all="ignore"):
            yield
    except (OracleGaveUp, TimeoutError, UsageError):
        pass
    except Exception as error:
        own_fault(error)


def _by_experiment(checker: Checker, finding: Finding, graph: Graph, stacks: CallStacks) -> Label:
    seen, culprit = finding.smallest, None
    if seen.evidence and seen.evidence.check == "elements" and not graph.unsupported:
        result = Result(Verdict.FAIL, seen.reason, evidence=seen.evidence)
        experiment = Experiment(checker, seen.case, result, seen.evidence, graph)
        culprit = wrong_even_exactly(experiment) if seen.evidence.name == Question.RULE else investigate(experiment)
        if culprit.cause is Cause.CANCELLATION and experiment.reproduction:
            # Any formula cancels somewhere if JAX computes it in fewer bits than it was given.
            culprit = narrowing(experiment, experiment.reproduction[1]) or culprit
        if not culprit.call and (label := _of_step(finding, experiment, stacks, culprit)):
            return label
    if culprit is None or (culprit.cause is Cause.BACKEND and not culprit.call):
        culprit = failing_alone(checker, seen.case, graph) or culprit
    if culprit and culprit.call and culprit.step:
        return _of_primitive(culprit.step.primitive, culprit.call), None
    return _of_whole(checker, finding, stacks, culprit)


def _of_op(checker: Checker, finding: Finding, seconds: float) -> Label:
    label: Label = finding.signature.symptom, None
    with _attempt(seconds):
        stacks = CallStacks(graph := unjitted_graph(finding.smallest.case.program))
        # This stands if the experiments run out of time.
        label = _of_whole(checker, finding, stacks, None)
        if finding.kind in WRONG_VALUES:
            label = _by_experiment(checker, finding, graph, stacks)
    return label


def _of_users_function(checker: Checker, finding: Finding, seconds: float) -> Label:
    """The line is the unit here, since its owner can change it. Functions that share a helper share its name."""
    seen = finding.smallest
    if finding.kind not in WRONG_VALUES:
        return finding.signature.symptom, None
    culprit = culprit_of(checker, seen.case, Result(Verdict.FAIL, seen.reason, evidence=seen.evidence), seconds)
    source = culprit.step.origin.users_source if culprit.step else culprit.source
    if culprit.step and culprit.call:
        return _of_primitive(culprit.step.primitive, culprit.call), source
    if source is None or not (code := _code_at(source)):
        return finding.signature.symptom, None
    what = _MECHANISMS.get(culprit.cause, culprit.cause)
    operation = f" at `{culprit.step.primitive}`" if culprit.step else ""
    return f"{what}{operation} in {os.path.basename(source.file)}, {source.function}: `{code}`", source


def _code_at(source: Source) -> str:
    return linecache.getline(source.file, source.line).strip()[:200]


def _place(source: Source) -> Place:
    """A corpus holds no path beyond one inside the working directory."""
    if is_in_jax(source.file):
        return Place(path_in_jax(source.file), source.line, _code_at(source), jax.__version__)
    file = os.path.relpath(source.file)
    return Place(os.path.basename(file) if file.startswith("..") else file, source.line, _code_at(source))


def _label(checker: Checker, finding: Finding, seconds: float) -> Label:
    # Another interpreter's JAX may have another formula than the one that would be traced here.
    if finding.smallest.case.backend.startswith(INTERPRETER):
        return finding.signature.symptom, None
    if finding.target.is_jaxs:
        return _of_op(checker, finding, seconds)
    with _attempt(seconds):
        return _of_users_function(checker, finding, seconds)
    return finding.signature.symptom, None


def with_cause(checker: Checker, finding: Finding, seconds: float) -> Finding:
    """The finding with its cause and place. One that cannot be traced is named by its symptom, and so stands alone.

    The experiments get so many `seconds`. After that, only the op's own function is named.
    """
    cause, source = _label(checker, finding, seconds)
    return replace(finding, cause=cause, place=source and _place(source))
