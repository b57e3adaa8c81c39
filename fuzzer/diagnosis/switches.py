"""Find the pass or flag of XLA without which a failure goes away, by compiling again with each turned off."""

import os
import re
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from fuzzer.checking.checker import TRYING, Checker
from fuzzer.execution.staging import staged
from fuzzer.model import Case, Kind, Result, Verdict

# A dump's files are called MODULE.NUMBER.PIPELINE.after_PASS.before_NEXT.txt, and follow each pass that did something.
_DUMPED = re.compile(r"\.\d{4}\.[^.]*\.after_([\w-]+)\.before_")
_MOST_PASSES = 24


@dataclass(frozen=True)
class Switch:
    """`name` is the part of XLA that setting `option` to `value` turns off."""

    name: str
    option: str
    value: Any

    @property
    def flag(self) -> str:
        """As XLA_FLAGS takes it."""
        return f"--{self.option}={str(self.value).lower() if isinstance(self.value, bool) else self.value}"


def _without_pass(name: str) -> Switch:
    return Switch(f"{name} pass", "xla_disable_hlo_passes", name)


# The most specific come first: a fault in a library kernel also goes away if the simplifier does not lead up to it.
_USUAL = (
    Switch("YNNPACK kernels", "xla_cpu_experimental_ynn_fusion_type", ""),
    Switch("LLVM optimisation", "xla_backend_optimization_level", 0),
    _without_pass("algsimp"),
    _without_pass("constant_folding"),
    _without_pass("fusion"),
)
_FURTHER = (
    Switch("fusion emitters", "xla_cpu_use_fusion_emitters", False),
    Switch("excess precision", "xla_allow_excess_precision", False),
    Switch("multi-threaded Eigen", "xla_cpu_multi_thread_eigen", False),
)


def _mends(checker: Checker, case: Case, result: Result, switch: Switch) -> bool:
    switched = case.changed(compiler_options=((switch.option, switch.value),))
    if (outcome := checker.run(switched)).problem:
        return False
    # Most switches change no bit, and judging a large failure again takes seconds.
    if [y.tobytes() for y in outcome.outputs] == [y.tobytes() for y in result.outputs]:
        return False
    return checker.judge_outputs(switched, outcome.outputs, TRYING)[0].verdict is Verdict.PASS


def first_switch(checker: Checker, case: Case, result: Result) -> Switch | None:
    """For a case whose outermost transform is a plain jit."""
    if result.kind is Kind.HANG or not case.program.layers:
        return None
    return next((switch for switch in _USUAL if _mends(checker, case, result, switch)), None)


def _passes_that_act(checker: Checker, case: Case) -> Iterator[Switch]:
    with tempfile.TemporaryDirectory() as folder:
        checker.run(case.changed(compiler_options=(("xla_dump_to", folder), ("xla_dump_hlo_pass_re", ".*"))))
        names = [match[1] for file in sorted(os.listdir(folder)) if (match := _DUMPED.search(file))]
    return map(_without_pass, [name for name in dict.fromkeys(names) if name != "pipeline-start"][:_MOST_PASSES])


def mending_switches(checker: Checker, case: Case, result: Result) -> list[Switch]:
    """Every one that was tried and makes the case pass, the most specific first."""
    # Options need one jit around everything, and that alone may hide the fault.
    if result.kind is Kind.HANG or _mends(checker, case, result, _without_pass("")):
        return []
    switches = [*_USUAL, *_FURTHER]
    # XLA aborts without some of its passes, so those are tried only in a process that can be replaced.
    if not staged(case.program).code.is_local:
        switches += _passes_that_act(checker, case)
    return [switch for switch in dict.fromkeys(switches) if _mends(checker, case, result, switch)]
