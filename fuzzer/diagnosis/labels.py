"""Name a finding's cause, in words that are the same for every op that it reaches.

Findings with one label are listed together. A label is as specific as the diagnosis allows: a library function that is
wrong alone ("`lgamma` itself is wrong at huge inputs"), or else a step ("cancellation in `1 - logistic(...)`"), or else
only the op, the symptom and the region of the inputs.
"""

import re

from fuzzer.checking.checker import Checker
from fuzzer.diagnosis.culprit import Cause, Culprit
from fuzzer.diagnosis.explain import culprit_of
from fuzzer.diagnosis.expressions import LEFT_OUT, Expressions
from fuzzer.errors import UsageError, own_fault
from fuzzer.execution.staging import staged
from fuzzer.model import Finding, Kind, Result, Verdict
from fuzzer.model.program import INTERPRETER
from fuzzer.model.signature import EXTREME_REGIONS
from fuzzer.oracle.numbers import OracleGaveUp
from fuzzer.targets.function import written_graph
from fuzzer.tracing.rules.special import RULES as SPECIAL
from fuzzer.verdict.regions import region_of

_SECONDS = 3
_DEPTH = 2
_FAMILY_PART = re.compile(r"(?<=^stats)-.*|(?<=^special)-.*")
_DERIVATIVES = ("", "the derivative of ", "the second derivative of ")


def _formula_name(op: str) -> str:
    """Namesakes in JAX's modules are built on one another, and so are the functions of one distribution."""
    if op.startswith("jax.scipy.stats."):
        return op.split(".")[3]
    return re.sub(r"^arc", "a", op.rpartition(".")[2])


def _scale(region: str) -> str:
    return region if region in EXTREME_REGIONS else "negative" if region.startswith("negative") else "ordinary"


def _of_function(culprit: Culprit) -> str:
    assert culprit.step and culprit.call
    program = culprit.call.program
    inputs = f"{_scale(region_of(program, culprit.call.inputs))}{' complex' * program.format.is_complex} inputs"
    return f"`{culprit.step.primitive}` itself is wrong at {inputs}"


def _of_step(finding: Finding, culprit: Culprit) -> str:
    """The label for a faulty step. An expression that could stand in any formula also says where it stands."""
    case = finding.smallest.case
    assert culprit.step
    stage = staged(case.program)
    expressions = Expressions(written_graph(case), stage.names)
    step, what, text = culprit.step, str(culprit.cause), expressions.of(culprit.step, _DEPTH)
    is_range, is_arithmetic = what in (Cause.OVERFLOW, Cause.UNDERFLOW), not expressions.calls_a_function(step)
    if is_range and step.primitive in SPECIAL:
        text = f"{step.primitive}({LEFT_OUT})"
    elif is_range and is_arithmetic:
        # Scaling mends both.
        what = "overflow or underflow"
    if not finding.target.is_jaxs:
        place = f" of {finding.op}"
    elif LEFT_OUT in text.replace(f"({LEFT_OUT})", "") or text in (f"exp({LEFT_OUT})", f"log({LEFT_OUT})"):
        place = f" of {_formula_name(finding.op)}"
    else:
        place = f" ({_FAMILY_PART.sub('', stage.op.family)})" * is_arithmetic
    return f"{what} in `{text}`{place}"


def _of_symptom(finding: Finding, culprit: Culprit | None) -> str:
    signature = finding.signature
    name = _formula_name(finding.op) if finding.target.is_jaxs else finding.op
    is_traced = culprit is not None and culprit.cause is not Cause.BACKEND
    # With no step to blame, a density and its logarithm are still one formula, but a distribution's others are not.
    if finding.op.startswith("jax.scipy.stats.") and name != (last := finding.op.rpartition(".")[2]):
        name += "." + last.removeprefix("log")
    what = culprit.cause if culprit and is_traced else finding.kind
    where = f" at {_scale(signature.region) if is_traced else signature.region} inputs" * (signature.region != "any")
    needs = f" ({', '.join(signature.needs)})" * bool(signature.needs)
    return f"{_DERIVATIVES[min(signature.order, 2)]}{name}: {what}{where}{needs}"


def _culprit(checker: Checker, finding: Finding) -> Culprit | None:
    seen = finding.smallest
    # Another interpreter's JAX may have another formula than the one that would be traced here.
    if finding.kind not in (Kind.INACCURATE, Kind.NONFINITE) or seen.case.backend.startswith(INTERPRETER):
        return None
    try:
        return culprit_of(checker, seen.case, Result(Verdict.FAIL, seen.reason, evidence=seen.evidence), _SECONDS)
    except (OracleGaveUp, TimeoutError, UsageError):
        return None
    except Exception as error:
        # A label is not worth the rest of a visit.
        own_fault(error)
        return None


def cause_label(checker: Checker, finding: Finding) -> str:
    culprit = _culprit(checker, finding)
    if culprit and culprit.call:
        return _of_function(culprit)
    return _of_step(finding, culprit) if culprit and culprit.step else _of_symptom(finding, culprit)
