"""Find the pass or flag of XLA without which a failure goes away, by compiling again with each turned off."""

import os
import tempfile
import time
from collections.abc import Iterator

from fuzzer import jax_internals
from fuzzer.checking.checker import TRYING, Checker
from fuzzer.execution.backends import XLA, compiler_of
from fuzzer.execution.staging import staged
from fuzzer.jax_internals import Switch, without_pass
from fuzzer.model import Case, Kind, Result, Verdict

_MOST_PASSES = 32
# The most specific come first: a fault in a library kernel also goes away if the simplifier does not lead up to it.
_USUAL = (
    jax_internals.NO_YNNPACK,
    jax_internals.NO_LLVM_OPTIMISATION,
    jax_internals.NO_SIMPLIFIER,
    jax_internals.NO_FOLDING,
    jax_internals.NO_FUSION,
)
_FURTHER = (jax_internals.NO_FUSION_EMITTERS, jax_internals.NO_EXCESS_PRECISION, jax_internals.NO_EIGEN_THREADS)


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
    if result.kind is Kind.HANG or not case.program.layers or compiler_of(case.backend) != XLA:
        return None
    return next((switch for switch in _USUAL if _mends(checker, case, result, switch)), None)


def _passes_that_act(checker: Checker, case: Case) -> Iterator[Switch]:
    with tempfile.TemporaryDirectory() as folder:
        checker.run(case.changed(compiler_options=jax_internals.dump_options(folder)))
        return map(without_pass, jax_internals.passes_in_dump(os.listdir(folder))[:_MOST_PASSES])


def _can_be_switched(checker: Checker, case: Case, result: Result) -> bool:
    # Options need one jit around everything, and that alone may hide the fault.
    is_xlas = result.kind is not Kind.HANG and compiler_of(case.backend) == XLA
    return is_xlas and not _mends(checker, case, result, without_pass(""))


def guilty_pass(checker: Checker, case: Case, seconds: float) -> Switch | None:
    """Of the passes without which a failing case passes, the last to begin. An earlier one may only lead up to it."""
    result, stop_at = checker.check(case, TRYING), time.monotonic() + seconds
    if not (result.failed and _can_be_switched(checker, case, result)):
        return None
    tried = (each for each in reversed(list(_passes_that_act(checker, case))) if time.monotonic() < stop_at)
    return next((switch for switch in tried if _mends(checker, case, result, switch)), None)


def mending_switches(checker: Checker, case: Case, result: Result) -> list[Switch]:
    """Every one that was tried and makes the case pass, the most specific first."""
    if not _can_be_switched(checker, case, result):
        return []
    switches = [*_USUAL, *_FURTHER]
    # XLA aborts without some of its passes, so those are tried only in a process that can be replaced.
    if not staged(case.program).code.is_local:
        switches += _passes_that_act(checker, case)
    return [switch for switch in dict.fromkeys(switches) if _mends(checker, case, result, switch)]
