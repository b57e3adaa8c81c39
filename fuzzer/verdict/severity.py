"""How much a failure matters. It comes from the size of the element's error, and from the inputs that it needs.

A failure at ordinary inputs is `high`. It is `medium` if it depends on extreme ones or keeps most of its bits. It is
`low` if it is marginal, needs inf, NaN or -0.0, or is negligible beside what the program usually gives. So a wrong
first digit at x = 3 is `high`, and the same at x = 1e30 is `medium`. docs/verdicts.md has the whole table.

Functions here give a rank for each element, so that the most severe one can be chosen as the evidence.
"""

import math
from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from fuzzer.model import Kind, Program, Severity
from fuzzer.ops.data import benign_operands
from fuzzer.ops.record import Call
from fuzzer.oracle.evaluation import QuickEvaluation
from fuzzer.oracle.numbers import OracleGaveUp
from fuzzer.oracle.summations import Magnitudes
from fuzzer.verdict import predicates, thresholds
from fuzzer.verdict.batch import robust_rms
from fuzzer.verdict.comparison import Comparison
from fuzzer.verdict.dependence import Selector, depends_on
from fuzzer.verdict.regions import is_far_out
from fuzzer.verdict.specification import Specification
from strategies.formats import Array, format_of, is_float, widen
from strategies.values import Recipe

LOW, MEDIUM, HIGH = (severity.rank for severity in Severity)
# The usual output is measured on so many lanes, or so many calls; on one if it computes more numbers than this.
_TYPICAL_LANES, _TYPICAL_CALLS, _COSTLY = 64, 3, 100_000


def _in_either_part(test: Selector, x: Array) -> Array:
    wide = widen(x)
    return test(wide.real) | test(wide.imag) if wide.dtype.kind == "c" else test(wide)


def is_special(x: Array) -> Array:
    """A mask of inf, NaN and -0.0."""
    return _in_either_part(lambda part: ~np.isfinite(part) | ((part == 0) & np.signbit(part)), x)


def is_extreme(x: Array) -> Array:
    """A mask of the finite, nonzero numbers outside their format's ordinary range."""
    low, high = format_of(x.dtype).ordinary
    return _in_either_part(
        lambda part: (
            np.isfinite(part)
            & (part != 0)
            & ((abs(part) < low * thresholds.BELOW_BOUND) | (abs(part) > high * thresholds.ABOVE_BOUND))
        ),
        x,
    )


def severity_of(program: Program, inputs: Sequence[Array], kind: Kind) -> Severity:
    """The severity of a failure of the call as a whole, such as a crash, which depends on all of its inputs."""
    floats = [x for x in inputs if is_float(x.dtype)]
    if any(is_special(x).any() for x in floats):
        return Severity.MEDIUM if kind in (Kind.HANG, Kind.CRASH) else Severity.LOW
    # The 8-bit formats are for storage, and any intermediate leaves so small a range at once.
    is_unusual = program.format.bits == 8 or any(is_extreme(x).any() for x in floats) or is_far_out(program, inputs)
    is_unusual |= any(x.dtype.kind == "i" and np.any(x == np.iinfo(x.dtype).min) for x in inputs)
    return Severity.MEDIUM if is_unusual or kind is Kind.DEGRADED else Severity.HIGH


@lru_cache(maxsize=256)
def typical_output(spec: Specification) -> float:
    """The RMS output of one example on inputs of magnitude 0.5 to 2, or 0 if that cannot be said."""
    if spec.is_adaptive:
        # At inputs that were not meant for it, a solver may run to its limit of steps.
        return 0.0
    program, is_lanewise, count = spec.program, spec.reference.lanewise, len(spec.program.operands)
    shapes = [(_TYPICAL_LANES,) if is_lanewise else each.shape for each in spec.inputs]
    call = Call(dict(zip(program.operands, shapes, strict=False)), spec.kwargs)
    # Not all ones, along which the derivative of a softmax or a variance is zero.
    directions = [
        Recipe("unit", k).expand(spec.inputs[k + count].dtype, shape) for k, shape in enumerate(shapes[count:])
    ]
    outputs, terms = [], []
    try:
        for seed in range(1 if is_lanewise or spec.cost > _COSTLY else _TYPICAL_CALLS):
            operands = benign_operands(spec.op, call, program.format, seed)
            # A traced program may have real and integer operands beside complex ones.
            kinds = (np.dtype(each.dtype).kind for each in spec.inputs)
            operands = [x if kind == "c" else x.real for x, kind in zip(operands, kinds, strict=False)]
            if is_lanewise:
                # A high order, as of polygamma, has huge values, which would make light of any error at a low one.
                operands = [np.minimum(x, 2).astype(x.dtype) if x.dtype.kind == "i" else x for x in operands]
            evaluation = QuickEvaluation(spec.reference, operands + directions)
            outputs.append(evaluation.values)
            if spec.order:
                # Along one entry of each direction, since the terms of other outputs may have nothing to do with this.
                units = [
                    x if is_lanewise else np.eye(1, np.size(x)).reshape(np.shape(x)) for x in evaluation.inputs[count:]
                ]
                sizes = evaluation.at([*evaluation.inputs[:count], *units], [0], Magnitudes())
                terms.append(sizes if is_lanewise else sizes[:1])
    except (OracleGaveUp, ValueError):
        return 0.0
    # A derivative that nearly vanishes everywhere is still made of terms of the function's size.
    return max(robust_rms(np.concatenate(outputs)), robust_rms(np.concatenate([np.zeros(0), *terms])) / 4)


