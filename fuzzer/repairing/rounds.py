"""Search and verify by turns. The inputs at which a candidate is refuted join those of the next search."""

import time
import warnings
from dataclasses import dataclass

import jax
import numpy as np

from fuzzer.checking.checker import Checker
from fuzzer.errors import Untraceable
from fuzzer.execution.local import built
from fuzzer.execution.staging import staged
from fuzzer.execution.transforms import order_of
from fuzzer.model import Case, Evidence, Program, Replacement
from fuzzer.progress import listener
from fuzzer.repairing.balls import Inputs
from fuzzer.repairing.goals import is_defined
from fuzzer.repairing.mending import mended
from fuzzer.repairing.problem import Problem, problem_of
from fuzzer.repairing.reading import Unreadable
from fuzzer.repairing.repair import NoRepair, Repair
from fuzzer.repairing.reporting import nothing_to_repair, repair_from
from fuzzer.repairing.samples import chosen, every_input, inputs_in, joined, lanes_for, repeated, sample_of
from fuzzer.repairing.trials import Trial
from fuzzer.repairing.verifying import Anchor, Exam, Examination, Objection

DEFAULT_SECONDS = 60.0
QUICK_SECONDS = 4.0
# A round's share of the time that is left, unless it is the last.
_SHARE = 0.6
_FEWEST_FAILURES = 3
_LARGEST_FOR_QUICK = 20_000
_UNSEEN = "its formula is accurate on the sample of a search; `explain` can tell what else the failure needs"

# A case that fails, and what shows it.
Failure = tuple[Case, Evidence | None]


@dataclass(frozen=True)
class Budget:
    """`seconds` limit the searches. A quick one has fewer rounds and fewer inputs, and is not timed."""

    seconds: float = DEFAULT_SECONDS
    seed: int = 0
    is_quick: bool = False

    @property
    def rounds(self) -> int:
        return 2 if self.is_quick else 4


def _counterexamples(exam: Exam) -> Inputs:
    """Of the function as it is. A search's own sample may hold none of a narrow failure."""
    ratios = exam.trial.before.max((0, 1))
    return chosen(exam.inputs, exam.some(ratios > exam.trial.limit, ratios))


def _rounds(checker: Checker, problem: Problem, budget: Budget, anchor: Anchor | None) -> Repair | NoRepair:
    lanes, every = lanes_for(problem.program), {} if budget.is_quick else every_input(problem)
    fresh = lanes * (1 if budget.is_quick else 4 if problem.is_on_scalars else 2)
    sample = sample_of(problem, lanes, (budget.seed, 0))
    if not sample or not is_defined(problem.term, sample, problem.roles).any():
        return NoRepair("it has no exact value at any input that was drawn; narrow the ranges to its domain", None)
    known = given = anchor.inputs if anchor and anchor.program == problem.program else {}

    def exam_for(seed: int) -> Exam:
        return Exam(checker, problem, joined(given, every or sample_of(problem, fresh, (budget.seed, seed))), anchor)

    def trial_with(known: Inputs) -> Trial:
        inputs = repeated(joined(known, sample), lanes)
        return Trial(problem.term, built(problem.program), inputs, problem.roles, problem.written)

    listener().begins("measuring it")
    if not (first := exam_for(1)).to_mend:
        failure = "the given call fails" if anchor else first.other_failure()
        return NoRepair(f"{failure}, but {_UNSEEN}", True) if failure else nothing_to_repair(first)
    exam = first
    trial, left, examined = trial_with(known), budget.seconds, list[tuple[Examination, Exam]]()
    if any((~trial.was_right(quantity)).sum() < _FEWEST_FAILURES for quantity in exam.to_mend):
        trial, exam = trial_with(known := joined(known, _counterexamples(exam))), exam if every else exam_for(2)
    for turn in range(budget.rounds):
        if turn:
            trial = trial_with(known := joined(examined[-1][0].counterexamples, known))
        listener().begins("searching")
        start = time.process_time()
        refuted = [each.term for each, _ in examined if each.objection]
        stop_at = start + left * (1 if turn == budget.rounds - 1 else _SHARE)
        term = mended(trial, problem.heading.names, stop_at, refuted)
        left -= time.process_time() - start
        if examined and term in (problem.term, *(each.term for each, _ in examined)):
            break
        listener().begins("verifying")
        exam = exam_for(2 + turn) if turn and not every else exam
        examined.append((last := exam.of(term), exam))
        # Someone is waiting for a verdict, so here verifying uses up the time too.
        left -= (time.process_time() - start) * budget.is_quick
        is_stuck = not last.objection and trial.losses(term).max() >= 1
        if not (last.objection or (last.remainders and last.counterexamples)) or left <= 0 or (is_stuck and turn):
            break
    if not (offered := [pair for pair in examined if not pair[0].objection]):
        reason = f"the best formula found is not offered, since {examined[-1][0].objection}"
        return NoRepair(reason, True) if first.faults or anchor else nothing_to_repair(first)
    best, exam = min(offered, key=lambda pair: (len(pair[0].remainders) > 0, np.mean(pair[0].after > trial.limit)))
    return repair_from(problem, exam, best, is_exhaustive=bool(every), is_timed=not budget.is_quick)


def _anchor(problem: Problem, case: Case, evidence: Evidence | None) -> Anchor:
    layers, moving = case.program.layers, problem.roles.differentiated
    inputs = inputs_in(problem, case, evidence.indices[0] if evidence and evidence.indices else 0)
    moved = next((problem.variables[layer.wrt] for layer in layers if order_of([layer])), None)
    program = problem.program if problem.is_on_scalars else staged(case.program).plain
    return Anchor(program, inputs, 1 + moving.index(moved) if moved in moving else 0)


def repair_of(checker: Checker, program: Program, budget: Budget, failure: Failure | None = None) -> Repair | NoRepair:
    """For a program with no transforms. With a `failure` of it, only a replacement that mends that is offered."""
    if failure and order_of(failure[0].program.layers) > 1:
        return NoRepair("it fails in a second derivative, and only values and gradients are rewritten", None)
    if unchecked := staged(program).semantics.unchecked:
        return NoRepair(unchecked, None)
    try:
        problem = problem_of(program, keeps_small_shapes=bool(failure))
        with jax.enable_x64(problem.program.x64), np.errstate(all="ignore"):
            return _rounds(checker, problem, budget, failure and _anchor(problem, *failure))
    except (Unreadable, Untraceable, Objection) as error:
        return NoRepair(str(error), None)


def quick_replacement(checker: Checker, case: Case, evidence: Evidence | None) -> Replacement | None:
    """For a wrong number, if a few seconds find one."""
    program, is_wrong_number = case.program, evidence is not None and evidence.check != "type"
    is_plain = program.target.promises_accuracy and not staged(program).semantics.referencing
    if not (is_wrong_number and is_plain and case.backend == "cpu" and case.size <= _LARGEST_FOR_QUICK):
        return None
    try:
        found = repair_of(checker, staged(program).plain, Budget(QUICK_SECONDS, is_quick=True), (case, evidence))
    except Exception as error:
        # The caller asked for a verdict or a draft, which a fault in this extra must not cost them.
        warnings.warn(f"the search for a repair ended in {error!r}", RuntimeWarning, stacklevel=2)
        return None
    return found.replacement if isinstance(found, Repair) else None
