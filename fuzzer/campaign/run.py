"""Run a campaign until its time or its cases are spent."""

import math
import signal
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from dataclasses import replace
from functools import partial
from typing import Any

from fuzzer.campaign.backlog import LARGEST_SHARE, LAST_SHARE, LEAST_SHRINKING, SECONDS_TO_FILE, Backlog
from fuzzer.campaign.jobs import Census, Exploration
from fuzzer.campaign.ledger import Ledger, Listener
from fuzzer.campaign.rechecks import rechecks
from fuzzer.campaign.replaying import submit_recheck
from fuzzer.campaign.schedule import Schedule
from fuzzer.campaign.settings import Settings
from fuzzer.campaign.stopping import signals_noted
from fuzzer.campaign.summary import Summary
from fuzzer.drawing.cells import PLAIN_VISITS, seed_for
from fuzzer.errors import UsageError, WorkersLost
from fuzzer.execution.transforms import TRANSFORMS
from fuzzer.findings.corpus import Corpus, Memory
from fuzzer.model import Finding
from fuzzer.reports.wording import first_few
from fuzzer.search.visits import Report, Visit
from fuzzer.workers.cluster import Cluster
from fuzzer.workers.jobs import Done
from fuzzer.workers.pool import InProcess, Workers, local_workers

_SECONDS_TO_STOP = 4
# An op that has no program in this many cells in a row is left alone.
_MOST_MISFITS = 12
_CASES_A_VISIT = 12
_MOST_LOSSES_IN_A_ROW = 20


def workers_for(settings: Settings, summary: Summary, stored: Sequence[Finding] = ()) -> Workers:
    """`stored` are the findings that they will be asked to replay."""
    if settings.scheduler:
        others = [finding.smallest.case.backend for finding in stored]
        return Cluster(settings.scheduler, settings.timeout, settings.backends, others, summary.warn)
    return local_workers(settings.workers, settings.timeout)


def run_campaign(settings: Settings, corpus: Corpus | Memory) -> Summary:
    """For a caller of the Python interface, whose own function may need no other process to be started."""
    summary = Summary(settings.seed)
    with closing(workers_for(settings, summary)) as workers:
        needs_census = any(target.requires for target in settings.targets)
        Campaign(settings, Ledger(summary, corpus, Listener()), workers).run(with_census=needs_census)
    return summary


def parts_left_out(settings: Settings, summary: Summary) -> list[str]:
    """Warnings about the values and gradients of users' functions that had no verdict. JAX's ops have their ledger."""
    orders = [sum(TRANSFORMS[name].order for name in stack) for stack in settings.stacks] or [0, 1]
    names = [each.name for each in settings.targets if not each.is_jaxs or len(settings.targets) == 1]
    parts = {name: summary.tally.left_out(name, of_values=not all(orders), of_gradients=any(orders)) for name in names}
    texts = [f"{part} of {name}" for name, part in parts.items() if part]
    return [f"no case checked {first_few(texts)}; allow more {'cases' if settings.cases else 'time'}"] * bool(texts)


