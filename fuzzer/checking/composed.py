"""Judge a composed program against the enclosure that its own evaluator gives each element.

Such a program is generated, and nobody claims that its formula is stable. So only question A is asked of it: is each
result within what rounding the program as written can do? Where nothing can round, that is equality.
"""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from fuzzer.composing.evaluation import Evaluator, evaluated, sharp
from fuzzer.composing.graph import Block
from fuzzer.composing.record import composition_of
from fuzzer.composing.values import Value, kind_of
from fuzzer.execution.backends import find_backend
from fuzzer.model import Case, Evidence, Kind, Result, Severity, Verdict
from fuzzer.model.digits import element_text
from fuzzer.verdict import thresholds
from fuzzer.verdict.severity import severity_of
from strategies.formats import Array, format_of


def reference_for(case: Case) -> Evaluator:
    roundoff = find_backend(case.backend).product_roundoff or 0
    return evaluated(composition_of(case.program).block, case.inputs, roundoff)


def _ratios(got: Array, value: Value) -> Array:
    """Each error in radii. It is 0 where anything may be right."""
    errors = np.where(got == value.array, 0, np.nan_to_num(abs(got - value.array), nan=np.inf, posinf=np.inf))
    return np.where(np.isnan(value.radii) | (errors == 0), 0, errors / value.radii)


def _severity(case: Case, block: Block, kind: Kind, error: float, value: Value) -> Severity:
    if value.radius is not None and kind_of(value.dtype) == "f":
        fmt = format_of(value.dtype)
        if error < thresholds.INPUT_LIMIT[fmt.bits] * fmt.unit_roundoff * np.mean(abs(value.array)):
            return Severity.LOW
    # The numbers that are written into a program are its inputs too. A -inf among them is a mask.
    numbers = [x for step in block.all_steps() for x in (*step.operands, *step.options.get("values", ()))]
    written = case.program.format.round([x for x in numbers if not isinstance(x, str) and math.isfinite(x)])
    # An index in the billions is as extreme as a float there.
    whole = [x.astype(np.float64) for x in case.inputs if kind_of(x.dtype.name) == "i"]
    # The sign of a zero is never compared, and no bound depends on it.
    return severity_of(
        case.program, [np.where(x == 0, np.zeros_like(x), x) for x in (*case.inputs, *whole, written)], kind
    )


def composed_result(case: Case, outputs: Sequence[Array]) -> Result:
    """The outputs have the right shapes and dtypes."""
    shown, block = outputs[0] if len(outputs) == 1 else tuple(outputs), composition_of(case.program).block
    try:
        values = list(map(reference_for(case).values.__getitem__, block.results))
    except ValueError as error:
        return Result(Verdict.UNCHECKED, f"the reference cannot follow these inputs ({error})", got=shown)
    with np.errstate(all="ignore"):
        ratios = [_ratios(y.astype(np.float64), value) for y, value in zip(outputs, values, strict=True)]
        judged = sum(int((sharp(value) | (each > 1)).sum()) for value, each in zip(values, ratios, strict=True))
        left_out, worst = sum(y.size for y in outputs) - judged, int(np.argmax([each.max() for each in ratios]))
        index = int(ratios[worst].argmax())
        ratio, got, value = float(ratios[worst].flat[index]), outputs[worst].flat[index], values[worst]
        failed = sum(int((each > 1).sum()) for each in ratios)
        tally = {Verdict.PASS: judged - failed, Verdict.UNCHECKED: left_out, Verdict.FAIL: failed}
        counts = {verdict: count for verdict, count in tally.items() if count}
        whole = Result(Verdict.UNCHECKED, got=shown, values=judged, left_out=left_out, counts=counts)
        if ratio <= 1 and not judged:
            return replace(whole, reason="as it is written, the program may give almost anything at these inputs")
        if ratio <= 1:
            reason = "equal to the exact result" if value.radius is None else "inside the bound"
            return replace(whole, verdict=Verdict.PASS, reason=reason, ratio=ratio, threshold=1, passed=1)
        exact, radius = float(value.array.flat[index]), float(value.radii.flat[index])
        kind = Kind.INACCURATE if math.isfinite(float(got) - exact) else Kind.NONFINITE
        severity = _severity(case, block, kind, abs(float(got) - exact), value)
    evidence = Evidence("elements", (element_text(got),), (repr(exact),), (radius,), worst, (index,))
    wrong = f"{int((ratios[worst] > 1).sum())} of {value.array.size} wrong"
    reason = f"got {evidence.got[0]}, exact {exact:.{17 if value.dtype == 'float64' else 10}g} ({wrong})"
    failure = replace(whole, verdict=Verdict.FAIL, reason=reason, kind=kind, severity=severity, blame="backend")
    return replace(failure, ratio=ratio, threshold=1, evidence=evidence)
