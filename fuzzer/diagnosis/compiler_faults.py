"""Name the cause of a composed program's failure by the part of the compiler that is guilty.

miscompilation in XLA's simplify-while-loops pass             a pass with one job, whatever ops lead to it
miscompilation of `dynamic_slice` in XLA's algsimp pass       a part with many rules, which the ops tell apart
XLA's assertion `IsTiled()` fails                             a crash that names its own place
wrong derivative of `pad` in JAX's rules                      the jaxpr is wrong before any compiler has it
"""

from fuzzer import jax_internals
from fuzzer.checking.checker import Checker
from fuzzer.diagnosis.evident import of_exception
from fuzzer.diagnosis.switches import guilty_pass
from fuzzer.execution.backends import compiler_of
from fuzzer.model import Finding, Kind
from fuzzer.model.result import WRONG_VALUES
from fuzzer.targets.generated import PARTITIONER, UNEVEN
from fuzzer.verdict.verdicts import Question

# These come after every pass.
_CODE_GENERATORS = tuple(f"XLA's {x.name}" for x in (jax_internals.NO_YNNPACK, jax_internals.NO_LLVM_OPTIMISATION))
_OF_MANY_RULES = (jax_internals.NO_SIMPLIFIER, jax_internals.NO_FOLDING, jax_internals.NO_FUSION)


def cause_in_the_compiler(checker: Checker, finding: Finding, seconds: float) -> str:
    """The signature has the first of a few switches that mends it. For so many `seconds`, every pass is tried."""
    seen, needs = finding.smallest, finding.signature.needs
    if check := jax_internals.failed_check(seen.reason):
        return f"XLA's assertion `{check}` fails"
    part = next((need for need in needs if need.startswith("XLA's")), "")
    ops = [need for need in needs if need not in (part, seen.case.backend, UNEVEN)]
    steps = " with ".join(f"`{op}`" for op in ops) or "a program"
    if seen.evidence and seen.evidence.name == Question.RULE:
        return f"wrong derivative of {steps} in JAX's rules"
    what, link = ("miscompilation", "of") if finding.kind in WRONG_VALUES else (finding.kind, "on")
    if part not in (*_CODE_GENERATORS, PARTITIONER) and (switch := guilty_pass(checker, seen.case, seconds)):
        part = f"XLA's {switch.name}"
        if switch not in _OF_MANY_RULES:
            return f"{what} in {part}"
    is_xlas = part not in ("", PARTITIONER) or jax_internals.XLA_ERROR in seen.reason
    if finding.kind is Kind.ERROR and not is_xlas:
        return of_exception(finding)
    return (
        f"{what} {link} {'the derivative of ' * bool(finding.order)}{steps} in {part or compiler_of(seen.case.backend)}"
    )
