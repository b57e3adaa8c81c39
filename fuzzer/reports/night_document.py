"""A night as JSON: report.json, and the totals that it shares with `run --json`."""

from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

import msgspec

from fuzzer.findings.known import fixed_in
from fuzzer.model import Verdict
from fuzzer.reports import overview
from fuzzer.reports.cards import Card
from fuzzer.reports.night import Night
from fuzzer.reports.omissions import omissions
from fuzzer.reports.plots.profile import Profile


def _entry_document(night: Night, card: Card, profile: Profile | str) -> dict[str, Any]:
    entry = card.entry
    return card.details | {
        "path": entry.path and str(entry.path),
        "news": entry.news,
        "note": entry.note,
        "act_on": night.calls_for_action(entry),
        "relative_error": card.size.relative,
        "fixed_in": fixed_in(entry.finding),
        "plot": None if isinstance(profile, str) else msgspec.to_builtins(profile),
        "no_plot": profile if isinstance(profile, str) else None,
    }


def totals_document(night: Night) -> dict[str, Any]:
    """How much was checked, and what was not."""
    verdicts = night.verdicts
    return {
        "seed": night.seed,
        "seconds": round(night.seconds, 2),
        "programs": night.programs,
        "cases": verdicts.total(),
        "examples": night.examples,
        "values": night.values,
        "values_left_out": night.values_left_out,
        "verdicts": {verdict: verdicts[verdict] for verdict in Verdict},
        "not_judged": [
            {"op": op, "verdict": verdict, "reason": reason, "cases": cases}
            for (op, verdict, reason), cases in sorted(night.set_aside.items(), key=lambda item: -item[1])
        ],
        "skipped": [{"op": op, "reason": reason} for op, reason in night.skipped.items()],
        "not_reached": list(night.not_reached),
        "targets": {
            "total": night.targets,
            "reached": len({op for op, *_ in night.coverage}),
            "skipped": [{"name": op, "reason": reason} for op, reason in night.skipped.items()],
        },
        "never_tried": night.never_tried,
        "interrupted": night.interrupted,
        "warnings": list(night.warnings),
    }


def night_document(night: Night, cards: Mapping[str, Card], profiles: Mapping[str, Profile | str]) -> dict[str, Any]:
    cells: dict[tuple[str, ...], dict[Verdict, int]] = {}
    for (*cell, verdict), cases in sorted(night.coverage.items()):
        cells.setdefault(tuple(map(str, cell)), {})[verdict] = cases
    return totals_document(night) | {
        "started": night.started or None,
        "fail_on": night.fail_on,
        "environments": list(map(asdict, night.environments)),
        "news": {news: len(entries) for news, entries in night.by_news.items()},
        "causes": [
            {
                "cause": overview.heading(cause),
                "news": cause.news,
                "severity": cause.first.finding.severity,
                "act_on": any(map(night.calls_for_action, cause.entries)),
                "findings": [entry.finding.id for entry in cause.entries],
            }
            for cause in night.causes
        ],
        "not_checked": list(map(asdict, omissions(night))),
        "findings": [_entry_document(night, card, profiles[key]) for key, card in cards.items()],
        "coverage": [
            {"op": op, "dtype": dtype, "transform": transform, "verdicts": counts}
            for (op, dtype, transform), counts in cells.items()
        ],
    }
