"""Measure a finding's harm, by running its program on inputs near its reproducer.

The program is compiled already, so each neighbour costs one call and one verdict. `standardize([1.0, 1.1])` is only
just past the threshold, and its neighbours show whether that is the worst of it.
"""

import re
import time
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from fuzzer.checking.checker import SKIMMING, Checker
from fuzzer.errors import own_fault
from fuzzer.execution.runner import SHORT_TIMEOUT
from fuzzer.model import Case, Finding, Reproducer, Severity, Verdict
from fuzzer.model.harm import Harm
from fuzzer.model.result import WRONG_VALUES, names_no_number
from fuzzer.ops.data import inside_domains
from fuzzer.ops.record import Op
from fuzzer.verdict.thresholds import ABOVE_BOUND, BELOW_BOUND
from strategies.formats import Array, format_of, is_float, real_parts, widen

_NEIGHBOURS, _SECONDS = 9, 1.0
# A neighbour's operand is up to this many times larger or smaller.
_REACH = 10.0
# The magnitudes that real programs are full of. The judge's ordinary range is wider, and has rare ones at its ends.
_LEAST, _MOST = 1e-3, 1e3
# A special function's or a distribution's parameters stay smaller than its point, and counts grow larger.
_MOST_PARAMETER, _MOST_COUNT = 30, 1e5
_WITH_PARAMETERS = ("special", "stats")
_GAMMA_FUNCTIONS = re.compile(r"special\.(beta|\w*gamma|poch|factorial|comb)")
# Few programs use these families in 16 bits.
_NEED_32_BITS = (*_WITH_PARAMETERS, "fourier", "sampled-functions")
# A region that holds under this share of its neighbours is met only by chance, unless it is a point such as 0 or 1.
_NARROW = 0.2


def _moved(x: Array, way: int, rng: np.random.Generator) -> Array:
    """Scaled, which keeps a matrix's structure; or off a tie or a zero; or given a mean far above its spread."""
    sizes = abs(x) + (x == 0)
    with np.errstate(all="ignore"):
        if way == 1 or not x.any():
            return np.asarray(x + rng.uniform(-0.1, 0.1, x.shape) * sizes)
        if way == 2 and x.size > 1:
            return np.asarray(x + sizes.max() * _REACH ** rng.uniform(1, 2))
        return np.asarray(x * _REACH ** rng.uniform(-1, 1))


def _neighbours(case: Case) -> Iterator[Case]:
    """One operand is moved at a time, within its domain. Each call gives the same ones."""
    op, names, rng = case.program.target.op, case.program.operands, np.random.default_rng(0)
    floats = [k for k, x in enumerate(case.inputs[: len(names)]) if is_float(x.dtype)]
    for attempt in range(4 * _NEIGHBOURS if floats else 0):
        turn, k = divmod(attempt, len(floats))
        k, inputs = floats[k], list(case.inputs)
        moved = _moved(widen(inputs[k]), turn % 3, rng)
        inputs[k] = format_of(inputs[k].dtype).round(np.rint(moved) if op.operand(names[k]).domain.whole else moved)
        is_another = np.isfinite(inputs[k]).all() and np.any(inputs[k] != case.inputs[k])
        if is_another and inside_domains(op, dict(zip(names, inputs, strict=False)), dict(case.program.kwargs)):
            yield case.changed(inputs)


def _is_everyday_operand(op: Op, name: str, x: Array) -> bool:
    values, most = real_parts(x) if is_float(x.dtype) else x, _MOST
    if op.family.startswith(_WITH_PARAMETERS) and op.is_elementwise:
        is_count = op.family.startswith("stats") and op.operand(name).domain.whole
        is_point = name in ("x", "z", "loc", "scale") or len(op.required) == 1
        most = _MOST_COUNT if is_count else _MOST if is_point else _MOST_PARAMETER
        # Left of zero the gamma functions are all poles.
        if np.any(values < 0) and _GAMMA_FUNCTIONS.search(op.name):
            return False
    elif not is_float(x.dtype):
        return True
    sizes = abs(values[values != 0])
    return bool(np.all((sizes >= _LEAST * BELOW_BOUND) & (sizes <= most * ABOVE_BOUND)))


def is_everyday(seen: Reproducer) -> bool:
    """Whether real programs meet this failure: its inputs and its true result are of everyday size."""
    program, op = seen.case.program, seen.case.program.target.op
    if seen.severity is not Severity.HIGH:
        return False
    # A user has said which inputs are ordinary, and a miscompilation does not depend on them.
    if not (program.target.is_jaxs and program.target.promises_accuracy):
        return True
    if program.format.bits < 32 and op.family.startswith(_NEED_32_BITS):
        return False
    exact = seen.evidence.exact if seen.evidence and seen.evidence.check == "elements" else ()
    if any(not names_no_number(text) and abs(complex(text)) > program.format.ordinary[1] for text in exact):
        return False
    return all(_is_everyday_operand(op, *pair) for pair in zip(program.operands, seen.case.inputs, strict=False))


def _nearby(checker: Checker, case: Case) -> tuple[list[Reproducer], int]:
    """The neighbours that fail, and how many were judged."""
    failures, judged, deadline = list[Reproducer](), 0, time.monotonic() + _SECONDS
    for neighbour, _ in zip(_neighbours(case), range(_NEIGHBOURS), strict=False):
        try:
            result = checker.check(neighbour, replace(SKIMMING, leaves_marginal=False), SHORT_TIMEOUT)
        except Exception as error:
            # A measure is not worth the rest of a visit.
            own_fault(error)
            break
        if result.kind in WRONG_VALUES:
            failures.append(Reproducer.of(neighbour, result))
        judged += result.verdict is Verdict.PASS or result.kind in WRONG_VALUES
        if result.got is None or time.monotonic() > deadline:
            break
    return failures, judged


def harm_of(checker: Checker, finding: Finding) -> Harm:
    """Only wrong values are tried again: each crash or hang would cost a process."""
    is_probed = finding.kind in WRONG_VALUES and finding.target.is_jaxs and finding.target.promises_accuracy
    failures, judged = _nearby(checker, finding.smallest.case) if is_probed else ([], 0)
    seen = [*finding.reproducers, *failures]
    width = round(len(failures) / judged, 2) if judged else None
    is_plain = all(np.all(widen(x).real % 1 == 0) for x in finding.inputs if np.isfinite(x).all())
    is_met = is_plain or width is None or width >= _NARROW
    everyday_loss = max((each.loss for each in seen if is_met and is_everyday(each)), default=0.0)
    return Harm(max(each.loss for each in seen), everyday_loss, width)
