"""Slow calls and long shrinks wait, so that likely cases come first."""

import math
from dataclasses import replace

from fuzzer.campaign.schedule import Schedule
from fuzzer.drawing.cells import PLAIN_VISITS
from fuzzer.search.visits import Report, Visit

# With more ops than this, a first visit gets these seconds, and what it cannot finish waits until all have had one.
_MANY_OPS, _PATIENCE = 20, 4
# It then gets this share of the work, since one hang can take minutes to close in on.
_SHARE = 0.15
# In this last share of its time, a campaign turns to whatever it has put off.
LAST_SHARE = 0.3


class Backlog:
    def __init__(self, ops: int) -> None:
        self._has_many, self._waiting = ops > _MANY_OPS, list[Visit]()
        self._seconds, self._all_seconds = 0.0, 0.0

    @property
    def ops(self) -> list[str]:
        return sorted({visit.target.name for visit in self._waiting})

    def hurried(self, visit: Visit) -> Visit:
        """The same, with leave to put things off."""
        if self._has_many:
            return replace(visit, patience=math.inf if visit.number else _PATIENCE)
        return replace(visit, is_early=visit.number < PLAIN_VISITS)

    def note(self, visit: Visit, report: Report) -> None:
        self._all_seconds += report.seconds
        self._seconds += report.seconds * bool(visit.given)
        if report.postponed:
            self._waiting.append(replace(visit, given=tuple(report.postponed), patience=math.inf, is_early=False))

    def take(self, schedule: Schedule, *, is_late: bool) -> Visit | None:
        """One whose turn has come."""
        for place, visit in enumerate(self._waiting):
            if is_late or self._is_due(schedule, visit):
                return self._waiting.pop(place)
        return None

    def _is_due(self, schedule: Schedule, visit: Visit) -> bool:
        if self._has_many:
            return schedule.has_visited_all and self._seconds <= _SHARE * self._all_seconds
        return schedule.explored[visit.target.name].visits >= PLAIN_VISITS
