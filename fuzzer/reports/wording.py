"""Phrases that every kind of report shares."""

import math
from collections.abc import Sequence
from contextlib import suppress

import numpy as np

from fuzzer.execution.staging import staged
from fuzzer.model import Case, Finding, Kind, Program, Reproducer, UsageError
from fuzzer.model.digits import element_text
from fuzzer.model.harm import digits_of
from fuzzer.verdict.regions import region_of
from strategies.formats import Array, FloatFormat

_DERIVATIVES = ("", "the derivative of ", "the second derivative of ", "the third derivative of ")
_SYMPTOMS = {
    Kind.INACCURATE: "is inaccurate",
    Kind.NONFINITE: "is wrong about inf or NaN",
    Kind.DEGRADED: "is far less accurate than its plain call",
    Kind.WRONG_TYPE: "has the wrong shape or dtype",
    Kind.ERROR: "raises an exception",
    Kind.HANG: "hangs",
    Kind.CRASH: "crashes the process",
}
_MOST_ARGUMENTS = 6
_MOST_SHOWN = 9
_MOST_NAMED = 3


def one_line(text: str) -> str:
    """Without line breaks or control characters, which could end a comment or steer a terminal."""
    return "".join(character if character.isprintable() else " " for character in text)


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def first_few(names: Sequence[str]) -> str:
    """Such as "a, b, c and 12 more"."""
    shown = ", ".join(names[:_MOST_NAMED])
    return shown if len(names) <= _MOST_NAMED else f"{shown} and {len(names) - _MOST_NAMED:,} more"


def title(finding: Finding) -> str:
    signature, case = finding.signature, finding.smallest.case
    region, symptom = signature.region, _SYMPTOMS[finding.kind]
    if finding.kind is Kind.INACCURATE and not finding.target.promises_accuracy:
        symptom = "gives wrong values"
    # The signature's region lies at the edge of the fault, which may be far from the reproducer.
    with suppress(UsageError):
        region = region if region == "any" else region_of(case.program, case.inputs)
    where = f" at {region} inputs" if region != "any" else ""
    needs = f" ({', '.join(signature.needs)})" if signature.needs else ""
    derivative = _DERIVATIVES[signature.order] if 0 <= signature.order < len(_DERIVATIVES) else "a derivative of "
    return one_line(f"{derivative}{finding.target.describe(case.program).subject} {symptom}{where}{needs}")


def nested(array: Array, texts: list[str]) -> str:
    """The elements' texts, bracketed in the array's shape."""
    return str(np.array(texts, object).reshape(array.shape).tolist()).replace("'", "")


def array_text(array: Array) -> str:
    if array.size > _MOST_SHOWN or not array.size:
        return f"<{array.dtype.name}{list(array.shape)}>"
    return nested(array, [element_text(value) for value in array.flat])


def program_lines(case: Case) -> tuple[str, ...]:
    """Source text to show beside a call, for a target whose name does not say what it computes."""
    return case.program.target.describe(case.program).listing


def _narrower_dtypes(program: Program, formats: Sequence[FloatFormat]) -> str:
    """Such as " and bfloat16", for a model that keeps its weights in float32."""
    return "".join(f" and {fmt.name}" for fmt in formats if fmt.unit_roundoff > program.format.unit_roundoff)


def call_text(case: Case) -> str:
    """The case in one line, such as `grad(jnp.sinc)(0.001) in float32`."""
    program = case.program
    description = program.target.describe(program)
    function = description.function
    for layer in program.layers:
        function = f"{layer.name}({function})"
    dtype = program.dtype
    try:
        stage = staged(program)
        dtype += _narrower_dtypes(program, stage.graph.formats if stage.graph and not program.target.is_jaxs else ())
        by_position = set() if description.names_operands else set(program.operands) - set(stage.op.optional)
        names = ["" if name in by_position else f"{name}=" for name in stage.names]
    except ValueError:
        names = [""] * len(case.inputs)
    arguments = [name + array_text(x) for name, x in zip(names, case.inputs, strict=True)]
    if len(arguments) > _MOST_ARGUMENTS and not program.target.is_jaxs:
        arguments = [f"<{len(arguments)} arrays of {counted(case.size, 'number')}>"]
    arguments += [f"{name}={value!r}" for name, value in description.keywords]
    view = (
        "" if program.view is None else f", {'output' if program.view.isdecimal() else 'seen through'} {program.view}"
    )
    backend = f" on {case.backend}" if case.backend != "cpu" else ""
    return one_line(f"{function}({', '.join(arguments)}) in {dtype}{view}{backend}")


