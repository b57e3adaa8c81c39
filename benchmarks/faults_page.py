"""Write the table of docs/faults.md from the corpus."""

import math
import re
import textwrap
from collections.abc import Iterator
from pathlib import Path

from fuzzer.execution.releases import release_key
from fuzzer.findings.corpus import Corpus
from fuzzer.model import Finding, Severity
from fuzzer.reports.markdown import code_span, escaped
from fuzzer.reports.wording import call_text

ROOT = Path(__file__).parents[1]
PAGE = ROOT / "docs/faults.md"
_TABLE = re.compile(r"(?<=<!-- table -->\n).*(?=<!-- end of table -->)", re.DOTALL)
# By how many programs rest on them.
_MODULES = ("programs", "jax.lax", "jax.nn", "jax.numpy", "jax.scipy.linalg", "jax.scipy.special", "jax.scipy")
_MOST_OF_A_MODULE = 5
_SHOWN = 20


def _module(finding: Finding) -> int:
    return next(place for place, name in enumerate(_MODULES) if finding.op.startswith(name))


def _that_matter_most(findings: list[Finding]) -> list[Finding]:
    """High findings: values before derivatives, then the grossest, with a few of each module and one of each op."""
    chosen: dict[str, Finding] = {}
    for finding in sorted(
        findings, key=lambda each: (each.order, -min(each.ratio or math.inf, 1e5), each.size, each.id)
    ):
        peers = sum(_module(each) == _module(finding) for each in chosen.values())
        if finding.severity is Severity.HIGH and peers < _MOST_OF_A_MODULE:
            chosen.setdefault(finding.id if finding.op == "programs" else finding.op.rpartition(".")[2], finding)
    return sorted(chosen.values(), key=_module)[:_SHOWN]


def _releases(finding: Finding, *, failed: bool) -> str:
    return ", ".join(sorted({each.environment.jax for each in finding.seen if each.failed is failed}, key=release_key))


def _rows(findings: list[Finding]) -> Iterator[str]:
    counts = ", ".join(f"{sum(each.severity is level for each in findings)} {level}" for level in reversed(Severity))
    yield f"The corpus has {len(findings)} findings: {counts}.\n"
    yield "| Id | Call | Result | Fails in | Passes in | Upstream |\n|---|---|---|---|---|---|"
    for finding in _that_matter_most(findings):
        call = code_span(textwrap.shorten(call_text(finding.smallest.case), 90, placeholder=" ..."))
        result = escaped(re.split(" after |: ", finding.smallest.reason)[0])
        link = f"[report]({finding.upstream})" if finding.upstream else "no report found"
        releases = (_releases(finding, failed=True), _releases(finding, failed=False))
        yield f"| `{finding.id[:6]}` | {' | '.join((call, result, *releases, link))} |"


def page() -> str:
    table = "\n".join(_rows([saved.finding for saved in Corpus(ROOT / "corpus").load()]))
    return _TABLE.sub(lambda _: table + "\n", PAGE.read_text())


if __name__ == "__main__":
    PAGE.write_text(page())