class Campaign:
    """It goes on from what the ledger's summary holds: its time, its cases and what it has explored."""

    def __init__(self, settings: Settings, ledger: Ledger, workers: Workers, start: float | None = None) -> None:
        """`start` is when this sitting began, by `time.monotonic`."""
        self._settings, self._ledger, self._summary, self._workers = settings, ledger, ledger.summary, workers
        self._start = (start or time.monotonic()) - self._summary.seconds
        self._targets = settings.shard.targets_among(settings.targets)
        self._seen: defaultdict[str, frozenset[Any]] = defaultdict(frozenset)
        self._misfits: Counter[str] = Counter()
        self._visiting: Counter[str] = Counter()
        self._backlog = Backlog(is_wide=settings.is_wide)
        # Cases that have been handed out and may not yet be in the tally.
        self._promised, self._losses = self._summary.tally.cases, 0

    def run(self, stored: Sequence[Finding] = (), *, with_census: bool = True) -> None:
        """`stored` are replayed first. Raises UsageError only if the campaign cannot begin."""
        summary = self._summary
        summary.ops = [*(target.name for target in self._targets), *self._settings.skipped]
        summary.skipped = dict(self._settings.skipped)
        with signals_noted(summary, raising=isinstance(self._workers, InProcess)):
            try:
                if with_census:
                    self._take_census()
                self._replay(stored)
                self._visit_all()
                self._wait_while(lambda: self._workers.busy > 0, self._settings.grace + 1)
            except KeyboardInterrupt:
                summary.signal = summary.signal or signal.SIGINT
            except UsageError as error:
                if not (summary.tally.cases or summary.entries or isinstance(error, WorkersLost)):
                    raise
                summary.trouble = summary.trouble or str(error)
            finally:
                self._recall_workers()
                self._store_unshrunk()
                self._own_up()
                summary.seconds = time.monotonic() - self._start

    @property
    def _seconds_left(self) -> float:
        return (self._settings.seconds or math.inf) - (time.monotonic() - self._start)

    def _goes_on(self, overtime: float = 0) -> bool:
        return self._seconds_left + overtime > 0 and not self._summary.interrupted

    def _wait_while(self, condition: Callable[[], object], overtime: float = 0) -> bool:
        """False if the campaign ends first."""
        while True:
            self._summary.seconds = time.monotonic() - self._start
            self._ledger.listener.on_tick()
            if not (goes_on := self._goes_on(overtime)) or not condition():
                return goes_on
            self._workers.wait(0.25)

    def _recall_workers(self) -> None:
        give_up_at = time.monotonic() + _SECONDS_TO_STOP
        with suppress(KeyboardInterrupt, UsageError):
            while self._workers.busy and time.monotonic() < give_up_at:
                self._workers.interrupt()
                self._workers.wait(0.25)
        # What came later would be in the corpus and in no report, and so never be news.
        self._workers.forget()

    def _store_unshrunk(self) -> None:
        """The most severe go first, since the corpus passes over a likely repeat of what it has."""
        summary, earlier = self._summary, set(self._summary.entries)
        for finding in sorted(self._backlog.unshrunk.values(), key=lambda each: -each.severity.rank):
            self._ledger.found(finding.unconfirmed() if summary.interrupted else finding)
        if ops := sorted({entry.finding.op for key, entry in summary.entries.items() if key not in earlier}):
            summary.warn(f"no time was left to shrink the failures of {first_few(ops)}; `diagnose` names their causes")

    def _own_up(self) -> None:
        for text in parts_left_out(self._settings, self._summary):
            self._summary.warn(text)
        if ops := self._backlog.ops(familiar=False):
            self._summary.warn(
                f"no time was left to look into slow or failing cases of {first_few(ops)}; run those alone"
            )
        if ops := self._backlog.ops(familiar=True):
            self._summary.warn(f"failures of {first_few(ops)} look like known ones, and no time was left to make sure")

    def _answer(self, done: Done) -> Any:
        """None if the job was lost."""
        if done.refusal:
            raise done.refusal
        for _ in range(done.kills):
            self._summary.warn("a runner process was killed from outside; it was replaced, and its case run again")
        self._losses = self._losses + 1 if done.lost else 0
        if done.lost and self._goes_on():
            self._summary.warn(f"{done.lost}; the campaign went on without that job")
        if self._losses >= _MOST_LOSSES_IN_A_ROW:
            raise WorkersLost(f"{self._losses} jobs in a row were lost: {done.lost}")
        return done.answer

    def _take_census(self) -> None:
        """Start each backend, and skip the targets that none of them has."""
        listed = tuple(name for target in self._targets for name in target.requires)
        backends, summary, present = self._settings.backends, self._summary, dict[str, set[str]]()

        def note(backend: str, done: Done) -> None:
            if answer := self._answer(done):
                environment, present[backend] = answer
                summary.environments += [environment] * (environment not in summary.environments)

        # Every worker gets one, so that all start their JAX at once.
        while missing := [name for name in backends if name not in present]:
            for backend in (missing * self._workers.count)[: max(self._workers.count, len(missing))]:
                self._workers.submit(Census((backend,), listed), partial(note, backend))
            if not self._wait_while(lambda: self._workers.busy and len(present) < len(backends), math.inf):
                return
        lacking = (each for each in self._targets if not any(names >= {*each.requires} for names in present.values()))
        summary.skipped |= {target.name: "this JAX lacks it" for target in lacking}

    def _replay(self, stored: Sequence[Finding]) -> None:
        def note(finding: Finding, done: Done) -> None:
            if done.refusal or not (answer := self._answer(done)):
                self._ledger.not_replayed(finding, str(done.refusal or done.lost))
            else:
                self._ledger.replayed(finding, *answer)

        # Replays get half of the time at most, so that a large corpus does not end all search.
        early = -(self._settings.seconds or 0) / 2
        for finding, backend in rechecks(stored, self._settings):
            # One that was never confirmed is this campaign's own news, however little time a resumed one has left.
            overtime = self._settings.grace if finding.flaky else early
            if self._wait_while(lambda: self._workers.busy >= self._workers.count, overtime):
                self._ledger.listener.on_visit(f"the replay of {finding.id}")
                submit_recheck(self._workers, finding, backend, self._settings.modules, partial(note, finding))
            else:
                self._ledger.not_replayed(finding)
        if stored:
            self._wait_while(lambda: self._workers.busy, early)

    def _visit_all(self) -> None:
        settings, summary, most = self._settings, self._summary, self._settings.cases or math.inf
        targets = [target for target in self._targets if target.name not in summary.skipped]
        schedule = Schedule(targets, settings, summary.explored)
        summary.explored = schedule.explored
        summary.skipped |= {each.name: f"it takes only {', '.join(each.op.dtypes)}" for each in schedule.unusable}
        try:
            while self._wait_while(self._must_wait) and summary.tally.cases < most and self._hand_out(schedule):
                pass
            # A wide campaign has put its shrinking off, and goes on with that for half of the grace.
            while settings.is_wide and self._wait_while(self._must_wait, settings.grace / 2):
                if due := self._backlog.take(schedule, is_late=True, is_over=True):
                    self._submit(schedule, self._resumed(due, settings.grace / 2))
                elif self._workers.busy:
                    self._workers.wait(0.25)
                else:
                    break
        finally:
            summary.never_tried = schedule.never_tried()

    def _hand_out(self, schedule: Schedule) -> bool:
        """Submit the next visit. False if there will be no more."""
        settings, whole = self._settings, self._settings.seconds or 0
        needed = 2 * SECONDS_TO_FILE * self._backlog.new_failures / max(self._workers.count, 1) * settings.is_wide
        is_late = self._seconds_left < min(max(LAST_SHARE * whole, needed), LARGEST_SHARE * whole)
        if due := self._backlog.take(schedule, is_late=is_late):
            self._submit(schedule, self._resumed(due))
            return True
        # On a mixed cluster, a worker that has only some of the backends still has work.
        idle = () if settings.cases else self._workers.idle_backends(settings.backends)
        if not (visit := schedule.next_visit(idle or settings.backends)):
            return False
        op = visit.target.name
        # For a set number of cases, each visit must know all that the op's earlier ones saw, whatever the timing.
        if settings.cases and not self._wait_while(partial(self._visiting.get, op)):
            return False
        if op in self._summary.skipped:
            schedule.drop(op)
            return True
        is_early = not (settings.cases or settings.is_wide or is_late) and visit.number < PLAIN_VISITS
        self._submit(schedule, replace(self._completed(visit), is_early=is_early))
        return True

    def _resumed(self, visit: Visit, overtime: float = 0) -> Visit:
        """One from the backlog, with what has been learnt since it was put off."""
        op, seconds = visit.target.name, self._seconds_left + overtime
        # In overtime, most of what is left is for confirming, which may have to start a process.
        grace = (self._settings.grace - overtime) / 4 if overtime else self._settings.grace
        fair = max(seconds * self._workers.count / (1 + self._backlog.new_failures) - SECONDS_TO_FILE, LEAST_SHRINKING)
        if self._settings.is_wide and visit.given[1:] and fair < seconds:
            # One example is a fair reproducer already, so many brief shrinks are worth more than a few whole ones.
            seconds, grace = fair, 0
        return replace(visit, seconds=seconds, grace=grace, seen=self._seen[op], known=self._ledger.known(op))

    def _submit(self, schedule: Schedule, visit: Visit) -> None:
        self._ledger.listener.on_visit(visit.target.name)
        self._visiting[visit.target.name] += 1
        self._workers.submit(Exploration(visit), partial(self._take_in, schedule, visit), self._ledger.found)

    def _must_wait(self) -> bool:
        if not self._settings.cases or self._promised < self._settings.cases:
            return not self._workers.idle_backends(self._settings.backends)
        if not self._visiting.total():
            # Visits that stopped early have left some cases over.
            self._promised = self._summary.tally.cases
        return self._visiting.total() > 0

    def _completed(self, visit: Visit) -> Visit:
        settings, op = self._settings, visit.target.name
        seed = seed_for(settings.seed, op, visit.number, *[settings.shard.number] * (settings.shard.count > 1))
        visit = replace(visit, seed=seed, families=settings.families, seen=self._seen[op])
        visit = replace(visit, seconds=self._seconds_left, grace=settings.grace)
        if not settings.cases:
            return replace(visit, known=self._ledger.known(op))
        share = min(_CASES_A_VISIT * len(settings.backends), settings.cases - self._promised)
        self._promised += share
        return replace(visit, most_cases=share)

    def _take_in(self, schedule: Schedule, visit: Visit, done: Done) -> None:
        op, summary = visit.target.name, self._summary
        self._visiting[op] -= 1
        report: Report | None = self._answer(done)
        if report is None:
            if self._goes_on():
                summary.tally.count_loss(visit, done.lost)
            return
        summary.tally.add(report.tally)
        self._backlog.note(visit, report)
        self._ledger.met_again(each for each in visit.known if each.id in report.met)
        self._seen[op] |= report.seen
        self._misfits[op] = self._misfits[op] + 1 if report.misfit else 0
        if report.misfit and self._misfits[op] >= _MOST_MISFITS and op not in summary.tally.cases_by_op:
            summary.skipped[op] = report.misfit
        schedule.learn(visit, report)
        if report.interrupted and isinstance(self._workers, InProcess):
            raise KeyboardInterrupt
