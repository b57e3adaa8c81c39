"""Coarse names for where an example's operands lie, such as "huge", "tied" or "negative small".

One fault usually spoils a whole range of inputs. So the judge stops at one clear failure in each region, and the region
is a part of a finding's id: changing a name or a border here changes the ids of stored findings. For one float32
operand of an elementwise op, -0.5 is "negative small", 30 is "large", and both 1e7 and -1e7 are "huge".
"""

from collections.abc import Sequence

import numpy as np

from fuzzer.model import Program
from fuzzer.verdict import thresholds
from strategies.formats import Array, is_float, real_parts


def tied_operands(program: Program, inputs: Sequence[Array]) -> list[int]:
    """The positions of lone numbers that equal an earlier operand, and are not zero."""
    if not program.target.op.is_elementwise:
        return []
    lone = {i: x.item() for i, x in enumerate(inputs[: len(program.operands)]) if x.size == 1 and is_float(x.dtype)}
    return [i for i, x in lone.items() if 0 < abs(x) < np.inf and any(x == lone[k] for k in lone if k < i)]


def is_far_out(program: Program, inputs: Sequence[Array]) -> bool:
    """Whether a distribution's point or location is huge in units of its scale, though each number is ordinary."""
    if not program.target.is_jaxs or "scale" not in program.operands:
        return False
    sizes = {name: abs(real_parts(x)) for name, x in zip(program.operands, inputs, strict=False)}
    largest = max(np.max(sizes[name], initial=0) for name in (program.operands[0], "loc") if name in sizes)
    return bool(largest > program.format.ordinary[1] * thresholds.ABOVE_BOUND * np.min(sizes["scale"], initial=np.inf))


def region_of(program: Program, inputs: Sequence[Array]) -> str:
    """A coarse name for where one example's operands lie. Tangents play no part."""
    operands = [x for x in inputs[: len(program.operands)] if is_float(x.dtype)]
    values = np.concatenate([real_parts(x) for x in operands or inputs[: len(program.operands)]])
    (low, high), sizes = program.format.ordinary, abs(values)
    if not values.size:
        return "empty"
    if not np.isfinite(values).all():
        return "non-finite"
    scale = (
        "huge"
        if sizes.max() > high * thresholds.ABOVE_BOUND
        else "tiny"
        if np.any((sizes > 0) & (sizes < low * thresholds.BELOW_BOUND))
        else ""
    )
    scale = scale or "huge" * is_far_out(program, inputs)
    # JAX's functions of arrays are the same on a scalar. A user's function of scalars is as good as elementwise.
    is_of_scalars = not program.target.is_jaxs and not any(x.ndim for x in operands)
    if not (program.target.op.is_elementwise or is_of_scalars):
        return scale or "ordinary"
    # The range is the same on both sides of zero. With a location, only differences have a meaning.
    if scale or "loc" in program.operands:
        return scale or "ordinary"
    sign = "negative " if (values < 0).any() else ""
    if tied_operands(program, inputs):
        return sign + "tied"
    if values.size == 1:
        return sign + ("zero" if not sizes[0] else "small" if sizes[0] < 1 else "large")
    return sign + ("ordinary" if sizes.all() or program.format.is_complex else "zero")
