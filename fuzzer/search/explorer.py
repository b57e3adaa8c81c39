"""One visit to a target: draw programs, judge their cases, and shrink what fails in a way not yet seen.

A fault usually fails many cases, and shrinking is the costly part. So each failure's signature is noted in `seen`,
which the campaign hands from visit to visit, and only a new or a graver one is shrunk.
"""

import itertools
import math
import time
from collections.abc import Callable
from dataclasses import replace

from fuzzer.checking.checker import GLANCING, SAMPLING, SEARCHING, SKIMMING, Checker
from fuzzer.checking.rejections import accepted_part, is_rejected, is_rejection
from fuzzer.drawing.cells import openings_left
from fuzzer.drawing.choosing import traits_of
from fuzzer.errors import UsageError, own_fault
from fuzzer.execution.backends import XLA, compiler_of
from fuzzer.execution.examples import plain_call
from fuzzer.execution.optimised import optimiser_traits
from fuzzer.execution.runner import SHORT_TIMEOUT
from fuzzer.execution.stacks import Stack
from fuzzer.model import Case, Finding, Kind, Program, Result, Severity, Sighting, Signature, Status, Verdict
from fuzzer.model.cells import Draw, Misfit
from fuzzer.model.program import Drawn
from fuzzer.model.result import WRONG_VALUES
from fuzzer.search.recognition import as_plain_call, is_familiar, same_as
from fuzzer.search.shrinking import CLEAR_MARGIN, Shrinker, signature_of, strength
from fuzzer.search.trials import Trials
from fuzzer.search.visits import Lead, Report, Visit
from fuzzer.verdict.verdicts import Effort

_HANGS, _PUT_OFF = "hangs", "put off"
_UNHURRIED_SECONDS = 1.5
_EARLY_SHRINKING = 3.0
_MOST_LOOKS = 3
_SECONDS_FOR_BRIEF_PROGRAMS = 1.0


def explore(checker: Checker, visit: Visit, found: Callable[[Finding], object] | None = None) -> Report:
    """Findings go to `found` at once, or else into the report. Ctrl-C ends the visit and loses none."""
    explorer, start = _Explorer(checker, visit, found), time.monotonic()
    try:
        with checker.runners.caching(visit.backends * visit.recurs):
            explorer.run()
    except KeyboardInterrupt:
        explorer.report.interrupted = True
    except UsageError:
        raise
    except Exception as error:
        # One bad program must not end a night's campaign.
        explorer.report.tally.count_loss(visit, own_fault(error))
    explorer.report.seconds = time.monotonic() - start
    return explorer.report


