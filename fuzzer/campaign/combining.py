"""Bring together what several campaigns found."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from fuzzer.campaign.nightly import copies_in
from fuzzer.campaign.state import FILE, State, read_state
from fuzzer.campaign.summary import Summary, entry_for
from fuzzer.errors import UsageError
from fuzzer.findings.corpus import Corpus, Saved
from fuzzer.reports.night import News


@dataclass(frozen=True)
class Source:
    """A corpus, or a campaign's directory with its state."""

    path: Path
    corpus: Corpus
    state: State | None

    @staticmethod
    def at(path: Path) -> "Source":
        if not path.is_dir():
            raise UsageError(f"there is no directory {path}")
        if state := read_state(path):
            return Source(path, copies_in(path), state)
        if not Corpus(path).paths() or any(path.glob(f"*/{FILE}")):
            raise UsageError(f"{path} is neither a corpus with findings in it nor the --out of a run")
        return Source(path, Corpus(path), None)


def _add_night(total: Summary, night: Summary) -> None:
    total.seconds, total.started = max(total.seconds, night.seconds), min(total.started, night.started)
    total.ops = list(dict.fromkeys([*total.ops, *night.ops]))
    total.environments = list(dict.fromkeys([*total.environments, *night.environments]))
    total.tally.add(night.tally)
    for op, entries in night.never_tried.items():
        total.never_tried[op] = [each for each in entries if each in total.never_tried.get(op, entries)]
    total.skipped = {op: why for op, why in (total.skipped | night.skipped).items() if not total.tally.cases_by_op[op]}
    for text, count in night.warnings.items():
        total.warnings[text] = total.warnings.get(text, 0) + count
    for op, explored in night.explored.items():
        total.explored[op] = max(total.explored.get(op, explored), explored, key=lambda each: each.visits)


def _gaps(sources: Sequence[Source]) -> list[str]:
    states = {source.path: source.state for source in sources if source.state}
    shards = {state.request.parsed_shard for state in states.values()}
    absent = {replace(shard, number=number) for shard in shards for number in range(1, shard.count + 1)} - shards
    gaps = [f"shard {shard} is absent, so its ops are not covered" for shard in sorted(absent, key=str)]
    for path, state in states.items():
        if not state.reported and all(copies_in(path).path_of(each.op, each.id).exists() for each in state.entries):
            gaps.append(f"the campaign in {path} was cut off; this is what it had at its last checkpoint")
        elif not state.reported:
            gaps.append(f"the campaign in {path} was cut off; its findings are only in its corpus, so merge that too")
        elif not state.finished:
            gaps.append(f"the campaign in {path} was interrupted")
    seeds = sorted({state.seed for state in states.values()})
    return gaps + [f"the campaigns had different seeds: {', '.join(map(str, seeds))}"] * (len(seeds) > 1)


def merge(sources: Sequence[Source], corpus: Corpus) -> tuple[Summary, list[Saved]]:
    """The nights as one, and every finding as `corpus` now has it."""
    total = Summary(next((source.state.seed for source in sources if source.state), 0))
    merged: dict[str, Saved] = {}
    for source in sources:
        night = source.state.summary(source.corpus) if source.state else None
        for saved in corpus.take_in(source.corpus.load()):
            incoming = saved.finding
            merged[incoming.id] = saved.after(merged.get(incoming.id))
            if night and incoming.id in night.entries:
                total.note(replace(night.entries[incoming.id], finding=saved.finding, path=saved.path))
            elif not night:
                entry = entry_for(saved)
                total.note(entry if saved.new else replace(entry, news=News.SKIPPED, note="merging runs nothing"))
        if night:
            _add_night(total, night)
    for gap in _gaps(sources):
        total.warn(gap)
    return total, list(merged.values())
