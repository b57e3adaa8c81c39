"""One visit to a target: draw programs, judge their cases, and shrink what fails in a way not yet seen.

A fault usually fails many cases, and shrinking is the costly part. So each failure's signature is noted in `seen`,
which the campaign hands from visit to visit, and only a new or a graver one is shrunk.
"""

import itertools
import math
import time
from collections.abc import Callable
from dataclasses import replace

from fuzzer.checking.checker import Checker
from fuzzer.drawing.choosing import traits_of
from fuzzer.errors import UsageError, own_fault
from fuzzer.execution.runner import SHORT_TIMEOUT
from fuzzer.model import Case, Finding, Kind, Result, Severity, Sighting, Signature, Status, Verdict
from fuzzer.model.cells import Draw, Misfit
from fuzzer.model.program import Drawn
from fuzzer.search.shrinking import CLEAR_MARGIN, Shrinker, signature_of, strength
from fuzzer.search.trials import Trials
from fuzzer.search.visits import Report, Visit

_HANGS = "hangs"
_UNHURRIED_SECONDS = 1.5
_EARLY_SHRINKING = 3.0
_MOST_LOOKS = 3
_SECONDS_FOR_BRIEF_PROGRAMS = 1.0


def explore(checker: Checker, visit: Visit, found: Callable[[Finding], object] | None = None) -> Report:
    """Findings go to `found` at once, or else into the report. Ctrl-C ends the visit and loses none."""
    explorer, start = _Explorer(checker, visit, found), time.monotonic()
    try:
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
        unhurried = _UNHURRIED_SECONDS * (1 + visit.number / 4) if visit.most_cases is None else float("inf")
        self._hurry_at = time.monotonic() + unhurried
        self._postpone_at = time.monotonic() + visit.patience
        self.report = Report(set(visit.seen))
        # A hang takes a minute to find again and close in on, and the replay of its finding has looked already.
        if any(known.kind is Kind.HANG and known.status is not Status.FIXED for known in visit.known):
            self.report.seen.add(_HANGS)
        self._found = found or self.report.findings.append

    def run(self) -> None:
        if self._visit.given:
            for case in itertools.takewhile(lambda _: not self._is_over(), self._visit.given):
                self._try(case)
            return
        visit, start = self._visit, time.monotonic()
        try:
            for drawn in visit.target.draw(
                Draw(visit.cell, visit.seed, visit.families, self.report.seen, visit.number)
            ):
                self._try_program(drawn)
                has_had_enough = visit.most_cases is None and time.monotonic() - start > _SECONDS_FOR_BRIEF_PROGRAMS
                if self._is_over() or (drawn.is_brief and has_had_enough):
                    return
        except Misfit as misfit:
            self.report.misfit = str(misfit)

    def _try_program(self, drawn: Drawn) -> None:
        self.report.tally.programs += 1
        if drawn.recipes:
            self.report.seen |= traits_of(drawn.program)
        visit = replace(self._visit, number=0) if drawn.is_brief else self._visit
        backends, trials = list(visit.backends), Trials(self._checker, visit, drawn)
        for case in trials:
            for backend in list(backends):
                if self._is_over():
                    return
                result = self._try(replace(case, backend=backend))
                trials.note(result)
                # More inputs to this program would only say the same again, or wait again.
                is_hopeless = result.verdict is Verdict.UNCHECKED and not (result.values or result.near_misses)
                if result.got is None or is_hopeless:
                    backends.remove(backend)
            self.report.is_promising |= trials.has_climbed_far
            if not backends:
                return

    def _is_over(self) -> bool:
        stop_at = min(self._stop_at, self._postpone_at) if self.report.tally.cases else self._stop_at
        return self.report.tally.cases == self._visit.most_cases or time.monotonic() > stop_at

    def _try(self, case: Case) -> Result:
        hangs = _HANGS in self.report.seen
        is_brief = hangs or self._visit.patience < self._checker.timeout
        results = self._checker.results(case, timeout=min(SHORT_TIMEOUT, self._checker.timeout) if is_brief else None)
        if is_brief and results[0].kind is Kind.HANG:
            why = "the op is known to hang, so it was given little time" if hangs else "it was slow, and put off"
            results = [Result(Verdict.UNCHECKED, why)]
            self.report.postponed += [case] * (not hangs)
        first = results[0]
        self.report.tally.count(self._visit.target.name, first, case)
        for result in results:
            if not (result.failed and self._is_unseen(case, result, signature_of(case, result))):
                continue
            if self._visit.is_early and result.severity is not Severity.HIGH and time.monotonic() > self._hurry_at:
                self.report.postponed += [case] * (case not in self.report.postponed)
            else:
                self._shrink(case, result)
        if first.kind is Kind.HANG:
            self.report.seen.add(_HANGS)
        return first

    def _is_unseen(self, case: Case, result: Result, signature: Signature) -> bool:
        """True also for a stronger failure than has been shrunk so far, which makes a better reproducer."""
        (rank, margin), seen = strength(result), self.report.seen
        level, key = 2 * rank + (margin >= CLEAR_MARGIN), (signature, case.program.format.name)
        # Another dtype or a clearer case of a failure can wait for a later visit, and other cells should not.
        if (key, level) in seen or ((signature, rank) in seen and time.monotonic() > self._hurry_at):
            return False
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
        postpone_at = min(self._postpone_at, now + _EARLY_SHRINKING if visit.is_early else math.inf)
        may_postpone = postpone_at < self._stop_at
        shrinker = Shrinker(self._checker, case, result, postpone_at if may_postpone else self._stop_at + visit.grace)
        try:
            shrinker.isolate()
            changed = shrinker.signature != signature_of(case, result)
            if changed:
                self._forget(case, result)
            if changed and not self._is_unseen(shrinker.case, shrinker.result, shrinker.signature):
                return
            if known := self._known_as(shrinker.case, shrinker.result, shrinker.signature):
                self.report.met.add(known.id)
                return
            shrinker.finish()
            finding = shrinker.finding()
            if finding.cut_short and may_postpone:
                self.report.postponed.append(shrinker.case)
                return
            if shrinker.is_merely_slow:
                return
            self.report.is_promising |= all(finding.id != known.id for known in self._visit.known)
            self._found(replace(finding, seen=self._sightings(finding.smallest.case, self._visit.backends)))
        except KeyboardInterrupt:
            # There is no time for a fresh process, so it stays flaky until a replay or a later visit confirms it.
            unconfirmed = Sighting(self._checker.environment(case), failed=True, flaky=True)
            if not shrinker.is_merely_slow:
                self._found(replace(shrinker.finding(), seen=(unconfirmed,)))
            raise

    def _known_as(self, case: Case, result: Result, signature: Signature) -> Finding | None:
        """The finding that has this failure already: in this dtype, on these backends, and as severe."""
        dtype = case.program.dtype
        for known in self._visit.known:
            alike = known.signature == signature and dtype in known.dtypes
            if alike and known.severity.rank >= strength(result)[0]:
                here = {self._checker.environment(replace(case, backend=name)) for name in self._visit.backends}
                if here <= {each.environment for each in known.seen} and (
                    Sighting(self._checker.environment(case), failed=True) in known.seen
                ):
                    return known
        return None

    def _sightings(self, case: Case, backends: tuple[str, ...]) -> tuple[Sighting, ...]:
        sightings = [Sighting(self._checker.environment(case), failed=True)]
        for backend in backends:
            if backend != case.backend:
                verdict = self._checker.results(replace(case, backend=backend))[0].verdict
                if verdict in (Verdict.PASS, Verdict.FAIL):
                    sightings.append(
                        Sighting(self._checker.environment(replace(case, backend=backend)), verdict is Verdict.FAIL)
                    )
        return tuple(sightings)