class _Explorer:
    def __init__(self, checker: Checker, visit: Visit, found: Callable[[Finding], object] | None) -> None:
        self._checker, self._visit = checker, visit
        self._stop_at = time.monotonic() + visit.seconds
        # However few cases there are, the value leaves some for the gradients.
        sharers = max(openings_left(visit.target.op, visit.cell, visit.number), 1)
        most = visit.most_cases
        self._most_cases = most and min(max(most // sharers, len(visit.backends)), most)
        unhurried = _UNHURRIED_SECONDS * (1 + visit.number / 4) if visit.most_cases is None else float("inf")
        self._hurry_at = time.monotonic() + unhurried
        self.report = Report(set(visit.seen))
        # A hang takes a minute to find again and close in on, and the replay of its finding has looked already.
        if any(known.kind is Kind.HANG and known.status is not Status.FIXED for known in visit.known):
            self.report.seen.add(_HANGS)
        self._gave_outputs: set[Program] = set()
        self._found = found or self.report.findings.append

    def run(self) -> None:
        if self._visit.given:
            for case in itertools.takewhile(lambda _: not self._is_over(), self._visit.given):
                if self._try(case).failed:
                    break
            return
        visit, start = self._visit, time.monotonic()
        try:
            draw = Draw(visit.cell, visit.seed, visit.families, self.report.seen, visit.number)
            may_shard = all(compiler_of(backend) == XLA for backend in visit.backends)
            draw = replace(draw, is_quick=visit.is_quick, recurs=visit.is_opening, may_shard=may_shard)
            for drawn in visit.target.draw(draw):
                self._try_program(drawn)
                if drawn.keepsake is not None and not self._is_over():
                    self._keep_if_new(drawn)
                has_had_enough = visit.most_cases is None and time.monotonic() - start > _SECONDS_FOR_BRIEF_PROGRAMS
                if self._is_over() or visit.is_quick or (drawn.is_brief and has_had_enough):
                    return
        except Misfit as misfit:
            self.report.misfit = str(misfit)

    def _try_program(self, drawn: Drawn) -> None:
        self.report.tally.programs += 1
        if drawn.recipes:
            self.report.seen |= traits_of(drawn.program)
        visit = replace(self._visit, number=0) if drawn.is_brief else self._visit
        backends, trials = list(visit.backends), Trials(self._checker, visit, drawn)
        for trial in trials:
            for backend in list(backends):
                if self._is_over():
                    return
                result = (
                    self._try_stack(trial.on(backend))
                    if isinstance(trial, Stack)
                    else self._try(replace(trial, backend=backend))
                )
                trials.note(result)
                if result.got is not None and backend == visit.backends[0]:
                    self._gave_outputs.add(drawn.program)
                # More inputs to this program would only say the same again, or wait again.
                is_hopeless = result.verdict is Verdict.UNCHECKED and not (result.values or result.near_misses)
                if (result.got is None or is_hopeless) and not is_rejection(result):
                    backends.remove(backend)
            self.report.is_promising |= trials.has_climbed_far
            if not backends:
                return

    def _keep_if_new(self, drawn: Drawn) -> None:
        case = Case(drawn.program, tuple(drawn.inputs[0]), self._visit.backends[0])
        # What gave no outputs would crash or hang again.
        if case.program not in self._gave_outputs:
            return
        traits = optimiser_traits(self._checker.runners[case.backend], case, self._checker.timeout)
        if not traits <= self.report.seen:
            self.report.seen |= {*traits, drawn.keepsake}

    def _is_over(self) -> bool:
        return self.report.tally.cases == self._most_cases or time.monotonic() > self._stop_at

    @property
    def _effort(self) -> Effort:
        if not self._visit.is_quick:
            return SEARCHING
        if not self._visit.target.is_jaxs:
            return GLANCING
        return SKIMMING if self.report.tally.judged_by_op.total() else SAMPLING

    @property
    def _short_wait(self) -> float | None:
        """The time limit for a call, where a hang is not worth the whole wait."""
        is_hurried = _HANGS in self.report.seen or self._visit.is_quick
        return min(SHORT_TIMEOUT, self._checker.timeout) if is_hurried else None

    def _try(self, case: Case, *, is_counted: bool = True) -> Result:
        hangs, wait = _HANGS in self.report.seen, self._short_wait
        results = self._checker.results(case, self._effort, wait)
        if is_rejection(results[0]) and (rest := accepted_part(self._checker.run, case)):
            case, results = rest, self._checker.results(rest, self._effort, wait)
        if is_rejection(results[0]):
            # It is the search that chose an input outside the domain, so nothing was left unchecked.
            results = [replace(results[0], verdict=Verdict.ILL_POSED)]
        if wait and results[0].kind is Kind.HANG:
            why = "the op is known to hang, so it was given little time" if hangs else "it was slow, and put off"
            results = [Result(Verdict.UNCHECKED, why)]
            self.report.postponed += [Lead(case)] * (not hangs)
        first = results[0]
        if is_counted:
            self.report.tally.count(self._visit.target.name, first, case.program)
        for result in results:
            if result.failed and not self._is_known(case, result, as_plain_call(case, result)):
                self._follow(case, result)
        if first.kind is Kind.HANG:
            self.report.seen.add(_HANGS)
        return first

    def _try_stack(self, stack: Stack) -> Result:
        """A member that fails is tried as a case of its own. What no one member shows is tried under vmap."""
        results = self._checker.stack_results(stack, self._effort, self._short_wait)
        if results is None:
            return self._try(stack.under_vmap())
        self.report.tally.count(self._visit.target.name, results[0], stack.program)
        for result in (each for each in results if each.failed):
            case, example = (stack.under_vmap(), None) if result.example is None else stack.member_with(result.example)
            result = replace(result, example=example)
            if not self._is_known(case, result, as_plain_call(case, result)) and not self._was_seen(case, result):
                self._try(case, is_counted=False)
        return results[0]

    def _follow(self, case: Case, result: Result) -> None:
        """Shrink a failure now, or put it off, unless its like has been seen."""
        visit, signature = self._visit, signature_of(case, result)
        is_put_off = visit.is_early and result.severity is not Severity.HIGH and time.monotonic() > self._hurry_at
        if not (visit.is_quick or is_put_off):
            if self._is_unseen(case, result, signature):
                self._shrink(case, result)
            return
        plain, seen = as_plain_call(case, result), self.report.seen
        key = (_PUT_OFF, plain, strength(result)[0], case.program.dtype)
        if key not in seen and not self._was_seen(case, result):
            seen.add(key)
            # Its like in another dtype is waiting already, and goes first.
            is_like = (_PUT_OFF, plain) in seen or is_familiar(visit.known, plain, result)
            seen.add((_PUT_OFF, plain))
            alone = None if result.example is None or visit.target.is_jaxs else plain_call(case, result.example)
            unshrunk = self._unshrunk(alone) if alone and result.kind in WRONG_VALUES else None
            self.report.postponed.append(Lead(case, result.severity, is_like, alone, unshrunk))

    def _unshrunk(self, case: Case) -> Finding | None:
        """A finding at the cost of one call. Shrinking, confirming and diagnosing it cost several times as much."""
        result = self._checker.check(case, self._effort, self._short_wait)
        if not (result.failed and result.kind in WRONG_VALUES) or is_rejected(self._checker.run, case, result.example):
            return None
        seen = (Sighting(self._checker.environment(case), failed=True),)
        return replace(Shrinker(self._checker, case, result).finding(), seen=seen).stored()

    def _was_seen(self, case: Case, result: Result, signature: Signature | None = None) -> bool:
        """Whether a failure like this, and as strong, has been shrunk."""
        (rank, margin), seen = strength(result), self.report.seen
        signature = signature or signature_of(case, result)
        level, key = 2 * rank + (margin >= CLEAR_MARGIN), (signature, case.program.format.name)
        # Another dtype or a clearer case of a failure can wait for a later visit, and other cells should not.
        return (key, level) in seen or ((signature, rank) in seen and time.monotonic() > self._hurry_at)

    def _is_unseen(self, case: Case, result: Result, signature: Signature) -> bool:
        """True also for a stronger failure than has been shrunk so far. From now on, it has been seen."""
        if self._was_seen(case, result, signature):
            return False
        (rank, margin), seen = strength(result), self.report.seen
        level, key = 2 * rank + (margin >= CLEAR_MARGIN), (signature, case.program.format.name)
        seen.update((key, weaker) for weaker in range(level + 1))
        seen.update((signature, weaker) for weaker in range(rank + 1))
        return True

    def _forget(self, case: Case, result: Result) -> None:
        """This failure came down to a simpler one. The next that looks like it may not, so a few more get a look."""
        seen, signature = self.report.seen, signature_of(case, result)
        if look := next((look for look in range(1, _MOST_LOOKS) if (signature, "look", look) not in seen), None):
            seen.add((signature, "look", look))
            seen -= {(key, level) for key in (signature, (signature, case.program.format.name)) for level in range(6)}

    def _shrink(self, case: Case, result: Result) -> None:
        visit, now = self._visit, time.monotonic()
        postpone_at = now + _EARLY_SHRINKING if visit.is_early else math.inf
        may_postpone = postpone_at < self._stop_at
        shrinker = Shrinker(self._checker, case, result, postpone_at if may_postpone else self._stop_at + visit.grace)
        try:
            shrinker.isolate()
            changed = shrinker.signature != signature_of(case, result)
            if changed:
                self._forget(case, result)
            if changed and not self._is_unseen(shrinker.case, shrinker.result, shrinker.signature):
                return
            if self._is_known(shrinker.case, shrinker.result, shrinker.signature):
                return
            shrinker.finish()
            finding = shrinker.finding()
            if is_rejected(self._checker.run, shrinker.case, shrinker.result.example):
                self._forget(case, result)
                return
            if finding.cut_short and may_postpone:
                self._forget(case, result)
                self.report.postponed.append(Lead(shrinker.case, shrinker.result.severity))
                return
            if shrinker.is_merely_slow:
                return
            self.report.is_promising |= all(finding.id != known.id for known in self._visit.known)
            self._found(replace(finding, seen=self._sightings(finding.smallest.case, self._visit.backends)))
        except KeyboardInterrupt:
            # After Ctrl-C it stays flaky until a replay confirms it. One whose time ran out is only less shrunk.
            is_overdue = time.monotonic() > self._stop_at + visit.grace
            sighting = Sighting(self._checker.environment(case), failed=True, flaky=not is_overdue)
            if not shrinker.is_merely_slow:
                finding = shrinker.finding()
                self._found(replace(finding, seen=(sighting,), cut_short=finding.cut_short or is_overdue))
            raise

    def _is_known(self, case: Case, result: Result, signature: Signature) -> bool:
        """Whether the corpus has this failure already. If so, the report says that it was met."""
        if not self._visit.known:
            return False
        backends = dict.fromkeys([case.backend, *self._visit.backends])
        places = [self._checker.environment(replace(case, backend=name)) for name in backends]
        if known := same_as(self._visit.known, signature, case, result, places):
            self.report.met.add(known.id)
        return bool(known)

    def _sightings(self, case: Case, backends: tuple[str, ...]) -> tuple[Sighting, ...]:
        sightings = [Sighting(self._checker.environment(case), failed=True)]
        # Of a fault under another compiler, the first question is whether XLA has it too.
        for backend in dict.fromkeys([*backends, *["cpu"] * (compiler_of(case.backend) != XLA)]):
            if backend != case.backend:
                verdict = self._checker.results(replace(case, backend=backend))[0].verdict
                if verdict in (Verdict.PASS, Verdict.FAIL):
                    sightings.append(
                        Sighting(self._checker.environment(replace(case, backend=backend)), verdict is Verdict.FAIL)
                    )
        return tuple(sightings)
