"""Measure a finding's harm, by running its program on inputs near its reproducer.

The program is compiled already, so each neighbour costs one call and one verdict. `standardize([1.0, 1.1])` is only
just past the threshold, and its neighbours show whether that is the worst of it.
"""

import itertools
import re
import time
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from fuzzer.checking.checker import SKIMMING, Checker
from fuzzer.diagnosis.evident import is_at_the_supports_edge
from fuzzer.errors import own_fault
from fuzzer.execution.runner import SHORT_TIMEOUT
from fuzzer.execution.transforms import order_of
from fuzzer.model import Case, Finding, Reproducer, Severity, Verdict
from fuzzer.model.harm import Harm
from fuzzer.model.result import WRONG_VALUES, names_no_number
from fuzzer.ops.data import inside_domains
from fuzzer.ops.record import Op
from fuzzer.targets.generated import UNEVEN
from fuzzer.verdict.thresholds import ABOVE_BOUND, BELOW_BOUND
from strategies.formats import FORMATS, Array, format_of, is_float, real_parts, widen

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
_SCALED, _NUDGED, _SHIFTED = _WAYS = range(3)
# A program notices an error only if it is this share of the true result, and of everyday size itself.
_NOTICED = 1e-4


class _Neighbour(NamedTuple):
    case: Case
    # Its first operand has lost its ties, zeros and structure.
    is_generic: bool


def _moved(x: Array, way: int, rng: np.random.Generator) -> Array:
    """Scaled, which keeps a matrix's structure; or off a tie or a zero; or given a mean far above its spread."""
    sizes = abs(x) + (x == 0)
    with np.errstate(all="ignore"):
        if way == _NUDGED or not x.any():
            return np.asarray(x + rng.uniform(-0.1, 0.1, x.shape) * sizes)
        if way == _SHIFTED and x.size > 1:
            return np.asarray(x + sizes.max() * _REACH ** rng.uniform(1, 2))
        return np.asarray(x * _REACH ** rng.uniform(-1, 1))


def _neighbours(case: Case) -> Iterator[_Neighbour]:
    """One operand is moved at a time, within its domain. Each call gives the same ones."""
    op, names, rng = case.program.target.op, case.program.operands, np.random.default_rng(0)
    floats = [k for k, x in enumerate(case.inputs[: len(names)]) if is_float(x.dtype)]
    for attempt in range(4 * _NEIGHBOURS if floats else 0):
        turn, k = divmod(attempt, len(floats))
        k, inputs, way = floats[k], list(case.inputs), _WAYS[turn % len(_WAYS)]
        moved = _moved(widen(inputs[k]), way, rng)
        inputs[k] = format_of(inputs[k].dtype).round(np.rint(moved) if op.operand(names[k]).domain.whole else moved)
        is_another = np.isfinite(inputs[k]).all() and np.any(inputs[k] != case.inputs[k])
        if is_another and inside_domains(op, dict(zip(names, inputs, strict=False)), dict(case.program.kwargs)):
            yield _Neighbour(case.changed(inputs), k == 0 and way == _NUDGED)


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
    elif name == "beta":
        # The shape of a Kaiser window is a Bessel function's parameter.
        most = _MOST_PARAMETER
    sizes = abs(values[values != 0])
    return bool(np.all((sizes >= _LEAST * BELOW_BOUND) & (sizes <= most * ABOVE_BOUND)))


def _is_noticed(seen: Reproducer) -> bool:
    """Whether the true result is finite and not huge, and the error is large both beside it and in itself."""
    evidence, program = seen.evidence, seen.case.program
    if evidence is None or evidence.check != "elements":
        return True
    if any(map(names_no_number, evidence.exact)):
        return False
    exact, (least, most) = np.array(list(map(complex, evidence.exact))), FORMATS["float32"].ordinary
    # Outside its support a distribution is constant, and nobody follows that slope.
    is_flat = program.target.op.family.startswith("stats") and order_of(program.layers) > 0 and not exact.any()
    if is_flat or abs(exact).max() > most:
        return False
    errors = abs(np.array(list(map(complex, evidence.got))) - exact)
    return not np.all(errors < np.maximum(least, _NOTICED * abs(exact)))


def is_everyday(seen: Reproducer) -> bool:
    """Whether real programs meet this failure: its inputs are of everyday size, and it would be noticed."""
    program, op = seen.case.program, seen.case.program.target.op
    if seen.severity is not Severity.HIGH or not all(x.size for x in seen.case.inputs):
        return False
    # A user has said which inputs are ordinary, and a miscompilation does not depend on them.
    if not (program.target.is_jaxs and program.target.promises_accuracy):
        return True
    if program.format.bits < 32 and op.family.startswith(_NEED_32_BITS):
        return False
    operands = zip(program.operands, seen.case.inputs, strict=False)
    return _is_noticed(seen) and all(_is_everyday_operand(op, *pair) for pair in operands)


def _nearby(checker: Checker, case: Case) -> Iterator[tuple[_Neighbour, Reproducer | None]]:
    """The neighbours that were judged, each with its failure if it has one."""
    deadline = time.monotonic() + _SECONDS
    for neighbour in itertools.islice(_neighbours(case), _NEIGHBOURS):
        try:
            result = checker.check(neighbour.case, replace(SKIMMING, leaves_marginal=False), SHORT_TIMEOUT)
        except Exception as error:
            # A measure is not worth the rest of a visit.
            own_fault(error)
            return
        if result.kind in WRONG_VALUES or result.verdict is Verdict.PASS:
            yield neighbour, Reproducer.of(neighbour.case, result) if result.failed else None
        if result.got is None or time.monotonic() > deadline:
            return


def _is_met(finding: Finding, width: float | None, generic: Sequence[Reproducer | None]) -> bool:
    """Whether programs come upon the failing region. `generic` has what the generic neighbours gave."""
    is_at_a_point = bool(generic) and not any(generic)
    # A singular matrix or a repeated eigenvalue is a textbook's case, and so is the Hessian at one point.
    is_of_matrix = finding.op.rpartition(".")[0].endswith("linalg")
    if is_at_a_point and (is_of_matrix or finding.order > 1):
        return False
    # JAX refuses an uneven split of an argument, so programs are built to avoid them.
    if is_at_the_supports_edge(finding.smallest.case) or UNEVEN in finding.signature.needs:
        return False
    is_plain = all(np.all(widen(x).real % 1 == 0) for x in finding.inputs if np.isfinite(x).all())
    return is_plain or width is None or width >= _NARROW


def harm_of(checker: Checker, finding: Finding) -> Harm:
    """Only wrong values are tried again: each crash or hang would cost a process."""
    is_probed = finding.kind in WRONG_VALUES and finding.target.is_jaxs and finding.target.promises_accuracy
    judged = list(_nearby(checker, finding.smallest.case)) if is_probed else []
    failures = [failure for _, failure in judged if failure]
    seen, width = [*finding.reproducers, *failures], round(len(failures) / len(judged), 2) if judged else None
    is_met = _is_met(finding, width, [failure for neighbour, failure in judged if neighbour.is_generic])
    everyday_loss = max((each.loss for each in seen if is_met and is_everyday(each)), default=0.0)
    return Harm(max(each.loss for each in seen), everyday_loss, width)
