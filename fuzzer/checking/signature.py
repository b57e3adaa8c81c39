"""What tells one cause of failure from another."""

from fuzzer.execution.examples import example_inputs
from fuzzer.execution.staging import needs_x64, staged
from fuzzer.execution.transforms import TRANSFORMS, order_of
from fuzzer.model import Case, Kind, Result, Signature
from fuzzer.model.finding import EXTREME_REGIONS
from fuzzer.model.program import portable_backend
from fuzzer.verdict.regions import region_of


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
