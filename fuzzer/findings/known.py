"""The audited findings that come with the package. They are only ever read."""

from functools import cache
from pathlib import Path

from fuzzer.findings.corpus import Corpus
from fuzzer.findings.life import fixed_since
from fuzzer.model import Finding

PACKAGED = Path(__file__).parents[1] / "known"


@cache
def _by_id_and_cause() -> dict[str, Finding]:
    """The most severe finding stands for its cause."""
    findings = sorted((saved.finding for saved in Corpus(PACKAGED).load()), key=lambda each: each.severity.rank)
    return {key: each for each in findings for key in (each.id, each.cause) if key}


def known_upstream(finding: Finding) -> Finding | None:
    """The package's own finding with this id or cause, unless this one is more severe and so may have another."""
    if not finding.target.is_jaxs:
        return None
    alike = filter(None, map(_by_id_and_cause().get, (finding.id, finding.cause)))
    return next((known for known in alike if known.severity.rank >= finding.severity.rank), None)


def upstream_label(finding: Finding) -> str:
    """Empty if it is not known. A fix is claimed only for the very same finding, since ops are fixed one by one."""
    if (known := known_upstream(finding)) is None:
        return ""
    release = fixed_since(known) if known.id == finding.id else None
    return "known upstream" + f", fixed by JAX {release}" * bool(release)


def upstream_link(finding: Finding) -> str | None:
    known = known_upstream(finding)
    return finding.upstream or (known.upstream if known else None)