def _needs(c: Comparison, chosen: Selector) -> Array:
    """The failures that need such an input. A wrong finite number made of many ordinary ones is not put down to it."""
    example = c.example
    needs = depends_on(example, chosen)
    if needs.any() and not (c.spec.reference.lanewise or c.spec.is_exact):
        needs &= np.isinf(c.errors) | ~depends_on(example, lambda x: ~chosen(x))
    return needs


def is_marginal(c: Comparison) -> Array:
    """Barely past a limit, or so near to underflow that JAX's licence to flush may be read to cover it."""
    marginal = c.is_slight | (
        predicates.errs_by_a_subnormal(c) & (predicates.is_subnormal(c) | (not c.example.needs_equality))
    )
    if predicates.is_near_underflow(c):
        return np.ones(len(marginal), bool)
    if (having := predicates.needs_a_subnormal(c)).any():
        # Each use of a subnormal may be flushed or not, and only the two pure cases are permitted.
        flushed = next(predicates.with_flushed_inputs(c.example)).values
        matters = ~(abs(flushed - c.example.values) <= np.minimum(c.steps, c.errors))
        marginal |= having & (matters | _needs(c, c.example.batch.subnormals))
    return np.asarray(marginal)


def _is_negligible(c: Comparison) -> Array:
    """Whether the error is small next to what the program usually gives."""
    example, spec = c.example, c.spec
    if not np.isfinite(c.errors[c.failing]).any():
        return np.zeros(len(c.errors), bool)
    typical: Array | float = typical_output(spec)
    allowance: Array | float = spec.input_allowance(spec.coarsest)
    if spec.traced:
        # Inputs near 1 may be nothing like a user's, so the other elements of the leaf have a say.
        sizes = np.bincount(spec.leaf_of)[spec.leaf_of]
        scales = np.where(sizes * example.batch.count > 1, example.batch.scales, typical)
        typical = np.where(c.past_steps, np.minimum(typical, scales), np.maximum(typical, scales))
        allowance = np.where(c.past_steps & (not spec.is_routine), example.of_formats(spec.step_allowance), allowance)
    return np.asarray((c.errors < allowance * typical) & ~example.discrete)


def _keeps_most_bits(c: Comparison) -> Array:
    """A catalogued op has lost only a small share of its bits, or is exact and gives the neighbouring number."""
    spec, roundoff = c.spec, c.spec.coarsest.unit_roundoff
    if c.example.needs_equality:
        return np.asarray(
            spec.is_exact & (abs(c.example.got - c.rounded) <= 2 * roundoff * abs(c.rounded)) & np.isfinite(c.errors)
        )
    share = thresholds.LOST_SHARE_OF_ROUTINES if spec.is_routine else thresholds.LOST_SHARE
    ratios = c.errors / c.inputs * thresholds.INPUT_LIMIT[spec.coarsest.bits]
    return np.asarray(c.past_inputs & (ratios < roundoff**-share))


def ranks_by_inputs(c: Comparison) -> Array:
    """`high` where an element depends only on ordinary inputs, and otherwise `medium`."""
    example, program = c.example, c.spec.program
    is_unusual = depends_on(example, is_extreme) | (program.format.bits == 8) | is_far_out(program, example.stored)
    return np.where(is_unusual | c.spec.particulars.is_extreme, MEDIUM, HIGH)


def severity_ranks(c: Comparison, marginal: Array) -> Array:
    """The rank of each element's severity, given a mask of the marginal ones. Only those that fail mean anything."""
    spec, ranks = c.spec, ranks_by_inputs(c)
    if c.is_of_rule:
        # A wrong rule is wrong at every precision, and at more inputs than this one.
        return ranks
    if spec.traced is None:
        fmt, sizes = spec.program.format, abs(c.example.values)
        # Several ordinary operands can make an extreme problem between them, as a base and an exponent do.
        is_near_overflow = (len(spec.program.operands) > 1) & (sizes > fmt.max / fmt.ordinary[1]) & (sizes < math.inf)
        ranks = np.where(_keeps_most_bits(c) | is_near_overflow, MEDIUM, ranks)
    elif spec.is_routine:
        # Calling a special function must not make its own error graver.
        ranks = np.where(_keeps_most_bits(c) & c.past_steps, MEDIUM, ranks)
    return np.where(marginal | _needs(c, is_special) | _is_negligible(c), LOW, ranks)
