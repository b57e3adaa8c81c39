"""All that the reports say of one finding.

Wording a finding stages its program, which is slow and only briefly cached. So each is worded once, for all reports.
"""

import math
import re
from dataclasses import dataclass, replace
from typing import Any

from fuzzer.findings.known import fixed_in
from fuzzer.model import Finding, Reproducer
from fuzzer.reports import overview
from fuzzer.reports.diagnoses import draft_notes
from fuzzer.reports.documents import detail_document
from fuzzer.reports.facets import ErrorSize, error_size
from fuzzer.reports.markdown import draft
from fuzzer.reports.night import Cause, Entry, News, Night, causes_among
from fuzzer.reports.plots.profile import RELATIVE_ERROR, Profile
from fuzzer.reports.wording import call_text, why_not_rounding

_MOST_CHARACTERS_OF_A_CALL = 400
# Bounds are estimated by sampling, so two that are this near are the same.
_SAME_BOUND = 0.05


@dataclass(frozen=True)
class Comparison:
    """Got against exact. `agreed` is the start of `got` that `exact` shares, and `wrong` is the rest."""

    call: str
    dtype: str
    reason: str
    agreed: str = ""
    wrong: str = ""
    exact: str = ""
    allowed: str = ""


@dataclass(frozen=True)
class Card:
    """`facets` are what the page filters and sorts by. Only the first finding of a cause has a `draft`."""

    entry: Entry
    # As `show --json` gives it.
    details: dict[str, Any]
    labels: list[str]
    size: ErrorSize
    facets: dict[str, str]
    # The findings of its cause, under any news.
    cause_size: int
    first: Comparison
    why: str
    further: list[Comparison]
    snippet: str
    no_snippet: str
    draft: str
    # The snippet's bound, if that is not the plot's.
    saved_bound: str = ""


def figure(value: float) -> str:
    return f"{value:.3g}"


def _short_call(reproducer: Reproducer) -> str:
    text = call_text(reproducer.case)
    return text if len(text) <= _MOST_CHARACTERS_OF_A_CALL else f"{text[:300]} ... {text[-80:]}"


def _comparison(reproducer: Reproducer) -> Comparison:
    evidence, about = reproducer.evidence, (_short_call(reproducer), reproducer.dtype, reproducer.reason)
    if evidence is None or not (evidence.got and evidence.exact):
        return Comparison(*about)
    if evidence.check == "type":
        return Comparison(*about, wrong=", ".join(evidence.got), exact=", ".join(evidence.exact))
    got, exact = evidence.got[0], evidence.exact[0]
    same_exponent = len({re.sub(r"^[^e]*e?([+-]?)0*", r"\1", text) for text in (got, exact)}) == 1
    same_scale = same_exponent and got.find(".") == exact.find(".")
    shared = next((k for k, pair in enumerate(zip(got, exact, strict=False)) if len({*pair}) > 1), 0) * same_scale
    allowed = figure(evidence.tolerance[0]) if evidence.tolerance else ""
    return Comparison(*about, got[:shared], got[shared:], exact, allowed)


def _facets(finding: Finding, cause_id: str, size: ErrorSize) -> dict[str, str]:
    return {
        "cause": cause_id,
        "op": finding.op,
        "severity": finding.severity,
        "kind": finding.kind,
        "dtype": " ".join(finding.dtypes),
        "backend": " ".join(overview.backends_of(finding)),
        "newer": "fixed" if fixed_in(finding) else "open",
        "error": "" if size.relative is None else figure(size.relative).replace("inf", "Infinity"),
    }


def _card(entry: Entry, cause: Cause, whole_cause: Cause) -> Card:
    finding, size = entry.finding, error_size(entry.finding.smallest)
    snippet, no_snippet = overview.snippet_or_reason(entry)
    is_to_send = bool(snippet) and entry is cause.first and entry.news is not News.FIXED
    others = [each.finding for each in cause.others]
    return Card(
        entry,
        detail_document(entry.saved),
        overview.labels(entry),
        size,
        _facets(finding, whole_cause.first.finding.id, size),
        len(whole_cause.entries),
        _comparison(finding.smallest),
        why_not_rounding(finding.smallest, finding.kind),
        [_comparison(each) for each in dict.fromkeys(finding.reproducers) if each is not finding.smallest],
        snippet,
        no_snippet,
        # Lowering would load JAX, so StableHLO and the values of NumPy and SciPy are left to `report`.
        draft(finding, draft_notes(finding, ()), same_cause=others, with_stablehlo=False) if is_to_send else "",
    )


def cards_of(night: Night) -> dict[str, Card]:
    """By id, in the order of urgency."""
    whole_causes = {entry.finding.id: cause for cause in causes_among(night.entries) for entry in cause.entries}
    return {
        entry.finding.id: _card(entry, cause, whole_causes[entry.finding.id])
        for cause in night.causes
        for entry in cause.entries
    }


def beside_plot(card: Card, profile: Profile | str) -> Card:
    """With the plot's bound in its text, since the one that was saved may be an earlier judge's."""
    finding, evidence = card.entry.finding, card.entry.finding.smallest.evidence
    if isinstance(profile, str) or profile.allowed is None or not evidence or len(evidence.tolerance) != 1:
        return card
    allowed, (saved,) = figure(profile.allowed), evidence.tolerance
    if profile.y_label == RELATIVE_ERROR and profile.own and profile.own.bound:
        allowed += f" (relative: {figure(profile.own.bound)})"
    plotted = replace(finding.smallest, evidence=replace(evidence, tolerance=(profile.allowed,)))
    return replace(
        card,
        first=replace(card.first, allowed=allowed),
        why=why_not_rounding(plotted, finding.kind),
        saved_bound="" if math.isclose(saved, profile.allowed, rel_tol=_SAME_BOUND) else figure(saved),
    )
