"""What tells one cause of failure from another."""

from collections.abc import Sequence

import numpy as np

from fuzzer.composing.record import is_composed
from fuzzer.execution.examples import example_inputs
from fuzzer.execution.staging import needs_x64, staged
from fuzzer.execution.transforms import TRANSFORMS, order_of
from fuzzer.model import Case, Kind, Program, Result, Signature
from fuzzer.model.finding import EXTREME_REGIONS
from fuzzer.model.program import portable_backend
from fuzzer.ops.catalogue import find_op
from strategies.formats import Array, is_float, real_parts


def tied_operands(program: Program, inputs: Sequence[Array]) -> list[int]:
    """The positions of lone numbers that equal an earlier operand, and are not zero."""
    if program.function or not find_op(program.target).is_elementwise:
        return []
    lone = {i: x.item() for i, x in enumerate(inputs[: len(program.operands)]) if x.size == 1 and is_float(x.dtype)}
    return [i for i, x in lone.items() if 0 < abs(x) < np.inf and any(x == lone[k] for k in lone if k < i)]


def is_far_out(program: Program, inputs: Sequence[Array]) -> bool:
    """Whether a distribution's point or location is huge in units of its scale, though each number is ordinary."""
    if program.function or "scale" not in program.operands:
        return False
    sizes = {name: abs(real_parts(x)) for name, x in zip(program.operands, inputs, strict=False)}
    largest = max(np.max(sizes[name], initial=0) for name in (program.operands[0], "loc") if name in sizes)
    return bool(largest > program.format.ordinary[1] * 1.01 * np.min(sizes["scale"], initial=np.inf))


def region_of(program: Program, inputs: Sequence[Array]) -> str:
    """A coarse name for where one example's operands lie. Tangents play no part."""
    operands = [x for x in inputs[: len(program.operands)] if is_float(x.dtype)]
    values = np.concatenate([real_parts(x) for x in operands])
    (low, high), sizes = program.format.ordinary, abs(values)
    if not values.size:
        return "empty"
    if not np.isfinite(values).all():
        return "non-finite"
    scale = "huge" if sizes.max() > high * 1.01 else "tiny" if np.any((sizes > 0) & (sizes < low * 0.99)) else ""
    scale = scale or "huge" * is_far_out(program, inputs)
    if is_composed(program) or (
        any(x.ndim for x in operands) if program.function else not find_op(program.target).is_elementwise
    ):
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


def needs_of(case: Case, region: str) -> tuple[str, ...]:
    """What a case has beyond a plain real call on the CPU. The mode of a derivative is left out."""
    program = case.program
    needs = {layer.name for layer in program.layers if not TRANSFORMS[layer.name].order}
    needs |= {feed for layer in program.layers for feed in layer.feeds if feed != "argument"}
    op = staged(program).op
    needs |= {f"{name}=" for name in dict(program.kwargs).keys() - set(op.mandatory)}
    # Once an op leaves the range, any of its operands can take it there, and any derivative shows it.
    if region not in EXTREME_REGIONS:
        needs |= {f"{name}=" for name in program.operands[len(op.required) :]}
        # A scale matters only beside its location, by making x - loc large or small.
        needs -= {"scale="} if "loc=" in needs else set()
    if region not in EXTREME_REGIONS or program.function:
        needs |= {f"wrt {program.operands[x.wrt]}" for x in program.layers if 0 < x.wrt < len(program.operands)}
    if program.view is not None and not order_of(program.layers):
        needs.add(f"output {program.view}")
    if program.format.is_complex:
        needs.add("complex")
    if program.x64 and not needs_x64(program):
        needs.add("x64")
    if portable_backend(case.backend) != "cpu":
        needs.add(case.backend)
    return tuple(sorted(needs))


def signature_of(case: Case, result: Result, region: str | None = None) -> Signature:
    """`region` is where the cause lies, if that is known to be elsewhere than the failing example."""
    assert result.kind is not None
    if result.kind in (Kind.WRONG_TYPE, Kind.ERROR, Kind.DEGRADED):
        region = "any"
    elif region is None:
        region = region_of(
            case.program, case.inputs if result.example is None else example_inputs(case, result.example)
        )
    return Signature(case.program.target, order_of(case.program.layers), result.kind, region, needs_of(case, region))
