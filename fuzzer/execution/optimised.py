"""What XLA's optimiser did to a program, as a set of traits. One that no earlier program had is new ground.

    "without slice(pad)"           that pair of ops went in, and one of them did not come out
    "made dot"                     an op came out that did not go in
    "__ynn_fusion reduce(dot)"     a pair inside a fusion, by the fusion's kind
    "call __onednn$matmul"         a library call

Each of the first three also stands with its result's dtype, as kernels and rewrites differ by that.
"""

from collections.abc import Callable
from typing import Any

from fuzzer.execution.runner import Runner
from fuzzer.execution.text import FUNCTION, source_lines
from fuzzer.jax_internals import HloInstruction, hlo_instructions
from fuzzer.model import Case, Layer

_PLUMBING = {"parameter", "tuple", "get-tuple-element", "call", "fusion", "copy", "bitcast"}


def as_hlo(jitted: Any) -> Callable[..., Any]:
    """Its source is sent to the runner, where JAX still has what it compiled for the call itself."""
    import numpy as np

    def texts(*inputs: Any) -> Any:
        lowered = jitted.lower(*inputs)
        return [
            np.frombuffer(text.encode(), np.uint8) for text in (lowered.as_text("hlo"), lowered.compile().as_text())
        ]

    return texts


def _pairs(instructions: list[HloInstruction]) -> list[tuple[HloInstruction, str]]:
    """Each op, with each op that feeds it."""
    ops = {(each.computation, each.name): each.op for each in instructions}
    pairs = ((each, ops.get((each.computation, name), "parameter")) for each in instructions for name in each.operands)
    return [(each, feeder) for each, feeder in pairs if not {each.op, feeder} & _PLUMBING]


def traits_between(before: str, after: str) -> set[str]:
    """From the text of a module's HLO, as it went into the optimiser and as it came out."""
    given, made = hlo_instructions(before), hlo_instructions(after)
    given_ops, made_ops = ({each.op for each in side} for side in (given, made))
    kinds = {each.callee: each.kind for each in made if each.op == "fusion"}
    typed = [(each, f"without {each.op}({feeder})") for each, feeder in _pairs(given) if {each.op, feeder} - made_ops]
    typed += [(each, f"made {each.op}") for each in made if each.op not in given_ops | _PLUMBING]
    fused = ((each, feeder) for each, feeder in _pairs(made) if each.computation in kinds)
    typed += [(each, f"{kinds[each.computation]} {each.op}({feeder})") for each, feeder in fused]
    calls = {f"call {each.kind}" for each in made if each.op == "custom-call"}
    return calls | {trait for each, text in typed for trait in (text, f"{text} in {each.dtype}")}


def optimiser_traits(runner: Runner, case: Case, seconds: float) -> set[str]:
    """For a case that has just been run. Empty unless a plain jit is outermost, and XLA compiles it as it is."""
    if case.program.layers[-1:] != (Layer("jit"),) or runner.backend.epilogue:
        return set()
    outcome = runner.run(case, seconds, around=[*source_lines(as_hlo), f"{FUNCTION} = as_hlo({FUNCTION})"])
    return set() if outcome.problem else traits_between(*(text.tobytes().decode() for text in outcome.outputs))
