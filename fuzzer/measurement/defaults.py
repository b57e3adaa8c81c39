"""Operands for a catalogued op, when the user describes none."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from fuzzer.drawing.choosing import draws
from fuzzer.errors import UsageError
from fuzzer.execution.operand_specs import OperandSpec
from fuzzer.measurement.operands import Operands
from fuzzer.model import Spec, Target
from fuzzer.ops.calls import calls_of
from fuzzer.ops.data import dtype_for
from fuzzer.ops.meaning import meaning_of
from fuzzer.ops.record import Op
from fuzzer.oracle.arithmetic import Float64
from fuzzer.oracle.numbers import OracleGaveUp
from strategies.formats import format_of

Shape = tuple[int | str, ...]

_FLOAT32 = format_of("float32")
_MOST_RESULTS = 2048


def _candidates(op: Op, kwargs: Mapping[str, Any], small: bool) -> Iterator[Operands]:
    """Rows of length n, or n-by-n matrices, if the op takes those; and then the calls that it is fuzzed with."""

    def operands(shapes: Sequence[Shape], keywords: Mapping[str, Any], n: int = 0) -> Operands:
        dtypes = [dtype_for(op.operand(name), _FLOAT32) for name in op.required]
        specs = (OperandSpec(d, s, sizes=(("n", n, n),) if n else ()) for d, s in zip(dtypes, shapes, strict=True))
        return Operands(tuple(specs), {**keywords, **kwargs}, op)

    calls, count = draws(calls_of(op, 16 if small else 256), 40, 0), len(op.required)
    if op.is_elementwise:
        yield operands([("n",)] * count, {name: calls[-1].kwargs[name] for name in op.mandatory}, 1024)
        return
    usual: list[tuple[Shape, int]] = [(("n", "n"), 4 if small else 16)]
    if not any(op.operand(name).structures for name in op.required):
        usual = [((8, "n"), 128), ((4, "n"), 16)][small:] + usual + [(("n",), n) for n in (128, 16)[small:]]
    ranks = {tuple(len(call.shapes[name]) for name in op.required) for call in calls}
    for shape, n in usual:
        if (len(shape),) * count in ranks and set(op.mandatory) <= set(kwargs):
            yield operands([shape] * count, {}, n)
    for call in sorted(calls, key=lambda c: (len(c.shapes), -math.prod(map(math.prod, c.shapes.values())))):
        yield operands([call.shapes[name] for name in op.required], call.kwargs)


def _suits(op: Op, operands: Operands) -> bool:
    """Whether the op takes these, and gives a modest number of results that are well inside float32's range."""
    m, size = Float64(), operands.points(())[0]
    specs = list(map(Spec, operands.shapes(size), operands.dtypes(_FLOAT32)))
    try:
        split = meaning_of(op, op.required, specs, operands.kwargs).split
        if not 0 < sum(math.prod(y.shape) for y in split.outputs) <= _MOST_RESULTS:
            return False
        results = split.evaluate(m, [m.load(x) for x in operands.drawn(size, _FLOAT32, 0, 0)])
    except (ValueError, OracleGaveUp):
        return False
    return all(np.all(np.abs(y) < math.sqrt(_FLOAT32.max)) for y in results)


def default_operands(target: Target, kwargs: Mapping[str, Any], *, small: bool) -> Operands:
    """`small` is for derivatives, whose reference costs an evaluation for each input element."""
    op = target.op
    if not target.is_jaxs:
        raise UsageError(f"say what {op.name} takes: one spec (--arg) for each operand, such as 'f32[4,n] in 0..1'")
    candidates = list(_candidates(op, kwargs, small))
    with np.errstate(all="ignore"):
        return next((each for each in candidates if _suits(op, each)), candidates[0])
