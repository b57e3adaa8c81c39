"""A night as JSON. It has the keys of `run --json`, and more."""

from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

from fuzzer.findings.corpus import Saved
from fuzzer.model import Verdict
from fuzzer.reports.documents import detail_document
from fuzzer.reports.night import Entry, News, Night
from fuzzer.reports.plots.profile import Profile


def _entry_document(night: Night, entry: Entry, profile: Profile | str) -> dict[str, Any]:
    saved = Saved(entry.finding, entry.path or Path(), entry.news is News.NEW, entry.news is News.REGRESSED)
    return detail_document(saved) | {
        "path": entry.path and str(entry.path),
        "news": entry.news,
        "note": entry.note,
        "act_on": night.calls_for_action(entry),
        "plot": None if isinstance(profile, str) else asdict(profile),
        "no_plot": profile if isinstance(profile, str) else None,
    }


def night_document(night: Night, profiles: Mapping[str, Profile | str]) -> dict[str, Any]:
    verdicts = night.verdicts
    cells: dict[tuple[str, ...], dict[Verdict, int]] = {}
    for (*cell, verdict), cases in sorted(night.coverage.items()):
        cells.setdefault(tuple(map(str, cell)), {})[verdict] = cases
    return {
        "seed": night.seed,
        "started": night.started or None,
        "seconds": round(night.seconds, 2),
        "interrupted": night.interrupted,
        "fail_on": night.fail_on,
        "environments": list(map(asdict, night.environments)),
        "warnings": list(night.warnings),
        "programs": night.programs,
        "cases": verdicts.total(),
        "values": night.values,
        "values_left_out": night.values_left_out,
        "verdicts": {verdict: verdicts[verdict] for verdict in Verdict},
        "news": {news: sum(entry.news is news for entry in night.entries) for news in News},
        "findings": [_entry_document(night, entry, profiles[entry.finding.id]) for entry in night.by_urgency],
        "not_judged": [
            {"op": op, "verdict": verdict, "reason": reason, "cases": cases}
            for (op, verdict, reason), cases in sorted(night.set_aside.items(), key=lambda item: -item[1])
        ],
        "skipped": [{"op": op, "reason": reason} for op, reason in night.skipped.items()],
        "not_reached": list(night.not_reached),
        "coverage": [
            {"op": op, "dtype": dtype, "transform": transform, "verdicts": counts}
            for (op, dtype, transform), counts in cells.items()
        ],
    }
