"""Failures to shrink and slow calls to wait for, which are put off so that likely cases come first.

In a wide campaign, what looks new goes before what looks like a known fault, and the more severe before the less.
Each earlier failure of the same target counts as a step down in severity. A failure of a user's function whose
turn never comes is stored as it was met, so a `low` one can wait until every target has had its first gradient.
"""

import heapq
import itertools
from collections import Counter
from dataclasses import replace

from fuzzer.campaign.schedule import Schedule
from fuzzer.drawing.cells import PLAIN_VISITS
from fuzzer.model import Case, Finding, Severity
from fuzzer.search.visits import OPENING_ROUNDS, Report, Visit

# The backlog's share of the work: none until every op has had a visit, then these in the opening rounds and after them.
_OPENING_SHARE, _SHARE = 0.03, 0.12
# In this last share of its time, a campaign turns to whatever looks new.
LAST_SHARE = 0.3
# Where failures crowd in, as a library's do, that share grows up to this.
LARGEST_SHARE = 0.6
# Judging, confirming and diagnosing a failure takes about so long. Shrinking gets what is left, and at least a little.
SECONDS_TO_FILE, LEAST_SHRINKING = 2.5, 0.3


class Backlog:
    def __init__(self, *, is_wide: bool) -> None:
        self._is_wide, self._arrivals = is_wide, itertools.count()
        self._waiting: list[tuple[tuple[bool, bool, bool, int, int], Visit]] = []
        self._seconds, self._all_seconds, self._leads = 0.0, 0.0, Counter[str]()
        # By the case that was put off. One stays until its visit is back, since the end may cut that off.
        self.unshrunk: dict[Case, Finding] = {}

    def ops(self, *, familiar: bool) -> list[str]:
        """Those that have cases waiting and no finding to show for them, which are like known faults or not."""
        visits = (visit for order, visit in self._waiting if order[0] == familiar)
        return sorted({visit.target.name for visit in visits if visit.given[-1] not in self.unshrunk})

    @property
    def new_failures(self) -> int:
        return sum(not any(order[:2]) for order, _ in self._waiting)

    def note(self, visit: Visit, report: Report) -> None:
        self._all_seconds += report.seconds
        self._seconds += report.seconds * bool(visit.given)
        if visit.given and report.tally.cases and not report.interrupted:
            self.unshrunk.pop(visit.given[-1], None)
        for lead in report.postponed:
            self.unshrunk |= {lead.case: lead.unshrunk} if lead.unshrunk and not lead.is_familiar else {}
            rank = self._leads[visit.target.name] - (lead.severity.rank if lead.severity else 0)
            self._leads[visit.target.name] += 1
            can_wait = lead.severity is Severity.LOW and lead.unshrunk is not None
            order = lead.is_familiar, lead.severity is None, can_wait, rank
            given = tuple(filter(None, (lead.alone, lead.case)))
            later = replace(visit, given=given, is_quick=False, is_early=False, known=(), seen=frozenset())
            heapq.heappush(self._waiting, ((*order, next(self._arrivals)), later))

    def take(self, schedule: Schedule, *, is_late: bool, is_over: bool = False) -> Visit | None:
        """One whose turn has come. Once the campaign's time `is_over`, that is any failure."""
        if not self._is_wide:
            due = (
                each
                for each in self._waiting
                # What is like a known fault waits longer.
                if is_late or schedule.explored[each[1].target.name].visits >= PLAIN_VISITS * (1 + each[0][0])
            )
            if entry := min(due, default=None):
                self._waiting.remove(entry)
                heapq.heapify(self._waiting)
            return entry and entry[1]
        if not self._waiting:
            return None
        is_familiar, is_slow, can_wait, *_ = self._waiting[0][0]
        if is_over:
            is_due = not is_slow
        elif (rounds := schedule.rounds) < OPENING_ROUNDS:
            has_share = rounds > 0 and self._seconds <= _OPENING_SHARE * self._all_seconds
            is_due = (has_share or (rounds > 0 and is_late)) and not (is_familiar or is_slow or can_wait)
        else:
            is_due = (is_late and not is_familiar) or self._seconds <= _SHARE * self._all_seconds
        return heapq.heappop(self._waiting)[1] if is_due else None
