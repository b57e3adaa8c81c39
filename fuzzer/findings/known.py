"""The audited findings that come with the package. They are only ever read.

That the package has a finding does not mean that JAX's developers know of it. Only a link to a report says so.
"""

from collections import defaultdict
from functools import cache
from pathlib import Path

from fuzzer.findings.corpus import Corpus
from fuzzer.findings.life import fails_since, fixed_since
from fuzzer.model import Finding

PACKAGED = Path(__file__).parents[1] / "known"
# About other libraries than JAX. Nothing in it is run unless the user names its library.
OF_LIBRARIES = Path(__file__).parents[1] / "known_in_libraries"


@cache
def _of_op(op: str) -> dict[str, Finding]:
    return {saved.finding.id: saved.finding for saved in Corpus(OF_LIBRARIES if ":" in op else PACKAGED).about(op)}


@cache
def _by_cause(root: Path) -> dict[str, list[Finding]]:
    groups = defaultdict(list)
    for saved in Corpus(root).load():
        groups[saved.finding.cause].append(saved.finding)
    return dict(groups)


def packaged_copy(finding: Finding) -> Finding | None:
    """The package's finding with this id, unless this one is more severe and so may have another cause."""
    known = _of_op(finding.op).get(finding.id)
    return known if known and known.smallest.severity.rank >= finding.smallest.severity.rank else None


def _alike(finding: Finding) -> list[Finding]:
    """The package's own copy, and then its findings of the same cause, if any is as severe."""
    copy = packaged_copy(finding)
    group = _by_cause(PACKAGED if finding.target.is_jaxs else OF_LIBRARIES).get((copy or finding).cause, [])
    if copy:
        return [copy, *group]
    return group if any(each.smallest.severity.rank >= finding.smallest.severity.rank for each in group) else []


def is_packaged(finding: Finding) -> bool:
    """Whether the package's corpus has this finding or its cause."""
    return bool(packaged_copy(finding) or _alike(finding))


def fixed_in(finding: Finding) -> str | None:
    """The oldest JAX that was seen to have the fix. It is claimed only for the very same finding, and not its cause."""
    known = packaged_copy(finding)
    release = fixed_since(finding) or (fixed_since(known) if known else None)
    return release if release and not fails_since(finding, release) else None


def upstream_link(finding: Finding) -> str | None:
    """A report of this finding, or else of another with its cause."""
    return finding.upstream or next((each.upstream for each in _alike(finding) if each.upstream), None)


def upstream_label(finding: Finding) -> str:
    """Who has met it before, and which JAX mends it. Empty for a fault that is new to everyone."""
    who = "reported upstream" if upstream_link(finding) else "in the fuzzer's corpus" * is_packaged(finding)
    release = fixed_in(finding) if who else None
    return who + f", fixed in JAX {release}" * bool(release)
