"""The audited findings that come with the package. They are only ever read."""

from functools import cache
from pathlib import Path

from fuzzer.findings.corpus import Corpus, read_finding
from fuzzer.model import Finding

PACKAGED = Path(__file__).parents[1] / "known"


@cache
def _paths() -> dict[str, Path]:
    return {path.stem: path for path in Corpus(PACKAGED).paths()}


def known_upstream(finding: Finding) -> Finding | None:
    """The package's own copy of this finding, unless this one is more severe and so may have a second cause."""
    if (path := _paths().get(finding.id)) is None:
        return None
    known = _read(path)
    return known if known.severity.rank >= finding.severity.rank else None


@cache
def _read(path: Path) -> Finding:
    return read_finding(path).finding


def upstream_link(finding: Finding) -> str | None:
    known = known_upstream(finding)
    return finding.upstream or (known.upstream if known else None)
