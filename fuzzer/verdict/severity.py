"""How much a failure matters. The first rule that fits decides."""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from fuzzer.execution.staging import staged
from fuzzer.model import Kind, Program, Severity
from fuzzer.ops.data import benign_operands
from fuzzer.ops.record import Call
from fuzzer.oracle.evaluation import QuickEvaluation
from fuzzer.oracle.numbers import OracleGaveUp
from fuzzer.oracle.summations import Magnitudes
from fuzzer.verdict.problem import Problem, Ruling
from fuzzer.verdict.signature import is_far_out
from strategies.formats import Array, format_of, is_float, real_parts
from strategies.values import Recipe


def _has_special_value(inputs: Sequence[Array]) -> bool:
    parts = (real_parts(x) for x in inputs if is_float(x.dtype))
    return any(np.any(~np.isfinite(x) | ((x == 0) & np.signbit(x))) for x in parts)


def _is_ordinary(x: Array) -> bool:
    (low, high), sizes = format_of(x.dtype).ordinary, abs(real_parts(x))
    # A bound that was typed as a decimal may have been rounded outward.
    return bool(np.all((sizes == 0) | ((sizes >= low * 0.99) & (sizes <= high * 1.01))))


@lru_cache(maxsize=256)
def typical_output(program: Program) -> float:
    """The RMS output of one example on inputs of magnitude 0.5 to 2."""
    stage = staged(program)
    split, count = stage.meaning.split, len(program.operands)
    shapes = [(64,) if split.core.lanewise else placement.example_shape for placement in split.inputs]
    call = Call(dict(zip(program.operands, shapes, strict=False)), dict(program.kwargs))
    # Not all ones, along which the derivative of a softmax or a variance is zero.
    directions = [
        Recipe("unit", index).expand(spec.dtype, shape)
        for index, (shape, spec) in enumerate(zip(shapes[count:], program.inputs[count:], strict=True))
    ]
    outputs, terms = [], []
    for seed in range(1 if split.core.lanewise else 3):
        operands = benign_operands(stage.op, call, program.format, seed)
        if split.core.lanewise:
            # A high order, as of polygamma, has huge values, which would make light of any error at a low one.
            operands = [np.minimum(x, 2).astype(x.dtype) if x.dtype.kind == "i" else x for x in operands]
        evaluation = QuickEvaluation(split.core, operands + directions)
        outputs.append(evaluation.values)
        if split.core.order:
            # Along one entry of each direction, since the terms of other outputs may have nothing to do with this one.
            units = [
                np.eye(1, np.size(x)).reshape(np.shape(x)) if not split.core.lanewise else x
                for x in evaluation.inputs[count:]
            ]
            terms.append(
                evaluation.at([*evaluation.inputs[:count], *units], [0], Magnitudes())[
                    : None if split.core.lanewise else 1
                ]
            )
    # A derivative that nearly vanishes everywhere is still made of terms of the function's size.
    return max(_rms(outputs), _rms(terms) / 4)


def _rms(rows: Sequence[Array]) -> float:
    sizes = abs(np.concatenate([np.zeros(0), *rows]))
    sizes = sizes[np.isfinite(sizes)]
    if not sizes.any():
        return 0.0
    # An input beside a pole says nothing of what is typical, and would make light of every error.
    return float(np.sqrt(np.mean(np.minimum(sizes, 8 * np.median(sizes[sizes > 0])) ** 2)))


def _keeps_most_bits(problem: Problem, ruling: Ruling) -> bool:
    """JAX tests its special functions and distributions to about half their bits: 1e-4 or 1e-3 in float32.

    Other ops may lose a quarter, which is past the threshold only in 64 bits, and leaves 12 digits there.
    """
    share = 1 / 2 if problem.op.family.startswith(("special", "stats")) else 1 / 4
    return ruling.kind is Kind.INACCURATE and (ruling.ratio or np.inf) < problem.roundoff**-share


def _is_one_step_off(problem: Problem, ruling: Ruling) -> bool:
    """An exact op, such as a cast that rounds twice, has given the neighbouring number."""
    exact = ruling.evidence.exact if problem.is_exact and ruling.evidence else ()
    return any(ruling.error <= 2 * problem.roundoff * abs(complex(y)) < np.inf for y in exact)


def _is_at_the_top_of_the_range(program: Program, ruling: Ruling) -> bool:
    """Several ordinary operands can make an extreme problem between them, as a base and an exponent do."""
    fmt, exact = program.format, ruling.evidence.exact if ruling.evidence else ()
    return len(program.operands) > 1 and any(fmt.max / fmt.ordinary[1] < abs(complex(y)) < np.inf for y in exact)


def severity_of_ruling(problem: Problem, inputs: Sequence[Array], ruling: Ruling) -> Severity:
    assert ruling.kind is not None
    program = problem.case.program
    severity = severity_of(program, inputs, ruling.kind, ruling.error / (problem.threshold * problem.roundoff))
    is_slight = _keeps_most_bits(problem, ruling) or _is_one_step_off(problem, ruling)
    is_slight = is_slight or _is_at_the_top_of_the_range(program, ruling)
    return Severity.MEDIUM if severity is Severity.HIGH and is_slight and problem.traced is None else severity


def severity_of(program: Program, inputs: Sequence[Array], kind: Kind, error_in_bounds: float = np.inf) -> Severity:
    """`error_in_bounds` is the absolute error, divided by the threshold and by the roundoff."""
    stops_a_program = kind in (Kind.HANG, Kind.CRASH)
    if _has_special_value(inputs):
        return Severity.MEDIUM if stops_a_program else Severity.LOW
    if kind is Kind.DEGRADED:
        return Severity.MEDIUM
    try:
        if np.isfinite(error_in_bounds) and error_in_bounds < typical_output(program):
            return Severity.LOW
    except (OracleGaveUp, ValueError):
        pass  # With no typical size to compare with, the inputs decide.
    if program.format.bits == 8:
        # These formats are for storage, and any intermediate leaves so small a range at once.
        return Severity.MEDIUM
    is_ordinary = all(_is_ordinary(x) for x in inputs if is_float(x.dtype)) and not is_far_out(program, inputs)
    return Severity.HIGH if is_ordinary else Severity.MEDIUM
