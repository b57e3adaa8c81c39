"""Where the derivative of a generated program has no right answer.

Nobody chose the program to be stable or smooth. So the jaxpr that JAX's rules make of it is run in its own dtypes, and
if a step leaves its range, any result may be right. So may any result at a kink, since the chain rule over subgradients
need not give one: the slope of |x| sign(x) at 0 comes out as 0. A kink shows as a jump between inputs that are a
hair apart.
"""

import itertools
import math
from collections.abc import Sequence

import numpy as np

from fuzzer.composing.emulation import SAFE_RANGE, flushed, is_near_underflow, is_on_the_cut
from fuzzer.execution.transforms import TRANSFORMS
from fuzzer.graph.graph import Graph
from fuzzer.graph.steps import Step
from fuzzer.model import Case
from fuzzer.model.semantics import Particulars
from fuzzer.oracle.arithmetic import Float64
from fuzzer.oracle.operations import Rounding
from fuzzer.targets.function import written_graph
from strategies.formats import Array, format_of, is_float, real_parts, widen

# Inputs move by this share, and a result has jumped if it moves by this one.
_HAIR, _JUMP = 2.0**-36, 2.0**-14
_WITH_A_CUT = ("log", "sqrt", "rsqrt", "pow")
_SUMS = ("add", "add_any", "sub", "reduce_sum")


class _Rounder:
    """Observes each step, and rounds it to its dtype."""

    def __init__(self) -> None:
        self.is_undefined = self.has_flushed = False

    def __call__(self, step: Step, operands: Sequence[Array], results: Sequence[Array]) -> Sequence[Array]:
        if not step.rounds or (fmt := step.formats[0]) is None:
            return results
        (result,), most = results, SAFE_RANGE * fmt.max
        self.is_undefined |= not np.all(abs(result) <= most)
        self.is_undefined |= fmt.is_complex and step.primitive in _WITH_A_CUT and bool(is_on_the_cut(operands[0]).any())
        # A sum multiplies no parts, so nothing inside it is flushed.
        if fmt.is_complex and step.primitive not in _SUMS:
            self.is_undefined |= any(is_near_underflow(z, fmt).any() for z in (result, *operands))
        if step.operation.rounding in (Rounding.SUM, Rounding.CONTRACTION):
            self.is_undefined |= _may_overflow(step, operands, most)
        rounded = flushed(widen(fmt.round(result)), fmt)
        self.has_flushed |= bool(np.any((real_parts(rounded) == 0) & (real_parts(result) != 0)))
        return [rounded]


def _may_overflow(step: Step, operands: Sequence[Array], most: float) -> bool:
    """Whether a partial sum might, in some order."""
    sizes = [abs(x) if slot.format else x for x, slot in zip(operands, step.operands, strict=True)]
    if math.prod(1 + float(np.sum(x)) for x, slot in zip(sizes, step.operands, strict=True) if slot.format) <= most:
        return False
    assert step.rule is not None
    return not np.all(abs(np.asarray(step.rule.apply(Float64(), step, *sizes))) <= most)


def _jumps(graph: Graph, inputs: Sequence[Array], wrt: int, at_the_point: Array) -> Array:
    """The middle of three tied elements may keep its place to both sides, so the reference's sides are tried too."""
    rng = np.random.default_rng(0)
    moves = [_HAIR * rng.uniform(-1, 1, x.shape) * np.where(x == 0, 1, x) if is_float(x.dtype) else 0 for x in inputs]
    nudges = [Float64().nudge(x) if at == wrt else 0 for at, x in enumerate(inputs)]
    pairs = itertools.product((moves, nudges), (1, -1))
    sides = ([x + sign * move for x, move in zip(inputs, way, strict=True)] for way, sign in pairs)
    least = _JUMP * (abs(at_the_point) + _JUMP * abs(at_the_point).max())
    changes = [abs(graph.evaluate(Float64(), side)[0] - at_the_point) for side in sides]
    # An exact zero has no size, so a change that is only in proportion to the move is no jump.
    return np.asarray(~np.all([change <= np.maximum(least, _HAIR / _JUMP) for change in changes], axis=0))


def derivative_particulars(case: Case) -> Particulars:
    derivatives = tuple(layer for layer in case.program.layers if TRANSFORMS[layer.name].order)
    graph = written_graph(case.changed(layers=derivatives, compiler_options=()))
    if graph.unsupported:
        return Particulars(unchecked=f"its derivative's own jaxpr could not be followed ({graph.unsupported})")
    rounder, inputs = _Rounder(), [widen(x) for x in case.inputs]
    normal = [flushed(widen(x), format_of(x.dtype)) if is_float(x.dtype) else x for x in case.inputs]
    with np.errstate(all="ignore"):
        (rounded,), (exact,) = graph.evaluate(Float64(), normal, observer=rounder), graph.evaluate(Float64(), inputs)
        undefined = rounder.is_undefined | ~np.isfinite(exact) | _jumps(graph, inputs, derivatives[0].wrt, exact)
        if rounder.has_flushed or not all(map(np.array_equal, normal, inputs)):
            undefined |= ~np.isclose(rounded, exact, rtol=1 / 2, atol=format_of(graph.outputs[0].dtype).smallest_normal)
    return Particulars(undefined=np.ravel(undefined), as_written=np.ravel(rounded))
