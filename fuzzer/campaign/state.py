"""Format 1 of state.json, from which a campaign is resumed, merged, or steered on the next night."""

import json
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import msgspec

from fuzzer.campaign.settings import Shard
from fuzzer.campaign.summary import Summary
from fuzzer.errors import UsageError
from fuzzer.findings.codec import versioned
from fuzzer.findings.corpus import Corpus, read_finding
from fuzzer.findings.files import bytes_of, write_whole, writing_to
from fuzzer.model import Environment, Verdict
from fuzzer.model.cells import Explored
from fuzzer.reports.night import Entry, News
from fuzzer.search.visits import Tally

FORMAT = 1
FILE = "state.json"

Count = Annotated[int, msgspec.Meta(ge=0)]
Seconds = Annotated[float, msgspec.Meta(ge=0, le=1e9)]


@dataclass(frozen=True)
class Request:
    """A campaign as its user described it."""

    targets: tuple[str, ...] = ()
    operands: tuple[str, ...] = ()
    keywords: tuple[str, ...] = ()
    trusting: bool = False
    dtypes: tuple[str, ...] = ()
    transforms: tuple[str, ...] = ()
    backends: tuple[str, ...] = ()
    families: tuple[str, ...] = ()
    seconds: Seconds | None = None
    cases: Count | None = None
    seed: Count | None = None
    shard: str | None = None
    reference: str | None = None
    calls: str | None = None

    @property
    def parsed_shard(self) -> Shard:
        return Shard.parse(self.shard or "1/1")


class _Entry(msgspec.Struct):
    id: Annotated[str, msgspec.Meta(pattern=r"\A[0-9a-f]{12}\Z")]
    op: str
    news: News
    note: str


class State(msgspec.Struct):
    """A campaign is `finished` once it has spent its time or its cases, and `reported` once its reports stand."""

    format: int
    request: Request
    finished: bool
    reported: bool
    seed: Count
    started: str
    seconds: Seconds
    ops: list[str]
    environments: list[Environment]
    entries: list[_Entry]
    skipped: dict[str, str]
    warnings: dict[str, Count]
    explored: dict[str, Explored]
    programs: Count
    values: Count
    values_left_out: Count
    coverage: list[tuple[str, str, str, Verdict, Count]]
    set_aside: list[tuple[str, Verdict, str, Count]]
    explored_before: dict[str, Explored] = {}
    examples: Count = 0
    never_tried: dict[str, list[str]] = {}

    def summary(self, corpus: Corpus) -> Summary:
        """With the findings as `corpus` has them. One that never got there will be new when it is met again."""
        tally = Tally(self.programs, self.values, self.values_left_out, self.examples)
        tally.set_aside = Counter({(op, verdict, why): cases for op, verdict, why, cases in self.set_aside})
        for row in self.coverage:
            tally.cover(*row)
        summary = Summary(self.seed, list(self.ops), self.started, self.seconds, list(self.environments), tally)
        summary.skipped, summary.warnings, summary.explored = dict(self.skipped), dict(self.warnings), self.explored
        summary.explored_before, summary.never_tried = self.explored_before, self.never_tried
        for each in self.entries:
            if (path := corpus.path_of(each.op, each.id)).exists():
                try:
                    summary.note(Entry(read_finding(path).finding, each.news, each.note, path))
                except UsageError as error:
                    summary.warn(str(error))
        return summary


def write_state(directory: Path, request: Request, summary: Summary, *, finished: bool, reported: bool) -> None:
    tally = summary.tally
    state = State(
        FORMAT,
        request,
        finished,
        reported,
        summary.seed,
        summary.started,
        round(summary.seconds, 2),
        summary.ops,
        summary.environments,
        [_Entry(key, entry.finding.op, entry.news, entry.note) for key, entry in summary.entries.items()],
        summary.skipped,
        summary.warnings,
        summary.explored,
        tally.programs,
        tally.values,
        tally.values_left_out,
        [(*key, cases) for key, cases in tally.coverage.items()],
        [(*key, cases) for key, cases in tally.set_aside.items()],
        summary.explored_before,
        tally.examples,
        summary.never_tried,
    )
    with writing_to(directory):
        # msgspec's own encoder refuses lone surrogates, which error messages may hold.
        write_whole(directory / FILE, json.dumps(msgspec.to_builtins(state), separators=(",", ":")).encode() + b"\n")


def read_state(directory: Path) -> State | None:
    """None if there is none. Raises UsageError, naming the fault, for a file that is not a whole state."""
    if not (path := directory / FILE).exists():
        return None
    try:
        state = versioned(bytes_of(path), State, FORMAT, "a campaign's state")
        state.request.parsed_shard  # noqa: B018
    except (OSError, ValueError) as error:
        raise UsageError(f"{path} cannot be read: {error}") from None
    return state