def ratio_text(ratio: float | None) -> str:
    return "-" if ratio is None else f"{ratio:.3g}"


def harm_text(finding: Finding) -> str:
    """Empty for a finding that has not been diagnosed."""
    if (harm := finding.harm) is None:
        return ""
    digits = digits_of(finding.smallest.case.program.format)

    def lost(share: float) -> str:
        return "every digit" if share >= 0.9 else f"{share * digits:.0f} of {digits:.0f} digits"

    if finding.digits is None:
        loss = f"no usable result, at {'everyday' if harm.everyday_loss else 'rare'} inputs"
    elif not harm.everyday_loss:
        loss = f"loses {lost(harm.loss)} at rare inputs, and was not seen at everyday ones"
    else:
        loss = f"loses {lost(harm.everyday_loss)} at everyday inputs"
        loss += f", and {lost(harm.loss)} at rare ones" * (lost(harm.loss) != lost(harm.everyday_loss))
    return loss if harm.width is None else f"{loss}; {harm.width:.0%} of the nearby inputs that were tried fail too"


def why_not_rounding(reproducer: Reproducer, kind: Kind) -> str:
    """Why floating point does not explain the failure."""
    evidence, ratio = reproducer.evidence, reproducer.ratio
    if evidence is None or evidence.check == "type":
        return "This is not a matter of rounding."
    if not reproducer.case.program.target.promises_accuracy:
        if not any(evidence.tolerance):
            return "No step rounds on the way to this element, in any order of evaluation, so it should be exact."
        return (
            "However a compiler orders and rounds its steps, the program as written stays within "
            f"{evidence.tolerance[0]:.3g} of the exact value here."
        )
    if evidence.check == "residual":
        return (
            "The residual is a backward error, so it does not grow with the condition number. "
            f"It is {ratio_text(ratio)} unit roundoffs, and LAPACK's tests allow {ratio_text(reproducer.threshold)}."
        )
    if evidence.check == "direction":
        return "The function has a kink here. Any subgradient would do, but this result is none of them."
    if evidence.name == "rule":
        return "Its formula differs from the true one even in exact arithmetic, so no dtype would mend it."
    if evidence.name == "avoidable":
        return (
            f"Neither the dtype nor the inputs call for this error: it is {ratio_text(ratio)} times what they explain."
        )
    if evidence.name == "guard":
        return "A constant that comes from the dtype, such as finfo.eps or finfo.tiny, decides this result."
    if kind is Kind.NONFINITE:
        return "The exact result comes from the stored inputs, and rounding it cannot give this value."
    if len(evidence.indices) > 1 or (kind is Kind.DEGRADED and evidence.condition is None):
        return "Each error was divided by that output's own sensitivity to the inputs, so conditioning is allowed for."
    if ratio is None or (math.isinf(ratio) and not any(evidence.tolerance)):
        return "Nothing needs rounding here, so the result should be exact."
    if evidence.name == "steps":
        return "Rounding each step of the program as it is written, with its sums in any order, cannot give this error."
    known = evidence.condition is not None
    return (
        (f"The condition number at this input is {evidence.condition:.3g}. " if known else "")
        + f"The error is {ratio_text(ratio)} times what one rounding of each input and of the result could cause, "
        f"where up to {ratio_text(reproducer.threshold)} passes. No input that was tried within "
        f"{ratio_text(reproducer.threshold)} roundoffs of the stored one gives this result."
    )
