"""Write the table of docs/faults.md from the corpus."""

import re
import textwrap
from collections.abc import Iterator
from pathlib import Path

from fuzzer.execution.releases import release_key
from fuzzer.findings.corpus import Corpus
from fuzzer.findings.grouping import cause_key
from fuzzer.model import Finding, Severity
from fuzzer.reports.markdown import code_span, escaped
from fuzzer.reports.wording import call_text

ROOT = Path(__file__).parents[1]
PAGE = ROOT / "docs/faults.md"
_TABLE = re.compile(r"(?<=<!-- table -->\n).*(?=<!-- end of table -->)", re.DOTALL)
# Model-labelled: silent wrong answers and crashes in code that many programs run come first.
_THAT_MATTER_MOST = {
    "1f68e4": "A loop that should run once is skipped",
    "8daf15": "Two slices are merged, and the clamping of the first is lost",
    "59ce76": "A product that is then summed is miscompiled at large sizes",
    "5588a0": "A cast beside a large `min` or `max` rounds where it should truncate",
    "458df9": "`log_softmax` of scaled logits is infinite under `jit`",
    "8c8884": "A convolution with negative padding reads the wrong elements",
    "c392b8": "`reduce_window` with negative padding aborts the process",
    "554001": "`standardize` takes its variance in one pass",
    "4763d3": "`squareplus` cancels to zero at negative inputs",
    "9bcf64": "The gradient of a clipped scatter is infinite",
    "9cb69c": "`logsumexp` has no gradient in a weight that is zero",
    "c6fc8b": "The gradient of `sinc` cancels near zero",
    "5ee5b6": "The gradient of `i0` at zero is 1",
    "c0753b": "The closed form of a 3-by-3 determinant cancels",
    "094638": "`solve` for a symmetric matrix reads both triangles",
    "760316": "`expm` loses three digits at a modest norm",
    "a7c8b2": "The eigenvalues of a very small matrix have the wrong scale",
    "097d55": "`poch` overflows on the way to a small result",
    "6076a7": "`hyp1f1` uses its asymptotic form where that does not hold",
    "9b07f2": "A batch of multinomial counts is summed as one",
}


def _releases(finding: Finding, *, failed: bool) -> str:
    return ", ".join(sorted({each.environment.jax for each in finding.seen if each.failed is failed}, key=release_key))


def _rows(corpus: Corpus) -> Iterator[str]:
    findings = [saved.finding for saved in corpus.load()]
    counts = ", ".join(f"{sum(each.severity is level for each in findings)} {level}" for level in reversed(Severity))
    causes, linked = len(set(map(cause_key, findings))), sum(bool(each.upstream) for each in findings)
    yield f"The corpus has {len(findings)} findings of {causes} named causes: {counts}. {linked} link to a report.\n"
    yield "| Id | Fault | Call | Result | Fails in | Passes in | Upstream |\n|---|---|---|---|---|---|---|"
    for prefix, fault in _THAT_MATTER_MOST.items():
        finding = corpus.find(prefix).finding
        call = code_span(textwrap.shorten(call_text(finding.smallest.case), 90, placeholder=" ..."))
        result = escaped(re.split(" after |: ", finding.smallest.reason)[0])
        link = f"[report]({finding.upstream})" if finding.upstream else "no report found"
        releases = (_releases(finding, failed=True), _releases(finding, failed=False))
        yield f"| `{prefix}` | {' | '.join((fault, call, result, *releases, link))} |"


def page() -> str:
    table = "\n".join(_rows(Corpus(ROOT / "corpus")))
    return _TABLE.sub(lambda _: table + "\n", PAGE.read_text())


if __name__ == "__main__":
    PAGE.write_text(page())
