"""What the page shows of one finding, ready for its template."""

import math
import re
from dataclasses import dataclass, replace

from fuzzer.findings.known import upstream_link
from fuzzer.model import Reproducer
from fuzzer.reports import overview
from fuzzer.reports.facets import error_size, newer_fix
from fuzzer.reports.night import Entry
from fuzzer.reports.plots.profile import RELATIVE_ERROR, Profile
from fuzzer.reports.wording import call_text, title, why_not_rounding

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
    """`facets` are what the script filters and sorts by. `saved_bound` is the snippet's, if that is not the plot's."""

    entry: Entry
    title: str
    labels: list[str]
    size: str
    facets: dict[str, str]
    first: Comparison
    why: str
    further: list[Comparison]
    upstream: str | None
    profile: Profile | str
    snippet: str
    no_snippet: str
    saved_bound: str
    draft: str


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


def _with_plotted_bound(reproducer: Reproducer, profile: Profile | str) -> tuple[Reproducer, str]:
    """A bound that was saved may be an earlier judge's. It is the second result, if it differs from the plot's."""
    evidence = reproducer.evidence
    if isinstance(profile, str) or profile.allowed is None or not evidence or len(evidence.tolerance) != 1:
        return reproducer, ""
    (saved,) = evidence.tolerance
    differs = not math.isclose(saved, profile.allowed, rel_tol=_SAME_BOUND)
    return replace(reproducer, evidence=replace(evidence, tolerance=(profile.allowed,))), figure(saved) * differs


def card_of(entry: Entry, cause_id: str, profile: Profile | str, snippet: tuple[str, str], draft: str) -> Card:
    """`cause_id` is the same for all findings of a cause. `snippet` is as `overview.snippet_or_reason` gives it."""
    finding, size = entry.finding, error_size(entry.finding.smallest)
    smallest, saved_bound = _with_plotted_bound(finding.smallest, profile)
    first = _comparison(smallest)
    if isinstance(profile, Profile) and profile.y_label == RELATIVE_ERROR and profile.allowed and profile.own:
        first = replace(first, allowed=f"{first.allowed} (relative: {figure(profile.own.bound or 0)})")
    facets = {
        "cause": cause_id,
        "op": finding.op,
        "severity": finding.severity,
        "kind": finding.kind,
        "dtype": " ".join(finding.dtypes),
        "backend": " ".join(overview.backends_of(finding)),
        "newer": "fixed" if newer_fix(finding) else "open",
        "error": "" if size.relative is None else figure(size.relative).replace("inf", "Infinity"),
    }
    further = [_comparison(each) for each in dict.fromkeys(finding.reproducers) if each is not finding.smallest]
    return Card(
        entry,
        title(finding),
        overview.labels(entry),
        size.text,
        facets,
        first,
        why_not_rounding(smallest, finding.kind),
        further,
        upstream_link(finding),
        profile,
        *snippet,
        saved_bound,
        draft,
    )
